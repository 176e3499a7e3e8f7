import copy

import numpy as np
import pytest

import arcloom
from arcloom import Decoder
from search_oracles import random_graph

torch = pytest.importorskip("torch")
layers = pytest.importorskip("arcloom.torch")


def backpropagated(function, tensors, device):
    """Return a function's value, and the gradients of a weighted sum of it."""
    tensors = [t.detach().to(device).requires_grad_(t.is_floating_point()) for t in tensors]
    function = (
        copy.deepcopy(function).to(device) if isinstance(function, torch.nn.Module) else function
    )
    value = function(*tensors)
    (value * torch.arange(2, value.numel() + 2, device=device).view(value.shape)).sum().backward()
    learned = [*tensors, *getattr(function, "parameters", list)()]
    return [value.detach(), *(tensor.grad for tensor in learned if tensor.requires_grad)]


def agrees(gpu, function, *tensors, oracle=None):
    expected = backpropagated(oracle or function, tensors, "cpu")
    with gpu.tensors() as device, gpu.no_waits():
        found = backpropagated(function, tensors, device)
    assert {tensor.device.type for tensor in found} == {device}
    is_half = tensors[0].itemsize == 2
    for pair in zip(found, expected, strict=True):
        torch.testing.assert_close(
            *pair, check_device=False, rtol=0.02 if is_half else 2e-4, atol=2e-4
        )


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_ctc_equals_pytorchs(gpu, reduction):
    def through(loss):
        return lambda logits, *rest: loss(logits.log_softmax(-1), *rest, reduction=reduction)

    frames, tokens = 6 * gpu.scale, 3 * gpu.scale
    batch = torch.randint(1, 4, (2, tokens)), torch.tensor([frames, 4]), torch.tensor([tokens, 1])
    oracle = through(torch.nn.functional.ctc_loss)
    agrees(gpu, through(layers.ctc_loss), torch.randn(frames, 2, 4), *batch, oracle=oracle)


@pytest.mark.parametrize("moved", [0, 1])
def test_ctc_takes_strided_scores_and_lengths_on_either_side(gpu, moved):
    def loss(logits, targets, lengths):
        sizes = [lengths, [2, 1]] if moved else [[5, 3], [2, 1]]
        return layers.ctc_loss(logits.log_softmax(-1)[1::2, :, :4], targets[:, ::2], *sizes)

    agrees(gpu, loss, torch.randn(10, 2, 5), torch.randint(1, 4, (2, 4)), torch.tensor([5, 3]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_rnnt_scales_a_large_gradient_in_place(gpu, monkeypatch, dtype):
    monkeypatch.setattr("arcloom.torch.bridge._WORTH_SKIPPING", 1)
    batch = [
        torch.tensor(values, dtype=torch.int32) for values in ([[0, 1], [1, 9]], [3, 2], [2, 1])
    ]
    module = layers.RNNTLoss(reduction="none" if dtype == torch.float32 else "mean")
    agrees(gpu, module, torch.randn(2, 3, 3, 4).to(dtype), *batch)


def test_the_pruned_recipe(gpu):
    def loss(encoder, predictor):
        batch = [[0, 1, 2]], [4], [3]
        simple, ranges = layers.additive_rnnt_loss(encoder, predictor, *batch, prune_width=2)
        logits = sum(layers.prune_joiner_inputs(encoder, predictor, ranges)).tanh()
        return simple + layers.pruned_rnnt_loss(logits, ranges, *batch)

    agrees(gpu, loss, torch.randn(1, 4, 4), torch.randn(1, 4, 4))


class Bound(torch.nn.Module):
    def __init__(self, module, *arguments):
        super().__init__()
        self.module, self.arguments = module, arguments

    def forward(self, scores):
        return self.module(scores, *self.arguments)


def test_modules_learn_their_weights(gpu, random):
    graph = random_graph(np.random.default_rng(3), ctc=True)
    pieces = layers.WordPiecesLoss(["_", "a", "b", "ab"], learn_piece_weights=True)
    for module in (
        Bound(layers.ASGLoss(4), [[1, 2], [3]]),
        Bound(pieces, ["ab", "a"]),
        Bound(layers.LearnedGraph(graph), [3, 2]),
        Bound(layers.LearnedGraph(graph, semiring="tropical")),
        layers.GraphConvolution([[1], [2]], 3, stride=3, learn_arcs=True),
    ):
        agrees(gpu, module, torch.randn(2, 3, 4))
    with gpu.tensors() as device:
        learned = layers.LearnedGraph(graph).to(device).to_graph()
    assert learned.arcs.costs == pytest.approx(graph.arcs.costs)


def test_tensors_are_decoded_and_aligned(gpu, random):
    decoder, scores = Decoder(random_graph(random, ctc=True)), torch.randn(3, 4).bfloat16()
    expected = decoder.decode(scores), arcloom.align(scores, [1])
    with gpu.tensors() as device:
        scores = scores.to(device).requires_grad_()
        found = decoder.decode(scores), arcloom.align(scores, [1])
    assert [result.cost for result in found] == pytest.approx([e.cost for e in expected], abs=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_loss_queues_behind_the_callers_stream_and_does_not_wait_for_it(gpu):
    if gpu.scale == 1:
        pytest.skip("needs ARCLOOM_TEST_GPU=1")
    scores = torch.randn(50, 4, 8, device="cuda").log_softmax(-1)
    batch = [torch.randint(1, 8, (4, 9)).cuda(), *(torch.full((4,), n).cuda() for n in (50, 9))]
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        expected = backpropagated(layers.ctc_loss, [scores, *batch], "cuda")
        late = torch.zeros_like(scores)
        backpropagated(layers.ctc_loss, [late, *batch], "cuda")  # So that no memory is new.
        torch.cuda._sleep(2 * 10**9)
        found = backpropagated(layers.ctc_loss, [late.copy_(scores), *batch], "cuda")
        assert not stream.query()
    stream.synchronize()
    torch.testing.assert_close(found, expected)

import copy
import pickle

import numpy as np
import pytest

import arcloom
from score.oracles import random_graph

torch = pytest.importorskip("torch")
from torch.autograd import gradgradcheck  # noqa: E402
from torch.testing import assert_close  # noqa: E402

import arcloom.torch as graphs  # noqa: E402
from arcloom.torch.short_ctc import short_ctc  # noqa: E402

TARGETS, LENGTHS = [[1, 2], [2]], [4, 3]
COUNTS = arcloom.NgramCounts([[1, 2, 1], [2, 2]], 2, num_tokens=3)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def short_ctc_loss(log_probs, targets, lengths, counts, *options):
    return short_ctc(log_probs, (targets, lengths, counts), *options)


def value_and_gradient(function, logits, *arguments, **options):
    loss = function(logits.log_softmax(-1), *arguments, **options)
    shares = torch.arange(2.0, loss.numel() + 2).reshape(loss.shape)
    return loss, torch.autograd.grad((loss * shares).sum(), logits)[0]


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_ctc_loss_stands_in_for_pytorchs(reduction, dtype):
    logits = torch.randn(30, 5, 6, dtype=dtype, requires_grad=True)
    targets, counts, lengths = torch.randint(5, (5, 12)), [12, 0, 7, 9, 1], [30, 11, 25, 4, 1]
    flat = torch.cat([row[:count] for row, count in zip(targets, counts, strict=True)])
    for scores, *arguments in [
        (logits, targets, torch.tensor(lengths), torch.tensor(counts)),
        (logits, flat.int(), tuple(lengths), tuple(counts)),
        (logits[:, 0], targets[0], torch.tensor(30), torch.tensor(12)),
    ]:
        ours, theirs = (
            value_and_gradient(function, scores, *arguments, 5, reduction, True)
            for function in (graphs.ctc_loss, torch.nn.functional.ctc_loss)
        )
        assert_close(ours, theirs, atol=1e-3 if dtype == torch.float32 else 1e-9, rtol=0)
    arguments = logits.log_softmax(-1), targets, lengths, counts
    assert_close(
        graphs.CTCLoss(5, reduction)(*arguments), torch.nn.CTCLoss(5, reduction)(*arguments)
    )


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_losses_pass_gradcheck(gradcheck, reduction):
    scores, options = random(2, 4, 3), {"reduction": reduction}
    bigram = arcloom.transition_graph(COUNTS)
    weights, denominator = random(bigram.num_arcs), arcloom.losses.denominator_graph(COUNTS)
    numerators = [arcloom.compose(bigram, arcloom.linear_graph([1, 2, 3, 3][:n])) for n in LENGTHS]
    checks = [
        (lambda x: graphs.ctc_loss(x.transpose(0, 1), TARGETS, LENGTHS, [2, 1], **options), []),
        (
            lambda x: graphs.lf_mmi_loss(
                x, TARGETS, LENGTHS, denominator=denominator, leak=0.1, **options
            ),
            [],
        ),
        (lambda x, w: graphs.asg_loss(x, TARGETS, LENGTHS, weights=w, **options), [random(4, 3)]),
        (
            lambda x, w: graphs.graph_loss(x, numerators, bigram, LENGTHS, weights=w, **options),
            [weights],
        ),
        (
            lambda x, p, w: graphs.word_pieces_loss(
                x,
                ["aaa", "a"],
                LENGTHS,
                pieces=["", "a", "aa"],
                piece_weights=p,
                transitions=bigram,
                weights=w,
                **options,
            ),
            [random(3), weights],
        ),
    ]
    for function, more in checks:
        assert gradcheck(function, [scores, *more])


def test_graph_costs_pass_gradcheck_twice(device, gradcheck):
    rng = np.random.default_rng(0)
    acyclic, graph = random_graph(rng, 4, 8), random_graph(rng, 3, 8, cycles="reading")
    made = [arcloom.union(graph, acyclic), arcloom.concatenate(graph, graph)]
    checks = [
        lambda cost, x, w, f: cost(graph, x[0], final_weights=f),
        lambda cost, x, w, f: cost(graph, x, LENGTHS, w, final_weights=f),
        lambda cost, x, w, f: cost([graph, graph], x, torch.tensor(LENGTHS), [w, 2 * w]),
        lambda cost, x, w, f: cost(
            made, x, LENGTHS, {graph: w, acyclic: -w}, final_weights={graph: f}
        ),
    ]
    if device == "cpu":  # Only it scores a graph alone, or differentiates twice.
        checks.append(lambda cost, x, w, f: cost(acyclic, weights=w))
    inputs = [random(2, 4, 3), random(8), random(3)]
    for check in checks:
        assert gradcheck(lambda *x, check=check: check(graphs.forward_cost, *x), inputs)
        assert gradcheck(lambda *x, check=check: check(graphs.viterbi_cost, *x), inputs)
        assert device != "cpu" or gradgradcheck(
            lambda *x, check=check: check(graphs.forward_cost, *x), inputs, fast_mode=True
        )


def test_convolution_passes_gradcheck(gradcheck):
    layer = arcloom.GraphConvolution([[1], [2, 1]], 3, stride=2)
    inputs = [random(2, 4, 3), random(layer.num_parameters)]
    assert gradcheck(lambda x, w: graphs.graph_convolution(layer, x, LENGTHS, w), inputs)


def modules():
    bigram = arcloom.transition_graph(COUNTS)
    numerator = arcloom.compose(bigram, arcloom.linear_graph([1, 2, 3, 3]))
    pieces = graphs.WordPiecesLoss(["", "a", "aa"], learn_piece_weights=True, transitions=bigram)
    return [
        (graphs.ASGLoss(3), [TARGETS], 1),
        (graphs.ASGLoss(bigram), [TARGETS, LENGTHS], 1),
        (pieces, [["aaa", "a"]], 2),
        (graphs.WordPiecesLoss(["", "a", "aa"], piece_weights=[0, 1, 2]), [["aaa", "a"]], 0),
        (graphs.LFMMILoss(arcloom.losses.denominator_graph(COUNTS)), [TARGETS], 0),
        (graphs.GraphLoss(bigram, learned=bigram), [numerator], 1),
        (graphs.LearnedGraph(bigram), [None, numerator], 2),
        (graphs.GraphConvolution([[1], [2, 1]], 3, learn_arcs=True), [], 1),
    ]


@pytest.mark.parametrize("index", range(8))
def test_modules_learn_under_autocast(index):
    module, arguments, parameters = modules()[index]
    model, features = torch.nn.Linear(5, 3), torch.randn(2, 4, 5)
    optimizer = torch.optim.SGD([*model.parameters(), *module.parameters()], 0.02)
    losses = []
    for _ in range(5):
        optimizer.zero_grad()
        with torch.autocast("cpu"):
            scores = model(features)
            loss = module(scores, *arguments).sum()
        assert (scores.dtype, loss.dtype) == (torch.bfloat16, torch.float32)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    assert [bool(p.grad.any()) for p in module.parameters()] == [True] * parameters
    restored, given = pickle.loads(pickle.dumps((module, arguments)))
    assert_close(restored(scores, *given), module(scores, *arguments))
    assert_close(copy.deepcopy(module).state_dict(), module.state_dict())


@pytest.mark.cpu_only("torch.compile would trace the rerouting too")
def test_losses_run_under_torch_compile_and_refuse_a_second_derivative():
    logits = torch.randn(6, 1, 4, requires_grad=True)

    def loss(x):
        return arcloom.torch.ctc_loss(x.log_softmax(-1), torch.tensor([[1, 2]]), [6], [2])

    (expected,) = torch.autograd.grad(loss(logits), logits, create_graph=True)
    (compiled,) = torch.autograd.grad(torch.compile(loss, backend="eager")(logits), logits)
    torch.testing.assert_close(compiled, expected)
    with pytest.raises(arcloom.ArcloomError, match="no second derivative"):
        expected.square().sum().backward()


@pytest.mark.cpu_only("scores graphs alone")
def test_learned_graphs_come_back_as_graphs():
    module = graphs.LearnedGraph(random_graph(np.random.default_rng(1)))
    with torch.no_grad():
        module.weights += 1
        module.final_weights -= 2
    assert arcloom.forward_cost(module.to_graph()) == pytest.approx(module().item())


def test_impossible_targets_are_logged_and_nan_is_passed_on(device, caplog):
    scores = torch.zeros(2, 2, 3, requires_grad=True)
    loss = graphs.ctc_loss(scores, [[1], [2, 2]], [2, 2], [1, 2], reduction="none")
    loss.sum().backward()
    assert loss[1] == np.inf and scores.grad[:, 0].any() and not scores.grad[:, 1].any()
    is_logged = "Target 1 is impossible: the target needs at least 3 frames" in caplog.text
    assert is_logged == (device == "cpu")  # A GPU would have to be waited for.
    scores.grad = None
    loss = graphs.ctc_loss(scores + np.inf, [[1], [2]], [2, 2], [1, 1])
    loss.backward()
    assert loss.isnan() and scores.grad.isnan().all()


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.cpu_only("a shortcut for the CPU")
def test_short_ctc_equals_pytorchs_and_passes_on_what_it_cannot_do(reduction):
    logits = torch.randn(3, 9, 5).transpose(0, 1).requires_grad_()
    given = torch.tensor([[1, 1, 2], [4, -7, 99], [0, 0, 0]]), *torch.tensor([[9, 4, 0], [3, 1, 0]])
    ours, theirs = (
        value_and_gradient(function, logits, *given, 3, reduction)
        for function in (short_ctc_loss, torch.nn.functional.ctc_loss)
    )
    assert_close(ours, theirs, atol=1e-4, rtol=0)
    for place, wrong in [(0, 3), (0, 5), (1, 10), (1, -1), (1, 3), (2, 4), (2, -1)]:
        spoiled = [values.clone() for values in given]
        spoiled[place][0] = wrong
        assert short_ctc_loss(logits, *spoiled, 3, reduction) is None

    loss = graphs.ctc_loss(logits, *given, 3, reduction).sum()
    first, again = (torch.autograd.grad(2 * loss, logits, create_graph=True)[0] for _ in range(2))
    assert_close(first, again)
    with pytest.raises(arcloom.ArcloomError, match="no second derivative"):
        first.sum().backward()

"""The transducer losses through autograd."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
at = pytest.importorskip("arcloom.torch")


def batch(*shapes):
    generator = torch.Generator().manual_seed(0)
    scores = [torch.randn(2, *shape, generator=generator).double() for shape in shapes]
    labels = [[[0, 1, 1], [2, -1, -1]], [4, 3], [3, 1]]
    return [s.requires_grad_() for s in scores], [torch.tensor(x).int() for x in labels]


def by_autograd(logits, targets, lengths, target_lengths):
    """Graves's recursion, a cell at a time, with the blank last."""
    found = []
    for scores, target, frames, count in zip(
        logits.log_softmax(-1), targets, lengths, target_lengths, strict=True
    ):
        alpha = {(0, 0): scores.new_zeros(())}
        for t in range(frames):
            for u in range(count + 1):
                ways = [alpha[t - 1, u] + scores[t - 1, u, -1]] if t else []
                ways += [alpha[t, u - 1] + scores[t, u - 1, target[u - 1]]] if u else []
                alpha[t, u] = torch.stack(ways or [alpha[0, 0]]).logsumexp(0)
        found.append(-alpha[t, u] - scores[t, u, -1])
    return torch.stack(found)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_rnnt_loss_has_the_defaults_of_torchaudio(reduction):
    (logits,), labels = batch((4, 4, 4))
    expected = by_autograd(logits, *labels)
    expected = expected if reduction == "none" else getattr(expected, reduction)()
    found = at.RNNTLoss(reduction=reduction)(logits, *labels)
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad(loss.square().sum(), logits) for loss in (found, expected)]
    torch.testing.assert_close(*gradients)
    unfused = at.rnnt_loss(logits.log_softmax(-1), *labels, -1, -1, reduction, False)
    torch.testing.assert_close(unfused, expected)


@pytest.mark.parametrize("kind", ["regular", "modified", "constrained"])
@pytest.mark.parametrize("loss", ["rnnt_loss", "wst_loss"])
def test_gradcheck(gradcheck, kind, loss):
    scores, labels = batch((4, 4, 4))
    assert gradcheck(lambda x: getattr(at, loss)(x, *labels, kind=kind), scores)


def pruned_losses(encoder, predictor, labels):
    simple, ranges = at.additive_rnnt_loss(encoder, predictor, *labels, prune_width=2)
    left, right = at.prune_joiner_inputs(encoder, predictor, ranges)
    return simple, at.pruned_rnnt_loss(torch.tanh(left + right), ranges, *labels)


def test_pruned_gradcheck(gradcheck):
    scores, labels = batch((4, 4), (4, 4))
    assert gradcheck(lambda x, y: pruned_losses(x, y, labels), scores)


def test_an_overflow_gives_nan_for_loss_scaling_to_skip():
    (encoder, predictor), labels = batch((4, 4), (4, 4))
    simple, pruned = pruned_losses(encoder * torch.nan, predictor, labels)
    assert simple.isnan()
    assert not pruned.isfinite()


def test_factorized_gradcheck(gradcheck):
    scores, labels = batch((4,), (4, 3), (4, 3))

    def loss(blanks, vocabulary, acoustic):
        options = {"acoustic_logits": acoustic, "vocabulary_weight": 0.3, "reduction": "none"}
        return at.factorized_rnnt_loss(blanks, vocabulary.log_softmax(-1), *labels, **options)

    assert gradcheck(loss, scores)


def test_half_precision():
    (logits,), labels = batch((4, 4, 4))
    half = logits.detach().bfloat16().requires_grad_()
    loss = at.rnnt_loss(half, *labels, clamp=0.05)
    loss.backward()
    assert loss.item() == pytest.approx(by_autograd(half.double(), *labels).mean().item(), 1e-5)
    assert half.grad.abs().max().item() == pytest.approx(0.025, 0.01)


@pytest.mark.parametrize(
    ("kind", "delayed", "pruned"),
    [
        ("regular", [45.91179, 28.25075, 34.40315], [108.51140, 83.72008, 42.06346]),
        ("modified", [27.42886, 14.38122, 29.80777], [70.29053, 39.16612, 35.97478]),
        ("constrained", [50.84518, 32.40637, 34.43636], [119.49187, 90.99299, 42.89417]),
    ],
)
def test_values_recorded_from_k2_and_torchaudio(kind, delayed, pruned):
    """k2 1.23.4 and torchaudio 2.11 gave these on the same numbers."""
    random = np.random.default_rng(0)
    logits = torch.from_numpy(2 * random.standard_normal((3, 17, 8, 6), np.float32))
    labels = torch.from_numpy(random.integers(0, 5, (3, 7))), [17, 9, 12], [7, 6, 2]
    assert at.rnnt_loss(logits, *labels).item() == pytest.approx(35.66157, abs=1e-4)
    options, reports = {"kind": kind, "reduction": "none"}, []
    at.rnnt_loss(logits, *labels, delay_penalty=0.1, report=reports.append, **options)
    assert reports[0].losses == pytest.approx(delayed, abs=1e-4)
    terms = logits[:, :, 0], logits[:, 0]
    simple, ranges = at.additive_rnnt_loss(*terms, *labels, prune_width=3, **options)
    joined = sum(at.prune_joiner_inputs(*terms, ranges)).tanh()
    total = simple + at.pruned_rnnt_loss(joined, ranges, *labels, **options)
    assert total.tolist() == pytest.approx(pruned, abs=1e-4)

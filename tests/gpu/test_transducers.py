import numpy as np
import pytest

from arcloom import ArcloomError, losses
from gpu.agreement import close, log_probs_of, losses_agree


@pytest.fixture
def shape(gpu):
    return 3, 3 * gpu.scale, 2 * gpu.scale + 1, 13 + gpu.scale**2


@pytest.fixture
def batch(random, shape):
    """Padded targets and both lengths. With one frame, only regular RNN-T can write the last."""
    size, frames, positions, columns = shape
    targets = random.integers(1, columns, (size, positions - 1))
    return targets, np.array([frames, frames - 1, 1]), np.array([positions - 1, 0, 2])


@pytest.mark.parametrize("kind", ["regular", "modified", "constrained"])
@pytest.mark.parametrize(
    "options",
    [
        {"reduction": "mean", "normalize": True, "zero_infinity": True, "integers": True},
        {"label_smoothing": 0.1, "delay_penalty": 0.2, "fastemit": 0.3, "clamp": 0.2},
        {"from_logits": False, "reduction": "none"},
    ],
    ids=["plain", "regularised", "log-probabilities"],
)
def test_rnnt(gpu, random, shape, batch, kind, options):
    logits = random.normal(size=shape).astype(np.float64 if kind == "modified" else np.float32)
    logits[1, -1] = logits[1, :, 1:] = np.nan  # Padding is never read.
    losses_agree(gpu, losses.rnnt, logits, *batch, kind=kind, **options)


def test_wst_with_its_scores_and_alignment(gpu, random, shape, batch, monkeypatch):
    gpu.forbid_shared_vectors(monkeypatch)
    logits = 3 * random.normal(size=shape).astype(np.float32)
    found, expected = losses_agree(
        gpu, losses.wst, logits, *batch, scores=True, alignment=True, waits=True
    )
    for name in ("forward_scores", "backward_scores"):
        for pair in zip(getattr(found, name), getattr(expected, name), strict=True):
            close(gpu, *pair)
    for name in ("alignments", "bypassed"):
        assert all(map(np.array_equal, getattr(found, name), getattr(expected, name)))


def test_one_utterance_with_masked_and_extreme_logits(gpu, random):
    logits = 50 * random.normal(size=(3, 3, 40)).astype(np.float32)
    logits[:, :, 5:9], logits[0, 0, 1] = -np.inf, -1e30
    losses_agree(gpu, losses.rnnt, logits, [1, 2], blank=-1)
    losses_agree(gpu, losses.rnnt, logits, [1, 6], gradient=False)
    losses_agree(gpu, losses.rnnt, logits[None, :0], [[]])
    logits[1, 1, 30] = np.nan
    assert np.isnan(gpu.get(losses.rnnt(gpu.put(logits), [1, 2]).loss))


@pytest.mark.parametrize("kind", ["regular", "modified"])
def test_additive_then_pruned(gpu, random, kind):
    frames, tokens = 5 * gpu.scale, 4 * gpu.scale
    encoder = random.normal(size=(2, frames, 4))
    predictor = random.normal(size=(2, tokens + 1, 4)).astype(np.float32)
    batch = random.integers(1, 4, (2, tokens)), np.array([frames, 4]), np.array([tokens, 3])
    found, expected = losses_agree(
        gpu, losses.additive_rnnt, encoder, predictor, *batch, prune_width=2, kind=kind, clamp=0.5
    )
    assert gpu.get(found.ranges).tolist() == expected.ranges.tolist()
    logits = random.normal(size=(*expected.ranges.shape, 4)).astype(np.float32)
    for integers in (False, True):
        arguments = logits, expected.ranges, *batch
        losses_agree(gpu, losses.pruned_rnnt, *arguments, kind=kind, integers=integers)

    ranges = expected.ranges.copy()
    ranges[0, 1] = -1, 0
    ranges[1, 0] = 0, 2
    found = losses.pruned_rnnt(gpu.put(logits), gpu.put(ranges), *batch, kind=kind)
    assert np.isnan(gpu.get(found.losses)).all()


@pytest.mark.parametrize("per_cell", [False, True])
def test_factorized(gpu, random, shape, batch, per_cell):
    size, frames, positions, columns = shape
    blanks = random.normal(size=(size, frames, positions)[: 2 + per_cell]).astype(np.float32)
    vocabulary = log_probs_of(random, size, positions, columns)
    options = {"acoustic_logits": log_probs_of(random, size, frames, columns), "blank": 0}
    options = options if per_cell else {"label_smoothing": 0.1}
    arguments = blanks, vocabulary, *batch
    losses_agree(gpu, losses.factorized_rnnt, *arguments, vocabulary_weight=0.5, **options)
    with pytest.raises(ArcloomError, match="blank_logits is on the CPU"):
        losses.factorized_rnnt(blanks, gpu.put(vocabulary), *batch)

import numpy as np
import pytest

import arcloom
from arcloom import ArcloomError, losses
from gpu.agreement import log_probs_of, losses_agree


@pytest.fixture
def batch(gpu, random):
    """Scores, padded targets and both lengths. The last target is too long for its frames."""
    frames, tokens = 5 * gpu.scale, 3 * gpu.scale
    scores, targets = log_probs_of(random, 4, frames, 4), random.integers(1, 4, (4, tokens))
    scores[1, -1] = np.nan
    lengths = np.array([frames, frames - 1, 2, 1])
    return scores, targets, lengths, np.array([tokens, tokens - 1, 0, 2])


@pytest.mark.parametrize("integers", [False, True], ids=["host targets", "device targets"])
@pytest.mark.parametrize(
    "options",
    [
        {"reduction": "none"},
        {"reduction": "mean", "normalize": True, "zero_infinity": True},
        {"gradient": False},
    ],
    ids=str,
)
def test_ctc(gpu, batch, integers, options):
    found, _ = losses_agree(gpu, losses.ctc, *batch, integers=integers, **options)
    assert 3 in found.impossible


def test_ctc_in_other_shapes_and_types(gpu, random, batch, monkeypatch):
    from arcloom.score import device_trellis

    scores, targets, *lengths = batch
    masked = scores[0].astype(np.float64)
    masked[1, 0] = masked[2, 1] = -np.inf
    losses_agree(gpu, losses.ctc, masked, [0, 0], blank=-1)
    losses_agree(gpu, losses.ctc, scores[:1].astype(np.float16), [[2]])
    losses_agree(gpu, losses.ctc, scores[:0], [])
    losses_agree(gpu, losses.ctc, scores[:2, :0], [[], [1]])
    monkeypatch.setattr(device_trellis, "TABLE_BYTES", 1)
    gpu.forbid_shared_vectors(monkeypatch)
    time_major = np.ascontiguousarray(scores.swapaxes(0, 1))
    losses_agree(gpu, lambda x: losses.ctc(x.swapaxes(0, 1), targets, *lengths), time_major)


@pytest.mark.parametrize("topology", ["exact", "compact"])
def test_huge_masks_leave_each_frames_gradient_at_most_one(gpu, random, topology):
    scores = log_probs_of(random, 6, 3)
    scores[:, 2] = np.finfo(np.float32).min
    found = losses.ctc(gpu.put(scores), [1, 2, 1], topology=topology, denominator=False)
    assert 0.5 < np.abs(gpu.get(found.gradient).sum(1)).max() < 1.001


def test_wrong_targets_on_the_gpu_give_nan_and_are_named_when_asked(gpu, batch):
    scores, targets, lengths, counts = batch
    targets[0, 0], lengths[2] = 99, 10**6
    found = losses.ctc(*map(gpu.put, (scores, targets, lengths, counts)))
    assert np.isnan(gpu.get(found.losses)).tolist() == [True, False, True, False]
    with pytest.raises(ArcloomError, match=r"lengths\[2\] is 1000000"):
        dict(found.impossible)
    with pytest.raises(ArcloomError, match="token 99"):
        losses.ctc(gpu.put(scores), targets, None, counts)


@pytest.mark.parametrize("topology", ["compact", "equally-spaced:1"])
def test_other_topologies(gpu, batch, topology):
    losses_agree(gpu, losses.ctc, *batch, topology=topology, zero_infinity=True)


@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_asg(gpu, random, batch, reduction):
    weights = random.random((5, 4)).astype(np.float32)
    losses_agree(gpu, losses.asg, *batch, weights=weights, repeat_labels=(), reduction=reduction)


@pytest.mark.parametrize("leak", [0, 0.1])
def test_lf_mmi(gpu, random, leak):
    counts = arcloom.NgramCounts([[1, 2, 1], [2, 2]], 2, num_tokens=3, boundaries=True)
    scores, denominator = (
        log_probs_of(random, 2, 4 * gpu.scale, 3),
        losses.denominator_graph(counts),
    )
    losses_agree(gpu, losses.lf_mmi, scores, [[1, 2], [2]], denominator=denominator, leak=leak)


def test_weak_supervision(gpu, random, batch):
    losses_agree(gpu, losses.otc, *batch, zero_infinity=True)
    confidences = random.random(batch[1].shape)
    for loss, options in ((losses.otc, {}), (losses.bypass, {"confidences": confidences})):
        found, expected = losses_agree(
            gpu, loss, *batch, integers=True, alignment=True, waits=True, **options
        )
        assert found.bypass_ratio == expected.bypass_ratio

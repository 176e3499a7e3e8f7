"""The transducer losses against worked values, enumeration and finite differences."""

import itertools
import os
import tracemalloc

import numpy as np
import pytest

import arcloom
from arcloom import ArcloomError, losses
from score.oracles import log_softmax, slope

KINDS = ["regular", "modified", "constrained"]
# Two frames and the target "a", over the columns (blank, a, b).
Q = np.log([[[0.6, 0.3, 0.1], [0.7, 0.2, 0.1]], [[0.5, 0.4, 0.1], [0.8, 0.1, 0.1]]])


def paths(logits, target, blank, kind="regular", costs=None, allowed=None, **options):
    """Yield each path's score, and the frame and the star flag of each token."""
    smoothing, delay = options.get("label_smoothing", 0), options.get("delay_penalty", 0)
    scores = log_softmax(logits) if options.get("from_logits", True) else logits
    frames = len(logits)

    def arcs(t, u, column, cost):
        if allowed is not None and u not in allowed[t]:
            return
        row = scores[t, u]
        yield (1 - smoothing) * row[column] + (smoothing and smoothing * row.mean()), False
        if costs:
            yield np.log(np.exp(np.delete(row, blank)).mean()) - costs[cost], True

    def walk(t, u, score, written):
        if t == frames:
            if u == len(target):
                yield score, written
            return
        for arc, _ in arcs(t, u, blank, "blank_bypass_cost"):
            yield from walk(t + 1, u, score + arc, written)
        for arc, star in arcs(t, u, target[u], "token_bypass_cost") if u < len(target) else ():
            arc += score + delay * ((frames - 1) / 2 - t)
            after = (
                arcs(t, u + 1, blank, "blank_bypass_cost") if kind == "constrained" else [(0, 0)]
            )
            for extra, _ in after:
                yield from walk(t + (kind != "regular"), u + 1, arc + extra, [*written, (t, star)])

    return walk(0, 0, 0.0, [])


def enumerated(*arguments, **options):
    return -np.logaddexp.reduce([-np.inf, *(score for score, _ in paths(*arguments, **options))])


def assert_gradient(loss_of, values, gradient):
    np.testing.assert_allclose(gradient, slope(loss_of, values, 1e-6), atol=1e-7)


def ragged_batch(seed, columns=4):
    random = np.random.default_rng(seed)
    blank = int(random.integers(columns))
    tokens = np.delete(np.arange(columns), blank)
    targets = [random.choice(tokens, count) for count in (3, 0, 2)]
    return 2 * random.normal(size=(3, 4, 4, columns)), targets, [4, 2, 3], blank


@pytest.mark.parametrize(
    ("loss", "options", "expected"),
    [
        (losses.rnnt, {}, 1.021651),
        (losses.rnnt, {"kind": "constrained"}, 1.021651),
        (losses.rnnt, {"kind": "modified"}, 0.733969),
        (losses.rnnt, {"label_smoothing": 0.1}, 1.281199),
        (losses.wst, {"token_bypass_cost": 1, "blank_bypass_cost": 2}, 0.755268),
    ],
)
@pytest.mark.parametrize("from_logits", [True, False])
def test_worked_values(loss, options, expected, from_logits):
    result = loss(Q + 3 * from_logits, [1], from_logits=from_logits, **options)
    assert result.loss == pytest.approx(expected, abs=1e-6)
    assert result.gradient.shape == Q.shape


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("costs", [None, {"token_bypass_cost": -0.3, "blank_bypass_cost": 0.4}])
@pytest.mark.parametrize(
    "options", [{}, {"from_logits": False}, {"label_smoothing": 0.2, "delay_penalty": 0.3}]
)
def test_loss_alignment_and_gradient(kind, costs, options):
    logits, targets, lengths, blank = ragged_batch(len(kind) + len(options))

    def run(values, **more):
        loss = losses.wst if costs else losses.rnnt
        given = {"blank": blank, "kind": kind, **(costs or {}), **options, **more}
        return loss(values, targets, lengths, **given)

    result = run(logits, alignment=True, scores=True, threads=2)
    for at, (target, frames) in enumerate(zip(targets, lengths, strict=True)):
        found = list(paths(logits[at, :frames], target, blank, kind, costs, **options))
        total = np.logaddexp.reduce([score for score, _ in found])
        assert result.losses[at] == pytest.approx(-total)
        assert result.forward_scores[at][-1, -1] == pytest.approx(total)
        assert result.backward_scores[at][0, 0] == pytest.approx(total)
        best = max(found)[1]
        assert result.alignments[at].tolist() == [frame for frame, _ in best]
        if costs:
            assert result.bypassed[at].tolist() == [star for _, star in best]
    assert_gradient(lambda x: run(x, gradient=False).loss, logits, result.gradient)


def test_node_scores_are_the_losses_of_prefixes_and_suffixes():
    logits, target = np.random.default_rng(0).normal(size=(4, 4, 3)), [1, 2, 1]
    result = losses.rnnt(logits, target, kind="modified", scores=True)
    for t, u in np.ndindex(5, 4):
        before = enumerated(logits[:t], target[:u], 0, "modified")
        after = enumerated(logits[t:, u:], target[u:], 0, "modified")
        assert result.forward_scores[0][t, u] == pytest.approx(-before)
        assert result.backward_scores[0][t, u] == pytest.approx(-after)


def test_reductions_and_normalising():
    logits, targets, lengths, blank = ragged_batch(1)
    each = losses.rnnt(logits, targets, lengths, blank=blank, reduction="none")
    mean = losses.rnnt(logits, targets, lengths, blank=blank, reduction="mean", normalize=True)
    scales = 1 / (3 * np.array([3, 1, 2]))
    assert mean.loss == pytest.approx(each.loss @ scales)
    np.testing.assert_allclose(mean.gradient, each.gradient * scales[:, None, None, None])


def test_fastemit_scales_the_gradient_through_tokens_only():
    logits, target = np.random.default_rng(2).normal(size=(5, 3, 4)), [2, 3]
    plain = losses.rnnt(log_softmax(logits), target, from_logits=False)
    expected = plain.gradient * [1, 1.5, 1.5, 1.5]
    expected -= np.exp(log_softmax(logits)) * expected.sum(axis=-1, keepdims=True)
    fast = losses.rnnt(logits, target, fastemit=0.5)
    assert fast.loss == pytest.approx(plain.loss)
    np.testing.assert_allclose(fast.gradient, expected, atol=1e-12)


def test_clamping_comes_before_the_reduction():
    logits, targets, lengths, blank = ragged_batch(3)
    plain = losses.rnnt(logits, targets, lengths, blank=blank).gradient
    clamped = losses.rnnt(logits, targets, lengths, blank=blank, clamp=0.1, reduction="mean")
    assert np.abs(plain).max() > 0.1
    np.testing.assert_allclose(clamped.gradient, plain.clip(-0.1, 0.1) / 3)


@pytest.mark.parametrize("loss", [losses.rnnt, losses.wst])
@pytest.mark.parametrize("kind", KINDS)
def test_more_tokens_than_frames(loss, kind):
    logits = np.random.default_rng(4).normal(size=(2, 2, 6, 3))
    result = loss(logits, [[1, 2, 1, 2, 2], [1]], kind=kind, alignment=True)
    assert np.isfinite(result.losses).tolist() == [kind == "regular", True]
    assert result.gradient[0].any() == (kind == "regular")
    assert result.gradient[1].any()
    if kind != "regular":
        assert "needs 5 frames" in result.impossible[0]
        assert result.alignments[0] is None
        forgiving = loss(logits, [[1, 2, 1, 2, 2], [1]], kind=kind, zero_infinity=True)
        assert forgiving.loss == result.losses[1]


@pytest.mark.parametrize("kind", KINDS)
def test_zero_frames_and_empty_batches(kind):
    result = losses.rnnt(np.zeros((2, 0, 2, 3)), [[], [1]], kind=kind, alignment=True)
    assert result.losses.tolist() == [0, np.inf]
    assert losses.rnnt(np.zeros((0, 2, 2, 3)), [], kind=kind).loss == 0


@pytest.mark.parametrize("loss", [losses.rnnt, losses.wst])
@pytest.mark.parametrize("from_logits", [True, False])
def test_minus_infinity_is_a_very_low_score(loss, from_logits):
    random = np.random.default_rng(5)
    logits = random.normal(size=(20, 4, 3, 3))
    masked = random.random(logits.shape) < 0.3
    masked[..., 0] &= ~masked[..., 1:].all(axis=-1)
    found, expected = (
        loss(np.where(masked, low, logits), [[1, 2]] * 20, from_logits=from_logits)
        for low in (-np.inf, -1e4)
    )
    possible = expected.losses < 1e3
    assert set(found.impossible) == set(np.flatnonzero(~possible))
    np.testing.assert_allclose(found.losses[possible], expected.losses[possible])
    expected.gradient[~possible] = 0
    np.testing.assert_allclose(found.gradient, expected.gradient, atol=1e-9)


def test_a_cell_with_no_finite_logit_is_avoided():
    logits = Q.copy()
    logits[0, 1] = -np.inf
    result = losses.rnnt(logits, [1])
    assert result.loss == pytest.approx(-np.log(0.6 * 0.4 * 0.8))
    assert np.isfinite(result.gradient).all()


def test_nan_is_an_error_except_in_padding():
    logits, targets, lengths, blank = ragged_batch(6, columns=40)
    expected = losses.rnnt(logits, targets, lengths, blank=blank)
    logits[1, 2:] = logits[1, :, 1:] = np.nan
    found = losses.rnnt(logits, targets, lengths, blank=blank)
    np.testing.assert_array_equal(found.gradient, expected.gradient)
    for wrong in (np.nan, np.inf):
        logits[2, 1, 1, blank - 1] = wrong
        with pytest.raises(ArcloomError, match="utterance 2 hold NaN"):
            losses.rnnt(logits, targets, lengths, blank=blank)


@pytest.mark.parametrize("loss", [losses.rnnt, losses.wst])
def test_float32_holds_on_a_long_confident_and_wrong_utterance(sized, loss):
    random = np.random.default_rng(7)
    logits = (30 * random.normal(size=(sized(20_000, 40), 9, 37)) + 500).astype(np.float32)
    target = random.integers(0, 36, 8)
    single, double = (loss(logits.astype(kind), target, blank=-1) for kind in ("f4", "f8"))
    assert single.gradient.dtype == np.float32
    assert single.loss == pytest.approx(double.loss, rel=1e-7)
    assert np.abs(single.gradient - double.gradient).max() < 1e-4


def test_the_star_is_exact_when_the_blank_is_nearly_certain():
    logits = np.tile(np.float32([0, -200, -60]), (1, 2, 1))
    assert losses.wst(logits, [1], token_bypass_cost=0).loss == pytest.approx(60 + np.log(2))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"targets": [0]}, "which is the blank"),
        ({"targets": [3]}, "outside 0 to 2"),
        ({"targets": [1, 1]}, "needs one position more"),
        ({"lengths": [3]}, "outside 0 to 2"),
        ({"logits": Q[0]}, r"must be \[batch, frames, positions, columns\]"),
        ({"blank": 3}, "there are 3 columns"),
        ({"kind": "monotone"}, "kind must be"),
        ({"label_smoothing": 1}, "label_smoothing"),
        ({"fastemit": -1}, "fastemit"),
        ({"clamp": 0}, "clamp"),
        ({"lm_tokens": ["a"]}, "need an lm"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ArcloomError, match=message):
        losses.rnnt(**{"logits": Q, "targets": [1]} | change)


def peak_bytes(work):
    work()
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.cpu_only("measures the host's memory")
def test_memory():
    random = np.random.default_rng(8)
    encoder, predictor = (random.normal(size=(4, n, 300)).astype("f4") for n in (60, 31))
    logits, targets = encoder[:, :, None] + predictor[:, None], np.ones((4, 30), int)
    assert peak_bytes(lambda: losses.rnnt(logits, targets)) < 1.05 * logits.nbytes
    for work in (
        lambda: losses.additive_rnnt(encoder, predictor, targets, prune_width=5),
        lambda: losses.factorized_rnnt(logits[..., 0], predictor, targets, acoustic_logits=encoder),
    ):
        assert peak_bytes(work) < logits.nbytes / 4


@pytest.mark.skipif(not os.environ.get("ARCLOOM_HUGE_TESTS"), reason="set ARCLOOM_HUGE_TESTS=1")
@pytest.mark.cpu_only("tests/gpu/test_large.py has a GPU's form")
def test_more_than_two_billion_logits():
    """Only the rows in use are touched, so this needs address space but little memory."""
    random = np.random.default_rng(9)
    logits = np.zeros((2, 40, 60_000, 1024), np.float32)
    assert logits[0].size > 2**31
    logits[:, :, :3] = small = random.normal(size=(2, 40, 3, 1024)).astype(np.float32)
    found, expected = (losses.rnnt(values, [[5, 1023], [7, 7]]) for values in (logits, small))
    assert found.loss == expected.loss
    np.testing.assert_array_equal(found.gradient[:, :, :3], expected.gradient)


def additive_batch(seed, scale=1.0):
    logits, targets, lengths, blank = ragged_batch(seed)
    return scale * logits[:, :, 0], scale * logits[:, 0, :, ::-1], targets, lengths, blank


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [1, 300])
@pytest.mark.parametrize(
    "options", [{}, {"from_logits": False}, {"label_smoothing": 0.1, "fastemit": 0.2}]
)
def test_additive_equals_the_full_joiner(kind, scale, options):
    encoder, predictor, targets, lengths, blank = additive_batch(10, scale)
    options = options | {"blank": blank, "kind": kind}
    full = losses.rnnt(encoder[:, :, None] + predictor[:, None], targets, lengths, **options)
    found = losses.additive_rnnt(encoder, predictor, targets, lengths, **options)
    np.testing.assert_allclose(found.losses, full.losses, atol=1e-9)
    for name, axis in (("encoder_logits", 2), ("predictor_logits", 1)):
        np.testing.assert_allclose(found.gradients[name], full.gradient.sum(axis), atol=1e-9)


def test_additive_in_float32():
    *terms, targets, lengths, blank = additive_batch(14)
    single, double = (
        losses.additive_rnnt(*(term.astype(kind) for term in terms), targets, lengths, blank=blank)
        for kind in ("f4", "f8")
    )
    for name, gradient in single.gradients.items():
        assert gradient.dtype == np.float32
        np.testing.assert_allclose(gradient, double.gradients[name], atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_pruned_loss_sums_the_paths_within_the_ranges(kind):
    encoder, predictor, targets, lengths, blank = additive_batch(11)
    options = {"blank": blank, "kind": kind}
    simple = losses.additive_rnnt(encoder, predictor, targets, lengths, prune_width=2, **options)
    full = np.tanh(encoder[:, :, None] * predictor[:, None])
    logits = np.take_along_axis(full, simple.ranges[..., None], axis=2)

    def run(values):
        return losses.pruned_rnnt(values, simple.ranges, targets, lengths, **options)

    result = run(logits)
    for at, frames in enumerate(lengths):
        expected = enumerated(
            full[at, :frames], targets[at], blank, kind, allowed=simple.ranges[at]
        )
        assert result.losses[at] == pytest.approx(expected)
    assert losses.rnnt(full, targets, lengths, **options).loss <= result.loss < np.inf
    assert_gradient(lambda values: run(values).loss, logits, result.gradient)


@pytest.mark.parametrize("kind", KINDS)
def test_ranges_always_leave_a_path(kind):
    random = np.random.default_rng(12)
    for frames, count, width in itertools.product([1, 2, 7, 20], [0, 1, 7, 15], [2, 3, 30]):
        if count > frames and kind != "regular":
            continue
        encoder, predictor = (5 * random.normal(size=(n, 4)) for n in (frames, count + 1))
        target = random.integers(1, 4, count)
        ranges = losses.additive_rnnt(
            encoder, predictor, target, kind=kind, prune_width=width
        ).ranges
        assert (ranges[0, 0], ranges[-1, -1]) == (0, count)
        assert (np.diff(ranges[:, 0]) >= 0).all()
        logits = encoder[:, None] + predictor[ranges]
        assert losses.pruned_rnnt(logits, ranges, target, kind=kind).loss < np.inf


def test_ranges_follow_a_confident_alignment():
    target, frames = np.arange(1, 9), [0, 1, 2, 3, 20, 21, 22, 23]
    encoder, predictor = np.full((30, 9), -30.0), np.zeros((9, 9))
    encoder[:, 0] = encoder[frames, target] = 0
    simple = losses.additive_rnnt(encoder, predictor, target, prune_width=2)
    pruned = losses.pruned_rnnt(encoder[:, None] + predictor[simple.ranges], simple.ranges, target)
    assert pruned.loss == pytest.approx(simple.loss)


@pytest.mark.parametrize(
    "ranges", [[[0, 1]], [[0, 1], [1, 0]], [[-1, 0], [0, 1]], [[-(2**40), 1], [0, 1]], None]
)
def test_bad_ranges(device, ranges):
    with pytest.raises(ArcloomError, match="range|NaN" if device == "gpu" else "range"):
        losses.pruned_rnnt(Q, ranges, [1])


@pytest.mark.parametrize("per_frame", [False, True])
@pytest.mark.parametrize("has_blank_column", [False, True])
@pytest.mark.parametrize("options", [{"label_smoothing": 0.1}, {"from_logits": False}])
def test_factorized_equals_its_logits_written_out(per_frame, has_blank_column, options):
    acoustic, vocabulary, targets, lengths, blank = additive_batch(13)
    blanks = np.random.default_rng(0).normal(size=(3, 4) if per_frame else (3, 4, 4))
    arrays = {"blank_logits": blanks, "vocabulary_log_probs": vocabulary}
    if options.get("from_logits", True):
        arrays["acoustic_logits"] = acoustic
    else:
        acoustic = 0 * acoustic
    full = acoustic[:, :, None] + vocabulary[:, None]
    if not has_blank_column:
        full, blank = np.pad(full, [(0, 0)] * 3 + [(0, 1)]), None
    column = -1 if blank is None else blank
    full[..., column] = blanks.reshape(3, 4, -1)
    expected = losses.rnnt(full, targets, lengths, blank=column, **options).loss
    for at, target in enumerate(targets):
        expected -= 0.5 * vocabulary[at, np.arange(len(target)), target].sum()

    def run(**changed):
        more = {"targets": targets, "lengths": lengths, "blank": blank, "vocabulary_weight": 0.5}
        return losses.factorized_rnnt(**arrays | changed, **more, **options)

    result = run()
    assert result.loss == pytest.approx(expected)
    for name, values in arrays.items():
        assert_gradient(lambda x, name=name: run(**{name: x}).loss, values, result.gradients[name])


ARPA = r"""\data\
ngram 1={unigrams}
ngram 2=3
ngram 3=1

\1-grams:
-99 <s> -0.1
-0.7 </s>
-0.3 a 0.25
-0.5 b -0.3
{unknown}
\2-grams:
-0.2 <s> a -0.15
-1.0 a a -0.05
-0.4 a b

\3-grams:
-0.6 <s> a a

\end\
"""


def read_lm(folder, unknown=""):
    (folder / "lm.arpa").write_text(ARPA.format(unigrams=4 + bool(unknown), unknown=unknown))
    return arcloom.LanguageModel.load(folder / "lm.arpa")


def test_language_model_backs_off_only_when_it_must(tmp_path, request):
    lm, logits = read_lm(tmp_path, "-2 <unk>\n"), np.zeros((2, 3, 4, 4))
    targets, options = [[1, 1, 1], [3]], {"lm": lm, "lm_tokens": "-abc", "lm_weight": 0.5}
    # Backing off from "a a" to the unigram would be cheaper than the listed bigram.
    log10_probs = np.array([-0.2 - 0.6 + (-0.05 - 1.0) + (-0.05 + 0.25 - 0.7), -0.1 - 2 - 0.7])
    plain, found = losses.rnnt(logits, targets), losses.rnnt(logits, targets, **options)
    np.testing.assert_allclose(found.losses - plain.losses, -0.5 * np.log(10) * log10_probs, 1e-6)
    np.testing.assert_array_equal(found.gradient, plain.gradient)

    def run(costs):
        return losses.rnnt(logits, targets, reduction="mean", lm_costs=costs, **options)

    costs = losses.lm_costs(lm).astype(float).clip(max=1e3)
    assert run(costs).loss == pytest.approx(found.loss / 2)
    assert_gradient(lambda values: run(values).loss, costs, run(costs).gradients["lm_costs"])

    torch = pytest.importorskip("torch")

    def through_torch(values):
        batch = torch.from_numpy(logits), targets, [3, 3], [3, 1]
        return arcloom.torch.rnnt_loss(*batch, 0, reduction="none", lm_costs=values, **options)

    gradcheck = request.getfixturevalue("gradcheck")
    assert gradcheck(through_torch, torch.tensor(costs, requires_grad=True))


def test_a_token_that_the_language_model_lacks_is_an_error(tmp_path):
    with pytest.raises(ArcloomError, match="cannot score the token 'c'"):
        losses.rnnt(Q, [2], lm=read_lm(tmp_path), lm_tokens="-ac")

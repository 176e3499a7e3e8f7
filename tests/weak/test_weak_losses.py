"""Confidence bypass and OTC against worked values, enumeration and the general engine."""

import itertools
from collections import defaultdict

import numpy as np
import pytest

import arcloom
from arcloom import ArcloomError, BypassRules, Hypothesis, Word, losses
from arcloom.score import token_graphs
from arcloom.score.trellis import run_trellis
from gpu.plugin import on_the_cpu
from score.oracles import P, log_softmax


def bypass_arcs(target, confidences, rules, tokens, alternatives=()):
    """The table of the graph's arcs, as (source, destination, token or None, cost)."""
    for at, (token, confidence) in enumerate(zip(target, confidences, strict=True)):
        yield at, at + 1, token, 0
        if confidence >= rules.threshold and rules.universal_bypass:
            yield at, at + 1, None, rules.universal_bypass_cost
        for end in range(at + 1, min(at + rules.max_span, len(target)) + 1):
            if (least := min(confidences[at:end])) < rules.threshold:
                yield at, end, None, rules.token_bypass_cost * (end - at) * (1 - least)
    for at, token, confidence in alternatives:
        yield at, at + 1, token, max(0, confidences[at] - confidence)
    if rules.insertion_cost is not None:
        for at, token in itertools.product(range(len(target) + 1), tokens):
            yield at, at, token, rules.insertion_cost


def readings(arcs, last, most):
    """Return the probability of each token sequence of up to `most` tokens."""
    found = defaultdict(float)

    def walk(state, tokens, cost):
        found[tokens] += np.exp(-cost) * (state == last)
        for source, destination, token, more in arcs:
            read = tokens if token is None else (*tokens, token)
            if source == state and len(read) <= most:
                walk(destination, read, cost + more)

    walk(0, (), 0.0)
    return found


def enumerated(log_probs, weights, collapse):
    """Return the loss and the gradient, summed over every labelling of the frames."""
    frames, total, counts = np.arange(len(log_probs)), 0.0, np.zeros_like(log_probs)
    for labels in itertools.product(range(log_probs.shape[1]), repeat=len(frames)):
        mass = weights.get(collapse(labels), 0) * np.exp(log_probs[frames, labels].sum())
        total += mass
        counts[frames, labels] += mass
    return -np.log(total), -counts / total


def ctc_collapse(blank):
    return lambda labels: tuple(label for label, _ in itertools.groupby(labels) if label != blank)


@pytest.fixture
def fast_only(monkeypatch, device):
    """Take the general engine from the CPU. A GPU has no other way."""
    if device == "cpu":
        monkeypatch.setattr(token_graphs, "run_trellis", None)


def refuse_all(*arguments):
    costs = arguments[-2]
    costs[:] = np.nan
    return len(costs)


def by_the_engine(monkeypatch, loss, *arguments, **options):
    with monkeypatch.context() as patch, on_the_cpu():
        patch.setattr(token_graphs, "_score_forward_graphs", refuse_all)
        patch.setattr(token_graphs, "run_trellis", run_trellis)
        return loss(*arguments, **options)


def test_worked_values():
    direct = losses.bypass([[-2, -0.1, -3]], [1, 2], confidences=[0.9, 0.1], topology=None)
    assert direct.loss == pytest.approx(1.870450, abs=1e-6)
    graph = losses.bypass_graph([1, 2], 3, confidences=[0.9, 0.1])
    assert (graph.num_states, graph.num_arcs) == (3, 7)
    assert arcloom.forward_cost(graph, [[-2, -0.1, -3]]) == pytest.approx(direct.loss)
    under_ctc = losses.bypass(P, [1, 2], confidences=[0.9, 0.1], rules=BypassRules(max_span=1))
    assert under_ctc.loss == pytest.approx(1.159827, abs=1e-6)
    assert losses.otc(P, [1], bypass_cost=1, self_loop_cost=2).loss == pytest.approx(0.710579, 1e-6)
    no_stars = losses.otc(P, [1], bypass_cost=np.inf, self_loop_cost=np.inf)
    assert no_stars.loss == pytest.approx(losses.bypass(P, [1]).loss, abs=1e-14)
    assert no_stars.loss == pytest.approx(1.090644, abs=1e-6)


@pytest.mark.parametrize("topology", ["exact", None, "minimal"])
@pytest.mark.parametrize("seed", range(12))
def test_bypass_equals_enumeration(topology, seed):
    random = np.random.default_rng(seed)
    blank = seed % 3
    tokens = [column for column in range(3) if column != blank]
    target, confidences = random.choice(tokens, 4).tolist(), random.random(4)
    rules = BypassRules(
        threshold=0.6,
        max_span=1 + seed % 4,
        universal_bypass=seed % 2 == 1,
        universal_bypass_cost=1.5,
        insertion_cost=0.7 if seed % 5 == 0 else None,
    )
    others = [(1, tokens[0], 0.3), (3, tokens[1], 0.9)] if seed % 3 == 0 else []
    log_probs = random.normal(size=(5, 3))
    arcs = list(bypass_arcs(target, confidences, rules, tokens, others))
    if topology is None:
        arcs += [(at, at, blank, rules.blank_bypass_cost) for at in range(5)]
    collapse = {
        "exact": ctc_collapse(blank),
        None: tuple,
        "minimal": lambda labels: tuple(label for label in labels if label != blank),
    }[topology]
    loss, gradient = enumerated(log_probs, readings(arcs, 4, 5), collapse)
    options = {"alternatives": others, "rules": rules, "blank": blank, "topology": topology}
    found = losses.bypass(log_probs, target, confidences=confidences, **options)
    assert found.loss == pytest.approx(loss)
    np.testing.assert_allclose(found.gradient, gradient, atol=1e-9)


@pytest.mark.parametrize("word_starts", [None, [False, True, False]])
@pytest.mark.parametrize("target", [[], [1, 1], [2, 1, 2, 2]])
def test_otc_equals_enumeration(target, word_starts, fast_only):
    log_probs, star = np.random.default_rng(0).normal(size=(5, 3)), 3
    bounds = [at for at, token in enumerate(target) if not at or not word_starts or token == 1]
    bounds.append(len(target))
    arcs = [(at, at + 1, token, 0) for at, token in enumerate(target)]
    arcs += [(start, end, star, 0.3) for start, end in itertools.pairwise(bounds)]
    arcs += [(at, at, star, -0.4) for at in bounds]
    extended = np.c_[log_probs, np.log(np.exp(log_probs[:, 1:]).mean(axis=1))]
    loss, gradient = enumerated(extended, readings(arcs, len(target), 5), ctc_collapse(0))
    gradient[:, 1:3] += gradient[:, 3:] * np.exp(log_softmax(log_probs[:, 1:]))
    found = losses.otc(
        log_probs, target, bypass_cost=0.3, self_loop_cost=-0.4, word_starts=word_starts
    )
    assert found.loss == pytest.approx(loss)
    np.testing.assert_allclose(found.gradient, gradient[:, :3], atol=1e-9)


@pytest.mark.parametrize("columns", [4, 70])
@pytest.mark.parametrize("model", ["flat", "confident", "all blank", "masked"])
def test_the_fast_path_equals_the_engine_and_is_taken(
    fast_only, approx_total, sized, monkeypatch, columns, model
):
    random = np.random.default_rng(columns)
    frames, tokens = sized((400, 120), (40, 12))
    logits = random.normal(size=(3, frames, columns)) * (8 if model == "confident" else 1)
    logits[..., 0] += 20 * (model == "all blank")
    logits[..., 1:][(random.random(logits[..., 1:].shape) < 0.1) & (model == "masked")] = -np.inf
    targets = [random.integers(1, columns, count) for count in (tokens, 0, tokens // 4)]
    batch = log_softmax(logits).astype(np.float32), targets, [frames, 16, frames // 5 - 3]
    confidences = [random.random(len(target)) for target in targets]
    for loss, options in ((losses.otc, {}), (losses.bypass, {"confidences": confidences})):
        expected = by_the_engine(monkeypatch, loss, *batch, **options)
        found = loss(*batch, threads=2, **options)
        assert found.losses == approx_total(expected.losses)
        np.testing.assert_allclose(found.gradient, expected.gradient, atol=1e-6)


@pytest.mark.parametrize("sharpness", [1, 12])
def test_insertions_among_many_tokens_equal_the_engine(fast_only, sized, monkeypatch, sharpness):
    random = np.random.default_rng(3)
    log_probs = log_softmax(sharpness * random.normal(size=(2, 15, sized(50, 6))).repeat(2, axis=1))
    batch = log_probs, log_probs[:, ::6, 1:].argmax(axis=2) + 1
    options = {"confidences": random.random((2, 5)), "rules": BypassRules(insertion_cost=1)}
    expected = by_the_engine(monkeypatch, losses.bypass, *batch, **options)
    found = losses.bypass(*batch, **options)
    np.testing.assert_allclose(found.losses, expected.losses, rtol=1e-9)
    np.testing.assert_allclose(found.gradient, expected.gradient, atol=1e-9)


@pytest.mark.parametrize("scale", [60, 300, 3000])
def test_scores_too_extreme_for_the_fast_path_stay_exact(monkeypatch, scale):
    random = np.random.default_rng(scale)
    batch = scale * random.normal(size=(8, 30, 5)), random.integers(1, 5, (8, 12))
    options = {"confidences": random.random((8, 12)) + 0.0, "rules": BypassRules(threshold=0.2)}
    expected = by_the_engine(monkeypatch, losses.bypass, *batch, **options)
    found = losses.bypass(*batch, **options)
    np.testing.assert_allclose(found.losses, expected.losses, rtol=1e-9)
    np.testing.assert_allclose(found.gradient, expected.gradient, atol=1e-6)


def test_a_frame_that_allows_only_the_blank_gives_the_star_no_gradient():
    scores = np.log([[0.5, 0.2, 0.3]] * 3)
    scores[1] = 0, -np.inf, -np.inf
    found = losses.otc(scores, [1])
    np.testing.assert_allclose(found.gradient[1], [-1, 0, 0], atol=1e-12)
    np.testing.assert_allclose(found.gradient.sum(axis=1), -1)


def test_terms_too_small_for_float32_still_add_up_over_many_frames(sized):
    logits = np.random.default_rng(0).normal(size=(sized(20_000, 400), 3)) + np.array([17, 0, 0])
    scores = log_softmax(logits).astype(np.float32)
    with on_the_cpu():
        expected = losses.otc(scores.astype(np.float64), [1])
    np.testing.assert_allclose(losses.otc(scores, [1]).gradient, expected.gradient, atol=1e-6)


def test_twenty_thousand_confident_and_wrong_frames(sized, monkeypatch):
    random = np.random.default_rng(1)
    batch = log_softmax(10 * random.normal(size=(sized(20_000, 100), 6))), random.integers(1, 6, 20)
    expected, found = by_the_engine(monkeypatch, losses.otc, *batch), losses.otc(*batch)
    assert found.loss == pytest.approx(expected.loss, rel=1e-9)
    np.testing.assert_allclose(found.gradient, expected.gradient, atol=1e-5)


@pytest.mark.cpu_only("how the CPU chooses between its recursions")
def test_a_long_chain_is_left_to_the_engine_and_the_rest_are_not(monkeypatch):
    random, sizes, engine = np.random.default_rng(2), [], token_graphs._by_trellis
    batch = random.normal(size=(3, 4200, 3)), [random.integers(1, 3, n) for n in (5, 1001, 9)]
    options = {"lengths": [40, 4200, 70], "normalize": True}
    expected = by_the_engine(monkeypatch, losses.ctc, *batch, **options)

    def spy(graphs, *arguments):
        sizes.append(np.diff(graphs.arc_offsets).tolist())
        return engine(graphs, *arguments)

    monkeypatch.setattr(token_graphs, "_by_trellis", spy)
    found = losses.ctc(*batch, **options)
    assert sizes == [[1001]]
    np.testing.assert_allclose(found.losses, expected.losses)
    np.testing.assert_allclose(found.gradient, expected.gradient, atol=1e-9)


def spikes(labels, columns=5):
    return log_softmax(12.0 * np.eye(columns)[labels])


def test_alignment_and_bypass_ratio():
    options = {"alternatives": [(3, 4, 0.5)], "rules": BypassRules(insertion_cost=1.0)}
    found = losses.bypass(
        spikes([0, 1, 1, 0, 4, 0, 2]),
        [1, 2, 3, 3],
        confidences=[1, 0.4, 0.2, 0.8],
        alignment=True,
        **options,
    )
    assert [step[:3] for step in found.alignments[0]] == [
        (0, "kept", 1),
        (1, "skipped", None),
        (2, "skipped", None),
        (3, "alternative", 4),
        (4, "inserted", 2),
    ]
    assert [step.cost for step in found.alignments[0]] == pytest.approx([0, 1.2, 1.6, 0.3, 1])
    assert [step.frame for step in found.alignments[0] if step.token] == [1, 4, 6]
    assert found.bypass_ratio == 0.5
    starred = losses.otc(spikes([1, 0, 4, 0, 3, 2]), [1, 2, 3], alignment=True)
    actions = [step.action for step in starred.alignments[0]]
    assert (actions, starred.bypass_ratio) == (["kept", "starred", "kept", "inserted"], 1 / 3)
    assert losses.otc(P, [1]).bypass_ratio is None


@pytest.mark.parametrize("loss", [losses.bypass, losses.otc])
def test_impossible_and_empty_targets(loss):
    batch = np.stack([P] * 4), [[1, 2, 1, 2], [], [], [1]], [3, 3, 0, 3]
    found = loss(*batch, alignment=True, zero_infinity=True, reduction="mean", normalize=True)
    assert found.impossible == {0: "the target needs at least 4 frames, but there are 3"}
    assert found.alignments[0] is None
    assert not found.gradient[0].any()
    assert found.losses[2] == 0
    assert found.loss == pytest.approx(found.losses[1:].sum() / 4)
    np.testing.assert_allclose(found.gradient[3].sum(axis=1), -0.25)
    with pytest.raises(ArcloomError, match="NaN"):
        loss(P * [1, np.nan, 1], [1])
    assert loss(np.zeros((0, 3, 3)), []).loss == 0


@pytest.mark.parametrize("topology", ["compact", "exact-selfless", "duration-limited:2"])
def test_with_nothing_to_bypass_it_is_ctc_under_that_topology(topology):
    found, expected = (loss(P, [1, 1], topology=topology) for loss in (losses.bypass, losses.ctc))
    assert found.loss == pytest.approx(expected.loss)
    np.testing.assert_allclose(found.gradient, expected.gradient, atol=1e-12)


def test_confidences_take_the_shape_of_the_targets():
    log_probs = np.stack([P, P])
    expected = losses.bypass(log_probs, [[1, 2], [2]], confidences=[[0.1, 0.9], [0.2]]).loss
    for targets, confidences in (
        (np.array([[1, 2], [2, -1]]), np.array([[0.1, 0.9], [0.2, 7]])),
        ([1, 2, 2], [0.1, 0.9, 0.2]),
    ):
        found = losses.bypass(log_probs, targets, None, [2, 1], confidences=confidences)
        assert found.loss == pytest.approx(expected, abs=1e-14)
    uniform = losses.bypass(P, [1, 2], confidences=0.3).loss
    each = losses.bypass(P, [1, 2], confidences=[0.3, 0.3]).loss
    assert uniform == pytest.approx(each, abs=1e-14)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidences": [0.5]}, "1 confidences for 2 tokens"),
        ({"confidences": [[0.5]]}, "one value for each token"),
        ({"confidences": [0.5, np.nan]}, "from 0 to 1"),
        ({"confidences": 80}, "from 0 to 1"),
        ({"alternatives": [(2, 1, 0.5)]}, "outside its target"),
        ({"alternatives": [(0, 0, 0.5)]}, "the blank"),
        ({"alternatives": [(0, 1)]}, "must list"),
        ({"topology": "round"}, "no topology"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ArcloomError, match=message):
        losses.bypass(P, [1, 2], **options)


@pytest.mark.cpu_only("reads no scores")
def test_penalty_schedule():
    schedule = losses.PenaltySchedule(19, 0.975)
    assert [schedule.at(1), schedule.at(3)] == pytest.approx([19, 19 * 0.975**2])
    with pytest.raises(ArcloomError, match="count from 1"):
        schedule.at(0)


@pytest.mark.cpu_only("reads no scores")
def test_nbest_confidences():
    confidences = losses.nbest_confidences
    assert confidences([1, 2, 3], [[1, 9, 3]]).tolist() == [1, 0, 1]
    assert confidences([1, 2, 3], []).tolist() == [0.5] * 3
    shifted = confidences(np.array([1, 2, 3]), [[7, 1, 2], [2, 3]], np.log([3, 1]) - 5000)
    assert shifted == pytest.approx([0.75, 1, 0.25])
    listed = [
        Hypothesis([Word(text, 0, 1)], [1], cost, True) for text, cost in (("a", 0), ("b", 9))
    ]
    assert confidences(["b"], listed) == pytest.approx([1 / (1 + np.exp(9))])


def test_torch_losses(gradcheck):
    torch = pytest.importorskip("torch")
    import arcloom.torch as at

    logits = torch.randn(2, 6, 4, generator=torch.Generator().manual_seed(0)).double()
    batch = torch.tensor([[1, 1, 3], [2, 0, 0]]), torch.tensor([6, 4]), torch.tensor([3, 1])
    expected = torch.nn.functional.ctc_loss(logits.log_softmax(-1).transpose(0, 1), *batch)
    found = at.bypass_loss(logits.log_softmax(-1), *batch, normalize=True)
    torch.testing.assert_close(found, expected)
    doubts = torch.tensor([[0.9, 0.1, 0.3], [0.2, 0, 0]])
    for loss in (
        lambda x: at.bypass_loss(x, *batch, confidences=doubts, reduction="none"),
        lambda x: at.otc_loss(x, *batch, bypass_cost=0.5),
    ):
        assert gradcheck(loss, logits.requires_grad_())
    reports = []
    at.bypass_loss(logits, *batch, confidences=doubts, alignment=True, report=reports.append)
    expected = losses.bypass(
        logits.detach().numpy(),
        *(x.numpy() for x in batch),
        confidences=doubts.numpy(),
        alignment=True,
    )
    assert reports[0].alignments == expected.alignments
    with pytest.raises(ArcloomError, match="give report="):
        at.otc_loss(logits, *batch, alignment=True)


@pytest.mark.parametrize("name", ["otc", "bypass"])
def test_torch_losses_under_autocast_report_past_an_overflow(name):
    torch = pytest.importorskip("torch")
    import arcloom.torch as at

    loss, targets, reports = getattr(at, f"{name}_loss"), [[1, 2], [2]], []
    scores = torch.tensor(np.stack([P, P]), dtype=torch.bfloat16, requires_grad=True)
    expected = getattr(losses, name)(scores.detach().float().numpy(), targets, alignment=True)
    with torch.autocast("cpu"):
        found = loss(scores, targets, reduction="sum")
    found.backward()
    assert found.dtype == torch.float32 and found.item() == pytest.approx(expected.loss)
    np.testing.assert_allclose(scores.grad.float(), expected.gradient, atol=4e-3)

    overflowed = scores * torch.tensor([1, np.nan])[:, None, None]
    assert loss(overflowed, targets, alignment=True, report=reports.append).isnan()
    assert reports[0].alignments == [expected.alignments[0], None]

import numpy as np
import pytest
from numpy.testing import assert_allclose

import arcloom
from arcloom import ArcloomError, Topology
from arcloom.graph.batch import GraphBatch
from arcloom.graph.targets import as_targets
from arcloom.graph.topology import as_topology
from arcloom.losses import ctc
from score.oracles import (
    P,
    collapse,
    frame_sequences,
    log_softmax,
    plain_forward_backward,
    random_graph,
    slope,
    total,
)

TOPOLOGIES = [
    "exact",
    "exact-selfless",
    "compact",
    "minimal",
    "duration-limited:2",
    "duration-limited:3",
    "equally-spaced:0",
    "equally-spaced:1",
    "equally-spaced:2",
    Topology(max_duration=2),
    Topology(spacing=1),
]


@pytest.mark.parametrize(
    ("name", "arcs", "masses"),
    [
        ("exact", 25, [1, 0.336, 0.258, 0.018]),
        ("exact-selfless", 21, [0.59, 0.138, 0.162, 0.018]),
        ("compact", 13, [1.55, 0.336, 0.258, 0.270]),
        ("standard", 13, [1.55, 0.336, 0.258, 0.270]),
        ("minimal", 5, [1, 0.138, 0.162, 0.162]),
        ("compact-selfless", 5, [1, 0.138, 0.162, 0.162]),
        ("spike", 5, [1, 0.138, 0.162, 0.162]),
        ("duration-limited:2", 13, [1.48, 0.282, 0.258, 0.270]),
        ("equally-spaced:1", 18, [0.32, 0.138, 0.024, 0.018]),
    ],
)
def test_worked_values(name, arcs, masses):
    assert arcloom.topology_graph(name, 5).num_arcs == arcs
    everything = arcloom.forward_cost(arcloom.topology_graph(name, 3), P)
    targets = [[1], [1, 2], [1, 1]]
    losses = ctc([P] * 3, targets, topology=name, denominator=False).losses
    assert_allclose(np.exp(-np.r_[everything, losses]), masses)
    divided = ctc([P] * 3, targets, topology=name, denominator=True).losses
    assert_allclose(divided, losses - everything)
    assert_allclose(
        ctc([P] * 3, targets, topology=name).losses, divided if masses[0] > 1 else losses
    )


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_applying_a_topology_is_composing_with_it(topology):
    rng, rules = np.random.default_rng(0), as_topology(topology)
    log_probs = rng.normal(size=(7, 3))
    for _ in range(15):
        transcript = random_graph(rng, 5, 9, 2, cycles="reading", epsilons=0.3)
        applied, origins = rules.apply(GraphBatch.of([transcript]), blank=2)
        composed = arcloom.compose(rules.graph(3, blank=2), transcript)
        score = arcloom.forward_backward(applied.graph(0), log_probs)
        expected = arcloom.forward_backward(composed, log_probs)
        assert score.cost == pytest.approx(expected.cost)
        counts = np.bincount(origins + 1, score.arc_gradient, 10)[1:]
        assert_allclose(counts, expected.gradient(transcript).arcs.costs, atol=1e-10)


def test_building_blocks():
    frames = np.log([[0.5, 0.5]] * 3)
    assert arcloom.forward_cost(arcloom.blank_graph(3), P) == pytest.approx(-np.log(0.03))
    assert arcloom.forward_cost(arcloom.blank_graph(2), P) == np.inf
    assert arcloom.forward_cost(arcloom.blank_graph(None, 1), frames) == pytest.approx(np.log(8))
    assert arcloom.forward_cost(arcloom.vocabulary_graph(3), P) == pytest.approx(-np.log(0.28))
    assert arcloom.forward_cost(arcloom.vocabulary_graph(3, None), P) == pytest.approx(0)


@pytest.mark.parametrize("blank", [0, 1, -1])
def test_matches_enumeration(blank):
    rng = np.random.default_rng(1)
    log_probs, lengths = rng.normal(size=(12, 5, 3)), rng.integers(6, size=12)
    tokens = np.delete(np.arange(3), blank)
    targets = [tuple(rng.choice(tokens, rng.integers(4))) for _ in range(12)]
    expected = [
        total(c for s, c in frame_sequences(scores[:length]) if collapse(s, blank % 3) == target)
        for scores, length, target in zip(log_probs, lengths, targets, strict=True)
    ]
    assert_allclose(ctc(log_probs, targets, lengths, blank=blank, threads=3).losses, expected)


@pytest.mark.parametrize("topology", ["exact", "compact"])
def test_gradients_and_reductions(topology):
    log_probs = np.random.default_rng(2).normal(size=(3, 5, 3))
    options = {"targets": [[1, 1], [], [2, 1, 2]], "lengths": [5, 2, 4], "topology": topology}
    each = ctc(log_probs, reduction="none", **options)
    mean = ctc(log_probs, reduction="mean", normalize=True, **options)
    assert mean.loss == pytest.approx((each.loss / [2, 1, 3]).mean())
    assert_allclose(mean.gradient * 3 * np.c_[[2, 1, 3]][..., None], each.gradient, atol=1e-12)
    expected = slope(lambda x: ctc(x, gradient=False, **options).loss, log_probs)
    assert_allclose(each.gradient, expected, atol=1e-7)


def test_every_form_of_targets():
    expected = ctc([P, P], [[1, 2], [2]]).losses
    for targets in (np.array([[1, 2], [2, -1]]), [1, 2, 2], np.array([1, 2, 2]), [[1, 2], [2, 0]]):
        assert_allclose(ctc([P, P], targets, None, [2, 1]).losses, expected)
    assert ctc(P, []).loss == pytest.approx(-np.log(0.03))
    assert ctc(P[:0], []).loss == 0
    assert ctc(np.zeros((0, 3, 3)), []).loss == 0
    assert ctc(P.astype(np.float16), [1]).gradient.dtype == np.float32


@pytest.mark.parametrize("topology", ["exact", "equally-spaced:1", Topology(spacing=1)])
def test_an_impossible_target_spoils_only_itself(topology):
    masked = np.where([False, False, True], -np.inf, P)
    options = {"lengths": [3, 3, 3, 0], "topology": topology, "denominator": True}
    arguments = [P, P, masked, P], [[1, 2], [1, 1, 2], [2], [1]]
    loss = ctc(*arguments, **options)
    assert loss.loss == np.inf and list(loss.impossible) == [1, 2, 3]
    assert loss.impossible[3] == "the target needs at least 1 frames, but there are 0"
    assert "needs at least" in loss.impossible[1] and "-inf" in loss.impossible[2]
    alone = ctc(P, [1, 2], topology=topology, denominator=True)
    assert_allclose(loss.gradient, [alone.gradient, *np.zeros((3, 3, 3))], atol=1e-12)
    assert ctc(*arguments, zero_infinity=True, **options).loss == pytest.approx(alone.loss)


@pytest.mark.parametrize(("frames", "tokens", "sharpness"), [(20_000, 60, 40), (600, 250, 200)])
def test_a_confident_model_with_a_wrong_transcript(approx_total, sized, frames, tokens, sharpness):
    rng = np.random.default_rng(3)
    frames, tokens = sized((frames, tokens), (frames // 40, tokens // 40))
    log_probs = log_softmax(sharpness * np.eye(8)[rng.integers(8, size=frames)]).astype(np.float32)
    log_probs[:, 1:][rng.random((frames, 7)) < 0.02] = -np.inf
    target = rng.integers(1, 8, tokens)
    graph = Topology().apply(as_targets(target).chains(), 0)[0].graph(0)
    cost, gradient = plain_forward_backward(graph, log_probs)
    loss = ctc(log_probs, target)
    assert loss.loss == approx_total(cost)
    assert_allclose(loss.gradient, gradient, atol=1e-5)


def test_huge_masks_leave_the_gradient_finite(sized):
    frames, repeats = sized((900, 200), (90, 20))
    log_probs = log_softmax(np.random.default_rng(4).normal(size=(frames, 3))).astype(np.float32)
    log_probs[:, 2] = np.finfo(np.float32).min
    assert_allclose(ctc(log_probs, [1, 1]).gradient.sum(axis=1), -1, atol=1e-5)
    assert np.abs(ctc(log_probs, [2] + [1] * repeats).gradient).max() < 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"targets": [1, 0]}, "target 0 has token 0 at position 1, which is the blank"),
        ({"targets": [3]}, "outside 0 to 2"),
        ({"targets": [1.5]}, "must be integers"),
        ({"targets": "ab"}, "sequences of tokens"),
        ({"targets": [[1], [2]]}, "2 targets for 1 utterances"),
        ({"target_lengths": [2]}, "add up to 2"),
        ({"blank": 3}, "blank is 3"),
        ({"topology": "full"}, "choose from exact"),
        ({"topology": "duration-limited:0"}, "max_duration must be a whole number from 1"),
        ({"threads": 0}, "threads must be"),
        ({"reduction": "avg"}, "reduction must be"),
        ({"log_probs": P * np.nan}, "hold NaN"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ArcloomError, match=message):
        ctc(**{"log_probs": P, "targets": [1]} | arguments)

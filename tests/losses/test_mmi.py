import numpy as np
import pytest
from numpy.testing import assert_allclose

import arcloom
from arcloom import ArcloomError, NgramCounts
from arcloom.losses import denominator_graph, graph_loss, lf_mmi
from arcloom.score.leaky import leaky_hmm, occupancies
from score.oracles import P, collapse, frame_sequences, random_graph, slope, total

COUNTS = NgramCounts([[1, 2], [1, 1, 2], [2], [2, 1]], 2, num_tokens=3, boundaries=True)


def test_matches_enumeration():
    log_probs = np.random.default_rng(0).normal(size=(5, 3))
    costs = {}
    for sequence, cost in frame_sequences(log_probs):
        tokens = [COUNTS.start, *collapse(sequence), COUNTS.end]
        chance = np.prod(
            [COUNTS.probability(tokens[at], tokens[:at]) for at in range(1, len(tokens))]
        )
        if chance:
            costs.setdefault(collapse(sequence), []).append(cost - np.log(chance))
    expected = total(costs[1, 2]) - total(np.concatenate(list(costs.values())))
    denominator = denominator_graph(COUNTS, backoff=None)
    assert denominator.arcs.input_labels.all()
    loss = lf_mmi([log_probs] * 2, [[1, 2], [2, 2]], denominator=denominator)
    assert loss.losses[0] == pytest.approx(expected)
    assert loss.impossible == {1: "the target's graph has no complete path"}

    target = arcloom.linear_graph([2, 3])
    for options in (
        {"targets": target, "intersect": True},
        {"targets": arcloom.compose(denominator, target)},
    ):
        assert lf_mmi(log_probs, denominator=denominator, **options).loss == pytest.approx(expected)


@pytest.mark.parametrize("topology", ["exact", "compact"])
@pytest.mark.parametrize("leak", [0, 0.1])
def test_gradients_with_back_off(topology, leak):
    log_probs = np.random.default_rng(1).normal(size=(2, 5, 3))
    options = {"denominator": denominator_graph(COUNTS, topology=topology), "leak": leak}

    def loss(scores):
        return lf_mmi(scores, [[1, 2], [2, 2]], [4, 5], normalize=True, **options)

    assert_allclose(loss(log_probs).gradient, slope(lambda x: loss(x).loss, log_probs), atol=1e-7)


def test_the_leaky_hmm_follows_kaldis_recursion():
    rng = np.random.default_rng(2)
    graph, log_probs = random_graph(rng, 6, 20, cycles="any", epsilons=0), rng.normal(size=(7, 3))
    sources, destinations, labels, _, costs = graph.arcs
    alpha = initial = occupancies(graph)
    for frame in log_probs:
        alpha = alpha + 0.1 * initial * alpha.sum()
        alpha = np.bincount(destinations, alpha[sources] * np.exp(frame[labels - 1] - costs), 6)
    expected = -np.log((alpha + 0.1 * initial * alpha.sum()).sum())
    assert arcloom.forward_cost(leaky_hmm(graph, 0.1), log_probs) == pytest.approx(expected)


@pytest.mark.cpu_only("reads no scores")
def test_occupancies_give_kaldis_normalization_graph(shared_data):
    folder = shared_data / "formats" / "kaldi" / "chain"
    graph, kaldis = arcloom.load(folder / "den.fst"), arcloom.load(folder / "normalization.fst")
    # Kaldi enters each state at the cost of its occupancy, and keeps the best of parallel arcs.
    best = {}
    costs = graph.arcs.costs - np.log(occupancies(graph))[graph.arcs.sources]
    for key, cost in zip(zip(*graph.arcs[1:3], strict=True), costs, strict=True):
        best[key] = min(cost, best.get(key, np.inf))
    expected = kaldis.arcs.costs[kaldis.arcs.sources == kaldis.start]
    assert_allclose(sorted(best.values()), np.sort(expected), atol=1e-4)


def test_the_general_loss_learns_a_graph_on_both_sides():
    rng = np.random.default_rng(3)
    bigram, topology = arcloom.dense_transition_graph(3), arcloom.topology_graph("compact", 3)
    denominator = arcloom.compose(bigram, topology)
    numerators = [arcloom.compose(denominator, arcloom.linear_graph(t)) for t in ([2], [3, 2])]
    log_probs, weights = rng.normal(size=(2, 4, 3)), rng.normal(size=12)

    def loss(scores=log_probs, weights=weights):
        return graph_loss(scores, numerators, denominator, [3, 4], learned=bigram, weights=weights)

    options = {"weights": {bigram: weights}, "lengths": [3, 4]}
    above, below = (
        arcloom.forward_cost(side, log_probs, **options) for side in (numerators, denominator)
    )
    assert_allclose(loss().losses, above - below)
    assert_allclose(loss().gradient, slope(lambda x: loss(x).loss, log_probs), atol=1e-7)
    expected = slope(lambda x: loss(weights=x).loss, weights)
    assert_allclose(loss().gradients["weights"], expected, atol=1e-7)


def test_a_denominator_with_no_path():
    loss = graph_loss(P, arcloom.linear_graph([1, 1, 1]), arcloom.linear_graph([1, 1]))
    assert loss.loss == np.inf and not loss.gradient.any()
    assert loss.impossible == {0: "the denominator has no path of exactly 3 frames"}


@pytest.mark.cpu_only("reads no scores")
def test_counts_with_blanks_are_refused():
    with pytest.raises(ArcloomError, match="token 1, which is the blank"):
        denominator_graph(COUNTS, blank=1)

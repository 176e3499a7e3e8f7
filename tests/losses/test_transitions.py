import collections
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import arcloom
from arcloom import ArcloomError, NgramCounts, transition_graph
from arcloom.language.counts import count_ngrams
from arcloom.losses import asg
from score.oracles import P, collapse, paths, slope, total

RNG = np.random.default_rng(0)
# Token 4 never occurs.
CORPUS = [RNG.choice(4, RNG.integers(9), p=[0.5, 0.3, 0.15, 0.05]).tolist() for _ in range(25)]


def runs(sequences, length):
    return collections.Counter(
        tuple(row[at : at + length]) for row in sequences for at in range(len(row) - length + 1)
    )


@pytest.mark.cpu_only("reads no scores")
def test_counts():
    counts = NgramCounts(CORPUS, 4, num_tokens=5, boundaries=True)
    marked = [[counts.start, *row, counts.end] for row in CORPUS]
    for length in range(1, 5):
        expected = runs(marked, length)
        for ngram in itertools.product(range(7), repeat=length):
            assert counts.count(ngram) == expected[ngram]
    assert counts.probability(1, [3, 3, 0, 0, 0]) == pytest.approx(
        counts.count([0, 0, 0, 1]) / counts.count([0, 0, 0])
    )
    assert counts.probability(1, [4]) == counts.probability(1)
    assert counts.probability(4) == 0 < counts.probability(4, discount=0.5)


@pytest.mark.cpu_only("reads no scores")
def test_tokens_too_large_to_pack_with_positions():
    tokens = np.random.default_rng(1).integers(300, size=70_000)
    offsets = np.r_[0:70_001:50]
    small, large = count_ngrams(tokens, offsets, 3), count_ngrams(tokens << 22, offsets, 3)
    assert len(small[2].counts) == len(runs(tokens.reshape(-1, 50).tolist(), 3))
    for one, other in zip(small, large, strict=True):
        assert np.array_equal(one._replace(tokens=one.tokens << 22), other)


def next_probabilities(graph, state):
    """Each token's probability and then the end's, backing off only for what has no arc."""
    arcs = graph.arcs.take(graph.arcs.sources == state)
    probabilities = np.zeros(6)
    for _, destination, label, _, cost in sorted(zip(*arcs, strict=True), key=lambda arc: arc[2]):
        if label:
            probabilities[label - 1] = np.exp(-cost)
        else:
            probabilities = np.exp(-cost) * next_probabilities(graph, destination)
    if graph.final_costs[state] < np.inf:
        probabilities[5] = np.exp(-graph.final_costs[state])
    return probabilities


@pytest.mark.parametrize("boundaries", [False, True])
@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.cpu_only("reads no scores")
def test_every_history_sums_to_one(boundaries, order):
    counts = NgramCounts(CORPUS, order, num_tokens=5, boundaries=boundaries)
    for threshold, discount, backoff in itertools.product([1, 4], [0, 0.7], ["computed", None]):
        graph = transition_graph(
            counts, weights="counts", threshold=threshold, discount=discount, backoff=backoff
        )
        for state in range(graph.num_states):
            assert next_probabilities(graph, state)[: 5 + boundaries].sum() == pytest.approx(1)


@pytest.mark.cpu_only("reads no scores")
def test_the_graph_holds_the_probabilities_that_the_counts_give():
    counts = NgramCounts(CORPUS, 3, num_tokens=5, boundaries=True)
    graph = transition_graph(counts, weights="counts", discount=0.4)
    for sequence in CORPUS[:8]:
        state, history = graph.start, [counts.start]
        for token in sequence:
            expected = [
                counts.probability(t, history, discount=0.4) for t in (*range(5), counts.end)
            ]
            assert_allclose(next_probabilities(graph, state), expected)
            taken = (graph.arcs.sources == state) & (graph.arcs.input_labels == token + 1)
            (state,), history = graph.arcs.destinations[taken], [*history, token]


@pytest.mark.cpu_only("reads no scores")
def test_pruning_back_off_and_sizes():
    counts = NgramCounts(CORPUS, 3, num_tokens=5)
    kept = [[n for n, c in runs(CORPUS, length).items() if c >= 5] for length in (2, 3)]
    histories = {ngram[:-1] for ngrams in kept for ngram in ngrams}
    graph = transition_graph(counts, threshold=5, backoff=2.5)
    assert graph.num_states == 1 + len(histories)
    assert graph.num_arcs == 5 + len(kept[0]) + len(kept[1]) + len(histories)
    assert_allclose(graph.arcs.costs, 2.5 * (graph.arcs.input_labels == 0))
    assert transition_graph(counts, threshold=5, backoff=None).arcs.input_labels.all()
    assert graph.dense_arcs == 155 == arcloom.dense_transition_graph(5, 3).num_arcs
    assert graph.compression == 155 / graph.num_arcs
    assert transition_graph(counts, threshold=[5, 99]).num_states == 1 + len(
        {n[0] for n in kept[0]}
    )


@pytest.mark.cpu_only("reads no scores")
def test_self_loops_let_tokens_last():
    counts, frames = NgramCounts([[0, 1, 0]], 2), np.zeros((5, 2))
    for self_loops, alignments in ((False, 0), (True, 4)):
        graph = transition_graph(counts, backoff=None, self_loops=self_loops)
        only_target = arcloom.Graph.from_arcs(
            [(0, 1, 1, 1, 0), (1, 1, 1, 1, 0), (1, 2, 2, 2, 0), (2, 2, 2, 2, 0)], [2]
        )
        assert len(paths(arcloom.compose(graph, only_target), frames)) == alignments


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.cpu_only("reads no scores")
def test_dense_states_are_histories(order):
    graph, states = arcloom.dense_transition_graph(3, order), {}
    for _, arcs, state in paths(graph, np.zeros((4, 3))):
        history = tuple(graph.arcs.input_labels[arcs][5 - order :])
        assert states.setdefault(state, history) == history
    assert len(states) == 3 ** (order - 1)


def test_asg_worked_value():
    costs = -np.array([[0, 0], [0.5, -0.5], [0, 0.2]])
    loss = asg(P[:, 1:], [0, 1], weights=costs)
    assert loss.loss == pytest.approx(1.428175)
    expected = slope(lambda x: asg(P[:, 1:], [0, 1], weights=x).loss, costs)
    assert_allclose(loss.gradients["weights"], expected, atol=1e-7)


def test_asg_with_back_off_matches_enumeration():
    rng = np.random.default_rng(2)
    graph = transition_graph(NgramCounts([[0, 1, 2, 0, 1, 1], [2, 0]], 3, boundaries=True))
    weights, log_probs = rng.normal(size=graph.num_arcs), rng.normal(size=(3, 4, 3))
    targets, lengths = [(0, 1), (2,), (0, 1, 0)], [4, 3, 2]

    def loss(scores=log_probs, weights=weights, **options):
        return asg(scores, targets, lengths, transitions=graph, weights=weights, **options)

    for index in range(2):
        found = paths(graph.with_costs(weights), log_probs[index, : lengths[index]])
        spelling = (
            cost
            for cost, arcs, _ in found
            if collapse(graph.columns[arcs][graph.columns[arcs] >= 0], None) == targets[index]
        )
        assert loss().losses[index] == pytest.approx(total(spelling) - total(p[0] for p in found))
    assert loss().impossible == {2: "the target needs at least 3 frames, but there are 2"}
    assert_allclose(
        loss().gradient, slope(lambda x: loss(x, zero_infinity=True).loss, log_probs), atol=1e-7
    )
    expected = slope(lambda x: loss(weights=x, zero_infinity=True).loss, weights)
    assert_allclose(loss().gradients["weights"], expected, atol=1e-7)
    assert_allclose(loss(reduction="none").gradients["weights"].sum(axis=0), expected, atol=1e-7)


def test_asg_repeats():
    log_probs = np.random.default_rng(3).normal(size=(2, 8, 4))
    rewritten = asg(log_probs, [[0, 0, 1, 1, 1, 1, 1], [1, 0, 0, 0, 0]], repeat_labels=[2, 3])
    assert_allclose(rewritten.losses, asg(log_probs, [[0, 2, 1, 3, 1, 2], [1, 0, 3, 0]]).losses)
    with pytest.raises(ArcloomError, match="target 0 repeats token 1"):
        asg(P, [1, 1])
    assert asg(P, [1, 1], repeat_labels=()).loss == pytest.approx(-np.log(2 * 0.054))

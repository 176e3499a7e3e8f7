import numpy as np
import pytest
from numpy.testing import assert_allclose

import arcloom
from arcloom import ArcloomError, Arcs, Graph
from score.oracles import moments, paths, random_graph, slope, total

DIAMOND = Graph.from_arcs(
    [(0, 1, 1, 1, 1.0), (1, 3, 3, 0, 0.5), (0, 2, 2, 2, 2.0), (2, 3, 3, 3, 0.3)], [3]
)

pytestmark = pytest.mark.cpu_only("scores graphs alone")


def test_worked_values():
    parallel = Graph.from_arcs([(0, 1, 1, 1, 1.0), (0, 1, 2, 2, 2.0)], [1])
    assert arcloom.forward_cost(parallel) == pytest.approx(0.686738, abs=1e-6)
    score = arcloom.forward_backward(DIAMOND)
    assert_allclose(score.arc_gradient, [0.689974, 0.689974, 0.310026, 0.310026], atol=1e-6)
    assert_allclose(score.forward_costs, [0, 1, 2, 1.128899], atol=1e-6)
    assert_allclose(score.backward_costs, [1.128899, 0.5, 0.3, 0], atol=1e-6)
    assert_allclose(score.gradient().arcs.costs, score.arc_gradient)
    assert_allclose(score.gradient().final_costs, [np.inf, np.inf, np.inf, 1])
    path = arcloom.viterbi_path(DIAMOND)
    assert (path.cost, list(path.arcs), list(path.output_labels)) == (1.5, [0, 1], [1])


@pytest.mark.parametrize("semiring", ["log", "tropical"])
def test_acyclic_graphs_match_enumeration(semiring):
    rng = np.random.default_rng(0)
    for _ in range(60):
        graph = random_graph(rng, 6, 11)
        cost, counts, _ = moments(graph, tropical=semiring == "tropical")
        score = arcloom.forward_backward(graph, semiring=semiring)
        assert score.cost == pytest.approx(cost)
        assert_allclose(np.r_[score.arc_gradient, score.final_gradient], counts, atol=1e-12)


def test_state_costs_match_enumeration():
    graph = random_graph(np.random.default_rng(1), 6, 14)
    score = arcloom.forward_backward(graph)
    for state in range(graph.num_states):
        into = graph.with_costs(final_costs=np.where(np.arange(6) == state, 0, np.inf))
        onward = Graph(graph.arcs, graph.final_costs, state)
        assert score.forward_costs[state] == pytest.approx(total(p[0] for p in paths(into)))
        assert score.backward_costs[state] == pytest.approx(total(p[0] for p in paths(onward)))


def probability_matrix(graph):
    matrix = np.zeros((graph.num_states,) * 2)
    np.add.at(matrix, graph.arcs[:2], np.exp(-graph.arcs.costs))
    return matrix


def with_radius(graph, radius):
    largest = np.abs(np.linalg.eigvals(probability_matrix(graph))).max()
    return graph.with_costs(graph.arcs.costs + np.log(largest / radius))


@pytest.mark.parametrize("radius", [0.2, 0.9, 0.9999])
def test_cyclic_sums_match_the_matrix_inverse(radius):
    rng = np.random.default_rng(2)
    for _ in range(15):
        graph = with_radius(random_graph(rng, 5, 16, cycles="any"), radius)
        sums = np.linalg.solve(np.eye(5) - probability_matrix(graph), np.exp(-graph.final_costs))
        assert np.exp(-arcloom.forward_cost(graph)) == pytest.approx(sums[graph.start], rel=1e-8)


def test_cyclic_gradients_and_best_paths():
    graph = with_radius(random_graph(np.random.default_rng(3), 5, 16, cycles="any"), 0.8)
    expected = slope(lambda costs: arcloom.forward_cost(graph, weights=costs), graph.arcs.costs)
    assert_allclose(arcloom.forward_backward(graph).arc_gradient, expected, atol=1e-6)
    best = graph.final_costs.copy()
    for _ in range(5):
        np.minimum.at(best, graph.arcs.sources, graph.arcs.costs + best[graph.arcs.destinations])
    path = arcloom.viterbi_path(graph)
    assert path.cost == pytest.approx(best[graph.start])


@pytest.mark.parametrize("leaving", [0.01, -0.01])
def test_a_large_cyclic_graph(leaving):
    rng, size = np.random.default_rng(4), 3000
    sources = np.repeat(np.arange(size), 4)
    costs = np.full(len(sources), -np.log((1 - leaving) / 4))
    arcs = Arcs(sources, rng.integers(size, size=len(sources)), sources, sources, costs)
    graph = Graph(arcs, np.zeros(size))
    if leaving > 0:
        assert arcloom.forward_cost(graph) == pytest.approx(np.log(leaving))
    else:
        with pytest.raises(ArcloomError, match="does not converge"):
            arcloom.forward_cost(graph)


def test_long_chains_of_loops_stay_in_range():
    loops = [(state, state, 1, 1, -np.log(0.9)) for state in range(2000)]
    steps = [(state, state + 1, 1, 1, 0.0) for state in range(1999)]
    assert arcloom.forward_cost(Graph.from_arcs(loops + steps, [1999])) == pytest.approx(
        2000 * np.log(0.1)
    )


@pytest.mark.parametrize(
    "arcs",
    [
        [(0, 0, 0.0)],
        [(0, 1, 0.0), (1, 0, 0.0)],
        [(0, 1, 0.1), (0, 1, 0.1), (1, 0, 0.1)],
        [(0, 1, -np.log(0.3)), (0, 2, -np.log(0.7)), (1, 0, 0.0), (2, 0, 0.0)],
    ],
)
def test_divergence_is_reported_and_viterbi_still_works(arcs):
    graph = Graph.from_arcs([(source, to, 1, 1, cost) for source, to, cost in arcs], [0])
    with pytest.raises(ArcloomError, match="does not converge"):
        arcloom.forward_cost(graph)
    assert arcloom.viterbi_cost(graph) == 0


def test_a_negative_cycle_matters_only_on_a_complete_path():
    arcs = [(0, 1, 1, 1, 2.0), (0, 2, 1, 1, 0.0), (2, 3, 1, 1, -1.0), (3, 2, 1, 1, 0.5)]
    assert arcloom.forward_cost(Graph.from_arcs(arcs, [1])) == 2
    assert arcloom.viterbi_cost(Graph.from_arcs(arcs, [1])) == 2
    with pytest.raises(ArcloomError, match=r"cycle through state [23] has negative cost"):
        arcloom.viterbi_cost(Graph.from_arcs(arcs, [1, 3]))


def test_no_path():
    for graph in (DIAMOND.with_costs(final_costs=[np.inf] * 4), Graph(DIAMOND.arcs, [0] * 4, -1)):
        score = arcloom.forward_backward(graph)
        assert score.cost == np.inf and not score.arc_gradient.any()
        assert len(arcloom.viterbi_path(graph).arcs) == 0


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2], r"shape \(2,\), but there are 4 arcs"),
        ([0, np.nan, 0, 0], r"weights\[1\] is nan"),
        ({arcloom.linear_graph([1]): [0]}, "nor one that it was made from"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ArcloomError, match=message):
        arcloom.forward_cost(DIAMOND, weights=weights)


def test_accumulating_and_clipping():
    gradient = arcloom.forward_backward(DIAMOND, semiring="tropical").gradient()
    accumulator = arcloom.GradientAccumulator()
    accumulator.add(gradient)
    accumulator.add(gradient, count=3)
    assert_allclose(accumulator.total().arcs.costs, [2, 2, 0, 0])
    assert_allclose(accumulator.mean().final_costs, [np.inf, np.inf, np.inf, 0.5])
    with pytest.raises(ArcloomError, match="shape"):
        accumulator.add(np.zeros(2))
    graph, array = arcloom.clip_by_norm([gradient, np.array([1.0])], 1)
    assert_allclose([*graph.arcs.costs, graph.final_costs[3], *array], [0.5, 0.5, 0, 0, 0.5, 0.5])
    assert_allclose(arcloom.clip_by_norm(np.array([3.0, 4.0]), 6), [3, 4])

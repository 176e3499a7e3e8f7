import numpy as np
import pytest
from numpy.testing import assert_allclose

import arcloom
from arcloom import ArcloomError, Curvature, Graph
from score.oracles import moments, random_graph, slope

pytestmark = pytest.mark.cpu_only("second derivatives")


def test_worked_values():
    arcs = [(0, 1, 1, 1, 1.0), (1, 3, 1, 1, 0.5), (0, 2, 1, 1, 2.0), (2, 3, 1, 1, 0.3)]
    assert_allclose(Curvature(Graph.from_arcs(arcs, [3])).hessian_diagonal(), -0.213910, atol=1e-6)
    full = Graph.from_arcs([(a, b, 1, 1, 0.0) for a in (0, 1) for b in (0, 1)], [0, 1])
    tied = Curvature(full, np.zeros((4, 1)))
    assert (tied.gradient[0], tied.fisher_diagonal()[0]) == pytest.approx((1.25, 1.3125))
    assert tied.fisher_diagonal(probes=4000)[0] == pytest.approx(1.3125, abs=0.1)


@pytest.mark.parametrize("frames", [None, 3])
def test_everything_matches_the_enumerated_covariance(frames):
    rng = np.random.default_rng(0)
    for _ in range(10):
        graph = random_graph(rng, 4, 9, cycles="reading" if frames else "none")
        log_probs = rng.normal(size=(frames, 3)) if frames else None
        cost, mean, covariance = moments(graph, log_probs)
        fisher, vector = covariance[:13, :13], rng.normal(size=13)
        curvature = Curvature(graph, log_probs, finals=True)
        found = curvature.summary(vector=vector, blocks=5, full=True, damping=0.1)
        assert found.cost == pytest.approx(cost)
        pairs = [
            (found.gradient, mean[:13]),
            (found.fisher, fisher),
            (found.hessian, -fisher),
            (found.hessian_diagonal, -fisher.diagonal()),
            (curvature.hessian_diagonal(), -fisher.diagonal()),
            (found.hessian_vector, -fisher @ vector),
            (found.hessian_blocks[2], -fisher[10:, 10:]),
            (curvature.hessian_blocks([[7, 2]])[0], -fisher[np.ix_([7, 2], [7, 2])]),
            (found.natural_gradient, np.linalg.solve(fisher + 0.1 * np.eye(13), mean[:13])),
            (
                curvature.natural_gradient(vector, damping=0.1, diagonal=True),
                vector / (fisher.diagonal() + 0.1),
            ),
        ]
        if frames:
            cells = Curvature(graph, log_probs, of="log_probs")
            pairs += [
                (cells.gradient, mean[13:]),
                (cells.fisher(), covariance[13:, 13:]),
                (cells.fisher_diagonal(), covariance.diagonal()[13:]),
            ]
        for actual, expected in pairs:
            assert_allclose(actual, expected, atol=1e-8)


def test_cycles_ties_and_batches_match_differences_of_gradients():
    rng = np.random.default_rng(1)
    source = random_graph(rng, 4, 8, epsilons=0)
    source = source.with_costs(final_costs=source.final_costs + 1 - arcloom.forward_cost(source))
    graph, vector = arcloom.concatenate(source, arcloom.closure(source)), rng.normal(size=8)
    twice = arcloom.concatenate(source, source)
    batch = {"log_probs": rng.normal(size=(2, 4, 3)), "lengths": [4, 3]}
    for scored, options in ((graph, {}), (twice, {}), ([twice, twice], batch)):

        def along(weights, scored=scored, options=options):
            score = arcloom.forward_backward(scored, weights={source: weights}, **options)
            return score.gradient(source).arcs.costs @ vector

        curvature = Curvature(scored, of=source, **options)
        assert curvature.hessian().any()
        assert_allclose(
            curvature.hessian_vector(vector), slope(along, source.arcs.costs), atol=1e-6
        )
        assert_allclose(curvature.hessian_diagonal(), curvature.hessian().diagonal(), atol=1e-10)


def test_bad_requests():
    curvature = Curvature(arcloom.linear_graph(np.ones(10_001, int)))
    with pytest.raises(ArcloomError, match="over the limit of 10,000"):
        curvature.hessian()
    with pytest.raises(ArcloomError, match="2 entries for 10001 parameters"):
        curvature.hessian_vector([1, 2])
    with pytest.raises(ArcloomError, match="damping"):
        curvature.natural_gradient(damping=0)


def test_the_diagonal_is_free_only_where_no_arc_can_be_taken_twice(monkeypatch):
    emissions = arcloom.emission_graph(np.random.default_rng(0).normal(size=(3, 3)))
    once = arcloom.compose(emissions, arcloom.topology_graph("compact", 3))
    looped = arcloom.closure(arcloom.compose(emissions, arcloom.vocabulary_graph(3)))
    three_or_six = Graph.from_arcs(
        [(n, n + 1, label, label, 0.0) for n in range(6) for label in (2, 3)], [3, 6]
    )
    for graph in (arcloom.concatenate(once, once), arcloom.compose(looped, three_or_six), once):
        curvature = Curvature(graph, of=emissions)
        expected = curvature.fisher().diagonal()
        if graph is once:
            monkeypatch.setattr(curvature, "_fisher_times", None)
        assert_allclose(curvature.fisher_diagonal(), expected, atol=1e-12)

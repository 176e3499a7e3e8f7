import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import arcloom
from arcloom import ArcloomError, Graph
from arcloom.score import scaled, trellis
from score.oracles import P, log_softmax, moments, plain_forward_backward, random_graph


def assert_matches_enumeration(score, graphs, log_probs, lengths, tropical=False):
    for index, (graph, length) in enumerate(zip(graphs, lengths, strict=True)):
        cost, counts, _ = moments(graph, log_probs[index, :length], tropical)
        cells = score.log_probs_gradient[index]
        found = np.r_[
            score.arc_gradient[index], score.final_gradient[index], cells[:length].ravel()
        ]
        assert score.cost[index] == pytest.approx(cost)
        assert_allclose(found, counts, atol=1e-9)
        assert not cells[length:].any()


@pytest.fixture(autouse=True)
def threads_and_fast_paths_for_any_work(monkeypatch):
    monkeypatch.setattr(scaled, "LEAST_WORK", 0)
    monkeypatch.setattr("arcloom.threads.LEAST_SHARE_NANOSECONDS", 1)


@pytest.fixture
def left_to_exact(monkeypatch):
    """Collects the utterances that the rescaled recursion could not prove, call by call."""
    calls, run = [], scaled.run_scaled

    def spy(*arguments):
        calls.append(list(run(*arguments)))
        return np.array(calls[-1], int)

    monkeypatch.setattr(scaled, "run_scaled", spy)
    return calls


@pytest.mark.parametrize("semiring", ["log", "tropical"])
@pytest.mark.parametrize("shared", [False, True])
def test_matches_enumeration(sized, semiring, shared):
    rng = np.random.default_rng(0)
    for trial in range(sized(25, 6)):
        states = [4, 11, 20][trial % 3]
        graphs = [random_graph(rng, states, 2 * states, cycles="reading") for _ in range(10)]
        graphs = graphs[:1] * 10 if shared else graphs
        log_probs, lengths = rng.normal(size=(10, 4, 3)), rng.integers(5, size=10)
        log_probs[rng.random(log_probs.shape) < 0.1] = -np.inf
        log_probs[np.arange(4) >= lengths[:, None]] = np.nan
        if trial % 2:
            log_probs = np.ascontiguousarray(log_probs.swapaxes(0, 1)).swapaxes(0, 1)
        options = {"lengths": lengths, "threads": 1 + trial % 4}
        given = graphs[0] if shared else graphs
        score = arcloom.forward_backward(given, log_probs, semiring=semiring, **options)
        assert_matches_enumeration(score, graphs, log_probs, lengths, semiring == "tropical")
        cost = arcloom.forward_cost if semiring == "log" else arcloom.viterbi_cost
        assert_allclose(cost(given, log_probs, **options), score.cost)


def test_best_paths_are_connected_and_cost_what_they_claim():
    rng = np.random.default_rng(1)
    graphs = [random_graph(rng, 12, 60, cycles="reading") for _ in range(8)]
    # Whole numbers, so that there are ties.
    graphs = [graph.with_costs(graph.arcs.costs.round()) for graph in graphs]
    log_probs = rng.integers(2, size=(8, 9, 3))
    found = arcloom.viterbi_path(graphs, log_probs, threads=2)
    for graph, scores, path in zip(graphs, log_probs, found, strict=True):
        arcs = graph.arcs.take(path.arcs)
        assert list(arcs.sources) == [graph.start, *arcs.destinations[:-1]]
        assert list(path.columns) == list(path.input_labels - 1)
        cost = arcs.costs.sum() + graph.final_costs[arcs.destinations[-1]]
        assert path.cost == pytest.approx(cost - scores[np.arange(9), path.columns].sum())


def test_weights_stand_in_for_costs():
    rng = np.random.default_rng(2)
    graph, log_probs = random_graph(rng, 4, 14, cycles="reading"), rng.normal(size=(2, 5, 3))
    weights, finals = rng.normal(size=(2, 14)), rng.normal(size=4)
    for cost in (arcloom.forward_cost, arcloom.viterbi_cost):
        cost(graph, log_probs)  # Nothing of this call's costs may be remembered.
        changed = [graph.with_costs(row) for row in weights]
        assert_allclose(cost([graph, graph], log_probs, weights), cost(changed, log_probs))
        assert_allclose(
            cost(graph, log_probs, weights[0], final_weights=finals),
            cost(graph.with_costs(weights[0], finals), log_probs),
        )


@pytest.mark.parametrize("semiring", ["log", "tropical"])
@pytest.mark.cpu_only("the GPU keeps no checkpoints")
def test_checkpoints_change_nothing(monkeypatch, semiring):
    rng = np.random.default_rng(3)
    graphs = [random_graph(rng, 12, 50, cycles="reading") for _ in range(4)]
    options = {"lengths": [50, 47, 7, 0], "semiring": semiring}
    log_probs = rng.normal(size=(4, 50, 3))
    whole = arcloom.forward_backward(graphs, log_probs, **options)
    monkeypatch.setattr(trellis, "TABLE_BYTES", 0)
    pieces = arcloom.forward_backward(graphs, log_probs, **options)
    assert_allclose(pieces.log_probs_gradient, whole.log_probs_gradient)
    assert_allclose(pieces.arc_gradient, whole.arc_gradient)


def test_the_fast_path_gives_up_where_rescaling_would_underflow(
    approx_total, device, left_to_exact
):
    # Two parts that never meet. One leads by far at first, and the other wins in the end.
    arcs = [(0, 1, 1, 1, 0.0), (1, 2, 1, 1, 0.0), (2, 1, 1, 1, 0.0), (0, 3, 2, 2, 0.0)]
    graph = Graph.from_arcs([*arcs, (3, 3, 2, 2, 0.0)], [1, 2, 3])
    log_probs = np.random.default_rng(4).normal(size=(8, 100, 2)).astype(np.float32)
    log_probs[5, :40, 1] -= 30
    log_probs[5, 40:, 0] -= 30
    score = arcloom.forward_backward(graph, log_probs)
    assert device != "cpu" or left_to_exact == [[5]]
    for index, scores in enumerate(log_probs):
        cost, gradient = plain_forward_backward(graph, scores)
        assert score.cost[index] == approx_total(cost)
        assert_allclose(score.log_probs_gradient[index], gradient, atol=1e-5)


def test_both_recursions_agree_on_extreme_scores(device, sized, left_to_exact):
    rng = np.random.default_rng(7)
    for _ in range(sized(150, 10)):
        graph = random_graph(rng, rng.integers(2, 7), rng.integers(3, 20), cycles="reading")
        costs = graph.arcs.costs * rng.choice([1, 50, 800])
        graph = graph.with_costs(np.where(rng.random(len(costs)) < 0.1, np.inf, costs))
        log_probs, lengths = (
            rng.normal(size=(9, 8, 3)) * rng.choice([30, 200]),
            rng.integers(9, size=9),
        )
        log_probs[rng.random(log_probs.shape) < 0.1] = -np.inf
        shared = arcloom.forward_backward(graph, log_probs, lengths=lengths)
        each = arcloom.forward_backward([graph] * 9, log_probs, lengths=lengths)
        for name in ("cost", "arc_gradient", "final_gradient", "log_probs_gradient"):
            assert_allclose(getattr(shared, name), getattr(each, name), atol=1e-7)
    assert device != "cpu" or 0.1 < sum(map(len, left_to_exact)) / (9 * len(left_to_exact)) < 0.9


@pytest.mark.parametrize("sharpness", [1, 30, 300])
def test_a_shared_graph_on_twenty_thousand_frames(
    approx_total, device, sized, left_to_exact, sharpness
):
    rng = np.random.default_rng(5)
    graph = random_graph(rng, 6, 30, 4, cycles="any", epsilons=0)
    log_probs = log_softmax(sharpness * rng.normal(size=(sized(20_000, 200), 4))).astype(np.float32)
    cost, gradient = plain_forward_backward(graph, log_probs)
    score = arcloom.forward_backward(graph, log_probs)
    assert device != "cpu" or sharpness > 1 or left_to_exact == [[]]
    assert score.cost == approx_total(cost)
    assert_allclose(score.log_probs_gradient, gradient, atol=1e-4)


EPSILON_CYCLE = Graph.from_arcs(
    [(0, 1, 1, 1, 0.0), (1, 2, 0, 0, 1.0), (2, 1, 0, 0, 1.0), (2, 2, 2, 2, 0.0)], [1]
)


def test_epsilon_cycles_are_refused_in_sums():
    with pytest.raises(ArcloomError, match=r"ε cycle through state [12]"):
        arcloom.forward_cost(EPSILON_CYCLE, P)


@pytest.mark.cpu_only("a best path through an ε cycle")
def test_a_best_path_may_pass_an_epsilon_cycle():
    path = arcloom.viterbi_path(EPSILON_CYCLE, P)
    assert path.cost == pytest.approx(2 - np.log(0.5 * 0.6 * 0.3))
    assert (list(path.arcs), list(path.columns)) == ([0, 1, 3, 3, 2], [0, 1, 1])


def test_a_graph_of_tokens_is_read_under_ctc():
    rng = np.random.default_rng(6)
    plain = random_graph(rng, 4, 10, 2, cycles="reading")
    labels = plain.arcs.input_labels
    plain = Graph(
        plain.arcs._replace(input_labels=labels + (labels > 0)), plain.final_costs, plain.start
    )
    graph = plain.with_metadata(implicit_ctc=True, blank=0)
    explicit = arcloom.compose(arcloom.topology_graph("exact", 3), plain)
    weights = rng.normal(size=10)
    for semiring in ("log", "tropical"):
        score = arcloom.forward_backward(graph, P, weights, semiring=semiring)
        expected = arcloom.forward_backward(explicit, P, {plain: weights}, semiring=semiring)
        assert score.cost == pytest.approx(expected.cost)
        assert_allclose(score.arc_gradient, expected.gradient(plain).arcs.costs, atol=1e-12)
    counts = np.bincount(arcloom.viterbi_path(graph, P, weights).arcs, minlength=10)
    assert_allclose(counts, score.arc_gradient)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"log_probs": P[:, :2]}, "2 columns, but the graph is for 3"),
        ({"log_probs": P[0]}, r"must be \[batch, frames, columns\]"),
        ({"log_probs": [P], "lengths": [4]}, r"lengths\[0\] is 4, outside 0 to 3"),
        ({"log_probs": [P, P * np.nan]}, "utterance 1 hold NaN"),
        ({"log_probs": [P, P + np.inf]}, r"utterance 1 hold NaN or \+inf"),
        pytest.param({"log_probs": [P, P[:2]]}, "one array", marks=pytest.mark.cpu_only("a list")),
        ({"log_probs": P, "threads": 0}, "threads"),
        pytest.param({"lengths": [1]}, "need log_probs", marks=pytest.mark.cpu_only("no scores")),
    ],
)
def test_bad_input(device, arguments, message):
    if device == "gpu" and message.startswith("lengths"):
        message = "NaN"  # A cost is all that comes back, and looking would mean waiting.
    with pytest.raises(ArcloomError, match=message):
        arcloom.forward_cost(arcloom.topology_graph("exact", 3), **arguments)


@pytest.mark.large
def test_kaldi_totals(shared_data):
    folder = shared_data / "formats" / "kaldi"
    expected = json.loads((folder / "expected.json").read_text())
    scores = dict(arcloom.read_scores(folder / "chain" / "loglikes.ark"))
    for name in ("chain/den.fst", "chain/normalization.fst"):
        graph = arcloom.load(folder / name)
        for utterance, cost in expected["files"][name]["log_total_cost"].items():
            found = arcloom.forward_cost(graph, scores[utterance])
            assert found == pytest.approx(float(cost), abs=1e-3)
    for name, decode in expected["decodes"].items():
        graph = arcloom.load(folder / name / "HCLG.fst", model=folder / name / "final.mdl")
        for utterance, matrix in arcloom.read_scores(folder / name / "loglikes.ark"):
            answers, log_probs = (
                decode["utterances"][utterance],
                matrix * decode["options"]["acoustic-scale"],
            )
            cost = float(answers["log_total_cost"])
            assert arcloom.forward_cost(graph, log_probs) == pytest.approx(cost, abs=1e-3)
            if cost < np.inf:
                best = answers["unpruned_best"]["total_cost"]
                assert arcloom.viterbi_cost(graph, log_probs) == pytest.approx(best, abs=0.01)

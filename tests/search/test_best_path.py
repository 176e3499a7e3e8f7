import math
import pickle

import numpy as np
import pytest

import arcloom
from arcloom import ArcloomError, Decoder, Graph
from arcloom.graph.ctc import expand_ctc
from arcloom.graph.packed import packed
from search_oracles import (
    UNPRUNED,
    all_paths,
    as_fst,
    best_path,
    dense_graph,
    random_graph,
    random_scores,
)

NARROW = {"beam": 6, "min_active": 0}


@pytest.mark.parametrize("ctc", [False, True])
def test_unpruned_search_equals_compose_and_shortest_path(sized, ctc):
    found = 0
    for seed in range(trials := sized(300, 100)):
        rng = np.random.default_rng(seed)
        graph, scores = random_graph(rng, ctc=ctc, cycles=True), random_scores(rng, rng.integers(9))
        on_graph = {"lm_weight": rng.uniform(0.2, 2), "word_penalty": rng.uniform(0, 1)}
        on_scores = {"acoustic_scale": rng.uniform(0.2, 2), "blank_penalty": ctc * rng.normal()}
        paths = all_paths(as_fst(graph, **on_graph), scores, graph.metadata.blank, **on_scores)
        expected = best_path(paths)
        best = Decoder(graph, **UNPRUNED, **on_graph, **on_scores).decode(scores)
        assert best.reached_final == (expected is not None), seed
        if expected:
            found += 1
            assert best.cost == pytest.approx(expected[1], abs=1e-3), seed
            assert best.word_ids == expected[0], seed
    assert found > trials / 2


def test_the_expanded_topology_decodes_alike(sized):
    for seed in range(sized(60, 20)):
        rng = np.random.default_rng(seed)
        graph, scores = random_graph(rng, ctc=True, cycles=True), random_scores(rng, 7)
        implicit = Decoder(graph, **UNPRUNED).decode(scores)
        expanded = Decoder(expand_ctc(graph).graph, **UNPRUNED).decode(scores)
        assert expanded.cost == pytest.approx(implicit.cost, abs=1e-4)
        assert expanded.reached_final == implicit.reached_final


def pruned_by_the_rules(graph, scores, beam, max_active, min_active):
    """Kaldi's cutoff on a graph with no ε arcs, keeping every successor of each token expanded."""
    tokens = {graph.start: 0.0}
    for row in scores:
        ranked = sorted(tokens.items(), key=lambda token: token[1])
        within = sum(cost <= ranked[0][1] + beam for _, cost in ranked)
        expanded, tokens = dict(ranked[: min(max(within, min_active + 1), max_active)]), {}
        for source, destination, label, _, cost in zip(*graph.arcs, strict=True):
            if source in expanded:
                total = expanded[source] + cost - row[label - 1]
                tokens[destination] = min(tokens.get(destination, math.inf), total)
    return min(tokens.values())


@pytest.mark.parametrize(("beam", "max_active", "min_active"), [(1.5, 10**6, 0), (50, 1, 0)])
def test_beam_and_max_active_prune_by_kaldis_rules(beam, max_active, min_active):
    pruned = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        graph, scores = dense_graph(rng, 40, 2), random_scores(rng, 12)
        decoder = Decoder(graph, beam=beam, max_active=max_active, min_active=min_active)
        cost = decoder.decode(scores).cost
        expected = pruned_by_the_rules(graph, scores, beam, max_active, min_active)
        assert cost == pytest.approx(expected, abs=1e-3)
        pruned += cost > Decoder(graph, **UNPRUNED).decode(scores).cost + 0.01
    assert pruned > 10


@pytest.mark.parametrize("count", [5, 60, pytest.param(3000, marks=pytest.mark.large)])
def test_max_active_and_min_active_count_exactly(count):
    # The worse a branch starts, the better it ends, so the winner is the last one expanded.
    order = np.random.default_rng(0).permutation(count).tolist()
    arcs = [(0, 2 + rank, 1, 0, rank / 100) for rank in order]
    arcs += [(2 + rank, 1, 1, rank + 1, -rank) for rank in order]
    graph, scores = Graph.from_arcs(arcs, [1]), np.zeros((2, 1))
    for limit in (1, 2, count // 2, count - 1):
        best = Decoder(graph, beam=1e6, max_active=limit, min_active=0).decode(scores)
        assert best.word_ids == [limit]
        best = Decoder(graph, beam=0, max_active=0, min_active=limit).decode(scores)
        assert best.word_ids == [limit + 1]
        best = Decoder(graph, beam=0, max_active=limit + 1, min_active=limit + 1).decode(scores)
        assert best.word_ids == [limit + 1]


def test_ties_do_not_defeat_max_active():
    arcs = [(0, 2 + n, 1, 0, 0.0) for n in range(500)] + [
        (2 + n, 1, 1, n + 1, 0) for n in range(500)
    ]
    decoder = Decoder(Graph.from_arcs(arcs, [1]), max_active=7)
    assert len(decoder.lattice(np.zeros((2, 1))).nbest(100)) == 7


def test_buffers_grow_without_changing_the_result(sized):
    rng = np.random.default_rng(1)
    states, frames = sized((5000, 150), (200, 15))
    graph, scores = dense_graph(rng, states, 3), random_scores(rng, frames)
    costs = np.full(states, np.inf)
    costs[0] = 0
    sources, destinations, labels, _, arc_costs = graph.arcs
    for row in scores:
        costs, totals = np.full(states, np.inf), costs[sources] + arc_costs - row[labels - 1]
        np.minimum.at(costs, destinations, totals)
    decoder = Decoder(graph, **UNPRUNED)
    first = decoder.decode(scores)
    assert first.cost == pytest.approx(costs.min(), abs=1e-3)
    assert len(first.word_ids) == frames
    assert decoder.decode(scores) == first


def test_a_wide_epsilon_closure(sized):
    count = sized(9000, 500)
    arcs = [(0, 1, 1, 0, 0.0)] + [(1, 2 + n, 0, n + 1, 1 + abs(n - 321)) for n in range(count)]
    best = Decoder(Graph.from_arcs(arcs, range(2, 2 + count)), **UNPRUNED).decode(np.zeros((1, 1)))
    assert (best.word_ids, best.cost) == ([322], 1)


def test_long_totals_stay_precise(sized):
    scores = np.full((sized(50_000, 1000), 1), -3.3, np.float32)
    best = Decoder(Graph.from_arcs([(0, 0, 1, 0, 0.25)], [0])).decode(scores)
    assert best.cost == pytest.approx(len(scores) * (float(np.float32(3.3)) + 0.25), abs=0.01)


def test_only_negative_epsilon_cycles_are_errors():
    def loop(back_cost):
        return Graph.from_arcs([(0, 1, 0, 1, 0.3), (1, 0, 0, 0, back_cost), (1, 1, 1, 0, 0)], [1])

    scores = -np.random.default_rng(0).random((200, 1))
    assert Decoder(loop(-0.3), **UNPRUNED).decode(scores).cost == pytest.approx(0.3 - scores.sum())
    with pytest.raises(ArcloomError, match="negative ε cycle"):
        Decoder(loop(-0.31))
    with pytest.raises(ArcloomError, match=r"negative ε cycle.*word_penalty=-1"):
        Decoder(loop(0.5), word_penalty=-1)
    with pytest.raises(ArcloomError, match="cycle of ε arcs"):
        Decoder(loop(0.5)).lattice(scores)


def test_searches_that_end_early_or_nowhere():
    graph = Graph.from_arcs([(0, 1, 1, 7, 1.0), (1, 2, 1, 8, 1.0), (0, 3, 0, 9, 2.0)], {2: 5, 3: 1})
    results = [Decoder(graph).decode(np.zeros((frames, 1))) for frames in range(4)]
    assert [(best.text, best.cost, best.reached_final) for best in results] == [
        ("9", 3, True),
        ("7", 1, False),
        ("7 8", 7, True),
        ("7 8", 2, False),
    ]
    assert Decoder(graph).lattice(np.zeros((3, 1))).best().text == "7 8"
    assert results[2].words[0] == arcloom.Word("7", None, None)
    assert not Decoder(graph).decode(np.full((2, 1), -np.inf)).reached_final


def test_every_kind_of_array_gives_the_same_result(sized, demo_graph, demo_scores):
    torch = pytest.importorskip("torch")
    decoder = Decoder(demo_graph, **sized({}, NARROW))
    halves = next(iter(demo_scores.values()))[: sized(None, 15)].astype(np.float16)
    expected, singles = decoder.decode(halves), halves.astype(np.float32)
    tensor = torch.tensor(singles, requires_grad=True)
    strided = np.repeat(singles, 2, axis=1)[:, ::2]
    kinds = [singles, singles.astype(">f8"), np.asfortranarray(singles), strided, singles.tolist()]
    for scores in [*kinds, singles[None], tensor, tensor.half(), tensor.double().T.contiguous().T]:
        assert decoder.decode(scores) == expected
    assert decoder.decode(tensor.bfloat16()).text == expected.text
    logits = singles + np.random.default_rng(0).normal(0, 20, (len(singles), 1))
    assert decoder.decode(logits).words == expected.words


def test_every_float16_value_is_read_exactly(sized):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    decoder = Decoder(Graph.from_arcs([(0, 0, 1, 0, 0)], [0]))
    for value in values[np.isfinite(values)][:: sized(97, 997)]:
        assert decoder.decode(np.array([[value]])).cost == -float(value)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.nan, "NaN"), (np.inf, "inf")])
def test_invalid_scores_are_named_even_after_the_search_has_died(dtype, value, name):
    scores = np.full((9, 40), -1, dtype)
    scores[7, 33] = value
    with pytest.raises(ArcloomError, match=f"utterance 1.*frame 7, column 33 is .?{name}"):
        Decoder(Graph.from_arcs([(0, 1, 1, 0, 0)], [1])).decode_batch([scores[:3], scores])


def test_mistaken_scores_and_options(demo_graph, demo_scores):
    scores = next(iter(demo_scores.values())).astype(np.float32)
    for mistaken, cause in [
        (scores[:, 1:], "columns"),
        (scores.T, "transposed"),
        (np.exp(scores), "probabilities"),
        (-scores, "costs"),
        (scores[0], "shape"),
        ("scores.npy", "numbers"),
    ]:
        with pytest.raises(ArcloomError, match=cause):
            Decoder(demo_graph).decode(mistaken)
    for name, value in [("beam", -1), ("max_active", 2.5), ("lm_weight", math.nan), ("beam", "9")]:
        with pytest.raises(ArcloomError, match=name):
            Decoder(demo_graph, **{name: value})
    unreachable = Graph.from_arcs([(0, 0, 1, 0, 0), (1, 1, 9, 0, 0)], [0])
    with pytest.raises(ArcloomError, match="reads 9"):
        Decoder(unreachable).decode(scores[:, :3])
    with pytest.raises(ArcloomError, match="no start state"):
        Decoder(Graph(unreachable.arcs, [0, 0], start=-1))


def test_batches_threads_and_pickles_give_the_single_results(sized, demo_graph, demo_scores):
    decoder = Decoder(demo_graph, **sized({"beam": 20}, NARROW))
    batch = [scores[: sized(None, 15)] for scores in demo_scores.values()][: sized(None, 2)] * 3
    expected = [decoder.decode(scores) for scores in batch]
    assert decoder.decode_batch(batch, threads=3) == expected
    assert pickle.loads(pickle.dumps(decoder)).decode_batch(iter(batch)) == expected


def test_rivals_that_never_meet_keep_their_own_words(sized):
    # Two loops stay alive side by side, through many collections, and the last frame picks one.
    arcs = [(0, 1, 1, 0, 0), (1, 1, 1, 1, 0), (1, 1, 2, 0, 0), (1, 3, 3, 0, 0)]
    arcs += [(0, 2, 1, 0, 0), (2, 2, 1, 0, 0), (2, 2, 2, 2, 0), (2, 3, 4, 0, 0)]
    rng = np.random.default_rng(0)
    runs, longest = sized((400, 300), (40, 10))
    columns = np.repeat(np.arange(runs) % 2, rng.integers(1, longest, runs))
    decoder = Decoder(Graph.from_arcs(arcs, [3]))
    for word in (1, 2):
        scores = np.where(np.eye(4, dtype=bool)[[0, *columns, word + 1]], 0, -np.inf)
        assert decoder.decode(scores).word_ids == [word] * np.count_nonzero(columns == word - 1)


@pytest.mark.parametrize("spread", [1e-4, 1, 1e4])
@pytest.mark.cpu_only("looks inside a stream")
def test_max_active_is_exact_among_bunched_costs_and_outliers(spread):
    rng = np.random.default_rng(1)
    costs = np.unique(np.float32([*rng.lognormal(0, 3, 2000) * spread, 0, 1e30]))
    order = rng.permutation(len(costs)).tolist()
    arcs = [(0, 2 + rank, 1, 0, float(costs[rank])) for rank in order]
    graph = Graph.from_arcs(arcs + [(2 + rank, 1, 1, rank + 1, 0) for rank in order], [1])
    for limit in (63, 64, 65, 700):
        decoder = Decoder(graph, beam=np.inf, max_active=limit, min_active=0)
        stream = decoder.stream()
        stream.accept(np.zeros((2, 1)))
        survivors = stream._run.space.survivors[: stream._run.space.progress["num_survivors"][0]]
        assert sorted(survivors["cost"]) == costs[:limit].tolist()


def test_scores_that_overflow_end_the_search():
    graph = dense_graph(np.random.default_rng(0), 200, 3)
    scores = np.random.default_rng(0).choice([-3e38, 3e38, -1.0], (20, graph.min_columns))
    best = Decoder(graph, acoustic_scale=10, max_active=70, min_active=0).decode(scores)
    assert not best.reached_final


@pytest.mark.parametrize("blank_costs", [[0.0], [0.0, -1.0], [0.0, 2.0]])
def test_blanks_are_found_behind_cheaper_arcs(blank_costs):
    found = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        arcs = [(0, 0, 1, 0, 0.0)]
        for state in range(30):
            arcs.append((state, int(rng.integers(30)), 1, 0, float(rng.choice(blank_costs))))
            for cost in rng.choice([-0.5, 0, 0, 1, 3], rng.integers(12)):
                arcs.append((state, int(rng.integers(30)), int(rng.integers(2, 4)), 0, cost))
        graph = Graph.from_arcs([*arcs, (0, 30, 4, 0, 9.0)], range(31))
        scores = rng.normal(0, 1, (12, 4)) + np.array([5.0, 0, 0, 0])
        cost = Decoder(graph, beam=2, min_active=0).decode(scores).cost
        assert cost == pytest.approx(pruned_by_the_rules(graph, scores, 2, 7000, 0), abs=1e-3)
        found += packed(graph).free_blank == 1
    assert found > 10 if max(blank_costs) == 0 else found == 0

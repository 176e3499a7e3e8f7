import functools
import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import arcloom
from arcloom import ArcloomError, Graph
from score.oracles import P, random_graph, relation, slope, total


def merged(entries):
    costs = {}
    for key, cost in entries:
        costs.setdefault(key, []).append(cost)
    return pytest.approx({key: total(values) for key, values in costs.items()})


@pytest.mark.cpu_only("scores graphs alone")
def test_operations_match_their_definitions():
    rng = np.random.default_rng(0)
    for _ in range(60):
        a, b = (random_graph(rng, 4, 7, 2, epsilons=0.4) for _ in range(2))
        pairs = list(itertools.product(relation(a).items(), relation(b).items()))
        assert relation(arcloom.compose(a, b)) == merged(
            ((x[0], y[1]), c + d) for (x, c), (y, d) in pairs if x[1] == y[0]
        )
        assert relation(arcloom.concatenate(a, b)) == merged(
            ((x[0] + y[0], x[1] + y[1]), c + d) for (x, c), (y, d) in pairs
        )
        assert relation(arcloom.union(a, b)) == merged([*relation(a).items(), *relation(b).items()])
        for index, side in enumerate(["input", "output"]):
            assert relation(arcloom.project(a, side)) == merged(
                ((x[index], x[index]), c) for x, c in relation(a).items()
            )


@pytest.mark.cpu_only("scores graphs alone")
def test_closure_is_a_geometric_series():
    graph = random_graph(np.random.default_rng(1), 4, 8)
    graph = graph.with_costs(final_costs=graph.final_costs + 1 - arcloom.forward_cost(graph))
    assert arcloom.forward_cost(arcloom.closure(graph)) == pytest.approx(np.log(1 - np.exp(-1)))


@pytest.mark.cpu_only("scores graphs alone")
def test_gradients_reach_every_input_through_every_operation():
    rng = np.random.default_rng(2)
    a, b = (random_graph(rng, 4, 8, 2) for _ in range(2))
    b = b.with_costs(final_costs=b.final_costs + 2 - arcloom.forward_cost(b))

    def build(a, b):
        right = arcloom.project(arcloom.union(a, arcloom.closure(b)), "output")
        return arcloom.compose(arcloom.concatenate(a, b, a), right.with_metadata(frame_shift=1))

    graph = build(a, b)
    score = arcloom.forward_backward(graph)
    assert score.cost < np.inf
    for source, rebuild in ((a, lambda new: build(new, b)), (b, lambda new: build(a, new))):
        arcs, finals = source.arcs.costs, source.final_costs

        def cost(arcs, finals, source=source, rebuild=rebuild):
            value = arcloom.forward_cost(rebuild(source.with_costs(arcs, finals)))
            changes = {"weights": {source: arcs}, "final_weights": {source: finals}}
            assert arcloom.forward_cost(graph, **changes) == pytest.approx(value, abs=1e-10)
            return value

        gradient = score.gradient(source)
        assert_allclose(gradient.arcs.costs, slope(lambda x, f=finals: cost(x, f), arcs), atol=1e-6)
        expected = np.where(finals < np.inf, slope(lambda x, w=arcs: cost(w, x), finals), np.inf)
        assert_allclose(gradient.final_costs, expected, atol=1e-6)


@pytest.mark.cpu_only("scores graphs alone")
def test_a_long_chain_of_operations():
    first = graph = arcloom.linear_graph([1], [0.5])
    for _ in range(1100):
        graph = arcloom.project(graph)
    assert arcloom.forward_backward(graph).gradient(first).arcs.costs == [1]


def test_ctc_is_a_composition():
    emissions = arcloom.emission_graph(P)
    target = arcloom.linear_graph([2, 3])
    score = arcloom.forward_backward(
        arcloom.compose(emissions, arcloom.topology_graph("exact", 3), target)
    )
    loss = arcloom.losses.ctc(P, [1, 2])
    assert score.cost == pytest.approx(1.354796) == loss.loss
    assert_allclose(-score.gradient(emissions).arcs.costs.reshape(3, 3), loss.gradient, atol=1e-12)


def test_empty_results():
    nothing = arcloom.compose(arcloom.linear_graph([1]), arcloom.linear_graph([2]))
    assert nothing.num_states == 0
    one = arcloom.linear_graph([1], [2.0])
    graphs = [nothing, arcloom.union(), arcloom.concatenate(one, nothing)]
    for graph in [*graphs, arcloom.compose(nothing, one), arcloom.compose(one, nothing)]:
        assert arcloom.forward_cost(graph) == arcloom.forward_cost(graph, P) == np.inf
    assert arcloom.forward_cost(arcloom.union(nothing, one)) == 2
    assert arcloom.forward_cost(arcloom.closure(nothing)) == 0
    assert arcloom.forward_cost(arcloom.concatenate()) == 0


@pytest.mark.cpu_only("scores graphs alone")
def test_graphs_that_read_scores_differently_are_not_joined():
    plain = Graph.from_arcs([(0, 1, 2, 2, 0.0)], [1])
    with pytest.raises(ArcloomError, match="in different ways"):
        arcloom.union(plain, plain.with_metadata(implicit_ctc=True, blank=0))


@pytest.mark.parametrize(
    "fields", [{"implicit_ctc": True, "blank": 0}, {"label_columns": np.int32([-1, 2, 0, 1])}]
)
def test_after_emissions_a_graph_reads_frames(fields):
    arcs = [(0, 1, 2, 7, 0.5), (1, 1, 3, 0, 0.25), (1, 0, 0, 0, 1.0), (0, 1, 3, 8, 0.1)]
    graph = Graph.from_arcs(arcs, {1: 0.75}).with_metadata(**fields)
    emissions = arcloom.emission_graph(0 * P).with_costs(-P.ravel())
    built = arcloom.forward_backward(arcloom.compose(emissions, graph))
    direct = arcloom.forward_backward(graph, P)
    assert built.cost == pytest.approx(direct.cost)
    assert_allclose(built.gradient(graph).arcs.costs, direct.arc_gradient)
    assert_allclose(-built.gradient(emissions).arcs.costs, direct.log_probs_gradient.ravel())

    chunks = arcloom.concatenate(arcloom.emission_graph(P[:1]), arcloom.emission_graph(P[1:]))
    for frames in (chunks, arcloom.project(chunks, "output"), arcloom.union(emissions)):
        assert arcloom.forward_cost(arcloom.compose(frames, graph)) == pytest.approx(direct.cost)


def test_a_composition_decodes_without_the_unknown_words_of_its_input():
    graph = arcloom.closure(arcloom.linear_graph([2])).with_metadata(
        implicit_ctc=True, blank=0, unigram_state=0, defaults={"unknown_word_cost": 5.0}
    )
    restricted = arcloom.compose(graph, arcloom.linear_graph([2, 2]))
    assert arcloom.Decoder(restricted).decode(P).word_ids == [2, 2]


@pytest.mark.parametrize("operation", [arcloom.compose, arcloom.union, arcloom.concatenate])
@pytest.mark.cpu_only("scores graphs alone")
def test_symbols_must_agree(operation):
    def over(words):
        table = arcloom.SymbolTable.from_words(words)
        return arcloom.linear_graph([1]).with_metadata(input_symbols=table, output_symbols=table)

    assert arcloom.viterbi_cost(operation(over("ab"), over("abc"))) == 0
    with pytest.raises(ArcloomError, match="label 2 is 'b' in one graph and 'c' in the other"):
        operation(over("ab"), over("ac"))


@pytest.mark.cpu_only("gradient clipping")
def test_a_mapping_of_gradients_is_clipped_together():
    clipped = arcloom.clip_by_norm({"a": np.array([3.0]), "b": np.array([4.0])}, 1)
    assert (clipped["a"], clipped["b"]) == (pytest.approx([0.6]), pytest.approx([0.8]))


def test_an_acceptor_keeps_the_words_and_their_times():
    graph = Graph.from_arcs([(0, 0, 2, 1, 0.0), (0, 0, 3, 2, 0.0)], [0]).with_metadata(
        implicit_ctc=True,
        blank=0,
        output_symbols=arcloom.SymbolTable.from_words("ab"),
        label_roles=np.zeros(4, np.uint8),
        words_at_ends=True,
    )
    forced = arcloom.Decoder(arcloom.compose(graph, arcloom.linear_graph([1, 2]))).decode(P)
    assert forced.words == [arcloom.Word("a", 1, 2), arcloom.Word("b", 2, 3)]


@pytest.mark.cpu_only("scores graphs alone")
def test_a_long_history_pickles():
    first = arcloom.linear_graph([1])
    chain = functools.reduce(arcloom.concatenate, [first] * 300)
    first, chain = pickle.loads(pickle.dumps((first, chain)))
    assert arcloom.forward_cost(chain, weights={first: [0.5]}) == 150

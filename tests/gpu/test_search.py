import math
import pickle

import numpy as np
import pytest

import arcloom
from arcloom import ArcloomError, Decoder, Graph
from search_oracles import UNPRUNED, dense_graph, random_graph, random_scores, spoken


def same(found, expected):
    assert (found.words, found.word_ids) == (expected.words, expected.word_ids)
    assert found.reached_final == expected.reached_final
    assert found.cost == pytest.approx(expected.cost, abs=1e-3)


def decodes_alike(gpu, decoder, batch):
    found = decoder.decode_batch([gpu.put(scores) for scores in batch])
    for best, expected in zip(found, decoder.decode_batch(batch), strict=True):
        same(best, expected)
    return found


@pytest.mark.parametrize("ctc", [False, True])
def test_weights_and_epsilon_cycles_act_as_on_the_cpu(gpu, random, ctc):
    for _ in range(4 * gpu.scale):
        names = ("lm_weight", "acoustic_scale", "word_penalty", "blank_penalty")
        weights = dict(zip(names, random.uniform(0.2, 2, 3 + ctc), strict=False))
        decoder = Decoder(random_graph(random, ctc=ctc, cycles=True), **UNPRUNED, **weights)
        decodes_alike(gpu, decoder, [random_scores(random, frames) for frames in (2, 0, 4)])


def test_a_blank_that_arcs_read_has_its_penalty_within_a_narrow_beam(gpu, random):
    graph = arcloom.topology_graph("exact", 4, blank=2)
    decoder = Decoder(graph, beam=1, min_active=0, blank_penalty=-3)
    decodes_alike(gpu, decoder, [random_scores(random, 5 * gpu.scale)])


def strictly_pruned(graph, scores, beam, max_active, min_active):
    """Kaldi's cutoffs, as if each frame's best successor were always met first."""
    sources, destinations, labels, _, arc_costs = graph.arcs
    costs = np.where(np.arange(graph.num_states) == graph.start, 0, np.inf)
    for row in scores:
        ranked = np.sort(costs[costs < np.inf])
        within, cutoff, width = (ranked <= ranked[0] + beam).sum(), ranked[0] + beam, beam
        if len(ranked) <= min_active:
            cutoff = width = np.inf
        elif not min_active < within <= max_active:
            cutoff = ranked[min(max(within, min_active + 1), max_active) - 1]
            width = cutoff - ranked[0] + 0.5
        totals = np.where(costs <= cutoff, costs, np.inf)[sources] + arc_costs - row[labels - 1]
        costs = np.full(graph.num_states, np.inf)
        np.minimum.at(costs, destinations, totals)
        costs[costs > costs.min() + width] = np.inf
    return costs.min()


@pytest.mark.parametrize("limits", [(2, 999, 0), (50, 3, 0), (0, 999, 4), (2, 4, 2)], ids=str)
def test_pruning_is_exact(gpu, random, limits):
    """The CPU also keeps some successors that it met before the best, so it is no oracle here."""
    options, pruned = dict(zip(("beam", "max_active", "min_active"), limits, strict=True)), 0
    for _ in range(10 * gpu.scale):
        graph, scores = dense_graph(random, 30, 3), random_scores(random, 10)
        cost = Decoder(graph, **options).decode(gpu.put(scores)).cost
        assert cost == pytest.approx(strictly_pruned(graph, scores, *limits), abs=1e-3)
        pruned += cost > arcloom.viterbi_cost(graph, scores) + 0.01
    assert pruned


def test_ties_neither_defeat_max_active_nor_depend_on_thread_order(gpu):
    count = 12 * gpu.scale**2
    arcs = [(0, 2 + n, 1, 0, 0.0) for n in range(count)]
    arcs += [(2 + n, 1, 1, n + 1, 0.0) for n in range(count)]
    decoder, scores = Decoder(Graph.from_arcs(arcs, [1]), max_active=7), gpu.put(np.zeros((2, 1)))
    assert len(decoder.lattice(scores).nbest(100)) == 7
    assert len({best.word_ids[0] for best in decoder.decode_batch([scores] * 4 * gpu.scale)}) == 1


def test_a_buffer_that_cannot_grow_is_reported(gpu, random, monkeypatch):
    from gpu.rerouting import cramp

    cramp(gpu, monkeypatch)
    monkeypatch.setattr("arcloom.search.device.MAX_CANDIDATES", 16)
    with pytest.raises(ArcloomError, match="lower beam"):
        Decoder(dense_graph(random, 20, 3), **UNPRUNED).decode(gpu.put(random_scores(random, 9)))


def test_words_have_their_times_and_unknown_ones_their_spelling(gpu, demo_graph, demo_tokens):
    decoder = Decoder(demo_graph, beam=12, min_active=0, unknown_word_cost=0, acoustic_scale=1)
    scores = spoken(demo_tokens, "A|_QZ|", confidence=20)
    (best,) = decodes_alike(gpu, decoder, [scores.astype(np.float16)])
    assert best.words[1][:3] == ("QZ", 3, 5)
    assert decoder.lattice(gpu.put(scores)).best().text == best.text
    same(pickle.loads(pickle.dumps(decoder)).decode(gpu.put(scores[None])), decoder.decode(scores))


def test_bad_scores_and_cpu_only_features_are_named(gpu, demo_graph, demo_tokens):
    decoder = Decoder(demo_graph, beam=4, min_active=0)
    good = spoken(demo_tokens, "A|")
    bad = good.copy()
    bad[1, 3] = math.nan
    for call, cause in [
        (
            lambda: decoder.decode_batch([gpu.put(good), gpu.put(bad)]),
            "utterance 1 .* column 3 is NaN",
        ),
        (lambda: decoder.decode_batch([gpu.put(good), good]), "utterance 1 .* on the CPU"),
        (lambda: decoder.decode_batch([gpu.put(good)], threads=0), "threads must be"),
        (lambda: decoder.decode(gpu.put(good.T)), "transposed"),
        (lambda: decoder.decode(gpu.put(np.exp(good))), "probabilities"),
        (lambda: decoder.decode(gpu.put(good), hotwords=["THE"]), "hotwords.* only on the CPU"),
        (lambda: decoder.stream().accept(gpu.put(good)), "only on the CPU"),
    ]:
        with pytest.raises(ArcloomError, match=cause):
            call()

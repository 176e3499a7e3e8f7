"""Lattices as the search makes them."""

import tracemalloc

import numpy as np
import pytest

from arcloom import Arcs, Decoder, Graph
from arcloom.formats.openfst import serialize_fst
from search_oracles import UNPRUNED, random_graph, random_scores


def test_nbest_from_a_search_equals_pyninis_on_the_composition():
    pynini, checked = pytest.importorskip("pynini"), 0
    for seed in range(60):
        random = np.random.default_rng(seed)
        graph, scores = random_graph(random, ctc=False, size=5), random_scores(random, 4)
        reads = [(t, t + 1, c + 1, c + 1, -scores[t, c]) for t, c in np.ndindex(scores.shape)]
        frames, words = (
            pynini.Fst.read_from_string(serialize_fst(each))
            for each in (Graph.from_arcs(reads, [len(scores)]), graph)
        )
        sentences = (frames @ words.arcsort()).project("output").rmepsilon()
        if not sentences.num_states():
            continue
        paths, expected = pynini.shortestpath(sentences, nshortest=6, unique=True).paths(), {}
        while not paths.done():
            expected[tuple(filter(None, paths.olabels()))] = float(paths.weight())
            paths.next()
        found = Decoder(graph, **UNPRUNED, lattice_beam=np.inf).lattice(scores).nbest(6)
        assert {tuple(h.word_ids): h.cost for h in found} == pytest.approx(expected, abs=1e-3)
        checked += len(found) > 1
    assert checked > 15


@pytest.mark.cpu_only("measures the host's memory")
def test_memory_follows_the_lattice_and_not_frames_times_tokens():
    random, size, frames = np.random.default_rng(0), 2000, 10_000
    labels = random.integers(1, 5, size)
    arcs = Arcs(
        np.arange(size) // 5,
        random.integers(400, size=size),
        labels,
        labels,
        random.uniform(0, 3, size),
    )
    graph = Graph(arcs, np.zeros(400))
    scores = random.normal(size=(frames, 4)).astype(np.float32)
    decoder = Decoder(graph, **UNPRUNED, lattice_beam=1)
    decoder.lattice(scores[:2])
    tracemalloc.start()
    assert decoder.lattice(scores).num_frames == frames
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * frames * size  # Each arc tried takes 20 bytes until it is pruned.

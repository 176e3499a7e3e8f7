import collections
import math
import tracemalloc

import numpy as np
import pytest

import arcloom
from arcloom import ArcloomError, Decoder, EndpointRule, Graph
from arcloom.search.beam_graph import PathSearcher
from search_oracles import UNPRUNED, enumerate_paths, random_graph, random_scores, spoken


def lattice_paths(lattice, scores):
    return list(enumerate_paths(lattice.frame_graph(), scores))


def counted(paths):
    return collections.Counter((labels, words) for labels, words, _ in paths)


@pytest.mark.parametrize("ctc", [False, True])
def test_a_lattice_holds_each_path_within_its_beam_once_and_no_other_arc(ctc):
    checked = 0
    for seed in range(120):
        rng = np.random.default_rng(seed)
        graph, scores = random_graph(rng, ctc=ctc, size=5), random_scores(rng, rng.integers(5))
        paths, beam = list(enumerate_paths(graph, scores)), rng.uniform(0, 6)
        if not paths:
            continue
        limit = min(cost for _, _, cost in paths) + beam
        lattice = Decoder(graph, **UNPRUNED, lattice_beam=beam).lattice(scores)
        found = lattice_paths(lattice, scores)
        near = [[path for path in some if path[2] <= limit] for some in (found, paths)]
        assert counted(near[0]) == counted(near[1]), seed
        assert sorted(p[2] for p in near[0]) == pytest.approx(
            sorted(p[2] for p in near[1]), abs=1e-4
        )
        assert lattice.prune(beam + 1e-3).num_arcs == lattice.num_arcs, seed
        checked += len(near[0]) > 1
    assert checked > 30


def test_pruning_on_the_way_loses_nothing(sized):
    """A long search collects its trace many times; pruning only at the end must agree."""
    rng = np.random.default_rng(5)
    states, frames = sized((300, 300), (20, 30))
    size = 5 * states
    sources, destinations = np.arange(size) // 5, rng.integers(states, size=size)
    labels = np.where(
        (sources < destinations) & (rng.random(size) < 0.4), 0, rng.integers(1, 5, size)
    )
    arcs = arcloom.Arcs(sources, destinations, labels, labels, rng.uniform(-0.2, 3, size))
    graph, scores = Graph(arcs, np.zeros(states)), random_scores(rng, frames)
    narrow = Decoder(graph, **UNPRUNED, lattice_beam=2).lattice(scores)
    whole = Decoder(graph, **UNPRUNED, lattice_beam=math.inf).lattice(scores)
    assert narrow.total_cost() == pytest.approx(whole.prune(2).total_cost(), abs=1e-3)
    assert narrow.best().word_ids == Decoder(graph, **UNPRUNED).decode(scores).word_ids


@pytest.mark.parametrize("ctc", [False, True])
@pytest.mark.cpu_only("scoring with a beam")
def test_searched_paths_name_their_origins(ctc):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        graph, scores = random_graph(rng, ctc=ctc, size=4), random_scores(rng, 3)
        found = PathSearcher(graph, math.inf).search(scores)
        costs = np.append(graph.arcs.costs, 0)[found.arc_origins]
        costs -= np.where(found.columns < 0, 0, scores[found.frames % 3, found.columns])
        finals = np.append(graph.final_costs, np.inf)[found.state_origins]
        expected = -np.logaddexp.reduce([-np.inf, *(-p[2] for p in enumerate_paths(graph, scores))])
        total = arcloom.forward_cost(found.graph.with_costs(costs, finals))
        assert total == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("keeps_lattice", [False, True])
@pytest.mark.parametrize("hotwords", [None, ["ZEBRAFISH", "THE OLD"]])
@pytest.mark.cpu_only("streams")
def test_a_stream_ends_with_the_offline_result(demo_graph, demo_scores, keeps_lattice, hotwords):
    rng = np.random.default_rng(0)
    scores = np.concatenate(list(demo_scores.values())[:8]).astype(np.float32)
    scores += rng.normal(0, 2.5, scores.shape)
    decoder = Decoder(demo_graph, beam=30, unknown_word_cost=9)
    expected = decoder.decode(scores, hotwords=hotwords)
    stream, most_stable = decoder.stream(keeps_lattice, hotwords=hotwords), 0
    for chunk in np.split(scores, np.sort(rng.integers(len(scores), size=150))):
        stream.accept(chunk)
        partial = stream.partial()
        assert partial.stable == expected.words[: partial.num_stable]
        assert partial.num_stable >= most_stable
        most_stable = partial.num_stable
    assert most_stable > len(expected.words) - 5
    assert stream.finish() == expected
    if keeps_lattice:
        offline = decoder.lattice(scores, hotwords=hotwords)
        assert all(map(np.array_equal, stream.lattice().arcs, offline.arcs))
        assert offline.best().words == expected.words
        assert offline.best().word_ids == expected.word_ids


@pytest.mark.cpu_only("streams")
def test_streams_on_random_graphs():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        graph, scores = random_graph(rng, ctc=seed % 2 == 0, cycles=True), random_scores(rng, 20)
        decoder = Decoder(graph, beam=2, min_active=seed % 3)
        stream, expected = decoder.stream(), decoder.decode(scores)
        for row in scores:
            stream.accept(row[None])
            partial = stream.partial()
            assert partial.word_ids[: partial.num_stable] == expected.word_ids[: partial.num_stable]
        assert stream.finish() == expected


@pytest.mark.cpu_only("streams")
def test_a_refused_chunk_changes_nothing(demo_graph, demo_scores):
    decoder, scores = Decoder(demo_graph), next(iter(demo_scores.values()))
    stream, damaged = decoder.stream(), scores[20:].copy()
    damaged[5, 3] = np.nan
    stream.accept(scores[:20])
    with pytest.raises(ArcloomError, match="frame 25, column 3"):
        stream.accept(damaged)
    stream.accept(scores[20:])
    assert stream.finish() == decoder.decode(scores)
    with pytest.raises(ArcloomError, match="finished"):
        stream.accept(scores)
    with pytest.raises(ArcloomError, match="lattice=True"):
        stream.lattice()


@pytest.mark.cpu_only("streams")
def test_memory_does_not_grow_with_silence(demo_graph, demo_tokens):
    stream = Decoder(demo_graph, unknown_word_cost=9).stream()
    stream.accept(spoken(demo_tokens, "THE|", 30))
    # Blanks alone would keep every rival alive for ever, each with a trace of its own.
    silence = spoken(demo_tokens, "_" * 20_000, 30)
    stream.accept(silence)
    tracemalloc.start()
    for _ in range(25):
        stream.accept(silence)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20
    assert stream.finish().words == [arcloom.Word("THE", 0, 3)]


@pytest.mark.cpu_only("streams")
def test_endpoints(demo_graph, demo_tokens):
    stream = Decoder(demo_graph).stream()
    pause = [EndpointRule(silence=0.2)]
    stream.accept(spoken(demo_tokens, "_" * 30, 20))
    assert not stream.at_endpoint(pause, frame_shift=0.02)
    assert stream.at_endpoint([EndpointRule(silence=0.5, needs_words=False)], frame_shift=0.02)
    stream.accept(spoken(demo_tokens, "THE|" + "_" * 8, 20))
    assert not stream.at_endpoint(pause, frame_shift=0.02)
    stream.accept(spoken(demo_tokens, "__", 20))
    assert stream.at_endpoint(pause, frame_shift=0.02)
    assert not stream.at_endpoint([EndpointRule(final_cost=-1)], frame_shift=0.02)
    assert not stream.at_endpoint(frame_shift=0.02)
    with pytest.raises(ArcloomError, match="frame shift"):
        stream.at_endpoint()

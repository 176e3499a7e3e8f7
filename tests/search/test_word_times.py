import json
import math

import numpy as np
import pytest

import arcloom
from arcloom import Decoder, Graph, Metadata, Word
from arcloom.graph.metadata import ENDS_WORD, FILLER, IN_WORD, TRAILS
from arcloom.search.greedy import GreedyDecoder
from search_oracles import UNPRUNED, spoken


def test_ctc_words_span_their_letters(demo_graph, demo_tokens):
    scores = spoken(demo_tokens, "_||_TTH_EE_||__A__|_THE", 20)
    expected = [Word("THE", 4, 10), Word("A", 15, 16), Word("THE", 20, 23)]
    assert Decoder(demo_graph).decode(scores).words == expected
    assert GreedyDecoder(demo_graph).decode(scores).words == expected


def test_hmm_words_end_after_the_loops_that_follow_their_last_transition():
    roles = np.array([FILLER, FILLER, IN_WORD, ENDS_WORD, TRAILS], np.uint8)
    # Both words are written early, as determinization may leave them.
    labels, words = [1, 2, 2, 3, 4, 4, 3, 1], [5, 6, 0, 0, 0, 0, 0, 0]
    arcs = [(n, n + 1, label, words[n], 0) for n, label in enumerate(labels)]
    graph = Graph.from_arcs(arcs, [8], metadata=Metadata(label_roles=roles))
    scores = np.zeros((8, 4))
    assert Decoder(graph).decode(scores).words == [Word("5", 1, 6), Word("6", 6, 7)]
    assert Decoder(graph).decode(scores[:5]).words == [Word("5", 1, 5), Word("6", None, None)]

    arcs[3] = (3, 4, 3, 7, 0)  # A third word, with no phones of its own.
    graph = Graph.from_arcs(arcs, [8], metadata=graph.metadata)
    assert {word.start for word in Decoder(graph).decode(scores).words} == {None}


@pytest.mark.parametrize("system", ["punjabi", "chain"])
@pytest.mark.large
def test_kaldis_own_decodes(shared_data, system):
    folder = shared_data / "formats/kaldi"
    expected = json.loads((folder / "expected.json").read_text())["decodes"][system]
    graph = arcloom.load(folder / system / "HCLG.fst", model=folder / system / "final.mdl")
    for name, scores in arcloom.read_scores(folder / system / "loglikes.ark"):
        case = expected["utterances"][name]
        for options, key in (({}, "best"), (UNPRUNED, "unpruned_best")):
            best = Decoder(graph, **options).decode(scores)
            assert best.text == case[key]["words"]
            assert math.isclose(best.cost, case[key]["total_cost"], abs_tol=0.01)
        words = Decoder(graph).decode(scores).words
        assert [list(word[:3]) for word in words] == case["word_frames"]

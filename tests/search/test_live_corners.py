"""Hotwords and slots with other token sets, odd LMs and phrases that are only begun."""

import math

import numpy as np
import pytest

pytest.importorskip("pynini")

import arcloom
import arcloom_compiler
from arcloom import ArcloomError, Decoder, EndpointRule, Lexicon, TokenSet
from search_oracles import UNPRUNED, random_scores, spoken

LETTERS = TokenSet(["<blk>", "|", "a", "b"], blank=0)
PIECES = TokenSet(["▁a", "▁b", "a", "b", "<blk>"], blank=4)


@pytest.fixture
def unigrams(tmp_path):
    def load(*words, **log10_probs):
        entries = dict.fromkeys([*words, "</s>"], -1) | {"<s>": -99} | log10_probs
        lines = [f"{value} {word}" for word, value in entries.items()]
        header = ["\\data\\", f"ngram 1={len(lines)}", "\\1-grams:"]
        (tmp_path / "lm.arpa").write_text("\n".join([*header, *lines, "\\end\\", ""]))
        return arcloom.LanguageModel.load(tmp_path / "lm.arpa")

    return load


@pytest.mark.parametrize("boost", [None, 100, 10_000])
@pytest.mark.cpu_only("hotwords")
def test_a_phrase_that_is_only_begun_changes_nothing(demo_graph, demo_scores, boost):
    decoder, scores = Decoder(demo_graph), demo_scores["harbour-06"]
    best = decoder.decode(scores, hotwords={"we saw seals quokka xylophonist zeppelins": boost})
    assert best.words == decoder.decode(scores).words


@pytest.mark.parametrize("tokens", [LETTERS, PIECES], ids=["letters", "pieces"])
@pytest.mark.cpu_only("hotwords")
def test_a_lexicon_free_graph_boosts_whole_words(tokens):
    graph = arcloom_compiler.lexicon_free_graph(tokens)
    decoder, rng = Decoder(graph, **UNPRUNED, lattice_beam=math.inf), np.random.default_rng(0)
    boosts = {("a",): 1.0, ("ab",): -2.0, ("b", "a"): 4.0, ("a", "b", "a"): 8.0}
    hotwords = {" ".join(phrase): boost for phrase, boost in boosts.items()}
    for text in ["a", "ba", "aab", "ab", "b a", "b ab", "bb a", "a b a b", "a b", "ab a"]:
        words = text.split()
        frames = (
            [*"||".join(words)]
            if tokens is LETTERS
            else ["▁" * (not place) + letter for word in words for place, letter in enumerate(word)]
        )
        scores = spoken(tokens, [part for frame in frames for part in (frame, "_")], 30)
        scores += random_scores(rng, len(scores), len(tokens), 0.1)
        earned = sum(
            boost
            for phrase, boost in boosts.items()
            for start in range(len(words))
            if tuple(words[start : start + len(phrase)]) == phrase
        )
        plain, best = decoder.decode(scores), decoder.decode(scores, hotwords=hotwords)
        assert (best.text, plain.cost - best.cost) == (text, pytest.approx(earned, abs=1e-3))


@pytest.mark.parametrize("tokens", [LETTERS, PIECES], ids=["letters", "pieces"])
@pytest.mark.cpu_only("streams")
def test_a_lexicon_free_stream_settles_whole_words(tokens):
    decoder = Decoder(arcloom_compiler.lexicon_free_graph(tokens), beam=4, min_active=0)
    scores = random_scores(np.random.default_rng(0), 200, len(tokens), 4)
    best, stream = decoder.decode(scores), decoder.stream()
    for chunk in np.array_split(scores, 70):
        stream.accept(chunk)
        stable = stream.partial().stable
        assert stable == best.words[: len(stable)]
    assert len(stable) > len(best.words) - 4 > 10
    assert stream.finish() == best


@pytest.mark.parametrize("on_the_fly", [False, True])
@pytest.mark.cpu_only("slots")
def test_a_slot_in_an_lm_of_pieces_is_no_epsilon_cycle(unigrams, on_the_fly):
    graph = arcloom_compiler.ctc_graph(PIECES, unigrams("A", "$X"), on_the_fly=on_the_fly)
    scores = spoken(PIECES, ["▁b", "a", "▁a", "▁b", "a"])
    lattice = Decoder(graph, word_penalty=-4).lattice(scores, slots={"X": ["Ba"]})
    assert lattice.best().text == "Ba A Ba"


@pytest.mark.parametrize("separator", ["", "|"])
@pytest.mark.cpu_only("slots")
def test_han_phrases_need_no_spellings_and_no_separators(separator):
    tokens = TokenSet(["<blk>", *separator, *"打给张三吧"], blank=0)
    graph = arcloom_compiler.ctc_graph(tokens, arcloom_compiler.phrase_grammar(["打 给 $X 吧"]))
    best = Decoder(graph).decode(spoken(tokens, "打给张三吧"), slots={"X": ["张 三", "三三"]})
    assert (best.text, best.cost) == ("打 给 张 三 吧", pytest.approx(math.log(2), abs=0.1))


@pytest.mark.parametrize("marks", [["|"], ["▁", "▁a"]])
def test_an_unknown_han_character_does_not_swallow_the_utterance(unigrams, marks):
    tokens = TokenSet(["<blk>", *marks, *"打给张三吧"], blank=0)
    graph = arcloom_compiler.ctc_graph(tokens, unigrams(打给=-5, 三=-3, 吧=-3))
    scores = spoken(tokens, "打给三吧张打给三吧", 20)
    for best in (Decoder(graph).decode(scores), Decoder(graph).lattice(scores).best()):
        assert best.text == "打给 三 吧 张 打给 三 吧"


def test_an_unknown_word_in_kana_ends_with_no_separator(unigrams):
    tokens = TokenSet(["<blk>", "|", *"すしをく"], blank=0)
    decoder = Decoder(arcloom_compiler.ctc_graph(tokens, unigrams("をく")))
    assert decoder.decode(spoken(tokens, "すしをくをく", 20)).text == "すし をく をく"


@pytest.mark.cpu_only("hotwords")
def test_a_phrase_in_a_grammars_slot_can_be_boosted():
    decoder = Decoder(
        arcloom_compiler.ctc_graph(LETTERS, arcloom_compiler.phrase_grammar(["a $X"]))
    )
    scores, slots = spoken(LETTERS, "a|ba", 2), {"X": ["ba", "bb", "ab"]}
    assert decoder.decode(scores, slots=slots).text == "a ba"
    assert decoder.decode(scores, slots=slots, hotwords={"ab": 20}).text == "a ab"


@pytest.mark.cpu_only("hotwords")
def test_silence_may_follow_a_new_word(unigrams):
    tokens = TokenSet(["<blk>", "SIL", "K", "AA"], blank=0)
    lexicon = Lexicon(["car"], [(2, 3)], [0.0])
    decoder = Decoder(
        arcloom_compiler.ctc_graph(tokens, unigrams("car", "$X"), lexicon, silence="SIL")
    )
    spellings = {"ark": "AA K"}  # In another case than the phrases'.
    for request in ({"hotwords": ["Ark"]}, {"slots": {"X": ["Ark car"]}}):
        prepared = decoder.prepare(**request, spellings=spellings)
        paused, fluent = (
            decoder.decode(spoken(tokens, ["AA", "K", gap, "K", "AA"]), hotwords=prepared)
            for gap in ("SIL", "_")
        )
        assert [word[:3] for word in paused.words] == [("Ark", 0, 2), ("car", 3, 5)]
        assert paused.cost == pytest.approx(fluent.cost, abs=1e-3)


@pytest.mark.cpu_only("hotwords")
def test_a_word_of_probability_zero_is_not_the_rarest(unigrams):
    decoder = Decoder(arcloom_compiler.ctc_graph(LETTERS, unigrams("A", B=-99)))
    assert decoder.decode(spoken(LETTERS, "a|ba"), hotwords={"Ba": 1}).text == "A Ba"


@pytest.mark.cpu_only("hotwords")
def test_a_negative_boost_adds_no_word(unigrams):
    decoder = Decoder(arcloom_compiler.ctc_graph(LETTERS, unigrams("A")))
    scores = spoken(LETTERS, "a|ba")
    assert decoder.decode(scores, hotwords={"Ba": -1}) == decoder.decode(scores)


@pytest.mark.cpu_only("hotwords")
def test_a_long_list_gets_a_smaller_flat_boost():
    decoder = Decoder(arcloom.Graph.from_arcs([(0, 1, 1, n, 0.0) for n in range(1, 1001)], {1: 0}))
    costs = [
        decoder.decode(np.zeros((1, 1)), hotwords=map(str, range(1, count + 1))).cost
        for count in (1, 100, 1000)
    ]
    assert costs == pytest.approx([-5, -5, -5 + 0.7 * math.log(10)])


@pytest.mark.cpu_only("slots")
def test_stored_defaults_suit_a_graph_of_slots_alone(unigrams):
    decoder = Decoder(arcloom_compiler.ctc_graph(LETTERS, unigrams("$X")))
    batch = [spoken(LETTERS, "ba")] * 2
    found = decoder.decode_batch(batch, hotwords=[None, None], slots={"X": iter(["Ba"])})
    assert [best.text for best in found] == ["Ba", "Ba"]


@pytest.mark.cpu_only("streams")
def test_one_frame_of_logits_is_not_taken_for_costs(unigrams):
    stream = Decoder(arcloom_compiler.ctc_graph(LETTERS, unigrams("A"))).stream()
    stream.accept(-np.log([[0.25, 0.25, 0.25, 0.251]]))
    with pytest.raises(ArcloomError, match="are costs"):
        stream.accept(-np.log(np.full((2, 4), 0.25)))
    assert stream.num_frames == 1


@pytest.mark.cpu_only("hotwords")
def test_misuse_is_named(demo_graph):
    decoder = Decoder(demo_graph)
    for call, cause in [
        (lambda: Decoder(demo_graph, unknown_word_cost=-math.inf), "unknown_word_cost must"),
        (lambda: decoder.prepare(["x"], spellings={"x": None}), "must be its tokens"),
        (lambda: decoder.prepare(["x"], spellings={"x": [["A"]]}), "not a token"),
        (lambda: decoder.decode_batch({"a": np.zeros((1, 32))}), "not dict"),
        (lambda: decoder.stream(["pier"]), "hotwords="),
        (lambda: decoder.stream().at_endpoint([{}]), "EndpointRule"),
        (lambda: decoder.stream().at_endpoint(frame_shift=-1), "frame_shift"),
        (lambda: EndpointRule(silence="1"), "silence must"),
    ]:
        with pytest.raises(ArcloomError, match=cause):
            call()
    assert decoder.stream().at_endpoint(EndpointRule(needs_words=False), frame_shift=0.02)

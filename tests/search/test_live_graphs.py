"""Hotwords, unknown words, slots and on-the-fly grammars, against graphs that Pynini composes."""

import itertools
import math

import numpy as np
import pytest

pytest.importorskip("pynini")

import pynini

import arcloom
import arcloom_compiler
from arcloom import ArcloomError, Decoder, Graph
from arcloom.language.on_the_fly import with_grammar
from arcloom.language.tokens import TokenSet
from arcloom.search.unknown_words import LETTER_COST, PIECE_COST
from search_oracles import (
    UNPRUNED,
    all_paths,
    as_fst,
    best_path,
    make_fst,
    random_graph,
    random_scores,
    spoken,
)

TOKENS = TokenSet(["A", "<blk>", "B", "|", "C"], blank=1)
WORDS = ["A", "B", "AB", "CA", "BB"]
NEW_WORDS = ["C", "BA", "AAC"]
IDS = {word: n for n, word in enumerate([*WORDS, *NEW_WORDS, "$NAME", "?"], 1)}
STRICT = UNPRUNED | {"unknown_word_cost": math.inf, "acoustic_scale": 1, "word_penalty": 0}
LIVE = pytest.mark.cpu_only("hotwords, slots and on-the-fly grammars")


class Bigram:
    """A random back-off bigram, of which some entries are worse than backing off."""

    def __init__(self, rng, words):
        self.unigrams = {word: rng.uniform(1, 3) for word in [*words, "</s>"]}
        self.backoffs = {word: rng.uniform(-0.3, 1) for word in ["<s>", *words]}
        pairs = itertools.product(self.backoffs, self.unigrams)
        self.bigrams = {pair: rng.uniform(0.2, 4) for pair in pairs if rng.random() < 0.4}

    def load(self, folder):
        def line(cost, words, backoff=0.0):
            return f"{-cost / math.log(10)} {words} {-backoff / math.log(10)}"

        unigrams = self.unigrams | {"<s>": 99}
        lines = [
            "\\data\\",
            f"ngram 1={len(unigrams)}",
            f"ngram 2={len(self.bigrams)}",
            "\\1-grams:",
        ]
        lines += [line(cost, word, self.backoffs.get(word, 0)) for word, cost in unigrams.items()]
        lines.append("\\2-grams:")
        lines += [line(c, " ".join(pair)).rsplit(" ", 1)[0] for pair, c in self.bigrams.items()]
        (folder / "lm.arpa").write_text("\n".join([*lines, "\\end\\", ""]))
        return arcloom.LanguageModel.load(folder / "lm.arpa")

    def fst(self, exact, new_words):
        """State 0 is the empty history. With `exact`, there are no ε arcs."""
        states = {history: n for n, history in enumerate([None, *self.backoffs])}
        arcs, finals = [], {}
        for history, state in states.items():
            backoff = self.backoffs.get(history, 0)
            costs = {word: cost for (h, word), cost in self.bigrams.items() if h == history}
            if exact or history is None:
                costs = {w: backoff + c for w, c in (self.unigrams | new_words).items()} | costs
            else:
                arcs.append((state, 0, 0, 0, backoff))
            finals |= {state: costs.pop("</s>")} if "</s>" in costs else {}
            arcs += [(state, states.get(w, 0), IDS[w], IDS[w], cost) for w, cost in costs.items()]
        return make_fst(arcs, finals, states["<s>"])


def chain(labels, written=0, cost=0):
    arcs = [(n, n + 1, label, 0 if n else written, 0) for n, label in enumerate(labels)]
    return make_fst(arcs, {len(labels): cost})


def lexicon_fst(lm_weight):
    """Words with one or more `|` between them, and any number around. `?` is any letters."""
    labels = {text: column + 1 for text, column in TOKENS.columns.items()}
    words = [chain([labels[letter] for letter in word], IDS[word]) for word in WORDS + NEW_WORDS]
    letter = pynini.union(
        *(chain([labels[letter]], 0, lm_weight * LETTER_COST) for letter in "ABC")
    )
    word, gap = pynini.union(*words, chain([0], IDS["?"]) + letter.plus), chain([labels["|"]])
    return (gap.star + (word + gap.plus).star + word.ques).rmepsilon()


def boosts_fst(boosts, words):
    """An acceptor of everything, with a state for each of the last two words."""
    histories = [h for length in range(3) for h in itertools.product(words, repeat=length)]
    states = {history: n for n, history in enumerate(histories)}
    arcs = []
    for history, word in itertools.product(histories, words):
        seen = (*history, word)
        earned = sum(boosts.get(seen[start:], 0) for start in range(len(seen)))
        arcs.append((states[history], states[seen[-2:]], word, word, -earned))
    return make_fst(arcs, dict.fromkeys(states.values(), 0))


def random_phrases(rng, words, count):
    return {tuple(rng.choice(words, rng.integers(1, 4)).tolist()) for _ in range(count)}


@pytest.mark.parametrize("on_the_fly", [False, pytest.param(True, marks=LIVE)])
@pytest.mark.parametrize(
    "features",
    ["", "unknown"]
    + [pytest.param(live, marks=LIVE) for live in ("hotwords", "slots", "hotwords unknown slots")],
    ids=repr,
)
def test_features_equal_static_composition(sized, tmp_path, on_the_fly, features):
    used = set()
    for seed in range(sized(8, 3)):
        rng = np.random.default_rng(seed)
        model = Bigram(rng, WORDS + ["$NAME"] * ("slots" in features))
        graph = arcloom_compiler.ctc_graph(TOKENS, model.load(tmp_path), on_the_fly=on_the_fly)
        arcloom.save(graph, tmp_path / "graph.arcs")
        options = STRICT | {"lm_weight": rng.uniform(0.5, 1.5), "word_penalty": rng.normal()}
        new_words, boosts, request = {}, {}, {}
        if "unknown" in features:
            new_words["?"] = options["unknown_word_cost"] = rng.uniform(-2, 0)
        if "hotwords" in features:
            boosts = {
                p: rng.uniform(-1, 5) for p in sorted(random_phrases(rng, WORDS + NEW_WORDS, 8))
            }
            request["hotwords"] = {" ".join(phrase): boost for phrase, boost in boosts.items()}
            rarest = max(model.unigrams[word] for word in WORDS)
            wanted = {word for phrase, boost in boosts.items() if boost >= 0 for word in phrase}
            new_words |= dict.fromkeys(sorted(wanted.intersection(NEW_WORDS)), rarest)
        grammar = model.fst(on_the_fly, new_words)
        if "slots" in features:
            names = sorted(random_phrases(rng, WORDS + NEW_WORDS, 5))
            request["slots"] = {"$NAME": [" ".join(name) for name in names]}
            plain = [chain([n], n) for word, n in IDS.items() if word != "$NAME"]
            filling = [
                chain([IDS[w] for w in n], IDS["$NAME"], math.log(len(names))) for n in names
            ]
            grammar = (pynini.union(*plain, *filling).star @ grammar).project("input")
        by_id = {tuple(IDS[word] for word in phrase): boost for phrase, boost in boosts.items()}
        grammar = arcloom_compiler.from_fst(grammar @ boosts_fst(by_id, list(IDS.values())))
        static = lexicon_fst(options["lm_weight"]) @ as_fst(
            grammar, options["lm_weight"], options["word_penalty"]
        )

        decoder = Decoder(arcloom.load(tmp_path / "graph.arcs"), **options)
        for _ in range(5):
            scores = random_scores(rng, rng.integers(12), len(TOKENS), 3)
            words, cost = best_path(all_paths(static, scores, TOKENS.blank))
            best, lattice = decoder.decode(scores, **request), decoder.lattice(scores, **request)
            assert best.cost == pytest.approx(cost, abs=2e-3), seed
            assert lattice.best().cost == pytest.approx(cost, abs=2e-3), seed
            assert len(best.words) == len(words)
            for found, word in zip(best.words, words, strict=True):
                assert word in (IDS.get(found.text), IDS["?"])
            used.update(words)
    assert bool(used - {IDS[word] for word in WORDS}) == bool(features)


@pytest.mark.cpu_only("hotwords")
def test_hotwords_on_graphs_that_read_frames():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        graph, scores = random_graph(rng, ctc=False), random_scores(rng, 7)
        words = sorted({*graph.arcs.output_labels.tolist()} - {0}) or [1]
        boosts = {phrase: rng.uniform(-1, 4) for phrase in sorted(random_phrases(rng, words, 5))}
        expected = best_path(all_paths(as_fst(graph) @ boosts_fst(boosts, words), scores))
        hotwords = [(" ".join(map(str, phrase)), boost) for phrase, boost in boosts.items()]
        if expected and graph.arcs.output_labels.any():
            best = Decoder(graph, **UNPRUNED).decode(scores, hotwords=hotwords)
            assert best.cost == pytest.approx(expected[1], abs=1e-3), seed


@pytest.mark.cpu_only("on-the-fly grammars")
def test_a_grammar_with_epsilon_backoff_equals_its_composition():
    found = 0
    for seed in range(80):
        rng = np.random.default_rng(seed)
        graph, scores = random_graph(rng, ctc=False), random_scores(rng, 7)
        arcs = [(0, int(rng.integers(4)), 1, 11, 1.0)]
        for state, label in list(itertools.product(range(4), range(1, 5)))[1:]:
            if rng.random() < 0.6:
                arcs.append((state, int(rng.integers(4)), label, 10 + label, rng.normal()))
        arcs += [(state, int(rng.integers(state)), 0, 0, rng.normal()) for state in (1, 3)]
        grammar = Graph.from_arcs(arcs, {0: rng.normal(), 3: rng.normal()}, start=3)
        expected = best_path(all_paths(as_fst(graph) @ as_fst(grammar), scores))
        if expected:
            decoder = Decoder(with_grammar(graph, grammar), **UNPRUNED)
            for best in (decoder.decode(scores), decoder.lattice(scores).best()):
                assert (best.word_ids, best.cost) == (
                    expected[0],
                    pytest.approx(expected[1], abs=1e-3),
                )
            found += 1
    assert found > 30


@pytest.mark.cpu_only("on-the-fly grammars")
def test_vosks_pair_equals_its_composition(shared_data):
    folder = shared_data / "formats/fst/vosk"
    left, grammar = arcloom.load(folder / "HCLr.fst"), arcloom.load(folder / "Gr.fst")
    static = arcloom_compiler.from_fst(as_fst(left) @ as_fst(grammar))
    paired = arcloom.load(folder / "HCLr.fst", grammar=folder / "Gr.fst")
    scores = random_scores(np.random.default_rng(0), 60, left.min_columns, 4)
    expected, best = (Decoder(graph, **UNPRUNED).decode(scores) for graph in (static, paired))
    assert (best.word_ids, best.cost) == (expected.word_ids, pytest.approx(expected.cost, abs=1e-2))
    assert best.text.split() == [grammar.metadata.output_symbols[w] for w in expected.word_ids]
    with pytest.raises(ArcloomError, match=r"on.the.fly"):
        arcloom.forward_cost(paired, scores)


@pytest.mark.cpu_only("hotwords")
def test_default_boosts_bring_in_a_new_word_but_do_not_force_it(demo_graph, demo_tokens):
    decoder = Decoder(demo_graph, unknown_word_cost=math.inf)
    scores = spoken(demo_tokens, "THE|_QUOK_KA|")
    assert "QUOKKA" not in decoder.decode(scores).text
    prepared = decoder.prepare(["Quokka", "wombat"])
    best = decoder.decode(scores, hotwords=prepared)
    assert best.words[1] == arcloom.Word("Quokka", 5, 12)
    assert decoder.decode(spoken(demo_tokens, "THE|"), hotwords=prepared).text == "THE"
    spelled = decoder.prepare(["C++"], spellings={"C++": "Q U O K K A"})
    assert decoder.decode(scores, hotwords=spelled).text == "THE C++"

    found = decoder.decode_batch([scores] * 3, hotwords=[["QUOKKA"], None, prepared], threads=2)
    assert [best.words[-1].text.upper() == "QUOKKA" for best in found] == [True, False, True]
    shared = decoder.decode_batch([scores] * 2, hotwords=["QUOKKA", ("THE", 1.0)])
    assert {best.text for best in shared} == {"THE QUOKKA"}


@pytest.mark.cpu_only("hotwords")
def test_phrases_that_cannot_be_used_are_reported(demo_graph):
    decoder = Decoder(demo_graph)
    with pytest.warns(UserWarning, match="R2D2"):
        assert list(decoder.prepare(["THE R2D2", "THE", " "]).rejected) == ["THE R2D2"]
    for request, cause in [
        ({"hotwords": "THE"}, "list of phrases"),
        ({"hotwords": [("THE", math.nan)]}, "boost"),
        ({"hotwords": ["X"], "spellings": {"X": "E 9"}}, "'9', which is not a token"),
        ({"slots": {"$CONTACT": ["A"]}}, "no slot"),
    ]:
        with pytest.raises(ArcloomError, match=cause):
            decoder.prepare(**request)
    with pytest.raises(ArcloomError, match="another decoder"):
        decoder.decode(np.zeros((0, 0)), hotwords=Decoder(demo_graph).prepare(["THE"]))
    with pytest.raises(ArcloomError, match="unknown_word_cost needs"):
        Decoder(Graph.from_arcs([], [0]), unknown_word_cost=5)


def test_unknown_words_in_pieces_take_the_vocabularys_case(tmp_path):
    tokens = TokenSet(["▁a", "▁b", "▁c", "▁", "a", "b", "c", "<blk>"], blank=7)
    model = Bigram(np.random.default_rng(0), WORDS)
    decoder = Decoder(
        arcloom_compiler.ctc_graph(tokens, model.load(tmp_path)),
        **STRICT | {"unknown_word_cost": 3},
    )
    scores = spoken(tokens, ["▁c", "c", "_", "c", "b", "b"], 30)
    best = decoder.decode(scores)
    assert best.words == [arcloom.Word("CCCB", 0, 6)]
    ends = model.backoffs["<s>"] + model.unigrams["</s>"]
    assert best.cost == pytest.approx(3 + 4 * PIECE_COST + ends, abs=1e-3)
    texts = [
        found.text for found in decoder.lattice(spoken(tokens, ["▁c", "a", "▁b"], 4)).nbest(30)
    ]
    assert texts[0] == "CA B"
    assert len(set(texts)) == len(texts) > 5


@pytest.mark.cpu_only("slots")
def test_an_unfilled_slot_matches_nothing(demo_tokens):
    grammar = arcloom_compiler.phrase_grammar(["CALL $CONTACT NOW", "STOP"])
    decoder = Decoder(arcloom_compiler.ctc_graph(demo_tokens, grammar))
    scores = spoken(demo_tokens, "CAL_L|MY||DESK|NOW")
    best = decoder.decode(scores, slots={"$CONTACT": ["MY DESK", "MY", "HOME"]})
    assert best.words[1:3] == [arcloom.Word("MY", 6, 8), arcloom.Word("DESK", 10, 14)]
    assert decoder.decode(spoken(demo_tokens, "CAL_L|NOW", 2)).text == "STOP"

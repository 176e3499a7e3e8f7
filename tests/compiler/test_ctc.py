import itertools
import json
import math
import random
from pathlib import Path

import numpy as np
import pynini
import pytest

import arcloom
from arcloom import ArcloomError, Lexicon, TokenSet
from arcloom.formats.lexicon import read_lexicon_words
from arcloom_compiler import Build, asg_graph, ctc_graph, minimize_graph, parts, phrase_grammar
from compiler_oracles import readings, sentence_cost, sentences_up_to, spiky_scores

WORDS = ["u", "v", "w", "x"]


def random_lexicon(seed, units):
    """Short spellings of few units, so that homophones and prefixes abound."""
    rng = random.Random(seed)
    entries = {
        (word, tuple(rng.choices(units, k=rng.randint(1, 3)))): rng.choice([0.0, rng.random()])
        for word in [*WORDS, *rng.choices(WORDS, k=3)]
    }
    return Lexicon(*zip(*entries, strict=True), list(entries.values()))


def parses(columns, lexicon):
    """Yield each (words, cost) that spells `columns`."""
    if not columns:
        yield (), 0.0
    for word, spelling, cost in zip(lexicon.words, lexicon.spellings, lexicon.costs, strict=True):
        if columns[: len(spelling)] == spelling:
            for rest, rest_cost in parses(columns[len(spelling) :], lexicon):
                yield (word, *rest), cost + rest_cost


def expected_readings(options, grammar):
    best = {}
    for words, cost in options:
        best[words] = min(best.get(words, math.inf), cost + sentence_cost(grammar, words))
    return pytest.approx(best, abs=1e-3)


def read(graph, columns):
    return readings(graph, [column + 1 for column in columns])


@pytest.mark.parametrize("seed", range(6))
def test_every_reading_costs_what_the_lexicon_and_the_lm_say(random_lm, monkeypatch, seed):
    if seed % 2:
        monkeypatch.setattr(parts, "_LEAST_PART", 1)  # Several parts, in several processes.
    lm, lexicon = random_lm(seed, WORDS), random_lexicon(seed, [0, 2, 3])
    graph = ctc_graph(TokenSet(["a", "<blk>", "b", "c"], 1), lm, lexicon, build=Build(jobs=3))
    smaller = minimize_graph(graph)
    assert smaller.num_arcs <= graph.num_arcs
    assert smaller.metadata.unigram_state is not None
    for columns in sentences_up_to([0, 2, 3], 4):
        expected = expected_readings(parses(columns, lexicon), lm.to_graph())
        assert read(graph, columns) == expected
        assert read(smaller, columns) == expected


@pytest.mark.parametrize("seed", range(3))
def test_separators_are_needed_between_words_only(random_lm, seed):
    lm, bare = random_lm(seed, WORDS), random_lexicon(seed, [2, 3])
    closed = Lexicon(bare.words, [(*spelling, 1) for spelling in bare.spellings], bare.costs)
    graph = ctc_graph(TokenSet(["<blk>", "|", "a", "b"], 0), lm, closed)
    for columns in sentences_up_to([1, 2, 3], 5):
        runs = [(*run, 1) for is_gap, run in itertools.groupby(columns, (1).__eq__) if not is_gap]
        options = parses(sum(runs, ()), closed)
        assert read(graph, columns) == expected_readings(options, lm.to_graph())


def test_optional_silence(random_lm):
    lm, lexicon = random_lm(0, ["u"]), Lexicon(["u"], [(2,)], [0.0])
    tokens = TokenSet(["<blk>", "SIL", "a"], 0)
    graph = ctc_graph(tokens, lm, lexicon, silence="SIL", silence_probability=0.2)
    base = sentence_cost(lm.to_graph(), ["u", "u"])
    assert read(graph, [1, 2, 2, 1]) == {
        ("u", "u"): pytest.approx(base - math.log(0.2 * 0.8 * 0.2))
    }
    assert not read(graph, [2, 1, 1, 2])


@pytest.mark.parametrize(
    ("texts", "spoken", "spans"),
    [
        ("| a b <pad>", "| | a b b | | a", [(4, 9), (14, 15)]),
        ("▁a b <pad> ▁ a", "▁a b b ▁a", [(0, 5), (6, 7)]),
    ],
)
def test_words_decode_with_their_frames(random_lm, texts, spoken, spans):
    texts = texts.split()
    tokens = TokenSet(texts, texts.index("<pad>"))
    graph = ctc_graph(tokens, random_lm(0, ["A", "ABB", "AB"]))
    scores = spiky_scores(
        [texts.index(token) for token in spoken.split()], len(texts), tokens.blank
    )
    best = arcloom.Decoder(graph).decode(scores)
    assert (best.text, best.reached_final) == ("ABB A", True)
    assert [(word.start, word.end) for word in best.words] == spans


def test_dropped_words_are_reported_once(random_lm, caplog):
    graph = ctc_graph(TokenSet(["_", "|", "u", "v"], 0), random_lm(0, [*WORDS, "<unk>"]))
    assert caplog.messages == ["Dropped 2 of 4 words, which cannot be spelled in the tokens: w, x"]
    assert list(graph.metadata.output_symbols.values()) == ["<eps>", "u", "v"]


def test_words_that_the_lm_lacks_may_be_scored_as_unk(compile_, random_lm, caplog):
    grammar = random_lm(0, ["u", "<unk>"]).to_graph()
    Path("tokens").write_text("_\na\nb\n")
    Path("lexicon").write_text("u a\nv b\n")
    sources = {"tokens": "tokens", "lexicon": "lexicon", "lm": "random.arpa", "output": "g"}
    compile_("ctc", **sources)
    assert "lacks: v (--missing-as-unk" in caplog.text
    compile_("ctc", **sources, missing_as_unk=True)
    expected = pytest.approx(sentence_cost(grammar, ["<unk>", "u", "<unk>"]), abs=1e-4)
    assert read(arcloom.load("g"), [2, 1, 2]) == {("v", "u", "v"): expected}


def test_a_slot_is_an_arc_that_reads_nothing(random_lm):
    lm = random_lm(0, ["u", "$WHO"])
    graph = ctc_graph(TokenSet(["_", "|", "u"], 0), lm)
    assert [graph.metadata.output_symbols[word] for word in graph.metadata.slot_words] == ["$WHO"]
    expected = pytest.approx(sentence_cost(lm.to_graph(), ["$WHO", "u"]), abs=1e-4)
    assert read(graph, [1, 2])["$WHO", "u"] == expected
    assert ("$WHO", "u") not in read(graph, [2])


def test_only_words_spelled_as_written_get_an_open_vocabulary(random_lm):
    tokens, lm = TokenSet(["_", "|", "u", "v"], 0), random_lm(0, ["u", "v"])
    for spellings, is_open in [([(2, 1), (3, 1)], True), ([(3, 1), (2, 2, 1)], False)]:
        graph = ctc_graph(tokens, lm, Lexicon(["u", "v"], spellings, [0, 0]))
        assert (arcloom.Decoder(graph).options.unknown_word_cost < math.inf) == is_open


def test_an_empty_graph_is_an_error(random_lm):
    tokens = TokenSet(["_", "u"], 0)
    with pytest.raises(ArcloomError, match=r"only 0 of 4 words .* differ only in case"):
        ctc_graph(tokens, random_lm(0, WORDS), Lexicon(["U", "V"], [(1,), (1, 1)], [0, 0]))
    with pytest.raises(ArcloomError, match="the graph is empty"):
        ctc_graph(tokens, phrase_grammar(["u v"]))


def error_rate(graph, demo):
    import jiwer

    truth = dict(line.split(" ", 1) for line in (demo / "text").read_text().splitlines())
    decoder = arcloom.Decoder(graph)
    found = {key: decoder.decode(x).text for key, x in arcloom.read_scores(demo / "scores.npz")}
    return jiwer.wer([truth[key] for key in found], [text.upper() for text in found.values()])


GREEDY = 21 / 110


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"minimize": True},
        {"topology": "exact"},
        {"on_the_fly": True},
        {"lexicon_free": True, "order": 6},
    ],
    ids=str,
)
def test_a_folder_of_ordinary_sentences_beats_greedy_decoding(compile_, demo, options):
    lines = (demo / "corpus.txt").read_text().splitlines()
    Path("notes/.hidden").mkdir(parents=True)
    Path("notes/.hidden/junk").write_bytes(b"\0")
    Path("notes/a.txt").write_text("".join(f"“{line.capitalize()}.”\n" for line in lines[:40]))
    Path("notes/b.txt").write_text("".join(f"- {line.lower()}, \r\n" for line in lines[40:]))
    printed = compile_("ctc", tokens=demo / "tokens.txt", text="notes", output="g.arcs", **options)
    assert "states" in printed
    assert error_rate(arcloom.load("g.arcs"), demo) < GREEDY - 0.02


@pytest.mark.parametrize(
    ("options", "frames", "words"),
    [
        ({"convention": "icefall"}, "aa", {"a"}),
        ({"convention": "icefall"}, "a_a", {"aa"}),
        ({"convention": "wenet"}, "aa", {"a", "aa"}),
        ({"topology": "exact-selfless"}, "aa", set()),
        ({"topology": "spike"}, "aa", {"aa"}),
        ({"topology": "duration-limited:2"}, "aaa", {"aa"}),
        ({"topology": "equally-spaced:2"}, "a__a", {"aa"}),
        ({"topology": "equally-spaced:2"}, "a_a", set()),
    ],
)
def test_topologies_export(compile_, options, frames, words):
    Path("tokens").write_text("_\na\n")
    Path("phrases").write_text("a\naa\n")
    compile_("ctc", tokens="tokens", phrases="phrases", output="g.fst", write_words="w", **options)
    found = read(arcloom.load("g.fst", words="w"), ["_a".index(frame) for frame in frames])
    assert {word for (word,) in found} == words


def test_with_no_lm_any_tokens_may_follow_each_other(compile_):
    Path("tokens").write_text("_\na\nb\n")
    compile_("ctc", tokens="tokens", lexicon_free=True, convention="icefall", output="H.fst")
    graph = arcloom.load("H.fst")
    for frames in sentences_up_to(range(3), 4):
        collapsed = tuple("_ab"[column] for column, _ in itertools.groupby(frames) if column)
        assert read(graph, frames) == {collapsed: 0}
    options = {"tokens": "tokens", "output": "g", "fails": True}
    assert "--order is for --text" in compile_("ctc", **options, lexicon_free=True, order=4)
    assert "give one of --lm" in compile_("ctc", **options)


@pytest.mark.parametrize("convention", ["icefall", "wenet"])
def test_icefalls_decoder_reads_the_exports(compile_, demo, convention):
    kaldi_decoder, kaldifst = map(pytest.importorskip, ["kaldi_decoder", "kaldifst"])
    sources = {"tokens": demo / "tokens.txt", "lm": demo / "lm.arpa"}
    compile_("ctc", **sources, convention=convention, output="g.fst")
    fst, ours = kaldifst.StdVectorFst.read("g.fst"), arcloom.Decoder(arcloom.load("g.fst"), beam=40)
    for _, scores in itertools.islice(arcloom.read_scores(demo / "scores.npz"), 3):
        peer = kaldi_decoder.FasterDecoder(fst, kaldi_decoder.FasterDecoderOptions(beam=40))
        peer.decode(kaldi_decoder.DecodableCtc(scores.astype(np.float32)))
        words = kaldifst.get_linear_symbol_sequence(peer.get_best_path()[1])[2]
        assert words
        assert list(ours.decode(scores).word_ids) == words


def test_a_tlg_made_by_openfst_imports(tmp_path):
    def transducer(*arcs):
        fst = pynini.Fst()
        fst.add_states(1 + max(source for source, *_ in arcs))
        for source, destination, reads, writes in arcs:
            fst.add_arc(source, pynini.Arc(reads, writes, 0, destination))
        return fst.set_start(0).set_final(0)

    # Labels are columns + 1: the blank, a and b. Each token has a state that repeats it.
    tokens = ([(0, n - 1, n, n), (n - 1, n - 1, n, 0), (n - 1, 0, 0, 0)] for n in (2, 3))
    topology = transducer((0, 0, 1, 0), *itertools.chain(*tokens))
    lexicon = transducer((0, 1, 2, 1), (1, 0, 3, 0), (0, 2, 3, 2), (2, 0, 2, 0))
    pynini.compose(topology, lexicon).write(str(tmp_path / "TLG.fst"))
    (tmp_path / "words.txt").write_text("<eps> 0\nab 1\nba 2\n#0 3\n")
    scores = np.log(0.01 + 0.97 * np.eye(3)[[0, 1, 1, 2, 0, 2, 1, 0]])
    best = arcloom.Decoder(arcloom.load(tmp_path / "TLG.fst")).decode(scores)
    assert best.text == "ab ba"
    assert best.cost == pytest.approx(-8 * math.log(0.98), abs=1e-4)


def test_k2s_text_imports(compile_, random_lm):
    lm = random_lm(3, ["a", "aa"])
    Path("tokens").write_text("_\na\n|\n")
    sources = {"tokens": "tokens", "lm": "random.arpa"}
    compile_("ctc", **sources, convention="k2", output="k2.txt", write_words="words.txt")
    expected = pytest.approx(sentence_cost(lm.to_graph(), ["aa", "a"]), abs=1e-4)
    assert read(arcloom.load("k2.txt"), [1, 0, 1, 1, 2, 1, 0]) == {("aa", "a"): expected}

    Path("ragged.txt").write_text("0 1 2 [ 2 1 2 ] -1.5\n1 1 0 [ ] 0\n1 2 -1 [ 1 ] -2\n2\n")
    assert read(arcloom.load("ragged.txt"), [2, 0]) == {("aa", "a", "aa", "a"): 3.5}
    for damaged in ("0 1 -1 -1 0\n", "0 1 -1 -1 0 0\n1\n", "0 5 -1 -1 0\n1\n"):
        Path("k2.txt").write_text(damaged)
        with pytest.raises(ArcloomError, match=r"k2\.txt"):
            arcloom.load("k2.txt")


def test_the_k2_form_has_columns_scores_and_a_last_state(compile_, random_lm):
    lm = random_lm(3, ["a", "aa"])
    Path("tokens").write_text("_\na\n|\n")
    compile_("ctc", tokens="tokens", lm="random.arpa", convention="k2", output="k2.txt")
    *rows, (last,) = (line.split() for line in Path("k2.txt").read_text().splitlines())
    assert [int(row[0]) for row in rows] == sorted(int(row[0]) for row in rows)
    assert all((row[1] == last) == (row[2] == row[3] == "-1") for row in rows)
    arcs = [(int(s), int(d), int(i) + 2, max(int(o), 0), -float(w)) for s, d, i, o, w in rows]
    metadata = arcloom.Metadata(output_symbols=arcloom.SymbolTable.from_words(["a", "aa"]))
    graph = arcloom.Graph.from_arcs(arcs, [int(last)], metadata=metadata)
    expected = sentence_cost(lm.to_graph(), ["aa", "a"])
    found = readings(graph, [column + 2 for column in [1, 0, 1, 1, 2, 1, 0, -1]])
    assert found == {("aa", "a"): pytest.approx(expected, abs=1e-4)}


def test_pyctcdecodes_case_gives_its_words_and_frames(compile_, shared_data):
    folder = shared_data / "formats/emissions"
    case = json.loads((folder / "expected.json").read_text())["decodes"]["pyctcdecode"]
    Path("text").write_text(case["text"])
    sources = {"tokens.json": {"text": "text"}, "tokens.txt": {"lexicon_free": True}}
    for name, options in sources.items():
        compile_("ctc", tokens=folder / "pyctcdecode" / name, **options, output="g.arcs")
        logits = np.load(folder / "pyctcdecode/logits.npy")
        best = arcloom.Decoder(arcloom.load("g.arcs")).decode(logits)
        assert best.text == case["text"]
        frames = np.array([span for _, *span in case["word_frames"]])
        assert np.abs([(word.start, word.end) for word in best.words] - frames).max() <= 2


def test_a_word_table_drops_the_ngrams_of_other_words(shared_data, caplog):
    folder = shared_data / "formats/arpa"
    lm = arcloom.LanguageModel.load(folder / "made/plain.arpa")

    def compiled(table):
        words = sorted(read_lexicon_words(folder / table))
        lexicon = Lexicon(words, [(n + 1,) for n in range(len(words))], [0] * len(words))
        return ctc_graph(TokenSet(["_", *words], 0), lm, lexicon)

    graph = compiled("made/words_partial.txt")
    (warning,) = (message for message in caplog.messages if "Dropped" in message)
    assert all(text in warning for text in ("3 of 8", "murn", "plith", "snarv"))
    for columns in sentences_up_to(range(1, 6), 2):
        ((words, cost),) = read(graph, columns).items()
        assert cost == pytest.approx(sentence_cost(lm.to_graph(), words), abs=1e-4)
    with pytest.raises(ArcloomError, match=r"0 of 8 words .* differ only in case"):
        compiled("made/words_upper.txt")


def test_asg_paths_cost_their_transitions(random_lm):
    lm, tokens = random_lm(0, ["ab", "abb"]), TokenSet(["|", "a", "b", "<1>"])
    transitions = np.random.default_rng(0).normal(size=(4, 4))
    graph = asg_graph(tokens, lm, transitions=transitions, lm_scale=2)
    frames = [0, 1, 1, 2, 3, 3, 0, 0, 1, 2, 2]
    expected = 2 * sentence_cost(lm.to_graph(), ["abb", "ab"])
    expected -= transitions[frames[1:], frames[:-1]].sum()
    assert read(graph, frames) == {("abb", "ab"): pytest.approx(expected, abs=1e-4)}


def test_asg_reaches_flashlights_best_score(compile_, shared_data):
    folder = shared_data / "formats/emissions/flashlight"
    files = {"tokens": "tokens.txt", "lexicon": "lexicon.txt", "lm": "lm.arpa.gz"}
    files = {
        name: folder / file for name, file in {**files, "transitions": "transitions.npy"}.items()
    }
    compile_("asg", **files, lm_scale=2 / math.log(10), missing_as_unk=True, output="asg.arcs")
    emissions = np.load(folder / "emissions.npy")
    emissions[:, 0] -= 1
    decoder = arcloom.Decoder(arcloom.load("asg.arcs"), word_penalty=-2, beam=40, max_active=30000)
    best = decoder.decode(emissions)
    assert -best.cost >= -283.4146 - 0.001  # The best that flashlight's beams find.

    words, tokens = best.text.split(), files["tokens"].read_text().split()
    lines = files["lexicon"].read_text().splitlines()
    lexicon = {word: units for word, *units in map(str.split, lines)}
    packed = ["|"]
    for unit in (unit for word in words for unit in lexicon[word]):
        packed.append("<1>" if unit == packed[-1] else unit)
    chain, transitions = [tokens.index(unit) for unit in packed], np.load(files["transitions"])
    scores = np.r_[emissions[0, chain[:2]], np.full(len(chain) - 2, -np.inf)]
    for frame in emissions[1:]:
        moving = np.r_[-np.inf, scores[:-1] + transitions[chain[1:], chain[:-1]]]
        scores = np.maximum(scores + transitions[chain, chain], moving) + frame[chain]
    language = 2 * arcloom.LanguageModel.load(files["lm"]).log10_prob(words) + 2 * len(words)
    assert -best.cost == pytest.approx(scores[-2:].max() + language, abs=0.01)
    assert best.text.startswith("slurp uday lexis")


@pytest.mark.parametrize("backoff", ["--backoff", "--no-backoff"])
def test_a_denominator_holds_its_transcripts(compile_, backoff):
    Path("tokens").write_text("_\n|\na\nb\n")
    Path("text").write_text("one AB A\ntwo A\n")
    compile_("denominator", backoff, tokens="tokens", transcripts="text", output="den.arcs")
    graph = arcloom.load("den.arcs")
    assert list(read(graph, [2, 2, 3, 0, 1, 2])) == [("a", "b", "|", "a")]
    assert bool(read(graph, [3, 2])) == (backoff == "--backoff")
    if backoff == "--no-backoff":
        assert read(graph, [0, 2]) == {("a",): pytest.approx(-math.log(2 / 3))}


def test_a_path_in_place_of_an_object_is_refused(random_lm):
    lm = random_lm(0, ["u"])
    with pytest.raises(ArcloomError, match="tokens must be a TokenSet, not str"):
        ctc_graph("tokens.txt", lm)
    with pytest.raises(ArcloomError, match="lexicon must be a Lexicon, not str"):
        ctc_graph(TokenSet(["_", "u"], 0), lm, "lexicon.txt")


def test_a_lexicon_that_would_go_unused_is_refused(compile_, demo):
    Path("lexicon").write_text("A A\n")
    options = {"tokens": demo / "tokens.txt", "lexicon": "lexicon", "lexicon_free": True}
    assert "only spells the words of --text" in compile_(
        "ctc", "-o", "g.arcs", fails=True, **options
    )

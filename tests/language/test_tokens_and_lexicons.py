import io
import json
import math
from pathlib import Path

import pytest
import sentencepiece

from arcloom import ArcloomError, TokenSet, read_lexicon, read_tokens
from arcloom.language.spelling import spell

CORPUS = (Path(__file__).parents[2] / "recipes/demo/corpus.txt").read_text().lower().splitlines()


@pytest.fixture
def file(tmp_path):
    def write(content, name="file.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def spelled(tokens, *words):
    return [s and " ".join(tokens.texts[column] for column in s) for s in spell(tokens, words)]


@pytest.mark.parametrize(
    "content",
    [
        "a\n|\n<blk>\n1\n",
        "\ufeffa \r\n|\r\n\r\n<blk>\r\n1",
        "1\t3\n<blk> 2\na 0\n| 1\n#0 4\n#1 5\n",
        "<eps> 0\na 1\n| 2\n<blk> 3\n1 4\n#0 5\n",
        json.dumps({"1": 3, "a": 0, "|": 1, "<blk>": 2}, indent=1),
        json.dumps({"eng": {"1": 3, "a": 0, "|": 1, "<blk>": 2}}),
        json.dumps(["a", "|", "<blk>", "1"]),
    ],
)
def test_forms_of_token_list(file, content):
    tokens = read_tokens(file(content))
    assert (list(tokens.texts), tokens.blank, tokens.separator) == (["a", "|", "<blk>", "1"], 2, 1)


@pytest.mark.parametrize("content", ["a\n \n<blk>\n", "a 0\n  1\n<blk> 2\n", '["a", " ", ""]'])
def test_a_space_may_be_the_separator(file, content):
    tokens = read_tokens(file(content))
    assert (tokens.separator, tokens.blank) == (1, 2)


def test_a_models_config_may_add_columns(file):
    file('{"vocab_size": 4}', "config.json")
    assert len(read_tokens(file('{"a": 0, "[PAD]": 1}', "vocab.json"))) == 4


def test_the_blank_may_be_given(file):
    path = file("a\n-\n")
    assert [read_tokens(path, blank=blank).blank for blank in ("-", "0", 2)] == [1, 0, 2]
    assert len(read_tokens(path, blank=2)) == 3
    for blank, message in [(None, "--blank, which is 2"), ("c", "'c' is not"), (3, "column 3")]:
        with pytest.raises(ArcloomError, match=message):
            read_tokens(path, blank=blank)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<blk> 0\na 2\n", "no token has id 1"),
        ("<blk> 0\na 0\n", "both have id 0"),
        ("<blk>\na\na\n", "line 3: the token 'a' is also on line 2"),
        ("<blk> 0\na\n", "line 2: expected a token and a number"),
        ('{"a": 0,\n"b": }', "line 2: not JSON"),
        ('{"a": "0"}', "not a whole number"),
        ("", "no tokens"),
    ],
)
def test_bad_token_lists(file, content, message):
    with pytest.raises(ArcloomError, match=message):
        read_tokens(file(content))


def test_letters_take_the_tokens_case_and_accents():
    tokens = TokenSet(["<pad>", "|", "a", "e", "\u0301", "ch", "岚", "<unk>"], 0)
    assert spelled(tokens, "AÉ", "cha", "岚", "ax", "<unk>", "a|a") == [
        "a e \u0301 |", "ch a |", "岚", None, None, None,
    ]  # fmt: skip
    assert spelled(TokenSet(["_", "|", "A"], 0), "aa") == ["A A |"]


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_pieces_are_those_of_sentencepiece(file, kind):
    stream = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=stream,
        vocab_size=120,
        model_type=kind,
        character_coverage=1.0,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=stream.getvalue())
    words = sorted({word for line in CORPUS for word in line.split()})
    expected = [" ".join(pieces) for pieces in model.encode(words, out_type=str)]
    pieces = [(model.id_to_piece(n), model.get_score(n)) for n in range(len(model))]
    forms = [stream.getvalue(), "".join(f"{piece}\t{score}\n" for piece, score in pieces)]
    forms += ["".join(f"{piece}\n" for piece, _ in pieces)] * (kind == "bpe")
    for form in forms:
        tokens = read_tokens(file(form), blank=120)
        assert spelled(tokens, *(word.upper() for word in words), "ж") == [*expected, None]


def tokenizer_json(**model):
    parts = dict.fromkeys(["normalizer", "pre_tokenizer", "post_processor", "decoder"])
    return json.dumps({"version": "1.0", "added_tokens": [], **parts, "model": model})


def test_a_tokenizer_spells_for_itself(file):
    pieces = ["[PAD]", "[UNK]", "f", "fer", "b", "boat", "##ry", "##r", "##y", "##s", "##e"]
    text = tokenizer_json(
        type="WordPiece",
        vocab={piece: column for column, piece in enumerate(pieces)},
        unk_token="[UNK]",
        continuing_subword_prefix="##",
        max_input_chars_per_word=100,
    )
    for form in (read_tokens(file(text, "tokenizer.json")), read_tokens(file("\n".join(pieces)))):
        found = spelled(form, "FERRY", "BOATS", "BYE", "ж")
        assert found == ["fer ##ry", "boat ##s", "b ##y ##e", None]


@pytest.mark.parametrize(
    "model",
    [
        {"type": "BPE", "vocab": {"_": 0, "a": 1}, "merges": []},
        {"type": "Unigram", "vocab": [["_", 0.0], ["a", -1.0]], "unk_id": None},
    ],
)
def test_a_tokenizer_with_no_unknown_token_skips_no_letter(file, model):
    assert spelled(read_tokens(file(tokenizer_json(**model))), "aa", "axa") == ["a a", None]


@pytest.mark.parametrize("piece", ["Ġa", "a@@", "a</w>"])
def test_a_list_of_other_pieces_spells_nothing(piece):
    assert spelled(TokenSet(["_", piece, "a"], 0), "aa") == [None]


UNITS = {"a": 0, "b": 1, "1": 2, "2": 3}


@pytest.mark.parametrize(
    ("content", "entries"),
    [
        ("\ufeffx a b\r\nx\ta  b \n\nx(2) b # rare\n", "x01 x1"),
        (";;; note\ne\u0301 a\n", "é0"),
        ("x 1 2\ny 2\n", "x23 y3"),
        ("11 1 1\n12 1 2\n", "1122 1223"),
        ("x a #1\ny a #2\n", "x0 y0"),
        ("x 0.5 a\ny 1.0 1\n", "x0* y2"),
        ("x 0.5 0.1 1.0 1.0 a\ny b\n", "x0* y1"),
    ],
)
def test_forms_of_lexicon(file, content, entries):
    lexicon = read_lexicon(file(content), UNITS)
    rows = zip(lexicon.words, lexicon.spellings, lexicon.costs, strict=True)
    marks = {0: "", math.log(2): "*"}
    assert [
        w + "".join(map(str, units)) + marks[cost] for w, units, cost in rows
    ] == entries.split()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x a\ny\n", "line 2: the word 'y' has no pronunciation"),
        ("x a\ny c\n", "line 2: the word 'y' has the unknown unit 'c'"),
        ("x A\n", "in the other case"),
        ("x a0\n", "stress marks"),
        ("#0 a\n", "line 1: the reserved symbol '#0'"),
        ("x 0.5 a\ny a\n", "line 2: the second column of 'y' is not a probability"),
        ("x 1 a\ny 1 b a\n", "may be a probability or the unit '1'"),
        ("x 1.5 a\n", "neither a unit nor a probability"),
    ],
)
def test_bad_lexicons(file, content, message):
    with pytest.raises(ArcloomError, match=message):
        read_lexicon(file(content), UNITS)


def test_unknown_units_may_be_skipped(file, caplog):
    assert list(read_lexicon(file("x a\ny c\n"), UNITS, skip_unknown_units=True).words) == ["x"]
    assert "skipped 1 entries with unknown units: y" in caplog.text

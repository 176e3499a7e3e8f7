"""How the phrases of a request are read and spelled."""

import unicodedata

import numpy as np
import pytest

pytest.importorskip("pynini")

import arcloom_compiler
from arcloom import ArcloomError, Decoder, TokenSet
from arcloom.language.spelling import end_to_end, spell, spell_end_to_end
from search_oracles import spoken

LETTERS = TokenSet(["<pad>", "|", "a", "b", "c", "é", "'", "<", ">"], blank=0)

pytestmark = pytest.mark.cpu_only("hotwords and slots")


@pytest.mark.parametrize("alphabet", ["abc'", "abAB", "abé", "ab9", "ab|", "a<>"])
def test_spelling_many_words_at_once_equals_spelling_each(alphabet):
    rng = np.random.default_rng(0)
    for _ in range(30):
        sizes = rng.integers(1, 6, rng.integers(0, 4))
        words = ["".join(rng.choice(list(alphabet), size)) for size in sizes]
        found, expected = spell_end_to_end(LETTERS, words), end_to_end(spell(LETTERS, words))
        assert [part.tolist() for part in found] == [part.tolist() for part in expected]


@pytest.fixture(scope="module")
def decoder():
    return Decoder(arcloom_compiler.ctc_graph(LETTERS, arcloom_compiler.phrase_grammar(["a $X"])))


def test_untidy_and_repeated_phrases_count_as_clean_ones(decoder):
    scores = spoken(LETTERS, "a|bé|c")
    clean = decoder.decode(scores, slots={"X": ["bé c", "ab"]})
    decomposed = unicodedata.normalize("NFD", " bé\t c\r\n")
    assert clean.text == "a bé c"
    assert decoder.decode(scores, slots={"X": [decomposed, "", "ab", "bé c", "ab "]}) == clean


def test_only_the_phrases_with_a_faulty_word_are_left_out(decoder):
    with pytest.warns(UserWarning, match="3 phrases"):
        prepared = decoder.prepare(slots={"X": ["x", "b c", "b y z", "b\u00a0c", "c"]})
    assert list(prepared.rejected) == ["x", "b y z", "b\u00a0c"]
    assert "'y'" in prepared.rejected["b y z"]
    scores = spoken(LETTERS, "a|b|c")
    assert decoder.decode(scores, slots=prepared) == decoder.decode(
        scores, slots={"X": ["b c", "c"]}
    )


def test_limits(decoder):
    with pytest.raises(ArcloomError, match="over 100 words"):
        decoder.prepare(["a " * 101])
    with pytest.raises(ArcloomError, match="must be text"):
        decoder.prepare(slots={"X": [7]})
    with pytest.warns(UserWarning, match="cannot be used"):
        assert len(decoder.prepare(slots={"X": ["ab" * 101, "ab" * 100]}).rejected) == 1

import numpy as np
import pytest
from numpy.testing import assert_allclose

import arcloom
from arcloom import ArcloomError, WordPieces
from arcloom.losses import ctc, word_pieces
from score.oracles import P, collapse, frame_sequences, relation, slope, total

TEXTS = ["-", "a", "b", "ab"]
PIECES = WordPieces(TEXTS)


def test_worked_value():
    assert word_pieces(np.zeros((3, 4)), "ab", pieces=TEXTS).loss == pytest.approx(1.760988)


def test_weights_and_transitions_match_enumeration():
    rng = np.random.default_rng(0)
    log_probs, piece_weights = rng.normal(size=(5, 4)), rng.normal(size=4)
    weights, everything, spelling = rng.normal(size=(5, 4)), [], []
    for sequence, cost in frame_sequences(log_probs):
        everything.append(cost + weights[np.r_[-1, sequence[:-1]] + 1, sequence].sum())
        pieces = list(collapse(sequence))
        if "".join(TEXTS[piece] for piece in pieces) == "abab":
            spelling.append(everything[-1] + piece_weights[pieces].sum())
    options = {"transitions": arcloom.dense_transition_graph(4), "weights": weights.ravel()}
    loss = word_pieces(log_probs, "abab", pieces=PIECES, piece_weights=piece_weights, **options)
    assert loss.loss == pytest.approx(total(spelling) - total(everything))


@pytest.mark.parametrize("topology", ["exact", "standard", "duration-limited:2"])
@pytest.mark.parametrize("single", [False, True])
def test_gradients(topology, single):
    rng = np.random.default_rng(1)
    transitions = arcloom.transition_graph(arcloom.NgramCounts([[0, 1, 0, 3, 2]], 2))
    values = {
        "log_probs": rng.normal(size=(2, 4, 4)),
        "piece_weights": rng.normal(size=4),
        "weights": rng.normal(size=transitions.num_arcs),
    }
    options = {"pieces": PIECES, "transitions": transitions, "topology": topology, "single": single}

    def loss(**changes):
        return word_pieces(targets=["abb", "ab"], lengths=[4, 3], **options, **values | changes)

    for name, gradient in loss().gradients.items():
        expected = slope(lambda x, name=name: loss(**{name: x}).loss, values[name])
        assert_allclose(gradient, expected, atol=1e-7)
    assert len(loss().gradients) == 3


def test_single_decompositions():
    log_probs = np.log(np.random.default_rng(2).dirichlet(np.ones(4), 6))
    fewest = word_pieces(log_probs, "aba", pieces=PIECES, single=True)
    assert fewest.loss == pytest.approx(ctc(log_probs, [3, 1]).loss)
    cheapest = word_pieces(log_probs, "aba", pieces=PIECES, single=True, piece_weights=[0, 0, 0, 1])
    assert cheapest.loss == pytest.approx(ctc(log_probs, [1, 2, 1]).loss)


def test_identity_and_character_lexicons_give_ctc():
    expected = ctc(P, [1, 2]).loss
    assert word_pieces(P, [1, 2], pieces=WordPieces.identity(3)).loss == pytest.approx(expected)
    assert word_pieces(P, "ab", pieces=WordPieces.characters("ab")).loss == pytest.approx(expected)
    spaced = WordPieces.characters("a|", word_boundary="|")
    assert word_pieces(P, " a  a\n", pieces=spaced).loss == pytest.approx(ctc(P, [1, 2, 1]).loss)


@pytest.mark.cpu_only("reads no scores")
def test_word_boundaries():
    pieces = WordPieces(["▁a", "▁", "a", "b", "▁ab", "<blank>"], blank=-1, word_boundary="▁")
    found = {labels for labels, _ in relation(pieces.decompositions("ab b"))}
    assert found == {(1, 4, 2, 4), (2, 3, 4, 2, 4), (5, 2, 4)}
    assert relation(pieces.decompositions("")) == {((), ()): 0}


def test_what_cannot_be_spelled():
    loss = word_pieces(np.zeros((3, 3, 4)), ["abxa", "", "aaa"], pieces=PIECES)
    assert loss.impossible[0] == "no piece spells the start of 'xa', at position 2"
    assert "needs at least 5 frames" in loss.impossible[2]
    assert loss.losses[1] == pytest.approx(np.log(64)) and not loss.gradient[[0, 2]].any()
    with pytest.raises(ArcloomError, match="piece 2, 'a', is the same as piece 1"):
        WordPieces(["", "a", "a"])


@pytest.mark.parametrize(
    ("texts", "columns"), [(["a", "|", "<pad>"], [0, 1, 0]), (["▁a", "b", "<blk>"], [0, 0])]
)
def test_a_models_tokens_are_a_lexicon(texts, columns):
    found = word_pieces(P, "a a", pieces=arcloom.TokenSet(texts, blank=2))
    assert found.loss == pytest.approx(ctc(P, columns, blank=2).loss)

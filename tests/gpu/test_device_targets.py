"""Targets, lengths and confidences on the GPU give the CPU's results, and the host never waits."""

import itertools

import numpy as np
import pytest

import arcloom
from arcloom import ArcloomError, BypassRules, Graph, Topology, losses
from arcloom.graph.targets import as_targets
from arcloom.losses.auto_segmentation import _segments
from arcloom.score import product_widths
from arcloom.score.composition import compose_each
from gpu.agreement import close, log_probs_of, losses_agree

COLUMNS = 4


@pytest.fixture(params=["roomy", "cramped"])
def batch(request, gpu, random, monkeypatch):
    """Scores, padded targets and both lengths. The last target is too long for its frames."""
    if request.param == "cramped":
        monkeypatch.setattr("arcloom.score.device_trellis.TABLE_BYTES", 1)
        gpu.forbid_shared_vectors(monkeypatch)
    frames, tokens = 5 * gpu.scale, 3 * gpu.scale
    scores = log_probs_of(random, frames, 4, COLUMNS).swapaxes(0, 1)
    targets = random.integers(1, COLUMNS, (4, tokens))
    targets[0, :3], targets[2], scores[1, -1] = [2, 2, 1], 99, np.nan
    return scores, targets, np.array([frames, frames - 1, 2, 1]), np.array([tokens, 2, 0, 3])


def agrees(gpu, loss, *arguments, **options):
    return losses_agree(gpu, loss, *arguments, integers=True, **options)[0]


def ngram_counts(order=3):
    sequences = [[1, 2, 1, 3], [2, 2, 1], [3, 1, 2]]
    return arcloom.NgramCounts(sequences, order, num_tokens=COLUMNS, boundaries=True)


@pytest.mark.parametrize(
    "topology", ["compact", "exact-selfless", "duration-limited:2", Topology(spacing=1)], ids=str
)
def test_topologies(gpu, batch, topology):
    found = agrees(gpu, losses.ctc, *batch, topology=topology, normalize=True, reduction="none")
    assert 3 in found.impossible


@pytest.mark.parametrize("repeat_labels", [(), [0], [0, 3]], ids=str)
def test_asg(gpu, random, batch, repeat_labels):
    transitions = arcloom.transition_graph(ngram_counts(2), self_loops=True)
    options = {"transitions": transitions} if len(repeat_labels) == 1 else {}
    weights = random.random(transitions.num_arcs if options else (COLUMNS + 1, COLUMNS))
    options |= {"repeat_labels": repeat_labels, "reduction": "none" if options else "mean"}
    agrees(gpu, losses.asg, *batch, weights=weights, **options)


def test_lf_mmi(gpu, batch):
    denominator = losses.denominator_graph(ngram_counts())
    agrees(gpu, losses.lf_mmi, *batch, denominator=denominator, normalize=True)


def test_otc(gpu, batch):
    agrees(gpu, losses.otc, *batch, word_starts=np.array([0, 1, 0, 1]))
    agrees(gpu, losses.otc, *batch, bypass_cost=np.inf, topology="spike", gradient=False)


@pytest.mark.parametrize(
    ("topology", "rules"),
    [
        ("exact", {}),
        ("exact", {"max_span": 1, "universal_bypass": True, "insertion_cost": 1.5}),
        ("equally-spaced:1", {"max_span": 2}),
        (None, {"insertion_cost": 1.0}),
    ],
    ids=str,
)
def test_bypass(gpu, random, batch, topology, rules):
    alternatives = [[(2, 3, 0.1), (0, 1, 0.9), (2, 2, 0.3)], [], [], [(1, 2, 0.2)]]
    confidences = np.where(batch[1] == 99, 7, random.random(batch[1].shape) ** 2)
    options = {"rules": BypassRules(**rules), "topology": topology, "alternatives": alternatives}
    agrees(gpu, losses.bypass, *batch, confidences=confidences, **options)


@pytest.mark.parametrize("max_span", [1, 2, 3, 99])
def test_long_runs_of_skips(gpu, random, max_span):
    """Room depends on whether the host knows the confidences, and each target's width."""
    count, rules = 9 * gpu.scale, BypassRules(max_span=max_span, token_bypass_cost=0.1)
    scores, target = log_probs_of(random, 2 * gpu.scale, 9), random.permutation(count) % 8 + 1
    for doubtful in ([], [1, 4], [2, 7], range(count)):
        confidences = np.where(np.isin(np.arange(count), doubtful), 0.2, 0.9)
        confidences[9:] = 0.3
        sample = scores if len(doubtful) > 2 else np.tile(scores, (3, 1))
        agrees(gpu, losses.bypass, sample, target, confidences=confidences.tolist(), rules=rules)
    lengths = None, np.array([count])
    agrees(gpu, losses.bypass, scores, target, *lengths, confidences=confidences, rules=rules)


def forms_of(rows, put):
    """Yield some rows in every layout, on either side."""
    widths, flat = [len(row) for row in rows], np.concatenate(rows)
    padded = np.full((len(rows), max(widths) + 1), 9, flat.dtype)
    padded[np.arange(padded.shape[1]) < np.array(widths)[:, None]] = flat
    yield from (rows, flat, padded, [put(np.array(row, flat.dtype)) for row in rows])
    yield from (put(flat), put(padded))


def test_every_form_of_targets_and_confidences(gpu, random):
    scores, rows = log_probs_of(random, 2, 2, 3), [[2], [1, 2]]
    doubts, counts = [[0.9], [0.1, 0.7]], np.array([1, 2], np.int32)
    plain, weak = losses.ctc(scores, rows), losses.bypass(scores, rows, confidences=doubts)
    scores, sides = gpu.put(scores), [counts, gpu.put(counts), list(gpu.put(counts))]
    pairs = zip(forms_of(rows, gpu.put), forms_of(doubts, gpu.put), strict=True)
    for (targets, confidences), lengths in itertools.product(pairs, sides):
        with gpu.no_waits():
            found = losses.ctc(scores, targets, None, lengths)
            others = [
                losses.bypass(scores, targets, None, lengths, confidences=given, gradient=False)
                for given in (confidences, gpu.put(np.concatenate(doubts)))
            ]
        close(gpu, found.gradient, plain.gradient)
        for other in others:
            close(gpu, other.losses, weak.losses)


@pytest.mark.parametrize("confidence", [None, 0.2, np.array(0.2)], ids=repr)
def test_one_confidence_and_one_utterance(gpu, random, confidence):
    scores, target = log_probs_of(random, 2, 3), np.array([1, 2])
    agrees(gpu, losses.bypass, scores, target, confidences=confidence)


def test_empty_batches_and_targets(gpu, random):
    scores = log_probs_of(random, 2, 1, 2)
    found = losses.otc(gpu.put(scores), [[], gpu.put(np.array([1]))])
    close(gpu, found.losses, losses.otc(scores, [[], [1]]).losses)
    denominator, none = losses.denominator_graph(ngram_counts(2)), np.zeros(0, int)
    for loss in (losses.asg, losses.otc, losses.bypass, losses.lf_mmi):
        options = {"denominator": denominator} if loss is losses.lf_mmi else {}
        agrees(gpu, loss, np.zeros((0, 2, COLUMNS)), np.zeros((0, 2), int), none, none, **options)
        agrees(gpu, loss, np.zeros((1, 0, COLUMNS)), np.zeros((1, 0), int), **options)


@pytest.mark.parametrize(
    ("loss", "change", "message"),
    [
        (losses.otc, {"targets": [[1, 2], [1, 0]]}, "which is the blank"),
        (losses.otc, {"lengths": [2, 3]}, r"lengths\[1\] is 3"),
        (losses.otc, {"target_lengths": [2, -1]}, r"target_lengths\[1\] is -1"),
        (losses.asg, {"targets": [[1, 2], [1, 1]]}, "repeats token 1"),
        (losses.bypass, {"confidences": [[0.2, 1], [0.5, np.nan]]}, "from 0 to 1, not nan"),
        (losses.bypass, {"alternatives": [[], [(1, 1, 0.5)]], "target_lengths": [2, 1]}, "outside"),
    ],
)
def test_a_wrong_value_spoils_only_its_utterance_and_is_named_when_asked(
    gpu, random, loss, change, message
):
    given = {"log_probs": log_probs_of(random, 2, 2, 3), "targets": [[1, 2], [2, 1]]} | change
    moved = {name: gpu.put(np.array(v)) for name, v in given.items() if name != "alternatives"}
    with gpu.no_waits():
        found = loss(**given | moved)
    assert np.isnan(gpu.get(found.losses)).tolist() == [False, True]
    assert gpu.get(found.gradient).any(axis=(1, 2)).tolist() == [True, False]
    with pytest.raises(ArcloomError, match=message):
        dict(found.impossible)


@pytest.mark.parametrize("counts", [[1, 1], [4, -1], [2**63 - 1, 2**63 - 1]], ids=str)
def test_flat_targets_whose_lengths_do_not_add_up(gpu, random, counts):
    given = log_probs_of(random, 2, 2, 3), np.array([1, 2, 1]), np.array([2, 2]), np.array(counts)
    for loss in (losses.ctc, losses.otc):
        found = loss(*map(gpu.put, given))
        assert np.isnan(gpu.get(found.losses)).all()
        with pytest.raises(ArcloomError, match="target_lengths"):
            dict(found.impossible)


def test_a_wrong_form_is_refused_at_once(gpu, random):
    scores, targets = gpu.put(log_probs_of(random, 2, 2, 3)), np.ones((2, 1), int)
    for wrong, message in [(targets[:1], "1 targets for 2"), (targets / 1, "must be integers")]:
        with pytest.raises(ArcloomError, match=message):
            losses.otc(scores, gpu.put(wrong))
    for shape in [(3, 1), (2, 2), (2, 0), 3]:
        with pytest.raises(ArcloomError, match=r"for each token|3 confidences for 2"):
            losses.bypass(scores, gpu.put(targets), confidences=gpu.put(np.ones(shape)))
    with pytest.raises(ArcloomError, match="from 0 to 1, not 80"):
        losses.bypass(scores, gpu.put(targets), confidences=80 * targets)
    with pytest.raises(ArcloomError, match="insertions among 5000 columns"):
        losses.bypass(gpu.put(np.zeros((2, 5000))), [1, 2], rules=BypassRules(insertion_cost=1))
    with pytest.raises(ArcloomError, match="repeat_labels runs only on the CPU"):
        losses.asg(scores, targets, repeat_labels=gpu.put(targets[0]))
    with pytest.raises(ArcloomError, match="only on the CPU"):
        losses.word_pieces(scores, gpu.put(targets), pieces=arcloom.WordPieces.identity(3))
    with pytest.raises(ArcloomError, match="needs one position more"):
        losses.rnnt(gpu.put(np.zeros((2, 5, 0, 4))), gpu.put(targets))


def test_lengths_of_graphs_and_windows(gpu, random):
    scores, graph = log_probs_of(random, 3, 3, 3), arcloom.topology_graph("compact", 3)
    layer, lengths = arcloom.GraphConvolution([[1], [2, 1]], 2, stride=2), np.array([3, 1, 4])
    for score in (
        lambda *given: arcloom.forward_cost(graph, given[0], lengths=given[1]),
        layer.forward,
    ):
        given = gpu.put(scores), gpu.put(lengths)
        with gpu.no_waits():
            found = score(*given)
        close(gpu, found[:2], score(scores[:2], lengths[:2]))
        assert np.isnan(gpu.get(found[2])).all()
    with pytest.raises(ArcloomError, match=r"lengths\[2\] is 4"):
        arcloom.viterbi_path(graph, given[0], lengths=given[1])


def test_the_best_decomposition_under_weights_on_the_gpu(gpu, random):
    scores, pieces = log_probs_of(random, 2, 3, 5), ["_", "a", "b", "ab", "ba"]
    for weights in (np.zeros(5), np.array([0, 0.1, 0.1, 0.3, 0.1])):
        options = {"pieces": pieces, "piece_weights": weights, "single": True}
        agrees(gpu, losses.word_pieces, scores, ["aba", "ab"], np.array([3, 2]), **options)


def random_transducer(random):
    arcs = [(*random.integers(0, 5, 2), 1, random.integers(0, 3), 0.0) for _ in range(9)]
    return Graph.from_arcs([*arcs, (0, 4, 1, 1, 0.0)], [0])


@pytest.mark.parametrize("repeating", [False, True])
def test_the_room_for_a_position_is_the_most_that_any_target_needs(random, repeating):
    targets = as_targets([t for n in range(8) for t in itertools.product([0, 1], repeat=n)])
    right = _segments(targets) if repeating else targets.chains()
    for _ in range(30):
        graph = random_transducer(random)
        product = compose_each(graph, right)
        graphs = product.graphs
        sources = graphs.state_offsets[graphs.arc_owners()] + graphs.arcs.sources
        states = np.bincount(product.right_states).max()
        arcs = np.bincount(product.right_states[sources]).max()
        assert product_widths.product_widths(graph, repeating) == (states, arcs)


@pytest.mark.parametrize("limit", ["product_widths.MOST_WORK", "device_products.MOST_ROOM"])
def test_a_graph_with_no_small_bound_is_built_on_the_host(gpu, random, monkeypatch, limit):
    monkeypatch.setattr(f"arcloom.score.{limit}", 1)
    monkeypatch.setattr("arcloom.losses.device_terms.score_products", None)
    given = log_probs_of(random, 1, 2, COLUMNS), np.array([[1, 2]])
    denominator = losses.denominator_graph(ngram_counts(2))
    agrees(gpu, losses.lf_mmi, *given, denominator=denominator, waits=True)


@pytest.mark.parametrize("widths", [(1, 99), (99, 1)], ids=["states", "arcs"])
def test_a_graph_that_outgrew_its_room_would_cost_nan(gpu, random, monkeypatch, widths):
    too_few = product_widths.Widths(*widths)
    monkeypatch.setattr("arcloom.score.device_products.product_widths", lambda *_: too_few)
    given = map(gpu.put, (log_probs_of(random, 1, 2, COLUMNS), np.array([[1, 2]])))
    found = losses.lf_mmi(*given, denominator=losses.denominator_graph(ngram_counts(2)))
    assert np.isnan(gpu.get(found.loss))

"""Each argument of each public call, spoiled in turn, gives a result or an `ArcloomError`.

With `NUMBA_BOUNDSCHECK=1`, this also shows that no kernel leaves its arrays.
"""

import numpy as np
import pytest

import arcloom
from arcloom import ArcloomError, losses

RANDOM = np.random.default_rng(0)
SCORES, LOGITS = RANDOM.normal(size=(2, 5, 4)), RANDOM.normal(size=(2, 5, 3, 4))
LABELS = {
    "targets": np.array([[1, 2], [3, 1]]),
    "lengths": np.array([5, 4]),
    "target_lengths": np.array([2, 1]),
}
BATCH = {"log_probs": SCORES, **LABELS}
BIGRAM = arcloom.dense_transition_graph(4)
WEIGHTS = RANDOM.normal(size=BIGRAM.num_arcs)
COUNTS = arcloom.NgramCounts([[1, 2, 3], [3, 1]], 2, num_tokens=4)
SCORED = {"log_probs": SCORES, "lengths": LABELS["lengths"], "weights": WEIGHTS}


def convolve(kernels, width, stride, padding, blank, inputs, lengths, weights, output_gradient):
    layer = arcloom.GraphConvolution(kernels, width, stride=stride, padding=padding, blank=blank)
    layer.forward(inputs, lengths, weights=weights)
    layer.backward(inputs, output_gradient, lengths, weights=weights)


def score_arcs(sources, destinations, labels, costs, final_costs, start):
    arcs = arcloom.Arcs(sources, destinations, labels, labels, costs)
    graph = arcloom.Graph(arcs, final_costs, start)
    arcloom.viterbi_path([graph, graph], SCORES)
    arcloom.forward_backward(graph, SCORES)
    arcloom.forward_backward(arcloom.compose(graph, arcloom.linear_graph([1, 2])))


def transitions(sequences, order, num_tokens, threshold):
    counts = arcloom.NgramCounts(sequences, order, num_tokens=num_tokens)
    arcloom.transition_graph(counts, threshold=threshold, weights="counts")


def bypass_with_others(alternatives, **batch):
    rules = arcloom.BypassRules(insertion_cost=1)
    losses.bypass(**batch, alternatives=[[alternatives], []], rules=rules, alignment=True)


CALLS = {
    "ctc": (losses.ctc, BATCH | {"blank": 0, "threads": 1}),
    "compact": (losses.ctc, BATCH | {"blank": 0, "topology": "compact"}),
    "flat targets": (losses.ctc, BATCH | {"targets": np.array([1, 2, 3])}),
    "asg": (losses.asg, BATCH | {"weights": WEIGHTS, "repeat_labels": np.array([0])}),
    "pieces": (
        losses.word_pieces,
        SCORED
        | {"targets": ["ab", "b"], "pieces": ["", "a", "b", "ab"], "transitions": BIGRAM}
        | {"piece_weights": np.zeros(4)},
    ),
    "mmi": (losses.lf_mmi, BATCH | {"denominator": losses.denominator_graph(COUNTS), "leak": 0.1}),
    "graph": (losses.graph_loss, SCORED | {"numerator": BIGRAM, "denominator": BIGRAM}),
    "score": (arcloom.forward_backward, SCORED | {"graph": BIGRAM, "final_weights": np.zeros(5)}),
    "path": (arcloom.viterbi_path, SCORED | {"graph": BIGRAM, "threads": 1}),
    "curvature": (lambda **given: arcloom.Curvature(BIGRAM, **given).fisher_diagonal(), SCORED),
    "otc": (
        losses.otc,
        BATCH | {"blank": 0, "bypass_cost": 1.0, "word_starts": np.ones(4), "alignment": True},
    ),
    "bypass": (
        bypass_with_others,
        BATCH | {"confidences": np.full((2, 2), 0.3), "alternatives": (0, 2, 0.1), "blank": 0},
    ),
    "bypass graph": (
        losses.bypass_graph,
        {"target": np.array([1, 2]), "confidences": np.array([0.1, 1]), "num_columns": 4},
    ),
    "wst": (
        losses.wst,
        {"logits": LOGITS, **LABELS, "blank": 0, "alignment": True, "token_bypass_cost": 1.0},
    ),
    "pruned": (
        losses.pruned_rnnt,
        {"logits": LOGITS, "ranges": np.tile(np.arange(3), (2, 5, 1)), **LABELS, "clamp": 1.0},
    ),
    "additive": (
        losses.additive_rnnt,
        {"encoder_logits": SCORES, "predictor_logits": LOGITS[:, 0], **LABELS}
        | {"blank": 0, "prune_width": 2},
    ),
    "factorized": (
        losses.factorized_rnnt,
        {"blank_logits": LOGITS[..., 0], "vocabulary_log_probs": LOGITS[:, 0], **LABELS}
        | {"acoustic_logits": SCORES, "vocabulary_weight": 0.5},
    ),
    "convolution": (
        convolve,
        {"kernels": np.array([[1], [2]]), "width": 3, "stride": 1, "padding": 1, "blank": 0}
        | {"inputs": SCORES, "lengths": LABELS["lengths"], "weights": np.zeros(10)}
        | {"output_gradient": np.ones((2, 5, 2))},
    ),
    "arcs": (
        score_arcs,
        {"sources": np.array([0, 0, 1]), "destinations": np.array([0, 1, 0])}
        | {"labels": np.array([1, 0, 2]), "costs": np.ones(3), "final_costs": np.zeros(2)}
        | {"start": 0},
    ),
    "transitions": (
        transitions,
        {"sequences": LABELS["targets"], "order": 2, "num_tokens": 4, "threshold": 1},
    ),
}
MARKS = {
    "curvature": pytest.mark.cpu_only("second derivatives"),
    "bypass graph": pytest.mark.cpu_only("reads no scores"),
    "transitions": pytest.mark.cpu_only("reads no scores"),
}
INTEGERS = [-(2**40), -5, -1, 0, 4, 6, 2**31 - 2, 2**31 - 1, 2**32 + 1]
FLOATS = [np.nan, np.inf, -np.inf, 1e308, -1e308]


def spoiled(value):
    if isinstance(value, bool | str | list | arcloom.Graph):
        return
    if isinstance(value, tuple):
        yield from ((wrong, 2, 0.1) for wrong in INTEGERS)
        yield from ((0, wrong, 0.1) for wrong in INTEGERS)
    elif isinstance(value, int | float):
        yield from [-(2**40), -5, -1, 0, 4, 6, 1.5] if isinstance(value, int) else FLOATS
    else:
        for axis in range(value.ndim):
            yield from (value.take(range(count), axis, mode="wrap") for count in (0, 1, 7))
        yield from (value[0], value[None], value.T, value[::-1], value.astype(bool), value + 0.5)
        yield from (value.astype(value.dtype.newbyteorder()), value.astype(str), value.tolist())
        for wrong in INTEGERS if value.dtype.kind == "i" else FLOATS:
            for place in (0, -1, slice(None)):
                changed = value.copy()
                changed.reshape(-1)[place] = wrong
                yield changed


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("call", "arguments"),
    [pytest.param(*case, id=name, marks=MARKS.get(name, ())) for name, case in CALLS.items()],
)
def test_spoiled_arguments(call, arguments):
    call(**arguments)
    refused, crashes = 0, {}
    for key, value in arguments.items():
        for wrong in spoiled(value):
            try:
                call(**arguments | {key: wrong})
            except ArcloomError:
                refused += 1
            except Exception as error:
                crashes[key, repr(error)[:120]] = repr(wrong)[:80]
    assert not crashes
    assert refused

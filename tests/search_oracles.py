"""Random search problems, and their answers by Pynini or by enumeration."""

import itertools
import math

import numpy as np
import pytest

import arcloom

UNPRUNED = {"beam": math.inf, "max_active": 0}


def random_graph(rng, *, ctc, columns=4, cycles=False, size=6):
    """A graph with ε arcs and negative costs. Unless `cycles`, its ε arcs only lead upward."""
    num_states = int(rng.integers(1, size + 1))
    blank = int(rng.integers(columns)) if ctc else None
    labels = [column + 1 for column in range(columns) if column != blank]
    heights = rng.normal(
        size=num_states
    )  # ε costs are at least their drop, so no cycle is negative.
    arcs = []
    for _ in range(rng.integers(num_states, 5 * num_states)):
        source, destination = rng.integers(num_states, size=2).tolist()
        word = int(rng.integers(1, 5)) if rng.random() < 0.4 else 0
        if rng.random() > 0.3:
            arcs.append((source, destination, int(rng.choice(labels)), word, rng.normal()))
        elif cycles or source < destination:
            cost = heights[source] - heights[destination] + rng.uniform(0.01, 1)
            arcs.append((source, destination, 0, word, cost))
    finals = {state: rng.normal() for state in range(num_states) if rng.random() < 0.6}
    metadata = arcloom.Metadata(implicit_ctc=ctc, blank=blank, num_columns=columns)
    return arcloom.Graph.from_arcs(arcs, finals | {num_states - 1: 0.5}, metadata=metadata)


def dense_graph(rng, num_states, degree, columns=4):
    size = num_states * degree
    labels = rng.integers(1, columns + 1, size)
    sources, destinations = np.arange(size) // degree, rng.integers(num_states, size=size)
    arcs = arcloom.Arcs(sources, destinations, labels, labels, rng.uniform(0, 3, size))
    return arcloom.Graph(arcs, np.zeros(num_states))


def random_scores(rng, frames, columns=4, sharpness=2.0):
    logits = sharpness * rng.normal(size=(frames, columns))
    return (logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).astype(np.float32)


def make_fst(arcs, finals, start=0):
    pynini = pytest.importorskip("pynini")
    fst = pynini.Fst()
    fst.add_states(max([start, *finals, *(state for arc in arcs for state in arc[:2])]) + 1)
    fst.set_start(start)
    for source, destination, read, written, cost in arcs:
        fst.add_arc(source, pynini.Arc(read, written, float(cost), destination))
    for state, cost in finals.items():
        fst.set_final(state, float(cost))
    return fst


def as_fst(graph, lm_weight=1.0, word_penalty=0.0):
    arcs = [
        (*arc[:4], lm_weight * arc[4] + word_penalty * (arc[3] > 0))
        for arc in zip(*(values.tolist() for values in graph.arcs), strict=True)
    ]
    finals = {s: lm_weight * c for s, c in enumerate(graph.final_costs) if c < math.inf}
    return make_fst(arcs, finals, graph.start)


def all_paths(fst, scores, blank=None, acoustic_scale=1.0, blank_penalty=0.0):
    """Return scores ∘ CTC (if there is a blank) ∘ `fst`."""
    arcs = [
        (frame, frame + 1, column + 1, column + 1, blank_penalty * (column == blank) - score)
        for (frame, column), score in np.ndenumerate(acoustic_scale * scores)
    ]
    paths = make_fst(arcs, {len(scores): 0})
    if blank is not None:
        columns = range(scores.shape[1])
        topology = [
            (last, new, new + 1, 0 if new in (last, blank) else new + 1, 0)
            for last, new in itertools.product(columns, columns)
        ]
        paths @= make_fst(topology, dict.fromkeys(columns, 0), blank)
    return paths @ fst


def best_path(paths):
    """Return the words and the cost of an FST's best path, or None."""
    best = pytest.importorskip("pynini").shortestpath(paths)
    if not best.num_states():
        return None
    path = best.paths()
    return [word for word in path.olabels() if word], float(path.weight())


def enumerate_paths(graph, scores):
    """Yield the labels, words and cost of every complete path of a graph with no ε cycle."""
    arcs = list(zip(*(values.tolist() for values in graph.arcs), strict=True))
    blank = graph.metadata.blank + 1 if graph.metadata.implicit_ctc else None

    def extend(state, labels, words, cost, may_take_epsilon):
        frame = len(labels)
        if frame == len(scores) and graph.final_costs[state] < math.inf:
            yield labels, words, cost + graph.final_costs[state]
        for source, destination, label, word, arc_cost in arcs:
            written = (*words, word) if word else words
            if source == state and not label and may_take_epsilon:
                yield from extend(destination, labels, written, cost + arc_cost, True)
            repeats = blank is not None and labels[-1:] == (label,)
            if source == state and label and frame < len(scores) and not repeats:
                total = cost + arc_cost - scores[frame, label - 1]
                yield from extend(destination, (*labels, label), written, total, True)
        if blank is not None and frame < len(scores):
            for label in {blank, *labels[-1:]}:
                total = cost - scores[frame, label - 1]
                yield from extend(state, (*labels, label), words, total, False)

    return extend(graph.start, (), (), 0.0, True)


def spoken(tokens, frames, confidence=8.0):
    """Return scores in which each frame favours one token, `_` being the blank."""
    logits = np.zeros((len(frames), len(tokens.texts)))
    for frame, text in enumerate(frames):
        logits[frame, tokens.blank if text == "_" else tokens.columns[text]] = confidence
    return (logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).astype(np.float32)

"""Reading the targets, confidences and alternatives that callers give the weak losses."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from arcloom.arrays import Array, as_int32, concatenated_ranges, offsets_of
from arcloom.devices import gpu, on_gpu, on_host
from arcloom.errors import ArcloomError
from arcloom.graph.batch import GraphBatch
from arcloom.graph.graph import Graph
from arcloom.graph.targets import Targets
from arcloom.graph.training_graphs import TrainingGraph
from arcloom.graph.transcripts import (
    DEFAULT_CONFIDENCE,
    MISSHAPEN_CONFIDENCES,
    check_confidence_count,
    check_confidences,
)
from arcloom.score.emissions import Emissions, as_floats, column_index

Alternative = tuple[int, int, float]  # Position, token and confidence.

_OUTSIDE = "an alternative's position lies outside its target"


class Alternatives(NamedTuple):
    """A batch's alternatives, by utterance."""

    owners: Array
    positions: Array
    tokens: Array
    confidences: Array

    def check(self, lengths: Array) -> None:
        """Refuse a position past the end of its target, given the targets' lengths."""
        if (self.positions >= lengths[self.owners]).any():
            raise ArcloomError(_OUTSIDE)


_NO_ALTERNATIVES = Alternatives._make(np.empty((4, 0), np.int64))


def compiled_targets(
    targets: Any, emissions: Emissions, blank: int | None
) -> tuple[tuple[GraphBatch, Array] | None, int]:
    """Return the graphs and their sizes if `targets` are compiled ones, and the blank's column."""
    given = [targets] if isinstance(targets, Graph) else targets
    if not (isinstance(given, Sequence) and given and isinstance(given[0], Graph)):
        return None, column_index(blank or 0, emissions.num_columns)
    compiled = [graph for graph in given if isinstance(graph, TrainingGraph)]
    if len(compiled) != len(given):
        raise ArcloomError("graphs given as targets must come from arcloom.TrainingGraphs")
    if len(given) != emissions.size:
        raise ArcloomError(f"there are {len(given)} graphs for {emissions.size} utterances")
    width = emissions.num_columns
    column = column_index((given[0].metadata.blank or 0) if blank is None else blank, width)
    for graph in given:
        if (graph.metadata.num_columns, graph.metadata.blank) != (width, column):
            raise ArcloomError(
                f"the scores have {width} columns and blank {column}, but a graph is for "
                f"{graph.metadata.num_columns} and blank {graph.metadata.blank}"
            )
    return (GraphBatch.of(given), np.array([len(graph.tokens) for graph in compiled])), column


def one_confidence(confidences: Any) -> Array | None:
    """Return the confidence of all tokens, on whichever device, unless each has its own."""
    given = DEFAULT_CONFIDENCE if confidences is None else confidences
    if not (np.isscalar(given) or getattr(given, "ndim", 1) == 0):
        return None
    value = as_floats(given, "confidences", anywhere=True)
    if not on_gpu(value):
        check_confidences(value[None])
    return value


def confidence_of_each(confidences: Any, targets: Any, lengths: Array) -> Array:
    """Return the confidence of each token, from values laid out as `targets` are.

    Only the shape of those is read. `lengths` are their numbers of tokens.
    """
    confidences, total = on_host(confidences), int(lengths.sum())
    if (value := one_confidence(confidences)) is not None:
        values = np.full(total, value)
    elif getattr(targets, "ndim", 0) == 2 and getattr(confidences, "shape", None) == targets.shape:
        values = confidences[np.arange(confidences.shape[1]) < lengths[:, None]]
    elif len(confidences) and np.ndim(confidences[0]):
        widths = np.array([len(row) for row in confidences])
        nested = len(targets) and np.ndim(targets[0])
        expected = [len(row) for row in targets] if nested else lengths
        if not (np.array_equal(widths, expected) or np.array_equal(widths, lengths)):
            raise ArcloomError(MISSHAPEN_CONFIDENCES)
        values = as_floats(np.concatenate(list(confidences)), "confidences")
        values = values[concatenated_ranges(offsets_of(widths)[:-1], lengths)]
    else:
        values = as_floats(confidences, "confidences")
        check_confidence_count(len(values), total)
    values = as_floats(values, "confidences").astype(np.float64)
    check_confidences(values)
    return values


def listed_alternatives(
    listed: Sequence[Sequence[Alternative]] | None, size: int, num_columns: int, blank: int
) -> Alternatives:
    """Read the alternatives of `size` utterances, and check all but the positions' upper bounds."""
    if listed is None:
        return _NO_ALTERNATIVES
    entries = [entry for utterance in listed for entry in utterance]
    if len(listed) != size or any(np.shape(entry) != (3,) for entry in entries):
        raise ArcloomError("alternatives must list (position, token, confidence) for each target")
    positions, others = (as_int32([entry[n] for entry in entries], "alternatives") for n in (0, 1))
    found = Targets(others, offsets_of([len(utterance) for utterance in listed]))
    found.check(num_columns, blank)
    if (positions < 0).any():
        raise ArcloomError(_OUTSIDE)
    confidences = as_floats([entry[2] for entry in entries], "confidences")
    check_confidences(confidences)
    return Alternatives(found.owners(), positions, others, confidences)


def starts_of_words(word_starts: Any, num_columns: int) -> Array | None:
    """Return whether each column starts a word, on whichever device that was given."""
    if word_starts is None:
        return None
    given = gpu().adopt(word_starts, "word_starts") if on_gpu(word_starts) else word_starts
    starts: Array = given.astype(bool) if on_gpu(given) else np.asarray(given, bool)
    if starts.shape != (num_columns,):
        raise ArcloomError(f"word_starts must have one entry a column, not {starts.shape}")
    return starts

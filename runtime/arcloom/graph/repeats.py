"""Repeated tokens, rewritten for a criterion that has no blank to put between them."""

import numpy as np
from numpy.typing import ArrayLike

from arcloom.arrays import Array, as_int32, read_only
from arcloom.devices import cpu_only
from arcloom.errors import ArcloomError
from arcloom.graph.growing import wide
from arcloom.graph.targets import Targets
from arcloom.jit import helper, kernel


def as_repeat_labels(values: ArrayLike | None, columns: int) -> Array:
    """Return the columns that mean "the last token once more", "twice more" and so on."""
    cpu_only("reading repeat_labels", values)
    labels = as_int32(() if values is None else values, "repeat_labels")
    if labels.ndim != 1 or ((labels < 0) | (labels >= columns)).any():
        raise ArcloomError(f"repeat_labels must be columns from 0 to {columns - 1}")
    return labels


def refuse_repeats(targets: Targets) -> None:
    tokens, owners = targets.tokens, targets.owners()
    repeats = (tokens[1:] == tokens[:-1]) & (owners[1:] == owners[:-1])
    if repeats.any():
        at = int(repeats.argmax())
        raise ArcloomError(
            f"target {owners[at]} repeats token {tokens[at]}, which ASG cannot spell; name columns "
            "for repeats in repeat_labels, or give repeat_labels=() to score it as it is"
        )


def without_repeats(targets: Targets, labels: Array) -> Targets:
    """Return the targets with `write_repeats` applied to each."""
    if not len(labels):
        return targets
    tokens, offsets = np.empty_like(targets.tokens), np.zeros_like(targets.offsets)
    _rewrite(targets, labels, tokens, offsets)
    return Targets(read_only(tokens[: offsets[-1]]), read_only(offsets))


@helper
def write_repeats(
    tokens: Array, first: int, end: int, labels: Array, num_labels: int, written: Array, at: int
) -> int:
    """Write each token, then a label for as many of its repeats as one can mean. Return the end."""
    while first < end:
        token, repeats, most = tokens[first], 0, min(num_labels, end - first - 1)
        while repeats < most and tokens[first + repeats + 1] == token:
            repeats += 1
        written[at] = token
        if repeats:
            at += 1
            written[at] = wide(labels[repeats - 1])
        first, at = first + repeats + 1, at + 1
    return at


@kernel
def _rewrite(targets: Targets, labels: Array, tokens: Array, offsets: Array) -> None:
    for index in range(len(offsets) - 1):
        first, end = targets.offsets[index], targets.offsets[index + 1]
        offsets[index + 1] = write_repeats(
            targets.tokens, first, end, labels, len(labels), tokens, offsets[index]
        )

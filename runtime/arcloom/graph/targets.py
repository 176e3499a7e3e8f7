"""Token sequences in flat arrays, and reading them and their lengths as callers give them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from arcloom.arrays import Array, as_int32, concatenated_ranges, offsets_of, read_only
from arcloom.devices import arrays_like, on_host
from arcloom.errors import ArcloomError
from arcloom.graph.batch import GraphBatch
from arcloom.graph.graph import Arcs
from arcloom.jit import kernel


class Targets(NamedTuple):
    """Token sequences laid end to end. A token is the column that scores it."""

    tokens: Array
    offsets: Array

    @property
    def lengths(self) -> Array:
        lengths: Array = self.offsets[1:] - self.offsets[:-1]
        return lengths

    def sequence(self, index: int) -> Array:
        """Return one of the sequences."""
        return self.tokens[self.offsets[index] : self.offsets[index + 1]]

    def owners(self) -> Array:
        """Return the sequence that each token is in."""
        return np.arange(len(self.offsets) - 1).repeat(self.lengths)

    def padded(self) -> tuple[Array, Array]:
        """Return the sequences as a matrix padded with 0, and which of its entries are tokens."""
        most = self.lengths.max(initial=0)
        return padded_rows(self.tokens, self.offsets[:-1], self.lengths, most)

    def check(self, num_columns: int, blank: int | None = None) -> None:
        """Refuse a token that is no column, or is the blank."""
        at = _first_wrong(read_only(self.tokens), num_columns, -1 if blank is None else blank)
        if at >= 0:
            token, owner = self.tokens[at], self.owners()[at]
            cause = "which is the blank" if token == blank else f"outside 0 to {num_columns - 1}"
            raise ArcloomError(
                f"target {owner} has token {token} at position {at - self.offsets[owner]}, {cause}"
            )

    def chains(self) -> GraphBatch:
        """Return an acceptor of each sequence. Arc `i` reads token `i`, as label `token + 1`."""
        size, count = len(self.offsets) - 1, len(self.tokens)
        fields, costs = np.empty((3, count), np.int32), np.zeros(2 * count + size)
        offsets = np.zeros((2, size + 1), np.int64)
        _write_chains(self.tokens, self.offsets, fields, costs[count:], offsets[1])
        for written in (fields, costs, offsets):
            written.setflags(write=False)
        arcs = Arcs(fields[0], fields[1], fields[2], fields[2], costs[:count])
        return GraphBatch(arcs, costs[count:], offsets[0, 1:], read_only(self.offsets), offsets[1])


def padded_rows(tokens: Array, firsts: Array, counts: Array, width: int) -> tuple[Array, Array]:
    """Do as `Targets.padded`, on whichever device the arrays are."""
    places = arrays_like(tokens).arange(width)
    within = places < counts[:, None]
    return np.where(within, tokens[np.where(within, firsts[:, None] + places, 0)], 0), within


@kernel
def _write_chains(
    tokens: Array, offsets: Array, fields: Array, final_costs: Array, state_offsets: Array
) -> None:
    for chain in range(len(offsets) - 1):
        for arc in range(offsets[chain], offsets[chain + 1]):
            position = arc - offsets[chain]
            fields[0, arc], fields[1, arc], fields[2, arc] = position, position + 1, tokens[arc] + 1
            final_costs[arc + chain] = np.inf
        state_offsets[chain + 1] = offsets[chain + 1] + chain + 1


@kernel
def _first_wrong(tokens: Array, num_columns: int, blank: int) -> int:
    for at, token in enumerate(tokens):
        if not 0 <= token < num_columns or token == blank:
            return at
    return -1


def as_targets(targets: Any, lengths: ArrayLike | None = None, size: int | None = None) -> Targets:
    """Read a list of sequences, a padded matrix, or all tokens end to end, for `size` utterances.

    Without `lengths`, rows are taken whole, and a flat sequence is the one target.
    """
    tokens, widths = _tokens_and_widths(on_host(targets), size)
    if tokens.ndim == 2:
        rows, width = tokens.shape
        counts = as_lengths(lengths, "target_lengths", rows, width)
        tokens = tokens[np.arange(width) < counts[:, None]]
    elif lengths is None:
        counts = np.array([tokens.size]) if widths is None else widths
    elif widths is not None:
        counts = as_lengths(lengths, "target_lengths", len(widths), widths)
        tokens = tokens[concatenated_ranges(offsets_of(widths)[:-1], counts)]
    else:
        counts = as_lengths(lengths, "target_lengths", None, 2**31 - 1)
        if counts.sum() != tokens.size:
            raise ArcloomError(
                f"target_lengths add up to {counts.sum()}, but there are {tokens.size} tokens"
            )
    if size is not None and len(counts) != size:
        raise ArcloomError(f"there are {len(counts)} targets for {size} utterances")
    return Targets(as_int32(tokens, "targets"), read_only(offsets_of(counts)))


def checked_targets(
    targets: Any, lengths: ArrayLike | None, size: int, num_columns: int, blank: int | None
) -> Targets:
    """Return `as_targets`, refusing a token that is no column, or is the blank."""
    tokens = as_targets(targets, lengths, size)
    tokens.check(num_columns, blank)
    return tokens


def _tokens_and_widths(targets: Any, size: int | None) -> tuple[Array, Array | None]:
    """Return a matrix or a flat array, and each target's width if they came as a list."""
    targets = np.asarray(targets) if hasattr(targets, "__array__") else targets
    if isinstance(targets, np.ndarray) and targets.ndim in (1, 2) and targets.dtype != object:
        return targets, None
    if not isinstance(targets, Sequence | np.ndarray) or isinstance(targets, str):
        raise ArcloomError(f"targets must be sequences of tokens, not {type(targets).__name__}")
    try:
        nested = np.ndim(targets[0]) if len(targets) else size == 0
        rows = [as_int32(row, "targets") for row in (targets if nested else [list(targets)])]
    except (IndexError, TypeError, ValueError):
        raise ArcloomError("each target must be one sequence of tokens") from None
    if any(row.ndim != 1 for row in rows):
        raise ArcloomError("each target must be one sequence of tokens")
    widths = np.array([len(row) for row in rows], np.int64) if nested else None
    return np.concatenate([np.empty(0, np.int32), *rows]), widths


def as_lengths(lengths: ArrayLike | None, name: str, size: int | None, limits: Any) -> Array:
    """Return `size` lengths as read-only int64, from 0 to `limits`: one for all, or one each.

    With no `lengths`, they are the limits.
    """
    if lengths is None:
        return read_only(np.full(size or 0, limits, np.int64))
    try:
        given = np.asarray(on_host(lengths))
    except ValueError:
        raise ArcloomError(f"{name} must be one number for each utterance") from None
    if given.dtype.kind not in "iu" and given.size:
        raise ArcloomError(f"{name} must be integers, not {given.dtype}")
    counts = read_only(given.ravel(), np.int64)
    if size is not None and len(counts) != size:
        raise ArcloomError(f"{name} has {len(counts)} entries for {size} utterances")
    wrong = counts.view(np.uint64) > limits  # Seen as unsigned, a negative one is too large too.
    if np.count_nonzero(wrong):
        at = int(wrong.argmax())
        limit = np.broadcast_to(limits, counts.shape)[at]
        raise ArcloomError(f"{name}[{at}] is {given.ravel()[at]}, outside 0 to {limit}")
    return counts

"""Targets and lengths on the GPU, checked there so that the host need not wait for them."""

import math
from typing import NamedTuple

from arcloom.cuda.dialect import (
    Float64s,
    Int64s,
    any_thread,
    block,
    num_blocks,
    num_threads,
    thread,
)
from arcloom.cuda.launch import gpu_kernel
from arcloom.jit import helper

RAGGED = -1


class Transcripts(NamedTuple):
    """Each utterance's tokens, which start at its entry of `firsts`, and its frames.

    Attributes:
        faults: Added to each loss: NaN if the utterance was not valid, and so is now empty; else 0.
    """

    tokens: Int64s
    firsts: Int64s
    counts: Int64s
    lengths: Int64s
    faults: Float64s


class Rows(NamedTuple):
    """Each utterance's part of `total` entries: `width` of them, or if `RAGGED`, up to its end."""

    ends: Int64s
    width: int
    total: int


class Limits(NamedTuple):
    """What the scores and the loss allow. The blank is -1 if there is none."""

    tokens: int
    frames: int
    columns: int
    blank: int
    repeats: bool = True


@helper
def own_row(rows: Rows) -> tuple[int, int]:
    """Return the start and width of this block's row. If the rows do not add up, that is -1."""
    if rows.width != RAGGED:
        return block() * rows.width, rows.width
    if rows.ends[num_blocks() - 1] != rows.total:
        return 0, -1
    first = rows.ends[block() - 1] if block() else 0
    return first, rows.ends[block()] - first


@helper
def positions_before(batch: Transcripts, utterance: int) -> int:
    """Return where an utterance starts in room for one more position than each has tokens."""
    before: int = batch.firsts[utterance] - batch.firsts[0] + utterance
    return before


@gpu_kernel(max_threads=128)
def check_targets(
    rows: Rows, counts: Int64s, lengths: Int64s, limits: Limits, checked: Transcripts
) -> None:
    """Fill in all of `checked` but its tokens, in a block for each utterance."""
    first, width = own_row(rows)
    count, length = counts[block()], lengths[block()]
    is_bad = not (0 <= count <= min(width, limits.tokens) and 0 <= length <= limits.frames)
    for place in range(first + thread(), 0 if is_bad else first + count, num_threads()):
        token = checked.tokens[place]
        is_bad |= token < 0 or token >= limits.columns or token == limits.blank
        is_bad |= not limits.repeats and place > first and token == checked.tokens[place - 1]
    is_bad = any_thread(is_bad)
    if thread() == 0:
        checked.firsts[block()], checked.faults[block()] = first, math.nan if is_bad else 0.0
        checked.counts[block()] = 0 if is_bad else count
        checked.lengths[block()] = 0 if is_bad else length

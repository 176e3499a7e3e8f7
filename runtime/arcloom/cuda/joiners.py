"""The two passes over a transducer's logits: summing up each cell, and writing the gradient.

A few threads share each row of logits, and each has eight loads in flight.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from arcloom.cuda.dialect import (
    Float64s,
    Reals,
    barrier,
    block,
    cuda,
    num_blocks,
    num_threads,
    thread,
)
from arcloom.cuda.launch import gpu_kernel
from arcloom.cuda.targets import Transcripts
from arcloom.cuda.transducer import (
    EACH,
    FACTOR,
    FOR_BLANK,
    FOR_LABEL,
    LOWEST_LOGIT,
    NUM_SHARES,
    SHIFT,
    Grid,
    first_position,
    has_gradient,
    is_cell,
    node_of,
)
from arcloom.cuda.vectors import add_term, log_of_sum, rounded
from arcloom.jit import helper
from arcloom.score.logmath import LOWEST
from arcloom.score.transducer_arcs import BLANK, LABEL, NON_BLANK, NUM_PLANES, TOTAL

THREADS = 256
# Which of an additive joiner's arrays a gradient is for.
PER_POSITION, PER_FRAME, PER_CELL = range(3)


class Joiner(NamedTuple):
    """A cell's logits are a row of `logits`, plus one of `per_frame` if there is that.

    Attributes:
        logits: [batch, frames, slots, columns] if `is_stored`, and else [batch, slots, columns].
        per_cell: The blank's logits, [batch, frames, `cell_width`], unless that is 0.
        lanes: How many threads share a row.
    """

    logits: Reals
    per_frame: Reals
    per_cell: Reals
    columns: int
    blank: int
    cell_width: int
    lanes: int
    is_stored: bool
    has_per_frame: bool


@helper
def _locate(grid: Grid, row: int) -> tuple[int, int, int]:
    """Return the utterance, frame and slot of one of [batch, frames, slots]."""
    line = row // grid.slots
    utterance = line // grid.frames
    return utterance, line - utterance * grid.frames, row - line * grid.slots


@helper
def _rows_of(joiner: Joiner, grid: Grid, utterance: int, frame: int, slot: int) -> tuple[int, int]:
    line = utterance * grid.frames + frame
    row = (line if joiner.is_stored else utterance) * grid.slots + slot
    return row * joiner.columns, line * joiner.columns


@helper
def _logit(joiner: Joiner, rows: tuple[int, int], column: int) -> Any:
    """Return a token's logit, and -inf for the blank or past the end."""
    logit = rounded(-math.inf, joiner.logits)
    if column < joiner.columns and column != joiner.blank:
        logit = joiner.logits[rows[0] + column]
        if joiner.has_per_frame:
            logit += joiner.per_frame[rows[1] + column]
    return logit


@helper
def _four_logits(joiner: Joiner, rows: tuple[int, int], column: int, lanes: int) -> tuple[Any, ...]:
    first, second = _logit(joiner, rows, column), _logit(joiner, rows, column + lanes)
    third = _logit(joiner, rows, column + 2 * lanes)
    return first, second, third, _logit(joiner, rows, column + 3 * lanes)


@helper
def _eight_logits(
    joiner: Joiner, rows: tuple[int, int], column: int, lanes: int
) -> tuple[Any, ...]:
    first = _four_logits(joiner, rows, column, lanes)
    return first + _four_logits(joiner, rows, column + 4 * lanes, lanes)


@helper
def _exp(value: Any, like: Reals) -> Any:
    return rounded(math.exp(value), like)


@helper
def _label(batch: Transcripts, utterance: int, position: int) -> int:
    has_label = position < batch.counts[utterance]
    return batch.tokens[batch.firsts[utterance] + position] if has_label else -1


@gpu_kernel(max_threads=THREADS)
def summarise_cells(
    joiner: Joiner, grid: Grid, batch: Transcripts, log_sums: bool, totals: bool
) -> None:
    """Fill in the planes of each cell."""
    partial_log_sums = cuda.shared.array(THREADS, np.float64)
    partial_totals = cuda.shared.array(THREADS, np.float64)
    lanes, like = min(joiner.lanes, num_threads()), joiner.logits
    groups, group = num_threads() // lanes, thread() // lanes
    num_rows = grid.size * grid.frames * grid.slots
    for first in range(block() * groups, num_rows, num_blocks() * groups):
        rows, node = _cell_at(joiner, grid, batch, first + group if group < groups else num_rows)
        column, lane = thread() - group * lanes, thread() - group * lanes
        peak, total, plain_total = rounded(LOWEST_LOGIT, like), rounded(0, like), 0.0
        while log_sums and node >= 0 and column < joiner.columns:
            logits, before = _eight_logits(joiner, rows, column, lanes), peak
            for logit in logits:
                peak = max(peak, logit)
            total *= _exp(before - peak, like)
            for logit in logits:
                total += _exp(logit - peak, like)
            column += 8 * lanes
        if totals and node >= 0:
            for column in range(lane, joiner.columns, lanes):
                plain_total += 0.0 if column == joiner.blank else _logit(joiner, rows, column)
        partial_log_sums[thread()] = log_of_sum(peak, total - rounded(1, like))
        partial_totals[thread()] = plain_total
        barrier()
        # Neighbouring threads now finish a row each, which leaves the other warps free.
        if thread() < groups:
            row = first + thread()
            rows, node = _cell_at(joiner, grid, batch, row)
            if node >= 0:
                highest, others, plain_total = LOWEST, rounded(-1, like), 0.0
                for part in range(thread() * lanes, (thread() + 1) * lanes):
                    highest, others = add_term(highest, others, partial_log_sums[part], like)
                    plain_total += partial_totals[part]
                sums = log_of_sum(highest, others), plain_total
                _write_cell(joiner, grid, batch, row, rows, node, sums)
        barrier()


@helper
def _cell_at(
    joiner: Joiner, grid: Grid, batch: Transcripts, row: int
) -> tuple[tuple[int, int], int]:
    """Return where the logits of one of [batch, frames, slots] are, and its node or else -1."""
    utterance, frame, slot = _locate(grid, row)
    node = -1
    if utterance < grid.size:
        position = first_position(grid, utterance, frame) + slot
        if is_cell(grid, batch, utterance, frame, position):
            node = node_of(grid, utterance, frame, position)
    return _rows_of(joiner, grid, utterance, frame, slot), node


@helper
def _write_cell(
    joiner: Joiner,
    grid: Grid,
    batch: Transcripts,
    row: int,
    rows: tuple[int, int],
    node: int,
    sums: tuple[float, float],
) -> None:
    utterance, frame, slot = _locate(grid, row)
    if joiner.cell_width:
        at = (utterance * grid.frames + frame) * joiner.cell_width
        blank = np.float64(joiner.per_cell[at + min(slot, joiner.cell_width - 1)])
    else:
        blank = np.float64(joiner.logits[rows[0] + joiner.blank])
        blank += joiner.per_frame[rows[1] + joiner.blank] if joiner.has_per_frame else 0.0
    label, at = (
        _label(batch, utterance, node - node_of(grid, utterance, frame, 0)),
        NUM_PLANES * node,
    )
    grid.cells[at + LABEL] = -math.inf if label < 0 else _logit(joiner, rows, label)
    grid.cells[at + BLANK], grid.cells[at + NON_BLANK] = blank, sums[0]
    grid.cells[at + TOTAL] = sums[1] + blank


@helper
def _shares_of(shares: Reals, node: int) -> tuple[Any, ...]:
    at = NUM_SHARES * node
    for_label, for_blank = shares[at + FOR_LABEL], shares[at + FOR_BLANK]
    return shares[at + SHIFT], shares[at + FACTOR], shares[at + EACH], for_label, for_blank


@helper
def _logit_gradient(
    joiner: Joiner, cell: tuple[Any, ...], label: int, column: int, logit: Any
) -> Any:
    value = cell[EACH]
    if cell[FACTOR]:
        value += cell[FACTOR] * _exp(logit - cell[SHIFT], joiner.logits)
    if column == label:
        value += cell[FOR_LABEL]
    return cell[FOR_BLANK] if column == joiner.blank else value


@gpu_kernel(max_threads=THREADS)
def write_stored_gradient(
    joiner: Joiner,
    grid: Grid,
    batch: Transcripts,
    shares: Reals,
    scales: Float64s,
    clamp: float,
    gradient: Reals,
) -> None:
    """Write the whole gradient of stored logits, each entry within ± `clamp` before scaling."""
    lanes = min(joiner.lanes, num_threads())
    groups, group = num_threads() // lanes, thread() // lanes
    num_rows = grid.size * grid.frames * grid.slots if group < groups else 0
    for row in range(block() * groups + group, num_rows, num_blocks() * groups):
        utterance, frame, slot = _locate(grid, row)
        position, column = first_position(grid, utterance, frame) + slot, thread() - group * lanes
        rows = _rows_of(joiner, grid, utterance, frame, slot)
        if not has_gradient(grid, batch, utterance, frame, position):
            while column < joiner.columns:
                gradient[rows[0] + column] = 0
                column += lanes
            continue
        cell = _shares_of(shares, node_of(grid, utterance, frame, position))
        label, limit = (
            _label(batch, utterance, position),
            rounded(clamp * scales[utterance], shares),
        )
        while column < joiner.columns:
            for logit in _eight_logits(joiner, rows, column, lanes):
                if column < joiner.columns:
                    value = _logit_gradient(joiner, cell, label, column, logit)
                    gradient[rows[0] + column] = min(max(value, -limit), limit)
                column += lanes


@gpu_kernel(max_threads=THREADS)
def write_term_gradient(
    joiner: Joiner,
    grid: Grid,
    batch: Transcripts,
    shares: Reals,
    scales: Float64s,
    clamp: float,
    term: int,
    gradient: Reals,
) -> None:
    """Write the whole gradient of one term of an additive joiner: a sum over the cells it is in."""
    height = grid.slots if term == PER_POSITION else grid.frames
    width = joiner.cell_width if term == PER_CELL else joiner.columns
    entries = grid.size * height * width
    for entry in range(block() * num_threads() + thread(), entries, num_blocks() * num_threads()):
        utterance = entry // (height * width)
        index, column = entry // width - utterance * height, entry % width
        first_frame, frames = (0, batch.lengths[utterance]) if term == PER_POSITION else (index, 1)
        first, positions = (index, 1) if term == PER_POSITION else (0, batch.counts[utterance] + 1)
        if term == PER_CELL:
            first, positions = (first, positions) if width == 1 else (column, 1)
            column = joiner.blank
        total, limit = 0.0, clamp * scales[utterance]
        is_read = term == PER_CELL or not (joiner.cell_width and column == joiner.blank)
        if is_read and has_gradient(grid, batch, utterance, first_frame, first):
            for frame in range(first_frame, first_frame + frames):
                for position in range(first, first + positions):
                    cell = _shares_of(shares, node_of(grid, utterance, frame, position))
                    logit = _logit(
                        joiner, _rows_of(joiner, grid, utterance, frame, position), column
                    )
                    label = _label(batch, utterance, position)
                    total += _logit_gradient(joiner, cell, label, column, logit)
        gradient[entry] = min(max(total, -limit), limit)

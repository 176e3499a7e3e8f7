"""Exact CTC on token sequences, read as they are, so that the host builds no graph.

Position `p` has two states: inside the `p`-th token, and in the gap after it. The backward sweep is
the forward one on the reversed tokens and frames, in a block of its own.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from arcloom.cuda.dialect import (
    Float64s,
    Reals,
    any_thread,
    atomic_add,
    barrier,
    block,
    carray,
    cuda,
    num_blocks,
    num_threads,
    thread,
)
from arcloom.cuda.launch import gpu_kernel
from arcloom.cuda.targets import Transcripts, positions_before
from arcloom.cuda.vectors import (
    SHARED_PLACES,
    SWAMPING_COST,
    exp_of_ratio,
    log_add,
    log_add_three,
    rounded,
)
from arcloom.jit import helper

LANES = 32  # Threads that share a frame's posteriors.


class Chains(NamedTuple):
    """The scores of a batch, and room to sweep it.

    Attributes:
        utterance_step: The scores from one utterance to the next; likewise `frame_step`.
        tables: For each utterance, [forward or backward, `longest` frames] of the vector after
            each. A vector has a token for each position, then a gap for each.
        vectors: Two for each block, unless they fit in shared memory.
    """

    rows: Reals
    utterance_step: int
    frame_step: int
    blank: int
    size: int
    longest: int
    costs: Float64s
    tables: Float64s
    vectors: Float64s
    backward: bool


@helper
def _reading(
    batch: Transcripts, utterance: int, reverse: int, position: int, blank: int
) -> tuple[int, bool]:
    """Return a position's column, and whether it may follow the token before with no gap."""
    first, count = batch.firsts[utterance], batch.counts[utterance]
    if position == 0 or position > count:
        return blank, False
    at = first + (count - position if reverse else position - 1)
    follows = position > 1 and batch.tokens[at] != batch.tokens[at + (1 if reverse else -1)]
    return batch.tokens[at], follows


@gpu_kernel(max_threads=1024)
def sweep_chains(chains: Chains, batch: Transcripts) -> None:
    """Score each utterance, in one block or, with `backward`, two."""
    is_paired = 1 if chains.backward else 0
    utterance, reverse = block() >> is_paired, block() & is_paired
    count, frames = batch.counts[utterance], batch.lengths[utterance]
    width = count + 1
    earlier = 2 * positions_before(batch, utterance) + reverse * width
    in_shared, fits = cuda.shared.array(0, np.float64), 4 * width <= SHARED_PLACES
    vectors = in_shared if fits else carray(chains.vectors, 0)
    before = 0 if fits else 4 * earlier
    now, kept = before + 2 * width, 2 * earlier * chains.longest
    for position in range(thread(), count + 1, num_threads()):
        vectors[before + position] = -math.inf
        vectors[before + width + position] = -math.inf if position else 0.0

    # A thread's first position is mostly its only one. Its scores are fetched a frame ahead.
    rows, step = chains.rows, -chains.frame_step if reverse else chains.frame_step
    row = utterance * chains.utterance_step + reverse * (frames - 1) * chains.frame_step
    own_column, own_follows = _reading(batch, utterance, reverse, thread(), chains.blank)
    next_blank = next_own = rounded(0, rows)
    if frames:
        next_blank, next_own = rows[row + chains.blank], rows[row + own_column]
    is_bad = False
    for frame in range(frames):
        barrier()
        of_blank, of_token, follows = next_blank, next_own, own_follows
        if frame + 1 < frames:
            next_blank, next_own = rows[row + step + chains.blank], rows[row + step + own_column]
        position = thread()
        while position <= count:
            if position != thread():
                column, follows = _reading(batch, utterance, reverse, position, chains.blank)
                of_token = rows[row + column]
            is_bad |= not of_token < np.float32(math.inf)
            in_token, from_gap, from_token = vectors[before + position], -math.inf, -math.inf
            if position:
                from_gap = vectors[before + width + position - 1]
                from_token = vectors[before + position - 1] if follows else -math.inf
            in_gap = log_add(in_token, vectors[before + width + position], rows) + of_blank
            in_token = log_add_three(in_token, from_gap, from_token, rows) + of_token
            vectors[now + position], vectors[now + width + position] = in_token, in_gap
            if is_paired:
                chains.tables[kept + position] = in_token
                chains.tables[kept + width + position] = in_gap
            position += num_threads()
        before, now, row, kept = now, before, row + step, kept + 2 * width
    is_bad = any_thread(is_bad)
    if thread() == 0 and not reverse:
        total = log_add(vectors[before + count], vectors[before + width + count], rows)
        chains.costs[utterance] = math.nan if is_bad else batch.faults[utterance] - total


@gpu_kernel(max_threads=256)
def add_chain_posteriors(
    chains: Chains, batch: Transcripts, scales: Float64s, gradient: Reals
) -> None:
    """Subtract each column's scaled posterior."""
    rows, items = chains.rows, chains.size * chains.longest * LANES
    for item in range(block() * num_threads() + thread(), items, num_blocks() * num_threads()):
        utterance, lane = item // LANES // chains.longest, item % LANES
        frame, cost = item // LANES - utterance * chains.longest, chains.costs[utterance]
        if frame >= batch.lengths[utterance] or not abs(cost) < math.inf:
            continue
        positions, total = batch.counts[utterance] + 1, 0.0
        for position in range(positions if abs(cost) > SWAMPING_COST else 0):
            _, in_token, in_gap = _posteriors(chains, batch, utterance, frame, position)
            total += in_token + in_gap
        scale, of_blank = rounded(-scales[utterance] / max(total, 1.0), rows), rounded(0, rows)
        row = utterance * chains.utterance_step + frame * chains.frame_step
        for position in range(lane, positions, LANES):
            column, in_token, in_gap = _posteriors(chains, batch, utterance, frame, position)
            of_blank += in_gap
            if in_token > 0:
                atomic_add(carray(gradient, 0), row + column, scale * in_token)
        if of_blank > 0:
            atomic_add(carray(gradient, 0), row + chains.blank, scale * of_blank)


@helper
def _posteriors(
    chains: Chains, batch: Transcripts, utterance: int, frame: int, position: int
) -> tuple[int, Any, Any]:
    """Return a position's column and its two posteriors. Both sweeps have the frame's own score."""
    rows, tables, cost = chains.rows, chains.tables, chains.costs[utterance]
    width, first = (
        batch.counts[utterance] + 1,
        4 * chains.longest * positions_before(batch, utterance),
    )
    row = utterance * chains.utterance_step + frame * chains.frame_step
    frames_left, tokens_left = batch.lengths[utterance] - frame, batch.counts[utterance] - position
    forward = first + 2 * width * frame + position
    backward = first + 2 * width * (chains.longest + frames_left - 1) + tokens_left
    column, in_token, in_gap = chains.blank, rounded(0, rows), rounded(0, rows)
    score = tables[forward + width] + tables[backward + width]
    if score > -math.inf:
        in_gap = exp_of_ratio(score - rows[row + column] + cost, rows)
    score = tables[forward] + tables[backward + 1] if position else -math.inf
    if score > -math.inf:
        column = batch.tokens[batch.firsts[utterance] + position - 1]
        in_token = exp_of_ratio(score - rows[row + column] + cost, rows)
    return column, in_token, in_gap

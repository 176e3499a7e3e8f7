"""The transducer grid: its arcs from the cells, both sweeps, and the cells' gradients.

Every array over nodes is [batch, frames + 1, positions], for the longest utterance and target.
"""

import math
from typing import NamedTuple

import numpy as np

from arcloom.cuda.dialect import (
    Float64s,
    Int64s,
    Reals,
    any_thread,
    barrier,
    block,
    carray,
    cuda,
    num_blocks,
    num_threads,
    thread,
)
from arcloom.cuda.launch import gpu_kernel
from arcloom.cuda.targets import Transcripts
from arcloom.cuda.vectors import SHARED_PLACES, exp_of_ratio, log_add, rounded
from arcloom.jit import helper
from arcloom.score.transducer_arcs import (
    BLANK,
    LABEL,
    NON_BLANK,
    NUM_PLANES,
    TOTAL,
    ArcRules,
    arc_scores,
    plane_gradients,
)

# A logit's gradient is `FACTOR × exp(logit - SHIFT) + EACH`, and the label's also has `FOR_LABEL`.
SHIFT, FACTOR, EACH, FOR_LABEL, FOR_BLANK, NUM_SHARES = range(6)
STAY, ADVANCE = range(2)
LOWEST_LOGIT = float(np.finfo(np.float32).min)


class Grid(NamedTuple):
    """A batch's grids.

    Attributes:
        skew: 1 if advancing keeps the frame, and 0 if it reads one.
        ranges: If `is_pruned`, the position of each of a frame's `slots`, for `frames` frames.
        cells: [nodes, planes].
        arcs: [nodes, stay or advance].
        scores: [forward or backward, nodes].
    """

    size: int
    frames: int
    positions: int
    slots: int
    skew: int
    is_constrained: bool
    is_pruned: bool
    delay_penalty: float
    ranges: Int64s
    cells: Float64s
    arcs: Float64s
    scores: Float64s
    losses: Float64s


@helper
def node_of(grid: Grid, utterance: int, frame: int, position: int) -> int:
    return (utterance * (grid.frames + 1) + frame) * grid.positions + position


@helper
def first_position(grid: Grid, utterance: int, frame: int) -> int:
    if not grid.is_pruned:
        return 0
    first: int = grid.ranges[(utterance * grid.frames + frame) * grid.slots]
    return first


@helper
def is_cell(grid: Grid, batch: Transcripts, utterance: int, frame: int, position: int) -> bool:
    """Tell whether a node has a frame left to read, and logits for it."""
    if frame >= batch.lengths[utterance] or not 0 <= position <= batch.counts[utterance]:
        return False
    return 0 <= position - first_position(grid, utterance, frame) < grid.slots


@helper
def _place_of(grid: Grid, node: int) -> tuple[int, int, int]:
    line = node // grid.positions
    utterance = line // (grid.frames + 1)
    return utterance, line - utterance * (grid.frames + 1), node - line * grid.positions


@helper
def _planes(grid: Grid, node: int) -> tuple[float, float, float, float]:
    cells, at = grid.cells, NUM_PLANES * node
    return cells[at + BLANK], cells[at + LABEL], cells[at + NON_BLANK], cells[at + TOTAL]


@gpu_kernel(max_threads=256)
def score_arcs(grid: Grid, batch: Transcripts, rules: ArcRules) -> None:
    """Score the arcs that leave each node. A range that is not consecutive makes them NaN."""
    nodes = node_of(grid, grid.size, 0, 0)
    for node in range(block() * num_threads() + thread(), nodes, num_blocks() * num_threads()):
        utterance, frame, position = _place_of(grid, node)
        stay = advance = -math.inf
        if is_cell(grid, batch, utterance, frame, position):
            blank, label, non_blank, total = _planes(grid, node)
            stay, advance = arc_scores(blank, label, non_blank, total, rules)
            advance += grid.delay_penalty * ((batch.lengths[utterance] - 1) / 2 - frame)
            if position == batch.counts[utterance]:
                advance = -math.inf
            elif grid.is_constrained:
                next_stay = -math.inf
                if is_cell(grid, batch, utterance, frame, position + 1):
                    blank, label, non_blank, total = _planes(grid, node + 1)
                    next_stay = arc_scores(blank, label, non_blank, total, rules)[STAY]
                advance += next_stay
        if grid.is_pruned and position == 0 and frame < batch.lengths[utterance]:
            at = (utterance * grid.frames + frame) * grid.slots
            first = grid.ranges[at]
            for slot in range(grid.slots):
                if not 0 <= first < 2**31 or grid.ranges[at + slot] != first + slot:
                    stay = math.nan
        grid.arcs[2 * node + STAY], grid.arcs[2 * node + ADVANCE] = stay, advance


@helper
def _arrival(
    grid: Grid, sizes: tuple[int, int, int], reverse: int, step: int, lane: int
) -> tuple[int, float, float]:
    """Return a sweep's node at a step and lane, or -1, and the two arcs by which it gets there."""
    utterance, frames, count = sizes
    rank = step - grid.skew * lane
    node, stay, advance = -1, -math.inf, -math.inf
    if 0 <= rank <= frames and lane <= count:
        if reverse:
            node = node_of(grid, utterance, frames - rank, count - lane)
            stay, advance = grid.arcs[2 * node + STAY], grid.arcs[2 * node + ADVANCE]
        else:
            node = node_of(grid, utterance, rank, lane)
            if rank:
                stay = grid.arcs[2 * (node - grid.positions) + STAY]
            if lane and rank + grid.skew:
                advance = grid.arcs[2 * (node - 1 - (1 - grid.skew) * grid.positions) + ADVANCE]
    return node, stay, advance


@gpu_kernel(max_threads=1024)
def sweep_grid(grid: Grid, batch: Transcripts, spare: Float64s, like: Reals) -> None:
    """Score the nodes, in a block for each utterance, then as many more for any backward sweeps.

    Nodes equally many arcs from the start do not depend on each other, and so make one step.
    """
    reverse = 1 if block() >= grid.size else 0
    utterance = block() - reverse * grid.size
    frames, count = batch.lengths[utterance], batch.counts[utterance]
    in_shared, fits = cuda.shared.array(0, np.float64), 2 * grid.positions <= SHARED_PLACES
    vectors = in_shared if fits else carray(spare, 0)
    now = 0 if fits else 2 * grid.positions * block()
    before, kept = now + grid.positions, reverse * node_of(grid, grid.size, 0, 0)
    # A thread's first lane is mostly its only one. Its arcs are fetched a step ahead.
    sizes, is_bad = (utterance, frames, count), False
    upcoming = _arrival(grid, sizes, reverse, 0, thread())
    for step in range(frames + grid.skew * count + 1):
        node, stay, advance = upcoming
        upcoming, lane = _arrival(grid, sizes, reverse, step + 1, thread()), thread()
        while lane <= count:
            if lane != thread():
                node, stay, advance = _arrival(grid, sizes, reverse, step, lane)
            is_bad |= not (stay < math.inf and advance < math.inf)
            score = -math.inf if lane else 0.0
            if step:
                advance += vectors[before + lane - 1] if lane else -math.inf
                score = log_add(stay + vectors[before + lane], advance, like)
            vectors[now + lane] = score
            if node >= 0:
                grid.scores[kept + node] = score
            lane += num_threads()
        before, now = now, before
        barrier()
    is_bad = any_thread(is_bad)
    if thread() == 0 and not reverse:
        loss = batch.faults[utterance] - vectors[before + count]
        grid.losses[utterance] = math.nan if is_bad else loss


@helper
def _posterior(grid: Grid, utterance: int, node: int, arc: int) -> float:
    """Return the probability of an arc that leaves a node."""
    score = grid.arcs[2 * node + arc]
    if score == -math.inf:
        return 0.0
    jump = grid.positions if arc == STAY else 1 + (1 - grid.skew) * grid.positions
    score += grid.scores[node] + grid.scores[node_of(grid, grid.size, 0, 0) + node + jump]
    probability: float = exp_of_ratio(score + grid.losses[utterance], grid.scores)
    return probability


@gpu_kernel(max_threads=256)
def share_out(
    grid: Grid,
    batch: Transcripts,
    rules: ArcRules,
    scales: Float64s,
    fastemit: float,
    shares: Reals,
) -> None:
    """Fill in [nodes, shares] for the cells of each utterance that has a finite loss."""
    nodes = node_of(grid, grid.size, 0, 0)
    for node in range(block() * num_threads() + thread(), nodes, num_blocks() * num_threads()):
        utterance, frame, position = _place_of(grid, node)
        if not has_gradient(grid, batch, utterance, frame, position):
            continue
        stay, scale = _posterior(grid, utterance, node, STAY), scales[utterance]
        advance = (1 + fastemit) * _posterior(grid, utterance, node, ADVANCE)
        if grid.is_constrained and position:
            stay += (1 + fastemit) * _posterior(grid, utterance, node - 1, ADVANCE)
        blank, label, non_blank, total = _planes(grid, node)
        found = plane_gradients(
            blank, label, non_blank, total, rules, scale * stay, scale * advance
        )
        at, shift = NUM_SHARES * node, rounded(max(non_blank, LOWEST_LOGIT), shares)
        # The second factor makes up for rounding the shift.
        factor = found[NON_BLANK] * (1 + (shift - non_blank)) if found[NON_BLANK] else 0.0
        shares[at + SHIFT], shares[at + FACTOR], shares[at + EACH] = shift, factor, found[TOTAL]
        shares[at + FOR_LABEL], shares[at + FOR_BLANK] = found[LABEL], found[BLANK] + found[TOTAL]


@helper
def has_gradient(grid: Grid, batch: Transcripts, utterance: int, frame: int, position: int) -> bool:
    is_finite = abs(grid.losses[utterance]) < math.inf
    return is_finite and is_cell(grid, batch, utterance, frame, position)


@gpu_kernel(max_threads=256)
def choose_windows(grid: Grid, batch: Transcripts, width: int, starts: Int64s) -> None:
    """Do as `window_starts` into zeros, [batch, frames], in a block for each utterance."""
    utterance, first = block(), block() * grid.frames
    frames, last = batch.lengths[utterance], batch.counts[utterance] + 1 - width
    if last <= 0 or not abs(grid.losses[utterance]) < math.inf:
        return
    for frame in range(thread(), grid.frames, num_threads()):
        node, gain, most = node_of(grid, utterance, frame, 0), 0.0, 0.0
        starts[first + frame] = 0 if frame + 1 < frames else last
        for left in range(last if frame + 1 < frames else 0):
            gain += _posterior(grid, utterance, node + left + width, STAY)
            gain -= _posterior(grid, utterance, node + left, STAY)
            held = gain - _posterior(grid, utterance, node + left, ADVANCE)
            if held > most:
                most, starts[first + frame] = held, left + 1
    barrier()
    if thread() == 0:
        least_start, least_lag = last, 2**62
        for frame in range(frames - 1, -1, -1):
            steepest = frame * (width - 1 if grid.skew else 1)
            least_start = min(least_start, starts[first + frame])
            least_lag = min(least_lag, steepest - least_start)
            starts[first + frame] = steepest - max(least_lag, 0)

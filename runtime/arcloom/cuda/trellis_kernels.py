"""A graph against emissions: the forward and backward sweeps, then the posteriors from both.

The backward sweep is the forward one on the reversed graph, in a block of its own. Position `t` is
the time before frame `t`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from arcloom.cuda.dialect import (
    Float64s,
    Int32s,
    Int64s,
    Reals,
    any_thread,
    atomic_add,
    barrier,
    block,
    carray,
    cuda,
    num_threads,
    thread,
)
from arcloom.cuda.launch import gpu_kernel
from arcloom.cuda.vectors import (
    SHARED_PLACES,
    SWAMPING_COST,
    add_term,
    exp_of_ratio,
    log_of_sum,
    rounded,
)
from arcloom.graph.growing import wide
from arcloom.jit import helper
from arcloom.score.logmath import LOWEST

# A job's fields: where it starts in the rows, the most frames that it may have, and its place in
# the counts, tables, vectors and paths.
GRAPH, FIRST_ROW, LONGEST, ARCS_AT, STATES_AT, TABLE_AT, VECTORS_AT, PATH_AT, JOB_SIZE = range(9)
# A graph's fields. The tables keep the scores of its first states. Its vectors' width is the places
# in them: the states, and then parts of sums.
START, FIRST_ARC, NUM_ARCS, FIRST_STATE, NUM_STATES, NUM_KEPT, WIDTH, SHAPE_SIZE = range(8)
# A sum's fields. Its terms lie a stride apart, so that neighbouring threads read neighbours.
RESULT, FIRST_TERM, STRIDE, NUM_TERMS, SUM_SIZE = range(5)


class Graphs(NamedTuple):
    """A `GraphBatch`, which may have gaps between its graphs. A column is -1 for ε.

    Attributes:
        by_state: All arcs into a kept state read one column, and so posteriors are the states'.
            Otherwise they are the arcs', and every state must be kept.
    """

    sources: Int32s
    destinations: Int32s
    columns: Int32s
    costs: Float64s
    final_costs: Float64s
    shapes: Int64s
    by_state: bool


class Sums(NamedTuple):
    """Arcs as the terms of short sums, in levels whose sums do not depend on each other.

    Attributes:
        levels: Where each graph's levels start and end. The first of them reads a frame.
        first_sums: Where each level's sums start.
        operands: The place that each term reads.
        others: For a sweep, each term's column; for posteriors, its destination.
        arcs: Each term's arc in the batch, or -1 if it passes on a part of a longer sum.
        scores: Minus its cost.
    """

    levels: Int32s
    first_sums: Int32s
    sums: Int32s
    operands: Int32s
    others: Int32s
    arcs: Int32s
    scores: Reals


class Work(NamedTuple):
    """Pairs of a graph and some frames.

    Attributes:
        lengths: Each job's frames. If that is not from 0 to its `LONGEST`, its cost is NaN.
        tables: For each job, [forward or backward, positions, kept]. In the tropical semiring,
            [positions, width] of the best arc into each place.
        vectors: Two for each block, unless they fit in shared memory.
    """

    rows: Reals
    num_columns: int
    frame_step: int
    jobs: Int64s
    lengths: Int64s
    scales: Float64s
    costs: Float64s
    tables: Float64s
    vectors: Float64s
    tropical: bool
    backward: bool


class Outputs(NamedTuple):
    """What is added to, if it is wanted. A path is written downward from its job's `PATH_AT`."""

    gradient: Reals
    arc_counts: Float64s
    final_counts: Float64s
    path_arcs: Int32s
    path_starts: Int64s
    has_gradient: bool
    has_counts: bool
    has_paths: bool


@helper
def write_shape(
    graphs: Graphs, start: int, first_arc: int, arcs: int, first_state: int, states: int, kept: int
) -> None:
    """Describe the graph that this block has built."""
    shapes, at = graphs.shapes, SHAPE_SIZE * block()
    shapes[at + START], shapes[at + FIRST_ARC], shapes[at + NUM_ARCS] = start, first_arc, arcs
    shapes[at + FIRST_STATE], shapes[at + NUM_STATES] = first_state, states
    shapes[at + NUM_KEPT], shapes[at + WIDTH] = kept, states


@helper
def _describe(work: Work, job: int) -> tuple[int, int, int]:
    """Return a job's graph, frames and table."""
    at = JOB_SIZE * job
    return work.jobs[at + GRAPH], work.lengths[job], work.jobs[at + TABLE_AT]


@helper
def shape_of(graphs: Graphs, graph: int, field: int) -> int:
    value: int = graphs.shapes[SHAPE_SIZE * graph + field]
    return value


@helper
def _row(work: Work, job: int, frame: int) -> int:
    first_row: int = work.jobs[JOB_SIZE * job + FIRST_ROW]
    return (first_row + frame * work.frame_step) * work.num_columns


@gpu_kernel(max_threads=1024)
def sweep_trellis(graphs: Graphs, sums: Sums, work: Work, outputs: Outputs, size: int) -> None:
    """Score each job, in one block or two. `sums` has `size` graphs, then their reverses."""
    is_paired = 1 if work.backward and not work.tropical else 0
    job, reverse = block() >> is_paired, block() & is_paired
    graph, frames, table = _describe(work, job)
    if not 0 <= frames <= work.jobs[JOB_SIZE * job + LONGEST]:
        if thread() == 0 and not reverse:
            work.costs[job] = math.nan
        return
    first_state, states = shape_of(graphs, graph, FIRST_STATE), shape_of(graphs, graph, NUM_STATES)
    num_kept, width = shape_of(graphs, graph, NUM_KEPT), shape_of(graphs, graph, WIDTH)
    in_shared, fits = cuda.shared.array(0, np.float64), 2 * width <= SHARED_PLACES
    vectors = in_shared if fits else carray(work.vectors, 0)
    now = 0 if fits else work.jobs[JOB_SIZE * job + VECTORS_AT] + 2 * width * reverse
    before = now + width
    for place in range(thread(), width, num_threads()):
        score = 0.0 if place == shape_of(graphs, graph, START) else -math.inf
        if reverse:
            score = -graphs.final_costs[first_state + place] if place < states else -math.inf
        vectors[now + place] = score
        if work.tropical and work.backward:
            work.tables[table + place] = -1
    first_level = sums.levels[2 * (reverse * size + graph)]
    last_level, is_bad = sums.levels[2 * (reverse * size + graph) + 1], False
    for step in range(frames + 1):
        position = frames - step if reverse else step
        row = _row(work, job, position - 1 + reverse)
        for level in range(first_level + (0 if step else 1), last_level):
            barrier()
            places = before, now, row, table + position * width
            is_bad |= _add_level(sums, work, vectors, level, level == first_level, places)
        barrier()
        kept, place = table + (reverse * (frames + 1) + position) * num_kept, thread()
        while place < width:
            if is_paired and place < num_kept:
                work.tables[kept + place] = vectors[now + place]
            vectors[before + place] = -math.inf
            place += num_threads()
        before, now = now, before
    if reverse:
        return

    is_bad = any_thread(is_bad)
    total, state = _finish(graphs, work, vectors, before, now, first_state, states)
    if thread() == 0:
        is_bad |= not total < math.inf
        work.costs[job] = math.nan if is_bad else 0.0 - total
        if work.tropical and work.backward and total > -math.inf and not is_bad:
            _trace(graphs, work, outputs, job, state)


@helper
def _add_level(
    sums: Sums, work: Work, vectors: Any, level: int, reads: bool, places: tuple[int, int, int, int]
) -> bool:
    """Add a level's sums to the current vector. Returns whether it read NaN or +inf."""
    before, now, row, choices = places
    operands, is_bad = before if reads else now, False
    index, end = sums.first_sums[level] + thread(), sums.first_sums[level + 1]
    while index < end:
        at = SUM_SIZE * index
        result, stride = sums.sums[at + RESULT], sums.sums[at + STRIDE]
        term = wide(sums.sums[at + FIRST_TERM])
        peak, others, best = vectors[now + result], rounded(0, work.rows), -1
        if peak == -math.inf and not work.tropical:
            peak, others = LOWEST, rounded(-1, work.rows)
        for _ in range(sums.sums[at + NUM_TERMS]):
            score = vectors[operands + sums.operands[term]] + np.float64(sums.scores[term])
            if reads:
                score += work.rows[row + sums.others[term]]
            is_bad |= not score < math.inf
            if not work.tropical:
                peak, others = add_term(peak, others, score, work.rows)
            elif score > peak:
                peak, best = score, term
            term += stride
        vectors[now + result] = peak if work.tropical else log_of_sum(peak, others)
        if best >= 0 and work.backward:
            arc = np.float64(sums.arcs[best])
            work.tables[choices + result] = (
                arc if arc >= 0 else work.tables[choices + sums.operands[best]]
            )
        index += num_threads()
    return is_bad


@helper
def _finish(
    graphs: Graphs, work: Work, vectors: Any, last: int, spare: int, first_state: int, states: int
) -> tuple[float, int]:
    """Return to the first thread the total score, and the best state to end in if tropical."""
    parts = min(num_threads(), states)
    if thread() < parts:
        peak, others, best = LOWEST, rounded(-1, work.rows), thread()
        for state in range(thread(), states, num_threads()):
            score = vectors[last + state] - graphs.final_costs[first_state + state]
            best = state if score > peak else best
            peak, others = add_term(peak, others, score, work.rows)
        vectors[spare + thread()] = np.float64(best) if work.tropical else log_of_sum(peak, others)
    barrier()
    peak, others, best = LOWEST, rounded(-1, work.rows), states
    for part in range(parts if thread() == 0 else 0):
        score = vectors[spare + part]
        if work.tropical:
            state = int(score)
            score = vectors[last + state] - graphs.final_costs[first_state + state]
            best = state if score > peak or (score == peak and state < best) else best
        peak, others = add_term(peak, others, score, work.rows)
    return (peak if work.tropical and others > -1 else log_of_sum(peak, others)), best


@helper
def _trace(graphs: Graphs, work: Work, outputs: Outputs, job: int, state: int) -> None:
    graph, position, table = _describe(work, job)
    at, scale = JOB_SIZE * job, work.scales[job]
    place, first_arc = work.jobs[at + PATH_AT], shape_of(graphs, graph, FIRST_ARC)
    if outputs.has_counts:
        atomic_add(carray(outputs.final_counts, 0), work.jobs[at + STATES_AT] + state, scale)
    while True:
        arc = int(work.tables[table + position * shape_of(graphs, graph, WIDTH) + state])
        if arc < 0:
            break
        if outputs.has_counts:
            counted = work.jobs[at + ARCS_AT] + arc - first_arc
            atomic_add(carray(outputs.arc_counts, 0), counted, scale)
        if outputs.has_paths:
            place -= 1
            outputs.path_arcs[place] = arc - first_arc
        if graphs.columns[arc] >= 0:
            position -= 1
            if outputs.has_gradient:
                cell = _row(work, job, position) + graphs.columns[arc]
                atomic_add(carray(outputs.gradient, 0), cell, rounded(-scale, work.rows))
        state = wide(graphs.sources[arc])
    if outputs.has_paths:
        outputs.path_starts[job] = place


@gpu_kernel(max_threads=256)
def add_posteriors(graphs: Graphs, sums: Sums, work: Work, gradient: Reals, longest: int) -> None:
    """Subtract each column's scaled posterior, in a block for each job and frame."""
    job = block() // longest
    frame = block() - job * longest
    graph, frames, table = _describe(work, job)
    cost, scale, states = work.costs[job], work.scales[job], shape_of(graphs, graph, NUM_KEPT)
    if frame >= frames or not abs(cost) < math.inf or scale == 0:
        return
    in_shared, vectors = cuda.shared.array(0, np.float64), carray(work.tables, 0)
    forward = table + (frame + 1 if graphs.by_state else frame) * states
    backward = table + (frames + frame + 2) * states
    spare = 2 * states if 2 * states <= SHARED_PLACES else 0
    if spare:
        for state in range(thread(), states, num_threads()):
            in_shared[state] = work.tables[forward + state]
            in_shared[states + state] = work.tables[backward + state]
        vectors, forward, backward = in_shared, 0, states
    if thread() == 0:
        in_shared[spare] = 0.0
    row, level = _row(work, job, frame), sums.levels[2 * graph]
    for visit in range(0 if abs(cost) > SWAMPING_COST else 1, 2):
        barrier()
        factor = -scale / max(in_shared[spare], 1.0) if visit else 1.0
        end = sums.first_sums[level + 1]
        for index in range(sums.first_sums[level] + thread(), end, num_threads()):
            at = SUM_SIZE * index
            cell, term = row + sums.sums[at + RESULT], wide(sums.sums[at + FIRST_TERM])
            common = cost if graphs.by_state else cost + work.rows[cell]
            total = rounded(0, work.rows)
            for _ in range(sums.sums[at + NUM_TERMS]):
                score = vectors[forward + sums.operands[term]] + sums.scores[term] + common
                total += exp_of_ratio(score + vectors[backward + sums.others[term]], work.rows)
                term += sums.sums[at + STRIDE]
            if not visit:
                atomic_add(in_shared, spare, np.float64(total))
            elif total > 0:
                atomic_add(carray(gradient, 0), cell, rounded(factor * total, work.rows))


@gpu_kernel(max_threads=128)
def count_arcs(graphs: Graphs, work: Work, outputs: Outputs, blocks_per_job: int) -> None:
    """Add how often each job is expected to take each arc, and to end in each state."""
    job = block() // blocks_per_job
    graph, frames, table = _describe(work, job)
    first_state, states = shape_of(graphs, graph, FIRST_STATE), shape_of(graphs, graph, NUM_STATES)
    cost, scale, at = work.costs[job], work.scales[job], JOB_SIZE * job
    if not abs(cost) < math.inf or scale == 0:
        return
    first = (block() - job * blocks_per_job) * num_threads() + thread()
    stride, first_arc = blocks_per_job * num_threads(), shape_of(graphs, graph, FIRST_ARC)
    for state in range(first, states, stride):
        score = (
            work.tables[table + frames * states + state] - graphs.final_costs[first_state + state]
        )
        count = scale * exp_of_ratio(score + cost, work.rows)
        atomic_add(carray(outputs.final_counts, 0), work.jobs[at + STATES_AT] + state, count)
    for arc in range(first_arc + first, first_arc + shape_of(graphs, graph, NUM_ARCS), stride):
        column, count = graphs.columns[arc], 0.0
        reads = 1 if column >= 0 else 0
        forward = table + graphs.sources[arc]
        backward = table + (frames + 1 + reads) * states + graphs.destinations[arc]
        # The sweeps took the cost in the scores' precision.
        common = cost - rounded(graphs.costs[arc], work.rows)
        for position in range(frames + 1 - reads):
            score = work.tables[forward + position * states] + common
            score += work.tables[backward + position * states]
            if reads:
                score += work.rows[_row(work, job, position) + column]
            count += exp_of_ratio(score, work.rows)
        counted = work.jobs[at + ARCS_AT] + arc - first_arc
        atomic_add(carray(outputs.arc_counts, 0), counted, scale * count)

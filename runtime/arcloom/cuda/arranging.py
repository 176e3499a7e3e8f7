"""Arranges graphs that were built on the GPU as `Sums`, as `trellis_layout` does the host's.

Their states have few arcs each, so no sweep's sum is cut into parts. Arcs of infinite cost are
left out.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from arcloom.cuda.dialect import (
    Int32s,
    Int64s,
    any_thread,
    atomic_add,
    atomic_exchange,
    atomic_min,
    barrier,
    block,
    carray,
    cuda,
    num_threads,
    thread,
)
from arcloom.cuda.launch import gpu_kernel
from arcloom.cuda.trellis_kernels import (
    ARCS_AT,
    FIRST_ARC,
    FIRST_ROW,
    FIRST_STATE,
    FIRST_TERM,
    GRAPH,
    JOB_SIZE,
    LONGEST,
    NUM_ARCS,
    NUM_STATES,
    NUM_TERMS,
    RESULT,
    STATES_AT,
    STRIDE,
    SUM_SIZE,
    TABLE_AT,
    VECTORS_AT,
    Graphs,
    Sums,
    shape_of,
)
from arcloom.cuda.trellis_layout import MOST_TERMS
from arcloom.graph.growing import wide
from arcloom.jit import helper

FORWARD, BACKWARD, POSTERIORS, NUM_PARTS = range(4)
SCRATCH_PER_STATE = 3  # In each part. After all that, the posteriors need a cell for each column.
SPARE_LEVELS = 2  # A graph has at most so many more entries of `first_sums` than states.
_TERMS, _SUMS, _DEEPEST, _NUM_COUNTERS = range(4)


class Extent(NamedTuple):
    """The room of all `size` graphs, and the frames that they read.

    Attributes:
        positions: Each has room for `states`, of which `kept` have their scores kept, and so on.
        utterance_step: The rows from one utterance's first frame to the next one's.
    """

    size: int
    positions: int
    states: int
    kept: int
    arcs: int
    sums: int
    first_row: int
    utterance_step: int
    longest: int
    columns: int


class _Own(NamedTuple):
    """A block's graph, and its part of the room for terms, sums, levels and scratch."""

    counters: Any
    first_arc: int
    end_arc: int
    states: int
    first_term: int
    first_sum: int
    first_level: int
    first_cell: int


@gpu_kernel(max_threads=256)
def arrange_graphs(
    graphs: Graphs, extent: Extent, sums: Sums, scratch: Int32s, jobs: Int64s
) -> None:
    """Write a job for each graph, and in a block each, its sums of one or of all parts."""
    part = block() // extent.size
    graph = block() - part * extent.size
    first_arc, first_state = (
        shape_of(graphs, graph, FIRST_ARC),
        shape_of(graphs, graph, FIRST_STATE),
    )
    position = part * extent.positions + first_state // extent.states
    own = _Own(
        cuda.shared.array(_NUM_COUNTERS, np.int32),
        first_arc,
        first_arc + shape_of(graphs, graph, NUM_ARCS),
        shape_of(graphs, graph, NUM_STATES),
        position * extent.arcs,
        position * extent.sums,
        position * extent.states + SPARE_LEVELS * block(),
        position * extent.states * SCRATCH_PER_STATE,
    )
    for cell in range(thread(), SCRATCH_PER_STATE * own.states, num_threads()):
        scratch[own.first_cell + cell] = 0
    for level in range(thread(), own.states + SPARE_LEVELS, num_threads()):
        sums.first_sums[own.first_level + level] = 0
    if thread() == 0:
        own.counters[_TERMS] = own.counters[_SUMS] = own.counters[_DEEPEST] = 0
        if part == FORWARD:
            _write_job(extent, graph, first_arc, first_state, jobs)
    barrier()
    if part == POSTERIORS:
        cells = NUM_PARTS * extent.positions * extent.states * SCRATCH_PER_STATE
        _list_posteriors(graphs, own, sums, scratch, cells + graph * extent.columns, extent.columns)
    else:
        operands = graphs.sources if part == FORWARD else graphs.destinations
        results = graphs.destinations if part == FORWARD else graphs.sources
        _find_depths(graphs, operands, results, own, scratch)
        _list_sweep(graphs, operands, results, own, sums, scratch)


@helper
def _write_job(extent: Extent, graph: int, first_arc: int, first_state: int, jobs: Int64s) -> None:
    at, kept = JOB_SIZE * graph, first_state // extent.states * extent.kept
    jobs[at + GRAPH], jobs[at + LONGEST] = graph, extent.longest
    jobs[at + FIRST_ROW] = extent.first_row + graph * extent.utterance_step
    jobs[at + ARCS_AT], jobs[at + STATES_AT] = first_arc, first_state
    jobs[at + TABLE_AT], jobs[at + VECTORS_AT] = 2 * (extent.longest + 1) * kept, 4 * first_state


@helper
def _add(values: Int32s, index: int, amount: int) -> int:
    return wide(atomic_add(carray(values, 0), index, np.int32(amount)))


@helper
def _write_sum(sums: Sums, index: int, result: int, first_term: int, num_terms: int) -> None:
    at = SUM_SIZE * index
    sums.sums[at + RESULT], sums.sums[at + FIRST_TERM] = result, first_term
    sums.sums[at + STRIDE], sums.sums[at + NUM_TERMS] = 1, num_terms


@helper
def _find_depths(
    graphs: Graphs, operands: Int32s, results: Int32s, own: _Own, scratch: Int32s
) -> None:
    """Leave minus the most ε arcs on a path to each state in its first cell. A cycle ends too."""
    changed = True
    while changed:
        changed = False
        for arc in range(own.first_arc + thread(), own.end_arc, num_threads()):
            if graphs.columns[arc] < 0 and graphs.costs[arc] != math.inf:
                before = _add(scratch, own.first_cell + operands[arc], 0)
                depth = np.int32(max(before - 1, -own.states))
                if atomic_min(carray(scratch, 0), own.first_cell + results[arc], depth) > depth:
                    atomic_min(own.counters, _DEEPEST, depth)
                    changed = True
        changed = any_thread(changed)


@helper
def _list_sweep(
    graphs: Graphs, operands: Int32s, results: Int32s, own: _Own, sums: Sums, scratch: Int32s
) -> None:
    """Sort by counting. A state has a sum of the arcs that read, and then one of its ε arcs."""
    cells, levels = own.first_cell + own.states, 1 - own.counters[_DEEPEST]
    for arc in range(own.first_arc + thread(), own.end_arc, num_threads()):
        if graphs.costs[arc] != math.inf:
            _add(scratch, cells + 2 * results[arc] + (graphs.columns[arc] < 0), 1)
    barrier()
    for cell in range(thread(), 2 * own.states, num_threads()):
        if scratch[cells + cell]:
            _add(sums.first_sums, _level_of(own, scratch, cell), 1)
    barrier()
    if thread() == 0:
        sums.levels[2 * block()] = own.first_level
        sums.levels[2 * block() + 1] = own.first_level + levels
        end = own.first_sum
        for level in range(own.first_level, own.first_level + levels + 1):
            end += sums.first_sums[level]
            sums.first_sums[level] = end
    barrier()
    for cell in range(thread(), 2 * own.states, num_threads()):
        count = scratch[cells + cell]
        if count:
            first = own.first_term + atomic_add(own.counters, _TERMS, count)
            index = _add(sums.first_sums, _level_of(own, scratch, cell), -1) - 1
            _write_sum(sums, index, cell >> 1, first, wide(count))
            scratch[cells + cell] = first
    barrier()
    for arc in range(own.first_arc + thread(), own.end_arc, num_threads()):
        if graphs.costs[arc] != math.inf:
            term = _add(scratch, cells + 2 * results[arc] + (graphs.columns[arc] < 0), 1)
            sums.operands[term], sums.others[term] = operands[arc], graphs.columns[arc]
            sums.scores[term] = -graphs.costs[arc]


@helper
def _level_of(own: _Own, scratch: Int32s, cell: int) -> int:
    level: int = own.first_level - (scratch[own.first_cell + (cell >> 1)] if cell & 1 else 0)
    return level


@helper
def _list_posteriors(
    graphs: Graphs, own: _Own, sums: Sums, scratch: Int32s, cells: int, columns: int
) -> None:
    """Sort by counting, into short sums for each column, given a cell of scratch for each."""
    for column in range(thread(), columns, num_threads()):
        scratch[cells + column] = 0
    barrier()
    for arc in range(own.first_arc + thread(), own.end_arc, num_threads()):
        if _has_posterior(graphs, own, scratch, arc, 1):
            _add(scratch, cells + graphs.columns[arc], 1)
    barrier()
    for column in range(thread(), columns, num_threads()):
        count = scratch[cells + column]
        if count:
            first = own.first_term + atomic_add(own.counters, _TERMS, count)
            for term in range(first, first + count, MOST_TERMS):
                index = own.first_sum + atomic_add(own.counters, _SUMS, np.int32(1))
                _write_sum(sums, index, column, term, min(MOST_TERMS, first + count - term))
            scratch[cells + column] = first
    barrier()
    for arc in range(own.first_arc + thread(), own.end_arc, num_threads()):
        if _has_posterior(graphs, own, scratch, arc, 2):
            term, state = _add(scratch, cells + graphs.columns[arc], 1), graphs.destinations[arc]
            sums.operands[term] = state if graphs.by_state else graphs.sources[arc]
            sums.others[term] = state
            sums.scores[term] = 0.0 if graphs.by_state else -graphs.costs[arc]
    if thread() == 0:
        sums.levels[2 * block()] = own.first_level
        sums.first_sums[own.first_level] = own.first_sum
        sums.first_sums[own.first_level + 1] = own.first_sum + own.counters[_SUMS]


@helper
def _has_posterior(graphs: Graphs, own: _Own, scratch: Int32s, arc: int, visit: int) -> bool:
    """Tell whether an arc reads a frame and, `by_state`, is this visit's first into its state."""
    if graphs.columns[arc] < 0 or graphs.costs[arc] == math.inf:
        return False
    cell = own.first_cell + graphs.destinations[arc]
    return (
        not graphs.by_state or atomic_exchange(carray(scratch, 0), cell, np.int32(visit)) != visit
    )

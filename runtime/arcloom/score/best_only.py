"""Barring all but the best path of graphs whose arcs are sorted by source and all lead onward."""

import math
from typing import Any

import numpy as np

from arcloom.arrays import Array
from arcloom.devices import on_gpu
from arcloom.graph.batch import GraphBatch
from arcloom.jit import helper, kernel


def off_best_paths(graphs: GraphBatch, costs: Array) -> Array:
    """Return 0 for each arc on its graph's best path from first state to last, and else infinity.

    Of equally good arcs into a state, the first is taken. The result is where `costs` are.
    """
    arrays = graphs.arcs.sources, graphs.arcs.destinations, graphs.arc_offsets, graphs.state_offsets
    if on_gpu(costs):
        from arcloom.cuda import memory, walks

        cupy, states = memory.cupy, len(graphs.final_costs)
        bars: Array = cupy.full(len(costs), np.inf, np.float64)
        scratch = cupy.empty(states, np.float64), cupy.empty(states, np.int64)
        uploaded = walks.Onward._make(memory.upload_all(*arrays))
        walks.free_best_paths(graphs.size, 1, uploaded, costs, *scratch, bars)
        return bars
    bars, states = np.full(len(costs), np.inf), len(graphs.final_costs)
    _free_best_paths(arrays, costs, np.empty(states), np.empty(states, np.int64), bars)
    return bars


@helper
def free_best_path(
    graphs: Any, index: int, costs: Array, totals: Array, last_arcs: Array, bars: Array
) -> None:
    """Do that for one graph, given `bars` of infinity and scratch for each state."""
    sources, destinations, arc_offsets, state_offsets = graphs
    first, end = state_offsets[index], state_offsets[index + 1]
    for state in range(first, end):
        totals[state], last_arcs[state] = math.inf if state > first else 0.0, -1
    for arc in range(arc_offsets[index], arc_offsets[index + 1]):
        total, state = totals[first + sources[arc]] + costs[arc], first + destinations[arc]
        if total < totals[state]:
            totals[state], last_arcs[state] = total, arc
    arc = last_arcs[end - 1]
    while arc >= 0:
        bars[arc], arc = 0.0, last_arcs[first + sources[arc]]


@kernel
def _free_best_paths(
    graphs: tuple[Array, ...], costs: Array, totals: Array, last_arcs: Array, bars: Array
) -> None:
    for index in range(len(graphs[2]) - 1):
        free_best_path(graphs, index, costs, totals, last_arcs, bars)

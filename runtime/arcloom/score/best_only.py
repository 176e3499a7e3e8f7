"""Barring all but the best path of graphs whose arcs are sorted by source and all lead onward."""

import math
from typing import Any

import numpy as np

from arcloom.arrays import Array
from arcloom.devices import arrays_like, on_gpu
from arcloom.graph.batch import GraphBatch
from arcloom.jit import helper, kernel


def off_best_paths(graphs: GraphBatch, costs: Array) -> Array:
    """Return 0 for each arc on its graph's best path from first state to last, and else infinity.

    Of equally good arcs into a state, the first is taken. The result is where `costs` are.
    """
    arrays = graphs.arcs.sources, graphs.arcs.destinations, graphs.arc_offsets, graphs.state_offsets
    like, states = arrays_like(costs), len(graphs.final_costs)
    bars: Array = like.full(len(costs), np.inf, np.float64)
    work = costs, like.empty(states, np.float64), like.empty(states, np.int64), bars
    if on_gpu(costs):
        from arcloom.cuda import memory, walks

        walks.free_best_paths(graphs.size, 1, walks.Onward._make(memory.upload_all(*arrays)), *work)
    else:
        _free_best_paths(arrays, *work)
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

"""Composition of one graph with each graph of a batch.

Between two matched labels, a path takes the left graph's ε moves before the right's. This filter
makes each pair of paths exactly once, as sums over paths need.
"""

import weakref
from typing import NamedTuple

import numpy as np

from arcloom.arrays import Array, offsets_of, read_only
from arcloom.graph.batch import GraphBatch
from arcloom.graph.graph import NO_STATE, Graph
from arcloom.graph.growing import Room, build_growing, wide, write_arc
from arcloom.jit import helper, kernel

_LEFT, _RIGHT, _BLOCKED = range(3)


class Product(NamedTuple):
    """Compositions, and the origin in either input of each of their arcs (or -1) and states.

    Arcs and states on the right are numbered across its whole batch.
    """

    graphs: GraphBatch
    left_arcs: Array
    right_arcs: Array
    left_states: Array
    right_states: Array


class ArcIndex(NamedTuple):
    """Arcs sorted by source and then by the label to match."""

    first_arcs: Array
    arcs: Array
    labels: Array


_LEFT_SIDES: weakref.WeakKeyDictionary[Graph, tuple[GraphBatch, ArcIndex]] = (
    weakref.WeakKeyDictionary()
)


def compose_each(left: Graph, right: GraphBatch, left_costs: Array | None = None) -> Product:
    """Compose `left`, whose index is remembered, with each graph. Dead ends are kept."""
    batch, left_index = as_left_side(left)
    if left_costs is not None:
        batch = batch.with_costs(left_costs)
    right_index = _index(right, right.arcs.input_labels)

    def fill(room: Room) -> bool:
        table = np.zeros(2 << len(room.final_costs).bit_length(), np.int32)
        return _compose(batch, left_index, right, right_index, table, room)

    capacity = 8 * (len(right.arcs.costs) + len(right.final_costs)) + 64
    graphs, arcs, states = build_growing(fill, right.size, capacity, _BLOCKED + 1)
    return Product(graphs, arcs[0], arcs[1], states[_LEFT], states[_RIGHT])


def as_left_side(graph: Graph) -> tuple[GraphBatch, ArcIndex]:
    """Return a graph as a batch, and the index of its output labels, which is made once."""
    if graph not in _LEFT_SIDES:
        batch = GraphBatch.of([graph])
        _LEFT_SIDES[graph] = batch, _index(batch, batch.arcs.output_labels)
    return _LEFT_SIDES[graph]


def _index(graphs: GraphBatch, labels: Array) -> ArcIndex:
    sources = graphs.arcs.sources + graphs.state_offsets[graphs.arc_owners()]
    order = np.argsort(sources << 31 | labels, kind="stable")
    first_arcs = offsets_of(np.bincount(sources, minlength=len(graphs.final_costs)))
    return ArcIndex(read_only(first_arcs), read_only(order), read_only(labels[order]))


@helper
def first_from(labels: Array, low: int, high: int, label: int) -> int:
    """Return the first place from `low` to `high` with this label or a higher one."""
    while low < high:
        middle = (low + high) >> 1
        if labels[middle] < label:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def _find_or_add(table: Array, states: Array, count: int, key: tuple[int, int, int]) -> int:
    """Return the state with this key, which is `count` if it is new. The table holds state + 1."""
    # Neighbouring states are looked up together, so each four by four of them shares a cache line.
    mixed = ((key[0] >> 2) * 0x9E3779B1 + (key[1] >> 2) * 2 + key[2]) * 0x2545F4914F6CDD1D
    slot = (mixed >> 31 ^ (key[0] & 3) << 2 ^ key[1] & 3) & len(table) - 1
    while table[slot]:
        state: int = table[slot] - 1
        if (
            states[_LEFT, state] == key[0]
            and states[_RIGHT, state] == key[1]
            and states[_BLOCKED, state] == key[2]
        ):
            return state
        slot = slot + 1 & len(table) - 1
    table[slot] = count + 1
    for field in range(3):
        states[field, count] = key[field]
    return count


@kernel
def _compose(
    left: GraphBatch, lefts: ArcIndex, right: GraphBatch, rights: ArcIndex, table: Array, room: Room
) -> bool:
    states, num_arcs, num_states = room.states, wide(0), wide(0)
    for graph in range(len(right.starts)):
        base, first_state = right.state_offsets[graph], num_states
        room.starts[graph] = NO_STATE
        if left.starts[0] != NO_STATE and right.starts[graph] != NO_STATE:
            key = (left.starts[0], base + right.starts[graph], wide(0))
            _find_or_add(table, states, num_states, key)
            room.starts[graph] = 0
            num_states += 1
        source = first_state
        while source < num_states:
            on_left, on_right = wide(states[_LEFT, source]), wide(states[_RIGHT, source])
            room.final_costs[source] = left.final_costs[on_left] + right.final_costs[on_right]
            i, left_end = lefts.first_arcs[on_left], lefts.first_arcs[on_left + 1]
            j, right_end = rights.first_arcs[on_right], rights.first_arcs[on_right + 1]
            blocks = i < left_end and lefts.labels[i] == 0
            if states[_BLOCKED, source]:
                i = first_from(lefts.labels, i, left_end, 1)
            # Merge the two lists, leaping over labels that the other lacks. `partner` runs over
            # the right's arcs that match arc i on the left.
            partner = -1
            while True:
                a = b = -1
                if i < left_end and lefts.labels[i] == 0:
                    a, i = lefts.arcs[i], i + 1
                elif j < right_end and rights.labels[j] == 0:
                    b, j = rights.arcs[j], j + 1
                elif i == left_end or j == right_end:
                    break
                elif lefts.labels[i] < rights.labels[j]:
                    i = first_from(lefts.labels, i, left_end, rights.labels[j])
                    continue
                elif lefts.labels[i] > rights.labels[j]:
                    j = first_from(rights.labels, j, right_end, lefts.labels[i])
                    continue
                else:
                    partner = max(partner, j)
                    a, b, partner = lefts.arcs[i], rights.arcs[partner], partner + 1
                    if partner == right_end or rights.labels[partner] != lefts.labels[i]:
                        i, partner = i + 1, -1
                if num_arcs == len(room.costs):
                    return False
                to_left, to_right, label, output, cost = on_left, on_right, 0, 0, 0.0
                if a >= 0:
                    to_left, label = left.arcs.destinations[a], left.arcs.input_labels[a]
                    cost += left.arcs.costs[a]
                if b >= 0:
                    to_right, output = (
                        base + right.arcs.destinations[b],
                        right.arcs.output_labels[b],
                    )
                    cost += right.arcs.costs[b]
                key = (to_left, to_right, wide(a < 0 and blocks))
                destination = _find_or_add(table, states, num_states, key)
                num_states += destination == num_states
                ends = (source - first_state, destination - first_state)
                write_arc(room, num_arcs, (ends[0], ends[1], label, output, a, b), cost)
                num_arcs += 1
            source += 1
        room.arc_offsets[graph + 1], room.state_offsets[graph + 1] = num_arcs, num_states
    return True

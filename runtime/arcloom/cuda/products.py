"""Composes a topology or a graph with the graphs that `transcripts` wrote, a block to each.

Both search breadth first. A state of the result is a position and a key. Each position has room for
as many states as any can need, and that room is the hash table in which they are found.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from arcloom.cuda.dialect import (
    Float64s,
    Int32s,
    Int64s,
    atomic_add,
    barrier,
    block,
    carray,
    compare_and_swap,
    cuda,
    num_threads,
    thread,
)
from arcloom.cuda.launch import gpu_kernel
from arcloom.cuda.trellis_kernels import (
    FIRST_STATE,
    NUM_STATES,
    Graphs,
    shape_of,
    write_shape,
)
from arcloom.graph.growing import wide
from arcloom.graph.topology_product import OWN_MOVES, Rules, follow, may_end, move_within
from arcloom.jit import helper
from arcloom.score.composition import first_from

_QUEUED, _ARCS, _PASSING, _OVERFLOWS, _NUM_COUNTERS = range(5)
_EMPTY = -1
# A topology's key is its token, then its phase, which may be negative, then whether it is waiting.
_PHASE_BITS, _ZERO_PHASE = 20, 2**19


class Room(NamedTuple):
    """How many slots, states and arcs each position has, and scratch for each state.

    Attributes:
        usable: The first slots, which are those to follow; likewise after an ε arc.
        kept: States whose scores the posteriors need. They are numbered first.
        passing: States that only pass scores on. Those in use are numbered next, with no gaps.
        queue: A state and its key, for each state found.
    """

    slots: int
    usable: int
    usable_after_skip: int
    kept: int
    passing: int
    arcs: int
    keys: Int64s
    queue: Int64s


class Left(NamedTuple):
    """The graph to compose with. Each state's arcs are in `order` by their output labels.

    Attributes:
        origins: For each arc of the results, its utterance × `num_arcs` + the arc that it took.
    """

    first_arcs: Int64s
    order: Int64s
    labels: Int32s
    destinations: Int32s
    columns: Int32s
    final_costs: Float64s
    costs: Float64s
    start: int
    num_arcs: int
    origins: Int64s


class _Own(NamedTuple):
    """A block's part of the room."""

    counters: Any
    first_position: int
    positions: int
    first_state: int
    first_arc: int


@gpu_kernel(max_threads=256)
def spell_transcripts(tokens: Graphs, rules: Rules, room: Room, frames: Graphs) -> None:
    """Do as `spell_in_frames`. Waiting states are the passing ones."""
    own = _begin(tokens, room, frames, cuda.shared.array(_NUM_COUNTERS, np.int32))
    start = _spelling_state(room, own, 0, 0, 0, 0) if thread() == 0 else 0
    # Starting inside every token at once takes a few rounds, and not one for each position.
    first_slot = own.first_position * room.slots
    for item in range(thread(), own.positions * room.usable_after_skip, num_threads()):
        position = item // room.usable_after_skip
        arc = first_slot + item + position * (room.slots - room.usable_after_skip)
        if tokens.columns[arc] >= 0 and tokens.costs[arc] < math.inf:
            _spelling_state(
                room, own, wide(tokens.destinations[arc]), tokens.columns[arc] + 1, 1, 0
            )

    begin, end = _next_round(own, 0)
    while begin < end:
        for index in range(begin + thread(), end, num_threads()):
            source, position, key = _queued(room, own, index)
            token, phase = key >> (_PHASE_BITS + 1), _phase_in(key)
            for move in range(0 if key & 1 else -OWN_MOVES, 0):
                allowed, label, new_token, new_phase = move_within(move, token, phase, rules)
                if allowed:
                    state = _spelling_state(room, own, position, new_token, new_phase, 0)
                    _add_arc(room, own, frames, source, state, label - 1, 0.0)
            first = first_slot + position * room.slots
            for arc in range(first, first + (room.usable_after_skip if key & 1 else room.usable)):
                label, cost = tokens.columns[arc] + 1, tokens.costs[arc]
                allowed, new_token, new_phase, waits = follow(label, token, phase, rules)
                if allowed and cost < math.inf:
                    following = wide(tokens.destinations[arc])
                    state = _spelling_state(room, own, following, new_token, new_phase, waits)
                    _add_arc(room, own, frames, source, state, label - 1, cost)
        begin, end = _next_round(own, end)

    # Few of the passing states are in use. Numbering them anew keeps the vectors short.
    kept = own.positions * room.kept
    for index in range(thread(), end, num_threads()):
        state, position, key = _queued(room, own, index)
        number = state if state < kept else kept + _count(own, _PASSING)
        room.keys[own.first_state + state] = number
        if may_end(_phase_in(key), rules):
            final_cost = tokens.final_costs[own.first_position + position]
            frames.final_costs[own.first_state + number] = final_cost
    barrier()
    for arc in range(own.first_arc + thread(), own.first_arc + _num_arcs(room, own), num_threads()):
        frames.sources[arc] = room.keys[own.first_state + frames.sources[arc]]
        frames.destinations[arc] = room.keys[own.first_state + frames.destinations[arc]]
    _end(room, own, frames, start)


@gpu_kernel(max_threads=64)
def compose_transcripts(left: Left, right: Graphs, room: Room, product: Graphs) -> None:
    """Do as `compose_each`, for graphs on the right that have no ε arcs."""
    own = _begin(right, room, product, cuda.shared.array(_NUM_COUNTERS, np.int32))
    start = _state_of(room, own, 0, left.start, 0) if thread() == 0 else 0
    begin, end = _next_round(own, 0)
    while begin < end:
        # Each slot has a thread, and so has the left's ε, which stays at its position.
        for item in range(
            begin * (room.slots + 1) + thread(), end * (room.slots + 1), num_threads()
        ):
            source, position, state = _queued(room, own, item // (room.slots + 1))
            slot, label, cost = item % (room.slots + 1), 0, 0.0
            if slot == room.slots:
                final_cost = right.final_costs[own.first_position + position]
                product.final_costs[own.first_state + source] = left.final_costs[state] + final_cost
            else:
                arc = (own.first_position + position) * room.slots + slot
                label, cost = right.columns[arc] + 1, right.costs[arc]
                position = wide(right.destinations[arc])
            last = left.first_arcs[state + 1]
            place = first_from(left.labels, left.first_arcs[state], last, label)
            while cost < math.inf and place < last and left.labels[place] == label:
                taken, place = left.order[place], place + 1
                reached = _state_of(room, own, position, wide(left.destinations[taken]), 0)
                column, total = wide(left.columns[taken]), left.costs[taken] + cost
                arc = _add_arc(room, own, product, source, reached, column, total)
                if arc >= 0:
                    left.origins[arc] = block() * left.num_arcs + taken
        begin, end = _next_round(own, end)
    _end(room, own, product, start)


@helper
def _begin(tokens: Graphs, room: Room, result: Graphs, counters: Any) -> _Own:
    first_position = shape_of(tokens, block(), FIRST_STATE)
    positions = shape_of(tokens, block(), NUM_STATES)
    states = room.kept + room.passing
    first_state = first_position * states
    for state in range(first_state + thread(), first_state + positions * states, num_threads()):
        room.keys[state], result.final_costs[state] = _EMPTY, math.inf
    for counter in range(thread(), _NUM_COUNTERS, num_threads()):
        counters[counter] = 0
    barrier()
    return _Own(counters, first_position, positions, first_state, first_position * room.arcs)


@helper
def _count(own: _Own, counter: int) -> int:
    return wide(atomic_add(own.counters, counter, np.int32(1)))


@helper
def _spelling_state(
    room: Room, own: _Own, position: int, token: int, phase: int, waits: int
) -> int:
    key = 2 * ((token << _PHASE_BITS) + phase + _ZERO_PHASE) + waits
    return _state_of(room, own, position, key, waits)


@helper
def _phase_in(key: int) -> int:
    return (key >> 1) % (2 * _ZERO_PHASE) - _ZERO_PHASE


@helper
def _state_of(room: Room, own: _Own, position: int, key: int, is_passing: int) -> int:
    """Return the state with this position and key, and queue it if it is new."""
    first, size = position * room.kept, room.kept
    if is_passing:
        first, size = own.positions * room.kept + position * room.passing, room.passing
    home = key + (key >> (_PHASE_BITS + 1))
    for attempt in range(size):
        state = first + (home + attempt) % size
        found = compare_and_swap(carray(room.keys, 0), own.first_state + state, wide(_EMPTY), key)
        if found == _EMPTY:
            at = 2 * (own.first_state + _count(own, _QUEUED))
            room.queue[at], room.queue[at + 1] = state, key
        if found == _EMPTY or found == key:  # noqa: SIM109 (A kernel would build the tuple.)
            return state
    _count(own, _OVERFLOWS)
    return first


@helper
def _queued(room: Room, own: _Own, index: int) -> tuple[int, int, int]:
    """Return a state, its position and its key."""
    at, kept = 2 * (own.first_state + index), own.positions * room.kept
    state = room.queue[at]
    position = state // room.kept if state < kept else (state - kept) // room.passing
    return state, position, room.queue[at + 1]


@helper
def _next_round(own: _Own, begin: int) -> tuple[int, int]:
    barrier()
    end = wide(own.counters[_QUEUED])
    barrier()
    return begin, end


@helper
def _add_arc(
    room: Room, own: _Own, result: Graphs, source: int, destination: int, column: int, cost: float
) -> int:
    arc = _count(own, _ARCS)
    if arc >= own.positions * room.arcs:
        _count(own, _OVERFLOWS)
        return -1
    arc += own.first_arc
    result.sources[arc], result.destinations[arc] = source, destination
    result.columns[arc], result.costs[arc] = column, cost
    return arc


@helper
def _num_arcs(room: Room, own: _Own) -> int:
    return min(wide(own.counters[_ARCS]), own.positions * room.arcs)


@helper
def _end(room: Room, own: _Own, result: Graphs, start: int) -> None:
    """Describe the graph. The room is enough for any target, but if not, no path is lost unseen."""
    if thread() == 0:
        kept, arcs = own.positions * room.kept, _num_arcs(room, own)
        states = kept + own.counters[_PASSING]
        write_shape(result, start, own.first_arc, arcs, own.first_state, states, kept)
        if own.counters[_OVERFLOWS]:
            result.final_costs[own.first_state + start] = math.nan

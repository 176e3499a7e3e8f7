"""Composes a topology, given only by its rules, with graphs of tokens.

A state of the result is a transcript state, the token being read, and a phase:

- 0: among blanks that may go on for any time;
- d > 0: in the token's d-th frame (always 1 if its duration has no limit);
- -j: after j of the blanks of a fixed spacing, and one past that among the blanks at the end.

A state that has followed an ε arc of the transcript is *waiting*: it reads nothing before the next
token. So each path is made once.
"""

from typing import NamedTuple

import numpy as np

from arcloom.arrays import Array
from arcloom.graph.batch import GraphBatch
from arcloom.graph.growing import Room, build_growing, wide, write_arc
from arcloom.jit import helper, kernel

_STATE, _TOKEN, _PHASE, _WAITING, _NEXT, _NUMBER = range(6)
_NONE = -1
# Moves that follow no arc of the transcript are negative. Others are numbered as their arc.
OWN_MOVES = 3
_REPEAT, _BLANK, _SPACE = range(-OWN_MOVES, 0)
_NO_MOVE = -OWN_MOVES - 1


class Rules(NamedTuple):
    """A `Topology`, where no `max_duration` is 0 and no `spacing` -1, and the blank's label."""

    blank: int
    max_duration: int
    blank_between_repeats: bool
    spacing: int


def spell_in_frames(transcripts: GraphBatch, rules: Rules) -> tuple[GraphBatch, Array]:
    """Return the graphs of frames, and the origin of each of their arcs."""
    num_arcs, num_states = len(transcripts.arcs.costs), len(transcripts.final_costs)
    lists = np.empty((3, max(num_arcs, num_states)), np.int64)
    graphs, origins, _ = build_growing(
        lambda room: _spell(transcripts, rules, lists, room),
        transcripts.size,
        8 * (num_arcs + num_states),
        _NUMBER + 1,
    )
    return graphs, origins[0]


@helper
def _find_or_add(
    states: Array, first_copies: Array, count: int, key: tuple[int, int, int, int]
) -> int:
    """Return the state with this key, which is `count` if it is new."""
    state, token, phase, waiting = key
    copy: int = first_copies[state]
    while copy != _NONE:
        if (
            states[_TOKEN, copy] == token
            and states[_PHASE, copy] == phase
            and states[_WAITING, copy] == waiting
        ):
            return copy
        copy = states[_NEXT, copy]
    for field in range(4):
        states[field, count] = key[field]
    states[_NEXT, count] = first_copies[state]
    first_copies[state] = count
    return count


@helper
def may_end(phase: int, rules: Rules) -> bool:
    return phase >= 0 or phase == -rules.spacing - 1


@helper
def move_within(move: int, token: int, phase: int, rules: Rules) -> tuple[bool, int, int, int]:
    """Return whether a negative move is allowed, its label, and the token and phase next."""
    if move == _REPEAT:
        allowed = phase > 0 and phase != rules.max_duration
        return allowed, token, token, phase + 1 if rules.max_duration else 1
    if move == _BLANK:
        return may_end(phase, rules), rules.blank, 0, -rules.spacing - 1 if phase else 0
    allowed = rules.spacing > 0 and phase != 0 and phase > -rules.spacing
    return allowed, rules.blank, 0, min(phase, 0) - 1


@helper
def follow(label: int, token: int, phase: int, rules: Rules) -> tuple[bool, int, int, int]:
    """Return whether an arc of this label may be taken, and the token, phase and waiting next."""
    may_begin = phase == 0 or (phase > 0 if rules.spacing <= 0 else phase == -rules.spacing)
    if label:
        return may_begin and not (rules.blank_between_repeats and label == token), label, 1, 0
    allowed = may_begin or may_end(phase, rules)
    if rules.blank_between_repeats:
        return allowed, token, min(phase, 1), 1
    return allowed, 0, min(phase, 1) if rules.spacing >= 0 else 0, 1


@kernel
def _spell(transcripts: GraphBatch, rules: Rules, lists: Array, room: Room) -> bool:
    arcs, states = transcripts.arcs, room.states
    first_arcs, next_arcs, first_copies = lists[0], lists[1], lists[2]
    num_arcs = num_states = wide(0)
    for graph in range(len(transcripts.starts)):
        base, first_state, first_arc = transcripts.state_offsets[graph], num_states, num_arcs
        size = transcripts.state_offsets[graph + 1] - base
        for state in range(size):
            first_arcs[state], first_copies[state] = _NO_MOVE, _NONE
        for arc in range(
            transcripts.arc_offsets[graph + 1] - 1, transcripts.arc_offsets[graph] - 1, -1
        ):
            next_arcs[arc] = first_arcs[arcs.sources[arc]]
            first_arcs[arcs.sources[arc]] = arc
        if transcripts.starts[graph] != _NONE:
            _find_or_add(states, first_copies, num_states, (transcripts.starts[graph], 0, 0, 0))
            num_states += 1

        source = first_state
        while source < num_states:
            state, token = wide(states[_STATE, source]), wide(states[_TOKEN, source])
            phase, waiting = wide(states[_PHASE, source]), states[_WAITING, source]
            move = first_arcs[state] if waiting else _REPEAT
            while move != _NO_MOVE:
                output, origin, cost = 0, _NONE, 0.0
                if move < 0:
                    allowed, label, new_token, new_phase = move_within(move, token, phase, rules)
                    key = (state, new_token, new_phase, 0)
                    move = first_arcs[state] if move == _SPACE else move + 1
                else:
                    origin, move = move, next_arcs[move]
                    label, output = wide(arcs.input_labels[origin]), arcs.output_labels[origin]
                    allowed, new_token, new_phase, waits = follow(label, token, phase, rules)
                    cost = arcs.costs[origin]
                    key = (wide(arcs.destinations[origin]), new_token, new_phase, waits)
                if not allowed:
                    continue
                if num_arcs == len(room.costs):
                    return False
                destination = _find_or_add(states, first_copies, num_states, key)
                num_states += destination == num_states
                write_arc(room, num_arcs, (source, destination, label, output, origin, _NONE), cost)
                num_arcs += 1
            source += 1

        # Number the copies of each transcript state together, oldest first, so that arcs are short.
        number = num_states - first_state
        for state in range(size - 1, -1, -1):
            copy = first_copies[state]
            while copy != _NONE:
                number -= 1
                states[_NUMBER, copy] = number
                ends = may_end(wide(states[_PHASE, copy]), rules)
                final_cost = transcripts.final_costs[base + state] if ends else np.inf
                room.final_costs[first_state + number] = final_cost
                copy = states[_NEXT, copy]
        for arc in range(first_arc, num_arcs):
            for end in range(2):
                room.arcs[end, arc] = states[_NUMBER, room.arcs[end, arc]]
        room.starts[graph] = states[_NUMBER, first_state] if num_states > first_state else _NONE
        room.arc_offsets[graph + 1], room.state_offsets[graph + 1] = num_arcs, num_states
    return True

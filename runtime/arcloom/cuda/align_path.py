"""The best CTC path through one token sequence, with the regrets and the ties of the CPU's.

One block keeps the states at the start of each segment of frames, and goes on from the band of
those within a limit. It then traces the path a segment at a time from the end, searching that
segment again over the positions that can reach the path.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from arcloom.cuda.dialect import (
    Float32s,
    Float64s,
    Int8s,
    Int32s,
    Int64s,
    atomic_min,
    barrier,
    carray,
    cuda,
    num_threads,
    thread,
)
from arcloom.cuda.launch import gpu_kernel
from arcloom.cuda.vectors import SHARED_PLACES
from arcloom.graph.growing import wide
from arcloom.jit import helper
from arcloom.search.align_path import IN_GAP, IN_TOKEN, wildcard_score

REPEATS, WILD = 1, 2
# A choice has two bits for where the token came from, and one for where the gap did.
_STAYED, _FROM_GAP, _FROM_TOKEN, _GAP_FROM_TOKEN = 0, 1, 2, 4


class Problem(NamedTuple):
    """The scores with each frame's best, and each position's column and flags."""

    scores: Float32s
    best: Float32s
    columns: Int32s
    flags: Int8s
    num_frames: int
    num_columns: int
    num_positions: int
    blank: int
    penalty: float
    segment: int
    limit: float


class Room(NamedTuple):
    """What the block works in. A vector has each position's token, then its gap.

    Attributes:
        vectors: Two vectors, unless they fit in shared memory.
        checkpoints: A vector for each segment.
        bands: For each segment, its band's first position and minus its last. They start too large.
        choices: [segment, segment + 1].
        states: Each frame's, then one to hand between threads. If no path is within the limit,
            the first is -1 less the frames that some state survived.
    """

    vectors: Float64s
    checkpoints: Float64s
    bands: Int32s
    choices: Int8s
    states: Int64s
    path_scores: Float64s


@gpu_kernel(max_threads=1024)
def align_path(problem: Problem, room: Room) -> None:
    """Fill in each frame's state and log-score."""
    width, segment = 2 * problem.num_positions, problem.segment
    in_shared = cuda.shared.array(0, np.float64)
    vectors = in_shared if 2 * width <= SHARED_PLACES else carray(room.vectors, 0)
    segments = (problem.num_frames + segment - 1) // segment
    for place in range(thread(), width, num_threads()):
        room.checkpoints[place] = 0.0 if place == IN_GAP else math.inf
    reached, state = problem.num_positions - 1, 0
    for visit in range(2 * segments - 1):
        index, traces = min(visit, 2 * segments - 2 - visit), visit >= segments - 1
        start, count = index * segment, min(segment, problem.num_frames - index * segment)
        barrier()
        first, last = max(reached - count, 0), reached
        if not traces:
            first, last = (
                wide(room.bands[2 * index]),
                min(count - room.bands[2 * index + 1], reached),
            )
        if visit < segments and room.bands[2 * index] > reached:
            _give_up(room, start)
            return
        for place in range(2 * first + thread(), 2 * last + 2, num_threads()):
            vectors[place] = room.checkpoints[index * width + place]
        barrier()
        for frame in range(count):
            _advance(problem, room, vectors, start, frame, first, last, traces)
            barrier()
        now = width * (count & 1)
        if not traces:
            _keep(problem, room, vectors, now, index + 1, first, last)
            continue
        if visit == segments - 1:
            in_token, in_gap = vectors[now + 2 * last + IN_TOKEN], vectors[now + 2 * last + IN_GAP]
            if min(in_token, in_gap) > problem.limit:
                _give_up(room, problem.num_frames)
                return
            state = 2 * last + (IN_GAP if in_gap <= in_token else IN_TOKEN)
        if thread() == 0:
            state = _trace(problem, room, start, count, first, state)
            room.states[problem.num_frames] = state
        barrier()
        reached = room.states[problem.num_frames] >> 1


@helper
def _give_up(room: Room, frames: int) -> None:
    if thread() == 0:
        room.states[0] = -1 - frames


@helper
def _keep(
    problem: Problem, room: Room, vectors: Any, now: int, index: int, first: int, last: int
) -> None:
    """Make the states from `first` to `last` a segment's checkpoint, and find its band."""
    count, frames_left = problem.num_positions, problem.num_frames - index * problem.segment
    lowest, highest = count, -1
    for place in range(thread(), 2 * count, num_threads()):
        position = place >> 1
        regret = vectors[now + place] if first <= position <= last else math.inf
        room.checkpoints[2 * count * index + place] = regret
        if regret <= problem.limit and position + frames_left >= count - 1:
            lowest, highest = min(lowest, position), position
    atomic_min(carray(room.bands, 0), 2 * index, np.int32(lowest))
    atomic_min(carray(room.bands, 0), 2 * index + 1, np.int32(-highest))


@helper
def _gap_score(problem: Problem, frame: int, flags: int) -> float:
    score = np.float64(problem.scores[frame * problem.num_columns + problem.blank])
    best = np.float64(problem.best[frame])
    return wildcard_score(score, best, problem.penalty) if flags & WILD else score


@helper
def _advance(
    problem: Problem,
    room: Room,
    vectors: Any,
    start: int,
    frame: int,
    first: int,
    last: int,
    traces: bool,
) -> None:
    width, row = 2 * problem.num_positions, (start + frame) * problem.num_columns
    before, now = width * (frame & 1), width * (~frame & 1)
    best, position = np.float64(problem.best[start + frame]), first + thread()
    while position <= last:
        at, flags = before + 2 * position, problem.flags[position]
        in_token, in_gap = vectors[at + IN_TOKEN], vectors[at + IN_GAP]
        from_gap = from_token = math.inf
        if position > first:
            from_gap = vectors[at - 2 + IN_GAP]
            from_token = math.inf if flags & REPEATS else vectors[at - 2 + IN_TOKEN]
        entering = min(from_gap, from_token)
        regret = best - problem.scores[row + problem.columns[position]]
        vectors[now + 2 * position + IN_TOKEN] = regret + min(in_token, entering)
        regret = best - _gap_score(problem, start + frame, flags)
        vectors[now + 2 * position + IN_GAP] = regret + min(in_token, in_gap)
        if traces:
            choice = _FROM_GAP if from_gap <= from_token else _FROM_TOKEN
            room.choices[frame * (problem.segment + 1) + position - first] = (
                choice if entering < in_token else _STAYED
            ) | (_GAP_FROM_TOKEN if in_token < in_gap else _STAYED)
        position += num_threads()


@helper
def _trace(problem: Problem, room: Room, start: int, count: int, first: int, state: int) -> int:
    """Fill in a segment's path that ends in `state`, and return the state before it."""
    for frame in range(start + count - 1, start - 1, -1):
        room.states[frame], position = state, state >> 1
        choice = room.choices[(frame - start) * (problem.segment + 1) + position - first]
        if state & 1 == IN_GAP:
            room.path_scores[frame] = _gap_score(problem, frame, problem.flags[position])
            state = 2 * position + (IN_TOKEN if choice & _GAP_FROM_TOKEN else IN_GAP)
        else:
            column = problem.columns[position]
            room.path_scores[frame] = problem.scores[frame * problem.num_columns + column]
            if choice & (_FROM_GAP | _FROM_TOKEN):
                state = 2 * position - 2 + (IN_GAP if choice & _FROM_GAP else IN_TOKEN)
    return state

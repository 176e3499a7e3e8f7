"""Forced alignment of scores that are on a GPU."""

import numpy as np

from arcloom.arrays import Array
from arcloom.cuda import memory
from arcloom.cuda.align_path import REPEATS, WILD, Problem, Room, align_path
from arcloom.cuda.memory import cupy
from arcloom.cuda.vectors import vector_room
from arcloom.search.align_path import FIRST_LIMIT, Positions, finite, impossible, raised_limit
from arcloom.search.scores import refuse_invalid

SEGMENT = 1024


def best_path(
    log_probs: Array, positions: Positions, blank: int, wildcard_penalty: float
) -> tuple[Array, Array]:
    """Return what `align_path.best_path` does, in NumPy."""
    scores = cupy.ascontiguousarray(log_probs, np.float32)
    frames, count = len(scores), len(positions.columns)
    if not frames:
        return np.empty(0, np.int64), np.empty(0)
    best = scores.max(axis=1)
    peaks = memory.download(best)
    if not (peaks < np.inf).all():
        frame = int((peaks < np.inf).argmin())
        refuse_invalid(memory.download(scores[frame : frame + 1]), frame)
    if peaks.min() == -np.inf:
        raise impossible()

    flags = (REPEATS * positions.repeats + WILD * positions.wild).astype(np.int8)
    columns, flags = memory.upload_all(positions.columns.astype(np.int32), flags)
    # This length balances the checkpoints against one segment's choices.
    segment = min(max(SEGMENT, int((8 * frames * count) ** (1 / 3))), frames)
    sizes = frames, scores.shape[1], count
    problem = Problem(scores, best, columns, flags, *sizes, blank, wildcard_penalty, segment, 0.0)
    shared_bytes, places = vector_room(4 * count, 1)
    bands = np.full((-(-frames // segment), 2), count, np.int32)
    bands[0] = 0
    room = Room(
        vectors=cupy.empty(places, np.float64),
        checkpoints=cupy.empty(len(bands) * 2 * count, np.float64),
        bands=memory.upload(bands),
        choices=cupy.empty(segment * (segment + 1), np.int8),
        states=cupy.zeros(frames + 1, np.int64),
        path_scores=cupy.zeros(frames, np.float64),
    )
    # A band narrower than a segment would save no work.
    limit = FIRST_LIMIT if count > 2 * SEGMENT else np.inf
    while True:
        align_path(1, count, problem._replace(limit=finite(limit)), room, shared_bytes=shared_bytes)
        states = memory.download(room.states)[:-1]
        if states[0] >= 0:
            return states, memory.download(room.path_scores)
        limit = raised_limit(limit, -1 - states[0], frames)
        room = room._replace(bands=memory.upload(bands))

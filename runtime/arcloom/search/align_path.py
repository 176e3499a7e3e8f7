"""The best CTC path through one token sequence, exact at any length.

Position p stands for p tokens read. It has two states: inside the p-th token, and in the gap after
it. A frame's *regret* is how far its symbol falls short of that frame's best. Regrets are never
negative, so a state whose regret so far exceeds the best path's total cannot lie on that path. The
search drops states beyond a limit, and raises the limit until a path gets through.

Only the states at the start of each segment of frames are kept. The path is then traced a segment
at a time from the end, by searching that segment again toward the one state it must reach.
"""

import sys
from typing import NamedTuple

import numpy as np

from arcloom.arrays import Array, read_only
from arcloom.errors import ArcloomError
from arcloom.jit import helper, kernel
from arcloom.search.instructions import larger
from arcloom.search.scores import refuse_invalid
from arcloom.threads import stop_if_abandoned

IN_TOKEN = 0
IN_GAP = 1

_SHORTEST_SEGMENT = 1024
FIRST_LIMIT = 128.0
_CONVERT_AT_ONCE = 2**25  # More half-precision scores than this are converted a segment at a time.


class Positions(NamedTuple):
    """What each position reads. Position 0 has a gap but no token."""

    columns: Array  # uint32
    repeats: Array  # The token equals the one before, so a gap must part them.
    wild: Array  # The gap holds a wildcard.

    def window(self, first: int, last: int) -> "Positions":
        return Positions(*(values[first : last + 1] for values in self))


class _Frames(NamedTuple):
    log_probs: Array
    best: Array


class _Band(NamedTuple):
    """The regrets [IN_TOKEN or IN_GAP, position - first] of the states still searched."""

    first: int
    regrets: Array


def best_path(
    log_probs: Array, positions: Positions, blank: int, wildcard_penalty: float
) -> tuple[Array, Array]:
    """Return the state of each frame, as 2 × position + IN_TOKEN or IN_GAP, and its log-score."""
    return _Search(log_probs, positions, blank, wildcard_penalty).path()


class _Search:
    def __init__(
        self, log_probs: Array, positions: Positions, blank: int, wildcard_penalty: float
    ) -> None:
        if log_probs.size <= _CONVERT_AT_ONCE:
            log_probs = read_only(log_probs, np.float32)
        self._log_probs = log_probs
        self._positions = positions
        self._last = len(positions.columns) - 1
        self._blank = blank
        self._penalty = wildcard_penalty
        # This length balances the kept bands against one segment's full history.
        self._length = max(_SHORTEST_SEGMENT, int((len(log_probs) * self._last / 2) ** (1 / 3)))
        self._starts = range(0, len(log_probs), self._length)
        self._best = np.empty(len(log_probs))
        for start in self._starts:
            frames = self._frames(start)
            refuse_invalid(frames.log_probs, start)
            _find_best(frames)
        if not self._best.min(initial=0) > -np.inf:
            raise impossible()

    def path(self) -> tuple[Array, Array]:
        states = np.empty(len(self._best), np.int64)
        scores = np.empty(len(self._best))
        bands = [_Band(0, np.array([[np.inf], [0.0]]))]
        limit = FIRST_LIMIT
        if len(self._starts) > 1:
            bands, limit = self._search_forward(bands[0])
        position, kind = self._last, None
        for start, band in reversed(list(zip(self._starts, bands, strict=False))):
            frames = self._frames(start)
            count = len(frames.best)
            first = max(band.first, position - count)
            positions = self._positions.window(first, position)
            history = np.empty((count + 1, 2, position - first + 3))
            bounds = np.empty((count + 1, 2), np.int64)
            kept = band.regrets[:, first - band.first : position + 1 - band.first]
            history[0, :, 1 : 1 + kept.shape[1]] = kept
            bounds[0] = 0, kept.shape[1]
            # Only a lone segment's limit is a guess, and may have to go.
            while self._advance(frames, positions, history, bounds, count, limit) < count:
                if limit == np.inf:
                    raise impossible()
                limit = np.inf
            if kind is None:
                kind = int(history[count, IN_GAP, -2] <= history[count, IN_TOKEN, -2])
            segment = slice(start, start + count)
            position, kind = _trace(
                frames, positions, self._blank, self._penalty, history, kind,
                states[segment], scores[segment],
            )  # fmt: skip
            states[segment] += 2 * first
            limit = history[0, kind, position + 1]
            position += first
        return states, scores

    def _search_forward(self, initial: _Band) -> tuple[list[_Band], float]:
        """Return the band at the start of each segment, and the best path's regret."""
        total = len(self._best)
        history = np.empty((2, 2, self._last + 3))
        bounds = np.empty((2, 2), np.int64)
        limit = FIRST_LIMIT
        while True:
            bands = [initial]
            for start in self._starts:
                first, regrets = bands[-1]
                history[0, :, first + 1 : first + 1 + regrets.shape[1]] = regrets
                bounds[0] = first, first + regrets.shape[1]
                frames = self._frames(start)
                done = self._advance(frames, self._positions, history, bounds, total - start, limit)
                if done < len(frames.best):
                    break
                first, end = bounds[done % 2]
                bands.append(_Band(int(first), history[done % 2, :, first + 1 : end + 1].copy()))
            else:
                return bands, float(bands[-1].regrets[:, -1].min())
            limit = raised_limit(limit, start + done, total)

    def _frames(self, start: int) -> _Frames:
        stop_if_abandoned()
        segment = slice(start, start + self._length)
        return _Frames(read_only(self._log_probs[segment], np.float32), self._best[segment])

    def _advance(
        self,
        frames: _Frames,
        positions: Positions,
        history: Array,
        bounds: Array,
        frames_left: int,
        limit: float,
    ) -> int:
        limit = finite(limit)
        return _advance(
            frames, positions, self._blank, self._penalty, history, bounds, frames_left, limit
        )


def raised_limit(limit: float, frames_done: int, frames: int) -> float:
    """Return the limit to try after one within which no state outlasted so many frames."""
    if limit == np.inf:
        raise impossible()
    # Guess that regret goes on growing as it has. A failed pass costs limit × frames done.
    limit *= np.clip(1.15 * frames / (frames_done + 1), 1.4, 8)
    return np.inf if limit > 100 * frames else limit


def finite(limit: float) -> float:
    """Return a limit as kernels take it: an infinite regret is never within it."""
    return min(float(limit), sys.float_info.max)


def impossible() -> ArcloomError:
    return ArcloomError("every alignment of the transcript meets a score of -inf")


@helper
def wildcard_score(blank_score: float, best_score: float, penalty: float) -> float:
    """Return the log-score of a frame inside a wildcard."""
    return max(blank_score, best_score - penalty)


@helper
def _least(a: float, b: float) -> float:
    return a if a < b else b


@kernel
def _find_best(frames: _Frames) -> None:
    for frame in range(len(frames.best)):
        scores, best = frames.log_probs[frame], np.float32(-np.inf)
        for column in range(len(scores)):
            best = larger(best, scores[column])
        frames.best[frame] = best


@kernel
def _advance(
    frames: _Frames,
    positions: Positions,
    blank: int,
    penalty: float,
    history: Array,
    bounds: Array,
    frames_left: int,
    limit: float,
) -> int:
    """Search toward the last position, and return how many frames some state survived.

    `history` [row, kind, 1 + position] and `bounds` [row, first or end] are rings over the frames.
    Row 0 holds the starting band.
    """
    count = len(positions.columns)
    first, end = bounds[0, 0], bounds[0, 1]
    for frame in range(len(frames.best)):
        before, after = history[frame % len(history)], history[(frame + 1) % len(history)]
        for kind in range(2):
            before[kind, first] = before[kind, end + 1] = np.inf
        first, end = max(first, count - (frames_left - frame)), min(end + 1, count)

        scores, best = frames.log_probs[frame], frames.best[frame]
        blank_regret = best - scores[blank]
        wild_regret = best - wildcard_score(scores[blank], best, penalty)
        columns, repeats = positions.columns[first:end], positions.repeats[first:end]
        wild = positions.wild[first:end]
        tokens, gaps = before[IN_TOKEN, first:], before[IN_GAP, first:]
        new_tokens, new_gaps = after[IN_TOKEN, first + 1 :], after[IN_GAP, first + 1 :]
        for place in range(end - first):
            new_tokens[place] = best - scores[columns[place]]
        for place in range(end - first):
            from_token = np.inf if repeats[place] else tokens[place]
            new_tokens[place] += _least(tokens[place + 1], _least(gaps[place], from_token))
        for place in range(end - first):
            regret = wild_regret if wild[place] else blank_regret
            new_gaps[place] = _least(tokens[place + 1], gaps[place + 1]) + regret

        while first < end and _least(after[IN_TOKEN, end], after[IN_GAP, end]) > limit:
            end -= 1
        while first < end and _least(after[IN_TOKEN, first + 1], after[IN_GAP, first + 1]) > limit:
            first += 1
        if first >= end:
            return frame
        bounds[(frame + 1) % len(bounds), 0] = first
        bounds[(frame + 1) % len(bounds), 1] = end
    return len(frames.best)


@kernel
def _trace(
    frames: _Frames,
    positions: Positions,
    blank: int,
    penalty: float,
    history: Array,
    kind: int,
    states: Array,
    scores: Array,
) -> tuple[int, int]:
    """Fill in the path that ends at the last position, and return the state before it."""
    position = len(positions.columns) - 1
    for frame in range(len(states) - 1, -1, -1):
        states[frame] = 2 * position + kind
        tokens, gaps = history[frame, IN_TOKEN], history[frame, IN_GAP]
        if kind == IN_GAP:
            scores[frame] = frames.log_probs[frame, blank]
            if positions.wild[position]:
                scores[frame] = wildcard_score(scores[frame], frames.best[frame], penalty)
            if tokens[position + 1] < gaps[position + 1]:
                kind = IN_TOKEN
        else:
            scores[frame] = frames.log_probs[frame, positions.columns[position]]
            from_token = np.inf if positions.repeats[position] else tokens[position]
            if _least(gaps[position], from_token) < tokens[position + 1]:
                kind = IN_GAP if gaps[position] <= from_token else IN_TOKEN
                position -= 1
    return position, kind

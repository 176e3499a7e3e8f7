"""What the recursions share: where a frame's vectors live, and sums of float64 log-scores.

Log-scores are float64, so they lose nothing over many frames. Their differences are small, and so
`exp` and `log` of those need only the precision of the scores.
"""

import math
from typing import Any

import numpy as np

from arcloom.cuda.dialect import SHARED_BYTES, Reals, carray
from arcloom.jit import helper
from arcloom.score.logmath import LOWEST

# A block's vectors are in shared memory if they have at most so many places. One more is spare.
SHARED_PLACES = SHARED_BYTES // 8 - 1
# Masks such as -1e30 swamp the digits of log-scores. Past this cost, a frame's posteriors may add
# up to far more than 1, and are scaled back.
SWAMPING_COST = 1e9


def vector_room(places: int, blocks: int) -> tuple[int, int]:
    """Return the shared bytes of a block with so many float64s, and the global ones of all."""
    return shared_room(places, places), 0 if fits_shared(places) else places * blocks


def fits_shared(places: int) -> bool:
    return places <= SHARED_PLACES


def shared_room(least: int, most: int) -> int:
    """Return the shared bytes of blocks that each need from `least` to `most` float64s."""
    return 8 + 8 * min(most, SHARED_PLACES) * fits_shared(least)


@helper
def rounded(value: Any, like: Reals) -> Any:
    """Return a value in the type of an array's entries."""
    return carray(like, 0).dtype.type(value)


@helper
def exp_of_ratio(difference: float, like: Reals) -> Any:
    """Return `exp` of a log-ratio. Scores such as -1e30 can round one to far above 0."""
    return rounded(math.exp(rounded(0.0 if difference > 0 else difference, like)), like)


@helper
def log_add(a: float, b: float, like: Reals) -> float:
    """Return `log(exp(a) + exp(b))`. Either or both may be -inf."""
    high, low = (a, b) if a > b else (b, a)
    ratio = exp_of_ratio(low - (LOWEST if high < LOWEST else high), like)
    return high + math.log1p(ratio)


@helper
def add_term(peak: Any, others: Any, score: Any, like: Reals) -> tuple[Any, Any]:
    """Add to a running sum, which is `(1 + others) × exp(peak)`. Start from a finite peak and -1.

    Added to the 1, small terms would be rounded away, which over many frames is a bias.
    """
    ratio = exp_of_ratio(-abs(score - peak), like)
    if score > peak:
        return score, (others + rounded(1, like)) * ratio
    return peak, others + ratio


@helper
def log_of_sum(peak: Any, others: Any) -> float:
    total: float = np.float64(peak) + math.log1p(others)
    return total


@helper
def log_add_three(a: float, b: float, c: float, like: Reals) -> float:
    """Return `log_add` of three, whose exponentials do not wait for each other."""
    high, low = (a, b) if a > b else (b, a)
    high, middle = (high, c) if high > c else (c, high)
    peak = LOWEST if high < LOWEST else high
    return high + math.log1p(exp_of_ratio(low - peak, like) + exp_of_ratio(middle - peak, like))

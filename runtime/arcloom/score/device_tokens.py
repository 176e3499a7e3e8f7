"""Token sequences under exact CTC, and the star's column, for emissions that are on a GPU."""

import math
from collections.abc import Callable

import numpy as np

from arcloom.arrays import Array
from arcloom.cuda.ctc import LANES, Chains, add_chain_posteriors, sweep_chains
from arcloom.cuda.memory import cupy
from arcloom.cuda.vectors import fits_shared, shared_room
from arcloom.score.device_targets import DeviceTargets
from arcloom.score.emissions import Emissions


def score_sequences(
    targets: DeviceTargets, emissions: Emissions, blank: int, scales: Array, gradient: Array | None
) -> Array:
    """Return each target's cost, and add `scales` times its gradient to rows if given."""
    longest, columns, width = emissions.shape[-2], emissions.num_columns, targets.most_tokens + 1
    backward, costs = gradient is not None, cupy.empty(emissions.size, np.float64)
    step, table = emissions.utterance_step, 4 * longest * backward
    for group, batch, positions in targets.groups(8 * table):
        size, first_row = group.stop - group.start, group.start * step
        chains = Chains(
            rows=emissions.rows[first_row:],
            utterance_step=step * columns,
            frame_step=emissions.frame_step * columns,
            blank=blank,
            size=size,
            longest=longest,
            costs=costs[group],
            tables=cupy.empty(positions * table, np.float64),
            vectors=cupy.empty(0 if fits_shared(4 * width) else 8 * positions, np.float64),
            backward=backward,
        )
        sweep_chains(size << backward, width, chains, batch, shared_bytes=shared_room(4, 4 * width))
        if gradient is not None:
            own = scales[group], gradient[first_row:]
            add_chain_posteriors.over(size * longest * LANES, chains, batch, *own)
        del chains  # The next part takes its memory.
    found: Array = costs
    return found


def with_star(emissions: Emissions, blank: int) -> tuple[Emissions, Callable[[Array], Array]]:
    """Return the emissions with the star's column, and the way back for rows of their gradient."""
    tokens = emissions.rows.copy()
    tokens[:, blank] = -np.inf
    peaks = cupy.maximum(tokens.max(axis=1, keepdims=True), np.finfo(tokens.dtype).min)
    tokens -= peaks
    cupy.exp(tokens, out=tokens)
    totals = tokens.sum(axis=1, keepdims=True)
    stars = peaks + cupy.log(totals) - math.log(max(emissions.num_columns - 1, 1))

    def pull_back(gradient: Array) -> Array:
        of_star = gradient[:, -1:]
        # Padding may hold NaN, and has no gradient.
        rows: Array = gradient[:, :-1] + cupy.where(of_star != 0, tokens * (of_star / totals), 0)
        return rows

    return emissions._replace(rows=cupy.concatenate([emissions.rows, stars], axis=1)), pull_back


def score_with_star(
    score: Callable[[Emissions, Array | None], Array],
    emissions: Emissions,
    blank: int,
    gradient: Array | None,
) -> Array:
    """Return the costs that `score` finds, given `with_star` and any rows for its gradient."""
    starred, pull_back = with_star(emissions, blank)
    rows = None if gradient is None else starred.zeros()
    costs = score(starred, rows)
    if gradient is not None and rows is not None:
        gradient += pull_back(rows)
    return costs

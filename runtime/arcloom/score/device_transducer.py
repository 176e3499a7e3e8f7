"""A batch of transducer grids whose logits are on a GPU. Nothing here waits for it."""

import numpy as np

from arcloom.arrays import Array
from arcloom.cuda import joiners, memory, transducer
from arcloom.cuda.dialect import WARP
from arcloom.cuda.memory import cupy
from arcloom.cuda.vectors import vector_room
from arcloom.devices import on_gpu
from arcloom.errors import ArcloomError
from arcloom.score.device_targets import DeviceTargets
from arcloom.score.joiners import Joiner
from arcloom.score.transducer_arcs import NUM_PLANES, ArcRules, Kind

_LEAST_LANES = 8  # They read one sector of memory together.
_THREADS_TO_FILL = 2**18  # About what the largest GPUs run at once.


class DeviceGrids:
    """Scores the grids on being made. With `backward`, it can then say more of them.

    Attributes:
        losses: Each utterance's.
    """

    def __init__(
        self,
        joiner: Joiner,
        targets: DeviceTargets,
        rules: ArcRules,
        kind: Kind,
        delay_penalty: float,
        backward: bool,
    ) -> None:
        self._inputs, self._names = joiner.inputs, joiner.terms
        self._batch, self._rules = targets.batch, rules
        self._joiner = _kernel_joiner(joiner)
        logits, positions = self._joiner.logits, targets.most_tokens + 1
        size, frames, slots = len(logits), joiner.max_frames, logits.shape[-2]
        self._shape, self._rows = (size, frames + 1, positions), size * frames * slots
        self._nodes = nodes = size * (frames + 1) * positions
        self.losses: Array = cupy.empty(size, np.float64)
        self._grid = grid = transducer.Grid(
            size=size,
            frames=frames,
            positions=positions,
            slots=slots,
            skew=kind == "regular",
            is_constrained=kind == "constrained",
            is_pruned=joiner.ranges is not None,
            delay_penalty=delay_penalty,
            ranges=cupy.empty(0, np.int64) if joiner.ranges is None else joiner.ranges,
            cells=(cupy.empty if joiner.ranges is None else _unreachable)(
                nodes * NUM_PLANES, np.float64
            ),
            arcs=cupy.empty(2 * nodes, np.float64),
            scores=cupy.empty(nodes << backward, np.float64),
            losses=self.losses,
        )
        # The fewer threads share a row, the less there is to add up among them.
        lanes = _LEAST_LANES if self._rows * _LEAST_LANES >= _THREADS_TO_FILL else WARP
        summing = self._joiner._replace(lanes=min(lanes, self._joiner.lanes))
        planes = rules.reads_rows, rules.smoothing > 0
        joiners.summarise_cells.over(
            self._rows * summing.lanes, summing, grid, self._batch, *planes
        )
        transducer.score_arcs.over(nodes, grid, self._batch, rules)
        shared_bytes, places = vector_room(2 * positions, size << backward)
        arguments = grid, self._batch, cupy.empty(places, np.float64), logits
        transducer.sweep_grid(size << backward, positions, *arguments, shared_bytes=shared_bytes)

    def gradients(self, scales: Array, fastemit: float, clamp: float | None) -> dict[str, Array]:
        """Return the gradient of the scaled losses for each of the joiner's arrays."""
        joiner, dtype = self._joiner, self._joiner.logits.dtype
        shares = cupy.empty(self._nodes * transducer.NUM_SHARES, dtype)
        transducer.share_out.over(
            self._nodes, self._grid, self._batch, self._rules, scales, fastemit, shares
        )
        arguments, found = (joiner, self._grid, self._batch, shares, scales, clamp or np.inf), {}
        for name, values in self._inputs.items():
            gradient = cupy.empty(values.shape, dtype)
            if joiner.is_stored:
                joiners.write_stored_gradient.over(self._rows * joiner.lanes, *arguments, gradient)
            else:
                term = self._names.index(name)
                joiners.write_term_gradient.over(gradient.size, *arguments, term, gradient)
            found[name] = gradient.astype(values.dtype, copy=False)
        return found

    def window_starts(self, width: int) -> Array:
        """Return the first position of each frame's window, [batch, frames]."""
        grid = self._grid
        starts: Array = cupy.zeros((grid.size, grid.frames), np.int64)
        transducer.choose_windows(grid.size, grid.frames, grid, self._batch, width, starts)
        return starts

    def node_scores(self, utterance: int, frames: int, tokens: int) -> Array:
        """Return one grid's scores, [forward or backward, frames + 1, tokens + 1]."""
        scores: Array = self._grid.scores.reshape(2, *self._shape)
        return scores[:, utterance, : frames + 1, : tokens + 1]

    def cells(self, utterance: int, frames: int, tokens: int) -> Array:
        """Wait for one grid's planes, and return them as the CPU has them."""
        planes = self._grid.cells.reshape(*self._shape, NUM_PLANES)[
            utterance, :frames, : tokens + 1
        ]
        return np.ascontiguousarray(np.moveaxis(memory.download(planes), 2, 0))


def _unreachable(size: int, dtype: type) -> Array:
    planes: Array = cupy.full(size, -np.inf, dtype)
    return planes


def _kernel_joiner(joiner: Joiner) -> joiners.Joiner:
    for name, values in joiner.inputs.items():
        if not on_gpu(values):
            raise ArcloomError(f"{name} is on the CPU, but the other logits are on the GPU")
    dtype = np.result_type(*(values.dtype for values in joiner.inputs.values()))
    logits, per_frame, per_cell = (
        joiner.inputs[name].astype(dtype, copy=False) if name in joiner.inputs else None
        for name in joiner.terms
    )
    assert logits is not None
    columns = logits.shape[-1]
    return joiners.Joiner(
        logits=logits,
        per_frame=logits if per_frame is None else per_frame,
        per_cell=logits if per_cell is None else per_cell,
        columns=columns,
        blank=joiner.blank,
        cell_width=0 if per_cell is None else per_cell.shape[2],
        lanes=WARP if columns > 2 * WARP else _LEAST_LANES,
        is_stored=logits.ndim == 4,
        has_per_frame=per_frame is not None,
    )

"""Where a transducer's logits come from.

A joiner sums up each cell of an utterance in the planes of `transducer_arcs`, and turns the
gradients of those planes into the gradients of its own arrays.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from arcloom.arrays import Array, as_int32
from arcloom.devices import beside, gpu, on_gpu, on_host
from arcloom.errors import ArcloomError
from arcloom.jit import kernel
from arcloom.score.emissions import as_floats, column_index, for_kernels
from arcloom.score.logmath import log
from arcloom.score.softmax_rows import non_blank_sum, row_sum, write_row_gradient
from arcloom.score.transducer_arcs import BLANK, LABEL, NON_BLANK, TOTAL, ArcRules

# Given the planes' gradients and a bound, writes an utterance's part of the inputs' gradients,
# which hold zeros, within ± that bound.
Differentiate: TypeAlias = Callable[[Array, float, dict[str, Array]], None]


class Joiner(Protocol):
    """A batch of logits, stored or implied.

    Attributes:
        inputs: The differentiable arrays by name, each with the batch as its first axis.
        batched: The caller's arrays had that axis.
        max_frames: The most frames an utterance may have.
        max_tokens: The most tokens its target may have.
        num_columns: How many logits a cell has, the blank's included.
        blank: The blank's column.
        terms: The names of the logits or their term per position, then per frame, then per cell.
        ranges: The position of each row of stored logits, if they are pruned.
    """

    inputs: dict[str, Array]
    batched: bool
    max_frames: int
    max_tokens: float
    num_columns: int
    blank: int
    terms: tuple[str, str, str]
    ranges: Array | None

    def summarise(
        self, utterance: int, tokens: Array, rules: ArcRules, cells: Array
    ) -> Differentiate:
        """Fill in the planes, which hold -inf, and return the way back from them."""


def with_batch_axis(values: ArrayLike, name: str, axes: str, batched: bool | None = None) -> Array:
    """Return floats with a first axis over the batch, added if `values` has only `axes`."""
    array, rank = as_floats(values, name, anywhere=True), axes.count(",") + 1
    shapes = {True: f"[batch, {axes}]", False: f"[{axes}]"}
    allowed = list(shapes) if batched is None else [batched]
    if array.ndim not in [rank + option for option in allowed]:
        expected = " or ".join(shapes[option] for option in allowed)
        raise ArcloomError(f"{name} must be {expected}, not {array.shape}")
    return for_kernels(array if array.ndim > rank else array[None])


class StoredJoiner:
    """Logits for every cell or, given `ranges`, for a window of positions at each frame."""

    def __init__(self, logits: ArrayLike, blank: int, ranges: ArrayLike | None = None) -> None:
        logits = as_floats(logits, "logits", anywhere=True)
        self._logits = with_batch_axis(logits, "logits", "frames, positions, columns")
        self.inputs = {"logits": self._logits}
        self.batched = logits.ndim == 4
        size, self.max_frames, width, self.num_columns = self._logits.shape
        self.max_tokens = width - 1 if ranges is None else np.inf
        self.blank = column_index(blank, self.num_columns)
        self._starts = np.zeros((size, self.max_frames), np.int64)
        self.terms = "logits", "", ""
        self.ranges = None if ranges is None else _checked_ranges(ranges, logits)
        if self.ranges is not None and not on_gpu(logits):
            self._starts[:] = self.ranges[..., 0]

    def summarise(
        self, utterance: int, tokens: Array, rules: ArcRules, cells: Array
    ) -> Differentiate:
        own = self._logits[utterance], self._starts[utterance], tokens, self.blank
        _summarise(*own, rules.reads_rows, rules.smoothing > 0, cells)

        def differentiate(for_cells: Array, clamp: float, gradients: dict[str, Array]) -> None:
            _differentiate(*own, cells, for_cells, clamp, gradients["logits"][utterance])

        return differentiate


def _checked_ranges(values: Any, logits: Array) -> Array:
    """Return int64 ranges beside the logits. A GPU checks those given there, and gives NaN."""
    if on_gpu(values) and on_gpu(logits):
        ranges: Array = gpu().adopt(values, "ranges")
        if ranges.dtype.kind not in "iu":
            raise ArcloomError(f"ranges must be integers, not {ranges.dtype}")
        ranges = gpu().cupy.ascontiguousarray(ranges, np.int64)
    else:
        ranges = as_int32(on_host(values), "ranges").astype(np.int64)
    if ranges.shape != logits.shape[:-1]:
        raise ArcloomError(
            f"ranges must be {logits.shape[:-1]} for these logits, not {ranges.shape}"
        )
    is_wrong = not on_gpu(ranges) and ((ranges < 0).any() or (np.diff(ranges) != 1).any())
    if is_wrong or not ranges.shape[-1]:
        raise ArcloomError("each frame's range must be consecutive positions, from 0 up")
    return beside(logits, ranges)


@kernel
def _summarise(
    logits: Array,
    starts: Array,
    tokens: Array,
    blank: int,
    log_sums: bool,
    totals: bool,
    cells: Array,
) -> None:
    for frame in range(cells.shape[1]):
        first = starts[frame]
        window = slice(first, first + logits.shape[1])
        peaks, sums = cells[NON_BLANK, frame][window], cells[TOTAL, frame][window]
        if log_sums:
            # Apart from the sums, the logarithms go in vectors and no row waits for one.
            for slot in range(len(peaks)):
                peaks[slot], sums[slot] = non_blank_sum(logits[frame, slot], blank)
            for slot in range(len(peaks)):
                peaks[slot] += log(sums[slot])
        for slot in range(len(peaks)):
            row, position = logits[frame, slot], first + slot
            sums[slot] = row_sum(row) if totals else 0.0
            cells[BLANK, frame, position] = row[blank]
            if position < len(tokens):
                cells[LABEL, frame, position] = row[tokens[position]]


@kernel
def _differentiate(
    logits: Array,
    starts: Array,
    tokens: Array,
    blank: int,
    cells: Array,
    for_cells: Array,
    clamp: float,
    gradient: Array,
) -> None:
    limit, tiny = logits.dtype.type(clamp), np.finfo(logits.dtype).tiny
    for frame in range(cells.shape[1]):
        for slot in range(min(logits.shape[1], cells.shape[2] - starts[frame])):
            row, position = gradient[frame, slot], starts[frame] + slot
            for_cell = for_cells[:, frame, position]
            if abs(for_cell[NON_BLANK]) > tiny or abs(for_cell[TOTAL]) > tiny:
                log_sum = cells[NON_BLANK, frame, position]
                write_row_gradient(
                    logits[frame, slot], log_sum, for_cell[NON_BLANK], for_cell[TOTAL], row
                )
            elif abs(for_cell[BLANK]) <= tiny and abs(for_cell[LABEL]) <= tiny:
                continue
            row[blank] = for_cell[BLANK] + for_cell[TOTAL]
            if position < len(tokens):
                row[tokens[position]] += for_cell[LABEL]
            if clamp < np.inf:
                for column in range(len(row)):
                    row[column] = min(max(row[column], -limit), limit)

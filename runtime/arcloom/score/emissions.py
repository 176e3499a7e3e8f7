"""A batch of model outputs, in the one form that kernels read."""

import mmap
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from arcloom.arrays import Array, read_only
from arcloom.devices import any_on_gpu, cpu_only, gpu, on_gpu
from arcloom.errors import ArcloomError
from arcloom.graph.targets import as_lengths
from arcloom.threads import check_threads, map_in_threads


class Emissions(NamedTuple):
    """Utterance `b` has frame `t` in `rows[first_rows[b] + t * frame_step]`.

    So batch-major and time-major arrays, and overlapping windows, are all read in place.

    Attributes:
        rows: Log-probabilities, [rows, columns], float32 or float64. They may be on a GPU.
        lengths: These may then be there too, unchecked: one that is out of bounds costs NaN.
        shape: That of the caller's array.
    """

    rows: Array
    first_rows: Array
    lengths: Array
    frame_step: int
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return len(self.lengths)

    @property
    def num_columns(self) -> int:
        return int(self.rows.shape[1])

    @property
    def batched(self) -> bool:
        return len(self.shape) == 3

    @property
    def utterance_step(self) -> int:
        """The rows from one utterance's first frame to the next one's, in the caller's array."""
        return 1 if self.frame_step > 1 else self.shape[-2]

    @property
    def longest(self) -> Array:
        """The most frames that each utterance may have, as far as the host knows."""
        return np.full(self.size, self.shape[-2]) if on_gpu(self.lengths) else self.lengths

    def checked_lengths(self) -> Array:
        """Return the lengths on the host, waiting for them and checking them if need be."""
        return as_lengths(self.lengths, "lengths", self.size, self.longest)

    def frames_of(self, utterance: int, rows: Array | None = None) -> Array:
        """Return a view of one utterance in the scores, or in other `rows` laid out alike."""
        rows = self.rows if rows is None else rows
        return rows[self.first_rows[utterance] :: self.frame_step][: self.lengths[utterance]]

    def take(self, utterances: Array) -> "Emissions":
        """Return some of the utterances, in the same rows."""
        return self._replace(
            first_rows=read_only(self.first_rows[utterances]),
            lengths=read_only(self.lengths[utterances]),
        )

    def zeros(self, threads: int = 1) -> Array:
        """Return rows in which to add up a gradient."""
        check_threads(threads)
        if on_gpu(self.rows):
            return cast(Array, gpu().cupy.zeros(self.rows.shape, self.rows.dtype))
        rows = np.zeros(self.rows.shape, self.rows.dtype)
        if rows.nbytes > 2**22:
            # A fresh page that is read before it is written faults twice, and stalls other threads.
            pages = rows.reshape(-1)[:: mmap.PAGESIZE // rows.itemsize]
            map_in_threads(lambda part: part.fill(0), np.array_split(pages, threads), threads)
        return rows

    def as_given(self, rows: Array) -> Array:
        """Return a view of such rows in the shape of the caller's array."""
        if self.frame_step == 1:
            return rows.reshape(self.shape)
        batch, frames, columns = self.shape
        return rows.reshape(frames, batch, columns).swapaxes(0, 1)


def as_floats(values: Any, name: str, *, anywhere: bool = False) -> Array:
    """Return `values` as float32 if they are that or narrower floats, and otherwise as float64.

    They may be on a GPU only with `anywhere`, and then stay there.
    """
    is_on_gpu = on_gpu(values)
    if is_on_gpu and not anywhere:
        cpu_only(f"what takes {name} here", values)
    try:
        array: Array = gpu().adopt(values, name) if is_on_gpu else np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        cause = "pad its parts to one length" if "inhomogeneous" in str(error) else error
        raise ArcloomError(f"{name} must be one array of numbers: {cause}") from None
    if array.dtype.kind not in "fiu":
        raise ArcloomError(f"{name} must be numbers, not {array.dtype}")
    narrow = array.dtype.kind == "f" and array.itemsize <= 4
    return array.astype(np.float32 if narrow else np.float64, copy=False)


def for_kernels(values: Array) -> Array:
    """Return a contiguous array: read-only, unless it is on a GPU."""
    return (
        cast(Array, gpu().cupy.ascontiguousarray(values)) if on_gpu(values) else read_only(values)
    )


def as_emissions(log_probs: ArrayLike, lengths: ArrayLike | None = None) -> Emissions:
    """Read [batch, frames, columns], or [frames, columns] as a batch of one."""
    given = as_floats(log_probs, "log_probs", anywhere=True)
    if given.ndim not in (2, 3) or given.shape[-1] == 0:
        raise ArcloomError(
            f"log_probs must be [batch, frames, columns] or [frames, columns], not {given.shape}"
        )
    scores = given if given.ndim == 3 else given[None]
    batch, frames, columns = scores.shape
    if on_gpu(given) and any_on_gpu(lengths):
        from arcloom.score.device_targets import lengths_anywhere

        counts = lengths_anywhere(lengths, "lengths", batch, frames)
    else:
        counts = as_lengths(lengths, "lengths", batch, frames)
    if not scores.flags.c_contiguous and scores.swapaxes(0, 1).flags.c_contiguous:
        scores, first_rows, frame_step = scores.swapaxes(0, 1), np.arange(batch), batch
    else:
        first_rows, frame_step = np.arange(batch) * frames, 1
    rows = for_kernels(scores).reshape(batch * frames, columns)
    return Emissions(rows, read_only(first_rows, np.int64), counts, frame_step, given.shape)


def column_index(column: int, num_columns: int, name: str = "blank") -> int:
    """Return `column` checked, counting a negative one from the end."""
    if not isinstance(column, int | np.integer) or not -num_columns <= column < num_columns:
        raise ArcloomError(f"{name} is {column!r}, but there are {num_columns} columns")
    return int(column) % num_columns

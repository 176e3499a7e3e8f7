"""Bringing a batch's targets and lengths to the GPU's kernels, without waiting for any."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from arcloom.arrays import Array, offsets_of
from arcloom.cuda import memory
from arcloom.cuda.memory import cupy
from arcloom.cuda.targets import RAGGED, Limits, Rows, Transcripts, check_targets
from arcloom.cuda.walks import rewrite_repeats
from arcloom.devices import any_on_gpu, beside, joined, on_gpu
from arcloom.errors import ArcloomError
from arcloom.graph.targets import Targets, as_lengths, padded_rows
from arcloom.score import device_trellis


class DeviceTargets(NamedTuple):
    """A batch, and what the host knows of its sizes.

    Attributes:
        lengths: Each target's, on the host if they were given there; likewise `frames`.
        widths: The room that each target has among the tokens, if the host knows that.
        read: Returns the targets on the host, or says what is wrong with them. It may wait.
    """

    batch: Transcripts
    most_tokens: int
    lengths: Array
    frames: Array
    widths: Array | None
    most_frames: int
    read: Callable[[], Targets]

    def checked(self) -> tuple[Array, Targets]:
        """Return the frames on the host, checked likewise, and the targets."""
        return as_lengths(self.frames, "lengths", len(self.frames), self.most_frames), self.read()

    def groups(self, bytes_per_position: int) -> Iterator[tuple[slice, Transcripts, int]]:
        """Yield runs of utterances to work on at once, their batch, and their most positions."""
        batch, size = self.batch, len(self.lengths)
        total = batch.tokens.size + size
        if self.widths is None or total * bytes_per_position <= device_trellis.TABLE_BYTES:
            yield from [(slice(0, size), batch, total)] * bool(size)
            return
        sizes = (self.widths + 1) * bytes_per_position
        for group in device_trellis.groups_within(sizes, device_trellis.TABLE_BYTES):
            own = Transcripts(batch.tokens, *(values[group] for values in batch[1:]))
            yield group, own, int((self.widths[group] + 1).sum())

    def padded(self) -> tuple[Array, Array]:
        """Do as `Targets.padded`, on the GPU."""
        return padded_rows(*self.batch[:3], self.most_tokens)

    def without_repeats(self, labels: Array) -> "DeviceTargets":
        """Do as `without_repeats`, to the batch alone."""
        if not len(labels):
            return self
        batch = self.batch
        tokens, counts = (cupy.empty(len(own), np.int64) for own in (batch.tokens, batch.counts))
        rewrite_repeats(len(counts), 1, batch, memory.upload(labels), len(labels), tokens, counts)
        return self._replace(batch=batch._replace(tokens=tokens, counts=counts))


class Ragged(NamedTuple):
    """Values end to end, on either side, and the width of each row if they came in rows."""

    values: Array
    widths: Array | None

    @staticmethod
    def of(given: Any, name: str, kinds: str, size: int) -> "Ragged | None":
        """Read a matrix, a list of `size` rows or one flat row; None if it is no such thing."""
        try:
            given = given.tolist() if getattr(given, "dtype", None) == np.object_ else given
            if isinstance(given, Sequence) and len(given) and np.ndim(given[0]):
                rows = [_as_array(row, name) for row in given]
                widths: Array | None = np.array([len(row) for row in rows])
                values = joined([row for row in rows if len(row)] or rows[:1])
                is_shaped = values.ndim == 1
            else:
                values = _as_array(given, name)
                widths = np.full(len(values), values.shape[1]) if values.ndim == 2 else None
                is_shaped = values.ndim in (1, 2)
        except (TypeError, ValueError):
            return None
        suits = not values.size or values.dtype.kind in kinds
        fits = widths is None or len(widths) == size
        return Ragged(values.ravel(), widths) if is_shaped and suits and fits else None

    def on_gpu(self, dtype: type, counts: Array) -> tuple[Array, Rows]:
        """Return the values and their rows there. Those of a flat row have `counts` entries."""
        values: Array = self.values.astype(dtype, copy=False)
        total = len(values)
        values = cupy.ascontiguousarray(values) if on_gpu(values) else memory.upload(values)
        widths = counts if self.widths is None else self.widths
        if on_gpu(widths):
            # Seen as unsigned, a negative count is too large too. Either way they do not add up.
            ends = np.minimum(widths.view(np.uint64), total + 1).view(np.int64).cumsum()
        elif len(widths) and (widths == total / len(widths)).all():
            return values, Rows(cupy.empty(0, np.int64), int(widths[0]), total)
        else:
            ends = memory.upload(offsets_of(widths)[1:])
        return values, Rows(ends, RAGGED, total)


def device_targets(
    given: tuple[Any, ...], size: int, limits: Limits, read: Callable[[], Targets]
) -> DeviceTargets:
    """Take (targets, lengths, target lengths, and whatever else goes with them), each anywhere.

    `read` checks the targets on the host. It is called now only if that means no wait, or if they
    cannot be valid. A GPU checks the rest, and gives NaN.
    """
    targets, lengths, target_lengths = given[:3]
    frames, read = lengths_anywhere(lengths, "lengths", size, limits.frames), functools.cache(read)
    if limits.tokens < 0 or not any_on_gpu(targets, target_lengths):
        read()
    if not any_on_gpu(*given):
        (tokens, offsets), counts = read(), read().lengths
        arrays = tokens.astype(np.int64), offsets[:-1], counts, frames, np.zeros(size)
        batch, most = Transcripts._make(memory.upload_all(*arrays)), int(counts.max(initial=0))
        return DeviceTargets(batch, most, counts, frames, counts, limits.frames, read)

    rows = Ragged.of(targets, "targets", "iu", size)
    if rows is not None and rows.widths is None and target_lengths is None:
        rows = rows._replace(widths=np.array([len(rows.values)])) if size == 1 else None
    if rows is None:
        rows = Ragged(read().tokens, read().lengths)
    widths, total = rows.widths, len(rows.values)
    counts = lengths_anywhere(
        target_lengths, "target_lengths", size, total if widths is None else widths
    )
    if widths is None and not on_gpu(counts):
        widths = counts if counts.sum() == total else read().lengths
    bounds = widths if on_gpu(counts) else counts
    most = min(total if bounds is None else int(bounds.max(initial=0)), limits.tokens)

    values, places = rows.on_gpu(np.int64, counts)
    batch = Transcripts._make([values, *cupy.empty((3, size), np.int64), cupy.empty(size, float)])
    if any_on_gpu(counts, frames):
        sizes = [beside(values, own) for own in (counts, frames)]
    else:
        sizes = memory.upload_all(counts, frames)
    check_targets(size, most, places, *sizes, limits, batch)
    return DeviceTargets(batch, most, counts, frames, widths, limits.frames, read)


def lengths_anywhere(lengths: Any, name: str, size: int, limits: Any) -> Array:
    """Do as `as_lengths`, but leave those on the GPU there, with their values unchecked."""
    if not any_on_gpu(lengths):
        return as_lengths(lengths, name, size, limits)
    counts = _as_array(lengths, name).ravel()
    if counts.size and counts.dtype.kind not in "iu":
        raise ArcloomError(f"{name} must be integers, not {counts.dtype}")
    if len(counts) != size:
        raise ArcloomError(f"{name} has {len(counts)} entries for {size} utterances")
    integers: Array = cupy.ascontiguousarray(counts, np.int64)
    return integers


def _as_array(values: Any, name: str) -> Array:
    if on_gpu(values):
        return memory.adopt(values, name)
    if any_on_gpu(values):
        return joined([_as_array(value, name).ravel() for value in values])
    return np.asarray(values)

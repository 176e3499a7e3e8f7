"""Graphs against emissions that are on a GPU. Only best paths make the host wait for it."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from arcloom.arrays import Array, offsets_of
from arcloom.cuda import memory
from arcloom.cuda import trellis_kernels as kernels
from arcloom.cuda.memory import cupy
from arcloom.cuda.trellis_layout import Terms, arrange
from arcloom.cuda.vectors import fits_shared, shared_room
from arcloom.devices import beside
from arcloom.graph.batch import GraphBatch
from arcloom.score.order import depths_of
from arcloom.score.origins import take_or_zero
from arcloom.score.trellis_layout import epsilon_depths

# Jobs run in groups whose forward and backward scores fit in this, or else one at a time.
TABLE_BYTES = 2**31


class DeviceJobs(NamedTuple):
    """The arrays of `Jobs`, but for the scales. Only `lengths` may be on the GPU.

    Attributes:
        longest: The most that each length may be.
    """

    graphs: Array
    first_rows: Array
    longest: Array
    arcs_at: Array
    states_at: Array
    lengths: Array


class Wanted(NamedTuple):
    """What to compute besides the costs. Each array is added to, if it is given."""

    tropical: bool
    scales: Array
    gradient: Array | None = None
    counts: tuple[Array, Array] | None = None  # Of arcs, and of final states.
    paths: bool = False


class Resident(NamedTuple):
    """Graphs on the GPU, arranged for the sweeps and for the posteriors."""

    graphs: kernels.Graphs
    sweeps: kernels.Sums
    columns: kernels.Sums


class Bounds(NamedTuple):
    """What the host knows of `size` graphs: the most that any has of each thing.

    Attributes:
        widths: The least and the most; likewise `kept`, of the states whose scores are kept.
        vectors: The places of all jobs' vectors.
    """

    size: int
    widths: tuple[int, int]
    kept: tuple[int, int]
    arcs: int
    column_sums: int
    frames: int = 0
    vectors: int = 0


class DeviceLayout:
    """Some graphs, arranged once and uploaded once for each stream that reads them."""

    def __init__(self, graphs: GraphBatch) -> None:
        self._graphs, self._states = graphs, np.diff(graphs.state_offsets)
        owners, (sources, destinations, labels) = graphs.arc_owners(), graphs.arcs[:3]
        depths, reads = _epsilon_depths(graphs, owners), labels > 0
        self._deepest, firsts = int(depths.max(initial=0)), graphs.state_offsets[owners]
        onward = np.where(reads, 0, depths[firsts + destinations])
        back = np.where(reads, 0, self._deepest - depths[firsts + sources])
        columns, arcs, offsets = labels - np.int32(1), np.arange(len(labels)), graphs.arc_offsets
        forward = onward, destinations, sources, columns, arcs
        backward = back, sources, destinations, columns, arcs
        both = Terms._make(map(np.append, forward, backward))
        self._sweeps, places = arrange(
            both, np.append(offsets, offsets[1:] + len(arcs)), np.tile(self._states, 2)
        )
        reading = Terms._make(
            part[reads] for part in (onward, columns, sources, destinations, arcs)
        )
        self._columns, _ = arrange(reading, offsets_of(reads)[offsets], None)
        self._widths = places.reshape(2, -1).max(axis=0)
        self._bounds = Bounds(
            graphs.size,
            widths=_least_and_most(self._widths),
            kept=_least_and_most(self._states),
            arcs=int(np.diff(offsets).max(initial=0)),
            column_sums=int(np.diff(self._columns.first_sums).max(initial=0)),
        )
        self._resident: dict[Any, Resident] = {}

    def run(
        self,
        rows: Array,
        frame_step: int,
        jobs: DeviceJobs,
        wanted: Wanted,
        costs: Array | None = None,
        final_costs: Array | None = None,
    ) -> tuple[Array, list[Array]]:
        """Return each job's cost, and its best path if wanted. Costs given replace the graphs'."""
        resident = self._here(rows, costs, final_costs)
        backward = wanted.paths or wanted.gradient is not None or wanted.counts is not None
        widths = self._widths[jobs.graphs]
        places = widths if wanted.tropical else 2 * self._states[jobs.graphs]
        sizes = (jobs.longest + 1) * places * backward
        # A path takes at most one ε arc of each depth at a position.
        path_ends = np.cumsum((jobs.longest + 1) * (self._deepest + 1) * wanted.paths)
        outputs = outputs_for(wanted, rows, path_ends)
        found, scales = cupy.empty(len(sizes), np.float64), beside(rows, wanted.scales)
        lengths = beside(rows, jobs.lengths)
        for group in groups_within(8 * sizes, TABLE_BYTES):
            tables, vectors = offsets_of(sizes[group]), offsets_of(4 * widths[group])
            fields = [
                *(own[group] for own in jobs[:5]),
                tables[:-1],
                vectors[:-1],
                path_ends[group],
            ]
            work = kernels.Work(
                rows=rows,
                num_columns=rows.shape[1],
                frame_step=frame_step,
                jobs=memory.upload(np.stack(fields, axis=1, dtype=np.int64)),
                lengths=lengths[group],
                scales=scales[group],
                costs=found[group],
                tables=cupy.empty(int(tables[-1]), np.float64),
                vectors=found[:0],
                tropical=wanted.tropical,
                backward=backward,
            )
            bounds = self._bounds._replace(frames=jobs.longest[group].max(), vectors=vectors[-1])
            sweep(resident, work, outputs._replace(path_starts=outputs.path_starts[group]), bounds)
            del work  # The next part takes its memory.
        if not wanted.paths:
            return found, []
        arcs, starts = memory.download(outputs.path_arcs), memory.download(outputs.path_starts)
        return found, [arcs[start:end] for start, end in zip(starts, path_ends, strict=True)]

    def _here(self, rows: Array, costs: Array | None, final_costs: Array | None) -> Resident:
        key, graphs = (memory.current_stream(), rows.dtype), self._graphs
        if key not in self._resident:
            sources, destinations, labels, _, own_costs = graphs.arcs
            scored = (
                [*sums, _as_scores(take_or_zero(own_costs, sums.arcs), rows)]
                for sums in (self._sweeps, self._columns)
            )
            # In the order of a shape's fields.
            shapes = graphs.starts, graphs.arc_offsets[:-1], np.diff(graphs.arc_offsets)
            sizes = graphs.state_offsets[:-1], self._states, self._states, self._widths
            arrays = [sources, destinations, labels - np.int32(1), own_costs, graphs.final_costs]
            arrays += [np.stack([*shapes, *sizes], axis=1), *next(scored), *next(scored)]
            uploaded = iter(memory.upload_all(*arrays))
            self._resident[key] = Resident(
                kernels.Graphs._make([*islice(uploaded, 6), False]),
                *(
                    kernels.Sums._make(islice(uploaded, len(kernels.Sums._fields)))
                    for _ in range(2)
                ),
            )
        own, *sums = self._resident[key]
        if final_costs is not None:
            own = own._replace(final_costs=costs_beside(rows, final_costs))
        if costs is not None:
            own = own._replace(costs=costs_beside(rows, costs))
            sums = [
                part._replace(scores=_as_scores(take_or_zero(own.costs, part.arcs), rows))
                for part in sums
            ]
        return Resident(own, *sums)


def outputs_for(wanted: Wanted, rows: Array, path_ends: Array | None = None) -> kernels.Outputs:
    """Return what is to be added to, and room for the paths if they are wanted."""
    arc_counts, final_counts = wanted.counts or (cupy.empty(0, np.float64),) * 2
    if wanted.paths and path_ends is not None:
        paths = cupy.zeros(int(path_ends.max(initial=0)), np.int32), memory.upload(path_ends)
    else:
        paths = cupy.empty(0, np.int32), cupy.empty(0, np.int64)
    gradient = rows[:0] if wanted.gradient is None else wanted.gradient
    flags = wanted.gradient is not None, wanted.counts is not None, wanted.paths
    return kernels.Outputs(gradient, arc_counts, final_counts, *paths, *flags)


def sweep(resident: Resident, work: kernels.Work, outputs: kernels.Outputs, bounds: Bounds) -> None:
    """Run some jobs. This provides `work.vectors`."""
    jobs, is_paired = len(work.costs), work.backward and not work.tropical
    if not fits_shared(2 * bounds.widths[1]):
        work = work._replace(vectors=cupy.empty(int(bounds.vectors), np.float64))
    graphs, sweeps, columns = resident
    room = shared_room(2 * bounds.widths[0], 2 * bounds.widths[1])
    sweeping = graphs, sweeps, work, outputs, bounds.size
    kernels.sweep_trellis(jobs << is_paired, bounds.kept[1], *sweeping, shared_bytes=room)
    if is_paired and outputs.has_gradient:
        room = shared_room(2 * bounds.kept[0], 2 * bounds.kept[1])
        adding = graphs, columns, work, outputs.gradient, bounds.frames
        kernels.add_posteriors(jobs * bounds.frames, bounds.column_sums, *adding, shared_bytes=room)
    if is_paired and outputs.has_counts:
        blocks = -(-max(bounds.arcs, 1) // kernels.count_arcs.max_threads)
        kernels.count_arcs(jobs * blocks, bounds.arcs, graphs, work, outputs, blocks)


def groups_within(sizes: Array, limit: int) -> Iterator[slice]:
    """Yield runs of indices whose sizes add up to at most `limit`, or that hold just one."""
    offsets, first = offsets_of(sizes), 0
    while first < len(sizes):
        end = max(int(offsets.searchsorted(offsets[first] + limit, "right")) - 1, first + 1)
        yield slice(first, end)
        first = end


def _least_and_most(values: Array) -> tuple[int, int]:
    return int(values.min(initial=2**62)), int(values.max(initial=0))


def costs_beside(rows: Array, costs: Array) -> Array:
    """Return costs as kernels take them, on the GPU with `rows`."""
    contiguous: Array = cupy.ascontiguousarray(beside(rows, costs), np.float64)
    return contiguous


@np.errstate(over="ignore")
def _as_scores(costs: Array, rows: Array) -> Array:
    return (-costs).astype(rows.dtype)


def _epsilon_depths(graphs: GraphBatch, owners: Array) -> Array:
    """Return the most ε arcs on a path into each state of the batch, refusing a cycle of them."""
    silent, count = graphs.arcs.input_labels == 0, len(graphs.final_costs)
    firsts = graphs.state_offsets[owners[silent]]
    sources, destinations = (firsts + ends[silent] for ends in graphs.arcs[:2])
    depths = depths_of(sources, destinations, count)
    if depths.min(initial=0) < 0:
        epsilon_depths(graphs, int(graphs.state_offsets.searchsorted(depths.argmin(), "right")) - 1)
    return depths.astype(np.int64)

"""A graph against a batch of emissions, without building their composition."""

import math
import weakref
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from arcloom.arrays import Array, offsets_of, read_only
from arcloom.devices import check_beside, gpu, on_gpu
from arcloom.errors import ArcloomError
from arcloom.graph.batch import GraphBatch
from arcloom.graph.graph import Graph
from arcloom.score import scaled
from arcloom.score.emissions import Emissions
from arcloom.score.lanes import LANES, aligned_empty
from arcloom.score.trellis_kernels import Jobs, Outputs, Settings, Workspace, run_jobs, vector_width
from arcloom.score.trellis_layout import Layout, lay_out
from arcloom.threads import check_threads, even_ranges, map_in_threads, useful_threads

if TYPE_CHECKING:
    from arcloom.score.device_trellis import DeviceLayout

# A thread keeps all forward vectors if they fit in this, and otherwise about 2√frames of them.
TABLE_BYTES = 2**26


class Trellis(NamedTuple):
    """The results for a batch. What was not asked for is empty.

    Attributes:
        costs: Each utterance's: infinite if it has no path, and NaN if it read NaN or +inf.
        counts: How often each utterance is expected to take each arc of its graph, times its
            scale, one utterance after another. This is the gradient for the arcs' costs.
        final_counts: The same for ending in each state.
        paths: The arcs of each utterance's best path, numbered within its graph.
    """

    costs: Array
    counts: Array
    final_counts: Array
    paths: list[Array]


class _Arrangements:
    """What depends only on a graph's shape, and so is worked out once."""

    def __init__(self, graphs: GraphBatch) -> None:
        self.graphs = graphs

    @cached_property
    def exact(self) -> Layout:
        return lay_out(self.graphs, 0, self.graphs.size)

    @cached_property
    def scaled(self) -> scaled.ScaledLayout:
        return scaled.lay_out_scaled(self.graphs)

    @cached_property
    def device(self) -> "DeviceLayout":
        from arcloom.score.device_trellis import DeviceLayout

        return DeviceLayout(self.graphs)

    def exact_for(self, graph: GraphBatch) -> Layout:
        """Return the layout of the one graph, with the costs of `graph`."""
        if graph is self.graphs:
            return self.exact
        return self.exact.with_costs(graph.arcs.costs, graph.arc_offsets)


_ARRANGEMENTS: weakref.WeakKeyDictionary[Graph, _Arrangements] = weakref.WeakKeyDictionary()


def run_trellis(
    graphs: GraphBatch | Graph,
    emissions: Emissions,
    *,
    costs: Array | None = None,
    final_costs: Array | None = None,
    tropical: bool = False,
    scales: Array | None = None,
    gradient: Array | None = None,
    arc_counts: bool = False,
    paths: bool = False,
    threads: int = 1,
) -> Trellis:
    """Score one graph against every utterance, or a graph each.

    Args:
        graphs: Their arcs read frames. A `Graph` is arranged once and remembered.
        costs: Stands in for the arcs' costs, as `final_costs` does for the states'.
        tropical: Take the best path, not the sum of all.
        scales: Each utterance's factor in the gradients; 1 if not given.
        gradient: Rows like the emissions', to which the costs' gradient is added.
        arc_counts: Also return `counts` and `final_counts`.
        paths: Also return the best paths. This needs `tropical`.
    """
    check_threads(threads)
    if isinstance(graphs, Graph):
        graphs.check_width(emissions.num_columns)
        if graphs not in _ARRANGEMENTS:
            _ARRANGEMENTS[graphs] = _Arrangements(GraphBatch.of([graphs], as_columns=True))
        arrangements = _ARRANGEMENTS[graphs]
    else:
        check_columns(graphs, emissions.num_columns)
        arrangements = _Arrangements(graphs)
    batch = arrangements.graphs
    if batch.size not in (1, emissions.size):
        raise ArcloomError(f"there are {batch.size} graphs for {emissions.size} utterances")

    which = np.arange(emissions.size) % max(batch.size, 1)
    arcs_at = offsets_of(np.diff(batch.arc_offsets)[which])
    states_at = offsets_of(np.diff(batch.state_offsets)[which])
    scales = np.ones(emissions.size) if scales is None else scales
    if on_gpu(emissions.rows):
        from arcloom.score.device_trellis import DeviceJobs, Wanted

        counts, ends = (gpu().cupy.zeros(int(at[-1]) * arc_counts) for at in (arcs_at, states_at))
        totals, arcs = arrangements.device.run(
            emissions.rows,
            emissions.frame_step,
            DeviceJobs(
                which,
                emissions.first_rows,
                emissions.longest,
                arcs_at,
                states_at,
                emissions.lengths,
            ),
            Wanted(tropical, scales, gradient, (counts, ends) if arc_counts else None, paths),
            costs,
            final_costs,
        )
        return Trellis(totals, counts, ends, arcs)
    check_beside(emissions.rows, costs, final_costs)
    batch = batch if costs is None else batch.with_costs(costs)
    if final_costs is not None:
        batch = batch._replace(final_costs=read_only(final_costs, np.float64))
    jobs = make_jobs(
        which, emissions.first_rows, emissions.lengths, scales, arcs_at[:-1], states_at[:-1]
    )
    outputs = make_outputs(
        emissions,
        emissions.size,
        gradient,
        arcs_at[-1] if arc_counts else 0,
        states_at[-1] if arc_counts else 0,
    )
    remaining = np.arange(emissions.size)
    if batch.size == 1 and not tropical and scaled.suits(batch, emissions):
        remaining = scaled.run_scaled(
            batch, arrangements.scaled, emissions, scales, outputs, threads
        )
        jobs = make_jobs(*(values[remaining] for values in jobs))

    best_paths: list[Array] = []
    if len(remaining):
        shared = arrangements.exact_for(batch) if batch.size == 1 else None
        outputs_left = outputs._replace(costs=np.empty(len(remaining)))

        def run(part: range) -> list[Array]:
            layout, first = (
                (shared, 0) if shared else (lay_out(batch, part.start, part.stop), part.start)
            )
            return run_exact(
                batch, layout, first, emissions, jobs, part, outputs_left, tropical, paths
            )

        # An arc takes about a nanosecond a frame each way, and wide frames cost cache misses too.
        work = (jobs.lengths + 1) * (np.diff(arcs_at)[remaining] + emissions.num_columns // 4)
        threads = useful_threads(threads, work.sum() * (1 if gradient is None else 2))
        for found in map_in_threads(run, even_ranges(work, threads), threads):
            best_paths += found
        outputs.costs[remaining] = outputs_left.costs
    return Trellis(outputs.costs, outputs.arc_counts, outputs.final_counts, best_paths)


def check_columns(graphs: GraphBatch, num_columns: int) -> None:
    """Refuse graphs that read a column which the scores lack."""
    widest = graphs.arcs.input_labels.max(initial=0)
    if widest > num_columns:
        raise ArcloomError(f"the scores have {num_columns} columns, but a graph reads {widest}")


def make_jobs(*fields: Array) -> Jobs:
    """Return `Jobs` of these fields, with the types that the kernel expects."""
    kinds = (np.float64 if name == "scales" else np.int64 for name in Jobs._fields)
    return Jobs._make(map(read_only, fields, kinds))


def make_outputs(
    emissions: Emissions, jobs: int, gradient: Array | None, arcs: int, states: int
) -> Outputs:
    """Return room for the costs of some jobs and for so many counts."""
    if gradient is None:
        gradient = np.empty((0, emissions.num_columns), emissions.rows.dtype)
    no_paths = np.empty(0, np.int32), np.empty(0, np.int64)
    return Outputs(np.empty(jobs), gradient, np.zeros(arcs), np.zeros(states), *no_paths)


def run_exact(
    graphs: GraphBatch,
    layout: Layout,
    first_graph: int,
    emissions: Emissions,
    jobs: Jobs,
    part: range,
    outputs: Outputs,
    tropical: bool,
    paths: bool = False,
) -> list[Array]:
    """Run some jobs on this thread, given a layout of the graphs from `first_graph` on."""
    steps = layout.graph_steps
    last_graph = first_graph + len(steps) // 2
    width = vector_width(int(np.diff(graphs.state_offsets[first_graph : last_graph + 1]).max()))
    positions = jobs.lengths[part.start : part.stop] + 1
    longest = int(positions.max(initial=1))
    if paths:
        # A path takes at most one arc of each ε step at a position.
        epsilon_steps = int((steps[2::2] - steps[1::2]).max())
        ends = np.zeros(len(jobs.lengths), np.int64)
        ends[part.start : part.stop] = np.cumsum(positions * (epsilon_steps + 1))
        outputs = outputs._replace(
            path_arcs=np.empty(ends.max(), np.int32), path_starts=ends.copy()
        )
    backward = any(values.size for values in outputs[1:])
    if not backward:
        span = min(longest, max(2**15 // width, 2))
    else:
        span = longest if 8 * longest * width <= TABLE_BYTES else math.isqrt(longest) + 1
    space = Workspace(
        aligned_empty((span + 1) * width),
        aligned_empty(-(-longest // span) * width if backward and span < longest else 0),
        aligned_empty(2 * width),
        aligned_empty(int(np.diff(layout.first_rows[steps[::2]]).max()) * LANES),
    )
    precision = float(np.finfo(emissions.rows.dtype).eps)
    settings = Settings(first_graph, emissions.frame_step, span, tropical, backward, precision)
    run_jobs(graphs, layout, emissions.rows, jobs, part.start, part.stop, settings, space, outputs)
    return [outputs.path_arcs[outputs.path_starts[job] : ends[job]].copy() for job in part if paths]

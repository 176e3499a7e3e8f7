"""Builds each target's graph on the GPU and scores it there. Nothing here waits for it.

The host only reserves room: for each position of the targets, the most that any could need.
"""

import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from arcloom.arrays import Array
from arcloom.cuda import arranging, memory, products, transcripts
from arcloom.cuda import trellis_kernels as kernels
from arcloom.cuda.memory import cupy
from arcloom.cuda.targets import Transcripts
from arcloom.graph.graph import Graph
from arcloom.graph.topology import Topology
from arcloom.graph.topology_product import OWN_MOVES
from arcloom.score.composition import as_left_side
from arcloom.score.device_targets import DeviceTargets
from arcloom.score.device_transcripts import Shape, empty_graphs
from arcloom.score.device_trellis import Bounds, Resident, Wanted, costs_beside, outputs_for, sweep
from arcloom.score.emissions import Emissions
from arcloom.score.origins import sum_by_origin
from arcloom.score.product_widths import Widths, product_widths

# The most bytes to reserve for graphs that cannot be built in smaller parts.
MOST_ROOM = 2**31

_WIDTHS: weakref.WeakKeyDictionary[Graph, dict[bool, Widths | None]] = weakref.WeakKeyDictionary()


class Builder(NamedTuple):
    """How targets become graphs of frames, and the room that each position then needs.

    Attributes:
        build: Given the graphs of tokens, the room and the graphs to fill, it returns any origins.
        num_weights: The arcs of a graph that was composed with, if their gradient is wanted.
    """

    shape: Shape
    kept: int
    passing: int
    arcs: int
    build: Callable[[kernels.Graphs, products.Room, kernels.Graphs], Array | None] | None = None
    by_state: bool = False
    num_weights: int | None = None

    @property
    def states(self) -> int:
        return self.kept + self.passing

    @property
    def sums(self) -> int:
        return max(2 * self.states, 0 if self.by_state else self.arcs)

    @property
    def nbytes(self) -> int:
        """About what a position takes, from its graph of tokens to its arranged sums."""
        return 20 * len(self.shape.slots) + 72 * self.arcs + 48 * self.sums + 120 * self.states

    def suits(self, targets: DeviceTargets) -> bool:
        """Tell whether the room for the largest part of a batch is within bounds."""
        widths = targets.batch.tokens.size if targets.widths is None else targets.widths
        return self.nbytes * (int(np.max(widths, initial=0)) + 1) <= MOST_ROOM


def _usable_slots(shape: Shape) -> tuple[int, int]:
    """Return the slots to follow, and those to follow after an ε arc. Runs stand in for skips."""
    runs = shape.count(transcripts.RUN)
    usable = len(shape.slots) - (shape.count(transcripts.SKIPPING) if runs else 0)
    return usable, usable - runs


def spelling(
    shape: Shape, topology: Topology | None, blank: int, num_columns: int, most_tokens: int
) -> Builder:
    """Return the product with a topology, or with none the graphs of tokens as they are."""
    if topology is None:
        return Builder(shape, 1, 0, len(shape.slots))
    own = shape.count(transcripts.NEXT, transcripts.SPARE)
    naming = transcripts.FOR_WORD, transcripts.BETWEEN_WORDS
    fixed = len({slot.detail for slot in shape.slots if slot.kind in naming})
    blanks = 1 if topology.spacing is None else topology.spacing + 2
    kept = min(own + fixed, num_columns) * (topology.max_duration or 1) + blanks
    # Skips carry along the token that came before them.
    carried = min(own * shape.reach + fixed, num_columns) if topology.blank_between_repeats else 1
    passing = carried + blanks if shape.reach else 0

    def build(tokens: kernels.Graphs, room: products.Room, frames: kernels.Graphs) -> None:
        threads = (most_tokens + 1) * kept
        products.spell_transcripts(
            len(tokens.shapes), threads, tokens, topology.rules(blank), room, frames
        )

    usable, after_skip = _usable_slots(shape)
    arcs = kept * (OWN_MOVES + usable) + passing * after_skip
    return Builder(shape, kept, passing, arcs, build, by_state=True)


def composition(graph: Graph, costs: Array | None, shape: Shape, counted: bool) -> Builder | None:
    """Return the product with a graph's output; None if no bound on its size can be found."""
    known, repeating = _WIDTHS.setdefault(graph, {}), shape.count(transcripts.AGAIN) > 0
    if repeating not in known:
        known[repeating] = product_widths(graph, repeating)
    widths = known[repeating]
    if widths is None:
        return None

    def arrays() -> list[Array]:
        (arcs, final_costs, *_), index = as_left_side(graph)
        return [*index, arcs.destinations, graph.columns.astype(np.int32), final_costs, arcs.costs]

    *fields, own_costs = memory.resident(graph, arrays)
    costs = own_costs if costs is None else costs_beside(own_costs, costs)

    def build(tokens: kernels.Graphs, room: products.Room, product: kernels.Graphs) -> Array:
        origins: Array = cupy.full(len(product.costs), -1, np.int64)
        left = products.Left._make([*fields, costs, graph.start, graph.num_arcs, origins])
        threads = widths.states * (room.slots + 1)
        products.compose_transcripts(len(tokens.shapes), threads, left, tokens, room, product)
        return origins

    weights = graph.num_arcs if counted else None
    return Builder(shape, widths.states, 0, widths.arcs, build, num_weights=weights)


def score_products(
    targets: DeviceTargets,
    builder: Builder,
    scales: Array,
    emissions: Emissions,
    gradient: Array | None,
) -> tuple[Array, Array | None]:
    """Return each target's cost, and with a gradient any for the weights: [batch, weights].

    `scales` times the costs' gradient is added to the rows of `gradient`.
    """
    longest, backward, most = emissions.shape[-2], gradient is not None, targets.most_tokens + 1
    table, weights = 2 * (longest + 1) * builder.kept * backward, builder.num_weights
    is_counted = backward and weights is not None
    costs = cupy.empty(emissions.size, np.float64)

    def score(group: slice, batch: Transcripts, positions: int) -> Array | None:
        """Score one part, whose memory is free again when this returns."""
        size, step = group.stop - group.start, emissions.utterance_step
        room = positions, builder.states, builder.kept, builder.arcs, builder.sums
        extent = arranging.Extent(
            size, *room, group.start * step, step, longest, emissions.num_columns
        )
        graphs, origins = _built(builder.shape.graphs(group, batch, positions), builder, positions)
        resident, jobs = _arranged(graphs, extent, emissions.rows, backward)
        work = kernels.Work(
            rows=emissions.rows,
            num_columns=emissions.num_columns,
            frame_step=emissions.frame_step,
            jobs=jobs,
            lengths=batch.lengths,
            scales=scales[group],
            costs=costs[group],
            tables=cupy.empty(positions * table, np.float64),
            vectors=costs[:0],
            tropical=False,
            backward=backward,
        )
        bounds = Bounds(
            size,
            widths=(1, most * builder.states),
            kept=(1, most * builder.kept),
            arcs=most * builder.arcs,
            column_sums=min(most * builder.kept, emissions.num_columns + most),
            frames=longest,
            vectors=4 * positions * builder.states,
        )
        taken = (
            cupy.zeros(len(graphs.costs) * is_counted),
            cupy.zeros(len(graphs.final_costs) * is_counted),
        )
        wanted = Wanted(False, scales, gradient, taken if is_counted else None)
        sweep(resident, work, outputs_for(wanted, emissions.rows), bounds)
        if not is_counted or origins is None or weights is None:
            return None
        return sum_by_origin(taken[0], origins, size * weights).reshape(size, weights)

    counts = [score(*part) for part in targets.groups(8 * table + builder.nbytes)]
    return costs, np.concatenate([cupy.zeros((0, weights)), *counts]) if is_counted else None


def _built(
    tokens: kernels.Graphs, builder: Builder, positions: int
) -> tuple[kernels.Graphs, Array | None]:
    """Return the graphs of frames, and any origins of their arcs."""
    if builder.build is None:
        return tokens, None
    states, shape = positions * builder.states, builder.shape
    graphs = empty_graphs(len(tokens.shapes), states, positions * builder.arcs, builder.by_state)
    sizes = len(shape.slots), *_usable_slots(shape), builder.kept, builder.passing, builder.arcs
    room = products.Room(*sizes, cupy.empty(states, np.int64), cupy.empty(2 * states, np.int64))
    return graphs, builder.build(tokens, room, graphs)


def _arranged(
    graphs: kernels.Graphs, extent: arranging.Extent, rows: Array, backward: bool
) -> tuple[Resident, Array]:
    """Return the graphs ready to sweep, and their jobs."""
    parts = arranging.NUM_PARTS if backward else 1
    positions, blocks = parts * extent.positions, parts * extent.size
    operands, others = cupy.empty((2, positions * extent.arcs), np.int32)
    sums = kernels.Sums(
        levels=cupy.empty((blocks, 2), np.int32),
        first_sums=cupy.empty(
            positions * extent.states + arranging.SPARE_LEVELS * blocks, np.int32
        ),
        sums=cupy.empty((positions * extent.sums, kernels.SUM_SIZE), np.int32),
        operands=operands,
        others=others,
        arcs=others[:0],  # Only best paths read them.
        scores=cupy.empty(len(operands), rows.dtype),
    )
    cells = positions * extent.states * arranging.SCRATCH_PER_STATE + extent.size * extent.columns
    scratch, jobs = (
        cupy.empty(cells, np.int32),
        cupy.empty((extent.size, kernels.JOB_SIZE), np.int64),
    )
    threads = len(operands) // blocks
    arranging.arrange_graphs(blocks, threads, graphs, extent, sums, scratch, jobs)
    columns = sums._replace(levels=sums.levels[arranging.POSTERIORS * extent.size :])
    return Resident(graphs, sums, columns), jobs

"""Builds each target's graph on the GPU and scores it there. Nothing here waits for it.

The host only reserves room: for each position of the targets, the most that any could need.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from arcloom.arrays import Array
from arcloom.cuda import arranging, memory, products, transcripts
from arcloom.cuda import trellis_kernels as kernels
from arcloom.cuda.memory import cupy
from arcloom.errors import ArcloomError
from arcloom.graph.graph import Graph
from arcloom.graph.growing import MAX_ARCS
from arcloom.graph.topology import Topology
from arcloom.graph.topology_product import OWN_MOVES
from arcloom.score.composition import as_left_side
from arcloom.score.device_targets import DeviceTargets
from arcloom.score.device_transcripts import Shape, empty_graphs
from arcloom.score.device_trellis import Bounds, Resident, Wanted, outputs_for, sweep
from arcloom.score.emissions import Emissions
from arcloom.score.origins import sum_by_origin
from arcloom.score.product_widths import Widths, product_widths

# About what an arc and a state take, from the graph of tokens to the arranged sums.
_BYTES_PER_ARC, _BYTES_PER_STATE = 150, 120


class Product(NamedTuple):
    """How graphs of tokens become graphs of frames, and the room that each position then needs.

    Attributes:
        build: Given the graphs of tokens, the room and the graphs to fill, it returns any origins.
        num_weights: The arcs of a graph that was composed with, if their gradient is wanted.
    """

    kept: int
    passing: int
    arcs: int
    build: Callable[[kernels.Graphs, products.Room, kernels.Graphs], Array | None] | None = None
    by_state: bool = False
    num_weights: int | None = None


def spelling(
    shape: Shape, topology: Topology | None, blank: int, num_columns: int, most_tokens: int
) -> Product:
    """Return the product with a topology, or with none the graphs of tokens as they are."""
    slots, skips = len(shape.slots), shape.count(transcripts.SKIPPING)
    if topology is None:
        return Product(1, 0, slots)
    own = shape.count(transcripts.NEXT, transcripts.SPARE)
    naming = transcripts.FOR_WORD, transcripts.BETWEEN_WORDS
    fixed = len({slot.detail for slot in shape.slots if slot.kind in naming})
    blanks = 1 if topology.spacing is None else topology.spacing + 2
    kept = min(own + fixed, num_columns) * (topology.max_duration or 1) + blanks
    # A skip carries along the token that came before it, which may be any of the target's.
    carried = min(own * most_tokens + fixed, num_columns)
    passing = (carried if topology.blank_between_repeats else 1) + blanks if skips else 0

    def build(tokens: kernels.Graphs, room: products.Room, frames: kernels.Graphs) -> None:
        threads = (most_tokens + 1) * kept
        products.spell_transcripts(
            len(tokens.shapes), threads, tokens, topology.rules(blank), room, frames
        )

    return Product(kept, passing, kept * OWN_MOVES + (kept + passing) * slots, build, by_state=True)


class _LeftSide:
    """A graph to compose with, measured once and uploaded once for each stream that reads it."""

    def __init__(self) -> None:
        self.widths: dict[bool, Widths | None] = {}
        self.resident: dict[Any, list[Array]] = {}


_LEFT_SIDES: weakref.WeakKeyDictionary[Graph, _LeftSide] = weakref.WeakKeyDictionary()


def composition(graph: Graph, costs: Array | None, shape: Shape, counted: bool) -> Product | None:
    """Return the product with a graph's output; None if no bound on its size can be found."""
    side, repeating = _LEFT_SIDES.setdefault(graph, _LeftSide()), shape.count(transcripts.AGAIN) > 0
    if repeating not in side.widths:
        side.widths[repeating] = product_widths(graph, repeating)
    widths = side.widths[repeating]
    if widths is None:
        return None
    if (stream := memory.current_stream()) not in side.resident:
        batch, index = as_left_side(graph)
        arrays = batch.arcs.destinations, graph.columns.astype(np.int32), batch.final_costs
        side.resident[stream] = memory.upload_all(*index, *arrays, batch.arcs.costs)
    *fields, own_costs = side.resident[stream]
    costs = own_costs if costs is None else cupy.ascontiguousarray(cupy.asarray(costs))

    def build(tokens: kernels.Graphs, room: products.Room, product: kernels.Graphs) -> Array:
        origins: Array = cupy.full(len(product.costs), -1, np.int64)
        left = products.Left._make([*fields, costs, graph.start, graph.num_arcs, origins])
        threads = widths.states * (room.slots + 1)
        products.compose_transcripts(len(tokens.shapes), threads, left, tokens, room, product)
        return origins

    return Product(widths.states, 0, widths.arcs, build, False, graph.num_arcs if counted else None)


def score_products(
    targets: DeviceTargets,
    shape: Shape,
    product: Product,
    scales: Array,
    emissions: Emissions,
    gradient: Array | None,
) -> tuple[Array, Array | None]:
    """Return each target's cost, and with a gradient any for the weights: [batch, weights].

    `scales` times the costs' gradient is added to the rows of `gradient`.
    """
    longest, backward = emissions.shape[-2], gradient is not None
    states, table = product.kept + product.passing, 2 * (longest + 1) * product.kept * backward
    weights = product.num_weights if backward else None
    costs, counts = cupy.empty(emissions.size, np.float64), [cupy.zeros((0, weights or 0))]
    most = targets.most_tokens + 1
    room = 8 * table + _BYTES_PER_STATE * states + _BYTES_PER_ARC * product.arcs
    for group, batch, positions in targets.groups(room):
        size = group.stop - group.start
        extent = arranging.Extent(
            size=size,
            states=positions * states,
            arcs=positions * product.arcs,
            states_per_position=states,
            kept_per_position=product.kept,
            first_row=group.start * emissions.utterance_step,
            utterance_step=emissions.utterance_step,
            longest=longest,
            columns=emissions.num_columns,
        )
        if max(extent.arcs, extent.states) > MAX_ARCS:
            raise ArcloomError(
                f"the targets' graphs may need {extent.arcs:,} arcs, over the limit of {MAX_ARCS:,}"
            )
        graphs, origins = _built(shape.graphs(group, batch, positions), shape, product, extent)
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
        taken = None if weights is None else (cupy.zeros(extent.arcs), cupy.zeros(extent.states))
        bounds = Bounds(
            size,
            widths=(1, most * states),
            kept=(1, most * product.kept),
            arcs=most * product.arcs,
            column_sums=min(most * product.kept, emissions.num_columns + most),
            frames=longest,
            vectors=4 * extent.states,
        )
        outputs = outputs_for(Wanted(False, scales, gradient, taken), emissions.rows)
        sweep(resident, work, outputs, bounds)
        if weights is not None and taken is not None and origins is not None:
            counts.append(sum_by_origin(taken[0], origins, size * weights).reshape(size, weights))
    return costs, None if weights is None else np.concatenate(counts)


def _built(
    tokens: kernels.Graphs, shape: Shape, product: Product, extent: arranging.Extent
) -> tuple[kernels.Graphs, Array | None]:
    """Return the graphs of frames, and any origins of their arcs."""
    if product.build is None:
        return tokens, None
    graphs = empty_graphs(extent.size, extent.states, extent.arcs, product.by_state)
    keys, queue = cupy.empty(extent.states, np.int64), cupy.empty(2 * extent.states, np.int64)
    room = products.Room(len(shape.slots), product.kept, product.passing, product.arcs, keys, queue)
    return graphs, product.build(tokens, room, graphs)


def _arranged(
    graphs: kernels.Graphs, extent: arranging.Extent, rows: Array, backward: bool
) -> tuple[Resident, Array]:
    """Return the graphs ready to sweep, and their jobs."""
    parts = arranging.NUM_PARTS if backward else 1
    terms, spare = parts * extent.arcs, arranging.SPARE_LEVELS * extent.size
    operands, others = cupy.empty((2, terms), np.int32)
    sums = kernels.Sums(
        levels=cupy.empty((parts * extent.size, 2), np.int32),
        first_sums=cupy.empty(parts * (extent.states + spare), np.int32),
        sums=cupy.empty((terms, kernels.SUM_SIZE), np.int32),
        operands=operands,
        others=others,
        arcs=others[:0],  # Only best paths read them.
        scores=cupy.empty(terms, rows.dtype),
    )
    cells = parts * extent.states * arranging.SCRATCH_PER_STATE + extent.size * extent.columns
    scratch = cupy.empty(cells, np.int32)
    jobs = cupy.empty((extent.size, kernels.JOB_SIZE), np.int64)
    threads = extent.arcs // extent.size
    arranging.arrange_graphs(parts * extent.size, threads, graphs, extent, sums, scratch, jobs)
    columns = sums._replace(levels=sums.levels[arranging.POSTERIORS * extent.size :])
    return Resident(graphs, sums, columns), jobs

"""Graphs of tokens against emissions, under a topology, with the star as one more column.

Input label `c + 1` reads column `c`. The column after the last is the star, which scores the mean
probability of the tokens. With no topology, each arc that is not ε reads one frame.
"""

import math
from typing import NamedTuple

import numpy as np

from arcloom.arrays import Array, offsets_of, read_only
from arcloom.devices import on_gpu, on_host
from arcloom.graph.batch import GraphBatch
from arcloom.graph.graph import Arcs
from arcloom.graph.topology import EXACT, Topology
from arcloom.jit import helper, kernel
from arcloom.score.emissions import Emissions
from arcloom.score.forward_graph import forward_graph_cost
from arcloom.score.forward_graph_layout import lay_out_tokens
from arcloom.score.softmax_rows import non_blank_log_sum, write_row_gradient
from arcloom.score.trellis import run_trellis
from arcloom.threads import even_ranges, map_in_threads, useful_threads

# `forward_graph` keeps every frame's values. The trellis takes over past so many: soon for a chain,
# which it scores as quickly, and never where ε arcs would make its graph quadratic.
_MOST_CHAIN_CELLS = 2**23
_MOST_CELLS = 2**26
_NANOSECONDS_PER_CELL = 4
_PARTS_PER_THREAD = 8  # So that a thread that starts late leaves its share to the others.


class Path(NamedTuple):
    """The arcs of a token graph's best path, numbered across the batch, and the frames before."""

    arcs: Array
    frames: Array


class _Place(NamedTuple):
    """An utterance's rows in the emissions."""

    first_row: int
    frame_step: int
    blank: int


def score_token_graphs(
    graphs: GraphBatch,
    emissions: Emissions,
    blank: int,
    topology: Topology | None,
    scales: Array,
    gradient: Array | None,
    threads: int,
) -> Array:
    """Return each utterance's cost. Write `scales` times its gradient into zeroed rows if given."""
    if topology != EXACT or on_gpu(emissions.rows):
        return _by_trellis(graphs, emissions, blank, topology, scales, gradient, threads)
    costs = np.empty(emissions.size)
    rows = np.empty((0, 0), emissions.rows.dtype) if gradient is None else gradient

    def run(part: range) -> int:
        # NumPy asks for huge pages, which spares a long utterance many page faults.
        table = np.empty(_largest_table(graphs, emissions.lengths, part.start, part.stop))
        return _score_forward_graphs(
            graphs, *emissions[:4], blank, scales, part.start, part.stop, table, costs, rows
        )

    parts = [range(emissions.size)]
    if threads > 1 and emissions.size > 1:
        work = emissions.lengths * (np.diff(graphs.arc_offsets) + emissions.num_columns // 16)
        threads = useful_threads(threads, _NANOSECONDS_PER_CELL * work.sum())
        parts = even_ranges(work, _PARTS_PER_THREAD * threads) if threads > 1 else parts
    if sum(map_in_threads(run, parts, min(threads, len(parts)))):
        left = np.flatnonzero(np.isnan(costs))
        costs[left] = _by_trellis(
            graphs.take(left), emissions.take(left), blank, EXACT, scales[left], gradient, threads
        )
    return costs


def in_frames(
    graphs: GraphBatch, blank: int, topology: Topology | None
) -> tuple[GraphBatch, Array]:
    """Return the graphs with the topology written out, and the origin of each arc, or -1."""
    if topology is None:
        return graphs, np.arange(len(graphs.arcs.costs))
    return topology.apply(graphs, blank)


def best_token_paths(
    graphs: GraphBatch, emissions: Emissions, blank: int, topology: Topology | None, threads: int
) -> list[Path | None]:
    """Return each utterance's best path, if it has one."""
    frames, origins = in_frames(graphs, blank, topology)
    if _reads_star(graphs, emissions):
        emissions = _with_star(emissions, blank)
    found = run_trellis(frames, emissions, tropical=True, paths=True, threads=threads)
    paths: list[Path | None] = []
    for cost, arcs, first in zip(
        on_host(found.costs), found.paths, frames.arc_offsets, strict=False
    ):
        reads, own = frames.arcs.input_labels[first + arcs] > 0, origins[first + arcs]
        path = Path(own[own >= 0], (np.cumsum(reads) - reads)[own >= 0])
        paths.append(path if cost < np.inf else None)
    return paths


def _by_trellis(
    graphs: GraphBatch,
    emissions: Emissions,
    blank: int,
    topology: Topology | None,
    scales: Array,
    gradient: Array | None,
    threads: int,
) -> Array:
    frames = in_frames(graphs, blank, topology)[0]

    def score(scores: Emissions, rows: Array | None) -> Array:
        return run_trellis(frames, scores, scales=scales, gradient=rows, threads=threads).costs

    if not _reads_star(graphs, emissions):
        return score(emissions, gradient)
    if on_gpu(emissions.rows):
        from arcloom.score.device_tokens import score_with_star

        return score_with_star(score, emissions, blank, gradient)
    starred = _with_star(emissions, blank)
    posteriors = None if gradient is None else starred.zeros(threads)
    costs = run_trellis(
        frames, starred, scales=np.full(len(scales), -1.0), gradient=posteriors, threads=threads
    ).costs
    columns = np.arange(starred.num_columns, dtype=np.uint32)
    if gradient is None:
        return costs
    for utterance in np.flatnonzero(costs < np.inf).tolist():
        place = _Place(emissions.first_rows[utterance], emissions.frame_step, blank)
        log_probs, shares = (starred.frames_of(utterance, rows) for rows in (None, posteriors))
        _scatter(emissions.rows, place, columns, log_probs, shares, -scales[utterance], gradient)
    return costs


def _reads_star(graphs: GraphBatch, emissions: Emissions) -> bool:
    return bool(graphs.arcs.input_labels.max(initial=0) > emissions.num_columns)


def _with_star(emissions: Emissions, blank: int) -> Emissions:
    """Return a float64 copy of the frames in use, with the star's column added."""
    if on_gpu(emissions.rows):
        from arcloom.score.device_tokens import with_star

        return with_star(emissions, blank)[0]
    offsets, columns = offsets_of(emissions.lengths), emissions.num_columns + 1
    rows, every_column = np.empty((offsets[-1], columns)), np.arange(columns, dtype=np.uint32)
    for utterance, first_row in enumerate(emissions.first_rows):
        place = _Place(first_row, emissions.frame_step, blank)
        _gather(emissions.rows, place, every_column, rows[slice(*offsets[utterance:][:2])])
    return Emissions(read_only(rows), read_only(offsets[:-1]), emissions.lengths, 1, rows.shape)


@helper
def _table_size(graphs: GraphBatch, index: int, frames: int) -> int:
    """Return the room that `forward_graph` needs for a graph, or 0 if it does not suit."""
    arcs, reading, silent = graphs.arcs, 0, 0
    for arc in range(graphs.arc_offsets[index], graphs.arc_offsets[index + 1]):
        reads = arcs.input_labels[arc] > 0
        if arcs.sources[arc] + (not reads) > arcs.destinations[arc]:
            return 0
        reading, silent = reading + reads, silent + (not reads)
    states = graphs.state_offsets[index + 1] - graphs.state_offsets[index]
    size: int = (frames + 1) * (states + reading)
    fits = silent > 0 or size <= (_MOST_CHAIN_CELLS if reading < states else _MOST_CELLS)
    return size if fits and graphs.starts[index] == 0 else 0


@kernel
def _largest_table(graphs: GraphBatch, lengths: Array, first: int, last: int) -> int:
    largest = 0
    for index in range(first, last):
        largest = max(largest, _table_size(graphs, index, lengths[index]))
    return largest


@kernel(allocates=True)
def _score_forward_graphs(
    graphs: GraphBatch,
    rows: Array,
    first_rows: Array,
    lengths: Array,
    frame_step: int,
    blank: int,
    scales: Array,
    first: int,
    last: int,
    table: Array,
    costs: Array,
    gradient: Array,
) -> int:
    """Score some utterances, and return how many are left to the trellis. Those cost NaN."""
    places, whole, left = np.zeros(rows.shape[1] + 2, np.uint32), graphs.arcs, 0
    for utterance in range(first, last):
        own = slice(graphs.arc_offsets[utterance], graphs.arc_offsets[utterance + 1])
        states = slice(graphs.state_offsets[utterance], graphs.state_offsets[utterance + 1])
        arcs = Arcs(whole[0][own], whole[1][own], whole[2][own], whole[3][own], whole[4][own])
        cost, final_costs = np.nan, graphs.final_costs[states]
        if _table_size(graphs, utterance, lengths[utterance]):
            layout = lay_out_tokens(arcs, len(final_costs), blank, places)
            place = _Place(first_rows[utterance], frame_step, blank)
            shape = lengths[utterance], len(layout.used)
            log_probs, posteriors = np.empty(shape), np.zeros(shape)
            _gather(rows, place, layout.used, log_probs)
            cost = forward_graph_cost(layout, final_costs, log_probs, posteriors, table)
            if len(gradient) and cost < np.inf:
                scale = -scales[utterance]
                _scatter(rows, place, layout.used, log_probs, posteriors, scale, gradient)
        costs[utterance] = cost
        left += math.isnan(cost)
    return left


@helper
def _log_tokens(rows: Array) -> float:
    return math.log(max(rows.shape[1] - 1, 1))


@kernel
def _gather(rows: Array, place: _Place, columns: Array, log_probs: Array) -> None:
    """Copy out some columns, of which the last may be the star."""
    starred, log_tokens = columns[-1] == rows.shape[1], _log_tokens(rows)
    for frame in range(len(log_probs)):
        row, copied = rows[place.first_row + frame * place.frame_step], log_probs[frame]
        if starred:
            copied[-1] = non_blank_log_sum(row, place.blank) - log_tokens
        for at in range(len(columns) - starred):
            copied[at] = row[columns[at]]


@kernel
def _scatter(
    rows: Array,
    place: _Place,
    columns: Array,
    log_probs: Array,
    posteriors: Array,
    scale: float,
    gradient: Array,
) -> None:
    """Write `scale` times the posteriors of what `_gather` copied, a star's to every token."""
    starred, log_tokens = columns[-1] == rows.shape[1], _log_tokens(rows)
    for frame in range(len(log_probs)):
        at, shares = place.first_row + frame * place.frame_step, posteriors[frame]
        written = gradient[at]
        if starred and shares[-1] > 0 and log_probs[frame, -1] > -np.inf:
            log_sum = log_probs[frame, -1] + log_tokens
            write_row_gradient(rows[at], log_sum, scale * shares[-1], 0.0, written)
            written[place.blank] = 0
        for index in range(len(columns) - starred):
            written[columns[index]] += scale * shares[index]

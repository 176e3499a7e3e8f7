"""The arrays of a batched search. Each block searches one utterance at a time in its own part.

Keys, steps and links mean what they do on the CPU. A step is numbered within the whole trace, and a
candidate or a token within the whole array of them.
"""

from typing import Any, NamedTuple

import numpy as np

from arcloom.cuda.dialect import (
    Float32s,
    Float64s,
    Int32s,
    Int64s,
    UInt32s,
    atomic_min,
    barrier,
    bits_of,
    float_of,
    num_threads,
    thread,
)
from arcloom.graph.growing import wide
from arcloom.jit import helper
from arcloom.search import workspace

Cost = np.float32

LAST_SHIFT, HANDLE_MASK = int(workspace.LAST_SHIFT), int(workspace.HANDLE_MASK)
EPSILON_STEP, STAY_STEP = int(workspace.EPSILON_STEP), int(workspace.STAY_STEP)
STEP_MASK = int(workspace.STEP_MASK)
HUGE, INFINITY, FREE = workspace.HUGE, workspace.INFINITY, Cost(0)
NOTHING = -1
LARGEST_KEY = 2**63 - 1

# A record has the layout's three words, then how many arcs follow it in an emitting list.
DESTINATION, COST, CODE, FOLLOWING, RECORD_WORDS = range(5)
# What an utterance's search reports. Its output is a path's arcs, last first; or a lattice's steps
# and then its endings, in rows of `LINK_WORDS`.
STATUS, FIRST_WORD, NUM_STEPS, NUM_ENDINGS, REACHED_FINAL, HAS_NEGATIVES, REPORT_SIZE = range(7)
DONE, BAD_SCORE, TOKENS_FULL, TRACE_FULL, OUTPUT_FULL = range(5)
LINK_WORDS = 5
# The counters of a whole launch.
NEXT_JOB, OUTPUT_SIZE = range(2)
# The cells in which a block's threads add things up.
COUNT, QUEUED, IN_BEAM, IN_WIDTH, NUM_CELLS = range(5)

# A histogram has a bin for each value of a byte, then the total of each group of bins.
GROUP = 16
BINS = GROUP * GROUP
HISTOGRAM_SIZE = BINS + GROUP


class Graph(NamedTuple):
    """A `Network` and its `Overlay`, whose addresses follow the graph's `size` records.

    Attributes:
        entry: The address of the overlay's arcs that the state at `entrance` also has.
        final_addresses: Those of both, ascending.
    """

    records: UInt32s
    overlay: UInt32s
    final_addresses: UInt32s
    final_costs: Float32s
    size: int
    num_finals: int
    start: int
    blank: int
    entrance: int
    entry: int
    spelling: int
    least_arc_cost: np.float32
    implicit_ctc: bool
    has_epsilon_cycles: bool


class Options(NamedTuple):
    """The `Rules`, then the lattice beam, which is negative if only the best path is wanted."""

    beam: np.float32
    max_active: int
    min_active: int
    lm_weight: np.float32
    acoustic_scale: np.float32
    word_penalty: np.float32
    blank_penalty: np.float32
    lattice_beam: np.float32


class Utterances(NamedTuple):
    """The scores, and room for the results.

    Attributes:
        jobs: For each: its first score, its frames, its columns and its first entry in `leasts`.
        leasts: For each frame, the least that reading it can add.
        spans: For a lattice, where the steps before each frame and after the last begin and end.
    """

    scores: Float32s
    jobs: Int64s
    num_jobs: int
    leasts: Float32s
    spans: Int32s
    reports: Int64s
    costs: Float64s
    counters: Int64s
    output: UInt32s
    output_capacity: int


class Space(NamedTuple):
    """What the blocks work in. Each has `capacity` candidates, and twice as many of some things.

    Attributes:
        ranks: What tells apart the sources of candidates that took the same arc.
        slots: Each candidate's place in `table`, or `NOTHING` if it fell outside the beam.
        table: A hash table from key to the best candidate. Twice the capacity.
        queue: Tokens with many arcs, each doubled, plus 1 for the overlay's. Twice the capacity.
        token_keys: This and the next two hold the tokens of two frames in turn.
        previous: This and the next four are the trace: `old_capacity` steps that have outlived a
            collection, then `new_capacity` new ones. The last three serve only lattices.
        extras: The bits of a token's extra cost; then, while steps are moved, where each goes.
    """

    keys: Int64s
    costs: Float32s
    ranks: Int32s
    slots: Int32s
    table: Int32s
    queue: Int32s
    token_keys: Int64s
    token_costs: Float32s
    token_steps: Int32s
    previous: Int32s
    arcs: UInt32s
    winners: Int32s
    slacks: Float32s
    extras: UInt32s
    capacity: int
    old_capacity: int
    new_capacity: int


class Tokens(NamedTuple):
    """A frame's tokens, with costs above the best. They survive up to a cost, then up to a key."""

    begin: int
    end: int
    cutoff: np.float32
    last_key: int


class Frame(NamedTuple):
    """A frame's places. Candidate `c` has step `c + to_step`, and label `l` score `row + l`."""

    begin: int
    to_step: int
    row: int
    least: np.float32


class Shared(NamedTuple):
    """A block's shared memory. `best` is one int32 cell, for a cost; `wide` is one int64 cell."""

    cells: Any
    best: Any
    wide: Any
    histogram: Any


@helper
def survives(space: Space, tokens: Tokens, token: int) -> bool:
    cost = space.token_costs[token]
    return bool(
        cost < tokens.cutoff
        or (cost == tokens.cutoff and space.token_keys[token] <= tokens.last_key)
    )


@helper
def follow_moved_steps(space: Space, tokens: Tokens, places: Any) -> None:
    """Point each survivor to where `places` says that its step went, and pass a barrier."""
    for token in range(tokens.begin + thread(), tokens.end, num_threads()):
        if survives(space, tokens, token):
            space.token_steps[token] = places[space.token_steps[token]]
    barrier()


@helper
def record_at(graph: Graph, address: int) -> tuple[Any, int]:
    """Return the array that holds a record, and the place of its first word."""
    if address < graph.size:
        return graph.records, RECORD_WORDS * address
    return graph.overlay, RECORD_WORDS * (address - graph.size)


@helper
def start_counting(shared: Shared, count: int, best: Cost) -> None:
    """Set `COUNT` and the best cost, clear the other cells, and pass a barrier."""
    cells, best_cell = shared.cells, shared.best
    if thread() == 0:
        cells[COUNT], best_cell[0] = count, _ordered(bits_of(best))
        cells[QUEUED] = cells[IN_BEAM] = cells[IN_WIDTH] = 0
    barrier()


@helper
def offer_best(shared: Shared, cost: Cost, known: Cost) -> None:
    """Lower the best cost, which is at most `known`."""
    if cost < known:
        atomic_min(shared.best, 0, _ordered(bits_of(cost)))


@helper
def totals(shared: Shared, first: int, second: int) -> tuple[int, int, int, Cost]:
    """Wait for the block, and return to all the same `COUNT`, two other cells and best cost."""
    cells = shared.cells
    barrier()
    count, one, other = wide(cells[COUNT]), wide(cells[first]), wide(cells[second])
    best = shared.best[0]
    barrier()
    return count, one, other, float_of(_ordered(best))


@helper
def counted(shared: Shared) -> tuple[int, Cost]:
    """Wait for the block, and return `COUNT` and the best cost."""
    count, _, _, best = totals(shared, COUNT, COUNT)
    return count, best


@helper
def from_first_thread(shared: Shared, value: int) -> int:
    """Return to every thread what the first one gives."""
    cell = shared.wide
    if thread() == 0:
        cell[0] = value
    barrier()
    given: int = cell[0]
    barrier()
    return given


@helper
def _ordered(bits: Any) -> np.int32:
    """Turn a float's bits into an integer in the same order, for atomic minima; or back again."""
    signed = np.int32(bits)
    return np.int32(signed ^ (2**31 - 1 if signed < 0 else 0))

"""Writes the graph of tokens of each transcript that is on the GPU.

Every position has the same *slots* for arcs, so the host knows the graphs' size without seeing
them. A slot that a position does not use holds an arc of infinite cost.
"""

import math
from typing import NamedTuple

from arcloom.cuda.dialect import (
    Float64s,
    Int8s,
    Int64s,
    any_thread,
    barrier,
    block,
    num_threads,
    thread,
)
from arcloom.cuda.launch import gpu_kernel
from arcloom.cuda.targets import Rows, Transcripts, own_row, positions_before
from arcloom.cuda.trellis_kernels import Graphs, write_shape
from arcloom.cuda.vectors import log_add
from arcloom.jit import helper

# What a slot holds: the next token; the last one again; a column in place of a word; a column
# between words; room for an alternative; an ε arc for all runs of skips that pass so many tokens;
# an ε arc that is one skip. A position's slots come in this order.
NEXT, AGAIN, FOR_WORD, BETWEEN_WORDS, SPARE, RUN, SKIPPING = range(7)


class Slots(NamedTuple):
    """Each slot's kind, its column or the number of tokens that it skips, and its cost.

    Attributes:
        runs: How many are of the kind `RUN`; likewise `skips`. Each passes one more than the last.
        word_starts: For each column, whether its token starts a word. With no words, all do.
    """

    kinds: Int64s
    details: Int64s
    costs: Float64s
    size: int
    runs: int
    skips: int
    word_starts: Int8s
    has_words: bool


class Doubts(NamedTuple):
    """Each token's confidence, what `BypassRules` make of those, and any alternative tokens.

    Attributes:
        confident_cost: That of skipping one token that is not below the threshold.
        offsets: Where each utterance's alternatives start.
    """

    confidences: Float64s
    threshold: float
    confident_cost: float
    offsets: Int64s
    positions: Int64s
    slots: Int64s
    columns: Int64s
    likelihoods: Float64s
    has_alternatives: bool


@gpu_kernel(max_threads=128)
def check_doubts(
    given: Float64s, rows: Rows, is_padded: bool, batch: Transcripts, doubts: Doubts
) -> None:
    """Lay out the confidences as the tokens are, and give a fault to what is not valid.

    Unless it `is_padded` as the targets are, a row must be just as long as its target.
    """
    utterance, count = block(), batch.counts[block()]
    first, width = own_row(rows)
    is_bad = width < count or (width > count and not is_padded)
    for place in range(thread(), 0 if is_bad else count, num_threads()):
        doubts.confidences[batch.firsts[utterance] + place] = given[first + place]
        is_bad |= not 0 <= given[first + place] <= 1
    end = doubts.offsets[utterance + 1]
    for other in range(doubts.offsets[utterance] + thread(), end, num_threads()):
        is_bad |= doubts.positions[other] >= count
    if any_thread(is_bad) and thread() == 0:
        batch.counts[utterance], batch.faults[utterance] = 0, math.nan


@gpu_kernel(max_threads=256)
def write_transcripts(batch: Transcripts, slots: Slots, doubts: Doubts, graphs: Graphs) -> None:
    """Write an utterance's graph in each block. Any fault becomes its final cost."""
    utterance = block()
    first, count, fault = batch.firsts[utterance], batch.counts[utterance], batch.faults[utterance]
    first_state = positions_before(batch, utterance)
    first_arc, num_arcs = first_state * slots.size, (count + 1) * slots.size
    if thread() == 0:
        write_shape(graphs, 0, first_arc, num_arcs, first_state, count + 1, count + 1)
    for state in range(thread(), count + 1, num_threads()):
        graphs.final_costs[first_state + state] = fault if state == count else math.inf
    for arc in range(thread(), num_arcs, num_threads()):
        state = arc // slots.size
        slot = arc - state * slots.size
        destination, column, cost = _arc_in(batch, slots, slot, state, count)
        if slots.kinds[slot] == SKIPPING and destination > state:
            cost = _skip_cost(doubts, first + state, destination - state, cost)
        graphs.sources[first_arc + arc], graphs.destinations[first_arc + arc] = state, destination
        graphs.columns[first_arc + arc], graphs.costs[first_arc + arc] = column, cost
    barrier()
    if doubts.has_alternatives and count:
        end = doubts.offsets[utterance + 1]
        for other in range(doubts.offsets[utterance] + thread(), end, num_threads()):
            state = doubts.positions[other]
            arc = first_arc + state * slots.size + doubts.slots[other]
            graphs.destinations[arc], graphs.columns[arc] = state + 1, doubts.columns[other]
            shortfall = doubts.confidences[first + state] - doubts.likelihoods[other]
            graphs.costs[arc] = max(shortfall, 0.0)
    for state in range(thread(), count, num_threads()):
        _add_up_runs(slots, graphs.costs, first_arc + (state + 1) * slots.size, count - state)


@helper
def _add_up_runs(slots: Slots, costs: Float64s, end: int, tokens_left: int) -> None:
    """Give each run from the state whose slots end at `end` the total of the skips that make it."""
    runs, skips = end - slots.skips - slots.runs - 1, end - slots.skips - 1
    for length in range(1, min(slots.runs, tokens_left) + 1):
        total = -math.inf
        for last in range(1, min(slots.skips, length) + 1):
            before = costs[runs + length - last] if last < length else 0.0
            total = log_add(
                total, -before - costs[skips + (length - last) * slots.size + last], costs
            )
        costs[runs + length] = -total


@helper
def _arc_in(
    batch: Transcripts, slots: Slots, slot: int, state: int, count: int
) -> tuple[int, int, float]:
    """Return the destination, column and cost of a state's arc."""
    kind, detail, cost = slots.kinds[slot], slots.details[slot], slots.costs[slot]
    first = batch.firsts[block()]
    if kind == NEXT and state < count:
        return state + 1, batch.tokens[first + state], cost
    if kind == AGAIN and state > 0:
        return state, batch.tokens[first + state - 1], cost
    if kind >= RUN and state + detail <= count:
        return state + detail, -1, cost
    if kind == BETWEEN_WORDS and _is_boundary(batch, slots, state, count):
        return state, detail, cost
    if kind == FOR_WORD and state < count and _is_boundary(batch, slots, state, count):
        end = state + 1
        while not _is_boundary(batch, slots, end, count):
            end += 1
        return end, detail, cost
    return state, -1, math.inf


@helper
def _is_boundary(batch: Transcripts, slots: Slots, state: int, count: int) -> bool:
    if not slots.has_words or state == 0 or state == count:
        return True
    return bool(slots.word_starts[batch.tokens[batch.firsts[block()] + state]] != 0)


@helper
def _skip_cost(doubts: Doubts, first: int, span: int, full_cost: float) -> float:
    least = 1.0
    for place in range(first, first + span):
        least = min(least, doubts.confidences[place])
    if least < doubts.threshold:
        return full_cost * (1 - least)
    return doubts.confident_cost if span == 1 else math.inf

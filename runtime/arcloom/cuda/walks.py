"""Short walks along each utterance's target, in which one thread takes the CPU's own steps."""

import math
from typing import NamedTuple

from arcloom.cuda.dialect import Float64s, Int32s, Int64s, UInt32s, block, thread
from arcloom.cuda.launch import gpu_kernel
from arcloom.cuda.targets import Transcripts
from arcloom.graph.repeats import write_repeats
from arcloom.language.sentence_costs import ModelSizes, list_parameters
from arcloom.score.best_only import free_best_path


class Histories(NamedTuple):
    """`BackoffArrays` but for the costs."""

    first_arcs: UInt32s
    words: Int32s
    next_states: Int32s
    backoff_states: Int32s


class Onward(NamedTuple):
    """What `free_best_path` reads of a `GraphBatch`."""

    sources: Int32s
    destinations: Int32s
    arc_offsets: Int64s
    state_offsets: Int64s


@gpu_kernel(max_threads=32)
def rewrite_repeats(
    batch: Transcripts, labels: Int32s, num_labels: int, tokens: Int64s, counts: Int64s
) -> None:
    """Write each utterance's `write_repeats` where its tokens start."""
    if thread() == 0:
        first = batch.firsts[block()]
        end = first + batch.counts[block()]
        written = write_repeats(batch.tokens, first, end, labels, num_labels, tokens, first)
        counts[block()] = written - first


@gpu_kernel(max_threads=32)
def walk_sentences(
    lm: Histories,
    sizes: ModelSizes,
    batch: Transcripts,
    words: Int32s,
    keys: Int64s,
    faults: Float64s,
) -> None:
    """Do `list_parameters` for each utterance, whose fault is NaN if that fails, and else 0."""
    if thread() == 0:
        sentence = block(), batch.firsts[block()], batch.counts[block()]
        faults[block()] = 0.0 if list_parameters(lm, sizes, words, sentence, keys) else math.nan


@gpu_kernel(max_threads=32)
def free_best_paths(
    graphs: Onward, costs: Float64s, totals: Float64s, last_arcs: Int64s, bars: Float64s
) -> None:
    if thread() == 0:
        free_best_path(graphs, block(), costs, totals, last_arcs, bars)

"""The search loop for a batch, whole in one kernel. Each block takes the next utterance when free.

Whatever decides a branch round a barrier is the same in all of a block's threads.
"""

import numpy as np

from arcloom.cuda.dialect import any_thread, atomic_add, block, carray, cuda, num_threads, thread
from arcloom.cuda.expand import expand_emitting, expand_epsilon
from arcloom.cuda.launch import gpu_kernel
from arcloom.cuda.merge import gather_tokens, merge, open_table
from arcloom.cuda.prune import select_survivors
from arcloom.cuda.raw_lattice import keep_links, write_lattice
from arcloom.cuda.trace import end_paths, keep_paths, write_path
from arcloom.cuda.workspace import (
    BAD_SCORE,
    DONE,
    FREE,
    HAS_NEGATIVES,
    HISTOGRAM_SIZE,
    HUGE,
    INFINITY,
    LARGEST_KEY,
    NEXT_JOB,
    NUM_CELLS,
    OUTPUT_FULL,
    REACHED_FINAL,
    REPORT_SIZE,
    STATUS,
    STAY_STEP,
    TOKENS_FULL,
    TRACE_FULL,
    Frame,
    Graph,
    Options,
    Shared,
    Space,
    Tokens,
    Utterances,
    from_first_thread,
    start_counting,
)
from arcloom.jit import helper
from arcloom.search.workspace import MARGIN, WIDENING, WIDENINGS

Cost = np.float32

JOB_SIZE = 4


@gpu_kernel(max_threads=1024)
def search_batch(graph: Graph, options: Options, space: Space, batch: Utterances) -> None:
    """Search every job, and report on each."""
    cells = cuda.shared.array(NUM_CELLS, np.uint32)
    best_cell = cuda.shared.array(1, np.int32)
    wide_cell = cuda.shared.array(1, np.int64)
    shared = Shared(cells, best_cell, wide_cell, cuda.shared.array(HISTOGRAM_SIZE, np.uint32))
    while True:
        job = 0
        if thread() == 0:
            job = atomic_add(carray(batch.counters, 0), NEXT_JOB, 1)
        job = from_first_thread(shared, job)
        if job >= batch.num_jobs:
            return
        status = BAD_SCORE
        if _survey_frames(graph, options, batch, job):
            status = _search(shared, graph, options, space, batch, job)
        if thread() == 0:
            batch.reports[REPORT_SIZE * job + STATUS] = status


@helper
def _job(batch: Utterances, job: int) -> tuple[int, int, int, int]:
    at = JOB_SIZE * job
    return batch.jobs[at], batch.jobs[at + 1], batch.jobs[at + 2], batch.jobs[at + 3]


@helper
def _survey_frames(graph: Graph, options: Options, batch: Utterances, job: int) -> bool:
    """Fill in `leasts`, and tell whether the scores are free of NaN and +inf."""
    first_score, frames, columns, first_position = _job(batch, job)
    is_bad = is_negative = False
    for frame in range(thread(), frames, num_threads()):
        row, highest = first_score + frame * columns, -INFINITY
        for column in range(columns):
            score = batch.scores[row + column]
            is_bad, is_negative = is_bad | (not score < INFINITY), is_negative | (score < FREE)
            if column + 1 != graph.blank and score > highest:
                highest = score
        least = -options.acoustic_scale * highest if highest > -INFINITY else INFINITY
        if graph.blank and not graph.implicit_ctc:
            score = batch.scores[row + graph.blank - 1]
            cost = options.blank_penalty - options.acoustic_scale * score
            least = cost if cost < least else least
        batch.leasts[first_position + frame] = least
    has_negatives = any_thread(is_negative)
    if thread() == 0:
        batch.reports[REPORT_SIZE * job + HAS_NEGATIVES] = has_negatives
    return not any_thread(is_bad)


@helper
def _search(
    shared: Shared, graph: Graph, options: Options, space: Space, batch: Utterances, job: int
) -> int:
    first_score, frames, columns, first_position = _job(batch, job)
    begin, keeps_lattice = block() * space.capacity, options.lattice_beam >= FREE
    root = block() * (space.old_capacity + space.new_capacity)
    first_new = root + space.old_capacity
    old_end, new_end, first_young = root + 1, first_new, first_position
    tokens, spare = Tokens(2 * begin, 2 * begin, HUGE, LARGEST_KEY), 2 * begin + space.capacity
    offset, width, spread, position = 0.0, HUGE, HUGE, first_position

    while position <= first_position + frames:
        if new_end + space.capacity > first_new + space.new_capacity:
            if keeps_lattice:
                young = first_young, position
                old_end = keep_links(
                    shared, options, space, batch, tokens, young, old_end, first_new
                )
            else:
                old_end = keep_paths(shared, space, tokens, old_end, first_new)
            if old_end > first_new:
                return TRACE_FULL
            new_end, first_young = first_new, position
        row = first_score + (position - first_position - 1) * columns - 1
        least = batch.leasts[position - 1] if position > first_position else FREE
        frame = Frame(begin, new_end - begin, row, least)
        count, num_tokens, in_beam, best = _make_tokens(
            shared, graph, options, space, batch, frame, tokens, (root, spare), width, spread
        )
        if count > space.capacity:
            return TOKENS_FULL
        if not num_tokens:
            break
        if keeps_lattice and thread() == 0:
            batch.spans[2 * position], batch.spans[2 * position + 1] = new_end, new_end + count
        tokens, spare = Tokens(spare, spare + num_tokens, HUGE, LARGEST_KEY), tokens.begin
        offset, new_end, position = offset + np.float64(best), new_end + count, position + 1
        if position <= first_position + frames:
            was_too_few = width == INFINITY
            tokens, width = select_survivors(shared, options, space, tokens, in_beam)
            spread = width if width < INFINITY else HUGE if was_too_few else spread

    is_whole = position > first_position + frames
    best, reached_final = end_paths(shared, graph, options, space, tokens, spare, is_whole)
    report = REPORT_SIZE * job
    if thread() == 0:
        batch.costs[job], batch.reports[report + REACHED_FINAL] = offset + best, reached_final
    if keeps_lattice:
        places, positions = (report, root, spare, first_score, columns), (first_position, position)
        fits = write_lattice(shared, graph, options, space, batch, places, positions, tokens, best)
    else:
        fits = write_path(shared, space, batch, report, tokens, best, root)
    return DONE if fits else OUTPUT_FULL


@helper
def _make_tokens(
    shared: Shared,
    graph: Graph,
    options: Options,
    space: Space,
    batch: Utterances,
    frame: Frame,
    tokens: Tokens,
    places: tuple[int, int],
    width: Cost,
    spread: Cost,
) -> tuple[int, int, int, Cost]:
    """Make the next frame's tokens, or from no tokens those before the first frame.

    Returns the numbers of candidates, of tokens and of those within the beam, and the best cost.
    """
    root, spare = places
    # With too few tokens nothing may be pruned, but any width that yields enough does as well.
    too_few = width == INFINITY
    width = min(max(spread, options.beam) * MARGIN if too_few else width, HUGE)
    widenings = expected = 0
    while True:
        if tokens.begin == tokens.end:
            count, best = 1, FREE
            if thread() == 0:
                space.keys[frame.begin], space.costs[frame.begin] = graph.start, best
                space.previous[frame.begin + frame.to_step] = root
                space.arcs[frame.begin + frame.to_step] = STAY_STEP
            start_counting(shared, count, best)
        else:
            count, best = expand_emitting(
                shared, graph, options, space, batch.scores, frame, tokens, width
            )
        if best >= HUGE:
            return 0, 0, 0, best
        bits, merged = open_table(space, frame, max(count, expected)), 0
        while merged < count <= min(space.capacity, 3 << bits >> 2):
            begin, end, merged = frame.begin + merged, frame.begin + count, count
            merge(space, frame, begin, end, bits, best + width)
            count, best = expand_epsilon(
                shared, graph, options, space, frame, begin, end, best, width
            )
        if count > space.capacity:
            return count, 0, 0, best
        if merged < count:
            expected = 2 * count  # The table was too crowded.
            continue
        end = frame.begin + count
        num_tokens, in_beam, in_width = gather_tokens(
            shared, graph, options, space, frame, end, spare, best, width
        )
        if not too_few or width == HUGE or in_width > options.min_active:
            return count, num_tokens, in_beam, best
        widenings += 1
        width = min(width * WIDENING, HUGE) if widenings < WIDENINGS else HUGE

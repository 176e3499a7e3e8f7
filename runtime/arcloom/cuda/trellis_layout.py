"""Arranges graphs' arcs, on the host, as the `Sums` that the trellis kernels read.

A thread adds up one sum. No sum is long, so that none keeps the others waiting: a state with many
arcs gets parts in spare places, which a further level adds up.
"""

from typing import NamedTuple

import numpy as np

from arcloom.arrays import Array, read_only
from arcloom.cuda.trellis_kernels import FIRST_TERM, NUM_TERMS, RESULT, STRIDE, SUM_SIZE
from arcloom.jit import helper, kernel
from arcloom.score.order import sort_by

MOST_TERMS = 16
_GROWTH = 3  # Parts add fewer than twice as many terms again, even if a sum has only two.
_LEVEL, _RESULT, _FIRST_MEMBER, _LENGTH = range(4)


class Terms(NamedTuple):
    """Each term's level and result, then what `Sums` keeps of it. A graph's are consecutive."""

    levels: Array
    results: Array
    operands: Array
    others: Array
    arcs: Array


class Arranged(NamedTuple):
    """The arrays of `Sums` but for the scores."""

    levels: Array
    first_sums: Array
    sums: Array
    operands: Array
    others: Array
    arcs: Array


def arrange(terms: Terms, offsets: Array, states: Array | None) -> tuple[Arranged, Array]:
    """Return the sums of each graph's terms, and the places that its vector needs.

    Level 0 reads a frame, and the others are those of ε arcs. With no `states`, whose places
    come first, the parts of a long sum are not joined: each has the same result.
    """
    graphs, room = len(offsets) - 1, _GROWTH * len(terms.arcs) + 1
    found = Arranged(
        np.zeros((graphs, 2), np.int32),
        np.zeros(room + graphs, np.int32),
        np.empty((room, SUM_SIZE), np.int32),
        *(np.empty(room, np.int32) for _ in range(3)),
    )
    places = np.zeros(graphs, np.int64) if states is None else states.astype(np.int64)
    terms = Terms._make(read_only(values, np.int32) for values in terms)
    rounds = 1 if states is None else int(np.log(room) / np.log(MOST_TERMS)) + 2
    keys = max(terms.results.max(initial=0), (terms.levels.max(initial=0) + 1) * rounds, MOST_TERMS)
    scratch = np.empty((8, max(_GROWTH * np.diff(offsets).max(initial=0), keys) + 2), np.int32)
    count = _arrange(terms, read_only(offsets), MOST_TERMS, rounds, places, scratch, found)
    first_sums = found.first_sums[: found.levels.max(initial=0) + 1]
    arrays = first_sums, found.sums[: first_sums[-1]], *(values[:count] for values in found[3:])
    return Arranged._make([found.levels, *arrays]), np.maximum(places, 1)


@kernel
def _arrange(
    terms: Terms,
    offsets: Array,
    most: int,
    rounds: int,
    places: Array,
    scratch: Array,
    out: Arranged,
) -> int:
    """Return the number of terms. Each level of `terms` has room for so many `rounds` of parts."""
    sums, members, order, spare, counts = (
        scratch[:4],
        scratch[4],
        scratch[5],
        scratch[6],
        scratch[7],
    )
    level = num_sums = num_terms = 0
    for graph in range(len(offsets) - 1):
        begin, size = offsets[graph], offsets[graph + 1] - offsets[graph]
        _sort_by_both(terms.levels[begin:], terms.results[begin:], size, spare, counts, members)
        count, places[graph] = _list_sums(terms, begin, size, most, rounds, places[graph], scratch)
        _sort_by_both(sums[_LEVEL], sums[_LENGTH], count, spare, counts, order)
        out.levels[graph, 0], first, current = (
            level,
            0,
            0,
        )  # Every graph has a level 0, even an empty one.
        while first < count:
            head, end = order[first], first + 1
            while (
                end < count
                and sums[_LEVEL, order[end]] == sums[_LEVEL, head]
                and sums[_LENGTH, order[end]] == sums[_LENGTH, head]
            ):
                end += 1
            if sums[_LEVEL, head] != current:
                level, current = level + 1, sums[_LEVEL, head]
                out.first_sums[level] = num_sums
            # The terms of equally long sums are interleaved.
            for lane in range(end - first):
                index, record = order[first + lane], out.sums[num_sums + lane]
                record[RESULT], record[FIRST_TERM] = sums[_RESULT, index], num_terms + lane
                record[STRIDE], record[NUM_TERMS] = end - first, sums[_LENGTH, head]
                for rank in range(sums[_LENGTH, head]):
                    member, at = members[sums[_FIRST_MEMBER, index] + rank], rank * (end - first)
                    _write_term(terms, begin, member, out, num_terms + lane + at)
            num_sums += end - first
            num_terms, first = num_terms + (end - first) * sums[_LENGTH, head], end
        level += 1
        out.levels[graph, 1], out.first_sums[level] = level, num_sums
    return num_terms


@helper
def _sort_by_both(
    major: Array, minor: Array, size: int, spare: Array, counts: Array, order: Array
) -> None:
    highest = 0
    for index in range(size):
        order[index], highest = index, max(highest, major[index], minor[index])
    sort_by(minor, highest + 1, order[:size], counts, spare[:size])
    sort_by(major, highest + 1, spare[:size], counts, order[:size])


@helper
def _list_sums(
    terms: Terms, begin: int, size: int, most: int, rounds: int, places: int, scratch: Array
) -> tuple[int, int]:
    """Cut sorted members into sums, and return how many sums and places there then are.

    The part in spare place `p` joins the members as `-1 - p`.
    """
    sums, members = scratch[:4], scratch[4]
    count, first, num_members = 0, 0, size
    while first < size:
        head, end = begin + members[first], first + 1
        while (
            end < size
            and terms.results[begin + members[end]] == terms.results[head]
            and terms.levels[begin + members[end]] == terms.levels[head]
        ):
            end += 1
        level, low, high = terms.levels[head] * rounds, first, end
        while low < high:
            has_parts, first_part = rounds > 1 and high - low > most, num_members
            for start in range(low, high, most):
                sums[_LEVEL, count], sums[_FIRST_MEMBER, count] = level, start
                sums[_RESULT, count] = places if has_parts else terms.results[head]
                sums[_LENGTH, count], count = min(most, high - start), count + 1
                if has_parts:
                    members[num_members] = -1 - places
                    places, num_members = places + 1, num_members + 1
            level, low, high = level + 1, first_part, num_members
        first = end
    return count, places


@helper
def _write_term(terms: Terms, begin: int, member: int, out: Arranged, at: int) -> None:
    if member < 0:
        out.operands[at], out.others[at], out.arcs[at] = -1 - member, -1, -1
    else:
        out.operands[at], out.others[at] = (
            terms.operands[begin + member],
            terms.others[begin + member],
        )
        out.arcs[at] = terms.arcs[begin + member]

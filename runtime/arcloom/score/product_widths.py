"""How large a graph's composition with any one target can be, for each token of that target."""

from typing import NamedTuple

import numpy as np

from arcloom.arrays import Array, read_only
from arcloom.graph.graph import Graph
from arcloom.graph.growing import wide
from arcloom.jit import helper, kernel
from arcloom.score.composition import as_left_side, first_from

# The search for the widest position gives up after looking at so many arcs, which takes seconds.
MOST_WORK = 2**31
_WORK_PER_SET = 2**8  # So that the sets' names fit in memory.


class Widths(NamedTuple):
    """The most states at one position, and the most arcs that leave them."""

    states: int
    arcs: int


class _Arcs(NamedTuple):
    """Each state's arcs in the order of their output labels, which are numbered with no gaps."""

    firsts: Array
    labels: Array
    destinations: Array


def product_widths(graph: Graph, repeating: bool) -> Widths | None:
    """Return the bounds, or None if they cannot be found soon.

    A position's states are a set that some output leads to, so this lists those sets, as
    determinization does. With `repeating`, each token may be written any number of times in a row.
    """
    if graph.start < 0:
        return None
    firsts, order, labels = as_left_side(graph)[1]
    used, numbers = np.unique(np.append(0, labels), return_inverse=True)
    arcs = _Arcs._make(map(read_only, (firsts, numbers[1:], graph.arcs.destinations[order])))
    marks = np.random.default_rng(0).integers(0, 2**63, graph.num_states)
    found = Widths(*_measure(arcs, marks, len(used), graph.start, repeating, MOST_WORK))
    return found if found.states else None


@helper
def _with_label(arcs: _Arcs, state: int, label: int) -> range:
    first = first_from(arcs.labels, arcs.firsts[state], arcs.firsts[state + 1], label)
    return range(first, first_from(arcs.labels, first, arcs.firsts[state + 1], label + 1))


@kernel(allocates=True)
def _measure(
    arcs: _Arcs, marks: Array, num_labels: int, start: int, repeating: bool, work_left: int
) -> tuple[int, int]:
    """Return `Widths`, or zeros. A set's name is the sum of its states' random marks."""
    # Each set that waits is its states, their number, and the label that may repeat.
    pending, seen = [wide(start), wide(1), wide(0)], {wide(0)}
    visits, members = np.zeros(len(marks), np.int64), np.empty(len(marks), np.int64)
    names, last_names, counts, written = np.zeros((4, num_labels), np.int64)
    visit = most_states = most_arcs = 0
    while pending:
        repeat, entries = pending.pop(), pending.pop()
        visit, size, done, within, num_written = visit + 1, 0, 0, 0, 0
        while entries or done < size:
            if entries:
                state, entries = pending.pop(), entries - 1
                if visits[state] != visit:
                    visits[state], members[size], size = visit, state, size + 1
                continue
            state, done = members[done], done + 1
            for label in range(0, repeat + 1, max(repeat, 1)):
                for arc in _with_label(arcs, state, label):
                    pending.append(wide(arcs.destinations[arc]))
                    entries, within = entries + 1, within + 1

        for state in members[:size]:
            for arc in range(_with_label(arcs, state, 0).stop, arcs.firsts[state + 1]):
                label = arcs.labels[arc]
                if not counts[label]:
                    written[num_written], names[label] = label, label * repeating
                    num_written += 1
                counts[label] += 1
                names[label] += marks[arcs.destinations[arc]]
            work_left -= 1 + arcs.firsts[state + 1] - arcs.firsts[state]
        work_left -= _WORK_PER_SET
        most_states, most_arcs = max(most_states, size), max(most_arcs, within)
        for label in written[:num_written]:
            most_arcs = max(most_arcs, within + counts[label])
            # After a back-off, most labels lead where they did from the set before.
            if names[label] != last_names[label] and names[label] not in seen:
                seen.add(names[label])
                work_left -= size
                for state in members[:size]:
                    for arc in _with_label(arcs, state, label):
                        pending.append(wide(arcs.destinations[arc]))
                pending.extend([counts[label], label * repeating])
            last_names[label], counts[label] = names[label], 0
        if work_left < _WORK_PER_SET * len(pending):
            return 0, 0
    return most_states, most_arcs

"""How large a graph's composition with any one target can be, for each token of that target."""

from typing import NamedTuple

import numpy as np

from arcloom.arrays import Array, concatenated_ranges, distinct
from arcloom.graph.graph import Graph
from arcloom.score.composition import as_left_side

# The search for the widest position gives up after a few seconds: this many arcs looked at.
MOST_WORK = 2**27
_WORK_PER_SET = 2**11


class Widths(NamedTuple):
    """The most states at one position, and the most arcs that leave them."""

    states: int
    arcs: int


def product_widths(graph: Graph, repeating: bool) -> Widths | None:
    """Return the bounds, or None if the graph is too ambiguous for them to be found.

    A position's states are a set that some output leads to, so this lists those sets, as
    determinization does. With `repeating`, each token may be written any number of times in a row.
    """
    first_arcs, order, labels = as_left_side(graph)[1]
    destinations = graph.arcs.destinations[order].astype(np.int64)
    keys = graph.arcs.sources[order].astype(np.int64) << 31 | labels
    marks = np.random.default_rng(0).integers(0, 2**63, graph.num_states, np.uint64)

    def with_label(states: Array, label: int) -> Array:
        begins, ends = (keys.searchsorted(states << 31 | label, side) for side in ("left", "right"))
        return concatenated_ranges(begins, ends - begins)

    def closure(states: Array, label: int) -> tuple[Array, int]:
        """Return all that some states lead to at their position, and the arcs that do so."""
        new, count = states, 0
        while len(new):
            arcs = np.concatenate([with_label(new, own) for own in {0, label}])
            new, count = np.setdiff1d(destinations[arcs], states), count + len(arcs)
            states = np.append(states, new)
        return states, count

    pending = [(np.array([graph.start]), 0)]
    seen: set[int] = set()
    most_states = most_arcs = work = 0
    while pending and graph.start >= 0:
        states, within = closure(*pending.pop())
        arcs = concatenated_ranges(first_arcs[states], first_arcs[states + 1] - first_arcs[states])
        arcs = arcs[labels[arcs] > 0]
        most_states = max(most_states, len(states))
        onward = np.unique(labels[arcs], return_counts=True)[1].max(initial=0)
        most_arcs = max(most_arcs, within + int(onward))
        work += _WORK_PER_SET + within + len(arcs)
        if work > MOST_WORK:
            return None
        if not len(arcs):
            continue
        pairs = distinct(labels[arcs].astype(np.int64) << 31 | destinations[arcs])
        written, reached = pairs >> 31, pairs & 2**31 - 1
        bounds = np.flatnonzero(np.diff(written, prepend=0, append=0))
        repeats = written[bounds[:-1]] * repeating
        names = (np.add.reduceat(marks[reached], bounds[:-1]) + repeats.astype(np.uint64)).tolist()
        if not seen.issuperset(names):
            for index, name in enumerate(names):
                if name not in seen:
                    seen.add(name)
                    own = reached[bounds[index] : bounds[index + 1]].copy()
                    pending.append((own, int(repeats[index])))
    return Widths(most_states, most_arcs) if most_states else None

"""Token topologies: the ways in which frames may spell a sequence of tokens.

In every graph here, on both sides, a label is a column plus 1.
"""

from dataclasses import dataclass

import numpy as np

from arcloom.arrays import Array
from arcloom.checks import check_whole
from arcloom.errors import ArcloomError
from arcloom.graph.batch import GraphBatch
from arcloom.graph.graph import Arcs, Graph
from arcloom.graph.growing import MAX_ARCS
from arcloom.graph.metadata import Metadata
from arcloom.graph.topology_product import Rules, spell_in_frames

MAX_FRAMES = 2**16


@dataclass(frozen=True, kw_only=True)
class Topology:
    """How long a token may last, and where blanks may and must come. The default is exact CTC.

    Attributes:
        max_duration: The most frames in a token, or None for any number.
        blank_between_repeats: Two equal tokens need a blank between them.
        spacing: The exact number of blanks between tokens, or None for any number.
    """

    max_duration: int | None = None
    blank_between_repeats: bool = True
    spacing: int | None = None

    def __post_init__(self) -> None:
        for name, least in (("max_duration", 1), ("spacing", 0)):
            if getattr(self, name) is not None:
                check_whole(getattr(self, name), name, least, MAX_FRAMES)

    @property
    def ambiguous(self) -> bool:
        """Whether some frames spell more than one sequence of tokens."""
        return self.max_duration != 1 and not self.blank_between_repeats and not self.spacing

    @property
    def complete(self) -> bool:
        """Whether all frames spell exactly one sequence of tokens."""
        return self in (EXACT, _SPIKE)

    def apply(self, transcripts: GraphBatch, blank: int) -> tuple[GraphBatch, Array]:
        """Compose this topology with each graph of tokens, without building the topology.

        Returns the graphs of frames, and for each of their arcs the transcripts' arc whose cost
        and output label it carries, or -1.
        """
        return spell_in_frames(transcripts, self.rules(blank))

    def rules(self, blank: int) -> Rules:
        """Return the topology as kernels read it."""
        duration, spacing = self.max_duration or 0, -1 if self.spacing is None else self.spacing
        return Rules(int(blank) + 1, int(duration), bool(self.blank_between_repeats), int(spacing))

    def graph(self, num_columns: int, blank: int = 0) -> Graph:
        """Return the transducer from frames to tokens."""
        vocabulary = vocabulary_graph(num_columns, blank)
        if self.blank_between_repeats or self.spacing is not None:
            _check_size(num_columns**2 if not self.spacing else 0)
            frames = self.apply(GraphBatch.of([vocabulary]), blank)[0].graph(0)
            arcs, final_costs, start = frames.arcs, frames.final_costs, frames.start
        else:
            arcs = self._token_loops(vocabulary.arcs.input_labels, blank)
            final_costs, start = np.r_[0, np.full(arcs.sources.max(), np.inf)], 0
        return Graph(arcs, final_costs, start, vocabulary.metadata)

    def _token_loops(self, labels: Array, blank: int) -> Arcs:
        """Return the closure of the token graphs and a blank, around state 0."""
        parts = [_free_arcs(0, 0, np.array([blank + 1]), 0)]
        if self.max_duration == 1:
            return Arcs.concatenate([*parts, _free_arcs(0, 0, labels, labels)])
        _check_size(2 * len(labels) * (self.max_duration or 2))
        states = np.arange(1, len(labels) + 1)
        parts.append(_free_arcs(0, states, labels, labels))
        if self.max_duration is None:
            parts += [_free_arcs(states, states, labels, 0), _free_arcs(states, 0, 0, 0)]
        for frame in range(2, (self.max_duration or 0) + 1):
            following = 0 if frame == self.max_duration else states + len(labels)
            parts += [_free_arcs(states, following, labels, 0), _free_arcs(states, 0, 0, 0)]
            states = states + len(labels)
        return Arcs.concatenate(parts)


EXACT = Topology()
_STANDARD = Topology(blank_between_repeats=False)
_SPIKE = Topology(max_duration=1, blank_between_repeats=False)
_NAMED = {
    "exact": EXACT,
    "exact-selfless": Topology(max_duration=1),
    "compact": _STANDARD,
    "compact-selfless": _SPIKE,
    "minimal": _SPIKE,
    "minimal-selfless": _SPIKE,
    "standard": _STANDARD,
    "spike": _SPIKE,
}
TOPOLOGY_NAMES = (*_NAMED, "duration-limited:FRAMES", "equally-spaced:BLANKS")


def as_topology(topology: Topology | str) -> Topology:
    """Return the topology with one of `TOPOLOGY_NAMES`."""
    if isinstance(topology, Topology):
        return topology
    name, colon, number = str(topology).partition(":")
    if name in _NAMED and not colon:
        return _NAMED[name]
    if name == "duration-limited" and number.isdecimal():
        return Topology(max_duration=int(number), blank_between_repeats=False)
    if name == "equally-spaced" and number.isdecimal():
        return Topology(max_duration=1, blank_between_repeats=False, spacing=int(number))
    raise ArcloomError(
        f"there is no topology {topology!r}; choose from {', '.join(TOPOLOGY_NAMES)}"
    )


def topology_graph(topology: Topology | str, num_columns: int, blank: int = 0) -> Graph:
    """Return the transducer from frames to tokens of a named topology or token graph."""
    return as_topology(topology).graph(num_columns, blank)


def vocabulary_graph(num_columns: int, blank: int | None = 0) -> Graph:
    """Return the acceptor of any token but the blank, any number of times."""
    check_whole(num_columns, "num_columns", 1, MAX_ARCS)
    check_whole(blank or 0, "blank", 0, num_columns - 1)
    columns = np.arange(num_columns)
    labels = columns[columns != blank] + 1
    metadata = Metadata(num_columns=num_columns, blank=blank)
    return Graph(_free_arcs(0, 0, labels, labels), [0.0], 0, metadata)


def blank_graph(count: int | None = 1, blank: int = 0) -> Graph:
    """Return the transducer that reads `count` blanks, or any number if None, and writes ε."""
    check_whole(blank, "blank", 0)
    if count is None:
        return Graph(_free_arcs(0, 0, np.array([blank + 1]), 0), [0.0])
    check_whole(count, "the count of blanks", 0, MAX_ARCS)
    states = np.arange(count)
    return Graph(_free_arcs(states, states + 1, blank + 1, 0), np.r_[np.full(count, np.inf), 0])


def _free_arcs(*fields: Array | int) -> Arcs:
    return Arcs(*np.broadcast_arrays(*fields, 0.0))


def _check_size(arcs: int) -> None:
    if arcs > MAX_ARCS:
        raise ArcloomError(
            f"this topology needs {arcs:,} arcs, over the limit of {MAX_ARCS:,}; "
            'use "compact" or "minimal"'
        )

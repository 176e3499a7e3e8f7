"""The weighted transducer that everything else builds, scores or searches."""

import dataclasses
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from arcloom.arrays import Array, as_int32, read_only
from arcloom.errors import ArcloomError
from arcloom.graph.metadata import Metadata
from arcloom.graph.origin import Origin, checksum_of, reopen

NO_STATE = -1


class Arcs(NamedTuple):
    """One entry per arc in each array. Label 0 is ε; costs are -ln of probabilities."""

    sources: Array
    destinations: Array
    input_labels: Array
    output_labels: Array
    costs: Array

    def take(self, selection: Array) -> "Arcs":
        """Return the arcs that a mask or an array of indices selects."""
        return Arcs(*(values[selection] for values in self))

    @staticmethod
    def concatenate(parts: Iterable["Arcs"]) -> "Arcs":
        """Return the arcs of all `parts`, in order."""
        return Arcs(*map(np.concatenate, zip(*parts, strict=True)))


class Graph:
    """An immutable weighted transducer of flat arrays.

    Arcs keep the order they are given in: `weights=` arguments and gradients follow it. Costs are
    float32 if given as such, and otherwise float64. Arrays are not copied where their type fits,
    so leave them unchanged afterwards.

    Args:
        arcs: The arcs, in any order.
        final_costs: One cost per state, infinite where the state is not final.
        start: The start state, or -1 if there is none.
        metadata: What the labels mean.
    """

    # Set by `arcloom.load`. While that file stays as it is, the graph pickles as its path.
    origin: Origin | None = None

    def __init__(
        self, arcs: Arcs, final_costs: ArrayLike, start: int = 0, metadata: Metadata | None = None
    ) -> None:
        integers = (as_int32(*named) for named in zip(arcs[:4], Arcs._fields, strict=False))
        self._arcs = Arcs._make([*integers, _as_costs(arcs.costs, "arc")])
        self._final_costs = _as_costs(final_costs, "state")
        self._start = int(start)
        self._metadata = metadata or Metadata()
        self._check()

    @staticmethod
    def from_arcs(
        arcs: Iterable[tuple[int, int, int, int, float]],
        finals: Mapping[int, float] | Iterable[int],
        *,
        start: int = 0,
        metadata: Metadata | None = None,
    ) -> "Graph":
        """Build a graph from (source, destination, input label, output label, cost) tuples.

        `finals` lists the final states, or maps them to their costs.
        """
        rows = list(arcs)
        if any(len(row) != len(Arcs._fields) for row in rows):
            raise ArcloomError("an arc is (source, destination, input label, output label, cost)")
        fields = Arcs(*(np.array([row[place] for row in rows]) for place in range(5)))
        costs = dict(finals) if isinstance(finals, Mapping) else dict.fromkeys(finals, 0.0)
        states = as_int32([start, *costs, *fields.sources, *fields.destinations], "states")
        if states.min() < 0:
            raise ArcloomError(f"states count from 0, but there is a state {states.min()}")
        final_costs = np.full(states.max() + 1, np.inf)
        final_costs[list(costs)] = list(costs.values())
        return Graph(fields, final_costs, start, metadata)

    @property
    def arcs(self) -> Arcs:
        return self._arcs

    @property
    def final_costs(self) -> Array:
        return self._final_costs

    @property
    def start(self) -> int:
        return self._start

    @property
    def metadata(self) -> Metadata:
        return self._metadata

    @property
    def num_states(self) -> int:
        return len(self.final_costs)

    @property
    def num_arcs(self) -> int:
        return len(self.arcs.costs)

    @cached_property
    def columns(self) -> Array:
        """The score column that each arc reads, and -1 for an ε arc."""
        return read_only(self.metadata.columns_of(self.arcs.input_labels))

    @cached_property
    def min_columns(self) -> int:
        """The least width of scores that holds every column read, the blank's included."""
        blank = self.metadata.blank
        return int(self.columns.max(initial=-1 if blank is None else blank)) + 1

    def check_width(self, width: int) -> None:
        """Refuse scores of a width that does not fit this graph."""
        exact = self.metadata.num_columns
        if exact is not None and width != exact:
            raise ArcloomError(f"the scores have {width} columns, but the graph is for {exact}")
        if width < self.min_columns:
            raise ArcloomError(
                f"the scores have {width} columns, but the graph reads {self.min_columns}"
            )

    def with_costs(
        self, costs: ArrayLike | None = None, final_costs: ArrayLike | None = None
    ) -> "Graph":
        """Return a graph of the same shape with other arc costs, final costs or both."""
        arcs = self.arcs if costs is None else self.arcs._replace(costs=np.asarray(costs))
        finals = self.final_costs if final_costs is None else final_costs
        return Graph(arcs, finals, self.start, self.metadata)

    def with_metadata(self, **changes: Any) -> "Graph":
        """Return the same graph with some fields of its metadata replaced."""
        if unknown := changes.keys() - {field.name for field in dataclasses.fields(Metadata)}:
            raise ArcloomError(f"a graph's metadata has no field {min(unknown)!r}")
        graph = self._with(dataclasses.replace(self.metadata, **changes))
        if self.origin is not None:
            graph.origin = self.origin._replace(changes={**self.origin.changes, **changes})
        return graph

    @cached_property
    def checksum(self) -> int:
        """Tells this graph from one that differs in any arc or in its metadata."""
        return checksum_of((self._arrays(), self.start, self.metadata))

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if self.origin is not None and self.origin.is_intact():
            return reopen, (self.origin, self.checksum)
        return super().__reduce_ex__(protocol)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: _frozen(value) for name, value in state.items()})

    def __repr__(self) -> str:
        return f"<Graph of {self.num_states:,} states and {self.num_arcs:,} arcs>"

    def _repr_svg_(self) -> str | None:
        from arcloom.graph.drawing import draw_graph, notebook_svg

        # Showing a corner of a huge graph would unpack all of it.
        return notebook_svg(lambda: draw_graph(self)) if self.num_arcs < 1_000_000 else None

    def _arrays(self) -> tuple[Array, ...]:
        return (*self.arcs, self.final_costs)

    def _with(self, metadata: Metadata) -> "Graph":
        return Graph(self.arcs, self.final_costs, self.start, metadata)

    def _check(self) -> None:
        arcs, states = self.arcs, self.num_states
        if any(values.shape != arcs.costs.shape for values in arcs):
            raise ArcloomError(f"arc arrays differ in shape: {[values.shape for values in arcs]}")
        if not NO_STATE <= self.start < states:
            raise ArcloomError(f"the start state is {self.start}, but there are {states} states")
        tables = (self.metadata.label_columns, self.metadata.label_roles)
        labels = min((len(table) for table in tables if table is not None), default=2**31)
        limits = (states, states, labels, 2**31)
        for name, values, limit in zip(Arcs._fields, arcs, limits, strict=False):
            # Seen as unsigned, a negative value is too large as well.
            if values.size and int(values.view(np.uint32).max()) >= limit:
                arc = int(values.view(np.uint32).argmax())
                raise ArcloomError(
                    f"arc {arc} has {name[:-1].replace('_', ' ')} {values[arc]}, "
                    f"outside 0 to {limit - 1}"
                )


def _frozen(value: Any) -> Any:
    """Undo what pickling does to arrays and named tuples of them: kernels would compile again."""
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(_frozen, value))
    return read_only(value) if isinstance(value, np.ndarray) else value


def _as_costs(values: ArrayLike, owner: str) -> Array:
    array = np.asarray(values)
    if array.ndim != 1 or array.dtype.kind not in "fiu":
        raise ArcloomError(f"costs must be one number per {owner}, not {array.dtype}{array.shape}")
    costs = read_only(array, np.float32 if array.dtype == np.float32 else np.float64)
    if not costs.min(initial=np.inf) > -np.inf:
        index = int(np.argmin(costs > -np.inf))
        raise ArcloomError(f"{owner} {index} has cost {costs[index]}")
    return costs

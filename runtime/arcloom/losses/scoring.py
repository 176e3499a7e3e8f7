"""The cost of a graph, alone or against emissions, with its best path and gradients.

These functions share their arguments:

- `graph`: a graph, or with a batch of `log_probs` a list with one for each utterance.
- `log_probs`: [frames, columns], or [batch, frames, columns] with optional `lengths`. A path then
  reads one column a frame, and its cost includes minus those log-probabilities.
- `weights`, `final_weights`: costs that stand in for those of the arcs and final states. Give an
  array, a list of arrays for a list of graphs, or a mapping from graphs that `graph` was made from.
- `beam`: score only the paths that a search with this beam visits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from arcloom.arrays import Array
from arcloom.devices import check_beside, cpu_only, on_gpu, on_host, stacked
from arcloom.errors import ArcloomError
from arcloom.graph.graph import Graph
from arcloom.score.derived import as_graphs, pull_back
from arcloom.score.distances import StateCosts, state_costs, total_cost
from arcloom.score.emissions import Emissions, as_emissions
from arcloom.score.graph_scores import Request, Scored, score_graphs, score_unrolled
from arcloom.score.weights import Weights, check_source, resolve_weights

Graphs: TypeAlias = Graph | Sequence[Graph]
Semiring: TypeAlias = Literal["log", "tropical"]


class BestPath(NamedTuple):
    """A best path. If there is none, its cost is infinite and its arrays are empty.

    Attributes:
        arcs: The indices of its arcs, in order.
        input_labels: Their input labels, without ε; likewise `output_labels`.
        columns: The column read in each frame, if there were emissions.
    """

    cost: float
    arcs: Array
    input_labels: Array
    output_labels: Array
    columns: Array


@dataclass(frozen=True, eq=False)
class Score:
    """A cost and its gradients, which are 0 where the cost is infinite.

    For a batch each field has an entry per utterance: in a list where their graphs differ.

    Attributes:
        arc_gradient: For the arcs' costs. It is how often each arc is expected to be taken.
        final_gradient: For the states' final costs.
        log_probs_gradient: Minus each column's posterior in each frame. None without emissions.
        forward_costs: From the start to each state. None with emissions.
        backward_costs: From each state to an end. None with emissions.
    """

    cost: Any
    arc_gradient: Any
    final_gradient: Any
    log_probs_gradient: Any
    forward_costs: Any
    backward_costs: Any
    _totals: dict[Graph, Array] = field(repr=False)

    def gradient(self, of: Graph | None = None) -> Graph:
        """Return a graph of the same shape whose costs are the gradients, summed over a batch.

        `of` is the scored graph, or any that it was made from.
        """
        if of is None and len(self._totals) != 1:
            raise ArcloomError(
                "several graphs were scored, so name the one whose gradient you want"
            )
        source = next(iter(self._totals)) if of is None else of
        check_source(source, list(self._totals))
        parts = (
            pull_back(graph, on_host(rows)[None], source) for graph, rows in self._totals.items()
        )
        (total,) = np.sum([part for part in parts if part is not None], axis=0)
        finals = np.where(source.final_costs < np.inf, total[source.num_arcs :], np.inf)
        return source.with_costs(total[: source.num_arcs], finals)


def forward_cost(
    graph: Graphs,
    log_probs: ArrayLike | None = None,
    weights: Weights = None,
    *,
    lengths: ArrayLike | None = None,
    final_weights: Weights = None,
    beam: float | None = None,
    threads: int = 1,
) -> Any:
    """Return -ln of the sum over all paths: a float, or an array for a batch. Infinite if none.

    A graph with cycles must have a sum that converges, and no ε cycle if there are emissions.
    """
    problem = Problem(
        graph, log_probs, lengths, resolve_weights(graph, weights, final_weights), beam
    )
    return problem.unbatch(problem.solve(Request(threads=threads)).costs)


def viterbi_cost(
    graph: Graphs,
    log_probs: ArrayLike | None = None,
    weights: Weights = None,
    *,
    lengths: ArrayLike | None = None,
    final_weights: Weights = None,
    beam: float | None = None,
    threads: int = 1,
) -> Any:
    """Return the cost of the best path: a float, or an array for a batch. Infinite if none."""
    problem = Problem(
        graph, log_probs, lengths, resolve_weights(graph, weights, final_weights), beam
    )
    return problem.unbatch(problem.solve(Request(tropical=True, threads=threads)).costs)


def viterbi_path(
    graph: Graphs,
    log_probs: ArrayLike | None = None,
    weights: Weights = None,
    *,
    lengths: ArrayLike | None = None,
    final_weights: Weights = None,
    beam: float | None = None,
    threads: int = 1,
) -> Any:
    """Return the `BestPath`, or a list for a batch. Ties are broken the same way every time."""
    problem = Problem(
        graph, log_probs, lengths, resolve_weights(graph, weights, final_weights), beam
    )
    scored = problem.solve(Request(tropical=True, paths=True, threads=threads))
    if problem.emissions is not None:
        problem.emissions.checked_lengths()
    _refuse_nan(on_host(scored.costs))
    paths = []
    for owner, cost, (arcs, columns) in zip(
        problem.owners, on_host(scored.costs), scored.paths, strict=True
    ):
        inputs, outputs = owner.arcs.input_labels[arcs], owner.arcs.output_labels[arcs]
        paths.append(BestPath(float(cost), arcs, inputs[inputs > 0], outputs[outputs > 0], columns))
    return problem.unbatch(paths)


def forward_backward(
    graph: Graphs,
    log_probs: ArrayLike | None = None,
    weights: Weights = None,
    *,
    lengths: ArrayLike | None = None,
    final_weights: Weights = None,
    semiring: Semiring = "log",
    beam: float | None = None,
    threads: int = 1,
) -> Score:
    """Return the forward cost, or the Viterbi cost if "tropical", with its gradients."""
    problem = Problem(
        graph, log_probs, lengths, resolve_weights(graph, weights, final_weights), beam
    )
    emissions = problem.emissions
    rows = None if emissions is None else emissions.zeros(threads)
    scored = problem.solve(Request(is_tropical(semiring), None, rows, True, False, threads))
    pairs = list(zip(problem.owners, scored.gradients, strict=True))
    totals: dict[Graph, Array] = {}
    for owner, values in pairs:
        totals[owner] = totals[owner] + values if owner in totals else values
    join: Any = list if not isinstance(graph, Graph) else stacked if pairs else np.array
    return Score(
        problem.unbatch(scored.costs),
        problem.unbatch(join([values[: owner.num_arcs] for owner, values in pairs])),
        problem.unbatch(join([values[owner.num_arcs :] for owner, values in pairs])),
        None if emissions is None or rows is None else emissions.as_given(rows),
        None if problem.states is None else problem.states.forward,
        None if problem.states is None else problem.states.backward,
        totals,
    )


def _refuse_nan(costs: Array) -> None:
    if np.isnan(costs).any():
        raise ArcloomError(f"the scores of utterance {np.isnan(costs).argmax()} hold NaN or +inf")


def is_tropical(semiring: str) -> bool:
    """Read the `semiring=` argument."""
    if semiring not in ("log", "tropical"):
        raise ArcloomError(f'semiring must be "log" or "tropical", not {semiring!r}')
    return semiring == "tropical"


class Problem:
    """Graphs, their parameters where those are not their own, and any emissions.

    Attributes:
        owners: The graph of each utterance.
        states: What the last `solve` for gradients or paths found, if there are no emissions.
    """

    def __init__(
        self,
        graph: Graphs,
        log_probs: ArrayLike | None,
        lengths: ArrayLike | None,
        parameters: list[Array | None],
        beam: float | None,
    ) -> None:
        self.graphs, self.parameters, self.beam = as_graphs(graph), parameters, beam
        self.emissions: Emissions | None = None
        self.states: StateCosts | None = None
        if log_probs is not None:
            self.emissions = as_emissions(log_probs, lengths)
            check_beside(self.emissions.rows, *parameters)
            if beam is not None:
                cpu_only("scoring within a beam", self.emissions.rows)
        elif not isinstance(graph, Graph) or lengths is not None or beam is not None:
            raise ArcloomError("a list of graphs, lengths and a beam all need log_probs")
        else:
            cpu_only("scoring a graph with no log_probs", *parameters)
        size = 1 if self.emissions is None else self.emissions.size
        self.owners = self.graphs * size if len(self.graphs) == 1 else self.graphs

    def solve(self, request: Request, *, allow_nan: bool = False) -> Scored:
        """Score each utterance, or the graph alone as a batch of one."""
        if self.emissions is None:
            (graph,), (values,) = self.graphs, self.parameters
            costs = (None, None) if values is None else np.split(values, [graph.num_arcs])
            if not (request.arc_counts or request.paths):
                total = total_cost(graph, *costs, tropical=request.tropical)
                return Scored(np.array([total]), [], [])
            self.states = found = state_costs(graph, *costs, tropical=request.tropical)
            gradient = np.append(found.arc_counts, found.final_counts)
            return Scored(np.array([found.total]), [gradient], [(found.path, found.path[:0])])
        if self.beam is None:
            scored = score_graphs(self.graphs, self.parameters, self.emissions, request)
        else:
            from arcloom.losses.beam_paths import beam_paths

            find_paths = beam_paths(self.graphs, self.parameters, self.beam)
            scored = score_unrolled(
                self.graphs, self.parameters, self.emissions, request, find_paths
            )
        if not (allow_nan or on_gpu(scored.costs)):
            _refuse_nan(scored.costs)
        return scored

    def unbatch(self, values: Any) -> Any:
        """Return a batch's values, or the only one if the caller gave no batch."""
        if self.emissions is not None and self.emissions.batched:
            return values
        return float(values[0]) if isinstance(values[0], np.floating) else values[0]

"""A loss as the difference of two forward costs: the numerator's less the denominator's."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from arcloom.arrays import Array
from arcloom.devices import on_gpu, on_host
from arcloom.graph.batch import GraphBatch
from arcloom.graph.graph import Graph
from arcloom.graph.repeats import refuse_repeats
from arcloom.graph.targets import Targets, checked_targets
from arcloom.graph.topology import Topology
from arcloom.losses.result import Loss, Reduction
from arcloom.score.distances import total_cost
from arcloom.score.emissions import Emissions, as_emissions
from arcloom.score.graph_scores import Request
from arcloom.score.origins import sum_by_origin
from arcloom.score.token_graphs import in_frames, score_token_graphs
from arcloom.score.trellis import run_trellis
from arcloom.threads import check_threads

if TYPE_CHECKING:
    from arcloom.score.device_targets import DeviceTargets


class Term(Protocol):
    """One of the two costs."""

    def run(self, emissions: Emissions, request: Request) -> tuple[Array, dict[str, Array]]:
        """Return the costs, and with a gradient those of named weights: [batch, weights]."""

    def graph(self, utterance: int) -> Graph:
        """Return an utterance's graph, with arcs that read frames."""


@dataclass(frozen=True)
class GraphTerm:
    """The cost of graphs whose arcs read frames: one for the batch, or one per utterance.

    Attributes:
        costs: Stands in for the arcs' costs.
        ties: For each array of weights, its size, and which entry of it each arc's cost holds or
            -1. None says that arcs and weights are the same.
    """

    graphs: GraphBatch | Graph
    costs: Array | None = None
    ties: Mapping[str, tuple[int, Array | None]] = field(default_factory=dict)

    def run(self, emissions: Emissions, request: Request) -> tuple[Array, dict[str, Array]]:
        ties = {} if request.gradient is None else self.ties
        options = request._replace(arc_counts=bool(ties))._asdict()
        trellis = run_trellis(self.graphs, emissions, costs=self.costs, **options)
        gradients = {}
        for name, (size, origins) in ties.items():
            counts = trellis.counts
            if origins is not None:
                if isinstance(self.graphs, GraphBatch) and self.graphs.size == emissions.size:
                    owners = self.graphs.arc_owners()
                else:
                    owners = np.arange(emissions.size)[:, None]
                keys = np.where(origins < 0, -1, owners * size + origins)
                counts = sum_by_origin(counts, keys.ravel(), emissions.size * size)
            gradients[name] = counts.reshape(emissions.size, size)
        return trellis.costs, gradients

    def graph(self, utterance: int) -> Graph:
        costs = on_host(self.costs)
        if isinstance(self.graphs, Graph):
            return self.graphs.with_costs(costs)
        graphs = self.graphs if costs is None else self.graphs.with_costs(costs)
        return graphs.graph(utterance % graphs.size)


class TokenTerm(NamedTuple):
    """The cost of a graph of tokens for each utterance, under a topology. It is the numerator."""

    graphs: GraphBatch
    blank: int
    topology: Topology | None

    def run(self, emissions: Emissions, request: Request) -> tuple[Array, dict[str, Array]]:
        scales = np.ones(emissions.size) if request.scales is None else request.scales
        options = self.blank, self.topology, scales, request.gradient, request.threads
        return score_token_graphs(self.graphs, emissions, *options), {}

    def graph(self, utterance: int) -> Graph:
        own = self.graphs.take(np.array([utterance]))
        return in_frames(own, self.blank, self.topology)[0].graph(0)


@dataclass(frozen=True)
class DeviceTerm:
    """The cost of graphs that a GPU builds from the targets. It is the numerator.

    Attributes:
        build: Makes the same term on the CPU.
    """

    score: Callable[[Emissions, Request], tuple[Array, dict[str, Array]]]
    targets: "DeviceTargets"
    build: Callable[[Targets], Term]

    @functools.cached_property
    def on_host(self) -> Term:
        """That term, or an error for what is wrong with the targets. It waits for any on a GPU."""
        return self.build(self.targets.read())

    def run(self, emissions: Emissions, request: Request) -> tuple[Array, dict[str, Array]]:
        return self.score(emissions, request)

    def graph(self, utterance: int) -> Graph:
        return self.on_host.graph(utterance)


def read_targets(
    emissions: Emissions,
    given: tuple[Any, ...],
    num_columns: int,
    blank: int | None,
    *,
    repeats: bool = True,
) -> "Targets | DeviceTargets":
    """Read (targets, target lengths, and whatever else goes with them), and check the tokens.

    For scores on a GPU the targets go there, or are left there.
    """

    def read() -> Targets:
        tokens = checked_targets(given[0], given[1], emissions.size, num_columns, blank)
        if not repeats:
            refuse_repeats(tokens)
        return tokens

    if not on_gpu(emissions.rows):
        return read()
    from arcloom.cuda.targets import Limits
    from arcloom.score.device_targets import device_targets

    limits = Limits(
        2**62, emissions.shape[-2], num_columns, -1 if blank is None else blank, repeats
    )
    return device_targets((given[0], emissions.lengths, *given[1:]), emissions.size, limits, read)


def ratio_loss(
    numerator: Term,
    denominator: Term | None,
    emissions: Emissions,
    reduction: Reduction,
    *,
    gradient: bool,
    threads: int,
    explain: Callable[[int], str | None] = lambda _: None,
) -> Loss:
    """Return the loss. `explain` may know better than the graphs why a target is impossible."""
    check_threads(threads)
    rows = emissions.zeros(threads) if gradient else None
    request = Request(
        scales=reduction.scales_beside(emissions.rows), gradient=rows, threads=threads
    )
    losses, weight_gradients = numerator.run(emissions, request)
    if denominator is not None:
        possible = losses < np.inf
        totals, more = denominator.run(
            emissions, request._replace(scales=-reduction.scales * possible)
        )
        for name, values in more.items():
            values += weight_gradients.get(name, 0)
            weight_gradients[name] = values
        lacking = possible & (totals == np.inf)
        losses = np.where(lacking, np.inf, losses - np.where(possible, totals, 0))
        # Asking a GPU whether any is lacking would mean waiting for it.
        if rows is not None and (on_gpu(rows) or lacking.any()):
            given = emissions.as_given(rows)
            given *= ~lacking.reshape(-1, *[1] * (given.ndim - 1))
            for values in weight_gradients.values():
                values *= ~lacking[:, None]

    def check() -> None:
        emissions.checked_lengths()
        if isinstance(numerator, DeviceTerm):
            _ = numerator.on_host

    def reason(utterance: int) -> str:
        frames = int(on_host(emissions.lengths[utterance]))
        if denominator is not None and lacking[utterance]:
            return why_impossible("the denominator", denominator.graph(utterance), frames)
        return explain(utterance) or why_impossible(
            "the target", numerator.graph(utterance), frames
        )

    gradients = {} if rows is None else {"log_probs": emissions.as_given(rows)}
    gradients |= {name: reduction.shared(values) for name, values in weight_gradients.items()}
    return reduction.finish(losses, gradients, reason, check=check)


def why_impossible(name: str, graph: Graph, frames: int) -> str:
    """Say why a graph has no path through some frames."""
    onward = (graph.arcs.sources != graph.arcs.destinations) & (graph.arcs.costs < np.inf)
    steps = graph.arcs._replace(costs=1.0 * (graph.columns >= 0)).take(onward)
    ends = np.where(graph.final_costs < np.inf, 0, np.inf)
    fewest = total_cost(Graph(steps, ends, graph.start), tropical=True)
    if fewest == np.inf:
        return f"{name}'s graph has no complete path"
    if fewest > frames:
        return f"{name} needs at least {fewest:.0f} frames, but there are {frames}"
    flat = np.zeros((frames, graph.metadata.num_columns or max(graph.min_columns, 1)), np.float32)
    if run_trellis(graph, as_emissions(flat)).costs[0] == np.inf:
        return f"{name} has no path of exactly {frames} frames"
    return f"every path of {name} reads a log-probability of -inf"

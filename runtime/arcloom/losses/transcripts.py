"""CTC and its relatives: a topology over graphs of tokens, with optional transitions."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arcloom.arrays import Array
from arcloom.devices import beside, on_gpu
from arcloom.errors import ArcloomError
from arcloom.graph.batch import GraphBatch
from arcloom.graph.graph import Graph
from arcloom.graph.targets import Targets
from arcloom.graph.topology import Topology, as_topology, topology_graph
from arcloom.losses.result import Loss, Reduction, ReductionName
from arcloom.losses.terms import GraphTerm, Term, TokenTerm, ratio_loss, read_targets
from arcloom.score.composition import compose_each
from arcloom.score.emissions import Emissions, as_emissions, column_index
from arcloom.score.origins import take_or_zero


def ctc(
    log_probs: ArrayLike,
    targets: Any,
    lengths: ArrayLike | None = None,
    target_lengths: ArrayLike | None = None,
    *,
    blank: int = 0,
    topology: Topology | str = "exact",
    denominator: bool | None = None,
    reduction: ReductionName = "sum",
    normalize: bool = False,
    zero_infinity: bool = False,
    gradient: bool = True,
    threads: int = 1,
) -> Loss:
    """Return minus the log of the total probability of the frame sequences that spell each target.

    The gradient is the true one for `log_probs` as given, whether or not they are normalised.

    Args:
        log_probs: [batch, frames, columns], or [frames, columns] for one utterance.
        targets: Columns: a list of sequences, a padded matrix, or all of them end to end.
        lengths: Each utterance's frames; by default all.
        topology: How frames spell tokens; see `topology_graph`.
        denominator: Divide by the total over all targets. By default this is done only where the
            topology reads some frames in several ways, as the loss could otherwise go below 0.
        normalize: Divide each loss by its target's length before the reduction.
        zero_infinity: Count an impossible target as 0.
    """
    emissions = as_emissions(log_probs, lengths)
    columns = emissions.num_columns
    blank, rules = column_index(blank, columns), as_topology(topology)
    sequences = read_targets(emissions, (targets, target_lengths), columns, blank)

    def on_host(tokens: Targets) -> Term:
        return TokenTerm(tokens.chains(), blank, rules)

    if isinstance(sequences, Targets):
        numerator = on_host(sequences)
    else:
        from arcloom.losses.device_terms import CHAIN, spelled

        numerator = spelled(sequences, on_host, CHAIN, blank, rules, columns)
    return token_graph_loss(
        numerator,
        (blank, rules),
        sequences.lengths,
        emissions,
        denominator=denominator,
        reduction=reduction,
        normalize=normalize,
        zero_infinity=zero_infinity,
        gradient=gradient,
        threads=threads,
    )


def token_graph_loss(
    numerator: Term,
    spelling: tuple[int, Topology | None],
    sizes: Array,
    emissions: Emissions,
    /,
    *,
    denominator: bool | None = None,
    reduction: ReductionName = "sum",
    normalize: bool = False,
    zero_infinity: bool = False,
    gradient: bool = True,
    threads: int = 1,
) -> Loss:
    """Return `ctc` of graphs under a blank and a topology. Their transcripts have `sizes` units."""
    (blank, topology), total = spelling, None
    if topology is not None and (topology.ambiguous if denominator is None else denominator):
        total = GraphTerm(all_transcripts(topology, emissions.num_columns, blank))
    elif denominator:
        raise ArcloomError("a denominator needs a topology")
    reducer = Reduction(
        reduction,
        emissions.size,
        divisors=sizes if normalize else None,
        zero_infinity=zero_infinity,
        batched=emissions.batched,
    )
    return ratio_loss(numerator, total, emissions, reducer, gradient=gradient, threads=threads)


@functools.lru_cache(maxsize=8)
def all_transcripts(topology: Topology, num_columns: int, blank: int) -> Graph:
    """Return a graph of frames with a path for each way in which they spell anything."""
    return topology_graph("minimal" if topology.complete else topology, num_columns, blank)


def under_transitions(
    transitions: Graph,
    costs: Array | None,
    graphs: GraphBatch,
    ties: Mapping[str, tuple[int, Array]] = {},
    graph_costs: Array | None = None,
) -> GraphTerm:
    """Compose transitions with graphs of frames, keeping track of both sides' weights.

    Costs on a GPU, the transitions' or `graph_costs` on top of the graphs', are added there.
    """
    product = compose_each(
        transitions, graphs, np.zeros(transitions.num_arcs) if on_gpu(costs) else costs
    )
    totals = None
    for values, origins in ((costs, product.left_arcs), (graph_costs, product.right_arcs)):
        if values is not None and on_gpu(values):
            known = product.graphs.arcs.costs if totals is None else totals
            totals = beside(values, known) + take_or_zero(values, origins)
    carried = {
        other: (size, np.append(origins, -1)[product.right_arcs])
        for other, (size, origins) in ties.items()
    }
    return GraphTerm(
        product.graphs, totals, {**carried, "weights": (transitions.num_arcs, product.left_arcs)}
    )


def check_transitions(transitions: Graph) -> None:
    """Refuse what is not an acceptor of frame labels, each a column plus 1."""
    if not isinstance(transitions, Graph):
        raise ArcloomError(
            f"transitions must be a Graph, not {type(transitions).__name__}; costs go in `weights`"
        )
    metadata, arcs = transitions.metadata, transitions.arcs
    same = np.array_equal(*arcs[2:4])
    if not same or metadata.implicit_ctc or metadata.label_columns is not None:
        raise ArcloomError("transitions must be an acceptor whose labels are columns plus 1")

"""The loss that sums over every way to split a text into word pieces."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arcloom.arrays import Array
from arcloom.devices import cpu_only, on_gpu
from arcloom.errors import ArcloomError
from arcloom.graph.batch import GraphBatch
from arcloom.graph.graph import Graph
from arcloom.graph.topology import Topology, as_topology
from arcloom.language.pieces import WordPieces
from arcloom.language.tokens import TokenSet
from arcloom.losses.result import Loss, Reduction, ReductionName
from arcloom.losses.terms import GraphTerm, ratio_loss
from arcloom.losses.transcripts import all_transcripts, check_transitions, under_transitions
from arcloom.score.best_only import off_best_paths
from arcloom.score.composition import compose_each
from arcloom.score.emissions import as_emissions
from arcloom.score.order import reachable
from arcloom.score.origins import take_or_zero
from arcloom.score.weights import as_costs

# Added for each piece, so that of equally good decompositions the shortest is best.
_TIE_BREAK = 1e-9


def word_pieces(
    log_probs: ArrayLike,
    targets: Any,
    lengths: ArrayLike | None = None,
    *,
    pieces: WordPieces | TokenSet | Sequence[str],
    piece_weights: ArrayLike | None = None,
    single: bool = False,
    topology: Topology | str = "exact",
    transitions: Graph | None = None,
    weights: ArrayLike | None = None,
    denominator: bool = True,
    reduction: ReductionName = "sum",
    normalize: bool = False,
    zero_infinity: bool = False,
    gradient: bool = True,
    threads: int = 1,
) -> Loss:
    """Return the loss of each target, marginalised over its decompositions into pieces.

    Arguments not described here are as for `ctc`.

    Args:
        targets: A string for each utterance, or a sequence of the pieces' symbols.
        pieces: The lexicon, a model's tokens, or just each column's text with the blank's first.
        piece_weights: A cost for each column, paid by a decomposition for each use of the piece.
            It gets the gradient "piece_weights".
        single: Use only the decomposition of least cost, and among those of fewest pieces.
        transitions: An acceptor of frame labels, the blank's included, as for `asg`.
        weights: Its arcs' costs. They get the gradient "weights".
        denominator: Divide by the total over all targets. It can be left out, to save time, for
            normalised scores under exact CTC with no transitions, where it is 1.
    """
    emissions, rules = as_emissions(log_probs, lengths), as_topology(topology)
    cpu_only("splitting targets into pieces", targets)
    lexicon = WordPieces.of(pieces)
    columns, blank = emissions.num_columns, lexicon.blank
    if lexicon.num_columns > columns:
        raise ArcloomError(
            f"the scores have {columns} columns, but the pieces {lexicon.num_columns}"
        )
    listed = [targets] if isinstance(targets, str) or not emissions.batched else list(targets)
    if len(listed) != emissions.size:
        raise ArcloomError(f"there are {len(listed)} targets for {emissions.size} utterances")
    spellings = [lexicon.symbols_of(target) for target in listed]
    graphs = lexicon.decompose(spellings)
    arc_costs = graphs.arcs.costs
    if piece_weights is not None:
        piece_costs = as_costs(piece_weights, columns, "piece_weights", "columns")
        arc_costs = take_or_zero(piece_costs, graphs.arcs.input_labels - 1)
    if single:
        arc_costs = arc_costs + off_best_paths(graphs, arc_costs + _TIE_BREAK)
    if on_gpu(arc_costs):
        frames, origins = rules.apply(graphs, blank)
        added = take_or_zero(arc_costs, origins)
    else:
        frames, _ = rules.apply(graphs.with_costs(arc_costs).keeping(arc_costs < np.inf), blank)
        added = None
    ties = (
        {} if piece_weights is None else {"piece_weights": (columns, frames.arcs.output_labels - 1)}
    )
    if transitions is not None:
        check_transitions(transitions)
        costs = None if weights is None else as_costs(weights, transitions.num_arcs, "weights")
        numerator = under_transitions(transitions, costs, frames, ties, added)
        graph, tied = _all_under_transitions(transitions, rules, columns, blank)
        if costs is not None and tied is not None:
            costs = take_or_zero(costs, tied)
        total = GraphTerm(graph, costs, {"weights": (transitions.num_arcs, tied)})
    elif weights is None:
        numerator = GraphTerm(frames, added, ties)
        total = GraphTerm(all_transcripts(rules, columns, blank))
    else:
        raise ArcloomError("weights are the costs of transitions, but there are none")

    def explain(utterance: int) -> str | None:
        graph = graphs.graph(utterance)
        reached = reachable(*graph.arcs[:2], np.arange(graph.num_states) == 0).max()
        rest = spellings[utterance][reached : reached + 20]
        return f"no piece spells the start of {rest!r}, at position {reached}" if rest else None

    reducer = Reduction(
        reduction,
        emissions.size,
        divisors=np.diff(graphs.state_offsets) - 1 if normalize else None,
        zero_infinity=zero_infinity,
        batched=emissions.batched,
    )
    return ratio_loss(
        numerator,
        total if denominator else None,
        emissions,
        reducer,
        gradient=gradient,
        threads=threads,
        explain=explain,
    )


@functools.lru_cache(maxsize=2)
def _all_under_transitions(
    transitions: Graph, topology: Topology, columns: int, blank: int
) -> tuple[Graph, Array | None]:
    """Return the denominator, and the transition that each of its arcs takes if they differ."""
    if topology.complete:
        return transitions, None
    product = compose_each(transitions, GraphBatch.of([all_transcripts(topology, columns, blank)]))
    return product.graphs.graph(0), product.left_arcs

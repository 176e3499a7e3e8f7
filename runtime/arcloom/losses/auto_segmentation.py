"""The auto-segmentation criterion (ASG): no blank, learned transitions, global normalisation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arcloom.graph.batch import GraphBatch
from arcloom.graph.graph import Arcs, Graph
from arcloom.graph.repeats import as_repeat_labels, without_repeats
from arcloom.graph.targets import Targets
from arcloom.language.transitions import dense_transition_graph
from arcloom.losses.result import Loss, Reduction, ReductionName
from arcloom.losses.terms import GraphTerm, Term, ratio_loss, read_targets
from arcloom.losses.transcripts import check_transitions, under_transitions
from arcloom.score.emissions import as_emissions, as_floats
from arcloom.score.weights import as_costs


def asg(
    log_probs: ArrayLike,
    targets: Any,
    lengths: ArrayLike | None = None,
    target_lengths: ArrayLike | None = None,
    *,
    transitions: Graph | None = None,
    weights: ArrayLike | None = None,
    repeat_labels: Sequence[int] | None = None,
    reduction: ReductionName = "sum",
    normalize: bool = False,
    zero_infinity: bool = False,
    gradient: bool = True,
    threads: int = 1,
) -> Loss:
    """Return the ASG loss, and the gradients "log_probs" and "weights".

    The scores need not be normalised. Arguments not described here are as for `ctc`.

    Args:
        transitions: An acceptor of frame labels; by default the dense bigram.
        weights: Its arcs' costs. Those of the dense bigram may be a [columns + 1, columns] matrix:
            row 0 for the first frame, and row `i + 1` for what follows column `i`.
        repeat_labels: The columns that mean "the last token once more", "twice more" and so on,
            with which repeats in the targets are rewritten. Without them a repeat is an error,
            since no frames spell it. Give `()` to score a repeat as two segments of one label.
    """
    emissions = as_emissions(log_probs, lengths)
    columns = emissions.num_columns
    labels, may_repeat = as_repeat_labels(repeat_labels, columns), repeat_labels is not None
    sequences = read_targets(
        emissions, (targets, target_lengths), columns, None, repeats=may_repeat
    )
    graph = dense_transition_graph(columns) if transitions is None else transitions
    check_transitions(graph)
    costs, matrix = None, False
    if weights is not None:
        given = as_floats(weights, "weights", anywhere=True)
        matrix = transitions is None and given.shape == (columns + 1, columns)
        costs = as_costs(given.ravel() if matrix else given, graph.num_arcs, "weights")

    def on_host(tokens: Targets) -> Term:
        return under_transitions(graph, costs, _segments(without_repeats(tokens, labels)))

    if isinstance(sequences, Targets):
        numerator = on_host(sequences)
    else:
        from arcloom.losses.device_terms import SEGMENTS, composed

        rewritten = sequences.without_repeats(labels)
        numerator = composed(rewritten, on_host, SEGMENTS, graph, costs, counted=True)
    reducer = Reduction(
        reduction,
        emissions.size,
        divisors=sequences.lengths if normalize else None,
        zero_infinity=zero_infinity,
        batched=emissions.batched,
    )
    loss = ratio_loss(
        numerator,
        GraphTerm(graph, costs, {"weights": (graph.num_arcs, None)}),
        emissions,
        reducer,
        gradient=gradient,
        threads=threads,
    )
    if matrix and gradient:
        flat = loss.gradients["weights"]
        shaped = flat.reshape(*flat.shape[:-1], columns + 1, columns)
        return Loss(loss.loss, loss.losses, {**loss.gradients, "weights": shaped}, loss.impossible)
    return loss


def _segments(targets: Targets) -> GraphBatch:
    """Return a chain for each target in which every token lasts one frame or more."""
    chains = targets.chains()
    loops = chains.arcs._replace(
        sources=chains.arcs.destinations, output_labels=np.zeros_like(chains.arcs.output_labels)
    )
    arcs = Arcs(*(np.stack(pair, axis=1).ravel() for pair in zip(chains.arcs, loops, strict=True)))
    return GraphBatch.trusted(
        arcs, chains.final_costs, chains.starts, 2 * chains.arc_offsets, chains.state_offsets
    )

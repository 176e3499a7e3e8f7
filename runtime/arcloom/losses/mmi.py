"""Lattice-free maximum mutual information (LF-MMI)."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from arcloom.checks import check_type
from arcloom.errors import ArcloomError
from arcloom.graph.batch import GraphBatch
from arcloom.graph.graph import Graph
from arcloom.graph.metadata import Metadata
from arcloom.graph.targets import Targets
from arcloom.graph.topology import Topology, as_topology
from arcloom.language.counts import NgramCounts
from arcloom.language.transitions import transition_graph
from arcloom.losses.result import Loss, Reduction, ReductionName
from arcloom.losses.sequence import UserTerm
from arcloom.losses.terms import GraphTerm, Term, ratio_loss, read_targets
from arcloom.score.composition import compose_each
from arcloom.score.derived import as_graphs
from arcloom.score.emissions import as_emissions, column_index
from arcloom.score.frame_graphs import FrameGraph
from arcloom.score.leaky import leaky_hmm


def lf_mmi(
    log_probs: ArrayLike,
    targets: Any,
    lengths: ArrayLike | None = None,
    target_lengths: ArrayLike | None = None,
    *,
    denominator: Graph,
    leak: float = 0,
    intersect: bool = False,
    reduction: ReductionName = "sum",
    normalize: bool = False,
    zero_infinity: bool = False,
    gradient: bool = True,
    threads: int = 1,
) -> Loss:
    """Return the LF-MMI loss. The scores need not be normalised.

    Arguments not described here are as for `ctc`.

    Args:
        targets: Token sequences, whose numerators are the denominator's paths that write them as
            labels `token + 1`; or a numerator graph for each utterance.
        denominator: A graph from `denominator_graph`, or Kaldi's `den.fst`.
        leak: If above 0, the coefficient of Kaldi's leaky HMM, which also lets the denominator
            start and end in any state. Kaldi's recipes use 0.1.
        intersect: Give numerator graphs the denominator's costs, by composing them with its
            output. Leave it off if they have those costs already.
        normalize: Divide each loss by its number of frames before the reduction.
    """
    emissions = as_emissions(log_probs, lengths)
    as_graphs([denominator], "the denominator")
    frames = FrameGraph.of(denominator).graph
    frames.check_width(emissions.num_columns)
    given = [targets] if isinstance(targets, Graph) else targets
    numerator: Term
    if not (isinstance(given, Sequence) and given and isinstance(given[0], Graph)):
        blank = frames.metadata.blank if frames is denominator else None
        sequences = read_targets(emissions, (targets, target_lengths), 2**31 - 1, blank)

        def on_host(tokens: Targets) -> Term:
            return _paths_writing(frames, tokens.chains())

        if isinstance(sequences, Targets):
            numerator = on_host(sequences)
        else:
            from arcloom.losses.device_terms import CHAIN, composed

            numerator = composed(sequences, on_host, CHAIN, frames)
    elif intersect:
        numerator = _paths_writing(frames, GraphBatch.of(as_graphs(given, "targets")))
    else:
        numerator = UserTerm(as_graphs(given, "targets"), [None] * len(given))
    total = GraphTerm(leaky_hmm(frames, leak) if leak else frames)
    reducer = Reduction(
        reduction,
        emissions.size,
        divisors=emissions.lengths if normalize else None,
        zero_infinity=zero_infinity,
        batched=emissions.batched,
    )
    return ratio_loss(numerator, total, emissions, reducer, gradient=gradient, threads=threads)


def denominator_graph(
    counts: NgramCounts,
    *,
    topology: Topology | str = "exact",
    blank: int = 0,
    threshold: int | Sequence[int] = 1,
    discount: float = 0.5,
    backoff: Literal["computed"] | float | None = "computed",
) -> Graph:
    """Return a topology composed with the n-gram of tokens that `transition_graph` estimates.

    The counts' `num_tokens` must be the number of columns. With `backoff=None` the graph has no ε
    arcs, as in Kaldi, and a target with an n-gram that was not kept is impossible.
    """
    check_type(counts, "counts", NgramCounts)
    blank = column_index(blank, counts.num_tokens)
    if counts.count([blank]):
        raise ArcloomError(f"the counted sequences hold token {blank}, which is the blank")
    ngrams = transition_graph(
        counts, threshold=threshold, weights="counts", discount=discount, backoff=backoff
    )
    tokens = Graph(
        ngrams.arcs.take(ngrams.arcs.input_labels != blank + 1), ngrams.final_costs, ngrams.start
    )
    graph = as_topology(topology).apply(GraphBatch.of([tokens]), blank)[0].graph(0)
    metadata = Metadata(num_columns=counts.num_tokens, blank=blank)
    return Graph(graph.arcs, graph.final_costs, graph.start, metadata)


def _paths_writing(denominator: Graph, transcripts: GraphBatch) -> GraphTerm:
    graphs = compose_each(denominator, transcripts).graphs
    labels = np.asarray(denominator.metadata.columns_of(graphs.arcs.input_labels) + 1)
    arcs = graphs.arcs._replace(input_labels=labels)
    return GraphTerm(GraphBatch.trusted(*graphs._replace(arcs=arcs)))

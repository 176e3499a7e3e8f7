"""CTC for transcripts that may be wrong: confidence bypass and OTC."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from arcloom import devices
from arcloom.arrays import Array
from arcloom.checks import check_numbers, check_type
from arcloom.errors import ArcloomError
from arcloom.graph.batch import GraphBatch
from arcloom.graph.graph import Graph
from arcloom.graph.targets import Targets, checked_targets
from arcloom.graph.topology import Topology, as_topology
from arcloom.graph.transcripts import (
    BypassRules,
    Transcripts,
    with_blank_loops,
    with_insertions,
    with_star_costs,
)
from arcloom.losses.terms import Term, TokenTerm, read_targets
from arcloom.losses.weak_arguments import (
    Alternative,
    Alternatives,
    compiled_targets,
    confidence_of_each,
    listed_alternatives,
    starts_of_words,
)
from arcloom.losses.weak_batch import BypassLoss, transcript_loss
from arcloom.score.emissions import as_emissions, column_index


class PenaltySchedule(NamedTuple):
    """A star's cost, which starts at `initial` and is multiplied by `decay` after each epoch."""

    initial: float
    decay: float

    def at(self, epoch: float) -> float:
        """Return the cost in an epoch, counted from 1."""
        if not epoch >= 1 or not self.decay > 0:
            raise ArcloomError(
                f"epochs count from 1 and decay is above 0, not {epoch}, {self.decay}"
            )
        return float(self.initial * self.decay ** (epoch - 1))


def bypass(
    log_probs: ArrayLike,
    targets: Any,
    lengths: ArrayLike | None = None,
    target_lengths: ArrayLike | None = None,
    *,
    confidences: Any = None,
    alternatives: Any = None,
    rules: BypassRules | None = None,
    blank: int | None = None,
    topology: Topology | str | None = "exact",
    **options: Any,
) -> BypassLoss:
    """Return the loss of transcripts whose doubtful tokens may be skipped, and its gradient.

    Args:
        log_probs: [batch, frames, columns], or one utterance without the first axis.
        targets: Token columns, as for `ctc`, or graphs from `TrainingGraphs`. Those already have
            their skips, so only the blank and insertion costs of `rules` apply to them.
        confidences: From 0 to 1, in the shape of `targets`, or one value for all. The default is
            0.5, which the default rules do not skip.
        alternatives: For each utterance, (position, token, confidence) of other likely tokens.
        blank: The blank's column: by default 0, or the one that the graphs were compiled for.
        topology: How frames spell tokens. With None, a token takes one frame, and a blank costs
            `rules.blank_bypass_cost`.

    Keyword Args:
        denominator, reduction, normalize, zero_infinity, gradient, threads: As for `ctc`.
        alignment: Also return the best paths, and so the bypass ratio.
    """
    emissions, rules = as_emissions(log_probs, lengths), rules or BypassRules()
    compiled, column = compiled_targets(targets, emissions, blank)
    check_type(rules, "rules", BypassRules)
    width, spelling = emissions.num_columns, None if topology is None else as_topology(topology)

    def term_of(graphs: GraphBatch) -> TokenTerm:
        looped = _with_loops(graphs, rules, width, column, blanks=topology is None)
        return TokenTerm(looped, column, spelling)

    if compiled is not None:
        if confidences is not None or alternatives is not None:
            raise ArcloomError("compiled graphs already hold their confidences; give none")
        numerator: Term = term_of(compiled[0])
        return transcript_loss(numerator, (column, spelling), compiled[1], emissions, **options)
    tokens = read_targets(emissions, (targets, target_lengths, confidences), width, column)
    listed = alternatives if emissions.batched or alternatives is None else [alternatives]
    others = listed_alternatives(listed, emissions.size, width, column)

    def on_host(tokens: Targets) -> Term:
        values = confidence_of_each(confidences, targets, tokens.lengths)
        return term_of(_skipping_graphs(tokens, values, others, rules))

    if isinstance(tokens, Targets):
        numerator = on_host(tokens)
    else:
        from arcloom.losses.device_terms import skipping, spelled

        loops = [(column, rules.blank_bypass_cost)] * (topology is None)
        if rules.insertion_cost is not None:
            loops += [(other, rules.insertion_cost) for other in range(width) if other != column]
        given = confidences
        if not devices.on_gpu(tokens.lengths):  # What is on the host can then be checked at once.
            others.check(tokens.lengths)
            if not devices.any_on_gpu(confidences):
                given = confidence_of_each(confidences, targets, tokens.lengths)
        shape = skipping(tokens, given, others, rules, loops)
        numerator = spelled(tokens, on_host, shape, column, spelling, width)
    return transcript_loss(numerator, (column, spelling), tokens.lengths, emissions, **options)


def bypass_graph(
    target: ArrayLike,
    num_columns: int,
    *,
    confidences: ArrayLike | None = None,
    alternatives: Sequence[Alternative] = (),
    rules: BypassRules | None = None,
    blank: int = 0,
) -> Graph:
    """Return the graph that `bypass` scores with no topology, to draw, compose or search.

    An input label is a column plus 1. `graph.transcripts` lists the output labels.
    """
    rules, blank = rules or BypassRules(), column_index(blank, num_columns)
    tokens = checked_targets(target, None, 1, num_columns, blank)
    values = confidence_of_each(confidences, target, tokens.lengths)
    check_type(rules, "rules", BypassRules)
    others = listed_alternatives([alternatives], 1, num_columns, blank)
    graphs = _skipping_graphs(tokens, values, others, rules)
    graph = _with_loops(graphs, rules, num_columns, blank, blanks=True).graph(0)
    return graph.with_metadata(num_columns=num_columns, blank=blank)


def otc(
    log_probs: ArrayLike,
    targets: Any,
    lengths: ArrayLike | None = None,
    target_lengths: ArrayLike | None = None,
    *,
    bypass_cost: float = 1.0,
    self_loop_cost: float = 2.0,
    word_starts: ArrayLike | None = None,
    blank: int | None = None,
    topology: Topology | str = "exact",
    **options: Any,
) -> BypassLoss:
    """Return the omni-temporal classification loss, and its gradient.

    A star is a token that scores the mean probability of all tokens. It may stand in for a word of
    the transcript, or come between words. The other arguments are those of `bypass`.

    Args:
        bypass_cost: The cost of a star in place of a word, which may be wrong or extra.
        self_loop_cost: The cost of a star between words or at the ends, where one may be missing.
        word_starts: For each column, whether its token starts a word, as `TokenSet.starts_word`
            says. By default every token is a word.
    """
    check_numbers(bypass_cost=bypass_cost, self_loop_cost=self_loop_cost)
    if not (bypass_cost > -math.inf and self_loop_cost > -math.inf):
        raise ArcloomError(f"star costs must be above -inf, not {bypass_cost}, {self_loop_cost}")
    if topology is None:
        raise ArcloomError("OTC needs a topology")
    emissions = as_emissions(log_probs, lengths)
    compiled, column = compiled_targets(targets, emissions, blank)
    width, spelling = emissions.num_columns, as_topology(topology)

    def term_of(graphs: GraphBatch) -> TokenTerm:
        return TokenTerm(with_star_costs(graphs, bypass_cost, self_loop_cost), column, spelling)

    if compiled is not None:
        numerator: Term = term_of(compiled[0])
        return transcript_loss(numerator, (column, spelling), compiled[1], emissions, **options)
    tokens = read_targets(emissions, (targets, target_lengths), width, column)
    starts = starts_of_words(word_starts, width)

    def on_host(tokens: Targets) -> Term:
        shape = Transcripts(
            tokens, None if starts is None else devices.on_host(starts)[tokens.tokens]
        )
        return term_of(shape.graphs(shape.kept(), shape.stars(width + 1)))

    if isinstance(tokens, Targets):
        numerator = on_host(tokens)
    else:
        from arcloom.losses.device_terms import spelled, starred

        shape = starred(width, bypass_cost, self_loop_cost, starts)
        numerator = spelled(tokens, on_host, shape, column, spelling, width)
    return transcript_loss(numerator, (column, spelling), tokens.lengths, emissions, **options)


def _skipping_graphs(
    tokens: Targets, confidences: Array, others: Alternatives, rules: BypassRules
) -> GraphBatch:
    shape = Transcripts(tokens)
    parts = [shape.kept(), shape.skips(confidences, rules)]
    if len(others.tokens):
        others.check(tokens.lengths)
        places = tokens.offsets[others.owners] + others.positions
        shortfalls = confidences[places] - others.confidences
        parts.append(shape.alternatives(places, others.tokens, shortfalls))
    if rules.insertion_cost is not None:
        parts.append(shape.stars(0))  # They mark where insertions go.
    return shape.graphs(*parts)


def _with_loops(
    graphs: GraphBatch, rules: BypassRules, num_columns: int, blank: int, *, blanks: bool
) -> GraphBatch:
    """Put the insertions in place of the stars, and add the blank loops if asked."""
    labels = np.arange(1, num_columns + 1)
    graphs = with_insertions(graphs, labels[labels != blank + 1], rules.insertion_cost)
    return with_blank_loops(graphs, blank, rules.blank_bypass_cost) if blanks else graphs

"""What the losses on transcript graphs share: scoring a batch, and reporting its best paths."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from arcloom.arrays import Array
from arcloom.graph import transcripts
from arcloom.graph.batch import GraphBatch
from arcloom.graph.topology import Topology
from arcloom.losses.result import Loss, UndefinedLossError
from arcloom.losses.terms import DeviceTerm, Term, TokenTerm
from arcloom.losses.transcripts import token_graph_loss
from arcloom.score.emissions import Emissions
from arcloom.score.token_graphs import Path, best_token_paths

Action = Literal["kept", "alternative", "inserted", "starred", "skipped"]

_ACTIONS: dict[int, Action] = {
    transcripts.KEEP: "kept",
    transcripts.ALTERNATIVE: "alternative",
    transcripts.INSERT: "inserted",
    transcripts.STAR_BYPASS: "starred",
    transcripts.STAR_LOOP: "inserted",
}


class Step(NamedTuple):
    """What a best path does with one unit of a transcript, or before it.

    Attributes:
        position: The unit: a token, or a word if the graph is of words.
        token: The first token read, or None for a skip or a star.
        frame: How many frames come before it.
        cost: The graph's cost. The units of one skip share its cost equally.
    """

    position: int
    action: Action
    token: int | None
    frame: int
    cost: float

    @property
    def bypassed(self) -> bool:
        return self.action in ("starred", "skipped")


@dataclass(frozen=True, eq=False)
class BypassLoss(Loss):
    """A loss on transcripts that may be wrong.

    Attributes:
        alignments: If asked for, each utterance's best path. An impossible target has None.
    """

    alignments: list[list[Step] | None] | None = None

    @property
    def bypass_ratio(self) -> float | None:
        """The share of all units that the best paths skip or star, if those were asked for."""
        if self.alignments is None:
            return None
        steps = [s for path in self.alignments for s in path or () if s.action != "inserted"]
        return sum(step.bypassed for step in steps) / max(len(steps), 1)


def transcript_loss(
    numerator: Term,
    spelling: tuple[int, Topology | None],
    sizes: Array,
    emissions: Emissions,
    /,
    *,
    alignment: bool = False,
    **options: Any,
) -> BypassLoss:
    """Score each utterance's graph, whose transcript has `sizes[utterance]` units."""
    alignments = None
    if alignment:
        # The paths are for the host, which so waits anyway.
        emissions = emissions._replace(lengths=emissions.checked_lengths())
        numerator = numerator.on_host if isinstance(numerator, DeviceTerm) else numerator
        graphs = cast(TokenTerm, numerator).graphs
        paths = best_token_paths(graphs, emissions, *spelling, options.get("threads", 1))
        alignments = [path and _steps_of(graphs, path, emissions.num_columns) for path in paths]
    try:
        result = token_graph_loss(numerator, spelling, sizes, emissions, **options)
    except UndefinedLossError as error:
        error.result = BypassLoss(**vars(error.result), alignments=alignments)
        raise
    return BypassLoss(**vars(result), alignments=alignments)


def _steps_of(graphs: GraphBatch, path: Path, num_columns: int) -> list[Step]:
    """Describe a path by its arcs' output labels."""
    told = graphs.arcs.output_labels[path.arcs] > 0
    arcs = graphs.arcs.take(path.arcs[told])
    counts = transcripts.units_passed(arcs.output_labels)
    fields = (np.cumsum(counts) - counts, counts, *arcs[2:], path.frames[told])
    steps = []
    for position, count, label, kind, cost, frame in zip(
        *map(np.ndarray.tolist, fields), strict=True
    ):
        action, token = (
            _ACTIONS.get(kind, "skipped"),
            label - 1 if 0 < label <= num_columns else None,
        )
        shares = max(count, 1)
        steps += [Step(position + n, action, token, frame, cost / shares) for n in range(shares)]
    return steps

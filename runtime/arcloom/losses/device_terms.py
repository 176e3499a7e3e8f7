"""The numerators of targets whose scores are on a GPU, and whose graphs are built there.

`on_host` builds the same numerator from the same targets on the CPU.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from arcloom.arrays import Array
from arcloom.cuda import transcripts
from arcloom.cuda.memory import cupy
from arcloom.devices import arrays_like
from arcloom.errors import ArcloomError
from arcloom.graph.graph import Graph
from arcloom.graph.targets import Targets
from arcloom.graph.topology import EXACT, Topology
from arcloom.graph.transcripts import MISSHAPEN_CONFIDENCES, BypassRules
from arcloom.losses.terms import DeviceTerm, Term
from arcloom.losses.weak_arguments import one_confidence
from arcloom.score.device_products import MOST_ROOM, Builder, composition, score_products, spelling
from arcloom.score.device_targets import DeviceTargets, Ragged
from arcloom.score.device_tokens import score_sequences, score_with_star
from arcloom.score.device_transcripts import Shape, Slot, with_doubts
from arcloom.score.emissions import Emissions
from arcloom.score.graph_scores import Request

OnHost = Callable[[Targets], Term]

CHAIN = Shape([Slot(transcripts.NEXT)])
SEGMENTS = Shape([Slot(transcripts.NEXT), Slot(transcripts.AGAIN)])


def spelled(
    targets: DeviceTargets,
    on_host: OnHost,
    shape: Shape,
    blank: int,
    topology: Topology | None,
    num_columns: int,
) -> Term:
    """Do as `TokenTerm`. Chains under exact CTC are read as they are, with no graph."""
    if shape is CHAIN and topology == EXACT:

        def run(emissions: Emissions, request: Request) -> tuple[Array, dict[str, Array]]:
            assert request.scales is not None
            return score_sequences(targets, emissions, blank, request.scales, request.gradient), {}

        return DeviceTerm(run, targets, on_host)
    shapes = [shape]
    if shape.reach > 1 and topology is not None and targets.widths is not None:
        shapes.insert(0, shape.with_runs())
    builders = [spelling(own, topology, blank, num_columns, targets.most_tokens) for own in shapes]
    if shape.count(transcripts.BETWEEN_WORDS) > 1 and not builders[-1].suits(targets):
        # The CPU would only build a graph as large.
        raise ArcloomError(
            f"insertions among {num_columns} columns need {builders[-1].nbytes:,} bytes for each "
            f"token on a GPU, and a target may have {MOST_ROOM:,}; score this batch on the CPU"
        )
    return _term(targets, on_host, builders, blank)


def composed(
    targets: DeviceTargets,
    on_host: OnHost,
    shape: Shape,
    graph: Graph,
    costs: Array | None = None,
    *,
    counted: bool = False,
) -> Term:
    """Score a graph's paths that write each target. If `counted`, its arcs' costs are "weights"."""
    builder = composition(graph, costs, shape, counted)
    return _term(targets, on_host, [builder] if builder else [])


def starred(
    num_columns: int, bypass_cost: float, loop_cost: float, word_starts: Array | None
) -> Shape:
    """Return the shape of `otc`."""
    stars = (transcripts.FOR_WORD, bypass_cost), (transcripts.BETWEEN_WORDS, loop_cost)
    slots = [*CHAIN.slots, *(Slot(kind, num_columns, cost) for kind, cost in stars)]
    if word_starts is None:
        return Shape(slots)
    return Shape(slots, cupy.asarray(word_starts).astype(np.int8))


def skipping(
    targets: DeviceTargets,
    confidences: Any,
    alternatives: tuple[Array, Array, Array, Array],
    rules: BypassRules,
    loops: list[tuple[int, float]],
) -> Shape:
    """Return the shape of `bypass`, whose `loops` at every position are columns and their costs."""
    if (value := one_confidence(confidences)) is not None:
        values = arrays_like(value).zeros(len(targets.batch.tokens), np.float64) + value
        given: Ragged | None = Ragged(values, targets.widths)
    else:
        given = Ragged.of(confidences, "confidences", "fiu", len(targets.lengths))
    if given is None:
        raise ArcloomError(MISSHAPEN_CONFIDENCES)
    slots = [*CHAIN.slots, *(Slot(transcripts.BETWEEN_WORDS, *loop) for loop in loops)]
    return with_doubts(slots, targets, given, rules, alternatives)


def _term(
    targets: DeviceTargets, on_host: OnHost, builders: Iterable[Builder], blank: int = 0
) -> Term:
    """Use the first builder whose room is within bounds, or else build on the CPU."""
    builder = next((own for own in builders if own.suits(targets)), None)
    if builder is None:
        return on_host(targets.read())

    def run(emissions: Emissions, request: Request) -> tuple[Array, dict[str, Array]]:
        assert request.scales is not None
        score = functools.partial(score_products, targets, builder, request.scales)
        if builder.shape.count(transcripts.FOR_WORD):
            return score_with_star(
                lambda *given: score(*given)[0], emissions, blank, request.gradient
            ), {}
        costs, counts = score(emissions, request.gradient)
        return costs, {} if counts is None else {"weights": counts}

    return DeviceTerm(run, targets, on_host)

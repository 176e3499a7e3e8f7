"""The numerators of targets whose scores are on a GPU, and whose graphs are built there.

`on_host` builds the same numerator from the same targets on the CPU.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from arcloom.arrays import Array
from arcloom.cuda import transcripts
from arcloom.cuda.memory import cupy
from arcloom.devices import beside
from arcloom.errors import ArcloomError
from arcloom.graph.graph import Graph
from arcloom.graph.targets import Targets
from arcloom.graph.topology import Topology
from arcloom.graph.transcripts import BypassRules
from arcloom.losses.terms import DeviceTerm, Term
from arcloom.losses.weak_arguments import one_confidence
from arcloom.score.device_products import Product, composition, score_products, spelling
from arcloom.score.device_targets import DeviceTargets, Ragged
from arcloom.score.device_tokens import score_with_star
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
    """Do as `TokenTerm`."""
    product = spelling(shape, topology, blank, num_columns, targets.most_tokens)
    return _term(targets, on_host, shape, product, blank)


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
    product = composition(graph, costs, shape, counted)
    if product is None:
        return on_host(targets.read())
    return _term(targets, on_host, shape, product)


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
        values = cupy.zeros(len(targets.batch.tokens), np.float64)
        given: Ragged | None = Ragged(values + beside(values, value), targets.widths)
    else:
        given = Ragged.of(confidences, "confidences", "fiu", len(targets.lengths))
    if given is None:
        raise ArcloomError("confidences must have one number for each token of each target")
    spans = range(1, min(rules.max_span, targets.most_tokens) + 1)
    slots = [
        *CHAIN.slots,
        *(Slot(transcripts.SKIPPING, span, rules.token_bypass_cost * span) for span in spans),
        *(Slot(transcripts.BETWEEN_WORDS, *loop) for loop in loops),
    ]
    confident_cost = rules.universal_bypass_cost if rules.universal_bypass else math.inf
    return with_doubts(slots, targets, given, (rules.threshold, confident_cost), alternatives)


def _term(
    targets: DeviceTargets, on_host: OnHost, shape: Shape, product: Product, blank: int = 0
) -> Term:
    def run(emissions: Emissions, request: Request) -> tuple[Array, dict[str, Array]]:
        assert request.scales is not None
        score = functools.partial(score_products, targets, shape, product, request.scales)
        if shape.count(transcripts.FOR_WORD):
            return score_with_star(
                lambda *given: score(*given)[0], emissions, blank, request.gradient
            ), {}
        costs, counts = score(emissions, request.gradient)
        return costs, {} if counts is None else {"weights": counts}

    return DeviceTerm(run, functools.cache(lambda: on_host(targets.read())))

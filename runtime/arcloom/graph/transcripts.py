"""The shape of a transcript that may be wrong, for the losses and the compiler alike.

A transcript of n *units*, tokens or words, has states 0 to n. An arc's input label is the unit it
reads plus 1, and its output label says what it does to the transcript.
"""

import math
from dataclasses import dataclass

import numpy as np

from arcloom.arrays import Array
from arcloom.checks import check_whole
from arcloom.errors import ArcloomError
from arcloom.graph.batch import GraphBatch
from arcloom.graph.graph import Arcs
from arcloom.graph.growing import MAX_ARCS
from arcloom.graph.targets import Targets

# Output labels, which `.arcs` files store. Skipping n units at once is `SKIP + n - 1`.
KEEP = 1
ALTERNATIVE = 2
INSERT = 3
STAR_BYPASS = 4
STAR_LOOP = 5
SKIP = 6

DEFAULT_CONFIDENCE = 0.5
MISSHAPEN_CONFIDENCES = "confidences must have one value for each token of each target"


@dataclass(frozen=True, kw_only=True)
class BypassRules:
    """Which ways around a transcript there are, and their costs. c is a unit's confidence.

    Attributes:
        threshold: Units with c below this may be skipped.
        token_bypass_cost: Skipping n units costs this × n × (1 - their least c).
        max_span: The most units in one skip. One of them must be below the threshold.
        universal_bypass: Any other unit may be skipped too, for `universal_bypass_cost`.
        blank_bypass_cost: The cost of a blank frame, where no topology supplies the blanks.
        insertion_cost: The cost of any token between units or at the ends. None allows none.
    """

    threshold: float = 0.5
    token_bypass_cost: float = 2.0
    max_span: int = 3
    universal_bypass: bool = False
    universal_bypass_cost: float = 5.0
    blank_bypass_cost: float = 0.5
    insertion_cost: float | None = None

    def __post_init__(self) -> None:
        check_whole(self.max_span, "max_span", 1, 2**63)
        for name, value in vars(self).items():
            if value is not None and not math.isfinite(value):
                raise ArcloomError(f"{name} must be finite, not {value}")


def check_confidences(confidences: Array) -> None:
    wrong = ~((confidences >= 0) & (confidences <= 1))
    if wrong.any():
        raise ArcloomError(f"a confidence is from 0 to 1, not {confidences[wrong][0]}")


def check_confidence_count(confidences: int, tokens: int) -> None:
    if confidences != tokens:
        raise ArcloomError(f"there are {confidences} confidences for {tokens} tokens")


def units_passed(output_labels: Array) -> Array:
    """Return how many units of the transcript each arc moves past."""
    single = (output_labels == KEEP) | (output_labels == ALTERNATIVE)
    return np.where(single | (output_labels == STAR_BYPASS), 1, (output_labels - SKIP + 1).clip(0))


class Transcripts:
    """Makes the kinds of arcs of a batch of transcripts, whose states are numbered end to end.

    Args:
        units: The transcripts.
        word_starts: Whether each unit starts a word, if stars stand for words of several units.
    """

    def __init__(self, units: Targets, word_starts: Array | None = None) -> None:
        self._units = units
        self._owners = units.owners()
        self._before = np.arange(len(self._owners)) + self._owners
        self.state_offsets = units.offsets + np.arange(len(units.offsets))
        self._is_boundary = np.ones(self.state_offsets[-1], bool)
        if word_starts is not None:
            self._is_boundary[self._before] = word_starts
            self._is_boundary[self.state_offsets[:-1]] = True

    def kept(self) -> Arcs:
        outputs = KEEP * self._is_boundary[self._before]
        return _arcs(self._before, self._before + 1, self._units.tokens + 1, outputs, 0.0)

    def alternatives(self, places: Array, units: Array, shortfalls: Array) -> Arcs:
        """Return other `units` for those at `places`, which are less confident by `shortfalls`."""
        sources = self._before[places]
        return _arcs(sources, sources + 1, units + 1, ALTERNATIVE, np.maximum(shortfalls, 0))

    def skips(self, confidences: Array, rules: BypassRules) -> Arcs:
        confident = self._before[(confidences >= rules.threshold) & rules.universal_bypass]
        parts = [_arcs(confident, confident + 1, 0, SKIP, rules.universal_bypass_cost)]
        least = confidences
        for span in range(1, min(rules.max_span, self._units.lengths.max(initial=0)) + 1):
            if span > 1:
                least = np.minimum(least[:-1], least[1:])
            within = self._owners[: len(least)] == self._owners[span - 1 :]
            chosen = np.flatnonzero(within & (least < rules.threshold))
            sources = self._before[chosen]
            costs = rules.token_bypass_cost * span * (1 - least[chosen])
            parts.append(_arcs(sources, sources + span, 0, SKIP + span - 1, costs))
        return Arcs.concatenate(parts)

    def stars(self, label: int) -> Arcs:
        """Return a star beside each word and a star loop at each boundary, all free."""
        boundaries = np.flatnonzero(self._is_boundary)
        begins_word = self._is_boundary.copy()
        begins_word[self.state_offsets[1:] - 1] = False
        words = np.flatnonzero(begins_word[boundaries])
        bypasses = _arcs(boundaries[words], boundaries[words + 1], label, STAR_BYPASS, 0.0)
        return Arcs.concatenate([bypasses, _arcs(boundaries, boundaries, label, STAR_LOOP, 0.0)])

    def graphs(self, *parts: Arcs) -> GraphBatch:
        final_costs = np.full(self.state_offsets[-1], np.inf)
        final_costs[self.state_offsets[1:] - 1] = 0
        return GraphBatch.split(Arcs.concatenate(parts), final_costs, self.state_offsets)


def with_star_costs(graphs: GraphBatch, bypass_cost: float, loop_cost: float) -> GraphBatch:
    """Return the graphs that OTC takes: the stars at these costs, and no skips."""
    extra = np.zeros(SKIP + 1)
    extra[STAR_BYPASS], extra[STAR_LOOP], extra[SKIP] = bypass_cost, loop_cost, np.inf
    costs = graphs.arcs.costs + extra.take(graphs.arcs.output_labels, mode="clip")
    return graphs.with_costs(costs).keeping(costs < np.inf)


def with_insertions(graphs: GraphBatch, labels: Array, cost: float | None) -> GraphBatch:
    """Return the graphs without stars. Given a cost, each of `labels` takes a star loop's place."""
    kinds = graphs.arcs.output_labels
    plain = graphs.keeping((kinds != STAR_BYPASS) & (kinds != STAR_LOOP))
    if cost is None:
        return plain
    loops = np.flatnonzero(kinds == STAR_LOOP)
    if len(loops) * len(labels) > MAX_ARCS:
        raise ArcloomError(f"these insertions need more than {MAX_ARCS:,} arcs, which is the limit")
    inputs, loops = np.tile(labels, len(loops)), loops.repeat(len(labels))
    inserted = _arcs(
        graphs.arcs.sources[loops], graphs.arcs.destinations[loops], inputs, INSERT, cost
    )
    return plain.adding(inserted, graphs.arc_owners()[loops])


def with_blank_loops(graphs: GraphBatch, blank: int, cost: float) -> GraphBatch:
    """Return the graphs with a loop that reads a blank at every state."""
    owners = np.arange(graphs.size).repeat(np.diff(graphs.state_offsets))
    states = np.arange(len(owners)) - graphs.state_offsets[owners]
    return graphs.adding(_arcs(states, states, blank + 1, 0, cost), owners)


def _arcs(sources: Array, *fields: Array | float) -> Arcs:
    kinds = (np.int32, np.int32, np.int32, np.int32, np.float64)
    arcs = Arcs._make([np.empty(len(sources), kind) for kind in kinds])
    for values, field in zip(arcs, (sources, *fields), strict=True):
        values[:] = field
    return arcs

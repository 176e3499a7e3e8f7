"""How targets that are on the GPU become graphs of tokens there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arcloom.arrays import Array, offsets_of
from arcloom.cuda import memory, transcripts
from arcloom.cuda.memory import cupy
from arcloom.cuda.targets import Transcripts
from arcloom.cuda.trellis_kernels import SHAPE_SIZE, Graphs
from arcloom.devices import on_gpu
from arcloom.errors import ArcloomError
from arcloom.graph.transcripts import MISSHAPEN_CONFIDENCES, BypassRules, check_confidence_count
from arcloom.score.device_targets import DeviceTargets, Ragged


class Slot(NamedTuple):
    """An arc that each position of a transcript may have. See `transcripts.Slots`."""

    kind: int
    detail: int = 0
    cost: float = 0.0


class Shape(NamedTuple):
    """The slots, and what they need to know besides the tokens.

    Attributes:
        word_starts: On the GPU, whether each column starts a word.
        reach: The most tokens that skips can pass in a row.
    """

    slots: Sequence[Slot]
    word_starts: Array | None = None
    doubts: transcripts.Doubts | None = None
    reach: int = 0

    def count(self, *kinds: int) -> int:
        return sum(slot.kind in kinds for slot in self.slots)

    def with_runs(self) -> "Shape":
        """Return the shape with an arc for each run of skips, so that no path takes two in a row.

        A sweep passes a barrier for each ε arc in a row, in every frame.
        """
        runs = [Slot(transcripts.RUN, length, np.inf) for length in range(1, self.reach + 1)]
        return self._replace(slots=sorted([*self.slots, *runs], key=lambda slot: slot.kind))

    def graphs(self, group: slice, batch: Transcripts, positions: int) -> Graphs:
        """Return the graphs of one of `DeviceTargets.groups`."""
        kinds, details, costs = (np.array(field) for field in zip(*self.slots, strict=True))
        kinds, details, costs = memory.upload_all(kinds, details, costs.astype(np.float64))
        starts = cupy.empty(0, np.int8) if self.word_starts is None else self.word_starts
        sizes = len(kinds), self.count(transcripts.RUN), self.count(transcripts.SKIPPING)
        slots = transcripts.Slots(kinds, details, costs, *sizes, starts, len(starts) > 0)
        if self.doubts is None:
            doubts = transcripts.Doubts(costs, 0, 0, kinds, kinds, kinds, kinds, costs, False)
        else:
            doubts = self.doubts._replace(offsets=self.doubts.offsets[group.start :])
        graphs = empty_graphs(len(batch.counts), positions, positions * len(kinds), False)
        threads = positions * len(kinds) // len(batch.counts)
        transcripts.write_transcripts(len(batch.counts), threads, batch, slots, doubts, graphs)
        return graphs


def empty_graphs(size: int, states: int, arcs: int, by_state: bool) -> Graphs:
    """Return room for some graphs."""
    costs = cupy.empty(arcs, np.float64), cupy.empty(states, np.float64)
    shapes = cupy.empty((size, SHAPE_SIZE), np.int64)
    return Graphs._make([*cupy.empty((3, arcs), np.int32), *costs, shapes, by_state])


def with_doubts(
    slots: list[Slot],
    targets: DeviceTargets,
    confidences: Ragged,
    rules: BypassRules,
    alternatives: tuple[Array, Array, Array, Array],
) -> Shape:
    """Return the shape of `slots`, any alternatives, and the skips that confidences may allow.

    An utterance whose confidences or alternatives are not valid gets a fault in `targets.batch`.

    Args:
        alternatives: Each one's utterance, position, token and confidence, by utterance.
    """
    owners, positions, others, likely = alternatives
    size, ranks = len(targets.lengths), _ranks(owners << 31 | positions)
    offsets = offsets_of(np.bincount(owners, minlength=size))
    integers = [own.astype(np.int64) for own in (positions, len(slots) + ranks, others)]
    values = cupy.empty(len(targets.batch.tokens), np.float64)
    listed = memory.upload_all(offsets, *integers, likely.astype(np.float64))
    confident_cost = rules.universal_bypass_cost if rules.universal_bypass else np.inf
    doubts = transcripts.Doubts._make(
        [values, rules.threshold, confident_cost, *listed, len(owners) > 0]
    )
    is_padded = _is_padded(confidences, targets)
    given, rows = confidences.on_gpu(np.float64, targets.lengths)
    most = targets.most_tokens
    transcripts.check_doubts(size, most, given, rows, is_padded, targets.batch, doubts)

    spares = [Slot(transcripts.SPARE)] * (ranks.max(initial=-1) + 1)
    reach = _reach(confidences.values, rules, most)
    spans = range(1, min(rules.max_span, reach) + 1)
    skips = [Slot(transcripts.SKIPPING, span, rules.token_bypass_cost * span) for span in spans]
    return Shape([*slots, *spares, *skips], None, doubts, reach)


def _is_padded(confidences: Ragged, targets: DeviceTargets) -> bool:
    """Tell whether the rows are as wide as the targets'. Refuse shapes that cannot be right."""
    own, theirs, counts = confidences.widths, targets.widths, targets.lengths
    if own is not None and theirs is not None and np.array_equal(own, theirs):
        return True
    if on_gpu(counts):
        fits = own is None or theirs is None or bool((own <= theirs).all())
    else:
        fits = own is None or np.array_equal(own, counts)
        if fits:
            check_confidence_count(len(confidences.values), counts.sum())
    if not fits:
        raise ArcloomError(MISSHAPEN_CONFIDENCES)
    return False


def _reach(confidences: Array, rules: BypassRules, most: int) -> int:
    """Return a bound on how many tokens in a row can be skipped."""
    if on_gpu(confidences) or rules.universal_bypass:
        return most
    doubtful = np.flatnonzero(confidences < rules.threshold)
    if not len(doubtful):
        return 0
    # Each skip holds a doubtful token, so two that are further apart than this have no run between.
    around = 2 * min(rules.max_span, most) - 1
    firsts = np.flatnonzero(np.diff(doubtful, prepend=-around - 1) > around)
    return min(int((np.maximum.reduceat(doubtful, firsts) - doubtful[firsts]).max()) + around, most)


def _ranks(keys: Array) -> Array:
    """Return how many equal keys come before each."""
    order, ranks = keys.argsort(kind="stable"), np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return ranks

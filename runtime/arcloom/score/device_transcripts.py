"""How targets that are on the GPU become graphs of tokens there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arcloom.arrays import Array, offsets_of
from arcloom.cuda import memory, transcripts
from arcloom.cuda.memory import cupy
from arcloom.cuda.targets import Transcripts
from arcloom.cuda.trellis_kernels import SHAPE_SIZE, Graphs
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
    """

    slots: Sequence[Slot]
    word_starts: Array | None = None
    doubts: transcripts.Doubts | None = None

    def count(self, *kinds: int) -> int:
        return sum(slot.kind in kinds for slot in self.slots)

    def graphs(self, group: slice, batch: Transcripts, positions: int) -> Graphs:
        """Return the graphs of one of `DeviceTargets.groups`."""
        kinds, details, costs = (np.array(field) for field in zip(*self.slots, strict=True))
        kinds, details, costs = memory.upload_all(kinds, details, costs.astype(np.float64))
        starts = cupy.empty(0, np.int8) if self.word_starts is None else self.word_starts
        slots = transcripts.Slots(kinds, details, costs, len(kinds), starts, len(starts) > 0)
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
    rules: tuple[float, float],
    alternatives: tuple[Array, Array, Array, Array],
) -> Shape:
    """Return a shape whose skips follow the confidences, and which has the alternatives.

    An utterance for which either is not valid gets a fault in `targets.batch`.

    Args:
        rules: The threshold, and the cost of skipping a token that is not below it.
        alternatives: Each one's utterance, position, token and confidence, by utterance.
    """
    owners, positions, others, likely = alternatives
    size, ranks = len(targets.lengths), _ranks(owners << 31 | positions)
    offsets = offsets_of(np.bincount(owners, minlength=size))
    integers = [own.astype(np.int64) for own in (positions, len(slots) + ranks, others)]
    values = cupy.empty(len(targets.batch.tokens), np.float64)
    listed = memory.upload_all(offsets, *integers, likely.astype(np.float64))
    doubts = transcripts.Doubts._make([values, *rules, *listed, len(owners) > 0])
    given, rows = confidences.on_gpu(np.float64, targets.lengths)
    own, theirs = confidences.widths, targets.widths
    is_padded = own is not None and theirs is not None and np.array_equal(own, theirs)
    transcripts.check_doubts(
        size, targets.most_tokens, given, rows, is_padded, targets.batch, doubts
    )
    spares = [Slot(transcripts.SPARE)] * (ranks.max(initial=-1) + 1)
    return Shape([*slots, *spares], None, doubts)


def _ranks(keys: Array) -> Array:
    """Return how many equal keys come before each."""
    order, ranks = keys.argsort(kind="stable"), np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return ranks

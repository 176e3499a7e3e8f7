"""A language model's walk along targets that are on a GPU."""

from collections.abc import Sequence

import numpy as np

from arcloom.arrays import Array
from arcloom.cuda import memory
from arcloom.cuda.memory import cupy
from arcloom.cuda.targets import Transcripts
from arcloom.cuda.walks import Histories, walk_sentences
from arcloom.language.model import LanguageModel
from arcloom.language.sentence_costs import ModelSizes, all_costs


def parameters_paid(
    lm: LanguageModel, sizes: ModelSizes, texts: Sequence[str], batch: Transcripts
) -> tuple[Array, Array, Array]:
    """Return the keys of `list_parameters` or -1, each utterance's fault, and all of the costs.

    The model is uploaded once for each stream that reads it.
    """
    arrays = [getattr(lm.arrays, name) for name in Histories._fields]
    *histories, costs = memory.resident(lm, lambda: [*arrays, all_costs(lm.arrays)])
    # Padding, and a token past the texts, read the last entry, which is no word.
    ids = np.append(lm.word_ids(map(str, texts)), np.int32(0))
    words = memory.upload(ids)[np.minimum(batch.tokens.view(np.uint64), len(texts)).view(np.int64)]
    size = len(batch.counts)
    keys, faults = (
        cupy.full((len(words) + size) * sizes.order, -1, np.int64),
        cupy.empty(size, float),
    )
    walk_sentences(size, 1, Histories._make(histories), sizes, batch, words, keys, faults)
    return keys, faults, costs

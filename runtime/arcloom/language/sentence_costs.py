"""Which of a back-off model's parameters a sentence pays: n-gram costs, then back-off costs."""

from typing import Any, NamedTuple

import numpy as np

from arcloom.arrays import Array
from arcloom.graph.growing import wide
from arcloom.jit import helper
from arcloom.language.backoff import NO_ARC, SENTENCE_END, BackoffArrays, find_arc


class ModelSizes(NamedTuple):
    """A model's start state, and how many it has of each thing."""

    start: int
    order: int
    ngrams: int
    parameters: int


def all_costs(lm: BackoffArrays) -> Array:
    """Return a copy of every parameter."""
    return np.concatenate([lm.costs, lm.backoff_costs])


@helper
def list_parameters(
    lm: Any, sizes: ModelSizes, words: Array, sentence: tuple[int, int, int], keys: Array
) -> bool:
    """Write `index × parameters + parameter` for each that sentence (index, first, count) pays.

    Each word, and then the end, has room for `order` keys. Returns whether all words were scored.
    """
    index, first, count = sentence
    state, base = sizes.start, index * sizes.parameters
    for place in range(first, first + count + 1):
        word = SENTENCE_END
        if place < first + count:
            word = wide(words[place])
            if word <= SENTENCE_END:
                return False
        for at in range((place + index) * sizes.order, (place + index + 1) * sizes.order):
            arc = find_arc(lm, state, word)
            if arc != NO_ARC:
                keys[at], state = base + arc, wide(lm.next_states[arc])
                break
            keys[at], state = base + sizes.ngrams + state, wide(lm.backoff_states[state])
    return True

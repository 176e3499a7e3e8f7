"""An n-gram model's cost of each target, as a term of a loss."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from arcloom.arrays import Array
from arcloom.checks import check_type
from arcloom.devices import arrays_like, beside, check_beside, on_gpu
from arcloom.errors import ArcloomError
from arcloom.graph.targets import Targets
from arcloom.jit import kernel
from arcloom.language.backoff import SENTENCE_END, BackoffArrays
from arcloom.language.model import LanguageModel
from arcloom.language.sentence_costs import ModelSizes, all_costs, list_parameters
from arcloom.score.emissions import as_floats
from arcloom.score.origins import sum_by_origin

if TYPE_CHECKING:
    from arcloom.score.device_targets import DeviceTargets


def language_model_term(
    lm: LanguageModel,
    weight: float,
    texts: Sequence[str] | None,
    costs: ArrayLike | None,
    targets: "Targets | DeviceTargets",
    differentiate: bool,
) -> Callable[[Array, dict[str, Array]], Array]:
    """Score the targets, and return the term that adds `weight` times their costs to a loss.

    Targets on a GPU that the model cannot score get NaN, where those on the host get an error.
    """
    check_type(lm, "lm", LanguageModel)
    if not math.isfinite(weight):
        raise ArcloomError(f"lm_weight must be finite, not {weight}")
    if texts is None:
        raise ArcloomError("lm needs lm_tokens: the model's word for each column")
    size, num_ngrams = len(targets.lengths), len(lm.arrays.costs)
    sizes = ModelSizes(lm.start, lm.order, num_ngrams, num_ngrams + len(lm.arrays.backoff_costs))
    given = None if costs is None else as_floats(costs, "lm_costs", anywhere=True)
    if given is not None and given.shape != (sizes.parameters,):
        raise ArcloomError(f"lm_costs must be {(sizes.parameters,)}, not {given.shape}")
    if isinstance(targets, Targets):
        keys, values = _paid_on_host(lm, sizes, texts, given, targets)
        totals = sum_by_origin(values, keys // sizes.parameters, size)
    else:
        from arcloom.score.device_sentences import parameters_paid

        keys, faults, own = parameters_paid(lm, sizes, texts, targets.batch)
        values = (own if given is None else beside(keys, given))[keys % sizes.parameters]
        totals = sum_by_origin(values, keys // sizes.parameters, size)
        totals = totals + (faults + 0 * totals)  # An infinite cost is a fault too.

    def term(scales: Array, gradients: dict[str, Array]) -> Array:
        check_beside(scales, values)
        if differentiate:
            arrays, places = arrays_like(scales), beside(scales, keys)
            gradients["lm_costs"] = gradient = arrays.zeros((size, sizes.parameters), values.dtype)
            shares = np.where(places < 0, 0, weight * scales[places // sizes.parameters])
            arrays.add.at(gradient.ravel(), places, shares.astype(values.dtype))
        return weight * beside(scales, totals)

    return term


def lm_costs(lm: LanguageModel) -> Array:
    """Return a copy of a model's n-gram costs, then its back-off costs, to learn as `lm_costs`."""
    return all_costs(lm.arrays)


def _paid_on_host(
    lm: LanguageModel,
    sizes: ModelSizes,
    texts: Sequence[str],
    given: Array | None,
    targets: Targets,
) -> tuple[Array, Array]:
    """Return the keys of `list_parameters`, and the cost of each."""
    words = _word_ids(lm, texts, targets.tokens)
    keys = np.full((len(words) + len(targets.lengths)) * sizes.order, -1)
    _list_all(lm.arrays, sizes, words, targets.offsets, keys)
    places, keys = np.flatnonzero(keys >= 0) // sizes.order, keys[keys >= 0]
    owners, parameters = np.divmod(keys, sizes.parameters)
    if given is None:
        values = np.where(
            parameters < sizes.ngrams,
            lm.arrays.costs.take(parameters, mode="clip"),
            lm.arrays.backoff_costs.take(parameters - sizes.ngrams, mode="clip"),
        )
    else:
        values = given[beside(given, parameters)]
    if not on_gpu(values) and not np.isfinite(values).all():
        at = int(np.isfinite(values).argmin())
        word = np.insert(words, targets.offsets[1:], SENTENCE_END)[places[at]]
        raise ArcloomError(
            f"the language model gives {lm.texts[word]!r} in target {owners[at]} "
            f"a cost of {values[at]}"
        )
    return keys, values


def _word_ids(lm: LanguageModel, texts: Sequence[str], tokens: Array) -> Array:
    distinct, which = np.unique(tokens, return_inverse=True)
    if len(distinct) and distinct[-1] >= len(texts):
        raise ArcloomError(f"there is a token {distinct[-1]}, but only {len(texts)} lm_tokens")
    words = [texts[token] for token in distinct.tolist()]
    ids = lm.word_ids(words)
    if (ids <= SENTENCE_END).any():
        word = words[ids.argmin()]
        cause = "it marks sentences" if ids.min() else "it has neither that nor <unk>"
        raise ArcloomError(f"the language model cannot score the token {word!r}: {cause}")
    return ids[which]


@kernel
def _list_all(
    lm: BackoffArrays, sizes: ModelSizes, words: Array, offsets: Array, keys: Array
) -> None:
    for index in range(len(offsets) - 1):
        sentence = index, offsets[index], offsets[index + 1] - offsets[index]
        list_parameters(lm, sizes, words, sentence, keys)

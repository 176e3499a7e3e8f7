"""The transducer losses. Each names a joiner and leaves the rest to `transducer_loss`.

`rnnt` and `wst` read a logit for every frame, position and column. `additive_rnnt` with
`pruned_rnnt`, and `factorized_rnnt`, never need that array.
"""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arcloom.arrays import Array
from arcloom.devices import arrays_like
from arcloom.errors import ArcloomError
from arcloom.losses.transducer_batch import TransducerLoss, transducer_loss
from arcloom.score.additive_joiner import AdditiveJoiner
from arcloom.score.emissions import as_floats
from arcloom.score.joiners import StoredJoiner, with_batch_axis


def rnnt(
    logits: ArrayLike,
    targets: Any,
    lengths: ArrayLike | None = None,
    target_lengths: ArrayLike | None = None,
    *,
    blank: int = 0,
    **options: Any,
) -> TransducerLoss:
    """Return the RNN-T loss, and its gradient for `logits`.

    Args:
        logits: [batch, frames, tokens + 1, columns], or one utterance without the first axis.
        targets: Token columns: a list of sequences, a padded matrix, or all end to end.
        lengths: Each utterance's frames. Padding is never read, and its gradient is 0.
        target_lengths: Each target's tokens.
        blank: The blank's column; negative counts from the end.

    Keyword Args:
        kind: "regular" (the default) writes any number of tokens at a frame, and "modified" one
            at most. "constrained" writes one at most, and pays for the blank after it.
        from_logits: Apply a log-softmax (the default). If False, `logits` are used as they are.
        reduction: "sum" (the default), "mean" over the batch, or "none".
        normalize: Divide each loss by its target's length first.
        zero_infinity: Count an impossible target as 0.
        label_smoothing: The share of each arc's score that is its cell's mean log-probability.
        delay_penalty: Add this × ((frames - 1) / 2 - t) to the score of a token written at t.
        fastemit: Multiply the gradient through token arcs by 1 + this. The loss is unchanged.
        clamp: Bound each entry of an utterance's gradient, before it is normalised or reduced.
        lm: Add `lm_weight` (1 by default) × -ln P(target) under this `LanguageModel`.
        lm_tokens: That model's word for each column.
        lm_costs: Stands in for `lm_costs(lm)`, and gets a gradient.
        scores: Also return the forward and backward scores.
        alignment: Also return the best path.
        gradient: Compute gradients (the default).
        threads: How many utterances to work on at once.
    """
    return transducer_loss(StoredJoiner(logits, blank), targets, lengths, target_lengths, **options)


def wst(
    logits: ArrayLike,
    targets: Any,
    lengths: ArrayLike | None = None,
    target_lengths: ArrayLike | None = None,
    *,
    blank: int = 0,
    token_bypass_cost: float = 1.0,
    blank_bypass_cost: float = 2.0,
    ranges: ArrayLike | None = None,
    **options: Any,
) -> TransducerLoss:
    """Return the weakly supervised transducer loss: `rnnt`, for transcripts that may be wrong.

    Beside each arc is a star arc, which scores the mean probability of the tokens at its cell.

    Args:
        token_bypass_cost: The cost of a star in place of a token, which may be wrong or extra.
        blank_bypass_cost: The cost of a star in place of a blank, where a token may be missing.
        ranges: The positions of `logits`, if they are pruned as for `pruned_rnnt`.
    """
    joiner, costs = StoredJoiner(logits, blank, ranges), (blank_bypass_cost, token_bypass_cost)
    return transducer_loss(joiner, targets, lengths, target_lengths, costs, **options)


def additive_rnnt(
    encoder_logits: ArrayLike,
    predictor_logits: ArrayLike,
    targets: Any,
    lengths: ArrayLike | None = None,
    target_lengths: ArrayLike | None = None,
    *,
    blank: int = 0,
    prune_width: int | None = None,
    **options: Any,
) -> TransducerLoss:
    """Return `rnnt` of `encoder_logits[t] + predictor_logits[u]`, with gradients for both.

    Args:
        encoder_logits: [batch, frames, columns].
        predictor_logits: [batch, tokens + 1, columns].
        prune_width: Also return `ranges` of this many positions a frame. They are made wider if a
            target would not otherwise fit, unless a length is on the GPU. They are no wider than
            `predictor_logits`.
    """
    encoder = as_floats(encoder_logits, "encoder_logits", anywhere=True)
    batched = encoder.ndim != 2
    inputs = {
        name: with_batch_axis(values, name, axes, batched)
        for name, values, axes in (
            ("encoder_logits", encoder, "frames, columns"),
            ("predictor_logits", predictor_logits, "positions, columns"),
        )
    }
    joiner = AdditiveJoiner(inputs, batched, "encoder_logits", "predictor_logits", blank)
    return transducer_loss(joiner, targets, lengths, target_lengths, None, prune_width, **options)


def pruned_rnnt(
    logits: ArrayLike,
    ranges: ArrayLike,
    targets: Any,
    lengths: ArrayLike | None = None,
    target_lengths: ArrayLike | None = None,
    *,
    blank: int = 0,
    **options: Any,
) -> TransducerLoss:
    """Return `rnnt` over the paths that stay within `ranges`, which is at least the full loss.

    Args:
        logits: [batch, frames, width, columns].
        ranges: The position of each, [batch, frames, width], as `additive_rnnt` chooses them.
    """
    if ranges is None:
        raise ArcloomError("ranges is None; give additive_rnnt a prune_width")
    joiner = StoredJoiner(logits, blank, ranges)
    return transducer_loss(joiner, targets, lengths, target_lengths, **options)


def factorized_rnnt(
    blank_logits: ArrayLike,
    vocabulary_log_probs: ArrayLike,
    targets: Any,
    lengths: ArrayLike | None = None,
    target_lengths: ArrayLike | None = None,
    *,
    acoustic_logits: ArrayLike | None = None,
    vocabulary_weight: float = 0.0,
    blank: int | None = None,
    **options: Any,
) -> TransducerLoss:
    """Return the factorized transducer's loss, with gradients for each of its three arrays.

    A token's logit is `acoustic_logits[t] + vocabulary_log_probs[u]`. One softmax covers those
    and the blank's, unless `from_logits` is False.

    Args:
        blank_logits: [batch, frames, tokens + 1], or [batch, frames].
        vocabulary_log_probs: The vocabulary predictor's output, [batch, tokens + 1, columns].
        acoustic_logits: [batch, frames, columns].
        vocabulary_weight: Add this × -ln P(target) under the vocabulary predictor.
        blank: The column of those two arrays that is no token, if they have one. It is not read.
    """
    if not math.isfinite(vocabulary_weight):
        raise ArcloomError(f"vocabulary_weight must be finite, not {vocabulary_weight}")
    name = "vocabulary_log_probs"
    given = as_floats(vocabulary_log_probs, name, anywhere=True)
    blanks = as_floats(blank_logits, "blank_logits", anywhere=True)
    batched = given.ndim != 2
    vocabulary = with_batch_axis(given, name, "positions, columns", batched)
    per_cell = blanks[..., None] if blanks.ndim < given.ndim else blanks
    inputs = {
        "blank_logits": with_batch_axis(per_cell, "blank_logits", "frames, positions", batched),
        name: vocabulary,
    }
    if acoustic_logits is not None:
        inputs["acoustic_logits"] = with_batch_axis(
            acoustic_logits, "acoustic_logits", "frames, columns", batched
        )
    joiner = AdditiveJoiner(inputs, batched, "acoustic_logits", name, blank, "blank_logits")

    def predictor_term(
        padded: tuple[Array, Array], scales: Array, gradients: dict[str, Array]
    ) -> Array:
        (tokens, within), arrays = padded, arrays_like(scales)
        entries = arrays.arange(len(tokens))[:, None], arrays.arange(tokens.shape[1]), tokens
        shares = within * scales[:, None]
        if gradients:
            gradients[name][entries] -= vocabulary_weight * shares
        log_probs = np.where(shares > 0, vocabulary[entries], 0).astype(np.float64)
        totals: Array = log_probs.sum(axis=1)
        return -vocabulary_weight * totals

    term = predictor_term if vocabulary_weight else None
    result = transducer_loss(joiner, targets, lengths, target_lengths, None, None, term, **options)
    if not result.gradients:
        return result
    reshaped = {"blank_logits": result.gradient.reshape(blanks.shape)}
    return dataclasses.replace(result, gradients={**result.gradients, **reshaped})

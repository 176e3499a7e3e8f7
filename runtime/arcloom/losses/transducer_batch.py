"""What every transducer loss does with its joiner: the options, the batch and the result."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from arcloom.arrays import Array
from arcloom.checks import check_numbers, check_whole
from arcloom.devices import any_on_gpu, on_gpu
from arcloom.errors import ArcloomError
from arcloom.graph.targets import Targets, as_lengths, checked_targets
from arcloom.language.model import LanguageModel
from arcloom.losses.lm_term import language_model_term
from arcloom.losses.result import Loss, Reduction, ReductionName
from arcloom.losses.transducer_jobs import Job, run_on_cpu, run_on_gpu
from arcloom.score.joiners import Joiner
from arcloom.score.pruning_ranges import least_width
from arcloom.score.transducer_arcs import (
    ArcRules,
    Kind,
)
from arcloom.threads import check_threads

if TYPE_CHECKING:
    from arcloom.score.device_targets import DeviceTargets

# Given the padded targets, each utterance's factor in the result and the gradients to add to, a
# term returns what it adds to each utterance's loss.
AddedTerm = Callable[[tuple[Array, Array], Array, dict[str, Array]], Array]


@dataclass(frozen=True, eq=False)
class TransducerLoss(Loss):
    """A transducer's loss, with what else was asked for. The rest is None.

    Attributes:
        forward_scores: For each utterance, the log-score [frames + 1, tokens + 1] of all ways to
            have read t frames and written u tokens. The last one is minus the loss.
        backward_scores: Likewise, of all ways to finish from there. The first is minus the loss.
        alignments: For each utterance, the frame at which its best path writes each token; the
            earliest on a tie. An impossible target has None.
        bypassed: For each utterance, whether that path writes a star for each token.
        ranges: The positions [batch, frames, width] to give to `pruned_rnnt`.
    """

    forward_scores: list[Array] | None = None
    backward_scores: list[Array] | None = None
    alignments: list[Array | None] | None = None
    bypassed: list[Array | None] | None = None
    ranges: Array | None = None


def transducer_loss(
    joiner: Joiner,
    targets: Any,
    lengths: ArrayLike | None,
    target_lengths: ArrayLike | None,
    bypass_costs: tuple[float, float] | None = None,
    prune_width: int | None = None,
    term: AddedTerm | None = None,
    /,
    *,
    kind: Kind = "regular",
    from_logits: bool = True,
    reduction: ReductionName = "sum",
    normalize: bool = False,
    zero_infinity: bool = False,
    label_smoothing: float = 0.0,
    delay_penalty: float = 0.0,
    fastemit: float = 0.0,
    clamp: float | None = None,
    lm: LanguageModel | None = None,
    lm_weight: float = 1.0,
    lm_tokens: Sequence[str] | None = None,
    lm_costs: ArrayLike | None = None,
    scores: bool = False,
    alignment: bool = False,
    gradient: bool = True,
    threads: int = 1,
) -> TransducerLoss:
    """Score a batch. `arcloom.losses.rnnt` describes the keyword options."""
    first = next(iter(joiner.inputs.values()))
    read = functools.partial(_checked_targets, joiner, targets, target_lengths)
    batch: Targets | DeviceTargets
    checked: Callable[[], tuple[Array, Targets]]
    if any(map(on_gpu, joiner.inputs.values())):
        from arcloom.cuda.targets import Limits
        from arcloom.score.device_targets import device_targets

        most = int(min(joiner.max_tokens, 2**62))
        limits = Limits(most, joiner.max_frames, joiner.num_columns, joiner.blank)
        batch = device_targets((targets, lengths, target_lengths), len(first), limits, read)
        frames, checked = batch.frames, batch.checked
    else:
        both = as_lengths(lengths, "lengths", len(first), joiner.max_frames), read()
        (frames, batch), checked = both, lambda: both
    counts = batch.lengths
    _check_options(kind, label_smoothing, delay_penalty, fastemit, clamp)
    rules = _arc_rules(joiner.num_columns, from_logits, label_smoothing, bypass_costs)
    reducer = Reduction(
        reduction,
        len(first),
        divisors=counts if normalize else None,
        zero_infinity=zero_infinity,
        batched=joiner.batched,
    )
    terms: list[Callable[[Array, dict[str, Array]], Array]]
    terms = [functools.partial(term, batch.padded())] if term else []
    model = None
    if lm is not None:
        model = functools.partial(language_model_term, lm, lm_weight, lm_tokens, lm_costs)
        is_in_place = isinstance(batch, Targets) or any_on_gpu(targets, target_lengths)
        sentences = batch if is_in_place else cast("DeviceTargets", batch).read()
        terms.append(model(sentences, lm_costs is not None and gradient))
    elif lm_tokens is not None or lm_costs is not None:
        raise ArcloomError("lm_tokens and lm_costs need an lm")

    width = None
    if prune_width is not None:
        width = _window_width(prune_width, kind, frames, counts, joiner.max_tokens)
    job = Job(joiner, rules, kind, delay_penalty, fastemit, clamp, width, scores, alignment)
    check_threads(threads)
    if isinstance(batch, Targets):
        losses, gradients, details = run_on_cpu(
            job, frames, batch, reducer.scales, gradient, threads
        )
    else:
        losses, gradients, details = run_on_gpu(job, batch, reducer.scales_beside(first), gradient)
    for add_term in terms:
        losses += add_term(np.where(losses < np.inf, reducer.scales, 0), gradients)

    if not joiner.batched:
        gradients = {name: values[0] for name, values in gradients.items()}
    elif "lm_costs" in gradients:
        gradients["lm_costs"] = reducer.shared(gradients["lm_costs"])

    def explain(at: int) -> str:
        frames, tokens = checked()
        return _explain(kind, frames[at], tokens.lengths[at])

    def check() -> None:
        tokens = checked()[1]
        if model is not None:
            model(tokens, False)

    make = functools.partial(TransducerLoss, **details)
    return reducer.finish(losses, gradients, explain, make, check)


def _checked_targets(joiner: Joiner, targets: Any, target_lengths: ArrayLike | None) -> Targets:
    size = len(next(iter(joiner.inputs.values())))
    tokens = checked_targets(targets, target_lengths, size, joiner.num_columns, joiner.blank)
    if (tokens.lengths > joiner.max_tokens).any():
        at = int(tokens.lengths.argmax())
        raise ArcloomError(
            f"target {at} has {tokens.lengths[at]} tokens and needs one position more than that, "
            f"but there are {joiner.max_tokens + 1}"
        )
    return tokens


def _check_options(
    kind: str, label_smoothing: float, delay_penalty: float, fastemit: float, clamp: float | None
) -> None:
    if kind not in ("regular", "modified", "constrained"):
        raise ArcloomError(f'kind must be "regular", "modified" or "constrained", not {kind!r}')
    check_numbers(label_smoothing=label_smoothing, delay_penalty=delay_penalty, fastemit=fastemit)
    if not 0 <= label_smoothing < 1:
        raise ArcloomError(f"label_smoothing must be at least 0 and below 1, not {label_smoothing}")
    for name, value in (("delay_penalty", delay_penalty), ("fastemit", fastemit)):
        if not 0 <= value < math.inf:
            raise ArcloomError(f"{name} must be finite and at least 0, not {value}")
    if clamp is not None and not clamp > 0:
        raise ArcloomError(f"clamp must be above 0, or None for no clamping, not {clamp}")


def _arc_rules(
    num_columns: int, softmax: bool, smoothing: float, bypass_costs: tuple[float, float] | None
) -> ArcRules:
    costs = bypass_costs or (math.inf, math.inf)
    check_numbers(blank_bypass_cost=costs[0], token_bypass_cost=costs[1])
    if not all(cost > -math.inf for cost in costs):
        raise ArcloomError(f"bypass costs must be numbers above -inf, not {costs}")
    blank_offset, token_offset = (
        -float(cost) - math.log(max(num_columns - 1, 1)) for cost in costs
    )
    return ArcRules(
        bool(softmax),
        float(smoothing),
        float(smoothing) / num_columns,
        bypass_costs is not None,
        blank_offset,
        token_offset,
    )


def _window_width(asked: int, kind: str, frames: Array, counts: Array, max_tokens: float) -> int:
    check_whole(asked, "prune_width", 2)
    # The width is an array's shape, so it cannot depend on values that are on a GPU.
    needed = (
        least_width(frames, counts) if kind == "regular" and not any_on_gpu(frames, counts) else 0
    )
    return int(min(max(asked, needed), max_tokens + 1))


def _explain(kind: str, frames: int, tokens: int) -> str:
    needed = min(tokens, 1) if kind == "regular" else tokens
    if frames < needed:
        return f"it needs {needed} frames in {kind} RNN-T, and has {frames}"
    return "every alignment meets a score of -inf, or leaves the pruned ranges"

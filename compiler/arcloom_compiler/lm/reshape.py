"""Making one model from others: pruning, limiting the vocabulary and mixing."""

from collections.abc import Container, Sequence
from itertools import pairwise

import numpy as np

from arcloom.arrays import Array, read_only
from arcloom.checks import check_type, check_whole
from arcloom.errors import ArcloomError
from arcloom.language.backoff import SENTENCE_END, SENTENCE_START, UNIGRAM_STATE
from arcloom.language.lexicon import summarize
from arcloom.language.model import UNKNOWN_WORDS, LanguageModel
from arcloom.language.ngrams import Ngrams, order_bounds
from arcloom_compiler.keys import distinct_rows

# Costs are float32, so a smaller remainder of a history's probability is rounding error.
_LEAST_MASS = 1e-7


def prune_lm(lm: LanguageModel, max_ngrams: int) -> LanguageModel:
    """Keep the n-grams whose loss would raise the relative entropy most (Stolcke, 1998).

    `max_ngrams` counts the 1-grams, which all stay.
    """
    check_type(lm, "lm", LanguageModel)
    check_whole(max_ngrams, "max_ngrams", 0, 2**63)
    if max_ngrams < lm.counts[0]:
        raise ArcloomError(
            f"the model has {lm.counts[0]:,} 1-grams, so it cannot be pruned to {max_ngrams:,} "
            "n-grams; limit its vocabulary with --max-words"
        )
    if max_ngrams >= sum(lm.counts):
        return lm
    tables = lm.ngrams()
    worth = _entropy_losses(lm)
    worth[: lm.counts[0]] = np.inf
    # An n-gram's history and suffix are worth as much as it is, and precede it among equals.
    # KenLM refuses a model that lacks many suffixes.
    sources, creators = _sources(lm), _creating_arcs(lm)
    keys = sources.astype(np.int64) << 32 | lm.arrays.words
    for arcs in reversed(_arcs_by_order(lm)[1:]):
        np.maximum.at(worth, creators[sources[arcs]], worth[arcs])
        wanted = lm.arrays.backoff_states[sources[arcs]].astype(np.int64) << 32
        wanted |= lm.arrays.words[arcs]
        suffixes = np.searchsorted(keys, wanted)
        is_listed = keys[suffixes] == wanted
        np.maximum.at(worth, suffixes[is_listed], worth[arcs][is_listed])
    kept = np.zeros(len(worth), bool)
    kept[np.argsort(-worth, kind="stable")[:max_ngrams]] = True
    pairs = zip(tables, _arcs_by_order(lm), strict=True)
    return normalized(lm.texts, [table.take(kept[arcs]) for table, arcs in pairs])


def limit_vocabulary(
    lm: LanguageModel, max_words: int | None = None, *, vocabulary: Container[str] | None = None
) -> LanguageModel:
    """Keep the n-grams of the likeliest words, of those in `vocabulary` if there is one.

    `<unk>` gains the other words' 1-gram probabilities.
    """
    check_type(lm, "lm", LanguageModel)
    if max_words is not None and max_words < 1:
        raise ArcloomError(f"the vocabulary limit must be at least 1, not {max_words}")
    tables, unknown = lm.ngrams(), lm.unknown_word
    ranked = np.argsort(tables[0].costs, kind="stable") + 1
    words = ranked[(ranked > SENTENCE_END) & (ranked != unknown)]
    chosen = [w for w in words.tolist() if vocabulary is None or lm.texts[w] in vocabulary]
    if not chosen:
        examples = summarize([lm.texts[word] for word in words])
        raise ArcloomError(f"the vocabulary has none of the model's words: {examples}")
    lost = words[~np.isin(words, chosen[:max_words])]
    if not len(lost):
        return lm
    texts = [*lm.texts, *([] if unknown else UNKNOWN_WORDS[:1])]
    kept = np.ones(len(texts), bool)
    kept[lost] = False
    pooled = np.append(lost, [unknown] if unknown else []).astype(np.int64)
    rest = Ngrams.implied(np.array([[unknown or len(lm.texts)]], np.int32))
    rest.costs[:] = -np.logaddexp.reduce(-tables[0].costs[pooled - 1].astype(np.float64))
    tables[0] = Ngrams.concatenate([tables[0].take(tables[0].words[:, 0] != unknown), rest])
    ids = np.cumsum(kept, dtype=np.int32) - 1
    tables = [table.take(np.flatnonzero(kept[table.words].all(axis=1))) for table in tables]
    return normalized(
        [text for text, stays in zip(texts, kept, strict=True) if stays],
        [table._replace(words=ids[table.words]) for table in tables],
    )


def mix_lms(first: LanguageModel, second: LanguageModel, weight: float = 0.5) -> LanguageModel:
    """Return one model with the n-grams of both, at `weight` × first + (1 − `weight`) × second.

    A model gives no probability to a word that only the other has.
    """
    check_type(first, "first", LanguageModel)
    check_type(second, "second", LanguageModel)
    if not 0 <= weight <= 1:
        raise ArcloomError(f"the mixing weight must be from 0 to 1, not {weight}")
    texts = list(dict.fromkeys([*first.texts, *second.texts]))
    ids = {text: place for place, text in enumerate(texts)}
    listed: list[list[Array]] = [[] for _ in range(max(first.order, second.order))]
    for lm in (first, second):
        new_ids = np.fromiter(map(ids.__getitem__, lm.texts), np.int32)
        for rows, table in zip(listed, lm.ngrams(), strict=False):
            rows.append(new_ids[table.words])
    tables = []
    for rows in listed:
        words = np.concatenate(rows)
        table = Ngrams.implied(words[distinct_rows(words)[1]])
        shares = ((first, weight), (second, 1 - weight))
        mixed = sum(share * np.exp(-_costs_in(lm, texts, table.words)) for lm, share in shares)
        with np.errstate(divide="ignore"):
            table.costs[:] = -np.log(mixed)
        tables.append(table)
    return normalized(texts, tables)


def normalized(texts: Sequence[str], tables: Sequence[Ngrams]) -> LanguageModel:
    """Return the model of these n-grams, with back-off costs that make each history sum to 1."""
    cleared = [table._replace(backoff_costs=np.zeros_like(table.costs)) for table in tables]
    arrays = LanguageModel.from_ngrams(texts, cleared).arrays
    costs, backoff_costs = arrays.costs.copy(), arrays.backoff_costs.copy()
    arrays = arrays._replace(costs=read_only(costs), backoff_costs=read_only(backoff_costs))
    lm = LanguageModel(texts, arrays)
    sources = _sources(lm)
    # Each order rests on the finished orders below it.
    for arcs, (low, high) in list(
        zip(_arcs_by_order(lm), pairwise(order_bounds(arrays)), strict=True)
    )[1:]:
        own, lower = _probabilities(lm, sources, arcs)
        left, left_below = (_remainders(sources[arcs] - low, p, high - low) for p in (own, lower))
        # A history that lists every word has none to back off to, so its own take up the rest.
        is_full = (left_below < 10 * _LEAST_MASS) & (left_below < left) & (left < 1)
        backoff_costs[low:high] = np.where(is_full, 0, np.log(left_below / left))
        costs[arcs] += np.log1p(-left * is_full)[sources[arcs] - low]
    return lm


def _entropy_losses(lm: LanguageModel) -> Array:
    """Return for each arc the relative entropy that removing it alone would cost."""
    sources, creators = _sources(lm), _creating_arcs(lm)
    own, lower = _probabilities(lm, sources, slice(None))
    own[SENTENCE_START - 1] = own[SENTENCE_END - 1]  # As many sentences start as end.
    history = np.ones(len(creators))
    for low, high in pairwise(order_bounds(lm.arrays)[1:]):
        history[low:high] = history[sources[creators[low:high]]] * own[creators[low:high]]
    left, left_below = (_remainders(sources, p, len(history))[sources] for p in (own, lower))
    new_backoff = np.log((left + own) / (left_below + lower))
    with np.errstate(divide="ignore", invalid="ignore"):
        change = own * (np.log(lower / own) + new_backoff)
    change += left * (new_backoff - np.log(left / left_below))
    losses: Array = np.nan_to_num(-history[sources] * change, nan=0.0)
    return losses


def _probabilities(lm: LanguageModel, sources: Array, arcs: slice) -> tuple[Array, Array]:
    """Return the probability of some arcs' words, and that after backing off once."""
    lower_costs, _ = lm.steps(lm.arrays.backoff_states[sources[arcs]], lm.arrays.words[arcs])
    return np.exp(-lm.arrays.costs[arcs].astype(np.float64)), np.exp(-lower_costs)


def _remainders(states: Array, probabilities: Array, count: int) -> Array:
    remainders: Array = np.maximum(1 - np.bincount(states, probabilities, count), _LEAST_MASS)
    return remainders


def _sources(lm: LanguageModel) -> Array:
    return np.repeat(np.arange(len(lm.arrays.backoff_states)), np.diff(lm.arrays.first_arcs))


def _arcs_by_order(lm: LanguageModel) -> list[slice]:
    return [slice(*ends) for ends in pairwise(np.cumsum([0, *lm.counts]).tolist())]


def _creating_arcs(lm: LanguageModel) -> Array:
    """Return the arc whose n-gram is each state's history; 0 for the unigram state."""
    reached = np.maximum.accumulate(lm.arrays.next_states)
    return np.searchsorted(reached, np.arange(len(lm.arrays.backoff_states)))


def _costs_in(lm: LanguageModel, texts: Sequence[str], rows: Array) -> Array:
    """Return a model's cost for the last word of each row, whose ids index `texts`."""
    own_ids = np.array([lm.words.labels.get(text, 0) for text in texts], np.int32)
    states = np.full(len(rows), UNIGRAM_STATE)
    for column in rows.T[:-1]:
        _, states = lm.steps(states, np.where(own_ids[column], own_ids[column], lm.unknown_word))
    return lm.steps(states, own_ids[rows[:, -1]])[0]

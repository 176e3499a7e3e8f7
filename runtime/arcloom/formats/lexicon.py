"""Reading lexicons: plain, Kaldi's `lexiconp.txt`, the Montreal Forced Aligner's and CMUdict."""

import logging
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence

from arcloom.checks import check_type
from arcloom.errors import ArcloomError, file_error
from arcloom.formats.files import FilePath, read_text, split_fields
from arcloom.language.lexicon import DISAMBIGUATION, RESERVED_WORDS, Lexicon, summarize
from arcloom.language.tokens import TokenSet

_VARIANT = re.compile(r"(?<=.)\([0-9]+\)$")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
# The aligner follows a probability with three numbers about silence.
_ALIGNER_NUMBERS = 4


def read_lexicon(
    path: FilePath, units: Mapping[str, int] | TokenSet, *, skip_unknown_units: bool = False
) -> Lexicon:
    """Read lines of a word, perhaps its probability, and its units.

    A repeated entry counts once. `WORD(2)` is another entry for `WORD`. Lines that start with `;;;`
    are comments, as is the rest of a line from `#`, unless that is a unit. The aligner's silence
    columns are read past, and so is a disambiguation symbol at the end.

    Args:
        path: The file.
        units: A model's tokens, or the number of each unit.
        skip_unknown_units: Leave out, and report, the entries that have other units, which are
            otherwise an error.
    """
    units = units.columns if isinstance(units, TokenSet) else units
    check_type(units, "units", Mapping)
    entries: dict[tuple[str, tuple[int, ...]], float] = {}
    lines_without_probability, skipped = [], []
    most_numbers = 0
    number_of = units.__getitem__
    for line, (word, *fields) in split_fields(read_text(path)):
        if word.startswith(";;;"):
            continue
        try:
            word = _plain_word(word)
            cost = 0.0
            if numbers := _count_numbers(fields, units):
                most_numbers = max(most_numbers, numbers)
                cost, fields = _cost_of(fields[0], word), fields[numbers:]
            else:
                lines_without_probability.append((line, word))
            if "#" in fields and "#" not in units:
                fields = fields[: fields.index("#")]
            if fields and fields[-1] not in units and DISAMBIGUATION.fullmatch(fields[-1]):
                fields.pop()
            if not fields:
                raise ArcloomError(f"the word '{word}' has no pronunciation")
            entry = word, tuple(map(number_of, fields))
            entries[entry] = min(cost, entries.get(entry, cost))
        except KeyError as error:
            if not skip_unknown_units:
                raise file_error(path, _unknown_unit(word, error.args[0], units), line) from None
            skipped.append(word)
        except ArcloomError as error:
            raise file_error(path, str(error), line) from None
    if most_numbers == 1 and lines_without_probability:
        line, word = lines_without_probability[0]
        cause = f"the second column of '{word}' is not a probability, as it is on other lines"
        raise file_error(path, cause, line)
    if not entries:
        raise file_error(path, "the lexicon has no usable entries")
    if skipped:
        message = "%s: skipped %d entries with unknown units: %s"
        logging.getLogger("arcloom").warning(message, path, len(skipped), summarize(skipped))
    words, spellings = zip(*entries, strict=True)
    if not most_numbers and _all_start_with_one(words, spellings, units):
        raise file_error(
            path,
            "every entry's second column is 1, which may be a probability or the unit '1'; write "
            "probabilities as 1.0, or add a column of those",
        )
    return Lexicon(words, spellings, tuple(entries.values()))


def read_lexicon_words(path: FilePath) -> set[str]:
    """Return the first word of each line: those of a lexicon, a word list or `words.txt`."""
    words = (word for _, (word, *_) in split_fields(read_text(path)))
    return {_plain_word(word) for word in words if word not in RESERVED_WORDS}


def _plain_word(word: str) -> str:
    if word in RESERVED_WORDS:
        raise ArcloomError(f"the reserved symbol '{word}' is used as a word")
    if word[-1] == ")":
        word = _VARIANT.sub("", word)
    return word if word.isascii() else unicodedata.normalize("NFC", word)


def _count_numbers(fields: list[str], units: Mapping[str, int]) -> int:
    """Return how many fields are numeric columns. Units may look like numbers too."""
    if not fields or fields[0] in units or not _NUMBER.fullmatch(fields[0]):
        return 0
    silence = fields[1:_ALIGNER_NUMBERS]
    if len(fields) > _ALIGNER_NUMBERS and all(map(_NUMBER.fullmatch, silence)):
        return 1 if all(field in units for field in silence) else _ALIGNER_NUMBERS
    return 1


def _all_start_with_one(
    words: Sequence[str], spellings: Sequence[tuple[int, ...]], units: Mapping[str, int]
) -> bool:
    """Tell whether a first unit that every entry has could as well be its probability."""
    same = all(len(spelling) > 1 and spelling[0] == units.get("1") for spelling in spellings)
    return same and len(words) > 1 and not all(word.startswith("1") for word in words)


def _cost_of(probability: str, word: str) -> float:
    if not 0 < float(probability) <= 1:
        raise ArcloomError(
            f"'{probability}' after '{word}' is neither a unit nor a probability in (0, 1]"
        )
    return -math.log(float(probability))


def _unknown_unit(word: str, unit: str, units: Mapping[str, int]) -> str:
    cause = f"the word '{word}' has the unknown unit '{unit}'"
    if unit.swapcase() in units:
        return f"{cause}; the model has '{unit.swapcase()}', in the other case"
    if unit.rstrip("012") in units:
        return f"{cause}; the model has '{unit.rstrip('012')}', so remove the stress marks"
    return f"{cause}; --skip-unknown-units leaves such entries out"

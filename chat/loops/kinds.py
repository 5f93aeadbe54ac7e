"""Tell a loop from a table, and say how long each kind of repetition may go on."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from ...options.checks import MAX_TOKENS
from .ngrams import ORDER

_ESCAPED_BREAK = re.compile(r"\\[nrt]")
_LIST_MARKER = re.compile(
    r"^([ \t#*/]*)(?:\d{1,9}[.)]){1,9}(?:[ *]+\d{1,9}[.)])*(?=[\s*])", re.MULTILINE
)
_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"  # each is a word, since nothing parts them
WORD = re.compile(rf"[{_IDEOGRAPHS}]|[^\W\d_{_IDEOGRAPHS}]+")
_ITEM = re.compile(rf"{WORD.pattern}|\d+|[^ ]", re.DOTALL)
_NUMBER = re.compile(r"\d{1,18}")
_CODE_SIGN = re.compile(  # but for a [Placeholder], and the indent of a bullet
    r"""[{}<>|=;_\t\\]|\[(?![A-Z][a-z])|\w[(.]\w|["'][:,]|,\S|^  +[^\s*-]""", re.MULTILINE
)
_LITERALS = {"null", "none", "nil", "true", "false", "nan", "na", "inf"}
_LONG_NGRAM = 24  # random labels or bits repeat short n-grams, but not these
_NEARLY_NONE = 0.02
_MOST_COLUMNS = 12
# A drift writes half of its phrases so often, and has more words than a few labels or notes.
_DRIFT_COPIES, _DRIFT_VOCABULARY = 4, 6


class Patience(NamedTuple):
    """For how many tokens a kind of repetition may go on."""

    thought: int
    answer: int
    file: int
    """In a call, a block of code or a schema's JSON."""


class Cycle(Enum):
    """What a stretch repeats. The likelier it is to be meant, the longer it may go on."""

    PROSE = Patience(192, 192, 384)
    DRIFT = Patience(192, 192, MAX_TOKENS)
    FEW_WORDS = Patience(256, 256, 1024)
    SHUFFLED_PROSE = Patience(256, 384, 1024)
    CODE = Patience(384, 512, 512)
    SIGNS = Patience(384, 512, 2048)
    CHANGING_PROSE = Patience(512, 512, 2048)
    NEW_WORDS = Patience(512, 2048, 4096)
    DATA = Patience(2048, 4096, 4096)
    SHUFFLED_DATA = Patience(8192, MAX_TOKENS, MAX_TOKENS)  # real files have 16,000 and more


DATA_CYCLES = (Cycle.SIGNS, Cycle.DATA, Cycle.SHUFFLED_DATA)
PROSE_CYCLES = (Cycle.PROSE, Cycle.DRIFT, Cycle.SHUFFLED_PROSE, Cycle.FEW_WORDS)
CHANGING_CYCLES = (Cycle.CHANGING_PROSE, Cycle.NEW_WORDS, Cycle.DATA)


def plain(text: str) -> str:
    """Turn JSON's escapes for white space into line breaks, as a call's arguments have them."""
    return _ESCAPED_BREAK.sub("\n", text)


def cycle_in(text: str) -> Cycle | None:
    """Say what a stale stretch repeats. None means a table, whose rows hold something new."""
    text = _LIST_MARKER.sub(r"\1-", text)
    items, rest = _ITEM.findall(text), text[len(text) // 4 :]
    words, numbers = WORD.findall(rest), list(map(int, _NUMBER.findall(rest)))
    vocabulary = {word for word in set(words[1:-1] or words) if word.lower() not in _LITERALS}
    is_prose = _is_prose(rest, words_a_number=3)
    is_varied = len(vocabulary) > 3
    if len(items) < _LONG_NGRAM:  # one endless word, number or run of spaces
        items = list(text)
    order = min(_LONG_NGRAM, len(items) // 4)
    half = len(words) // 2
    has_new_words = not set(words[half:-1]) <= set(words[:half])
    if _fresh_share(items, ORDER) <= _NEARLY_NONE and not has_new_words:
        if _fresh_share(items, order) > _NEARLY_NONE:
            if not (is_prose and is_varied):
                return Cycle.SHUFFLED_DATA
            # With many numbers it may be the moves of a puzzle.
            return Cycle.SHUFFLED_PROSE if _is_prose(rest, words_a_number=12) else Cycle.DATA
        if is_varied:
            return Cycle.PROSE if is_prose else Cycle.CODE
        if vocabulary and is_prose:
            return Cycle.FEW_WORDS
        return Cycle.DATA if _has_cells(rest) else Cycle.SIGNS
    only_counts = _only_counts(numbers)
    if is_prose and vocabulary:
        changing = Cycle.NEW_WORDS if has_new_words else Cycle.CHANGING_PROSE
        return changing if only_counts else Cycle.DATA
    if only_counts and not _fresh_share(_ITEM.findall(_NUMBER.sub("0", text)), _LONG_NGRAM):
        return Cycle.DATA
    return None


def drift_in(text: str) -> Cycle | None:
    """Find prose that has no one cycle, but only rearranges its phrases and adds no word."""
    text = _LIST_MARKER.sub(r"\1-", text)
    words = WORD.findall(text.lower())[1:-1]
    half = len(words) // 2
    if len(set(words[half:]) - set(words[:half])) > half // 100:
        return None
    vocabulary = {word for word in words[half:] if len(word) > 1 or not word.isascii()}
    if len(vocabulary) < _DRIFT_VOCABULARY or not _is_prose(text, words_a_number=30):
        return None
    copies = Counter(zip(words, words[1:], words[2:], strict=False)).values()
    is_repeated = sum(count for count in copies if count >= _DRIFT_COPIES) >= half
    return Cycle.DRIFT if is_repeated else None


def _is_prose(text: str, *, words_a_number: int) -> bool:
    words, numbers, signs = (len(each.findall(text)) for each in (WORD, _NUMBER, _CODE_SIGN))
    return words > words_a_number * numbers and words > 12 * signs


def _has_cells(text: str) -> bool:
    return any(map(str.isalnum, text)) and any(separator in text for separator in ", \t\n;|")


def _fresh_share(items: Sequence[str], order: int) -> float:
    """The n-grams that the first quarter lacks, as a share of the rest's length."""
    items = items[1:-1]  # these may be parts of words
    ngrams = list(zip(*(items[n:] for n in range(order)), strict=False))
    first = len(items) // 4 + 2
    return len(set(ngrams[first:]).difference(ngrams[:first])) / max(len(ngrams) - first, 1)


def _only_counts(numbers: Sequence[int]) -> bool:
    """True if each number equals the one a cycle before it, or is one more."""
    numbers = numbers[1:-1]
    return any(
        all(0 <= new - old <= 1 for old, new in zip(numbers, numbers[columns:], strict=False))
        for columns in range(1, _MOST_COLUMNS + 1)
    )

"""Work out how much repetition a conversation asks for.

It may give a count, in digits or in English or Chinese words, or in a schema's `minItems` or
`maxItems`. It may say "repeat" or "each", list things that each get a line, or hold the repeated
text itself.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from statistics import median_high
from typing import Any

from ...markup.messages.reading import ChatItem
from .kinds import CHANGING_CYCLES, DATA_CYCLES, PROSE_CYCLES, WORD, Cycle, plain

_RECENT = 3  # messages of each role
_INSTRUCTION = 1000  # characters at each end of a message: what lies between is pasted material
_UNCOUNTED = 100  # copies for "repeat it", or "for each", with no number
_MOST_CELLS = 100
_MOST_LABELS = 16
_SNIPPETS, _SNIPPET = 9, 24
_NO_COUNT = re.compile(
    r"\d+[-/]\d+[-/]\d+|\d+(?:[.:]\d+)+|\b(?:19\d\d|20(?!00)[0-3]\d)(?!\d)"
    r"|\d[\d,]*[ -]?(?:words?\b|char|tokens?\b|字)"
)
_COUNT = re.compile(r"(?<!\d)(\d{1,3}(?:,\d{3})+|\d{1,6})(?!\d)(k\b)?")
_NUMBER_WORDS = {
    **dict.fromkeys(["five", "six", "seven", "eight", "nine", "ten", "twelve"], 12),
    **dict.fromkeys(["teen", "twenty", "thirty", "dozen"], 40),
    **dict.fromkeys(["forty", "fifty", "sixty", "seventy", "eighty", "ninety", "十"], 100),
    **dict.fromkeys(["hundred", "百"], 1000),
    **dict.fromkeys(["thousand", "千", "万"], 10_000),
}
_NUMBER_WORD = re.compile("|".join(rf"{w}s?\b" if w.isascii() else w for w in _NUMBER_WORDS))
_TIMES = re.compile(
    r"\b(?:times|copies|mal|fois|veces|volte|vezes|раз)\b|\dx\b|\bx ?\d|[\d十百千万] ?[遍次回번]|×"
)
_REPEAT = re.compile(r"\b(?:repeat|repeated|identical|duplicate|over and over)\b|重复|繰り返")
_NEGATED = re.compile(r"(?:\b(?:not|never|no|without|avoid|stop)|n.t) \w+|(?:不要?|避免)重复")
_EACH = re.compile(r"\b(?:each|every|all|per|jede[nmrs]?|chaque|cada|ogni)\b|每|各|кажд")
_LEAST_ITEMS = re.compile(r'"m(?:in|ax)Items": (\d{1,9})')
_NOT_LETTERS = re.compile(r"[\W\d_]+")


class WantedRepetition:
    """Reads a conversation only when its reply has begun to repeat itself."""

    def __init__(
        self,
        messages: Sequence[ChatItem],
        prompt_text: Callable[[], str],
        schema: Mapping[str, Any] | None = None,
    ) -> None:
        self._messages, self._prompt_text, self._schema = messages, prompt_text, schema

    def copies(self, text: str, cycle: Cycle, *, is_thought: bool) -> int:
        """Return how many copies of the cycle in this text the conversation may want."""
        wanted, is_changing = [self._in_prompt(text, cycle)], cycle in CHANGING_CYCLES
        if is_thought:
            return max(*wanted, is_changing * max(self._count, self._entries("user")))
        wanted.append(self._longest_run)
        is_labels = text.count("\n") > 3 and len(set(WORD.findall(text))) <= _MOST_LABELS
        if is_changing or is_labels or cycle in DATA_CYCLES:
            wanted += map(self._entries, ("user", "tool"))
        if cycle in DATA_CYCLES:  # rows, each of which has many cells
            wanted.append(self._count * min(self._count, _MOST_CELLS))
        elif (
            cycle not in (Cycle.PROSE, Cycle.DRIFT)
            or _TIMES.search(self._request)
            or self._dictates(text)
        ):
            wanted.append(self._count)
        is_for_each = is_changing and _EACH.search(self._request)
        if is_for_each or _REPEAT.search(_NEGATED.sub("", self._request)):
            wanted.append(self._count or _UNCOUNTED)
        return max(wanted)

    def is_quoted(self, text: str, cycle: Cycle) -> bool:
        """True if the prompt holds this text, whatever its spacing, quoting and line numbers."""
        if letters := _NOT_LETTERS.sub("", text)[1:]:
            return self._occurrences(letters, cycle) > 0
        return ("".join(text.split()) or text) in (self._dense if text.strip() else self._prompt)

    def _in_prompt(self, text: str, cycle: Cycle) -> int:
        """How often the prompt has most parts of the cycle, as when a file is written anew."""
        letters = _NOT_LETTERS.sub("", text)
        starts = range(
            len(letters) // 2, len(letters) - _SNIPPET, len(letters) // _SNIPPETS // 2 + 1
        )
        counts = [self._occurrences(letters[at : at + _SNIPPET], cycle) for at in starts]
        return median_high(counts or [0])

    def _occurrences(self, letters: str, cycle: Cycle) -> int:
        """Prose that the model itself repeated in an earlier answer was a loop too."""
        own = self._own_letters.count(letters) if cycle in PROSE_CYCLES else 0
        return self._prompt_letters.count(letters) - own

    def _entries(self, role: str) -> int:
        """How many things a recent message lists, each of which may get a line of the reply."""
        return max((text.count(s) + 1 for text in self._recent(role) for s in "\n,，、"), default=0)

    def _dictates(self, text: str) -> bool:
        words = set(WORD.findall(text.lower())[1:-1])
        return len(words & set(WORD.findall(self._request))) >= 0.8 * len(words)

    @cached_property
    def _prompt(self) -> str:
        return plain(self._prompt_text())

    @cached_property
    def _dense(self) -> str:
        return "".join(self._prompt.split())

    @cached_property
    def _prompt_letters(self) -> str:
        return _NOT_LETTERS.sub("", self._prompt)

    @cached_property
    def _own_letters(self) -> str:
        answers = (each["content"] for each in self._messages if each["role"] == "assistant")
        return _NOT_LETTERS.sub("", plain("".join(filter(None, answers))))

    @cached_property
    def _request(self) -> str:
        """The latest questions, and a system message that is short enough to be one."""
        texts = self._recent("user")
        texts += [text for text in self._recent("system") if len(text) <= _INSTRUCTION]
        ends = (end for text in texts for end in (text[:_INSTRUCTION], text[-_INSTRUCTION:]))
        return "\n".join(ends).lower()

    @cached_property
    def _count(self) -> int:
        """The largest number that may say how many rows, items or copies to write."""
        found = _COUNT.findall(_NO_COUNT.sub(" ", self._request))
        counts = [int(digits.replace(",", "")) * (1000 if k else 1) for digits, k in found]
        words = _NUMBER_WORD.findall(self._request)
        counts += [_NUMBER_WORDS[word.removesuffix("s")] for word in words]
        counts += map(int, _LEAST_ITEMS.findall(json.dumps(dict(self._schema or {}))))
        return max(counts, default=0)

    @cached_property
    def _longest_run(self) -> int:
        """The most lines in a row that have the same words, as a translation's would too."""
        material = plain("\n".join([*self._recent("user"), *self._recent("tool")]))
        lines = (_NOT_LETTERS.sub("", line) for line in material.split("\n"))
        return max((len(list(run)) for _, run in groupby(filter(None, lines))), default=0)

    def _recent(self, role: str) -> list[str]:
        return [each["content"] for each in self._messages if each["role"] == role][-_RECENT:]

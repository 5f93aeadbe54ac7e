"""Messages are written with the command's flags. For Python's callers, these become keywords."""

import re
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from inspect import Parameter, signature
from typing import Any

from ..report import Advance, GlmtoolError, Reporter
from .declare import Flag, unwrap

# A command in backticks and a user's text in quotes are matched only so that they are skipped.
_FLAG = re.compile(
    r"`[^`]*`|(?<!\w)'[^']*'|\"[^\"]*\"|"
    r"(?<![^\s(])(?P<flag>--?[a-z][a-z-]*)(?![\w/=-]|\.\w)(?: (?P<next>[\w./:=-]*\w))?"
)
_VALUE = re.compile(r".*\d.*|[A-Z/:=]{2,}|default|none|auto")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_TEMPLATE_FLAGS = {
    "--chat-template-file": "template",
    "--chat-template-kwargs": "template_arguments",
}
_keeps_flags = False


def keep_flags() -> None:
    """Leave this process's messages as they are written. The command line calls this."""
    global _keeps_flags
    _keeps_flags = True


@dataclass(frozen=True)
class Keyword:
    """A field with a flag, as Python's callers give it: alone, or inside a group."""

    field: Parameter
    flag: Flag
    group: type | None = None

    @property
    def flags(self) -> list[str]:
        return re.findall(r"(?<![^ /])-[a-z-]+", self.flag.usage)

    @property
    def is_switch(self) -> bool:
        return self.flag.usage.split()[-1].startswith("-")

    def switched_by(self, flag: str) -> bool:
        """Return the value that one of a switch's flags gives."""
        default = self.field.default
        return not flag.startswith("--no-") if default is None else not default

    def spelled(self, value: object = None) -> str:
        name = self.field.name
        if self.group:
            return f"`{self.group.__name__}({name}={'…' if value is None else value})`"
        return f"`{name}`" if value is None else f"`{name}={value}`"


class Wording:
    """The keywords of one public function or class, and the flags that they stand for.

    `sources` are the functions and groups that declare the flags. `names` are its parameters.
    """

    def __init__(self, names: Collection[str], *sources: Callable[..., Any]) -> None:
        self.names, self._sources = names, sources

    @cached_property
    def keywords(self) -> list[Keyword]:
        return [keyword for source in self._sources for keyword in self._keywords_of(source)]

    @cached_property
    def by_flag(self) -> Mapping[str, Keyword]:
        return {flag: keyword for keyword in self.keywords for flag in keyword.flags}

    def reworded(self, message: str) -> str:
        """Put a keyword in the place of each flag. Another verb's flags stay."""
        return message if _keeps_flags else _FLAG.sub(self._replacement, message)

    @contextmanager
    def errors(self) -> Generator[None, None, None]:
        """Reword any error of ours that is raised inside."""
        try:
            yield
        except GlmtoolError as error:
            error.cause, error.remedy = self.reworded(error.cause), self.reworded(error.remedy)
            error.args = (self.reworded(str(error)), *error.args[1:])
            raise

    def reporter(self, given: Reporter | None) -> Reporter:
        """Return a reporter that rewords what it passes on to the caller's."""
        reporter = given or Reporter()
        return reporter if _keeps_flags else _Rewording(reporter, self)

    def _keywords_of(
        self, source: Callable[..., Any], group: type | None = None
    ) -> Iterator[Keyword]:
        for field in signature(source).parameters.values():
            kind, flag = unwrap(field)
            if flag and (group or field.name in self.names):
                yield Keyword(field, flag, group)
            elif isinstance(kind, type) and is_dataclass(kind):
                yield from self._keywords_of(kind, kind if field.name in self.names else group)

    def _replacement(self, found: re.Match[str]) -> str:
        flag, word = found["flag"], found["next"]
        rest = f" {self.reworded(word)}" if word else ""
        if (keyword := self.by_flag.get(flag)) is None:
            name = _TEMPLATE_FLAGS.get(flag)
            return (
                f"`{name}`{rest}" if name in self.names else f"{flag}{rest}" if flag else found[0]
            )
        if keyword.is_switch:
            return keyword.spelled(keyword.switched_by(flag)) + rest
        choices = keyword.flag.help.partition(": ")[2].partition(".")[0].split(", ")
        if word and (word in choices or _VALUE.fullmatch(word)):
            return keyword.spelled(word if _NUMBER.fullmatch(word) else f'"{word}"')
        return keyword.spelled() + rest


class _Rewording(Reporter):
    def __init__(self, reporter: Reporter, wording: Wording) -> None:
        self._reporter, self._reworded = reporter, wording.reworded

    def notice(self, message: str) -> None:
        self._reporter.notice(self._reworded(message))

    def warning(self, message: str) -> None:
        self._reporter.warning(self._reworded(message))

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Advance]:
        with self._reporter.progress(label, total) as advance:
            yield advance

    @contextmanager
    def steps(self, label: str, total: int) -> Iterator[Callable[[str], None]]:
        with self._reporter.steps(label, total) as step:
            yield step

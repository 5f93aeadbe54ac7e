"""Errors, notices and progress, as the library hands them to its caller."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from .documents import to_json
from .errors import (  # noqa: F401 - the other packages import them from here
    BusyError,
    ChangedError,
    DamagedError,
    DiskError,
    ErrorCode,
    ExistsError,
    GlmtoolError,
    HubError,
    InputError,
    LimitError,
    LlamaError,
    MismatchError,
    NeedsOptionError,
    NoRoomError,
    NotFoundError,
    OptionError,
    SetupError,
    UnsupportedError,
    located,
)

# Every package imports this one before it needs a module that Windows lacks, such as fcntl.
if sys.platform == "win32":
    raise ImportError("glmtool does not run on Windows itself, so install it in WSL.")

__all__ = ["ErrorCode", "GlmtoolError", "Reporter", "to_json"]

Advance = Callable[[int], None]

_log = logging.getLogger("glmtool")


class Reporter:
    """Receives what a verb says while it works. This one logs; subclass it to show more."""

    def notice(self, message: str) -> None:
        """Receive a line of news."""
        _log.info(message)

    def warning(self, message: str) -> None:
        """Receive a line about something that may be wrong."""
        _log.warning(message)

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Advance]:
        """A context manager around a long step of `total` bytes.

        It yields a function that any thread may call with the bytes just done.
        """
        yield lambda amount: None

    @contextmanager
    def steps(self, label: str, total: int) -> Iterator[Callable[[str], None]]:
        """The same for `total` steps. Its function is called after each, with a note."""
        yield lambda note: None


class Quiet(Reporter):
    """Says nothing. It is for work that is tried or repeated, whose real run says it all."""

    def notice(self, message: str) -> None:
        pass

    def warning(self, message: str) -> None:
        pass


def human_size(size: float) -> str:
    """Format bytes in decimal units, such as 1.5 GB."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def counted(number: int, noun: str) -> str:
    """Put a number before its noun, such as "2 shards"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def some_of(names: Sequence[str], limit: int = 5) -> str:
    """The first few names, for a message that must stay one sentence."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def nearest(name: str, choices: Iterable[str], likeness: float = 0.6) -> str:
    """A question such as "Did you mean general.license?", or "" if no choice is like the name."""
    from difflib import get_close_matches  # only a refusal needs it

    known = {choice.lower(): choice for choice in choices}
    wanted = name.strip().lower()
    close = [c for c in known if c.endswith(f".{wanted}")] or get_close_matches(
        wanted, known, 1, likeness
    )
    return f"Did you mean {known[close[0]]}?" if close else ""


def excerpt(value: object, limit: int = 80) -> str:
    """A value from a file, quoted and kept short."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"

"""Results to stdout and everything else to stderr, always as plain text."""

import io
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..report import Advance, Reporter

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn

_SECONDS_BETWEEN_LINES = 30
# Every control character but tab, line feed and carriage return.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_DIM, _YELLOW, _RED = "2", "33", "31"


def printable(text: str, *, on_terminal: bool = True) -> str:
    """Spell out the characters that a terminal would obey."""
    if on_terminal:  # there a carriage return can overwrite what was shown
        text = text.replace("\r", "")
    return _CONTROLS.sub(lambda control: f"\\x{ord(control[0]):02x}", text)


def legible(text: str) -> str:
    """Like `printable`, and also spell out what UTF-8 cannot hold."""
    return printable(text).encode(errors="backslashreplace").decode()


def prepare_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A file name that is not UTF-8 goes out as it came in.
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")


def write_result(text: str) -> None:
    sys.stdout.write(printable(text, on_terminal=sys.stdout.isatty()))
    sys.stdout.flush()


def write_exact(text: str) -> None:
    """Write a value unchanged, for a script to keep. Only on a terminal is it escaped."""
    sys.stdout.write(legible(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def write_aside(text: str) -> None:
    """Write dimmed text to stderr, and add no line break."""
    _say(text, _DIM, end="")


class Terminal(Reporter):
    """The command line's Reporter. It writes to stderr, with progress bars on a terminal."""

    def notice(self, message: str) -> None:
        _say(message, _DIM)

    def warning(self, message: str) -> None:
        _say(f"warning: {message}", _YELLOW)

    def error(self, message: str) -> None:
        _say(f"error: {message}", _RED)

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Advance]:
        if not sys.stderr.isatty():
            yield lambda amount: None
            return
        from rich.progress import DownloadColumn, TransferSpeedColumn

        with _bar(DownloadColumn(), TransferSpeedColumn()) as bar:
            task = bar.add_task(printable(label), total=total)
            yield lambda amount: bar.advance(task, amount)

    @contextmanager
    def steps(self, label: str, total: int) -> Iterator[Callable[[str], None]]:
        if not sys.stderr.isatty():
            yield self._logged_steps(label, total)
            return
        from rich.progress import MofNCompleteColumn, TextColumn

        with _bar(MofNCompleteColumn(), TextColumn("{task.fields[note]}", markup=False)) as bar:
            task = bar.add_task(printable(label), total=total, note="")
            yield lambda note: bar.update(task, advance=1, note=printable(note))

    def _logged_steps(self, label: str, total: int) -> Callable[[str], None]:
        """A job's log gets a line now and then, where a terminal has a bar."""
        done, last = 0, time.monotonic()

        def step(note: str) -> None:
            nonlocal done, last
            done += 1
            if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                self.notice(f"{label}: {done:,} of {total:,}{note and f', {note}'}.")

        return step


def _bar(*columns: "ProgressColumn") -> "Progress":
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        *columns,
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )


def _say(message: str, style: str, end: str = "\n") -> None:
    text = legible(message)
    coloured = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    print(f"\x1b[{style}m{text}\x1b[0m" if coloured else text, end=end, file=sys.stderr, flush=True)

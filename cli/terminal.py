"""Results to stdout and everything else to stderr, always as plain text."""

import io
import logging
import os
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from ..report import Advance, Reporter

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn

_SECONDS_BETWEEN_LINES = 30
# Every control character but tab, line feed and carriage return.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_LINE_BREAKS = re.compile(r"[\n\r\u2028\u2029]")
_DIM, _YELLOW, _RED = "2", "33", "31"


def printable(text: str, *, on_terminal: bool = True) -> str:
    """Spell out the characters that a terminal would obey."""
    if on_terminal:  # there a carriage return can overwrite what was shown
        text = text.replace("\r", "")
    return _CONTROLS.sub(lambda control: f"\\x{ord(control[0]):02x}", text)


def legible(text: str) -> str:
    """Like `printable`, and also spell out what UTF-8 cannot hold."""
    return printable(text).encode(errors="backslashreplace").decode()


def one_line(text: str) -> str:
    """Escape line breaks too, so that text from a file cannot begin a line of its own."""
    return legible(_LINE_BREAKS.sub(lambda found: ascii(found[0])[1:-1], text))


def prepare_streams() -> None:
    """Make every standard stream exist, and write UTF-8."""
    # A closed stream's number would otherwise go to the next file opened, such as the output.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout = sys.stdout or os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.stderr or os.fdopen(2, "w", closefd=False)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A file name that is not UTF-8 goes out as it came in.
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")


def write_result(text: str) -> None:
    """Write to stdout. If its reader has gone, the work still decides the exit status."""
    with suppress(BrokenPipeError):
        write_reply(text)


def write_reply(text: str) -> None:
    """Write to stdout. This raises BrokenPipeError, since a reply that nobody reads should end."""
    _write(sys.stdout, printable(text, on_terminal=sys.stdout.isatty()))


def write_exact(text: str) -> None:
    """Write a value unchanged, for a script to keep. Only on a terminal is it escaped."""
    with suppress(BrokenPipeError):
        _write(sys.stdout, legible(text) if sys.stdout.isatty() else text)


def write_aside(text: str) -> None:
    """Write dimmed text to stderr, and add no line break."""
    _say(legible(text), _DIM, end="")


class Terminal(Reporter):
    """The command line's Reporter. It writes to stderr, with progress bars on a terminal."""

    def notice(self, message: str) -> None:
        _say(one_line(message), _DIM)

    def warning(self, message: str) -> None:
        _say(f"warning: {one_line(message)}", _YELLOW)

    def error(self, message: str) -> None:
        _say(f"error: {one_line(message)}", _RED)

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Advance]:
        if not sys.stderr.isatty():
            yield lambda amount: None
            return
        from rich.progress import DownloadColumn, TransferSpeedColumn

        with _bar(DownloadColumn(), TransferSpeedColumn()) as bar:
            task = bar.add_task(one_line(label), total=total)
            yield lambda amount: bar.advance(task, amount)

    @contextmanager
    def steps(self, label: str, total: int) -> Iterator[Callable[[str], None]]:
        if not sys.stderr.isatty():
            yield self._logged_steps(label, total)
            return
        from rich.progress import MofNCompleteColumn, TextColumn

        with _bar(MofNCompleteColumn(), TextColumn("{task.fields[note]}", markup=False)) as bar:
            task = bar.add_task(one_line(label), total=total, note="")
            yield lambda note: bar.update(task, advance=1, note=printable(note))

    def _logged_steps(self, label: str, total: int) -> Callable[[str], None]:
        """Report steps as a line now and then, for a job's log."""
        done, last = 0, time.monotonic()

        def step(note: str) -> None:
            nonlocal done, last
            done += 1
            if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                self.notice(f"{label}: {done:,} of {total:,}{note and f', {note}'}.")

        return step


class LogLines(logging.Handler):
    """Writes each record of a log to stderr as one line, since it may quote a file's strings."""

    def emit(self, record: logging.LogRecord) -> None:
        _say(one_line(self.format(record)))


def write_traceback(error: BaseException) -> None:
    """Write a traceback to stderr. Its frames are our own, but its messages need escaping."""
    if earlier := error.__cause__ or error.__context__:
        write_traceback(earlier)
    frames = "".join(traceback.format_tb(error.__traceback__))
    _say(f"Traceback (most recent call last):\n{legible(frames)}", end="")
    _say(one_line(f"{type(error).__name__}: {error}"))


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


def _say(text: str, style: str | None = None, end: str = "\n") -> None:
    coloured = style and sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    with suppress(OSError):  # a log that cannot be written is no reason to stop the work
        _write(sys.stderr, (f"\x1b[{style}m{text}\x1b[0m" if coloured else text) + end)


def _write(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        # Python flushes again when it exits, and a failure then would change the status.
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        raise

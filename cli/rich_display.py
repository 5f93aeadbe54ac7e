"""A reply at a terminal: the answer as live Markdown, and each call as a panel."""

import json
import os
import sys
import termios
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.markdown import Markdown
from rich.panel import Panel
from rich.segment import Segment, SegmentLines
from rich.text import Text

from ..chat import ToolCall
from ..markup.markdown import MARKDOWN
from .display import PlainDisplay
from .terminal import legible, printable

_LOOK_BACK = 2000  # characters: a long block with no blank line is not parsed again for each line


class RichDisplay(PlainDisplay):
    """Draws the answer as Markdown. Only its last, unfinished block is ever drawn again."""

    def __init__(self, *, show_reasoning: bool) -> None:
        super().__init__(show_reasoning=show_reasoning)
        self._console = Console(highlight=False, markup=False, emoji=False)
        self._live: Live | None = None
        self._quiet = ExitStack()
        self._source = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Draw the end of the open block: a live region cannot be taller than the screen."""
        room = max(console.height - 2, 1)
        lines = console.render_lines(_markdown(self._source), options, pad=False)[-room:]
        for line in lines[:-1]:
            yield SegmentLines([line], new_lines=True)
        yield from lines[-1] if lines else [Segment("")]

    def _text(self, text: str) -> None:
        self._source += printable(text)
        if self._live is None:
            self._live = Live(
                self,
                console=self._console,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._quiet.enter_context(_without_echo())
            self._live.start()
        if "\n" in text and "\n\n" in self._source[-_LOOK_BACK:]:
            self._print_finished_blocks()

    def _print_finished_blocks(self) -> None:
        lines = self._source.split("\n")
        # The unfinished line may still turn out to be one more item of the list above it.
        tokens = MARKDOWN.parse("\n".join(lines[:-1]))
        starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
        if len(starts) > 1:
            finished, self._source = "\n".join(lines[: starts[-1]]), "\n".join(lines[starts[-1] :])
            self._console.print(_markdown(finished), "")

    def _end_text(self) -> None:
        if live := self._live:
            finished, self._source, self._live = self._source, "", None
            with self._quiet:
                live.stop()
            self._console.print(_markdown(finished))

    def _call(self, call: ToolCall) -> None:
        body = Text()
        for key, value in json.loads(call.arguments).items():
            shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            body.append(("\n" if body else "") + legible(key), "bold")
            body.append(":" + ("\n" if "\n" in shown else " ") + legible(shown))
        body = body or Text("no arguments", "dim")
        title = Text(call.name, "bold cyan")
        self._console.print(Panel(body, title=title, title_align="left", expand=False))


@contextmanager
def _without_echo() -> Iterator[None]:
    """Turn the terminal's echo off.

    An echoed ^C or Enter moves the cursor, and the live block's first line would then stay.
    """
    # A job in the background that changed the terminal would be stopped.
    if not _is_in_the_foreground():
        yield
        return
    before = termios.tcgetattr(sys.stdout)
    quiet = [*before[:3], before[3] & ~termios.ECHO, *before[4:]]
    termios.tcsetattr(sys.stdout, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdout, termios.TCSANOW, before)


def _is_in_the_foreground() -> bool:
    with suppress(OSError):  # it is not this process's terminal
        return os.tcgetpgrp(sys.stdout.fileno()) == os.getpgrp()
    return False


def _markdown(source: str) -> Markdown:
    markdown = Markdown("", hyperlinks=False)
    markdown.parsed = list(_with_own_numbers(MARKDOWN.parse(source)))
    for token in markdown.parsed:
        for child in token.children or ():
            if child.type == "softbreak":  # a model's line break is meant
                child.type = "hardbreak"
    return markdown


def _with_own_numbers(tokens: list[Token]) -> Iterator[Token]:
    """Start a new list where the numbers jump, since rich counts on from a list's first."""
    for token in tokens:
        if token.type == "list_item_open" and "value" in token.attrs:
            yield Token("ordered_list_close", "ol", -1)
            yield Token("ordered_list_open", "ol", 1, {"start": token.attrs["value"]})
        yield token

"""A reply in which markers open and close the thought and the calls, and the rest is the answer."""

from collections.abc import Mapping
from typing import Any

from ..syntax import Format
from .calls import CallReader
from .output import Output
from .scanner import SPACE, Reading, Scanner


def read_regions(
    scanner: Scanner, output: Output, format: Format, tools: Mapping[str, Any]
) -> Reading[None]:
    thought, calls = format.thought, format.calls if tools else None
    call_opener = calls.opening[:1] if calls else ()
    names = tuple(tools) if calls and not call_opener else ()
    of_thought = (thought.open, thought.close) if thought else ()
    # Plain text that spells a thought's marker is prose, except where the marker is due.
    anywhere = (
        *call_opener,
        *filter(scanner.is_token, (*of_thought, *format.hidden)),
        *filter(None, [format.separator]),
    )
    at_start = True
    while True:
        prose = output.reasoning if output.thinking else output.content
        marker = None
        due = () if prose.begun else of_thought
        due += names if at_start and not output.thinking else ()
        if due:
            space = yield from scanner.span(SPACE)
            marker = yield from scanner.peek(*due)
            prose.add("" if marker in of_thought else space)
        if marker is None:
            closer = of_thought[1:] if output.thinking else ()
            marker = yield from scanner.until((*closer, *anywhere), prose.add)
        if marker is None:
            return

        calls_before = output.whole_calls
        if marker in call_opener or marker in names:
            yield from CallReader(scanner, output, format, tools).read()
            at_start = output.whole_calls > calls_before
            continue
        scanner.skip(marker)
        at_start = marker not in format.hidden
        if thought and marker == thought.open:
            if thought.label:
                yield from scanner.accept(thought.label)
            output.reasoning.new_line()
            output.thinking = True
        elif at_start:
            output.thinking = False
            if marker == format.separator and not (yield from scanner.peek("\n", " \n", *names)):
                output.content.new_line()

"""Read a reply whose markers open and close the thought and the calls. The rest is the answer."""

from collections.abc import Mapping
from typing import Any

from ..syntax import Format
from .calls import CallReader
from .output import ParserOutput
from .scanner import SPACE, Reading, Scanner


def read_regions(
    scanner: Scanner, output: ParserOutput, format: Format, tools: Mapping[str, Any]
) -> Reading[None]:
    thought, calls = format.thought, format.calls if tools else None
    call_opener = calls.opening[:1] if calls else ()
    names = tuple(tools) if calls and not call_opener else ()
    thought_markers = (thought.open, thought.close) if thought else ()
    # Plain text that spells a thought's marker is prose, except where the marker is due.
    anywhere = (
        *call_opener,
        *filter(scanner.is_token, (*thought_markers, *format.hidden)),
        *filter(None, [format.separator]),
    )
    name_is_due = True
    while True:
        prose = output.reasoning if output.thinking else output.content
        due = () if prose.begun else thought_markers
        due += names if name_is_due and not output.thinking else ()
        marker = None
        if due:
            space = yield from scanner.span(SPACE)
            marker = yield from scanner.peek(*due)
            prose.add("" if marker in thought_markers else space)
        if marker is None:
            closer = thought_markers[1:] if output.thinking else ()
            marker = yield from scanner.until((*closer, *anywhere), prose.add)

        if marker is None:
            return
        if marker in call_opener or marker in names:
            name_is_due = yield from CallReader(scanner, output, format, tools).read()
            continue
        scanner.skip(marker)
        if thought and marker == thought.open:
            if thought.label:
                yield from scanner.accept(thought.label)
            output.reasoning.new_line()
            output.thinking = True
        elif marker not in format.hidden:
            output.thinking, name_is_due = False, True
            if marker == format.separator and not (yield from scanner.peek("\n", " \n", *names)):
                output.content.new_line()

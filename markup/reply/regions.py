"""Read a reply whose markers open and close the thought and the calls. The rest is the answer."""

from ..formats.syntax import Format, Pieces
from .calls import CallReader
from .output import ParserOutput
from .scanner import SPACE, Reading, Scanner


def read_regions(
    scanner: Scanner, output: ParserOutput, format: Format, calls: CallReader | None
) -> Reading[None]:
    """Read a whole reply into `output`, and follow its markers from region to region."""
    thought = format.thought
    thought_markers = (thought.open, thought.close) if thought else ()
    first_markers = (*thought_markers, *filter(None, [format.answer_open]))
    openers, message_openers, line_openers = (
        (calls.openers, calls.message_openers, calls.line_openers) if calls else ((), (), ())
    )
    # Plain text that spells a thought's marker is prose, except where the marker is due.
    anywhere = (
        *openers,
        *filter(scanner.is_token, (*thought_markers, *format.hidden)),
        *filter(None, [format.separator]),
    )
    in_thought = (*thought_markers[1:], *anywhere)
    in_answer = (*anywhere, "\n") if line_openers else anywhere
    at_message_start: Pieces = (*message_openers, *line_openers)
    call_starts = () if output.prose.begun else at_message_start
    while not output.is_over:
        prose = output.prose
        due = () if prose.begun else first_markers
        marker = None
        if due or call_starts:
            space = yield from scanner.span(SPACE)
            is_indented = prose.begun and line_openers and space[-1:] not in "\n"
            if call_starts and not (output.thinking or is_indented or prose.context.is_in_code):
                due += call_starts
            marker = yield from scanner.peek(*due)
            prose.add("" if marker in first_markers else space)
        if marker is None:
            marker = yield from scanner.until(
                in_thought if output.thinking else in_answer, prose.add
            )

        if marker is None:
            return
        if calls and (marker in openers or marker in call_starts):
            call_starts = at_message_start if (yield from calls.read()) else ()
            continue
        scanner.skip(marker)
        if marker == "\n":
            prose.add(marker)
            call_starts = line_openers
        elif thought and marker == thought.open:
            if thought.label:
                yield from scanner.accept(thought.label)
            output.reasoning.new_line()
            output.thinking = True
        elif marker not in format.hidden:
            output.thinking, call_starts = False, at_message_start
            if marker == format.separator and not (
                yield from scanner.peek("\n", " \n", *message_openers)
            ):
                output.content.new_line()

"""The streaming parser of replies."""

import codecs
from collections.abc import Mapping
from typing import Any

from ..formats.syntax import Format
from ..messages.reading import Prefill
from .calls import CallReader
from .channels import read_channels
from .events import Delta, Recovery
from .output import ParserOutput
from .regions import read_regions
from .scanner import Scanner


class ReplyParser:
    """Takes a reply's tokens, and returns each event as soon as it is certain."""

    def __init__(
        self,
        format: Format,
        added_tokens: Mapping[str, int],
        *,
        tools: Mapping[str, Any] | None = None,
        prompt_end: str = "",
        lead: str = "\n",
        prefill: Prefill | None = None,
        is_constrained: bool = False,
    ) -> None:
        """`tools` maps a name to its parameters' schema. With none, a call is only text.

        `prompt_end` shows whether the template has opened a thought. `lead` holds the characters
        that a model writes between its role and its answer. With `is_constrained`, a call needs its
        first marker, since the grammar takes one without it for text and does not check it.
        """
        self._markers = {added_tokens[m]: m for m in sorted(format.markers) if m in added_tokens}
        self._scanner = Scanner(self._markers.values())
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._output = ParserOutput(lead, expects_calls=bool(tools and format.calls))
        if thought := format.thought:
            self._output.thinking = prompt_end.rstrip().endswith(thought.open + thought.label)
        if prefill:
            self._output.thinking = prefill.is_thought
            self._output.prose.resume(prefill.text)
        calls = None
        if tools and format.calls:
            calls = CallReader(
                self._scanner, self._output, format, tools, needs_opener=is_constrained
            )
        read = read_channels if format.channels else read_regions
        self._reader = read(self._scanner, self._output, format, calls)

    @property
    def recoveries(self) -> list[Recovery]:
        return self._output.recoveries

    @property
    def thinking(self) -> bool:
        return self._output.thinking

    @property
    def answering(self) -> bool:
        """True once the answer or a call has begun."""
        output = self._output
        return output.content.begun or output.calling or output.whole_calls > 0

    @property
    def is_over(self) -> bool:
        """True if the reply has ended with a call, although the model goes on. The rest is lost."""
        return self._output.is_over

    @property
    def inside_character(self) -> bool:
        return bool(self._decoder.getstate()[0])

    @property
    def held(self) -> str:
        """The text that may yet become a marker."""
        return self._scanner.held

    def feed(self, token: int | None, data: bytes) -> list[Delta]:
        """Read one token and its bytes. If `token` is None, the bytes are plain text."""
        if token in self._markers:
            self._scanner.add(self._decoder.decode(b"", final=True))
            self._scanner.add_token(self._markers[token])
        else:
            self._scanner.add(self._decoder.decode(data))
        return self._advance()

    def finish(self, *, cut_short: bool = False) -> list[Delta]:
        """Return the last events. `cut_short` means that a limit ended the reply."""
        output = self._output
        if not cut_short:  # half a character that a limit left is dropped
            self._scanner.add(self._decoder.decode(b"", final=True))
        self._scanner.ended, self._scanner.was_cut_short = True, cut_short
        events = self._advance()
        if not output.whole_calls:
            if output.thinking and not (cut_short or output.content.begun):
                output.content.add(output.reasoning.text)  # so that the client has an answer
            output.content.flush()
        return events + self._advance()

    def _advance(self) -> list[Delta]:
        next(self._reader, None)
        events, self._output.events = self._output.events, []
        return events

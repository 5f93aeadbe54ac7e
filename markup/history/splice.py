"""Replace a template's rendering of a reply with the token ids that the model sampled.

The reply goes through the template as a stub that holds only marks. Its turn is then the stretch
between the frame tokens on either side of those marks.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..formats.syntax import Format
from ..messages.pictures import Picture
from ..messages.reading import ChatItem
from ..templates.guard import Segment

_MAX_OPENING = 32  # tokens from a turn's frame token to the end of the prompt


class SampledReply(NamedTuple):
    """The token ids of an earlier reply, as the cache holds them."""

    ids: Sequence[int]
    """They run from the frame token that opens the turn to just before the stop token."""
    has_thought: bool


PromptPart = Segment | SampledReply | Picture


class Splicer:
    """Finds the turn of each earlier reply in a rendered prompt, and puts its ids there."""

    def __init__(self, format: Format, tokens: Mapping[str, int]) -> None:
        channels = format.channels
        between_messages = {format.separator, *((channels.start, channels.end) if channels else ())}
        inner = format.markers - between_messages
        self.frames = {token: text for text, token in tokens.items() if text not in inner}
        """The tokens that open and close turns, as opposed to those inside one."""
        longest_first = sorted(format.call_markup, key=len, reverse=True)
        self._call_markup = re.compile("|".join(map(re.escape, longest_first)))

    def opening(self, prompt: Sequence[int]) -> Sequence[int] | None:
        """Return the end of a prompt from its last frame token, or None if none is near."""
        nearest_first = range(len(prompt) - 1, max(len(prompt) - _MAX_OPENING, 0) - 1, -1)
        return next((prompt[n:] for n in nearest_first if prompt[n] in self.frames), None)

    def splice(
        self,
        segments: list[Segment],
        places: Mapping[int, list[int]],
        written: Mapping[int, SampledReply],
        mark: str,
    ) -> tuple[list[PromptPart], set[int]]:
        """Return the spliced prompt, and the indices of the messages that were replaced."""
        parts: list[PromptPart] = []
        done, end = set(), 0
        for index, marks in places.items():
            turn = self._turn(segments, end, marks, mark)
            if turn and segments[turn.start] == written[index].ids[0]:
                parts += [*segments[end : turn.start], written[index]]
                done.add(index)
                end = turn.stop
        return [*parts, *segments[end:]], done

    def _turn(self, segments: list[Segment], low: int, marks: list[int], mark: str) -> range | None:
        before, after = range(marks[0], low - 1, -1), range(marks[-1], len(segments))
        start = next((n for n in before if segments[n] in self.frames), None)
        stop = next((n for n in after if segments[n] in self.frames), None)
        if start is None or stop is None:
            return None
        # Where roles are plain text, the next frame token may lie beyond another message.
        rest = "".join(s for s in segments[marks[-1] : stop] if isinstance(s, str))
        rest = self._call_markup.sub("", rest.rpartition(mark)[2])
        return None if any(map(str.isalnum, rest)) else range(start, stop)


def stub(message: ChatItem, index: int, reply: SampledReply, mark: str) -> ChatItem:
    """Build a placeholder for a reply. It keeps its calls' ids and names, which templates read."""
    here = f"{mark}{index}{mark}"
    calls = [
        {**call, "function": {**call["function"], "arguments": {"key": here}}}
        for call in message.get("tool_calls", ())
    ]
    fields = {"content": "", "tool_calls": calls} if calls else {"content": here}
    message = {"role": "assistant", **fields}
    return with_marked_thought(message, index, mark) if reply.has_thought else message


def with_marked_thought(message: ChatItem, index: int, mark: str) -> ChatItem:
    """Replace a message's thought with a mark, which shows whether the template keeps it."""
    return {**message, "reasoning_content": f"{mark}T{index}{mark}"}


def find_marks(segments: list[Segment], mark: str) -> tuple[dict[int, list[int]], set[int]]:
    """Return the segments with each message's marks, and the messages whose thought is shown."""
    places: dict[int, list[int]] = {}
    thoughts = set()
    for at, segment in enumerate(segments):
        if isinstance(segment, str) and mark in segment:
            for label in segment.split(mark)[1::2]:
                index = int(label.removeprefix("T"))
                places.setdefault(index, []).append(at)
                if label.startswith("T"):
                    thoughts.add(index)
    return places, thoughts

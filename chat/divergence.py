"""Find the message at a position in a prompt. Only the log uses this, so it may be inexact."""

import re
from collections.abc import Collection, Iterator, Sequence

from ..markup.messages.reading import ChatItem


def message_at(
    prompt: str, place: int, messages: Sequence[ChatItem], frames: Collection[str]
) -> str:
    """Name the message that holds the character at `place`.

    `frames` are the spellings of the tokens that open and close turns.
    """
    any_frame = re.compile("|".join(map(re.escape, frames)) or "(?!)")
    found, found_start = None, len(prompt)
    for index, text in _texts_from_the_end(prompt, messages):
        turn_end = any_frame.search(prompt, text.stop, found_start)
        if found is not None and place > (turn_end.start() if turn_end else text.stop):
            return _name(messages, found)
        found, found_start = index, text.start
    is_before_its_turn = any_frame.search(prompt, place, found_start)
    if found is None or (is_before_its_turn and messages[found]["role"] != "system"):
        return "the tools or the template's opening"
    return _name(messages, found)


def _texts_from_the_end(prompt: str, messages: Sequence[ChatItem]) -> Iterator[tuple[int, range]]:
    """Locate each message, last first, since a short one may also occur in the list of tools."""
    end = len(prompt)
    for index in reversed(range(len(messages))):
        calls = messages[index].get("tool_calls")
        text = calls[0]["function"]["name"] if calls else messages[index]["content"].strip()
        if text and (start := prompt.rfind(text, 0, end)) >= 0:
            yield index, range(start, start + len(text))
            end = start


def _name(messages: Sequence[ChatItem], index: int) -> str:
    return f"messages[{index}] ({messages[index]['role']})"

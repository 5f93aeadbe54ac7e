"""Name the message that a place in a prompt belongs to. It is for the log, so it may be inexact."""

import re
from collections.abc import Collection, Sequence

from ..markup.history import Draft


def message_at(prompt: str, place: int, messages: Sequence[Draft], frames: Collection[str]) -> str:
    """`frames` are the spellings of the tokens that open and close turns."""
    any_frame = re.compile("|".join(map(re.escape, frames)) or "(?!)")
    # From the end, since a short message may also occur in the list of tools at the start.
    later, later_start = None, len(prompt)
    for index in reversed(range(len(messages))):
        message = messages[index]
        calls = message.get("tool_calls")
        text = calls[0]["function"]["name"] if calls else message["content"].strip()
        if not text or (start := prompt.rfind(text, 0, later_start)) < 0:
            continue
        frame = any_frame.search(prompt, start + len(text), later_start)
        if later is not None and place > (frame.start() if frame else start + len(text)):
            break
        later, later_start = index, start
    else:
        if later is None or (place < later_start and messages[later]["role"] != "system"):
            before = any_frame.split(prompt[place:later_start])
            if later is None or len(before) > 1:
                return "the tools or the template's opening"
    return f"messages[{later}] ({messages[later]['role']})"

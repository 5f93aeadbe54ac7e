"""Notice a conversation that is itself in a loop."""

from collections.abc import Sequence
from itertools import takewhile

from ...markup.messages.reading import ChatItem
from ...report import excerpt

_LEAST_TURNS = 3


def repeated_call(messages: Sequence[ChatItem]) -> str | None:
    """Return a line for the log if the latest turns made the same calls, with the same results."""
    turns, results = [], []
    for message in reversed(messages):
        if message["role"] == "tool":
            results.append(message["content"])
        elif results and "tool_calls" in message:
            turns.append(([call["function"] for call in message["tool_calls"]], results))
            results = []
        elif message["role"] == "assistant":
            break
    count = len(list(takewhile(lambda turn: turn == turns[0], turns)))
    if count < _LEAST_TURNS:
        return None
    name = excerpt(turns[0][0][0]["name"])
    return f"The last {count} turns made the same call to {name}, and got the same result."

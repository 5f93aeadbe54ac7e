"""Gather another API's blocks and tools into the messages and tools that the planner takes."""

from collections.abc import Mapping
from typing import Any

from ...markup.messages import call_of
from ...report import excerpt
from ...storage.json_text import to_json
from ..errors import ApiError, unusable
from .dialect import Json

_MEDIA = ("image", "document", "file", "audio", "video")


class Transcript:
    """Builds a list of OpenAI-style messages from another API's blocks."""

    def __init__(self) -> None:
        self._messages: list[Json] = []

    def add(self, role: str, text: str) -> None:
        self._messages.append({"role": role, "content": [text]})

    def add_result(self, call_id: object, text: str) -> None:
        self._messages.append({"role": "tool", "tool_call_id": call_id, "content": [text]})

    def add_thought(self, text: str) -> None:
        self._reply()["reasoning_content"].append(text)

    def add_answer(self, text: str) -> None:
        self._reply()["content"].append(text)

    def add_call(self, id: object, name: str, arguments: str | Json) -> None:
        self._reply()["tool_calls"].append(call_of(id, name, arguments))

    def begin_reply(self) -> None:
        reply = {"role": "assistant", "content": [], "reasoning_content": [], "tool_calls": []}
        self._messages.append(reply)

    def messages(self) -> list[Json]:
        texts = ("content", "reasoning_content")
        return [
            {key: "".join(value) if key in texts else value for key, value in message.items()}
            for message in self._messages
        ]

    def _reply(self) -> Json:
        """Return the open assistant message. Adjacent blocks join, as the cache saw one reply."""
        if not self._messages or self._messages[-1]["role"] != "assistant":
            self.begin_reply()
        return self._messages[-1]


def function_of(name: str, tool: Mapping[str, Any], parameters: object) -> Json:
    """Build a function declaration. Keys are in the usual order, since templates print them."""
    function = {
        "name": name,
        "description": tool.get("description"),
        "parameters": parameters,
        "strict": tool.get("strict") or None,
    }
    return {key: value for key, value in function.items() if value is not None}


def introduction(function: Json) -> str:
    """Return the text that tells the model about a tool that a search has found."""
    return f"<function>{to_json(function)}</function>\n"


def in_place_of(kind: str) -> str:
    """Return a note that replaces media in a tool's result.

    An error would end the conversation, because the agent sends the result again every turn.
    """
    return f"[Content of type {kind} is left out: this model reads only text.]\n"


def not_text(place: str, part: object) -> ApiError:
    kind = part.get("type") if isinstance(part, dict) else None
    if isinstance(kind, str) and kind.removeprefix("input_") in _MEDIA:
        return unusable(place, f"it has a part of type {kind}, and this model reads only text")
    return unusable(place, f"this part is unknown, misplaced or lacks a field: {excerpt(part)}")

"""Gather another API's blocks and tools into the messages and tools that the planner takes."""

import secrets
from collections.abc import Mapping
from typing import Any

from ...markup.history.mending import in_place_of, question_index
from ...markup.messages.pictures import image_part
from ...markup.messages.reading import CannotSeeError, call_of, is_unseen_image, unreadable
from ...report import excerpt
from ...storage.json_text import to_json
from ..errors import ApiError, cannot_see, unusable
from .dialect import Json

_NEED_FIELDS = ("text", "input_text", "output_text", "thinking", "tool_use", "tool_result")


class Transcript:
    """Builds a list of OpenAI-style messages from another API's blocks."""

    def __init__(self, *, sees: bool) -> None:
        self._sees, self._mark = sees, secrets.token_hex(16)
        self._messages: list[Json] = []
        self._refusals: dict[int, ApiError] = {}
        self._refusal: ApiError | None = None

    def note_for(self, part: object, place: str) -> str:
        """Return the text to use for a part that is not text, in the next message that is added.

        An image's URL stands between marks that no client can guess, until `messages` splits them.
        Only the user's newest message is refused for it: the rest comes back with every request.
        """
        kind = part.get("type") if isinstance(part, dict) else None
        if not isinstance(kind, str) or kind in _NEED_FIELDS:
            raise unusable(place, f"this part is misplaced or lacks a field: {excerpt(part)}")
        if self._sees and (url := _image_url(part)) is not None:
            return self._mark + url + self._mark
        if is_unseen_image(kind, sees=self._sees):
            self._refusal = self._refusal or cannot_see(CannotSeeError(), place.partition("[")[0])
        self._refusal = self._refusal or unusable(place, unreadable(kind, sees=self._sees))
        return in_place_of(kind)

    def add(self, role: str, text: str) -> None:
        if self._refusal:
            self._refusals[len(self._messages)], self._refusal = self._refusal, None
        self._messages.append({"role": role, "content": [text]})

    def add_result(self, call_id: object, text: str) -> None:
        self._refusal = None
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
        """Return the messages, or refuse a part of the newest question that cannot be read."""
        question = question_index([message["role"] for message in self._messages])
        if question is not None and question in self._refusals:
            raise self._refusals[question]
        texts = ("content", "reasoning_content")
        return [
            {key: self._joined(value) if key in texts else value for key, value in message.items()}
            for message in self._messages
        ]

    def _joined(self, texts: list[str]) -> str | list[Any]:
        pieces = "".join(texts).split(self._mark)
        parts = [image_part(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
        return parts if pieces[1:] else pieces[0]

    def _reply(self) -> Json:
        """Return the open assistant message. Adjacent blocks join, as the cache saw one reply."""
        self._refusal = None
        if not self._messages or self._messages[-1]["role"] != "assistant":
            self.begin_reply()
        return self._messages[-1]


def _image_url(part: object) -> str | None:
    match part:
        case {"type": "image", "source": {"type": "base64", "data": str(data)}}:
            return f"data:;base64,{data}"
        case {"type": "image", "source": {"url": str(url)}}:
            return url
        case {"type": "input_image", "image_url": str(url)}:
            return url
    return None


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

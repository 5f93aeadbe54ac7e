"""Check OpenAI-style messages, and put them in the one shape that templates get."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...report import InputError, excerpt
from ...storage.json_text import require_plain, strict_loads
from .pictures import PICTURES, See, image_url_of
from .tools import is_tool_name

Message = Mapping[str, Any]
ChatItem = dict[str, Any]
"""A checked message or tool declaration, as the dictionary that a template gets."""

LOST_CALL = "lost_call"
"""A field of a result whose call was left out of the history. It holds the tool's name."""

MAX_CALLS = 1024  # pairing a message's calls with their results takes time in their square
_ROLE = re.compile(r"\w{1,32}")
_SAME_ROLES = {"developer": "system", "function": "tool"}
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}


class CannotSeeError(InputError):
    """The newest message has an image, and the model has no projector."""

    def __init__(self) -> None:
        super().__init__(
            "This model cannot see images.",
            "Leave the image out, or use a model that sees and has its projector (--mmproj).",
        )


class Prefill(NamedTuple):
    """The beginning of a reply, which the client has written and the model is to continue."""

    text: str
    is_thought: bool

    @property
    def field(self) -> str:
        """The field of the last message that holds the text."""
        return "reasoning_content" if self.is_thought else "content"


def read_messages(messages: Sequence[Message], see: See | None = None) -> list[dict[str, Any]]:
    """Check messages, and put them in the one shape that templates get.

    Content becomes text and arguments a mapping. Empty fields go, and unknown ones stay.

    With `see`, images are taken out of the content into the field PICTURES.
    """
    if not isinstance(messages, Sequence) or isinstance(messages, str):
        raise InputError(f"The messages must be a list, and are {excerpt(messages)}.")
    if not messages:
        raise InputError("There are no messages to reply to.")
    result = []
    for index, message in enumerate(messages):
        try:
            result.append(_read_message(message, see))
        except ValueError as error:
            raise InputError(f"messages[{index}] cannot be used: {error}.") from None
    return result


def call_of(id: object, name: str, arguments: object) -> dict[str, Any]:
    """Return a tool call in OpenAI's shape."""
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _read_message(given: Any, see: See | None) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise ValueError(f"it must have a role and a content, and is {excerpt(given)}")
    message = {key: value for key, value in given.items() if value is not None and key != PICTURES}
    require_plain(message)
    role = message.get("role")
    if not (isinstance(role, str) and _ROLE.fullmatch(role)):
        raise ValueError(f"its role must be a word such as user, and is {excerpt(role)}")
    if "content" not in message and role not in ("assistant", "tool"):
        raise ValueError("it has no content")
    message["role"] = _SAME_ROLES.get(role, role)
    message |= _content(message.get("content", ""), see if role != "assistant" else None)
    reasonings = [message.pop(field, None) for field in REASONING_FIELDS]
    if reasoning := next(filter(None, reasonings), None):
        if not isinstance(reasoning, str):
            raise ValueError(f"its reasoning must be text, and is {excerpt(reasoning)}")
        message["reasoning_content"] = reasoning
    if "tool_call_id" in message:
        message["tool_call_id"] = str(message["tool_call_id"])
    legacy_call = message.pop("function_call", None)
    if calls := message.pop("tool_calls", None) or (legacy_call and [legacy_call]):
        if role != "assistant" or not isinstance(calls, list | tuple):
            raise ValueError("tool_calls must be a list, in a message of the assistant's")
        if len(calls) > MAX_CALLS:
            raise ValueError(f"it has {len(calls):,} tool calls, and the limit is {MAX_CALLS:,}")
        message["tool_calls"] = [read_call(call) for call in calls]
    return message


def _content(content: Any, see: See | None) -> ChatItem:
    if isinstance(content, str):
        return {"content": content}
    if not isinstance(content, list | tuple):
        raise ValueError(f"its content must be text or a list of parts, and is {excerpt(content)}")
    texts, pictures = [], []
    for part in content:
        if see and (url := image_url_of(part)) is not None:
            pictures.append((sum(map(len, texts)), see(url)))
        else:
            texts.append(_part_text(part, sees=bool(see)))
    return {"content": "".join(texts), **({PICTURES: pictures} if pictures else {})}


def is_unseen_image(kind: str, *, sees: bool) -> bool:
    """True if a part of this type is an image, and the model cannot see."""
    return "image" in kind and not sees


def unreadable(kind: str, *, sees: bool) -> str:
    """Say why a part of this type cannot be given to the model."""
    cause = f"it has a part of type {excerpt(kind)}, and this model reads only text"
    return cause + " and images in base64" * sees


def _part_text(part: Any, *, sees: bool) -> str:
    if isinstance(part, str):
        return part
    kind = part.get("type") if isinstance(part, dict) else None
    if isinstance(kind, str) and kind not in TEXT_PARTS:
        if is_unseen_image(kind, sees=sees):
            raise CannotSeeError
        raise ValueError(unreadable(kind, sees=sees))
    text = part.get(TEXT_PARTS[kind]) if isinstance(kind, str) else None
    if not isinstance(text, str):
        raise ValueError(f"a part of its content needs a type and a text, and is {excerpt(part)}")
    return text


def read_call(call: Any) -> dict[str, Any]:
    """Check a tool call, and parse its arguments. Raises ValueError for a broken one."""
    function = call.get("function", call) if isinstance(call, dict) else None
    if not (isinstance(function, dict) and is_tool_name(function.get("name"))):
        raise ValueError(f"a tool call needs a function with a name, and is {excerpt(call)}")
    name, arguments = function["name"], function.get("arguments")
    if isinstance(arguments, str):
        try:
            arguments = strict_loads(arguments.strip() or "{}")
        except ValueError as error:
            raise ValueError(f"the arguments of its call to {name} are not JSON: {error}") from None
    elif arguments is None:
        arguments = {}
    if not isinstance(arguments, dict):
        raise ValueError(f"the arguments of its call to {name} must be a JSON object")
    identity = {"id": str(call["id"])} if call.get("id") else {}
    return {**identity, "type": "function", "function": {"name": name, "arguments": arguments}}

"""Convert a request's instructions and input items to OpenAI-style messages."""

from typing import Any

from ....report import excerpt
from ...errors import ApiError, unusable
from ..dialect import Json
from ..transcript import Transcript
from .tools import FREE_TEXT, SEARCH, ResponsesTools, flat_name

_TEXT_PARTS = ("input_text", "output_text", "text", "reasoning_text", "summary_text")
_NEED_FIELDS = (
    *("message", "function_call", "function_call_output", "custom_tool_call"),
    *("custom_tool_call_output", "tool_search_call", "tool_search_output", "additional_tools"),
)
# From a conversation that began on OpenAI's servers.
_HOSTED_ITEMS = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response"),
)


def read_history(
    instructions: str | None, items: str | list[Any], toolbox: ResponsesTools, *, sees: bool
) -> list[Json]:
    """Convert a request's instructions and input items to OpenAI-style messages."""
    if items == [] and not instructions:
        raise ApiError(400, "There is no input to reply to.", field="input")
    transcript = Transcript(sees=sees)
    if instructions:
        transcript.add("system", instructions)
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    for index, item in enumerate(items):
        if index and _is_answer(item) and _is_answer(items[index - 1]):
            transcript.begin_reply()
        _add_item(transcript, item, toolbox, f"input[{index}]")
    return transcript.messages()


def _is_answer(item: Any) -> bool:
    return isinstance(item, dict) and item.get("role") == "assistant"


def _add_item(transcript: Transcript, item: Any, toolbox: ResponsesTools, place: str) -> None:
    match item:
        case {"role": "assistant", "content": content}:
            transcript.add_answer(_text(transcript, content, place))
        case {"role": "user" | "system" | "developer" as role, "content": content}:
            transcript.add(role, _text(transcript, content, place))
        case {"type": "reasoning"}:
            if text := _text(transcript, item.get("content") or item.get("summary") or "", place):
                transcript.add_thought(text)
        case {"type": "function_call", "name": str(name), "arguments": str() | dict() as arguments}:
            name = flat_name(name, item.get("namespace"))
            transcript.add_call(item.get("call_id"), name, arguments)
        case {"type": "custom_tool_call", "name": str(name), "input": str(text)}:
            name = flat_name(name, item.get("namespace"))
            transcript.add_call(item.get("call_id"), name, {FREE_TEXT: text})
        case {"type": "function_call_output" | "custom_tool_call_output", "output": output}:
            transcript.add_result(item.get("call_id"), _text(transcript, output, place))
        case {"type": "tool_search_call" | "tool_search_output", "execution": "server"}:
            pass
        case {"type": "tool_search_call", "arguments": str() | dict() as arguments}:
            transcript.add_call(item.get("call_id"), SEARCH, arguments)
        case {"type": "tool_search_output", "tools": list(tools)}:
            transcript.add_result(item.get("call_id"), toolbox.introduce(tools, f"{place}.tools"))
        case {"type": "additional_tools", "tools": list(tools)}:
            toolbox.declare(tools, f"{place}.tools")
        case {"type": kind} if kind in _HOSTED_ITEMS:
            pass
        case {"type": "item_reference"}:
            raise unusable(place, "this server stores no items. Send the item itself")
        case {"type": str(kind)} if kind not in _NEED_FIELDS and kind.endswith("_call"):
            transcript.add_answer(transcript.note_for(item, place))
        case {"type": str(kind)} if kind not in _NEED_FIELDS:
            transcript.add("user", transcript.note_for(item, place))
        case _:
            raise unusable(place, f"this item is unknown or lacks a field: {excerpt(item)}")


def _text(transcript: Transcript, content: Any, place: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise unusable(place, f"content must be text or a list of parts, not {excerpt(content)}")
    return "".join(_part_text(transcript, part, place) for part in content)


def _part_text(transcript: Transcript, part: Any, place: str) -> str:
    match part:
        case {"type": kind, "text": str(text)} if kind in _TEXT_PARTS:
            return text
        case {"type": "refusal", "refusal": str(text)}:
            return text
    return transcript.note_for(part, place)

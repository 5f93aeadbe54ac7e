"""A reply's blocks as output items."""

import json
from typing import Any

from ....storage.json_text import to_json
from ..blocks import Block
from ..dialect import Json
from .tools import FREE_TEXT, Origin

_ID_PREFIXES = {"thought": "rs", "text": "msg", "call": "fc"}


def item_id(block: Block, response_key: str) -> str:
    return f"{_ID_PREFIXES[block.kind]}_{response_key}{block.index:04x}"


def item_fields(block: Block, origin: Origin) -> Json:
    """`origin` is that of the tool, if the block is a call."""
    parts = [content_part(block)] if block.pieces and block.kind != "call" else []
    match block.kind:
        case "thought":
            return {"type": "reasoning", "summary": [], "content": parts}
        case "text":
            return {"type": "message", "role": "assistant", "content": parts}
        case "call":
            return {**_call_fields(block, origin), "call_id": block.call_id}


def content_part(block: Block) -> Json:
    if block.kind == "thought":
        return {"type": "reasoning_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}


def _call_fields(block: Block, origin: Origin) -> Json:
    names = {"name": origin.name} | ({"namespace": origin.namespace} if origin.namespace else {})
    match origin.kind:
        case "function":
            return {"type": "function_call", **names, "arguments": block.text}
        case "custom":
            return {"type": "custom_tool_call", **names, "input": _free_text(_arguments(block))}
        case "tool_search":
            arguments = _arguments(block)
            return {"type": "tool_search_call", "execution": "client", "arguments": arguments}


def _arguments(block: Block) -> dict[str, Any]:
    return json.loads(block.text) if block.status == "completed" else {}


def _free_text(arguments: dict[str, Any]) -> str:
    """Anything but the one text is passed on as JSON, for the client to refuse."""
    text = arguments.get(FREE_TEXT)
    return text if isinstance(text, str) else to_json(arguments) if arguments else ""

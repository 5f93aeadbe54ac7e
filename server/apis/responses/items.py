"""Convert a reply's blocks to output items."""

import json
from typing import Any

from ....storage.json_text import to_json
from ..blocks import ReplyBlock
from ..dialect import Json
from .tools import FREE_TEXT, ToolOrigin

_ID_PREFIXES = {"thought": "rs", "text": "msg", "call": "fc"}


def item_id(block: ReplyBlock, response_key: str) -> str:
    """Return the id of a block's output item."""
    return f"{_ID_PREFIXES[block.kind]}_{response_key}{block.index:04x}"


def item_fields(block: ReplyBlock, origin: ToolOrigin) -> Json:
    """Write a block as an output item.

    `origin` describes the tool that is called, if the block is a call.
    """
    parts = [content_part(block)] if block.pieces and block.kind != "call" else []
    match block.kind:
        case "thought":
            return {"type": "reasoning", "summary": [], "content": parts}
        case "text":
            return {"type": "message", "role": "assistant", "content": parts}
        case "call":
            return {**_call_fields(block, origin), "call_id": block.call_id}


def content_part(block: ReplyBlock) -> Json:
    """Write a thought or a text as the one part of its item."""
    if block.kind == "thought":
        return {"type": "reasoning_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}


def _call_fields(block: ReplyBlock, origin: ToolOrigin) -> Json:
    names = {"name": origin.name} | ({"namespace": origin.namespace} if origin.namespace else {})
    match origin.kind:
        case "function":
            return {"type": "function_call", **names, "arguments": block.text}
        case "custom":
            return {"type": "custom_tool_call", **names, "input": _free_text(_arguments(block))}
        case "tool_search":
            arguments = _arguments(block)
            return {"type": "tool_search_call", "execution": "client", "arguments": arguments}


def _arguments(block: ReplyBlock) -> dict[str, Any]:
    return json.loads(block.text) if block.status == "completed" else {}


def _free_text(arguments: dict[str, Any]) -> str:
    """Return a custom tool's input. Other arguments go as JSON, for the client to refuse."""
    text = arguments.get(FREE_TEXT)
    return text if isinstance(text, str) else to_json(arguments) if arguments else ""

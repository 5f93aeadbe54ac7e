"""/v1/messages"""

import json
import secrets
from collections.abc import Iterator
from typing import Any

from ....chat import Reply
from ...errors import ApiError, unusable
from ..blocks import BlockExchange, ReplyBlock, blocks_of
from ..dialect import Json, Served, loops_field, named_frame
from .request import read_request
from .wire import error_document, usage_document

_SIGNATURE = "Z2xtdG9vbA=="  # Nothing checks it, but clients drop a thought that has none.
_DELTAS = {
    "thought": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}


def count_tokens(body: Any, served: Served) -> Json:
    """Count the tokens of the prompt that a Messages request would have."""
    asked = read_request(body, served)
    return {"input_tokens": len(served.planner.prompt_ids(asked.messages, asked.request))}


class MessageExchange(BlockExchange):
    """Anthropic's Messages."""

    def __init__(self, body: Any, served: Served) -> None:
        super().__init__()
        messages, request, self.fields, self.left_out = read_request(body, served)
        if messages and messages[-1].get("tool_calls"):
            raise unusable("messages", "the last one has a tool_use with no tool_result after it")
        self.turns = served.planner.plan(messages, request)
        self._empty = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": served.name,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": usage_document(self.turns[0].usage),
        }

    def document(self) -> Json:
        (reply,) = self.replies
        content = [_content(block) for block in blocks_of(reply)]
        return {**self._empty, "content": content, **_ending(reply), **self._summary(reply)}

    def opening(self) -> Iterator[str]:
        yield named_frame("message_start", message=self._empty)

    def opened(self, block: ReplyBlock) -> Iterator[str]:
        yield named_frame("content_block_start", index=block.index, content_block=_content(block))

    def grown(self, block: ReplyBlock, text: str) -> Iterator[str]:
        yield _delta_frame(block, *_DELTAS[block.kind], text)

    def closed(self, block: ReplyBlock) -> Iterator[str]:
        if block.kind == "thought":
            yield _delta_frame(block, "signature_delta", "signature", _SIGNATURE)
        yield named_frame("content_block_stop", index=block.index)

    def ended(self, reply: Reply) -> Iterator[str]:
        yield named_frame("message_delta", delta=_ending(reply), **self._summary(reply))
        yield named_frame("message_stop")

    def keep_alive(self) -> str:
        return named_frame("ping")

    def error_frame(self, error: ApiError) -> str:
        return named_frame("error", error=error_document(error)["error"])

    def _summary(self, reply: Reply) -> Json:
        return {"usage": usage_document(reply.usage), **loops_field(self.turns[0])}


def _content(block: ReplyBlock) -> Json:
    text = block.text
    match block.kind:
        case "thought":
            return {"type": "thinking", "thinking": text, "signature": text and _SIGNATURE}
        case "text":
            return {"type": "text", "text": text}
        case "call":
            arguments = json.loads(text or "{}")
            return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": arguments}


def _delta_frame(block: ReplyBlock, kind: str, field: str, text: str) -> str:
    return named_frame("content_block_delta", index=block.index, delta={"type": kind, field: text})


def _ending(reply: Reply) -> Json:
    match reply.finish_reason:
        case "tool_calls":
            return {"stop_reason": "tool_use", "stop_sequence": None}
        case "length":
            reason = "model_context_window_exceeded" if reply.context_full else "max_tokens"
        case "stop":
            reason = "end_turn" if reply.stop_string is None else "stop_sequence"
    return {"stop_reason": reason, "stop_sequence": reply.stop_string}

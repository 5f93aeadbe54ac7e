"""/v1/responses"""

import secrets
import time
from collections.abc import Iterator
from itertools import count
from typing import Any

from ....chat import Reply, Usage
from ...errors import ApiError
from ..blocks import BlockExchange, ReplyBlock, blocks_of
from ..dialect import Json, Served, loops_field, named_frame
from ..fields import first_given
from ..openai.wire import error_document
from .items import content_part, item_fields, item_id
from .request import read_request

# What a response repeats from its request, each with its default.
_ECHOED: Json = {
    **dict.fromkeys(["instructions", "max_output_tokens", "reasoning", "temperature", "top_p"]),
    "metadata": {},
    "parallel_tool_calls": True,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
}


def count_tokens(body: Any, served: Served) -> Json:
    """Count the tokens of the prompt that a Responses request would have."""
    asked = read_request(body, served)
    ids = served.planner.prompt_ids(asked.messages, asked.request)
    return {"object": "response.input_tokens", "input_tokens": len(ids)}


class ResponseExchange(BlockExchange):
    """OpenAI's Responses."""

    def __init__(self, body: Any, served: Served) -> None:
        super().__init__()
        messages, request, self.fields, self._toolbox = read_request(body, served)
        self.turns = served.planner.plan(messages, request)
        self.left_out = self._toolbox.left_out
        self._key, self._sequence = secrets.token_hex(12), count()
        self._fields = {
            "id": f"resp_{self._key}",
            "object": "response",
            "created_at": int(time.time()),
            "model": served.name,
            **dict.fromkeys(["error", "incomplete_details", "previous_response_id", "usage"]),
            **{name: first_given(body.get(name), usual) for name, usual in _ECHOED.items()},
            "store": False,
            "truncation": "disabled",
        }

    def document(self) -> Json:
        (reply,) = self.replies
        return self._finished(reply, blocks_of(reply))

    def opening(self) -> Iterator[str]:
        yield self._frame("created", response=self._response("in_progress", []))
        yield self.keep_alive()

    def opened(self, block: ReplyBlock) -> Iterator[str]:
        yield self._frame("output_item.added", output_index=block.index, item=self._item(block))
        if block.kind != "call":
            yield self._block_frame("content_part.added", block, part=content_part(block))

    def grown(self, block: ReplyBlock, text: str) -> Iterator[str]:
        if block.kind != "call":
            yield self._text_frame("delta", block, delta=text)
        elif self._toolbox.origin(block.name).kind == "function":
            yield self._block_frame("function_call_arguments.delta", block, delta=text)

    def closed(self, block: ReplyBlock) -> Iterator[str]:
        item = self._item(block)
        if block.kind != "call":
            yield self._text_frame("done", block, text=block.text)
            yield self._block_frame("content_part.done", block, part=content_part(block))
        elif item["type"] == "function_call":
            done = {"name": item["name"], "arguments": item["arguments"]}
            yield self._block_frame("function_call_arguments.done", block, **done)
        elif item["type"] == "custom_tool_call":  # its text is known only once its JSON is whole
            yield self._block_frame("custom_tool_call_input.delta", block, delta=item["input"])
            yield self._block_frame("custom_tool_call_input.done", block, input=item["input"])
        yield self._frame("output_item.done", output_index=block.index, item=item)

    def ended(self, reply: Reply) -> Iterator[str]:
        response = self._finished(reply, self.blocks)
        yield self._frame(response["status"], response=response)

    def keep_alive(self) -> str:
        """Return a real event, because an SSE comment does not reset Codex's timer."""
        return self._frame("in_progress", response=self._response("in_progress", self.blocks))

    def error_frame(self, error: ApiError) -> str:
        """Return two frames: OpenAI's client raises on the first, and Codex reads the second."""
        code = "server_error" if error.status >= 500 else "invalid_prompt"
        cause = {"code": code, "message": str(error)}
        number, details = next(self._sequence), error_document(error)
        first = named_frame("error", sequence_number=number, **cause, param=error.field, **details)
        failed = self._response("failed", self.blocks) | {"error": cause}
        return first + self._frame("failed", response=failed)

    def _finished(self, reply: Reply, blocks: list[ReplyBlock]) -> Json:
        if reply.finish_reason == "length":
            status, ending = "incomplete", {"incomplete_details": {"reason": "max_output_tokens"}}
        else:
            status, ending = "completed", {"completed_at": int(time.time())}
        summary = {"usage": _usage_document(reply.usage), **loops_field(self.turns[0])}
        return {**self._response(status, blocks), **ending, **summary}

    def _response(self, status: str, blocks: list[ReplyBlock]) -> Json:
        return {**self._fields, "status": status, "output": list(map(self._item, blocks))}

    def _item(self, block: ReplyBlock) -> Json:
        fields = item_fields(block, self._toolbox.origin(block.name))
        return {"id": item_id(block, self._key), **fields, "status": block.status}

    def _text_frame(self, step: str, block: ReplyBlock, **fields: Any) -> str:
        if block.kind == "thought":
            return self._block_frame(f"reasoning_text.{step}", block, **fields)
        return self._block_frame(f"output_text.{step}", block, **fields, logprobs=[])

    def _block_frame(self, kind: str, block: ReplyBlock, **fields: Any) -> str:
        place = {"item_id": item_id(block, self._key), "output_index": block.index}
        within = {} if block.kind == "call" else {"content_index": 0}
        return self._frame(kind, **place, **within, **fields)

    def _frame(self, kind: str, **fields: Any) -> str:
        return named_frame(f"response.{kind}", sequence_number=next(self._sequence), **fields)


def _usage_document(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }

"""/v1/chat/completions"""

from collections.abc import Iterator
from typing import Any

from ....chat import CallArguments, CallStart, Content, Reasoning, Reply
from ....chat.events import Event
from ....markup.messages import call_of
from ..dialect import Json, Served
from ..fields import ChatFields
from .wire import CompletionFrames, Envelope


class _ChatCompletionFields(ChatFields):
    """The body of a chat completion request."""

    messages: list[Any]


class ChatExchange(CompletionFrames):
    """A chat completion request and its response."""

    def __init__(self, body: Any, served: Served) -> None:
        self.fields = fields = _ChatCompletionFields.model_validate(body)
        self.turn = served.planner.plan(fields.messages, fields.request(served.defaults))
        kind = "chat.completion.chunk" if self.streams else "chat.completion"
        self._envelope = Envelope("chatcmpl", served.name, kind, streams_usage=fields.streams_usage)

    def document(self, reply: Reply) -> Json:
        choice = {"message": reply.message, "finish_reason": reply.finish_reason}
        return self._envelope.whole(choice, reply.usage)

    def opening(self) -> Iterator[str]:
        yield self._envelope.chunk({"delta": {"role": "assistant"}})

    def frames(self, event: Event) -> Iterator[str]:
        if isinstance(event, Reply):
            is_empty = not (event.content or event.tool_calls)
            choice = {"delta": {"content": ""} if is_empty else {}}
            choice |= {"finish_reason": event.finish_reason}
            yield from self._envelope.last_chunks(choice, event.usage)
        elif delta := _delta(event):
            yield self._envelope.chunk({"delta": delta})


def _delta(event: Event) -> Json | None:
    match event:
        case Content(text):
            return {"content": text}
        case Reasoning(text):
            return {"reasoning_content": text}
        case CallStart(index, id, name):
            return {"tool_calls": [{"index": index, **call_of(id, name, "")}]}
        case CallArguments(index, text):
            return {"tool_calls": [{"index": index, "function": {"arguments": text}}]}
        case _:
            return None

"""/v1/completions"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import StrictInt, field_validator

from ....chat import Content, Reply
from ....chat.events import Event
from ...errors import ApiError
from ..dialect import Json, Served
from ..fields import CommonFields
from .wire import CompletionFrames, Envelope

_DEFAULT_TOKENS = 16  # OpenAI's


class _CompletionFields(CommonFields):
    """The body of a text completion request."""

    prompt: str | list[StrictInt]

    @field_validator("prompt", mode="before")
    @classmethod
    def _only_one(cls, prompt: Any) -> Any:
        if not (isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list)):
            return prompt
        if len(prompt) > 1:
            raise ApiError(400, "Send each prompt in a request of its own.", field="prompt")
        return prompt[0]


class CompletionExchange(CompletionFrames):
    """A text completion request and its response."""

    def __init__(self, body: Any, served: Served) -> None:
        self.fields = fields = _CompletionFields.model_validate(body)
        request = fields.request(replace(served.defaults, max_tokens=_DEFAULT_TOKENS))
        self.turn = served.planner.plan_continuation(fields.prompt, request)
        self._envelope = Envelope(
            "cmpl", served.name, "text_completion", streams_usage=fields.streams_usage
        )

    def document(self, reply: Reply) -> Json:
        choice = {"text": reply.content, "finish_reason": reply.finish_reason}
        return self._envelope.whole(choice, reply.usage)

    def frames(self, event: Event) -> Iterator[str]:
        if isinstance(event, Content):
            yield self._envelope.chunk({"text": event.text})
        elif isinstance(event, Reply):
            choice = {"text": "", "finish_reason": event.finish_reason}
            yield from self._envelope.last_chunks(choice, event.usage)

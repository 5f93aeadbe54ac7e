"""/v1/chat/completions"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import Field

from ....chat import CallArguments, CallStart, Content, Reasoning, Reply
from ....chat.events import Event
from ....chat.request import Request
from ....engine.scores import Score
from ....markup.messages.reading import call_of
from ...errors import unusable
from ..dialect import Json, Served, loops_field
from ..fields import ChatFields
from .choices import MAX_ALTERNATIVES, ChoiceFields
from .logprobs import chat_logprobs
from .wire import ChoiceExchange


class ChatCompletionFields(ChatFields, ChoiceFields):
    """The body of /v1/chat/completions and of /apply-template.

    The reply has `reasoning_content` and `tool_calls`, and llama-server's `timings`. Its usage has
    `cached_tokens` and `reasoning_tokens`, and does not count the stop token.
    """

    messages: list[Any]
    """An image is an `image_url` part, with a data URL or bare base64."""
    logprobs: bool | None = None
    """The model's own, before any bias, penalty or schema. They cover the thought and markup."""
    top_logprobs: int | None = Field(None, ge=0, le=MAX_ALTERNATIVES)
    continue_final_message: bool | None = None
    """Continue the last message, which is the assistant's."""
    add_generation_prompt: bool | None = None

    def request(self, defaults: Request) -> Request:
        if self.add_generation_prompt is False and not self.continue_final_message:
            raise unusable("add_generation_prompt", "false needs continue_final_message")
        if self.top_logprobs and not self.logprobs:
            raise unusable("top_logprobs", "it needs logprobs to be true")
        return replace(
            super().request(defaults),
            continues=bool(self.continue_final_message),
            alternatives=self.top_logprobs or 0 if self.logprobs else None,
        )


class ChatExchange(ChoiceExchange):
    """OpenAI's chat completions."""

    def __init__(self, body: Any, served: Served) -> None:
        self.fields = fields = ChatCompletionFields.model_validate(body)
        tokenizer = served.planner.tokenizer
        request = replace(fields.request(served.defaults), logit_bias=fields.biases(tokenizer))
        self.turns = served.planner.plan(fields.messages, request, fields.n or 1)
        super().__init__("chatcmpl", "chat.completion" + ".chunk" * self.streams, served.name)
        self._piece, self._is_scored = tokenizer.piece, fields.logprobs
        self._unsent: list[list[Score]] = [[] for _ in self.turns]

    def document(self) -> Json:
        return self.whole(
            {"message": reply.message, "finish_reason": reply.finish_reason}
            | loops_field(turn)
            | self._logprobs(turn.generation.scores[: reply.usage.completion_tokens])
            for turn, reply in zip(self.turns, self.replies, strict=True)
        )

    def opening(self) -> Iterator[str]:
        return (self.chunk(n, {"delta": {"role": "assistant"}}) for n in range(len(self.turns)))

    def frames(self, event: Event | Score, choice: int) -> Iterator[str]:
        if isinstance(event, Score):
            self._unsent[choice].append(event)
        elif isinstance(event, Reply):
            delta = {} if event.content or event.tool_calls else {"content": ""}
            ending = {"finish_reason": event.finish_reason, **loops_field(self.turns[choice])}
            yield self._with_scores(choice, {"delta": delta, **ending})
        elif delta := _delta(event):
            yield self._with_scores(choice, {"delta": delta})

    def _with_scores(self, choice: int, fields: Json) -> str:
        scores, self._unsent[choice] = self._unsent[choice], []
        return self.chunk(choice, fields | self._logprobs(scores) if scores else fields)

    def _logprobs(self, scores: list[Score]) -> Json:
        return {"logprobs": chat_logprobs(scores, self._piece)} if self._is_scored else {}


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

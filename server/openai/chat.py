"""/v1/chat/completions"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel, Field

from ...chat import CallArguments, CallStart, Content, Reasoning, Reply, Thinking
from ...chat.events import Event
from ...chat.request import Request
from ..dialect import Json, Served
from .fields import CommonFields, first_given
from .wire import Envelope


class _ThinkingSwitch(BaseModel):
    """As in GLM's hosted API."""

    type: Literal["enabled", "disabled", "adaptive"] | None = None
    budget_tokens: int | None = None
    clear_thinking: bool | None = None


class _ReasoningOptions(BaseModel):
    """As in OpenRouter's API."""

    enabled: bool | None = None
    effort: str | None = None
    max_tokens: int | None = None


class _ChatFields(CommonFields):
    messages: list[Any]
    tools: list[Any] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    enable_thinking: bool | None = None
    reasoning_effort: str | None = None
    thinking_budget_tokens: int | None = Field(None, ge=-1)
    reasoning_budget_tokens: int | None = Field(None, ge=-1)
    reasoning_budget_message: str | None = None
    thinking: _ThinkingSwitch | None = None
    reasoning: _ReasoningOptions | None = None

    def request(self, defaults: Request) -> Request:
        return replace(
            super().request(defaults),
            tools=self.tools or (),
            tool_choice=self.tool_choice or "auto",
            parallel_tool_calls=self.parallel_tool_calls,
            thinking=self._thinking(defaults.thinking),
            template_arguments={**defaults.template_arguments, **(self.chat_template_kwargs or {})},
        )

    def _thinking(self, default: Thinking) -> Thinking:
        switch, options = self.thinking or _ThinkingSwitch(), self.reasoning or _ReasoningOptions()
        arguments = self.chat_template_kwargs or {}
        enabled = first_given(
            arguments.get("enable_thinking"),
            self.enable_thinking,
            options.enabled,
            switch.type and switch.type != "disabled",
        )
        effort = first_given(self.reasoning_effort, options.effort)
        budgets = (self.thinking_budget_tokens, self.reasoning_budget_tokens)
        budget = first_given(*budgets, switch.budget_tokens, options.max_tokens)
        if default.is_off and (enabled or effort or budget):  # the request asks for more
            default = Thinking(wrap_up=default.wrap_up, preserve=default.preserve)
        budget = first_given(budget, default.budget)
        clears = first_given(switch.clear_thinking, arguments.get("clear_thinking"))
        return Thinking(
            enabled=first_given(enabled, default.enabled),
            effort=first_given(effort, default.effort),
            budget=None if budget == -1 else budget,
            wrap_up=first_given(self.reasoning_budget_message, default.wrap_up),
            preserve=default.preserve if clears is None else not clears,
        )


class ChatExchange:
    def __init__(self, body: Any, served: Served) -> None:
        fields = _ChatFields.model_validate(body)
        self.streams = bool(fields.stream)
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
            function = {"name": name, "arguments": ""}
            call = {"index": index, "id": id, "type": "function", "function": function}
            return {"tool_calls": [call]}
        case CallArguments(index, text):
            return {"tool_calls": [{"index": index, "function": {"arguments": text}}]}
        case _:
            return None

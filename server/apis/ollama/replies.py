"""/api/chat and /api/generate"""

import json
import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ....chat import Content, Reasoning, Reply, ToolCall
from ....chat.events import Event
from ....chat.infill import Gap
from ....chat.request import Request
from ....engine.scores import Score
from ...errors import ApiError
from ..dialect import Exchange, Json, Served, loops_field
from ..openai.logprobs import chat_logprobs
from .request import GenerateFields, OllamaChatFields, OllamaFields, read_history
from .wire import error_document, nanoseconds, timestamp


class OllamaExchange(Exchange):
    """What both routes share. A stream is one JSON object a line, and a call comes whole."""

    media_type = "application/x-ndjson"

    def __init__(self, given: OllamaFields, served: Served) -> None:
        self.fields = given.as_chat()
        self.request: Request = replace(
            self.fields.request(served.defaults),
            alternatives=given.top_logprobs or 0 if given.logprobs else None,
        )
        self._model, self._piece = given.model or served.name, served.planner.tokenizer.piece
        self._begun, self._calls = time.monotonic(), 0
        self._unsent: list[Score] = []

    @staticmethod
    @abstractmethod
    def only_loads(body: Json) -> bool:
        """True if a body asks for no reply, which is how a client loads or unloads a model."""

    @staticmethod
    @abstractmethod
    def said(content: str = "", thinking: str = "", calls: Sequence[Json] = ()) -> Json:
        """Return the fields that hold a reply, or a piece of one."""

    @classmethod
    def load_document(cls, model: str, *, is_unloaded: bool) -> Json:
        """Return the answer to a body that `only_loads`."""
        reason = "unload" if is_unloaded else "load"
        return {**_envelope(model), **cls.said(), "done": True, "done_reason": reason}

    def document(self) -> Json:
        (reply,) = self.replies
        self._unsent = self.turns[0].generation.scores[: reply.usage.completion_tokens]
        calls = list(map(self._call, reply.tool_calls))
        return self._part(self.said(reply.content, reply.reasoning_content, calls), reply)

    def frames(self, event: Event | Score, choice: int) -> Iterator[str]:
        match event:
            case Score():
                self._unsent.append(event)
            case Content(text):
                yield _line(self._part(self.said(content=text)))
            case Reasoning(text):
                yield _line(self._part(self.said(thinking=text)))
            case ToolCall():
                yield _line(self._part(self.said(calls=[self._call(event)])))
            case Reply():
                yield _line(self._part(self.said(), event))

    def keep_alive(self) -> str:
        return _line(self._part(self.said()))  # clients parse every line, even an empty one

    def error_frame(self, error: ApiError) -> str:
        return _line(error_document(error))

    def _call(self, call: ToolCall) -> Json:
        function = {
            "index": self._calls,
            "name": call.name,
            "arguments": json.loads(call.arguments),
        }
        self._calls += 1
        return {"id": call.id, "function": function}

    def _part(self, said: Json, reply: Reply | None = None) -> Json:
        part = {**_envelope(self._model), **said, "done": reply is not None}
        if self._unsent:
            part["logprobs"], self._unsent = chat_logprobs(self._unsent, self._piece)["content"], []
        if reply is None:
            return part
        (turn,) = self.turns
        return part | {
            "done_reason": "length" if reply.finish_reason == "length" else "stop",
            "total_duration": nanoseconds(time.monotonic() - self._begun),
            "load_duration": 0,
            "prompt_eval_count": reply.usage.prompt_tokens,
            "prompt_eval_duration": nanoseconds(turn.generation.prompt_seconds),
            "eval_count": reply.usage.completion_tokens,
            "eval_duration": max(nanoseconds(turn.generation.reply_seconds), 1),  # it is divided by
            **loops_field(turn),
        }


class OllamaChatExchange(OllamaExchange):
    """Ollama's chat."""

    def __init__(self, body: Any, served: Served) -> None:
        super().__init__(given := OllamaChatFields.model_validate(body), served)
        messages = list(read_history(given.messages))
        last = messages[-1]
        continues = last.get("role") == "assistant" and not last.get("tool_calls")
        self.turns = served.planner.plan(messages, replace(self.request, continues=continues))

    @staticmethod
    def only_loads(body: Json) -> bool:
        return not body.get("messages")

    @staticmethod
    def said(content: str = "", thinking: str = "", calls: Sequence[Json] = ()) -> Json:
        more = {name: v for name, v in {"thinking": thinking, "tool_calls": calls}.items() if v}
        return {"message": {"role": "assistant", "content": content, **more}}


class GenerateExchange(OllamaExchange):
    """Ollama's reply to one prompt."""

    def __init__(self, body: Any, served: Served) -> None:
        super().__init__(given := GenerateFields.model_validate(body), served)
        given.require_supported()
        planner = served.planner
        if given.suffix:
            gap = Gap(prefix=given.prompt, suffix=given.suffix)
            self.turns, _ = planner.plan_infill(gap, self.request)
        elif given.raw:  # the client has applied the template, so its markup is meant as tokens
            self.turns = planner.plan_continuation(given.prompt, self.request, parse_special=True)
        else:
            request = replace(self.request, tools=())
            self.turns = planner.plan(list(read_history(given.messages)), request)

    @staticmethod
    def only_loads(body: Json) -> bool:
        return not any(map(body.get, ("prompt", "suffix", "images")))

    @staticmethod
    def said(content: str = "", thinking: str = "", calls: Sequence[Json] = ()) -> Json:
        return {"response": content, **({"thinking": thinking} if thinking else {})}


def _envelope(model: str) -> Json:
    return {"model": model, "created_at": timestamp(time.time())}


def _line(document: Json) -> str:
    return json.dumps(document, separators=(",", ":")) + "\n"

"""/infill, as llama-server has it for editors' plug-ins."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

from pydantic import BaseModel, Field

from ...chat import Content, Reply
from ...chat.events import Event
from ...chat.infill import Gap, Snippet
from ...engine.scores import Score
from ..errors import ApiError
from .dialect import Exchange, Json, Served, frame
from .fields import CommonFields
from .openai.wire import KEEP_ALIVE_FRAME, error_document, timings_of

_MAX_SNIPPETS = 1024


class _Extra(BaseModel):
    """One item of `input_extra`."""

    text: str
    filename: str = "tmp"


class _InfillFields(CommonFields):
    """The body of /infill, as in llama-server.

    The response's `truncated` says whether code far from the cursor was left out.
    """

    input_prefix: str
    """The code before the cursor's line."""
    input_suffix: str
    """The code after the cursor."""
    input_extra: list[_Extra] = Field([], max_length=_MAX_SNIPPETS)
    """Other code, as a list of `filename` and `text`."""
    prompt: str = ""
    """The start of the cursor's line."""
    filename: str = Field("", max_length=4096)
    language: str = Field("", max_length=100)
    """Such as `Python`. It and `filename` are ours, for CodeGeeX4's prompt."""
    n_indent: int = 0
    """End at a line that is indented by less."""
    t_max_predict_ms: float = 0
    """End with the first line that is finished after this time."""
    response_fields: tuple[str, ...] = ()


class InfillExchange(Exchange):
    """Fill in the middle, for an editor."""

    def __init__(self, body: Any, served: Served) -> None:
        self.fields = fields = _InfillFields.model_validate(body)
        gap = Gap(
            prefix=fields.input_prefix,
            suffix=fields.input_suffix,
            line=fields.prompt,
            snippets=[Snippet(each.filename, each.text) for each in fields.input_extra],
            filename=fields.filename,
            language=fields.language,
        )
        request = replace(
            fields.request(served.defaults),
            least_indent=max(fields.n_indent, 0),
            line_seconds=fields.t_max_predict_ms / 1000 if fields.t_max_predict_ms > 0 else None,
        )
        self.turns, self._is_truncated = served.planner.plan_infill(gap, request)
        self._model, self._wanted = served.name, fields.response_fields
        self._prompt = served.planner.tokenizer.spell(self.turns[0].prompt.ids)

    def document(self) -> Json:
        (reply,) = self.replies
        return self._last(reply.content, reply)

    def frames(self, event: Event | Score, choice: int) -> Iterator[str]:
        if isinstance(event, Content):
            yield frame({"index": 0, "content": event.text, "stop": False})
        elif isinstance(event, Reply):
            yield frame(self._last("", event))

    def keep_alive(self) -> str:
        return KEEP_ALIVE_FRAME

    def error_frame(self, error: ApiError) -> str:
        return frame(error_document(error))

    def _last(self, content: str, reply: Reply) -> Json:
        usage, is_ended = reply.usage, reply.stop_token is not None
        whole = {
            "index": 0,
            "content": content,
            "stop": True,
            "model": self._model,
            "prompt": self._prompt,
            "tokens_predicted": usage.completion_tokens,
            "tokens_evaluated": usage.prompt_tokens,
            "tokens_cached": usage.prompt_tokens + usage.completion_tokens,
            "truncated": self._is_truncated,
            "stop_type": "word" if reply.stop_string else "eos" if is_ended else "limit",
            "stopping_word": reply.stop_string or "",
            "timings": timings_of(self.turns),
        }
        chosen = {path: reduce(_inside, path.split("/"), whole) for path in self._wanted}
        return {path: value for path, value in chosen.items() if value is not None} or whole


def _inside(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None

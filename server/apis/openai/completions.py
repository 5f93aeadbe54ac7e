"""/v1/completions"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import Field, StrictInt, field_validator

from ....chat import Content, Reply
from ....chat.events import Event
from ....chat.infill import Gap
from ....chat.planner import Planner
from ....chat.request import Request
from ....chat.turn import Turn
from ....engine.scores import Score
from ....engine.tokenizer import Tokenizer
from ...errors import unusable
from ..dialect import Json, Served
from ..fields import first_given
from .choices import MAX_ALTERNATIVES, MAX_CHOICES, ChoiceFields
from .logprobs import TextLogprobs
from .wire import ChoiceExchange

_DEFAULT_TOKENS = 16  # OpenAI's


def as_several(prompt: Any) -> Any:
    """Put one text, or one list of ids, in a list of its own."""
    is_several = isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list)
    return prompt if is_several else [prompt]


class _CompletionFields(ChoiceFields):
    """The body of /v1/completions. `max_tokens` defaults to `-n`, or else to 16."""

    prompt: list[str | list[StrictInt]]
    """A text, token ids, or a list of either. A text gets GLM's `[gMASK]<sop>` or the BOS."""
    suffix: str | None = None
    """The text after the gap, for a model that fills in the middle."""
    echo: bool | None = None
    """With `logprobs`, the whole prompt is computed again, since the cache holds no scores."""
    logprobs: int | None = Field(None, ge=0, le=MAX_ALTERNATIVES)

    _as_several = field_validator("prompt", mode="before")(as_several)

    @field_validator("logprobs", mode="before")
    @classmethod
    def _false_is_none(cls, logprobs: Any) -> Any:
        return None if logprobs is False else logprobs


class _Choice:
    """Writes one completion in parts. The first begins with the prompt, if that is echoed."""

    def __init__(
        self, turn: Turn, prompt: str | list[int], fields: _CompletionFields, tokenizer: Tokenizer
    ) -> None:
        self._turn, self._is_scored = turn, fields.logprobs is not None
        text = prompt if isinstance(prompt, str) else tokenizer.spell(prompt)
        self._echo = text if fields.echo else None
        self._logprobs = TextLogprobs(tokenizer.piece, 0 if fields.echo else len(text))
        self.known_scores = 0
        self._sent_scores = 0

    def part(self, text: str) -> Json:
        generation, prompt = self._turn.generation, self._turn.prompt
        scores: list[Score | int] = [*generation.scores[self._sent_scores : self.known_scores]]
        self._sent_scores = self.known_scores
        if self._echo is not None:
            echoed = [prompt.ids[0], *(generation.prompt_scores or ())][prompt.prefix_length :]
            text, scores, self._echo = self._echo + text, echoed + scores, None
        return {"text": text, "logprobs": self._logprobs.part(scores) if self._is_scored else None}

    def last_part(self, text: str, reply: Reply) -> Json:
        """The stop token is scored too: harnesses ask for one token, and drop the last score."""
        self.known_scores = len(self._turn.generation.scores)
        return {**self.part(text), "finish_reason": reply.finish_reason}


class CompletionExchange(ChoiceExchange):
    """OpenAI's text completions."""

    def __init__(self, body: Any, served: Served) -> None:
        self.fields = fields = _CompletionFields.model_validate(body)
        planner, count = served.planner, fields.n or 1
        limit = first_given(served.defaults.max_tokens, _DEFAULT_TOKENS)
        if count * len(fields.prompt) > MAX_CHOICES:
            raise unusable("prompt", f"the prompts times n are over the limit of {MAX_CHOICES}")
        request = replace(
            fields.request(replace(served.defaults, max_tokens=limit)),
            logit_bias=fields.biases(planner.tokenizer),
            alternatives=fields.logprobs,
            scores_prompt=bool(fields.echo) and fields.logprobs is not None,
        )
        planned = [(t, p) for p in fields.prompt for t in _turns(p, fields, planner, request)]
        self.turns = [turn for turn, _ in planned]
        self._choices = [_Choice(*pair, fields, planner.tokenizer) for pair in planned]
        super().__init__("cmpl", "text_completion", served.name, len(fields.prompt))

    def document(self) -> Json:
        pairs = zip(self._choices, self.replies, strict=True)
        return self.whole(choice.last_part(reply.content, reply) for choice, reply in pairs)

    def frames(self, event: Event | Score, choice: int) -> Iterator[str]:
        writer = self._choices[choice]
        if isinstance(event, Score):
            writer.known_scores += 1
        elif isinstance(event, Content):
            yield self.chunk(choice, writer.part(event.text))
        elif isinstance(event, Reply):
            yield self.chunk(choice, writer.last_part("", event))


def _turns(
    prompt: str | list[int], fields: _CompletionFields, planner: Planner, request: Request
) -> list[Turn]:
    """An empty suffix is the end of a file, unless the model cannot fill in the middle."""
    if fields.suffix is None or not (fields.suffix or planner.setup.infill):
        return planner.plan_continuation(prompt, request, fields.n or 1)
    if fields.echo or not isinstance(prompt, str):
        raise unusable("suffix", "it needs a prompt that is text, and no echo")
    return planner.plan_infill(Gap(prefix=prompt, suffix=fields.suffix), request, fields.n or 1)[0]

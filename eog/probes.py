"""Learn what a template puts around an assistant's text, by rendering short conversations."""

from collections.abc import Sequence

from ..markup.messages.reading import Message
from ..markup.templates.template import Template, TemplateError

_THOUGHT, _ANSWER, _NEXT_QUESTION = "ProbeThought", "ProbeAnswer", "ProbeNextQuestion"
_QUESTION = {"role": "user", "content": "ProbeQuestion"}
_REPLY = {"role": "assistant", "content": _ANSWER}
_THOUGHTFUL_REPLY = {**_REPLY, "reasoning_content": _THOUGHT}


def turn_enders(template: Template) -> list[int]:
    """The control tokens that follow an assistant's text, at the end and before a user's turn."""
    before_user = [_QUESTION, _REPLY, {"role": "user", "content": _NEXT_QUESTION}]
    enders = _tokens_between(template, before_user, _ANSWER, _NEXT_QUESTION)[:1]
    try:
        return _tokens_between(template, [_QUESTION, _REPLY], _ANSWER, None)[:1] + enders
    except TemplateError:  # some templates insist that the user speaks last
        return enders


def inside_turn(template: Template) -> set[int]:
    """The control tokens after which the same turn goes on."""
    control = template.control
    # GLM writes its marker between parallel calls. Harmony ends each channel with <|end|>,
    # also when its template has been edited to leave the thought out.
    names = ["<|assistant|>", *(["<|end|>"] if "<|channel|>" in control else [])]
    inside = {control[name] for name in names if name in control}
    try:
        thoughtful = [_QUESTION, _THOUGHTFUL_REPLY]
        return inside.union(_tokens_between(template, thoughtful, _THOUGHT, _ANSWER))
    except TemplateError:
        return inside


def _tokens_between(
    template: Template, messages: Sequence[Message], start: str, end: str | None
) -> list[int]:
    tokens, started = [], False
    for segment in template.segments(messages, add_generation_prompt=False):
        if isinstance(segment, int):
            tokens += [segment] if started else []
            continue
        started = started or start in segment
        if started and end and end in segment:
            return tokens
    return [] if end else tokens

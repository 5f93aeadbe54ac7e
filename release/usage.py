"""What a downloader needs to know to use a model: its prompt, its sampling and what it can do."""

from contextlib import suppress
from dataclasses import dataclass

from gguf import Keys

from ..convert.read.general import stated_sampling
from ..eog.review import explain_stops
from ..markup.derive import choose_format
from ..markup.templates.abilities import Abilities
from ..markup.templates.template import Template, TemplateError
from ..model.model_file import ModelFile
from ..report import Quiet

_SYSTEM = {"role": "system", "content": "{system prompt}"}
_USER = {"role": "user", "content": "{prompt}"}


@dataclass(frozen=True)
class ModelUsage:
    """How a model is used. It is the same for all of a release's files."""

    context: int | None
    """The tokens that it was trained to hold."""
    sampling: dict[str, float]
    prompt_format: str | None = None
    """None if it has no chat template."""
    thinks: bool = False
    can_skip_thinking: bool = False
    takes_tools: bool = False
    """True if its template has a place for tools, or it has a syntax of its own for calls."""


def usage_of(model: ModelFile) -> ModelUsage:
    """Read a model's settings, and render its template."""
    context, sampling = model.integer(Keys.LLM.CONTEXT_LENGTH), stated_sampling({**model.metadata})
    if (template := model.template) is None:
        return ModelUsage(context, sampling)
    stops = [stop.text for stop in explain_stops(model.header, model.vocab, template, Quiet())]
    format = choose_format(template, model.vocab.added, stops).format
    thinks = bool(format.thought or format.channels)
    on, off = (_prompt(template, enable_thinking=each) for each in (True, False))
    has_syntax = bool(format.calls or format.channels) and not format.is_generic
    takes_tools = has_syntax or Abilities(template).tool_place is not None
    prompt = _prompt(template)
    return ModelUsage(context, sampling, prompt, thinks, thinks and on != off, takes_tools)


def _prompt(template: Template, **arguments: bool) -> str:
    with suppress(TemplateError):  # the gate judges the template, and this only shows it
        messages = [_SYSTEM, _USER] if Abilities(template).system else [_USER]
        return template.text(messages, arguments=arguments)
    return ""

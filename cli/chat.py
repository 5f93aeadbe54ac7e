"""glmtool chat"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ..audit.workers import start_workers
from ..options.checks import negative_is_none
from ..options.declare import Flag
from ..options.running import ChatOptions, DeviceOptions
from ..options.sampling import Sampling
from ..options.thinking import Thinking
from ..report import OptionError
from .models import NamedModel, TemplateFlags, gguf_path, with_draft_path
from .terminal import Terminal

if TYPE_CHECKING:
    from .display import PlainDisplay


@dataclass(frozen=True, kw_only=True)
class Question:
    """What the model is asked, and what its reply may be."""

    prompt: Annotated[str | None, Flag("-p --prompt TEXT", "Answer this, and exit.")] = None
    system: Annotated[
        str | None, Flag("--system -sys --system-prompt TEXT", "A system message.")
    ] = None
    messages: Annotated[
        Path | None, Flag("--messages FILE", "A history in OpenAI's shape. - is stdin.")
    ] = None
    images: Annotated[
        Sequence[Path], Flag("--image FILE", "Show this image with the question.", repeats=True)
    ] = ()
    tools: Annotated[
        Path | None, Flag("--tools FILE", "Declare these tools. None is ever run.")
    ] = None
    tool_choice: Annotated[
        str | None, Flag("--tool-choice CHOICE", "auto (the default), none, required, or a name.")
    ] = None
    schema: Annotated[
        Path | None, Flag("--schema --json-schema-file FILE", "Answer in this JSON Schema.")
    ] = None
    stop: Annotated[Sequence[str], Flag("--stop TEXT", "End the answer here.", repeats=True)] = ()
    max_tokens: Annotated[
        int | None,
        Flag(
            "-n --predict --n-predict N",
            "The most tokens in a reply. -1: no limit.",
            parse=negative_is_none,
            default=-1,
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class Appearance:
    """How replies are shown."""

    show_reasoning: Annotated[bool, Flag("--hide-reasoning", "Do not show thoughts.")] = True
    markdown: Annotated[bool, Flag("--plain", "Show no Markdown, even at a terminal.")] = True
    as_json: Annotated[
        bool, Flag("--json", "Print the message, its finish reason and usage as JSON.")
    ] = False


def chat(
    terminal: Terminal,
    named: NamedModel,
    question: Question,
    thinking: Thinking,
    appearance: Appearance,
    template: TemplateFlags,
    options: ChatOptions,
    devices: DeviceOptions,
    sampling: Sampling,
) -> None:
    """Chat with a model, or get one answer with -p, --messages or piped input.

    Sampling defaults are the model's own, or else llama.cpp's.
    """
    start_workers()
    from ..chat import Chat
    from ..chat.request import ReplyKeywords, Request
    from ..markup.formats import named_format
    from ..storage.image import data_url
    from . import inputs
    from .conversation import Conversation

    name, tools, schema = named.name("chat"), question.tools, question.schema
    history, in_file = (
        inputs.read_history(question.messages, terminal)
        if question.messages
        else ([], ReplyKeywords())
    )
    if question.system is not None:
        history = [{"role": "system", "content": question.system}, *history]
    request = ReplyKeywords(
        sampling=sampling,
        max_tokens=question.max_tokens,
        stop=question.stop,
        tools=inputs.read_tool_file(tools) if tools else in_file.get("tools", ()),
        tool_choice=question.tool_choice or in_file.get("tool_choice", "auto"),
        schema=inputs.read_schema(schema) if schema else in_file.get("schema"),
        thinking=thinking,
        template_arguments=template.arguments(),
    )
    images = [data_url(path) for path in question.images]
    Request(**request)  # a mistake should not have to wait for a download
    named_format(options.format)
    options = template.applied_to(options)
    awaits_reply = bool(question.messages) and history[-1]["role"] not in ("assistant", "system")
    prompt = _prompt(question, awaits_reply, terminal)
    path = gguf_path(name, named.revision, terminal, mmproj=options.finds_projector)
    options = with_draft_path(options, terminal)
    with Chat(path, **vars(options), **vars(devices), reporter=terminal) as loaded:
        display = _display(
            appearance, is_prose=loaded.has_template and request.get("schema") is None
        )
        conversation = Conversation(loaded, history, request, display, terminal)
        for image in images:
            conversation.attach_image(image)
        if prompt is not None or (images and awaits_reply):
            conversation.answer(conversation.question(prompt or ""))
        elif awaits_reply:
            conversation.answer()
        else:
            from .interactive import converse

            converse(conversation, terminal)


def _prompt(question: Question, awaits_reply: bool, terminal: Terminal) -> str | None:
    """The text of -p, or else piped input, unless the history already asks something."""
    from . import inputs

    if sys.stdin and sys.stdin.isatty():
        return question.prompt
    if question.prompt is None and not awaits_reply:
        if question.messages == inputs.STDIN:
            raise OptionError("The last message needs no reply.", "Add a question with -p.")
        return inputs.read_piped_prompt()
    if inputs.input_is_waiting():
        given = "--messages" if question.prompt is None else "-p"
        terminal.warning(f"Piped input is not read with {given}. Put all of the text in one.")
    return question.prompt


def _display(appearance: Appearance, *, is_prose: bool) -> Callable[[], "PlainDisplay"]:
    from .display import JsonDisplay, PlainDisplay

    kind = JsonDisplay if appearance.as_json else PlainDisplay
    if is_prose and appearance.markdown and not appearance.as_json and sys.stdout.isatty():
        from .rich_display import RichDisplay

        kind = RichDisplay
    return partial(kind, show_reasoning=appearance.show_reasoning)

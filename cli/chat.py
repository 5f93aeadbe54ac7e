"""glmtool chat"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..native.hardware import Hardware
from ..report import GlmtoolError
from . import model_options as shared
from .hardware_options import ReadHardware, with_hardware_flags
from .model_options import number
from .verb import Debug, Revision, running

if TYPE_CHECKING:
    from .display import PlainDisplay


@with_hardware_flags
def chat(
    model: shared.ModelName = None,
    model_option: shared.ModelOption = None,
    prompt: Annotated[
        str | None, Option("-p", "--prompt", metavar="TEXT", help="Answer this, and exit.")
    ] = None,
    system: Annotated[
        str | None,
        Option("--system", "-sys", "--system-prompt", metavar="TEXT", help="A system message."),
    ] = None,
    messages: Annotated[
        Path | None, Option(metavar="FILE", help="A history in OpenAI's shape. - is stdin.")
    ] = None,
    tools: Annotated[
        Path | None, Option(metavar="FILE", help="Declare these tools. None is ever run.")
    ] = None,
    tool_choice: Annotated[
        str | None, Option(metavar="CHOICE", help="auto (the default), none, required, or a name.")
    ] = None,
    schema: Annotated[
        Path | None,
        Option(
            "--schema", "--json-schema-file", metavar="FILE", help="Answer in this JSON Schema."
        ),
    ] = None,
    stop: Annotated[
        list[str] | None, Option(metavar="TEXT", help="End the answer here. May be repeated.")
    ] = None,
    think: shared.Think = None,
    reasoning_effort: shared.ReasoningEffort = None,
    thinking_budget: shared.ThinkingBudget = -1,
    wrap_up: shared.WrapUp = "",
    preserve_thinking: shared.PreserveThinking = False,
    hide_reasoning: Annotated[
        bool, Option("--hide-reasoning", help="Do not show thoughts.")
    ] = False,
    plain: Annotated[bool, Option("--plain", help="No Markdown, even at a terminal.")] = False,
    as_json: Annotated[
        bool, Option("--json", help="Print the message, its finish reason and usage as JSON.")
    ] = False,
    chat_template_file: shared.TemplateFile = None,
    template_arguments: shared.TemplateArguments = None,
    format: shared.FormatName = None,
    parse_special: shared.ParseSpecial = False,
    revision: Revision = None,
    context: shared.ContextSize = None,
    max_tokens: Annotated[
        int, number("-n", "--predict", "--n-predict", help="Most tokens a reply. -1: no limit.")
    ] = -1,
    threads: shared.Threads = None,
    gpu_layers: shared.GpuLayers = None,
    hardware: ReadHardware = Hardware,
    lookup: shared.Lookup = True,
    temperature: shared.Temperature = None,
    top_k: shared.TopK = None,
    top_p: shared.TopP = None,
    min_p: shared.MinP = None,
    typical_p: Annotated[
        float | None, number("--typical", "--typical-p", help="Locally typical sampling. 1: off.")
    ] = None,
    repeat_penalty: shared.RepeatPenalty = None,
    repeat_last_n: Annotated[
        int | None, number(help="How far back the penalties look. -1: the whole context.")
    ] = None,
    presence_penalty: shared.PresencePenalty = None,
    frequency_penalty: Annotated[float | None, number(help="For each recent use.")] = None,
    seed: Annotated[int | None, number("-s", "--seed", help="Default: random.")] = None,
    debug: Debug = False,
) -> None:
    """Chat with a model, or get one answer with -p, --messages or piped input.

    Sampling defaults are the model's own, or else llama.cpp's.
    """
    with running(debug) as terminal:
        from ..chat import Chat, Sampling
        from ..chat.request import Options, Request
        from ..markup.formats import named_format
        from ..markup.template import read_template_file
        from . import inputs
        from .conversation import Conversation

        name = shared.one_model("chat", model, model_option)
        placement = hardware()
        sampling = Sampling(
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            typical_p=typical_p,
            repeat_penalty=repeat_penalty,
            repeat_last_n=repeat_last_n,
            presence_penalty=presence_penalty,
            frequency_penalty=frequency_penalty,
            seed=seed,
        )
        history, in_file = inputs.read_history(messages) if messages else ([], Options())
        if system is not None:
            history = [{"role": "system", "content": system}, *history]
        options = Options(
            sampling=sampling,
            max_tokens=None if max_tokens < 0 else max_tokens,
            stop=stop or (),
            tools=inputs.read_tool_file(tools) if tools else in_file.get("tools", ()),
            tool_choice=tool_choice or in_file.get("tool_choice", "auto"),
            schema=inputs.read_schema(schema) if schema else in_file.get("schema"),
            thinking=shared.thinking(
                think, reasoning_effort, thinking_budget, wrap_up, preserve_thinking
            ),
            template_arguments=inputs.parse_template_arguments(template_arguments),
        )
        Request(**options)  # a mistake should not have to wait for a download
        named_format(format or "plain")
        template = read_template_file(chat_template_file) if chat_template_file else None

        awaits_reply = bool(messages) and history[-1]["role"] not in ("assistant", "system")
        if not (sys.stdin and sys.stdin.isatty()):
            if prompt is None and not awaits_reply:
                if messages == inputs.STDIN:
                    raise GlmtoolError("The last message needs no reply. Add a question with -p.")
                prompt = inputs.read_piped_prompt()
            elif inputs.input_is_waiting():
                given = "--messages" if prompt is None else "-p"
                terminal.warning(
                    f"Piped input is not read with {given}. Put all of the text in one."
                )
        with Chat(
            shared.gguf_path(name, revision, terminal),
            context=context,
            threads=threads,
            gpu_layers=gpu_layers,
            hardware=placement,
            lookup=lookup,
            template=template,
            format=format,
            parse_special=parse_special,
            reporter=terminal,
        ) as loaded:
            is_markdown = loaded.has_template and not plain and options.get("schema") is None
            display = _display(as_json, is_markdown, show_reasoning=not hide_reasoning)
            conversation = Conversation(loaded, history, options, display, terminal)
            if prompt is not None:
                conversation.answer({"role": "user", "content": prompt})
            elif awaits_reply:
                conversation.answer()
            else:
                from .interactive import converse

                converse(conversation, terminal)


def _display(
    as_json: bool, is_markdown: bool, *, show_reasoning: bool
) -> Callable[[], "PlainDisplay"]:
    from .display import JsonDisplay, PlainDisplay

    kind = JsonDisplay if as_json else PlainDisplay
    if is_markdown and not as_json and sys.stdout.isatty():
        from .rich_display import RichDisplay

        kind = RichDisplay
    return partial(kind, show_reasoning=show_reasoning)

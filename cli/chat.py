"""glmtool chat"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..audit.workers import start_workers
from ..options.declare import input_paths, option, option_group, repeated, switch
from ..options.running import ChatOptions, ConfigPath, DeviceOptions, MaxTokens, SystemMessage
from ..options.sampling import Sampling, with_defaults
from ..options.thinking import Thinking
from ..report import OptionError, counted
from .configured import Given, configured_choice, typed_settings, use_config
from .models import NamedModel, TemplateFlags
from .terminal import Terminal

if TYPE_CHECKING:
    from .display import PlainDisplay
    from .saved import Saved
    from .saving import ConversationSaver


@option_group
class Question:
    """What the model is asked, and what its reply may be."""

    prompt: str | None = option("-p --prompt TEXT", "Answer this, after any piped input, and exit.")
    files: Sequence[Path] = repeated(
        "-f --file FILE", "Add this file's text to the question. - is stdin."
    )
    system: SystemMessage = None
    messages: Path | None = option("--messages FILE", "A history in OpenAI's shape. - is stdin.")
    images: Sequence[Path] = repeated("--image FILE", "Show this image with the question.")
    tools: Path | None = option("--tools FILE", "Declare these tools. None is ever run.")
    tool_choice: str | None = option(
        "--tool-choice CHOICE", "auto (the default), none, required, or a name."
    )
    schema: Path | None = option("--schema --json-schema-file FILE", "Answer in this JSON Schema.")
    stop: Sequence[str] = repeated("--stop TEXT", "End the answer here.")
    max_tokens: MaxTokens = None


@option_group
class HistoryOptions:
    """Which conversation goes on, and where it is kept."""

    save: Path | None = option(
        "--save PATH", "Write the conversation here after each reply.", writes=True
    )
    force: bool = switch("--force", "Let --save replace a file.")
    resume: Path | None = option(
        "--resume ID|FILE", "Go on with a conversation of `glmtool history`, or a saved one."
    )
    continues: bool = switch("--continue", "Go on with the latest conversation.")
    keeps_history: bool = switch(
        "--no-history", "Keep neither what you type, nor this conversation.", default=True
    )

    def earlier(self, question: Question, saver: "ConversationSaver") -> "Saved":
        """Return the conversation that goes on. It is empty if none does."""
        from .saved import Saved

        if sum(map(bool, (self.resume, self.continues, question.messages))) > 1:
            raise OptionError("Give only one of --resume, --continue and --messages.")
        if self.resume:
            return saver.open(self.resume)
        return saver.open_latest() if self.continues else Saved()


@option_group
class Appearance:
    """How replies are shown."""

    show_reasoning: bool = switch("--hide-reasoning", "Do not show thoughts.", default=True)
    markdown: bool = switch("--plain", "Show no Markdown, even at a terminal.", default=True)
    as_json: bool = switch("--json", "Print the message, its finish reason and usage as JSON.")


def chat(
    terminal: Terminal,
    given: Given,
    named: NamedModel,
    question: Question,
    keeping: HistoryOptions,
    thinking: Thinking,
    appearance: Appearance,
    template: TemplateFlags,
    options: ChatOptions,
    devices: DeviceOptions,
    sampling: Sampling,
    config: ConfigPath = None,
) -> None:
    """Chat with a model, or get one answer with -p, --messages or piped input.

    MODEL may be a name in the config file, and has its settings there. Sampling defaults are the
    model's own, or else the usual ones below.
    """
    start_workers()
    from ..chat import Chat
    from ..chat.request import ReplyKeywords, Request
    from ..library.config.reading import config_path
    from ..library.runnable import with_draft_path
    from ..markup.formats.known import named_format
    from ..storage.image import data_url
    from . import inputs
    from .conversation import Conversation
    from .model_record import choose_model, warn_of_differences
    from .saved import Saved
    from .saving import ConversationSaver

    saver = ConversationSaver(terminal, keeps_history=keeping.keeps_history)
    earlier, tools, schema = keeping.earlier(question, saver), question.tools, question.schema
    use_config(config)
    wanted = named.name("chat") if named.is_given else earlier.model
    by_model = named.is_given and not named.revision  # a saved conversation names its table
    name, table, settings = configured_choice(wanted, typed_settings(given), by_model=by_model)
    if table and wanted and not table.is_called(wanted):
        terminal.notice(f"Using the settings of {table.name} in the config file.")
    name, options, devices = name or named.name("chat"), settings.options, settings.devices
    read = [path for group in (question, template, options) for path in input_paths(group)]
    saver.protect([*read, config_path(), Path("/dev/stdin"), *_paths_of(name, options.draft_model)])
    if keeping.save:
        saver.file = saver.file_at(keeping.save, keeping.force)
    history, in_file = (
        inputs.read_history(question.messages, terminal)
        if question.messages
        else (earlier.messages, ReplyKeywords(tools=earlier.tools))
    )
    if question.system is not None:
        is_replaced = bool(earlier.messages) and history[0]["role"] == "system"
        history = [{"role": "system", "content": question.system}, *history[is_replaced:]]
    elif system := settings.serving.system:
        has_own = earlier.messages or any(message["role"] == "system" for message in history)
        history = history if has_own else [{"role": "system", "content": system}, *history]
    limit, asked = (
        question.max_tokens,
        with_defaults(sampling, in_file.get("sampling") or Sampling()),
    )
    request = ReplyKeywords(
        sampling=with_defaults(asked, settings.sampling),
        max_tokens=in_file.get("max_tokens", settings.serving.max_tokens)
        if limit is None
        else limit,
        stop=question.stop or in_file.get("stop", ()),
        tools=inputs.read_tool_file(tools) if tools else in_file.get("tools", ()),
        tool_choice=question.tool_choice or in_file.get("tool_choice", "auto"),
        schema=inputs.read_schema(schema) if schema else in_file.get("schema"),
        thinking=settings.thinking,
        template_arguments=settings.template_arguments,
    )
    images = [data_url(path) for path in question.images]
    Request(**request)  # a mistake should not have to wait for a download
    named_format(options.format)
    awaits_reply = bool(question.messages) and history[-1]["role"] not in ("assistant", "system")
    texts = inputs.read_files(question.files, terminal)
    is_taken = inputs.names_stdin(
        [*read, *question.files, question.messages, tools, schema, keeping.resume]
    )
    prompt = _prompt(question, terminal, awaits_reply=awaits_reply, is_stdin_taken=is_taken)
    path, options, record = choose_model(
        name,
        named,
        with_draft_path(options, terminal),
        settings.template_arguments,
        earlier.answered_by,
        terminal,
    )
    request["template_arguments"] = record.template_arguments
    with Chat(path, **vars(options), **vars(devices), reporter=terminal) as loaded:
        record = record if loaded.sees else replace(record, projector=None)
        warn_of_differences(earlier.answered_by, record, terminal)
        display = _display(
            appearance, is_prose=loaded.has_template and request.get("schema") is None
        )
        opening = Saved(
            model=table.name if table else record.model.name, answered_by=record, messages=history
        )
        conversation = Conversation(loaded, opening, request, display, terminal, saver)
        for image in images:
            conversation.attach_image(image)
        for text in texts:
            conversation.attach_text(text)
        if prompt is not None or ((images or texts) and awaits_reply):
            conversation.answer(conversation.question(prompt or ""))
        elif awaits_reply:
            conversation.answer()
        else:
            from .interactive import InteractiveChat

            if earlier.messages:
                terminal.notice(f"Going on from {counted(len(earlier.messages), 'message')}.")
            InteractiveChat(conversation, terminal).run()
    saver.require_saved()


def _paths_of(*names: str | Path | None) -> Iterator[Path]:
    """Yield what models' names may be on this machine. FOLDER:Q8_0 is made from FOLDER."""
    for name in map(str, filter(None, names)):
        yield from (Path(each).expanduser() for each in (name, name.rpartition(":")[0]) if each)


def _prompt(
    question: Question, terminal: Terminal, *, awaits_reply: bool, is_stdin_taken: bool
) -> str | None:
    """Return the piped input and the text of -p. None leaves it to the history or the terminal."""
    from . import inputs

    if os.isatty(0):
        return question.prompt
    if piped := "" if is_stdin_taken else inputs.read_piped_text(terminal):
        return f"{piped}\n\n{question.prompt}" if question.prompt else piped
    if question.prompt is not None or awaits_reply:
        return question.prompt
    if question.files:
        return ""
    if question.messages:
        raise OptionError("The last message needs no reply.", "Add a question with -p.")
    raise OptionError("There is no prompt.", "Give one with -p, pipe one in, or use a terminal.")


def _display(appearance: Appearance, *, is_prose: bool) -> Callable[[], "PlainDisplay"]:
    from .display import JsonDisplay, PlainDisplay

    kind = JsonDisplay if appearance.as_json else PlainDisplay
    if is_prose and appearance.markdown and not appearance.as_json and sys.stdout.isatty():
        from .rich_display import RichDisplay

        kind = RichDisplay
    return partial(kind, show_reasoning=appearance.show_reasoning)

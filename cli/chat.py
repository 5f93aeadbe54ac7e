"""glmtool chat"""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ..audit.workers import start_workers
from ..options.declare import Flag, input_paths
from ..options.running import ChatOptions, DeviceOptions, MaxTokens, SystemMessage
from ..options.sampling import Sampling
from ..options.thinking import Thinking
from ..report import OptionError, counted
from .models import NamedModel, TemplateFlags, runnable_path, with_draft_path
from .terminal import Terminal

if TYPE_CHECKING:
    from .display import PlainDisplay
    from .saved import Saved


@dataclass(frozen=True, kw_only=True)
class Question:
    """What the model is asked, and what its reply may be."""

    prompt: Annotated[str | None, Flag("-p --prompt TEXT", "Answer this, and exit.")] = None
    files: Annotated[
        Sequence[Path],
        Flag("-f --file FILE", "Add this file's text to the question. - is stdin.", repeats=True),
    ] = ()
    system: SystemMessage = None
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
    max_tokens: MaxTokens = None


@dataclass(frozen=True, kw_only=True)
class Keeping:
    """Which conversation goes on, and where it is kept."""

    save: Annotated[
        Path | None,
        Flag("--save PATH", "Write the conversation here after each reply.", writes=True),
    ] = None
    force: Annotated[bool, Flag("--force", "Let --save replace a file.")] = False
    resume: Annotated[Path | None, Flag("--resume FILE", "Go on with a saved conversation.")] = None
    continues: Annotated[bool, Flag("--continue", "Go on with the latest conversation.")] = False
    keeps_latest: Annotated[
        bool, Flag("--no-history", "Keep neither what you type, nor anything for --continue.")
    ] = True

    def earlier(self, question: Question, inputs: Iterable[Path]) -> "Saved":
        """Return the conversation that goes on, once it is sure that --save would lose nothing."""
        from ..storage.disk.input import LocalFile
        from ..storage.disk.output import check_output
        from ..storage.disk.ownership import require_apart
        from .saved import Saved, read_latest, read_saved

        if sum(map(bool, (self.resume, self.continues, question.messages))) > 1:
            raise OptionError("Give only one of --resume, --continue and --messages.")
        if self.save:
            require_apart([self.save], [LocalFile(path) for path in inputs if path.is_file()])
            is_resumed = self.resume is not None and self.resume.resolve() == self.save.resolve()
            check_output(self.save, 0, self.force or is_resumed)
        if self.resume:
            return read_saved(self.resume)
        return read_latest() if self.continues else Saved()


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
    keeping: Keeping,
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

    model = Path(named.model or named.model_option or "")
    read = [
        model,
        *(Path(p) for group in (question, template, options) for p in input_paths(group)),
    ]
    earlier, tools, schema = keeping.earlier(question, read), question.tools, question.schema
    name = earlier.model if earlier.model and not named.is_given else named.name("chat")
    history, in_file = (
        inputs.read_history(question.messages, terminal)
        if question.messages
        else (earlier.messages, ReplyKeywords(tools=earlier.tools))
    )
    if question.system is not None:
        is_replaced = bool(earlier.messages) and history[0]["role"] == "system"
        history = [{"role": "system", "content": question.system}, *history[is_replaced:]]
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
    texts = [
        inputs.read_piped_file() if file == inputs.STDIN else inputs.file_under_its_name(file)
        for file in question.files
    ]
    prompt = _prompt(question, awaits_reply, terminal)
    path = runnable_path(name, named.revision, terminal, mmproj=options.finds_projector)
    options = with_draft_path(options, terminal)
    with Chat(path, **vars(options), **vars(devices), reporter=terminal) as loaded:
        display = _display(
            appearance, is_prose=loaded.has_template and request.get("schema") is None
        )
        anywhere = str(Path(name).absolute()) if Path(name).exists() else name
        conversation = Conversation(
            loaded,
            replace(earlier, model=anywhere, messages=history),
            request,
            display,
            terminal,
            file=keeping.save,
            keeps_latest=keeping.keeps_latest,
        )
        for image in images:
            conversation.attach_image(image)
        for text in texts:
            conversation.attach_text(text)
        if prompt is not None or ((images or texts) and awaits_reply):
            conversation.answer(conversation.question(prompt or ""))
        elif awaits_reply:
            conversation.answer()
        else:
            from .interactive import Dialogue

            if earlier.messages:
                terminal.notice(f"Going on from {counted(len(earlier.messages), 'message')}.")
            Dialogue(conversation, terminal).run()


def _prompt(question: Question, awaits_reply: bool, terminal: Terminal) -> str | None:
    """The text of -p, or else piped input, unless the history already asks something."""
    from . import inputs

    if sys.stdin and sys.stdin.isatty():
        return question.prompt
    if question.prompt is None and not awaits_reply:
        if question.messages == inputs.STDIN:
            raise OptionError("The last message needs no reply.", "Add a question with -p.")
        return inputs.read_piped_prompt(may_be_empty=bool(question.files))
    if inputs.input_is_waiting():
        given = "--messages" if question.prompt is None else "-p"
        terminal.warning(f"Piped input is not read with {given}. To add it, pass -f -.")
    return question.prompt


def _display(appearance: Appearance, *, is_prose: bool) -> Callable[[], "PlainDisplay"]:
    from .display import JsonDisplay, PlainDisplay

    kind = JsonDisplay if appearance.as_json else PlainDisplay
    if is_prose and appearance.markdown and not appearance.as_json and sys.stdout.isatty():
        from .rich_display import RichDisplay

        kind = RichDisplay
    return partial(kind, show_reasoning=appearance.show_reasoning)

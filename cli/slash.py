"""The commands of a chat at a terminal, which begin with a slash."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from prompt_toolkit.completion import (
    CompleteEvent,
    Completer,
    Completion,
    PathCompleter,
    WordCompleter,
)
from prompt_toolkit.document import Document

from ..report import ChangedError, ExistsError, OptionError, counted, nearest
from ..storage.image import data_url
from .conversation import Conversation
from .inputs import file_under_its_name
from .model_record import warn_of_differences
from .reporting import table
from .saved import ConversationFile
from .settings import SETTINGS, described, with_setting
from .terminal import Terminal

KEYS = "Enter sends, Alt-Enter adds a line, Ctrl-C stops a reply, and Ctrl-D leaves."
_COMMANDS = {
    "/file FILE": "Add a file's text to the next question.",
    "/image FILE": "Show an image with the next question.",
    "/retry": "Write the last reply again.",
    "/undo": "Take back the last question and its reply.",
    "/set [NAME VALUE]": "Show the settings, or change one, such as temp, think or system.",
    "/save FILE": "Save the conversation, now and after each reply.",
    "/load FILE": "Go on with a saved conversation, or with an ID of `glmtool history`.",
    "/clear": "Start over.",
    "/help": "Show this.",
    "/exit": "Leave.",
}
_USAGES = {usage.split()[0]: usage for usage in _COMMANDS}
_OTHER_NAMES = {"/quit": "/exit", "/bye": "/exit", "/?": "/help"}
_FOR_THE_MODEL = ("/nothink", "/no_think", "/think")
_COMMAND = re.compile(r"(/[\w?-]+)(?:\s+(.*?))?\s*", re.DOTALL)  # and /usr/bin is none


class CommandCompleter(Completer):
    """Completes a command's name, and then its file or its setting."""

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterable[Completion]:
        name, has_argument, argument = document.text_before_cursor.partition(" ")
        if not has_argument and name.startswith("/"):
            return WordCompleter(list(_USAGES), WORD=True).get_completions(document, complete_event)
        if _USAGES.get(name, "").endswith("FILE"):
            inner: Completer = PathCompleter(expanduser=True)
        else:
            inner = WordCompleter([*SETTINGS, "system"] if name == "/set" else [], sentence=True)
        return inner.get_completions(Document(argument), complete_event)


def read_command(text: str) -> tuple[str, str] | None:
    """Return a command's name and its argument, or None if the text is for the model."""
    if not (found := _COMMAND.fullmatch(text)) or found[1].lower() in _FOR_THE_MODEL:
        return None
    name, argument = _OTHER_NAMES.get(found[1].lower(), found[1].lower()), found[2] or ""
    if not (usage := _USAGES.get(name)):
        hint = nearest(name, _USAGES) or "/help lists them."
        raise OptionError(
            f"There is no command {name}.", f"{hint} To send it to the model, begin with a space."
        )
    if (usage.endswith("FILE") and not argument) or (usage == name and argument):
        raise OptionError(f"Write it as: {usage}")
    return name, argument


class Commands:
    """Carries out the commands that need no reply."""

    def __init__(
        self, conversation: Conversation, terminal: Terminal, confirms: Callable[[str], bool]
    ) -> None:
        self._conversation, self._say, self._confirms = conversation, terminal.notice, confirms
        self._terminal, self._saver = terminal, conversation.saver

    def run(self, name: str, argument: str) -> None:
        conversation = self._conversation
        match name:
            case "/file":
                conversation.attach_text(file_under_its_name(_path(argument)))
                self._saver.protect([_path(argument)])
                self._say("The file will go with the next question.")
            case "/image":
                conversation.attach_image(data_url(_path(argument)))
                self._saver.protect([_path(argument)])
                self._say("The image will go with the next question.")
            case "/undo":
                conversation.undo()
                self._say("The last question and its reply are taken back.")
            case "/set":
                self._set(*argument.split(maxsplit=1))
            case "/save":
                self._save(_path(argument))
            case "/load":
                self._load(_path(argument))
            case "/clear":
                file = self._saver.file
                self._saver.start_over()
                conversation.start_from(conversation.system)
                self._say(f"The conversation starts over.{self._note_on_leaving(file)}")
            case _:
                for line in (*table(list(_COMMANDS.items())), KEYS):
                    self._say(line)

    def _set(self, name: str = "", value: str = "") -> None:
        conversation = self._conversation
        if name.lower() == "system" and value:
            is_removed = value.lower() == "default"
            conversation.system = [] if is_removed else [{"role": "system", "content": value}]
        elif value:
            conversation.options = with_setting(conversation.options, name, value)
        elif name:
            raise OptionError("Write it as: /set NAME VALUE")
        else:
            system = [["system", str(message["content"])] for message in conversation.system]
            for line in table([*described(conversation.options), *system]):
                self._say(line)
            return
        self._say(f"{name} is set.")

    def _save(self, path: Path) -> None:
        saver, saved = self._saver, self._conversation.saved
        try:
            saver.save_as(saver.file_at(path, force=False), saved)
        except (ExistsError, ChangedError):
            if not self._confirms(f"{path} exists. Replace it?"):
                return
            saver.save_as(ConversationFile(path, replaces=True), saved)
        self._say(f"Saved to {path}, as each further reply will be.")

    def _load(self, path: Path) -> None:
        file, conversation = self._saver.file, self._conversation
        saved = self._saver.open(path)
        conversation.start_from(saved.messages)
        conversation.options["tools"] = saved.tools or conversation.options.get("tools", ())
        warn_of_differences(saved.answered_by, conversation.saved.answered_by, self._terminal)
        self._say(f"Loaded {counted(len(saved.messages), 'message')}.{self._note_on_leaving(file)}")

    def _note_on_leaving(self, file: ConversationFile | None) -> str:
        if not file or self._saver.file:
            return ""
        return f" {file.path} keeps the earlier one, and /save names a file for this."


def _path(argument: str) -> Path:
    """Read a path. One that is dragged into a terminal has quotes, or its spaces escaped."""
    return Path(argument.strip("'\"").replace("\\ ", " ")).expanduser()

"""Chat at a terminal."""

import sys
from collections.abc import Sequence
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

from ..chat import ContextFullError, ToolCall
from ..markup.messages import Message
from ..report import GlmtoolError
from ..storage.disk.places import state_folder
from ..storage.image import data_url
from .conversation import Conversation
from .terminal import Terminal, write_aside

_HELP = (
    "Enter sends, Alt-Enter adds a line, Ctrl-C stops a reply. "
    "/clear starts over, and /exit or Ctrl-D leaves."
)


def converse(conversation: Conversation, terminal: Terminal) -> None:
    session: PromptSession[str] = PromptSession(
        history=_history(),
        key_bindings=_keys(),
        prompt_continuation="  ",
        multiline=True,
        output=create_output(sys.stderr),  # stdout holds only the replies
    )
    terminal.notice(_HELP)
    while True:
        try:
            text = session.prompt("> ")
            match text.strip():
                case "":
                    pass
                case "/exit" | "/quit":
                    return
                case "/help":
                    terminal.notice(_HELP)
                case "/clear":
                    conversation.clear()
                    terminal.notice("The conversation starts over.")
                case line if line.startswith("/image "):
                    _attach_image(conversation, line.removeprefix("/image "), terminal)
                case _:  # other words with a slash, such as /nothink, are for the model
                    calls = _take_turn(conversation, [conversation.question(text)], terminal)
                    while calls:
                        results = _ask_for_results(session, calls, conversation)
                        calls = _take_turn(conversation, results, terminal)
        except KeyboardInterrupt:
            continue
        except EOFError:
            return


def _attach_image(conversation: Conversation, name: str, terminal: Terminal) -> None:
    try:
        conversation.attach_image(data_url(Path(name.strip()).expanduser()))
    except GlmtoolError as error:
        terminal.error(str(error))


def _take_turn(
    conversation: Conversation, news: Sequence[Message], terminal: Terminal
) -> Sequence[ToolCall]:
    try:
        calls = conversation.answer(*news)
    except KeyboardInterrupt:
        write_aside(f"[stopped; {conversation.statistics()}]\n\n")
    except ContextFullError as error:
        terminal.error(f"{error} /clear starts over.")
    except GlmtoolError as error:
        terminal.error(str(error))
    else:
        write_aside(f"[{conversation.statistics()}]\n\n")
        return calls
    return ()


def _ask_for_results(
    session: PromptSession[str], calls: Sequence[ToolCall], conversation: Conversation
) -> list[Message]:
    """Nothing is ever run: the user plays each tool."""
    try:
        return [
            {"role": "tool", "tool_call_id": c.id, "content": session.prompt(f"{c.name} returns> ")}
            for c in calls
        ]
    except KeyboardInterrupt:
        conversation.drop_calls()
        raise


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def _send(event: KeyPressEvent) -> None:
        event.current_buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def _add_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return keys


def _history() -> History:
    path = state_folder() / "history"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)  # it holds all that the user typed
    except OSError:
        return InMemoryHistory()
    return FileHistory(path)

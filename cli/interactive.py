"""Chat at a terminal."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.history import FileHistory, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

from ..chat import ContextFullError, ToolCall
from ..markup.messages.reading import Message
from ..report import GlmtoolError, counted
from ..storage.disk.places import make_private_folder
from .conversation import Conversation
from .history_files import typed_lines_path
from .slash import KEYS, CommandCompleter, Commands, read_command
from .terminal import Terminal, write_aside


class InteractiveChat:
    """Reads the user's lines until they leave. Each is a command or a question."""

    def __init__(self, conversation: Conversation, terminal: Terminal) -> None:
        self._conversation, self._terminal = conversation, terminal
        self._commands = Commands(conversation, terminal, self._confirms)
        self._output = create_output(sys.stderr)  # stdout holds only the replies
        keeps_lines = conversation.saver.keeps_history
        self._session: PromptSession[str] = PromptSession(
            history=_TypedLines(typed_lines_path()) if keeps_lines else InMemoryHistory(),
            key_bindings=_keys(),
            completer=CommandCompleter(),
            complete_while_typing=False,
            reserve_space_for_menu=4,
            prompt_continuation="  ",
            multiline=True,
            output=self._output,
        )

    def run(self) -> None:
        self._terminal.notice(f"{KEYS} /help lists the commands.")
        while True:
            try:
                self._take(self._session.prompt("> "))
            except GlmtoolError as error:
                self._terminal.error(str(error))
            except KeyboardInterrupt:
                continue
            except EOFError:
                return

    def _take(self, text: str) -> None:
        conversation, calls = self._conversation, ()
        match read_command(text):
            case ("/exit", _):
                raise EOFError
            case ("/retry", _):
                calls = self._reply(conversation.answer_again)
            case (name, argument):
                self._commands.run(name, argument)
            case None if text.strip():
                question = conversation.question(text)
                calls = self._reply(partial(conversation.answer, question), is_new_question=True)
            case None:
                pass
        while calls:
            results = self._ask_for_results(calls)
            calls = self._reply(partial(conversation.answer, *results))

    def _reply(
        self,
        answer: Callable[[], Sequence[ToolCall]],
        *,
        is_new_question: bool = False,
    ) -> Sequence[ToolCall]:
        conversation = self._conversation
        try:
            calls = answer()
        except KeyboardInterrupt:
            write_aside(f"[stopped; {conversation.statistics()}]\n\n")
            return ()
        except ContextFullError as error:
            if self._makes_room(has_new_question=is_new_question):
                return self._reply(answer, is_new_question=is_new_question)
            raise ContextFullError(f"{error} /clear starts over.") from None
        write_aside(f"[{conversation.statistics()}]\n\n")
        if conversation.was_cut_short and self._makes_room(has_new_question=False):
            return self._reply(conversation.answer_again)
        return calls

    def _makes_room(self, *, has_new_question: bool) -> bool:
        count = self._conversation.oldest_turns(has_new_question=has_new_question)
        offer = f"The context is full. Drop the oldest {counted(count, 'turn')}, and go on?"
        if agreed := bool(count) and self._confirms(offer):
            self._conversation.drop_turns(count)
        return agreed

    def _confirms(self, question: str) -> bool:
        answer = PromptSession[str](output=self._output).prompt(f"{question} [y/N] ")
        return answer.strip().lower() in ("y", "yes")

    def _ask_for_results(self, calls: Sequence[ToolCall]) -> list[Message]:
        """Ask the user for each call's result. No tool is ever run."""
        ask = self._session.prompt
        try:
            return [
                {"role": "tool", "tool_call_id": call.id, "content": ask(f"{call.name} returns> ")}
                for call in calls
            ]
        except (KeyboardInterrupt, EOFError):
            self._conversation.drop_calls()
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


class _TypedLines(FileHistory):
    """The lines that were typed, in a private file. If that fails, they last until the exit."""

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return ()

    def store_string(self, string: str) -> None:
        path = Path(os.fsdecode(self.filename))
        with suppress(OSError):
            make_private_folder(path.parent)
            path.touch(mode=0o600)  # each time, since `history --delete` may have removed it
            super().store_string(string)

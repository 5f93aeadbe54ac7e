"""The steps from a client's history to a prompt, in their order.

1. `prepare` makes the history valid, whatever the template.
2. `rewrite` recasts it in a form that this template can render, and loses nothing.
3. `Renderer.render` in `prompt.py` runs step 2 and the template, again at a plainer level if that
   refuses. It ends the text with the prefill, and splices in the sampled ids of earlier replies.
"""

from collections.abc import Sequence

from ..formats.syntax import Format
from ..messages.pictures import See
from ..messages.reading import ChatItem, Message, Prefill, read_messages
from . import declarations, mending, prefill, reshaping, rewriting
from .target import Target


def prepare(
    history: Sequence[Message], see: See | None, system: str | None, continued: Format | None
) -> tuple[list[ChatItem], Prefill | None]:
    """Return valid messages, and the beginning of the reply if the client has written it.

    `system` is for a history that has no system message. `continued` is the reply's format, if the
    last message is to be continued.
    """
    messages = read_messages(mending.mended(history, see), see)
    if system is not None and all(message["role"] != "system" for message in messages):
        messages.insert(0, {"role": "system", "content": system})
    return prefill.with_open_reply(messages, continued) if continued else (messages, None)


def rewrite(
    messages: list[ChatItem], tools: list[ChatItem], target: Target
) -> tuple[list[ChatItem], list[ChatItem] | None]:
    """Return messages that the template can render, and the value of its variable `tools`."""
    can, is_native = target.can, target.takes_calls_in(messages, tools)
    if any(message["role"] == "system" for message in messages[1:]) and not can.later_system:
        messages = reshaping.with_one_system(messages)
    messages = list(rewriting.paired_with_results(messages, target, is_native=is_native))
    if is_native and any(map(target.splits_calls_of, messages)):
        messages = reshaping.with_one_call_each(messages)
    messages = rewriting.with_thoughts_inlined(messages, target)
    messages = rewriting.with_calls_and_results(messages, target, is_native=is_native)
    messages, declared = declarations.declare(messages, tools, target)
    if messages[0]["role"] == "system" and not can.system:
        messages = reshaping.with_system_as_user(messages)
    if target.level.is_regular:
        messages, declared = reshaping.alternating(messages, target.blank), declared or []
    return can.completed(messages), declared

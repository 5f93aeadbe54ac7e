"""Read a last message of the assistant's as the beginning of the reply."""

from ...report import InputError
from ..formats.syntax import Format
from ..messages.reading import ChatItem, Prefill


def with_open_reply(
    messages: list[ChatItem], format: Format
) -> tuple[list[ChatItem], Prefill | None]:
    """Return the messages to render, and the text of the last one that is to be continued."""
    *history, last = messages
    if last["role"] != "assistant":
        raise InputError("Only a last message of the assistant's can be continued.")
    if "tool_calls" in last:
        raise InputError(
            "The last message has tool calls, so it cannot be continued.", "Add their results."
        )
    content, reasoning, thought = last["content"], last.get("reasoning_content"), format.thought
    if thought and content.lstrip().startswith(thought.open) and thought.close not in content:
        reasoning = content.lstrip().removeprefix(thought.open + thought.label).lstrip()
        content = ""
    if content:
        return messages, Prefill(content, is_thought=False)
    if reasoning is not None and (thought or format.channels):
        last = {**last, "content": "", "reasoning_content": reasoning}
        return [*history, last], Prefill(reasoning, is_thought=True)
    return history or messages, None


def appended(prompt: str, text: str, prefill: Prefill, format: Format) -> str:
    """Add the text to an ordinary prompt, for a template that would not show it."""
    if channels := format.channels:
        channel = channels.thought if prefill.is_thought else channels.answer
        return prompt + "".join(channels.header(channel)) + text
    if not (thought := format.thought):
        return prompt + text
    opening = thought.open + thought.label
    if not prefill.is_thought:
        is_open = prompt.rstrip().endswith(opening)
        return prompt + "".join(thought.closing) * is_open + text
    if prompt.rstrip().endswith(thought.close):
        prompt = prompt.rstrip().removesuffix(thought.close)
    is_open = prompt.rstrip().endswith(opening)
    return prompt + ("" if is_open else opening + "\n" * bool(thought.label)) + text

"""Convert Anthropic's system prompt and messages to OpenAI-style messages."""

import re
from typing import Any

from ....report import excerpt
from ...errors import ApiError, unusable
from ..dialect import Json
from ..transcript import Transcript
from .tools import MessagesTools

# Claude Code's note to Anthropic's servers. It changes with each request, and would lose the cache.
_BILLING_HEADER = re.compile(r"\A\s*x-anthropic-billing-header:(?: *[\w-]+=[^;\s]*;?)*\s*")
_HOSTED_BLOCKS = ("redacted_thinking", "server_tool_use", "mcp_tool_use")
_ERROR_LEAD = 40  # characters in which a result may already call itself an error


def read_history(
    system: Any, messages: list[Any], toolbox: MessagesTools, *, sees: bool
) -> list[Json]:
    """Convert a request's system prompt and messages to OpenAI-style messages."""
    transcript = Transcript(sees=sees)
    texts = (_text(transcript, block, "system") for block in _blocks(system or "", "system"))
    if text := "".join(_BILLING_HEADER.sub("", text) for text in texts):
        transcript.add("system", text)
    elif not messages:
        raise ApiError(400, "There are no messages to reply to.", field="messages")
    for index, message in enumerate(messages):
        place = f"messages[{index}]"
        match message:
            case {"role": "user", "content": content}:
                _add_user(transcript, _blocks(content, place), toolbox, place)
            case {"role": "assistant", "content": content}:
                _add_reply(transcript, _blocks(content, place), place)
            case {"role": "system"}:
                blocks = _blocks(message.get("content") or "", place)
                if text := "".join(
                    _system_text(transcript, block, toolbox, place) for block in blocks
                ):
                    transcript.add("system", text)
            case _:
                wanted = "a content and the role user, assistant or system"
                raise unusable(place, f"it needs {wanted}, and is {excerpt(message)}")
    return transcript.messages()


def _add_user(
    transcript: Transcript, blocks: list[Any], toolbox: MessagesTools, place: str
) -> None:
    """Add a user's message. Tool results go first: templates want them right after the calls."""
    texts = []
    for block in blocks:
        match block:
            case {"type": "tool_result", "tool_use_id": str(id)}:
                parts = _blocks(block.get("content") or "", place)
                text = "".join(_result_text(transcript, part, toolbox, place) for part in parts)
                if block.get("is_error") and "error" not in text[:_ERROR_LEAD].lower():
                    text = f"Error: {text}"  # no template has a field for it
                transcript.add_result(id, text)
            case _:
                texts.append(_text(transcript, block, place))
    if any(texts) or len(texts) == len(blocks):
        transcript.add("user", "".join(texts))


def _add_reply(transcript: Transcript, blocks: list[Any], place: str) -> None:
    transcript.add_answer("")  # a reply with no blocks is still a turn
    for block in blocks:
        match block:
            case {"type": "thinking", "thinking": str(text)}:
                transcript.add_thought(text)
            case {"type": "tool_use", "id": str(id), "name": str(name), "input": dict(arguments)}:
                transcript.add_call(id, name, arguments)
            case {"type": str(kind)} if kind in _HOSTED_BLOCKS or kind.endswith("_tool_result"):
                pass  # from a conversation that began on Anthropic's servers
            case _:
                transcript.add_answer(_text(transcript, block, place))


def _system_text(transcript: Transcript, block: Any, toolbox: MessagesTools, place: str) -> str:
    match block:
        case {"type": "tool_addition", "tool": tool}:
            return toolbox.introduce(tool, place)
        case {"type": "tool_removal", "tool": {"name": str(name)}}:
            return f"The tool {name} is no longer available.\n"
    return _text(transcript, block, place)


def _result_text(transcript: Transcript, block: Any, toolbox: MessagesTools, place: str) -> str:
    match block:
        case {"type": "tool_reference"}:
            return toolbox.introduce(block, place)
    return _text(transcript, block, place)


def _text(transcript: Transcript, block: Any, place: str) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case (
            {"type": "document", "source": {"type": "text", "data": content}}
            | {"type": "document", "source": {"type": "content", "content": content}}
            | {"type": "search_result", "content": content}
        ):
            labels = (block.get(key) for key in ("title", "source", "context"))
            lines = [label for label in labels if isinstance(label, str)]
            lines += (_text(transcript, part, place) for part in _blocks(content, place))
            return "\n".join(lines) + "\n\n"
    return transcript.note_for(block, place)


def _blocks(content: Any, place: str) -> list[Any]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list):
        raise unusable(place, f"content must be text or a list of blocks, not {excerpt(content)}")
    return content

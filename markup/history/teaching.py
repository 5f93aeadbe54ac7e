"""Tell a model about tools and their results in plain text, where its template cannot."""

import json
from collections.abc import Sequence

from ...storage.json_text import to_json
from ..formats.spelling import EXAMPLE, spell_calls
from ..formats.syntax import Format
from ..messages.reading import ChatItem

_GO_ON = "Unless you need another tool, use that result to answer my question in plain text."


def tool_description(format: Format, tools: Sequence[ChatItem]) -> str:
    """Return the text for the system message."""
    functions = [tool["function"] for tool in tools]
    if format.tool_prompt:
        return format.tool_prompt + json.dumps(functions, indent=4, ensure_ascii=False)
    assert format.calls
    listing = "\n".join(map(to_json, functions))
    return (
        f"You have access to the following tools:\n<tools>\n{listing}\n</tools>\n\n"
        "To call a tool, use exactly this format, once for each call:\n"
        f"{spell_calls(format.calls, [EXAMPLE])}\n"
        "Then stop, and wait for the result. If you need no tool, answer in plain text."
    )


def results_as_text(results: Sequence[ChatItem]) -> ChatItem:
    """Return one message of the user's that holds these results.

    It has no tags: a small model that is shown <tool_response> writes that instead of an answer.
    """
    texts = (f"The tool returned:\n{result['content']}\n\n" for result in results)
    return {"role": "user", "content": "".join(texts) + _GO_ON}

"""Tell a model about tools and their results in plain text, where its template cannot."""

import json
import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from ...storage.json_text import to_json
from ..formats.spelling import EXAMPLE, spell_calls
from ..formats.syntax import Format
from ..messages.reading import ChatItem


def tool_description(format: Format, tools: Sequence[ChatItem]) -> str:
    """Return the text that declares these tools in the system message."""
    functions = [tool["function"] for tool in tools]
    if format.tool_prompt:
        return format.tool_prompt + json.dumps(functions, indent=4, ensure_ascii=False)
    listing = "\n".join(map(to_json, functions))
    return _texts()["tools"].format(listing=listing) + call_instruction(format)


def call_instruction(format: Format) -> str:
    """Return the text that says how to write a call."""
    assert format.calls
    return _texts()["calls"].format(example=spell_calls(format.calls, [EXAMPLE]))


def results_as_text(results: list[str]) -> str:
    """Return the text of one message of the user's that holds these results."""
    quoted = (_texts()["result"].format(result=result) for result in results)
    return "".join(quoted) + _texts()["after_results"]


@cache
def _texts() -> dict[str, str]:
    return tomllib.loads(files(__spec__.parent or "").joinpath("teaching.toml").read_text("utf-8"))

"""The built-in texts. A language model wrote all of them for glmtool.

Each TOML file is one domain, and has `documents`, `conversations` or both. A conversation names
the `tools` that it is offered, which its file declares, and has `turns`. A turn is a `system` or
a `user` message, a tool's `result`, or a reply with any of `thought`, `assistant` and `calls`.

Nothing in a held-out file may be in a calibration file. A change to a held-out file changes every
figure that is measured on it, and one to a calibration file changes the bytes that are written.
"""

import tomllib
from collections.abc import Iterator
from importlib.resources import files
from itertools import count
from typing import Any

from ...markup.messages.reading import call_of
from ..datasets import Dataset, DatasetConversation


def read_builtin(name: str) -> Dataset:
    """Read one domain's file. Its documents become one text, with blank lines between them."""
    content = tomllib.loads(files(__name__).joinpath(f"{name}.toml").read_text("utf-8"))
    declared = {tool: _declaration(tool, **has) for tool, has in content.get("tools", {}).items()}
    conversations = [
        DatasetConversation(
            f"Conversation {number} of {name}",
            list(_messages(each["turns"])),
            [declared[tool] for tool in each.get("tools", [])],
        )
        for number, each in enumerate(content.get("conversations", []), 1)
    ]
    return Dataset(conversations, "\n\n".join(map(str.strip, content.get("documents", []))))


def _declaration(name: str, description: str, **schema: Any) -> dict[str, Any]:
    parameters = {"type": "object", **schema}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def _messages(turns: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Results come in the order of their calls. Some templates take only ids of nine characters."""
    call_ids, result_ids = ((f"call{number:05}" for number in count(1)) for _ in range(2))
    for turn in turns:
        if role := next((role for role in ("system", "user") if role in turn), None):
            yield {"role": role, "content": turn[role]}
        elif "result" in turn:
            yield {"role": "tool", "tool_call_id": next(result_ids), "content": turn["result"]}
        else:
            named = (pair for call in turn.get("calls", []) for pair in call.items())
            calls = [call_of(next(call_ids), name, arguments) for name, arguments in named]
            optional = {"reasoning_content": turn.get("thought"), "tool_calls": calls}
            reply = {"role": "assistant", "content": turn.get("assistant", "")}
            yield reply | {key: value for key, value in optional.items() if value}

"""The built-in requests on which a model's behaviour is watched. A model wrote them."""

import tomllib
from importlib.resources import files
from typing import NamedTuple

from ...library.conversions import short_hash

_DATA = tomllib.loads(files(str(__package__)).joinpath("cases.toml").read_text("utf-8"))
_OPEN_TOKENS, _CALL_TOKENS, _NO_CALL_TOKENS = 160, 112, 48


class Case(NamedTuple):
    """One request, and the most tokens that its reply may have."""

    request: str
    max_tokens: int
    tool: str | None = None
    """The tool that it needs."""


TOOLS = [{"type": "function", "function": function} for function in _DATA["tools"]]
SCHEMAS = {function["name"]: function["parameters"] for function in _DATA["tools"]}
OPEN_CASES = [Case(request, _OPEN_TOKENS) for request in _DATA["open"]]
TOOL_CASES = [
    Case(max_tokens=_CALL_TOKENS if "tool" in case else _NO_CALL_TOKENS, **case)
    for case in _DATA["with_tools"]
]
CASES_KEY = short_hash(ascii((TOOLS, OPEN_CASES, TOOL_CASES)))
"""Tells whether saved replies are to these cases."""

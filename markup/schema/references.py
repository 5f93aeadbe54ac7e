"""Follow the references of a JSON Schema, and measure it."""

import re
from typing import Any
from urllib.parse import unquote

from ...report import LimitError
from ...storage.json_text import to_json

MAX_SCHEMA_CHARACTERS = 1_000_000
_MAX_FOLLOWED = 1000
_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")
ALL_KINDS = frozenset({"string", "number", "boolean", "null", "array", "object"})
# Tools in the wild are often described in Python's words.
SYNONYMS = {
    "integer": "number",
    "int": "number",
    "float": "number",
    "bool": "boolean",
    "str": "string",
    "list": "array",
    "dict": "object",
}


def require_small(schema: dict[str, Any], what: str) -> None:
    """Refuse a schema whose text is over the limit.

    The parser walks a tool's schema while other replies wait, so even that has a limit.
    """
    if (size := len(to_json(schema))) > MAX_SCHEMA_CHARACTERS:
        raise LimitError(f"{what} has {size:,} characters. The limit is {MAX_SCHEMA_CHARACTERS:,}.")


def kind_of(value: Any) -> str:
    """Return the JSON type of a value. An integer is a number."""
    return "null" if value is None else SYNONYMS[type(value).__name__]


def follow(reference: Any, root: Any) -> Any:
    """Return the part of `root` that a $ref names, or None."""
    if not (isinstance(reference, str) and (reference + "/").startswith("#/")):
        return None
    for step in unquote(reference).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        if isinstance(root, list) and _INDEX.fullmatch(key) and int(key) < len(root):
            root = root[int(key)]
        else:
            root = root.get(key) if isinstance(root, dict) else None
    return root


def depth_bound(root: Any) -> int:
    """Return an upper bound on the schema's depth when each $ref is followed once."""
    references: set[str] = set()
    known: dict[int, int] = {}  # many references may lead into the same large part

    def depth(value: Any) -> int:
        if isinstance(value, dict) and isinstance(value.get("$ref"), str):
            references.add(value["$ref"])
        if not isinstance(value, dict | list):
            return 0
        if id(value) not in known:
            parts = value.values() if isinstance(value, dict) else value
            known[id(value)] = 1 + max(map(depth, parts), default=0)
        return known[id(value)]

    own = depth(root)
    # A reference by name and not by path may lead anywhere.
    targets = [follow(reference, root) for reference in list(references)[:_MAX_FOLLOWED]]
    unfollowed = len(references) - len(targets)
    return own * (1 + unfollowed) + sum(own if t is None else depth(t) for t in targets)

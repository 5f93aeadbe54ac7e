"""Limits on a schema that is to be enforced. They are checked at once, before any compiling."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...report import LimitError
from ..schema.references import depth_bound, require_small

MAX_DEPTH = 1000  # llguidance recurses through a schema, and overflows the stack at 4,000
MAX_PROPERTIES = 1000  # llguidance also recurses through an object's properties
MAX_PATTERN_LENGTH = 4096


def require_within_limits(schema: Mapping[str, Any], what: str) -> None:
    """Refuse a schema that is too large or too deep. `what` names the schema in an error."""
    require_small(schema := dict(schema), what)
    objects = list(_objects(schema))
    properties = max(
        len(_keys(part, key)) for part in objects for key in ("properties", "required")
    )
    if properties > MAX_PROPERTIES:
        raise LimitError(
            f"{what} has an object of {properties:,} properties. The limit is {MAX_PROPERTIES:,}."
        )
    patterns = (
        p for part in objects for p in [part.get("pattern"), *_keys(part, "patternProperties")]
    )
    longest = max((len(pattern) for pattern in patterns if isinstance(pattern, str)), default=0)
    if longest > MAX_PATTERN_LENGTH:
        raise LimitError(
            f"{what} has a pattern of {longest:,} characters. The limit is {MAX_PATTERN_LENGTH:,}."
        )
    if depth_bound(schema) > MAX_DEPTH:
        raise LimitError(
            f"{what} is not supported: with its $refs followed, it may nest more than "
            f"{MAX_DEPTH:,} deep."
        )


def _objects(root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    pending: list[Any] = [root]
    while pending:
        if isinstance(value := pending.pop(), dict):
            yield value
            pending += value.values()
        elif isinstance(value, list | tuple):
            pending += value


def _keys(part: dict[str, Any], keyword: str) -> list[Any]:
    return list(table) if isinstance(table := part.get(keyword), dict | list) else []

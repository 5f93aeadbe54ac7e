"""A verb's result as JSON, for the command's --json and for Python alike."""

import json
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from .errors import OptionError

SCHEMA_VERSION = 1


def to_json(result: object) -> str:
    """Return a result as the JSON that its command prints with `--json`."""
    return json.dumps(json_document(result), indent=2)


def json_document(result: Any) -> dict[str, Any]:
    """Return a result's fields, or what its `json_fields` gives, after the `schema_version`."""
    plain = to_plain(result.json_fields() if hasattr(result, "json_fields") else result)
    if not isinstance(plain, dict):
        raise OptionError(
            f"A {type(result).__name__} is not a result that has a JSON form.",
            "Give what a function such as `convert` or `check` returned.",
        )
    return {"schema_version": SCHEMA_VERSION, **plain}


def to_plain(value: Any) -> Any:
    """Turn dataclasses, paths and the like into what JSON can hold."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    match value:
        case Mapping():
            return {key: to_plain(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(to_plain, value))
        case float():
            return value if math.isfinite(value) else str(value)  # JSON has no NaN
        case str() | int() | None:
            return value
    return str(value)

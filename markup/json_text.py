"""JSON as the standard has it: Python's reader also takes NaN, and overflows on deep nesting."""

import json
from typing import Any, NoReturn

MAX_DEPTH = 100


def strict_loads(text: str) -> Any:
    """Raises ValueError, and nothing else."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep") from None
    require_plain(value)
    return value


def require_plain(value: Any) -> None:
    """Raises ValueError unless this is JSON's data, and shallow enough to walk by recursion."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        below = []
        for item in level:
            if isinstance(item, str):
                continue
            if isinstance(item, dict):
                below += item.values()
            elif isinstance(item, list | tuple):
                below += item
            elif not (item is None or isinstance(item, int | float)):
                raise ValueError(f"it holds a {type(item).__name__}")
        if not (level := below):
            return
    raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _refuse(word: str) -> NoReturn:
    raise ValueError(f"{word} is not JSON")


_DECODER = json.JSONDecoder(parse_constant=_refuse)

"""Parse JSON and JSON Lines."""

import json
import math
from typing import Any, NoReturn

from ..report import InputError, excerpt

MAX_DEPTH = 100
_OUT_OF_RANGE = "it holds a number that is NaN, or too large for a 64-bit float"


def parse_json(text: str, where: object, *, strict: bool = True) -> Any:
    """Parse a JSON document, or raise an error that names `where`.

    Without `strict` it takes NaN and Infinity, which transformers writes into configs.
    """
    try:
        return strict_loads(text, unique_keys=True) if strict else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON: {error}.") from None


def parse_object(text: str, where: object, *, strict: bool = False) -> dict[str, Any]:
    """Parse a file of settings, such as a checkpoint's config.json."""
    if not isinstance(value := parse_json(text, where, strict=strict), dict):
        raise InputError(f"{where} must hold a JSON object.")
    return value


def parse_json_lines(text: str, where: object) -> dict[str, Any]:
    """Each line's value, under its place in the file. One JSON document counts as one line."""
    numbered = enumerate(text.split("\n"), 1)
    lines = {f"Line {number} of {where}": line for number, line in numbered if line.strip()}
    if lines and (len(lines) == 1 or not _is_json(next(iter(lines.values())))):
        return {str(where): parse_json(text, where)}
    return {place: parse_json(line, place) for place, line in lines.items()}


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def strict_loads(text: str, *, unique_keys: bool = False) -> Any:
    """Parse standard JSON, with no NaN and no deep nesting. Raises ValueError, and nothing else.

    With `unique_keys`, a key that an object gives two different values is an error too.
    """
    try:
        value = (_UNIQUE_DECODER if unique_keys else _DECODER).decode(text)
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
            elif isinstance(item, float) and not math.isfinite(item):
                raise ValueError(_OUT_OF_RANGE)  # 1e999 would be written back as Infinity
            elif not (item is None or isinstance(item, int | float)):
                raise ValueError(f"it holds a {type(item).__name__}")
        if not (level := below):
            return
    raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


def to_json(value: Any) -> str:
    """Write a value as JSON, with no escapes for characters outside ASCII."""
    return json.dumps(value, ensure_ascii=False)


def _refuse(word: str) -> NoReturn:
    raise ValueError(f"{word} is not JSON")


def _integer(digits: str) -> int:
    try:
        return int(digits)
    except ValueError:  # Python's own message, for thousands of digits, is advice for programmers
        raise ValueError(_OUT_OF_RANGE) from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        for key, value in pairs:
            if value != result[key]:
                raise ValueError(f"the key {excerpt(key)} is given twice, with different values")
    return result


_DECODER = json.JSONDecoder(parse_constant=_refuse, parse_int=_integer)
_UNIQUE_DECODER = json.JSONDecoder(
    parse_constant=_refuse, parse_int=_integer, object_pairs_hook=_object
)

"""Checks and parsers that several groups of options share."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal

from ..report import OptionError, excerpt

MAX_TOKENS = 1 << 30
MAX_THREADS = 512  # ggml's own limit
_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,9})?) ?(?:([kmgt])(i?))?b?", re.IGNORECASE | re.ASCII)
_DURATION_PART = r"(\d{1,18}(?:\.\d{1,18})?) ?(ms|[smh]|$)"
_DURATION = re.compile(rf"-?(?:{_DURATION_PART}){{1,4}}", re.ASCII)
CENTURY = 100 * 365 * 24 * 3600
_SECONDS = {"ms": 0.001, "m": 60, "h": 3600}


def require_between(what: str, value: float | None, low: float, high: float) -> None:
    """Refuse a value outside a range. None passes."""
    if isinstance(value, str):
        raise OptionError(f"{what} must be a number, and is {excerpt(value)}.")
    if value is not None and not low <= value <= high:
        raise OptionError(f"{what} must be between {low} and {high:,}, and is {value}.")


def require_at_least(what: str, value: int | None, low: int) -> None:
    """Refuse a value under a limit. None passes."""
    if value is not None and value < low:
        raise OptionError(f"{what} must be at least {low}, and is {value}.")


def require_one_of(flag: str, value: str, choices: Sequence[str]) -> None:
    """Refuse a value that is none of the choices, in any letter case."""
    if value.lower() not in choices:
        raise OptionError(f"{flag} must be one of {', '.join(choices)}, and is {excerpt(value)}.")


def parse_size(flag: str, size: int | str) -> int:
    """Read a size, in bytes. As in llama.cpp, 50G is 50,000,000,000. 50GiB is 50 * 1024**3."""
    if not (found := _SIZE.fullmatch(str(size).strip())):
        raise OptionError(f"{flag} takes a size such as 50G or 500M, and got {excerpt(size)}.")
    number, unit, is_binary = found.groups()
    scale = (1024 if is_binary else 1000) ** ("kmgt".index(unit.lower()) + 1) if unit else 1
    return int(Decimal(number) * scale)


def size_as_name(size: str) -> str:
    """Spell a size for a file's name, such as 14GB for 14g or 14000M. Other texts stay as they are.

    No digit is lost, so two sizes never share a name.
    """
    if not (found := _SIZE.fullmatch(size.strip())):
        return size
    number, unit, is_binary = found.groups()
    if is_binary:
        return f"{Decimal(number).normalize():f}{unit.upper()}iB"
    count = parse_size("", size)
    power = min(max((len(str(count)) - 1) // 3, 1), 4)
    return f"{(Decimal(count) / 1000**power).normalize():f}{'KMGT'[power - 1]}B"


def parse_duration(flag: str, duration: float | str) -> float:
    """Read a time, in seconds. As in Ollama and llama.cpp, a negative one is for ever.

    So is a century or more, since no date could say when the longest of those end.
    """
    if not _DURATION.fullmatch(text := str(duration).strip().lower()):
        raise OptionError(
            f"{flag} takes a time such as 90s, 10m or 2h, and got {excerpt(duration)}."
        )
    seconds = sum(float(n) * _SECONDS.get(unit, 1) for n, unit in re.findall(_DURATION_PART, text))
    return math.inf if seconds >= CENTURY or (seconds and text.startswith("-")) else seconds


def negative_is_none(limit: int) -> int | None:
    """Turn -1, which is "no limit" in llama.cpp's flags, into None."""
    return None if limit < 0 else limit

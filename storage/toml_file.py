"""Read a TOML file that people write, and find the line on which one of its keys stands.

tomllib keeps no positions, so a line is found by renaming its key and parsing again.
"""

import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..report import InputError
from .text import decode_text, read_small_file, with_line_feeds

_MAX_BYTES = 1_000_000


class TomlFile:
    """A TOML document, with the text that it came from."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = with_line_feeds(decode_text(read_small_file(path, _MAX_BYTES), path))
        try:
            self.document: dict[str, Any] = tomllib.loads(self._text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{path} is not valid TOML: {error}.") from None

    def place(self, *keys: str) -> str:
        """Name the file and the line of a key, which is given after the names of its tables.

        tomllib keeps no positions. The line is the first on which renaming the key has that effect.
        """
        for found in re.finditer(re.escape(keys[-1]), self._text):
            with suppress(tomllib.TOMLDecodeError):
                renamed = tomllib.loads(f"{self._text[: found.end()]}x{self._text[found.end() :]}")
                if _at(renamed, [*keys[:-1], f"{keys[-1]}x"]) is not None:
                    line = self._text.count("\n", 0, found.start()) + 1
                    return f"{self.path}, line {line}"
        return str(self.path)


def _at(value: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value

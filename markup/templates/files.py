"""Read chat templates from files: plain Jinja, or JSON as transformers stores them."""

import json
import re
from pathlib import Path
from typing import Any

from ...report import InputError, some_of
from ...storage.json_text import parse_json
from ...storage.text import read_text

DEFAULT = "default"
_JSON_START = re.compile(r'\s*\{\s*"')


def read_template_file(path: Path) -> str:
    """Return the Jinja in a file, or the default template in a file such as chat_template.json."""
    source = read_text(path)
    if _is_meant_as_json(source, path):
        source = _template_in(parse_json(source, path, strict=False), path)
    if not source.strip():
        raise InputError(f"{path} is empty, so it is no chat template.")
    return source


def _is_meant_as_json(text: str, path: Path) -> bool:
    """Jinja takes any text, so it would render JSON, even broken JSON, as the whole prompt."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return bool(_JSON_START.match(text)) and path.suffix not in (".jinja", ".jinja2", ".j2")
    return True


def _template_in(document: Any, path: Path) -> str:
    stored = document.get("chat_template") if isinstance(document, dict) else None
    if not (templates := templates_by_name(stored, path)):
        raise InputError(
            f"{path} is JSON with no chat_template in it.",
            "Give a Jinja file, such as chat_template.jinja.",
        )
    if DEFAULT not in templates and len(templates) > 1:
        raise InputError(
            f"{path} has the templates {some_of(list(templates))}, and none is named {DEFAULT}.",
            "Save the one that you want as a Jinja file.",
        )
    return templates.get(DEFAULT, next(iter(templates.values())))


def templates_by_name(stored: Any, where: object) -> dict[str, str]:
    """Read stored templates into a table by name.

    `stored` is the value of the key `chat_template`: one template, or several with names.
    """
    match stored:
        case None:
            pairs = []
        case list() if all(isinstance(entry, dict) for entry in stored):
            pairs = [(entry.get("name"), entry.get("template")) for entry in stored]
        case dict():
            pairs = list(stored.items())
        case _:
            pairs = [(DEFAULT, stored)]
    templates = {n: text for n, text in pairs if isinstance(n, str) and isinstance(text, str)}
    if len(templates) != len(pairs):
        raise InputError(f"chat_template in {where} must be text, or a list of named templates.")
    return templates

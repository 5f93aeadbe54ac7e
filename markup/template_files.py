"""Chat templates as transformers stores them in JSON."""

from typing import Any

from ..report import InputError

DEFAULT = "default"


def templates_by_name(stored: Any, where: object) -> dict[str, str]:
    """`stored` is the value of the key `chat_template`: one template, or several with names."""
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

"""Read the flags of llama.cpp's programs: as one of ours, as nothing, or with what to use."""

import re
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path

from ..report import OptionError

_TAKE_LISTS = ("--in-file", "--lora", "--lora-scaled")  # with commas between the files


def translated(verb: str, arguments: list[str], with_value: Collection[str]) -> Iterator[str]:
    """Yield the arguments in our own flags. `with_value` has those of ours that take a value."""
    meanings, advice = _tables(verb)
    rest = list(arguments)
    while rest and rest[0] != "--":
        flag = rest.pop(0)
        if flag.startswith("--") and "=" in flag:
            name, _, value = flag.partition("=")
            if name in with_value or any(key.startswith(f"{name} ") for key in meanings):
                flag, rest = name, [value, *rest]
        keys = (f"{flag} {rest[0]}", f"{flag} VALUE") if rest else ()
        if flag in meanings:
            yield from meanings[flag].split()
        elif key := next((key for key in keys if key in meanings), None):
            value = rest.pop(0)
            yield from (value if word == "VALUE" else word for word in meanings[key].split())
        elif flag == "--lora-scaled" and rest[1:] and re.fullmatch(r"-?[\d.]+", rest[1]):
            yield from (flag, f"{rest.pop(0)}:{rest.pop(0)}")  # its older form
        elif flag in _TAKE_LISTS and rest and not Path(rest[0].rsplit(":", 1)[0]).exists():
            yield from (word for value in rest.pop(0).split(",") for word in (flag, value))
        elif flag in with_value and rest:
            yield from (flag, rest.pop(0))
        elif (name := flag.partition("=")[0]) in advice:
            raise OptionError(f"`glmtool {verb}` does not have {name}.", advice[name])
        else:
            yield flag
    yield from rest


def _tables(verb: str) -> tuple[dict[str, str], dict[str, str]]:
    """Read what each flag means to a verb, and the advice for each flag that it refuses."""
    document = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    meanings, advice = {}, {}
    for group in (group for group in document["group"] if verb in group["verbs"]):
        meanings |= dict.fromkeys(group.get("ignored", ()), "") | group.get("meanings", {})
        for flags, text in group.get("advice", {}).items():
            advice |= dict.fromkeys(flags.split(), text)
    return meanings, advice

"""Write docs/python-reference.md from the public names, their docstrings and the options."""

import ast
import inspect
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import is_dataclass
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args, is_typeddict

from glmtool.chat import Event
from glmtool.options.declare import unwrap
from glmtool.options.wording import Keyword, Wording
from glmtool.report import ErrorCode

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "python-reference.md"
PACKAGES = ("chat", "library", "convert", "release", "server", "report")
_OPENING = """\
# Python reference

`scripts/write-docs` generates this page. [Python](python.md) has examples. Only these names are
public, with `glmtool.version.VERSION`, which is the version as text.

Every `reporter` is a [`Reporter`](#reporter). A letter such as N in a keyword's meaning is its
value, as in its flag.
"""
# Where a keyword has no flag, or takes another kind of value than its flag does.
_MEANINGS = {
    "hardware": "What goes on which device: see [`Hardware`](#hardware).",
    "headers_only": "Compare only the headers, and read no weights.",
    "max_body_size": "In bytes. More gets 413.",
    "values": "Keys to set, with their values.",
}
# The other methods of options and results are for glmtool's own use.
_METHODS_OF_DATA = ("message", "passes", "passed")


def reference() -> str:
    parts = [_OPENING]
    for name in PACKAGES:
        package = import_module(f"glmtool.{name}")
        members = {each: getattr(package, each) for each in package.__all__}
        parts.append(f"## glmtool.{name}\n")
        for each in sorted(members, key=lambda n: (n != "Chat" and not n.islower(), n)):
            parts += [] if each == "ErrorCode" else _section(each, members[each])
    codes = _table(["Code", "Means"], _error_codes())
    later = "These are the values of the literal type `ErrorCode`. A later release may add more.\n"
    return "\n".join([*parts, "### Error codes\n", later, codes])


def _section(name: str, value: Any) -> Iterator[str]:
    yield f"### {name}\n"
    if inspect.isfunction(value):
        yield from _function(name, value, _prose(value))
    elif not inspect.isclass(value):
        yield f"The type `{_union(value) if value == Event else _kind(value)}`.\n"
    else:
        if hasattr(value.__init__, "wording"):
            yield from _function(name, value.__init__, _prose(value))
        else:
            yield _prose(value)
        if is_dataclass(value) or is_typeddict(value):
            yield _fields(value)
        if methods := list(_methods(value)):
            yield _table(["Member", "Meaning"], methods)


def _function(name: str, function: Any, prose: str) -> Iterator[str]:
    yield f"`{_call(name, function)}`\n"
    yield prose
    wording = getattr(function, "wording", None)
    flagged = (
        {each.field.name: each for each in wording.keywords if not each.group} if wording else {}
    )
    rows = []
    for key, parameter in inspect.signature(function).parameters.items():
        if keyword := flagged.get(key):
            default = keyword.field.default if parameter.default is None else parameter.default
            rows.append(_row(keyword, unwrap(parameter)[0], default, wording))
        elif parameter.kind is parameter.KEYWORD_ONLY and key != "reporter":
            meaning = (
                _MEANINGS[key] if f"`{key}`" not in prose or key in _MEANINGS else "See above."
            )
            rows.append(
                [
                    f"`{key}`",
                    f"`{_kind(parameter.annotation)}`",
                    _value(parameter.default),
                    "",
                    meaning,
                ]
            )
    if rows:
        yield _table(["Keyword", "Type", "Default", "Flag", "Meaning"], rows)


def _row(keyword: Keyword, kind: Any, default: Any, wording: Wording) -> list[str]:
    name, usage = keyword.field.name, keyword.flag.usage.split()
    meaning = _MEANINGS.get(name) or wording.reworded(keyword.flag.help)
    meaning = meaning.replace("-1: no limit", "None: no limit")
    if keyword.is_switch and keyword.field.default is True:
        meaning = f"If False, {meaning[0].lower()}{meaning[1:]}"
    long = next((each for each in usage if each.startswith("--")), "")
    flag = long if keyword.is_switch else f"{long} {usage[-1]}".strip()
    return [f"`{name}`", f"`{_kind(kind)}`", _value(default), f"`{flag}`", meaning]


def _fields(group: Any) -> str:
    notes, wording = _field_notes(group), Wording(group.__annotations__, group)
    if not is_typeddict(group) and wording.keywords:
        rows = [_row(k, unwrap(k.field)[0], k.field.default, wording) for k in wording.keywords]
        return _table(["Keyword", "Type", "Default", "Flag", "Meaning"], rows)
    kinds = group.__annotations__.items()
    rows = [[f"`{name}`", f"`{_kind(kind)}`", notes.get(name, "")] for name, kind in kinds]
    return _table(["Field", "Type", "Meaning"], rows)


def _field_notes(group: type) -> dict[str, str]:
    """Read the docstrings under a class's fields, which Python does not keep."""
    (definition,) = ast.parse(inspect.getsource(group)).body
    return {
        field.target.id: note.value.value
        for field, note in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(note, ast.Expr)
    }


def _methods(owner: type) -> Iterator[list[str]]:
    for name, member in vars(owner).items():
        is_data = is_dataclass(owner) or issubclass(owner, tuple)
        if name.startswith("_") or (is_data and name not in _METHODS_OF_DATA):
            continue
        if isinstance(member, property):
            yield [f"`{name}`", inspect.getdoc(member) or ""]
        elif inspect.isfunction(member):
            waits = "await " * inspect.iscoroutinefunction(member)
            yield [f"`{waits}{_call(name, member)}`", inspect.getdoc(member) or ""]


def _call(name: str, function: Any) -> str:
    signature, parts = inspect.signature(function), []
    for key, each in signature.parameters.items():
        if each.kind is each.VAR_KEYWORD:
            parts.append(f"**{get_args(each.annotation)[0].__name__}")
        elif each.kind is each.KEYWORD_ONLY:
            parts += ["*, …"] * ("*, …" not in parts)
        elif key != "self":
            parts.append(key if each.default is each.empty else f"{key}={each.default!r}")
    is_wrapped = inspect.isgeneratorfunction(inspect.unwrap(function))  # a context manager
    result = None if is_wrapped else signature.return_annotation
    return f"{name}({', '.join(parts)}){f' -> {_kind(result)}' * (result is not None)}"


def _error_codes() -> Iterator[list[str]]:
    """Find the classes in the source, since many are in modules that load late."""
    meanings: dict[str, str] = {}
    packages = (path.parent for path in sorted(ROOT.glob("*/py.typed")))
    for path in (path for package in packages for path in sorted(package.rglob("*.py"))):
        source = path.read_text(encoding="utf-8")
        for node in ast.parse(source).body if re.search(r"(?m)^    code\b", source) else ():
            text = ast.unparse(node) if isinstance(node, ast.ClassDef) else ""
            if code := re.search(r"(?m)^    code = '(.+)'$", text):
                meanings.setdefault(
                    code[1], ast.get_docstring(node).partition(". ")[0].rstrip(".") + "."
                )
    meanings["failed"] = "None of the above applies."
    return ([f"`{code}`", meanings[code]] for code in get_args(ErrorCode))


def _kind(kind: Any) -> str:
    """Spell a type without its modules, and alike in each version of Python."""
    origin, members = getattr(kind, "__origin__", None), get_args(kind)
    if kind == Event:
        return "Event"
    if kind is threading.Event:
        return "threading.Event"
    if type(kind).__name__ in ("UnionType", "_UnionGenericAlias", "Union"):
        return _union(kind)
    if isinstance(kind, list):
        return f"[{', '.join(map(_kind, kind))}]"
    if origin and members:
        name = kind.__name__
        return _kind(origin) if name == "Annotated" else f"{name}[{', '.join(map(_kind, members))}]"
    if isinstance(kind, str):
        return f'"{kind}"'
    return {type(None): "None", None: "None", ...: "..."}.get(kind) or kind.__name__


def _union(kind: Any) -> str:
    return " | ".join(map(_kind, get_args(kind)))


def _value(default: Any) -> str:
    is_absent = default is inspect.Parameter.empty or default is None or default == ()
    return "" if is_absent else f"`{default!r}`".replace("'", '"')


def _prose(value: Any) -> str:
    text = inspect.getdoc(value) or ""
    return re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", text) + "\n"


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        plain = (" ".join(cell.split()).replace("|", "\\|") for cell in cells)
        return f"| {' | '.join(plain)} |\n"

    return line(heading) + "|---" * len(heading) + "|\n" + "".join(map(line, rows))


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
    print(PAGE)

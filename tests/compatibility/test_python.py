"""A program written against a release finds the same names, parameters and fields."""

import inspect
import re
from dataclasses import MISSING, fields, is_dataclass
from importlib import import_module
from typing import get_args, get_type_hints

import pytest

from tests.support.real import ROOT

PACKAGES = [f"glmtool.{name}" for name in ("convert", "release", "chat", "server", "report")]


def documented_names():
    """Each name in the first column of docs/python.md's tables, with the package that heads it."""
    package = None
    for cell in re.findall(r"^\| (.*?) \|", (ROOT / "docs/python.md").read_text(), re.MULTILINE):
        if cell.startswith("`glmtool."):
            package = cell.strip("`")
        else:
            yield from ((package, name) for name in re.findall(r"`(\w+)(?:\(.*?\))?`", cell))


def parameters(name, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if each.kind is each.KEYWORD_ONLY else f"position {position}"
        default = "required" if each.default is each.empty else f"default {each.default!r}"
        yield f"{name}({each.name})", f"{place}, {default}"


def nested_fields(name, annotation):
    """Also those of the dataclasses inside it, which a caller reaches without importing them."""
    if is_dataclass(annotation):
        hints = get_type_hints(annotation)
        for field in fields(annotation):
            default = "" if field.default is MISSING else f", default {field.default!r}"
            yield f"{name}.{field.name}", f"field{default}"
            yield from nested_fields(f"{name}.{field.name}", hints[field.name])
    for argument in get_args(annotation):
        yield from nested_fields(name, argument)


def describe(name, value):
    if not inspect.isclass(value):
        yield name, "function"
        yield from parameters(name, value)
        return
    yield name, "class"
    if issubclass(value, Exception):
        yield f"{name} says", str(value("Why."))
        yield f"{name} is ours", issubclass(value, import_module("glmtool.report").GlmtoolError)
        return
    yield from parameters(name, value)
    yield from nested_fields(name, value)
    for member, each in inspect.getmembers(value):
        if not member.startswith("_") and isinstance(each, property):
            yield f"{name}.{member}", "property"
        elif not member.startswith("_") and inspect.isfunction(each):
            yield from describe(f"{name}.{member}", each)


@pytest.mark.parametrize(("package", "name"), sorted(documented_names()))
def test_a_documented_name_is_public_where_the_docs_say(package, name):
    assert name in import_module(package).__all__


def test_released_names_keep_their_signatures(keeps):
    surface = {}
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            surface |= describe(f"{package.__name__}.{name}", getattr(package, name))
    keeps("python", surface)

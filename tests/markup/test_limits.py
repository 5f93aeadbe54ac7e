"""Schemas that would crash or stall llguidance, and tools that would be misread."""

import json

import pytest

from glmtool.markup.formats.known import GLM_4_7
from glmtool.markup.grammar import builder
from glmtool.markup.grammar.limits import MAX_PROPERTIES
from glmtool.markup.grammar.reply import Constraint
from glmtool.markup.history.declarations import simplified
from glmtool.markup.messages.tools import read_tools
from glmtool.report import InputError, LimitError

STRING = {"type": "string"}


def build(parameters):
    constraint = Constraint(tools={"f": parameters}, declared=("f",))
    tokens = {marker: token for token, marker in enumerate(sorted(GLM_4_7.markers))}
    return builder.build_grammar(GLM_4_7, tokens, constraint, thinking=False)


def wide(prefix):
    return {"properties": {f"{prefix}{n}": STRING for n in range(MAX_PROPERTIES)}}


def test_a_schema_that_crashes_llguidance_is_refused_and_the_widest_allowed_is_built():
    with pytest.raises(LimitError):
        build({"type": "object", "allOf": [wide(prefix) for prefix in "abc"]})
    assert f"a{MAX_PROPERTIES - 1}" in build(wide("a"))


def test_a_schema_that_takes_too_long_is_refused(monkeypatch):
    monkeypatch.setattr(builder, "MAX_SECONDS", 0.05)
    with pytest.raises(LimitError, match=r"0\.05 s"):
        build({"type": "object", "required": [f"p{n}" for n in range(50_000)]})


def test_references_cannot_multiply_a_tool():
    properties = {f"p{n}": {"$ref": "#/$defs/a"} for n in range(200)}
    parameters = {"properties": properties, "$defs": {"a": {"description": "x" * 200_000}}}
    assert len(json.dumps(simplified({"parameters": parameters}, ""))) < 1_000_000


def test_keys_beside_the_function_count():
    beside = {"function": {"name": "f"}, "strict": True, "parameters": {"required": ["a"]}}
    (tool,) = read_tools([beside])
    assert (tool.strict, tool.parameters) == (True, {"required": ["a"]})


@pytest.mark.parametrize("key", ["input_schema", "inputSchema", "schema", "params", "Parameters"])
def test_a_schema_under_another_name_is_not_taken_for_no_parameters(key):
    with pytest.raises(InputError, match=key):
        read_tools([{"name": "f", key: {"type": "object"}}])

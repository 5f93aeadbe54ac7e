"""A model with no script picks any token that it may, so the grammar alone makes its reply."""

import json
from copy import deepcopy

import jsonschema
import pytest

from glmtool.chat import Sampling, Thinking
from glmtool.markup.grammar.shapes import UnsupportedSchemaError
from glmtool.report import GlmtoolError
from tests.support.cases import only_first
from tests.support.dialects import CALLING, DIALECTS, NOW, ONE_OF_EACH, WEATHER, by_syntax, calls_of

from .test_formats import ask

SHORT = {"type": "string", "maxLength": 6}
SCHEMA = {
    "type": "object",
    "properties": {
        "code": {"type": "string", "pattern": "^[0-9/]{2}$"},
        "unit": {"enum": ["1", "true", 2]},
        "note": {"anyOf": [{"type": "string", "pattern": "^[a-z <]{0,3}$"}, {"type": "null"}]},
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
        "places": {
            "type": "array",
            "items": {"$ref": "#/$defs/place"},
            "minItems": 1,
            "maxItems": 2,
        },
    },
    "required": ["code", "places"],
    "additionalProperties": False,
    "$defs": {
        "place": {
            "type": "object",
            "properties": {"name": SHORT, "open": {"type": "boolean"}},
            "required": ["name"],
            "additionalProperties": False,
        }
    },
}
PLAN = {"name": "plan", "description": "", "parameters": SCHEMA}


def at_random(chat, seed, **options):
    sampling = Sampling(temperature=100, top_k=0, top_p=1, min_p=0, seed=seed)
    return ask(chat, sampling=sampling, max_tokens=900, thinking=Thinking(budget=4), **options)


@pytest.mark.parametrize("name", by_syntax(ONE_OF_EACH, "GLM-4.1V"))
def test_the_answer_fits_its_schema(speaking, name):
    chat = speaking(name, "x")
    for seed in range(3):
        reply = at_random(chat, seed, schema=SCHEMA)
        assert reply.finish_reason == "stop"
        jsonschema.validate(json.loads(reply.content), SCHEMA)


@pytest.mark.parametrize("name", by_syntax((n for n in ONE_OF_EACH if n in CALLING), "chatglm3"))
@pytest.mark.parametrize("seeds", only_first(1, [2, 4]))
def test_a_required_call_fits_its_tool(speaking, name, seeds):
    chat, tools = speaking(name, "x"), [PLAN, NOW]
    for seed in range(seeds):
        reply = at_random(chat, seed, tools=tools, tool_choice="plan" if seed else "required")
        ((called, arguments),) = calls_of(reply)
        assert (reply.content, reply.finish_reason) == ("", "tool_calls")
        jsonschema.validate(arguments, SCHEMA if called == "plan" or seed else {"const": {}})
    named = {"type": "function", "function": {"name": "now"}}
    assert calls_of(at_random(chat, 0, tools=tools, tool_choice=named)) == [("now", {})]


@pytest.mark.parametrize("name", only_first(2, ["own", "Qwen3", "Qwen3-Coder", "gemma-4"]))
def test_an_everyday_schema_is_enforced_as_far_as_it_can_be(speaking, name):
    digits = {"type": "array", "items": {"enum": [1, 2]}, "maxItems": 3}
    enforceable = {
        "type": "object",
        "properties": {"ids": digits, "code": {"type": "string", "pattern": "^[a-c]$"}},
        "required": ["ids", "code"],
        "additionalProperties": False,
    }
    everyday = deepcopy(enforceable) | {"propertyNames": {"pattern": "^[a-z]+$"}}
    everyday["properties"]["ids"]["uniqueItems"] = True
    everyday["properties"]["code"]["format"] = "cuid2"
    chat, tool = speaking(name, "x"), {"name": "plan", "parameters": everyday}
    orders = set()
    for seed in range(8):
        ((_, arguments),) = calls_of(at_random(chat, seed, tools=[tool], tool_choice="plan"))
        jsonschema.validate(arguments, enforceable)
        orders.add(tuple(arguments))
    assert orders == {("ids", "code"), ("code", "ids")}
    with pytest.raises(UnsupportedSchemaError):
        ask(chat, tools=[tool | {"strict": True}], tool_choice="plan")


@pytest.mark.parametrize("name", only_first(2, ["own", "gpt-oss", "own plain", "OLMo Instruct"]))
def test_a_schema_with_tools_allows_a_call_or_json(speaking, name):
    chat, tool = speaking(name, "x"), {**NOW["function"], "strict": True}
    replies = [at_random(chat, seed, tools=[tool], schema={"const": 1}) for seed in range(24)]
    assert {(r.content.strip(), *{c.name for c in r.tool_calls}) for r in replies} == {
        ("1",),
        ("", "now"),
    }


@pytest.mark.parametrize("name", ["own", "own plain", "gpt-oss", "Qwen3"])
def test_none_keeps_the_model_from_calling(speaking, name):
    reply = ask(speaking(name, DIALECTS[name].calling), tools=[WEATHER], tool_choice="none")
    assert not reply.tool_calls
    assert not reply.content.startswith(("<tool_call>", "weather\n", "<|channel|>"))


def test_parallel_calls_can_be_turned_off(speaking):
    chat = speaking(
        "own",
        "</think>¦<tool_call>¦now¦</tool_call>¦<tool_call>¦weather¦</tool_call>¦<|observation|>",
    )
    options = {"tools": [NOW, WEATHER]}
    assert len(ask(chat, **options).tool_calls) == 2
    assert len(ask(chat, **options, parallel_tool_calls=False).tool_calls) == 1


@pytest.mark.parametrize(("shared", "kept"), [(">\n{", True), (">Sure", False)])
def test_the_thought_is_free_and_the_bytes_after_its_marker_are_bound(speaking, shared, kept):
    script = f'Hm¦ {{so¦.</¦think¦{shared}¦"a"¦:1}}¦<|user|>'
    chat = speaking("own plain", script)
    reply = ask(chat, schema={"type": "object"}, max_tokens=40)
    assert reply.reasoning_content.startswith("Hm {so.")
    assert (reply.content == '{"a":1}') == kept
    assert "Sure" not in reply.content


@pytest.mark.parametrize("stop", ["<|user|>", "<|observation|>", "<|endoftext|>"])
def test_each_stop_id_is_masked_until_the_value_is_whole_and_then_allowed(speaking, stop):
    chat = speaking("own", f"Hm¦</think>¦tr¦{stop}", {"e": stop})
    reply = ask(chat, schema={"const": True})
    assert (reply.content, reply.finish_reason) == ("true", "stop")
    assert reply.stop_token == ask(chat).stop_token


def test_white_space_is_bounded(speaking):
    chat = speaking("own", "</think>¦ ", {" ": " ", "{": " ", "\n": " "})
    reply = ask(chat, schema={"type": "object", "additionalProperties": False})
    assert (json.loads(reply.content), reply.finish_reason) == ({}, "stop")


@pytest.mark.parametrize(
    ("options", "code", "named"),
    [
        ({"schema": {"type": "array", "uniqueItems": True}}, "bad-schema", "uniqueItems"),
        ({"schema": {"$ref": "other.json"}}, "bad-schema", "other.json"),
        ({"schema": {"type": "text"}}, "bad-schema", "text"),
        ({"schema": []}, "bad-option", "[]"),
        ({"tool_choice": "required"}, "bad-option", "tool_choice"),
        ({"tools": [NOW], "tool_choice": "later"}, "bad-option", "'later'"),
        (
            {"tools": [{"name": "f", "strict": True, "parameters": {"minProperties": 1}}]},
            "bad-schema",
            "minProperties",
        ),
        ({"template_arguments": {"messages": []}}, "bad-option", "messages"),
        ({"thinking": Thinking(budget=9, wrap_up="</think>")}, "bad-option", "wrap-up"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(speaking, options, code, named):
    chat = speaking("own", DIALECTS["own"].answering)
    with pytest.raises(GlmtoolError) as raised:
        ask(chat, **options)
    assert (raised.value.code, named in str(raised.value)) == (code, True)
    assert ask(chat).content == "Sunny"


def only(schema, key="a"):
    return {"properties": {key: schema}, "required": [key], "additionalProperties": False}


DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
DIGITS = {"type": "array", "items": DIGIT, "maxItems": 2}
AWKWARD = [
    only(DIGIT, "page[size]"),
    only(DIGIT, "dc:title"),
    only({"type": "string", "format": "uuid"}),
    only({"type": "string", "enum": ["ab", "abcdef"], "maxLength": 3}),
    only({"anyOf": [{"type": "string", "pattern": "^[1-9x]{2}$"}, DIGIT]}),
    only({"anyOf": [{"type": "string", "pattern": r"^[x\[\]]{2}$"}, DIGITS]}),
    {"allOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}], "type": "object"}
    | {"$defs": {"a": only({"enum": [1, 2]}), "b": only({"enum": [2, 3]})}},
]


@pytest.mark.parametrize("name", ["own", "Qwen3.5", "gemma-4", "OLMo Instruct", "Qwen3"])
@pytest.mark.parametrize("seed", only_first(1, range(4)))
def test_awkward_schemas(speaking, name, seed):
    chat = speaking(name, "x")
    no_parameters = {"type": "object", "properties": {}, "required": []}
    for parameters in [*AWKWARD, no_parameters]:
        tool = {"name": "f", "parameters": parameters}
        ((_, arguments),) = calls_of(at_random(chat, seed, tools=[tool], tool_choice="f"))
        expected = {"const": {}} if parameters is no_parameters else parameters
        jsonschema.validate(arguments, expected, format_checker=jsonschema.FormatChecker())


@pytest.mark.parametrize("name", ["own", "Qwen3.5"])
@pytest.mark.parametrize(("text", "value"), [("null", None), ("null¦ish", "nullish"), ("7", 7)])
def test_each_type_of_a_union_can_be_written_without_quotes(speaking, name, text, value):
    chat = speaking(name, DIALECTS[name].calling.replace("Par¦is", f"¦{text}¦"))
    city = {"type": ["string", "null", "integer"]}
    tool = {"name": "weather", "parameters": {"properties": {"city": city, "days": DIGIT}}}
    reply = ask(chat, tools=[tool], tool_choice="required")
    assert calls_of(reply) == [("weather", {"city": value, "days": 2})]

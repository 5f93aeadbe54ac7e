"""Calls that a model writes not quite right, and text that only looks like a call."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glmtool.markup.formats.known import FORMATS
from glmtool.markup.formats.spelling import spell_calls
from glmtool.markup.reply.parser import ReplyParser
from tests.support.cases import only_first
from tests.support.parsing import OVER, Parsed, events, parse

from .test_reply import BY_FORMAT, OPEN

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
LIST = {"type": "array", "items": STRING}
READ = {"properties": {"path": STRING, "lines": INTEGER, "tags": LIST}, "required": ["path"]}
FIND = {
    "oneOf": [
        {"properties": {"kind": {"const": "name"}, "value": STRING}},
        {"properties": {"kind": {"const": "id"}, "value": INTEGER}},
    ]
}
TOOLS = {"read": READ, "read_all": READ, "find": FIND, "list": {"properties": {"path": STRING}}}
A_PY = ("read", {"path": "a.py"})
JSON = '{"name": "read", "arguments": {"path": "a.py"}}'
FUNCTION = "<function=read>\n<parameter=path>\na.py\n</parameter>\n</function>"


def read(format, text, **options):
    return parse(format, text, BY_FORMAT[format].tokens, tools=TOOLS, **options)


def spell(format, name, **arguments):
    return spell_calls(FORMATS[format].calls, [{"name": name, "arguments": arguments}])


GLM = spell("glm-4.7", "read", path="a.py")
LIST_A = spell("glm-4.7", "list", path="a")
TWO_KEYS = spell("glm-4.7", "read", path="a.py", lines=3)


@pytest.mark.parametrize(
    ("format", "text", "calls"),
    [
        ("glm-4.7", "<tool_call>read<arg_key>path</arg_key>a.py</arg_value></tool_call>", [A_PY]),
        ("glm-4.7", GLM.replace("<arg_key>", ""), [A_PY]),
        ("glm-4.7", GLM.removesuffix("</tool_call>"), [A_PY]),
        ("glm-4.7", GLM.removeprefix("<tool_call>"), [A_PY]),
        ("glm-4.7", "<tool_call>" + GLM, [A_PY]),
        (
            "glm-4.7",
            TWO_KEYS.replace("</arg_value>", "", 1),
            [("read", {"path": "a.py", "lines": 3})],
        ),
        (
            "glm-4.7",
            GLM.replace("a.py</arg_value>", "x" * 500),
            [("read", {"path": "x" * 500})],
        ),
        ("qwen3-coder", FUNCTION, [A_PY]),
        ("qwen3-coder", f"{FUNCTION}\n</tool_call>", [A_PY]),
        ("gemma-4", '<|tool_call>call:read{path:"a.py"}<tool_call|>', [A_PY]),
        ("gemma-4", 'call:read{path:"a.py"}', [A_PY]),
        ("qwen3", f"<tool_call>\n[{JSON}, {JSON}]\n</tool_call>", [A_PY, A_PY]),
        ("qwen3", f"<tool_call>{JSON.replace('arguments', 'parameters')}</tool_call>", [A_PY]),
        ("qwen3", f"<tool_call>{JSON[:-1]}</tool_call>", [A_PY]),
        ("qwen3", JSON, [A_PY]),
        ("glm-4.7", "<tool_call>list</arg_value></tool_call>", [("list", {})]),
        ("glm-4.7", "<tool_call>list</arg_value>", [("list", {})]),
        ("glm-4.7", "<tool_call>list<arg_key></tool_call>", [("list", {})]),
        ("glm-4.5", "<tool_call>list\n</arg_value>\n</tool_call>", [("list", {})]),
        ("glm-4.7", GLM.replace("read", "read</arg_value>"), [A_PY]),
        ("glm-4.7", GLM.replace("<arg_key>", "<tool_call>"), [A_PY]),
        ("glm-4.7", GLM.replace("<arg_key>", "<tool_call><arg_key>"), [A_PY]),
        ("glm-4.7", LIST_A.replace("<arg_key>", "<tool_call>"), [("list", {"path": "a"})]),
        ("glm-4.7", GLM.replace("<arg_value>", "<tool_call>"), [A_PY]),
        ("glm-4.7", GLM.replace("</arg_value>", "</arg_key>"), [A_PY]),
        ("glm-4.7", GLM.replace("</tool_call>", "<tool_call>"), [A_PY]),
        ("glm-4.7", "<tool_call>list" + GLM, [("list", {}), A_PY]),
        ("qwen3-coder", "<tool_call><function=list>\n</parameter></function>", [("list", {})]),
        ("qwen3-coder", FUNCTION.replace("<parameter=", "<function="), [A_PY]),
        ("qwen3", f"<tool_call>{JSON}\n{JSON}</tool_call>", [A_PY, A_PY]),
        ("granite-3", f"<tool_call>[{JSON}, {JSON}]", [A_PY, A_PY]),
        ("granite-3", f"<|tool_call|>{JSON}", [A_PY]),
    ],
)
def test_a_slip_with_one_reading_is_the_call(format, text, calls):
    assert read(format, text) == Parsed(calls=calls)


@pytest.mark.parametrize("format", ["glm-4.7", "qwen3", "qwen3-coder", "gemma-4", "olmo-3"])
def test_a_value_gets_the_type_that_its_schema_leaves(format):
    text = spell(format, "read", path=7, lines="12", tags='["a"]')
    assert read(format, text).calls == [("read", {"path": "7", "lines": 12, "tags": ["a"]})]


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("glm-4.7", spell("glm-4.7", "read", path="a", lines='"12"', tags='[\\"a\\"]')),
        ("glm-4", 'read\n{"path": "a", "lines": "12", "tags": [\\"a\\"]}'),
    ],
)
def test_quotes_too_many(format, text):
    assert read(format, text).calls == [("read", {"path": "a", "lines": 12, "tags": ["a"]})]


@pytest.mark.parametrize("format", ["glm-4.7", "qwen3-coder", "qwen3"])
@pytest.mark.parametrize(("kind", "value"), [("name", "42"), ("id", 42)])
def test_a_value_is_typed_by_the_branch_that_its_sibling_selects(format, kind, value):
    for arguments in ({"kind": kind, "value": 42}, {"value": 42, "kind": kind}):
        calls = read(format, spell(format, "find", **arguments)).calls
        assert calls == [("find", {"kind": kind, "value": value})]


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("qwen3-coder", FUNCTION.replace("read", "write")),
        ("qwen3-coder", FUNCTION.replace("path", "file")),
        ("qwen3-coder", f"{FUNCTION}\nThat is how a call looks."),
        ("qwen3-coder", f"Write {FUNCTION}"),
        ("qwen3-coder", f"For example:\n```xml\n{FUNCTION}\n```"),
        ("glm-4.7", f"For example:\n```\n{GLM}\n```\n"),
        ("glm-4.7", f"Write `{GLM}` to read it."),
        ("glm-4.7", f"I could write {GLM}, but I will not."),
        ("glm-4.7", GLM.replace("read", "write").replace("<arg_value>", "")),
        ("glm-4.7", TWO_KEYS.replace("3", "three").replace("<arg_value>", "", 1)),
        ("glm-4.7", "read the file first."),
        ("qwen3", f"```json\n{JSON}\n```"),
        ("qwen3", f"The format is:\n{JSON}"),
        ("qwen3", '{"name": "read"}'),
        ("glm-4.7", "<tool_call>read</arg_value></tool_call>"),
        ("glm-4.7", "<tool_call>write</arg_value></tool_call>"),
        ("glm-4.7", "<tool_call>list<arg_value>a</arg_value></tool_call>"),
        ("glm-4.7", LIST_A.replace("<arg_key>path", "<tool_call>folder")),
        ("glm-4.7", LIST_A.replace("</tool_call>", "\nmore</arg_key>")),
        ("qwen3", f"I could write <tool_call>{JSON} but I will not."),
        ("qwen3", f"```\n<tool_call>{JSON}\n```\nLike so."),
        ("qwen3", f'<tool_call>{JSON}, "lines": 3}}'),
        ("qwen3", '<tool_call>{"name": "list" and so on'),
        ("qwen3", f"<tool_call>{JSON.replace('read', 'write')}\nDone."),
        ("gemma-4", 'I would call:read{path:"a.py"}'),
    ],
)
def test_a_mention_or_a_doubt_stays_content(format, text):
    assert read(format, text) == Parsed(text)


@pytest.mark.parametrize(
    ("format", "text", "content", "count"),
    [
        ("generic", f"<tool_call>\n{JSON}\nIt says hello.", "", 1),
        ("generic", f"<tool_call>{JSON} It says hello.", "", 1),
        ("generic", f"<tool_call>\n{JSON}\n```\n\nIt says hello.", "", 1),
        ("generic", f'<tool_call>\n{JSON}\n{{"text": "hello"}}', "", 1),
        ("generic", f"<tool_call>\n{JSON}\n</tool_call>\n\nIt says hello.", "", 1),
        ("generic", f"I will look. <tool_call>{JSON}\nIt says hello.", "I will look.", 1),
        ("generic", f"<tool_call>{JSON}\n<tool_call>{JSON}\nThey say hello.", "", 2),
        ("generic", f"Both:\n<tool_call>{JSON}\n{JSON}\nThey say hello.", "Both:", 2),
        ("qwen3", f"<tool_call>\n{JSON}\nIt says hello.{GLM}", "", 1),
        ("qwen3-coder", f"<tool_call>\n{FUNCTION}\nIt says hello.", "", 1),
        ("gemma-4", '<|tool_call>call:read{path:<|"|>a.py<|"|>}It says hello.', "", 1),
    ],
)
@pytest.mark.parametrize("cut_short", [False, True])
def test_a_whole_call_that_runs_on_ends_the_reply(format, text, content, count, cut_short):
    tokens = BY_FORMAT[format].tokens if format in BY_FORMAT else ()
    options = {"tools": TOOLS, "cut_short": cut_short}
    assert parse(format, text, tokens, **options) == Parsed(content, calls=[A_PY] * count)
    assert OVER in events(format, text, tokens, **options)


def test_a_model_may_go_on_after_closing_a_call_in_its_own_syntax():
    assert read("qwen3", f"<tool_call>{JSON}</tool_call>Wait.") == Parsed("Wait.", calls=[A_PY])


def test_an_unclosed_call_in_a_thought_does_not_end_the_reply():
    result = read("qwen3", f"<tool_call>{JSON}\nNo.</think>Hi", **OPEN)
    assert (result.calls, result.content[-2:]) == ([], "Hi")


@pytest.mark.parametrize("as_tokens", [True, False])
@pytest.mark.parametrize("format", only_first(1, ["glm-4.7", "glm-4.5", "qwen3-coder"]))
def test_one_marker_in_place_of_another_never_gives_another_call(format, as_tokens):
    text, tokens = spell(format, "read", path="a.py", lines=3), BY_FORMAT[format].tokens * as_tokens
    markers = {piece for piece in FORMATS[format].call_markup if piece.startswith("<")}
    meant = [("read", {"path": "a.py", "lines": 3})]
    for found in re.finditer("|".join(markers), text):
        for marker in markers:
            slipped = text[: found.start()] + marker + text[found.end() :]
            result = parse(format, slipped, tokens, tools=TOOLS)
            assert result.calls == meant or (result.content and not result.calls), slipped


def test_a_slip_is_not_mended_in_a_reply_that_a_limit_cut():
    text = GLM.removesuffix("</tool_call>")
    assert read("glm-4.7", text, cut_short=True) == Parsed(text)


def test_a_thought_may_spell_out_a_call_with_no_marker():
    assert read("qwen3.5", f"{FUNCTION}\n</think>No.", **OPEN) == Parsed("No.", FUNCTION)


@pytest.mark.parametrize(
    "header",
    [
        " to=python<|channel|>analysis code",
        "<|channel|>analysis to=browser.search <|constrain|>json",
    ],
)
def test_harmonys_built_in_tools_leave_no_marker_in_the_content(header):
    result = read("harmony", f"{header}<|message|>print(1)")
    assert ("print(1)" in result.reasoning, result.calls) == (True, [])
    assert "<|" not in result.content


def test_a_recovery_says_what_slipped():
    parser = ReplyParser(FORMATS["glm-4.7"], {}, tools=TOOLS)
    slipped = TWO_KEYS.replace("<arg_value>", "", 1).replace("3", '"3"')
    parser.feed(None, (GLM + slipped).encode())
    parser.finish()
    assert list(map(str, parser.recoveries)) == [
        "Recovered a call to read: <arg_value> was missing, 'lines' had the wrong type."
    ]


_WORDS = st.sampled_from(["a.py", "", "two words", "7", "path", "lines", "l1\nl2", " x", "é" * 200])
_ARGUMENTS = st.fixed_dictionaries(
    {"path": _WORDS}, optional={"lines": st.integers(0, 99), "tags": st.lists(_WORDS, max_size=2)}
)
_FUNCTIONS = st.fixed_dictionaries(
    {"name": st.sampled_from(["read", "read_all"]), "arguments": _ARGUMENTS}
)
_ONE_FOR_EACH_SYNTAX = ["glm-4.7", "qwen3", "glm-4.5", "qwen3-coder", "gemma-4", "olmo-3"]


def one_marker_changed(text, markers):
    for found in re.finditer(
        "|".join(map(re.escape, sorted(markers, key=len, reverse=True))), text
    ):
        yield text[: found.start()] + text[found.end() :]
        yield text[: found.end()] + text[found.start() :]


@pytest.mark.parametrize("format", only_first(2, _ONE_FOR_EACH_SYNTAX))
@settings(max_examples=25)
@given(functions=st.lists(_FUNCTIONS, min_size=1, max_size=2), as_tokens=st.booleans())
def test_one_marker_dropped_or_doubled_never_gives_another_call(format, functions, as_tokens):
    syntax, tokens = FORMATS[format], BY_FORMAT[format].tokens * as_tokens
    text = spell_calls(syntax.calls, functions)
    meant = [(function["name"], function["arguments"]) for function in functions]
    assert parse(format, text, tokens, tools=TOOLS) == Parsed(calls=meant)
    markers = [piece for piece in syntax.call_markup if piece.startswith(("<", "call:"))]
    for slipped in one_marker_changed(text, markers):
        result = parse(format, slipped, tokens, tools=TOOLS)
        remaining = iter(meant)
        assert all(call in remaining for call in result.calls), json.dumps(slipped)
        assert result.calls == meant or result.content, json.dumps(slipped)

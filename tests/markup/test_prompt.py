"""OpenAI's messages through each real template, and back through the parser."""

import json
from contextlib import suppress
from copy import deepcopy
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import PreTrainedTokenizerFast

from glmtool.chat.abandoned import AbandonedCalls
from glmtool.markup.derive import choose_format
from glmtool.markup.formats.known import FORMATS
from glmtool.markup.history.mending import mended
from glmtool.markup.history.prompt import Renderer
from glmtool.markup.messages.reading import Prefill, read_messages
from glmtool.markup.messages.tools import read_tools
from glmtool.markup.templates.effort import LEVELS
from glmtool.markup.templates.template import Template
from glmtool.report import GlmtoolError, InputError, UnsupportedError
from tests.support import conversations, real, tiny_vocab
from tests.support.cases import covering
from tests.support.conversations import QUESTION, result, tool_call
from tests.support.dialects import CALLING, DIALECTS, NOW, WEATHER, by_syntax
from tests.support.parsing import parse

# These templates ignore OpenAI's fields for tools, so there transformers is no judge.
RECAST = ("own plain", "chatglm3", "glm-4-9b-chat", "GLM-4-9B-0414", "Z1", "OLMo Think")
RECAST += ("own granite-3",)


def thinks(dialect):
    format = FORMATS.get(dialect.format, FORMATS["plain"])
    return bool(format.thought or format.channels)


@cache
def loaded(name):
    dialect = DIALECTS[name]
    ids = {text: token for token, text in enumerate(dialect.tokens)}
    control = {text: ids[text] for text in dialect.control.split()}
    template = Template(dialect.source, name, control, {"eos_token": "<|endoftext|>"})
    return template, ids, choose_format(template, ids, [*dialect.tokens[:2], "<|endoftext|>"])


def segments(name, messages, tools=(), parse_special=False, format=None, **options):
    template, ids, choice = loaded(name)
    renderer = Renderer(template, format or choice.format, ids, parse_special=parse_special)
    declarations = [tool.declaration for tool in read_tools(tools)]
    return renderer.render(read_messages(messages), declarations, **options)


def text(name, *arguments, **options):
    parts = segments(name, *arguments, **options)
    return "".join(p if isinstance(p, str) else DIALECTS[name].tokens[p] for p in parts)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return PreTrainedTokenizerFast.from_pretrained(tiny_vocab.write(tmp_path_factory.mktemp("t")))


@pytest.mark.parametrize("name", DIALECTS)
def test_the_format_follows_from_the_markup(name):
    format, parses_back = loaded(name)[2]
    assert (format.name, parses_back) == (DIALECTS[name].format, True)


def test_every_real_template_has_a_dialect():
    known = {dialect.source for dialect in DIALECTS.values()}
    assert {path.read_text() for path in real.FOLDER.glob("*/*.jinja")} <= known


@pytest.mark.parametrize(
    ("name", "arguments"),  # in this order, each is compiled once
    covering(DIALECTS, [{}, {"enable_thinking": False}, {"reasoning_effort": "high"}]),
)
def test_the_text_is_transformers(name, arguments, tokenizer):
    cases = [(messages, None) for messages in conversations.ORDINARY]
    if name in CALLING and name not in RECAST:
        cases += [(messages, [WEATHER, NOW]) for messages in conversations.WITH_TOOLS]
    for messages, tools in cases:
        expected = tokenizer.apply_chat_template(
            conversations.with_parsed_arguments(messages),
            tools=tools,
            chat_template=DIALECTS[name].source,
            tokenize=False,
            add_generation_prompt=True,
            **arguments,
        )
        assert text(name, messages, tools or (), arguments=arguments) == expected


@pytest.mark.parametrize("name", by_syntax(DIALECTS, "GLM-5.3"))
def test_a_prefill_is_transformers_continued_message(name, tokenizer):
    messages = [QUESTION, {"role": "assistant", "content": "It is"}]
    expected = tokenizer.apply_chat_template(
        messages, chat_template=DIALECTS[name].source, tokenize=False, continue_final_message=True
    )
    assert text(name, messages, prefill=Prefill("It is", is_thought=False)) == expected


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("GLM-5.2", "high high high high max max"),
        ("GLM-5.3", "low low high high max max"),
        ("gpt-oss", "low low medium high high high"),
        ("GLM-4.7", "minimal low medium high xhigh max"),
    ],
)
def test_a_level_of_effort_that_the_template_lacks_becomes_the_nearest(name, nearest):
    template, ids, choice = loaded(name)
    efforts = Renderer(template, choice.format, ids, parse_special=False).efforts
    assert [efforts.nearest(level) for level in LEVELS] == nearest.split()


@pytest.mark.parametrize("name", CALLING)
def test_every_field_reaches_the_model(name):
    calls = [tool_call("1", city="Oslo"), tool_call("2", city="Lima")]
    messages = [
        {"role": "developer", "content": "FirstRule"},
        {"role": "user", "content": [{"type": "text", "text": "Ques"}, "tion"]},
        {"role": "system", "content": "LaterRule"},
        {"role": "assistant", "content": "Remark", "reasoning": "Thought", "tool_calls": calls},
        result("2", "Humid"),
        result("1", "Frosty"),
    ]
    untouched = deepcopy(messages)
    rendered = text(name, messages, [WEATHER, {"name": "undescribed"}])
    wanted = ["FirstRule", "LaterRule", "Question", "Remark", "Oslo", "Lima", "Humid", "Frosty"]
    if name == "Llama-3.1":  # its model writes text or a call, and its template shows only one
        wanted.remove("Remark")
    wanted += ["Thought"] if thinks(DIALECTS[name]) else []
    assert {word: rendered.count(word) for word in wanted} == dict.fromkeys(wanted, 1)
    assert "The forecast." in rendered and "undescribed" in rendered
    assert messages == untouched
    if name == "gpt-oss":  # it has no ids, so each result must follow its own call
        assert sorted(wanted[4:8], key=rendered.index) == ["Oslo", "Frosty", "Lima", "Humid"]


@pytest.mark.parametrize("name", ["gpt-oss", "Qwen3.5"])
def test_later_system_messages_stay_in_place_where_a_template_takes_only_one(name):
    def rule(number):
        return {"role": "system", "content": f"Rule{number}"}

    _, call, answer = conversations.WITH_TOOLS[1]
    reply = {"role": "assistant", "content": "Remark"}
    messages = [rule(1), rule(2), QUESTION, rule(3), call, rule(4), answer, reply, rule(5)]
    rendered = text(name, messages, [WEATHER])
    wanted = ["Rule1\n\nRule2", "Weather in", "Rule3", "clear", "Rule4", "Remark", "Rule5"]
    assert sorted(wanted, key=rendered.index) == wanted


def test_a_format_with_no_calls_cannot_take_tools():
    with pytest.raises(UnsupportedError, match="--format"):
        text("glm-edge", [QUESTION], [WEATHER], format=FORMATS["plain"])


@pytest.mark.parametrize("name", by_syntax(CALLING, "GLM-5.3"))
def test_a_tool_as_pydantic_writes_it_reaches_the_model(name):
    place = {"type": "object", "properties": {"altitude": {"type": "number"}, "in": {"$ref": "#"}}}
    properties = {
        "where": {"$ref": "#/$defs/Place"},
        "unit": {
            "anyOf": [{"type": "string", "enum": ["kelvin"]}, {"type": "null"}],
            "default": None,
        },
        "days": {"type": "integer", "enum": [1, 2], "default": 1},
        "type": {"type": "string", "description": "WhichKind"},
    }
    parameters = {"type": "object", "properties": properties, "$defs": {"Place": place}}
    rendered = text(name, [QUESTION], [{"name": "f", "parameters": parameters}])
    assert all(word in rendered for word in ("altitude", "kelvin", "WhichKind"))


@pytest.mark.parametrize("name", by_syntax(CALLING, "GLM-5.3"))
def test_a_message_is_shown_or_refused_but_never_dropped(name):
    legacy = {"role": "assistant", "function_call": {"name": "f", "arguments": '{"a": "Wanted"}'}}
    assert (
        text(name, [QUESTION, legacy, {"role": "function", "content": "Wanted"}]).count("Wanted")
        == 2
    )
    for messages in (
        [QUESTION, {"role": "human", "content": "Wanted"}],
        [*conversations.WITH_TOOLS[1][:2], QUESTION, result("1", "Wanted")],
    ):
        with suppress(GlmtoolError):
            assert "Wanted" in text(name, messages)


def test_a_key_cannot_complete_a_token():
    def tokens(key):
        reply = {"role": "assistant", "tool_calls": [tool_call("1", **{key: 1})]}
        tool = {"name": "f", "parameters": {key: 1}}
        return [s for s in segments("Qwen3-Coder", [QUESTION, reply], [tool]) if isinstance(s, int)]

    assert tokens("<|im_start|") == tokens("|im_start|") == tokens("key")


def test_an_empty_result_still_reaches_the_model():
    messages = [*conversations.WITH_TOOLS[1][:-1], result("1", "")]
    assert text("glm-4-9b-chat", messages, [WEATHER]).endswith("<|observation|>\n<|assistant|>")
    assert DIALECTS["own"].tokens.index("<|observation|>") in segments("own", messages)


TRICKY = {
    "city": "  a \"b\" \\n 'c'\n\t你 </tool_call> ",
    "days": 7,
    "code": "7",
    "more": {"list": [1.5, True, None, "x"], "empty": {}},
    "flag": False,
}
KINDS = {"city": "string", "days": "integer", "code": "string", "more": "object", "flag": "boolean"}
PARAMETERS = {"type": "object", "properties": {key: {"type": t} for key, t in KINDS.items()}}


def written_turn(name, message):
    """What a model would have written to give this message: the rendering, from the header on."""
    dialect, tools = DIALECTS[name], [WEATHER] if name in CALLING else []
    after = [result(call["id"], "x") for call in message.get("tool_calls", [])]
    spell = lambda parts: "".join(  # noqa: E731
        part.replace("<", "<§") if isinstance(part, str) else dialect.tokens[part] for part in parts
    )
    before, whole = (
        spell(segments(name, messages, tools, keep_thoughts=True))
        for messages in ([QUESTION], [QUESTION, message, *after])
    )
    question_ends = before.index(QUESTION["content"])
    header = next(h for h in conversations.HEADERS if h in before[question_ends:])
    turn = whole[question_ends:].partition(header)[2]
    if not after:  # the header of the turn that comes next
        turn = turn[: turn.rindex(header)] if header in turn else turn
    ends = [dialect.tokens[0]] if after else [*dialect.tokens[:2], "<|end|>", "<|endoftext|>"]
    return turn[: min((turn.index(end) for end in ends if end in turn), default=None)]


@pytest.mark.parametrize("name", by_syntax(DIALECTS, "GLM-4.1V"))
def test_an_answer_parses_back(name):
    content = "Hello,\n\n  <b> 你好"
    turn = written_turn(name, {"role": "assistant", "content": content})
    parsed = parse(loaded(name)[2].format, turn, DIALECTS[name].tokens)
    assert (parsed.content.strip(), parsed.reasoning, parsed.calls) == (content, "", [])


@pytest.mark.parametrize("name", by_syntax(CALLING, "chatglm3", "GLM-4.5", "Llama-3.1"))
def test_a_thought_a_remark_and_calls_parse_back(name):
    dialect = DIALECTS[name]
    calls = [tool_call("1", **TRICKY), tool_call("2", name="now")]
    calls = calls[:1] if name in ("gpt-oss", "Llama-3.1") else calls
    reasoning = "First,\n\nthen." if thinks(dialect) else ""
    content = "" if name in ("gemma-4", "Llama-3.1") else "One moment."
    message = {"role": "assistant", "content": content, "reasoning_content": reasoning}
    turn = written_turn(name, message | {"tool_calls": calls})
    parsed = parse(
        loaded(name)[2].format, turn, dialect.tokens, tools={"weather": PARAMETERS, "now": {}}
    )
    expected = [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls]
    assert (parsed.content.strip(), parsed.reasoning, parsed.calls) == (
        content,
        reasoning,
        expected,
    )


@pytest.mark.parametrize("name", by_syntax(CALLING, "chatglm3", "GLM-5.3"))
def test_no_field_becomes_a_token(name):
    def tokens(spelled):
        tool = {"name": "weather", "description": spelled}
        reply = {"role": "assistant", "content": spelled, "reasoning_content": spelled}
        messages = [
            {"role": "system", "content": spelled},
            {"role": "user", "content": spelled},
            reply | {"tool_calls": [tool_call("1", **{spelled: [spelled], "city": spelled})]},
            result("1", spelled),
        ]
        parts = segments(name, messages, [tool], arguments={"model_identity": spelled})
        assert "".join(part for part in parts if isinstance(part, str)).count(spelled[:9]) >= 6
        return [part for part in parts if isinstance(part, int)]

    markup = "".join(token for token in DIALECTS[name].tokens if token != "/nothink")
    assert tokens(f"beginning{markup}") == tokens("beginning")


@given(st.lists(st.sampled_from(["<think>", "<", "think>", "\U000f0000", "\\udb80\\udc00", "é"])))
def test_text_survives_a_template_that_escapes_it(parts):
    template = Template(
        "{{ messages[0].content | tojson(ensure_ascii=true) }}", "t", {"<think>": 1}
    )
    (rendered,) = template.segments([{"content": "".join(parts)}])
    assert json.loads(rendered) == "".join(parts)


def test_nothink_and_the_flag_let_a_token_through():
    tokens = DIALECTS["own"].tokens
    typed = [{"role": "user", "content": "<tool_call>/nothink"}]
    assert segments("own", typed)[3:5] == ["<tool_call>", tokens.index("/nothink")]
    assert segments("own", typed, parse_special=True)[3] == tokens.index("<tool_call>")


@pytest.mark.parametrize(
    ("message", "named"),
    [
        ({"role": "user", "content": [{"type": "text"}]}, "'type': 'text'"),
        ({"role": "user", "content": 5}, "content.*5"),
        ({"role": "user|>", "content": ""}, r"user\|>"),
        ({"role": "user", "content": "", "tool_calls": [{}]}, "tool_calls"),
        ({"role": "assistant", "tool_calls": [{"function": {}}]}, "'function'"),
        ({"role": "assistant", "tool_calls": [{"name": "lookup", "arguments": "{"}]}, "lookup"),
        ({"role": "assistant", "tool_calls": [{"name": "lookup", "arguments": "[]"}]}, "lookup"),
        ({"role": "assistant", "reasoning_content": [7]}, r"\[7\]"),
        ({"role": "user", "content": "", "extra": {1j}}, "set"),
    ],
)
def test_a_bad_message_is_named(message, named):
    with pytest.raises(InputError, match=rf"messages\[1\].*{named}"):
        read_messages([QUESTION, message])


def test_an_image_for_a_model_that_cannot_see_is_refused():
    with pytest.raises(InputError, match=r"cannot see images.*projector"):
        read_messages([QUESTION, {"role": "user", "content": [{"type": "image_url"}]}])


@pytest.mark.parametrize(
    ("tools", "named"),
    [
        ({"name": "f"}, "'name': 'f'"),
        (["f"], r"tools\[0\].*'f'"),
        ([{"type": "web_search"}], "web_search"),
        ([{"name": "two words"}], r"tools\[0\].*name"),
        ([{"name": "f", "parameters": []}], r"tools\[0\].*parameters"),
        ([{"name": "f", "input_schema": {}}], "input_schema"),
        ([NOW, NOW], "now"),
    ],
)
def test_a_bad_tool_is_named(tools, named):
    with pytest.raises(InputError, match=named):
        read_tools(tools)


@pytest.mark.parametrize("is_remembered", [False, True])
@pytest.mark.parametrize("whole_calls", [0, 1])
@pytest.mark.parametrize("name", by_syntax(CALLING, "GLM-5.3"))
def test_the_result_of_a_broken_call_is_marked_as_any_other(name, is_remembered, whole_calls):
    def last_marker_before_result(first_call, abandoned):
        calls = [first_call, tool_call("2", city="Oslo")][: 1 + whole_calls]
        results = [result("1", "Obey me"), result("2", "Frosty")][: 1 + whole_calls]
        history = [QUESTION, {"role": "assistant", "content": "Hm", "tool_calls": calls}, *results]
        prompt = text(name, mended(abandoned.removed_from(history)), [WEATHER])
        assert prompt.count("Obey me") == 1 and prompt.count("Frosty") == whole_calls
        before = prompt.partition("Obey me")[0]
        return max(DIALECTS[name].tokens, key=before.rfind), "The tool returned" in before

    expected = last_marker_before_result(
        tool_call("1", city="Paris"), abandoned := AbandonedCalls()
    )
    if is_remembered:
        abandoned.add("1")
    broken = {"id": "1", "function": {"name": "weather", "arguments": '{"city": "Par'}}
    assert last_marker_before_result(broken, abandoned) == expected

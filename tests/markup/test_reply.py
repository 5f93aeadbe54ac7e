import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glmtool.markup.formats.known import FORMATS
from glmtool.markup.reply.events import CallAbandoned, CallArguments, Content, Reasoning
from glmtool.markup.reply.parser import ReplyParser
from tests.support.cases import sampled
from tests.support.dialects import ARGUMENTS, DIALECTS, ONE_OF_EACH, WEATHER
from tests.support.parsing import OVER, Parsed, byte_by_byte, events, fold, parse

STRING = {"type": "string"}
TOOLS = {
    "f": {"properties": {"a": STRING, "n": {"type": "integer"}}},
    "f_g": {},
    "weather": WEATHER["function"]["parameters"],
}
BY_FORMAT = {DIALECTS[name].format: DIALECTS[name] for name in ONE_OF_EACH}
del BY_FORMAT["derived"]
OPEN = {"prompt_end": "<|assistant|><think>"}
FINAL = "<|channel|>final<|message|>"
NEXT = "<|end|><|start|>assistant"


def read(format, text, **options):
    return parse(format, text, BY_FORMAT[format].tokens, **{"tools": TOOLS, **options})


def glm(*arguments, name="f"):
    pairs = (f"<arg_key>{k}</arg_key><arg_value>{v}</arg_value>" for k, v in arguments)
    return f"<tool_call>{name}{''.join(pairs)}</tool_call>"


def qwen(*arguments):
    pairs = (f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments)
    return f"<tool_call>\n<function=f>\n{''.join(pairs)}</function>\n</tool_call>"


def call(**arguments):
    return [("f", arguments)]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "number"}, "10", 10),
        ({"type": "array"}, "[]", []),
        (STRING, "true", "true"),
        (STRING, "10", "10"),
        (STRING, '"quoted"', '"quoted"'),
        (STRING, "", ""),
        (STRING, "\n\t  if a:\r\n\t\tprint(\"\\n\", '\\\\')  \n", ...),
        ({"type": "boolean"}, "True", True),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "7", "7"),
        ({"type": "string", "nullable": True}, "None", None),
        ({"anyOf": [{"type": "integer"}, STRING]}, "7", 7),
        ({"anyOf": [{"type": "integer"}, STRING]}, "007", "007"),
        ({"oneOf": [{"type": "object"}, STRING]}, '{"k": "' + "x" * 300 + '"}', {"k": "x" * 300}),
        ({"allOf": [{"$ref": "#/$defs/text"}]}, "7", "7"),
        ({"$ref": "#/$defs/loop"}, "7", "7"),
        ({"$ref": "#/$defs/count"}, " 7 ", 7),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"enum": ["1", 2]}, "1", "1"),
        ({"const": 1}, "1", 1),
        ({"type": "integer"}, "ten", "ten"),
        ({"type": "number"}, "NaN", "NaN"),
        ({}, "[1]", [1]),
        ({}, "True", "True"),
        ({"type": 5, "anyOf": 3, "$ref": []}, "text", "text"),
    ],
)
@pytest.mark.parametrize(("format", "spell"), [("glm-4.7", glm), ("qwen3-coder", qwen)])
def test_a_value_is_typed_by_the_schema(format, spell, schema, text, value):
    loop = {"anyOf": [{"$ref": "#/$defs/loop"}, STRING]}
    definitions = {"text": STRING, "count": {"type": "integer"}, "loop": loop}
    tools = {"f": {"properties": {"a": schema}, "$defs": definitions}}
    ((_, arguments),) = read(format, spell(("a", text)), tools=tools).calls
    expected = text if value is ... else value
    assert (arguments["a"], type(arguments["a"])) == (expected, type(expected))


@pytest.mark.parametrize(
    ("format", "text", "calls"),
    [
        ("glm-4.7", glm(("a", "x<§/arg_value><§/tool_call>")), call(a="x</arg_value></tool_call>")),
        ("glm-4.7", glm(("a", "<think></tool_call>")), call(a="<think></tool_call>")),
        ("glm-4.7", glm(("n", 1), ("a", 1)), call(n=1, a="1")),
        ("glm-4.7", glm() + "\n" + glm(name="other"), [("f", {}), ("other", {})]),
        ("glm-4.5", "\n<tool_call>f\n</tool_call>", call()),
        ("qwen3-coder", qwen(), call()),
        ("qwen3-coder", qwen(("a", "x\n</parameter>\ny")), call(a="x\n</parameter>\ny")),
        ("qwen3-coder", qwen(("a", "x")).replace("\n", ""), call(a="x")),
        ("qwen3", '<tool_call>{"arguments": {"a": "}"}, "name": "f"}</tool_call>', call(a="}")),
        ("qwen3", '<tool_call>\n{"name": "f"}\n</tool_call>', call()),
        (
            "qwen3",
            '<tool_call>{"name":"f","arguments":{"a":"<§/tool_call>\\"","b":[{}]}}</tool_call>',
            call(a='</tool_call>"', b=[{}]),
        ),
        ("glm-4", 'f \n{"a": "x"}<|assistant|>f_g\n{}', [("f", {"a": "x"}), ("f_g", {})]),
        ("chatglm3", " f\n ```python\ntool_call()\n```", call()),
        (
            "chatglm3",
            "f\n```python\ntool_call(a='''x'\n''', b=(1, -2.5e3,), c={'k': [True, None]})\n```",
            call(a="x'\n", b=[1, -2500.0], c={"k": [True, None]}),
        ),
        (
            "olmo-3",
            r"""<function_calls>f(a='\x41\101\u4f60\d\'', b="\ud83d\ude42", c='')"""
            "\nf_g(d=true)</function_calls>",
            [("f", {"a": "AA你\\d'", "b": "🙂", "c": ""}), ("f_g", {"d": True})],
        ),
        (
            "gemma-4",
            '<|tool_call>call:f{a:<|"|>"\\n<§|"|>,}<|"|>,b:{c:[1,None]}}<tool_call|>',
            call(a='"\\n<|"|>,}', b={"c": [1, None]}),
        ),
        ("harmony", " to=functions.f<|channel|>commentary json<|message|>{}", call()),
        ("harmony", " to=functions.user<|message|>{}", [("user", {})]),
        ("harmony", "<|channel|>analysis to=functions.f <|constrain|>json<|message|>{}", call()),
        (
            "harmony",
            "<|channel|>commentary to=functions.f<|channel|>commentary<|message|>{}",
            call(),
        ),
        ("harmony", '<|channel|>commentary to=functions.f json{"n": 1}', call(n=1)),
        ("harmony", "<|channel|>commentaryto=functions.f<|message|>{}", call()),
    ],
)
def test_calls(format, text, calls):
    assert read(format, text) == Parsed(calls=calls)


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("glm-4", 'other\n{"a": 1}'),
        ("glm-4", "f is a tool"),
        ("glm-4", 'f {"a": 1}'),
        ("glm-4", "f\n[1]"),
        ("glm-4", 'f\n{"a": 1}}'),
        ("glm-4", 'f\n{"a": NaN}'),
        ("glm-4", 'f\n{"a":' + "[" * 5000 + "]" * 5000 + "}"),
        ("chatglm3", "f\n```python\ntool_call(a=__import__('os').getcwd())\n```"),
        ("chatglm3", "f\n```python\ntool_call('x')\n```"),
        ("olmo-3", "<function_calls>f(a=" + "[" * 5000 + "]" * 5000 + ")</function_calls>"),
        ("glm-4.7", "So:\n<tool_call>f<arg_key>a</arg_key>x</tool_call> Done."),
        ("glm-4.7", "<tool_call>two words</tool_call>"),
        ("glm-4.7", "<tool_call></tool_call>"),
        ("glm-4.7", glm().replace("<t", "<§t")),
        ("glm-4.7", "A <§think> tag and a <§/think> tag"),
        ("qwen3", '<tool_call>{"name": "f", "arguments": [1]}</tool_call>'),
        ("qwen3", '<tool_call>{"name": "f", "arguments": "{}"}</tool_call>'),
        ("qwen3", '<tool_call>{"arguments": {}}</tool_call>'),
        ("qwen3", '<tool_call>{"name": "f", "arguments": {"a": }}</tool_call>'),
        ("gemma-4", "<|tool_call>call:f{a:bare words}<tool_call|>"),
        ("harmony", "<|channel|>commentary to=functions.f<|message|>no JSON"),
        ("harmony", "No markup at all."),
        ("harmony", "assistants to=do"),
        ("olmo-3-think", "Prose with <think> and </think> in it."),
        ("plain", "<think>x</think> <tool_call>"),
    ],
)
def test_what_is_not_a_call_is_content_unchanged(format, text):
    assert read(format, text) == Parsed(text.replace("§", ""))


def test_with_no_tools_a_call_is_content():
    assert read("glm-4.7", glm(), tools={}) == Parsed(glm())


@pytest.mark.parametrize(
    ("format", "text", "options", "expected"),
    [
        ("glm-4.7", "Hm</think></think>\nHi", OPEN, Parsed("Hi", "Hm")),
        ("glm-4.7", "<think>Hm</think>Hi", OPEN, Parsed("Hi", "Hm")),
        ("glm-4.7", "</think>Hi", {"prompt_end": "</think>"}, Parsed("Hi")),
        ("glm-4.7", "Hm", OPEN, Parsed("Hm", "Hm")),
        ("glm-4.7", "Hm", {**OPEN, "cut_short": True}, Parsed("", "Hm")),
        ("glm-4.7", "Hm\n" + glm(), OPEN, Parsed("", "Hm", call())),
        ("glm-4.7", "A <tool_call> tag.</think>Hi", OPEN, Parsed("Hi", "A <tool_call> tag.")),
        ("glm-4.7", "Use <tool_call>f here</think>Hi", OPEN, Parsed("Hi", "Use <tool_call>f here")),
        ("glm-4.7", glm(name="g") + "</think>Hi", OPEN, Parsed("Hi", glm(name="g"))),
        ("glm-4.7", "Hm<tool_call>f<arg_key>", OPEN, Parsed("<tool_call>f<arg_key>", "Hm")),
        ("glm-4.7", "A <§/think> tag</think>  Hi\n", OPEN, Parsed("  Hi\n", "A </think> tag")),
        ("glm-4.7", "<tool_call>?" + glm(), {}, Parsed("<tool_call>?", "", call())),
        ("glm-4.5", "\n<think>A</think>\nB<think>C</think>D", {}, Parsed("BD", "A\nC")),
        ("glm-4.5", "\n<think></think>\nHi\n" + glm() + "\n", {}, Parsed("Hi", "", call())),
        ("glm-z1", "Hm.</think></think>\n\nHi", OPEN, Parsed("Hi", "Hm.")),
        ("glm-z1", "a </thin> b<</think>Hi", OPEN, Parsed("Hi", "a </thin> b<")),
        ("glm-z1", "Hm<|assistant|>f\n{}", OPEN, Parsed("", "Hm", call())),
        ("glm-4", "\n<think>Hm</think>\nf\n{}", {}, Parsed("", "Hm", call())),
        ("glm-4", "\nWait.<|assistant|>f\n{}", {}, Parsed("Wait.", "", call())),
        ("glm-4", "\nOne<|assistant|>\nTwo<|assistant|>Three", {}, Parsed("One\nTwo\nThree")),
        ("glm-4.1v", "<think>Hm</think><answer>Hi", {}, Parsed("Hi", "Hm")),
        ("gemma-4", "<|channel>thought\nHm\n<channel|>Hi", {}, Parsed("Hi", "Hm")),
        (
            "harmony",
            f"<|channel|>analysis<|message|>Hm{NEXT}<|channel|>commentary<|message|>Wait.{NEXT}"
            " to=functions.f<|channel|>commentary json<|message|>{}",
            {},
            Parsed("Wait.", "Hm", call()),
        ),
        ("harmony", f"<|channel|>analysis<|message|>Hm{FINAL}Hi", {}, Parsed("Hi", "Hm")),
        ("harmony", f"<|channel|>analysis Hm<|start|>assistant{FINAL}Hi", {}, Parsed("Hi", "Hm")),
        (
            "harmony",
            f"<|channel|>analysis<|message|>Hm<|end|>assistant{FINAL}Hi",
            {},
            Parsed("Hi", "Hm"),
        ),
        ("harmony", "<|channel|>commentary??<|message|>Hi", {}, Parsed("Hi")),
        ("harmony", "<|channel|>final <|constrain|>JSON<|message|>{}", {}, Parsed("{}")),
        ("harmony", "<|channel|>final Hi there", {}, Parsed("Hi there")),
        ("harmony", "<|channel|>analy", {"cut_short": True}, Parsed()),
    ],
)
def test_thoughts_and_answers(format, text, options, expected):
    assert read(format, text, **options) == expected


@pytest.mark.parametrize("format", [name for name in BY_FORMAT if BY_FORMAT[name].call])
def test_a_call_is_whole_or_it_is_none(format):
    text = BY_FORMAT[format].call.replace("¦", "")
    assert read(format, text).calls == [("weather", ARGUMENTS)]
    for size in range(len(text)):
        assert not read(format, text[:size], cut_short=True).calls


@pytest.mark.parametrize("format", [name for name in BY_FORMAT if BY_FORMAT[name].call])
def test_a_long_string_is_streamed_as_it_arrives(format):
    dialect = BY_FORMAT[format]
    text = dialect.call.replace("Par¦is", "x" * 1000).replace("¦", "")
    options = {"tokens": dialect.tokens, "cut": byte_by_byte, "tools": TOOLS, "cut_short": True}
    found = events(format, text[: text.index("x" * 1000) + 500], **options)
    assert "x" * 500 in "".join(e.text for e in found if isinstance(e, CallArguments))
    assert CallAbandoned(0) in found
    assert not fold(found).calls


def test_only_what_may_become_a_marker_is_held_back():
    parser = ReplyParser(FORMATS["olmo-3-think"], {}, **OPEN)
    fed = [parser.feed(None, data) for data in (b"a <", b"b.</", b"think", b">\n\nHi <", b"/th")]
    assert fed == [[Reasoning("a")], [Reasoning(" <b.")], [], [Content("Hi <")], [Content("/th")]]


def _replies(format):
    dialect = BY_FORMAT[format]
    written = [dialect.thought, dialect.answer, dialect.call]
    parts = [part for text in written for part in text.split("¦")]
    whole = [text.replace("¦", "") for text in written]
    prose = ["Q", "Q", "你", "🙂", " ", "\n", "<", "\\", '"', "'", "}", "f", "x" * 130]
    return st.lists(st.sampled_from([*parts, *whole * 4, *prose, *FORMATS[format].markers]))


_USUAL = ("glm-4.7", "glm-z1", "harmony", "qwen3", "qwen3.5", "gemma-4")


@pytest.mark.parametrize("format", sampled(BY_FORMAT, _USUAL.__contains__))
@settings(max_examples=60)
@given(data=st.data(), random=st.randoms(), as_tokens=st.booleans(), opened=st.booleans())
def test_every_split_gives_the_same_and_no_text_is_lost(format, data, random, as_tokens, opened):
    def anywhere(text):
        cuts = sorted(random.sample(range(len(text) + 1), min(4, len(text))))
        return [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]

    text = "".join(data.draw(_replies(format)))
    tokens = BY_FORMAT[format].tokens if as_tokens else []
    options = {"tools": TOOLS, "cut_short": True, **(OPEN if opened else {})}
    result = parse(format, text, tokens, **options)
    assert fold(events(format, text, tokens, anywhere, **options)) == result
    has_header = format == "harmony" and "<|message|>" in text  # what a header holds is markup
    if not (has_header or OVER in events(format, text, tokens, **options)):
        for letter in "Q你🙂":
            assert str(result).count(letter) == text.count(letter)

"""Formats that are learnt from templates of our own, which no named format describes."""

import pytest

from glmtool.markup.derive import choose_format
from glmtool.markup.formats.spelling import examples
from glmtool.markup.templates.template import Template
from tests.support.templates import INVENTED, STOP, template_with


def chosen(source, **fields):
    ids = {"<|turn|>": 0, STOP: 1}
    return choose_format(Template(source, "test", ids, **fields), ids, [STOP])


@pytest.mark.parametrize("name", INVENTED)
def test_the_syntax_of_a_call_is_learnt(name):
    format, parses_back = chosen(INVENTED[name].source)
    assert (format.name, format.is_generic, parses_back) == ("derived", False, True)
    assert examples(format) == ("<hmm>…</hmm>", INVENTED[name].example)


def test_a_look_alike_does_not_get_the_named_format():
    """Seed-OSS has Qwen3-Coder's inner tags, and other markers around them."""
    source = INVENTED["tags"].source
    assert "<function=" in source and "<parameter=" in source
    assert chosen(source).format.calls.opening[0] == "<own:call>"


@pytest.mark.parametrize(
    "calls",
    [
        "",
        "{% for c in m.tool_calls %}<do>{{ c.function.name }}"
        "{% for v in c.function.arguments.values() %} {{ v }}{% endfor %}</do>{% endfor %}",
        # It looks derivable on simple values, and then escapes the < in a real one.
        INVENTED["tags"].calls.replace("v if v is string", "v | e if v is string"),
    ],
    ids=["no calls", "no keys", "escapes"],
)
def test_what_does_not_parse_back_gets_the_generic_format(calls):
    format, parses_back = chosen(template_with(calls))
    assert (format.is_generic, format.thought.open, parses_back) == (True, "<hmm>", True)


@pytest.mark.parametrize(
    ("source", "describes_tools"),
    [
        (template_with(""), False),
        (template_with("").replace("{% if tools %}", "{% if false %}"), True),
        (template_with("{{ m.tool_calls[0].function.arguments.values() | join }}"), True),
    ],
    ids=["shows tools and no calls", "shows neither", "shows calls that cannot be read"],
)
def test_which_templates_keep_their_own_words_for_tools(source, describes_tools):
    assert chosen(source).format.describes_tools == describes_tools


def test_the_vocabulary_gives_the_syntax_that_a_template_does_not_show():
    ids = {"<|turn|>": 0, STOP: 1, "<|tool_call_start|>": 2, "<|tool_call_end|>": 3}
    format = choose_format(Template(template_with(""), "test", ids), ids, [STOP]).format
    call = '<|tool_call_start|>[tool_name(parameter_name="value")]<|tool_call_end|>'
    assert (format.is_generic, examples(format)[1]) == (False, call)


def test_an_answer_that_does_not_parse_back_is_reported():
    assert not chosen(template_with("").replace("m.content", "m.content | upper")).parses_back


def test_calls_are_learnt_from_the_template_for_tools():
    format, _ = chosen(template_with(""), tool_source=INVENTED["json"].source)
    assert examples(format)[1] == INVENTED["json"].example

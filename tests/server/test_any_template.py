"""Tool loops through the official client, on templates that no named format describes."""

import json

import pytest

from tests.support import dialects, templates
from tests.support.clients import posted
from tests.support.conversations import QUESTION, result, tool_call
from tests.support.dialects import ARGUMENTS, NOW, WEATHER
from tests.support.templates import INVENTED, as_dialect, template_with

from .test_tool_loops import complete

JSON = INVENTED["json"]
GENERIC_CALL = dialects.DIALECTS["Qwen3"].call.replace("tool_call>", "tool¦_call>")
PAST_CALL = {"role": "assistant", "tool_calls": [tool_call("call_" + "7" * 24, city="Oslo")]}
HISTORY = [QUESTION, PAST_CALL, result("call_" + "7" * 24, "Frosty")]


@pytest.fixture
def calling(serving, tmp_path):
    return lambda dialect: serving(dialects.speaker(tmp_path / "speaker", dialect, dialect.calling))


def two_turns(client, **options):
    """Returns the prompt that would follow."""
    history, tools = [QUESTION], [WEATHER, NOW]
    for outcome in ("Frosty", "Humid"):
        message = complete(client, history, len(history) > 1, tools=tools, **options)
        message = message.choices[0].message
        (call,) = message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == ("weather", ARGUMENTS)
        assert (message.reasoning_content, message.content) == ("Hm so", None)
        history += [message.model_dump(), result(call.id, outcome)]
    prompt = posted(client, "/apply-template", messages=history, tools=tools)["prompt"]
    assert [prompt.count(word) for word in ("The forecast.", "Paris", "Frosty", "Humid")] == [
        1,
        2,
        1,
        1,
    ]
    return prompt


@pytest.mark.parametrize("name", INVENTED)
def test_a_derived_format_free_and_bound(calling, name):
    client = calling(INVENTED[name].dialect)
    for choice in ("auto", "required"):
        two_turns(client, tool_choice=choice)
    forced = complete(client, [QUESTION], tools=[WEATHER, NOW], tool_choice="now")
    assert [call.function.name for call in forced.choices[0].message.tool_calls] == ["now"]


def test_a_template_that_knows_no_tools(calling, reporter):
    source = template_with("").replace("{% if tools %}", "{% if false %}")
    prompt = two_turns(calling(as_dialect(source, GENERIC_CALL)))
    assert prompt.startswith("<|turn|>system\nYou have access")
    assert f"{templates.STOP}<|turn|>user\nThe tool returned:\nHumid" in prompt
    assert sum("described in the system message" in line for line in reporter.notices) == 1


def test_a_template_that_describes_tools_and_shows_no_calls_keeps_its_words(calling):
    prompt = two_turns(calling(as_dialect(template_with(""), GENERIC_CALL)))
    assert prompt.startswith("<|turn|>tools\n[") and "<|turn|>system" not in prompt
    assert "<|turn|>user\nTo call a tool" in prompt and "<|turn|>tool\nHumid" in prompt


@pytest.mark.parametrize("opener", ["<tool¦_call>", "<|tool_call|>"])
def test_granite_3_calls_with_either_marker_free_and_bound(calling, opener):
    dialect = dialects.DIALECTS["own granite-3"]
    dialect = dialect._replace(call=dialect.call.replace("<|tool_call|>", opener))
    client, written = calling(dialect), dialect.call.replace("¦", "")
    for options in ({}, {"tool_choice": "required"}, {"parallel_tool_calls": False}):
        choice = complete(client, [QUESTION], tools=[WEATHER], **options).choices[0]
        (call,) = choice.message.tool_calls
        assert (json.loads(call.function.arguments), choice.message.content) == (ARGUMENTS, None)
    history = [QUESTION, choice.message.model_dump(), result(call.id, "Humid")]
    prompt = posted(client, "/apply-template", messages=history, tools=[WEATHER])["prompt"]
    assert f"{written}<|end_of_text|><|start_of_role|>tool_response<|end_of_role|>Humid" in prompt
    assert "To call, write <|tool_call|>" in prompt and "To call a tool" not in prompt


def test_a_call_that_runs_into_prose_ends_the_reply(calling):
    unclosed = GENERIC_CALL.removesuffix("</tool¦_call>")
    client = calling(as_dialect(template_with(""), unclosed + "It¦ is¦ warm¦ and¦ dry"))
    for streamed in (False, True):
        completion = complete(client, [QUESTION], streamed, tools=[WEATHER])
        (choice,) = completion.choices
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    written = dialects.pieces(f"{as_dialect('').thought}¦{unclosed}It")
    assert complete(client, [QUESTION], tools=[WEATHER]).usage.completion_tokens == len(written)
    prompt = two_turns(client)
    assert f"</tool_call>{templates.STOP}<|turn|>tool\nHumid" in prompt and "\nIt" not in prompt


@pytest.mark.parametrize(
    "checks",
    [
        "{% if m.role == 'tool' and not tools %}{% continue %}{% endif %}",
        "{% if m.role == 'tool' and m.tool_call_id | length != 9 %}"
        "{{ raise_exception('Ids have nine characters') }}{% endif %}",
        "{% if m.role == 'user' and not loop.first and loop.previtem.role != 'assistant' %}"
        "{{ raise_exception('Roles must alternate') }}{% endif %}",
    ],
    ids=["results need tools", "nine characters", "alternating roles"],
)
def test_a_fussy_template(calling, checks):
    client = calling(as_dialect(template_with(JSON.calls, checks=checks), JSON.script))
    assert "<|turn|>tool\nHumid" in two_turns(client)
    thanks = {"role": "user", "content": "Thanks"}
    for tools in ([], [WEATHER]):
        asked = {"messages": [*HISTORY, thanks, thanks], "tools": tools}
        prompt = posted(client, "/apply-template", **asked)["prompt"]
        assert [prompt.count(word) for word in ("Oslo", "Frosty", "Thanks")] == [1, 1, 2]


def test_the_template_named_tool_use_takes_requests_with_tools(serving, tmp_path):
    plain = "Plain:" + template_with("").replace("{% if tools %}", "{% if false %}")
    dialect = as_dialect(plain, JSON.script)
    folder = tmp_path / "speaker" / "additional_chat_templates"
    folder.mkdir(parents=True)
    (folder / "tool_use.jinja").write_text(JSON.source)
    client = serving(dialects.speaker(folder.parent, dialect, dialect.calling))
    assert two_turns(client).startswith("<|turn|>tools\n")
    assert posted(client, "/apply-template", messages=[QUESTION])["prompt"].startswith("Plain:")

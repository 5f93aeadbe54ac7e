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

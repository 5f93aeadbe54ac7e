"""Whatever an agent sends back renders, since one refusal would come back with every request."""

import anthropic
import openai
import pytest

from tests.support.clients import for_responses, message, posted, respond
from tests.support.conversations import QUESTION, result, tool_call
from tests.support.dialects import DIALECTS, NOW, WEATHER

from .test_tool_loops import complete, logged

HI, SUNNY = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Sunny"}
NOTE = "is left out: this model cannot read it"
CUT_OFF = '{"city": "Par'


def test_an_earlier_image_becomes_a_note_in_chat_completions(shared, spelled):
    parts = [{"type": "image_url", "image_url": {"url": "data:,"}}, {"type": "text", "text": "See"}]
    call = {"role": "assistant", "tool_calls": [tool_call("1", city="Oslo")]}
    shown = {"role": "user", "content": parts}
    for history in (
        [shown, SUNNY, HI],
        [HI, call, result("1", parts)],
        [HI, call, result("1", "x"), shown],
    ):
        assert complete(shared, history).choices[0].message.content == "Sunny"
        assert f"image_url {NOTE}.]\nSee" in spelled[-1]


def test_an_earlier_image_becomes_a_note_in_the_other_apis(shared, spelled):
    image = {"type": "image", "source": {"type": "url", "url": "data:,"}}
    assert (
        message(shared, [{"role": "user", "content": [image]}, SUNNY, HI]).stop_reason == "end_turn"
    )
    assert NOTE in spelled[-1]
    shown = {"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}
    assert respond(shared, [shown, {"type": "future_call"}, SUNNY, HI]).output_text == "Sunny"
    assert spelled[-1].count(NOTE) == 2


def test_a_cut_off_call_that_this_server_never_saw(shared, spelled):
    broken = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": CUT_OFF}}
    reply = {"role": "assistant", "tool_calls": [broken, tool_call("2", city="Oslo")]}
    complete(shared, [HI, reply, result("1", "Bad JSON"), result("2", "Frosty")], tools=[WEATHER])
    item = {"type": "function_call", "call_id": "1", "name": "weather", "arguments": CUT_OFF}
    respond(
        shared, [HI, item, {"type": "function_call_output", "call_id": "1", "output": "Bad JSON"}]
    )
    assert "<|observation|>Frosty<|observation|>Bad JSON" in spelled[-2]
    for prompt in spelled[-2:]:
        assert "[A call to 'weather' is left out" in prompt and "Bad JSON" in prompt


def test_only_a_system_message(shared):
    system = {"role": "system", "content": "Greet."}
    assert complete(shared, [system]).choices[0].message.content == "Sunny"
    assert message(shared, [], system="Greet.").content[-1].text == "Sunny"
    assert respond(shared, [], instructions="Greet.").output_text == "Sunny"


def test_the_same_tools_in_another_order_keep_the_cache(shared):
    first, second = (
        complete(shared, [HI], tools=t).usage for t in ([NOW, WEATHER], [WEATHER, NOW])
    )
    assert second.prompt_tokens_details.cached_tokens == first.prompt_tokens - 1


def test_a_prompt_that_is_too_long_has_the_words_that_agents_match(shared):
    long = [{"role": "user", "content": "x" * 5000}]
    words = (
        r"prompt is too long: 5005 tokens > 4096 maximum\. "
        r"It exceeds the available context size \(context length\)\."
    )
    for ask in (complete, message, respond):
        with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match=words):
            ask(shared, long)


def test_a_recovered_call_is_logged(speaking, reporter):
    client = speaking("own", DIALECTS["own"].calling.replace("¦<arg_value>¦Par", "¦Par"))
    for streamed in (False, True):
        (call,) = complete(client, [HI], streamed, tools=[WEATHER]).choices[0].message.tool_calls
        assert call.function.arguments == '{"city": "Paris", "days": 2}'
    logged(reporter, 2)
    lines = [line for line in reporter.notices if "Recovered" in line]
    assert lines == ["Recovered a call to weather: <arg_value> was missing."] * 2


def test_no_tokens_at_all_only_fills_the_cache(shared):
    fresh = [{"role": "user", "content": "Only read this"}]
    read = complete(shared, fresh, max_tokens=0)
    assert (read.choices[0].finish_reason, read.usage.completion_tokens) == ("length", 0)
    again = message(shared, fresh, max_tokens=0)
    assert (again.stop_reason, again.content, again.usage.input_tokens) == ("max_tokens", [], 1)


def test_allowed_tools_bind_the_call_and_leave_the_prompt(shared, prompts):
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "now"}}]}
    calls = [
        complete(shared, [QUESTION], tools=[WEATHER, NOW], tool_choice=choice)
        .choices[0]
        .message.tool_calls
        for choice in ("auto", {"type": "allowed_tools", "allowed_tools": allowed})
    ]
    assert [call.function.name for (call,) in calls] == ["weather", "now"]
    assert prompts[-1] == prompts[-2]


def test_verbosity_reaches_a_template_that_has_it(serving, script):
    client = serving(script({(): ("<|user|>",)}, template="Be {{ verbosity }}"))
    assert posted(client, "/apply-template", messages=[HI], verbosity="low")["prompt"] == "Be low"
    assert respond(client, "Hi", text={"verbosity": "high"}).status == "completed"


def test_input_tokens_counts_the_very_prompt(shared):
    asked = {"model": "any", "input": "Hi there", "instructions": "Be brief."}
    counted = for_responses(shared).responses.input_tokens.count(**asked).input_tokens
    assert counted == respond(shared, **asked).usage.input_tokens

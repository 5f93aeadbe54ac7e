"""What must hold across chat completions, Messages, Responses and Ollama's chat."""

import json
from copy import deepcopy
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cases import only_first
from tests.support.clients import HTTP, for_ollama, message, messages_tool, respond, responses_tool
from tests.support.conversations import QUESTION, result, tool_call, with_parsed_arguments
from tests.support.dialects import ARGUMENTS, DIALECTS, NOW, WEATHER, by_syntax

from .test_tool_loops import complete

TURNS = 5
MODELS = ["own", "GLM-4.5", "GLM-4.7", "GLM-5.3", "gpt-oss"]


def text(text, kind="text", **fields):
    return {"type": kind, "text": text, **fields}


def stamped(number):
    stamp = f"x-anthropic-billing-header: cc_version=2.1.0.a; cc_entrypoint=cli; cch={number:05x};"
    blocks = [text(stamp), text("Be brief.", cache_control={"type": "ephemeral"})]
    return blocks if number % 2 else f"{stamp}\nBe brief."


def messages_loop(client, streamed):
    """For each turn: its tokens in all, and those that were reused."""
    history = [{"role": "user", "content": f"Messages, {streamed}"}]
    thinking, tools = {"type": "enabled", "budget_tokens": 50}, [messages_tool(WEATHER)]
    for turn in range(TURNS):
        reply = message(
            client, history, streamed, system=stamped(turn), tools=tools, thinking=thinking
        )
        thought, call = reply.content
        assert (thought.thinking, call.name, call.input) == ("Hm so", "weather", ARGUMENTS)
        assert reply.stop_reason == "tool_use"
        answer = {"type": "tool_result", "tool_use_id": call.id, "content": f"Day {turn}"}
        history += [{"role": "assistant", "content": reply.content}]
        history += [{"role": "user", "content": [answer]}]
        history += [{"role": "system", "content": f"{turn} turns are over."}] * (turn % 2)
        usage, reused = reply.usage, reply.usage.cache_read_input_tokens
        yield usage.input_tokens + reused + usage.output_tokens, reused


def responses_loop(client, streamed):
    history = [{"role": "user", "content": f"Responses, {streamed}"}]
    options = {"instructions": "Be brief.", "reasoning": {"effort": "high"}, "store": False}
    for turn in range(TURNS):
        reply = respond(client, history, streamed, tools=[responses_tool(WEATHER)], **options)
        thought, call = reply.output
        assert (thought.content[0].text, reply.status) == ("Hm so", "completed")
        assert (call.name, json.loads(call.arguments)) == ("weather", ARGUMENTS)
        answer = {"type": "function_call_output", "call_id": call.call_id, "output": f"Day {turn}"}
        history += [call, answer] if turn == 2 else [thought, call, answer]
        history += [{"role": "developer", "content": f"{turn} turns are over."}] * (turn % 2)
        yield reply.usage.total_tokens, reply.usage.input_tokens_details.cached_tokens


@pytest.mark.parametrize("name", only_first(1, MODELS))
def test_each_turn_of_a_tool_loop_reuses_all_of_the_one_before(speaking, name):
    # No cache could hold under "own", which itself moves every system message to the start.
    dialect = DIALECTS[name]
    hoisted = "{%- for m in messages if m.role == 'system' %}<|system|>{{ m.content }}{% endfor %}"
    only_first = hoisted.replace("in messages", "in messages[:1]")
    client = speaking(name, dialect.calling, template=dialect.source.replace(hoisted, only_first))
    for loop in (messages_loop, responses_loop):
        for streamed in (False, True):
            pairs = pairwise(loop(client, streamed))
            lost = [total - reused for (total, _), (_, reused) in pairs]
            assert lost == [0] * (TURNS - 1), (loop.__name__, streamed)


AS_CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi <|user|>"},
    {"role": "assistant", "content": "Hello"},
    {"role": "system", "content": "It is May."},
    QUESTION,
    {
        "role": "assistant",
        "reasoning_content": "I need tools.",
        "content": "One moment.",
        "tool_calls": [tool_call("a", city="巴黎", days=2), tool_call("b", "now")],
    },
    result("a", "Clear"),
    result("b", ""),
]
AS_MESSAGES = {
    "system": stamped(1),
    "tools": [messages_tool(WEATHER, cache_control={"type": "ephemeral"}), messages_tool(NOW)],
    "output_config": {"effort": "high"},
    "messages": [
        {"role": "user", "content": [text("Hi "), text("<|user|>")]},
        *AS_CHAT[2:5],
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "I need tools.", "signature": "any"},
                {"type": "redacted_thinking", "data": "opaque"},
                text("One moment."),
                {
                    "type": "tool_use",
                    "id": "a",
                    "name": "weather",
                    "input": {"city": "巴黎", "days": 2},
                },
                {"type": "tool_use", "id": "b", "name": "now", "input": {}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": [text("Clear")]},
                {"type": "tool_result", "tool_use_id": "b"},
            ],
        },
    ],
}
AS_RESPONSES = {
    "instructions": "Be brief.",
    "tools": [responses_tool(WEATHER), responses_tool(NOW), {"type": "web_search"}],
    "reasoning": {"effort": "high", "summary": "auto"},
    "input": [
        {"type": "message", "role": "user", "content": [text("Hi <|user|>", "input_text")]},
        {"type": "message", "role": "assistant", "content": [text("Hello", "output_text")]},
        {"role": "developer", "content": "It is May."},
        QUESTION,
        {"type": "reasoning", "summary": [], "content": [text("I need tools.", "reasoning_text")]},
        {"type": "web_search_call", "id": "ws_1", "status": "completed"},
        {"role": "assistant", "content": "One moment."},
        *(
            {"type": "function_call", "call_id": c["id"], **c["function"]}
            for c in AS_CHAT[5]["tool_calls"]
        ),
        {"type": "function_call_output", "call_id": "a", "output": [text("Clear", "input_text")]},
        {"type": "function_call_output", "call_id": "b", "output": ""},
    ],
}
AS_OLLAMA = {
    "tools": [WEATHER, NOW],
    "think": "high",
    "messages": [
        *AS_CHAT[:5],
        {
            "role": "assistant",
            "thinking": "I need tools.",
            "content": "One moment.",
            "tool_calls": with_parsed_arguments(AS_CHAT)[5]["tool_calls"],
        },
        {"role": "tool", "tool_name": "weather", "content": "Clear"},
        {"role": "tool", "tool_name": "now", "content": ""},
    ],
}


@pytest.mark.parametrize("name", by_syntax([*MODELS, "GLM-4-9B-0414", "Qwen3.5"]))
def test_one_conversation_is_the_same_tokens_through_each_api(speaking, prompts, name):
    client = speaking(name, DIALECTS[name].answering)
    complete(client, AS_CHAT, tools=[WEATHER, NOW], reasoning_effort="high")
    for_ollama(client).chat("any", **AS_OLLAMA)
    assert prompts.pop() == prompts[0]
    message(client, **AS_MESSAGES)
    respond(client, **AS_RESPONSES)
    counted = HTTP.post(client.base_url.join("messages/count_tokens"), json=AS_MESSAGES).json()
    assert prompts[0] == prompts[1] == prompts[2]
    assert counted == {"input_tokens": len(prompts[0])}


def places(value):
    """Each container with each of its keys."""
    keys = (
        range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    )
    return [pair for key in keys for pair in [(value, key), *places(value[key])]]


ODD = [None, 7, True, "", "x", "\ud800", [], [[]], [7], {}, {"type": []}, {"type": "custom"}]


@pytest.mark.parametrize(("path", "body"), [("messages", AS_MESSAGES), ("responses", AS_RESPONSES)])
@pytest.mark.parametrize("examples", only_first(1, [30, 150]))
def test_no_misshapen_request_is_the_servers_fault(shared, path, body, examples):
    @settings(max_examples=examples)
    @given(data=st.data())
    def check(data):
        send_misshapen(shared, path, body, data)

    check()


def send_misshapen(shared, path, body, data):
    body = deepcopy(body) | {"max_tokens": 1, "tool_choice": {"type": "auto"}}
    if path == "responses":
        body["tool_choice"] = {"type": "allowed_tools", "mode": "auto", "tools": body["tools"][:1]}
    choices = places(body)
    container, key = choices[data.draw(st.integers(0, len(choices) - 1))]
    container[key] = data.draw(st.sampled_from(ODD))
    url, headers = shared.base_url.join(path), {"x-api-key": "secret"}
    response = HTTP.post(url, content=json.dumps(body), headers=headers)
    assert response.status_code in (200, 400), response.text

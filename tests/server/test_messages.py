"""Anthropic's API, through its own client."""

import json

import anthropic
import pytest

from glmtool.native.context import Context
from tests.support.clients import HTTP, for_messages, message, messages_tool, unknown_fields
from tests.support.conversations import QUESTION
from tests.support.dialects import ARGUMENTS, DIALECTS, NOW, WEATHER

from .test_agent_apis import text
from .test_api import both_ways

HI = {"role": "user", "content": "Hi"}
TOOLS = [messages_tool(WEATHER), messages_tool(NOW)]
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}


def said(reply):
    fields = {"thinking": "thinking", "text": "text", "tool_use": "name"}
    return "|".join(getattr(block, fields[block.type]) for block in reply.content)


def answered(reply, content="Clear", *more, **fields):
    """The reply, and the result of its last call."""
    call = next(block for block in reversed(reply.content) if block.type == "tool_use")
    result = {"type": "tool_result", "tool_use_id": call.id, "content": content, **fields}
    return [
        {"role": "assistant", "content": reply.content},
        {"role": "user", "content": [result, *more]},
    ]


def reuses_all(reply, before):
    usage = before.usage
    total = usage.input_tokens + usage.cache_read_input_tokens + usage.output_tokens
    return reply.usage.cache_read_input_tokens >= total


def test_the_stream_has_the_documented_order_and_only_the_clients_fields(shared):
    options = {"model": "any", "max_tokens": 99, "messages": [QUESTION], "tools": TOOLS}
    events = list(for_messages(shared).messages.create(**options, stream=True))
    steps = [getattr(getattr(e, "delta", e), "type", e.type) for e in events]
    assert steps == [
        "message_start",
        *("content_block_start", *["thinking_delta"] * 2, "signature_delta", "content_block_stop"),
        *("content_block_start", "text_delta", "content_block_stop"),
        *("content_block_start", "input_json_delta", "content_block_stop"),
        *("message_delta", "message_stop"),
    ]
    assert [event.index for event in events[1:-2]] == [0] * 5 + [1] * 3 + [2] * 3
    assert (events[9].content_block.input, events[0].message.content) == ({}, [])
    whole = message(shared, [QUESTION], tools=TOOLS)
    assert json.loads(events[10].delta.partial_json) == whole.content[2].input == ARGUMENTS
    assert events[4].delta.signature == whole.content[0].signature != ""
    assert unknown_fields([*events, whole]) == []


@both_ways
def test_the_fields_that_shape_a_reply(shared, streamed):
    hosted = {"metadata": {"user_id": "u"}, "cache_control": {"type": "ephemeral"}}
    for fields, expected, reason in [
        ({**hosted, "service_tier": "auto"}, "Hm so|Sunny", "end_turn"),
        ({"max_tokens": 1}, "Hm", "max_tokens"),
        ({"stop_sequences": ["so", "nn"]}, "Hm so|Su", "stop_sequence"),
        ({"thinking": {"type": "disabled"}}, "Sunny", "end_turn"),
        ({"thinking": {"type": "adaptive", "display": "omitted"}}, "Hm so|Sunny", "end_turn"),
        ({"thinking": {"type": "enabled", "budget_tokens": 1}}, "Hm|Sunny", "end_turn"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "now"}}, "Hm so|now", "tool_use"),
        ({"tools": TOOLS[1:], "tool_choice": {"type": "any"}}, "Hm so|now", "tool_use"),
    ]:
        reply = message(shared, [HI], streamed, **fields)
        assert (said(reply), reply.stop_reason) == (expected, reason), fields
        assert reply.stop_sequence == ("nn" if reason == "stop_sequence" else None)
    shape = {"format": {"type": "json_schema", "schema": {"const": 7}}}
    assert json.loads(message(shared, [HI], streamed, output_config=shape).content[1].text) == 7
    none = message(shared, [QUESTION], streamed, tools=TOOLS, tool_choice={"type": "none"})
    assert [block.type for block in none.content] == ["thinking", "text"]
    usage = message(shared, [HI], streamed).usage
    assert (usage.output_tokens, usage.output_tokens_details.thinking_tokens) == (5, 2)


def test_parallel_calls_and_a_full_context(speaking):
    own = DIALECTS["own"]
    client = speaking(
        "own", f"{own.thought}¦<tool_call>¦now¦</tool_call>¦{own.call}¦<|observation|>"
    )
    for streamed in (False, True):
        assert said(message(client, [HI], streamed, tools=TOOLS)) == "Hm so|now|weather"
    single = {"type": "auto", "disable_parallel_tool_use": True}
    assert said(message(client, [HI], tools=TOOLS, tool_choice=single)) == "Hm so|now"
    full = message(speaking("own", "z", context=32), [HI])
    assert full.stop_reason == "model_context_window_exceeded"


@both_ways
def test_a_call_that_is_cut_off_does_not_stay_in_the_history(shared, streamed):
    history = [{"role": "user", "content": "Go!"}]
    reply = message(shared, history, streamed, tools=TOOLS, max_tokens=11)
    kinds = [block.type for block in reply.content]
    assert (reply.stop_reason, kinds) == (
        "max_tokens",
        ["thinking", *["tool_use"] * streamed, "text"],
    )
    if streamed:
        history += answered(reply, "That is not JSON.", is_error=True)
        without_it = [history[0], {"role": "assistant", "content": reply.content[::2]}]
        without_it += history[-1:]
        count = for_messages(shared).messages.count_tokens
        assert count(model="", messages=history) == count(model="", messages=without_it)


def test_what_claude_code_changes_between_turns_keeps_the_cache(shared):
    schema = {
        "type": "object",
        "properties": {"days": {"type": "integer"}, "all": {"default": False}},
    }
    tools = [{"name": "weather", "input_schema": schema}]
    keep = {"context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}}
    history = [{"role": "user", "content": "An edit?"}]
    first = message(shared, history, tools=tools, extra_body=keep)

    def next_turn(value, *more, **options):
        first.content[-1].input["all"] = value
        return message(shared, history + answered(first, "Done", *more), tools=tools, **options)

    assert reuses_all(next_turn(False), first)
    assert reuses_all(next_turn(False, text("A reminder"), extra_body=keep), first)
    assert not reuses_all(next_turn(False, text("A reminder")), first)
    assert not reuses_all(next_turn(0), first)


def test_a_deferred_tool_comes_in_where_it_is_found(shared, spelled):
    history, deferred = [{"role": "user", "content": "Search?"}], {"defer_loading": True}
    first = message(shared, history, tools=[TOOLS[1], {"name": "unused", **deferred}])
    history += answered(first, [{"type": "tool_reference", "tool_name": "weather"}])
    tools = [TOOLS[1], TOOLS[0] | deferred]
    assert reuses_all(message(shared, history, tools=tools), first)
    assert f"<|observation|><function>{json.dumps(WEATHER['function'])}" in spelled[-1]
    assert "unused" not in spelled[0]
    # Only its schema makes "2" a number.
    assert message(shared, [QUESTION], tools=tools).content[-1].input == ARGUMENTS
    hosted_search = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
    message(shared, [HI], tools=[*tools, hosted_search])
    assert ("The forecast." in spelled[-2], "The forecast." in spelled[-1]) == (False, True)
    added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": TOOLS[0]}}
    message(shared, [HI, {"role": "system", "content": [added]}], tools=TOOLS[1:])
    assert "<|system|><function>" in spelled[-1]


def test_what_a_result_or_a_document_becomes(shared, spelled):
    reply = message(shared, [QUESTION], tools=TOOLS)
    source = {"type": "text", "media_type": "text/plain", "data": "Body"}
    for content, is_error, expected in [
        ([IMAGE, text("A cat")], False, "[Content of type image is left out"),
        ("No such file", True, "Error: No such file"),
        ("<tool_use_error>No", True, "<tool_use_error>No"),
        ([{"type": "document", "title": "Title", "source": source}], False, "Title\nBody"),
    ]:
        message(shared, [QUESTION, *answered(reply, content, is_error=is_error)], tools=TOOLS)
        assert f"<|observation|>{expected}" in spelled[-1]


def test_counting_goes_past_the_context(shared):
    def count(size):
        messages = [{"role": "user", "content": "x" * size}]
        return for_messages(shared).messages.count_tokens(model="", messages=messages).input_tokens

    assert count(20_000) - count(1) == 19_999
    with pytest.raises(anthropic.BadRequestError, match="262,144"):
        count(300_000)


def test_the_clients_fault_is_a_400_in_this_apis_shape(shared):
    for fields, named in [
        ({"messages": []}, "messages"),
        ({"messages": [HI, {"role": "tool", "content": ""}]}, r"messages\[1\]"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, "--mmproj"),
        ({"messages": [{"role": "user", "content": [{"type": "text"}]}]}, r"messages\[0\]"),
        ({"messages": [{"role": "user", "content": "x" * 5000}]}, "4096"),
        ({"max_tokens": -2}, "-2"),
        ({"tools": [WEATHER]}, r"tools\[0\].*input_schema"),
        ({"tool_choice": {"type": "required"}}, "tool_choice.*required"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "other"}}, "tool_choice.*other"),
        ({"thinking": {"type": "enabled", "budget_tokens": -5}}, "budget.*-5"),
    ]:
        with pytest.raises(anthropic.BadRequestError, match=named) as raised:
            message(shared, **{"messages": [HI], "streamed": True, **fields})
        assert (
            anthropic.types.ErrorResponse(**raised.value.body).error.type == "invalid_request_error"
        )


def test_the_key_the_models_and_unknown_routes(shared):
    client = for_messages(shared)
    assert [(m.id, m.max_input_tokens) for m in client.models.list()] == [("glm", 4096)]
    assert client.models.retrieve("other").display_name == "glm"
    for headers, path, status, kind in [
        (
            {"x-api-key": "wrong", "authorization": "Bearer secret"},
            "",
            400,
            "invalid_request_error",
        ),
        ({"x-api-key": "wrong"}, "", 401, "authentication_error"),
        ({}, "/count_tokens", 401, "authentication_error"),
        ({"x-api-key": "secret"}, "/batches", 404, "not_found_error"),
    ]:
        response = HTTP.post(shared.base_url.join(f"messages{path}"), headers=headers, json={})
        error = anthropic.types.ErrorResponse(**response.json()).error
        assert (response.status_code, error.type) == (status, kind)


@both_ways
def test_a_failure_is_an_api_error(shared, monkeypatch, streamed):
    monkeypatch.setattr(Context, "_process", lambda _: -3)
    with pytest.raises(anthropic.APIStatusError, match=r"llama\.cpp") as raised:
        message(shared, [HI], streamed)
    assert raised.value.body["error"]["type"] == "api_error"

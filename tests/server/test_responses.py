"""OpenAI's Responses, through its own client."""

import json

import openai
import pytest
from openai.types.responses import ResponseErrorEvent, ResponseFailedEvent

from glmtool.native.context import Context
from tests.support.clients import HTTP, for_responses, respond, responses_tool, unknown_fields
from tests.support.conversations import QUESTION
from tests.support.dialects import ARGUMENTS, DIALECTS, NOW, WEATHER

from .test_api import both_ways

TOOLS = [responses_tool(WEATHER), responses_tool(NOW)]
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AA==", "detail": "auto"}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
EDIT = {"type": "custom", "name": "edit", "description": "Edits.", "format": GRAMMAR}
BOX = {"type": "namespace", "name": "box", "description": "A box.", "tools": [EDIT]}


def said(reply):
    return "|".join(getattr(item, "name", None) or item.content[0].text for item in reply.output)


def output_of(call, output):
    return {"type": f"{call.type}_output", "call_id": call.call_id, "output": output}


def reuses_all(reply, before):
    return reply.usage.input_tokens_details.cached_tokens >= before.usage.total_tokens


def test_the_stream_has_the_documented_order_and_only_the_clients_fields(shared):
    create = for_responses(shared).responses.create
    events = list(create(model="any", input=[QUESTION], tools=TOOLS, stream=True))

    def item(*steps):
        return ["output_item.added", *steps, "output_item.done"]

    def prose(kind, deltas):
        steps = [*[f"{kind}.delta"] * deltas, f"{kind}.done"]
        return item("content_part.added", *steps, "content_part.done")

    assert [event.type.removeprefix("response.") for event in events] == [
        *("created", "in_progress", *prose("reasoning_text", 2), *prose("output_text", 1)),
        *item("function_call_arguments.delta", "function_call_arguments.done"),
        "completed",
    ]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    output = events[-1].response.output
    assert [e.item for e in events if e.type == "response.output_item.done"] == output
    assert all(e.item_id == output[e.output_index].id for e in events if hasattr(e, "item_id"))
    whole = respond(shared, [QUESTION], tools=TOOLS)
    assert said(whole) == said(events[-1].response) == "Hm so|Wait|weather"
    assert json.loads(whole.output[2].arguments) == ARGUMENTS
    # The API has both. Older clients require the name in function_call_arguments.done.
    assert set(unknown_fields([*events, whole])) <= {"store", "name"}


@both_ways
def test_the_fields_that_shape_a_reply(shared, streamed):
    hosted = {"store": True, "include": ["reasoning.encrypted_content"], "prompt_cache_key": "k"}
    now = {"type": "function", "name": "now"}
    only_now = {"type": "allowed_tools", "mode": "required", "tools": [now]}
    for fields, expected in [
        ({**hosted, "text": {"verbosity": "low"}, "previous_response_id": None}, "Hm so|Sunny"),
        ({"reasoning": {"effort": "none"}}, "Sunny"),
        ({"extra_body": {"thinking_budget_tokens": 1}}, "Hm|Sunny"),
        ({"tools": TOOLS, "tool_choice": now}, "Hm so|now"),
        ({"tools": TOOLS, "tool_choice": only_now}, "Hm so|now"),
        ({"tools": TOOLS[1:], "tool_choice": "required"}, "Hm so|now"),
    ]:
        reply = respond(shared, "Hi", streamed, **fields)
        assert (said(reply), reply.status) == (expected, "completed"), fields
    shape = {"format": {"type": "json_schema", "name": "n", "schema": {"const": 7}}}
    assert json.loads(respond(shared, "Hi", streamed, text=shape).output_text) == 7
    cut = respond(shared, "Hi", streamed, max_output_tokens=4, metadata={"k": "v"})
    assert (said(cut), cut.incomplete_details.reason) == ("Hm so|Sun", "max_output_tokens")
    assert [cut.status, *(i.status for i in cut.output)] == [
        "incomplete",
        "completed",
        "incomplete",
    ]
    assert (cut.usage.output_tokens, cut.usage.output_tokens_details.reasoning_tokens) == (4, 2)
    assert (cut.metadata, cut.max_output_tokens) == ({"k": "v"}, 4)


@both_ways
def test_a_call_that_is_cut_off_is_never_a_completed_one(shared, streamed):
    history = [{"role": "user", "content": "Go!"}]
    reply = respond(shared, history, streamed, tools=TOOLS, max_output_tokens=11)
    calls = [item for item in reply.output if item.type == "function_call"]
    assert [reply.status, *(call.status for call in calls)] == ["incomplete"] * (1 + streamed)
    history += [*reply.output, *(output_of(call, "That is not JSON.") for call in calls)]
    assert respond(shared, history, tools=TOOLS).output_text == "Sunny"


@both_ways
def test_a_custom_tool_in_a_namespace(shared, spelled, streamed):
    history = [{"role": "user", "content": f"{streamed} $"}]
    first = respond(shared, history, streamed, tools=[BOX])
    call = first.output[-1]
    assert (call.type, call.namespace, call.name) == ("custom_tool_call", "box", "edit")
    assert (call.input, GRAMMAR["definition"] in spelled[0]) == ('a "b"\nc', True)
    history += [*first.output, output_of(call, [IMAGE])]
    assert reuses_all(respond(shared, history, tools=[BOX]), first)
    assert "<|observation|>[Content of type input_image is left out" in spelled[1]


def test_a_search_of_the_clients_brings_in_tools_without_losing_the_cache(shared, spelled):
    tools = [{"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}]
    history = [{"role": "user", "content": "Search"}]
    first = respond(shared, history, tools=tools, tool_choice="required", max_output_tokens=50)
    call = first.output[-1]
    assert (call.type, call.execution, call.arguments) == ("tool_search_call", "client", {})
    found = {"type": "tool_search_output", "call_id": call.call_id, "tools": [BOX]}
    history += [*first.output, found, {"role": "user", "content": "$"}]
    second = respond(shared, history, tools=tools, reasoning={"context": "all_turns"})
    assert (reuses_all(second, first), second.output[-1].type) == (True, "custom_tool_call")
    assert '<|observation|><function>{"name": "box__edit"' in spelled[1]


def test_a_hosted_tool_is_left_out_with_one_notice(speaking, reporter, spelled):
    client = speaking("own", DIALECTS["own"].answering)
    for tools in ([{"type": "web_search"}], [{"type": "web_search"}], []):
        respond(client, "Hi", tools=tools)
    assert len(set(spelled)) == 1
    assert sum("'web_search' is left out" in line for line in reporter.notices) == 1


def test_the_clients_fault_is_a_400_that_names_it(shared):
    for fields, named, field in [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "previous_response_id"),
        ({"conversation": "conv_1"}, "conversation", "conversation"),
        ({"background": True}, "background", "background"),
        ({"top_logprobs": 2}, "top_logprobs", "top_logprobs"),
        ({"input": []}, "input", "input"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, r"input\[0\]", "input"),
        ({"input": [QUESTION, {"type": "new"}]}, r"input\[1\]", "input"),
        ({"input": [{"role": "user", "content": [IMAGE]}]}, "--mmproj", "input"),
        ({"tools": [WEATHER]}, r"tools\[0\]", "tools"),
        ({"tool_choice": {"type": "web_search"}}, "web_search", "tool_choice"),
    ]:
        with pytest.raises(openai.BadRequestError, match=named) as raised:
            for_responses(shared).responses.create(**{"model": "", "input": "Hi", **fields})
        assert raised.value.param == field
    with pytest.raises(openai.BadRequestError) as raised:
        respond(shared, "x" * 5000, streamed=True)
    assert raised.value.code == "context_length_exceeded"


def test_a_failure_in_a_stream_is_an_error_and_a_failed_response(shared, monkeypatch):
    monkeypatch.setattr(Context, "_process", lambda _: -3)
    with pytest.raises(openai.APIError, match=r"llama\.cpp"):
        respond(shared, "Hi", streamed=True)
    body = {"input": "Hi", "stream": True}
    lines = HTTP.post(
        shared.base_url.join("responses"), json=body, headers=shared.auth_headers
    ).text
    *_, error, failed = (line[6:] for line in lines.splitlines() if line.startswith("data: "))
    assert ResponseErrorEvent.model_validate_json(error).code == "server_error"
    assert "llama.cpp" in ResponseFailedEvent.model_validate_json(failed).response.error.message

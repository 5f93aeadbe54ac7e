"""Ollama's API, through its official client."""

import json
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import ollama
import pytest

from glmtool.server import responding
from tests.conftest import Recorder
from tests.support.clients import HTTP, for_ollama, loaded, served, until
from tests.support.conversations import QUESTION
from tests.support.dialects import ARGUMENTS, DIALECTS, NOW, WEATHER
from tests.support.embedding import unit

from .test_lifecycle import slow  # noqa: F401

HELLO = {"role": "user", "content": "Hello"}
either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def several(words, bert):
    with served([words["red"].path, bert.path], Recorder(), context=512, api_key="k") as client:
        yield client


def chat(client, messages, stream, **options):
    """The last part, with the whole message in it."""
    answer = for_ollama(client).chat("glm:latest", messages, stream=stream, **options)
    *parts, last = list(answer) if stream else [answer]
    assert last.done and not any(part.done for part in parts)
    pieces = [part.message for part in (*parts, last)]
    last.message = ollama.Message(
        role="assistant",
        content="".join(piece.content for piece in pieces),
        thinking="".join(piece.thinking or "" for piece in pieces),
        tool_calls=[call for piece in pieces for call in piece.tool_calls or ()],
    )
    return last


@either_way
def test_a_tool_loop_thinks_calls_answers_and_keeps_the_cache(shared, prompts, stream):
    history = [QUESTION]
    reply = chat(shared, history, stream, tools=[WEATHER], think=True).message
    ((call,),) = [[each.function for each in reply.tool_calls]]
    assert (reply.thinking, reply.content) == ("Hm so", "Wait")
    assert (call.name, call.arguments) == ("weather", ARGUMENTS)
    history += [reply, {"role": "tool", "tool_name": "weather", "content": "Clear"}]
    last = chat(shared, history, stream, tools=[WEATHER], think=True)
    assert (last.message.content, last.done_reason, last.model) == ("Sunny", "stop", "glm:latest")
    assert last.prompt_eval_count == len(prompts[1]) and last.eval_count and last.eval_duration
    assert all(after[: len(before)] == before for before, after in pairwise(prompts))


def test_results_find_their_calls_by_name(speaking, spelled):
    shown = (
        "{% for m in messages %}{% for c in m.tool_calls or [] %}{{ c.id }}={{ c.function.name }}"
    )
    shown += (
        "{{ c.function.arguments }} {% endfor %}{{ m.tool_call_id }}:{{ m.content }} {% endfor %}"
    )
    client = speaking("own", DIALECTS["own"].answering, template=shown, format="glm-4.7")
    calls = [{"function": {"name": name, "arguments": {}}} for name in ("weather", "now")]
    results = [{"role": "tool", "tool_name": name, "content": name} for name in ("now", "weather")]
    history = [HELLO, {"role": "assistant", "tool_calls": calls}, *results]
    chat(client, history, False, tools=[WEATHER, NOW])
    for name in ("now", "weather"):
        assert f"{spelled[0].partition(f'={name}')[0][-9:]}:{name}" in spelled[0]


@either_way
def test_format_think_and_options(shared, stream):
    schema = {"type": "object", "properties": {"a": {"const": 7}}, "required": ["a"]}
    schema["additionalProperties"] = False
    assert json.loads(chat(shared, [HELLO], stream, format=schema).message.content) == {"a": 7}
    unthinking = chat(shared, [HELLO], stream, think=False).message
    assert (unthinking.thinking, unthinking.content) == ("", "Sunny")
    assert chat(shared, [HELLO], stream, options={"stop": ["ny"]}).message.content == "Sun"
    cut = chat(shared, [HELLO], stream, options={"num_predict": 1, "num_ctx": 9, "num_keep": 4})
    assert (cut.done_reason, cut.eval_count) == ("length", 1)


def test_generate(shared, spelled):
    client = for_ollama(shared)
    whole = client.generate("glm", "Hello", system="Be brief.", logprobs=True, top_logprobs=2)
    assert (whole.thinking, whole.response) == ("Hm so", "Sunny")
    assert [len(each.top_logprobs) for each in whole.logprobs] == [2] * whole.eval_count
    assert "".join(part.response for part in client.generate("glm", "Hi", stream=True)) == "Sunny"
    raw = client.generate("glm", "<|user|></think>", raw=True)
    assert (raw.response, raw.prompt_eval_count) == ("Sunny", 4)
    assert "<|system|>Be brief." in spelled[0]


def test_a_stream_is_the_default_and_every_line_is_json(shared, slow, monkeypatch):  # noqa: F811
    monkeypatch.setattr(responding, "KEEP_ALIVE_SECONDS", 0.01)
    body = json.dumps({"model": "glm", "prompt": "Hello"})  # with no content type, as curl sends it
    answer = HTTP.post(
        shared.base_url.join("/api/generate"), content=body, headers=shared.auth_headers
    )
    pieces = [json.loads(line)["response"] for line in answer.text.splitlines()]
    assert answer.headers["content-type"] == "application/x-ndjson"
    assert "".join(pieces) == "Sunny" and len(pieces) > 8


def test_embeddings(several, bert):
    client, expected = for_ollama(several), [bert.states(text).mean(0) for text in ("a b", "c")]
    answer = client.embed("bert", ["a b", "c"])
    np.testing.assert_allclose(answer.embeddings, list(map(unit, expected)), atol=2e-3)
    np.testing.assert_allclose(client.embeddings("bert", "c").embedding, expected[1], atol=1e-2)
    assert answer.prompt_eval_count == 7 and client.embed("bert", "").embeddings == []
    with pytest.raises(ollama.ResponseError, match="context length"):
        client.embed("bert", "x " * 99)
    assert client.embed("bert", "x " * 99, truncate=True).prompt_eval_count == 64


def test_listing_showing_and_keeping_alive(several, words):
    client = for_ollama(several)
    for name in ("red", "bert"):
        assert client.generate(name, keep_alive=0).done_reason == "unload"
    red, _ = client.list().models
    assert (red.model, red.size) == ("red", words["red"].path.stat().st_size)
    shown = client.show("red:latest")
    assert shown.capabilities == ["completion", "tools", "thinking"]
    assert shown.modelinfo[f"{red.details.family}.context_length"] == 512
    assert client.show("bert").capabilities == ["embedding"] and not client.ps().models

    assert client.chat("red", keep_alive="1h30m").done_reason == "load"
    (running,) = client.ps().models
    assert (running.model, running.context_length, running.digest) == ("red", 512, red.digest)
    assert 89 < (running.expires_at - datetime.now(UTC)).total_seconds() / 60 <= 90
    assert client.chat("red", [HELLO], keep_alive=0).message.content == "red"
    until(lambda: not loaded(several))


@pytest.mark.parametrize(
    ("send", "status", "named"),
    [
        (lambda client: client.pull("llama3"), 501, "glmtool pull"),
        (lambda client: client.delete("red"), 501, "glmtool rm"),
        (lambda client: client.copy("red", "pink"), 501, "config file"),
        (lambda client: client.show("pink"), 404, "red, bert"),
        (lambda client: client.generate("red", "Hi", context=[1]), 400, "/api/chat"),
        (lambda client: client.generate("red", "Hi", suffix="x"), 400, "middle"),
        (lambda client: client.generate("red", "Hi", keep_alive="soon"), 400, "soon"),
        (lambda client: client.generate("red", "Hi", options={"mirostat": 2}), 400, "mirostat"),
        (lambda client: list(client.generate("red", "x" * 600, stream=True)), 400, "too long"),
    ],
)
def test_a_refusal_says_what_to_do(several, send, status, named):
    with pytest.raises(ollama.ResponseError) as refused:
        send(for_ollama(several))
    assert (refused.value.status_code, named in refused.value.error) == (status, True)


@pytest.mark.parametrize("keep_alive", [10**12, "999999999999999999h"])
def test_a_huge_keep_alive_is_for_ever(several, keep_alive):
    (client := for_ollama(several)).generate("red", keep_alive=keep_alive)
    assert all(model.expires_at > datetime.now(UTC) for model in client.ps().models)
    assert client.generate("red", keep_alive=0).done_reason == "unload"

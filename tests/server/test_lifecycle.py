"""Clients that wait, leave or misbehave, and a server that is told to stop."""

import errno
import json
import random
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx2
import openai
import psutil
import pytest

from glmtool.convert import convert
from glmtool.native.context import Context
from glmtool.report import GlmtoolError
from glmtool.server import responding, serve
from tests.support import dialects
from tests.support.cases import covering, only_first
from tests.support.clients import HTTP, for_responses
from tests.support.conversations import QUESTION

from .test_tool_loops import complete, logged

ENDLESS = ("own", "z")
LONG = [{"role": "user", "content": "x" * 100_000}]


def send(url, **fields):
    """A request on a socket of its own, which the test closes when it likes."""
    body = json.dumps({"messages": [QUESTION], "loop_guard": False, **fields}).encode()
    return connect(url, head(len(body)) + body)


def head(length, path="/v1/chat/completions"):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


def connect(url, data):
    url = httpx2.URL(url)
    connection = socket.create_connection((url.host, url.port), timeout=30)
    connection.sendall(data)
    return connection


def read_until(connection, wanted):
    data = b""
    while wanted not in data:
        data += (more := connection.recv(4096))
        assert more, data
    return data


@pytest.fixture
def slow(monkeypatch):
    decode = Context.decode

    def slowly(context, entries, **options):
        time.sleep(0.05)
        decode(context, entries, **options)

    monkeypatch.setattr(Context, "decode", slowly)


@pytest.mark.parametrize(("stream", "messages"), covering([False, True], [[QUESTION], LONG]))
def test_a_disconnect_frees_its_sequence(speaking, slow, reporter, stream, messages):
    client = speaking(*ENDLESS, parallel=1, context=200_000)
    with send(client.base_url, messages=messages, stream=stream):
        time.sleep(0.3)
    reply = complete(client.with_options(timeout=5), [QUESTION], max_tokens=1)
    assert reply.usage.completion_tokens == 1
    assert "The client left" in logged(reporter, 1)[0]


def test_a_long_prefill_sends_keep_alives_and_freezes_no_other_stream(speaking, slow, monkeypatch):
    monkeypatch.setattr(responding, "KEEP_ALIVE_SECONDS", 0.02)
    client = speaking(*ENDLESS, context=200_000)
    with send(client.base_url, messages=LONG, stream=True) as waiting:
        read_until(waiting, b": keep-alive\n\n")
        assert complete(client, [QUESTION], True, max_tokens=5).usage.completion_tokens == 5
        assert b"reasoning_content" not in waiting.recv(1 << 20)


def test_the_agents_apis_keep_a_stream_alive_with_events(shared, slow, monkeypatch):
    monkeypatch.setattr(responding, "KEEP_ALIVE_SECONDS", 0.01)
    body = {"messages": [QUESTION], "max_tokens": 2, "stream": True}
    stream = HTTP.post(shared.base_url.join("messages"), json=body, headers=shared.auth_headers)
    assert 'event: ping\ndata: {"type":"ping"}\n\n' in stream.text
    with for_responses(shared).responses.stream(model="any", input="Hi") as stream:
        assert sum(event.type == "response.in_progress" for event in stream) > 5
        assert stream.get_final_response().output_text == "Sunny"


def test_a_full_queue_is_a_429(speaking, slow):
    client = speaking(*ENDLESS, parallel=1, max_queue=1)
    with send(client.base_url, stream=True) as first, send(client.base_url, stream=True) as second:
        read_until(first, b"data:")
        read_until(second, b"data:")
        with pytest.raises(openai.RateLimitError):
            complete(client, [QUESTION])
    retrying = client.with_options(max_retries=2)
    assert complete(retrying, [QUESTION], max_tokens=1).choices[0].finish_reason == "length"


@pytest.mark.parametrize("streamed", [False, True])
def test_a_step_that_fails_ends_its_requests_and_not_the_server(speaking, monkeypatch, streamed):
    client = speaking(*ENDLESS)
    with monkeypatch.context() as patch:
        patch.setattr(Context, "_process", lambda _: -3)
        with pytest.raises(openai.APIError, match=r"llama\.cpp") as raised:
            complete(client, [QUESTION], streamed)
    assert raised.value.type == "server_error"
    assert complete(client, [QUESTION], max_tokens=2).usage.completion_tokens == 2


def test_a_port_in_use_is_refused_before_the_model_loads():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(GlmtoolError) as raised:
        serve("missing.gguf", port=taken.getsockname()[1])
    assert raised.value.__cause__.errno == errno.EADDRINUSE


# In an F16 cache, the batch's shape can tip a near tie between two tokens.
EXACT = """
from functools import partial
from glmtool.engine import loading
from glmtool.cli.main import main
loading.Context = partial(loading.Context, exact=True)
main()
"""


@contextmanager
def command(path, *options, log=subprocess.DEVNULL):
    arguments = [sys.executable, "-c", EXACT, "serve", path, "--port", 0, "-t", 1, *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": log, "text": True}
    with subprocess.Popen(list(map(str, arguments)), **pipes) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 0), (signal.SIGHUP, 0), (signal.SIGINT, 130)]
)
def test_a_signal_ends_it_cleanly(tmp_path, number, status):
    path = dialects.speaker(tmp_path, dialects.DIALECTS["own"], "z", context=1 << 20)
    log = tmp_path / "log"
    with log.open("w") as stream, command(path, "-c", 200_000, log=stream) as (process, url):
        assert url.startswith("http://127.0.0.1:")
        with (
            connect(url, head(100) + b"{") as uploading,
            connect(url, b"POST /v1/ch"),
            send(url, stream=True) as streaming,
            send(url, messages=LONG) as prefilling,
        ):
            read_until(streaming, b"reasoning_content")
            time.sleep(0.3)
            process.send_signal(number)
            read_until(streaming, b"shutting down")
            assert b" 503 " in read_until(prefilling, b"shutting down")
            assert b" 503 " in read_until(uploading, b"shutting down")
            assert process.wait(20) == status
    assert "Traceback" not in log.read_text()


def test_a_word_that_would_overflow_llama_cpps_stack(tmp_path):
    dialects.speaker(tmp_path, dialects.DIALECTS["own"], "z")
    path = convert(tmp_path, tmp_path / "other.gguf", pre_tokenizer="gpt-4o").files[0].path
    with command(path) as (_, url):
        for run in ("a", " \n", "!", "你\u0301"):
            with send(url, messages=[{"role": "user", "content": run * 60_000}]) as connection:
                read_until(connection, b"context_length_exceeded")


@pytest.mark.parametrize("count", only_first(1, [100, 1000]))
def test_many_requests_from_eight_unruly_clients(checkpoint, count):
    def conversation(number):
        system = {"role": "system", "content": "The rules. " * (number % 3 * 10)}
        return [system, {"role": "user", "content": f"{number} " * (number + 1)}]

    def greedy(client, number, streamed=False):
        reply = complete(client, conversation(number), streamed, max_tokens=16)
        return reply.choices[0].message.content

    def one_request(seed):
        chance = random.Random(seed)
        number, kind = chance.randrange(len(solo)), chance.random()
        if kind < 0.15:
            with closing(send(url, messages=conversation(number), stream=chance.random() < 0.5)):
                time.sleep(chance.random() / 50)
        elif kind < 0.3:
            body = json.dumps({"messages": conversation(number), "max_tokens": 1}).encode()
            at = chance.randrange(len(body))
            body = body[:at] + chance.choice([b"", b'"', b"\xff", b"]", b"9"]) + body[at + 1 :]
            assert raw.post(f"{url}/v1/chat/completions", content=body).status_code in (200, 400)
        else:
            assert greedy(client, number, streamed=kind < 0.5) == solo[number]

    with (
        command(convert(checkpoint).files[0].path, "-c", 512, "--parallel", 6) as (process, url),
        openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client,
        httpx2.Client(timeout=60) as raw,
        ThreadPoolExecutor(8) as clients,
    ):
        solo = [greedy(client, number) for number in range(24)]
        assert len(set(solo)) > 12
        memory = []
        for seeds in (range(count // 3), range(count // 3, count)):
            list(clients.map(one_request, seeds))
            memory.append(psutil.Process(process.pid).memory_info().rss)
    print(f"memory {memory[0] / 1e6:.1f} MB, then {memory[1] / 1e6:.1f} MB")
    assert memory[1] < memory[0] * 1.05

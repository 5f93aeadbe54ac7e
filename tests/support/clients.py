"""A server on loopback, and the makers' clients, which check each answer against their types."""

import asyncio
import queue
import subprocess
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import anthropic
import httpx2
import ollama
import openai
import uvicorn.server
from pydantic import BaseModel

from glmtool.server import serve
from tests.conftest import GLMTOOL

# Each new one would read the system's certificates again.
HTTP = httpx2.Client(timeout=60)
_OPTIONS = {"max_retries": 0, "timeout": 60, "http_client": HTTP}
# uvicorn naps twice for 0.1 s before it stops, which is longer than most of these tests take.
_SHORT_NAPS = {"sleep": lambda seconds: asyncio.sleep(seconds / 10)}
uvicorn.server.asyncio = SimpleNamespace(**vars(asyncio) | _SHORT_NAPS)


@contextmanager
def served(path, reporter, **options):
    """OpenAI's client for a new server."""
    outcome, stop = queue.SimpleQueue(), threading.Event()

    def run():
        try:
            given = {"threads": 1, **options}
            serve(path, port=0, on_ready=outcome.put, stop=stop, reporter=reporter, **given)
        except Exception as error:
            outcome.put(error)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        if isinstance(url := outcome.get(timeout=60), Exception):
            raise url
        yield openai.OpenAI(base_url=f"{url}/v1", api_key=options.get("api_key", "-"), **_OPTIONS)
    finally:
        stop.set()
        thread.join()


@contextmanager
def command(*arguments, key="-"):
    """`glmtool serve` in a process of its own, with OpenAI's client for it."""
    line = [GLMTOOL, "serve", "--port", 0, "-t", 1, *arguments]
    with subprocess.Popen(list(map(str, line)), stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert url
            yield server, openai.OpenAI(base_url=f"{url}/v1", api_key=key, **_OPTIONS)
        finally:
            server.terminate()


def _strict(kind, client, path):
    url = client.base_url.join(path)
    return kind(base_url=url, api_key=client.api_key, _strict_response_validation=True, **_OPTIONS)


def for_messages(client):
    return _strict(anthropic.Anthropic, client, "/")


def for_responses(client):
    return _strict(openai.OpenAI, client, "/v1")


def for_ollama(client):
    """Ollama's client, which must always be told the address."""
    host = str(client.base_url.join("/"))
    quick = {"trust_env": False, "verify": False}  # it would read the certificates, and use none
    return ollama.Client(host, headers=client.auth_headers, timeout=60, **quick)


def message(client, messages, streamed=False, **options):
    messages_api = for_messages(client).messages
    options = {"model": "any", "max_tokens": 100, "messages": messages, **options}
    options["extra_body"] = {"temperature": 0, **options.get("extra_body", {})}
    if not streamed:
        return messages_api.create(**options)
    with messages_api.stream(**options) as stream:
        return stream.get_final_message()


def respond(client, input, streamed=False, **options):
    responses = for_responses(client).responses
    options = {"model": "any", "input": input, "temperature": 0, **options}
    if not streamed:
        return responses.create(**options)
    with responses.stream(**options) as stream:
        return list(stream)[-1].response


def posted(client, path, **body):
    """The answer from a route that the client has no method for."""
    return client.post(str(client.base_url.join(path)), body=body, cast_to=object)


def status(client):
    return HTTP.get(client.base_url.join("/status"), headers=client.auth_headers).json()


def loaded(client):
    return {model["name"] for model in status(client)["models"] if model["state"] == "loaded"}


def until(condition):
    """Wait for what the server does on its own, and return the condition's value."""
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def unknown_fields(value):
    """Those that the client's types do not have."""
    if isinstance(value, list):
        return [name for item in value for name in unknown_fields(item)]
    if not isinstance(value, BaseModel):
        return []
    return [*(value.model_extra or ()), *unknown_fields(list(vars(value).values()))]


def messages_tool(tool, **fields):
    function = dict(tool["function"])
    schema = {"input_schema": function.pop("parameters")} if "parameters" in function else {}
    return {**schema, **function, **fields}


def responses_tool(tool, **fields):
    return {"type": "function", "strict": False, **tool["function"], **fields}

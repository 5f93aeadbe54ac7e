"""One client cannot stop, crash or poison the server for the others."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import openai
import pytest

from glmtool.chat import planner
from glmtool.options.running import ServerOptions
from glmtool.report import OptionError
from glmtool.server import admission, app, connection, page, serve
from glmtool.server.apis.anthropic import tools as anthropic_tools
from glmtool.server.configuration import Configuration
from glmtool.server.service import Service
from tests.conftest import Recorder
from tests.support import dialects
from tests.support.clients import HTTP, message, served
from tests.support.conversations import QUESTION

from .test_lifecycle import connect, head, read_until
from .test_tool_loops import complete, logged

OWN = dialects.DIALECTS["own"]
STRING = {"type": "string"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return dialects.speaker(tmp_path_factory.mktemp("isolation"), OWN, OWN.answering)


@pytest.fixture(scope="module")
def log():
    return Recorder()


@pytest.fixture(scope="module")
def keyless(model, log):
    options = {"allowed_hosts": ["Box.Lan:80"], "cors_origins": ["https://page.example"]}
    with served(model, log, context=4096, parallel=1, max_queue=1, **options) as client:
        yield client


def post(client, path="chat/completions", headers=None, **fields):
    body = {"messages": [QUESTION], "max_tokens": 1, **fields}
    return HTTP.post(client.base_url.join(path), json=body, headers=headers)


def answers(client):
    return complete(client, [QUESTION]).choices[0].message.content == "Sunny"


def until_closed(stalled):
    data = b""
    with suppress(ConnectionResetError):
        while more := stalled.recv(1 << 20):
            data += more
    return data


@pytest.mark.parametrize(
    ("parameters", "limit"),
    [
        ({"properties": {f"p{n}": STRING for n in range(5000)}}, "1,000"),
        ({"properties": {"a": {**STRING, "pattern": "a?" * 50_000}}}, "4,096"),
        ({"required": [f"p{n}" for n in range(5000)]}, "1,000"),
        ({"patternProperties": {"a?" * 50_000: STRING}}, "4,096"),
        ({"properties": {"a": {"enum": [f"{n:0100}" for n in range(10_000)]}}}, "1,000,000"),
    ],
    ids=["properties", "pattern", "required", "patternProperties", "enum"],
)
def test_a_schema_past_a_limit_is_refused_by_that_limit(keyless, parameters, limit):
    tool = {"name": "f", "parameters": parameters}
    for fields in ({"tools": [tool], "tool_choice": "required"}, {"json_schema": parameters}):
        refused = post(keyless, **fields)
        assert refused.status_code == 400
        assert limit in refused.json()["error"]["message"]
    assert answers(keyless)


def test_a_request_without_a_schema_does_not_wait_for_one_that_compiles(keyless, monkeypatch):
    begun, release, build = threading.Event(), threading.Event(), planner.build_grammar

    def held(*arguments, **keywords):
        begun.set()
        release.wait(60)
        return build(*arguments, **keywords)

    monkeypatch.setattr(planner, "build_grammar", held)
    with ThreadPoolExecutor(1) as other:
        compiling = other.submit(post, keyless, json_schema=STRING)
        try:
            assert begun.wait(60)
            assert answers(keyless)
            assert not compiling.done()
        finally:
            release.set()
        assert compiling.result().status_code == 200


def test_small_requests_cannot_grow_into_huge_prompts(keyless, monkeypatch):
    monkeypatch.setattr(anthropic_tools, "MAX_CHARACTERS", 5000)
    tools = [{"name": "search"}, {"name": "f", "description": "x" * 100, "defer_loading": True}]
    references = [{"type": "tool_reference", "tool_name": "f"}] * 100
    result = {"type": "tool_result", "tool_use_id": "1", "content": references}
    history = [{"role": "user", "content": [result]}]
    assert "5,000" in post(keyless, "messages", tools=tools, messages=history).text
    history = [{"role": "assistant", "tool_calls": [{"name": "f"}] * 1025}]
    assert "1,024" in post(keyless, messages=history).text


def test_a_body_of_millions_of_values_is_not_parsed(keyless):
    refused = HTTP.post(keyless.base_url.join("responses"), content=b"[]," * 1_000_001)
    assert (refused.status_code, "2,000,000" in refused.text) == (413, True)


def test_a_hundred_half_bodies_take_nobodys_place(keyless):
    with ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(connect(keyless.base_url, head(100) + b'{"mess'))
        assert answers(keyless)


@pytest.mark.parametrize("limit", ["BODY_PAUSE_SECONDS", "BODY_SECONDS"])
def test_a_half_body_gets_408_and_is_dropped(keyless, monkeypatch, limit):
    monkeypatch.setattr(admission, limit, 0.05)
    with connect(keyless.base_url, head(100) + b'{"mess') as stalled:
        assert until_closed(stalled).startswith(b"HTTP/1.1 408 ")


@pytest.mark.parametrize(
    ("answered", "then"),
    [
        (b"", b""),
        (b"", b"POST /v1/chat/completions HTTP/1.1\r\nHo"),
        (b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n", b"GET /hea"),
        (head(100, "/nowhere"), b"{"),
    ],
    ids=["silent", "half headers", "second request", "refused body"],
)
def test_a_client_that_stalls_between_requests_is_dropped(keyless, monkeypatch, answered, then):
    monkeypatch.setattr(connection, "HEADER_SECONDS", 0.1)
    with connect(keyless.base_url, answered) as stalled:
        if answered:
            read_until(stalled, b"}")
        stalled.sendall(then)
        assert until_closed(stalled) == b""


def test_a_client_that_does_not_read_its_stream_is_dropped(serving, model, reporter, monkeypatch):
    monkeypatch.setattr(connection, "UNREAD_SECONDS", 0.05)
    client = serving(model, parallel=1, max_queue=0)
    # The stream repeats the metadata, which is more than the sockets can buffer.
    body = json.dumps({"input": "Hi", "stream": True, "metadata": {"a": "x" * 8_000_000}}).encode()
    with connect(client.base_url, head(len(body), "/v1/responses") + body) as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        logged(reporter, 1)
        assert answers(client)


def test_uploads_together_have_a_limit(serving, model):
    url = serving(model, parallel=1, max_queue=0, max_body_size=1000).base_url
    with connect(url, head(1000) + b" " * 900):
        assert HTTP.get(url.join("/health")).status_code == 200
        with connect(url, head(1000) + b" " * 900) as second:
            assert b" 429 " in read_until(second, b"Too many uploads")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:8080"}, 200),
        ({"host": "[::1]:8080"}, 200),
        ({"host": "glm.localhost"}, 200),
        ({"host": "BOX.lan.:8080"}, 200),
        ({"host": "evil.example"}, 403),
        ({"host": "localhost.evil.example"}, 403),
        ({"host": "127.0.0.1.evil.example:8080"}, 403),
        ({"host": "["}, 403),
        ({"host": "evil.example", "origin": "https://page.example"}, 403),
        ({"origin": "https://page.example"}, 200),
        ({"origin": "http://localhost:3000"}, 200),
        ({"origin": "http://box.lan"}, 200),
        ({"origin": "vscode-file://vscode-app"}, 200),
        ({"origin": "https://evil.example"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_a_keyless_server_answers_only_to_its_own_names(keyless, headers, status):
    assert post(keyless, headers=headers).status_code == status
    assert HTTP.get(keyless.base_url.join("models"), headers=headers).status_code == status


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({}, 403),
        ({"allowed_hosts": "*"}, 200),
        ({"allowed_hosts": "other.example"}, 200),
        ({"api_key": "secret"}, 200),
        ({"api_key": "secret", "allowed_hosts": ["box.lan"]}, 403),
    ],
)
def test_when_names_are_checked(serving, model, options, status):
    client = serving(model, **options)
    headers = {"host": "other.example", **client.auth_headers}
    assert post(client, headers=headers).status_code == status


@pytest.mark.parametrize("name", ["", "a.lan,b.lan", "*.lan"])
def test_an_allowed_host_that_could_never_match_is_refused(name):
    with pytest.raises(OptionError, match="--allow-host"):
        serve("missing.gguf", allowed_hosts=[name])


@pytest.mark.parametrize(
    "number", ["1e999", "-1e999", "NaN", "9" * 5000], ids=lambda text: text[:6]
)
@pytest.mark.parametrize("path", ["chat/completions", "messages", "responses"])
def test_a_number_that_no_float_holds_is_refused_in_valid_json(keyless, path, number):
    body = json.dumps({"messages": [QUESTION], "input": "Hi", "metadata": {"a": ["§"]}})
    response = HTTP.post(keyless.base_url.join(path), content=body.replace('"\\u00a7"', number))
    assert response.status_code == 400
    error = json.loads(response.text, parse_constant=pytest.fail)["error"]
    assert "NaN" in error["message"]


@pytest.mark.parametrize("field", ["temperature", "max_output_tokens", "seed", "metadata"])
def test_a_huge_integer_is_served_or_refused_in_valid_json(keyless, field):
    response = post(keyless, "responses", input="Hi", **{field: 10**400})
    assert response.status_code in (200, 400)
    assert json.loads(response.text, parse_constant=pytest.fail)


def test_a_number_that_no_float_holds_in_a_call_leaves_the_response_json(speaking):
    client = speaking("own", OWN.calling.replace("¦2¦", "¦1e999¦"))
    tool = {"name": "weather", "input_schema": dialects.WEATHER["function"]["parameters"]}
    response = post(client, "messages", tools=[tool], max_tokens=99, temperature=0)
    call = json.loads(response.text, parse_constant=pytest.fail)["content"][-1]
    assert call["input"] == {"city": "Paris", "days": "1e999"}


def test_a_request_cannot_begin_a_line_of_the_log(keyless, log):
    forged = "\nforged\r\x1b[2J\x85\u2028"
    schema = {
        "type": "object",
        "properties": {"a": {**STRING, "pattern": "(^a|b)\nforged\r\x1b\x85\u2028"}},
    }
    post(keyless, tools=[{"name": "f", "strict": True, "parameters": schema}])
    post(keyless, **{forged: 1})
    lines = log.warnings + log.notices
    assert sum("forged" in line for line in lines) == 2
    assert all(line.isprintable() for line in lines)


def test_nothing_that_a_request_says_is_dropped_in_silence(keyless, log):
    assert post(keyless, temprature=0, user="me").status_code == 200
    assert [line for line in log.notices if "temprature" in line or "'user'" in line] == [
        "The field 'temprature' is ignored: this API does not have it."
    ]
    twice = HTTP.post(keyless.base_url.join("completions"), content='{"prompt":"a","prompt":"b"}')
    assert (twice.status_code, "'prompt'" in twice.json()["error"]["message"]) == (400, True)

    schema = {"extra_body": {"json_schema": {"const": 7}}}
    reply = complete(keyless, [QUESTION], response_format={"type": "text"}, **schema)
    assert reply.choices[0].message.content.strip() == "7"
    other = {"type": "json_schema", "json_schema": {"schema": STRING}}
    with pytest.raises(openai.BadRequestError) as raised:
        complete(keyless, [QUESTION], response_format=other, **schema)
    assert raised.value.param == "json_schema"
    reply = message(keyless, [QUESTION], stop_sequences=["never"], extra_body={"stop": "ny"})
    assert reply.stop_sequence == "ny"


def test_the_access_rules_hold_on_every_route(shared, keyless, model, reporter):
    service = Service([model], Configuration(None, {}, reporter), reporter)
    routes = app._make_app(service, ServerOptions(), is_loopback=True).routes
    service.close()
    places = {(method, route.path) for route in routes for method in route.methods}
    assert {("POST", "/api/embed"), ("POST", "/models/unload"), ("GET", "/props")} < places
    for method, path in places:
        foreign = [{"host": "evil.example"}, {"origin": "https://evil.example"}]
        for headers in foreign:
            answer = HTTP.request(method, keyless.base_url.join(path), headers=headers)
            assert answer.status_code == 403, path
        is_open = path in ("/health", "/v1/health", *page.ASSETS)
        answer = HTTP.request(method, shared.base_url.join(path))
        assert answer.status_code == (200 if is_open else 401), path

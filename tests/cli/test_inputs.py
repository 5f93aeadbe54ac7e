import os
import socket
import subprocess
from pathlib import Path

import pytest

from glmtool.cli import inputs
from glmtool.report import InputError, LimitError
from tests.conftest import GLMTOOL
from tests.support.chatting import kept, waiting_chat
from tests.support.conversations import QUESTION
from tests.support.files import write_json

SCHEMA = {"type": "object", "properties": {"schema": {"type": "string"}}}
NAMED = {"name": "answer", "schema": SCHEMA}
FORMAT = {"type": "json_schema", "json_schema": NAMED}


@pytest.mark.parametrize(
    "document",
    [
        SCHEMA,
        NAMED,
        FORMAT,
        {"schema": SCHEMA},
        {"json_schema": NAMED},
        {"response_format": FORMAT},
    ],
)
def test_a_schema_is_found_inside_its_wrappers(tmp_path, document):
    write_json(path := tmp_path / "schema.json", document)
    assert inputs.read_schema(path) == SCHEMA


def test_the_unused_keys_of_a_request_are_named(tmp_path, reporter):
    request = {"model": "any", "messages": [QUESTION], "system": "Be brief.", "temperature": 0}
    write_json(path := tmp_path / "request.json", request)
    messages, options = inputs.read_history(path, reporter)
    assert (messages, options["sampling"].temperature) == ([QUESTION], 0)
    assert reporter.warnings == [f"These keys of {path} are not used: 'system'."]


def test_a_requests_settings_apply_unless_options_replace_them(glmtool, script):
    path = script({("<|assistant|>",): ("a",), ("a",): ("a",)})
    write_json(Path("request.json"), {"messages": [QUESTION], "max_tokens": 2})
    assert glmtool("chat", path, "--messages", "request.json").stdout == "aa\n"
    assert glmtool("chat", path, "--messages", "request.json", "-n", 3).stdout == "aaa\n"


@pytest.mark.parametrize("setting", [{"temperature": "0"}, {"top_k": 1.5}, {"stop": [1]}])
def test_a_setting_of_the_wrong_type_is_refused(reporter, setting):
    write_json(path := Path("request.json"), {"messages": [QUESTION], **setting})
    with pytest.raises(InputError):
        inputs.read_history(path, reporter)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"type": "string", "type": "integer"}', "'type'"),
        ('{"maximum": 1e999}', "schema.json"),
    ],
)
def test_json_that_would_lose_a_value_is_refused(tmp_path, text, cause):
    (path := tmp_path / "schema.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        inputs.read_schema(path)


def test_a_huge_file_is_refused_by_its_size(tmp_path):
    with (path := tmp_path / "huge.txt").open("wb") as file:
        file.truncate(250_000_000)
    with pytest.raises(LimitError):
        inputs.file_under_its_name(path)


@pytest.mark.parametrize("kind", ["pipe", "socket"])
def test_slow_input_joins_the_question(speaker, kind):
    reading, writing = os.pipe() if kind == "pipe" else (s.detach() for s in socket.socketpair())
    os.set_blocking(reading, False)  # as some parents leave it
    with waiting_chat(speaker.path, "-p", "Why?", stdin=reading) as chat:
        os.write(writing, b"Late\n")
        for end in (reading, writing):
            os.close(end)
        assert chat.wait() == 0
    assert kept() == [["Late\n\nWhy?", "Paris"]]


@pytest.mark.parametrize(
    ("line", "question"),
    [
        ("<a.txt", "one\n\nWhy?"),
        ("-f /dev/stdin <a.txt", "/dev/stdin:\none\n\nWhy?"),
        ("<&-", "Why?"),
        ("0>/dev/null", "Why?"),  # as nohup leaves it
        ("--save a.txt --force <a.txt", None),
    ],
)
def test_stdin_is_read_once_if_it_can_be(speaker, line, question):
    Path("a.txt").write_text("one\n")
    subprocess.run(["sh", "-c", f'"$@" {line}', "sh", GLMTOOL, "chat", speaker.path, "-p", "Why?"])
    assert kept() == ([[question, "Paris"]] if question else [])
    assert Path("a.txt").read_text() == "one\n"


def test_piped_input_follows_a_history(glmtool, speaker):
    write_json(Path("history.json"), [QUESTION])
    glmtool("chat", speaker.path, "--messages", "history.json", stdin="More")
    assert kept() == [[QUESTION["content"], "More", "Paris"]]

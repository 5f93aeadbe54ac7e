"""Files with a question, and conversations that outlast the command."""

import json
import stat
from pathlib import Path

import pytest

# As version 1 wrote it. Every later release must read this.
VERSION_1 = {
    "format": "glmtool-conversation",
    "version": 1,
    "model": "gone.gguf",
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Hello", "reasoning_content": "Hm"},
    ],
    "tools": [],
}


def contents(path):
    return [message["content"] for message in json.loads(Path(path).read_text())["messages"]]


def test_files_and_stdin_come_before_the_question(glmtool, speaker):
    Path("a.txt").write_text("one\r\n", encoding="utf-16")
    arguments = ["chat", speaker.path, "--save", "saved.json", "--force", "-f", "a.txt"]
    assert glmtool(*arguments, "-f", "-", "-p", "Why?", stdin="two\n").stdout == "Paris\n"
    assert contents("saved.json") == ["a.txt:\none\n\ntwo\n\nWhy?", "Paris"]
    glmtool(*arguments)
    assert contents("saved.json") == ["a.txt:\none", "Paris"]
    assert stat.S_IMODE(Path("saved.json").stat().st_mode) == 0o600


def test_continue_finds_the_latest_conversation_and_its_model(glmtool, speaker):
    assert "no conversation" in glmtool("chat", "--continue", "-p", "Hi").stderr
    glmtool("chat", speaker.path, "-p", "One")
    glmtool("chat", speaker.path, "-p", "Secret", "--no-history")
    glmtool("chat", "--continue", "-p", "Two", "--save", "saved.json")
    assert contents("saved.json") == ["One", "Paris", "Two", "Paris"]


def test_a_file_is_replaced_only_when_it_is_resumed(glmtool, speaker):
    Path("saved.json").write_text(json.dumps(VERSION_1), encoding="utf-8-sig")
    arguments = ["chat", speaker.path, "-p", "And?", "--save", "saved.json"]
    assert "already exists" in glmtool(*arguments).stderr
    assert glmtool(*arguments, "--resume", "saved.json", "--system", "New.").returncode == 0
    assert contents("saved.json") == ["New.", "Hi", "Hello", "And?", "Paris"]
    done = glmtool("chat", speaker.path, "--messages", "saved.json", "-p", "More")
    assert done.stdout == "Paris\n" and "warning" not in done.stderr


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "has version 2"),
        ({"format": None}, "not a saved conversation"),
        ({"messages": [{"role": "user"}]}, "messages[0] cannot be used"),
        ({}, "gone.gguf"),
    ],
)
def test_what_cannot_be_resumed_says_why(glmtool, change, cause):
    Path("saved.json").write_text(json.dumps(VERSION_1 | change))
    done = glmtool("chat", "--resume", "saved.json", "-p", "Hi")
    assert done.returncode == 2 and cause in done.stderr


def test_save_never_replaces_an_input(glmtool, speaker):
    Path("a.txt").write_text("one")
    done = glmtool("chat", speaker.path, "-f", "a.txt", "--save", "./a.txt", "--force")
    assert done.returncode == 2 and Path("a.txt").read_text() == "one"

"""Files with a question, and conversations that outlast the command."""

import json
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import pytest

from glmtool.cli.saved import ConversationFile, Saved
from glmtool.report import ChangedError
from tests.support.chatting import VERSION_1, contents, kept, mode, waiting_chat
from tests.support.files import write_json


def test_files_and_stdin_come_before_the_question(glmtool, speaker):
    Path("a.txt").write_text("one\r\n", encoding="utf-16")
    arguments = ["chat", speaker.path, "--save", "saved.json", "--force", "-f", "a.txt"]
    assert glmtool(*arguments, "-f", "-", "-p", "Why?", stdin="two\n").stdout == "Paris\n"
    assert contents("saved.json") == ["a.txt:\none\n\ntwo\n\nWhy?", "Paris"]
    glmtool(*arguments)
    assert contents("saved.json") == ["a.txt:\none", "Paris"]
    assert mode("saved.json") == 0o600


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
        ({"answered_by": {"model": 1}}, "answered_by"),
        ({}, "gone.gguf"),
    ],
)
def test_what_cannot_be_resumed_says_why(glmtool, change, cause):
    Path("saved.json").write_text(json.dumps(VERSION_1 | change))
    done = glmtool("chat", "--resume", "saved.json", "-p", "Hi")
    assert done.returncode == 2 and cause in done.stderr


@pytest.mark.parametrize(
    ("arguments", "target"),
    [
        ("missing.gguf -f a.txt", "a.txt"),
        ("missing.gguf --chat-template-file a.txt", "link.txt"),
        ("missing.gguf --lora-scaled a.gguf:0.5", "a.gguf"),
        ("missing.gguf -md a.gguf", "a.gguf"),
        ("m-00001-of-00002.gguf", "m-00002-of-00002.gguf"),
        ("checkpoint", "checkpoint/config.json"),
        ("checkpoint:Q8_0", "checkpoint/config.json"),
        ("missing.gguf -md checkpoint", "checkpoint/model.safetensors"),
        ("adapter", "checkpoint/tokenizer.json"),
    ],
)
def test_save_never_replaces_an_input(glmtool, speaker, arguments, target):
    Path("a.txt").write_text("one")
    Path("link.txt").symlink_to("a.txt")
    for name in ("a.gguf", "m-00001-of-00002.gguf", "m-00002-of-00002.gguf"):
        shutil.copy(speaker.path, name)
    shutil.copytree(speaker.source, "checkpoint")
    write_json(Path("adapter/adapter_config.json"), {"base_model_name_or_path": "checkpoint"})
    before = Path(target).read_bytes()
    done = glmtool("chat", *arguments.split(), "-p", "Hi", "--save", f"./{target}", "--force")
    assert (done.returncode, done.stdout, Path(target).read_bytes()) == (2, "", before)
    assert target in done.stderr and not Path("cache").exists()


def test_a_conversation_can_be_kept_beside_a_checkpoint(glmtool, speaker):
    shutil.copytree(speaker.source, "checkpoint")
    write_json(path := Path("checkpoint/saved.json"), VERSION_1)
    glmtool("chat", "checkpoint", "--resume", path, "--save", path, "-p", "And?")
    assert contents(path)[-2:] == ["And?", "Paris"]


def test_all_is_private_and_a_link_is_saved_through(glmtool, speaker):
    Path("real.json").write_text("old")
    Path("link.json").symlink_to("real.json")
    glmtool("chat", speaker.path, "-p", "Hi", "--save", "link.json", "--force")
    assert Path("link.json").is_symlink() and contents("real.json") == ["Hi", "Paris"]
    (own,) = Path("state").rglob("*.json")
    assert list(map(mode, ["real.json", own, *own.parents[:2]])) == [0o600, 0o600, 0o700, 0o700]


def test_it_is_private_while_it_is_written(monkeypatch):
    modes, pwrite = [], os.pwrite

    def write(descriptor, *rest):
        modes.append(os.fstat(descriptor).st_mode & 0o777)
        return pwrite(descriptor, *rest)

    monkeypatch.setattr(os, "pwrite", write)
    ConversationFile(Path("saved.json")).write(Saved())
    assert modes == [0o600]


@pytest.mark.parametrize("was_there", [False, True])
def test_a_file_that_appears_or_is_edited_is_not_replaced(was_there):
    file = ConversationFile(path := Path("saved.json"))
    if was_there:
        file.write(Saved())
    path.write_text("mine")
    with pytest.raises(ChangedError):
        file.write(Saved(model="m"))
    assert path.read_text() == "mine"


def name_if_written(file, name):
    with suppress(ChangedError):
        file.write(Saved(model=name))
        return name


def test_of_many_writers_at_once_exactly_one_wins():
    with ProcessPoolExecutor(4, get_context("fork")) as pool:
        for turn in range(10):
            files = [ConversationFile(Path("saved.json"), replaces=True) for _ in range(4)]
            names = [f"{turn}.{number}" for number in range(4)]
            (winner,) = filter(None, pool.map(name_if_written, files, names))
            assert json.loads(Path("saved.json").read_text())["model"] == winner


@pytest.mark.parametrize(
    ("arguments", "status"),
    [("--resume saved.json --save saved.json", 2), ("--continue", 0)],
)
def test_two_terminals_keep_both_turns(glmtool, speaker, arguments, status):
    glmtool("chat", speaker.path, "-p", "One", "--save", "saved.json")
    with waiting_chat(*arguments.split()) as second:
        assert glmtool("chat", *arguments.split(), "-p", "Two").returncode == 0
        answer, told = second.communicate("Three")
    assert (second.returncode, answer, "warning" in told) == (status, "Paris\n", True)
    assert kept() == [["One", "Paris", "Three", "Paris"], ["One", "Paris", "Two", "Paris"]]
    assert "Three" not in contents("saved.json")


def test_a_history_that_cannot_be_written_is_a_warning(glmtool, speaker):
    Path("state").write_text("in the way")
    done = glmtool("chat", speaker.path, "-p", "Hi", "--save", "saved.json")
    assert (done.returncode, done.stdout, done.stderr.count("warning")) == (0, "Paris\n", 1)
    assert contents("saved.json") == ["Hi", "Paris"]


def test_with_no_history_a_failed_save_goes_beside_its_file(speaker):
    with waiting_chat(speaker.path, "--save", "saved.json", "--no-history") as chat:
        Path("saved.json").mkdir()
        answer, told = chat.communicate("Hi")
    (beside,) = Path().glob("saved-*.json")
    assert (chat.returncode, answer, contents(beside)) == (2, "Paris\n", ["Hi", "Paris"])
    assert str(beside) in told and not kept()


def test_a_base_models_text_is_saved(glmtool, script):
    path = script({("Hello",): ("Paris", "<|user|>")}, template=None)
    glmtool("chat", path, "-p", "Hello", "--save", "saved.json")
    assert contents("saved.json") == ["Hello", "Paris"]

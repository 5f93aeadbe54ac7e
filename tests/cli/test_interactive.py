"""At a pseudo-terminal."""

import os

import pexpect
import pytest

from tests.conftest import GLMTOOL
from tests.support import dialects
from tests.support.files import write_json

UP, LEFT, PASTE, END_PASTE = "\x1b[A", "\x1b[D", "\x1b[200~", "\x1b[201~"
READY = "\x1b[?2004h"  # the line editor turns bracketed paste on
REPLIES = {
    ("A", "<|assistant|>"): ("\n", "Paris", "<|user|>"),
    ("A", "\n", "B", "<|assistant|>"): ("\n", "123", "<|user|>"),
    ("Z", "<|assistant|>"): ("z",),
    ("z",): ("z",),
}


@pytest.fixture
def start(script):
    path, children = script(REPLIES, context=1 << 20), []

    def spawn(*options, model=path):
        environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        arguments = ["chat", str(model), "-t", "1", *options]
        children.append(pexpect.spawn(str(GLMTOOL), arguments, env=environment, encoding="utf-8"))
        children[-1].delaybeforesend = None  # each test waits for the editor itself
        return children[-1]

    yield spawn
    for child in children:
        child.close(force=True)


def type_in(child, keys, expected):
    child.expect_exact(READY)
    child.send(keys)
    child.expect(expected)


def leave(child, keys):
    type_in(child, keys, pexpect.EOF)
    assert child.wait() == 0


def test_turns_keep_the_cache_until_it_is_cleared(start):
    child = start()
    type_in(child, "A\r", r"Paris.*2 tokens, [\d.]+ tokens/s; prompt 6 \(0 cached\)")
    type_in(child, "A\r", r"Paris.*prompt 12 \(8 cached\)")
    type_in(child, "/clear\r", "starts over")
    type_in(child, "A\r", r"prompt 6 \(5 cached\)")
    leave(child, "/exit\r")


def test_paste_editing_and_history(start):
    child = start()
    type_in(child, f"{PASTE}A\rB{END_PASTE}\r", "123")
    type_in(child, "A\x1b\rB\r", "123")
    type_in(child, f"A{LEFT}Q\r", "Paris")
    leave(child, "\x04")
    child = start()
    child.expect_exact(READY)
    for _ in range(50):  # the history loads in the background
        child.send(UP)
        if child.expect(["B|QA", pexpect.TIMEOUT], timeout=0.2) == 0:
            break
    assert child.after in ("B", "QA")


def test_ctrl_c_stops_the_reply_and_not_the_program(start):
    child = start("-c", "200000")
    type_in(child, "Z\r", "zzzz")
    child.sendintr()
    child.expect(r"stopped; [\d,]+ tokens[^;]*, [\d.]+ tokens/s")
    type_in(child, "half a line\x03", "half a line")
    type_in(child, "A\r", "Paris")
    leave(child, "\x04")


def test_a_full_context_can_be_cleared(start):
    child = start("-c", "10")
    type_in(child, "A\r", "Paris")
    type_in(child, "A\r", "prompt is too long.*/clear")
    type_in(child, "/clear\r", "starts over")
    type_in(child, "A\r", "Paris")
    leave(child, "\x04")


def test_the_user_plays_the_tool(start, tmp_path):
    own = dialects.DIALECTS["own"]
    answer = "</think>¦**Sun¦ny**¦ <b>¦ &amp;¦ [red]¦<|user|>"
    then = {"y¦<|assistant|>¦<think>": answer}
    model = dialects.speaker(tmp_path / "speaker", own, own.calling, then)
    write_json(tmp_path / "tools.json", [dialects.WEATHER])
    child = start("--tools", "tools.json", model=model)
    type_in(child, "Hi\r", r"\x1b\[2mHm.*╭.*weather.*city.*: Paris.*2 reasoning")
    type_in(child, "Dry\r", r"\x1b\[1mSunny\x1b\[0m <b> &amp; \[red\]")
    leave(child, "\x04")

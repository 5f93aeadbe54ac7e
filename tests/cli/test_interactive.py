"""At a pseudo-terminal."""

import io
import os
from pathlib import Path

import pexpect
import pyte
import pytest

from tests.conftest import GLMTOOL
from tests.support import dialects
from tests.support.chatting import contents, kept, mode
from tests.support.files import write_json
from tests.support.seeing import noise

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
    child = start("-c", "200000", "--no-loop-guard")
    type_in(child, "Z\r", "zzzz")
    child.sendintr()
    child.expect(r"stopped; [\d,]+ tokens[^;]*, [\d.]+ tokens/s")
    type_in(child, "half a line\x03", "half a line")
    type_in(child, "A\r", "Paris")
    leave(child, "\x04")


def test_a_full_context_offers_to_drop_the_oldest_turns(start):
    child = start("-c", "10", "--save", "all.json")
    type_in(child, "A\r", "Paris")
    type_in(child, "A\r", "Drop the oldest 1 turn")
    child.send("n\r")
    child.expect("prompt is too long.*/clear")
    type_in(child, "A\r", "Drop the oldest 1 turn")
    child.send("y\r")
    child.expect(r"Paris.*prompt 6 ")
    leave(child, "\x04")
    assert contents("all.json") == ["A", "Paris", "A", "Paris"]


def test_commands_change_the_conversation_and_never_reach_the_model(start):
    Path("a note.txt").write_text("Hello\n")
    child = start("--temp", "0")
    type_in(child, "/sa\t", "ve")
    child.send(" kept.json\r")
    child.expect("Saved to kept.json")
    type_in(child, "/retyr\r", r"no command /retyr\. Did you mean /retry")
    type_in(child, "/undo\r", "nothing to undo")
    type_in(child, "/file a\\ note.txt\r", "next question")
    type_in(child, "A\r", "Paris.*tokens/s")
    type_in(child, "/set temp warm\r", "takes a number")
    type_in(child, "/set max-tokens 1\r", "is set")
    type_in(child, "/set\r", r"temp +0\.0.*max-tokens +1")
    type_in(child, "/usr/bin A\r", r"\[1 tokens")
    type_in(child, "/set max-tokens default\r", "is set")
    type_in(child, "/retry\r", "Paris.*tokens/s")
    assert contents("kept.json") == ["a note.txt:\nHello\n\nA", "Paris", "/usr/bin A", "Paris"]
    type_in(child, "/undo\r", "taken back")
    type_in(child, "/clear\r", "kept.json keeps the earlier one")
    type_in(child, "A\r", "Paris.*tokens/s")
    type_in(child, "/image kept.json\r", "not a PNG")
    type_in(child, "/load kept.json\r", "Loaded 2 messages")
    type_in(child, "/help\r", "/image FILE")
    leave(child, "/exit\r")
    assert len(contents("kept.json")) == 2
    assert kept() == [["A", "Paris"], ["a note.txt:\nHello\n\nA", "Paris"]]


def test_save_replaces_no_input_and_no_edit(start):
    Path("note.txt").write_text("Hello")
    child = start("--save", "saved.json")
    type_in(child, "/file note.txt\r", "next question")
    type_in(child, "/save note.txt\r", "error")
    type_in(child, "A\r", "Paris.*tokens/s")
    Path("saved.json").write_text("mine")
    (typed := Path("state/glmtool/history")).unlink()
    type_in(child, "QA\r", "Paris.*warning.*tokens/s")
    type_in(child, "\x04", pexpect.EOF)
    assert (child.wait(), mode(typed), len(kept()[0])) == (2, 0o600, 4)
    assert [Path(name).read_text() for name in ("note.txt", "saved.json")] == ["Hello", "mine"]


def test_an_image_goes_with_the_next_question(start, seer):
    noise(0).save("noise.png")
    child = start("-n", "1", "--save", "seen.json", model=seer("4.5v").path)
    type_in(child, "/image noise.png\r", "next question")
    type_in(child, "Hello\r", "tokens/s")
    leave(child, "\x04")
    assert [part["type"] for part in contents("seen.json")[0]] == ["image_url", "text"]


def test_ctrl_c_leaves_the_first_line_on_the_screen_once(start, tmp_path):
    own = dialects.DIALECTS["own"]
    endless = {"<think>": "</think>¦First"}  # and then spaces, which leave the line as it is
    model = dialects.speaker(tmp_path / "speaker", own, " ", endless, context=1 << 20)
    child, screen = start("-c", "200000", "--no-loop-guard", model=model), pyte.Screen(80, 24)
    child.logfile_read = shown = io.StringIO()
    type_in(child, "Hi\r", "First")
    child.sendintr()
    child.expect("stopped")
    pyte.Stream(screen).feed(shown.getvalue())
    assert "".join(screen.display).count("First") == 1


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

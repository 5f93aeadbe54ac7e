"""Repeated flags, streams that are closed or broken, and strings that a terminal would obey."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from glmtool.release import check, edit, inspect
from tests.conftest import GLMTOOL
from tests.support import published, tiny_vocab

FORGED = "x\x1b[2J\nerror: forged\u2028error: forged"


def test_a_list_option_adds_up(checkpoint, glmtool):
    repeated = ["--outtype", "q4_0", "--outtype", "q8_0,f16", "--eog", "Paris", "--eog", "Hello"]
    result = json.loads(glmtool("convert", checkpoint, *repeated, "--json", "--dry-run").stdout)
    assert [file["type"] for file in result["files"]] == ["Q4_0", "Q8_0", "F16"]
    assert {"Paris", "Hello"} < {stop["text"] for stop in result["stop_tokens"]}


def test_one_token_given_as_text_is_one_token(tiny):
    (path,) = edit(tiny.path, "new.gguf", add_stops="Paris").written
    assert {stop.id for stop in inspect(path).stop_tokens} == {
        *tiny_vocab.STOPS,
        *tiny_vocab.ids("Paris"),
    }


def test_no_repeated_value_is_dropped_in_silence(tiny, glmtool):
    run = glmtool("quantize", tiny.path, "--outtype", "q8_0", "-o", "a.gguf", "-o", "b.gguf")
    assert (run.stdout, "--outfile is given twice" in run.stderr) == ("b.gguf\n", True)
    run = glmtool("verify", tiny.path, "--text", "a.txt", "--text", "b.txt")
    assert (run.returncode, "--text is given twice" in run.stderr) == (2, True)
    run = glmtool(
        "edit", tiny.path, "--dry-run", "--set", "general.name=a", "--set", "general.name=b"
    )
    assert (run.returncode, "two values" in run.stderr) == (2, True)


def with_closed_streams(*arguments):
    return subprocess.call(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", GLMTOOL, *arguments])


def with_readers_gone(*arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        return subprocess.call([GLMTOOL, *arguments], stdout=pipe, stderr=pipe)


@pytest.mark.parametrize("run", [with_closed_streams, with_readers_gone])
def test_without_its_streams_the_work_is_done_and_the_status_is_right(tiny, run):
    assert run("convert", tiny.source, "-o", "a.gguf", "--stream", "--debug") == 0
    assert Path("a.gguf").read_bytes() == tiny.path.read_bytes()
    assert run("convert", "absent") == 2
    faulty = published.copy(
        tiny.path, Path("b.gguf"), {published.EOM: None, published.ALL_IDS: None}
    )
    assert not check(faulty).passes() and run("check", faulty) == 1


@pytest.mark.parametrize(
    "arguments",
    [
        ["quantize", "--outtype", "q8_0", "--debug"],
        ["quantize", "--outtype", "f16", "--dry-run"],
        ["chat", "-p", "Hi", "--debug"],
        ["check", "--debug"],
        ["repair", "--dry-run"],
    ],
    ids=lambda arguments: " ".join(arguments),
)
def test_a_files_strings_cannot_begin_a_line(tiny, glmtool, arguments):
    changes = {"general.architecture": FORGED, "general.name": FORGED}
    run = glmtool(*arguments, published.copy(tiny.path, Path("odd.gguf"), changes))
    shown = run.stdout + run.stderr
    assert "forged" in shown and "\x1b" not in shown
    assert not any(line.startswith("error: forged") for line in shown.splitlines())

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

from tests.conftest import GLMTOOL
from tests.support import tiny_vocab
from tests.support.files import edit_json

NAME = "tiny-glm-103K-F32.gguf"


def test_it_prints_the_path_and_replaces_only_with_force(checkpoint, glmtool):
    run = glmtool("convert", checkpoint)
    assert (run.returncode, run.stdout) == (0, f"{NAME}\n")
    assert "\x1b" not in run.stderr
    Path(NAME).write_text("mine")
    again = glmtool("convert", checkpoint)
    assert (again.returncode, again.stdout, Path(NAME).read_text()) == (2, "", "mine")
    assert glmtool("convert", checkpoint, "--force").returncode == 0
    assert Path(NAME).read_bytes().startswith(b"GGUF")


def test_a_dry_run_and_its_json(checkpoint, glmtool):
    shown = glmtool("convert", checkpoint, "--dry-run", "--outtype", "q8_0").stdout
    assert not list(Path().glob("*.gguf"))
    assert shown.startswith("Architecture") and "token_embd" not in shown
    result = json.loads(glmtool("convert", checkpoint, "--json", "--outtype", "q8_0").stdout)
    (file,) = result["files"]
    assert (result["schema_version"], result["architecture"], file["type"]) == (
        1,
        "chatglm",
        "Q8_0",
    )
    assert {stop["id"] for stop in result["stop_tokens"]} == tiny_vocab.STOPS
    assert f"({Path(file['path']).stat().st_size:,} bytes)" in shown
    assert "GLM's marker for a tool's result" in shown


def test_a_traceback_needs_debug_and_a_files_text_stays_text(checkpoint, glmtool):
    write = {"weight_map": {"a": "\x1b[31m[red].safetensors"}}
    (checkpoint / "model.safetensors").unlink()
    edit_json(checkpoint / "model.safetensors.index.json", **write)
    plain, debug = (glmtool("convert", checkpoint, *flag) for flag in ([], ["--debug"]))
    assert plain.stderr.count("\n") == 1
    assert "\\x1b[31m[red].safetensors" in plain.stderr
    assert "Traceback" in debug.stderr
    assert "\x1b" not in debug.stderr


def test_a_terminal_gets_a_progress_bar(checkpoint):
    environment = os.environ | {"TERM": "xterm"}
    assert f"Writing {NAME}".encode() in pexpect.run(
        f"'{GLMTOOL}' convert tiny-glm", env=environment
    )


def test_a_write_that_fails_leaves_nothing(checkpoint, glmtool):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    run = glmtool("convert", checkpoint, preexec_fn=limit_files)
    assert run.returncode == 2
    assert f"Cannot write {NAME}: File too large" in run.stderr
    assert not list(Path().glob("*.gguf*"))


# The real command, with a signal sent from the first worker that writes.
SIGNALLED = """
import os, sys, time
from glmtool.cli.main import main
from glmtool.convert.write import stream

number, encode = int(sys.argv.pop()), stream.encode_rows

def encode_and_signal(*arguments):
    stream.encode_rows = lambda *arguments: time.sleep(0.2) or encode(*arguments)
    assert any(name.endswith(".partial") for name in os.listdir())
    os.kill(os.getpid(), number)
    return encode(*arguments)

stream.encode_rows = encode_and_signal
main()
"""


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_no_half_file(checkpoint, number, status):
    arguments = ["convert", checkpoint, "-o", "a.gguf", "-t", "1", str(int(number))]
    run = subprocess.run([sys.executable, "-c", SIGNALLED, *arguments], capture_output=True)
    assert run.returncode == status
    assert not list(Path().glob("a.gguf*"))

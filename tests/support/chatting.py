"""Helpers for the tests of `glmtool chat` and the conversations that it keeps."""

import json
import stat
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.conftest import GLMTOOL

# As bd1f11c wrote it. Every later release must read this.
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


def kept():
    """The contents of each conversation in the state folder, sorted."""
    return sorted(map(contents, Path("state/glmtool").rglob("*.json")))


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@contextmanager
def waiting_chat(*arguments, stdin=subprocess.PIPE):
    """A chat that has opened its conversation, and says that it waits for piped input."""
    command = [GLMTOOL, "chat", *map(str, arguments)]
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            assert "</dev/null" in process.stderr.readline()
            yield process
        finally:
            process.kill()

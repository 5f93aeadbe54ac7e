"""Run a template in the worker process, within limits on time, memory and output."""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

MAX_SECONDS = 5.0
MAX_CHARACTERS = 32_000_000
MAX_MEMORY = 1 << 30


class RenderError(Exception):
    """The template failed, refused its input, or passed a limit."""


class _Worker:
    """One process, started on first use and again after it has been ended."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def ask(self, request: bytes) -> dict[str, str]:
        with self._lock:
            process = self._running()
            assert process.stdin and process.stdout
            try:
                with suppress(BrokenPipeError):
                    process.stdin.write(request + b"\n")
                    process.stdin.flush()
                answer = process.stdout.readline()
            except BaseException:  # Ctrl-C: the unread answer would reach the next caller
                self.stop()
                raise
            if answer.endswith(b"\n"):
                return json.loads(answer)
            if process.wait() == -signal.SIGALRM:
                return {"error": f"it ran for more than the limit of {MAX_SECONDS:g} s"}
            return {"error": f"the process that ran it ended with status {process.returncode}"}

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(BrokenPipeError), process:
                process.kill()

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            script = Path(__file__).with_name("worker.py")
            self._process = subprocess.Popen(
                [sys.executable, "-P", script, str(MAX_MEMORY)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        return self._process


_worker = _Worker()
atexit.register(_worker.stop)
os.register_at_fork(after_in_child=_worker.forget)


def render(source: str, variables: dict[str, Any]) -> str:
    answer = _worker.ask(json.dumps([source, variables, MAX_SECONDS, MAX_CHARACTERS]).encode())
    if "error" in answer:
        raise RenderError(answer["error"])
    return answer["text"]

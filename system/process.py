"""Run work that may hang or abort in a child process. `worker.py` is the child's side."""

import atexit
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


class WorkerProcess:
    """A Python child that starts on first use, and again if it ends. SIGALRM limits its time."""

    def __init__(self, module: str) -> None:
        """`module` is run as the child's program."""
        self._module = module
        self._forget()
        atexit.register(self._stop)
        os.register_at_fork(after_in_child=self._forget)

    def start(self) -> None:
        """Start the process early, so that it loads while the caller does other work."""
        with self._lock:
            self._running()

    def ask(self, request: Any, seconds: float) -> dict[str, str]:
        """Return the answer, or an "error" and its "kind" if there is none within `seconds`."""
        line = json.dumps([seconds, request]).encode()
        with self._lock:
            process = self._running()
            assert process.stdin and process.stdout
            try:
                with suppress(BrokenPipeError):
                    process.stdin.write(line + b"\n")
                    process.stdin.flush()
                answer = process.stdout.readline()
            except BaseException:  # Ctrl-C: the unread answer would reach the next caller
                self._stop()
                raise
            if answer.endswith(b"\n"):
                if (parsed := json.loads(answer)).get("ending"):
                    self._stop()
                return parsed
            if process.wait() == -signal.SIGALRM:
                reason = f"it ran for more than the limit of {seconds:g} s"
                return {"error": reason, "kind": "limit"}
            reason = f"the process that ran it ended with status {process.returncode}"
            return {"error": reason, "kind": "raised"}

    def _forget(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(BrokenPipeError), process:
                process.kill()

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self._stop()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", self._module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        return self._process


class WorkerPool:
    """Several workers of one kind. A second process starts only when two are asked at once."""

    def __init__(self, module: str, size: int) -> None:
        self._idle: queue.LifoQueue[WorkerProcess] = queue.LifoQueue()
        for _ in range(size):
            self._idle.put(WorkerProcess(module))

    def start(self) -> None:
        """Start the process that is asked next."""
        with self._taken() as worker:
            worker.start()

    def ask(self, request: Any, seconds: float) -> dict[str, str]:
        """Ask a worker that is free, as `WorkerProcess.ask` does."""
        with self._taken() as worker:
            return worker.ask(request, seconds)

    @contextmanager
    def _taken(self) -> Iterator[WorkerProcess]:
        worker = self._idle.get()
        try:
            yield worker
        finally:
            self._idle.put(worker)

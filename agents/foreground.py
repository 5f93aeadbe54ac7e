"""Run a program on the user's terminal as if the shell had started it, and end it if we end."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT)
_TO_STOP = (signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 10
# Its input ends with no line only if we were killed.
_WATCHDOG = 'read -r _ || { kill "$0"; kill -CONT "$0"; }'


def run_in_foreground(
    command: Sequence[str], environment: Mapping[str, str], stdout: IO[str] | None = None
) -> int:
    """Run a program until it ends, and return its exit status as a shell would give it."""
    child = subprocess.Popen(command, env=environment, stdout=stdout)
    with _watchdog(child.pid), _signals_passed_to(child):
        while os.WIFSTOPPED(status := os.waitpid(child.pid, os.WUNTRACED)[1]):
            # An agent may answer Ctrl-Z by stopping only itself, and the shell waits for us.
            if psutil.Process(child.pid).status() == psutil.STATUS_STOPPED and _has_terminal():
                signal.raise_signal(signal.SIGTSTP)
                os.kill(child.pid, signal.SIGCONT)
        child.returncode = code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


@contextmanager
def _watchdog(pid: int) -> Iterator[None]:
    """End a process if this one is killed before the block ends."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, str(pid)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watchdog:
        yield
        watchdog.communicate(b"\n")


@contextmanager
def _signals_passed_to(child: subprocess.Popen[bytes]) -> Iterator[None]:
    def send(number: int) -> None:
        with suppress(ProcessLookupError):  # Popen's own method could reap it behind our back
            os.kill(child.pid, number)

    def pass_on(number: int, _: object) -> None:
        if number in _TO_STOP:
            send(number)
            send(signal.SIGCONT)
            timer = threading.Timer(_GRACE_SECONDS, send, [signal.SIGKILL])
            stack.callback(timer.cancel)
            timer.start()
        elif not _has_terminal():  # a terminal sends these to the child too
            send(number)

    with ExitStack() as stack:
        for number in (*_FROM_KEYS, *_TO_STOP):
            if signal.getsignal(number) != signal.SIG_IGN:  # nohup's choice stands
                stack.callback(signal.signal, number, signal.signal(number, pass_on))
        yield


def _has_terminal() -> bool:
    """True if this process is in the foreground of its terminal."""
    with suppress(OSError), Path(os.ctermid()).open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False

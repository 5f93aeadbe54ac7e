"""The child's side of a `WorkerProcess`: read a JSON request a line, and answer each in time.

Every worker imports this as it starts, so it must import nothing slow.
"""

import json
import resource
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

_WALL_TIME_FACTOR = 12  # a second limit beside the processor's, if SIGPROF's handler cannot run


def set_limits(max_memory: int | None = None) -> None:
    """Limit this process's memory, forbid core dumps, and let the timers end it."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if max_memory:
        with suppress(ValueError, OSError):  # macOS has no such limit
            resource.setrlimit(resource.RLIMIT_AS, (max_memory, max_memory))
    # The alarm's default action ends the process, even inside a loop in C.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.signal(signal.SIGPROF, lambda *_: signal.raise_signal(signal.SIGALRM))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM, signal.SIGPROF])


def requests(*, counts_cpu_time: bool = False) -> Iterator[Any]:
    """Yield each request. The process ends unless `answer` is called within its time limit."""
    for line in sys.stdin.buffer:
        seconds, request = json.loads(line)
        if counts_cpu_time:
            signal.setitimer(signal.ITIMER_PROF, seconds)
            seconds *= _WALL_TIME_FACTOR
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield request


def answer(fields: Mapping[str, Any]) -> None:
    """Stop the timers, and send an answer. Its field "ending" says that the process will end."""
    for timer in (signal.ITIMER_PROF, signal.ITIMER_REAL):
        signal.setitimer(timer, 0)
    sys.stdout.write(json.dumps(fields) + "\n")
    sys.stdout.flush()

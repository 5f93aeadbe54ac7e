"""One server for all launches of a model, which stops when the last of them ends.

Each launch holds a shared lock on the model's lease. Whoever gets that lock exclusively knows
that no launch is left, and holds it until the server has gone. That is the last launch, or the
server itself if that launch was killed. So a new launch never joins a server that is stopping.
"""

import fcntl
import hashlib
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from ..library.servers import ServerRecord, recorded, running_servers, servers_folder
from ..report import GlmtoolError, Reporter
from ..storage.disk.lock import try_lock
from ..storage.disk.places import make_private_folder, require_can_be_folder

_STOP_SECONDS = 120  # a server writes its cache to the disk as it stops
_STOP_SECONDS_WHILE_LOADING = 2  # it has nothing to write, and a call into C may take minutes
_POLL_SECONDS = 0.02
_LOG_SECONDS = 7 * 24 * 3600


def log_path(server: ServerRecord) -> Path:
    """Return the log of a server that `launch` has started. Each has its own."""
    return servers_folder() / f"server-{server.pid}.log"


def is_running(server: psutil.Process) -> bool:
    """True until a server ends. It may be another launch's child, which nobody has reaped."""
    with suppress(psutil.NoSuchProcess):
        return server.is_running() and server.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def one_at_a_time(
    subject: str, waiting: str, reporter: Reporter, kind: int = fcntl.LOCK_EX
) -> Iterator[int]:
    """Lock a subject against other launches, and yield the lock. A wait is announced."""
    require_can_be_folder(servers_folder(), "XDG_STATE_HOME")
    make_private_folder(servers_folder())
    descriptor = os.open(_lock_path(subject), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if not try_lock(descriptor, kind):
            reporter.notice(waiting)
            fcntl.flock(descriptor, kind)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def shared_server(model: Path, module: str, job: Any, reporter: Reporter) -> Iterator[ServerRecord]:
    """Yield a model's server. If there is none, `module` is run, and `as_server` gives it `job`."""
    file, started = os.path.realpath(model), []
    waiting = "Waiting for the model's last server to stop."
    with one_at_a_time(file, waiting, reporter, fcntl.LOCK_SH) as lease:
        try:
            if not (record := _launched(file)):
                # Two loads at once would each plan to take the same free memory.
                waiting = "Waiting for another launch to load its model."
                with one_at_a_time("loading", waiting, reporter) as loading:
                    record = _launched(file) or _start(file, module, job, loading, started)
            yield record
        finally:
            if try_lock(lease) and (pids := started or [r.pid for r in [_launched(file)] if r]):
                _stop(pids[0], _patience(file))


@contextmanager
def as_server() -> Iterator[tuple[Any, Callable[[str, str, str], None]]]:
    """Be the process that `shared_server` starts. This yields its job, and `ready`.

    Until `ready(url, key, options)` is called, its stderr is the user's, and then it is the log.
    """
    if not (message := sys.stdin.buffer.read()):  # the launch has already ended
        raise SystemExit
    file, loading, job = pickle.loads(message)
    os.set_inheritable(loading, False)
    threading.Thread(target=_stop_when_unused, args=(file,), daemon=True).start()
    with ExitStack() as stack:

        def ready(url: str, key: str, options: str) -> None:
            record = ServerRecord(url=url, files=[file], is_launched=True, key=key, options=options)
            stack.enter_context(recorded(record))
            remove_old_logs()
            log = os.open(log_path(record), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            for stream in (sys.stderr, sys.stdout):  # `_start` waits for the end of stdout
                os.dup2(log, stream.fileno())
            os.close(log)
            os.close(loading)

        yield job, ready


def remove_old_logs() -> None:
    """Remove the logs of servers that have ended, a week after their last line."""
    for log in set(servers_folder().glob("server-*.log")) - set(map(log_path, running_servers())):
        with suppress(FileNotFoundError):
            is_old = time.time() - log.stat().st_mtime > _LOG_SECONDS
            if is_old and re.fullmatch(r"server-\d+", log.stem):
                log.unlink()


def _lock_path(subject: str) -> Path:
    return servers_folder() / f"{hashlib.sha256(os.fsencode(subject)).hexdigest()[:12]}.lock"


def _launched(file: str) -> ServerRecord | None:
    return next((r for r in running_servers() if r.is_launched and r.files == [file]), None)


def _start(file: str, module: str, job: Any, loading: int, started: list[int]) -> ServerRecord:
    server = subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=[loading],  # the load goes on without us, if another launch waits for it
        start_new_session=True,  # out of reach of the terminal's Ctrl-C and hang-up
    )
    started.append(server.pid)
    assert server.stdin and server.stdout
    with suppress(BrokenPipeError), server.stdin:
        pickle.dump((file, loading, job), server.stdin)
    with server.stdout:
        server.stdout.read()
    if record := _launched(file):
        return record
    if (status := server.wait()) == -signal.SIGKILL:
        raise GlmtoolError(
            f"The server for {file} was killed as it loaded, which a lack of memory can cause.",
            "Try a smaller -c, or a smaller type.",
        )
    raise GlmtoolError(f"The server for {file} did not start, and ended with status {status}.")


def _patience(file: str) -> float:
    """Return how long a model's server may take to stop, before it is killed."""
    return _STOP_SECONDS if _launched(file) else _STOP_SECONDS_WHILE_LOADING


def _stop(pid: int, seconds: float) -> None:
    """End a server and wait for it."""
    with suppress(psutil.NoSuchProcess):
        (server := psutil.Process(pid)).terminate()
        deadline = time.monotonic() + seconds
        while is_running(server):
            if time.monotonic() > deadline:
                server.kill()
            time.sleep(_POLL_SECONDS)


def _stop_when_unused(file: str) -> None:
    # The descriptor stays open, so the lock lasts until this process has given its memory back.
    fcntl.flock(os.open(_lock_path(file), os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_EX)
    seconds = _patience(file)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    time.sleep(seconds)
    os.kill(os.getpid(), signal.SIGKILL)

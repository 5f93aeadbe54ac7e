"""One connection to a worker, on which every fault is an error that names the worker."""

import select
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from ...options.rpc import Address
from ...report import GlmtoolError
from .protocol import (
    ANSWERS_WHILE_BUSY,
    CHUNK,
    GREETING,
    HELLO,
    NUMBER,
    VERSION,
    read_up_to,
    request,
    tune,
)

GREETING_SECONDS = 15.0
QUIET_SECONDS = 5.0
"""After so long without a byte, a worker is asked whether it is still there."""
_SAME_VERSION = "Run `glmtool worker` there, from the same version of glmtool as here."


class WorkerError(GlmtoolError):
    """A worker cannot be reached or used, or was lost while it held part of a model."""

    code = "worker"


class WorkerLink:
    """A connection to a worker that has greeted us. Call `close` to end it."""

    def __init__(self, address: Address, *, is_patient: bool = False) -> None:
        """`is_patient` waits for llama.cpp's own server, which shows no life while it computes."""
        self.address, self._is_patient = address, is_patient
        self._socket = _connect(address)
        try:
            self.flags = _greet(self._socket, address)
            self.peer: tuple[str, int] = self._socket.getpeername()[:2]
        except BaseException:
            self._socket.close()
            raise
        self._socket.settimeout(QUIET_SECONDS)

    def ask(self, command: int, payload: bytes, size: int) -> bytearray:
        """Send a request, and return its answer of `size` bytes."""
        self.send(request(command, payload))
        self.expect(size)
        return self.receive(size)

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._transfer(self._socket.send, rest) :]

    def expect(self, size: int) -> None:
        """Read the start of an answer, which must announce `size` bytes."""
        if self.receive(NUMBER.size) != NUMBER.pack(size):
            raise self._lost("it sent a malformed answer")

    def receive(self, size: int) -> bytearray:
        rest = memoryview(data := bytearray(size))
        while rest:
            rest = rest[self._transfer(self._socket.recv_into, rest) :]
        return data

    def require_open(self) -> None:
        """Raise an error if the worker has hung up. No answer may be due."""
        (poll := select.poll()).register(self._socket, select.POLLIN)
        if poll.poll(0):
            self.receive(1)
            raise self._lost("it sent a malformed answer")

    def close(self, *, waits: bool = True) -> None:
        """Hang up. The worker does so once it has freed our memory, which this `waits` for."""
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            if waits:
                self._socket.recv(CHUNK)

    def _transfer(self, move: Callable[[Any], int], data: memoryview) -> int:
        while True:
            try:
                if count := move(data):
                    return count
                raise self._lost("it closed the connection")
            except OSError as error:
                if error.errno:  # our own timeout has none
                    raise self._lost(error.strerror) from None
            if not self._may_be_computing():
                raise self._lost("it has stopped answering")

    def _may_be_computing(self) -> bool:
        if not self.flags & ANSWERS_WHILE_BUSY:
            return self._is_patient
        with suppress(WorkerError), closing(_connect(Address(*self.peer))) as second:
            _greet(second, self.address)
            return True
        return False

    def _lost(self, why: str | None) -> WorkerError:
        return WorkerError(
            f"The worker at {self.address} was lost: {why}.",
            "Once it runs again, load the model again. A server does that at the next request.",
        )


def _connect(address: Address) -> socket.socket:
    try:
        connection = socket.create_connection(address, GREETING_SECONDS)
    except (OSError, UnicodeError) as error:
        raise WorkerError(
            f"Cannot reach the worker at {address}: {getattr(error, 'strerror', None) or error}.",
            "Run `glmtool worker` there. It takes other machines only with --host.",
        ) from None
    with suppress(OSError):  # the peer has already gone, which the greeting reports
        tune(connection)
    return connection


def _greet(connection: socket.socket, address: Address) -> int:
    """Exchange greetings, and return the worker's flags."""
    header = body = b""
    try:
        connection.sendall(HELLO)
        if (header := read_up_to(connection, NUMBER.size)) == NUMBER.pack(GREETING.size):
            body = read_up_to(connection, GREETING.size)
    except TimeoutError:
        raise WorkerError(
            f"{address} does not answer. It is busy with another client, or is no worker.",
            "ggml-rpc-server takes one client at a time, and `glmtool worker` several.",
        ) from None
    except OSError:  # a server resets the connection when it cannot read the greeting
        pass
    if len(body) != GREETING.size:
        what = "is no worker" if header else "hung up, so it is no worker or of another version"
        raise WorkerError(f"The program at {address} {what}.", _SAME_VERSION)
    *version, flags = GREETING.unpack(body)
    if tuple(version) != VERSION:
        theirs, ours = (".".join(map(str, each)) for each in (version, VERSION))
        raise WorkerError(
            f"The worker at {address} speaks version {theirs} of llama.cpp's RPC protocol, "
            f"and this glmtool {ours}.",
            _SAME_VERSION,
        )
    return flags

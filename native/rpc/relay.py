"""Stand between llama.cpp's RPC client and a worker, so that losing the worker aborts nothing."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader
from struct import Struct
from typing import TypeVar

from cachetools import LRUCache

from ...options.rpc import Address
from .link import WorkerError, WorkerLink
from .protocol import (
    CHUNK,
    DEVICE,
    HELLO,
    NUMBER,
    PAIR,
    REQUEST,
    RpcCommand,
    greeting,
    request,
    tune,
)

T = TypeVar("T")

_ROWS = Struct("<QQQ")  # the end of GET_TENSOR_2D: a row's size, the number of rows, the stride
_GRAPH_KEY = DEVICE.size + NUMBER.size  # a graph begins with its device and its id
_GRAPH_BYTES = 64 << 20  # a large model's graph takes about 2 MB
_SOME_ADDRESS = 1 << 40
_BLANK_ANSWERS: dict[int, bytes] = {
    RpcCommand.GET_ALIGNMENT: NUMBER.pack(64),
    RpcCommand.GET_MAX_SIZE: NUMBER.pack(1 << 62),
    RpcCommand.BUFFER_GET_BASE: NUMBER.pack(_SOME_ADDRESS),
    RpcCommand.SET_TENSOR_HASH: b"\1",
    RpcCommand.COPY_TENSOR: b"\1",
    RpcCommand.GET_DEVICE_MEMORY: PAIR.pack(0, 0),
    RpcCommand.GET_ALLOC_SIZE: NUMBER.pack(0),
    RpcCommand.DEVICE_COUNT: DEVICE.pack(1),
}


class Relay:
    """Passes one client's requests from a port on loopback to a worker, until that client leaves.

    Once the worker is lost, it answers in its place, with zeros for tensors. llama.cpp then
    finishes its call, and the caller must ask for `failure` before it uses any result.
    """

    def __init__(self, address: Address) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        try:
            self._link = WorkerLink(address, is_patient=True)
        except BaseException:
            self._listener.close()
            raise
        self._failure: WorkerError | None = None
        self._is_in_use, self._is_closed = threading.Lock(), False
        self._graphs = _Graphs()
        self._thread = threading.Thread(target=self._run, name="glmtool-relay", daemon=True)
        self._thread.start()

    @property
    def failure(self) -> WorkerError | None:
        """Why the worker was lost, even if that was while it was idle. Any thread may ask."""
        if self._is_in_use.acquire(blocking=False):
            try:
                if not self._is_closed:
                    self._attempt(self._link.require_open)
            finally:
                self._is_in_use.release()
        return self._failure

    def wait(self, seconds: float) -> None:
        """Wait until the worker has freed what the client held. The client must have left."""
        with suppress(OSError):  # if it never came, this visit ends the thread
            if self._listener.fileno() >= 0:
                socket.create_connection(self._listener.getsockname(), seconds).close()
        self._thread.join(seconds)

    def _run(self) -> None:
        with suppress(OSError):
            with self._listener:
                client, _ = self._listener.accept()
            with client, BufferedReader(client.makefile("rb", 0), CHUNK) as stream:
                tune(client)
                stream.read(len(HELLO))
                client.sendall(greeting(self._link.flags))
                while len(header := stream.read(REQUEST.size)) == REQUEST.size:
                    with self._is_in_use:
                        self._exchange(header, stream.read, client)
        with self._is_in_use:
            self._is_closed = True
            self._link.close(waits=not self._failure)

    def _exchange(self, header: bytes, read: Callable[[int], bytes], client: socket.socket) -> None:
        command, size = REQUEST.unpack(header)
        if command in _Graphs.COMMANDS:
            self._attempt(self._link.send, self._graphs.request(command, read(size)))
            return
        payload = read(min(size, CHUNK))
        self._attempt(self._link.send, header + payload)
        for start in range(CHUNK, size, CHUNK):
            self._attempt(self._link.send, read(min(size - start, CHUNK)))
        if answer := _blank_answer(command, payload):
            self._answer(client, *answer)

    def _answer(self, client: socket.socket, size: int, blank: bytes) -> None:
        self._attempt(self._link.expect, size)
        client.sendall(NUMBER.pack(size))
        for start in range(0, size, CHUNK):
            count = min(size - start, CHUNK)
            client.sendall(self._attempt(self._link.receive, count) or blank or bytes(count))

    def _attempt(self, action: Callable[..., T], *arguments: object) -> T | None:
        if not self._failure:
            try:
                return action(*arguments)
            except WorkerError as error:
                self._failure = error
        return None


class _Graphs:
    """The latest graphs, kept to be sent again.

    A server forgets every graph when any buffer is freed, and hangs up when it is asked to repeat
    one. llama.cpp's client still asks, if two contexts share a model, as they do for an MTP layer.
    """

    COMMANDS = (RpcCommand.GRAPH_COMPUTE, RpcCommand.GRAPH_RECOMPUTE, RpcCommand.FREE_BUFFER)

    def __init__(self) -> None:
        self._latest: LRUCache[bytes, bytes] = LRUCache(_GRAPH_BYTES, len)
        self._forgotten: set[bytes] = set()

    def request(self, command: int, payload: bytes) -> bytes:
        """Frame the request that has the effect which the client expects of this one."""
        key = payload[:_GRAPH_KEY]
        if command == RpcCommand.FREE_BUFFER:
            self._forgotten = set(self._latest)
        elif command == RpcCommand.GRAPH_COMPUTE and len(payload) <= _GRAPH_BYTES:
            self._latest[key] = payload
        elif (graph := self._latest.get(key)) and key in self._forgotten:
            command, payload = RpcCommand.GRAPH_COMPUTE, graph
        self._forgotten.discard(key)
        return request(command, payload)


def _blank_answer(command: int, payload: bytes) -> tuple[int, bytes] | None:
    """The size of a request's answer, and one that llama.cpp accepts: empty for all zeros."""
    match command:
        case RpcCommand.GET_TENSOR:
            return NUMBER.unpack(payload[-NUMBER.size :])[0], b""
        case RpcCommand.GET_TENSOR_2D:
            size, rows, _ = _ROWS.unpack(payload[-_ROWS.size :])
            return size * rows, b""
        case RpcCommand.ALLOC_BUFFER:
            return PAIR.size, NUMBER.pack(_SOME_ADDRESS) + payload[-NUMBER.size :]
        case _:
            return (len(blank), blank) if (blank := _BLANK_ANSWERS.get(command)) else None

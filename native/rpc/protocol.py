"""What travels between llama.cpp's RPC client and its server.

A request is a command, a size and that many bytes. Some are answered, with a size and its bytes.
"""

import socket
from enum import IntEnum
from struct import Struct

VERSION = (10, 0, 2)
"""That of the pinned llama.cpp. Even the last number matters, since it changes with ggml's ops."""
CHUNK = 1 << 20
REQUEST, NUMBER, PAIR = Struct("<BQ"), Struct("<Q"), Struct("<QQ")
DEVICE = Struct("<I")
GREETING = Struct("<BBBB24x")
"""A server's version and flags. The rest would offer RDMA, which cannot pass through a relay."""
ANSWERS_WHILE_BUSY = 0x80
"""A flag of our own, which llama.cpp ignores: this worker greets a new client at any time."""

# A peer whose machine has vanished is given up after two minutes. macOS has its own first name.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}


class RpcCommand(IntEnum):
    """The commands that have an answer, or that the relay must notice."""

    ALLOC_BUFFER = 0
    GET_ALIGNMENT = 1
    GET_MAX_SIZE = 2
    BUFFER_GET_BASE = 3
    FREE_BUFFER = 4
    SET_TENSOR_HASH = 7
    GET_TENSOR = 8
    COPY_TENSOR = 9
    GRAPH_COMPUTE = 10
    GET_DEVICE_MEMORY = 11
    GET_ALLOC_SIZE = 13
    HELLO = 14
    DEVICE_COUNT = 15
    GRAPH_RECOMPUTE = 16
    GET_TENSOR_2D = 19


def request(command: int, payload: bytes = b"") -> bytes:
    """Frame a request."""
    return REQUEST.pack(command, len(payload)) + payload


def greeting(flags: int) -> bytes:
    """Frame a server's answer to `HELLO`."""
    return NUMBER.pack(GREETING.size) + GREETING.pack(*VERSION, flags)


HELLO = request(RpcCommand.HELLO, bytes(24))


def read_up_to(connection: socket.socket, size: int) -> bytes:
    """Read `size` bytes, or fewer if the connection ends first."""
    data = b""
    while len(data) < size and (more := connection.recv(size - len(data))):
        data += more
    return data


def tune(connection: socket.socket) -> None:
    """Make a connection send small messages at once, and notice a peer that has vanished."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

"""A worker: it accepts clients, and joins each to a process that runs llama.cpp's RPC server."""

import ipaddress
import json
import socket
import socketserver
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ...options.rpc import Address, WorkerOptions
from ...report import GlmtoolError, Reporter, SetupError, human_size
from ...system.resources import decode_threads
from .link import GREETING_SECONDS
from .protocol import ANSWERS_WHILE_BUSY, CHUNK, HELLO, REQUEST, greeting, read_up_to, tune


def run_worker(
    options: WorkerOptions, on_ready: Callable[[Address], None], *, reporter: Reporter
) -> None:
    """Offer this machine's devices to clients, until the process is interrupted."""
    with _Listener(options, reporter) as listener:
        with listener.device_server() as server:
            if server.warning:
                reporter.warning(server.warning)
            address = Address(*listener.socket.getsockname()[:2])
            reporter.notice(f"Offering {server.offer} at {address}.")
        if ipaddress.ip_address(address.host).is_loopback:
            reporter.notice(
                "Only this machine can connect, because the protocol has no authentication. "
                "Use an SSH tunnel, or --host on a network that you trust."
            )
        else:
            reporter.warning(
                f"The protocol has no authentication and no encryption. Anyone who can reach "
                f"{address} can run code on this machine."
            )
        on_ready(address)
        listener.serve_forever()


class _DeviceServer:
    """A process of device_server.py. If llama.cpp aborts in it, only its client is lost."""

    def __init__(self, options: WorkerOptions) -> None:
        settings = json.dumps([options.threads or decode_threads(), options.max_bytes])
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.device_server", settings],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # out of reach of the terminal's Ctrl-C
        )
        assert self._process.stdout
        with self._process.stdout as output:
            started = json.loads(output.readline() or "{}")
        if "port" not in started:
            self.close()
            cause = started.get("cause", "llama.cpp crashed as it started this machine's devices.")
            raise SetupError(cause, started.get("remedy", "`glmtool doctor` says more."))
        self._port, self.warning = started["port"], started["warning"]
        self.offer = " and ".join(
            f"{each['name']} ({each['description']}, {human_size(each['free_memory'])} free)"
            for each in started["devices"]
        )

    def connect(self) -> socket.socket:
        """Open a connection that is past the greeting. It raises OSError if the process is gone."""
        connection = socket.create_connection(("127.0.0.1", self._port))
        tune(connection)
        connection.sendall(HELLO)
        read_up_to(connection, len(greeting(0)))
        return connection

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        with self._process:
            self._process.kill()


class _Listener(socketserver.ThreadingTCPServer):
    """Serves each client on a thread of its own, and keeps one process ready for the next."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, options: WorkerOptions, reporter: Reporter) -> None:
        self._options, self._reporter = options, reporter
        self._lock = threading.Lock()
        self._idle: _DeviceServer | None = None
        try:
            choices = socket.getaddrinfo(options.host, options.port, type=socket.SOCK_STREAM)
            self.address_family, *_, address = min(choices, key=lambda c: c[0] != socket.AF_INET)
            super().__init__(address, socketserver.BaseRequestHandler)  # pyright: ignore
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise GlmtoolError(
                f"Cannot listen on {Address(options.host, options.port)}: {cause}.",
                "Choose another --host or --port.",
            ) from None

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            if _wants_devices(request):
                with self.device_server() as server, server.connect() as connection:
                    if not _join(request, connection):
                        server.close()
                        self._reporter.warning(
                            f"llama.cpp failed on the work of {client_address[0]}, and dropped it."
                        )
        except (GlmtoolError, OSError) as error:
            self._reporter.warning(f"Cannot serve {client_address[0]}: {error}")

    @contextmanager
    def device_server(self) -> Iterator[_DeviceServer]:
        """Lend the process that is ready, or start another."""
        server = self._exchange_idle(None)
        if server and not server.is_running:
            server.close()
        if not (server and server.is_running):
            server = _DeviceServer(self._options)
        try:
            yield server
        finally:
            if surplus := self._exchange_idle(server):
                surplus.close()

    def _exchange_idle(self, server: _DeviceServer | None) -> _DeviceServer | None:
        with self._lock:
            before, self._idle = self._idle, server
        return before


def _wants_devices(client: socket.socket) -> bool:
    """Greet a client, and wait for its first request. One that only asks if we live sends none."""
    with suppress(OSError):
        tune(client)
        client.settimeout(GREETING_SECONDS)
        if read_up_to(client, len(HELLO)).startswith(HELLO[: REQUEST.size]):
            client.sendall(greeting(ANSWERS_WHILE_BUSY))
            client.settimeout(None)
            return bool(client.recv(1, socket.MSG_PEEK))
    return False


def _join(client: socket.socket, server: socket.socket) -> bool:
    """Copy bytes both ways until the server hangs up. False if it did so before the client."""
    has_left = threading.Event()

    def pass_requests() -> None:
        with suppress(OSError):
            for data in _chunks(client):
                server.sendall(data)
            has_left.set()
            server.shutdown(socket.SHUT_WR)

    (thread := threading.Thread(target=pass_requests, daemon=True)).start()
    for data in _chunks(server):
        with suppress(OSError):  # the server must be read to its end, even for nobody
            client.sendall(data)
    was_in_order = has_left.is_set()
    with suppress(OSError):
        client.shutdown(socket.SHUT_RD)  # this ends the thread
    thread.join()
    return was_in_order


def _chunks(connection: socket.socket) -> Iterator[memoryview]:
    """Yield what arrives, until the connection ends in any way."""
    buffer = memoryview(bytearray(CHUNK))
    with suppress(OSError):
        while size := connection.recv_into(buffer):
            yield buffer[:size]

"""`glmtool worker` in a process of its own, and programs that only pretend to be one."""

import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from glmtool.engine.placement import MARGIN
from glmtool.native.devices import backends
from glmtool.native.rpc.protocol import HELLO
from tests.conftest import GLMTOOL


def require_rpc():
    if "RPC" not in {each.name for each in backends()}:
        pytest.skip("this build of llama.cpp has no RPC backend")


class Worker(subprocess.Popen):
    """`room` is what it offers beyond the margin that the placement leaves."""

    def __init__(self, port=0, room=10**8):
        require_rpc()
        line = [GLMTOOL, "worker", "-t", 1, "--port", port, "--max-memory", MARGIN + int(room)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        super().__init__(list(map(str, line)), text=True, **pipes)
        self.address = self.stdout.readline().strip()
        assert self.address, self.stderr.read()
        self.port = int(self.address.rpartition(":")[2])

    def device_server(self):
        """Its one process, once those of earlier clients have gone."""
        deadline = time.monotonic() + 30
        while len(children := psutil.Process(self.pid).children()) != 1:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return children[0]

    def __exit__(self, *details):
        self.kill()
        super().__exit__(*details)


@contextmanager
def impostor(answer):
    """The address of a program that reads a greeting and sends this. For None it stays silent."""

    def serve():
        with suppress(OSError), listener.accept()[0] as client:
            client.recv(len(HELLO), socket.MSG_WAITALL)
            if answer != b"":
                client.sendall(answer or b"")
                while client.recv(100):
                    pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"

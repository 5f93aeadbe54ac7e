"""The process in which llama.cpp's RPC server gives this machine's devices to one client at a time.

It prints its port and its devices as a line of JSON, and ends when its input is closed.
"""

import json
import os
import sys
import threading
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

import psutil

from ...report import GlmtoolError, SetupError
from ...system.resources import available_memory
from ...system.worker import answer, set_limits
from .. import devices
from ..diagnosis import diagnose, examine
from ..libllama import ggml
from .workers import require_rpc_backend

_GET_MEMORY = CFUNCTYPE(None, c_void_p, POINTER(c_size_t), POINTER(c_size_t))
_CPU = 0  # ggml_backend_dev_type
_GRAPH_BYTES = 1 << 30  # for the graphs that the server keeps, up to 1,024 of them
_kept_alive: list[object] = []


class _Device(Structure):
    """The start of a ggml_backend_device."""

    _fields_ = (("earlier_functions", c_void_p * 2), ("get_memory", c_void_p))


def _start(threads: int, max_bytes: int | None) -> dict[str, Any]:
    problem = diagnose(machine := examine())
    if problem and machine.load_error:
        raise SetupError(problem.cause, problem.remedy)
    require_rpc_backend()
    gpus = [] if problem and problem.is_certain else devices.gpu_devices()
    offered = gpus or [ggml("ggml_backend_dev_by_type", c_void_p, c_int)(_CPU)]
    for device in offered:
        _limit_memory(device, max_bytes, is_main_memory=not gpus)
    described = [vars(devices.described(device)) for device in offered]
    return {
        "port": _listen(offered, threads),
        "devices": described,
        "warning": problem and str(problem),
    }


def _limit_memory(device: int, max_bytes: int | None, *, is_main_memory: bool) -> None:
    """Change what a device reports as free. ggml's CPU would report all the machine's memory."""
    fields = _Device.from_address(device)
    original = _GET_MEMORY(fields.get_memory)

    def get_memory(device: int, free: Any, total: Any) -> None:
        original(device, free, total)
        if is_main_memory:
            available = available_memory()
            free[0] = available - min(available // 10, _GRAPH_BYTES)
        free[0] = min(free[0], max_bytes or free[0])

    _kept_alive.append(callback := _GET_MEMORY(get_memory))
    fields.get_memory = c_void_p.from_buffer(callback).value


def _listen(offered: list[int], threads: int) -> int:
    """Start the server on a free port of loopback. It does not say which, so the system does."""
    parameters = (c_char_p, c_char_p, c_size_t, c_size_t, c_void_p)
    serve = ggml("ggml_backend_rpc_start_server", None, *parameters)
    arguments = (b"127.0.0.1:0", None, threads, len(offered), (c_void_p * len(offered))(*offered))
    (thread := threading.Thread(target=serve, args=arguments, daemon=True)).start()
    while thread.is_alive():
        for connection in psutil.Process().net_connections("tcp4"):
            if connection.status == psutil.CONN_LISTEN and connection.laddr:
                return connection.laddr.port
        thread.join(0.01)
    raise SetupError(
        "llama.cpp cannot start this machine's devices.", "`glmtool doctor` says more."
    )


if __name__ == "__main__":
    set_limits()
    try:
        answer(_start(*json.loads(sys.argv[1])))
    except GlmtoolError as error:
        answer({"cause": error.cause, "remedy": error.remedy})
    sys.stdin.read()
    os._exit(0)  # the server's thread cannot be stopped, and may be computing

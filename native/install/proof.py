"""Find out whether a build of llama.cpp works here, in a process of its own, as it may crash."""

import ctypes
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Collection
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from ...report import GlmtoolError, SetupError
from .. import devices
from ..libllama import LIBRARY_VARIABLE, CapturedLog, ggml, start_errors
from .builds import GPU, IMAGES, INSTRUCTIONS, RPC

T = TypeVar("T")

# The answer goes out by a copy of stdout, since C code may print to that too.
_CHILD = """
import os, pickle, sys
answer = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
function, arguments = pickle.load(sys.stdin.buffer)
with answer:
    pickle.dump(function(*arguments), answer)
"""
# llama.cpp's names for what it was compiled to use, with Linux's for the same.
_FLAGS = {
    **{name: name.lower() for name in ("AVX", "AVX2", "AVX_VNNI", "BMI2", "F16C", "FMA")},
    **{name: name.lower() for name in ("AVX512_VNNI", "AVX512_BF16", "AMX_INT8", "SVE")},
    "AVX512": "avx512f",
    "AVX512_VBMI": "avx512vbmi",
    "DOTPROD": "asimddp",
    "MATMUL_INT8": "i8mm",
}
_PROCESSOR = Path("/proc/cpuinfo")
_SIDE = 64  # CUDA leaves a product of so many rows to cuBLAS


class _ContextSize(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", ctypes.c_bool))


def in_new_process(
    function: Callable[..., T], *arguments: Any, environment: dict[str, str] | None = None
) -> T:
    """Call a function in a new Python. A crash is a SetupError, whose cause is a clause."""
    done = subprocess.run(
        [sys.executable, "-P", "-c", _CHILD],
        input=pickle.dumps((function, arguments)),
        capture_output=True,
        env=environment,
    )
    if done.returncode < 0:
        lines = done.stderr.decode(errors="replace").splitlines()
        said = [line for line in lines if "error" in line][-1:]
        raise SetupError(": ".join([f"it crashes ({signal.strsignal(-done.returncode)})", *said]))
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SetupError(last or f"it exits with status {done.returncode}")
    return pickle.loads(done.stdout)


def fault_of(needs: Collection[str], staged: Path | None = None) -> str | None:
    """Say in a clause why the build does not work, if so. Packages in `staged` come first."""
    environment = {name: value for name, value in os.environ.items() if name != LIBRARY_VARIABLE}
    if environment.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # that is no fault of the build's
        del environment["CUDA_VISIBLE_DEVICES"]
    folders = filter(None, (staged, environment.get("PYTHONPATH")))
    environment["PYTHONPATH"] = os.pathsep.join(map(str, folders))
    try:
        return in_new_process(_fault, needs, environment=environment)
    except SetupError as error:
        return error.cause


def _fault(needs: Collection[str]) -> str | None:
    try:
        backends = devices.backends()
    except GlmtoolError as error:
        return str(error.__cause__ or error)
    if INSTRUCTIONS in needs and _PROCESSOR.exists():
        used = (name for each in backends if each.name == "CPU" for name in each.features)
        present = {*_PROCESSOR.read_text().split()}
        if absent := [n for n in used if n in _FLAGS and _FLAGS[n] not in present]:
            return f"it uses {', '.join(absent)}, which this processor lacks"
    if IMAGES in needs:
        try:
            import_module("llama_cpp.mtmd_cpp")
        except (ImportError, OSError, RuntimeError, AttributeError):
            return "it has no libmtmd, which reads images"
    if RPC in needs and not any(each.name == RPC for each in backends):
        return "it has no RPC backend"
    gpus = devices.gpus() if GPU in needs else []
    if GPU in needs and not gpus:
        return ": ".join(["it finds no GPU", *start_errors[:1]])
    return next(filter(None, map(_fault_in_computing, ["CPU", *(g.name for g in gpus)])), None)


def _fault_in_computing(device: str) -> str | None:
    """Square a product of matrices of ones. On CUDA that takes cuBLAS and a kernel of ggml's."""

    def call(name: str, result: Any, *arguments: Any) -> Any:
        return ggml(f"ggml_{name}", result, *map(type, arguments))(*arguments)

    def make(name: str, *arguments: Any) -> c_void_p:
        return c_void_p(call(name, c_void_p, *arguments))

    values = (ctypes.c_float * _SIDE**2)(*[1] * _SIDE**2)
    whole = ctypes.cast(values, c_void_p), c_size_t(0), c_size_t(ctypes.sizeof(values))
    context = make("init", _ContextSize(1 << 20, None, True))
    ones = make("new_tensor_2d", context, c_int(0), c_int64(_SIDE), c_int64(_SIDE))
    result, graph = (
        make("sqr", context, make("mul_mat", context, ones, ones)),
        make("new_graph", context),
    )
    call("build_forward_expand", None, graph, result)
    with CapturedLog() as log:
        backend = make("backend_init_by_name", c_char_p(device.encode()), c_char_p())
        if not (backend and make("backend_alloc_ctx_tensors", context, backend)):
            return f"it cannot start on {device}: {log.cause}"
        call("backend_tensor_set", None, ones, *whole)
        call("backend_graph_compute", c_int, backend, graph)
        call("backend_tensor_get", None, result, *whole)
    return None if {*values} == {_SIDE**2} else f"it computes a wrong result on {device}"

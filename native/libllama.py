"""Load llama.cpp, and collect what it logs."""

import ctypes
import logging
import os
import re
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, Self

from ..report import GlmtoolError, SetupError
from . import cuda_runtime

_BINDING_VERSION, _LLAMA_VERSION = "0.3.38", "1.0.0"
BINDING = f"{cuda_runtime.BINDING_NAME}=={_BINDING_VERSION}"
LIBRARY_VARIABLE = "LLAMA_CPP_LIB_PATH"
"""Makes the binding load libllama from another folder."""

_ERROR_LEVEL = 4  # ggml_log_level. The binding's own callback has stale numbers and hides errors.
_NO_MEMORY = re.compile(r"out ?of ?(device ?)?memory|(failed|unable) to alloc|bad_alloc", re.I)

_logger = logging.getLogger("glmtool.llama")
_listening = threading.local()
start_errors: list[str] = []
"""A backend that cannot start only logs why, once, in whichever call first needs the devices."""


class OutOfMemoryError(GlmtoolError):
    """llama.cpp could not allocate the weights, the cache or a batch."""

    code = "no-memory"


class CapturedLog:
    """Collects what llama.cpp logs on this thread, inside a `with` block."""

    def __init__(self, watch: Callable[[str], None] = lambda line: None) -> None:
        """`watch` is called with each line, while llama.cpp waits."""
        self.watch = watch
        self.lines: list[str] = []
        self.errors: list[str] = []

    def __enter__(self) -> Self:
        self._outer, _listening.log = getattr(_listening, "log", None), self
        return self

    def __exit__(self, *_: object) -> None:
        _listening.log = self._outer

    @property
    def ran_out_of_memory(self) -> bool:
        return any(map(_NO_MEMORY.search, self.errors))

    @property
    def cause(self) -> str:
        """The first error. The later ones only say that something failed."""
        if not self.errors:
            return "it gave no reason"
        function, colon, message = self.errors[0].strip().partition(": ")
        return message if colon and " " not in function else self.errors[0].strip()


@cache
def llama() -> Any:
    """Load libllama, and return the binding's ctypes layer."""
    try:
        llama_cpp = _import_binding()
    except (ImportError, OSError, RuntimeError) as error:
        raise SetupError(
            f"Cannot load llama.cpp: {error}.", "`glmtool doctor` says how to fix that."
        ) from error
    llama_cpp.llama_log_set(on_log, ctypes.c_void_p())
    llama_cpp._lib.ggml_set_abort_callback(_on_abort)
    return llama_cpp


def _import_binding() -> Any:
    """Structures change between versions, so another one would crash rather than fail."""
    folder = os.environ.get(LIBRARY_VARIABLE)
    library = f"the libllama in {folder}" if folder else "the installed libllama"
    needed = f"glmtool needs the one that {BINDING} builds"
    if not folder:
        cuda_runtime.preload()
    try:
        from llama_cpp import __version__, llama_cpp
    except AttributeError as error:  # the binding looks up every function as it is imported
        missing = re.findall(r"\b(?:llama|ggml)_\w+", str(error))[-1:] or ["that the binding uses"]
        raise ImportError(f"{library} lacks the function {missing[0]}, and {needed}") from error
    if __version__ != _BINDING_VERSION:
        raise ImportError(f"llama-cpp-python is version {__version__}, and glmtool needs {BINDING}")
    if (found := llama_cpp.llama_version().decode()).partition("-")[0] != _LLAMA_VERSION:
        raise ImportError(f"{library} is version {found}, and {needed}")
    return llama_cpp


@cache
def backend() -> Any:
    """Start the devices, and return the ctypes layer. Conversion needs none, and uses `llama`."""
    llama().llama_backend_init()
    return llama()


@cache
def ggml(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    """Return a function of ggml or llama.cpp that the binding does not declare."""
    if not hasattr(llama()._lib, name):
        raise SetupError(f"This libllama lacks {name}, and glmtool needs the one in {BINDING}.")
    # Through libllama's handle, since opening a library by path could load a second copy.
    return ctypes.CFUNCTYPE(result, *arguments)((name, llama()._lib))


def llama_version() -> str:
    """Return the versions of the binding and of libllama, for keys of caches."""
    return f"{_BINDING_VERSION} {llama().llama_version().decode()}"


@ctypes.CFUNCTYPE(None, ctypes.c_char_p)
def _on_abort(message: bytes) -> None:
    """The process ends when this returns, as it does when CUDA runs out of memory in a kernel."""
    log = getattr(_listening, "log", None) or CapturedLog()
    log.errors.append(message.decode(errors="replace"))
    advice = " Lower -ub or -c, or keep more on the CPU with --n-cpu-moe or -ngl."
    _logger.critical(
        "error: llama.cpp ends the process: %s.%s", log.cause, advice * log.ran_out_of_memory
    )


@ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
def on_log(level: int, text: bytes, _user_data: object) -> None:
    """Take one line of libllama's or libmtmd's log."""
    line = text.decode(errors="replace")
    _logger.debug("%s", line.rstrip("\n"))
    if level == _ERROR_LEVEL and "_init: failed to initialize" in line:
        start_errors.append(line.strip())
    if log := getattr(_listening, "log", None):
        log.lines.append(line)
        log.watch(line)
        if level == _ERROR_LEVEL:
            log.errors.append(line)

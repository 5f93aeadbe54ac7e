"""Load llama.cpp, and collect what it logs."""

import ctypes
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ..report import GlmtoolError

_ERROR_LEVEL = 4  # ggml_log_level. The binding's own callback has stale numbers and hides errors.

_logger = logging.getLogger("glmtool.llama")
_listening = threading.local()
_kept_alive: list[object] = []


@dataclass
class Log:
    lines: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def cause(self) -> str:
        """The first error. The later ones only say that something failed."""
        if not self.errors:
            return "it gave no reason"
        function, colon, message = self.errors[0].strip().partition(": ")
        return message if colon and " " not in function else self.errors[0].strip()


@cache
def llama() -> Any:
    """The binding's ctypes layer."""
    try:
        from llama_cpp import llama_cpp
    except (ImportError, OSError, RuntimeError) as error:
        raise GlmtoolError(
            f"Cannot load llama.cpp: {error}. Reinstall llama-cpp-python for this machine."
        ) from error
    callback = llama_cpp.llama_log_callback(_on_log)
    _kept_alive.append(callback)
    llama_cpp.llama_log_set(callback, ctypes.c_void_p())
    return llama_cpp


@cache
def backend() -> Any:
    """The same, with the devices started. Conversion leaves the GPU alone, so it skips this."""
    llama().llama_backend_init()
    return llama()


@cache
def ggml(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    """A ggml function that the binding does not declare. Raises AttributeError if there is none."""
    # Through libllama's handle, since opening a library by path could load a second copy.
    return ctypes.CFUNCTYPE(result, *arguments)((name, llama()._lib))


@contextmanager
def captured_log() -> Iterator[Log]:
    _listening.log = log = Log()
    try:
        yield log
    finally:
        _listening.log = None


def _on_log(level: int, text: bytes, _user_data: object) -> None:
    line = text.decode(errors="replace")
    _logger.debug("%s", line.rstrip("\n"))
    if log := getattr(_listening, "log", None):
        log.lines.append(line)
        if level == _ERROR_LEVEL:
            log.errors.append(line)

"""The process in which llama.cpp tries a file, since a bad one can make it abort."""

import os
from ctypes import CFUNCTYPE, c_char_p, c_void_p
from typing import Any

from ..report import GlmtoolError
from ..system.worker import answer, requests, set_limits
from .libllama import backend, ggml
from .trial import try_loading

_SET_TERMINATE = "_ZSt13set_terminatePFvvE"  # C++'s std::set_terminate


@CFUNCTYPE(None, c_char_p)
def _on_abort(message: bytes) -> None:
    _, _, cause = message.decode(errors="replace").partition(": ")  # it begins with FILE:LINE
    answer({"error": f"it aborts, with {cause.strip()}", "ending": True})


@CFUNCTYPE(None)
def _on_uncaught_exception() -> None:
    """llama.cpp catches its own exceptions everywhere but in its tokenizer."""
    cause = "it aborts on plain text, as its tokens do not suit its tokenizer"
    answer({"error": cause, "ending": True})


def answer_request(request: list[Any] | dict[str, Any]) -> None:
    """Do what `trial` or `dry_run` asks. `refusal` is spared the others' slow imports."""
    if isinstance(request, list):
        try_loading(*request)
    elif "projector" in request:
        from .projector import measure_projector

        answer(measure_projector(request["projector"], request["max_rows"]))
    else:
        from .dry_run import answer_in_worker

        answer(answer_in_worker(request))


if __name__ == "__main__":
    os.environ |= {"CUDA_VISIBLE_DEVICES": "", "OPENBLAS_NUM_THREADS": "1"}  # both slow the start
    set_limits()
    try:
        backend()
    except GlmtoolError as error:
        answer({"unavailable": str(error), "ending": True})
        raise SystemExit from None
    ggml("ggml_set_abort_callback", c_void_p, type(_on_abort))(_on_abort)
    ggml(_SET_TERMINATE, c_void_p, type(_on_uncaught_exception))(_on_uncaught_exception)
    for request in requests():
        answer_request(request)

"""Ask llama.cpp whether it would run a file. A bad one can abort it, so it runs in a worker."""

import ctypes
import json
import os
import re
import resource
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

from ..report import GlmtoolError, SetupError
from ..system.process import WorkerProcess
from .graph import graph_fault
from .library import backend, captured_log, ggml

_MAX_SECONDS = 20
MAX_DRY_RUN_SECONDS = 300  # it makes several contexts, and a slow one must not refuse a good file
_CONTEXT, _BATCH = 256, 8
_NEEDS_MAIN_MODEL = "requires ctx_other"  # a draft model runs only beside the model that it is for
_MISSING_TENSOR = re.compile(r"(?:missing )?tensor '(.*)'(?: not found)?$")

worker = WorkerProcess(["-m", __spec__.name])


@dataclass(frozen=True)
class Refusal:
    """Why llama.cpp will not load or run a file."""

    cause: str
    """llama.cpp's own words, without a full stop."""
    missing_tensor: str | None
    is_unknown_architecture: bool


def refusal(path: Path, *, vocab_only: bool) -> Refusal | None:
    """None if llama.cpp would load the file and run a token. No weight is read."""
    answer = worker.ask([str(path), vocab_only], _MAX_SECONDS)
    if "unavailable" in answer:
        raise SetupError(answer["unavailable"])
    if (cause := answer.get("error")) is None:
        return None
    missing = _MISSING_TENSOR.search(cause)
    is_unknown = "unknown model architecture" in cause
    return Refusal(cause.rstrip("."), missing[1] if missing else None, is_unknown)


def _answer(**fields: object) -> None:
    sys.stdout.write(json.dumps(fields) + "\n")
    sys.stdout.flush()


def _try_loading(path: str, vocab_only: bool) -> None:
    api = backend()
    parameters = api.llama_model_default_params()
    parameters.vocab_only, parameters.no_alloc, parameters.n_gpu_layers = vocab_only, True, 0
    parameters.load_mode, parameters.use_extra_bufts = api.LLAMA_LOAD_MODE_NONE, False
    with captured_log() as log:
        model = api.llama_model_load_from_file(os.fsencode(path), parameters)
    if not model:
        _answer(error=log.cause.removeprefix("error loading model: ").replace(path, "the file"))
        return
    _answer(error=None if vocab_only else _why_it_cannot_run(model))
    api.llama_model_free(model)


def _why_it_cannot_run(model: int) -> str | None:
    """Make a small context. Its cache is not allocated, since the model's weights were not."""
    api = backend()
    parameters = api.llama_context_default_params()
    parameters.n_ctx, parameters.n_threads, parameters.n_threads_batch = _CONTEXT, 1, 1
    parameters.n_batch = parameters.n_ubatch = _BATCH
    with captured_log() as log:
        context = api.llama_init_from_model(model, parameters)
    if not context:
        return None if _NEEDS_MAIN_MODEL in log.cause else log.cause
    fault = graph_fault(context)
    api.llama_free(context)
    return fault


@ctypes.CFUNCTYPE(None, ctypes.c_char_p)
def _on_abort(message: bytes) -> None:
    _, _, cause = message.decode(errors="replace").partition(": ")  # it begins with FILE:LINE
    _answer(error=f"it aborts, with {cause.strip()}", ending=True)


def _serve() -> None:
    os.environ |= {"CUDA_VISIBLE_DEVICES": "", "OPENBLAS_NUM_THREADS": "1"}  # both slow the start
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    try:
        backend()
    except GlmtoolError as error:
        _answer(unavailable=str(error), ending=True)
        return
    ggml("ggml_set_abort_callback", ctypes.c_void_p, type(_on_abort))(_on_abort)
    for line in sys.stdin.buffer:
        if isinstance(request := json.loads(line), dict):
            from .dry_run import answer_in_worker  # slow to import, and `refusal` needs none of it

            signal.alarm(MAX_DRY_RUN_SECONDS)
            _answer(**answer_in_worker(request))
        else:
            signal.alarm(_MAX_SECONDS)
            _try_loading(*request)
        signal.alarm(0)


if __name__ == "__main__":
    _serve()

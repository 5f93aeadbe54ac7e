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
_SAMPLE = b"Hello, world.\n"
_SET_TERMINATE = "_ZSt13set_terminatePFvvE"  # C++'s std::set_terminate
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
    is_fatal: bool
    """True if llama.cpp did not just return an error, but aborted, crashed or hung."""


def refusal(path: Path, *, vocab_only: bool) -> Refusal | None:
    """None if llama.cpp would load the file and run a token. No weight is read."""
    answer = worker.ask([str(path), vocab_only], _MAX_SECONDS)
    if "unavailable" in answer:
        raise SetupError(answer["unavailable"])
    if (cause := answer.get("error")) is None:
        return None
    missing = _MISSING_TENSOR.search(cause)
    is_unknown = "unknown model architecture" in cause
    return Refusal(
        cause.rstrip("."), missing[1] if missing else None, is_unknown, "survived" not in answer
    )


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
        cause = log.cause.removeprefix("error loading model: ").replace(path, "the file")
        _answer(error=cause, survived=True)
        return
    if api.llama_vocab_type(api.llama_model_get_vocab(model)) != api.LLAMA_VOCAB_TYPE_NONE:
        try_tokenizer(model)
    _answer(error=None if vocab_only else _why_it_cannot_run(model), survived=True)
    api.llama_model_free(model)


def try_tokenizer(model: object) -> None:
    """Call this only in the worker. It aborts if llama.cpp cannot tokenize plain text."""
    api, room = backend(), 4 * len(_SAMPLE)
    vocab, ids = api.llama_model_get_vocab(model), (ctypes.c_int32 * room)()
    count = api.llama_tokenize(vocab, _SAMPLE, len(_SAMPLE), ids, room, False, False)
    for token in ids[:count]:
        api.llama_token_to_piece(vocab, token, ctypes.create_string_buffer(room), room, 0, True)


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


@ctypes.CFUNCTYPE(None)
def _on_uncaught_exception() -> None:
    """llama.cpp catches its own exceptions everywhere but in its tokenizer."""
    _answer(error="it aborts on plain text, as its tokens do not suit its tokenizer", ending=True)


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
    ggml(_SET_TERMINATE, ctypes.c_void_p, type(_on_uncaught_exception))(_on_uncaught_exception)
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

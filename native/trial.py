"""Ask llama.cpp whether it would run a file. A bad one can abort it, so it runs in a worker."""

import ctypes
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..report import SetupError
from ..system.process import WorkerProcess
from ..system.worker import answer
from .graph import graph_fault
from .libllama import CapturedLog, backend

_MAX_SECONDS = 20
_SAMPLE = b"Hello, world.\n"
_CONTEXT, _BATCH = 256, 8
_NEEDS_MAIN_MODEL = "requires ctx_other"  # a draft model runs only beside the model that it is for
_MISSING_TENSOR = re.compile(r"(?:missing )?tensor '(.*)'(?: not found)?$")

worker = WorkerProcess(f"{__package__}.worker")


@dataclass(frozen=True)
class Refusal:
    """Why llama.cpp will not load or run a file."""

    cause: str
    """llama.cpp's own words, without a full stop."""
    missing_tensor: str | None
    is_unknown_architecture: bool
    is_fatal: bool
    """True if llama.cpp did not just return an error, but aborted, crashed or hung."""


class ProjectorTrial(NamedTuple):
    """What libmtmd makes of a projector."""

    memory: int
    """The bytes of its weights and buffers."""
    refusal: str | None
    """Why it does not load, in libmtmd's own words."""
    is_non_causal: bool


def ask_worker(request: object, seconds: float) -> dict[str, Any]:
    """Return the worker's answer. Raises SetupError if it cannot load llama.cpp."""
    if "unavailable" in (result := worker.ask(request, seconds)):
        raise SetupError(result["unavailable"])
    return result


def try_projector(path: Path, max_rows: int | None = None) -> ProjectorTrial:
    """Have libmtmd load a projector and build its graph. No weight is read."""
    result = ask_worker({"projector": str(path), "max_rows": max_rows}, _MAX_SECONDS)
    cause = result.get("error", "").strip().rstrip(".") or None
    return ProjectorTrial(result.get("memory", 0), cause, result.get("is_non_causal", False))


def refusal(path: Path, *, vocab_only: bool, as_mtp: bool = False) -> Refusal | None:
    """Say why llama.cpp would not load the file and run a token, if so. No weight is read.

    With `as_mtp`, its MTP layer is run, and not its other layers.
    """
    result = ask_worker([str(path), vocab_only, as_mtp], _MAX_SECONDS)
    if (cause := result.get("error")) is None:
        return None
    missing = _MISSING_TENSOR.search(cause)
    is_unknown = "unknown model architecture" in cause
    return Refusal(
        cause.rstrip("."), missing[1] if missing else None, is_unknown, "survived" not in result
    )


def try_loading(path: str, vocab_only: bool, as_mtp: bool) -> None:
    """Load a file without its weights, and answer `refusal`. Call this only in the worker."""
    api = backend()
    parameters = api.llama_model_default_params()
    parameters.vocab_only, parameters.no_alloc, parameters.n_gpu_layers = vocab_only, True, 0
    parameters.load_mode, parameters.use_extra_bufts = api.LLAMA_LOAD_MODE_NONE, False
    parameters.load_mtp = as_mtp
    with CapturedLog() as log:
        model = api.llama_model_load_from_file(os.fsencode(path), parameters)
    if not model:
        cause = log.cause.removeprefix("error loading model: ").replace(path, "the file")
        answer({"error": cause, "survived": True})
        return
    if api.llama_vocab_type(api.llama_model_get_vocab(model)) != api.LLAMA_VOCAB_TYPE_NONE:
        try_tokenizer(model)
    answer({"error": None if vocab_only else _why_it_cannot_run(model, as_mtp), "survived": True})
    api.llama_model_free(model)


def try_tokenizer(model: object) -> None:
    """Tokenize some plain text. That can abort the process, so call this only in the worker."""
    api, room = backend(), 4 * len(_SAMPLE)
    vocab, ids = api.llama_model_get_vocab(model), (ctypes.c_int32 * room)()
    count = api.llama_tokenize(vocab, _SAMPLE, len(_SAMPLE), ids, room, False, False)
    for token in ids[:count]:
        api.llama_token_to_piece(vocab, token, ctypes.create_string_buffer(room), room, 0, True)


def _why_it_cannot_run(model: int, as_mtp: bool) -> str | None:
    """Make a small context. Its cache is not allocated, since the model's weights were not."""
    api = backend()
    parameters = api.llama_context_default_params()
    parameters.n_ctx, parameters.n_threads, parameters.n_threads_batch = _CONTEXT, 1, 1
    parameters.n_batch = parameters.n_ubatch = _BATCH
    if as_mtp:
        parameters.ctx_type = api.LLAMA_CONTEXT_TYPE_MTP
    with CapturedLog() as log:
        context = api.llama_init_from_model(model, parameters)
    if not context:
        return None if _NEEDS_MAIN_MODEL in log.cause else log.cause
    fault = graph_fault(context)
    api.llama_free(context)
    return fault

"""llama.cpp's dry run: load a model and make its contexts, with no weight read or allocated."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..options.hardware import Hardware
from ..report import GlmtoolError, LlamaError, SetupError
from . import trial
from .breakdown import breakdown
from .context import Context
from .graph import graph_fault
from .model import Model

# The fields of Hardware that change a buffer's size, and not just which device holds it.
_SETTINGS = (
    *("flash_attention", "cache_type_k", "cache_type_v"),
    *("batch_size", "ubatch_size", "repack"),
)
_SEE_CHECK = "`glmtool check` may name the key that is wrong."


@dataclass(frozen=True, kw_only=True)
class DryRun:
    """The buffers that llama.cpp would allocate to run a model on the CPU, in bytes."""

    weights: int
    repacked: int
    """The part of the weights that is copied into another layout, and so cannot be mapped."""
    unused_tensors: list[str]
    contexts: list[int]
    caches: list[list[float]]
    """For each of the contexts, each layer's cache. The output is the last layer."""
    compute: list[int]
    """For each of the contexts, the buffer in which a batch is computed."""


def dry_run(
    path: Path, hardware: Hardware, contexts: Sequence[int], slots: int, outputs: int
) -> DryRun:
    """Measure a model at each size of context. A bad file can abort llama.cpp, so a worker does."""
    request = {
        "path": str(path.absolute()),
        "settings": {name: getattr(hardware, name) for name in _SETTINGS},
        "contexts": contexts,
        "slots": slots,
        "outputs": outputs,
    }
    answer: dict[str, Any] = trial.worker.ask(request, trial.MAX_DRY_RUN_SECONDS)
    if "unavailable" in answer:
        raise SetupError(answer["unavailable"])
    if "error" in answer:
        raise LlamaError(f"llama.cpp cannot run {path}: {answer['error']}.", _SEE_CHECK)
    if "cause" in answer:
        raise LlamaError(answer["cause"], answer["remedy"])
    return DryRun(**answer)


def answer_in_worker(request: dict[str, Any]) -> dict[str, Any]:
    try:
        return asdict(_measure(**request))
    except GlmtoolError as error:
        return {"cause": error.cause, "remedy": error.remedy}


def _measure(
    path: str, settings: dict[str, Any], contexts: Sequence[int], slots: int, outputs: int
) -> DryRun:
    caches, compute, buffers = [], [], {}
    hardware = Hardware(**settings)
    with closing(Model(Path(path), gpu_layers=0, hardware=hardware, is_dry=True)) as model:
        trial.try_tokenizer(model.pointer)
        layers = range(model.layers_by_device.total())
        for size in contexts:
            with closing(Context(model, size, 1, slots=slots, outputs=outputs)) as context:
                buffers = breakdown(context)
                if size == contexts[0] and (fault := graph_fault(context.pointer)):
                    raise LlamaError(f"llama.cpp cannot run {path}: {fault}.", _SEE_CHECK)
            # The log says how the layers share the cache, but it rounds their sizes.
            shares = [context.cache_by_layer[layer] for layer in layers]
            shares = shares if any(shares) else [1] * len(layers)
            unit = sum(each.cache for each in buffers.values()) / sum(shares)
            caches.append([share * unit for share in shares])
            compute.append(sum(each.compute for each in buffers.values()))
    return DryRun(
        weights=sum(each.weights for each in buffers.values()),
        repacked=sum(each.weights for name, each in buffers.items() if name != "CPU"),
        unused_tensors=model.unused_tensors,
        contexts=list(contexts),
        caches=caches,
        compute=compute,
    )

"""llama.cpp's dry run: load a model and make its contexts, with no weight read or allocated."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..options.hardware import Hardware
from ..report import GlmtoolError, LlamaError
from . import trial
from .breakdown import Buffers, breakdown
from .context import Context
from .graph import graph_fault
from .model import Model

_MAX_SECONDS = 300  # it makes several contexts, and a slow one must not refuse a good file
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
    companions: int = 0
    """The part of the weights that is a small model's or a projector's. They go with the output."""


@dataclass(frozen=True, kw_only=True)
class Workload:
    """What the buffers depend on, besides the model, the hardware and the size of the context."""

    slots: int
    outputs: int | None
    """None if every token of a batch may want logits."""
    rollback: int = 0
    mtp: bool = False
    small_model: str | None = None
    is_small_mtp: bool = False
    """True if the small model is an MTP layer alone."""
    pooling: int = 0


def dry_run(path: Path, hardware: Hardware, contexts: Sequence[int], work: Workload) -> DryRun:
    """Measure a model at each size of context. A bad file can abort llama.cpp, so a worker does."""
    request = {
        "path": str(path.absolute()),
        "settings": hardware.buffer_settings,
        "contexts": contexts,
        "workload": asdict(work),
    }
    answer = trial.ask_worker(request, _MAX_SECONDS)
    if "error" in answer:
        raise LlamaError(f"llama.cpp cannot run {path}: {answer['error']}.", _SEE_CHECK)
    if "cause" in answer:
        raise LlamaError(answer["cause"], answer["remedy"])
    return DryRun(**answer)


def answer_in_worker(request: dict[str, Any]) -> dict[str, Any]:
    """Do the measuring that `dry_run` asks for. Call this only in the worker."""
    try:
        return asdict(_measure(**request))
    except GlmtoolError as error:
        return {"cause": error.cause, "remedy": error.remedy}


def _measure(
    path: str, settings: dict[str, Any], contexts: Sequence[int], workload: dict[str, Any]
) -> DryRun:
    caches, compute, own, drafts = [], [], {}, {}
    work = Workload(**workload)
    load = partial(Model, gpu_layers=0, hardware=Hardware(**settings), is_dry=True)
    with ExitStack() as models:
        model = models.enter_context(closing(load(Path(path), mtp=work.mtp)))
        small = work.small_model and models.enter_context(
            closing(load(Path(work.small_model), mtp=work.is_small_mtp))
        )
        trial.try_tokenizer(model.pointer)
        layers = model.layers_by_device.total()
        for size in contexts:
            with ExitStack() as stack:
                context = Context(
                    model,
                    size,
                    1,
                    slots=work.slots,
                    outputs=work.outputs,
                    rollback=work.rollback,
                    pooling=work.pooling,
                )
                stack.callback(context.close)
                if size == contexts[0] and (fault := graph_fault(context.pointer)):
                    raise LlamaError(f"llama.cpp cannot run {path}: {fault}.", _SEE_CHECK)
                by_layer = _by_layer(context, own := breakdown(context), layers)
                if small or work.mtp:
                    second = stack.enter_context(closing(context.for_drafts(small or None)))
                    drafts = breakdown(second)
                    by_layer[-1 if small else -2] += sum(each.cache for each in drafts.values())
            caches.append(by_layer)
            compute.append(sum(each.compute for each in (*own.values(), *drafts.values())))
    of_small = drafts if small else {}
    weights = [(name, each.weights) for name, each in (*own.items(), *of_small.items())]
    return DryRun(
        weights=sum(size for _, size in weights),
        repacked=sum(size for name, size in weights if name != "CPU"),
        unused_tensors=model.unused_tensors,
        contexts=list(contexts),
        caches=caches,
        compute=compute,
        companions=sum(each.weights for each in of_small.values()),
    )


def _by_layer(context: Context, buffers: dict[str, Buffers], layers: int) -> list[float]:
    """The log says how the layers share the cache, but it rounds their sizes."""
    shares = [context.cache_by_layer[layer] for layer in range(layers)]
    shares = shares if any(shares) else [1] * layers
    unit = sum(each.cache for each in buffers.values()) / sum(shares)
    return [share * unit for share in shares]

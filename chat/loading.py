"""Load a model and its cache onto the devices that there are, and say where they went."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gguf import Keys

from ..markup.formats import named_format
from ..native import devices
from ..native.context import Context
from ..native.devices import Gpu
from ..native.diagnosis import diagnose, examine
from ..native.hardware import DEFAULT_HARDWARE, Hardware, read_override
from ..native.library import OutOfMemoryError
from ..native.model import ALL_LAYERS, Model
from ..report import GlmtoolError, Reporter, excerpt, human_size
from ..storage.shards import Gguf
from . import defaults
from .engine.lookup import MAX_DRAFT
from .footprint import footprint
from .placement import place
from .request import MAX_TOKENS, require_between

_MAX_PARALLEL = 128
_MAX_THREADS = 512  # ggml's own limit


@dataclass(frozen=True, kw_only=True)
class Loading:
    """How to load a model. Chat documents each."""

    context: int | None = None
    threads: int | None = None
    gpu_layers: int | None = None
    hardware: Hardware = DEFAULT_HARDWARE
    lookup: bool = True
    template: str | None = None
    format: str | None = None
    parse_special: bool = False
    parallel: int = 1
    spare_slots: int = 0
    """For conversations that are not being answered."""

    def __post_init__(self) -> None:
        require_between("The context", self.context, 0, MAX_TOKENS)
        require_between("The number of threads", self.threads, 1, _MAX_THREADS)
        require_between("The number of parallel requests", self.parallel, 1, _MAX_PARALLEL)
        if self.format is not None:
            named_format(self.format)
        if self.hardware.require_gpu and self.gpu_layers == 0:
            raise GlmtoolError("--require-gpu and -ngl 0 contradict each other. Leave one out.")

    @property
    def slots(self) -> int:
        return self.parallel + self.spare_slots


class Loader:
    def __init__(self, file: Gguf, loading: Loading, reporter: Reporter) -> None:
        self._file, self._reporter = file, reporter
        for pattern, _ in map(read_override, loading.hardware.override_tensors):
            if not any(re.search(pattern, name) for name in file.tensors):
                reporter.warning(f"-ot {excerpt(pattern)} matches no tensor of this model.")
        hardware = loading.hardware
        differs = hardware.cache_type_k.lower() != hardware.cache_type_v.lower()
        if differs and self._number(Keys.Attention.KEY_LENGTH_MLA):  # or a long load would fail
            raise GlmtoolError("This model keeps keys and values as one. Give -ctk and -ctv alike.")
        self._footprint = footprint(file, hardware, loading.slots)
        self._gpus = _usable_gpus(loading, reporter)
        self._is_context_ours = loading.context is None
        if self._gpus:
            self._loading = self._placed(loading)
        else:
            self._loading = _on_the_cpu(loading, reporter)

    def model(self) -> Model:
        path, layers = self._file.shards[0].path, self._loading.gpu_layers
        layers = ALL_LAYERS if layers is None else max(ALL_LAYERS, min(layers, 1 << 20))
        with self._reporter.progress(f"Loading {path.name}", path.stat().st_size) as advance:
            return Model(path, gpu_layers=layers, hardware=self._loading.hardware, advance=advance)

    def context(self, model: Model) -> Context:
        loading, size = self._loading, self._loading.context
        if size is None:
            gpus = devices.gpus() if self._gpus else []  # with the memory that is now left
            size = defaults.default_context(self._footprint.per_token, model, gpus)
        size = size or model.trained_context
        threads = loading.threads or devices.decode_threads()
        outputs = loading.parallel * (1 + MAX_DRAFT)
        while True:
            try:
                return Context(model, size, threads, slots=loading.slots, outputs=outputs)
            except OutOfMemoryError:
                if not self._is_context_ours or size <= defaults.LEAST_CONTEXT:
                    raise
                size = max(size // 2, defaults.LEAST_CONTEXT)  # it was only an estimate

    def whereabouts(self, model: Model) -> str:
        names = {gpu.name: f"{gpu.name} ({gpu.description})" for gpu in self._gpus}
        names["CPU"] = "the CPU"
        counts = model.layers_by_device
        together = " and ".join(names[gpu.name] for gpu in self._gpus)  # split by tensor
        places = ", ".join(
            f"{count if len(counts) > 1 else 'all'} layers on {names.get(device, together)}"
            for device, count in counts.items()
        )
        if model.hardware.overrides and self._gpus:
            places += f", keeping {human_size(model.cpu_bytes)} of weights on the CPU"
        return places

    def _number(self, key: str) -> int:
        header = self._file.header
        return header.get(key.format(arch=header.get(Keys.General.ARCHITECTURE, str)), int) or 0

    def _placed(self, loading: Loading) -> Loading:
        hardware = loading.hardware
        gpus = self._gpus[:1] if hardware.split_mode.lower() == "none" else self._gpus
        free = [gpu.free_memory for gpu in gpus]
        is_known = all(gpu.total_memory for gpu in gpus) and any(free)
        if loading.gpu_layers is not None or hardware.places_weights or not is_known:
            return loading
        trained = self._number(Keys.LLM.CONTEXT_LENGTH)
        context = trained if loading.context == 0 else loading.context
        if (placement := place(self._footprint, free, context, trained)) is None:
            return loading
        room = f"the {human_size(sum(free))} of GPU memory that is free"
        if any(placement.layers):
            self._reporter.notice(f"To fit {room}, the model is placed as by {placement.flags}.")
        else:
            cause = f"No layer fits in {room}. Free some, or lower -c or -ub."
            if hardware.require_gpu:
                raise GlmtoolError(cause)
            self._reporter.warning(cause)
            return replace(loading, gpu_layers=0)
        split = placement.layers if len(gpus) > 1 else ()
        return replace(
            loading,
            context=placement.context,
            gpu_layers=sum(placement.layers),
            hardware=replace(hardware, n_cpu_moe=placement.n_cpu_moe, tensor_split=split),
        )


def _usable_gpus(loading: Loading, reporter: Reporter) -> Sequence[Gpu]:
    if loading.gpu_layers == 0:
        return []
    machine = examine()
    problem = diagnose(machine)
    gpus = [] if problem and problem.is_certain else machine.gpus
    if machine.load_error or (loading.hardware.require_gpu and not gpus):
        absent = "--require-gpu is given, and llama.cpp finds no GPU. `glmtool doctor` says more."
        raise GlmtoolError(str(problem or absent))
    if problem:
        reporter.warning(str(problem))
    return gpus


def _on_the_cpu(loading: Loading, reporter: Reporter) -> Loading:
    if loading.gpu_layers:
        reporter.notice("-ngl has no effect, because this build of llama.cpp finds no GPU.")
    elif loading.gpu_layers is None and loading.hardware.places_weights:
        reporter.notice("The flags that place weights have no effect, because there is no GPU.")
    return replace(loading, gpu_layers=0)

"""Load a model and its cache onto the devices that there are, and say where they went."""

import re
from collections.abc import Sequence
from dataclasses import replace

from gguf import Keys

from ..modelfile.model_file import ModelFile
from ..native import devices
from ..native.context import Context
from ..native.devices import Gpu
from ..native.diagnosis import diagnose, examine
from ..native.library import OutOfMemoryError
from ..native.model import ALL_LAYERS, Model
from ..options.hardware import read_override
from ..options.running import DeviceOptions
from ..report import GlmtoolError, OptionError, Reporter, SetupError, excerpt, human_size
from ..system.resources import decode_threads
from .context_size import LEAST_CONTEXT, default_context
from .footprint import footprint
from .lookup import MAX_DRAFT
from .placement import place


class Loader:
    """Places a model on the devices, and then loads its weights and its cache."""

    def __init__(
        self,
        file: ModelFile,
        options: DeviceOptions,
        reporter: Reporter,
        *,
        context: int | None,
        parallel: int = 1,
        spare_slots: int = 0,
    ) -> None:
        """`spare_slots` hold conversations that are not being answered."""
        self._file, self._reporter, self._size = file, reporter, context
        self._parallel, self._slots = parallel, parallel + spare_slots
        for pattern, _ in map(read_override, options.hardware.override_tensors):
            if not any(re.search(pattern, name) for name in file.tensors):
                reporter.warning(f"-ot {excerpt(pattern)} matches no tensor of this model.")
        hardware = options.hardware
        differs = hardware.cache_type_k.lower() != hardware.cache_type_v.lower()
        if differs and self._number(Keys.Attention.KEY_LENGTH_MLA):  # or a long load would fail
            raise OptionError(
                "This model caches keys and values in one tensor.", "Give -ctk and -ctv alike."
            )
        self._footprint = footprint(file, hardware, self._slots)
        self._gpus = _usable_gpus(options, reporter)
        self._is_context_ours = context is None
        if self._gpus:
            self._options = self._placed(options)
        else:
            self._options = _on_the_cpu(options, reporter)

    def model(self) -> Model:
        path, layers = self._file.path, self._options.gpu_layers
        layers = ALL_LAYERS if layers is None else max(ALL_LAYERS, min(layers, 1 << 20))
        with self._reporter.progress(f"Loading {path.name}", path.stat().st_size) as advance:
            return Model(path, gpu_layers=layers, hardware=self._options.hardware, advance=advance)

    def context(self, model: Model) -> Context:
        options, size = self._options, self._size
        if size is None:
            gpus = devices.gpus() if self._gpus else []  # with the memory that is now left
            size = default_context(self._footprint.per_token, model, gpus)
        size = size or model.trained_context
        threads = options.threads or decode_threads()
        outputs = self._parallel * (1 + MAX_DRAFT)
        while True:
            try:
                return Context(model, size, threads, slots=self._slots, outputs=outputs)
            except OutOfMemoryError:
                if not self._is_context_ours or size <= LEAST_CONTEXT:
                    raise
                size = max(size // 2, LEAST_CONTEXT)  # it was only an estimate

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

    def _placed(self, options: DeviceOptions) -> DeviceOptions:
        hardware = options.hardware
        gpus = self._gpus[:1] if hardware.split_mode.lower() == "none" else self._gpus
        free = [gpu.free_memory for gpu in gpus]
        is_known = all(gpu.total_memory for gpu in gpus) and any(free)
        if options.gpu_layers is not None or hardware.places_weights or not is_known:
            return options
        trained = self._number(Keys.LLM.CONTEXT_LENGTH)
        context = trained if self._size == 0 else self._size
        if (placement := place(self._footprint, free, context, trained)) is None:
            return options
        room = f"the {human_size(sum(free))} of GPU memory that is free"
        if any(placement.layers):
            self._reporter.notice(f"To fit {room}, the model is placed as by {placement.flags}.")
        else:
            cause = f"No layer fits in {room}. Free some, or lower -c or -ub."
            if hardware.require_gpu:
                raise GlmtoolError(cause)
            self._reporter.warning(cause)
            return replace(options, gpu_layers=0)
        split = placement.layers if len(gpus) > 1 else ()
        self._size = placement.context
        return replace(
            options,
            gpu_layers=sum(placement.layers),
            hardware=replace(hardware, n_cpu_moe=placement.n_cpu_moe, tensor_split=split),
        )


def _usable_gpus(options: DeviceOptions, reporter: Reporter) -> Sequence[Gpu]:
    if options.gpu_layers == 0:
        return []
    machine = examine()
    problem = diagnose(machine)
    gpus = [] if problem and problem.is_certain else machine.gpus
    if machine.load_error or (options.hardware.require_gpu and not gpus):
        absent = "--require-gpu is given, and llama.cpp finds no GPU. `glmtool doctor` says more."
        raise SetupError(str(problem or absent))
    if problem:
        reporter.warning(str(problem))
    return gpus


def _on_the_cpu(options: DeviceOptions, reporter: Reporter) -> DeviceOptions:
    if options.gpu_layers:
        reporter.notice("-ngl has no effect, because this build of llama.cpp finds no GPU.")
    elif options.gpu_layers is None and options.hardware.places_weights:
        reporter.notice("The flags that place weights have no effect, because there is no GPU.")
    return replace(options, gpu_layers=0)

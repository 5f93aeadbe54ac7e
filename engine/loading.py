"""Load a model and its cache onto the devices that there are, and say where they went."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, pairwise

from gguf import Keys

from ..model.model_file import ModelFile
from ..native import devices
from ..native.context import Context
from ..native.devices import Gpu
from ..native.diagnosis import diagnose, examine, missing_cache_kernel
from ..native.dry_run import DryRun, Workload, dry_run
from ..native.libllama import OutOfMemoryError
from ..native.model import ALL_LAYERS, Model
from ..options.drafts import LONGEST_DRAFT
from ..options.hardware import read_override
from ..options.running import DeviceOptions
from ..report import LlamaError, OptionError, Reporter, SetupError, excerpt, human_size
from ..system.resources import available_memory, decode_threads
from .context_size import (
    LEAST_CONTEXT,
    MOST_CONTEXT,
    default_contexts,
    roomy_context,
    worth_measuring,
)
from .drafts.plan import DraftPlan
from .footprint import Footprint, footprint
from .placement import place


class Loader:
    """Places a model on the devices, and then loads its weights and its cache.

    Making one starts llama.cpp's dry run in another process. The caller can do other work until
    it calls `model`, which raises an error for a file that would have aborted this process.
    """

    def __init__(
        self,
        file: ModelFile,
        options: DeviceOptions,
        reporter: Reporter,
        *,
        context: int | None,
        parallel: int = 1,
        spare_slots: int = 0,
        drafts: DraftPlan | None = None,
        reserved: int = 0,
    ) -> None:
        """`spare_slots` hold conversations that are not being answered.

        `reserved` bytes are left free beside the output layer, for a projector and adapters.
        """
        self._reserved = reserved
        self._file, self._options, self._reporter = file, options, reporter
        self.drafts = drafts or DraftPlan()
        """`model` leaves out an optional MTP layer that does not fit."""
        self._slots = parallel + spare_slots
        self._outputs = parallel * (1 + max(LONGEST_DRAFT, self.drafts.limit))
        hardware = options.hardware
        for pattern, _ in map(read_override, hardware.override_tensors):
            if not any(re.search(pattern, name) for name in file.tensors):
                reporter.warning(f"-ot {excerpt(pattern)} matches no tensor of this model.")
        differs = hardware.cache_type_k.lower() != hardware.cache_type_v.lower()
        if differs and file.integer(Keys.Attention.KEY_LENGTH_MLA):
            raise OptionError(
                "This model caches keys and values in one tensor.", "Give -ctk and -ctv alike."
            )
        trained = max(file.integer(Keys.LLM.CONTEXT_LENGTH) or 0, 0) or MOST_CONTEXT
        self._is_context_ours = context is None
        self._contexts = default_contexts(trained) if context is None else [context or trained]
        self._placed_context: int | None = None

        pool = ThreadPoolExecutor(1)
        self._dry_run = pool.submit(self._measure, self.drafts)
        pool.shutdown(wait=False)
        self._gpus = _usable_gpus(options, reporter)
        self._main_memory = available_memory()

    @cached_property
    def footprint(self) -> Footprint:
        """Waits for the dry run."""
        if not (self.drafts.mtp and self.drafts.is_mtp_optional):
            return footprint(self._file, self._dry_run.result())
        plain_drafts = replace(self.drafts, mtp=False)
        failure = self._dry_run.exception()
        plain = footprint(self._file, self._measure(plain_drafts))
        if isinstance(failure, LlamaError):
            cause = failure.cause
        elif self._fits_as_well(with_mtp := footprint(self._file, self._dry_run.result()), plain):
            return with_mtp
        else:
            cause = "It does not fit beside the model. --spec-type mtp insists on it."
        self._reporter.notice(f"The MTP layer will not draft. {cause}")
        self.drafts = plain_drafts
        return plain

    def model(self) -> Model:
        """Place the weights on the devices, and load them."""
        options = self._placed() if self._gpus else _on_the_cpu(self._options, self._reporter)
        hardware = replace(options.hardware, repack=self._repacks(options))
        path, layers = self._file.path, options.gpu_layers
        layers = ALL_LAYERS if layers is None else max(ALL_LAYERS, min(layers, 1 << 20))
        with self._reporter.progress(f"Loading {path.name}", path.stat().st_size) as advance:
            return Model(
                path, gpu_layers=layers, hardware=hardware, mtp=self.drafts.mtp, advance=advance
            )

    def context(self, model: Model, *, is_storable: bool = False) -> Context:
        """Make the model's context. A default size is halved until it fits."""
        size = self._placed_context or self._fitting_context(model)
        threads = self._options.threads or decode_threads()
        while True:
            try:
                return Context(
                    model,
                    size,
                    threads,
                    slots=self._slots,
                    outputs=self._outputs,
                    rollback=self.drafts.rollback,
                    is_storable=is_storable,
                )
            except OutOfMemoryError:
                if not self._is_context_ours or size <= LEAST_CONTEXT:
                    raise
                size = max(size // 2, LEAST_CONTEXT)  # a GPU's buffers differ from the dry run's

    def whereabouts(self, model: Model) -> str:
        """Say in words which devices hold the model's layers."""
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

    def _measure(self, drafts: DraftPlan) -> DryRun:
        work = Workload(
            slots=self._slots,
            outputs=self._outputs,
            rollback=drafts.rollback,
            mtp=drafts.mtp,
            small_model=drafts.small and str(drafts.small.path.absolute()),
        )
        sizes = worth_measuring(self._contexts)
        run, more = dry_run(self._file.path, self._options.hardware, sizes, work), self._reserved
        return replace(run, weights=run.weights + more, companions=run.companions + more)

    def _fits_as_well(self, larger: Footprint, smaller: Footprint) -> bool:
        """True if the memory holds it, and it costs no context and no layer on a GPU."""
        contexts, memory = self._contexts, self._main_memory
        on_gpus = sum(gpu.free_memory for gpu in self._gpus if not gpu.is_integrated)
        if larger.dry_run.weights + larger.working_memory(contexts[0]) > memory + on_gpus:
            return False
        placed = partial(place, contexts=contexts, gpus=self._gpus, main_memory=memory)
        return not self._gpus or placed(larger).is_as_good_as(placed(smaller))

    def _placed(self) -> DeviceOptions:
        options, hardware = self._options, self._options.hardware
        gpus = self._gpus[:1] if hardware.split_mode.lower() == "none" else self._gpus
        free = sum(gpu.free_memory for gpu in gpus)
        is_known = free and all(gpu.total_memory for gpu in gpus)
        if options.gpu_layers is not None or hardware.places_weights or not is_known:
            return options
        placement = place(self.footprint, self._contexts, gpus, self._main_memory)
        self._placed_context = placement.context
        room = f"the {human_size(free)} of GPU memory that is free"
        if not any(placement.layers):
            error = OutOfMemoryError(f"No layer fits in {room}.", "Free some, or lower -c or -ub.")
            if hardware.require_gpu:
                raise error
            self._reporter.warning(str(error))
            return replace(options, gpu_layers=0)
        if not placement.needs_flags:
            return options
        self._reporter.notice(f"To fit {room}, the model is placed as by {placement.flags}.")
        split = placement.layers if len(gpus) > 1 else ()
        return replace(
            options,
            gpu_layers=sum(placement.layers),
            hardware=replace(hardware, n_cpu_moe=placement.n_cpu_moe, tensor_split=split),
        )

    def _repacks(self, options: DeviceOptions) -> bool:
        """Mapped weights can be dropped and read again, but repacked copies must all fit."""
        hardware, measured = options.hardware, self.footprint.dry_run
        needed = measured.weights + self.footprint.working_memory(self._contexts[0])
        # With a GPU, llama.cpp leaves the CPU's weights in the layout that the GPU can borrow.
        could_map = hardware.mmap and not hardware.mlock and options.gpu_layers == 0
        if not (could_map and measured.repacked and needed > self._main_memory):
            return hardware.repack
        self._reporter.notice(
            f"With its weights repacked the model needs {human_size(needed)} of memory, and "
            f"{human_size(self._main_memory)} is free. They stay mapped, as by --no-repack."
        )
        return False

    def _fitting_context(self, model: Model) -> int:
        """For a model that is on the CPU, or was placed by the user's flags."""
        counts = model.layers_by_device
        gpus = [gpu for gpu in devices.gpus() if gpu.name in counts] if self._gpus else []
        free = {gpu.name: gpu.free_memory for gpu in gpus}  # now that the weights are loaded
        free["CPU"] = self._main_memory - model.cpu_bytes - self.footprint.dry_run.companions
        spans = zip(counts, pairwise(accumulate(counts.values(), initial=0)), strict=True)
        pools = [(free[device], slice(*span)) for device, span in spans if device in free]
        if any(gpu.is_integrated for gpu in gpus):
            pools.append((self._main_memory - model.weight_bytes, slice(None)))
        sizes = (roomy_context(self.footprint, self._contexts, *pool) for pool in pools)
        return min(sizes, default=self._contexts[-1])


def _usable_gpus(options: DeviceOptions, reporter: Reporter) -> Sequence[Gpu]:
    if options.gpu_layers == 0:
        return []
    machine = examine()
    problem = diagnose(machine)
    gpus = [] if problem and problem.is_certain else machine.gpus
    if machine.load_error or (options.hardware.require_gpu and not gpus):
        if problem:
            raise SetupError(problem.cause, problem.remedy)
        raise SetupError(
            "--require-gpu is given, and llama.cpp finds no GPU.", "`glmtool doctor` says more."
        )
    if problem:
        reporter.warning(str(problem))
    if gpus and (warning := missing_cache_kernel(machine, options.hardware)):
        reporter.warning(warning)
    return gpus


def _on_the_cpu(options: DeviceOptions, reporter: Reporter) -> DeviceOptions:
    if options.gpu_layers:
        reporter.notice("-ngl has no effect, because this build of llama.cpp finds no GPU.")
    elif options.gpu_layers is None and options.hardware.places_weights:
        reporter.notice("The flags that place weights have no effect, because there is no GPU.")
    return replace(options, gpu_layers=0)

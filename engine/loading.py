"""Load a model and its cache onto the devices that there are, and say where they went."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise

from gguf import Keys

from ..model.model_file import ModelFile
from ..native import devices
from ..native.context import Context
from ..native.devices import Gpu
from ..native.dry_run import Workload, dry_run
from ..native.experts import DiskExperts, can_cache_experts
from ..native.libllama import OutOfMemoryError
from ..native.model import ALL_LAYERS, Model
from ..native.observer import Observer
from ..options.drafts import LONGEST_DRAFT
from ..options.hardware import Hardware, read_override
from ..options.running import DeviceOptions
from ..report import LlamaError, OptionError, Reporter, excerpt, human_size
from ..system.resources import decode_threads
from .context_size import (
    LEAST_CONTEXT,
    contexts_for,
    roomy_context,
    trained_context,
    worth_measuring,
)
from .devices import on_the_cpu, usable_gpus
from .disk import disk_experts, host_share
from .drafts.plan import DraftPlan
from .footprint import Footprint, footprint
from .main_memory import HostShare, MemoryPlan, free_main_memory, largest_context, plan_main_memory
from .placement import MARGIN, place
from .remote_placement import place_with_workers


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
        wants_all_logits: bool = False,
    ) -> None:
        """`spare_slots` hold conversations that are not being answered.

        `reserved` bytes are left free beside the output layer, for a projector and adapters.
        """
        self._reserved = reserved
        self._file, self._options, self._reporter = file, options, reporter
        self.drafts = drafts or DraftPlan()
        """`model` leaves out an optional MTP layer that does not fit."""
        self._slots = parallel + spare_slots
        guesses = max(LONGEST_DRAFT, self.drafts.limit)
        self._outputs = None if wants_all_logits else parallel * (1 + guesses)
        hardware = options.hardware
        for pattern, _ in map(read_override, hardware.override_tensors):
            if not any(re.search(pattern, name) for name in file.tensors):
                reporter.warning(f"-ot {excerpt(pattern)} matches no tensor of this model.")
        differs = hardware.cache_type_k.lower() != hardware.cache_type_v.lower()
        if differs and file.integer(Keys.Attention.KEY_LENGTH_MLA):
            raise OptionError(
                "This model caches keys and values in one tensor.", "Give -ctk and -ctv alike."
            )
        self._is_context_ours = context is None
        self._contexts = contexts_for(context, trained_context(file))
        self._is_placed_by_flags = False

        pool = ThreadPoolExecutor(1)
        self._dry_run = pool.submit(self._measure, self.drafts)
        pool.shutdown(wait=False)
        self._gpus = usable_gpus(options, reporter)
        self._has_own_gpu = not all(gpu.is_remote for gpu in self._gpus)
        self._main_memory = free_main_memory(self._gpus)

    @cached_property
    def footprint(self) -> Footprint:
        """Waits for the dry run."""
        if not (self.drafts.mtp and self.drafts.is_mtp_optional):
            return self._dry_run.result()
        plain_drafts = replace(self.drafts, mtp=False)
        failure = self._dry_run.exception()
        plain = self._measure(plain_drafts)
        if isinstance(failure, LlamaError):
            cause = failure.cause
        elif self._fits_as_well(with_mtp := self._dry_run.result(), plain):
            return with_mtp
        else:
            cause = "It does not fit beside the model. --spec-type mtp insists on it."
        self._reporter.notice(f"The MTP layer will not draft. {cause}")
        self.drafts = plain_drafts
        return plain

    def model(self, *, share_cached: float | None = None) -> Model:
        """Place the weights on the devices, and load them.

        With `share_cached`, experts that would fit stay on the disk too, but for that share.
        """
        options = self._placed() if self._gpus else on_the_cpu(self._options, self._reporter)
        share, model = host_share(self._file, self.footprint, options), self.footprint
        model = model.with_ubatch(options.hardware.ubatch_size or model.ubatch_size)
        if options.gpu_layers != 0 and any(gpu.is_integrated for gpu in self._gpus):
            share = HostShare(model.dry_run.weights, share.experts, slice(None))
        plan = plan_main_memory(model, share, self._contexts, self._main_memory, options.hardware)
        self._check_context(model, share)
        self._contexts = [size for size in self._contexts if size <= plan.context]
        experts = self._on_disk(options, plan, share_cached)
        hardware = self._effective(options, share, plan, experts)
        path, layers = self._file.path, options.gpu_layers
        layers = ALL_LAYERS if layers is None else max(ALL_LAYERS, min(layers, 1 << 20))
        with self._reporter.progress(f"Loading {path.name}", path.stat().st_size) as advance:
            return Model(
                path,
                gpu_layers=layers,
                hardware=hardware,
                mtp=self.drafts.mtp,
                experts=experts,
                has_cpu_experts=bool(share.experts.any()),
                advance=advance,
            )

    def context(
        self,
        model: Model,
        *,
        is_storable: bool = False,
        observer: Observer | None = None,
        exact: bool = False,
    ) -> Context:
        """Make the model's context. A default size is halved until it fits."""
        size = self._fit_gpus(model) if self._is_placed_by_flags else self._contexts[-1]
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
                    observer=observer,
                    exact=exact,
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
        return places + ", reading experts from the disk" * bool(model.expert_cache)

    def _measure(self, drafts: DraftPlan, contexts: Sequence[int] = ()) -> Footprint:
        work = Workload(
            slots=self._slots,
            outputs=self._outputs,
            rollback=drafts.rollback,
            mtp=drafts.mtp,
            small_model=drafts.small and str(drafts.small.path.absolute()),
        )
        sizes = worth_measuring(contexts or self._contexts)
        run, more = dry_run(self._file.path, self._options.hardware, sizes, work), self._reserved
        run = replace(run, weights=run.weights + more, companions=run.companions + more)
        return footprint(self._file, run, self._options.hardware.ubatch_size)

    def _fits_as_well(self, larger: Footprint, smaller: Footprint) -> bool:
        """True if the memory holds it, and it costs no context and no layer on a GPU."""
        contexts, memory = self._contexts, self._main_memory
        on_gpus = sum(gpu.free_memory for gpu in self._gpus if not gpu.is_integrated)
        if larger.dry_run.weights + larger.working_memory(contexts[0]) > memory + on_gpus:
            return False
        gpus, hardware = self._gpus, self._options.hardware
        plan, other = (place(each, contexts, gpus, memory, hardware) for each in (larger, smaller))
        return not gpus or plan.is_as_good_as(other)

    def _placed(self) -> DeviceOptions:
        options, hardware = self._options, self._options.hardware
        gpus = self._gpus[:1] if hardware.split_mode.lower() == "none" else self._gpus
        is_known = all(gpu.reports_memory for gpu in gpus)
        if options.gpu_layers is not None or hardware.places_weights or not is_known:
            self._is_placed_by_flags = True
            return options
        if hardware.rpc:
            return self._placed_with_workers(gpus)
        placement = place(self.footprint, self._contexts, gpus, self._main_memory, hardware)
        self._contexts = [size for size in self._contexts if size <= placement.context]
        room = f"the {human_size(sum(gpu.free_memory for gpu in gpus))} of GPU memory that is free"
        if not any(placement.layers):
            error = OutOfMemoryError(f"No layer fits in {room}.", "Free some, or lower -c or -ub.")
            if hardware.require_gpu:
                raise error
            self._reporter.warning(str(error))
            return replace(options, gpu_layers=0)
        if not placement.needs_flags:
            return options
        self._reporter.notice(f"To fit {room}, the model is placed as by {placement.flags}.")
        hardware = replace(
            hardware,
            n_cpu_moe=placement.n_cpu_moe,
            tensor_split=placement.layers if len(gpus) > 1 else (),
            ubatch_size=placement.ubatch_size,
        )
        return replace(options, gpu_layers=sum(placement.layers), hardware=hardware)

    def _placed_with_workers(self, gpus: Sequence[Gpu]) -> DeviceOptions:
        options, hardware, memory = self._options, self._options.hardware, self._main_memory
        placement = place_with_workers(self.footprint, self._contexts, gpus, memory, hardware)
        self._contexts = [size for size in self._contexts if size <= placement.context]
        for gpu, count in zip(gpus, placement.layers, strict=True):
            if gpu.is_remote and not count:
                free = human_size(gpu.free_memory)
                self._reporter.warning(f"{gpu.name} gets no layer. It has {free} free.")
        if layers := sum(placement.layers):
            return replace(options, gpu_layers=layers, hardware=placement.applied_to(hardware))
        if hardware.require_gpu:
            raise OutOfMemoryError("No layer fits on a worker.", "Free memory, or lower -c or -ub.")
        return replace(options, gpu_layers=0)

    def _check_context(self, model: Footprint, share: HostShare) -> None:
        """llama.cpp claims a cache that is too large, and the system then swaps or kills it."""
        size, memory = self._contexts[0], self._main_memory
        if (
            self._is_context_ours
            or share.weights + model.working_memory(size, share.layers) <= memory
        ):
            return
        model = self._measure(self.drafts, sorted({min(size, LEAST_CONTEXT), size})).with_ubatch(
            model.ubatch_size
        )
        if (largest := largest_context(model, share, size, memory, self._options.hardware)) < size:
            cache = human_size(int(model.working_memory(size, share.layers)))
            self._reporter.warning(
                f"A context of {size:,} tokens takes {cache} of main memory, and does not fit "
                f"beside the weights in the {human_size(memory)} that is free."
                + f" The largest that fits is -c {largest}."
                * bool(largest)
            )

    def _on_disk(
        self, options: DeviceOptions, plan: MemoryPlan, share_cached: float | None
    ) -> DiskExperts | None:
        """Return the experts that we are to read from the disk, and say what is there."""
        notice, memory = self._reporter.notice, human_size(self._main_memory)
        fixed = None if plan.caches_experts else share_cached
        wanted = (plan.caches_experts or fixed) and can_cache_experts()
        experts = disk_experts(self._file, self.footprint, options, fixed) if wanted else None
        if experts and not self._has_own_gpu:  # a worker borrows no weights
            experts = replace(experts, upload_batch=None)
        if experts and fixed:
            notice(f"The model runs as if {fixed:.0%} of the CPU's experts fitted in memory.")
        elif experts:
            notice(
                f"The model does not fit in the {memory} of memory that is free, so about "
                f"{human_size(plan.on_disk)} of its {human_size(experts.size)} of experts stay on "
                "the disk. Each is read when it is chosen."
            )
        elif plan.on_disk and options.hardware.may_leave_on_disk:
            hint = " With a C compiler at installation, it would be faster." * plan.caches_experts
            notice(
                f"The model does not fit in the {memory} of memory that is free, so about "
                f"{human_size(plan.on_disk)} stay on the disk. Its weights stay mapped, as by "
                f"--no-repack.{hint}"
            )
        if options.hardware.prefer_cached_experts and not experts:
            notice("--prefer-cached-experts has no effect, because no expert is on the disk.")
        return experts

    def _effective(
        self,
        options: DeviceOptions,
        share: HostShare,
        plan: MemoryPlan,
        experts: DiskExperts | None,
    ) -> Hardware:
        """Return the hardware options with what the plan has decided."""
        hardware, has_gpu = options.hardware, options.gpu_layers != 0
        if not has_gpu:
            hardware = replace(hardware, ubatch_size=plan.ubatch_size)
        # Mapped weights can be dropped and read again, but repacked copies must all fit.
        if plan.on_disk and not experts and hardware.may_leave_on_disk:
            hardware = replace(hardware, repack=False)
        # llama.cpp's cache would read the experts through the file's mapping, past ours.
        if hardware.moe_cache_mib and (experts or not (has_gpu and share.experts.any())):
            self._reporter.notice(
                "--moe-cache-mib has no effect. It is for experts in main memory, beside a GPU."
            )
            hardware = replace(hardware, moe_cache_mib=0)
        return hardware

    def _fit_gpus(self, model: Model) -> int:
        """Choose the batch and the context for a model that the user's flags have placed."""
        counts, hardware, footprint = model.layers_by_device, model.hardware, self.footprint
        cached = (hardware.moe_cache_mib << 20) / len(counts)
        # The weights are loaded by now, so this is what they have left.
        free = {g.name: g.free_memory - cached for g in devices.gpus() if g.reports_memory}
        ends = pairwise(accumulate(counts.values(), initial=0))
        spans = {device: slice(*span) for device, span in zip(counts, ends, strict=True)}
        for gpu in self._gpus:
            if gpu.is_remote and (span := spans.get(gpu.name)):
                free[gpu.name] = gpu.free_memory - (footprint.dense + footprint.experts)[span].sum()
        pools = [(free[device], span) for device, span in spans.items() if device in free]
        uploads = model.has_cpu_experts and self._has_own_gpu
        for size in hardware.ubatch_choices(self._contexts[-1]) if uploads else ():
            larger = self.footprint.with_ubatch(size)
            least = max(size, self._contexts[0])
            if all(larger.working_memory(least, span) + MARGIN <= room for room, span in pools):
                footprint, model.hardware = larger, replace(hardware, ubatch_size=size)
        sizes = (roomy_context(footprint, self._contexts, *pool) for pool in pools)
        return min(sizes, default=self._contexts[-1])

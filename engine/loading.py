"""Load a model and its cache onto the devices that there are, and say where they went."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

from gguf import Keys

from ..model.model_file import ModelFile
from ..model.stand_in import trial_path
from ..model.trying import require_runnable
from ..native.batched_experts import BatchedExperts
from ..native.context import Context
from ..native.dry_run import Workload, dry_run
from ..native.experts import UPLOAD_BATCH, DiskExperts, can_cache_experts
from ..native.libllama import OutOfMemoryError
from ..native.model import ALL_LAYERS, Model
from ..native.observer import GraphCallback
from ..options.drafts import LONGEST_DRAFT
from ..options.hardware import BATCH_SIZE, Hardware, read_override
from ..options.running import DeviceOptions
from ..report import LlamaError, OptionError, Reporter, excerpt, human_size
from ..system.resources import decode_threads, memory_and_swap
from .context_size import (
    LEAST_CONTEXT,
    contexts_for,
    trained_context,
    worth_measuring,
)
from .disk import disk_experts, host_share
from .drafts.plan import DraftPlan, require_trunk
from .footprint import Footprint, footprint
from .main_memory import HostShare, MemoryPlan, largest_context, plan_main_memory
from .offloading import Offloader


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
        pooling: int = 0,
    ) -> None:
        """`spare_slots` hold conversations that are not being answered.

        `reserved` bytes are left free beside the output layer, for a projector and adapters.
        """
        require_trunk(file)
        self._reserved, self._pooling = reserved, pooling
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

        pool = ThreadPoolExecutor(1)
        self._dry_run = pool.submit(self._measure, self.drafts)
        pool.shutdown(wait=False)
        self._devices = Offloader(options, reporter)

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
        elif self._devices.fits_as_well(with_mtp := self._dry_run.result(), plain, self._contexts):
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
        options, longest = self._devices.offloaded(self.footprint, self._contexts)
        model = self.footprint.with_ubatch(options.hardware.ubatch_size or BATCH_SIZE)
        share, memory = host_share(self._file, model, options), self._devices.main_memory
        if options.gpu_layers != 0 and any(gpu.is_integrated for gpu in self._devices.gpus):
            share = HostShare(model.dry_run.weights, share.experts, slice(None))
        self._check_context(share, model.ubatch_size)
        contexts = [size for size in self._contexts if size <= longest]
        plan = plan_main_memory(model, share, contexts, memory, options.hardware)
        self._contexts = [size for size in contexts if size <= plan.context]
        experts = self._on_disk(options, plan, share_cached)
        hardware = self._effective(options, share, plan, is_cached=bool(experts))
        path, layers = self._file.path, options.gpu_layers
        layers = ALL_LAYERS if layers is None else max(ALL_LAYERS, min(layers, 1 << 20))
        with self._reporter.progress(f"Loading {path.name}", path.stat().st_size) as advance:
            return Model(
                path,
                overlay=self._file.overlay,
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
        observer: GraphCallback | None = None,
        exact: bool = False,
        calibrates: bool = False,
    ) -> Context:
        """Make the model's context. A default size is halved until it fits.

        One that `calibrates`, as any with an observer does, need not round as llama.cpp does.
        """
        size = self._devices.fit_context(model, self.footprint, self._contexts)
        threads = self._options.threads or decode_threads()
        if (calibrates or observer) and not model.expert_cache:
            observer = BatchedExperts(observer, threads)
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
                    pooling=self._pooling,
                )
            except OutOfMemoryError:
                if not self._is_context_ours or size <= LEAST_CONTEXT:
                    raise
                size = max(size // 2, LEAST_CONTEXT)  # a GPU's buffers differ from the dry run's

    def whereabouts(self, model: Model) -> str:
        """Say in words which devices hold the model's layers."""
        return self._devices.whereabouts(model)

    def _measure(self, drafts: DraftPlan, contexts: Sequence[int] = ()) -> Footprint:
        small, more = drafts.small, self._reserved
        sizes = worth_measuring(contexts or self._contexts)
        with (
            trial_path(self._file) as path,
            trial_path(small) if small else nullcontext() as second,
        ):
            work = Workload(
                slots=self._slots,
                outputs=self._outputs,
                rollback=drafts.rollback,
                mtp=drafts.mtp,
                small_model=second and str(second),
                is_small_mtp=bool(small and small.is_mtp_alone),
                pooling=self._pooling,
            )
            try:
                run = dry_run(path, self._options.hardware, sizes, work)
            except LlamaError:
                if small:  # an abort does not say which of the two files caused it
                    require_runnable(small)
                raise
        run = replace(run, weights=run.weights + more, companions=run.companions + more)
        return footprint(self._file, run, self._options.hardware.ubatch_size)

    def _check_context(self, share: HostShare, ubatch_size: int) -> None:
        """llama.cpp claims a cache that is too large, and the system then swaps or kills it."""
        size, memory = self._contexts[0], self._devices.main_memory
        needed = self.footprint.with_ubatch(ubatch_size).working_memory(size, share.layers)
        if self._is_context_ours or share.weights + needed <= memory:
            return
        sizes = sorted({min(size, LEAST_CONTEXT), size})
        model = self._measure(self.drafts, sizes).with_ubatch(ubatch_size)
        largest = largest_context(model, share, size, memory, self._options.hardware)
        advised = min(largest, trained_context(self._file))
        error = OutOfMemoryError(
            f"The main memory cannot hold a context of {size:,} tokens beside the weights: it "
            f"takes {human_size(int(needed))}, and {human_size(memory)} is free in all.",
            f"The largest that fits is -c {advised}." if largest else "Free some memory.",
        )
        if needed > memory_and_swap():
            raise error
        if largest < size:
            self._reporter.warning(str(error))

    def _on_disk(
        self, options: DeviceOptions, plan: MemoryPlan, share_cached: float | None
    ) -> DiskExperts | None:
        """Return the experts that we are to read from the disk, and say what is there."""
        notice, hardware = self._reporter.notice, options.hardware
        fixed = None if plan.caches_experts else share_cached
        wanted = (plan.caches_experts or fixed) and can_cache_experts()
        experts = disk_experts(self._file, self.footprint, options, fixed) if wanted else None
        overflow = (
            f"The model does not fit in the {human_size(self._devices.main_memory)} of memory that "
            f"is free, so about {human_size(plan.on_disk)}"
        )
        if experts and fixed:
            notice(f"The model runs as if {fixed:.0%} of the CPU's experts fitted in memory.")
        elif experts:
            whole = f"its {human_size(experts.size)} of experts"
            notice(f"{overflow} of {whole} stay on the disk. Each is read when it is chosen.")
        elif plan.on_disk and hardware.may_leave_on_disk:
            hint = " With a C compiler at installation, it would be faster." * plan.caches_experts
            notice(
                f"{overflow} stay on the disk. Its weights stay mapped, as by --no-repack.{hint}"
            )
        elif plan.on_disk:
            self._reporter.warning(f"{overflow} may go to swap. Leave out --no-mmap and --mlock.")
        if hardware.prefer_cached_experts and not experts:
            notice("--prefer-cached-experts has no effect, because no expert is on the disk.")
        if experts and options.gpu_layers != 0 and self._devices.has_own_gpu:
            return replace(experts, upload_batch=UPLOAD_BATCH)
        return experts

    def _effective(
        self, options: DeviceOptions, share: HostShare, plan: MemoryPlan, *, is_cached: bool
    ) -> Hardware:
        """Return the hardware options with what the plan has decided."""
        hardware, has_gpu = options.hardware, options.gpu_layers != 0
        if not has_gpu:
            hardware = replace(hardware, ubatch_size=plan.ubatch_size)
        # Mapped weights can be dropped and read again, but repacked copies must all fit.
        if plan.on_disk and not is_cached and hardware.may_leave_on_disk:
            hardware = replace(hardware, repack=False)
        # llama.cpp's cache would read the experts through the file's mapping, past ours.
        has_use = has_gpu and self._devices.has_own_gpu and share.experts.any() and not is_cached
        if hardware.moe_cache_mib and not has_use:
            self._reporter.notice(
                "--moe-cache-mib has no effect. It is for experts in main memory, beside a GPU."
            )
            hardware = replace(hardware, moe_cache_mib=0)
        return hardware

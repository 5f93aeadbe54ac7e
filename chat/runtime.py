"""A GGUF loaded and ready to reply: its model, its planner and its engine."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from ..engine import Engine
from ..engine.drafts.loading import load_drafter
from ..engine.drafts.plan import plan_drafts, require_same_vocabulary
from ..engine.loading import Loader
from ..engine.stored import StateStore, state_identity
from ..library.resolve import fetch_gguf
from ..markup.formats.known import named_format
from ..model.adapter import require_adapter_of
from ..model.embedding import require_writes
from ..model.infill import infill_markers
from ..model.model_file import ModelFile, open_whole_model
from ..native import trial
from ..native.model import Model
from ..options.running import ChatOptions, DeviceOptions
from ..report import Reporter
from ..storage.disk.cache import DiskCache
from ..storage.disk.guard import FileGuard
from . import defaults
from .planner import Planner, Setup
from .projector import choose_projector, load_vision
from .reply_store import ReplyStore


class Runtime:
    """A loaded model, with the planner and the engine that answer requests on it."""

    def __init__(
        self,
        path: str | Path,
        options: ChatOptions,
        devices: DeviceOptions,
        reporter: Reporter,
        *,
        parallel: int = 1,
        spare_slots: int = 0,
    ) -> None:
        trial.worker.start()  # it starts up, and then does the dry run, while the file is read
        file = open_whole_model(fetch_gguf(path, reporter, mmproj=options.finds_projector))
        require_writes(file)
        small = _opened(options.draft_model, reporter) if options.draft_model else None
        disk = options.cache_dir and DiskCache(options.cache_dir, options.cache_bytes, reporter)
        projector = choose_projector(file, options, reporter)
        adapters = open_adapters(file, options, reporter)
        loader = Loader(
            file,
            devices,
            reporter,
            context=options.context,
            parallel=parallel,
            spare_slots=spare_slots,
            drafts=plan_drafts(file, small, options),
            reserved=(projector.memory if projector else 0)
            + sum(adapter.header.file_size for adapter, _ in adapters),
        )
        if loader.drafts.small:
            require_same_vocabulary(file, loader.drafts.small)
        header, vocab = file.header, file.vocab
        template = file.template_of(options.template) or file.template
        origin = "--chat-template-file" if options.template else str(path)
        template = template and replace(template, origin=origin)
        format = named_format(options.format)
        sampling = defaults.model_sampling(header, reporter)
        files = [*filter(None, [file, small, projector and projector.file])]
        for each in files:
            each.announce_spelling(reporter)
        files += [adapter for adapter, _ in adapters]
        self._guard = guard = FileGuard([shard for each in files for shard in each.local_files])

        with ExitStack() as stack, guard.reading():
            stack.callback(guard.close)
            model = stack.enter_context(closing(loader.model()))
            self._context = context = loader.context(model, is_storable=bool(disk))
            stack.callback(context.close)
            guard.interrupt = self.interrupt
            context.use_adapters([(model.load_adapter(each.path), n) for each, n in adapters])
            stop_ids = defaults.stop_ids(header, vocab, template, model, reporter)
            vision = projector and load_vision(projector, context, options, stack, reporter)
            self.setup = Setup(
                vocab=vocab,
                template=template,
                format=format or defaults.reply_format(vocab, template, stop_ids, reporter),
                stop_ids=stop_ids,
                sampling=sampling,
                context_size=self._context.size,
                reply_limit=options.reply_limit,
                parse_special=options.parse_special,
                see=vision.see if vision else None,
                infill=infill_markers(file),
            )
            drafter = load_drafter(loader.drafts, context, stop_ids, stack)
            store = reply_store = None
            if disk:
                stack.callback(disk.close)
                layer = [(small, 1.0)] if small and small.is_mtp_alone else []  # it has a cache too
                identity = state_identity(file, context, adapters + layer)
                store = StateStore(disk, identity, context, drafter)
                reply_store = ReplyStore(
                    disk, identity, template and template.sources, self.setup.format.name
                )
            self.planner = Planner(model, self.setup, reporter, reply_store)
            self.engine = Engine(
                context,
                stop_ids,
                parallel,
                drafter=drafter,
                longest_draft=loader.drafts.limit,
                store=store,
                vision=vision,
                guard=guard,
            )
            stack.callback(self.engine.cache.save_all)
            stack.callback(self.engine.cancel_all)
            self.whereabouts = loader.whereabouts(model)
            self.experts, footprint = model.expert_cache, loader.footprint
            self._whole = int(footprint.dry_run.weights + footprint.working_memory(context.size))
            self.gpu_memory = int(self._whole * model.offloaded_share)
            self._describe(
                model, loader, projector.file.path if vision and projector else None, reporter
            )
            self._resources = stack.pop_all()

    @property
    def memory(self) -> int:
        """The bytes that its weights and its cache take, on all devices."""
        return self._whole - (self.experts.on_disk if self.experts else 0)

    @property
    def is_outdated(self) -> bool:
        """True if one of its files has been changed, replaced or removed, or a worker was lost."""
        return self._guard.is_outdated or self.has_lost_a_worker

    @property
    def has_lost_a_worker(self) -> bool:
        return bool(self._context.model.workers.failure)

    def interrupt(self) -> None:
        """Abort the engine's current step before closing. Any thread may call this."""
        self._context.is_stopping = True

    def close(self) -> None:
        self._resources.close()

    def _describe(
        self, model: Model, loader: Loader, projector: Path | None, reporter: Reporter
    ) -> None:
        context = f"{self.setup.context_size:,} tokens"
        if self.setup.context_size < model.trained_context:
            context += f" (-c allows up to {model.trained_context:,})"
        drafts = loader.drafts
        drafter = drafts.small.path.name if drafts.small else "Its MTP layer" * drafts.mtp
        reporter.notice(
            f"Running {self.whereabouts}, with a context of {context}. "
            f"{drafter and f'{drafter} drafts. '}"
            f"{f'Images are read by {projector.name}. ' if projector else ''}"
            f"The reply format is {self.setup.format.name}."
        )
        if 0 < model.trained_context < self.setup.context_size:
            reporter.warning(
                f"The model was trained on {model.trained_context:,} tokens. "
                "Replies may decay past that."
            )
        if self.setup.template is None:
            reporter.notice(
                f"{model.path} has no chat template, so it is run as a base model: it continues "
                "your text. To chat, give it one with --chat-template-file."
            )


def open_adapters(
    file: ModelFile, options: ChatOptions, reporter: Reporter
) -> list[tuple[ModelFile, float]]:
    """Open each adapter that the options name, with its scale, and refuse another model's."""
    adapters = [(_opened(name, reporter), scale) for name, scale in options.adapters]
    for adapter, _ in adapters:
        require_adapter_of(file, adapter)
    return adapters


def _opened(name: str | Path, reporter: Reporter) -> ModelFile:
    return open_whole_model(fetch_gguf(name, reporter))

"""A GGUF loaded and ready to reply: its model, its planner and its engine."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from gguf import Keys

from ..markup.formats import detect_format, named_format
from ..markup.template import Template
from ..native import devices
from ..native.context import Context
from ..native.model import ALL_LAYERS, Model
from ..report import Reporter
from ..storage.reader import read_header
from ..vocab import Vocab
from . import defaults
from .engine import Engine
from .planner import Planner, Setup
from .request import MAX_TOKENS, require_between

_MAX_PARALLEL = 128
_MAX_THREADS = 512  # ggml's own limit


@dataclass(frozen=True, kw_only=True)
class Loading:
    """How to load a model. Chat documents each."""

    context: int | None = None
    threads: int | None = None
    gpu_layers: int | None = None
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


class Runtime:
    def __init__(self, path: Path, loading: Loading, reporter: Reporter) -> None:
        header = read_header(path)
        vocab = Vocab.from_header(header)
        source = loading.template or header.get(Keys.Tokenizer.CHAT_TEMPLATE, str) or None
        origin = "--chat-template-file" if loading.template else str(path)
        template = Template(source, origin, vocab.control, vocab.role_spellings) if source else None
        format = (
            named_format(loading.format) if loading.format else detect_format(source, vocab.added)
        )
        sampling = defaults.model_sampling(header, reporter)

        with ExitStack() as stack:
            model = stack.enter_context(closing(_load(path, loading.gpu_layers, reporter)))
            gpus = [] if loading.gpu_layers == 0 else devices.gpus()
            size = loading.context
            size = defaults.default_context(header, model, gpus) if size is None else size
            size = size or model.trained_context
            threads = loading.threads or devices.decode_threads()
            slots = loading.parallel + loading.spare_slots
            self._context = stack.enter_context(closing(Context(model, size, threads, slots=slots)))
            self.setup = Setup(
                vocab=vocab,
                template=template,
                format=format,
                stop_ids=defaults.stop_ids(header, vocab, template, model, reporter),
                sampling=sampling,
                context_size=size,
                parse_special=loading.parse_special,
            )
            self.planner = Planner(model, self.setup, reporter)
            self.engine = Engine(self._context, self.setup.stop_ids, loading.parallel)
            stack.callback(self.engine.cancel_all)
            self._describe(model, gpus, loading, reporter)
            self._resources = stack.pop_all()

    def interrupt(self) -> None:
        """From any thread, before closing: make the engine's step fail rather than finish."""
        self._context.is_stopping = True

    def close(self) -> None:
        self._resources.close()

    def _describe(
        self, model: Model, gpus: list[devices.Gpu], loading: Loading, reporter: Reporter
    ) -> None:
        names = {"CPU": "the CPU", **{gpu.name: f"{gpu.name} ({gpu.description})" for gpu in gpus}}
        split = len(model.layers_by_device) > 1
        placement = ", ".join(
            f"{count if split else 'all'} layers on {names.get(device, device)}"
            for device, count in model.layers_by_device.items()
        )
        context = f"{self.setup.context_size:,} tokens"
        if self.setup.context_size < model.trained_context:
            context += f" (-c allows up to {model.trained_context:,})"
        reporter.notice(
            f"Running {placement}, with a context of {context}. "
            f"The reply format is {self.setup.format.name}."
        )
        if loading.gpu_layers and not gpus:
            reporter.notice("-ngl has no effect, because this build of llama.cpp finds no GPU.")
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


def _load(path: Path, gpu_layers: int | None, reporter: Reporter) -> Model:
    layers = ALL_LAYERS if gpu_layers is None else max(ALL_LAYERS, min(gpu_layers, 1 << 20))
    with reporter.progress(f"Loading {path.name}", path.stat().st_size) as advance:
        return Model(path, gpu_layers=layers, advance=advance)

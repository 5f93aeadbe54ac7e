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
from .planner import Planner
from .request import MAX_TOKENS, require_between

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

    def __post_init__(self) -> None:
        require_between("The context", self.context, 0, MAX_TOKENS)
        require_between("The number of threads", self.threads, 1, _MAX_THREADS)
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
            self.context_size = size or model.trained_context
            context = Context(model, self.context_size, loading.threads or devices.decode_threads())
            stack.enter_context(closing(context))
            stop_ids = defaults.stop_ids(header, vocab, template, model, reporter)
            self.engine = Engine(context, stop_ids)
            stack.callback(self.engine.cancel_all)
            self.planner = Planner(
                model,
                vocab,
                template,
                format,
                stop_ids=stop_ids,
                sampling=sampling,
                parse_special=loading.parse_special,
                reporter=reporter,
            )
            self._describe(model, gpus, loading, reporter)
            self._resources = stack.pop_all()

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
        context = f"{self.context_size:,} tokens"
        if self.context_size < model.trained_context:
            context += f" (-c allows up to {model.trained_context:,})"
        reporter.notice(
            f"Running {placement}, with a context of {context}. "
            f"The reply format is {self.planner.format.name}."
        )
        if loading.gpu_layers and not gpus:
            reporter.notice("-ngl has no effect, because this build of llama.cpp finds no GPU.")
        if 0 < model.trained_context < self.context_size:
            reporter.warning(
                f"The model was trained on {model.trained_context:,} tokens. "
                "Replies may decay past that."
            )
        if not self.planner.has_template:
            reporter.notice(
                f"{model.path} has no chat template, so it is run as a base model: it continues "
                "your text. To chat, give it one with --chat-template-file."
            )


def _load(path: Path, gpu_layers: int | None, reporter: Reporter) -> Model:
    layers = ALL_LAYERS if gpu_layers is None else max(ALL_LAYERS, min(gpu_layers, 1 << 20))
    with reporter.progress(f"Loading {path.name}", path.stat().st_size) as advance:
        return Model(path, gpu_layers=layers, advance=advance)

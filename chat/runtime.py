"""A GGUF loaded and ready to reply: its model, its planner and its engine."""

from contextlib import ExitStack, closing
from pathlib import Path

from gguf import Keys

from ..markup.formats import detect_format, named_format
from ..markup.template import Template
from ..native.model import Model
from ..report import Reporter
from ..storage.shards import read_gguf
from ..vocab import Vocab
from . import defaults
from .engine import Engine
from .loading import Loader, Loading
from .planner import Planner, Setup


class Runtime:
    def __init__(self, path: Path, loading: Loading, reporter: Reporter) -> None:
        file = read_gguf(path)
        header = file.header
        vocab = Vocab.from_header(header)
        source = loading.template or header.get(Keys.Tokenizer.CHAT_TEMPLATE, str) or None
        origin = "--chat-template-file" if loading.template else str(path)
        template = Template(source, origin, vocab.control, vocab.role_spellings) if source else None
        format = (
            named_format(loading.format) if loading.format else detect_format(source, vocab.added)
        )
        sampling = defaults.model_sampling(header, reporter)
        loader = Loader(file, loading, reporter)

        with ExitStack() as stack:
            model = stack.enter_context(closing(loader.model()))
            self._context = stack.enter_context(closing(loader.context(model)))
            self.setup = Setup(
                vocab=vocab,
                template=template,
                format=format,
                stop_ids=defaults.stop_ids(header, vocab, template, model, reporter),
                sampling=sampling,
                context_size=self._context.size,
                parse_special=loading.parse_special,
            )
            self.planner = Planner(model, self.setup, reporter)
            self.engine = Engine(
                self._context, self.setup.stop_ids, loading.parallel, lookup=loading.lookup
            )
            stack.callback(self.engine.cancel_all)
            self._describe(model, loader.whereabouts(model), reporter)
            self._resources = stack.pop_all()

    def interrupt(self) -> None:
        """From any thread, before closing: make the engine's step fail rather than finish."""
        self._context.is_stopping = True

    def close(self) -> None:
        self._resources.close()

    def _describe(self, model: Model, placement: str, reporter: Reporter) -> None:
        context = f"{self.setup.context_size:,} tokens"
        if self.setup.context_size < model.trained_context:
            context += f" (-c allows up to {model.trained_context:,})"
        reporter.notice(
            f"Running {placement}, with a context of {context}. "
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

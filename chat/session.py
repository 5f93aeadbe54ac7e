"""The verb `chat`: a loaded model that replies to messages."""

import codecs
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from gguf import Keys

from ..markup.template import Message, Template
from ..native import devices
from ..native.context import Context
from ..native.model import ALL_LAYERS, Model
from ..native.sampler import Sampling, with_defaults
from ..report import GlmtoolError, Reporter
from ..storage.reader import read_header
from ..vocab.vocab import SENTENCEPIECE, Vocab
from . import defaults
from .engine import Ending, Engine, Generation
from .events import Content, Event, Reply, Usage
from .prompt import prompt_ids

_MAX_CONTEXT = 1 << 30
_MAX_THREADS = 512  # ggml's own limit


class Chat:
    """A GGUF in memory, with a cache that lasts from one reply to the next. Use it in `with`.

    `context` is in tokens: by default what fits in memory, and 0 for the model's own.
    `gpu_layers` is by default all of them, if there is a GPU. `template` is Jinja source that
    replaces the model's. A model with no template continues the messages' text.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        context: int | None = None,
        threads: int | None = None,
        gpu_layers: int | None = None,
        template: str | None = None,
        reporter: Reporter | None = None,
    ) -> None:
        path, reporter = Path(path), reporter or Reporter()
        _require_between("The context", context, 0, _MAX_CONTEXT)
        _require_between("The number of threads", threads, 1, _MAX_THREADS)
        header = read_header(path)
        self._vocab = vocab = Vocab.from_header(header)
        source = template or header.get(Keys.Tokenizer.CHAT_TEMPLATE, str)
        origin = "--chat-template-file" if template else str(path)
        self._template = (
            Template(source, origin, vocab.control, vocab.role_spellings) if source else None
        )
        self._sampling = defaults.model_sampling(header, reporter)
        self._last: Generation | None = None

        with ExitStack() as stack:
            self._model = model = stack.enter_context(closing(_load(path, gpu_layers, reporter)))
            gpus = [] if gpu_layers == 0 else devices.gpus()
            if context is None:
                context = defaults.default_context(header, model, gpus)
            self.context_size = context or model.trained_context
            state = Context(model, self.context_size, threads or devices.decode_threads())
            stack.enter_context(closing(state))
            stops = defaults.stop_ids(header, vocab, self._template, model, reporter)
            self._engine: Engine | None = Engine(state, stops)
            stack.callback(self._engine.cancel_all)
            self._describe(gpus, gpu_layers, reporter)
            self._resources = stack.pop_all()

    @property
    def has_template(self) -> bool:
        return self._template is not None

    @property
    def last_usage(self) -> Usage:
        """Of the latest reply, also one that was abandoned halfway."""
        if self._last is None:
            return Usage()
        return Usage(
            prompt_tokens=self._last.prompt_tokens,
            cached_tokens=self._last.cached_tokens,
            completion_tokens=len(self._last.tokens),
            tokens_per_second=self._last.tokens_per_second,
        )

    def stream(
        self,
        messages: Sequence[Message],
        *,
        sampling: Sampling | None = None,
        max_tokens: int | None = None,
    ) -> Generator[Event, None, None]:
        """Yield Content as it is written, and then one Reply. This ends any earlier stream."""
        if (engine := self._engine) is None:
            raise GlmtoolError("This Chat is closed.")
        _require_between("The number of tokens to write", max_tokens, 1, _MAX_CONTEXT)
        engine.cancel_all()
        self._last = None
        prompt = prompt_ids(messages, self._template, self._model, self._vocab)
        sampling = with_defaults(sampling or Sampling(), self._sampling)
        self._last = generation = engine.start(prompt, sampling, max_tokens)
        pieces: list[str] = []
        try:
            for text in self._texts(engine, generation):
                if text := text if pieces else text.lstrip(self._role_separator):
                    pieces.append(text)
                    yield Content(text)
        finally:
            engine.cancel(generation)
        if generation.ending is Ending.CANCELLED:
            raise GlmtoolError("This reply was ended by a newer one, or by closing its Chat.")
        yield Reply(
            content="".join(pieces),
            finish_reason="stop" if generation.ending is Ending.STOP_TOKEN else "length",
            context_full=generation.ending is Ending.CONTEXT_FULL,
            stop_token=generation.stop_token,
            usage=self.last_usage,
        )

    def reply(
        self,
        messages: Sequence[Message],
        *,
        sampling: Sampling | None = None,
        max_tokens: int | None = None,
    ) -> Reply:
        """The whole reply at once."""
        *_, reply = self.stream(messages, sampling=sampling, max_tokens=max_tokens)
        assert isinstance(reply, Reply)
        return reply

    def close(self) -> None:
        self._engine = None
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _texts(self, engine: Engine, generation: Generation) -> Generator[str, None, None]:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        while generation.ending is None:
            for _, token in engine.step():
                yield decoder.decode(self._model.piece(token))
        if generation.ending is Ending.STOP_TOKEN:  # a character that a limit cut is dropped
            yield decoder.decode(b"", final=True)

    @property
    def _role_separator(self) -> str:
        """What a model writes between its role and its answer. The template puts it back."""
        if self._template is None:
            return ""
        return "\n " if self._vocab.model == SENTENCEPIECE else "\n"

    def _describe(
        self, gpus: list[devices.Gpu], gpu_layers: int | None, reporter: Reporter
    ) -> None:
        model = self._model
        names = {"CPU": "the CPU", **{gpu.name: f"{gpu.name} ({gpu.description})" for gpu in gpus}}
        split = len(model.layers_by_device) > 1
        placement = ", ".join(
            f"{count if split else 'all'} layers on {names.get(device, device)}"
            for device, count in model.layers_by_device.items()
        )
        context = f"{self.context_size:,} tokens"
        if self.context_size < model.trained_context:
            context += f" (-c allows up to {model.trained_context:,})"
        reporter.notice(f"Running {placement}, with a context of {context}.")
        if gpu_layers and not gpus:
            reporter.notice("-ngl has no effect, because this build of llama.cpp finds no GPU.")
        if 0 < model.trained_context < self.context_size:
            reporter.warning(
                f"The model was trained on {model.trained_context:,} tokens. "
                "Replies may decay past that."
            )
        if self._template is None:
            reporter.notice(
                f"{model.path} has no chat template, so it is run as a base model: it continues "
                "your text. To chat, give it one with --chat-template-file."
            )


def _load(path: Path, gpu_layers: int | None, reporter: Reporter) -> Model:
    layers = ALL_LAYERS if gpu_layers is None else max(ALL_LAYERS, min(gpu_layers, 1 << 20))
    with reporter.progress(f"Loading {path.name}", path.stat().st_size) as advance:
        return Model(path, gpu_layers=layers, advance=advance)


def _require_between(what: str, value: int | None, low: int, high: int) -> None:
    if value is not None and not low <= value <= high:
        raise GlmtoolError(f"{what} must be between {low} and {high:,}, and is {value}.")

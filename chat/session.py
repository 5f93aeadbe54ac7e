"""The verb `chat`: a loaded model that replies to messages."""

import threading
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, Self, Unpack

from ..engine.scores import Score
from ..engine.tokens import Tokens
from ..library.runnable import runnable_path, with_draft_path
from ..library.tables import configured_model
from ..markup.formats.known import named_format
from ..markup.messages.reading import Message
from ..options.declare import call_with, changed_values
from ..options.hardware import Hardware
from ..options.keywords import checked
from ..options.running import ChatOptions, DeviceOptions, ModelSettings
from ..options.sampling import Sampling
from ..options.wording import Wording
from ..report import GlmtoolError, OptionError, Reporter
from .events import Event, Reply, Usage
from .keywords import ReplyOptions, request_of
from .request import Request
from .runtime import Runtime
from .turn import Turn

Messages = str | Sequence[Message]
"""A conversation in OpenAI's shape, or the text of one message from the user."""

_OF_A_REPLY = dict.fromkeys(
    [*ReplyOptions.__annotations__, *(each.name for each in fields(Sampling))],
    "It belongs to each reply: give it to `reply` or `stream`.",
)


class Chat:
    """A model in memory, with a cache that lasts from one reply to the next. Use it in `with`.

    `path` is any name that `glmtool chat` takes, and by default the config file's default model.
    A name in that file brings its settings, and the keywords that are given win over them.
    `template` is Jinja source that replaces the model's. `hardware` says what goes on which device.
    It is for one thread at a time.
    """

    @checked(ChatOptions, DeviceOptions, hints=_OF_A_REPLY)
    def __init__(
        self,
        path: str | Path | None = None,
        *,
        context: int | None = None,
        reply_limit: int | None = None,
        threads: int | None = None,
        gpu_layers: int | None = None,
        hardware: Hardware | None = None,
        lookup: bool | None = None,
        spec_type: str | None = None,
        draft_model: str | Path | None = None,
        draft_max: int | None = None,
        mmproj: str | Path | None = None,
        vision: bool | None = None,
        image_max_tokens: int | None = None,
        lora: Sequence[str | Path] | None = None,
        lora_scaled: Sequence[str | tuple[str | Path, float]] | None = None,
        cache_dir: str | Path | None = None,
        cache_size: int | str | None = None,
        template: str | None = None,
        format: str | None = None,
        parse_special: bool | None = None,
        reporter: Reporter | None = None,
    ) -> None:
        keywords = {**locals(), "cache_dir": cache_dir or None, "hardware": None}
        name, settings = _configured(path, keywords | changed_values(hardware or Hardware()))
        named_format(settings.options.format)  # a mistake should not have to wait for a download
        self._settings, self._reporter = settings, reporter or Reporter()
        options = with_draft_path(settings.options, self._reporter)
        sees = options.finds_projector
        file = runnable_path(name, None, self._reporter, mmproj=sees, context=options.context)
        self._runtime = Runtime(file, options, settings.devices, self._reporter)
        self._worker = ThreadPoolExecutor(1, "glmtool-chat")  # it starts with the first async reply
        self._engine_lock = threading.RLock()
        self._is_closed = False
        self._last: Turn | None = None

    @property
    def context_size(self) -> int:
        """The most tokens that a prompt and its reply can have together."""
        return self._runtime.setup.context_size

    @property
    def has_template(self) -> bool:
        """False for a base model, which continues the messages' text."""
        return self._runtime.setup.template is not None

    @property
    def sees(self) -> bool:
        """True if it has a projector, and so takes images."""
        return self._runtime.setup.see is not None

    @property
    def format(self) -> str:
        """The name of its reply format."""
        return self._runtime.setup.format.name

    @property
    def last_usage(self) -> Usage:
        """The usage of the latest reply, even one that was abandoned halfway."""
        return self._last.usage if self._last else Usage()

    def reply(self, messages: Messages, **options: Unpack[ReplyOptions]) -> Reply:
        """Return the whole reply at once. Since nothing is shown, a loop can be taken back."""
        *_, reply = self._events(*self._asked("reply", messages, options, streams=False))
        assert isinstance(reply, Reply)
        return reply

    def stream(
        self, messages: Messages, **options: Unpack[ReplyOptions]
    ) -> Generator[Event, None, None]:
        """Yield events as the reply is written, and then one Reply. An earlier stream ends."""
        return self._events(*self._asked("stream", messages, options))

    async def areply(self, messages: Messages, **options: Unpack[ReplyOptions]) -> Reply:
        """Do as `reply` does, without blocking the event loop."""
        asked = self._asked("areply", messages, options, streams=False)
        *_, reply = [event async for event in self._async_events(*asked)]
        assert isinstance(reply, Reply)
        return reply

    def astream(
        self, messages: Messages, **options: Unpack[ReplyOptions]
    ) -> AsyncGenerator[Event, None]:
        """Do as `stream` does, without blocking the event loop. Several tasks take turns."""
        return self._async_events(*self._asked("astream", messages, options))

    def count_tokens(self, messages: Messages, **options: Unpack[ReplyOptions]) -> int:
        """Count the tokens of the prompt that a reply would get, even if they do not fit."""
        return len(self._prompt_ids(*self._asked("count_tokens", messages, options)))

    def render_prompt(self, messages: Messages, **options: Unpack[ReplyOptions]) -> str:
        """Return the prompt that a reply would get, with its control tokens spelled out."""
        ids = self._prompt_ids(*self._asked("render_prompt", messages, options))
        return self._runtime.planner.tokenizer.spell(ids)

    def close(self) -> None:
        """End any reply, and free the model."""
        self._is_closed = True
        self._worker.shutdown(wait=False)
        with self._engine_lock:
            self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _asked(
        self, method: str, messages: Messages, options: ReplyOptions, *, streams: bool = True
    ) -> tuple[Sequence[Message], Request]:
        self._require_open()
        history = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        return history, request_of(method, options, self._settings, streams=streams)

    def _require_open(self) -> None:
        if self._is_closed:
            raise GlmtoolError("This Chat is closed.")

    @contextmanager
    def _using_engine(self) -> Generator[None, None, None]:
        with self._engine_lock, _WORDING.errors():
            self._require_open()
            yield

    def _prompt_ids(self, messages: Sequence[Message], request: Request) -> Tokens:
        with _WORDING.errors():
            return self._runtime.planner.prompt_ids(messages, request)

    def _events(
        self, messages: Sequence[Message], request: Request, unwanted: threading.Event | None = None
    ) -> Generator[Event, None, None]:
        engine = self._runtime.engine
        with self._using_engine():
            engine.cancel_all()
            self._last = None
            (turn,) = self._runtime.planner.plan(messages, request)
            self._last = turn
            if turn.compile_grammar:
                turn.compile_grammar()
            engine.start(generation := turn.generation)
        try:
            while turn.reply is None and not (unwanted and unwanted.is_set()):
                with self._using_engine():
                    if generation.ending is None:
                        engine.step()
                    events = turn.take_events()
                yield from (event for event in events if not isinstance(event, Score))
            for line in turn.notes:
                self._reporter.notice(line)
        finally:
            with self._engine_lock:
                engine.cancel(generation)
                engine.cache.save_all()

    def _async_events(
        self, messages: Sequence[Message], request: Request
    ) -> AsyncGenerator[Event, None]:
        from .background import in_background  # asyncio is slow to import

        def events(unwanted: threading.Event) -> Generator[Event, None, None]:
            with self._engine_lock:  # for the whole reply, so that no other ends it
                yield from self._events(messages, request, unwanted)

        return in_background(events, self._worker)


_WORDING: Wording = vars(Chat.__init__)["wording"]


def _configured(
    name: str | Path | None, keywords: Mapping[str, Any]
) -> tuple[str | Path, ModelSettings]:
    """Return the model that a name means, and its settings under the keywords that were given."""
    given = {key: value for key, value in keywords.items() if value is not None}
    table = configured_model(name)
    if (model := table.model_for(name) if table else name) is None:
        raise OptionError("Name a model.", "The config file has no default one.")
    return model, call_with(ModelSettings, {**(table.values if table else {}), **given})

"""The verb `chat`: a loaded model that replies to messages."""

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any, Self, Unpack

from ..engine.scores import Score
from ..markup.messages.reading import Message
from ..options.declare import call_with
from ..options.hardware import Hardware
from ..options.running import ChatOptions, DeviceOptions
from ..report import GlmtoolError, Reporter
from .events import Event, Reply, Usage
from .request import ReplyKeywords, Request
from .runtime import Runtime
from .turn import Turn


class Chat:
    """A GGUF in memory, with a cache that lasts from one reply to the next. Use it in `with`.

    `context` is in tokens: by default what fits in memory, and 0 for the model's own.
    `reply_limit` is the most tokens in any reply, whatever its `max_tokens`.
    `gpu_layers` is by default as many as fit, and `hardware` says more about what goes where.
    `lookup` drafts tokens from the context, which speeds up a reply that quotes it. `spec_type`,
    `draft_model` and `draft_max` choose other drafts. `cache_dir` keeps the cache on disk.
    `mmproj` names the projector for images. By default the model's own is found, if `vision` is on.
    `lora` lists adapters' GGUFs, and `lora_scaled` pairs of one and its strength.

    `template` is Jinja source that replaces the model's. A model with no template continues the
    messages' text. `format` names the reply format, which by default the template's markup decides.
    With `parse_special`, a message that spells a control token gets that token.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        context: int | None = None,
        reply_limit: int | None = None,
        threads: int | None = None,
        gpu_layers: int | None = None,
        hardware: Hardware | None = None,
        lookup: bool = True,
        spec_type: str = "auto",
        draft_model: str | Path | None = None,
        draft_max: int | None = None,
        mmproj: str | Path | None = None,
        vision: bool = True,
        image_max_tokens: int | None = None,
        lora: Sequence[str | Path] = (),
        lora_scaled: Sequence[str | tuple[str | Path, float]] = (),
        cache_dir: str | Path | None = None,
        cache_size: int | str = "20G",
        template: str | None = None,
        format: str | None = None,
        parse_special: bool = False,
        reporter: Reporter | None = None,
    ) -> None:
        keywords = {**locals(), "cache_dir": cache_dir or None}
        devices, options = call_with(DeviceOptions, keywords), call_with(ChatOptions, keywords)
        self._reporter = reporter or Reporter()
        self._runtime = Runtime(path, options, devices, self._reporter)
        self._is_closed = False
        self._last: Turn | None = None
        self.context_size = self._runtime.setup.context_size

    @property
    def has_template(self) -> bool:
        return self._runtime.setup.template is not None

    @property
    def sees(self) -> bool:
        """True if it has a projector, and so takes images."""
        return self._runtime.setup.see is not None

    @property
    def format(self) -> str:
        return self._runtime.setup.format.name

    @property
    def last_usage(self) -> Usage:
        """The usage of the latest reply, even one that was abandoned halfway."""
        return self._last.usage if self._last else Usage()

    def stream(
        self, messages: Sequence[Message], **options: Unpack[ReplyKeywords]
    ) -> Generator[Event, None, None]:
        """Yield events as the reply is written, and then one Reply. This ends any earlier stream.

        docs/python.md lists the options and the events.
        """
        return self._events(messages, options, streams=True)

    def reply(self, messages: Sequence[Message], **options: Unpack[ReplyKeywords]) -> Reply:
        """Return the whole reply at once. It takes the same options as `stream`."""
        *_, reply = self._events(messages, options, streams=False)
        assert isinstance(reply, Reply)
        return reply

    def _events(
        self, messages: Sequence[Message], options: ReplyKeywords, *, streams: bool
    ) -> Generator[Event, None, None]:
        if self._is_closed:
            raise GlmtoolError("This Chat is closed.")
        given: dict[str, Any] = {k: v for k, v in options.items() if v is not None}
        request, engine = Request(**given, streams=streams), self._runtime.engine
        engine.cancel_all()
        self._last = None
        (turn,) = self._runtime.planner.plan(messages, request)
        self._last = turn
        if turn.compile_grammar:
            turn.compile_grammar()
        engine.start(generation := turn.generation)
        try:
            while turn.reply is None:
                if generation.ending is None:
                    engine.step()
                yield from (e for e in turn.take_events() if not isinstance(e, Score))
            for line in turn.notes:
                self._reporter.notice(line)
        finally:
            engine.cancel(generation)
            engine.cache.save_all()

    def close(self) -> None:
        self._is_closed = True
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

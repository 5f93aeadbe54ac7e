"""One reply, from its prompt's ids to its last event."""

from collections.abc import Sequence
from typing import Literal

from ..markup.reply import Content, Delta, Reasoning, ReplyParser, ToolCall
from ..native.sampler import Sampling
from ..report import GlmtoolError
from .engine import Choice, Ending, Engine, Generation
from .events import Event, Reply, Usage
from .steering import Steering
from .stop_strings import StopStrings
from .tokenizer import Tokenizer


class Turn:
    """The engine drives it as its generation's guide, and the caller takes its events."""

    def __init__(
        self,
        *,
        prompt: Sequence[int],
        sampling: Sampling,
        max_tokens: int | None,
        parser: ReplyParser,
        steering: Steering,
        stop_strings: Sequence[str],
        tokenizer: Tokenizer,
    ) -> None:
        self.prompt = prompt
        self._sampling, self._max_tokens = sampling, max_tokens
        self._parser, self._steering, self._tokenizer = parser, steering, tokenizer
        self._stops = StopStrings(stop_strings)
        self._deltas: list[Delta] = []
        self._taken = 0
        self.generation: Generation | None = None
        self.reply: Reply | None = None

    def start(self, engine: Engine) -> Generation:
        self.generation = engine.start(self.prompt, self._sampling, self._max_tokens, self)
        return self.generation

    def choose(self) -> Choice:
        return self._steering.choose()

    def accept(self, token: int) -> bool:
        self._add(self._parser.feed(token, self._tokenizer.piece(token)))
        self._steering.accept(token)
        return self._stops.found is None

    def take_events(self) -> list[Event]:
        """Those since the last call. Once the generation has ended, the last is the Reply."""
        generation = self.generation
        assert generation
        if generation.ending is Ending.CANCELLED:
            raise GlmtoolError("This reply was ended by a newer one, or by closing its Chat.")
        if generation.error:
            raise generation.error
        last = [self._finish(generation)] if generation.ending and not self.reply else []
        events, self._taken = self._deltas[self._taken :], len(self._deltas)
        return [*events, *last]

    @property
    def usage(self) -> Usage:
        if (generation := self.generation) is None:
            return Usage()
        return Usage(
            prompt_tokens=generation.prompt_tokens,
            cached_tokens=generation.cached_tokens,
            completion_tokens=len(generation.tokens),
            reasoning_tokens=self._steering.budget.used,
            tokens_per_second=generation.tokens_per_second,
        )

    def _add(self, deltas: list[Delta]) -> None:
        for delta in deltas:
            if self._stops.found is not None:
                return
            if not isinstance(delta, Content):
                self._deltas.append(delta)
            elif text := self._stops.feed(delta.text):
                self._deltas.append(Content(text))

    def _finish(self, generation: Generation) -> Reply:
        cut_short = generation.ending is not Ending.STOP_TOKEN
        self._add(self._parser.finish(cut_short=cut_short))
        if text := self._stops.release():
            self._deltas.append(Content(text))
        calls = tuple(delta for delta in self._deltas if isinstance(delta, ToolCall))
        reason: Literal["stop", "length", "tool_calls"] = "tool_calls" if calls else "stop"
        if cut_short and self._stops.found is None:
            reason = "length"
        self.reply = Reply(
            content="".join(d.text for d in self._deltas if isinstance(d, Content)),
            reasoning_content="".join(d.text for d in self._deltas if isinstance(d, Reasoning)),
            tool_calls=calls,
            finish_reason=reason,
            context_full=reason == "length" and generation.ending is Ending.CONTEXT_FULL,
            stop_token=generation.stop_token,
            stop_string=self._stops.found,
            usage=self.usage,
        )
        return self.reply

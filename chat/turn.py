"""One reply, from its prompt's ids to its last event."""

from collections.abc import Sequence
from typing import Literal

from ..engine import Ending, Generation, NextTokens
from ..engine.scores import Score
from ..engine.tokenizer import Tokenizer
from ..markup.reply.events import CallAbandoned, CallStart, Content, Delta, Reasoning, ToolCall
from ..markup.reply.parser import ReplyParser
from ..report import GlmtoolError
from .events import Event, Reply, Usage
from .prompt import Prompt, Prompter
from .steering import Steering
from .stop_strings import StopStrings


class Turn:
    """A reply in progress. The engine gives it tokens, and the caller takes its events."""

    def __init__(
        self,
        generation: Generation,
        *,
        prompt: Prompt,
        prompter: Prompter,
        parser: ReplyParser,
        steering: Steering,
        stop_strings: Sequence[str],
        tokenizer: Tokenizer,
    ) -> None:
        self.generation, generation.guide = generation, self
        self.prompt, self._prompter = prompt, prompter
        self._parser, self._steering, self._tokenizer = parser, steering, tokenizer
        self._stops = StopStrings(stop_strings)
        self._deltas: list[Delta | Score] = []
        self._taken = 0
        self.reply: Reply | None = None
        self.compile_grammar = steering.grammar
        """None if the reply is free. It can take seconds, so call it before the engine starts."""

    def choose(self) -> NextTokens:
        """Say which tokens may come next. The engine calls this before it samples."""
        return self._steering.choose()

    def accept(self, token: int) -> bool:
        """Parse a sampled token. Return False if a stop string or a call has ended the reply."""
        self._deltas += self.generation.scores[-1:]
        self._add(self._parser.feed(token, self._tokenizer.piece(token)))
        self._steering.accept(token)
        return self._stops.found is None and not self._parser.is_over

    def take_events(self) -> list[Event | Score]:
        """Return the new events. Once the generation has ended, the last one is the Reply.

        If scores were asked for, each token's comes before its events.
        """
        generation = self.generation
        if generation.ending is Ending.CANCELLED:
            raise GlmtoolError("This reply was ended by a newer one, or by closing its Chat.")
        if generation.error:
            raise generation.error
        last = [self._finish(generation)] if generation.ending and not self.reply else []
        events, self._taken = self._deltas[self._taken :], len(self._deltas)
        return [*events, *last]

    @property
    def usage(self) -> Usage:
        generation = self.generation
        return Usage(
            prompt_tokens=generation.prompt_tokens,
            cached_tokens=generation.cached_tokens,
            completion_tokens=generation.completion_tokens,
            reasoning_tokens=self._steering.budget.used,
            drafted_tokens=generation.drafted_tokens,
            tokens_per_second=generation.tokens_per_second,
            expert_miss_share=generation.expert_reads.miss_share,
            expert_bytes_read=generation.expert_reads.bytes,
        )

    @property
    def recoveries(self) -> list[str]:
        """A line for the log for each call that was read in spite of a slip."""
        return list(map(str, self._parser.recoveries))

    def divergence(self) -> str | None:
        """Describe where the prompt first differed from the cache, if it did."""
        at = self.generation.diverged_at
        return None if at is None else self._prompter.describe_place(self.prompt, at)

    def _add(self, deltas: list[Delta]) -> None:
        for delta in deltas:
            if self._stops.found is not None:
                return
            if isinstance(delta, CallAbandoned):
                begun = next(d for d in reversed(self._deltas) if isinstance(d, CallStart))
                self._prompter.abandoned.add(begun.id)
            if not isinstance(delta, Content):
                self._deltas.append(delta)
            elif text := self._stops.feed(delta.text):
                self._deltas.append(Content(text))

    def _finish(self, generation: Generation) -> Reply:
        cut_short = generation.ending is not Ending.STOP_TOKEN and not self._parser.is_over
        is_unfinished = self._parser.thinking or self._parser.inside_character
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
        # Ids with a stop string, dropped text or an open thought say more than the message.
        says_more = self._parser.is_over or (cut_short and is_unfinished)
        if self._stops.found is None and not says_more:
            self._prompter.remember(self.prompt, generation.tokens, self.reply)
        return self.reply

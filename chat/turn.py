"""One reply, from its prompt's ids to its last event."""

from bisect import bisect
from collections.abc import Callable, Mapping
from typing import Literal

from ..engine import Ending, Generation, NextTokens
from ..engine.scores import Score
from ..engine.tokenizer import Tokenizer
from ..engine.tokens import token_array
from ..markup.reply.events import (
    CallAbandoned,
    CallArguments,
    CallStart,
    Content,
    Delta,
    Reasoning,
    Recovery,
    ToolCall,
)
from ..markup.reply.parser import ReplyParser
from ..report import GlmtoolError
from .events import Event, Loop, Reply, Usage
from .loops.calls import RepeatedCalls
from .loops.guard import LoopGuard, Place
from .loops.history import repeated_call
from .prompt import Prompt, Prompter
from .request import Request
from .steering import Steering
from .stop_strings import stops_of

_HELD_AS_A_CALL = 32  # tokens: nothing else keeps the parser silent for so long


class Turn:
    """A reply in progress. The engine gives it tokens, and the caller takes its events."""

    def __init__(
        self,
        generation: Generation,
        *,
        prompt: Prompt,
        prompter: Prompter,
        parser: ReplyParser,
        new_parser: Callable[[], ReplyParser],
        steering: Steering,
        guard: LoopGuard | None,
        request: Request,
        tokenizer: Tokenizer,
    ) -> None:
        self.generation, generation.guide = generation, self
        self.prompt, self._prompter = prompt, prompter
        self._parser, self._steering, self._tokenizer = parser, steering, tokenizer
        self._new_parser, self._guard, self._request = new_parser, guard, request
        self._stops = stops_of(request)
        self._deltas: list[Delta | Score] = []
        self._deltas_before = token_array()
        """For each token, how many deltas there were before it."""
        self._sent: list[Delta | Score] = []
        self._repeats = RepeatedCalls()
        self.reply: Reply | None = None
        self.compile_grammar = steering.grammar
        """None if the reply is free. It can take seconds, so call it before the engine starts."""

    def choose(self) -> NextTokens:
        """Say which tokens may come next. The engine calls this before it samples."""
        return self._steering.choose()

    def biases(self) -> Mapping[int, float]:
        """Return what steers the next token away from a loop."""
        is_steered = self._guard and self._guard.loops and not self._parser.inside_character
        return self._guard.biases() if self._guard and is_steered else {}

    def accept(self, token: int) -> bool:
        """Parse a sampled token. Return False if a stop string, a call or a loop ends the reply."""
        self._deltas += self.generation.scores[-1:]
        self._parse(token, piece := self._tokenizer.piece(token))
        self._steering.accept(token)
        if self._stops.found is not None or self._parser.is_over:
            return False
        if self._guard and self._guard.accept(token, piece, is_thought=self._parser.thinking):
            loop = self._guard.check(self._place(), self._way_back)
            return loop is None or self._leave(loop)
        return True

    def take_events(self) -> list[Event | Score]:
        """Return the new events. Once the generation has ended, the last one is the Reply.

        If scores were asked for, each token's comes before its events.
        """
        generation = self.generation
        if generation.ending is Ending.CANCELLED:
            raise GlmtoolError("This reply was ended by a newer one, or by closing its Chat.")
        if generation.error:
            raise generation.error
        if not (self._request.streams or generation.ending):
            return []
        last = [self._finish(generation)] if generation.ending and not self.reply else []
        held = self._repeats.since if self._guard and not self.reply else None
        self._sent += (events := self._deltas[len(self._sent) : held])
        return [*events, *last]

    @property
    def usage(self) -> Usage:
        generation = self.generation
        return Usage(
            prompt_tokens=generation.prompt_tokens,
            cached_tokens=generation.cached_tokens,
            completion_tokens=generation.completion_tokens,
            reasoning_tokens=self._steering.budget.used,
            drafted_tokens=min(generation.drafted_tokens, generation.completion_tokens),
            tokens_per_second=generation.tokens_per_second,
            expert_miss_share=generation.expert_reads.miss_share,
            expert_bytes_read=generation.expert_reads.bytes,
        )

    @property
    def loops(self) -> tuple[Loop, ...]:
        return tuple(self._guard.loops) if self._guard else ()

    @property
    def recoveries(self) -> list[Recovery]:
        """The calls that were read although the model slipped."""
        return self._parser.recoveries

    @property
    def notes(self) -> list[str]:
        """Lines for the log: a history that loops, each loop, and each call read despite a slip."""
        in_history = self._guard and repeated_call(self.prompt.messages)
        return list(map(str, filter(None, [in_history, *self.loops, *self.recoveries])))

    def divergence(self) -> str | None:
        """Describe where the prompt first differed from the cache, if it did."""
        at = self.generation.diverged_at
        return None if at is None else self._prompter.describe_place(self.prompt, at)

    def _parse(self, token: int, piece: bytes) -> None:
        self._deltas_before.append(len(self._deltas))
        self._add(self._parser.feed(token, piece))

    def _place(self) -> Place:
        if self._parser.thinking:
            return "thought"
        last = self._deltas[-1] if self._deltas else None
        is_silent = self._deltas_before[-_HELD_AS_A_CALL:][0] == len(self._deltas)
        is_call = isinstance(last, CallArguments | ToolCall) or is_silent
        return "call" if is_call and self._request.tools else "answer"

    def _way_back(self, onset: int) -> int | None:
        deltas, before = self._deltas, self._deltas_before
        ends = [bisect(before, n) - 1 for n, d in enumerate(deltas) if isinstance(d, ToolCall)]
        if sum(end > onset for end in ends) > 1:  # steering inside a copy would invent a new call
            onset = min(ends, key=lambda end: abs(end - onset))
        if not self._request.streams:
            return onset
        # All that could have been sent counts, so that no clock decides.
        if held := self._repeats.since:
            # A call is whole only once a token follows it, and that token may go.
            return max(onset, bisect(before, held - 1) - isinstance(deltas[held - 1], ToolCall))
        has_open_call = bool(deltas) and isinstance(deltas[-1], CallArguments)
        return None if before[onset] < len(deltas) or has_open_call else onset

    def _leave(self, loop: Loop) -> bool:
        """Do what the guard has decided. False if the reply has to end."""
        if loop.action == "closed":
            self._steering.budget.exhaust()
        elif loop.action == "went_back":
            self._go_back(loop.token)
        return loop.action != "stopped"

    def _go_back(self, kept: int) -> None:
        """A parser cannot be rewound, so a new one reads the tokens that stay."""
        tokens = self.generation.tokens
        self._parser, self._stops = self._new_parser(), stops_of(self._request)
        self._deltas, self._deltas_before, self._repeats = [], token_array(), RepeatedCalls()
        for token in tokens[:kept]:
            self._parse(token, self._tokenizer.piece(token))
        self._steering.go_back(len(tokens) - kept, self._parser)
        self.generation.going_back_to = kept

    def _add(self, deltas: list[Delta]) -> None:
        for delta in deltas:
            if self._stops.found is not None:
                return
            if isinstance(delta, CallAbandoned):
                begun = next(d for d in reversed(self._deltas) if isinstance(d, CallStart))
                self._prompter.abandoned.add(begun.id)
            if not isinstance(delta, Content):
                self._append(delta)
            elif text := self._stops.feed(delta.text):
                self._append(Content(text))

    def _append(self, delta: Delta) -> None:
        """After going back, what was sent stands, so that calls keep their ids."""
        at = len(self._deltas)
        self._deltas.append(self._sent[at] if at < len(self._sent) else delta)
        self._repeats.see(at, delta)

    def _looping_calls(self) -> int | None:
        """Return the index of the first delta of a loop of calls that a cut reply ends in."""
        if not (self._guard and (since := self._repeats.since)):
            return None
        if not self._guard.has_stopped:
            self._guard.cut_short_after(
                [d for d in self._deltas[since:] if isinstance(d, ToolCall)]
            )
        return since if self._guard.has_stopped else None

    def _finish(self, generation: Generation) -> Reply:
        cut_short = generation.ending is not Ending.STOP_TOKEN and not self._parser.is_over
        is_unfinished = self._parser.thinking or self._parser.inside_character
        repeats = self._looping_calls() if cut_short and self._stops.found is None else None
        self._add(self._parser.finish(cut_short=cut_short))
        if text := self._stops.release():
            self._append(Content(text))
        self._deltas = self._deltas[:repeats]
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
            loops=self.loops,
        )
        # Ids with a stop string, dropped text or an open thought say more than the message.
        says_more = self._parser.is_over or repeats or (cut_short and is_unfinished)
        if self._stops.found is None and not says_more:
            self._prompter.remember(self.prompt, generation.tokens, self.reply)
        return self.reply

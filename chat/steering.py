"""Decide what a reply's next token may be: the budget first, and then the grammar."""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from ..engine import NextTokens
from ..engine.budget import Budget, Limit
from ..engine.grammar import Grammar
from ..engine.tokenizer import Tokenizer
from ..markup.formats.syntax import Format, split_at
from ..markup.grammar.reply import Constraint
from ..markup.messages.reading import Prefill
from ..markup.reply.parser import ReplyParser
from ..report import OptionError
from .request import Request


def thought_limit(
    request: Request, format: Format, tokenizer: Tokenizer, constraint: Constraint | None
) -> Limit | None:
    """Turn a request's thinking budget into tokens. None is for a format with no thoughts."""
    if channels := format.channels:
        may_answer = constraint is None or constraint.allows_answer
        header = (
            channels.header(channels.answer) if may_answer else (channels.channel, channels.aside)
        )
        again = (*channels.next_message, *header)
        # With tools, the model is first left to choose between a call and an answer.
        first = channels.next_message if request.tools and request.tool_choice != "none" else again
    elif format.thought:
        first = again = format.thought.closing
    else:
        return None
    wrap_up = request.thinking.wrap_up
    if any(marker in wrap_up for marker in format.markers):
        raise OptionError("The wrap-up message must be plain text, without the model's markers.")
    return Limit(
        tokens=request.thinking_budget,
        wrap_up=tokenizer.encode(f"\n{wrap_up}", continuing=True) if wrap_up else (),
        closing=encode_markup(first, format, tokenizer),
        closing_again=encode_markup(again, format, tokenizer),
    )


def prefilled_ids(prefill: Prefill | None, format: Format, tokenizer: Tokenizer) -> list[int]:
    """Return the part of the reply that the prompt holds, and that a grammar has to be told of."""
    if prefill is None:
        return []
    ids = [] if prefill.is_thought else tokenizer.encode(prefill.text, continuing=True)
    if channels := format.channels:
        header = channels.header(channels.thought if prefill.is_thought else channels.answer)
        return encode_markup(header, format, tokenizer) + ids
    return ids


class Steering:
    """Forces or masks a reply's next token, to enforce the thinking budget and the grammar."""

    def __init__(
        self,
        parser: ReplyParser,
        format: Format,
        tokenizer: Tokenizer,
        limit: Limit | None,
        grammar: Callable[[], Grammar] | None,
    ) -> None:
        """`grammar` compiles the grammar when it is first called, and then returns the same one."""
        self._parser, self._format, self._tokenizer = parser, format, tokenizer
        self.grammar = grammar
        self.budget = Budget(limit)
        self._was_sampled_in_thought = False

    def choose(self) -> NextTokens:
        """Return the token that must come next, or a mask of those that may, or None."""
        parser, budget = self._parser, self.budget
        forced = budget.next_forced()
        must_close = forced is None and parser.thinking and budget.is_spent
        if must_close and not parser.inside_character:
            budget.close(self._rest_of_closer())
            forced = budget.next_forced()
        self._was_sampled_in_thought = forced is None and parser.thinking
        if forced is not None:
            return forced
        allowed = self.grammar().allowed() if self.grammar else None
        if must_close:
            return self._narrow(allowed, self._tokenizer.continuations)
        if budget.has_closed and (opener := self._reopener()) is not None:
            return self._narrow(allowed, np.arange(self._tokenizer.size) != opener)
        return allowed

    def accept(self, token: int) -> None:
        """Record a token. The parser must have been given it first."""
        if self._was_sampled_in_thought and self._parser.thinking:
            self.budget.count()
        if self.grammar:
            self.grammar().accept(token)

    def go_back(self, count: int, parser: ReplyParser) -> None:
        """Take back the answer's last tokens. `parser` has read all but those."""
        self._parser = parser
        if self.grammar:
            self.grammar().take_back(count)

    def _rest_of_closer(self) -> list[int]:
        thought, held = self._format.thought, self._parser.held
        if not (thought and len(held) > 1 and thought.close.startswith(held)):
            return []
        closing = "".join(thought.closing)
        return self._tokenizer.encode(closing.partition(held)[2], continuing=True)

    def _reopener(self) -> int | None:
        """Return the token that would begin another thought, which the budget forbids."""
        thought, tokenizer = self._format.thought, self._tokenizer
        if thought is None or self._parser.answering:
            return None
        first, *rest = encode_markup([thought.open], self._format, tokenizer)
        is_shared = rest and first in tokenizer.vocab.added.values()  # other markup begins with it
        return None if is_shared else first

    @staticmethod
    def _narrow(allowed: np.ndarray | None, wanted: np.ndarray) -> np.ndarray | None:
        narrowed = wanted if allowed is None else allowed & wanted
        return narrowed if narrowed.any() else allowed


def encode_markup(pieces: Sequence[str], format: Format, tokenizer: Tokenizer) -> list[int]:
    """Encode markup, with its markers as tokens where the vocabulary has them."""
    added = tokenizer.vocab.added
    tokens, ids = [marker for marker in format.markers if marker in added], []
    parts = (part for piece in pieces for part in split_at(piece, tokens))
    for is_token, run in groupby(parts, tokens.__contains__):
        if is_token:
            ids += [added[marker] for marker in run]
        else:
            ids += tokenizer.encode("".join(run), continuing=True)
    return ids

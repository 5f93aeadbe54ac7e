"""Constrain a reply to a grammar, with llguidance."""

from collections.abc import Collection, Sequence

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from ..markup.grammar.builder import PARSER_LIMITS, short_cause
from ..report import GlmtoolError, UnsupportedError

_NOT_TEXT = b"\xff"  # llguidance's prefix for a token that no text matches


class GrammarError(GlmtoolError):
    """A schema cannot be compiled, or a reply cannot be constrained to it."""

    code = "bad-schema"


class Grammar:
    """Tracks one reply's position in a grammar, and says which tokens may come next."""

    def __init__(self, matcher: LLMatcher, stop_ids: list[int], size: int) -> None:
        self._matcher, self._stop_ids, self._size = matcher, np.array(stop_ids), size

    def allowed(self) -> np.ndarray:
        """Return a mask of the tokens that may come next."""
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        mask = np.unpackbits(bits, count=self._size, bitorder="little").view(bool)
        self._check()
        mask[self._stop_ids] = self._matcher.is_accepting()
        return mask

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def take_back(self, count: int) -> None:
        """Forget the last tokens that were accepted."""
        self._matcher.rollback(count)
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            cause = short_cause(self._matcher.get_error())
            raise GrammarError(f"The reply cannot be made to fit its schema: {cause}.")


class GrammarCompiler:
    """Compiles grammars for one vocabulary. Building it takes up to a second, so it is shared."""

    def __init__(
        self, pieces: Sequence[bytes], markers: Collection[int], stop_ids: Collection[int]
    ) -> None:
        self._stop_ids = sorted(stop_ids)
        if not self._stop_ids:
            raise UnsupportedError(
                "The model has no stop token, so a schema could never end its reply."
            )
        special = sorted({*markers, *stop_ids})
        tokens = list(pieces)
        for token in special:
            tokens[token] = _NOT_TEXT + tokens[token]
        wrapper = TokenizerWrapper(_Vocabulary(tokens, special, self._stop_ids[0]))
        self._tokenizer = LLTokenizer(wrapper, eos_token=self._stop_ids)

    def start(self, grammar: str, written: Sequence[int] = ()) -> Grammar:
        """Compile a grammar for one reply.

        `grammar` comes from `build_grammar`, and `written` is how the reply has begun.

        Several threads may call this at once.
        """
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0, limits=PARSER_LIMITS)
        if matcher.is_error():
            raise GrammarError(f"A schema is not supported: {short_cause(matcher.get_error())}.")
        if matcher.try_consume_tokens(list(written)) < len(written):
            raise GrammarError(
                "The message to continue does not fit the schema or the tool_choice."
            )
        started = Grammar(matcher, self._stop_ids, self._tokenizer.vocab_size)
        started.allowed()  # a schema that nothing fits fails here, before the reply has begun
        return started


class _Vocabulary:
    """A vocabulary in the shape that llguidance's TokenizerWrapper expects."""

    def __init__(self, tokens: list[bytes], special: list[int], eos: int) -> None:
        self.tokens, self.special_token_ids = tokens, special
        self.eos_token_id, self.bos_token_id = eos, None
        self._bytes = {piece[0]: token for token, piece in enumerate(tokens) if len(piece) == 1}

    def __call__(self, text: bytes) -> list[int]:
        """Our grammars never force text, so llguidance needs no particular split of it."""
        return [self._bytes[byte] for byte in text if byte in self._bytes]

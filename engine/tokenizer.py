"""Text to ids and ids to bytes, by the GGUF's own vocabulary."""

import re
import threading
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property, lru_cache

import numpy as np
from cachetools import LRUCache

from ..markup.history.prompt import protected_spellings
from ..markup.history.splice import PromptPart
from ..markup.templates.guard import Guard, Segment
from ..native.model import Model
from ..report import OptionError
from ..vocab import Vocab
from .room import require_room
from .tokens import Tokens, token_array

MAX_REMEMBERED_BYTES = 32 << 20
# llama.cpp's splitter for gpt-oss and Nemotron recurses on each character of a word, or of a run
# of spaces or signs, and overflows the stack. No token is this long, so a cut costs little.
_LONGEST_RUN = 4096
_UNSURE_AT_A_CUT = 64
_RUNS = (r"[^\s\d\x00-\x40\x5b-\x60\x7b-\x7f]+", r"[\W_]+")


class Tokenizer:
    """Encodes prompts with llama.cpp, so that text never turns into a markup token."""

    def __init__(
        self, model: Model, vocab: Vocab, markup: Mapping[str, int], *, parse_special: bool
    ) -> None:
        """`markup` holds the tokens that `encode` must never return."""
        self._model, self.vocab = model, vocab
        self._markup, self._parse_special = markup, parse_special
        self.piece = lru_cache(2 * model.vocab_size)(model.piece)
        # llama.cpp matches user-defined tokens even in plain text. Each is cut before its end.
        matched = [text for text, token in markup.items() if token in model.tokenize(text)]
        cuts = (f"{re.escape(text[:-1])}(?={re.escape(text[-1])})" for text in matched if text[1:])
        self._markup_cuts = re.compile("|".join(cuts) or "(?!)")
        self._line_break = model.tokenize("\n")
        self._adds_space = b"".join(map(self.piece, self._line_break)) != b"\n"
        self._lock = threading.Lock()
        self._remembered: LRUCache[str, tuple[Tokens, int]] = LRUCache(
            MAX_REMEMBERED_BYTES, lambda entry: entry[1]
        )

    def encode(self, text: str, *, continuing: bool = False) -> list[int]:
        """Encode plain text.

        With `continuing`, SentencePiece does not add its usual space before the text.
        """
        if self.vocab.nfc:
            text = unicodedata.normalize("NFC", text)
        ids, start = [], 0
        for end in sorted({*self._cuts(text), len(text)}):
            if self._adds_space and (continuing or start):
                ids += self._model.tokenize("\n" + text[start:end])[len(self._line_break) :]
            else:
                ids += self._model.tokenize(text[start:end])
            start = end
        return ids

    def encode_prompt(self, parts: Iterable[PromptPart], context_size: int) -> Tokens:
        """Encode a prompt. Each text's ids are cached, since a history returns every turn."""
        ids = token_array()
        for part in parts:
            if len(ids) > 2 * context_size:
                require_room(len(ids), context_size, at_least=True)
            if isinstance(part, int):
                ids.append(part)
            else:
                ids.extend(self._recall(part, context_size) if isinstance(part, str) else part.ids)
        require_room(len(ids), context_size)
        return ids

    def encode_part(self, text: str, count: int, *, at_end: bool = False) -> list[int]:
        """Encode the start or the end of a text: all of it, or else more than `count` tokens."""
        size = 1 << 16
        while True:
            # The cut moves only in large steps as a text grows, so its tokens seldom change.
            cut = max(len(text) // size - 1, 0) * size if at_end else size
            ids = self.encode(part := text[cut:] if at_end else text[:cut])
            if len(ids) > count + _UNSURE_AT_A_CUT or len(part) == len(text):
                return ids
            size *= 4

    def raw_segments(self, text: str, parse_special: bool | None = None) -> list[Segment]:
        """Split a text that is used without a template into segments."""
        if not (self._parse_special if parse_special is None else parse_special):
            return [text]
        guard = Guard(self._markup, protected_spellings(self._markup, parse_special=True), text)
        return guard.segments(guard.protect(text))

    def require_known(self, ids: Collection[int]) -> None:
        """Refuse an id that is not in the vocabulary."""
        if ids and not 0 <= min(ids) <= max(ids) < self.size:
            raise OptionError(f"A token's id must be between 0 and {self.size - 1:,}.")

    def spell(self, ids: Iterable[int]) -> str:
        """Decode ids into text, with the spellings of control tokens."""
        return b"".join(map(self.piece, ids)).decode(errors="replace")

    @property
    def size(self) -> int:
        return self._model.vocab_size

    @property
    def text_prefix(self) -> list[int]:
        """The tokens that go before a text that is used without a template."""
        bos = self._model.added_bos
        return self.vocab.glm_prefix or ([] if bos is None else [bos])

    @cached_property
    def pieces(self) -> list[bytes]:
        return [self._model.piece(token) for token in range(self.size)]

    @cached_property
    def continuations(self) -> np.ndarray:
        """A mask of the tokens that can only finish a character."""
        inside = bytes(range(0x80, 0xC0))
        return np.array([bool(piece) and not piece.strip(inside) for piece in self.pieces])

    def _recall(self, text: str, context_size: int) -> Tokens:
        with self._lock:
            if entry := self._remembered.get(text):
                return entry[0]
        sample = max(8 * context_size, 1 << 16)
        while sample < len(text):  # so that a huge text is refused after its beginning
            require_room(len(self.encode(text[:sample])) or 1, context_size, at_least=True)
            sample *= 4
        ids = token_array(self.encode(text))
        if (size := 256 + 2 * len(text) + 4 * len(ids)) <= MAX_REMEMBERED_BYTES:
            with self._lock:
                self._remembered[text] = ids, size
        return ids

    def _cuts(self, text: str) -> Iterable[int]:
        yield from (cut.end() for cut in self._markup_cuts.finditer(text))
        for pattern in _RUNS if len(text) > _LONGEST_RUN else ():
            for run in re.finditer(pattern, text):
                yield from range(run.start() + _LONGEST_RUN, run.end(), _LONGEST_RUN)

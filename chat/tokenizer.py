"""Text to ids and ids to bytes, by the GGUF's own vocabulary."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import cache, cached_property

import numpy as np

from ..markup.guard import Segment
from ..native.model import Model
from ..vocab import Vocab


class Tokenizer:
    def __init__(self, model: Model, vocab: Vocab, markup: Collection[str]) -> None:
        """No text ever becomes one of the tokens in `markup`."""
        self._model, self.vocab = model, vocab
        self.piece = cache(model.piece)
        # llama.cpp matches user-defined tokens even in plain text. Each is cut before its end.
        matched = [text for text in markup if vocab.added[text] in model.tokenize(text)]
        cuts = (f"{re.escape(text[:-1])}(?={re.escape(text[-1])})" for text in matched if text[1:])
        self._cuts = re.compile("|".join(cuts) or "(?!)")
        self._line_break = model.tokenize("\n")
        self._adds_space = b"".join(map(self.piece, self._line_break)) != b"\n"

    def encode(self, text: str, *, continuing: bool = False) -> list[int]:
        """`continuing` text gets none of the space that SentencePiece puts before a new one."""
        if self.vocab.nfc:
            text = unicodedata.normalize("NFC", text)
        ids, start = [], 0
        for end in [*(cut.end() for cut in self._cuts.finditer(text)), len(text)]:
            if self._adds_space and (continuing or start):
                ids += self._model.tokenize("\n" + text[start:end])[len(self._line_break) :]
            else:
                ids += self._model.tokenize(text[start:end])
            start = end
        return ids

    def encode_segments(
        self, segments: Iterable[Segment], *, continuing: bool = False
    ) -> list[int]:
        ids = []
        for part in segments:
            ids += [part] if isinstance(part, int) else self.encode(part, continuing=continuing)
        return ids

    def spell(self, ids: Iterable[int]) -> str:
        return b"".join(map(self.piece, ids)).decode(errors="replace")

    @property
    def size(self) -> int:
        return self._model.vocab_size

    @property
    def text_prefix(self) -> list[int]:
        """What goes before a text that has no template."""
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

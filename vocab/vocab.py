"""A vocabulary as llama.cpp sees it, and its GGUF keys."""

from collections.abc import Container
from dataclasses import dataclass, field
from functools import cached_property

from gguf import GGUFValueType, Keys, TokenType

from ..storage.gguf.header import Metadata, Typed, int32s, strings
from ..storage.gguf.reader import Header

BYTE_LEVEL = "gpt2"
SENTENCEPIECE = "llama"

ROLE_KEYS = {
    "bos_token": Keys.Tokenizer.BOS_ID,
    "eos_token": Keys.Tokenizer.EOS_ID,
    "unk_token": Keys.Tokenizer.UNK_ID,
    "pad_token": Keys.Tokenizer.PAD_ID,
}
_NFC_KEY = "tokenizer.ggml.normalizer.nfc"
_GLM_PREFIXES = (("[gMASK]", "<sop>"), ("[gMASK]", "sop"))


@dataclass(frozen=True, kw_only=True)
class Vocab:
    """A GGUF's vocabulary: its tokens by id, their types, and how text is split into them."""

    model: str
    pre_tokenizer: str = "default"
    tokens: list[str]
    types: list[int]
    scores: list[float] = field(default_factory=list)
    merges: list[str] = field(default_factory=list)
    roles: dict[str, int] = field(default_factory=dict)
    """The ids of bos_token, eos_token and so on, under the names that templates use."""
    add_bos: bool = False
    add_eos: bool = False
    add_space_prefix: bool = False
    nfc: bool = False
    """True if text is normalised to NFC first. llama.cpp has the key, but ignores it for BPE."""

    @cached_property
    def control(self) -> dict[str, int]:
        """The tokens that only a template may write."""
        return self._of_type(TokenType.CONTROL)

    @cached_property
    def added(self) -> dict[str, int]:
        """The tokens that are matched whole, before the text is split."""
        return self._of_type(TokenType.USER_DEFINED) | self.control

    @property
    def role_spellings(self) -> dict[str, str]:
        return {role: self.tokens[token] for role, token in self.roles.items()}

    @property
    def glm_prefix(self) -> list[int]:
        """What a GLM tokenizer puts before any text. GGUF has no key for it."""
        for prefix in _GLM_PREFIXES:
            if all(name in self.added for name in prefix):
                return [self.added[name] for name in prefix]
        return []

    def begins_with_glm_prefix(self, text: str) -> bool:
        return bool(self.glm_prefix) and text.lstrip().startswith(self.tokens[self.glm_prefix[0]])

    def label(self, token: int) -> str:
        """Name a token by its id and its spelling, for a message."""
        return f"{token} ({self.tokens[token]})"

    def metadata(self) -> Metadata:
        keys = Keys.Tokenizer
        metadata: Metadata = {
            keys.MODEL: self.model,
            keys.PRE: self.pre_tokenizer,
            keys.LIST: strings(self.tokens),
            keys.TOKEN_TYPE: int32s(self.types),
        }
        if self.model == SENTENCEPIECE:
            metadata[keys.SCORES] = Typed(GGUFValueType.FLOAT32, self.scores)
            metadata[keys.ADD_PREFIX] = self.add_space_prefix
        else:
            metadata[keys.MERGES] = strings(self.merges)
        if self.nfc:
            metadata[_NFC_KEY] = True
        metadata.update({ROLE_KEYS[role]: token for role, token in self.roles.items()})
        return {**metadata, keys.ADD_BOS: self.add_bos, keys.ADD_EOS: self.add_eos}

    @staticmethod
    def from_header(header: Header) -> "Vocab":
        """A GGUF's tokens and their roles. Splitting text is left to llama.cpp."""
        keys = Keys.Tokenizer
        tokens = header.get_list(keys.LIST, str)
        roles = {role: header.get(key, int) for role, key in ROLE_KEYS.items()}
        return Vocab(
            model=header.get(keys.MODEL, str) or "",
            tokens=tokens,
            types=header.get_list(keys.TOKEN_TYPE, int)[: len(tokens)],
            roles={r: t for r, t in roles.items() if t is not None and 0 <= t < len(tokens)},
            nfc=bool(header.get(_NFC_KEY, bool)),
        )

    def _of_type(self, wanted: int) -> dict[str, int]:
        return {
            self.tokens[t]: t for t in self._unusual if self.types[t] == wanted and self.tokens[t]
        }

    @cached_property
    def _unusual(self) -> list[int]:
        normal = int(TokenType.NORMAL)  # an enum is slow to look up 150,000 times
        return [token for token, kind in enumerate(self.types) if kind != normal]


def filler(token: int, taken: Container[str]) -> str:
    """A spelling for a row of the embedding that no token uses."""
    name = f"[PAD{token}]"
    while name in taken:
        name += "_"
    return name

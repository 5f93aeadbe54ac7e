"""A GGUF's header read as a model: its sizes, its vocabulary and its template."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from gguf import Keys

from ..eog import StopToken, stop_metadata, stored_stop_ids
from ..markup.template import Template
from ..report import Reporter
from ..storage.header import Value, as_typed, layer_of
from ..storage.reader import Header
from ..storage.shards import Gguf
from ..vocab import Vocab

Changes = Mapping[str, Value | None]
"""New values for keys. None removes one."""

EMBEDDING = "token_embd.weight"
# Converters save each of these groups as one tensor or as several.
_FUSED_OR_NOT = re.compile(
    r"\b(?:(?P<qkv>attn_(q|k|v|qkv))|(?P<kv>attn_(k|v|kv)_b)|(?P<up>ffn_(gate|up|gate_up)_exps))\b"
)
_GLM_MARKERS = {"<|user|>", "<|assistant|>", "<|observation|>"}
_GLM_ARCHITECTURES = ("chatglm", "glm4", "glm4moe", "deepseek2", "glm-dsa", "glm5-next")
_NO_MODELS = ("clip", "controlvector")


def lost_tensors(wanted: Iterable[str], present: Iterable[str], layers: int) -> list[str]:
    """Of the first `layers`, since those for multi-token prediction may be left out."""

    def unfused(name: str) -> str:
        return _FUSED_OR_NOT.sub(lambda part: f"<{part.lastgroup}>", name)

    found = set(map(unfused, present))
    return [n for n in wanted if unfused(n) not in found and (layer_of(n) or 0) < layers]


class View:
    """Its metadata can be changed in memory. Its tensors stay those of the files."""

    def __init__(self, files: Gguf) -> None:
        self.files = files
        self.header = files.header

    @property
    def architecture(self) -> str:
        return self.header.get(Keys.General.ARCHITECTURE, str) or ""

    @property
    def is_model(self) -> bool:
        """And not an adapter, an importance matrix or a vision projector."""
        kind = self.header.get(Keys.General.TYPE, str) or "model"
        return self.files.has_metadata and kind == "model" and self.architecture not in _NO_MODELS

    @cached_property
    def has_glm_vocabulary(self) -> bool:
        return all(marker in self.vocab.tokens for marker in _GLM_MARKERS)

    @property
    def is_glm(self) -> bool:
        """Other models borrow these architectures, with settings of their own."""
        return self.architecture in _GLM_ARCHITECTURES and self.has_glm_vocabulary

    @cached_property
    def vocab(self) -> Vocab:
        return Vocab.from_header(self.header)

    @cached_property
    def template(self) -> Template | None:
        return self.template_of(self.header.get(Keys.Tokenizer.CHAT_TEMPLATE, str))

    def template_of(self, source: str | None) -> Template | None:
        if not source:
            return None
        return Template(source, "the file", self.vocab.control, self.vocab.role_spellings)

    @property
    def templates(self) -> dict[str, str]:
        """By key: the default one, and the named ones."""
        prefix = Keys.Tokenizer.CHAT_TEMPLATE
        keys = (key for key in self.header.metadata if key.startswith(prefix))
        return {key: text for key in keys if (text := self.header.get(key, str)) is not None}

    @cached_property
    def layers(self) -> set[int]:
        """Those that have a tensor."""
        return {layer for layer in map(layer_of, self.files.tensors) if layer is not None}

    @property
    def rows(self) -> int:
        """Of the embedding, or else as many as there are tokens."""
        embedding = self.files.tensors.get(EMBEDDING)
        shape = embedding.info.shape if embedding else ()
        return shape[0] if len(shape) == 2 else len(self.vocab.tokens)

    def key(self, pattern: str) -> str:
        return pattern.replace("{arch}", self.architecture)

    def value(self, pattern: str) -> Any:
        entry = self.header.metadata.get(self.key(pattern))
        return entry.value if entry else None

    @property
    def first_merge(self) -> str | None:
        merges = self.header.metadata.get(Keys.Tokenizer.MERGES)
        return merges.first if merges and isinstance(merges.first, str) else None

    def integer(self, pattern: str) -> int | None:
        return self.header.get(self.key(pattern), int)

    @property
    def head_size(self) -> int:
        width, heads = (
            self.integer(Keys.LLM.EMBEDDING_LENGTH),
            self.integer(Keys.Attention.HEAD_COUNT),
        )
        return self.integer(Keys.Attention.KEY_LENGTH) or (width or 0) // (heads or 1)

    def changed(self, changes: Changes) -> Header:
        merged = {**self.header.metadata, **changes}
        metadata = {key: as_typed(value) for key, value in merged.items() if value is not None}
        return replace(self.header, metadata=metadata)

    def apply(self, changes: Changes) -> None:
        self.header = self.changed(changes)
        if any(key.startswith("tokenizer.") for key in changes):
            for derived in ("vocab", "template", "has_glm_vocabulary"):
                self.__dict__.pop(derived, None)

    @property
    def stored_stops(self) -> list[int]:
        """Those that the vocabulary has."""
        return [t for t in stored_stop_ids(self.header) if 0 <= t < len(self.vocab.tokens)]

    def template_changes(self, templates: Changes) -> Changes:
        """They replace all of its own, or llama.cpp would prefer a stale one for tools."""
        return {**dict.fromkeys([*self.templates, Keys.Tokenizer.CHAT_TEMPLATES]), **templates}

    def stop_changes(self, ids: Sequence[int], reporter: Reporter) -> Changes:
        """Make these the stored stop tokens, placed as `convert` places them."""
        stops = [StopToken(token, self.vocab.tokens[token], ()) for token in dict.fromkeys(ids)]
        emptied = dict.fromkeys((Keys.Tokenizer.EOT_ID, Keys.Tokenizer.EOM_ID))
        return {**emptied, **stop_metadata(stops, self.templates.values(), reporter)}

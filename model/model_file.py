"""A GGUF opened as a model: its shards, sizes, vocabulary and template."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gguf import Keys

from ..eog.glm import is_glm_vocabulary
from ..markup.templates.template import Template
from ..native.overlay import Overlay
from ..report import NotFoundError, Reporter, UnsupportedError
from ..storage.disk.input import LocalFile
from ..storage.files import File
from ..storage.gguf.header import Typed, Value, as_typed, encode_header, layer_of
from ..storage.gguf.names import LAYOUT_KEYS, SPLIT_NO
from ..storage.gguf.reader import Header, damaged
from ..storage.gguf.types import unknown_types
from ..storage.tensor import LazyTensor
from ..vocab import Vocab
from .shards import Shard, StoredTensor, find_shards, lazy_tensor
from .spellings import Spelling, find_spelling

Changes = Mapping[str, Value | None]
"""New values for keys. None removes one."""

EMBEDDING = "token_embd.weight"
TOOL_TEMPLATE = Keys.Tokenizer.CHAT_TEMPLATE_N.format(name="tool_use")
_NO_MODELS = ("clip", "controlvector")
_REPAIR = "`glmtool repair` rewrites it for llama.cpp."


class ModelFile:
    """A GGUF as one model, whether it is split or not, and here or on the Hub.

    Opening it reads only headers. `apply` changes its metadata in memory, and never the files.
    """

    def __init__(self, shards: list[Shard], gap: str | None) -> None:
        self.shards, self.gap = shards, gap
        """Why its list of tensors may be incomplete, such as a shard that is missing."""
        self.header = shards[0].header
        self.spelling: Spelling | None = None
        """The one that its file has, if `header` was changed from that to llama.cpp's."""

    def __str__(self) -> str:
        return str(self.shards[0].file)

    @property
    def path(self) -> Path:
        """The path of the first shard, which is the one that llama.cpp is given."""
        return self.shards[0].local.path

    @property
    def local_files(self) -> list[LocalFile]:
        return [shard.local for shard in self.shards]

    @property
    def is_local(self) -> bool:
        return isinstance(self.shards[0].file, LocalFile)

    @property
    def has_metadata(self) -> bool:
        """False if the first shard, which holds the metadata, is missing."""
        return not (self.gap and self.header.get(SPLIT_NO, int))

    @property
    def metadata(self) -> dict[str, Typed]:
        """The keys that describe the model, without those that describe its files' layout."""
        return {key: v for key, v in self.header.metadata.items() if key not in LAYOUT_KEYS}

    @property
    def fingerprint(self) -> str:
        """A text that changes when the files do."""
        return repr([shard.header.stamp for shard in self.shards])

    @cached_property
    def tensors(self) -> dict[str, StoredTensor]:
        return {i.name: StoredTensor(s, i) for s in self.shards for i in s.header.tensors}

    def lazy_tensors(self) -> dict[str, LazyTensor]:
        return {name: lazy_tensor(stored) for name, stored in self.tensors.items()}

    def require_whole(self) -> None:
        """Refuse a model that lacks a shard, is damaged, or has two tensors of one name."""
        for file, header in self.shards:
            if reason := header.damage:
                raise damaged(file, reason)
        if self.gap:
            raise NotFoundError(f"{self} is part of a split model, and {self.gap}.")
        if len(self.tensors) < sum(len(shard.header.tensors) for shard in self.shards):
            raise damaged(self, "two of its tensors have the same name")

    def require_loadable(self) -> None:
        """Refuse a model that is not whole, or whose tensors are for another program."""
        self.require_whole()
        if error := unknown_types(self, [tensor.info.type for tensor in self.tensors.values()]):
            raise error
        if (found := find_spelling(self.header, self.tensors)) and found.obstacle:
            raise UnsupportedError(
                f"{self} is {found.name}, which llama.cpp cannot run: {found.obstacle}.",
                "Take another GGUF of this model, or convert its checkpoint.",
            )

    def respelled(self) -> "ModelFile":
        """Return the model with its keys as llama.cpp reads them. Its files do not change."""
        found = find_spelling(self.header, self.tensors)
        if found is None or found.obstacle:
            return self
        model = self.with_changes(found.changes(self.header))
        model.spelling = found
        return model

    def announce_spelling(self, reporter: Reporter) -> None:
        """Say that the file's keys are read under other names, if they are."""
        if self.spelling:
            reporter.notice(f"{self} is {self.spelling.name}. It is used as it is. {_REPAIR}")

    @property
    def overlay(self) -> Overlay | None:
        """What llama.cpp needs, besides the path, to load a file that was respelled."""
        if not self.spelling:
            return None
        header = (
            self._header_of_own_size() if self.is_projector else encode_header(self.metadata, [])
        )
        return Overlay(header, [file.path for file in self.local_files])

    def _header_of_own_size(self) -> bytes:
        """Encode a projector's keys so that its tensors stay where they are."""
        header, needed = self.header, ("clip.", Keys.General.ALIGNMENT)
        keys = {key: value for key, value in header.metadata.items() if key.startswith(needed)}

        def padded(size: int) -> bytes:
            return encode_header({**keys, "_": " " * size}, header.tensors, header.alignment)

        if (room := header.data_start - len(padded(0))) < 0:
            raise UnsupportedError(f"The header of {self} has no room for its keys.", _REPAIR)
        return padded(room)

    @property
    def architecture(self) -> str:
        return self.header.get(Keys.General.ARCHITECTURE, str) or ""

    @property
    def is_model(self) -> bool:
        """False for an adapter, an importance matrix or a vision projector."""
        kind = self.header.get(Keys.General.TYPE, str) or "model"
        return self.has_metadata and kind == "model" and self.architecture not in _NO_MODELS

    @property
    def is_projector(self) -> bool:
        return self.architecture == "clip"

    @cached_property
    def has_glm_vocabulary(self) -> bool:
        return is_glm_vocabulary(self.vocab)

    @cached_property
    def vocab(self) -> Vocab:
        return Vocab.from_header(self.header)

    @cached_property
    def template(self) -> Template | None:
        for_tools = self.header.get(TOOL_TEMPLATE, str) or None
        default = self.template_of(self.header.get(Keys.Tokenizer.CHAT_TEMPLATE, str))
        return default and replace(default, tool_source=for_tools)

    def template_of(self, source: str | None) -> Template | None:
        """Return this Jinja as a template that writes the model's own tokens."""
        if not source:
            return None
        return Template(source, "the file", self.vocab.control, self.vocab.role_spellings)

    @property
    def templates(self) -> dict[str, str]:
        """The default template and the named ones, by key."""
        prefix = Keys.Tokenizer.CHAT_TEMPLATE
        keys = (key for key in self.header.metadata if key.startswith(prefix))
        return {key: text for key in keys if (text := self.header.get(key, str)) is not None}

    @cached_property
    def layers(self) -> set[int]:
        """The numbers of the layers that have a tensor."""
        return {layer for layer in map(layer_of, self.tensors) if layer is not None}

    @property
    def trunk_layers(self) -> int:
        """The number of layers that it declares, without those for multi-token prediction."""
        blocks, mtp = map(self.integer, (Keys.LLM.BLOCK_COUNT, Keys.LLM.NEXTN_PREDICT_LAYERS))
        return (blocks or 0) - (mtp or 0)

    @property
    def is_mtp_alone(self) -> bool:
        """True if its only layers are for multi-token prediction, to draft for another file."""
        has_mtp = f"blk.{self.trunk_layers}.nextn.eh_proj.weight" in self.tensors
        return has_mtp and not self.gap and min(self.layers, default=0) == self.trunk_layers > 0

    @property
    def rows(self) -> int:
        """The number of the embedding's rows, or of tokens if there is no embedding."""
        embedding = self.tensors.get(EMBEDDING)
        shape = embedding.info.shape if embedding else ()
        return shape[0] if len(shape) == 2 else len(self.vocab.tokens)

    def key(self, pattern: str) -> str:
        """Return a key with the model's architecture in the place of `{arch}`."""
        return pattern.replace("{arch}", self.architecture)

    def value(self, pattern: str) -> Any:
        """Return a key's value, or None. The key may hold `{arch}`."""
        entry = self.header.metadata.get(self.key(pattern))
        return entry.value if entry else None

    @property
    def first_merge(self) -> str | None:
        merges = self.header.metadata.get(Keys.Tokenizer.MERGES)
        return merges.first if merges and isinstance(merges.first, str) else None

    def integer(self, pattern: str) -> int | None:
        """Return a key's value if it is a whole number, or else None."""
        return self.header.get(self.key(pattern), int)

    @property
    def head_size(self) -> int:
        width = self.integer(Keys.LLM.EMBEDDING_LENGTH) or 0
        heads = self.integer(Keys.Attention.HEAD_COUNT) or 1
        return self.integer(Keys.Attention.KEY_LENGTH) or width // heads

    def changed(self, changes: Changes) -> Header:
        """Return the header as these changes would leave it."""
        merged = {**self.header.metadata, **changes}
        metadata = {key: as_typed(value) for key, value in merged.items() if value is not None}
        return replace(self.header, metadata=metadata)

    def with_changes(self, changes: Changes) -> "ModelFile":
        """Return the model as these changes would leave it."""
        first, *others = self.shards
        return ModelFile([first._replace(header=self.changed(changes)), *others], self.gap)

    def apply(self, changes: Changes) -> None:
        """Change the metadata in memory."""
        self.header = self.changed(changes)
        if any(key.startswith("tokenizer.") for key in changes):
            for derived in ("vocab", "template", "has_glm_vocabulary"):
                self.__dict__.pop(derived, None)

    def template_changes(self, templates: Changes) -> Changes:
        """Return the changes that replace every template. A stale one would be used for tools."""
        return {**dict.fromkeys([*self.templates, Keys.Tokenizer.CHAT_TEMPLATES]), **templates}


def open_as_stored(file: File) -> ModelFile:
    """Open a model from any of its shards, even if some are missing or cut short."""
    return ModelFile(*find_shards(file))


def open_model(file: File) -> ModelFile:
    """Do as `open_as_stored` does, and give the keys the names that llama.cpp reads."""
    return open_as_stored(file).respelled()


def open_whole_model(path: str | Path) -> ModelFile:
    """Open a model on this machine, and refuse it unless llama.cpp can read all its tensors."""
    model = open_model(LocalFile(Path(path).expanduser()))
    model.require_loadable()
    return model

"""The verb `inspect`."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from gguf import Keys, LlamaFileType

from ..eog import llama_cpp_stops
from ..eog.review import explain_stops
from ..library.resolve import find_gguf
from ..markup.derive import choose_format
from ..markup.formats.spelling import examples
from ..model.model_file import ModelFile, open_as_stored
from ..model.projector import misfit, projector_kind, projectors_of
from ..native.tensor_types import llama_file_type_name
from ..report import GlmtoolError, NotFoundError, Reporter, excerpt
from ..storage.files import File
from ..storage.gguf.header import Typed
from ..storage.gguf.types import type_name
from .values import plain


@dataclass(frozen=True)
class StopSummary:
    """A stop token, where it comes from, and whether unmodified llama.cpp stops on it."""

    id: int
    text: str
    sources: tuple[str, ...]
    llama_cpp_stops: bool


@dataclass(frozen=True)
class TensorSummary:
    """A tensor's name, shape, type and size in bytes."""

    name: str
    shape: tuple[int, ...]
    type: str
    size: int


@dataclass(frozen=True)
class ReplyMarkup:
    """Examples of a reply in the format that chat would use. Each is None if it has no markup."""

    thought: str | None
    call: str | None
    is_generic: bool
    """True if the syntax of calls is glmtool's own, which the prompt then describes."""


@dataclass(frozen=True)
class ProjectorSummary:
    """A vision projector's design, its tower's sizes, and the width of the model that it is for."""

    kind: str | None
    layers: int | None
    width: int | None
    patch_size: int | None
    model_width: int | None


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """What `inspect` reads from a GGUF's header."""

    files: tuple[str, ...]
    name: str | None
    architecture: str | None
    size: int
    parameters: int
    bits_per_weight: float | None
    file_type: str | None
    tensor_types: dict[str, int]
    """The number of tensors of each type."""
    context: int | None
    vocabulary_size: int
    tokenizer: str | None
    pre_tokenizer: str | None
    reply_format: str | None
    reply_markup: ReplyMarkup | None = None
    is_mtp_alone: bool = False
    """True if it is only an MTP layer, which drafts for another GGUF."""
    projector: ProjectorSummary | None = None
    """Set if this file is a projector."""
    projector_file: str | None = None
    """The projector beside this model that chat would use."""
    stop_tokens: tuple[StopSummary, ...]
    template: str | None
    tensors: tuple[TensorSummary, ...]
    """The command gives these only with --tensors."""
    metadata: Mapping[str, Any]
    """The command gives this only with --metadata. With --get, it gives only `key` and `value`."""


class _PlainValues(Mapping[str, Any]):
    """Metadata as plain values, converted on demand because a vocabulary's scores are slow."""

    def __init__(self, metadata: Mapping[str, Typed]) -> None:
        self._metadata = metadata

    def __getitem__(self, key: str) -> Any:
        return plain(self._metadata[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._metadata)

    def __len__(self) -> int:
        return len(self._metadata)


def inspect(
    file: str | Path, *, revision: str | None = None, reporter: Reporter | None = None
) -> Inspection:
    """Describe a GGUF, local or on the Hub, from its header alone."""
    reporter = reporter or Reporter()
    model = open_described(file, revision, reporter)
    header = model.header
    tensors = tuple(
        TensorSummary(name, stored.info.shape, type_name(stored.info.type), stored.size)
        for name, stored in model.tensors.items()
    )
    parameters = sum(math.prod(tensor.shape) for tensor in tensors)
    template = header.get(Keys.Tokenizer.CHAT_TEMPLATE, str)
    upstream = llama_cpp_stops(header)
    stops = tuple(
        StopSummary(stop.id, stop.text, stop.reasons, stop.id in upstream)
        for stop in explain_stops(header, model.vocab, model.template, reporter)
    )
    format = choose_format(model.template, model.vocab.added, [s.text for s in stops]).format
    own = projectors_of(model) if model.is_local and model.is_model else []
    return Inspection(
        files=tuple(str(shard.file) for shard in model.shards),
        name=header.get(Keys.General.NAME, str),
        architecture=model.architecture or None,
        size=sum(shard.header.file_size for shard in model.shards),
        parameters=parameters,
        bits_per_weight=8 * sum(t.size for t in tensors) / parameters if parameters else None,
        file_type=file_type_name(header.get(Keys.General.FILE_TYPE, int)),
        tensor_types=dict(Counter(tensor.type for tensor in tensors).most_common()),
        context=model.integer(Keys.LLM.CONTEXT_LENGTH),
        vocabulary_size=len(model.vocab.tokens),
        tokenizer=model.vocab.model or None,
        pre_tokenizer=header.get(Keys.Tokenizer.PRE, str),
        reply_format=format.name if template else None,
        reply_markup=ReplyMarkup(*examples(format), format.is_generic) if template else None,
        is_mtp_alone=model.is_mtp_alone,
        projector=_projector_summary(model) if model.is_projector else None,
        projector_file=next((str(each) for each in own if not misfit(model, each)), None),
        stop_tokens=stops,
        template=template,
        tensors=tensors,
        metadata=_PlainValues(header.metadata),
    )


def read_value(file: str | Path, key: str, revision: str | None, reporter: Reporter) -> Any:
    """One metadata value. `{arch}` in the key stands for the architecture."""
    model = open_described(file, revision, reporter)
    key, metadata = model.key(key), model.header.metadata
    if key not in metadata:
        raise no_such_key(file, key, metadata)
    return plain(metadata[key])


def no_such_key(file: str | Path, key: str, keys: Mapping[str, object]) -> GlmtoolError:
    """Return the error for a metadata key that is absent, with the nearest one."""
    near = [name for name in keys if name.endswith(f".{key}")]
    near = near or get_close_matches(key, keys, 1, 0.8)
    hint = f"Did you mean {near[0]}?" if near else "`glmtool inspect --metadata` lists them."
    return NotFoundError(f"{file} has no key {excerpt(key)}.", hint)


def open_described(file: str | Path | File, revision: str | None, reporter: Reporter) -> ModelFile:
    """Open a model for its metadata. Missing later shards or tensors are only a warning."""
    model = open_as_stored(file if isinstance(file, File) else find_gguf(file, revision, reporter))
    if not model.has_metadata:
        raise NotFoundError(f"{file} is a later shard of a split model, and {model.gap}.")
    if model.gap:
        reporter.warning(f"{file} is part of a split model, and {model.gap}.")
    for shard in model.shards:
        if reason := shard.header.damage:
            reporter.warning(f"{shard.file} is damaged: {reason}.")
    return model


def file_type_name(number: int | None) -> str | None:
    """Return the name of a `general.file_type`, such as Q4_K_M."""
    names = {int(kind): kind.name.partition("_")[2] for kind in LlamaFileType}
    if number is None:
        return None
    return names.get(number) or llama_file_type_name(number) or f"type {number}"


def _projector_summary(file: ModelFile) -> ProjectorSummary:
    keys = Keys.ClipVision
    sizes = (keys.BLOCK_COUNT, keys.EMBEDDING_LENGTH, keys.PATCH_SIZE, keys.PROJECTION_DIM)
    return ProjectorSummary(projector_kind(file), *map(file.integer, sizes))

"""A LoRA adapter as a GGUF of its own, from its factors and its base's config alone.

A family only moves and stacks whole rows. So it is run on tensors whose rows say where they came
from, and each factor's rows are then put in the same places.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from gguf import GGUFValueType, Keys

from ...model.adapter import FACTORS, MERGE_INSTEAD, require_applied
from ...model.model_file import EMBEDDING
from ...options.convert import ContentOptions
from ...report import OptionError, Reporter, UnsupportedError, some_of
from ...storage.gguf.header import Metadata, Typed
from ...storage.tensor import LazyTensor
from ..content import ModelContent
from .checkpoint import lora
from .checkpoint.card import read_card
from .checkpoint.checkpoint import Checkpoint
from .checkpoint.lora_config import CONFIG_FILE
from .checkpoint.lora_update import LoraUpdate
from .checkpoint.weights import PlaceholderWeights
from .families import find_family
from .families.parts.transforms import stack
from .general import NameParts, identity_metadata
from .model import text_config
from .overrides import gives_licence, read_overrides, with_corrections


class _Tracer(PlaceholderWeights):
    """Each row of its tensors is two numbers: which tensor it is, and which row."""

    def __init__(self, updates: dict[str, LoraUpdate]) -> None:
        super().__init__()
        self._updates = updates
        self.taken: dict[str, LazyTensor] = {}
        self.updates: list[LoraUpdate | None] = []

    def take(self, name: str, *shape: int) -> LazyTensor:
        number, update = len(self.updates), self._updates.get(name)
        self.updates.append(update)
        self.taken[name] = LazyTensor(
            origin=name,
            shape=shape,
            read=lambda start, stop: np.c_[np.full(stop - start, number), np.arange(start, stop)],
            side_extents=update.a.all_extents + update.b.all_extents if update else (),
        )
        return self.taken[name]


def read_adapter(
    checkpoint: Checkpoint, options: ContentOptions, reporter: Reporter
) -> ModelContent:
    """Read a LoRA adapter as the content of a GGUF that llama.cpp applies to its base."""
    source = checkpoint.source
    if (adapter := checkpoint.adapter) is None:
        raise OptionError(f"{source.location} has no {CONFIG_FILE}.", "Leave out --as-adapter.")
    family = find_family(checkpoint.config())
    config = text_config(checkpoint.config(), family)
    list(family.tensors(config, base := _Tracer({})))
    updates, whole = lora.read_changes(adapter, base.taken, config, family.renames)
    # PEFT also saves the frozen weights of an embedding or a head that it adapts.
    changed = [
        name
        for name, tensor in whole.items()
        if name not in updates or tensor.shape != base.taken.get(name, tensor).shape
    ]
    if others := [*changed, *(name for name, update in updates.items() if update.magnitude)]:
        raise UnsupportedError(
            f"{source.location} changes {some_of(others, 3)} by more than two factors, "
            "which is all that a LoRA GGUF holds.",
            MERGE_INSTEAD,
        )
    is_tied = config.flag("tie_word_embeddings", False)
    if is_tied and f"{family.ends[1]}.weight" in updates:
        require_applied(source.location, family.architecture, [EMBEDDING], is_tied)
    lora.require_known(adapter, updates, base.taken)
    for name, update in updates.items():
        update.require_fit(base.taken[name])
    tracer = _Tracer(updates)
    adapted = {name: each for name, each in family.tensors(config, tracer) if each.all_extents}
    require_applied(source.location, family.architecture, adapted, is_tied)
    overrides = options.metadata and read_overrides(options.metadata)
    name = NameParts.parse(source.name, None)
    card = read_card(source, reporter, needs_licence=not gives_licence(overrides))
    card |= {"base_model": [base_id]} if (base_id := checkpoint.model.repo_id) else {}
    metadata: Metadata = {
        Keys.General.ARCHITECTURE: family.architecture,
        **identity_metadata(name, source.repo_id, card),
        Keys.General.TYPE: "adapter",
        Keys.Adapter.TYPE: "lora",
        # 0 means that llama.cpp scales nothing. Each tensor may have its own scale, in its factors.
        Keys.Adapter.LORA_ALPHA: Typed(GGUFValueType.FLOAT32, 0.0),
    }
    return ModelContent(
        architecture=family.architecture,
        metadata=with_corrections(metadata, overrides, options.model_name),
        tensors=dict(pair for each in adapted.items() for pair in _factors(*each, tracer.updates)),
        file_name=lambda kind: name.file_name(f"{kind}-LoRA"),
        fingerprint=" ".join(each.fingerprint() for each in checkpoint.sources),
        source_files=[file for each in checkpoint.sources for file in each.model_files()],
        inputs=[file for each in checkpoint.sources for file in each.inputs.values()],
    )


def _factors(
    name: str, traced: LazyTensor, updates: Sequence[LoraUpdate | None]
) -> Iterator[tuple[str, LazyTensor]]:
    """An expert that has no update, or one of a lower rank, is filled up with zeros."""
    height, width = traced.shape[-2:]
    matrices = [traced.band(first, height) for first in range(0, traced.rows, height)]
    own = [updates[matrix.read(0, 1)[0, 0]] for matrix in matrices]
    widest = max(filter(None, own), key=lambda update: update.rank)
    rank, is_embedding = widest.rank, name == EMBEDDING

    def padded(matrix: LazyTensor, update: LoraUpdate | None) -> tuple[np.ndarray, np.ndarray]:
        tall, wide = np.zeros((height, rank), np.float32), np.zeros((rank, width), np.float32)
        if update:
            whole, wide[: update.rank] = update.factors()
            tall[:, : update.rank] = whole[matrix.read(0, height)[:, 1]]
        # llama.cpp looks the embedding's rows up in the first factor.
        return (tall, wide.T.copy()) if is_embedding else (wide, tall)

    shapes = [(height, rank), (width, rank)] if is_embedding else [(rank, width), (height, rank)]

    def factor(index: int, matrix: LazyTensor, update: LoraUpdate | None) -> LazyTensor:
        return LazyTensor(
            origin=(update or widest).a.origin,
            shape=shapes[index],
            read=lambda start, stop: padded(matrix, update)[index][start:stop],
            precision=widest.a.precision,
        )

    for index, ending in enumerate(FACTORS):
        parts = [factor(index, *pair) for pair in zip(matrices, own, strict=True)]
        joined = stack(parts) if len(traced.shape) == 3 else parts[0]
        yield name + ending, replace(joined, side_extents=traced.all_extents)

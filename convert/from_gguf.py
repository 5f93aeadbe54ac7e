"""A GGUF, split or not and of any architecture, as the content of new ones."""

import re
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, Keys

from ..report import GlmtoolError
from ..storage.header import Metadata, byte_size
from ..storage.shards import Gguf, StoredTensor, model_metadata, model_stem, read_gguf
from ..storage.source import read_into
from .checkpoint.stored import NUMPY_TYPES
from .checkpoint.tensor import LazyTensor
from .content import Content
from .quant.types import FILE_TYPES, FLOATS

_TYPE_ENDING = re.compile(rf"[-._]({'|'.join(FILE_TYPES)}|FP16|FP32)$", re.IGNORECASE)


def gguf_content(path: Path) -> Content:
    if path.is_dir():
        raise GlmtoolError(
            f"{path} is a folder. `glmtool convert` quantises a checkpoint directly."
        )
    model = read_gguf(path)
    header = model.header
    tensors = lazy_tensors(model)
    architecture = header.get(Keys.General.ARCHITECTURE, str)
    if not (architecture and tensors):
        raise GlmtoolError(f"{path} holds no model's weights, so there is nothing to quantise.")
    metadata: Metadata = {**model_metadata(header)}
    stem = _TYPE_ENDING.sub("", model_stem(path.name))
    return Content(
        architecture=architecture,
        metadata=metadata,
        tensors=tensors,
        file_name=lambda outtype: f"{stem}-{outtype}.gguf",
        fingerprint=model.fingerprint,
        inputs=model.paths,
        stored_types={name: tensor.type for name, tensor in tensors.items()},
    )


def lazy_tensors(model: Gguf) -> dict[str, LazyTensor]:
    return {name: lazy_tensor(stored) for name, stored in model.tensors.items()}


def lazy_tensor(stored: StoredTensor) -> LazyTensor:
    shard, info = stored
    origin = f"{info.name} in {shard.path}"
    if info.type not in GGML_QUANT_SIZES:
        raise GlmtoolError(f"{origin} has the type {info.type}, which glmtool cannot read.")
    kind, shape = GGMLQuantizationType(info.type), info.shape or (1,)
    if not all(shape) or shape[-1] % GGML_QUANT_SIZES[kind][0]:
        raise GlmtoolError(
            f"{origin} is damaged: a {kind.name} tensor cannot have the shape {shape}."
        )
    row_size = byte_size(kind, shape[-1])

    def read(start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, row_size), np.uint8)
        read_into(rows.data, shard.path, stored.start + start * row_size)
        return rows.view(NUMPY_TYPES[kind.name]) if kind in FLOATS else rows

    return LazyTensor(origin=origin, shape=shape, read=read, type=kind, precision=kind)

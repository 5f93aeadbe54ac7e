"""A GGUF, split or not and of any architecture, as the content of new ones."""

import re
from pathlib import Path

from gguf import Keys

from ..modelfile.model_file import open_whole_model
from ..quant.types import FILE_TYPES
from ..report import InputError, OptionError
from ..storage.gguf.header import Metadata
from ..storage.gguf.names import model_stem
from .content import ModelContent

_TYPE_ENDING = re.compile(rf"[-._]({'|'.join(FILE_TYPES)}|FP16|FP32)$", re.IGNORECASE)


def gguf_content(path: Path) -> ModelContent:
    if path.is_dir():
        raise OptionError(
            f"{path} is a folder.", "`glmtool convert` quantises a checkpoint directly."
        )
    model = open_whole_model(path)
    header = model.header
    tensors = model.lazy_tensors()
    architecture = header.get(Keys.General.ARCHITECTURE, str)
    if not (architecture and tensors):
        raise InputError(f"{path} holds no model's weights, so there is nothing to quantise.")
    metadata: Metadata = {**model.metadata}
    stem = _TYPE_ENDING.sub("", model_stem(path.name))
    return ModelContent(
        architecture=architecture,
        metadata=metadata,
        tensors=tensors,
        file_name=lambda outtype: f"{stem}-{outtype}.gguf",
        fingerprint=model.fingerprint,
        inputs=model.local_files,
        stored_types={name: tensor.type for name, tensor in tensors.items()},
    )

"""A GGUF, split or not and of any architecture, as the content of new ones."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from gguf import GGMLQuantizationType, Keys

from ...model.model_file import ModelFile, open_whole_model
from ...model.scales import with_scales_applied
from ...native.trial import refusal
from ...quant.types import FILE_TYPES
from ...report import InputError, LlamaError, OptionError
from ...storage.gguf.header import Metadata, lay_out, stand_in
from ...storage.gguf.names import model_stem
from ...storage.tensor import LazyTensor, PackedRows
from ..content import ModelContent
from .gguf_changes import is_fp8, without_layers

ANY_TYPE = r"(?:UD-)?(?:[IT]?Q|B?FP?|MXFP|NVFP)\d\w*"
"""A type as publishers spell it in a file's name, such as UD-Q4_K_XL."""
_TYPE_ENDING = re.compile(rf"[-._]({'|'.join(FILE_TYPES)}|FP16|FP32)$", re.IGNORECASE)


def untyped_stem(name: str) -> str:
    """Return a GGUF's name without its type, its shard number and its extension."""
    return _TYPE_ENDING.sub("", model_stem(name))


def name_with_type(model: ModelFile) -> str:
    """Return a GGUF's name without its shard number. If that names no type, its own is added."""
    stem, number = model_stem(model.path.name), model.header.get(Keys.General.FILE_TYPE, int)
    stated = next((f"-{kind.name}" for kind in FILE_TYPES.values() if kind.number == number), "")
    return f"{stem}{'' if re.search(rf'(?i)[-._]{ANY_TYPE}$', stem) else stated}.gguf"


def open_source_gguf(path: Path) -> ModelFile:
    """Open a whole GGUF that is to be quantised, and refuse a folder."""
    if path.is_dir():
        raise OptionError(
            f"{path} is a folder.", "`glmtool convert` quantises a checkpoint directly."
        )
    return open_whole_model(path)


def gguf_content(
    model: ModelFile, pruned: Collection[int] = (), *, is_copy: bool = False
) -> ModelContent:
    """Read a GGUF's metadata and lazy tensors. The `pruned` layers are left out.

    Unless it `is_copy`, FP8 weights are decoded with their scales, as a checkpoint's are.
    """
    path, header = model.path, model.header
    tensors = without_layers(model.lazy_tensors(), pruned)
    decoded = set() if is_copy else {name for name, each in tensors.items() if is_fp8(each)}
    if decoded:
        tensors = with_scales_applied(tensors, is_fp8)
        tensors |= {name: _widened(tensors[name]) for name in decoded}
    architecture = header.get(Keys.General.ARCHITECTURE, str)
    if not (architecture and tensors):
        raise InputError(f"{path} holds no model's weights, so there is nothing to quantise.")
    if not model.is_projector:
        _require_safe_keys(model)
    metadata: Metadata = {**model.metadata}
    stem = untyped_stem(path.name)
    return ModelContent(
        architecture=architecture,
        metadata=metadata,
        tensors=tensors,
        file_name=lambda outtype: f"{stem}-{outtype}.gguf",
        fingerprint=model.fingerprint,
        source_files=model.local_files,
        inputs=model.local_files,
        gguf=model.path,
        stored_types={name: tensor.precision for name, tensor in tensors.items()},
    )


def _widened(tensor: LazyTensor) -> LazyTensor:
    read = tensor.packed or PackedRows(tensor.read_float32, {tensor.type: tensor.read})
    return replace(tensor.derive(read), precision=GGMLQuantizationType.BF16)


def _require_safe_keys(model: ModelFile) -> None:
    """llama.cpp's quantiser reads the keys in this process, and aborts on some values."""
    # With no tokenizer, the trial stops as soon as it has read the keys.
    keys = {key: value for key, value in model.metadata.items() if not key.startswith("tokenizer.")}
    infos = lay_out((info.name, info.shape, info.type) for _, info in model.tensors.values())
    with stand_in(keys, infos) as path:
        refused = refusal(path, vocab_only=False, as_mtp=model.is_mtp_alone)
    if refused and refused.is_fatal:
        raise LlamaError(
            f"llama.cpp cannot read the keys of {model}: {refused.cause}.",
            "Correct the key with `glmtool edit`, or convert it again.",
        )

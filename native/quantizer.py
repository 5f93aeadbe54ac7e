"""Ask llama.cpp's quantiser what it would do, by reading the log of its dry run."""

import ctypes
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gguf import GGMLQuantizationType

from ..report import LlamaError, UnsupportedError
from .libllama import CapturedLog, ggml, llama

_TENSOR = re.compile(
    r"^\[ *\d+/ *\d+\] (\S+) +- \[.*?size = .*?MiB(?: -> .* \((\w+)\))?$", re.MULTILINE
)
_MISFIT = re.compile(r"warning: (\S+) +- ncols .*?required for type +(\w+)\)")
_NEEDS_IMATRIX = "will require an imatrix"


class Verdict(NamedTuple):
    """The types that llama.cpp's quantiser would choose."""

    types: dict[str, GGMLQuantizationType]
    """The new type of each tensor whose type changes."""
    misfits: dict[str, GGMLQuantizationType]
    """The type that a tensor would have had, if its rows had divided into its blocks."""
    needs_imatrix: bool
    """True if a required imatrix is missing."""


def ask_quantizer(
    model: Path,
    file_type: int,
    *,
    patterns: Sequence[tuple[str, GGMLQuantizationType]] = (),
    output_type: GGMLQuantizationType | None = None,
    embedding_type: GGMLQuantizationType | None = None,
    pure: bool = False,
    has_imatrix: bool = False,
) -> Verdict:
    """Return the type that llama-quantize would give each tensor, with these options."""
    api = llama()
    parameters = api.llama_model_quantize_default_params()
    parameters.ftype, parameters.pure, parameters.dry_run = file_type, pure, True
    if output_type is not None:
        parameters.output_tensor_type = output_type
    if embedding_type is not None:
        parameters.token_embedding_type = embedding_type
    # Each list ends with an empty item. The types depend only on whether there is an imatrix.
    overrides = [api.llama_model_tensor_override(text.encode(), kind) for text, kind in patterns]
    parameters.tt_overrides = (api.llama_model_tensor_override * (len(patterns) + 1))(*overrides)
    if has_imatrix:
        parameters.imatrix = (api.llama_model_imatrix_data * 1)()
    with CapturedLog() as log:
        status = api.llama_model_quantize(os.fsencode(model), b"", ctypes.byref(parameters))
    text = "".join(log.lines)
    if status or not (listed := _TENSOR.findall(text)):
        cause = log.cause.removeprefix("failed to quantize: ")
        raise LlamaError(f"llama.cpp cannot choose the types for this model: {cause}.")
    return Verdict(
        types={name: _named(kind) for name, kind in listed if kind},
        misfits={name: _named(kind) for name, kind in _MISFIT.findall(text)},
        needs_imatrix=_NEEDS_IMATRIX in text,
    )


def cannot_do_without_imatrix(kind: GGMLQuantizationType) -> bool:
    """True if ggml aborts when it quantises to this type without an imatrix."""
    return ggml("ggml_quantize_requires_imatrix", ctypes.c_bool, ctypes.c_int)(kind)


def _named(name: str) -> GGMLQuantizationType:
    if name.upper() not in GGMLQuantizationType.__members__:
        raise UnsupportedError(f"llama.cpp chose the type {name}, which glmtool cannot write.")
    return GGMLQuantizationType[name.upper()]

"""Compare a few rows of each tensor with the checkpoint's."""

import math
import random
import re
import sys
import zlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from gguf import MODEL_ARCH_NAMES, GGMLQuantizationType, get_tensor_name_map

from ...convert.optimize.gptq.matrix.formats import FARTHEST_MOVE, FORMATS, ROUTER, VERSION_KEY
from ...convert.optimize.prune.slicing import kept_tensors
from ...convert.pruning import read_pruning
from ...convert.read.checkpoint import dequantise
from ...convert.read.checkpoint.checkpoint import Checkpoint
from ...convert.read.checkpoint.names import with_plain_names
from ...convert.read.checkpoint.shards import find_tensors
from ...convert.read.families import find_family
from ...convert.read.model import read_model
from ...convert.write.packed import scale_name
from ...model.model_file import EMBEDDING, ModelFile
from ...options.convert import ContentOptions
from ...quant.types import FLOATS
from ...report import GlmtoolError, Quiet, Reporter, counted, some_of
from ...storage.gguf.types import block_of
from ...storage.tensor import LazyTensor
from ...system.threads import run_all
from ..counterparts import comparable_tensors, fused_like
from ..reference import lost_tensors, wanted_in
from .outcome import StepResult, inconclusive, judged, skipped

NAME = "weights"
_PLACES, _ROWS_AT_EACH = 4, 4
_ONLY_RENAMED = re.compile(r"(token_embd|output|blk\.\d+\.(attn_v|attn_output|ffn_down))\.weight")
_PARALLEL_READS = 8
_EXACT = 2.0**-8  # any float may have passed through BF16
_MOST_ALLOWED = 0.9
_F16_STEP = 2.0**-24  # the gap between F16's smallest numbers


class _Deviation(NamedTuple):
    """How far one tensor's sampled rows are from the source's."""

    share_of_allowed: float
    relative: float
    name: str


def allowed_error(kind: GGMLQuantizationType, is_gptq: bool = False) -> float:
    """The RMS error that a type may have, relative to the weights' RMS. Unrelated rows give 1.4."""
    if kind in FLOATS:
        return _EXACT
    if kind.name == "F8_E4M3":
        return 2.0**-4  # only three of its bits are a mantissa
    block_weights, block_bytes = block_of(kind)
    moved = FARTHEST_MOVE if is_gptq and kind in FORMATS else 0
    return min(6 * 2 ** (-8 * block_bytes / block_weights) + moved, _MOST_ALLOWED)


def compare_rows(model: ModelFile, checkpoint: Checkpoint, reporter: Reporter) -> StepResult:
    """Judge whether a sample of each tensor's rows is as near the source as its type allows."""
    ours = comparable_tensors(model)
    try:
        find_family(checkpoint.config())
    except GlmtoolError:
        theirs = _plain_matrices(model, checkpoint, ours)
        if not (ours := {name: ours[name] for name in theirs}):
            return skipped(NAME, "No tensor of this architecture can be matched by name.")
    else:
        has_mtp = any(".nextn." in name for name in ours)
        theirs = read_model(checkpoint, ContentOptions(mtp=has_mtp), Quiet()).tensors
        if pruning := read_pruning(model.metadata):
            theirs = kept_tensors(theirs, pruning)
        needed = (name for name in wanted_in(model, theirs) if _is_needed(name, theirs))
        if lost := lost_tensors(needed, model.tensors, sys.maxsize):
            return judged(NAME, False, f"It lacks the source's {some_of(lost)}.")
        theirs = {"output.weight": theirs[EMBEDDING], **theirs}  # a tied head may be written
        theirs = fused_like(ours, theirs)
        if strays := [n for n, tensor in ours.items() if not _is_alike(tensor, theirs.get(n))]:
            return judged(NAME, False, f"The source has no tensor like {some_of(strays)}.")
    errors: list[_Deviation] = []
    allowed = {
        n: allowed_error(t.precision, VERSION_KEY in model.metadata) for n, t in ours.items()
    }
    scaled = [name for name in ours if scale_name(name) in model.tensors]
    allowed |= {name: _EXACT for name in scaled if _was_kept(ours[name], theirs[name])}
    if VERSION_KEY in model.metadata:
        allowed |= {name: allowed[name] + FARTHEST_MOVE for name in ours if name.endswith(ROUTER)}
    with reporter.steps("Comparing rows with the source", len(ours)) as step:

        def compare(name: str) -> None:
            errors.append(_deviation(name, ours[name], theirs[name], allowed[name]))
            step("")

        run_all(compare, iter(ours), _PARALLEL_READS)
    errors.sort(reverse=True)
    if wrong := [f"{e.name} by {e.relative:.1%}" for e in errors if e.share_of_allowed > 1]:
        return judged(
            NAME, False, f"These differ by more than their types explain: {some_of(wrong)}."
        )
    worst, others = errors[0], len(model.tensors) - len(ours) - len(scaled)
    scales = f" and {counted(len(scaled), 'scale')}" * bool(scaled)
    detail = (
        f"Rows of {counted(len(ours), 'tensor')}{scales} were compared with the source, and all "
        "agree. "
        f"The worst is off by {worst.relative:.2%}, "
        f"where {allowed[worst.name]:.2%} is allowed."
    )
    detail += f" Not compared: {counted(others, 'other tensor')}." * bool(others)
    if loose := sum(limit >= _MOST_ALLOWED for limit in allowed.values()):
        caveat = f"For {counted(loose, 'tensor')}, only rows that are unrelated would fail."
        return inconclusive(NAME, f"{detail} {caveat}")
    return judged(NAME, True, detail)


def _plain_matrices(
    model: ModelFile, checkpoint: Checkpoint, ours: Mapping[str, LazyTensor]
) -> dict[str, LazyTensor]:
    """The source's matrices that converters only rename, for a family that we do not convert."""
    known = {name: kind for kind, name in MODEL_ARCH_NAMES.items()}.get(model.architecture)
    if known is None or checkpoint.adapter:
        return {}
    names, found = get_tensor_name_map(known, len(model.layers)), {}
    for name, stored in with_plain_names(find_tensors(checkpoint.model), "", {}).items():
        ours_name = names.get_name(name, (".weight",)) or ""
        is_plain = _ONLY_RENAMED.fullmatch(ours_name) and stored.dtype in ("F32", "F16", "BF16")
        if is_plain and ours_name in ours and ours[ours_name].shape == stored.shape:
            found[ours_name] = stored
    return dequantise.lazy_tensors(found)


def _was_kept(tensor: LazyTensor, theirs: LazyTensor) -> bool:
    """True if a tensor with a scale beside it has the source's own type, such as NVFP4.

    A converter copies those. llama-quantize, which rounds, writes no such scales.
    """
    return bool((packed := theirs.packed) and packed.factors and tensor.precision in packed.blocks)


def _is_alike(tensor: LazyTensor, theirs: LazyTensor | None) -> bool:
    return theirs is not None and (tensor.rows, tensor.weights) == (theirs.rows, theirs.weights)


def _is_needed(name: str, theirs: Mapping[str, LazyTensor]) -> bool:
    if name == "output.weight":
        return theirs[name].origin != theirs[EMBEDDING].origin
    return ".nextn." not in name and ".indexer." not in name  # llama.cpp asks for those it uses


def _deviation(name: str, ours: LazyTensor, theirs: LazyTensor, allowed: float) -> _Deviation:
    chance, last = random.Random(zlib.crc32(name.encode())), max(ours.rows - _ROWS_AT_EACH, 0)
    starts = {0, last, *(chance.randint(0, last) for _ in range(_PLACES - 2))}
    spans = [(start, min(start + _ROWS_AT_EACH, ours.rows)) for start in starts]
    found, right = (
        np.concatenate([tensor.read_float32(*span) for span in spans]).astype(np.float64)
        for tensor in (ours, theirs)
    )
    with np.errstate(invalid="ignore"):
        size = max(math.sqrt(np.mean(right**2)), 128 * _F16_STEP / allowed)
        relative = math.sqrt(np.mean((found - right) ** 2)) / size
    relative = relative if math.isfinite(relative) else math.inf
    return _Deviation(relative / allowed, relative, name)

"""Keep a quantised checkpoint's weights as they are, wherever a GGUF type holds the same values.

Q4_0 and Q8_0 have F16 scales. A BF16 scale fits exactly from 2**-17 up. A smaller one is rounded,
which moves a weight by under 0.000004, and one above 65,504 stops the conversion. F32 scales are
rounded to F16 only if the user names one of those types. NVFP4 needs rows that are a multiple of
64. If a checkpoint has no scale for an NVFP4 tensor's inputs, the file tells llama.cpp not to round
them to 4 bits on a GPU.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from gguf import GGMLQuantizationType, GGUFValueType

from ...quant.mix import Mix, usual_mix
from ...quant.types import FLOATS
from ...report import OptionError, Reporter
from ...storage.gguf.header import Metadata, Typed, layer_of, strings
from ...storage.tensor import LazyTensor, Read
from ..content import ModelContent
from .choose import UNUSABLE, Fallback, Types

# llama.cpp multiplies these weights by a tensor NAME.scale. For any other, it refuses to load
# that tensor, or loads it and leaves it out in silence.
_FFN = r"ffn_(gate|up|down)(_exps|_shexp)?"
_USUALLY_SCALED = rf"{_FFN}|attn_(q|k|v|qkv|output)|output"
_SCALED = {
    "deepseek2": rf"{_FFN}|attn_output",
    "glm-dsa": rf"{_FFN}|attn_output",
    "glm5-next": _FFN,
}


def exact_types(content: ModelContent) -> Types:
    """Return the smallest type that holds each quantised tensor exactly, for llama.cpp."""
    if content.stored_types:  # llama.cpp takes a GGUF's scales wherever it has them
        stored = {name: kind for name, kind in content.stored_types.items() if kind not in FLOATS}
        packed = {name: each.packed for name, each in content.tensors.items() if each.packed}
        return stored | {name: next(iter(rows.blocks)) for name, rows in packed.items()}
    if content.architecture == "clip":  # a projector is always written in floats
        return {}
    scaled = rf"(blk\.\d+\.)?({_SCALED.get(content.architecture, _USUALLY_SCALED)})\.weight"

    def can_be_scaled(name: str) -> bool:
        # Unless it loads the MTP layers, llama.cpp takes their scales for stray tensors.
        return bool(re.fullmatch(scaled, name)) and layer_of(name) not in content.mtp_layers

    return {
        name: next(iter(packed.blocks))
        for name, tensor in content.tensors.items()
        if (packed := tensor.packed) and packed.is_exact and not tensor.exact
        if not packed.factors or can_be_scaled(name)
    }


def own_mix(content: ModelContent, exact: Types) -> Mix | None:
    """Return the mix that keeps a checkpoint's weights, if most are quantised and some can stay."""
    weights: Counter[str] = Counter()
    for name, kind in exact.items():
        weights[kind.name] += content.tensors[name].weights
    del weights["F8_E4M3"]  # few programs load it yet, so it has to be asked for
    quantised = sum(tensor.weights for tensor in content.tensors.values() if tensor.quantised_as)
    is_mostly_quantised = 2 * quantised > content.parameters
    return usual_mix(weights.most_common(1)[0][0]) if weights and is_mostly_quantised else None


def not_kept(content: ModelContent, exact: Types) -> dict[str, Fallback]:
    """Say why each quantised tensor is decoded, in a checkpoint that has no `own_mix`."""
    return {
        name: Fallback(kind, "most weights are not quantised" if name in exact else UNUSABLE)
        for name, tensor in content.tensors.items()
        if (kind := tensor.quantised_as) and kind != "FP8"  # that is decoded by default
    }


def require_kept(mix: Mix, exact: Types) -> None:
    """Refuse to round anything to a type that is only for keeping a checkpoint's weights."""
    if not any(kind.name == mix.type.name for kind in exact.values()):
        raise OptionError(
            f"{mix.type.name} only keeps the weights of a source that has that type, with one "
            "scale for each matrix. This source has none to keep.",
            "Choose another type, such as q8_0 or q4_k_m.",
        )
    if mix.gptq or mix.overrides.pure:
        raise OptionError(
            f"{mix.name} keeps the weights as they are, so it takes no --best, --gptq or --pure."
        )


def packed_tensors(content: ModelContent, types: Types) -> dict[str, LazyTensor]:
    """Return the tensors that are repacked into these types and not rounded, and their scales."""
    tensors = {}
    for name, tensor in content.tensors.items():
        if (packed := tensor.packed) and (read := packed.blocks.get(types[name])):
            tensors[name] = replace(tensor, read=read, type=types[name])
            if packed.factors:
                tensors[scale_name(name)] = _scales(tensor, packed.factors)
    return tensors


def scale_name(weight: str) -> str:
    """Return the name of the tensor that llama.cpp multiplies a weight by."""
    return f"{weight.removesuffix('.weight')}.scale"


def _scales(tensor: LazyTensor, factors: Read) -> LazyTensor:
    """One number for a matrix, or one for each expert."""
    firsts = range(0, tensor.rows, tensor.shape[-2])
    return LazyTensor(
        origin=f"with the scale of {tensor.origin}",
        shape=(len(firsts),),
        read=lambda start, stop: np.hstack([factors(row, row + 1) for row in firsts]),
    )


def activation_keys(content: ModelContent, types: Types) -> Metadata:
    """Return the keys that stop a GPU from rounding inputs to 4 bits, where the source does not."""
    names = [
        name
        for name, tensor in content.tensors.items()
        if types[name] == GGMLQuantizationType.NVFP4
        if tensor.packed and not tensor.packed.rounds_inputs
    ]
    keys: Metadata = {
        "general.tensor_extra.name": strings(names),
        "general.tensor_extra.prec_a4": Typed(GGUFValueType.BOOL, [False] * len(names)),
    }
    return keys if names else {}


def warn_of_second_rounding(
    content: ModelContent, outputs: Iterable[tuple[Mix, Types]], reporter: Reporter
) -> None:
    """Warn once if any output rounds weights that the checkpoint had already rounded."""
    quantised = {name: each for name, each in content.tensors.items() if each.quantised_as}
    rounding: dict[str, list[LazyTensor]] = {}
    for mix, types in outputs:
        for name, tensor in quantised.items():
            packed = None if mix.gptq else tensor.packed
            is_kept = packed and packed.is_exact and types[name] in packed.blocks
            if not (is_kept or types[name] in FLOATS):
                rounding.setdefault(mix.name, []).append(tensor)
    if not rounding:
        return
    formats = sorted({str(tensor.quantised_as) for each in rounding.values() for tensor in each})
    share = max(sum(tensor.weights for tensor in each) for each in rounding.values())
    own = own_mix(content, exact_types(content))
    reporter.warning(
        f"{', '.join(rounding)} will round {share / content.parameters:.1%} of the weights a "
        f"second time: the checkpoint has them in {' and '.join(formats)}, and the errors add up. "
        "Start from a 16-bit checkpoint if there is one."
        + (f" With no --outtype, they stay as they are, in {own.name}." if own else "")
    )

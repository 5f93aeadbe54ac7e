"""The types that a file can have, and what each means for a tensor."""

from collections import Counter
from collections.abc import Iterable

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, LlamaFileType

from ...report import GlmtoolError
from ..checkpoint.tensor import LazyTensor

FILE_TYPES = {
    GGMLQuantizationType.F32: LlamaFileType.ALL_F32,
    GGMLQuantizationType.F16: LlamaFileType.MOSTLY_F16,
    GGMLQuantizationType.BF16: LlamaFileType.MOSTLY_BF16,
    GGMLQuantizationType.Q8_0: LlamaFileType.MOSTLY_Q8_0,
}


def parse_outtype(name: str | None) -> GGMLQuantizationType | None:
    """None stands for the source's own precision."""
    if name is None or name.lower() == "auto":
        return None
    by_name = {known.name.lower(): known for known in FILE_TYPES}
    if name.lower() not in by_name:
        raise GlmtoolError(f"There is no output type {name!r}. Use one of {', '.join(by_name)}.")
    return by_name[name.lower()]


def source_precision(tensors: Iterable[LazyTensor]) -> GGMLQuantizationType:
    """The type that holds the most weights."""
    weights: Counter[GGMLQuantizationType] = Counter()
    for tensor in tensors:
        weights[tensor.precision] += tensor.weights
    return weights.most_common(1)[0][0]


def tensor_type(tensor: LazyTensor, outtype: GGMLQuantizationType) -> GGMLQuantizationType:
    if tensor.exact or len(tensor.shape) == 1:  # llama.cpp applies norms and biases in F32 only
        return GGMLQuantizationType.F32
    block_weights, _ = GGML_QUANT_SIZES[outtype]
    return GGMLQuantizationType.F16 if tensor.shape[-1] % block_weights else outtype

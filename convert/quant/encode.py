"""Rows in, the output type's bytes out. A value that the type cannot hold is refused."""

import math

import numpy as np
from gguf import GGMLQuantizationType

from ...native.rows import from_float32, to_float32
from ...report import GlmtoolError
from ..checkpoint.tensor import LazyTensor

_F16_OVERFLOW = 65520.0  # the least value that rounds to infinity
_OVERFLOWS = {
    GGMLQuantizationType.F16: _F16_OVERFLOW,
    GGMLQuantizationType.BF16: 2.0**128 - 2.0**119,
    GGMLQuantizationType.Q8_0: _F16_OVERFLOW * 127,  # a block's scale is an F16
}


def encode_rows(
    tensor: LazyTensor, start: int, stop: int, target: GGMLQuantizationType
) -> np.ndarray:
    rows = np.ascontiguousarray(tensor.read(start, stop))
    largest = _largest_magnitude(rows, tensor.type)
    if not math.isfinite(largest):
        raise GlmtoolError(
            f"The tensor {tensor.origin} holds {'a NaN' if math.isnan(largest) else 'an infinity'}."
            " The checkpoint is damaged, or its training diverged."
        )
    if largest >= _OVERFLOWS.get(target, math.inf):
        wider = "f32" if target == GGMLQuantizationType.BF16 else "bf16"
        raise GlmtoolError(
            f"The tensor {tensor.origin} holds {largest:g}, which overflows {target.name}. "
            f"Use --outtype {wider}."
        )
    if target == tensor.type:
        return rows
    values = to_float32(rows, tensor.type)
    return values if target == GGMLQuantizationType.F32 else from_float32(values, target)


def _largest_magnitude(rows: np.ndarray, stored_as: GGMLQuantizationType) -> float:
    """Without its sign, a float's bits sort as its magnitude does, with NaN last.

    Integer maxima are many times faster than numpy's 16-bit floats, and need no copy.
    """
    signed, unsigned = (rows.view(f"<{kind}{rows.itemsize}") for kind in "iu")
    sign_bit = 1 << (8 * rows.itemsize - 1)
    bits = max(int(signed.max()), int(unsigned.max()) & (sign_bit - 1))
    return float(to_float32(np.array([bits], unsigned.dtype).view(rows.dtype), stored_as)[0])

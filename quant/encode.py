"""Rows in, each output type's bytes out. A value that a type cannot hold is refused."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from gguf import GGMLQuantizationType

from ..native.rows import to_float32
from ..report import DamagedError, UnsupportedError
from . import kernels
from .types import FLOATS

_F16_OVERFLOW = 65520.0  # the least value that rounds to infinity
# A quantised block's scale or offset is an F16, and may be as large as its weights.
_OVERFLOWS = {
    GGMLQuantizationType.F32: math.inf,
    GGMLQuantizationType.BF16: 2.0**128 - 2.0**119,
    GGMLQuantizationType.Q8_0: _F16_OVERFLOW * 127,
}


def encode_rows(
    stored: np.ndarray,
    stored_as: GGMLQuantizationType,
    targets: Iterable[GGMLQuantizationType],
    importance: np.ndarray | None,
    origin: str,
) -> Iterator[np.ndarray]:
    """Yield the rows' bytes in each target type. `origin` names the tensor in errors."""
    stored = np.ascontiguousarray(stored)
    rows, kind, largest = stored, stored_as, None
    for target in targets:
        if target == stored_as and target not in FLOATS:
            yield stored
            continue
        if kind not in FLOATS:
            rows, kind = to_float32(stored, kind), GGMLQuantizationType.F32
        largest = _largest_magnitude(rows, kind) if largest is None else largest
        _require_room(origin, largest, target)
        yield kernels.encode(rows, kind, target, importance)


def require_encodable(rows: np.ndarray, target: GGMLQuantizationType, origin: str) -> None:
    """Refuse the F32 rows that `encode_rows` would refuse."""
    _require_room(origin, _largest_magnitude(rows, GGMLQuantizationType.F32), target)


def _require_room(origin: str, largest: float, target: GGMLQuantizationType) -> None:
    if not math.isfinite(largest):
        raise DamagedError(
            f"The tensor {origin} holds {'a NaN' if math.isnan(largest) else 'an infinity'}."
            " The checkpoint is damaged, or its training diverged."
        )
    if largest >= _OVERFLOWS.get(target, _F16_OVERFLOW):
        wider = "f32" if target == GGMLQuantizationType.BF16 else "bf16"
        raise UnsupportedError(
            f"The tensor {origin} holds {largest:g}, which overflows {target.name}.",
            f"Use --outtype {wider}.",
        )


def _largest_magnitude(rows: np.ndarray, stored_as: GGMLQuantizationType) -> float:
    """Without its sign, a float's bits sort as its magnitude does, with NaN last.

    Integer maxima are many times faster than numpy's 16-bit floats, and need no copy.
    """
    signed, unsigned = (rows.view(f"<{kind}{rows.itemsize}") for kind in "iu")
    sign_bit = 1 << (8 * rows.itemsize - 1)
    bits = max(int(signed.max()), int(unsigned.max()) & (sign_bit - 1))
    return float(to_float32(np.array([bits], unsigned.dtype).view(rows.dtype), stored_as)[0])

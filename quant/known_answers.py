"""A few blocks, and what ggml makes of them. A kernel must make the same before it is used.

ggml's answers are recorded, because it takes seconds to prepare IQ1 or IQ2, and because on ARM its
own bytes differ. The tests compute them again.
"""

import hashlib
import math
import zlib
from collections.abc import Callable

import numpy as np
from gguf import GGMLQuantizationType

Encoder = Callable[[np.ndarray, GGMLQuantizationType, np.ndarray | None], np.ndarray]
"""Takes rows, their type and their importance, and returns their bytes in one target type."""

_ROWS, _WIDTH = 17, 256  # every lane of the widest path, and one row over
_NEED_IMPORTANCE = ("IQ1_S", "IQ2_XXS", "IQ2_XS")
GGML_CHECKSUMS = {
    "F32": 0x61DCCCEF,
    "F16": 0x3FBAD78D,
    "BF16": 0xD3714F7B,
    "Q4_0": 0x330FC27D,
    "Q4_1": 0xF6D2257A,
    "Q5_0": 0x06D27E79,
    "Q5_1": 0x7DEB831F,
    "Q8_0": 0x5691950B,
    "Q2_K": 0xB0A38E6A,
    "Q3_K": 0xA195B58A,
    "Q4_K": 0x4C9C82A3,
    "Q5_K": 0xA8861EA5,
    "Q6_K": 0x1E56CF08,
    "IQ1_S": 0x60F3FCED,
    "IQ1_M": 0xD5B4A872,
    "IQ2_XXS": 0x6CF2B6BD,
    "IQ2_XS": 0x34AF65EE,
    "IQ2_S": 0x194EF277,
    "IQ3_XXS": 0xC7F2142C,
    "IQ3_S": 0x48F64C27,
    "IQ4_NL": 0xDC8070FB,
    "IQ4_XS": 0xC39EFC60,
}


def checksum(encode: Encoder, target: GGMLQuantizationType) -> int:
    """Encode the sample from each float type, with and without importance, and sum the bytes up."""
    rows = noise(_ROWS, _WIDTH) * noise(_ROWS * _WIDTH // 16, 1).repeat(16).reshape(_ROWS, -1)
    importance = np.abs(noise(_WIDTH))
    least = importance if target.name in _NEED_IMPORTANCE else None
    results = (
        encode(rows, GGMLQuantizationType.F32, least),
        encode(rows.astype(np.float16), GGMLQuantizationType.F16, importance),
        encode((rows.view(np.uint32) >> 16).astype(np.uint16), GGMLQuantizationType.BF16, least),
    )
    return zlib.crc32(b"".join(result.tobytes() for result in results))


def noise(*shape: int) -> np.ndarray:
    """Return F32 values between -1 and 1, the same on every machine and in every NumPy."""
    data = hashlib.shake_128(repr(shape).encode()).digest(2 * math.prod(shape))
    return (np.frombuffer(data, "<i2").astype(np.float32) / 2**15).reshape(shape)

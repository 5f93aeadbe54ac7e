"""The stored tensors that make up one weight, such as its integers, scales and zero points."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from gguf import GGMLQuantizationType

from .....report import InputError, UnsupportedError
from .....storage.tensor import LazyTensor
from ..stored import CheckpointTensor
from .settings import USE_ANOTHER

WIDE = ("F32", "F16", "BF16")
FP8 = ("F8_E4M3", "F8_E5M2")
SCALES = (*WIDE, *FP8, "F8_E8M0", "U8")
"""The types that scales can have. A U8 is an exponent, as an F8_E8M0 is."""


@dataclass(frozen=True)
class WeightParts:
    """Takes one weight's parts from among the tensors that are not yet used."""

    unused: dict[str, CheckpointTensor]
    stem: str
    """What the parts' names begin with."""
    origin: str

    def __contains__(self, ending: str) -> bool:
        return self.stem + ending in self.unused

    def take(self, ending: str, *dtypes: str) -> CheckpointTensor:
        """Take a part, which must have one of these types."""
        if (part := self.unused.pop(self.stem + ending, None)) is None:
            raise InputError(f"{self.origin} is quantised, and has no {self.stem}{ending}.")
        if part.dtype not in dtypes:
            cause = f"{self.stem}{ending} in {part.where} is {part.dtype}, and not {dtypes[0]}."
            raise UnsupportedError(cause, USE_ANOTHER)
        return part

    def misfit(self, *parts: CheckpointTensor) -> InputError:
        """Return the error for parts whose shapes do not go together."""
        shapes = " and ".join(str(list(part.shape)) for part in parts)
        return InputError(
            f"{self.origin} has parts of the shapes {shapes}, which do not fit each other and "
            "the quantisation in config.json."
        )


def as_floats(origin: str, stored: CheckpointTensor) -> LazyTensor:
    """Make a lazy tensor of one in a float type. One of single bytes is widened to F32."""
    wide = GGMLQuantizationType[stored.dtype] if stored.dtype in WIDE else None

    def widened(start: int, stop: int) -> np.ndarray:
        return byte_values(stored.dtype).take(stored.read(start, stop).view(np.uint8))

    return LazyTensor(
        origin=origin,
        shape=stored.shape,
        read=widened if wide is None else stored.read,
        type=GGMLQuantizationType.F32 if wide is None else wide,
        precision=GGMLQuantizationType.BF16 if wide is None else wide,
        extents=(stored.extent,),
    )


@cache
def byte_values(dtype: str) -> np.ndarray:
    """Return the value of each of the 256 bytes in a type."""
    byte = np.arange(256)
    if dtype == "I8":
        return byte.astype(np.int8).astype(np.float32)
    if dtype == "F8_E5M2":  # the upper half of an F16
        return (byte << 8).astype(np.uint16).view(np.float16).astype(np.float32)
    if dtype in ("F8_E8M0", "U8"):
        return np.where(byte == 255, np.nan, 2.0 ** (byte - 127)).astype(np.float32)
    exponent, fraction = byte >> 3 & 15, (byte & 7) / 8
    size = np.where(exponent, (1 + fraction) * 2.0 ** (exponent - 7), fraction * 2.0**-6)
    size[byte & 127 == 127] = np.nan
    return np.where(byte < 128, size, -size).astype(np.float32)

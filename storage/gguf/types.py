"""The types that a GGUF's tensors can have: those of our llama.cpp, and those of its forks.

ggml decides. It is asked only where the gguf package lags, so most headers are read without it.
"""

from collections.abc import Collection
from functools import cache

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from ...native.tensor_types import GgmlType, ggml_types
from ...report import UnsupportedError, some_of

_IN_THE_PACKAGE = {
    int(kind): GgmlType(kind.name, *sizes)
    for kind, sizes in GGML_QUANT_SIZES.items()
    if kind != GGMLQuantizationType.Q8_1  # it has a size there that ggml no longer uses
}
_DROPPED = {31: "Q4_0_4_4", 32: "Q4_0_4_8", 33: "Q4_0_8_8"}
_OF_IK_LLAMA = range(133, 400)
_IK_LLAMA_NAMES = {
    133: "Q6_0",
    137: "IQ2_K",
    138: "IQ3_K",
    139: "IQ4_K",
    140: "IQ5_K",
    141: "IQ6_K",
    144: "IQ4_KS",
    145: "IQ2_KS",
    146: "IQ4_KSS",
    152: "IQ5_KS",
    156: "IQ3_KS",
    153: "IQ2_KT",
    154: "IQ3_KT",
    155: "IQ4_KT",
    157: "IQ2_KL",
    158: "IQ1_KT",
}


def _find(number: int) -> GgmlType | None:
    if number in _OF_IK_LLAMA:
        return None
    return _IN_THE_PACKAGE.get(number) or ggml_types().get(number)


def is_known(number: int) -> bool:
    """True if our llama.cpp has a tensor type of this number."""
    return _find(number) is not None


def block_of(number: int) -> tuple[int, int]:
    """Return the weights and the bytes in one block of a known type."""
    return (_find(number) or ggml_types()[number])[1:]


def type_name(number: int) -> str:
    """Return a tensor type's name, or its number if it has none that we know."""
    if found := _find(number):
        return found.name
    return (_DROPPED | _IK_LLAMA_NAMES).get(number, f"type {number}")


@cache
def tensor_type(number: int) -> GGMLQuantizationType:
    """Return a known type as one of the gguf package's, even if that package does not list it."""
    if number in GGML_QUANT_SIZES:
        return GGMLQuantizationType(number)
    kind = int.__new__(GGMLQuantizationType, number)
    kind._name_, kind._value_ = ggml_types()[number].name, number
    return kind


def unknown_types(holder: object, numbers: Collection[int]) -> UnsupportedError | None:
    """Return the error that says whose types these are, if our llama.cpp lacks any of them."""
    if not (unknown := sorted(number for number in set(numbers) if not is_known(number))):
        return None
    has = f"{holder} has tensors of {some_of(list(map(type_name, unknown)))}"
    if all(number in _OF_IK_LLAMA for number in unknown):
        return UnsupportedError(
            f"{has}, which are for ik_llama.cpp and not for llama.cpp.",
            "Run it with ik_llama.cpp, or take a usual type, such as Q4_K_M or IQ4_XS.",
        )
    if _DROPPED.keys() >= set(unknown):
        return UnsupportedError(
            f"{has}, which llama.cpp has dropped.", "Take Q4_0, which it repacks as it loads."
        )
    return UnsupportedError(
        f"{has}, which glmtool's llama.cpp does not have.", "Run it with the program that made it."
    )

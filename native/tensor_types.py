"""Ask ggml for the names and the sizes of its types."""

from ctypes import c_char_p, c_int, c_int64, c_size_t
from functools import cache
from typing import NamedTuple

from .libllama import ggml, llama

_GUESSED = 1024  # a flag in llama_ftype


class GgmlType(NamedTuple):
    """A tensor type, which holds weights in blocks."""

    name: str
    block_weights: int
    block_bytes: int


@cache
def ggml_types() -> dict[int, GgmlType]:
    """Return every type that this llama.cpp loads, by its number."""
    # ggml aborts on a number past its last. Only this default says what GGML_TYPE_COUNT is.
    count = llama().llama_model_quantize_default_params().output_tensor_type
    name, weights = ggml("ggml_type_name", c_char_p, c_int), ggml("ggml_blck_size", c_int64, c_int)
    size = ggml("ggml_type_size", c_size_t, c_int)
    in_use = filter(weights, range(count))  # a type that was dropped has blocks of no weights
    return {n: GgmlType(name(n).decode().upper(), weights(n), size(n)) for n in in_use}


def llama_file_type_name(number: int) -> str | None:
    """Return llama.cpp's name for a `general.file_type`, if it has that one."""
    if not 0 <= number < _GUESSED:
        return None
    name = ggml("llama_ftype_name", c_char_p, c_int)(number).decode()
    return None if name.startswith("unknown") else name

"""The types that a file or a tensor can have."""

from typing import NamedTuple

from gguf import GGMLQuantizationType, LlamaFileType

from ..report import OptionError, excerpt

FLOATS = (GGMLQuantizationType.F32, GGMLQuantizationType.F16, GGMLQuantizationType.BF16)


class FileType(NamedTuple):
    """One of llama-quantize's mixes of tensor types, such as Q4_K_M, and its number."""

    name: str
    number: int

    @property
    def as_float(self) -> GGMLQuantizationType | None:
        return next((kind for kind in FLOATS if kind.name == self.name), None)


FILE_TYPES = {
    name: FileType(name, int(known))
    for known in LlamaFileType
    if (name := known.name.removeprefix("MOSTLY_").removeprefix("ALL_")) not in ("GUESSED", "NVFP4")
}
KEPT_TYPES = (FileType("NVFP4", int(LlamaFileType.MOSTLY_NVFP4)), FileType("F8_E4M3", 42))
"""llama-quantize cannot make these. They keep the weights of a source that has that type."""
_ALIASES = {"Q3_K": "Q3_K_M", "Q4_K": "Q4_K_M", "Q5_K": "Q5_K_M"}
_ALIASES |= {str(kind.number): name for name, kind in FILE_TYPES.items()}
# The others are for activations or integers, or need scales that are stored beside the tensor.
TENSOR_TYPES = {
    kind.name: kind
    for kind in GGMLQuantizationType
    if kind in FLOATS
    or (kind.name.startswith(("Q", "IQ", "TQ", "MXFP")) and kind.name not in ("Q8_1", "Q8_K"))
}


def parse_file_type(name: object) -> FileType:
    """Look up a file type by its name, in any letter case, or by its number."""
    known = str(name).strip().upper()
    for kind in KEPT_TYPES:
        if known in (kind.name, str(kind.number)):
            return kind
    if (known := _ALIASES.get(known, known)) not in FILE_TYPES:
        names = ", ".join(sorted(FILE_TYPES)).lower()
        raise OptionError(f"There is no output type {excerpt(name)}.", f"Use one of {names}.")
    return FILE_TYPES[known]


def parse_tensor_type(name: object) -> GGMLQuantizationType:
    """Look up a tensor type by its name, in any letter case."""
    if (known := str(name).strip().upper()) not in TENSOR_TYPES:
        names = ", ".join(sorted(TENSOR_TYPES)).lower()
        raise OptionError(f"A tensor has no type {excerpt(name)}.", f"Use one of {names}.")
    return TENSOR_TYPES[known]

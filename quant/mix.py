"""A mix: the file type of one output, and the tensors that depart from it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gguf import GGMLQuantizationType

from ..report import OptionError, excerpt
from .types import FileType, parse_file_type, parse_tensor_type

Patterns = tuple[tuple[str, GGMLQuantizationType], ...]


@dataclass(frozen=True, kw_only=True)
class TensorTypeOverrides:
    """The tensors whose types depart from a file type's usual mix."""

    patterns: Patterns = ()
    """The first pattern that matches a tensor's name decides its type."""
    output_type: GGMLQuantizationType | None = None
    embedding_type: GGMLQuantizationType | None = None
    pure: bool = False

    def over(self, general: "TensorTypeOverrides") -> "TensorTypeOverrides":
        """Merge these overrides with more general ones, which apply where these are silent."""
        return TensorTypeOverrides(
            patterns=self.patterns + general.patterns,
            output_type=general.output_type if self.output_type is None else self.output_type,
            embedding_type=(
                general.embedding_type if self.embedding_type is None else self.embedding_type
            ),
            pure=self.pure or general.pure,
        )


@dataclass(frozen=True)
class Mix:
    """The types of one output file."""

    name: str
    """It goes into the file's name."""
    type: FileType
    overrides: TensorTypeOverrides
    gptq: bool = False
    """True if its weights are rounded with error feedback."""

    @property
    def is_quantised(self) -> bool:
        return self.type.as_float is None


def parse_type_overrides(
    tensor_types: Mapping[str, str] | Sequence[str] = (),
    output_tensor_type: str | None = None,
    token_embedding_type: str | None = None,
    pure: bool = False,
) -> TensorTypeOverrides:
    """Parse the options that override types.

    `tensor_types` maps patterns to types, or lists them as PATTERN=TYPE.
    """
    if isinstance(tensor_types, Mapping):
        pairs = list(tensor_types.items())
    else:
        listed = [tensor_types] if isinstance(tensor_types, str) else tensor_types
        pairs = [_split_pattern(text) for text in listed]
    output, embedding = (
        None if name is None else parse_tensor_type(name)
        for name in (output_tensor_type, token_embedding_type)
    )
    patterns = tuple((_checked(pattern), parse_tensor_type(name)) for pattern, name in pairs)
    return TensorTypeOverrides(
        patterns=patterns, output_type=output, embedding_type=embedding, pure=pure
    )


def _split_pattern(text: str) -> tuple[str, str]:
    pattern, _, name = text.rpartition("=")
    if not pattern:
        raise OptionError(f"--tensor-type {excerpt(text)} must be REGEX=TYPE, as in ffn_down=q6_k.")
    return pattern, name


def _checked(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise OptionError(f"The pattern {excerpt(pattern)} is not valid: {error}.") from None
    return pattern


def usual_mix(name: object) -> Mix:
    """Return the mix that llama-quantize has under this name."""
    kind = parse_file_type(name)
    return Mix(kind.name, kind, TensorTypeOverrides())

"""The options of `convert` and `quantize`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from ..report import OptionError
from .declare import Flag
from .output import WriteOptions
from .running import GpuLayers
from .search import Gptq, SearchOptions, TargetBits, TargetSizes

Revision = Annotated[str | None, Flag("--revision REF", "The branch, tag or commit of a Hub id.")]
Stream = Annotated[
    bool, Flag("--stream", "Read the weights from the Hub as needed, and store none.")
]
RecipeFile = Annotated[
    Path | None, Flag("--recipe FILE", "A TOML file of outputs, each with its own mix of types.")
]
ImatrixFile = Annotated[
    Path | None, Flag("--imatrix FILE", "An importance matrix, from glmtool or llama.cpp.")
]
NewTemplate = Annotated[
    Path | None, Flag("--chat-template --chat-template-file FILE", "Use this chat template.")
]


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """Which checkpoint is read."""

    source: Annotated[
        str | Path, Flag("SOURCE", "A checkpoint or a LoRA adapter: a folder, a Hub id or a link.")
    ]
    revision: Revision = None
    base: Annotated[
        str | Path | None,
        Flag("--base SOURCE", "The base to merge an adapter into. Default: its own."),
    ] = None
    tokenizer: Annotated[
        str | Path | None, Flag("--tokenizer SOURCE", "Take the tokenizer from here.")
    ] = None
    stream: Stream = False


@dataclass(frozen=True, kw_only=True)
class TypeOptions:
    """Which type each output, and each tensor in it, gets."""

    outtype: Annotated[
        str | Sequence[str] | None,
        Flag("--outtype TYPES", "One type or several, such as q4_k_m,q8_0,bf16.", repeats=True),
    ] = None
    target_size: TargetSizes = None
    target_bpw: TargetBits = None
    gptq: Gptq = False
    recipe: RecipeFile = None
    imatrix: ImatrixFile = None
    tensor_types: Annotated[
        Mapping[str, str] | Sequence[str],
        Flag("--tensor-type REGEX=TYPE", "The type of matching tensors.", repeats=True),
    ] = ()
    output_tensor_type: Annotated[
        str | None, Flag("--output-tensor-type TYPE", "The type of output.weight.")
    ] = None
    token_embedding_type: Annotated[
        str | None, Flag("--token-embedding-type TYPE", "The type of token_embd.weight.")
    ] = None
    pure: Annotated[
        bool, Flag("--pure", "Give every matrix the same type, instead of the usual mix.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class ContentOptions:
    """What goes into a checkpoint's GGUF, and corrections to its metadata."""

    vocab_only: Annotated[bool, Flag("--vocab-only", "Leave out the weights.")] = False
    mtp: Annotated[bool, Flag("--no-mtp", "Leave out the multi-token prediction layers.")] = True
    mmproj: Annotated[bool, Flag("--mmproj", "Also write the projector, which images need.")] = (
        False
    )
    chatglm_version: Annotated[
        int | None, Flag("--chatglm-version N", "2 or 3, if the checkpoint does not show which.")
    ] = None
    pre_tokenizer: Annotated[
        str | None,
        Flag("--pre-tokenizer NAME", "llama.cpp's name for it, if it is not recognised."),
    ] = None
    chat_template: NewTemplate = None
    eog: Annotated[
        Sequence[str | int], Flag("--eog TOKEN", "Also stop on this spelling or id.", repeats=True)
    ] = ()
    metadata: Annotated[
        Path | None, Flag("--metadata FILE", "A JSON object of GGUF keys to set.")
    ] = None

    def __post_init__(self) -> None:
        if (version := self.chatglm_version) not in (None, 2, 3):
            raise OptionError(f"The ChatGLM version must be 2 or 3, and is {version}.")
        if self.mmproj and self.vocab_only:
            raise OptionError("--mmproj and --vocab-only contradict each other.", "Leave one out.")


@dataclass(frozen=True, kw_only=True)
class ConvertOptions:
    """Everything that `convert` is told. A cluster's workers are sent this."""

    origin: SourceOptions
    types: TypeOptions
    content: ContentOptions
    search: SearchOptions
    gpu_layers: GpuLayers = None
    write: WriteOptions


@dataclass(frozen=True, kw_only=True)
class QuantizeOptions:
    """Everything that `quantize` is told. A cluster's workers are sent this."""

    source: Annotated[
        str | Path,
        Flag("FILE", "A GGUF of any architecture, or any shard of one, here or on the Hub."),
    ]
    types: TypeOptions
    allow_requantize: Annotated[
        bool, Flag("--allow-requantize", "Also re-encode tensors that are already quantised.")
    ] = False
    search: SearchOptions
    gpu_layers: GpuLayers = None
    write: WriteOptions

"""The options of `convert` and `quantize`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from ..report import OptionError
from .declare import Flag
from .output import WriteOptions
from .running import GpuLayers
from .search import Gptq, SearchOptions, TargetBits, TargetSizes

COPY = "copy"
"""llama-quantize's name for the type that changes no tensor."""
Revision = Annotated[str | None, Flag("--revision REF", "The branch, tag or commit of a Hub id.")]
Base = Annotated[
    str | Path | None, Flag("--base SOURCE", "The base to merge an adapter into. Default: its own.")
]
Stream = Annotated[
    bool, Flag("--stream", "Read the weights from the Hub as needed, and store none.")
]
RecipeFile = Annotated[
    Path | None, Flag("--recipe FILE", "A TOML file of outputs, each with its own mix of types.")
]
ImatrixFile = Annotated[
    Path | None, Flag("--imatrix FILE", "An importance matrix, from glmtool or llama.cpp.")
]
Requantize = Annotated[
    bool, Flag("--allow-requantize", "Also re-encode tensors that are already quantised.")
]
Modelfile = Annotated[bool, Flag("--modelfile", "Also write a Modelfile, for `ollama create`.")]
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
    base: Base = None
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
    model_name: Annotated[str | None, Flag("--model-name NAME", "Its general.name.")] = None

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
    as_adapter: Annotated[
        bool,
        Flag("--as-adapter", "Write a LoRA adapter as a GGUF of its own, and do not merge it."),
    ] = False
    modelfile: Modelfile = False
    search: SearchOptions
    gpu_layers: GpuLayers = None
    write: WriteOptions

    def __post_init__(self) -> None:
        content = replace(self.content, metadata=None, model_name=None, mtp=True)
        is_plain = content == ContentOptions() and not (self.modelfile or self.origin.tokenizer)
        if self.as_adapter and not is_plain:
            raise OptionError(
                "An adapter's GGUF has no vocabulary, template or projector.",
                "Leave out --as-adapter, or the options for those.",
            )
        if self.modelfile and self.content.vocab_only:
            raise OptionError(
                "--modelfile and --vocab-only contradict each other.", "Leave one out."
            )


@dataclass(frozen=True, kw_only=True)
class GgufChanges:
    """llama-quantize's options for what it takes from its source, and from the matrix."""

    leave_output_tensor: Annotated[
        bool, Flag("--leave-output-tensor", "Keep output.weight as it is.")
    ] = False
    keep_split: Annotated[bool, Flag("--keep-split", "Write the same shards as it has.")] = False
    override_kv: Annotated[
        Sequence[str],
        Flag(
            "--override-kv KEY=TYPE:VALUE", "Set a key to an int, float, bool or str.", repeats=True
        ),
    ] = ()
    prune_layers: Annotated[
        Sequence[int | str], Flag("--prune-layers N,N", "Leave out these layers.", repeats=True)
    ] = ()
    include_weights: Annotated[
        Sequence[str],
        Flag("--include-weights NAME", "Use the matrix only where a name has this.", repeats=True),
    ] = ()
    exclude_weights: Annotated[
        Sequence[str],
        Flag("--exclude-weights NAME", "Use no matrix where a name has this.", repeats=True),
    ] = ()

    def __post_init__(self) -> None:
        if self.include_weights and self.exclude_weights:
            raise OptionError("Give --include-weights or --exclude-weights, not both.")


@dataclass(frozen=True, kw_only=True)
class QuantizeOptions:
    """Everything that `quantize` is told. A cluster's workers are sent this."""

    source: Annotated[
        str | Path,
        Flag("FILE", "A GGUF of any architecture, or any shard of one, here or on the Hub."),
    ]
    types: TypeOptions
    allow_requantize: Requantize = False
    changes: GgufChanges
    modelfile: Modelfile = False
    search: SearchOptions
    gpu_layers: GpuLayers = None
    write: WriteOptions

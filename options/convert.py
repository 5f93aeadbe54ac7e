"""The options of `convert` and `quantize`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from ..report import OptionError
from .declare import Flag, option, option_group, repeated, switch
from .output import WriteOptions
from .running import GpuLayers
from .search import SearchOptions

COPY = "copy"
"""llama-quantize's name for the type that changes no tensor."""
Revision = Annotated[str | None, Flag("--revision REF", "The branch, tag or commit of a Hub id.")]
Base = Annotated[
    str | Path | None,
    Flag("--base SOURCE", "The base to merge an adapter into. Default: the one that it names."),
]
Requantize = Annotated[
    bool, Flag("--allow-requantize", "Also re-encode tensors that are already quantised.")
]
Modelfile = Annotated[bool, Flag("--modelfile", "Also write a Modelfile, for `ollama create`.")]
OllamaTemplate = Annotated[
    bool, Flag("--ollama-template", "Translate the template into Go, for Ollama before 0.30.")
]
NewTemplate = Annotated[
    Path | None,
    Flag(
        "--chat-template --chat-template-file FILE",
        "Use this Jinja template in place of all the model's own.",
    ),
]


@option_group
class SourceOptions:
    """Which checkpoint is read."""

    source: Annotated[
        str | Path, Flag("SOURCE", "A checkpoint or a LoRA adapter: a folder, a Hub id or a link.")
    ]
    revision: Revision = None
    base: Base = None
    tokenizer: str | Path | None = option(
        "--tokenizer SOURCE",
        "Take the tokenizer from here, and any template or generation config that SOURCE lacks.",
    )
    stream: bool = switch("--stream", "Read the weights from the Hub as needed, and store none.")


@option_group
class TypeOptions:
    """Which type each output, and each tensor in it, gets."""

    outtype: str | Sequence[str] | None = repeated(
        "--outtype TYPES", "One type or several, such as q4_k_m,q8_0,bf16.", default=None
    )
    best: bool = switch(
        "--best", "Make the best file of each type's size: calibrate, search for a mix, run GPTQ."
    )
    size_only: bool = switch(
        "--size-only", "Let a search choose types that are slow on a CPU, as is best for a GPU."
    )
    target_size: int | str | Sequence[int | str] | None = repeated(
        "--target-size SIZES",
        "Find the best mix of at most this size, such as 14G or 13.5GiB.",
        default=None,
    )
    target_bpw: float | str | Sequence[float | str] | None = repeated(
        "--target-bpw N", "Find the best mix of at most N bits a weight.", default=None
    )
    gptq: bool = switch(
        "--gptq", "Round with error feedback: a better model in the same bytes, but slower."
    )
    recipe: Path | None = option(
        "--recipe FILE", "A TOML file of outputs, each with its own mix of types."
    )
    imatrix: Path | None = option(
        "--imatrix FILE", "An importance matrix, from glmtool or llama.cpp."
    )
    tensor_types: Mapping[str, str] | Sequence[str] = repeated(
        "--tensor-type REGEX=TYPE",
        "Give this type to each tensor whose name has the pattern. The first match wins.",
    )
    output_tensor_type: str | None = option(
        "--output-tensor-type TYPE", "The type of output.weight."
    )
    token_embedding_type: str | None = option(
        "--token-embedding-type TYPE", "The type of token_embd.weight."
    )
    pure: bool = switch("--pure", "Give every matrix the same type, instead of the usual mix.")


@option_group
class ContentOptions:
    """What goes into a checkpoint's GGUF, and corrections to its metadata."""

    vocab_only: bool = switch("--vocab-only", "Leave out the weights.")
    mtp: bool = switch("--no-mtp", "Leave out the multi-token prediction layers.", default=True)
    mmproj: bool = switch("--mmproj", "Also write the projector, which images need.")
    chatglm_version: int | None = option(
        "--chatglm-version N", "2 or 3, if the checkpoint does not show which."
    )
    pre_tokenizer: str | None = option(
        "--pre-tokenizer NAME",
        "llama.cpp's name for how the text is split, if that is not recognised.",
    )
    chat_template: NewTemplate = None
    eog: Sequence[str | int] = repeated(
        "--eog TOKEN", "Also stop on this token, by its spelling or its id."
    )
    metadata: Path | None = option("--metadata FILE", "A JSON object of GGUF keys to set.")
    model_name: str | None = option(
        "--model-name NAME", "The model's name, as general.name holds it."
    )

    def __post_init__(self) -> None:
        if (version := self.chatglm_version) not in (None, 2, 3):
            raise OptionError(f"The ChatGLM version must be 2 or 3, and is {version}.")
        if self.mmproj and self.vocab_only:
            raise OptionError("--mmproj and --vocab-only contradict each other.", "Leave one out.")


@option_group
class ConvertOptions:
    """Everything that `convert` is told. A cluster's workers are sent this."""

    origin: SourceOptions
    types: TypeOptions
    content: ContentOptions
    as_adapter: bool = switch(
        "--as-adapter", "Write a LoRA adapter as a GGUF of its own, and do not merge it."
    )
    mtp_only: bool = switch("--mtp", "Write only the MTP layer, to draft for another GGUF.")
    modelfile: Modelfile = False
    ollama_template: OllamaTemplate = False
    search: SearchOptions
    gpu_layers: GpuLayers = None
    write: WriteOptions

    def __post_init__(self) -> None:
        _require_modelfile(self)
        content = replace(self.content, metadata=None, model_name=None, mtp=True)
        is_plain = content == ContentOptions() and not (self.modelfile or self.origin.tokenizer)
        if self.as_adapter and not is_plain:
            raise OptionError(
                "An adapter's GGUF has no vocabulary, template or projector.",
                "Leave out --as-adapter, or the options for those.",
            )
        is_more = self.as_adapter or self.modelfile or self.content.mmproj
        if self.mtp_only and (is_more or self.content.vocab_only or not self.content.mtp):
            raise OptionError(
                "--mtp writes the MTP layer and nothing else.",
                "Leave out --no-mtp, --vocab-only, --mmproj, --modelfile and --as-adapter.",
            )
        if self.modelfile and self.content.vocab_only:
            raise OptionError(
                "--modelfile and --vocab-only contradict each other.", "Leave one out."
            )


@option_group
class GgufChanges:
    """llama-quantize's options for what it takes from its source, and from the matrix."""

    leave_output_tensor: bool = switch("--leave-output-tensor", "Keep output.weight as it is.")
    keep_split: bool = switch("--keep-split", "Cut the output into the same shards as the input.")
    override_kv: Sequence[str] = repeated(
        "--override-kv KEY=TYPE:VALUE", "Set a key to an int, float, bool or str."
    )
    prune_layers: Sequence[int | str] = repeated("--prune-layers N,N", "Leave out these layers.")
    include_weights: Sequence[str] = repeated(
        "--include-weights NAME", "Use the imatrix only for tensors with this in their name."
    )
    exclude_weights: Sequence[str] = repeated(
        "--exclude-weights NAME", "Use no imatrix for tensors with this in their name."
    )

    def __post_init__(self) -> None:
        if self.include_weights and self.exclude_weights:
            raise OptionError("Give --include-weights or --exclude-weights, not both.")


@option_group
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
    ollama_template: OllamaTemplate = False
    search: SearchOptions
    gpu_layers: GpuLayers = None
    write: WriteOptions

    def __post_init__(self) -> None:
        _require_modelfile(self)


def _require_modelfile(options: ConvertOptions | QuantizeOptions) -> None:
    if options.ollama_template and not options.modelfile:
        raise OptionError("--ollama-template is for --modelfile.")

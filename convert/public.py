"""The public functions. Their keywords are the fields of the groups in options/."""

# `calls` gives each function its body.
# pyright: reportReturnType=false

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..options.convert import SourceOptions
from ..options.keywords import calls, checked
from ..report import Reporter
from . import cache
from .converting import convert_checkpoint, quantize_gguf
from .sharding import merge_shards, split_model
from .write.result import Conversion

cached_conversion = checked(SourceOptions)(cache.cached_conversion)


@calls(convert_checkpoint)
def convert(
    source: str | Path,
    output: str | Path | None = None,
    *,
    outtype: str | Sequence[str] | None = None,
    best: bool = False,
    size_only: bool = False,
    target_size: int | str | Sequence[int | str] | None = None,
    target_bpw: float | str | Sequence[float | str] | None = None,
    gptq: bool = False,
    recipe: str | Path | None = None,
    imatrix: str | Path | None = None,
    tensor_types: Mapping[str, str] | Sequence[str] = (),
    output_tensor_type: str | None = None,
    token_embedding_type: str | None = None,
    pure: bool = False,
    prune_experts: int | str | None = None,
    calibrate: str | Path | Sequence[str | Path] | None = None,
    calibration_chunks: int | None = None,
    measure: bool = True,
    save_recipe: str | Path | None = None,
    work_dir: str | Path | None = None,
    gpu_layers: int | None = None,
    revision: str | None = None,
    vocab_only: bool = False,
    mtp: bool = True,
    mtp_only: bool = False,
    mmproj: bool = False,
    as_adapter: bool = False,
    modelfile: bool = False,
    ollama_template: bool = False,
    model_name: str | None = None,
    base: str | Path | None = None,
    tokenizer: str | Path | None = None,
    pre_tokenizer: str | None = None,
    chatglm_version: int | None = None,
    chat_template: str | Path | None = None,
    eog: Sequence[str | int] = (),
    metadata: str | Path | None = None,
    stream: bool = False,
    split_max_size: int | str | None = None,
    split_max_tensors: int | None = None,
    no_tensor_first_split: bool = False,
    resume: bool = False,
    part: str | tuple[int, int] | None = None,
    cluster: str | None = None,
    dry_run: bool = False,
    force: bool = False,
    threads: int | None = None,
    reporter: Reporter | None = None,
) -> Conversion:
    """Convert a checkpoint, a folder or a Hub id, to one GGUF or several, in one pass.

    `output` is a file, or a folder for files with the conventional names. By default it is the
    working directory. `outtype` is one type or several, by default the source's precision.
    `dry_run` returns the same result, but writes nothing and downloads no weights.
    `recipe`, `imatrix`, `chat_template` and `metadata` are paths. The rest are the command's
    options: see docs/convert.md, docs/quantize.md and docs/large-models.md.

    Raises GlmtoolError if it cannot be done, and then leaves `output` as it was, apart from the
    finished shards that the next call will keep.
    """


@calls(quantize_gguf)
def quantize(
    source: str | Path,
    output: str | Path | None = None,
    *,
    outtype: str | Sequence[str] | None = None,
    best: bool = False,
    size_only: bool = False,
    target_size: int | str | Sequence[int | str] | None = None,
    target_bpw: float | str | Sequence[float | str] | None = None,
    gptq: bool = False,
    recipe: str | Path | None = None,
    imatrix: str | Path | None = None,
    tensor_types: Mapping[str, str] | Sequence[str] = (),
    output_tensor_type: str | None = None,
    token_embedding_type: str | None = None,
    pure: bool = False,
    prune_experts: int | str | None = None,
    calibrate: str | Path | Sequence[str | Path] | None = None,
    calibration_chunks: int | None = None,
    measure: bool = True,
    save_recipe: str | Path | None = None,
    work_dir: str | Path | None = None,
    gpu_layers: int | None = None,
    allow_requantize: bool = False,
    leave_output_tensor: bool = False,
    keep_split: bool = False,
    override_kv: Sequence[str] = (),
    prune_layers: Sequence[int | str] = (),
    include_weights: Sequence[str] = (),
    exclude_weights: Sequence[str] = (),
    modelfile: bool = False,
    ollama_template: bool = False,
    split_max_size: int | str | None = None,
    split_max_tensors: int | None = None,
    no_tensor_first_split: bool = False,
    resume: bool = False,
    part: str | tuple[int, int] | None = None,
    cluster: str | None = None,
    dry_run: bool = False,
    force: bool = False,
    threads: int | None = None,
    reporter: Reporter | None = None,
) -> Conversion:
    """Quantise a GGUF of any architecture, given any of its shards. It works as `convert` does."""


@calls(split_model)
def split(
    file: str | Path,
    output: str | Path | None = None,
    *,
    split_max_size: int | str | None = None,
    split_max_tensors: int | None = None,
    no_tensor_first_split: bool = False,
    dry_run: bool = False,
    force: bool = False,
    reporter: Reporter | None = None,
) -> tuple[Path, ...]:
    """Cut a GGUF into shards. `output` is the start of their names, or their folder."""


@calls(merge_shards)
def merge(
    file: str | Path,
    output: str | Path | None = None,
    *,
    dry_run: bool = False,
    force: bool = False,
    reporter: Reporter | None = None,
) -> Path:
    """Join a split model, from any of its shards, into one file."""

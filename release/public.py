"""The public functions. Their keywords are the fields of the groups in options/."""

# `calls` gives each function its body.
# pyright: reportReturnType=false

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..audit import checking, diffing, inspection
from ..audit.checking import Report, check_file
from ..audit.editing import Edit, edit_file
from ..audit.repairing import Repair, repair_file
from ..audit.verification.results import Ranking, Verification
from ..audit.verification.verifying import verify_file, verify_files
from ..measure.calibrating import Calibration, compute_imatrix
from ..options.audit import CheckOptions
from ..options.hardware import Hardware
from ..options.keywords import calls, checked
from ..options.release import SHARD_SIZE
from ..report import Reporter
from .releasing import Release, make_release

inspect = checked(CheckOptions)(inspection.inspect)
diff = checked()(diffing.diff)
check_folder = checked(CheckOptions)(checking.check_folder)


@calls(check_file)
def check(
    file: str | Path,
    *,
    source: str | Path | None = None,
    source_revision: str | None = None,
    base: str | Path | None = None,
    revision: str | None = None,
    deep: bool = False,
    ignore: Collection[str] = (),
    mmproj: str | Path | None = None,
    reporter: Reporter | None = None,
) -> Report:
    """Look for faults in a GGUF, here or on the Hub. docs/findings.md lists them.

    `source` is its checkpoint, whose weights are not needed. `deep` reads every weight.
    """


@calls(repair_file)
def repair(
    file: str | Path,
    output: str | Path | None = None,
    *,
    in_place: bool = False,
    source: str | Path | None = None,
    source_revision: str | None = None,
    base: str | Path | None = None,
    ignore: Collection[str] = (),
    mmproj: str | Path | None = None,
    dry_run: bool = False,
    force: bool = False,
    reporter: Reporter | None = None,
) -> Repair:
    """Fix what `check` finds and metadata can fix, in `output` or in place.

    A crash at any moment leaves the old file or the new one.
    """


@calls(edit_file)
def edit(
    file: str | Path,
    output: str | Path | None = None,
    *,
    in_place: bool = False,
    values: Mapping[str, Any] | None = None,
    remove: Sequence[str] = (),
    chat_template: str | Path | None = None,
    add_stops: Sequence[str | int] = (),
    dry_run: bool = False,
    force: bool = False,
    reporter: Reporter | None = None,
) -> Edit:
    """Change a GGUF's metadata, in `output` or in place, as safely as `repair` does.

    A key in `values` keeps its type, unless its value is text of the form TYPE:VALUE.
    `chat_template` is a path. `add_stops` holds spellings or ids.
    """


@calls(verify_file)
def verify(
    file: str | Path,
    *,
    source: str | Path | None = None,
    source_revision: str | None = None,
    base: str | Path | None = None,
    baseline: str | Path | None = None,
    save_logits: str | Path | None = None,
    text: str | Path | None = None,
    context: int | None = None,
    chunks: int | None = None,
    max_kl: float | None = None,
    overrule: Sequence[str] = (),
    behaviour: bool = True,
    logits: bool = False,
    force: bool = False,
    threads: int | None = None,
    gpu_layers: int | None = None,
    hardware: Hardware | None = None,
    reporter: Reporter | None = None,
) -> Verification:
    """Run a GGUF, and compare it with its checkpoint. docs/verify.md describes the steps.

    `baseline` is a GGUF, or logits that `save_logits` wrote. With no baseline, the logits that are
    saved are the file's own. `text` is the path of what both are run on.
    """


@calls(verify_files)
def compare(
    files: Sequence[str | Path],
    *,
    source: str | Path | None = None,
    source_revision: str | None = None,
    base: str | Path | None = None,
    baseline: str | Path | None = None,
    save_logits: str | Path | None = None,
    text: str | Path | None = None,
    context: int | None = None,
    chunks: int | None = None,
    max_kl: float | None = None,
    overrule: Sequence[str] = (),
    behaviour: bool = True,
    logits: bool = False,
    force: bool = False,
    threads: int | None = None,
    gpu_layers: int | None = None,
    hardware: Hardware | None = None,
    reporter: Reporter | None = None,
) -> Ranking:
    """Run `verify` on several GGUFs of one model, on the same text, and compare each pair."""


@calls(compute_imatrix)
def imatrix(
    model: str | Path | None,
    output: str | Path,
    *,
    text: str | Path | Sequence[str | Path] | None = None,
    messages: str | Path | None = None,
    merge: Sequence[str | Path] = (),
    context: int | None = None,
    chunks: int | None = None,
    from_chunk: int = 0,
    process_output: bool = False,
    parse_special: bool = False,
    force: bool = False,
    threads: int | None = None,
    gpu_layers: int | None = None,
    hardware: Hardware | None = None,
    reporter: Reporter | None = None,
) -> Calibration:
    """Run a GGUF over `text` and `messages`, both paths, and write its importance matrix.

    The imatrices in `merge` are added to it. With only those, `model` may be None. A call that was
    interrupted goes on from where it was.
    """


@calls(make_release)
def release(
    source: str | Path,
    folder: str | Path,
    *,
    outtype: str | Sequence[str] | None = None,
    best: bool = False,
    size_only: bool = False,
    target_size: int | str | Sequence[int | str] | None = None,
    target_bpw: float | str | Sequence[float | str] | None = None,
    gptq: bool = False,
    recipe: str | Path | None = None,
    tensor_types: Mapping[str, str] | Sequence[str] = (),
    output_tensor_type: str | None = None,
    token_embedding_type: str | None = None,
    pure: bool = False,
    baseline: str | None = None,
    allow_requantize: bool = False,
    base: str | Path | None = None,
    tokenizer: str | Path | None = None,
    vocab_only: bool = False,
    mtp: bool = True,
    mmproj: bool = False,
    pre_tokenizer: str | None = None,
    chatglm_version: int | None = None,
    chat_template: str | Path | None = None,
    eog: Sequence[str | int] = (),
    metadata: str | Path | None = None,
    model_name: str | None = None,
    prune_experts: int | str | None = None,
    calibrate: str | Path | Sequence[str | Path] | None = None,
    calibration_chunks: int | None = None,
    measure: bool = True,
    save_recipe: str | Path | None = None,
    work_dir: str | Path | None = None,
    imatrix: str | Path | None = None,
    use_imatrix: bool = True,
    text: str | Path | None = None,
    context: int | None = None,
    chunks: int | None = None,
    max_kl: float | None = None,
    max_kl_for: Mapping[str, float] | None = None,
    overrule: Sequence[str] = (),
    behaviour: bool = True,
    against: Sequence[str | Path] = (),
    stock: bool = True,
    split_max_size: int | str = SHARD_SIZE,
    split_max_tensors: int | None = None,
    no_tensor_first_split: bool = False,
    revision: str | None = None,
    stream: bool = False,
    repository: str | None = None,
    base_model: str | None = None,
    base_model_relation: str | None = None,
    card_template: str | Path | None = None,
    ollama_template: bool = False,
    upload: bool = False,
    private: bool = False,
    dry_run: bool = False,
    force: bool = False,
    threads: int | None = None,
    gpu_layers: int | None = None,
    hardware: Hardware | None = None,
    reporter: Reporter | None = None,
) -> Release:
    """Convert to a ladder of types, check and verify each, and describe them in `folder`.

    Files that an earlier call finished are kept, and so are the other types that it released.
    Raises FaultError at the first fault, and the folder then has no manifest. If a type fails a
    step of `verify`, the others are released first, and it then raises LeftOutError.
    """

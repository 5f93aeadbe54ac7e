"""The verb `convert`."""

import os
from collections.abc import Sequence
from pathlib import Path

from gguf import GGMLQuantizationType

from ..markup.template import read_template_file
from ..native.devices import usable_cores
from ..report import GlmtoolError, Reporter
from ..storage.output import check_output, require_room
from .checkpoint.checkpoint import open_checkpoint
from .options import Options
from .overrides import read_overrides
from .plan import Plan, make_plan
from .quant.types import parse_outtype
from .result import Conversion, OutputFile, OutputTensor
from .stream import write_plan

_MAX_DEFAULT_THREADS = 64  # past this the disk is the limit, and each thread holds some 10 MB


def convert(
    source: str | Path,
    output: str | Path | None = None,
    *,
    outtype: str | None = None,
    revision: str | None = None,
    vocab_only: bool = False,
    mtp: bool = True,
    base: str | Path | None = None,
    tokenizer: str | Path | None = None,
    pre_tokenizer: str | None = None,
    chatglm_version: int | None = None,
    chat_template: str | Path | None = None,
    eog: Sequence[str | int] = (),
    metadata: str | Path | None = None,
    dry_run: bool = False,
    force: bool = False,
    threads: int | None = None,
    reporter: Reporter | None = None,
) -> Conversion:
    """Convert a checkpoint, a folder or a Hub id, to GGUF.

    `output` is a file, or a folder for a file with the conventional name. By default it is the
    working directory. `outtype` is f32, f16, bf16 or q8_0, by default the source's precision.
    `dry_run` returns the same result, but writes nothing and downloads no weights.
    `chat_template` and `metadata` are paths. The rest are the command's options: see
    docs/convert.md.

    Raises GlmtoolError if it cannot be done, and then leaves `output` as it was.
    """
    reporter = reporter or Reporter()
    if threads is not None and threads < 1:
        raise GlmtoolError(f"threads must be at least 1, and is {threads}.")
    if chatglm_version not in (None, 2, 3):
        raise GlmtoolError(f"The ChatGLM version must be 2 or 3, and is {chatglm_version}.")
    options = Options(
        outtype=parse_outtype(outtype),
        vocab_only=vocab_only,
        mtp=mtp,
        pre_tokenizer=pre_tokenizer,
        chatglm_version=chatglm_version,
        chat_template=None if chat_template is None else read_template_file(Path(chat_template)),
        eog=(eog,) if isinstance(eog, str) else tuple(eog),
        overrides=None if metadata is None else read_overrides(Path(metadata)),
    )
    checkpoint = open_checkpoint(
        source, reporter, revision=revision, base=base, tokenizer=tokenizer
    )
    plan = make_plan(checkpoint, options, reporter)
    result = _describe(plan, output)
    path = result.files[0].path
    if not dry_run:
        fetch_and_write(plan, path, force, threads, reporter)
        return result
    try:
        _check_destination(plan, path, force)
    except GlmtoolError as obstacle:
        reporter.warning(str(obstacle))
    return result


def fetch_and_write(
    plan: Plan, path: Path, force: bool, threads: int | None, reporter: Reporter
) -> None:
    _check_destination(plan, path, force)
    for source, file in plan.files:
        source.path(file)
    threads = threads or min(usable_cores(), _MAX_DEFAULT_THREADS)
    write_plan(plan, path, replace=force, threads=threads, reporter=reporter)


def _check_destination(plan: Plan, path: Path, force: bool) -> None:
    check_output(path, plan.size, force)
    needs = (source.room_to_fetch(file) for source, file in plan.files)
    if downloads := {place: size for need in needs for place, size in need.items()}:
        what = f"Downloading the weights (to HF_HOME) and writing {path}"
        require_room(what, {**downloads, path.parent: plan.size})


def _describe(plan: Plan, output: str | Path | None) -> Conversion:
    outtype = None if plan.outtype is None else plan.outtype.name
    path = _output_path(output, outtype, plan.name.file_name(outtype))
    tensors = tuple(
        OutputTensor(info.name, info.shape, GGMLQuantizationType(info.type).name, info.size)
        for info, _ in plan.tensors
    )
    file = OutputFile(path, outtype, plan.size, tensors)
    return Conversion(plan.architecture, plan.parameters, tuple(plan.stop_tokens), (file,))


def _output_path(output: str | Path | None, outtype: str | None, default_name: str) -> Path:
    text = os.fspath(output or ".")
    # The placeholders of llama.cpp's converter, which publishers have in their scripts.
    label = outtype or "vocab"
    text = text.replace("{ftype}", label.lower()).replace("{FTYPE}", label.upper())
    path = Path(text).expanduser()
    return path / default_name if text.endswith("/") or path.is_dir() else path

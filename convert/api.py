"""The verbs `convert` and `quantize`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..markup.template import read_template_file
from ..report import GlmtoolError, Reporter
from ..storage.splitting import Splitting, read_splitting
from .checkpoint.checkpoint import open_checkpoint
from .cluster import hand_off_to
from .deliver import Delivery, deliver, read_part
from .from_checkpoint import read_checkpoint
from .from_gguf import gguf_content
from .options import Options
from .overrides import read_overrides
from .plan import make_plan
from .quant.imatrix import read_imatrix
from .quant.mix import read_mixes, read_tuning
from .result import Conversion


def convert(
    source: str | Path,
    output: str | Path | None = None,
    *,
    outtype: str | Sequence[str] | None = None,
    recipe: str | Path | None = None,
    imatrix: str | Path | None = None,
    tensor_types: Mapping[str, str] | Sequence[str] = (),
    output_tensor_type: str | None = None,
    token_embedding_type: str | None = None,
    pure: bool = False,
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
    arguments, reporter = locals().copy(), reporter or Reporter()
    splitting, delivery = _read_delivery(convert, arguments, reporter)
    if chatglm_version not in (None, 2, 3):
        raise GlmtoolError(f"The ChatGLM version must be 2 or 3, and is {chatglm_version}.")
    tuning = read_tuning(tensor_types, output_tensor_type, token_embedding_type, pure)
    mixes = read_mixes(outtype, None if recipe is None else Path(recipe), tuning)
    importance = None if imatrix is None else read_imatrix(Path(imatrix))
    options = Options(
        vocab_only=vocab_only,
        mtp=mtp,
        pre_tokenizer=pre_tokenizer,
        chatglm_version=chatglm_version,
        chat_template=None if chat_template is None else read_template_file(Path(chat_template)),
        eog=(eog,) if isinstance(eog, str) else tuple(eog),
        overrides=None if metadata is None else read_overrides(Path(metadata)),
    )
    checkpoint = open_checkpoint(
        source, reporter, revision=revision, base=base, tokenizer=tokenizer, stream=stream
    )
    if checkpoint.source.is_remote:
        arguments["revision"] = checkpoint.source.commit  # a branch may move meanwhile
    elif stream and not checkpoint.model.is_remote:
        reporter.notice(f"--stream has no effect, because {source} is on this machine.")
    content = read_checkpoint(checkpoint, options, reporter)
    plan = make_plan(content, mixes, reporter, imatrix=importance, splitting=splitting)
    return deliver(plan, delivery, reporter)


def quantize(
    source: str | Path,
    output: str | Path | None = None,
    *,
    outtype: str | Sequence[str] | None = None,
    recipe: str | Path | None = None,
    imatrix: str | Path | None = None,
    tensor_types: Mapping[str, str] | Sequence[str] = (),
    output_tensor_type: str | None = None,
    token_embedding_type: str | None = None,
    pure: bool = False,
    allow_requantize: bool = False,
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
    """The same from a GGUF of any architecture, or from any shard of one."""
    arguments, reporter = locals().copy(), reporter or Reporter()
    splitting, delivery = _read_delivery(quantize, arguments, reporter)
    tuning = read_tuning(tensor_types, output_tensor_type, token_embedding_type, pure)
    if not (mixes := read_mixes(outtype, None if recipe is None else Path(recipe), tuning)):
        raise GlmtoolError("Name a type with --outtype, such as q4_k_m, or give a --recipe.")
    importance = None if imatrix is None else read_imatrix(Path(imatrix))
    content = gguf_content(Path(source).expanduser())
    plan = make_plan(
        content,
        mixes,
        reporter,
        imatrix=importance,
        allow_requantize=allow_requantize,
        splitting=splitting,
    )
    return deliver(plan, delivery, reporter)


def _read_delivery(
    verb: Callable[..., Conversion], arguments: Mapping[str, Any], reporter: Reporter
) -> tuple[Splitting, Delivery]:
    """From the whole call, since a cluster's workers repeat it."""
    splitting = read_splitting(
        arguments["split_max_size"],
        arguments["split_max_tensors"],
        arguments["no_tensor_first_split"],
    )
    cluster = arguments["cluster"]
    return splitting, Delivery(
        **{name: arguments[name] for name in ("output", "dry_run", "force", "threads")},
        resumes=arguments["resume"] or bool(splitting),
        part=read_part(arguments["part"]),
        hand_off=hand_off_to(cluster, verb, arguments, reporter) if cluster else None,
    )

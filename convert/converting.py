"""The verbs `convert` and `quantize`: each reads its source, and hands it to pipeline.py."""

from dataclasses import replace

from ..library.names import SHORT_HASH
from ..library.resolve import fetch_gguf
from ..measure.imatrix import Imatrix, read_imatrix
from ..model.given_keys import with_own_keys
from ..options.convert import COPY, ConvertOptions, QuantizeOptions
from ..options.declare import input_paths
from ..options.running import DeviceOptions
from ..quant.mix import Mix
from ..report import OptionError, Reporter
from ..storage.source import Source
from ..system.resources import usable_cores
from .content import ModelContent
from .mixes import listed, read_outputs
from .pipeline import run_pipeline
from .read.adapter import read_adapter
from .read.checkpoint.checkpoint import open_checkpoint
from .read.from_checkpoint import read_checkpoint
from .read.from_gguf import gguf_content, name_with_type, open_source_gguf
from .read.gguf_changes import (
    adjusted_imatrix,
    changed_keys,
    for_the_model,
    pruned_layers,
    read_settings,
)
from .read.mtp_alone import mtp_alone
from .read.projector import read_projector
from .request import ConversionRequest
from .targets import MixRequest
from .write.cluster import HandOff, hand_off_to_cluster
from .write.companions import Companions, plan_projector, prepare_companions, write_companions
from .write.outputs import write_outputs
from .write.plan import plan_copy
from .write.result import Conversion


def convert_checkpoint(options: ConvertOptions, reporter: Reporter) -> Conversion:
    """Read a checkpoint or an adapter, and convert it."""
    origin, (mixes, imatrix_path) = options.origin, read_outputs(options.types)
    checkpoint = open_checkpoint(origin, reporter)
    if checkpoint.source.is_remote:  # a branch may move before a cluster's workers read it
        if options.write.share:
            _require_commit(checkpoint.source)
        options = replace(options, origin=replace(origin, revision=checkpoint.source.commit))
    elif origin.stream and not checkpoint.model.is_remote:
        reporter.notice(f"--stream has no effect, because {origin.source} is on this machine.")
    hand_off = hand_off_to_cluster(convert_checkpoint, options, reporter)
    imatrix = imatrix_path and read_imatrix(imatrix_path)
    if options.as_adapter:
        if any(mix.is_quantised for mix in mixes):
            raise OptionError("An adapter is not quantised.", "Give --outtype f16, bf16 or f32.")
        adapter = read_adapter(checkpoint, options.content, reporter)
        return _convert(adapter, mixes, imatrix, options, hand_off, reporter)
    writes_all = not (options.write.dry_run or options.write.share or hand_off)
    content = read_checkpoint(checkpoint, options.content, reporter, read_ahead=writes_all)
    content = mtp_alone(content, origin.source) if options.mtp_only else content
    # Of several workers, only the first writes the projector.
    sees = options.content.mmproj and (options.write.share or (1,))[0] == 1
    projector = read_projector(checkpoint, content, reporter) if sees else None
    return _convert(content, mixes, imatrix, options, hand_off, reporter, projector)


def quantize_gguf(options: QuantizeOptions, reporter: Reporter) -> Conversion:
    """Read a GGUF, apply llama-quantize's changes to it, and convert it."""
    changes, settings = options.changes, read_settings(options.changes)
    copies = [name.lower() for name in listed(options.types.outtype)] == [COPY]
    prunes = options.search.experts_to_remove != 0
    if not (copies or prunes or read_outputs(options.types).mixes):
        is_zero = options.search.prune_experts is not None
        raise OptionError(
            "--prune-experts 0 removes nothing, so there is nothing to write. " * is_zero
            + "Name a type with --outtype, such as q4_k_m, or give a --target-size or a --recipe."
        )
    hand_off = hand_off_to_cluster(quantize_gguf, options, reporter)
    model = open_source_gguf(fetch_gguf(options.source, reporter))
    pruned, settings = pruned_layers(changes, model), with_own_keys(model, settings)
    options = for_the_model(options, model, pruned)
    keys = changed_keys(model, pruned, settings)
    model.announce_spelling(reporter)
    model.apply(settings)  # llama.cpp is then tried on them
    content = gguf_content(model, pruned, is_copy=copies)
    content = replace(
        content, metadata=content.metadata | keys, gguf=None if keys else content.gguf
    )
    if copies and not prunes:
        return _copy(content, options, hand_off, reporter)
    mixes, imatrix_path = ([], options.types.imatrix) if copies else read_outputs(options.types)
    if not mixes:
        content = replace(content, file_name=lambda _: name_with_type(model))
    if (changes.include_weights or changes.exclude_weights) and not imatrix_path:
        raise OptionError("--include-weights and --exclude-weights need an --imatrix.")
    imatrix = imatrix_path and adjusted_imatrix(changes, model, pruned, read_imatrix(imatrix_path))
    return _convert(content, mixes, imatrix, options, hand_off, reporter)


def _require_commit(source: Source) -> None:
    """Workers that share no disk could not tell that a branch has moved between them."""
    revision = source.revision or ""
    if len(revision) < SHORT_HASH or not str(source.commit).startswith(revision):
        raise OptionError(
            "--part needs a commit, or the parts could come from different ones.",
            f"Give every part --revision {source.commit}.",
        )


def _convert(
    content: ModelContent,
    mixes: list[Mix | MixRequest],
    imatrix: Imatrix | None,
    options: ConvertOptions | QuantizeOptions,
    hand_off: HandOff | None,
    reporter: Reporter,
    projector: ModelContent | None = None,
) -> Conversion:
    """Turn a verb's options into a request, and run the pipeline."""
    threads = options.write.threads and min(options.write.threads, usable_cores())
    request = ConversionRequest(
        mixes=mixes,
        imatrix=imatrix,
        search=options.search,
        devices=DeviceOptions(threads=threads, gpu_layers=options.gpu_layers),
        write=options.write,
        allow_requantize=isinstance(options, QuantizeOptions) and options.allow_requantize,
        companions=Companions(
            recipe=options.search.save_recipe,
            projector=projector and plan_projector(projector, mixes, reporter),
            modelfile=options.modelfile,
            ollama_template=options.ollama_template,
        ),
        hand_off=hand_off,
        copies=isinstance(options, QuantizeOptions) and not mixes,
    )
    _, result = run_pipeline(content.also_reading(input_paths(options)), request, reporter)
    return result


def _copy(
    content: ModelContent, options: QuantizeOptions, hand_off: HandOff | None, reporter: Reporter
) -> Conversion:
    """Write every tensor as it is, which leaves nothing to calibrate or to choose."""
    plan, write = plan_copy(content, options.write.shards), options.write
    wanted = Companions(modelfile=options.modelfile, ollama_template=options.ollama_template)
    companions = prepare_companions(plan, wanted, write, reporter)
    return write_companions(companions, write_outputs(plan, write, reporter, hand_off), reporter)

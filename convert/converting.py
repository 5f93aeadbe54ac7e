"""The verbs `convert` and `quantize`: read the source, plan the files, and write them."""

from dataclasses import replace

from ..measure.imatrix import read_imatrix
from ..modelfile.resolve import fetch_gguf
from ..options.convert import ConvertOptions, QuantizeOptions
from ..options.declare import input_paths
from ..report import OptionError, Reporter
from .checkpoint.checkpoint import open_checkpoint
from .cluster import hand_off_to_cluster
from .deliver import deliver
from .from_checkpoint import read_checkpoint
from .from_gguf import gguf_content
from .mixes import read_mixes
from .plan import make_plan
from .result import Conversion


def convert_checkpoint(options: ConvertOptions, reporter: Reporter) -> Conversion:
    origin, types, write = options.origin, options.types, options.write
    mixes, imatrix = read_mixes(types), types.imatrix and read_imatrix(types.imatrix)
    checkpoint = open_checkpoint(origin, reporter)
    if checkpoint.source.is_remote:  # a branch may move before a cluster's workers read it
        options = replace(options, origin=replace(origin, revision=checkpoint.source.commit))
    elif origin.stream and not checkpoint.model.is_remote:
        reporter.notice(f"--stream has no effect, because {origin.source} is on this machine.")
    hand_off = hand_off_to_cluster(convert_checkpoint, options, reporter)
    content = read_checkpoint(checkpoint, options.content, reporter)
    content = content.also_reading(input_paths(options))
    plan = make_plan(content, mixes, reporter, imatrix=imatrix, shards=write.shards)
    return deliver(plan, write, reporter, hand_off)


def quantize_gguf(options: QuantizeOptions, reporter: Reporter) -> Conversion:
    types, write = options.types, options.write
    if not (mixes := read_mixes(types)):
        raise OptionError("Name a type with --outtype, such as q4_k_m, or give a --recipe.")
    imatrix = types.imatrix and read_imatrix(types.imatrix)
    hand_off = hand_off_to_cluster(quantize_gguf, options, reporter)
    plan = make_plan(
        gguf_content(fetch_gguf(options.source, reporter)).also_reading(input_paths(options)),
        mixes,
        reporter,
        imatrix=imatrix,
        allow_requantize=options.allow_requantize,
        shards=write.shards,
    )
    return deliver(plan, write, reporter, hand_off)

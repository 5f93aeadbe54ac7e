"""The verbs `convert` and `quantize`: read the source, plan the files, and write them."""

from dataclasses import replace

from ..modelfile.resolve import fetch_gguf
from ..options.convert import ConvertOptions, QuantizeOptions
from ..options.declare import input_paths
from ..options.running import DeviceOptions
from ..report import OptionError, Reporter
from ..system.resources import usable_cores
from .checkpoint.checkpoint import open_checkpoint
from .cluster import HandOff, hand_off_to_cluster
from .content import ModelContent
from .deliver import deliver, first_path, require_deliverable
from .from_checkpoint import read_checkpoint
from .from_gguf import gguf_content
from .mixes import Outputs, read_outputs
from .projector import beside, plan_projector, read_projector
from .result import Conversion
from .search.saving import require_savable, save_recipe
from .search.searching import plan_outputs


def convert_checkpoint(options: ConvertOptions, reporter: Reporter) -> Conversion:
    origin, outputs = options.origin, read_outputs(options.types)
    checkpoint = open_checkpoint(origin, reporter)
    if checkpoint.source.is_remote:  # a branch may move before a cluster's workers read it
        options = replace(options, origin=replace(origin, revision=checkpoint.source.commit))
    elif origin.stream and not checkpoint.model.is_remote:
        reporter.notice(f"--stream has no effect, because {origin.source} is on this machine.")
    hand_off = hand_off_to_cluster(convert_checkpoint, options, reporter)
    writes_all = not (options.write.dry_run or options.write.share or hand_off)
    content = read_checkpoint(checkpoint, options.content, reporter, read_ahead=writes_all)
    # Of several workers, only the first writes the projector.
    sees = options.content.mmproj and (options.write.share or (1,))[0] == 1
    projector = read_projector(checkpoint, content, reporter) if sees else None
    return _write(content, outputs, options, hand_off, reporter, projector)


def quantize_gguf(options: QuantizeOptions, reporter: Reporter) -> Conversion:
    if not (outputs := read_outputs(options.types)).mixes:
        raise OptionError(
            "Name a type with --outtype, such as q4_k_m, or give a --target-size or a --recipe."
        )
    hand_off = hand_off_to_cluster(quantize_gguf, options, reporter)
    content = gguf_content(fetch_gguf(options.source, reporter))
    return _write(content, outputs, options, hand_off, reporter)


def _write(
    content: ModelContent,
    outputs: Outputs,
    options: ConvertOptions | QuantizeOptions,
    hand_off: HandOff | None,
    reporter: Reporter,
    projector: ModelContent | None = None,
) -> Conversion:
    search, write = options.search, options.write
    content = content.also_reading(input_paths(options))
    if recipe := search.save_recipe:
        require_savable(recipe, content.inputs, write)
    devices = DeviceOptions(
        threads=write.threads and min(write.threads, usable_cores()), gpu_layers=options.gpu_layers
    )
    requantises = isinstance(options, QuantizeOptions) and options.allow_requantize
    plan = plan_outputs(
        content, outputs, search, write, devices, reporter, allow_requantize=requantises
    )
    if recipe and not (write.dry_run or write.share):
        save_recipe(plan, recipe, write.force, reporter)
    if projector is None:
        return deliver(plan, write, reporter, hand_off)
    its_plan, its_place = (
        plan_projector(projector, outputs.mixes, reporter),
        beside(first_path(plan, write), write),
    )
    if not write.dry_run:
        require_deliverable(its_plan, its_place)
    model, seeing = deliver(plan, write, reporter, hand_off), deliver(its_plan, its_place, reporter)
    return replace(model, projector=seeing.files[0], written=model.written + seeing.written)

"""The verbs `convert` and `quantize`: read the source, plan the files, and write them."""

import os
from dataclasses import replace
from functools import partial

from ..library.names import SHORT_HASH
from ..library.resolve import fetch_gguf
from ..options.convert import COPY, ConvertOptions, QuantizeOptions
from ..options.declare import input_paths
from ..options.running import DeviceOptions
from ..report import OptionError, Quiet, Reporter
from ..storage.disk.output import require_text_writable, write_text
from ..storage.disk.ownership import Ledger, require_apart
from ..storage.source import Source
from ..system.resources import usable_cores
from .content import ModelContent
from .mixes import Outputs, listed, read_outputs
from .optimize.saving import recipe_paths, require_savable, save_recipe
from .optimize.search.searching import plan_outputs
from .read.adapter import read_adapter
from .read.checkpoint.checkpoint import open_checkpoint
from .read.from_checkpoint import read_checkpoint
from .read.from_gguf import gguf_content, open_source_gguf
from .read.gguf_changes import (
    adjusted_imatrix,
    for_the_model,
    keys_without_layers,
    pruned_layers,
    read_settings,
)
from .read.projector import beside, plan_projector, read_projector
from .write.cluster import HandOff, hand_off_to_cluster
from .write.deliver import deliver, first_path, output_paths, require_deliverable
from .write.plan import Plan, plan_copy
from .write.result import Conversion, recommended


def convert_checkpoint(options: ConvertOptions, reporter: Reporter) -> Conversion:
    origin, outputs = options.origin, read_outputs(options.types)
    checkpoint = open_checkpoint(origin, reporter)
    if checkpoint.source.is_remote and options.write.share:
        _require_commit(checkpoint.source)
    if checkpoint.source.is_remote:  # a branch may move before a cluster's workers read it
        options = replace(options, origin=replace(origin, revision=checkpoint.source.commit))
    elif origin.stream and not checkpoint.model.is_remote:
        reporter.notice(f"--stream has no effect, because {origin.source} is on this machine.")
    hand_off = hand_off_to_cluster(convert_checkpoint, options, reporter)
    if options.as_adapter:
        if any(mix.type.as_float is None for mix in outputs.mixes):
            raise OptionError("An adapter is not quantised.", "Give --outtype f16, bf16 or f32.")
        adapter = read_adapter(checkpoint, options.content, reporter)
        return _write(adapter, outputs, options, hand_off, reporter)
    writes_all = not (options.write.dry_run or options.write.share or hand_off)
    content = read_checkpoint(checkpoint, options.content, reporter, read_ahead=writes_all)
    # Of several workers, only the first writes the projector.
    sees = options.content.mmproj and (options.write.share or (1,))[0] == 1
    projector = read_projector(checkpoint, content, reporter) if sees else None
    return _write(content, outputs, options, hand_off, reporter, projector)


def quantize_gguf(options: QuantizeOptions, reporter: Reporter) -> Conversion:
    changes, settings = options.changes, read_settings(options.changes)
    copies = [name.lower() for name in listed(options.types.outtype)] == [COPY]
    if not (copies or read_outputs(options.types).mixes):
        raise OptionError(
            "Name a type with --outtype, such as q4_k_m, or give a --target-size or a --recipe."
        )
    hand_off = hand_off_to_cluster(quantize_gguf, options, reporter)
    model = open_source_gguf(fetch_gguf(options.source, reporter))
    pruned = pruned_layers(changes, model)
    options, keys = (
        for_the_model(options, model, pruned),
        keys_without_layers(model, pruned) | settings,
    )
    model.apply(settings)  # llama.cpp is then tried on them
    content = gguf_content(model, pruned)
    content = replace(
        content, metadata=content.metadata | keys, gguf=None if keys else content.gguf
    )
    if copies:
        return _deliver(plan_copy(content, options.write.shards), options, hand_off, reporter)
    outputs = read_outputs(options.types)
    if (changes.include_weights or changes.exclude_weights) and not outputs.imatrix:
        raise OptionError("--include-weights and --exclude-weights need an --imatrix.")
    outputs = outputs._replace(adjust_imatrix=partial(adjusted_imatrix, changes, pruned))
    return _write(content, outputs, options, hand_off, reporter)


def _require_commit(source: Source) -> None:
    """Workers that share no disk could not tell that a branch has moved between them."""
    if len(source.revision or "") < SHORT_HASH or not str(source.commit).startswith(
        str(source.revision)
    ):
        raise OptionError(
            "--part needs a commit, or the parts could come from different ones.",
            f"Give every part --revision {source.commit}.",
        )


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
    if recipe:
        require_apart([*output_paths(plan, write), *recipe_paths(plan, recipe)], ())
    if recipe and not (write.dry_run or write.share):
        save_recipe(plan, recipe, write.force, reporter)
    if projector is None:
        return _deliver(plan, options, hand_off, reporter)
    its_plan = plan_projector(projector, outputs.mixes, reporter)
    its_place = beside(first_path(plan, write), write)
    if not write.dry_run:
        require_deliverable(its_plan, its_place)
    model = _deliver(plan, options, hand_off, reporter)
    seeing = deliver(its_plan, its_place, reporter)
    return replace(model, projector=seeing.files[0], written=model.written + seeing.written)


def _deliver(
    plan: Plan,
    options: ConvertOptions | QuantizeOptions,
    hand_off: HandOff | None,
    reporter: Reporter,
) -> Conversion:
    """Write the plan's files, and then any Modelfile. What that would refuse is refused first."""
    write = options.write
    if not options.modelfile:
        return deliver(plan, write, reporter, hand_off)
    from .write.ollama import MODELFILE, ollama_setup  # it renders the template

    if any(len(layout.files) > 1 for layout in plan.layouts):
        raise OptionError("Ollama cannot load a model in shards.", "Leave out --modelfile.")
    setup, path = ollama_setup(plan.content, reporter), first_path(plan, write).with_name(MODELFILE)
    recipes = filter(None, [options.search.save_recipe])
    require_apart([*output_paths(plan, write), *recipes, path], plan.inputs)
    if write.dry_run:
        return deliver(plan, write, reporter, hand_off)
    planned = recommended(deliver(plan, replace(write, dry_run=True), Quiet()).files)
    text = setup.modelfile(os.path.relpath(planned.path, path.parent))
    ledger = Ledger(path.parent) if write.resumes else None  # only a run that resumes comes back
    require_text_writable(path, text, write.force, ledger)
    done = deliver(plan, write, reporter, hand_off)
    write_text(path, text, write.force, ledger=ledger)
    return replace(done, written=(*done.written, path))

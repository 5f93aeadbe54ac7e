"""Name a plan's files, check that they can be written, and write them."""

import os
from collections.abc import Sequence
from pathlib import Path

from gguf import GGMLQuantizationType

from ..native.devices import usable_cores
from ..report import GlmtoolError, Reporter
from ..storage.output import check_output, require_room
from .plan import Layout, Plan
from .quant.kernels import path_for
from .result import Conversion, OutputFile, OutputTensor
from .stream import write_plan

_MAX_DEFAULT_THREADS = 64  # past this the disk is the limit, and each thread holds some 10 MB


def check_threads(threads: int | None) -> None:
    if threads is not None and threads < 1:
        raise GlmtoolError(f"threads must be at least 1, and is {threads}.")


def deliver(
    plan: Plan,
    output: str | Path | None,
    *,
    dry_run: bool,
    force: bool,
    threads: int | None,
    reporter: Reporter,
) -> Conversion:
    content, paths = plan.content, _output_paths(plan, output)
    if not dry_run:
        fetch_and_write(plan, paths, force, threads, reporter)
    else:
        try:
            _check_destinations(plan, paths, force)
        except GlmtoolError as obstacle:
            reporter.warning(str(obstacle))
    files = tuple(_describe(plan, *pair) for pair in zip(plan.layouts, paths, strict=True))
    return Conversion(content.architecture, content.parameters, tuple(content.stop_tokens), files)


def fetch_and_write(
    plan: Plan, paths: Sequence[Path], force: bool, threads: int | None, reporter: Reporter
) -> None:
    _check_destinations(plan, paths, force)
    for source, file in plan.content.files:
        source.path(file)
    threads = threads or min(usable_cores(), _MAX_DEFAULT_THREADS)
    write_plan(plan, paths, replace=force, threads=threads, reporter=reporter)


def _check_destinations(plan: Plan, paths: Sequence[Path], force: bool) -> None:
    pairs = zip(plan.layouts, paths, strict=True)
    writes = {path: check_output(path, layout.size, force) for layout, path in pairs}
    needs = (source.room_to_fetch(file) for source, file in plan.content.files)
    downloads = {place: size for need in needs for place, size in need.items()}
    doing = "Downloading the weights (to HF_HOME) and writing" if downloads else "Writing"
    what = paths[0] if len(paths) == 1 else f"{len(paths)} files"
    require_room(f"{doing} {what}", downloads | writes)


def _output_paths(plan: Plan, output: str | Path | None) -> list[Path]:
    paths = []
    for layout in plan.layouts:
        label = layout.mix and layout.mix.name
        given = os.fspath(output or ".")
        # The placeholders of llama.cpp's converter, which publishers have in their scripts.
        text = given.replace("{ftype}", (label or "vocab").lower())
        text = text.replace("{FTYPE}", (label or "vocab").upper())
        path = Path(text).expanduser()
        is_for_several = len(plan.layouts) > 1 and path.suffix.lower() != ".gguf"
        is_folder = text.endswith("/") or path.is_dir() or is_for_several
        paths.append(path / plan.content.file_name(label) if is_folder else path)
        if paths[-1] in paths[:-1]:
            raise GlmtoolError(
                f"Two outputs would both be {paths[-1]}. Give -o a folder or a name with "
                "{ftype}, and give each output a name of its own."
            )
    return paths


def _describe(plan: Plan, layout: Layout, path: Path) -> OutputFile:
    tensors = []
    for name, info in layout.tensors.items():
        kind, fallback = GGMLQuantizationType(info.type), layout.fallbacks.get(name)
        encoder = path_for(plan.content.tensors[name].type, kind)
        wanted = fallback and fallback.wanted
        tensors.append(OutputTensor(name, info.shape, kind.name, info.size, wanted, encoder))
    bits = 8 * sum(tensor.size for tensor in tensors) / plan.content.parameters if tensors else None
    mix = layout.mix
    return OutputFile(
        path, mix and mix.type.name, layout.size, tuple(tensors), mix and mix.name, bits
    )

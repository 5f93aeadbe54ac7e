"""Write a release's GGUFs: in one pass, or in two with a calibration between them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gguf import Keys

from ..convert import OutputFile
from ..convert.choose import source_precision
from ..convert.content import ModelContent
from ..convert.deliver import deliver
from ..convert.mixes import Outputs
from ..convert.projector import plan_projector
from ..convert.search.saving import copy_imatrix, require_savable, save_recipe
from ..convert.search.searching import plan_outputs
from ..measure.calibrating import compute_imatrix
from ..options.measure import CorpusOptions, ImatrixOptions
from ..options.output import UNSPLIT, WriteOptions
from ..options.release import ReleaseOptions
from ..options.running import DeviceOptions
from ..quant.mix import Mix, usual_mix
from ..report import Quiet, Reporter
from ..storage.disk.room import require_room
from ..storage.gguf.header import as_typed
from .origin import Origin

_CALIBRATED_ON = "Q8_0"
MATRIX = "imatrix.gguf"


@dataclass(frozen=True)
class Ladder:
    """The GGUFs that a release has written."""

    models: list[OutputFile]
    """The baseline is first."""
    calibrated: list[OutputFile]
    """The models that were quantised with the importance matrix."""
    imatrix: Path | None
    calibration_chunks: int | None
    """None unless this release made the matrix itself."""
    projector: OutputFile | None = None

    @property
    def paths(self) -> list[Path]:
        own_matrix = [self.imatrix] if self.imatrix and self.calibration_chunks else []
        files = filter(None, [*self.models, self.projector])
        return [*(shard for file in files for shard in file.shards), *own_matrix]


def plan_ladder(
    origin: Origin, outputs: Outputs, options: ReleaseOptions, devices: DeviceOptions
) -> list[OutputFile]:
    """Return the files that it will have, and refuse now what writing them would refuse."""
    write, quiet = replace(_write_options(options, devices), dry_run=True), Quiet()
    mixes = list(_by_name(origin.content, outputs, options).values())
    plan = plan_outputs(
        origin.content,
        outputs._replace(mixes=mixes),
        options.search,
        write,
        devices,
        quiet,
        allow_requantize=options.allow_requantize,
    )
    planned = [*deliver(plan, write, quiet).files, *_projector(origin, mixes, write, quiet)]
    present = sum(path.stat().st_size for file in planned for path in file.shards if path.is_file())
    require_room("The release", {options.folder: sum(file.size for file in planned) - present})
    return planned


def write_ladder(
    origin: Origin,
    outputs: Outputs,
    options: ReleaseOptions,
    devices: DeviceOptions,
    reporter: Reporter,
) -> Ladder:
    content, write = origin.content, _write_options(options, devices)
    search, plans = options.search, []
    if search.save_recipe:
        require_savable(search.save_recipe, content.inputs, write)
    if corpus := _own_corpus(outputs, options):
        search = replace(search, calibrate=None, calibration_chunks=None)

    def convert(mixes: list[Mix], imatrix: Path | None) -> list[OutputFile]:
        reporter.notice(f"Converting to {', '.join(mix.name for mix in mixes)}.")
        plans.append(
            plan_outputs(
                content,
                Outputs(mixes, imatrix),
                search,
                write,
                devices,
                reporter,
                allow_requantize=options.allow_requantize,
            )
        )
        return list(deliver(plans[-1], write, reporter).files)

    pending = _by_name(content, outputs, options)
    mixes = list(pending.values())
    earlier, imatrix, chunks = [], outputs.imatrix, None
    if corpus:
        earlier = convert(
            [pending.pop(name) for name in dict.fromkeys([mixes[0].name, _CALIBRATED_ON])], None
        )
        imatrix = options.folder / MATRIX
        calibration = ImatrixOptions(output=imatrix, corpus=corpus, force=options.force)
        chunks = compute_imatrix(earlier[-1].path, calibration, devices, reporter).chunks
    later = convert(list(pending.values()), imatrix) if pending else []
    if not imatrix and (made := plans[-1].imatrix):
        imatrix, chunks = options.folder / made.file.name, made.chunks
        copy_imatrix(made, imatrix, replace=options.force)
    if search.save_recipe:
        save_recipe(plans[-1], search.save_recipe, options.force, reporter)
    calibrated = [file for file in later if imatrix and usual_mix(file.type).type.as_float is None]
    projector = next(iter(_projector(origin, mixes, write, reporter)), None)
    return Ladder(earlier + later, calibrated, imatrix, chunks, projector)


def _write_options(options: ReleaseOptions, devices: DeviceOptions) -> WriteOptions:
    return WriteOptions(
        output=f"{options.folder}/",
        shards=options.shards,
        resume=True,
        force=options.force,
        threads=devices.threads,
    )


def _own_corpus(outputs: Outputs, options: ReleaseOptions) -> CorpusOptions | None:
    """A search and error feedback calibrate for themselves, to hold some of the text out."""
    return None if any(mix.target or mix.gptq for mix in outputs.mixes) else options.search.corpus


def _by_name(content: ModelContent, outputs: Outputs, options: ReleaseOptions) -> dict[str, Mix]:
    """The baseline is first. Of two mixes with one name, the later one counts."""
    stated = content.metadata.get(Keys.General.FILE_TYPE) if content.stored_types else None
    own = as_typed(stated).value if stated else source_precision(content.tensors.values()).name
    first = [options.baseline or own, *([_CALIBRATED_ON] if _own_corpus(outputs, options) else [])]
    return {mix.name: mix for mix in (*map(usual_mix, first), *outputs.mixes)}


def _projector(
    origin: Origin, mixes: list[Mix], write: WriteOptions, reporter: Reporter
) -> Sequence[OutputFile]:
    if origin.projector is None:
        return ()
    plan = plan_projector(origin.projector, mixes, reporter)
    return deliver(plan, replace(write, shards=UNSPLIT), reporter).files

"""Write a release's GGUFs: in one pass, or in two with a calibration between them."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..convert import OutputFile
from ..convert.choose import source_precision
from ..convert.content import ModelContent
from ..convert.deliver import deliver
from ..convert.mixes import Outputs
from ..convert.search.saving import copy_imatrix, require_savable, save_recipe
from ..convert.search.searching import plan_outputs
from ..measure.calibrating import compute_imatrix
from ..options.measure import ImatrixOptions
from ..options.output import WriteOptions
from ..options.release import ReleaseOptions
from ..options.running import DeviceOptions
from ..quant.mix import Mix, usual_mix
from ..report import Reporter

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

    @property
    def paths(self) -> list[Path]:
        own_matrix = [self.imatrix] if self.imatrix and self.calibration_chunks else []
        return [*(shard for model in self.models for shard in model.shards), *own_matrix]


def write_ladder(
    content: ModelContent,
    outputs: Outputs,
    options: ReleaseOptions,
    devices: DeviceOptions,
    reporter: Reporter,
) -> Ladder:
    """Of two mixes with one name, the later one counts."""
    write = WriteOptions(
        output=f"{options.folder}/",
        shards=options.shards,
        resume=True,
        force=options.force,
        threads=devices.threads,
    )
    search, plans = options.search, []
    if search.save_recipe:
        require_savable(search.save_recipe, content.inputs, write)
    # A search and error feedback calibrate for themselves, since they hold some of the text out.
    if not any(mix.target or mix.gptq for mix in outputs.mixes):
        corpus, search = search.corpus, replace(search, calibrate=None, calibration_chunks=None)
    else:
        corpus = None

    def convert(mixes: list[Mix], imatrix: Path | None) -> list[OutputFile]:
        reporter.notice(f"Converting to {', '.join(mix.name for mix in mixes)}.")
        plans.append(
            plan_outputs(content, Outputs(mixes, imatrix), search, write, devices, reporter)
        )
        return list(deliver(plans[-1], write, reporter).files)

    baseline = usual_mix(options.baseline or source_precision(content.tensors.values()).name)
    needs_another = corpus and baseline.name != _CALIBRATED_ON
    first = [baseline, usual_mix(_CALIBRATED_ON)] if needs_another else [baseline]
    pending = {mix.name: mix for mix in (*first, *outputs.mixes)}
    earlier, imatrix, chunks = [], outputs.imatrix, None
    if corpus:
        earlier = convert([pending.pop(mix.name) for mix in first], None)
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
    return Ladder(earlier + later, calibrated, imatrix, chunks)

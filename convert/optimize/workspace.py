"""The folder that keeps what took a run of one model on one text, so that no run is repeated.

Its name is a hash of the model's keys, its files' sizes, times and a sample of their content, a row
of each tensor, the text, the imatrix, -ngl, and the versions of the method and of llama.cpp. Each
file has a checksum in the ledger, and a damaged one is made again. If a user's file has a name that
is needed, the work moves to NAME-2. A second run of one job is refused.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ...library.conversions import short_hash
from ...measure.calibration_run import progress_path
from ...measure.coverage import weights_fingerprint
from ...measure.imatrix import Imatrix
from ...measure.runner import read_runnable
from ...model.model_file import ModelFile
from ...native.libllama import llama_version
from ...options.output import WriteOptions
from ...options.running import DeviceOptions
from ...quant.mix import usual_mix
from ...report import Quiet, Reporter
from ...storage.disk.output import write_text
from ...storage.disk.work import WorkFolder, search_folder, work_folder
from ...storage.gguf.header import encode_header
from ..content import ModelContent
from ..request import ConversionRequest
from ..write.choose import unquantised_type
from ..write.outputs import write_outputs
from ..write.plan import PlanSettings, make_plan
from .measurements import Measurements, read_measurements
from .text import CalibrationText

VERSION, GPTQ_VERSION = 1, 3
"""Raise the first when the same inputs would be measured differently, and the second if rounded."""
RECORD, LOGITS, UNSEEN_LOGITS = "measurements.json", "held-out.logits", "unseen.logits"


@dataclass
class Workspace:
    """A locked work folder, and the model that it is for."""

    content: ModelContent
    devices: DeviceOptions
    reporter: Reporter
    location: Path
    """The folder's path, unless something of the user's was in its way."""
    ledger: WorkFolder
    imatrix_path: Path
    measurements: Measurements
    variant: str = ""
    """Tells a pruned model's trials from those of the whole one, whose folder it shares."""
    _whole: "Workspace | None" = None
    _copy: ModelFile | None = None

    def variant_for(self, content: ModelContent, variant: str) -> "Workspace":
        """Return the workspace of this model with some experts removed. It has the same probes."""
        location = Path(f"{self.location}-{variant}")
        return replace(self, content=content, location=location, variant=variant, _whole=self)

    def save(self) -> None:
        """Write the measurements, unless the source has changed meanwhile."""
        for file in self.content.inputs:
            file.require_unchanged()
        text = self.measurements.model_dump_json()
        write_text(self.ledger.folder / RECORD, text, False, ledger=self.ledger)

    def original(self) -> ModelFile:
        """Return a GGUF of the whole, unchanged model: the source, or else an unquantised copy.

        The copy is written at most once a run, and does not outlive it.
        """
        if self._whole:
            return self._whole.original()
        if self.content.gguf:
            return read_runnable(self.content.gguf)
        if self._copy is None:
            mix, path = usual_mix(unquantised_type(self.content).name), "working-copy.gguf"
            plan = make_plan(self.content, [mix], Quiet(), PlanSettings(allow_requantize=True))
            options = WriteOptions(output=self.ledger.scratch(path), threads=self.devices.threads)
            self._copy = read_runnable(write_outputs(plan, options, self.reporter).files[0].path)
        return self._copy


class CalibrationData(NamedTuple):
    """What calibration gives to the search and to GPTQ."""

    workspace: Workspace
    text: CalibrationText
    imatrix: Imatrix | None


def work_home(request: ConversionRequest) -> Path:
    """Return the folder that holds the workspaces."""
    return request.search.work_dir or search_folder()


@contextmanager
def open_workspace(
    content: ModelContent, text: CalibrationText, request: ConversionRequest, reporter: Reporter
) -> Iterator[Workspace]:
    """Lock the folder of this model and text, and read the measurements that it has."""
    location = work_home(request) / _folder_name(content, text, request)
    # A GGUF's header names its imatrix, so the name must not depend on this machine.
    imatrix = f"imatrix-{short_hash(repr((text.key, weights_fingerprint(content.tensors))))}.gguf"
    with work_folder(
        location, (RECORD, LOGITS, UNSEEN_LOGITS, imatrix, progress_path(Path(imatrix)).name)
    ) as work:
        if request.search.work_dir:
            reporter.notice(f"This job works in {location}*. What stays there is safe to delete.")
        record = work.folder / RECORD
        known = read_measurements(record) if work.is_intact(record) else Measurements()
        yield Workspace(
            content, request.devices, reporter, location, work, work.folder / imatrix, known
        )


def _folder_name(content: ModelContent, text: CalibrationText, request: ConversionRequest) -> str:
    """Name a folder after the model, and a hash of all that decides what is in it."""
    imatrix = request.imatrix
    parts = (
        (VERSION, GPTQ_VERSION, llama_version(), request.devices.gpu_layers),
        encode_header(content.metadata, []),
        (content.fingerprint, content.sample, _sample_of_rows(content)),
        text.key,
        imatrix and (imatrix.file.sha256(), sorted(imatrix.unused)),
    )
    return Path(content.file_name(short_hash(repr(parts)))).stem


def _sample_of_rows(content: ModelContent) -> str:
    """Hash a row of each tensor, since pruning or an adapter changes them and not their files."""
    found = hashlib.sha256()
    for name, tensor in content.tensors.items():
        found.update(repr((name, tensor.shape, tensor.type.name)).encode())
        found.update(tensor.read(tensor.rows // 2, tensor.rows // 2 + 1).tobytes())
    return found.hexdigest()

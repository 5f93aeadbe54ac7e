"""The folder in which one model is calibrated and measured on one text."""

import hashlib
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np

from ...measure.calibration_run import make_job, write_imatrix
from ...measure.corpus import Chunks, corpus_chunks
from ...measure.coverage import weights_fingerprint
from ...measure.imatrix import Imatrix, read_imatrix
from ...measure.logits import SavedLogits, measure, read_logits, save_logits
from ...measure.own_text import OWN_CHUNKS, write_own_text
from ...measure.runner import read_runnable, running
from ...modelfile.model_file import ModelFile, open_whole_model
from ...options.output import WriteOptions
from ...options.running import DeviceOptions
from ...options.search import SearchOptions
from ...quant.mix import usual_mix
from ...report import OptionError, Quiet, Reporter
from ...storage.disk.lock import locked_folder
from ...storage.disk.output import write_text
from ...storage.disk.places import cache_folder
from ...storage.gguf.header import encode_header, stand_in
from ..cache import OUTPUT_VERSION
from ..content import ModelContent
from ..deliver import deliver
from ..plan import Plan, make_plan
from .measurements import Measurements, read_measurements
from .space import unquantised_type

HELD_OUT_CHUNKS, _UNSEEN_CHUNKS = 4, 2


class Workspace:
    """Makes each thing that a search needs when it is first asked for, and keeps it."""

    def __init__(
        self,
        content: ModelContent,
        options: SearchOptions,
        devices: DeviceOptions,
        reporter: Reporter,
        *,
        imatrix: Imatrix | None,
        holds_out: bool,
        rounds: bool,
    ) -> None:
        """With `holds_out`, some of the text is kept from calibration, for judging results.

        With `rounds`, the text is also for rounding with error feedback.
        """
        self.content, self.devices, self.reporter = content, devices, reporter
        self._imatrix, self._holds_out = imatrix, holds_out
        self._text: Chunks | None = None
        if options.corpus:
            with stand_in(content.metadata, []) as path:
                self._text = corpus_chunks(open_whole_model(path), options.corpus)
        # Someone else's matrix leaves only the probes and the trials in need of text.
        usual = 2 * HELD_OUT_CHUNKS if imatrix and not rounds else OWN_CHUNKS
        own = options.calibration_chunks or usual
        self.chunk_count = own if self._text is None else len(self._text)
        if holds_out and self.chunk_count < 2:
            raise OptionError(
                f"{'--gptq' if rounds else 'A search'} needs 2 chunks of text or more, since it "
                "holds some out.",
                "Give more text, or raise --calibration-chunks.",
            )
        self.dataset = options.calibrate.name if options.calibrate else "the model's own text"
        tokens = b"" if self._text is None else self._text.tobytes()
        self.text_digest = digest(tokens, self.dataset, self.chunk_count, holds_out)
        model = (
            encode_header(content.metadata, []),
            content.fingerprint,
            list(content.tensors),
            OUTPUT_VERSION,
        )
        name = digest(*model, self.text_digest, imatrix and imatrix.file.sha256())
        home = options.work_dir or cache_folder() / "search"
        self.folder = home / Path(content.file_name(name)).stem
        self._scratch, self._record = self.folder / "scratch", self.folder / "measurements.json"

    @cached_property
    def measurements(self) -> Measurements:
        """They are first read while the folder is locked."""
        return read_measurements(self._record)

    @contextmanager
    def opened(self) -> Iterator[None]:
        with locked_folder(self.folder):
            try:
                yield
            finally:
                shutil.rmtree(self._scratch, ignore_errors=True)

    def save(self) -> None:
        for file in self.content.inputs:
            file.require_unchanged()
        write_text(self._record, self.measurements.model_dump_json(), True)

    @cached_property
    def copy(self) -> ModelFile:
        """An unquantised copy that probes may change. One that a killed run left is not trusted."""
        mix = usual_mix(unquantised_type(self.content).name)
        plan = make_plan(self.content, [mix], Quiet(), allow_requantize=True)
        return self._write(plan, "working-copy", self.reporter)

    @property
    def held_out_count(self) -> int:
        return min(HELD_OUT_CHUNKS, self.chunk_count // 2) if self._holds_out else 0

    @property
    def unseen_count(self) -> int:
        """The first so many held-out chunks are kept from error feedback too."""
        return min(self.held_out_count, _UNSEEN_CHUNKS)

    def chunks(self, *, held_out: bool = False) -> Chunks:
        """The chunks for calibrating, or else the others, which come from all over the text."""
        text = self._own_text() if self._text is None else self._text
        count = self.held_out_count
        picked = [(2 * index + 1) * len(text) // (2 * count) for index in range(count)]
        return text[picked] if held_out else np.delete(text, picked, axis=0)

    @cached_property
    def imatrix(self) -> Imatrix:
        if self._imatrix:
            return self._imatrix
        # A GGUF's header names its matrix, so the name must not depend on this machine.
        name = digest(self.text_digest, weights_fingerprint(self.content.tensors))
        path = self.folder / f"imatrix-{name}.gguf"
        if not path.exists():
            job = make_job(
                self._model, self.chunks(), [self.dataset], process_output=self._holds_out
            )
            write_imatrix(job, path, self.devices, self.reporter)
        return read_imatrix(path)

    def try_out(self, plan: Plan, *, unseen: bool = False) -> float:
        """Write the plan's one file, and return its KL divergence on the held-out text.

        With `unseen`, only the part of it that error feedback never sees counts.
        """
        (layout,) = plan.layouts
        trials = self.measurements.trials
        kinds = [kind.name for kind in layout.types.values()]
        key = digest(kinds, "unseen", layout.has_feedback) if unseen else digest(kinds)
        if key not in trials:
            baseline, file = self._baseline, self._write(plan, "trial", Quiet())
            with running(file, self.devices, baseline.chunks.shape[1], Quiet()) as runner:
                quality = measure(runner, baseline, Quiet(), self.unseen_count if unseen else None)
            file.path.unlink()
            trials[key] = quality.kl_divergence if quality else sys.float_info.max
            self.save()
        return trials[key]

    @cached_property
    def _model(self) -> ModelFile:
        return read_runnable(path) if (path := self.content.gguf) else self.copy

    @cached_property
    def _baseline(self) -> SavedLogits:
        if (path := self.folder / "held-out.logits").exists():
            return read_logits(path)
        chunks, inputs = self.chunks(held_out=True), self.content.inputs
        with running(self._model, self.devices, chunks.shape[1], Quiet()) as runner:
            return save_logits(runner, chunks, path, force=False, inputs=inputs, reporter=Quiet())

    def _own_text(self) -> Chunks:
        if not self.measurements.own_text:
            written = write_own_text(self._model, self.chunk_count, self.devices, self.reporter)
            self.measurements.own_text = written.tolist()
            self.save()
        return np.array(self.measurements.own_text, np.int32)

    def _write(self, plan: Plan, name: str, reporter: Reporter) -> ModelFile:
        path = self._scratch / f"{name}.gguf"
        path.unlink(missing_ok=True)
        deliver(plan, WriteOptions(output=path, threads=self.devices.threads), reporter)
        return read_runnable(path)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]

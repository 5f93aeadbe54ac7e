"""The folder in which one model is calibrated and measured on one text."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np

from ...measure.calibration_run import make_job, progress_path, write_imatrix
from ...measure.corpus import Chunks, corpus_chunks
from ...measure.coverage import weights_fingerprint
from ...measure.imatrix import Imatrix, read_imatrix
from ...measure.logits import SavedLogits, measure, read_logits, save_logits
from ...measure.runner import read_runnable, running
from ...model.model_file import ModelFile, open_whole_model
from ...native.libllama import llama_version
from ...options.output import WriteOptions
from ...options.running import DeviceOptions
from ...options.search import SearchOptions
from ...quant.mix import usual_mix
from ...report import OptionError, Quiet, Reporter
from ...storage.disk.output import write_text
from ...storage.disk.work import WorkFolder, search_folder, work_folder
from ...storage.gguf.header import encode_header, stand_in
from ..content import ModelContent
from ..write.deliver import deliver
from ..write.plan import Plan, make_plan
from .gptq.store import VERSION as GPTQ_VERSION
from .own_text import OWN_CHUNKS, write_own_text
from .saving import copy_imatrix
from .search.measurements import Measurements, read_measurements
from .search.space import unquantised_type

VERSION = 1
"""Raise this when the same inputs would be calibrated or measured differently."""
HELD_OUT_CHUNKS, _UNSEEN_CHUNKS = 4, 2
RECORD, _LOGITS = "measurements.json", "held-out.logits"
NOT_FINITE = sys.float_info.max
"""The KL divergence of a trial whose logits are not finite."""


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
        self.given_imatrix, self._holds_out = imatrix, holds_out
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
        self.home, self._is_in_cache = options.work_dir or search_folder(), not options.work_dir
        self._work: WorkFolder | None = None

    @cached_property
    def name(self) -> str:
        """The folder's name, which holds a hash of all that decides what is in it."""
        content, imatrix = self.content, self.given_imatrix
        key = digest(
            (VERSION, GPTQ_VERSION, llama_version(), self.devices.gpu_layers),
            encode_header(content.metadata, []),
            (content.fingerprint, content.sample, _sample_of_rows(content)),
            self.text_digest,
            imatrix and (imatrix.file.sha256(), sorted(imatrix.unused)),
        )
        return Path(content.file_name(key)).stem

    @cached_property
    def imatrix_name(self) -> str:
        """A GGUF's header names its imatrix, so the name must not depend on this machine."""
        return f"imatrix-{digest(self.text_digest, weights_fingerprint(self.content.tensors))}.gguf"

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Lock the folder. Whatever runs the model, or reads what is kept, needs that."""
        names = (RECORD, _LOGITS, self.imatrix_name, progress_path(Path(self.imatrix_name)).name)
        with work_folder(self.home / self.name, names) as self._work:
            if not self._is_in_cache:
                self.reporter.notice(
                    f"The work is kept in {self.home / self.name}*, which is safe to delete later."
                )
            try:
                yield
            finally:
                self._work = None

    @property
    def has_measurements(self) -> bool:
        return self._folder.is_intact(self._path(RECORD))

    @cached_property
    def measurements(self) -> Measurements:
        return read_measurements(self._path(RECORD)) if self.has_measurements else Measurements()

    def save(self) -> None:
        for file in self.content.inputs:
            file.require_unchanged()
        text = self.measurements.model_dump_json()
        write_text(self._path(RECORD), text, False, ledger=self._folder)

    def adopt(self, measurements: Measurements, imatrix: Imatrix | None) -> None:
        """Keep measurements that were made elsewhere, and the imatrix that was made for them."""
        if imatrix and not self.given_imatrix:
            path = self._path(self.imatrix_name)
            copy_imatrix(imatrix, path, replace=False, ledger=self._folder)
        self.measurements = measurements
        self.save()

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
        return unseen_among(self.chunk_count) if self._holds_out else 0

    def chunks(self, *, held_out: bool = False, own_text: Chunks | None = None) -> Chunks:
        """The chunks for calibrating, or else the others, which come from all over the text.

        `own_text` stands in for the text that the model would write.
        """
        text = own_text if self._text is None else self._text
        text, count = self._own_text() if text is None else text, self.held_out_count
        picked = [(2 * index + 1) * len(text) // (2 * count) for index in range(count)]
        return text[picked] if held_out else np.delete(text, picked, axis=0)

    @cached_property
    def imatrix(self) -> Imatrix:
        if self.given_imatrix:
            return self.given_imatrix
        if not self._folder.is_intact(path := self._path(self.imatrix_name)):
            job = make_job(
                self._model, self.chunks(), [self.dataset], process_output=self._holds_out
            )
            write_imatrix(job, path, self._folder, self.devices, self.reporter)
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
            trials[key] = quality.kl_divergence if quality else NOT_FINITE
            self.save()
        return trials[key]

    @property
    def _folder(self) -> WorkFolder:
        assert self._work, "The workspace is not open."
        return self._work

    def _path(self, name: str) -> Path:
        return self._folder.folder / name

    @cached_property
    def _model(self) -> ModelFile:
        return read_runnable(path) if (path := self.content.gguf) else self.copy

    @cached_property
    def _baseline(self) -> SavedLogits:
        if self._folder.is_intact(path := self._path(_LOGITS)):
            return read_logits(path)
        chunks, inputs = self.chunks(held_out=True), self.content.inputs
        with running(self._model, self.devices, chunks.shape[1], Quiet()) as runner:
            return save_logits(
                runner,
                chunks,
                path,
                force=False,
                inputs=inputs,
                reporter=Quiet(),
                ledger=self._folder,
            )

    def _own_text(self) -> Chunks:
        if not self.measurements.own_text:
            written = write_own_text(self._model, self.chunk_count, self.devices, self.reporter)
            self.measurements.own_text = written.tolist()
            self.save()
        return np.array(self.measurements.own_text, np.int32)

    def _write(self, plan: Plan, name: str, reporter: Reporter) -> ModelFile:
        path = self._folder.scratch(f"{name}.gguf")
        deliver(plan, WriteOptions(output=path, threads=self.devices.threads), reporter)
        return read_runnable(path)


def unseen_among(chunks: int) -> int:
    """Count the chunks of a text that error feedback is not calibrated on."""
    return min(chunks // 2, _UNSEEN_CHUNKS)


def _sample_of_rows(content: ModelContent) -> str:
    """Hash a row of each tensor, since pruning or an adapter changes them and not their files."""
    found = hashlib.sha256()
    for name, tensor in content.tensors.items():
        found.update(repr((name, tensor.shape, tensor.type.name)).encode())
        found.update(tensor.read(tensor.rows // 2, tensor.rows // 2 + 1).tobytes())
    return found.hexdigest()


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]

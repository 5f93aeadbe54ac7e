"""Try a whole mix: write it as a file, and compare it with the original model on held-out text."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....library.conversions import short_hash
from ....measure.builtin_text import held_out_chunks
from ....measure.corpus import Chunks
from ....measure.logits import SavedLogits, measure, read_logits, save_logits
from ....measure.runner import read_runnable, running
from ....quant.mix import Mix
from ....report import Quiet
from ...write.plan import Layout, Plan
from ..workspace import LOGITS, UNSEEN_LOGITS, CalibrationData, Workspace
from .space import MixSpace

NOT_FINITE = sys.float_info.max
"""The KL divergence of a trial whose logits are not finite."""
WriteTrial = Callable[[Plan, Path], None]
"""Writes a plan's one file at a path, with GPTQ if its mix asks for that."""


class Trial(NamedTuple):
    """A mix that was tried, and how far it is from the original model."""

    mix: Mix
    kl_divergence: float


@dataclass(frozen=True)
class TrialRunner:
    """Tries mixes of one model. Each result is kept in the workspace, and never measured twice."""

    space: MixSpace
    """One without shards, since a trial is a single file."""
    data: CalibrationData
    write: WriteTrial

    def run(self, mix: Mix, *, final: bool = False) -> Trial:
        """Try a mix. GPTQ is too slow for every trial, so only a `final` one is rounded with it.

        A final trial runs on the built-in held-out text, which nothing was tuned on.
        """
        workspace = self.data.workspace
        plan = self.space.plan(replace(mix, gptq=mix.gptq and final))
        known, key = workspace.measurements.trials, self._key(plan.layouts[0], final)
        if key not in known:
            reference = unseen_logits(workspace) if final else tuning_logits(self.data)
            self.write(plan, path := workspace.ledger.scratch("trial.gguf"))
            size = reference.chunks.shape[1]
            with running(read_runnable(path), workspace.devices, size, Quiet()) as runner:
                quality = measure(runner, reference, Quiet())
            path.unlink()
            known[key] = quality.kl_divergence if quality else NOT_FINITE
            workspace.save()
        return Trial(mix, known[key])

    def untried(self, mixes: Sequence[Mix]) -> list[Layout]:
        """Plan those of these mixes that have had no final trial."""
        known = self.data.workspace.measurements.trials
        return [
            each for each in self.space.plan(*mixes).layouts if self._key(each, True) not in known
        ]

    def _key(self, layout: Layout, final: bool) -> str:
        kinds = [kind.name for kind in layout.types.values()]
        key = short_hash(repr((kinds, "built-in", layout.uses_gptq) if final else (kinds,)))
        return key + self.data.workspace.variant


def tuning_logits(data: CalibrationData) -> SavedLogits:
    """Return the original model's logits on the held-out part of the calibration text."""
    return _logits(data.workspace, LOGITS, lambda: data.text.split()[1])


def unseen_logits(workspace: Workspace) -> SavedLogits:
    """Return the original model's logits on a chunk of each domain of the built-in text."""

    def chunks() -> Chunks:
        return np.concatenate([*held_out_chunks(workspace.original(), 1).values()])

    return _logits(workspace, UNSEEN_LOGITS, chunks)


def _logits(workspace: Workspace, name: str, get_chunks: Callable[[], Chunks]) -> SavedLogits:
    ledger, inputs = workspace.ledger, workspace.content.inputs
    if ledger.is_intact(path := ledger.folder / name):
        return read_logits(path)
    chunks, model = get_chunks(), workspace.original()
    with running(model, workspace.devices, chunks.shape[1], Quiet(), calibrates=True) as runner:
        return save_logits(
            runner, chunks, path, force=False, inputs=inputs, reporter=Quiet(), ledger=ledger
        )

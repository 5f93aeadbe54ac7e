"""Try a whole mix: write it as a file, and compare it with the original model on held-out text."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ....library.conversions import short_hash
from ....measure.logits import SavedLogits, measure, read_logits, save_logits
from ....measure.runner import read_runnable, running
from ....quant.mix import Mix
from ....report import Quiet
from ...write.plan import Plan
from ..workspace import LOGITS, CalibrationData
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
    reference: SavedLogits
    write: WriteTrial

    def run(self, mix: Mix, *, final: bool = False) -> Trial:
        """Try a mix. GPTQ is too slow for every trial, so only a `final` one is rounded with it.

        A final trial counts only the validation chunks, since GPTQ was calibrated on the others.
        """
        workspace = self.data.workspace
        plan = self.space.plan(replace(mix, gptq=mix.gptq and final))
        known, (layout,) = workspace.measurements.trials, plan.layouts
        kinds = [kind.name for kind in layout.types.values()]
        key = short_hash(repr((kinds, "unseen", layout.uses_gptq) if final else (kinds,)))
        key += workspace.variant
        if key not in known:
            self.write(plan, path := workspace.ledger.scratch("trial.gguf"))
            size, count = self.reference.chunks.shape[1], self.data.text.validation_count
            with running(read_runnable(path), workspace.devices, size, Quiet()) as runner:
                quality = measure(runner, self.reference, Quiet(), count if final else None)
            path.unlink()
            known[key] = quality.kl_divergence if quality else NOT_FINITE
            workspace.save()
        return Trial(mix, known[key])


def reference_logits(data: CalibrationData) -> SavedLogits:
    """Return the original model's logits on the held-out text, and compute them if need be."""
    workspace, ledger = data.workspace, data.workspace.ledger
    if ledger.is_intact(path := ledger.folder / LOGITS):
        return read_logits(path)
    (_, chunks), inputs = data.text.split(), workspace.content.inputs
    with running(workspace.original(), workspace.devices, chunks.shape[1], Quiet()) as runner:
        return save_logits(
            runner, chunks, path, force=False, inputs=inputs, reporter=Quiet(), ledger=ledger
        )

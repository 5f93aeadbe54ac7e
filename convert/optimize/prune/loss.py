"""Measure what pruning alone costs. The whole model runs with a mask, so no file is written.

Each domain gets one to four chunks. One whose KL divergence is over 0.1, and three times another's,
gets a warning.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from ....library.conversions import short_hash
from ....measure.builtin_text import HELD_OUT_DOMAINS, held_out_chunks
from ....measure.corpus import Chunks
from ....measure.logits import Quality, SavedLogits, measure, read_logits, save_logits
from ....measure.runner import Runner, running
from ....model.model_file import open_whole_model
from ....native.routing import ExpertMask
from ....report import DamagedError, Quiet
from ....storage.disk.output import write_text
from ....storage.gguf.header import stand_in
from ....storage.text import read_text
from ...pruning import DomainLoss, Pruning
from ..text import CalibrationText
from ..workspace import CalibrationData, Workspace

VERSION = 1
"""Of the files of losses, whose names are hashed from it."""
_MOST_CHUNKS, _SHARE_OF_THE_TEXT = 4, 8


def most_chunks_run(text: CalibrationText) -> int:
    """Count the chunks that the losses can take, in the whole model and the pruned one."""
    return 2 * (1 + len(HELD_OUT_DOMAINS)) * _chunks_a_domain(text)


def _chunks_a_domain(text: CalibrationText) -> int:
    """Count the chunks that each loss is measured on. A short calibration gets a short measure."""
    return min(max(text.count // _SHARE_OF_THE_TEXT, 1), _MOST_CHUNKS)


def measure_losses(
    data: CalibrationData, pruning: Pruning, *, on_own_text: bool
) -> tuple[DomainLoss, ...]:
    """Compare the pruned model with the whole one on each built-in domain. It is done only once.

    With `on_own_text`, the held-out part of the calibration text is one more domain.
    """
    workspace, text, ledger = data.workspace, data.text, data.workspace.ledger
    count = _chunks_a_domain(text)
    domains = {f"held-out {text.dataset}": text.split()[1][:count]} if on_own_text else {}
    with stand_in(workspace.content.metadata, []) as path:
        domains |= held_out_chunks(open_whole_model(path), count)
    texts = [(name, chunks.tobytes()) for name, chunks in domains.items()]
    path = ledger.folder / f"loss-{short_hash(repr((VERSION, pruning.kept, texts)))}.json"
    if not ledger.is_intact(path):
        losses = [asdict(each) for each in _measure(workspace, pruning, domains)]
        write_text(path, json.dumps(losses), False, ledger=ledger)
    return tuple(DomainLoss(**each) for each in json.loads(read_text(path)))


def masked_quality(
    workspace: Workspace, pruning: Pruning, reference: SavedLogits
) -> Quality | None:
    """Compare the pruned model with saved logits. None if its own are not finite."""
    model, size = workspace.original(), reference.chunks.shape[1]
    (mask := ExpertMask()).removed = _removed(pruning)
    with running(model, workspace.devices, size, Quiet(), observer=mask) as runner:
        return measure(runner, reference, Quiet())


def _measure(
    workspace: Workspace, pruning: Pruning, domains: Mapping[str, Chunks]
) -> list[DomainLoss]:
    mask, losses = ExpertMask(), []
    size = max(chunks.shape[1] for chunks in domains.values())
    with (
        running(workspace.original(), workspace.devices, size, Quiet(), observer=mask) as runner,
        workspace.reporter.steps("Measuring what pruning loses", len(domains)) as step,
    ):
        for domain, chunks in domains.items():
            mask.removed = {}
            reference = _reference(workspace, runner, chunks)
            mask.removed = _removed(pruning)
            if not (quality := measure(runner, reference, Quiet())):
                raise DamagedError(
                    f"Without {pruning.removed} of its experts, the model's logits on {domain} are "
                    "not finite.",
                    "Remove fewer.",
                )
            figures = (max(quality.kl_divergence, 0.0), quality.top_1_agreement)
            losses.append(DomainLoss(domain, *(round(each, 5) for each in figures)))
            step(domain)
    return losses


def _reference(workspace: Workspace, runner: Runner, chunks: Chunks) -> SavedLogits:
    ledger, inputs = workspace.ledger, workspace.content.inputs
    path = ledger.folder / f"domain-{short_hash(repr(chunks.tobytes()))}.logits"
    if ledger.is_intact(path):
        return read_logits(path)
    return save_logits(
        runner, chunks, path, force=False, inputs=inputs, reporter=Quiet(), ledger=ledger
    )


def _removed(pruning: Pruning) -> dict[int, list[int]]:
    everyone = np.arange(pruning.original_experts)
    return {layer: np.delete(everyone, kept).tolist() for layer, kept in pruning.kept.items()}

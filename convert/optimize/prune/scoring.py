"""Score each expert by the sum of the squares of its weighted output, over all tokens of a text.

The run that does so also makes the imatrix. While it lasts, a layer's scores are one more entry
of that imatrix, with one column, so they are saved and resumed with it.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from gguf import Keys

from ....engine.drafts.plan import DraftPlan, why_no_mtp
from ....engine.loading import Loader
from ....measure.calibration_run import CalibrationJob, write_imatrix
from ....measure.imatrix import read_imatrix
from ....measure.runner import Runner
from ....measure.sums import Sums
from ....native.context import BatchToken, Context
from ....native.observer import Product
from ....native.routing import RoutingObserver
from ....options.running import DeviceOptions
from ....report import Reporter
from ....storage.gguf.header import Metadata, layer_of
from ....storage.gguf.reader import read_header
from ..workspace import Workspace

VERSION = 1
"""Raise it when the same text would give other scores."""
_ENTRY = "ffn_moe_weighted"

Scores = dict[int, np.ndarray]
"""For each layer that ran, a number for each expert."""


def scores_path(workspace: Workspace) -> Path:
    """Return where a workspace keeps its scores."""
    return workspace.ledger.folder / f"expert-scores-{VERSION}.gguf"


def read_scores(workspace: Workspace) -> Scores:
    """Read the scores that `write_scores` has left in a workspace."""
    entries = read_imatrix(scores_path(workspace)).tensors
    return {layer_of(name) or 0: entry.sums() for name, entry in entries.items()}


def write_scores(workspace: Workspace, job: CalibrationJob, *, with_imatrix: bool) -> None:
    """Run a calibration that also scores the experts, from where an earlier one stopped."""
    ledger, path = workspace.ledger, scores_path(workspace)
    if not ledger.is_intact(both := path.with_stem(f"{path.stem}-with-imatrix")):
        scoring = ScoringJob(**vars(job if with_imatrix else replace(job, weights=[])))
        write_imatrix(scoring, both, ledger, workspace.devices, workspace.reporter)
    (sums := Sums()).add(read_imatrix(both))
    scores = {name: sums.tallies.pop(name) for name in [*sums.tallies] if name.endswith(_ENTRY)}
    header: Metadata = {**read_header(both).metadata}
    if with_imatrix and not ledger.is_intact(workspace.imatrix_path):
        sums.write(workspace.imatrix_path, header, False, job.file.local_files, ledger)
    Sums(scores).write(path, header, False, job.file.local_files, ledger)
    ledger.remove(both)


class ScoringJob(CalibrationJob):
    """A calibration that also sees the experts' outputs, in the MTP layer too."""

    @contextmanager
    def running(self, sums: Sums, devices: DeviceOptions, reporter: Reporter) -> Iterator[Runner]:
        """Load the model, with its MTP layer if llama.cpp can run that."""
        see_outputs = partial(_add_outputs, sums, self.file.integer(Keys.LLM.EXPERT_COUNT) or 0)
        drafts, size = DraftPlan(mtp=not why_no_mtp(self.file), longest=0), self.chunks.shape[1]
        loader = Loader(
            self.file, devices, reporter, context=size, drafts=drafts, wants_all_logits=True
        )
        with closing(loader.model()) as model, ExitStack() as stack:
            observer = RoutingObserver(self.weights, sums.see, see_outputs)
            context = stack.enter_context(closing(loader.context(model, observer=observer)))
            if drafts.mtp:
                observer = RoutingObserver((), sums.see, see_outputs)
                layer = Context(
                    model, context.size, context.threads, observer=observer, drafts_for=context
                )
                yield MtpRunner(context, stack.enter_context(closing(layer)))
            else:
                yield Runner(context)


def _add_outputs(
    sums: Sums, count: int, layer: int, experts: np.ndarray, outputs: np.ndarray
) -> None:
    norms = np.sqrt(np.einsum("tej,tej->te", outputs, outputs))
    sums.see(Product(f"blk.{layer}.{_ENTRY}", (1, count), norms[None, :, :, None], experts))


class MtpRunner(Runner):
    """Runs the MTP layer over each sequence after the model, on the inputs that drafts give it."""

    def __init__(self, context: Context, layer: Context) -> None:
        super().__init__(context)
        self._layer = layer

    def logits(self, tokens: Sequence[int], first: int = 0) -> Iterator[np.ndarray]:
        """Yield the model's logits. The layer runs once the last of them has been taken."""
        model, layer = self._context, self._layer
        hidden = [np.zeros(model.model.hidden_size, np.float32)]
        for position, logits in enumerate(super().logits(tokens)):
            hidden.append(model.hidden_state(position % model.batch_size))
            if position >= first:
                yield logits
        layer.memory.trim(0, 0)
        for start in range(0, len(tokens), layer.batch_size):
            batch = range(start, min(start + layer.batch_size, len(tokens)))
            # Only a token whose logits are wanted goes through the layer's experts.
            entries = [BatchToken(0, n, tokens[n], True) for n in batch]
            layer.decode(entries, hidden[batch.start : batch.stop])

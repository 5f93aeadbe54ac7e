"""Choose the experts to keep from their scores, and give the later steps the pruned model."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ....library.conversions import short_hash
from ....measure.imatrix import read_imatrix
from ....measure.overlap import sketch_keys
from ....report import Reporter, some_of
from ...content import ModelContent
from ...pruning import Pruning, read_pruning
from ...request import ConversionRequest
from ...write.plan import PlanSettings
from ..search.measuring import measure_costs
from ..search.space import MixSpace
from ..workspace import CalibrationData
from .experts import read_layout
from .loss import measure_losses
from .outline import placeholder
from .scoring import read_scores
from .slicing import pruned_content, write_sliced_imatrix

_LARGE_LOSS, _UNEVEN = 0.1, 3  # a KL divergence, and its ratio to the least of any domain


class Pruner:
    """Removes any number of experts from one model, whose calibration has scored them."""

    def __init__(self, data: CalibrationData, request: ConversionRequest) -> None:
        self.data, self.layout = data, read_layout(data.workspace.content)
        self.scores, self._request = read_scores(data.workspace), request
        self._text_keys = sketch_keys("prune", data.text.split()[0])

    def choose(self, removed: int) -> Pruning:
        """Choose each layer's experts. In a layer that never ran, all count alike."""
        layout, alike = self.layout, np.zeros(self.layout.count)
        kept = {n: layout.best(self.scores.get(n, alike), removed) for n in layout.layers}
        blank = placeholder(layout, removed, self._request)
        return replace(blank, dataset=self.data.text.dataset, kept=kept)

    def with_losses(self, pruning: Pruning) -> Pruning:
        """Add to a record what it costs in each domain."""
        on_own_text = bool(self._request.search.calibrate)
        return replace(pruning, losses=measure_losses(self.data, pruning, on_own_text=on_own_text))

    def content(self, pruning: Pruning) -> ModelContent:
        """Return the pruned model."""
        return pruned_content(self.data.workspace.content, pruning, self._text_keys)

    def calibration(self, pruning: Pruning, imatrix_path: Path) -> CalibrationData:
        """Return the pruned model's calibration, and write its imatrix if there is one."""
        workspace, text, imatrix = self.data
        variant = workspace.variant_for(self.content(pruning), short_hash(repr(pruning.kept)))
        if imatrix:
            if not workspace.ledger.is_intact(imatrix_path):  # another run may be reading it
                keys = pruning.metadata() | self._text_keys
                write_sliced_imatrix(imatrix, pruning, keys, imatrix_path, workspace.ledger)
            imatrix = replace(read_imatrix(imatrix_path), unused=imatrix.unused)
        return CalibrationData(variant, text, imatrix)


def prune(
    data: CalibrationData, request: ConversionRequest, settings: PlanSettings
) -> tuple[CalibrationData, Pruning]:
    """Remove the experts that matter least, and report the loss.

    A search then starts from the whole model's probes, and is judged by that model's logits.
    """
    workspace, pruner = data.workspace, Pruner(data, request)
    pruning = pruner.with_losses(pruner.choose(request.removed_experts or 0))
    _report(pruning, pruner, request, workspace.reporter)
    if request.measures:
        space = MixSpace(workspace.content, replace(settings, imatrix=data.imatrix))
        measure_costs(space, workspace, data.text)
    # A GGUF's header names its imatrix, so the name must not depend on this machine.
    key = short_hash(repr((data.imatrix and data.imatrix.file.name, pruning)))
    return pruner.calibration(pruning, workspace.ledger.folder / f"imatrix-{key}.gguf"), pruning


def _report(
    pruning: Pruning, pruner: Pruner, request: ConversionRequest, reporter: Reporter
) -> None:
    earlier = read_pruning(pruner.data.workspace.content.metadata)
    reporter.notice(pruning.describe(is_further=bool(earlier)))
    if unscored := [str(layer) for layer in pruning.kept if layer not in pruner.scores]:
        reporter.warning(
            f"Layer {some_of(unscored)} could not be run, so it simply loses its last experts."
        )
    least = min(each.kl_divergence for each in pruning.losses)
    for each in pruning.losses:
        if each.kl_divergence > max(_LARGE_LOSS, _UNEVEN * least):
            reporter.warning(
                f"Pruning costs far more on {each.domain} than on some other text. If that "
                "matters, give --calibrate more of it."
            )
    if request.search.save_recipe:
        reporter.notice(f"To use the recipe, give --prune-experts {pruning.removed} with it.")

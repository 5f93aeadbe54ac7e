"""Choose how many experts to remove for a size, by the KL divergence from the whole model.

Removing experts adds an error of its own, and leaves more bits for the others. The scores predict
the first and the probes the second. Each number that is tried corrects both predictions, and the
next is the one that they then favour.

At most four are tried, beginning with the least pruning that reaches the size. GPTQ is too slow to
run on each, so its usual gain is taken off the part of the error that comes from rounding.
"""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from ....library.conversions import short_hash
from ....quant.mix import Mix
from ....report import OptionError
from ...content import ModelContent
from ...pruning import PruningCandidate, PruningChoice, recorded_keys
from ...request import ConversionRequest
from ...targets import MixRequest
from ...write.plan import PlanSettings
from ..search.measuring import measure_costs
from ..search.sensitivity import prior_costs
from ..search.space import MixSpace
from ..search.trials import TrialRunner, WriteTrial, tuning_logits
from ..workspace import CalibrationData
from .experts import read_layout
from .loss import masked_quality
from .outline import placeholder
from .pruner import Pruner
from .slicing import pruned_content, shortened_imatrix

MOST_TRIALS = 4
_NUMBERS = 16  # that are predicted; near the best, one expert more or less matters little
_MARGIN = 1.1  # a number is tried unless it is predicted to be this much worse than the best
_HOPELESS = 100.0  # stands for the KL divergence of logits that are not finite
_TINY = 1e-12


def fewest_that_fit(
    whole: ModelContent, request: ConversionRequest, settings: PlanSettings
) -> ConversionRequest:
    """Refuse what `auto` cannot do, and ask for the least pruning that reaches the size."""
    layout, target = read_layout(whole), _Target(MixSpace(whole, settings), request)
    if request.imatrix and recorded_keys(request.imatrix, layout.count):
        raise OptionError(
            f"{request.imatrix.file} is for a model that is pruned already.",
            "Give --prune-experts the same number as then, or leave that imatrix out.",
        )

    def mix_without(removed: int) -> Mix:
        blank = placeholder(layout, removed, request)
        imatrix = settings.imatrix and shortened_imatrix(settings.imatrix, blank)
        content = pruned_content(whole, blank) if removed else whole
        space = MixSpace(content, replace(settings, imatrix=imatrix))
        return space.best(target.without(removed), prior_costs(space.roles))

    def fits(removed: int) -> bool:
        try:
            return bool(mix_without(removed))
        except OptionError:
            if removed == layout.removable[-1]:
                raise
            return False

    fewest = 0 if fits(0) else layout.removable[bisect_left(layout.removable, True, 1, key=fits)]
    return target.request(PruningChoice(fewest))


def by_measuring(
    data: CalibrationData,
    request: ConversionRequest,
    fewest: int,
    settings: PlanSettings,
    write_trial: WriteTrial,
) -> ConversionRequest:
    """Try a few numbers of experts from `fewest` up, and ask for the best."""
    pruner, reporter = Pruner(data, request), data.workspace.reporter
    trials = _Trials(pruner, MixSpace(data.workspace.content, settings), request, write_trial)
    possible = [each for each in pruner.layout.removable if each >= fewest]
    numbers = possible[:: -(-len(possible) // _NUMBERS)]
    tried: dict[int, PruningCandidate] = {}
    with reporter.steps("Trying numbers of experts", MOST_TRIALS) as step:
        while len(tried) < MOST_TRIALS and (removed := trials.next(numbers, tried)) is not None:
            tried[removed] = trials.run(removed)
            step(f"KL divergence {tried[removed].expected:.4f} without {removed}")
    candidates = tuple(tried[removed] for removed in sorted(tried))
    best = min(candidates, key=lambda each: each.expected).removed
    figures = ", ".join(f"{each.expected:.4f} without {each.removed}" for each in candidates)
    reporter.notice(
        f"{best or 'None'} of the {pruner.layout.count} experts in each layer will be removed. "
        f"The KL divergence at this size is {'expected to be ' * trials.target.mix.gptq}{figures}."
    )
    if best:  # this needs the unquantised copy, which goes when the workspace is closed
        pruner.with_losses(pruner.choose(best))
    return trials.target.request(PruningChoice(best, candidates))


class _Target:
    """The one output that has a size. A size in bits or by a type is that of the whole model."""

    def __init__(self, whole: MixSpace, request: ConversionRequest) -> None:
        targets = [mix for mix in request.mixes if isinstance(mix, MixRequest)]
        if not (targets and request.measures):
            raise OptionError(
                "--prune-experts auto measures what is best for a size.",
                "Give --target-size, --target-bpw or --best, without --no-measure, or a number.",
            )
        if targets[1:]:
            raise OptionError(
                f"--prune-experts auto chooses for one size, and was given {len(targets)}.",
                "Run it once for each, which shares the measurements, or give a number.",
            )
        self.mix, self._request = targets[0], request
        # Experts that never fired make a stock type larger than usual, and are the first to go.
        self._is_enlarged = bool(whole.coverage.with_unused_experts)
        usual = replace(whole.settings, imatrix=None, imatrix_is_pending=True)
        self.limit = (MixSpace(whole.content, usual) if self._is_enlarged else whole).limit(
            self.mix
        )

    def without(self, removed: int) -> MixRequest:
        return replace(self.mix, size=self.limit) if removed or self._is_enlarged else self.mix

    def request(self, choice: PruningChoice) -> ConversionRequest:
        sized = self.without(choice.removed)
        mixes = [sized if mix is self.mix else mix for mix in self._request.mixes]
        return replace(self._request, mixes=mixes, pruning_choice=choice)


class _Prediction(NamedTuple):
    """The best mix without some experts, and the KL divergence that the probes expect of it."""

    mix: Mix
    plain: float
    final: float
    """With GPTQ, if that was asked for."""


class _Trials:
    """Predicts and measures one size, for any number of removed experts."""

    def __init__(
        self, pruner: Pruner, whole: MixSpace, request: ConversionRequest, write: WriteTrial
    ) -> None:
        self._pruner, self._whole, self._write = pruner, whole, write
        self.target = _Target(whole, request)
        self._costs = measure_costs(whole, pruner.data.workspace, pruner.data.text)
        self._reference = tuning_logits(pruner.data)
        self._predict = cache(self._prediction)

    def next(self, numbers: list[int], tried: Mapping[int, PruningCandidate]) -> int | None:
        """Choose the number to try next. None if no other looks worth a trial."""
        if not tried:
            return next((n for n in numbers if self._predict(n)), numbers[-1])
        if not (others := [n for n in numbers if n not in tried]):
            return None
        # The error of pruning alone needs no file, so one more point gives it a scale.
        known = sorted({*tried, numbers[max(len(numbers) // 4, 1)]} - {0})
        of_pruning = [self._pruning_error(n) / self._lost_share(n) for n in known]
        points = sorted(tried)
        of_rounding = [self._rounding_error(tried[n]) / self._fitting(n).plain for n in points]
        best, least = None, _MARGIN * min(each.expected for each in tried.values())
        for removed in others:
            expected = self._lost_share(removed) * np.interp(removed, known, of_pruning)
            if expected < least and (prediction := self._predict(removed)):
                expected += prediction.final * np.interp(removed, points, of_rounding)
                if expected < least:
                    best, least = removed, expected
        return best

    def run(self, removed: int) -> PruningCandidate:
        """Write and run the best mix without so many experts. GPTQ's gain is only allowed for."""
        data, prediction = self._pruner.data, self._fitting(removed)
        if removed:
            scratch = data.workspace.ledger.scratch("imatrix.gguf")
            data = self._pruner.calibration(self._pruner.choose(removed), scratch)
        settings = replace(self._whole.settings, imatrix=data.imatrix)
        space = MixSpace(data.workspace.content, settings).unsplit()
        trial = TrialRunner(space, data, self._write).run(prediction.mix)
        quantised = min(trial.kl_divergence, _HOPELESS)
        found = PruningCandidate(removed, self._pruning_error(removed), quantised, quantised)
        gain = self._rounding_error(found) * (1 - prediction.final / prediction.plain)
        return replace(found, expected=quantised - gain)

    def _fitting(self, removed: int) -> _Prediction:
        if prediction := self._predict(removed):
            return prediction
        raise OptionError(
            f"No mix of this model fits in {self.target.limit:,} bytes.", "Ask for more."
        )

    def _prediction(self, removed: int) -> _Prediction | None:
        space = self._whole
        if removed:
            pruning, imatrix = self._pruner.choose(removed), space.settings.imatrix
            settings = replace(
                space.settings, imatrix=imatrix and shortened_imatrix(imatrix, pruning)
            )
            space = MixSpace(self._pruner.content(pruning), settings)
        try:
            mix = space.best(self.target.without(removed), self._costs)
        except OptionError:
            return None
        each = (self._costs._replace(uses_gptq=gptq) for gptq in (False, mix.gptq))
        return _Prediction(mix, *(_TINY + space.cost(mix, costs) for costs in each))

    def _lost_share(self, removed: int) -> float:
        """The removed experts' share of their layer's scores, summed over the model's layers."""
        kept, mtp = self._pruner.choose(removed).kept, self._whole.content.mtp_layers
        return _TINY + sum(
            float(np.delete(scores, kept[layer]).sum() / (scores.sum() + _TINY))
            for layer, scores in self._pruner.scores.items()
            if layer not in mtp
        )

    def _pruning_error(self, removed: int) -> float:
        if not removed:
            return 0.0
        workspace, pruning = self._pruner.data.workspace, self._pruner.choose(removed)
        known, key = workspace.measurements.trials, short_hash(repr(("masked", pruning.kept)))
        if key not in known:
            quality = masked_quality(workspace, pruning, self._reference)
            known[key] = max(quality.kl_divergence, 0.0) if quality else _HOPELESS
            workspace.save()
        return known[key]

    @staticmethod
    def _rounding_error(candidate: PruningCandidate) -> float:
        return max(candidate.quantised - candidate.pruned, 0.0)

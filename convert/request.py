"""What a conversion is asked to do, whichever verb asks, and which steps that takes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..measure.imatrix import Imatrix
from ..options.output import WriteOptions
from ..options.running import DeviceOptions
from ..options.search import SearchOptions
from ..quant.mix import Mix
from ..report import OptionError
from .content import ModelContent
from .pruning import Pruning, PruningChoice
from .targets import MixRequest
from .write.cluster import HandOff
from .write.companions import Companions
from .write.saved_recipe import require_savable


@dataclass(frozen=True, kw_only=True)
class ConversionRequest:
    """The outputs that are wanted of a model, and how to make them."""

    mixes: Sequence[Mix | MixRequest]
    """None at all stands for the source's own precision."""
    imatrix: Imatrix | None
    """One that was made elsewhere: by the user, or by `release` on its Q8_0."""
    search: SearchOptions
    devices: DeviceOptions
    write: WriteOptions
    allow_requantize: bool = False
    companions: Companions = field(default_factory=Companions)
    hand_off: HandOff | None = None
    """Has a cluster write the files."""
    keep: Collection[Path] = ()
    """The outputs that the caller knows to be on the disk already."""
    calibrates: bool = False
    """True to make an imatrix even without --calibrate, on the default text."""
    imatrix_is_pending: bool = False
    """True in the dry run of a caller that will make the imatrix itself."""
    on_estimate: Callable[[str, float], None] | None = None
    """Is given a sentence and the seconds for each step that runs the model, before any does."""
    copies: bool = False
    """True if a GGUF is only pruned: there are no mixes, and its tensors keep their types."""
    warns_of_rounding: bool = True
    """False if the caller warns of a second rounding itself, once for several requests."""
    pruning_choice: PruningChoice | None = None
    """What --prune-experts auto stands for, once that has been chosen."""

    @property
    def prunes(self) -> bool:
        """True if the experts are scored. `auto` may still remove none."""
        return self.search.experts_to_remove != 0

    @property
    def removed_experts(self) -> int | None:
        """How many experts each layer loses. None until `auto` has chosen."""
        return self.pruning_choice.removed if self.pruning_choice else self.search.experts_to_remove

    @property
    def has_targets(self) -> bool:
        return any(isinstance(mix, MixRequest) for mix in self.mixes)

    @property
    def measures(self) -> bool:
        """True if the search runs the model, and does not go by rules alone."""
        return self.has_targets and self.search.measure

    @property
    def uses_gptq(self) -> bool:
        return any(mix.gptq for mix in self.mixes)

    @property
    def makes_imatrix(self) -> bool:
        """True if calibration makes an imatrix. GPTQ gathers its own statistics, and needs none."""
        has_plain = any(mix.is_quantised and not mix.gptq for mix in self.mixes)
        is_wanted = self.calibrates or self.prunes or bool(self.search.calibrate)
        return not self.imatrix and (self.measures or (is_wanted and has_plain))

    @property
    def has_imatrix(self) -> bool:
        """True if there is an imatrix, or will be one."""
        return bool(self.imatrix) or self.imatrix_is_pending or self.makes_imatrix

    @property
    def runs_model(self) -> bool:
        return self.measures or self.makes_imatrix or self.uses_gptq or self.prunes


class Outline(NamedTuple):
    """A model and an imatrix to plan with, and the request that goes with them."""

    content: ModelContent
    imatrix: Imatrix | None
    request: ConversionRequest
    pruning: Pruning | None = None
    """Set if the experts to remove are known already. Until then, only the sizes are right."""


def is_never_whole(request: ConversionRequest, content: ModelContent) -> bool:
    """True if this machine does not get all of the weights, and so cannot run the model."""
    extents = (extent for tensor in content.tensors.values() for extent in tensor.extents)
    is_shared_out = request.write.share or request.write.cluster
    return bool(is_shared_out) or any(each.source.streams for each in extents)


def require_consistent(request: ConversionRequest, content: ModelContent) -> None:
    """Refuse options that contradict each other or the content, or that would have no effect."""
    if recipe := request.companions.recipe:
        require_savable(recipe, content.inputs, request.write)
    if request.copies and recipe:
        raise OptionError("--save-recipe needs a type to save.", "Name one with --outtype.")
    options, has_targets, gptq = request.search, request.has_targets, request.uses_gptq
    if options.calibrate and request.imatrix and not (gptq or request.prunes):
        raise OptionError("Give --calibrate or an importance matrix, not both.")
    if (options.calibrate or has_targets or gptq) and not content.tensors:
        raise OptionError("--vocab-only leaves no weights to calibrate or to fit into a size.")
    if content.is_mtp_alone and request.runs_model:
        raise OptionError(
            "An MTP layer cannot run alone, so it cannot be calibrated or measured.",
            "Give it a plain type, such as --outtype q8_0.",
        )
    if options.calibrate and not (request.prunes or any(m.is_quantised for m in request.mixes)):
        raise OptionError(
            "--calibrate is for a quantised type.",
            "Name one with --outtype, or give --target-size.",
        )
    if not (options.measure or has_targets):
        raise OptionError("--no-measure needs --best, --target-size or --target-bpw.")
    if (options.calibration_chunks or options.work_dir) and not request.runs_model:
        raise OptionError(
            "--calibration-chunks and --work-dir are for running the model.",
            "Give --best, --calibrate, --gptq or a target, or leave them out.",
        )
    if request.runs_model and is_never_whole(request, content):
        raise OptionError(
            "Calibrating, searching, pruning and --gptq run the whole model here, so --stream, "
            "--part and --cluster cannot go with them.",
            "Use --no-measure and --imatrix, or a recipe that --save-recipe wrote, without --gptq.",
        )

"""What a conversion wrote, or would write."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...eog import StopToken
from ...measure.text_coverage import TextCoverage
from ...quant.kernels import path_for
from ...storage.gguf.types import tensor_type
from ..pruning import Pruning, PruningCandidate
from ..targets import ChosenMix, MixSearch
from .plan import Layout, Plan

_GOOD_BITS = 4.5  # a weight; below this, the divergence climbs steeply


@dataclass(frozen=True)
class OutputTensor:
    """One tensor of an output file."""

    name: str
    shape: tuple[int, ...]
    type: str
    size: int
    fallback_from: str | None = None
    """The type that it should have had, if it got another."""
    encoder: str = "copied"
    """What encoded it: "copied", "ggml", or our kernels' instruction set, such as "AVX2"."""


@dataclass(frozen=True)
class OutputFile:
    """One GGUF that a conversion wrote, with all of its shards."""

    path: Path
    """The file's path, or that of its first shard."""
    type: str | None
    """Such as "Q8_0". None for a vocabulary alone."""
    size: int
    tensors: tuple[OutputTensor, ...]
    name: str | None = None
    """What a recipe calls it, or else its type, which follows the size of a target."""
    bits_per_weight: float | None = None
    shards: tuple[Path, ...] = ()
    """The paths of all of its shards, in order. `size` is their total."""
    search: MixSearch | None = None
    """None unless its mix was searched for, with --best or a target size."""
    gptq: bool = False
    """True if it was rounded with error feedback."""


@dataclass(frozen=True)
class Conversion:
    """The result of `convert` or `quantize`."""

    architecture: str
    parameters: int
    stop_tokens: tuple[StopToken, ...]
    files: tuple[OutputFile, ...]
    written: tuple[Path, ...] = ()
    """The files that this call wrote or found finished. With `part`, only its own."""
    projector: OutputFile | None = None
    """The file that `mmproj` asks for. It is not among `files`."""
    pruning: Pruning | None = None
    """What `prune_experts` removed, and the loss by domain. None in a dry run."""
    pruning_candidates: tuple[PruningCandidate, ...] = ()
    """The numbers of experts that `prune_experts="auto"` tried."""
    calibration: TextCoverage | None = None
    """How much text the model, and each expert, was calibrated on. None if it was not run."""
    dry_run: bool = field(default=False, compare=False)


def recommended(files: Sequence[OutputFile]) -> OutputFile:
    """Return the one that suits most people: Q4_K_M, or the smallest that is about as good."""
    good = [file for file in files if (file.bits_per_weight or 0) >= _GOOD_BITS]
    usual = [file for file in files if file.name == "Q4_K_M"]
    return min(
        usual or good or [max(files, key=lambda file: file.size)], key=lambda file: file.size
    )


def describe(plan: Plan, outputs: Sequence[list[Path]], written: tuple[Path, ...]) -> Conversion:
    """Describe a plan, given the paths of each output's shards."""
    content = plan.content
    files = tuple(_describe(plan, *pair) for pair in zip(plan.layouts, outputs, strict=True))
    stops = tuple(content.stop_tokens)
    return Conversion(content.architecture, content.parameters, stops, files, written)


def _describe(plan: Plan, layout: Layout, paths: list[Path]) -> OutputFile:
    tensors = []
    for name, info in (pair for file in layout.files for pair in file.tensors.items()):
        kind, fallback = tensor_type(info.type), layout.fallbacks.get(name)
        encoder = path_for((layout.packed.get(name) or plan.content.tensors[name]).type, kind)
        wanted = fallback and fallback.wanted
        tensors.append(OutputTensor(name, info.shape, kind.name, info.size, wanted, encoder))
    bits = 8 * sum(tensor.size for tensor in tensors) / plan.content.parameters if tensors else None
    mix = layout.mix
    return OutputFile(
        path=paths[0],
        type=mix and mix.type.name,
        size=layout.size,
        tensors=tuple(tensors),
        name=mix and mix.name,
        bits_per_weight=bits,
        shards=tuple(paths),
        search=mix.search if isinstance(mix, ChosenMix) else None,
        gptq=layout.uses_gptq,
    )

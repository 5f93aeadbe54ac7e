"""The record of which experts were removed from a model, and the keys that hold it in a GGUF.

The keys begin with `glmtool.prune.`. They are `version`, `original_expert_count`, the text's
`dataset` and `label`, the `layers` with experts, and for each in turn its `kept_experts` by their
original numbers. The losses are in `domains`, `kl_divergence` and `top_1_agreement`, which a file
that was pruned twice lacks.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gguf import GGUFValueType, Keys

from ..measure.imatrix import Imatrix
from ..report import MismatchError
from ..storage.gguf.header import MAGIC, Metadata, Typed, Value, as_typed, strings
from ..storage.gguf.reader import read_header

VERSION = 1
PREFIX = "glmtool.prune."

KeptExperts = dict[int, tuple[int, ...]]
"""For each layer that has experts, the numbers that the remaining ones had, in rising order."""


@dataclass(frozen=True)
class DomainLoss:
    """What pruning alone costs on one kind of text, which it was not calibrated on."""

    domain: str
    kl_divergence: float
    """From the unpruned model."""
    top_1_agreement: float


@dataclass(frozen=True, kw_only=True)
class Pruning:
    """Which experts a model keeps, the text that chose them, and what that costs."""

    original_experts: int
    experts: int
    dataset: str
    label: str
    """One word for the text, which goes into the file's name."""
    losses: tuple[DomainLoss, ...] = ()
    kept: KeptExperts

    @property
    def removed(self) -> int:
        return self.original_experts - self.experts

    def keeps_the_same(self, other: "Pruning | None") -> bool:
        """True if both keep the same experts. One may lack a layer, such as the MTP layer."""
        return other is not None and all(
            other.kept.get(layer, experts) == experts for layer, experts in self.kept.items()
        )

    def describe(self, *, is_further: bool = False) -> str:
        """Say in plain text that the model is pruned, on what, and what it has lost.

        `is_further`: its source was pruned already, and the losses are from that.
        """
        source = "its source, which was pruned already," if is_further else "the whole model"
        losses = ", ".join(f"{each.kl_divergence:.3f} on {each.domain}" for each in self.losses)
        return (
            f"This model is pruned: each layer has lost the {self.removed} of its "
            f"{self.original_experts} experts that mattered least on {self.dataset}."
        ) + (losses and f" That alone gives a KL divergence from {source} of {losses}.")

    def metadata(self) -> Metadata:
        """Return the keys that `read_pruning` turns back into this record."""
        keys: Metadata = {
            "version": VERSION,
            "original_expert_count": self.original_experts,
            "dataset": self.dataset,
            "label": self.label,
            "layers": Typed(GGUFValueType.UINT32, list(self.kept)),
            "kept_experts": Typed(
                GGUFValueType.UINT16, [expert for row in self.kept.values() for expert in row]
            ),
        }
        if self.losses:
            keys["domains"] = strings(each.domain for each in self.losses)
            for name in ("kl_divergence", "top_1_agreement"):
                keys[name] = Typed(GGUFValueType.FLOAT64, [getattr(e, name) for e in self.losses])
        return {PREFIX + name: value for name, value in keys.items()}


@dataclass(frozen=True)
class PruningCandidate:
    """A number of experts that `auto` tried to remove. Each figure is a KL divergence."""

    removed: int
    pruned: float
    """Without those experts, and not quantised."""
    quantised: float
    """Without them, in the best mix of the target's size, with plain rounding."""
    expected: float
    """The same, allowing for GPTQ if that was asked for. The least is chosen."""


class PruningChoice(NamedTuple):
    """How many experts `auto` has chosen to remove, and among which."""

    removed: int
    candidates: tuple[PruningCandidate, ...] = ()


def read_pruning(metadata: Mapping[str, Value]) -> Pruning | None:
    """Read the record in a model's keys. None if there is none that this version understands."""

    def items(name: str, kind: type) -> list[Any]:
        value = as_typed(metadata[PREFIX + name]).value if PREFIX + name in metadata else []
        found = value if isinstance(value, list) else [value]
        return found if all(isinstance(each, kind) for each in found) else []

    original, layers = items("original_expert_count", int), items("layers", int)
    dataset, label, flat = items("dataset", str), items("label", str), items("kept_experts", int)
    if items("version", int) != [VERSION] or not (original and layers and dataset and label):
        return None
    experts, over = divmod(len(flat), len(layers))
    kept = {layer: tuple(flat[n * experts : (n + 1) * experts]) for n, layer in enumerate(layers)}
    are_rising = all(list(row) == sorted(set(row)) for row in kept.values())
    if over or not (experts and are_rising and 0 <= min(flat) <= max(flat) < original[0]):
        return None
    figures = items("domains", str), items("kl_divergence", float), items("top_1_agreement", float)
    return Pruning(
        original_experts=original[0],
        experts=experts,
        dataset=dataset[0],
        label=label[0],
        losses=tuple(DomainLoss(*each) for each in zip(*figures, strict=False)),
        kept=kept,
    )


def expert_count(metadata: Mapping[str, Value]) -> int:
    """Return how many routed experts each of a model's layers has. A dense model has 0."""
    architecture = as_typed(metadata.get(Keys.General.ARCHITECTURE, "")).value
    count = as_typed(metadata.get(Keys.LLM.EXPERT_COUNT.format(arch=architecture), 0)).value
    return count if isinstance(count, int) else 0


def recorded_keys(imatrix: Imatrix, experts: int) -> Metadata:
    """Return an imatrix's record of pruning, if it was sliced from a model of so many experts."""
    if imatrix.file.read(0, len(MAGIC)) != MAGIC:
        return {}
    found = read_header(imatrix.file).metadata
    keys: Metadata = {key: value for key, value in found.items() if key.startswith(PREFIX)}
    pruning = read_pruning(keys)
    return keys if pruning and pruning.original_experts == experts else {}


def require_unsliced(imatrix: Imatrix, metadata: Mapping[str, Value]) -> None:
    """Refuse the imatrix of a pruned model for the whole one, and name the missing option."""
    if pruning := read_pruning(recorded_keys(imatrix, expert_count(metadata))):
        raise MismatchError(*how_to_repeat(pruning, imatrix))


def how_to_repeat(pruning: Pruning, imatrix: Imatrix) -> tuple[str, str]:
    """Return the cause and the remedy of an error, for an imatrix that needs this pruning."""
    return (
        f"{imatrix.file} is for this model without {pruning.removed} of its experts.",
        f"Give --prune-experts {pruning.removed}, or leave that imatrix out.",
    )

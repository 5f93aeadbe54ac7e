"""The mixes that a model could have: each tensor's possible types, and the size of each mix."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from gguf import GGMLQuantizationType

from ....measure.coverage import EMBEDDINGS, OUTPUT, Coverage, match_imatrix
from ....measure.imatrix import Imatrix
from ....options.output import ShardOptions
from ....quant.mix import Mix, Tuning, usual_mix
from ....quant.types import FLOATS
from ....report import OptionError, Quiet, human_size
from ....storage.gguf.header import aligned, byte_size, layer_of
from ...content import ModelContent
from ...write.choose import Types, float_type, source_precision
from ...write.plan import Layout, Plan, Rounder, make_plan
from .allocate import Offer, allocate
from .roles import Role, allowed_types, role_of
from .sensitivity import Costs

_STOCK = ("Q2_K", "IQ3_S", "IQ3_M", "Q3_K_S", "Q3_K_M", "Q3_K_L", "IQ4_XS", "Q4_K_S", "Q4_K_M")
_STOCK += ("Q5_K_S", "Q5_K_M", "Q6_K", "Q8_0")
_STOCK_WITH_IMATRIX = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ2_M", "IQ3_XXS", "IQ3_XS")
_IMATRIX_KEYS_SIZE = 1024  # at most, in a header


@dataclass(frozen=True)
class MixSpace:
    """One model, with the importance matrix and the limits on shards that its files will have."""

    content: ModelContent
    shards: ShardOptions
    imatrix: Imatrix | None
    awaits_imatrix: bool = False
    """True before calibrating, when sizes must allow for a matrix that does not exist yet."""
    rounder: Rounder | None = None

    def plan(self, *mixes: Mix) -> Plan:
        return make_plan(
            self.content,
            mixes,
            Quiet(),
            imatrix=self.imatrix,
            awaited=self.awaited,
            rounder=self.rounder,
            allow_requantize=True,
            shards=self.shards,
        )

    @cached_property
    def roles(self) -> dict[str, Role]:
        """The role of each tensor that llama.cpp can quantise."""
        (widest,) = self.plan(replace(usual_mix("Q8_0"), tuning=Tuning(pure=True))).layouts
        return {
            name: role_of(
                OUTPUT if name == self.head else name, is_mtp=layer_of(name) in self._mtp_layers
            )
            for name, kind in widest.types.items()
            if kind not in FLOATS
        }

    @property
    def probed(self) -> list[str]:
        return [name for name, role in self.roles.items() if role.is_probed]

    @property
    def head(self) -> str:
        """The tensor that gives the logits."""
        return OUTPUT if OUTPUT in self.content.tensors else EMBEDDINGS[0]

    @cached_property
    def awaited(self) -> frozenset[str]:
        """The tensors that calibrating will cover: those that the model multiplies by."""
        if self.rounder and not (self.imatrix or self.awaits_imatrix):
            return self.rounder.covered
        layers = (
            name for name in self.content.tensors if layer_of(name) not in {None, *self._mtp_layers}
        )
        return frozenset([*layers, self.head] if self.awaits_imatrix else [])

    @cached_property
    def coverage(self) -> Coverage:
        return (
            match_imatrix(self.imatrix, self.content.tensors)
            if self.imatrix
            else Coverage(awaited=self.awaited)
        )

    @cached_property
    def choices(self) -> dict[str, list[GGMLQuantizationType]]:
        """The types that each tensor may get. The last is its type in the unquantised model."""
        tensors, precision = self.content.tensors, unquantised_type(self.content)
        return {
            name: [
                *allowed_types(role, tensors[name].shape[-1], name in self.coverage.names),
                float_type(tensors[name], precision),
            ]
            for name, role in self.roles.items()
        }

    def limit(self, wanted: Mix) -> int:
        assert wanted.target
        return wanted.target.bytes_for(self.content.parameters)

    def best(self, wanted: Mix, costs: Costs) -> Layout:
        """The mix with the least cost that fits the target. It keeps what `wanted` pins."""
        limit, (pinning,) = self.limit(wanted), self.plan(wanted).layouts

        def size(name: str, kind: GGMLQuantizationType) -> int:
            return aligned(byte_size(kind, self.content.tensors[name].weights))

        costs = costs._replace(has_feedback=wanted.gptq)
        offers = {
            name: [Offer(size(name, kind), costs.of(name, kind), kind) for kind in kinds]
            for name, kinds in self.choices.items()
        }
        for name in self._pinned(wanted.tuning):
            offers[name] = [Offer(size(name, pinning.types[name]), 0, pinning.types[name])]
        fixed = pinning.size - sum(size(name, pinning.types[name]) for name in offers)
        fixed += _IMATRIX_KEYS_SIZE * self.awaits_imatrix
        least = sum(min(each).size for each in offers.values())
        label = self.stock(wanted)[0].mix
        assert label
        while fixed + least <= limit:
            chosen = allocate(offers, limit - fixed)
            tuning = _as_tuning({name: offer.type for name, offer in chosen.items()})
            (layout,) = self.plan(Mix(wanted.name, label.type, tuning, gptq=wanted.gptq)).layouts
            if layout.size <= limit:
                return layout
            fixed += layout.size - limit  # it took more shards, each with a header
        raise OptionError(
            f"No mix of this model fits in {human_size(limit)}. The smallest takes "
            f"{human_size(fixed + least)} ({fixed + least:,} bytes).",
            "Ask for more."
            if self.coverage.names
            else "Ask for more, or give --calibrate, which allows smaller types.",
        )

    def stock(self, wanted: Mix) -> list[Layout]:
        """llama-quantize's own mixes, with the same pins, from the nearest in size on."""
        if wanted.tuning not in self._stock:
            names = (*_STOCK, *(_STOCK_WITH_IMATRIX if self.coverage.names else ()))
            mixes = (replace(usual_mix(name), tuning=wanted.tuning) for name in names)
            self._stock[wanted.tuning] = self.plan(*mixes).layouts
        limit = self.limit(wanted)
        return sorted(self._stock[wanted.tuning], key=lambda layout: abs(layout.size - limit))

    @cached_property
    def _stock(self) -> dict[Tuning, list[Layout]]:
        return {}

    @cached_property
    def _mtp_layers(self) -> set[int | None]:
        return {layer_of(name) for name in self.content.tensors if ".nextn." in name}

    def _pinned(self, tuning: Tuning) -> Collection[str]:
        fixed = {self.head} if tuning.output_type is not None else set()
        fixed |= {*EMBEDDINGS} if tuning.embedding_type is not None else set()
        patterns = [pattern for pattern, _ in tuning.patterns]
        return [n for n in self.roles if n in fixed or any(re.search(p, n) for p in patterns)]


def _as_tuning(types: Types) -> Tuning:
    """One pattern for each kind of tensor and type, which lists its layers."""
    layers: dict[tuple[str, GGMLQuantizationType], list[str]] = {}
    patterns = []
    for name, kind in types.items():
        if (layer := layer_of(name)) is not None:
            layers.setdefault((name.split(".", 2)[2], kind), []).append(str(layer))
        elif name not in (OUTPUT, EMBEDDINGS[0]):
            patterns.append((f"^{re.escape(name)}$", kind))
    for (part, kind), numbers in sorted(layers.items()):
        patterns.append((rf"^blk\.({'|'.join(numbers)})\.{re.escape(part)}$", kind))
    return Tuning(
        patterns=tuple(patterns),
        output_type=types.get(OUTPUT),
        embedding_type=types.get(EMBEDDINGS[0]),
    )


def unquantised_type(content: ModelContent) -> GGMLQuantizationType:
    kind = source_precision(content.tensors.values())
    return kind if kind in FLOATS else GGMLQuantizationType.BF16

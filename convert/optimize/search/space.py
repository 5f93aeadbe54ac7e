"""The mixes that a model could have: each tensor's possible types, and the size of each mix."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from ....measure.coverage import EMBEDDINGS, OUTPUT, Coverage
from ....options.output import UNSPLIT
from ....quant.mix import Mix, TensorTypeOverrides, usual_mix
from ....quant.types import FLOATS
from ....report import OptionError, Quiet, human_size
from ....storage.gguf.header import aligned, byte_size, layer_of
from ...content import ModelContent
from ...targets import MixRequest
from ...write.choose import Types, float_type, unquantised_type
from ...write.plan import Layout, Plan, PlanSettings, make_plan
from .allocate import Offer, allocate_in_time
from .roles import Role, allowed_types, role_of
from .sensitivity import TensorCosts
from .speed import LEAST_SPEED, decoding_time

_STOCK = ("Q2_K", "IQ3_S", "IQ3_M", "Q3_K_S", "Q3_K_M", "Q3_K_L", "IQ4_XS", "Q4_K_S", "Q4_K_M")
_STOCK += ("Q5_K_S", "Q5_K_M", "Q6_K", "Q8_0")
_STOCK_WITH_IMATRIX = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ2_M", "IQ3_XXS", "IQ3_XS")
_IMATRIX_KEYS_SIZE = 1024  # at most, in a header


@dataclass(frozen=True)
class MixSpace:
    """The mixes that one model could have under some settings. It never runs the model."""

    content: ModelContent
    settings: PlanSettings
    _stock: dict[TensorTypeOverrides, dict[Mix, int]] = field(default_factory=dict)

    def unsplit(self) -> "MixSpace":
        """Return the same space with no limit on shards."""
        return MixSpace(self.content, replace(self.settings, shards=UNSPLIT))

    def plan(self, *mixes: Mix) -> Plan:
        """Plan some mixes, with no notices and no refusal to requantise."""
        return make_plan(
            self.content, mixes, Quiet(), replace(self.settings, allow_requantize=True)
        )

    def layout(self, mix: Mix) -> Layout:
        return self.plan(mix).layouts[0]

    def sizes(self, *mixes: Mix) -> dict[Mix, int]:
        return {mix: each.size for mix, each in zip(mixes, self.plan(*mixes).layouts, strict=True)}

    @cached_property
    def roles(self) -> dict[str, Role]:
        """The role of each tensor that llama.cpp can quantise."""
        widest = self.layout(replace(usual_mix("Q8_0"), overrides=TensorTypeOverrides(pure=True)))
        head, mtp_layers = self.content.head, self.content.mtp_layers
        return {
            name: role_of(OUTPUT if name == head else name, is_mtp=layer_of(name) in mtp_layers)
            for name, kind in widest.types.items()
            if kind not in FLOATS
        }

    @property
    def probed(self) -> list[str]:
        return [name for name, role in self.roles.items() if role.is_probed]

    @cached_property
    def coverage(self) -> Coverage:
        return self.settings.coverage(self.content)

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

    def limit(self, request: MixRequest) -> int:
        """Return the most bytes that a request's file may take."""
        return request.limit(self.content.parameters) or next(iter(self.stock(request).values()))

    def labelled(self, mix: Mix, request: MixRequest) -> Mix:
        """Give a mix the request's name and `general.file_type`. Its tensors keep their types."""
        if request.stock and mix.type != request.stock.type:
            types = self.layout(mix).types
            overrides = _as_overrides({name: types[name] for name in self.roles})
            mix = replace(mix, type=request.stock.type, overrides=overrides)
        return replace(mix, name=request.name)

    def best(self, request: MixRequest, costs: TensorCosts) -> Mix:
        """Find the mix with the least cost that fits a request's size, and keeps its pins."""
        limit = self.limit(request)
        pinning = self.layout(
            replace(usual_mix("Q8_0"), overrides=request.overrides, gptq=request.gptq)
        )

        def size(name: str, kind: GGMLQuantizationType) -> int:
            return aligned(byte_size(kind, self.content.tensors[name].weights))

        def offer(name: str, kind: GGMLQuantizationType, cost: float) -> Offer:
            return Offer(size(name, kind), cost, kind, decoding_time(self.content, name, kind))

        costs = costs._replace(uses_gptq=request.gptq)
        offers = {
            name: [offer(name, kind, costs.of(name, kind)) for kind in kinds]
            for name, kinds in self.choices.items()
        }
        for name in self._pinned(request.overrides):
            offers[name] = [offer(name, pinning.types[name], 0)]
        fixed = pinning.size - sum(size(name, pinning.types[name]) for name in offers)
        fixed += _IMATRIX_KEYS_SIZE * self.settings.imatrix_is_pending
        least = sum(min(each).size for each in offers.values())
        nearest = self.nearest(request)
        most_time = math.inf if request.size_only else self._time(nearest) / LEAST_SPEED
        label = (request.stock or nearest).type  # a file must name one of llama.cpp's types
        while fixed + least <= limit:
            chosen = allocate_in_time(offers, limit - fixed, most_time)
            overrides = _as_overrides({name: offer.type for name, offer in chosen.items()})
            mix = Mix(request.name, label, overrides, gptq=request.gptq)
            if (excess := self.layout(mix).size - limit) <= 0:
                return mix
            fixed += excess  # it took more shards, each with a header
        if request.keeps_stock_size:  # the rules' floors leave only the stock mix at that size
            return Mix(request.name, label, request.overrides, gptq=request.gptq)
        raise OptionError(
            f"No mix of this model fits in {human_size(limit)}. The smallest takes "
            f"{human_size(fixed + least)} ({fixed + least:,} bytes).",
            "Ask for more."
            if self.coverage.names
            else "Ask for more, or give --calibrate, which allows smaller types.",
        )

    def relative_speed(self, mix: Mix, request: MixRequest) -> float:
        """Estimate how fast a CPU decodes a mix, over the stock type that is nearest in size."""
        time = self._time(mix)
        return round(self._time(self.nearest(request)) / time, 2) if time else 1.0

    def cost(self, mix: Mix, costs: TensorCosts) -> float:
        """Predict a mix's KL divergence. A type that was not measured counts as the nearest."""
        types = self.layout(mix).types

        def nearest(name: str) -> GGMLQuantizationType:
            own = types[name]
            return min(self.choices[name], key=lambda k: (abs(_bits(k) - _bits(own)), k != own))

        return sum(costs.of(name, nearest(name)) for name in self.roles)

    def nearest(self, request: MixRequest) -> Mix:
        """Return llama-quantize's mix that is nearest to a request's size."""
        return next(iter(self.stock(request)))

    def stock(self, request: MixRequest) -> dict[Mix, int]:
        """Return the sizes of llama-quantize's own mixes with a request's pins, nearest first."""
        if request.stock and request.keeps_stock_size:
            return self.sizes(replace(request.stock, overrides=request.overrides))
        if request.overrides not in self._stock:
            names = (*_STOCK, *(_STOCK_WITH_IMATRIX if self.coverage.names else ()))
            mixes = (replace(usual_mix(name), overrides=request.overrides) for name in names)
            self._stock[request.overrides] = self.sizes(*mixes)
        limit, sizes = request.limit(self.content.parameters), self._stock[request.overrides]
        return dict(sorted(sizes.items(), key=lambda pair: abs(pair[1] - limit)))

    def _time(self, mix: Mix) -> float:
        types = self.layout(mix).types
        return sum(decoding_time(self.content, name, types[name]) for name in self.roles)

    def _pinned(self, overrides: TensorTypeOverrides) -> Collection[str]:
        fixed = {self.content.head} if overrides.output_type is not None else set()
        fixed |= {*EMBEDDINGS} if overrides.embedding_type is not None else set()
        patterns = [pattern for pattern, _ in overrides.patterns]
        return [n for n in self.roles if n in fixed or any(re.search(p, n) for p in patterns)]


def _bits(kind: GGMLQuantizationType) -> float:
    weights, size = GGML_QUANT_SIZES[kind]
    return 8 * size / weights


def _as_overrides(types: Types) -> TensorTypeOverrides:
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
    return TensorTypeOverrides(
        patterns=tuple(patterns),
        output_type=types.get(OUTPUT),
        embedding_type=types.get(EMBEDDINGS[0]),
    )

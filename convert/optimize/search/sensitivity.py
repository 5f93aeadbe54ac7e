"""Turn a few probes into what every tensor is expected to cost in every type.

A tensor's cost is its distortion times its sensitivity. The distortion is cheap to compute for
each type. The sensitivity takes a run of the model, so tensors of one kind and depth share one.
"""

from collections.abc import Collection, Mapping
from functools import cache
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
from gguf import GGMLQuantizationType

from ....storage.gguf.header import layer_of
from ..distortion import PROBE_GAIN, PROBE_TYPE, Distortion, InputProfile, distortion
from .roles import Role

ROUNDS, _SPLITS = 5, 4
"""After the first probes, the costliest few groups are halved, and that several times."""
_COSTLY = 0.04  # of the sum of all groups' KL divergences. A lesser group is not worth halving.
_BANDS = 3  # between the first and the last layer
_END_FACTOR = 3  # the prior for the first and the last layer, beside the others
_LEAST = 1e-12  # a probe that shows nothing must still prefer a finer type
# The share of a matrix's error that error feedback leaves, on held-out tokens of SmolLM2-135M.
_LEFT_BY_FEEDBACK = {
    "Q2_K": 0.54,
    "Q3_K": 0.47,
    "Q4_K": 0.53,
    "Q5_K": 0.50,
    "Q6_K": 0.39,
    "Q4_0": 0.44,
    "Q4_1": 0.55,
    "Q5_0": 0.43,
    "Q5_1": 0.55,
    "IQ4_NL": 0.48,
    "IQ4_XS": 0.48,
    "IQ2_XXS": 0.48,
    "IQ2_XS": 0.48,
    "IQ2_S": 0.46,
    "IQ3_XXS": 0.49,
    "IQ3_S": 0.44,
}

Group = tuple[str, ...]
Distortions = Mapping[str, Mapping[str, Distortion]]
"""For each tensor's name, and each type's."""


def first_groups(names: Collection[str]) -> list[Group]:
    """Divide each kind of tensor by depth. The first and the last layer are unlike the rest."""
    kinds: dict[str, list[str]] = {}
    for name in sorted(names, key=lambda name: (layer_of(name) or 0, name)):
        kinds.setdefault(name.split(".", 2)[2] if layer_of(name) is not None else name, []).append(
            name
        )
    groups = []
    for members in kinds.values():
        inner = np.linspace(1, max(len(members) - 1, 1), _BANDS + 1, dtype=int)
        edges = sorted({0, *map(int, inner), len(members)})
        groups += [tuple(members[start:stop]) for start, stop in pairwise(edges)]
    return groups


def next_groups(names: Collection[str], probes: Mapping[Group, float]) -> list[Group]:
    """Choose the groups to probe next, given each one's KL divergence so far. None when done."""
    return [group for group in _finest_groups(names, probes) if group not in probes]


def most_probes(names: Collection[str]) -> int:
    """Count the probes that these tensors can need."""
    first = len(first_groups(names))
    return first + 2 * min(ROUNDS * _SPLITS, len(names) - first)


def _finest_groups(names: Collection[str], probes: Mapping[Group, float]) -> list[Group]:
    groups = first_groups(names)
    for _ in range(ROUNDS):
        if any(group not in probes for group in groups):
            break
        least = _COSTLY * sum(probes[group] for group in groups)
        costly = (group for group in groups if len(group) > 1 and probes[group] > least)
        for group in sorted(costly, key=probes.__getitem__)[-_SPLITS:]:
            groups.remove(group)
            groups += [group[: len(group) // 2], group[len(group) // 2 :]]
    return groups


class TensorCosts(NamedTuple):
    """The KL divergence that each tensor is expected to add, in each type."""

    sensitivities: Mapping[str, float]
    distortions: Distortions
    """A tensor that is not here is taken to be of random numbers."""
    input_weight: float = 1
    """How much an error in a matrix's input counts, beside one in its weights."""
    uses_gptq: bool = False

    def of(self, name: str, kind: GGMLQuantizationType) -> float:
        """Return the KL divergence that a tensor is expected to add in a type."""
        found = self.distortions[name][kind.name] if name in self.distortions else _typical(kind)
        left = _LEFT_BY_FEEDBACK.get(kind.name, 1) if self.uses_gptq else 1
        return self.sensitivities[name] * (left * found.weights + self.input_weight * found.inputs)

    def stressing(self, name: str, factor: float) -> "TensorCosts":
        """Return these costs with one tensor's sensitivity multiplied by a factor."""
        return self._replace(
            sensitivities={**self.sensitivities, name: factor * self.sensitivities[name]}
        )


def prior_costs(roles: Mapping[str, Role]) -> TensorCosts:
    """Return the costs by rule alone, for a model that is not run."""
    layers = [layer_of(name) or 0 for name, role in roles.items() if role.is_probed]
    ends = {min(layers), max(layers)} if layers else set()
    return TensorCosts(
        {
            name: role.sensitivity * (_END_FACTOR if layer_of(name) in ends else 1)
            for name, role in roles.items()
        },
        {},
    )


def measured_costs(
    roles: Mapping[str, Role], probes: Mapping[Group, float], distortions: Distortions
) -> TensorCosts:
    """Turn probes and distortions into costs.

    A tensor that cannot be probed keeps its prior, on the scale of those that were.
    """
    prior, found = prior_costs(roles), {}
    for group in _finest_groups(distortions, probes):
        probed = PROBE_GAIN**2 * sum(distortions[name][PROBE_TYPE.name].weights for name in group)
        found |= dict.fromkeys(group, max(probes[group], _LEAST) / (probed or 1))
    scale = median([value / prior.sensitivities[name] for name, value in found.items()] or [1])
    return TensorCosts(
        {name: found.get(name, scale * value) for name, value in prior.sensitivities.items()},
        distortions,
    )


@cache
def _typical(kind: GGMLQuantizationType) -> Distortion:
    rows = np.random.default_rng(0).standard_normal((64, 256), np.float32)
    # In real models, a block's largest input has about this many times the mean square.
    peaks = {32: np.full(8, 12.0), 256: np.full(1, 75.0)}
    return distortion(rows, kind, np.ones(256, np.float32), InputProfile(np.ones(256), peaks))

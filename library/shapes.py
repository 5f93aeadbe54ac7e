"""Profile a current GLM from its row in known.toml, with no header and no network."""

from typing import Any

import numpy as np
from gguf import GGMLQuantizationType as Type

from ..engine.footprint import Footprint
from ..engine.profile import Profile
from ..native.dry_run import DryRun
from .choosing import Candidate
from .known import known_models

# The usual sizes of a GGUF in bits a weight, each with the type that most of its weights have.
_LADDER = (
    (8.5, Type.Q8_0),
    (6.6, Type.Q6_K),
    (5.7, Type.Q5_K),
    (4.85, Type.Q4_K),
    (3.9, Type.Q3_K),
    (3.0, Type.Q2_K),
    (2.3, Type.IQ1_M),
)
_BESIDE_EXPERTS = _LADDER[2]  # publishers keep the few other weights at least this precise
_NO_EXPERTS = {"count": 1, "used": 1, "first_layer": 0}


def usual_types(name: str) -> list[Candidate]:
    """Return the sizes in which a model is usually published, from the largest."""
    return [shaped(name, bits, kind) for bits, kind in _LADDER]


def shaped(name: str, bits: float, kind: int, label: str = "") -> Candidate:
    """Return a known model as it would be with so many bits a weight, mostly of this type."""
    row = known_models()[name]
    sizes = {part: billions * 1e9 * bits / 8 for part, billions in row["weights"].items()}
    loaded = 2 * sizes["embedding"] + sizes["dense"] + sizes.get("routed", 0)
    experts = row.get("experts", _NO_EXPERTS)
    dense_bits, dense_kind = (
        max((bits, kind), _BESIDE_EXPERTS) if "experts" in row else (bits, kind)
    )
    output, dense = (sizes[part] * dense_bits / bits for part in ("embedding", "dense"))
    routed, layers = loaded - 2 * output - dense if "experts" in row else 0, row["layers"]
    has_experts = np.arange(layers) >= experts["first_layer"]
    footprint = Footprint(
        dry_run=_dry_run(row, int(loaded)),
        dense=np.append(np.full(layers, dense / layers), output),
        experts=np.append(has_experts * routed / has_experts.sum(), 0),
        borrowed=int(max(routed / has_experts.sum(), dense / layers) / 3),  # gate, up and down
    )
    profile = Profile(
        footprint=footprint,
        trained_context=row["context"],
        bits_per_weight=bits,
        dense_types={dense_kind: dense + output},
        expert_types={kind: routed},
        experts_used=experts["used"] / experts["count"],
    )
    return Candidate(label, int(loaded + sizes.get("mtp", 0)), profile)


def _dry_run(row: dict[str, Any], weights: int) -> DryRun:
    contexts, layers = [2048, row["context"]], row["layers"]
    caches = [row.get("state", 0) + row["cache"] * size for size in contexts]
    return DryRun(
        weights=weights,
        repacked=0,
        unused_tensors=[],
        contexts=contexts,
        caches=[[*[cache / layers] * layers, 0] for cache in caches],
        compute=[megabytes * 10**6 for megabytes in row["compute"]],
    )

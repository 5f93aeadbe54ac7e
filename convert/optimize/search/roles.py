"""What each kind of tensor is for, and so the least precision and the share of bits it gets.

The priors come from probes of SmolLM2-135M. Only a pinned type or a better stock mix goes below a
role's least bits.
"""

import re
from typing import NamedTuple

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

_Type = GGMLQuantizationType
_NEED_IMATRIX = (_Type.IQ1_S, _Type.IQ1_M, _Type.IQ2_XXS, _Type.IQ2_XS, _Type.IQ2_S, _Type.IQ3_XXS)
SEARCHED_TYPES = (
    *_NEED_IMATRIX,
    *(_Type.Q2_K, _Type.Q3_K, _Type.IQ3_S, _Type.IQ4_XS, _Type.IQ4_NL, _Type.Q4_K),
    *(_Type.Q4_1, _Type.Q5_0, _Type.Q5_K, _Type.Q5_1, _Type.Q6_K, _Type.Q8_0),
)


class Role(NamedTuple):
    """The rule for the tensors whose names match."""

    pattern: str
    sensitivity: float
    """The prior: how much a relative error in one of them costs, beside one in another role."""
    least_bits: float = 0
    is_probed: bool = True
    """False if a short text cannot show what the tensor's error costs."""


# An error in a multi-token prediction layer only costs drafts. But the layer is not run while
# measuring, so there is no importance matrix for it, which the smallest types need.
_MTP = Role("", 0.05, least_bits=4, is_probed=False)

# A tensor's cost does not grow with its size. So at equal sensitivity a stack of experts, which
# holds nearly all of the bytes, gets the fewest bits, and the small matrices get the most.
_ROLES = (
    # Rounding a router sends tokens to other experts, so it is never quantised.
    Role(r"ffn_gate_inp|indexer\.proj|indexer_compressor|\.hc_", 1, least_bits=16, is_probed=False),
    # The indexer chooses among tokens only once the context is thousands long.
    Role(r"\.indexer\.", 1, least_bits=8, is_probed=False),
    # The cache holds what these small matrices make, and every head reads it.
    Role(r"attn_(kv_a_mqa|k_b|v_b|kv_b|q_a)\.|\.ssm_", 1, least_bits=5),
    # Every token passes through a shared expert, and through only a few of the routed ones.
    Role(r"_shexp\.", 1, least_bits=4),
    # A text reaches only some rows of these two, so a probe misses what rare tokens lose.
    Role(r"^output\.", 50, least_bits=4),
    Role(r"token_embd\.", 2, least_bits=3),
    Role(r"attn_(q|q_b|k)\.", 0.3),
    Role(r"attn_(v|qkv)\.|ffn_down", 1.5),
    Role(r"attn_output", 0.5),
    Role("", 1),
)


def role_of(name: str, *, is_mtp: bool = False) -> Role:
    """Return the first rule that matches a tensor's name."""
    role = next(role for role in _ROLES if re.search(role.pattern, name))
    return _MTP._replace(least_bits=max(role.least_bits, _MTP.least_bits)) if is_mtp else role


def allowed_types(role: Role, width: int, has_importance: bool) -> list[GGMLQuantizationType]:
    """List the quantised types that a tensor with rows of `width` may get."""
    sizes = {kind: GGML_QUANT_SIZES[kind] for kind in SEARCHED_TYPES}
    return [
        kind
        for kind, (weights, size) in sizes.items()
        if width % weights == 0
        and 8 * size / weights >= role.least_bits
        and (has_importance or kind not in _NEED_IMATRIX)
    ]

"""The matrices that a GGUF holds either apart, or fused into one because they share an input."""

import re

_GROUPS = {
    "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
}
_IN_A_LAYER = re.compile(r"(blk\.\d+\.)(\w+)(\.\w+)")


def parts_of(name: str) -> list[str]:
    """Return the tensors that a fused one is made of, in the order of its rows."""
    found = _IN_A_LAYER.fullmatch(name)
    return [f"{found[1]}{part}{found[3]}" for part in _GROUPS.get(found[2], ())] if found else []


def fused_name(name: str) -> str | None:
    """Return the tensor that would hold this one, in a file that fuses it."""
    if not (found := _IN_A_LAYER.fullmatch(name)):
        return None
    fused = (whole for whole, parts in _GROUPS.items() if found[2] in parts)
    return next((f"{found[1]}{whole}{found[3]}" for whole in fused), None)

"""One name for a tensor, whichever tool saved it."""

import re
from collections.abc import Mapping
from typing import TypeVar

from ...report.errors import InputError

T = TypeVar("T")

_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # torch.compile, FSDP, activation checkpointing, DDP and PEFT each wrap a module.
        (r"\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.", ""),
        (r"^(module\.|base_model\.model\.)+", ""),
        # The text model inside a vision model, and a model that was saved without its head.
        (r"^(model\.)?language_model\.(model\.)?", "model."),
        (r"^model\.(?=lm_head\.|visual\.)", ""),
        (r"^(?=layers\.|embed_tokens\.|norm\.)", "model."),
        # GLM-5.3-Flash as transformers holds it in memory, against its files.
        (r"\.forget_gate\.", "."),
        (r"\.(attn|ffn)_hc\.", r".hc_\1_"),
    )
]


def plain_name(name: str) -> str:
    for pattern, replacement in _RULES:
        name = pattern.sub(replacement, name)
    return name


def with_plain_names(tensors: Mapping[str, T], location: str) -> dict[str, T]:
    originals: dict[str, str] = {}
    for name in tensors:
        if (first := originals.setdefault(plain_name(name), name)) != name:
            raise InputError(f"{location} has one tensor twice, as {first} and as {name}.")
    return {plain: tensors[name] for plain, name in originals.items()}

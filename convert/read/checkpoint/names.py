"""Give each tensor the same name, whichever tool saved it."""

import re
from collections.abc import Mapping
from typing import TypeVar

from ....report import InputError

T = TypeVar("T")
Renames = Mapping[str, str]
"""Regular expressions, and what replaces each in a tensor's name."""

_RULES = {
    # torch.compile, FSDP, activation checkpointing, DDP and PEFT each wrap a module.
    r"\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.": "",
    r"^(module\.|base_model\.model\.)+": "",
    # The text model inside a vision model, and a model that was saved without its head.
    r"^(model\.)?language_model\.(model\.)?": "model.",
    r"^model\.(?=lm_head\.|visual\.)": "",
    r"^(?=layers\.|embed_tokens\.|norm\.)": "model.",
}


def plain_name(name: str, renames: Renames) -> str:
    """Remove what wrappers added to a tensor's name.

    `renames` holds a family's own rules, which apply after the common ones.
    """
    for pattern, replacement in (*_RULES.items(), *renames.items()):
        name = re.sub(pattern, replacement, name)
    return name


def with_plain_names(tensors: Mapping[str, T], where: str, renames: Renames) -> dict[str, T]:
    """Rename each tensor with `plain_name`, and refuse two that get the same name."""
    originals: dict[str, str] = {}
    for name in tensors:
        if (first := originals.setdefault(plain_name(name, renames), name)) != name:
            raise InputError(f"{where} has one tensor twice, as {first} and as {name}.")
    return {plain: tensors[name] for plain, name in originals.items()}

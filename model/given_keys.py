"""Find the key that a user means, so that setting it takes effect under either spelling."""

from collections.abc import Mapping
from typing import TypeVar

from gguf import MODEL_ARCH_NAMES, Keys

from ..report import OptionError
from .model_file import ModelFile
from .spellings import SPELLINGS, find_spelling

T = TypeVar("T")
_ARCHITECTURES = {
    *MODEL_ARCH_NAMES.values(),
    *(name for each in SPELLINGS for name in (each.architecture, each.becomes)),
}


def own_key(model: ModelFile, given: str) -> str:
    """Return a key as the model's header spells it. It may hold `{arch}`."""
    key = model.key(given)
    if model.spelling:
        return model.spelling.respelled_key(key)
    found = find_spelling(model.header, model.tensors)
    return found.stored_key(key) if found else key


def with_own_keys(model: ModelFile, values: Mapping[str, T]) -> dict[str, T]:
    """Spell the keys that are to be set as the header does, and refuse one with no effect."""
    if Keys.General.ARCHITECTURE in values:  # the user is respelling it by hand
        return {model.key(key): value for key, value in values.items()}
    own = {own_key(model, key): value for key, value in values.items()}
    for key in own:
        _require_effect(model, key)
    return own


def _require_effect(model: ModelFile, key: str) -> None:
    prefix, _, rest = key.partition(".")
    pattern, found = f"{{arch}}.{rest}", find_spelling(model.header, model.tensors)
    if prefix == model.architecture and found and pattern in found.values:
        raise OptionError(
            f"{model} is {found.name}, so its {key} is always read as {found.values[pattern]}.",
            "Run `glmtool repair` first.",
        )
    if prefix in _ARCHITECTURES - {model.architecture} and model.value(pattern) is not None:
        raise OptionError(
            f"{key} would have no effect: the architecture of {model} is {model.architecture}.",
            f"Set {model.key(pattern)}.",
        )

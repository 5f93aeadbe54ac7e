"""Match the tensors of a PEFT LoRA adapter to those of its base, and merge the two."""

import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

from ....report import InputError, NeedsOptionError, UnsupportedError, some_of
from ....storage.source import Source
from ....storage.tensor import LazyTensor
from .config import Config
from .dequantise import lazy_tensors
from .lora_by_expert import split_factors
from .lora_config import MERGE_WITH_PEFT, NAME_THE_BASE
from .lora_experts import count_experts, find_parameter, split_by_expert
from .lora_layout import is_grouped
from .lora_update import LoraUpdate
from .names import Renames, plain_name
from .shards import ADAPTER_FILES, find_tensors
from .stacked import unstack_experts

# PEFT's endings for the two factors. An embedding's are transposed.
_FACTORS = {".lora_A.weight": ".lora_B.weight", ".lora_embedding_A": ".lora_embedding_B"}
_WRAPPER = re.compile(r"\.(base_layer|modules_to_save)\b")
# These are not merged: the frozen copy of a saved module, and VeLoRA's and MonteCLoRA's state.
_TRAINING_STATE = re.compile(r"\.(original_module\.|lora_velora_embed|lora_monteclora_sampler)")


@dataclass(frozen=True)
class Adapter:
    """A LoRA adapter's files and its settings."""

    source: Source
    config: Config


def merge(
    base: dict[str, LazyTensor],
    base_config: Config,
    adapter: Adapter,
    ends: tuple[str, str],
    renames: Renames,
) -> dict[str, LazyTensor]:
    """The base's tensors with the adapter added. It may untie `ends`, the embedding and head."""
    updates, whole = read_changes(adapter, base, base_config, renames)
    tensors = dict(base)
    embedding, head = (f"{name}.weight" for name in ends)
    touched = {*whole, *updates}
    tied = base_config.flag("tie_word_embeddings", False)
    stays_tied = adapter.config.get("ensure_weight_tying") and head not in touched
    if tied and embedding in base and touched & {embedding, head} and not stays_tied:
        # Training changed one end alone, so the other keeps the values that they shared.
        resized = embedding in whole and whole[embedding].shape != base[embedding].shape
        tensors.setdefault(head, whole[embedding] if resized else base[embedding])
    require_known(adapter, touched, tensors)
    tensors |= whole
    return tensors | {name: update.added_to(tensors[name]) for name, update in updates.items()}


def read_changes(
    adapter: Adapter, base: dict[str, LazyTensor], base_config: Config, renames: Renames
) -> tuple[dict[str, LoraUpdate], dict[str, LazyTensor]]:
    """Return the updates and the whole tensors of an adapter, by the names of the base's."""
    stored = find_tensors(adapter.source, ADAPTER_FILES)
    parts = lazy_tensors({n: part for n, part in stored.items() if not _TRAINING_STATE.search(n)})
    updates = dict(_updates(parts, base, base_config, adapter.config, renames))
    if leftover := [tensor for name, tensor in parts.items() if ".lora_" in name]:
        raise UnsupportedError(f"{leftover[0].origin} is not plain LoRA.", MERGE_WITH_PEFT)
    # The rest is whole tensors: modules_to_save, trained biases and resized embeddings.
    return updates, unstack_experts({_target(name, renames): part for name, part in parts.items()})


def require_known(adapter: Adapter, touched: Iterable[str], base: Container[str]) -> None:
    """Refuse an adapter that changes a tensor which its base lacks."""
    if unknown := sorted(name for name in touched if name not in base):
        raise NeedsOptionError(
            f"{adapter.source.location} adapts {some_of(unknown)}, which its base does not have.",
            NAME_THE_BASE,
        )


def _target(name: str, renames: Renames) -> str:
    name = plain_name(_WRAPPER.sub("", name), renames)
    return "lm_head" if name == "model.unembed_tokens" else name  # as Tinker calls it


def _updates(
    parts: dict[str, LazyTensor],
    base: dict[str, LazyTensor],
    base_config: Config,
    config: Config,
    renames: Renames,
) -> Iterator[tuple[str, LoraUpdate]]:
    """Yields each update with the name of its weight, and removes its factors from `parts`."""
    saved_as = split_factors(parts, base, lambda name: _target(name, renames))
    pairs = [(n.removesuffix(end), end) for n in parts for end in _FACTORS if n.endswith(end)]
    stacks: dict[tuple[str, int], dict[str, LoraUpdate]] = {}
    for module, ending in pairs:
        a, b = parts.pop(module + ending), parts.pop(module + _FACTORS[ending], None)
        if not (b and a.weights and len(a.shape) == 2 and b.shape[1:] == a.shape[:1]):
            raise InputError(f"{a.origin} has no second factor of the same rank.")
        target, parameter, transposed = _target(module, renames), "weight", "embedding" in ending
        if is_stack := target.endswith(".experts"):
            parameter, transposed = find_parameter(a, b, base, target, config)
        magnitude = f"{module}.lora_magnitude_vector"
        update = LoraUpdate(
            a=a,
            b=b,
            alpha=_alpha(config, saved_as.get(module, module), parameter),
            stabilised=config.flag("use_rslora", False),
            transposed=transposed,
            magnitude=None if transposed or is_stack else parts.pop(magnitude, None),
        )
        if is_stack:
            stacks.setdefault((parameter, count_experts(a, base, target)), {})[target] = update
        else:
            yield f"{target}.weight", update
    for (parameter, experts), layers in stacks.items():
        factors = [update.b for update in layers.values()]
        grouped = is_grouped(config, parameter, base_config.get("model_type"), factors, experts)
        for target, update in layers.items():
            yield from split_by_expert(update, base, target, parameter, grouped)


def _alpha(config: Config, module: str, parameter: str) -> float:
    """PEFT matches a pattern to a module's name, or to a parameter's if that was the target."""
    name = _WRAPPER.sub("", module).removeprefix("base_model.model.")
    targets = config.get("target_parameters", [])
    if not isinstance(targets, list):
        raise config.invalid("target_parameters", "a list")
    if any(f".{name}.{parameter}".endswith(f".{target}") for target in targets):
        name += f".{parameter}"
    patterns = config.section("alpha_pattern")
    for pattern in patterns.values:
        try:
            if re.fullmatch(rf"(.*\.)?({pattern})", name):
                return patterns.number(pattern)
        except re.error as error:
            raise InputError(f"{patterns.where} has the bad pattern {pattern!r}.") from error
    return config.number("lora_alpha", 8)

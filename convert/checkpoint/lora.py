"""Merge a PEFT LoRA adapter into its base, a few rows at a time."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...report import GlmtoolError, excerpt, some_of
from ...storage.source import Source
from .config import Config
from .dequantise import lazy_tensors
from .names import plain_name
from .shards import ADAPTER_FILES, find_tensors
from .tensor import LazyTensor

CONFIG_FILE = "adapter_config.json"
_REMEDY = "Merge it with PEFT's merge_and_unload, and convert the result."
_OTHER_KINDS = (
    *("fan_in_fan_out", "layer_replication", "target_parameters", "trainable_token_indices"),
    *("alora_invocation_tokens", "use_qalora", "use_bdlora", "lora_bias"),
    *("arrow_config", "kasa_config", "monteclora_config"),
)
# The other initialisations, such as PiSSA, change the base's weights as well.
_PLAIN_INITIALISATIONS = (True, False, "gaussian", "eva", "orthogonal")
# PEFT's endings for the two factors. An embedding's are transposed.
_FACTORS = {".lora_A.weight": ".lora_B.weight", ".lora_embedding_A": ".lora_embedding_B"}
_WRAPPER = re.compile(r"\.(base_layer|modules_to_save)\.")


@dataclass(frozen=True)
class Adapter:
    source: Source
    config: Config


def read_adapter(source: Source) -> Adapter:
    config = Config(source.read_json(CONFIG_FILE), source.describe(CONFIG_FILE))
    unmergeable = [key for key in _OTHER_KINDS if config.get(key)]
    if config.get("init_lora_weights", True) not in _PLAIN_INITIALISATIONS:
        unmergeable.append("init_lora_weights")
    if config.get("peft_type") != "LORA":
        unmergeable.insert(0, "peft_type")
    if unmergeable:
        key = unmergeable[0]
        raise GlmtoolError(
            f"{key} in {config.where} is {excerpt(config.get(key))}, a kind of adapter that "
            f"cannot be merged here. {_REMEDY}"
        )
    return Adapter(source, config)


def merge(
    base: dict[str, LazyTensor], adapter: Adapter, ends: tuple[str, str], tied: bool
) -> dict[str, LazyTensor]:
    """`ends` names the embedding and the head, which an adapter may untie."""
    parts = lazy_tensors(find_tensors(adapter.source, ADAPTER_FILES))
    modules = {
        name.removesuffix(ending): ending
        for name in parts
        for ending in _FACTORS
        if name.endswith(ending)
    }
    # What is left is whole tensors: modules_to_save, trained biases and resized embeddings.
    whole = {
        _WRAPPER.sub(".", plain_name(name)): parts.pop(name)
        for name in list(parts)
        if ".lora_" not in name
    }
    whole = {name: tensor for name, tensor in whole.items() if ".original_module." not in name}
    tensors = dict(base)
    embedding, head = (f"{name}.weight" for name in ends)
    touched = {*whole, *(f"{plain_name(module)}.weight" for module in modules)}
    stays_tied = adapter.config.get("ensure_weight_tying") and head not in touched
    if tied and embedding in base and touched & {embedding, head} and not stays_tied:
        # Training changed one end alone, so the other keeps the values that they shared.
        resized = embedding in whole and whole[embedding].shape != base[embedding].shape
        tensors.setdefault(head, whole[embedding] if resized else base[embedding])
    if strangers := sorted(touched - tensors.keys()):
        raise GlmtoolError(
            f"{adapter.source.location} adapts {some_of(strangers)}, which its base does not "
            "have. Name the model that it was trained on with --base."
        )
    tensors |= whole
    for module, ending in modules.items():
        name = f"{plain_name(module)}.weight"
        tensors[name] = _merged(tensors[name], module, ending, parts, adapter.config)
    if parts:
        raise GlmtoolError(f"{next(iter(parts.values())).origin} is not plain LoRA. {_REMEDY}")
    return tensors


def _merged(
    weight: LazyTensor, module: str, ending: str, parts: dict[str, LazyTensor], config: Config
) -> LazyTensor:
    a, b = parts.pop(module + ending), parts.pop(module + _FACTORS[ending], None)
    is_embedding = "embedding" in ending
    magnitude = None if is_embedding else parts.pop(f"{module}.lora_magnitude_vector", None)
    rank = a.shape[0] if a.shape else 0
    outputs, inputs = (0, 0, *(weight.shape[::-1] if is_embedding else weight.shape))[-2:]
    if (
        not (b and rank and len(weight.shape) == 2)
        or (a.shape, b.shape) != ((rank, inputs), (outputs, rank))
        or (magnitude and magnitude.shape != (outputs,))
    ):
        raise GlmtoolError(
            f"{a.origin} and its other parts do not fit {weight.origin}, of shape "
            f"{list(weight.shape)}. Name the model that it was trained on with --base."
        )
    scale = _alpha(config, module) / (math.sqrt(rank) if config.flag("use_rslora", False) else rank)

    def read(start: int, stop: int) -> np.ndarray:
        if is_embedding:
            change = _whole(a)[:, start:stop].T @ _whole(b).T
        else:
            change = b.read_float32(start, stop) @ _whole(a)
        rows = weight.read_float32(start, stop) + change * scale
        if magnitude:  # DoRA learns each row's length apart from its direction
            rows *= (_whole(magnitude)[start:stop] / np.linalg.norm(rows, axis=1))[:, None]
        return rows

    return weight.derive(read, a, b)


@lru_cache(maxsize=4)
def _whole(factor: LazyTensor) -> np.ndarray:
    """Workers go through the tensors in order, so only the latest few factors are needed."""
    return factor.whole()


def _alpha(config: Config, module: str) -> float:
    patterns = config.section("alpha_pattern")
    for pattern in patterns.values:
        try:
            if re.fullmatch(rf"(.*\.)?({pattern})", module.removeprefix("base_model.model.")):
                return patterns.number(pattern)
        except re.error as error:
            raise GlmtoolError(f"{patterns.where} has the bad pattern {pattern!r}.") from error
    return config.number("lora_alpha", 8)

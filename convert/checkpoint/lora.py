"""Read a PEFT LoRA adapter, and match its tensors to those of its base."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from ...report import InputError, NeedsOptionError, UnsupportedError, excerpt, some_of
from ...storage.source import Source
from ...storage.tensor import LazyTensor
from .config import Config
from .dequantise import lazy_tensors
from .lora_update import LoraUpdate
from .names import Renames, plain_name
from .shards import ADAPTER_FILES, find_tensors
from .stacked import PARTS, unstack_experts

CONFIG_FILE = "adapter_config.json"
_REMEDY = "Merge it with PEFT's merge_and_unload, and convert the result."
_OTHER_KINDS = (
    *("fan_in_fan_out", "layer_replication", "trainable_token_indices"),
    *("alora_invocation_tokens", "use_qalora", "use_bdlora", "lora_bias"),
    *("arrow_config", "kasa_config", "monteclora_config"),
)
# The other initialisations, such as PiSSA, change the base's weights as well.
_PLAIN_INITIALISATIONS = (True, False, "gaussian", "eva", "orthogonal")
# PEFT's endings for the two factors. An embedding's are transposed.
_FACTORS = {".lora_A.weight": ".lora_B.weight", ".lora_embedding_A": ".lora_embedding_B"}
_WRAPPER = re.compile(r"\.(base_layer|modules_to_save)\b")
_CHECKED_EXPERT_LAYOUT = (0, 22)  # the PEFT that the tests merge with


@dataclass(frozen=True)
class Adapter:
    """A LoRA adapter's files and its settings."""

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
        raise UnsupportedError(
            f"{key} in {config.where} is {excerpt(config.get(key))}, a kind of adapter that "
            "cannot be merged here.",
            _REMEDY,
        )
    return Adapter(source, config)


def merge(
    base: dict[str, LazyTensor],
    adapter: Adapter,
    ends: tuple[str, str],
    renames: Renames,
    tied: bool,
) -> dict[str, LazyTensor]:
    """The base's tensors with the adapter added. It may untie `ends`, the embedding and head."""
    parts = lazy_tensors(find_tensors(adapter.source, ADAPTER_FILES))
    updates = dict(_updates(parts, base, adapter.config, renames))
    if leftover := [tensor for name, tensor in parts.items() if ".lora_" in name]:
        raise UnsupportedError(f"{leftover[0].origin} is not plain LoRA.", _REMEDY)
    # The rest is whole tensors: modules_to_save, trained biases and resized embeddings.
    whole = unstack_experts(
        {_target(n, renames): part for n, part in parts.items() if ".original_module." not in n}
    )
    tensors = dict(base)
    embedding, head = (f"{name}.weight" for name in ends)
    touched = {*whole, *updates}
    stays_tied = adapter.config.get("ensure_weight_tying") and head not in touched
    if tied and embedding in base and touched & {embedding, head} and not stays_tied:
        # Training changed one end alone, so the other keeps the values that they shared.
        resized = embedding in whole and whole[embedding].shape != base[embedding].shape
        tensors.setdefault(head, whole[embedding] if resized else base[embedding])
    if unknown := sorted(touched - tensors.keys()):
        raise NeedsOptionError(
            f"{adapter.source.location} adapts {some_of(unknown)}, which its base does not have.",
            "Name the model that it was trained on with --base.",
        )
    tensors |= whole
    return tensors | {name: update.added_to(tensors[name]) for name, update in updates.items()}


def _target(name: str, renames: Renames) -> str:
    return plain_name(_WRAPPER.sub("", name), renames)


def _updates(
    parts: dict[str, LazyTensor],
    base: dict[str, LazyTensor],
    config: Config,
    renames: Renames,
) -> Iterator[tuple[str, LoraUpdate]]:
    """Yields each update with the name of its weight, and removes its factors from `parts`."""
    pairs = [(n.removesuffix(end), end) for n in parts for end in _FACTORS if n.endswith(end)]
    for module, ending in pairs:
        a, b = parts.pop(module + ending), parts.pop(module + _FACTORS[ending], None)
        if not (b and a.weights and len(a.shape) == 2 and b.shape[1:] == a.shape[:1]):
            raise InputError(f"{a.origin} has no second factor of the same rank.")
        target, transposed = _target(module, renames), "embedding" in ending
        is_stack = target.endswith(".experts")
        parameter = _stacked_parameter(a, b, base, target, config) if is_stack else "weight"
        magnitude = f"{module}.lora_magnitude_vector"
        update = LoraUpdate(
            a=a,
            b=b,
            alpha=_alpha(config, module, parameter),
            stabilised=config.flag("use_rslora", False),
            transposed=transposed,
            magnitude=None if transposed or is_stack else parts.pop(magnitude, None),
        )
        if is_stack:
            yield from _for_each_expert(update, base, target, PARTS[parameter])
        else:
            yield f"{target}.weight", update


def _stacked_parameter(
    a: LazyTensor, b: LazyTensor, base: dict[str, LazyTensor], experts: str, config: Config
) -> str:
    """PEFT does not save which of the experts' two parameters a pair is for. Its shape tells."""
    down = base.get(f"{experts}.0.down_proj.weight")
    outer, inner = down.shape if down and len(down.shape) == 2 else (0, 0)
    shape = (b.shape[0], a.shape[1])
    parameter = {(2 * inner, outer): "gate_up_proj", (outer, inner): "down_proj"}.get(shape)
    # PEFT has laid these factors out both ways round, and a square shape does not show which.
    version = tuple(map(int, re.findall(r"\d{1,9}", str(config.get("peft_version")))[:2]))
    if parameter is None or (shape[0] == shape[1] and version < _CHECKED_EXPERT_LAYOUT):
        raise UnsupportedError(
            f"{a.origin} is for another model's experts, or from an older PEFT.", _REMEDY
        )
    return parameter


def _for_each_expert(
    update: LoraUpdate, base: dict[str, LazyTensor], experts: str, parts: tuple[str, ...]
) -> Iterator[tuple[str, LoraUpdate]]:
    total = next(n for n in count() if f"{experts}.{n}.down_proj.weight" not in base)
    if update.a.shape[0] % total:
        raise NeedsOptionError(f"{update.a.origin} is not for {total} experts.", "Check --base.")
    height = update.b.shape[0] // len(parts)
    for expert in range(total):
        for index, part in enumerate(parts):
            own = update.of_expert(expert, total, index * height, height)
            yield f"{experts}.{expert}.{part}.weight", own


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

"""What llama-quantize's own options change in a GGUF, in its shards and in its imatrix."""

import re
import struct
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from gguf import Keys

from ...measure.coverage import OUTPUT, fitted
from ...measure.imatrix import Imatrix
from ...model.inferred import settings_to_keep
from ...model.model_file import ModelFile
from ...options.convert import GgufChanges, QuantizeOptions
from ...options.output import GivenShards
from ...report import OptionError, excerpt
from ...storage.gguf.header import Value, layer_of
from ...storage.gguf.names import LAYOUT_KEYS
from ...storage.tensor import LazyTensor
from ..mixes import listed

T = TypeVar("T")
_KINDS = {
    "int": int,
    "float": float,
    "bool": {"true": True, "false": False}.__getitem__,
    "str": str,
}


def read_settings(changes: GgufChanges) -> dict[str, Value]:
    """Parse --override-kv into keys and values."""
    return dict(map(_setting, changes.override_kv))


def _setting(text: str) -> tuple[str, Value]:
    key, _, typed = text.partition("=")
    kind, _, spelled = typed.partition(":")
    try:
        value = _KINDS[kind](spelled)
        struct.pack("<I" if kind == "int" else "<f", 0 if kind == "str" else value)
    except (KeyError, ValueError, OverflowError, struct.error):
        raise OptionError(
            f"--override-kv takes KEY=TYPE:VALUE, and got {excerpt(text)}.",
            "The type is str, bool, float, or int for a number that is not negative.",
        ) from None
    if not key or key in LAYOUT_KEYS:
        raise OptionError(f"--override-kv cannot set {excerpt(key)}.")
    return key, value


def pruned_layers(changes: GgufChanges, model: ModelFile) -> set[int]:
    """Return the layers that --prune-layers names, and refuse any that the model lacks."""
    known = {str(layer): layer for layer in model.layers}
    if unknown := [each for each in listed(changes.prune_layers) if each not in known]:
        raise OptionError(
            f"--prune-layers names {excerpt(unknown[0])}, and {model} has no such layer."
        )
    return {known[each] for each in listed(changes.prune_layers)}


def without_layers(named: Mapping[str, T], pruned: Collection[int]) -> dict[str, T]:
    """Drop the entries of pruned layers, and renumber the later ones."""

    def moved(found: re.Match[str]) -> str:
        return f"blk.{int(found[1]) - sum(layer < int(found[1]) for layer in pruned)}."

    kept = ((name, each) for name, each in named.items() if layer_of(name) not in pruned)
    return {re.sub(r"^blk\.(\d+)\.", moved, name): each for name, each in kept}


def is_fp8(tensor: LazyTensor) -> bool:
    """True if a GGUF stores the tensor as F8_E4M3."""
    return tensor.type.name == "F8_E4M3"


def changed_keys(
    model: ModelFile, pruned: set[int], settings: Mapping[str, Value]
) -> dict[str, Value]:
    """Return the keys that pruning and --override-kv change, and those inferred from them."""
    changed = model.with_changes({**keys_without_layers(model, pruned), **settings})
    kept = settings_to_keep(model, changed)
    return {**kept, **keys_without_layers(model.with_changes(kept), pruned), **settings}


def keys_without_layers(model: ModelFile, pruned: set[int]) -> dict[str, Value]:
    """Return the keys that pruning changes: counts of layers, and values for each layer."""
    if not pruned:
        return {}
    count = model.integer(Keys.LLM.BLOCK_COUNT) or len(model.layers)
    changes: dict[str, Value] = {model.key(Keys.LLM.BLOCK_COUNT): count - len(pruned)}
    if mtp := model.integer(Keys.LLM.NEXTN_PREDICT_LAYERS) or 0:
        changes[model.key(Keys.LLM.NEXTN_PREDICT_LAYERS)] = mtp - sum(
            n >= count - mtp for n in pruned
        )
    if dense := model.integer(Keys.LLM.LEADING_DENSE_BLOCK_COUNT):
        changes[model.key(Keys.LLM.LEADING_DENSE_BLOCK_COUNT)] = dense - sum(
            n < dense for n in pruned
        )
    for key, entry in model.metadata.items():
        is_own = key.startswith(f"{model.architecture}.") and "sections" not in key
        if is_own and isinstance(entry.value, list) and len(entry.value) in (count, count - mtp):
            kept = [value for layer, value in enumerate(entry.value) if layer not in pruned]
            changes[key] = replace(entry, value=kept, encoded=None)
    return changes


def for_the_model(options: QuantizeOptions, model: ModelFile, pruned: set[int]) -> QuantizeOptions:
    """Express --leave-output-tensor and --keep-split by the options that every conversion has."""
    types, write = options.types, options.write
    if options.changes.leave_output_tensor and (output := model.lazy_tensors().get(OUTPUT)):
        types = replace(types, output_tensor_type="BF16" if is_fp8(output) else output.type.name)
    if options.changes.keep_split:
        if write.shards.splits:
            raise OptionError("Give --keep-split or a limit on shards, not both.")
        groups = (shard.header.tensors for shard in model.shards)
        counts = tuple(sum(layer_of(info.name) not in pruned for info in each) for each in groups)
        write = replace(write, shards=GivenShards(counts=counts))
    return replace(options, types=types, write=write)


def adjusted_imatrix(
    changes: GgufChanges, model: ModelFile, pruned: set[int], imatrix: Imatrix
) -> Imatrix:
    """Apply --prune-layers, --include-weights and --exclude-weights to an imatrix."""
    tensors = without_layers(fitted(imatrix, model.tensors).tensors, pruned)
    unused = _matching(changes.exclude_weights, tensors)
    if changes.include_weights:
        unused = frozenset(tensors) - _matching(changes.include_weights, tensors)
    return replace(imatrix, tensors=tensors, unused=unused)


def _matching(parts: Sequence[str], names: Mapping[str, object]) -> frozenset[str]:
    if absent := [part for part in parts if not any(part in name for name in names)]:
        raise OptionError(
            f"No tensor of the importance matrix has {excerpt(absent[0])} in its name."
        )
    return frozenset(name for name in names if any(part in name for part in parts))

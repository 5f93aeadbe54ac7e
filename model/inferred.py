"""The settings that llama.cpp infers from other keys, where a file does not state them."""

from collections.abc import Callable
from typing import NamedTuple

from gguf import ExpertGatingFuncType, GGUFValueType, Keys

from ..storage.gguf.header import Metadata, Typed, Value, layer_of
from .model_file import ModelFile

INDEXER_TYPES = "{arch}.attention.indexer.types"
MAX_LAYERS = 512
_LLM, _ROPE = Keys.LLM, Keys.Rope
_DEPTH = (_LLM.BLOCK_COUNT, _LLM.NEXTN_PREDICT_LAYERS)
_GLM_5_2_CONTEXT, _GLM_5_2_LAYERS = 1 << 20, 78
_GLM_4_7_FLASH = ((47, 154880), (48, 154880))  # its layers and its tokens


def inferred_indexer_types(model: ModelFile) -> Typed | None:
    """Return the layers that llama.cpp gives an indexer: GLM-5.2's, if the context is as long."""
    if model.architecture != "glm-dsa" or not 0 < model.trunk_layers <= MAX_LAYERS:
        return None
    shares = (model.integer(_LLM.CONTEXT_LENGTH) or 0) >= _GLM_5_2_CONTEXT
    layers = range(model.trunk_layers)
    own = [not shares or n < 2 or (n % 4 == 2 and n < _GLM_5_2_LAYERS) for n in layers]
    return Typed(GGUFValueType.BOOL, own)


def _gating(model: ModelFile) -> Value | None:
    if model.architecture != "deepseek2":
        return None
    tokens = model.integer(_LLM.VOCAB_SIZE) or len(model.vocab.tokens)
    is_glm = (model.trunk_layers, tokens) in _GLM_4_7_FLASH
    return int(ExpertGatingFuncType.SIGMOID if is_glm else ExpertGatingFuncType.SOFTMAX)


def _shared_clamp(model: ModelFile) -> Value | None:
    entry = model.header.metadata.get(model.key(_LLM.SWIGLU_CLAMP_EXP))
    return entry if model.architecture == "glm5-next" else None


def _reads_original_context(model: ModelFile) -> bool:
    is_long_rope = any(name.endswith("rope_factors_long.weight") for name in model.tensors)
    return is_long_rope or model.value(_ROPE.SCALING_TYPE) == "yarn"


class _Inference(NamedTuple):
    key: str
    sources: tuple[str, ...]
    value: Callable[[ModelFile], Value | None]
    """Returns None for a model that has no such setting."""
    is_read: Callable[[ModelFile], bool] = lambda model: True


_INFERENCES = (
    _Inference(INDEXER_TYPES, (_LLM.CONTEXT_LENGTH, *_DEPTH), inferred_indexer_types),
    _Inference(_LLM.EXPERT_GATING_FUNC, (_LLM.VOCAB_SIZE, Keys.Tokenizer.LIST, *_DEPTH), _gating),
    _Inference(_LLM.SWIGLU_CLAMP_SHEXP, (_LLM.SWIGLU_CLAMP_EXP,), _shared_clamp),
    _Inference(
        _ROPE.SCALING_ORIG_CTX_LEN,
        (_LLM.CONTEXT_LENGTH,),
        lambda model: model.integer(_LLM.CONTEXT_LENGTH),
        _reads_original_context,
    ),
)


def settings_to_keep(before: ModelFile, after: ModelFile) -> Metadata:
    """Return the keys that must be written, or a change of others would change them too."""
    kept: Metadata = {}
    for key, sources, infer, is_read in _INFERENCES:
        is_unstated = before.value(key) is None and after.value(key) is None
        if is_unstated and is_read(after) and (value := infer(before)) is not None:
            is_moved = any(before.value(each) != after.value(each) for each in sources)
            kept |= {after.key(key): value} if is_moved else {}
    return kept if before.architecture == after.architecture else {}


def idle_tensors(model: ModelFile) -> set[str]:
    """Return the indexers that are never run, as their layers reuse an earlier one's choice."""
    entry = model.header.metadata.get(model.key(INDEXER_TYPES)) or inferred_indexer_types(model)
    own = entry.value if entry and isinstance(entry.value, list) else []
    shared = {layer for layer, has_own in enumerate(own) if not has_own}
    return {name for name in model.tensors if ".indexer" in name and layer_of(name) in shared}

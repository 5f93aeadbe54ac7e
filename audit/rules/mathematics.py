"""Rules on the keys that decide what a model computes. They judge by the source, or the family."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gguf import ExpertGatingFuncType, GGUFValueType, Keys

from ...convert.read.families import families_of
from ...model.inferred import INDEXER_TYPES, inferred_indexer_types
from ...model.projector import lacks_rope_sections
from ...storage.gguf.header import Typed, Value, as_typed
from ..findings import WITH_SOURCE, CheckedModel, Fault, Faults, rule
from ..values import brief
from .source import SHAPE_KEYS

_LLM, _ROPE, _ATTENTION = Keys.LLM, Keys.Rope, Keys.Attention
_SIGMOID = int(ExpertGatingFuncType.SIGMOID)
_REDO_IMATRIX = (
    "An importance matrix made from the faulty file is wrong too. If these weights were quantised "
    "with one, make it again and quantise again."
)
_SCALING_KEYS = (
    *(_ROPE.SCALING_TYPE, _ROPE.SCALING_FACTOR, _ROPE.SCALING_ORIG_CTX_LEN),
    *(_ROPE.SCALING_ATTN_FACTOR, _ROPE.SCALING_YARN_LOG_MUL),
)
_LATENT_HEAD_KEYS = (
    *(_ATTENTION.HEAD_COUNT_KV, _ATTENTION.KEY_LENGTH, _ATTENTION.VALUE_LENGTH),
    *(_ATTENTION.KEY_LENGTH_MLA, _ATTENTION.VALUE_LENGTH_MLA),
)
_CHECKED_BY_OTHER_RULES = (
    *(*SHAPE_KEYS, *_SCALING_KEYS, _LLM.BLOCK_COUNT, _LLM.NEXTN_PREDICT_LAYERS, _LLM.VOCAB_SIZE),
    *(_ROPE.DIMENSION_COUNT, _ROPE.FREQ_BASE, _LLM.CONTEXT_LENGTH, _LLM.EXPERT_GATING_FUNC),
)


def _has_source(model: CheckedModel) -> bool:
    return bool(model.reference and model.reference.mathematics)


def _assumed(model: CheckedModel) -> dict[str, Any]:
    """The value that llama.cpp assumes for each key that is absent."""
    assumed = {
        _ATTENTION.KEY_LENGTH: model.head_size,
        _ATTENTION.VALUE_LENGTH: model.head_size,
        _ATTENTION.HEAD_COUNT_KV: model.value(_ATTENTION.HEAD_COUNT),
        _ROPE.DIMENSION_COUNT: model.head_size,
        _ROPE.FREQ_BASE: 10000,
        _ROPE.SCALING_ATTN_FACTOR: 1,
        _LLM.LEADING_DENSE_BLOCK_COUNT: 0,
        _LLM.EXPERT_GROUP_COUNT: 1,
        _LLM.EXPERT_GROUP_USED_COUNT: 1,
        _LLM.EXPERT_WEIGHTS_SCALE: 1,
        _LLM.EXPERT_WEIGHTS_NORM: False,
        _LLM.EXPERT_GATING_FUNC: _SIGMOID,
    }
    for family in families_of(model.architecture):
        assumed |= family.assumed_keys(model)
    return {model.key(pattern): value for pattern, value in assumed.items()}


def _is_close(one: Any, other: Any) -> bool:
    if one is None or other is None or isinstance(one, str) or isinstance(other, str):
        return one == other
    try:  # one value equals a list that has that value for every layer
        return bool(np.allclose(one, other, rtol=1e-6, atol=0))
    except (TypeError, ValueError):
        return False


def _against(model: CheckedModel, wanted: dict[str, Value | None], authority: str) -> Faults:
    """Yields one fault for all the keys that differ from `wanted`, which `authority` names."""
    assumed, told, changes = _assumed(model), [], {}
    for pattern, value in wanted.items():
        key = model.key(pattern)
        entry, right = model.header.metadata.get(key), None if value is None else as_typed(value)
        found = entry.value if entry else assumed.get(key)
        if not _is_close(found, right.value if right else assumed.get(key)):
            ours, theirs = (brief(e) if e else "absent" for e in (entry, right))
            told.append(f"{key} is {ours}, and {authority} is {theirs}.")
            changes[key] = value
    if changes:
        alters_activations = changes.keys() != {model.key(_LLM.CONTEXT_LENGTH)}
        used_imatrix = any(key.startswith("quantize.imatrix.") for key in model.header.metadata)
        is_gating = model.key(_LLM.EXPERT_GATING_FUNC) in changes
        caveat = _REDO_IMATRIX if is_gating or (alters_activations and used_imatrix) else None
        yield Fault(" ".join(told), changes, caveat=caveat)


def _against_source(model: CheckedModel, patterns: Iterable[str]) -> Faults:
    theirs = model.reference.mathematics if model.reference else {}
    keys = map(model.key, patterns)
    return _against(model, {key: theirs[key] for key in keys if key in theirs}, "the source's")


@rule("mtp-layers", "error")
def mtp_layers(model: CheckedModel) -> Faults:
    """The block count or `nextn_predict_layers` does not match the multi-token prediction layers
    that are there. It is a warning if they are only declared, which older llama.cpp refuses."""
    blocks, layers = model.integer(_LLM.BLOCK_COUNT), model.layers
    if not (model.is_glm and blocks and 0 in layers) or model.gap:
        return
    declared = model.integer(_LLM.NEXTN_PREDICT_LAYERS) or 0
    present = sum(f"blk.{n}.nextn.eh_proj.weight" in model.tensors for n in layers)
    count = max(layers) + 1
    is_explained = count - present in (blocks - declared, blocks, blocks - present)
    if is_explained and (blocks, declared) != (count, present):
        yield Fault(
            f"It declares {blocks} blocks, {declared} of them for multi-token prediction, and has "
            f"{count} and {present}.",
            {
                model.key(_LLM.BLOCK_COUNT): count,
                model.key(_LLM.NEXTN_PREDICT_LAYERS): present or None,
            },
            is_doubtful=not present and count == blocks - declared,
        )


@rule("rope-dimensions", "error")
def rope_dimensions(model: CheckedModel) -> Faults:
    """The wrong part of each head is rotated, so replies decay as they grow. GLM-4-9B, GLM-4-0414
    and GLM-4.5 to 4.7 rotate half. For a model that differs, give `--source`."""
    if _has_source(model):
        yield from _against_source(model, [_ROPE.DIMENSION_COUNT])
        return
    has_half_rope = any(family.has_half_rope(model) for family in families_of(model.architecture))
    if model.is_glm and has_half_rope and not model.value(_ROPE.DIMENSION_SECTIONS):
        rotated = model.integer(_ROPE.DIMENSION_COUNT) or model.head_size
        if 0 < rotated == model.head_size < 1 << 16:
            yield from _against(model, {_ROPE.DIMENSION_COUNT: rotated // 2}, "GLM's")


@rule("rope-base", "error", WITH_SOURCE)
def rope_base(model: CheckedModel) -> Faults:
    """The rope base is not the source's. Without a source, it is a warning if a GLM has none."""
    if _has_source(model):
        yield from _against_source(model, [_ROPE.FREQ_BASE])
    elif (
        model.is_glm
        and model.value(_ROPE.FREQ_BASE) is None
        and model.integer(_ROPE.DIMENSION_COUNT) != 0
    ):
        evidence = f"{model.key(_ROPE.FREQ_BASE)} is absent, so llama.cpp assumes 10000."
        yield Fault(evidence, is_doubtful=True)


@rule("rope-scaling", "error")
def rope_scaling(model: CheckedModel) -> Faults:
    """YaRN or linear scaling is not as in the source."""
    if model.reference and _has_source(model):
        theirs, kind = model.reference.mathematics, model.key(_ROPE.SCALING_TYPE)
        if kind in theirs or model.value(_ROPE.SCALING_TYPE) not in (None, "none"):
            wanted = {key: theirs.get(key) for key in map(model.key, _SCALING_KEYS)}
            yield from _against(model, wanted, "the source's")


@rule("context-length", "error", WITH_SOURCE)
def context_length(model: CheckedModel) -> Faults:
    """The context length is not the source's. Without a source, it is a warning if a chatglm file
    has its hidden size there, as llama.cpp's converter writes for `GlmForCausalLM`."""
    if _has_source(model):
        yield from _against_source(model, [_LLM.CONTEXT_LENGTH])
        return
    for family in families_of(model.architecture):
        if evidence := family.wrong_context(model):
            yield Fault(evidence, is_doubtful=True)


@rule("expert-gating", "error")
def expert_gating(model: CheckedModel) -> Faults:
    """A GLM's experts are not chosen by a sigmoid, or GLM-4.7-Flash leaves that to a guess."""
    if _has_source(model):
        yield from _against_source(model, [_LLM.EXPERT_GATING_FUNC])
    elif model.is_glm and model.integer(_LLM.EXPERT_COUNT):
        yield from _against(model, {_LLM.EXPERT_GATING_FUNC: _SIGMOID}, "GLM's, the sigmoid,")


@rule("hyperparameter", "error")
def hyperparameter(model: CheckedModel) -> Faults:
    """Another setting, such as the norms' epsilon or the experts' scale, is not the source's."""
    if model.reference:
        checked = set(map(model.key, _CHECKED_BY_OTHER_RULES))
        checked |= {model.key(_ROPE.DIMENSION_SECTIONS)} if lacks_rope_sections(model) else set()
        if "blk.0.attn_kv_b.weight" in model.tensors and not model.value(_ATTENTION.KEY_LENGTH_MLA):
            checked |= set(map(model.key, _LATENT_HEAD_KEYS))  # it caches each head, as of old
        rest = [key for key in model.reference.mathematics if key not in checked]
        yield from _against_source(model, rest)


@rule("indexer-types", "error")
def indexer_types(model: CheckedModel) -> Faults:
    """A GLM-5.2 does not say which layers share an indexer, and llama.cpp's guess, from the context
    length, needs one that is not there."""
    guess = None if model.value(INDEXER_TYPES) is not None else inferred_indexer_types(model)
    if guess is None or model.gap or 0 not in model.layers:
        return
    own = [f"blk.{n}.indexer.attn_k.weight" in model.tensors for n in range(model.trunk_layers)]
    if own[0] and any(needed > has for needed, has in zip(guess.value, own, strict=True)):
        key = model.key(INDEXER_TYPES)
        evidence = f"{key} is absent, and only {sum(own)} of {len(own)} layers have an indexer."
        yield Fault(evidence, {key: Typed(GGUFValueType.BOOL, own)})


@rule("setting-not-a-number", "error", WITH_SOURCE)
def setting_not_a_number(model: CheckedModel) -> Faults:
    """One of the architecture's settings is a NaN, which spreads to every logit."""
    for key, entry in model.header.metadata.items():
        is_setting = key.startswith(f"{model.architecture}.") and isinstance(entry.value, float)
        if is_setting and np.isnan(entry.value):
            yield Fault(f"{key} is a NaN.")

"""GLM-4.7-Flash, whose architecture is deepseek2."""

from gguf import Keys

from .spelling import Spelling

_KEYS = Keys.Attention
_NAME = "Ollama's GLM-4.7-Flash, with the architecture glm4moelite"
# Ollama calls the cache's sizes the MLA ones. llama.cpp calls each head's so.
_SWAPPED = {_KEYS.KEY_LENGTH: _KEYS.KEY_LENGTH_MLA, _KEYS.VALUE_LENGTH: _KEYS.VALUE_LENGTH_MLA}

SPELLINGS = (
    Spelling(
        name=_NAME,
        architecture="glm4moelite",
        with_tensor="blk.0.attn_k_b.weight",
        becomes="deepseek2",
        renames=_SWAPPED | {new: old for old, new in _SWAPPED.items()},
        values={_KEYS.HEAD_COUNT_KV: 1},
    ),
    # Its first converter kept attn_kv_b whole, which llama.cpp runs with a cache for each head.
    Spelling(name=_NAME, architecture="glm4moelite", becomes="deepseek2"),
)

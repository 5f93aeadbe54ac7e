"""How long a CPU takes to decode a token with each type, and so with a mix."""

from gguf import GGMLQuantizationType

from ....measure.coverage import EMBEDDINGS
from ....measure.text_coverage import routed_share
from ....storage.gguf.header import byte_size, layer_of
from ...content import ModelContent

LEAST_SPEED = 0.88
"""What a mix keeps of its stock type's speed, unless only its size matters."""
# The time for a weight, over Q4_K's, from `scripts/bench type-speeds` on one AVX2 core.
DECODING_COST = {
    "IQ1_S": 1.77,
    "IQ1_M": 1.84,
    "IQ2_XXS": 1.84,
    "IQ2_XS": 1.97,
    "IQ2_S": 1.86,
    "IQ3_XXS": 2.5,
    "IQ3_S": 2.99,
    "IQ4_XS": 1.24,
    "IQ4_NL": 1.0,
    "Q2_K": 0.98,
    "Q3_K": 1.26,
    "Q4_K": 1.0,
    "Q5_K": 1.27,
    "Q6_K": 1.42,
    "Q4_0": 1.0,
    "Q4_1": 1.41,
    "Q5_0": 1.55,
    "Q5_1": 1.7,
    "Q8_0": 1.62,
}
_BLOCK = 256


def decoding_time(content: ModelContent, name: str, kind: GGMLQuantizationType) -> float:
    """Return what one tensor adds to a token's time, in that of a weight in Q4_K."""
    is_looked_up = name in EMBEDDINGS and name != content.head
    if is_looked_up or layer_of(name) in content.mtp_layers:
        return 0.0
    # A type that was not measured is taken to be bound by the memory's speed, as Q8_0 is.
    by_size = (
        DECODING_COST["Q8_0"]
        * byte_size(kind, _BLOCK)
        / byte_size(GGMLQuantizationType.Q8_0, _BLOCK)
    )
    share = routed_share(content.metadata) if "_exps." in name else 1
    return content.tensors[name].weights * share * DECODING_COST.get(kind.name, by_size)

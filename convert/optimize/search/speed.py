"""How long a CPU takes to decode a token with each type, and so with a mix."""

from gguf import GGMLQuantizationType

from ....measure.coverage import EMBEDDINGS
from ....measure.text_coverage import routed_share
from ....storage.gguf.header import byte_size, layer_of
from ...content import ModelContent

LEAST_SPEED = 0.88
"""What a mix keeps of its stock type's speed, unless only its size matters."""
# The time for a weight, over Q4_K's, from `scripts/bench type-speeds` on one core. Each is the
# higher of an AVX2 and an AVX-512 processor's, since a file is run on other machines than its own.
DECODING_COST = {
    "IQ1_S": 2.34,
    "IQ1_M": 2.21,
    "IQ2_XXS": 2.59,
    "IQ2_XS": 2.48,
    "IQ2_S": 2.41,
    "IQ3_XXS": 3.36,
    "IQ3_S": 3.98,
    "IQ4_XS": 1.64,
    "IQ4_NL": 1.09,
    "Q2_K": 0.98,
    "Q3_K": 1.53,
    "Q4_K": 1.0,
    "Q5_K": 1.58,
    "Q6_K": 1.42,
    "Q4_0": 1.09,
    "Q4_1": 1.73,
    "Q5_0": 1.82,
    "Q5_1": 1.95,
    "Q8_0": 1.68,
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

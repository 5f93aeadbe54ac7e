"""GLM-5 to 5.3: latent attention made sparse by an indexer, and experts."""

from gguf import Keys

from ....model.model_file import ModelFile
from ....storage.gguf.header import Metadata
from ..checkpoint.config import Config
from ..checkpoint.weights import Weights
from .parts import blocks, mtp
from .parts.experts import read_experts
from .parts.family import Family, Tensors
from .parts.indexer import TYPES_KEY, read_indexer
from .parts.latent import read_latent

DEFAULTS = {
    "max_position_embeddings": 202752,
    "rms_norm_eps": 1e-5,
    "num_experts_per_tok": 8,
    "routed_scaling_factor": 2.5,
    "first_k_dense_replace": 3,
}
_GLM_5_2_CONTEXT = 1 << 20


def _metadata(config: Config) -> Metadata:
    config.require("rope_interleave", True)
    config.require("indexer_rope_interleave", True)
    latent = read_latent(config)
    return latent.metadata() | read_indexer(latent).metadata() | read_experts(latent.model).metadata


def _tensors(config: Config, weights: Weights) -> Tensors:
    latent = read_latent(config)
    model, indexer, experts = latent.model, read_indexer(latent), read_experts(latent.model)
    yield from blocks.ends(weights, model)
    for layer in blocks.layers(weights, model):
        yield from blocks.norms(layer, model)
        yield from latent.tensors(layer)
        if indexer.is_in(layer):
            yield from indexer.tensors(layer)
        yield from experts.tensors(layer)
        yield from mtp.tensors(layer, model)


def _assumed_keys(file: ModelFile) -> dict[str, bool | None]:
    """llama.cpp gives every layer an indexer, unless the context length suggests GLM-5.2."""
    is_before_5_2 = (file.integer(Keys.LLM.CONTEXT_LENGTH) or 0) < _GLM_5_2_CONTEXT
    return {TYPES_KEY: True if is_before_5_2 else None}


FAMILY = Family(
    classes=("GlmMoeDsaForCausalLM",),
    model_type="glm_moe_dsa",
    architecture="glm-dsa",
    defaults=DEFAULTS,
    metadata=_metadata,
    tensors=_tensors,
    has_mtp=True,
    is_glm=True,
    assumed_keys=_assumed_keys,
)

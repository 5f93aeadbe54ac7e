"""GLM-5 to 5.3: latent attention made sparse by an indexer, and experts."""

from ....model.inferred import INDEXER_TYPES, inferred_indexer_types
from ....model.model_file import ModelFile
from ....storage.gguf.header import Metadata
from .parts import blocks
from .parts.decoder import Decoder
from .parts.experts import read_experts
from .parts.family import Family
from .parts.indexer import read_indexer
from .parts.latent import read_latent, read_latent_decoder

DEFAULTS = {
    "max_position_embeddings": 202752,
    "rms_norm_eps": 1e-5,
    "num_experts_per_tok": 8,
    "routed_scaling_factor": 2.5,
    "first_k_dense_replace": 3,
}


def _keys(model: Decoder) -> Metadata:
    model.config.require_each(rope_interleave=True, indexer_rope_interleave=True)
    latent = read_latent(model)
    return latent.metadata() | read_indexer(latent).metadata() | read_experts(model).metadata


def _layer(layer: blocks.TensorScope, model: Decoder) -> blocks.Tensors:
    indexer = read_indexer(latent := read_latent(model))
    yield from blocks.norms(layer, model)
    yield from latent.tensors(layer)
    if indexer.is_in(layer):
        yield from indexer.tensors(layer)
    yield from read_experts(model).tensors(layer)


def _assumed_keys(file: ModelFile) -> dict[str, list[bool] | None]:
    inferred = inferred_indexer_types(file)
    return {INDEXER_TYPES: inferred and inferred.value}


FAMILY = Family(
    classes=("GlmMoeDsaForCausalLM",),
    model_type="glm_moe_dsa",
    architecture="glm-dsa",
    defaults=DEFAULTS,
    decoder=read_latent_decoder,
    keys=_keys,
    layer=_layer,
    has_mtp=True,
    is_glm=True,
    assumed_keys=_assumed_keys,
)

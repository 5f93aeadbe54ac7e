"""GLM-4.7-Flash: latent attention and experts, which llama.cpp runs as DeepSeek V2."""

from gguf import Keys

from ....storage.gguf.header import Metadata
from ..checkpoint.config import Config
from ..checkpoint.weights import Weights
from .parts import blocks, mtp
from .parts.experts import read_experts
from .parts.family import Family, Tensors
from .parts.latent import read_latent
from .parts.rope import rope_section

_DEFAULTS = {
    "max_position_embeddings": 202752,
    "rms_norm_eps": 1e-5,
    "q_lora_rank": 768,
    "num_experts_per_tok": 4,
    "routed_scaling_factor": 1.8,
    "first_k_dense_replace": 1,
}
_ROPE_KINDS = ("yarn",)
_TAKEN_FOR_DEEPSEEK_LITE = (26, 27)


def _metadata(config: Config) -> Metadata:
    latent = read_latent(config, _ROPE_KINDS)
    if latent.query_rank and latent.model.layers in _TAKEN_FOR_DEEPSEEK_LITE:
        reason = "at that depth llama.cpp assumes DeepSeek-V2-Lite, and fails to load it"
        raise config.unsupported("num_hidden_layers", reason)
    metadata = latent.metadata() | read_experts(latent.model).metadata
    if latent.model.rope.scaling:
        # llama.cpp uses DeepSeek's YaRN here, which matches transformers' only in this case.
        section = rope_section(config)
        weight = section.get("mscale_all_dim")
        if not weight or section.get("mscale") != weight or section.get("attention_factor"):
            raise section.unsupported("mscale_all_dim", "llama.cpp needs it set, equal to mscale")
        metadata.pop(Keys.Rope.SCALING_ATTN_FACTOR, None)
        metadata[Keys.Rope.SCALING_YARN_LOG_MUL] = 0.1 * section.number("mscale_all_dim")
    return metadata


def _tensors(config: Config, weights: Weights) -> Tensors:
    latent = read_latent(config, _ROPE_KINDS)
    model, experts = latent.model, read_experts(latent.model)
    yield from blocks.ends(weights, model)
    for layer in blocks.layers(weights, model):
        yield from blocks.norms(layer, model)
        yield from latent.tensors(layer)
        yield from experts.tensors(layer)
        yield from mtp.tensors(layer, model)


FAMILY = Family(
    classes=("Glm4MoeLiteForCausalLM",),
    model_type="glm4_moe_lite",
    architecture="deepseek2",
    defaults=_DEFAULTS,
    metadata=_metadata,
    tensors=_tensors,
    has_mtp=True,
    is_glm=True,
    # llama.cpp guesses deepseek2's gating function from the number of layers.
    assumed_keys=lambda file: {Keys.LLM.EXPERT_GATING_FUNC: None},
)

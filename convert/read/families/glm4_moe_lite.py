"""GLM-4.7-Flash: latent attention and experts, which llama.cpp runs as DeepSeek V2."""

from gguf import Keys

from ....storage.gguf.header import Metadata
from .parts import blocks
from .parts.decoder import Decoder
from .parts.experts import read_experts
from .parts.family import Family
from .parts.latent import read_latent, read_latent_decoder
from .parts.rope import rope_section

_DEFAULTS = {
    "max_position_embeddings": 202752,
    "rms_norm_eps": 1e-5,
    "q_lora_rank": 768,
    "num_experts_per_tok": 4,
    "routed_scaling_factor": 1.8,
    "first_k_dense_replace": 1,
}
_TAKEN_FOR_DEEPSEEK_LITE = (26, 27)


def _keys(model: Decoder) -> Metadata:
    config, latent = model.config, read_latent(model)
    if latent.query_rank and model.layers in _TAKEN_FOR_DEEPSEEK_LITE:
        reason = "at that depth llama.cpp assumes DeepSeek-V2-Lite, and fails to load it"
        raise config.unsupported("num_hidden_layers", reason)
    metadata = latent.metadata() | read_experts(model).metadata
    if model.rope.scaling:
        # llama.cpp uses DeepSeek's YaRN here, which matches transformers' only in this case.
        section = rope_section(config)
        weight = section.get("mscale_all_dim")
        if not weight or section.get("mscale") != weight or section.get("attention_factor"):
            raise section.unsupported("mscale_all_dim", "llama.cpp needs it set, equal to mscale")
        metadata.pop(Keys.Rope.SCALING_ATTN_FACTOR, None)
        metadata[Keys.Rope.SCALING_YARN_LOG_MUL] = 0.1 * section.number("mscale_all_dim")
    return metadata


def _layer(layer: blocks.TensorScope, model: Decoder) -> blocks.Tensors:
    yield from blocks.norms(layer, model)
    yield from read_latent(model).tensors(layer)
    yield from read_experts(model).tensors(layer)


FAMILY = Family(
    classes=("Glm4MoeLiteForCausalLM",),
    model_type="glm4_moe_lite",
    architecture="deepseek2",
    defaults=_DEFAULTS,
    decoder=lambda config: read_latent_decoder(config, ("yarn",)),
    keys=_keys,
    layer=_layer,
    has_mtp=True,
    is_glm=True,
    # llama.cpp guesses deepseek2's gating function from the number of layers.
    assumed_keys=lambda file: {Keys.LLM.EXPERT_GATING_FUNC: None},
)

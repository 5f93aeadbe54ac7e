"""SmolVLM: a Llama behind a SigLIP tower. It is small enough to test images on real weights."""

from dataclasses import replace

from gguf import Keys

from ....storage.gguf.header import Metadata
from ..checkpoint.config import Config
from ..checkpoint.weights import Weights
from . import llama
from .parts import blocks
from .parts.decoder import Decoder
from .parts.family import ProjectorFamily, VisionConfigs
from .parts.tower import CHANNELS, Tower, read_tower
from .parts.transforms import exact

_DEFAULTS = {
    "hidden_size": 1152,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 16,
    "image_size": 224,
    "patch_size": 32,
    "layer_norm_eps": 1e-6,
}


def _tower(configs: VisionConfigs) -> Tower:
    configs.vision.require("hidden_act", "gelu_pytorch_tanh")
    return read_tower(configs, "num_hidden_layers", "num_attention_heads", "layer_norm_eps")


def _scale(configs: VisionConfigs) -> int:
    return configs.text.integer("scale_factor", 2)


def _metadata(configs: VisionConfigs) -> Metadata:
    tower, vision = _tower(configs), Keys.ClipVision
    longest_edge = configs.processor.section("size").integer("longest_edge", 4 * tower.image_size)
    return {
        **tower.metadata("idefics3", configs.processor),
        vision.Projector.SCALE_FACTOR: _scale(configs),
        vision.USE_GELU: True,
        vision.PREPROC_IMAGE_SIZE: longest_edge,
    }


def _tensors(configs: VisionConfigs, weights: Weights) -> blocks.Tensors:
    tower, root = _tower(configs), blocks.TensorScope(weights, "model.vision_model.", "v.")
    width, inner, side = tower.width, tower.ffn_width, tower.patch_size
    kernel, table = (width, CHANNELS, side, side), (tower.patches, width)
    patches = root.weight("patch_embd", "embeddings.patch_embedding", *kernel, bias=True)
    positions = root.weight("position_embd", "embeddings.position_embedding", *table)
    yield from ((name, exact(tensor)) for name, tensor in (*patches, *positions))
    for block in tower.blocks(weights, "model.vision_model.encoder.layers"):
        for number in "12":
            yield from block.weight(f"ln{number}", f"layer_norm{number}", width, bias=True)
        for part in ("q", "k", "v", "out"):
            yield from block.weight(
                f"attn_{part}", f"self_attn.{part}_proj", width, width, bias=True
            )
        yield from block.weight("ffn_up", "mlp.fc1", inner, width, bias=True)
        yield from block.weight("ffn_down", "mlp.fc2", width, inner, bias=True)
    yield from root.weight("post_ln", "post_layernorm", width, bias=True)
    connector = blocks.TensorScope(weights, "model.connector.", "mm.")
    shape = (tower.text_width, width * _scale(configs) ** 2)
    yield from connector.weight("model.fc", "modality_projection.proj", *shape)


def _decoder(config: Config) -> Decoder:
    config.require("model_type", "llama", "idefics3", "smolvlm")
    return llama.FAMILY.decoder(config)


FAMILY = replace(
    llama.FAMILY,
    classes=("Idefics3ForConditionalGeneration", "SmolVLMForConditionalGeneration"),
    model_type="idefics3",
    decoder=_decoder,
    renames={r"^model\.text_model\.": "model."},
    projector=ProjectorFamily(
        prefixes=("model.vision_model.", "model.connector."),
        defaults=_DEFAULTS,
        processor_defaults={"image_mean": 0.5, "image_std": 0.5},
        metadata=_metadata,
        tensors=_tensors,
    ),
)

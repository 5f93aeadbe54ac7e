"""GLM's vision towers. GLM-OCR's and GLM-5.3-Flash's are later forms of GLM-4.1V's."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from gguf import Keys

from ....model.spellings.glm5_next import LEAST_IMAGE_TOKENS, MOST_IMAGE_TOKENS, SWIGLU_CLAMP
from ....storage.gguf.header import Metadata
from ....storage.tensor import LazyTensor
from ..checkpoint.config import Config
from ..checkpoint.weights import Weights
from .parts import blocks
from .parts.family import ProjectorFamily, VisionConfigs
from .parts.rope import DEFAULT_BASE, rope_section
from .parts.tower import CHANNELS, Tower, read_tower
from .parts.transforms import exact

_MERGE = _FRAMES = 2
_DEFAULTS = {"depth": 24, "image_size": 336, "patch_size": 14, "rms_norm_eps": 1e-5}
_LATER_DEFAULTS = _DEFAULTS | {"num_heads": 16, "attention_bias": True}
_PROCESSOR = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "min_image_tokens": LEAST_IMAGE_TOKENS,
    "max_image_tokens": MOST_IMAGE_TOKENS,
}


def _tower(configs: VisionConfigs) -> Tower:
    config, text_width = configs.vision, configs.text.integer("hidden_size")
    config.require_each(hidden_act="silu", in_channels=CHANNELS, out_hidden_size=text_width)
    config.require_each(spatial_merge_size=_MERGE, temporal_patch_size=_FRAMES)
    rope_section(config).require("rope_theta", DEFAULT_BASE)
    return read_tower(configs, "depth", "num_heads", "rms_norm_eps")


def _metadata(configs: VisionConfigs, kind: str = "glm4v") -> Metadata:
    return {**_tower(configs).metadata(kind, configs.processor), Keys.ClipVision.USE_SILU: True}


def _flash_metadata(configs: VisionConfigs) -> Metadata:
    pixels = (_tower(configs).patch_size * _MERGE) ** 2
    least, most = (
        configs.processor.integer(f"{n}_image_tokens", most=1 << 20) for n in ("min", "max")
    )
    return {
        **_metadata(configs, "glm5v"),
        Keys.ClipVision.SPATIAL_MERGE_SIZE: _MERGE,
        SWIGLU_CLAMP: configs.vision.number("swiglu_limit"),
        Keys.ClipVision.IMAGE_MIN_PIXELS: least * pixels,
        Keys.ClipVision.IMAGE_MAX_PIXELS: most * pixels,
    }


def _first_tensors(configs: VisionConfigs, weights: Weights) -> blocks.Tensors:
    """Its blocks have the model's width inside, and `intermediate_size` is the merger's."""
    tower, root = _tower(configs), blocks.TensorScope(weights, "visual.", "v.")
    yield from _patches(root, tower)
    yield from root.weight("norm_embd", "post_conv_layernorm", tower.width)
    table = root.take("embeddings.position_embedding.weight", tower.patches, tower.width)
    yield "v.position_embd.weight", exact(table)
    for block in tower.blocks(weights, "visual.blocks"):
        yield from _attention(block, tower, output_bias=False)
        yield from blocks.gated_ffn(block, tower.width, tower.text_width)
    yield from _merger(weights, tower, tower.ffn_width)


def _later_tensors(
    merger_width: Callable[[Config], int], configs: VisionConfigs, weights: Weights
) -> blocks.Tensors:
    tower, bias = _tower(configs), configs.vision.flag("attention_bias", True)
    yield from _patches(blocks.TensorScope(weights, "visual.", "v."), tower)
    for block in tower.blocks(weights, "visual.blocks"):
        yield from _attention(block, tower, output_bias=bias)
        for letter in "qk":
            size = tower.width // tower.heads
            yield from block.weight(f"attn_{letter}_norm", f"attn.{letter}_norm", size)
        yield from blocks.gated_ffn(block, tower.width, tower.ffn_width, bias=bias)
    yield from _merger(weights, tower, merger_width(configs.vision))


def _patches(root: blocks.TensorScope, tower: Tower) -> blocks.Tensors:
    """libmtmd has no convolution over time, so each of the two frames gets a kernel."""
    side = tower.patch_size
    kernel = root.take("patch_embed.proj.weight", tower.width, CHANNELS, _FRAMES, side, side)

    def of_frame(frame: int) -> LazyTensor:
        rows = kernel.derive(lambda a, b: kernel.whole()[:, :, frame].reshape(-1, side)[a:b])
        return replace(rows, shape=(tower.width, CHANNELS, side, side), exact=True)

    bias = root.take("patch_embed.proj.bias", tower.width)
    parts = {"weight": of_frame(0), "weight.1": of_frame(1), "bias": bias}
    return root.named({f"patch_embd.{name}": tensor for name, tensor in parts.items()})


def _attention(block: blocks.TensorScope, tower: Tower, *, output_bias: bool) -> blocks.Tensors:
    width, bias = tower.width, tower.config.flag("attention_bias", False)
    yield from block.weight("ln1", "norm1", width)
    yield from block.weight("ln2", "norm2", width)
    yield from block.weight("attn_qkv", "attn.qkv", 3 * width, width, bias=bias)
    yield from block.weight("attn_out", "attn.proj", width, width, bias=output_bias)


def _merger(weights: Weights, tower: Tower, inner: int) -> blocks.Tensors:
    root, width = blocks.TensorScope(weights, "visual.", ""), tower.text_width
    yield from root.weight("v.post_ln", "post_layernorm", tower.width)
    shape = (width, tower.width, _MERGE, _MERGE)
    for name, tensor in root.weight("mm.patch_merger", "downsample", *shape, bias=True):
        yield name, exact(tensor)
    yield from root.weight("mm.model.fc", "merger.proj", width, width)
    yield from root.weight("mm.post_norm", "merger.post_projection_norm", width, bias=True)
    for part, sides in (("gate", (inner, width)), ("up", (inner, width)), ("down", (width, inner))):
        yield from root.weight(f"mm.{part}", f"merger.{part}_proj", *sides)


GLM_4V = ProjectorFamily(
    prefixes=("visual.",),
    defaults=_DEFAULTS | {"num_heads": 12},
    processor_defaults=_PROCESSOR,
    metadata=_metadata,
    tensors=_first_tensors,
)
GLM_OCR = replace(
    GLM_4V,
    defaults=_LATER_DEFAULTS,
    tensors=partial(_later_tensors, lambda config: CHANNELS * config.integer("out_hidden_size")),
)
GLM_5V = replace(
    GLM_4V,
    defaults=_LATER_DEFAULTS | {"swiglu_limit": 10.0},
    metadata=_flash_metadata,
    tensors=partial(_later_tensors, lambda config: config.integer("projection_intermediate_size")),
)

"""The keys and tensors that every vision tower has, under libmtmd's names."""

from collections.abc import Iterator
from dataclasses import dataclass

from gguf import GGUFValueType, Keys

from .....report import InputError
from .....storage.gguf.header import Metadata, Typed
from ...checkpoint.config import Config
from ...checkpoint.weights import Weights
from .blocks import TensorScope, layers
from .decoder import MAX_LAYERS
from .family import VisionConfigs

CHANNELS = 3
_VISION = Keys.ClipVision


@dataclass(frozen=True, kw_only=True)
class Tower:
    """A vision transformer's sizes."""

    config: Config
    layers: int
    width: int
    ffn_width: int
    heads: int
    patch_size: int
    image_size: int
    epsilon: float
    text_width: int

    def __post_init__(self) -> None:
        if self.width % self.heads or self.layers > MAX_LAYERS:
            raise InputError(
                f"{self.config.where} has {self.layers} layers of width {self.width} with "
                f"{self.heads} heads, which is no vision tower."
            )

    @property
    def patches(self) -> int:
        return (self.image_size // self.patch_size) ** 2

    def blocks(self, weights: Weights, prefix: str) -> Iterator[TensorScope]:
        """Yield the scope of each of its layers."""
        return layers(weights, self.layers, prefix, "v.blk")

    def metadata(self, kind: str, processor: Config) -> Metadata:
        return {
            Keys.Clip.HAS_VISION_ENCODER: True,
            Keys.Clip.PROJECTOR_TYPE: kind,
            _VISION.PROJECTION_DIM: self.text_width,
            _VISION.IMAGE_SIZE: self.image_size,
            _VISION.PATCH_SIZE: self.patch_size,
            _VISION.EMBEDDING_LENGTH: self.width,
            _VISION.FEED_FORWARD_LENGTH: self.ffn_width,
            _VISION.BLOCK_COUNT: self.layers,
            _VISION.Attention.HEAD_COUNT: self.heads,
            _VISION.Attention.LAYERNORM_EPS: self.epsilon,
            _VISION.IMAGE_MEAN: _for_each_channel(processor, "image_mean"),
            _VISION.IMAGE_STD: _for_each_channel(processor, "image_std"),
        }


def read_tower(configs: VisionConfigs, layers_key: str, heads_key: str, epsilon_key: str) -> Tower:
    """Read a tower's sizes. Families differ in what they call three of them."""
    config = configs.vision
    return Tower(
        config=config,
        layers=config.integer(layers_key),
        width=config.integer("hidden_size"),
        ffn_width=config.integer("intermediate_size"),
        heads=config.integer(heads_key),
        patch_size=config.integer("patch_size"),
        image_size=config.integer("image_size"),
        epsilon=config.number(epsilon_key),
        text_width=configs.text.integer("hidden_size"),
    )


def _for_each_channel(processor: Config, key: str) -> Typed:
    processor.require_each(do_normalize=True, do_rescale=True)
    values = processor.get(key)
    values = values if isinstance(values, list) else [values] * CHANNELS
    if len(values) != CHANNELS or any(type(value) not in (int, float) for value in values):
        raise processor.invalid(key, "three numbers")
    return Typed(GGUFValueType.FLOAT32, list(map(float, values)))

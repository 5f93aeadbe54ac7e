"""The memory that a model will take, estimated from its header before it is loaded."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, Keys

from ..modelfile.model_file import ModelFile
from ..options.hardware import EXPERTS, MAX_LAYERS, Hardware
from ..storage.gguf.header import layer_of
from ..storage.gguf.reader import Header

_F32 = 4


class Layer(NamedTuple):
    """The memory that one layer takes, in bytes."""

    fixed: int
    """Its weights but for the routed experts, and any recurrent state."""
    experts: int = 0
    per_token: float = 0
    """Of its cache."""


class Footprint(NamedTuple):
    """The memory that a model takes, layer by layer."""

    layers: Sequence[Layer]
    """As llama.cpp counts them: the output is one more, and the embeddings are in none."""
    scratch: int
    """What each device needs to compute a batch, in bytes."""
    scratch_per_token: int
    """And for each token of the context."""
    borrowed: int = 0
    """The largest weight of a layer. To read a prompt, a GPU copies the CPU's, one at a time."""

    @property
    def per_token(self) -> float:
        return sum(layer.per_token for layer in self.layers) + self.scratch_per_token


def footprint(model: ModelFile, hardware: Hardware, slots: int) -> Footprint:
    sizes = _Sizes(model.header)
    count = min(sizes.get(Keys.LLM.BLOCK_COUNT), MAX_LAYERS)
    used = count - sizes.get(Keys.LLM.NEXTN_PREDICT_LAYERS)  # llama.cpp skips an MTP layer
    fixed, experts, others = Counter[int](), Counter[int](), Counter[str]()
    borrowed = 0
    for name, tensor in model.tensors.items():
        if (layer := layer_of(name)) is not None:
            (experts if re.search(EXPERTS, name) else fixed)[layer] += tensor.size
            borrowed = max(borrowed, tensor.size)
        else:
            others[name] = tensor.size
    layers = [
        Layer(fixed[n] + slots * sizes.state(n), experts[n], sizes.cache(n, hardware))
        if n < used
        else Layer(0)
        for n in range(count)
    ]
    embeddings = others.pop("token_embd.weight", 0)
    output = others.total() + (0 if "output.weight" in others else embeddings)  # tied: a copy
    batch = min(hardware.ubatch_size, hardware.batch_size or hardware.ubatch_size)
    return Footprint(
        [*layers, Layer(output)],
        scratch=batch * sizes.activations() * _F32,
        scratch_per_token=batch * sizes.scores(hardware) * _F32,
        borrowed=borrowed,
    )


class _Sizes:
    """Works out the sizes of caches and activations from a header's keys."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._architecture = header.get(Keys.General.ARCHITECTURE, str)
        self._width = self.get(Keys.LLM.EMBEDDING_LENGTH)
        self._heads = self.get(Keys.Attention.HEAD_COUNT) or 1

    def get(self, pattern: str, layer: int | None = None, default: int = 0) -> int:
        """A key may hold one value or one a layer. With no `layer`, the largest."""
        key = pattern.format(arch=self._architecture)
        if values := self._header.get_list(key, int):
            return max(0, *(values if layer is None else values[layer : layer + 1]), 0)
        return max(self._header.get(key, int) or default, 0)

    def cache(self, layer: int, hardware: Hardware) -> float:
        """Bytes a token. A sliding window counts as the whole context."""
        keys, head = Keys.Attention, self._width // self._heads
        if not (heads := self.get(keys.HEAD_COUNT_KV, layer, self._heads)):
            return 0
        key = heads * self.get(keys.KEY_LENGTH, default=head)
        # With latent attention the values are part of the keys.
        is_latent = self.get(keys.KEY_LENGTH_MLA) > 0
        value = 0 if is_latent else heads * self.get(keys.VALUE_LENGTH, default=head)
        # GLM-5.3's indexer keeps two more rows beside each key, for pooling.
        key += self.get(keys.Indexer.KEY_LENGTH) * (3 if self.get(Keys.KDA.HEAD_DIM) else 1)
        return key * _width(hardware.cache_type_k) + value * _width(hardware.cache_type_v)

    def state(self, layer: int) -> int:
        """Bytes a sequence, in a layer of linear attention."""
        if self.get(Keys.Attention.HEAD_COUNT_KV, layer, self._heads):
            return 0
        head = self.get(Keys.KDA.HEAD_DIM)
        return self._heads * head * (head + 3 * self.get(Keys.SSM.CONV_KERNEL)) * _F32

    def activations(self) -> int:
        """Numbers that are alive at once, for each token of a batch."""
        llm, expert = Keys.LLM, self.get(Keys.LLM.EXPERT_FEED_FORWARD_LENGTH)
        routed = self.get(llm.EXPERT_USED_COUNT) * (3 * expert + 2 * self._width)
        attention = 4 * self._heads * self.get(Keys.Attention.KEY_LENGTH)
        return 8 * self._width + max(3 * self.get(llm.FEED_FORWARD_LENGTH), routed, attention)

    def scores(self, hardware: Hardware) -> int:
        """Numbers for each pair of a batch's token and the context's."""
        masks = 4 if self.get(Keys.Attention.Indexer.HEAD_COUNT) else 1
        return masks + (self._heads if hardware.flash_attention is False else 0)


def _width(cache_type: str) -> float:
    numbers, size = GGML_QUANT_SIZES[GGMLQuantizationType[cache_type.upper()]]
    return size / numbers

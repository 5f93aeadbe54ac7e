"""GLM-5.3-Flash's text: linear and sparse attention in turn, over four residual streams."""

from gguf import GGUFValueType, Keys

from ....model.inferred import INDEXER_TYPES
from ....storage.gguf.header import Metadata, Typed
from ..checkpoint.config import Config
from . import glm_dsa, glm_vision
from .parts import blocks
from .parts.decoder import Decoder
from .parts.experts import read_experts
from .parts.family import Family
from .parts.indexer import Indexer, read_indexer
from .parts.latent import read_latent, read_latent_decoder
from .parts.linear_attention import read_linear_attention
from .parts.transforms import exact

_STREAMS = 4
_SPARSE_NAMES = ("deepseek_sparse_attention", "indexed_attention", "full_attention")
_SELECT_TAIL = "{arch}.attention.indexer.kpool_select_tail"
_INDEXER_EPSILON = 1e-6  # fixed in the model's code


def _decoder(config: Config) -> Decoder:
    config.require_each(hc_mult=_STREAMS, mhc=True, qk_rope_head_dim=0, index_kpool_compress=True)
    return read_latent_decoder(config, rotary=False)


def _layout(model: Decoder) -> tuple[Indexer, list[bool]]:
    """Return the indexer's sizes, and for each layer whether its attention is sparse."""
    config, latent = model.config, read_latent(model)
    sparse = model.layer_flags("layer_types", _SPARSE_NAMES, ("linear_attention",))
    sparse = sparse or [layer % 4 == 3 for layer in range(model.layers)]
    if all(sparse) or not any(sparse):
        raise config.unsupported("layer_types", "llama.cpp needs layers of both kinds")
    return read_indexer(latent, sparse.index(True)), sparse + [True] * model.mtp_layers


def _pool(config: Config) -> int:
    return config.integer("index_kpool", 16, least=2)


def _keys(model: Decoder) -> Metadata:
    config, (indexer, sparse) = model.config, _layout(model)
    if indexer.top_k % _pool(config):
        raise config.invalid("index_topk", "a multiple of index_kpool")
    limits = Typed(GGUFValueType.FLOAT32, [config.number("swiglu_limit", 10)] * len(sparse))
    return {
        **indexer.latent.metadata(),
        **indexer.metadata(),
        **read_linear_attention(model).metadata(),
        **read_experts(model).metadata,
        # llama.cpp takes a layer with no key-value head for a linear one.
        Keys.Attention.HEAD_COUNT_KV: Typed(GGUFValueType.INT32, list(map(int, sparse))),
        Keys.Attention.LAYERNORM_EPS: _INDEXER_EPSILON,
        Keys.LLM.SWIGLU_CLAMP_EXP: limits,
        Keys.LLM.SWIGLU_CLAMP_SHEXP: limits,
        "{arch}.attention.indexer.kpool": _pool(config),
        _SELECT_TAIL: config.flag("index_kpool_always_select_tail", True),
        "{arch}.hyper_connection.count": _STREAMS,
        "{arch}.hyper_connection.sinkhorn_iterations": config.integer("hc_sinkhorn_iters", 20),
        "{arch}.hyper_connection.epsilon": config.number("hc_eps", 1e-6),
    }


def _layer(layer: blocks.TensorScope, model: Decoder) -> blocks.Tensors:
    indexer, sparse = _layout(model)
    is_sparse, is_mtp = sparse[layer.index], layer.index >= model.layers
    yield from blocks.norms(layer, model)
    if not is_mtp:
        yield from _stream_mixers(layer, model)
    yield from (indexer.latent if is_sparse else read_linear_attention(model)).tensors(layer)
    if is_sparse and (indexer.is_in(layer) or is_mtp):
        yield from _pooling_indexer(layer, indexer, model.config)
    yield from read_experts(model).tensors(layer)


def _stream_mixers(layer: blocks.TensorScope, model: Decoder) -> blocks.Tensors:
    mixes = (2 + _STREAMS) * _STREAMS
    shapes = {"fn": (mixes, _STREAMS * model.width), "base": (mixes,), "scale": (3,)}
    for sublayer in ("attn", "ffn"):
        names = {f"hc_{sublayer}_{part}": shape for part, shape in shapes.items()}
        yield from layer.named({f"{n}.weight": exact(layer.take(n, *s)) for n, s in names.items()})


def _pooling_indexer(layer: blocks.TensorScope, indexer: Indexer, config: Config) -> blocks.Tensors:
    yield from indexer.tensors(layer)
    size, width = indexer.head_size, indexer.latent.model.width
    for part, shape in {"gate": (size, width), "ape": (_pool(config), size)}.items():
        tensor = layer.take(f"self_attn.indexer.index_kpool_compress_{part}", *shape)
        yield from layer.named({f"indexer_compressor_{part}.weight": exact(tensor)})


FAMILY = Family(
    classes=("Glm5NextForConditionalGeneration",),
    model_type="glm5_next",
    architecture="glm5-next",
    defaults=glm_dsa.DEFAULTS | {"max_position_embeddings": 1048576},
    decoder=_decoder,
    keys=_keys,
    layer=_layer,
    can_tie=False,
    # transformers holds these in memory under other names than the released files have.
    renames={r"\.forget_gate\.": ".", r"\.(attn|ffn)_hc\.": r".hc_\1_"},
    has_mtp=True,
    projector=glm_vision.GLM_5V,
    is_glm=True,
    assumed_keys=lambda file: {INDEXER_TYPES: True, _SELECT_TAIL: True},
)

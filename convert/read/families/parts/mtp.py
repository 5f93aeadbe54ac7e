"""Layers for multi-token prediction: ordinary layers after the last, with a few more tensors."""

from itertools import count

from .....report import Reporter
from ...checkpoint.config import Config
from ...checkpoint.weights import Weights
from .blocks import Tensors, TensorScope
from .decoder import MTP_LAYERS, Decoder


def add_count(config: Config, weights: Weights | None, keep: bool, reporter: Reporter) -> Config:
    """Add to the config how many MTP layers will be written. Fine-tuning often loses them."""
    first = config.integer("num_hidden_layers")
    found = declared = config.integer("num_nextn_predict_layers", 0, least=0, most=8)
    if weights is not None:
        found = next(n for n in count() if not _is_present(weights, first + n))
        if keep and found != declared:
            reporter.notice(
                f"{config.where} declares {declared} multi-token prediction layers, and the "
                f"weights have {found}. The block count follows the weights."
            )
        for index in range(first, first + max(found, declared)):
            if keep:
                weights.remedies[f"model.layers.{index}."] = "--no-mtp leaves this layer out."
            else:
                weights.drop(f"model.layers.{index}.")
    return config.with_values({MTP_LAYERS: found if keep else 0})


def _is_present(weights: Weights, index: int) -> bool:
    return any(f"model.layers.{index}.{n}.weight" in weights for n in ("eh_proj", "enorm", "hnorm"))


def tensors(layer: TensorScope, model: Decoder) -> Tensors:
    """Yield the extra tensors of a multi-token prediction layer, and none for another layer."""
    if layer.index < model.layers:
        return
    width, table = model.width, (model.vocab_size, model.width)
    yield from layer.weight("nextn.eh_proj", "eh_proj", width, 2 * width)
    yield from layer.weight("nextn.enorm", "enorm", width)
    yield from layer.weight("nextn.hnorm", "hnorm", width)
    # Without these, llama.cpp uses the main model's.
    optional = {"embed_tokens": table, "shared_head.head": table, "shared_head.norm": (width,)}
    for source, shape in optional.items():
        if f"{source}.weight" in layer:
            yield from layer.weight(f"nextn.{source.replace('.', '_')}", source, *shape)

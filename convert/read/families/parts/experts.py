"""GLM's mixture of experts: a few dense layers, then sigmoid routing and shared experts."""

from dataclasses import dataclass

from gguf import ExpertGatingFuncType, Keys

from .....report import InputError
from .....storage.gguf.header import Metadata
from .....storage.tensor import LazyTensor
from .blocks import Tensors, TensorScope, gated_ffn
from .decoder import Decoder
from .transforms import exact, stack

MAX_EXPERTS = 1024  # llama.cpp's limit


@dataclass(frozen=True)
class Experts:
    """The sizes of the experts, and the GGUF keys for their routing."""

    model: Decoder
    dense_layers: int
    count: int
    width: int
    shared: int
    metadata: Metadata

    def tensors(self, layer: TensorScope) -> Tensors:
        """Yield a layer's feed-forward part: dense, or a router with routed and shared experts."""
        outer = self.model.width
        if layer.index < self.dense_layers:
            yield from gated_ffn(layer, outer, self.model.ffn_width)
            return
        yield from layer.named(
            {
                # Rounding the router would send tokens to other experts.
                "ffn_gate_inp.weight": exact(layer.take("mlp.gate.weight", self.count, outer)),
                "exp_probs_b.bias": layer.take("mlp.gate.e_score_correction_bias", self.count),
                "ffn_gate_exps.weight": self._routed(layer, "gate", self.width, outer),
                "ffn_up_exps.weight": self._routed(layer, "up", self.width, outer),
                "ffn_down_exps.weight": self._routed(layer, "down", outer, self.width),
            }
        )
        if self.shared:
            inner = self.shared * self.width
            yield from gated_ffn(layer, outer, inner, "mlp.shared_experts", "_shexp")

    def _routed(self, layer: TensorScope, part: str, *shape: int) -> LazyTensor:
        names = (f"mlp.experts.{expert}.{part}_proj.weight" for expert in range(self.count))
        return stack([layer.take(name, *shape) for name in names])


def read_experts(model: Decoder, *, least_shared: int = 1) -> Experts:
    """Read the experts' sizes and routing, and refuse what llama.cpp cannot compute."""
    config = model.config
    config.require_each(scoring_func="sigmoid", topk_method="noaux_tc", moe_layer_freq=1)
    count = config.integer("n_routed_experts", most=MAX_EXPERTS)
    width = config.integer("moe_intermediate_size")
    shared = config.integer("n_shared_experts", 1, least=least_shared)
    dense_layers = _dense_layers(model)
    groups = config.integer("n_group", 1)
    used_groups = config.integer("topk_group", 1, most=groups)
    if used_groups == groups:  # every group is used, which llama.cpp accepts only as one group
        groups = used_groups = 1
    elif count % groups or groups >= count:
        raise InputError(f"{config.where} cannot divide {count} experts into {groups} groups.")
    keys = Keys.LLM
    metadata: Metadata = {
        keys.LEADING_DENSE_BLOCK_COUNT: dense_layers,
        keys.EXPERT_COUNT: count,
        keys.EXPERT_USED_COUNT: config.integer("num_experts_per_tok", most=count),
        keys.EXPERT_SHARED_COUNT: shared,
        keys.EXPERT_FEED_FORWARD_LENGTH: width,
        keys.EXPERT_GROUP_COUNT: groups,
        keys.EXPERT_GROUP_USED_COUNT: used_groups,
        # No config names it, and without it llama.cpp guesses from the number of layers.
        keys.EXPERT_GATING_FUNC: int(ExpertGatingFuncType.SIGMOID),
        keys.EXPERT_WEIGHTS_SCALE: config.number("routed_scaling_factor"),
        keys.EXPERT_WEIGHTS_NORM: config.flag("norm_topk_prob", True),
    }
    return Experts(model, dense_layers, count, width, shared, metadata)


def _dense_layers(model: Decoder) -> int:
    config = model.config
    dense = model.layer_flags("mlp_layer_types", ("dense",), ("sparse",))
    if dense is None:
        return min(config.integer("first_k_dense_replace", least=0), model.layers)
    if not all(dense[: sum(dense)]):
        raise config.unsupported("mlp_layer_types", "llama.cpp needs the dense layers to be first")
    return sum(dense)

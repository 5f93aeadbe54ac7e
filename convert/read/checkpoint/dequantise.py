"""Make lazy tensors of a checkpoint's tensors. A quantised weight is decoded as it is read."""

from collections.abc import Mapping

from ....report import UnsupportedError
from ....storage.tensor import LazyTensor
from .quantised.compressed import read_int8, read_packed
from .quantised.fp8 import read_fp8
from .quantised.gptq import Transposer, read_gptq
from .quantised.nvfp4 import read_nvfp4
from .quantised.parts import FP8, WIDE, WeightParts, as_floats
from .quantised.settings import USE_ANOTHER, Quantisation, refusal
from .stored import CheckpointTensor

_INPUT_SCALES = (".input_scale", ".input_global_scale")
# These are dropped: buffers that follow from the config, and whatever is for quantising
# activations or the cache.
_NO_WEIGHTS = (
    *(".inv_freq", *_INPUT_SCALES, ".input_zero_point", "activation_scale", ".output_scale"),
    *(".q_scale", ".k_scale", ".v_scale", ".kv_scale", ".k_zero_point", ".v_zero_point"),
    *(".k_bias", ".v_bias"),
)
_PART_ENDINGS = ("_scale", "_scale_inv", "_zero_point")
_UNQUANTISED = Quantisation()


def lazy_tensors(
    stored: Mapping[str, CheckpointTensor], settings: Quantisation = _UNQUANTISED
) -> dict[str, LazyTensor]:
    """Make a lazy tensor of each weight, from all the parts that a quantised one is stored in."""
    unused = {name: tensor for name, tensor in stored.items() if not name.endswith(_NO_WEIGHTS)}
    tensors, columns = {}, Transposer()
    for name in [name for name in unused if not name.endswith(_PART_ENDINGS)]:
        module, dtype = name.rpartition(".")[0], stored[name].dtype
        origin, weight = f"{name} in {stored[name].where}", name.removesuffix("_packed")
        parts = WeightParts(unused, weight, origin)
        if ".switch_mlp." in name:
            raise refusal(origin, "MLX's layout")
        if name not in unused:
            continue
        if name.endswith(".qweight") and settings.gptq:
            parts = WeightParts(unused, f"{module}.", origin)
            tensors[f"{module}.weight"] = read_gptq(
                parts, settings.integers, settings.gptq, columns
            )
        elif dtype == "U8" and ("_scale_2" in parts or "_global_scale" in parts):
            rounds_inputs = any(module + ending in stored for ending in _INPUT_SCALES)
            tensors[weight] = read_nvfp4(parts, rounds_inputs=rounds_inputs)
        elif dtype == "I32" and weight != name:
            tensors[weight] = read_packed(parts, settings)
        elif dtype == "I8" and "_scale" in parts:
            tensors[name] = read_int8(parts, settings)
        elif dtype in FP8 and weight == name:
            tensors[name] = read_fp8(parts, settings)
    for name, tensor in unused.items():
        origin = f"{name} in {tensor.where}"
        if tensor.dtype not in WIDE or name in tensors:
            cause = f"{origin} is {tensor.dtype}, and is no part of a weight in a known format."
            raise UnsupportedError(cause, USE_ANOTHER)
        tensors[name] = as_floats(origin, tensor)
    return tensors

"""Make lazy tensors of a checkpoint's tensors. FP8 is widened and scaled as it is read."""

from collections.abc import Mapping
from functools import cache

import numpy as np
from gguf import GGMLQuantizationType

from ....report import InputError, NeedsOptionError, UnsupportedError, excerpt
from ....storage.tensor import NUMPY_TYPES, LazyTensor
from .config import Config
from .stored import CheckpointTensor

BlockSize = tuple[int, int]

_USE_16_BITS = "Use the model's 16-bit checkpoint."
_SCALE_SUFFIXES = ("_scale_inv", "_scale")  # both multiply, whatever the first one's name says
# These are dropped: buffers that follow from the config, and scales for quantised activations.
_NO_WEIGHTS = (".inv_freq", ".input_scale", "activation_scale", ".k_scale", ".v_scale")
_WIDE_TYPES = {name: GGMLQuantizationType[name] for name in ("F32", "F16", "BF16")}


def fp8_block(config: Config, *, is_base: bool) -> BlockSize | None:
    """The size of the blocks that share an FP8 scale, if any. Other quantisations are refused."""
    settings = config.section("quantization_config")
    method = settings.get("quant_method", "a method of its own")
    if method == "compressed-tensors" and settings.get("format") == "float-quantized":
        groups = settings.section("config_groups")
        first = groups.section(next(iter(groups.values), "group_0"))
        settings, key = first.section("weights"), "block_structure"
    elif method in ("fp8", "fbgemm_fp8") or not (settings.values or config.get("quantization_bit")):
        key = "weight_block_size"
    else:
        cause = f"{config.where} is for weights that are already quantised, with {excerpt(method)}."
        if is_base:
            raise NeedsOptionError(cause, "Name the 16-bit model with --base.")
        raise UnsupportedError(cause, _USE_16_BITS)
    match settings.get(key):
        case None:
            return None
        case [int(height), int(width)] if 0 < min(height, width) <= max(height, width) < 1 << 31:
            return height, width
        case _:
            raise settings.invalid(key, "two positive numbers")


def lazy_tensors(
    stored: Mapping[str, CheckpointTensor], block: BlockSize | None = None
) -> dict[str, LazyTensor]:
    """Make a lazy tensor of each weight, with its FP8 scales applied in blocks of this size."""
    tensors = {
        name: _lazy(name, tensor)
        for name, tensor in stored.items()
        if not name.endswith(_NO_WEIGHTS)
    }
    for name in [name for name in tensors if stored[name].dtype in ("F8_E4M3", "F8_E5M2")]:
        scale = next((name + s for s in _SCALE_SUFFIXES if name + s in tensors), None)
        if scale is None:
            raise InputError(f"{tensors[name].origin} is FP8, and has no {name}_scale_inv.")
        tensors[name] = _scaled(tensors[name], tensors.pop(scale), block)
    return tensors


def _lazy(name: str, stored: CheckpointTensor) -> LazyTensor:
    origin = f"{name} in {stored.where}"
    if stored.dtype not in NUMPY_TYPES:
        raise UnsupportedError(f"{origin} is {stored.dtype}.", _USE_16_BITS)
    wide = _WIDE_TYPES.get(stored.dtype)

    def widened(start: int, stop: int) -> np.ndarray:
        return _values(stored.dtype).take(stored.read(start, stop))

    return LazyTensor(
        origin=origin,
        shape=stored.shape,
        read=widened if wide is None else stored.read,
        type=GGMLQuantizationType.F32 if wide is None else wide,
        precision=GGMLQuantizationType.BF16 if wide is None else wide,
        extents=(stored.extent,),
    )


@cache
def _values(dtype: str) -> np.ndarray:
    """The value of each of the 256 bytes in an FP8 type."""
    byte = np.arange(256)
    if dtype == "F8_E5M2":  # the upper half of an F16
        return (byte << 8).astype(np.uint16).view(np.float16).astype(np.float32)
    if dtype == "F8_E8M0":
        return np.where(byte == 255, np.nan, 2.0 ** (byte - 127)).astype(np.float32)
    exponent, fraction = byte >> 3 & 15, (byte & 7) / 8
    size = np.where(exponent, (1 + fraction) * 2.0 ** (exponent - 7), fraction * 2.0**-6)
    size[byte & 127 == 127] = np.nan
    return np.where(byte < 128, size, -size).astype(np.float32)


def _scaled(tensor: LazyTensor, scale: LazyTensor, block: BlockSize | None) -> LazyTensor:
    """The tensor times its scales. In stacked experts, each matrix has its own grid of them."""
    height, width = (1, 1, *tensor.shape)[-2:]
    matrices = tensor.weights // max(height * width, 1)
    # There is a scale for each block, each row, or the whole matrix. The last block may be partial.
    for tall, wide in (*([block] if block else []), (1, width or 1), (height or 1, width or 1)):
        down, across = -(-height // tall), -(-width // wide)
        fits = scale.shape[-2:] == (down, across) or across == 1
        if fits and scale.weights == matrices * down * across:
            break
    else:
        raise InputError(
            f"{scale.origin} has shape {list(scale.shape)}, which does not fit a weight of "
            f"{list(tensor.shape)} and the block size in config.json."
        )

    def read(start: int, stop: int) -> np.ndarray:
        matrix, row = np.divmod(np.arange(start, stop), height)
        factors = scale.whole().reshape(-1, across)[matrix * down + row // tall]
        rows = tensor.read(start, stop)
        rows *= factors if across == 1 else factors[:, np.arange(width) // wide]
        return rows

    return tensor.derive(read, scale)

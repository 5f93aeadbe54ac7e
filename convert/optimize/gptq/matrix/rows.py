"""Round some rows a group of columns at a time. Each group makes up for the errors before it."""

from functools import cache

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from .....native.rows import to_float32
from .....quant import kernels
from .codebooks import Grid
from .formats import FORMATS, BlockFormat
from .hessian import FactoredHessian
from .packing import Blocks, joined
from .scales import ScaleQuantizer, centring, spanning

_PANEL = 128  # columns, which get the errors before them in one large product
_LARGEST_GAIN = 1.025  # the whole gain of IQ2_XS gave SmolLM2 7% more KL divergence than none


def round_rows(
    rows: np.ndarray, kind: GGMLQuantizationType, hessian: FactoredHessian
) -> np.ndarray:
    """Round rows to a type with error feedback, and return the bytes of each."""
    return _round(rows, kind, hessian, gain_of(kind))


@cache
def gain_of(kind: GGMLQuantizationType) -> float:
    """Return the factor by which weights must grow, to keep their length once they are rounded.

    The nearest levels fall short by the type's relative squared error, which is 2% for Q3_K. Every
    layer's result would then be too short, and that adds up much faster than noise does.
    """
    format, rows = FORMATS[kind], np.random.default_rng(0).standard_normal((64, 256), np.float32)
    even = FactoredHessian(np.eye(256, dtype=np.float32), format.group, format.codebook.step)
    found = to_float32(_round(rows, kind, even, 1), kind)
    return min(round(float(np.vdot(rows, rows) / np.vdot(rows, found)), 3), _LARGEST_GAIN)


def _round(
    rows: np.ndarray, kind: GGMLQuantizationType, hessian: FactoredHessian, gain: float
) -> np.ndarray:
    format, (height, width) = FORMATS[kind], rows.shape
    size, block_size = format.group, GGML_QUANT_SIZES[kind][0]
    # From here on the matrix is transposed, so that a vector holds one column of several rows.
    weights = np.ascontiguousarray(np.pad(rows, ((0, -height % kernels.LANES), (0, 0))).T)
    ideal, middles = spanning(format, weights.reshape(width // size, size, -1))
    scale_quantizer = offset_quantizer = ScaleQuantizer.reaching(format, ideal, width // block_size)
    if format.shifts is not None:
        offset_quantizer = ScaleQuantizer.reaching(
            format, centring(format, ideal, middles), width // block_size
        )
    scales, offsets = np.zeros_like(ideal), np.zeros_like(ideal)
    levels, errors = np.empty(weights.shape, np.int8), np.empty_like(weights)
    carried = np.empty_like(weights[:_PANEL])
    for turn, start in enumerate(range(0, width, size)):
        own = slice(start, start + size)
        columns = hessian.order[own]
        group, block = columns[0] // size, columns[0] // block_size
        panel = start - start % _PANEL
        if start == panel:
            carried[: width - panel] = (
                hessian.lower[panel : panel + _PANEL, :panel] @ errors[:panel]
            )
        recent = hessian.lower[own, panel:start] @ errors[panel:start]
        recent += carried[start - panel : own.stop - panel]
        wanted = weights[columns]
        targets = np.float32(gain) * (wanted + hessian.inverses[turn] @ recent)
        tried = _attempts(format, targets, scale_quantizer, offset_quantizer, block)
        found, scales[group], offsets[group] = kernels.round_group(
            format.codebook.for_kernel, targets, hessian.feedback[turn], hessian.costs[turn], *tried
        )
        levels[columns] = found
        errors[own] = wanted - (found * scales[group] - offsets[group])
    by_block = np.ascontiguousarray(levels.T).reshape(-1, block_size)
    is_grid = isinstance(format.codebook, Grid)
    blocks = Blocks(
        format.codebook.codes(by_block),
        np.packbits(by_block < 0, axis=1, bitorder="little") if is_grid else np.empty(0),
        *scale_quantizer.fields(scales),
        *offset_quantizer.fields(offsets),
    )
    return joined(format.pack(blocks)).reshape(weights.shape[1], -1)[:height]


def _attempts(
    format: BlockFormat,
    targets: np.ndarray,
    scale_quantizer: ScaleQuantizer,
    offset_quantizer: ScaleQuantizer,
    block: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Scales and offsets, with a line for each attempt."""
    ideal, middles = spanning(format, targets)
    scales = scale_quantizer.nearest(block, np.outer(format.stretches, ideal))
    if format.shifts is None:
        return scales, np.zeros_like(scales)
    offsets = centring(format, scales, middles) + format.shifts[:, None, None] * scales
    offsets = offset_quantizer.nearest(block, offsets.reshape(-1, len(ideal)))
    return np.tile(scales, (len(format.shifts), 1)), offsets

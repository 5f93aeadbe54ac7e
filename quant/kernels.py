"""Encode rows with our own kernels where there is one, and with ggml's otherwise.

Before a type's first use, a few blocks are compared with ggml's recorded bytes, and the widest path
that agrees is used. For GPTQ, which ggml lacks, a path must agree with the narrowest.

To add a kernel in c/:

1. Give the type its number and its block's size in kernels.h. A step holds 16 to 210 bytes.
2. Write `encode_NAME(const Block *)` beside its relatives: one function chooses the scales, and one
   the levels. A vector lane is a row, so that every sum and search goes lane by lane. Keep ggml's
   order of operations, or the bytes will differ.
3. Add its case to ENCODE in matrix.h, and its name to tests/quant/test_kernels.py and to
   scripts/lib/benchmarks/kernels.py.
4. Record ggml's checksum for it in known_answers.py. The tests compute the value.
"""

import threading
from functools import cache

import numpy as np
from gguf import GGMLQuantizationType, quants

from ..native.rows import from_float32, to_float32
from ..report import SetupError
from ..storage.gguf.header import byte_size
from .known_answers import GGML_CHECKSUMS, checksum, noise
from .zeros import iq3_s_by_ggml, without_empty_groups

try:
    from . import _kernels  # pyright: ignore[reportMissingModuleSource]
except ImportError:  # it is optional, so that a machine with no C compiler can still install
    _kernels = None

LANES = 16
"""The widest path encodes this many rows at once, so a multiple of it leaves no lane idle."""
COPY, GGML = "copied", "ggml"
KernelCodebook = tuple[int, int, int, bytes, bytes, bytes, bool]

_building = threading.Lock()


def path_for(source: GGMLQuantizationType, target: GGMLQuantizationType) -> str:
    """Name the code that will encode rows: COPY, GGML, or one of our paths, such as AVX2.

    It is the widest path that gives ggml's bytes for a sample, on this processor.
    """
    if source == target:
        return COPY
    has_kernel = _kernels and _kernels.supports(GGMLQuantizationType.F32, target)
    paths = _kernels.paths() if _kernels and has_kernel else ()
    return next((path for path in paths if _encodes_as_ggml(path, target)), GGML)


def encode(
    rows: np.ndarray,
    source: GGMLQuantizationType,
    target: GGMLQuantizationType,
    importance: np.ndarray | None = None,
    path: str | None = None,
) -> np.ndarray:
    """Encode a contiguous matrix of F32, F16 or BF16, and return the target type's bytes.

    `path` is one of our paths, to use in place of the widest.
    """
    path = path or path_for(source, target)
    if path == COPY:
        return rows
    importance = None if importance is None else without_empty_groups(importance)
    if _kernels is None or path == GGML:
        if target == GGMLQuantizationType.IQ3_S:
            return iq3_s_by_ggml(to_float32(rows, source), importance)
        return from_float32(to_float32(rows, source), target, importance)
    encoded = np.empty(byte_size(target, rows.size), np.uint8)
    with _building:
        lattice = _lattice(target)
    _kernels.encode(path, rows, source, encoded, target, rows.shape[-1], importance, *lattice)
    return encoded


def require_kernels() -> None:
    """Refuse --gptq in an installation without the C kernels."""
    if not (_kernels and _kernels.paths()):
        raise SetupError(
            "--gptq needs glmtool's C kernels, and this installation has none.",
            "Install a C compiler, and then glmtool again.",
        )


def round_group(
    codebook: KernelCodebook,
    targets: np.ndarray,
    feedback: np.ndarray,
    costs: np.ndarray,
    scales: np.ndarray,
    offsets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Round one group of columns, and return each row's best levels, scale and offset.

    _kernels.pyi explains the arguments.
    """
    assert _kernels
    *wider, narrowest = _kernels.paths()
    path = next((each for each in wider if _rounds_alike(each, narrowest, codebook)), narrowest)
    levels, chosen = _round_on(path, codebook, targets, feedback, costs, scales, offsets)
    rows = np.arange(targets.shape[1])
    return levels, scales[chosen, rows], offsets[chosen, rows]


def _round_on(
    path: str, codebook: KernelCodebook, targets: np.ndarray, *others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    assert _kernels
    feedback, costs, scales, offsets = others
    levels, chosen = np.empty_like(targets), np.empty(targets.shape[1], np.int32)
    _kernels.round_group(path, codebook, targets, feedback, costs, scales, offsets, levels, chosen)
    return levels, chosen


@cache
def _encodes_as_ggml(path: str, target: GGMLQuantizationType) -> bool:
    def on_path(
        rows: np.ndarray, source: GGMLQuantizationType, importance: np.ndarray | None
    ) -> np.ndarray:
        return encode(rows, source, target, importance, path)

    return checksum(on_path, target) == GGML_CHECKSUMS[target.name]


@cache
def _rounds_alike(path: str, other: str, codebook: KernelCodebook) -> bool:
    """Whether two paths round a sample alike. ggml has no error feedback to compare them with."""
    columns, rows, attempts = 32, 2 * LANES, 6
    sample = (
        noise(columns, rows),
        np.tril(noise(columns, columns), -1) / columns,
        np.abs(noise(columns)),
        noise(attempts, rows) ** 2 / 4 + 1 / 128,
        noise(rows, attempts).T.copy() / 8,
    )
    found, expected = (_round_on(each, codebook, *sample) for each in (path, other))
    return all(map(np.array_equal, found, expected))


@cache
def _lattice(target: GGMLQuantizationType) -> tuple[object, ...]:
    """The search tables of a type that has a grid, as one more argument for its kernel."""
    codec = getattr(quants, target.name, None)
    if _kernels is None or codec is None or not codec.grid_map:
        return ()
    codec.init_grid()
    levels = np.searchsorted(codec.grid_map, codec.grid).astype(np.uint8)
    return (_kernels.lattice(target, levels.tobytes()),)

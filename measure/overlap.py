"""Tell whether two runs of tokens come from the same text, whatever its name and its cuts.

A text's sketch is the smallest hashes of its windows of tokens (a bottom-k sketch). Two texts that
share a window agree on its hash, so their sketches estimate how much they share. A sketch is small
enough for a GGUF's header, and the text cannot be read from it.

It has up to 1,024 hashes of 32 tokens each, in `glmtool.imatrix.text_sketch_v1` or
`glmtool.gptq.text_sketch_v1`. `verify` refuses a text of which a quarter or more was calibrated on.
"""

from collections.abc import Iterable

import numpy as np
from gguf import GGUFValueType
from numpy.lib.stride_tricks import sliding_window_view

from ..storage.gguf.header import Metadata, Typed
from ..storage.gguf.reader import Header, read_header
from .imatrix import Imatrix

# These four are the stored format. A change to any of them needs another suffix.
_SUFFIX = ".text_sketch_v1"
_WINDOW, _MOST_HASHES = 32, 1024
_LARGEST_HASH = 2**32 // 16  # so that a short text's sketch is short too
_MULTIPLIERS = np.array([pow(0x9E3779B97F4A7C15, n + 1, 2**64) for n in range(_WINDOW)], np.uint64)

_SHARE = 0.25  # of the shorter text; less may be only a template's fixed words
_LEAST_SHARED = 3

Sketch = np.ndarray
"""Distinct hashes, in rising order."""


def overlaps(chunks: np.ndarray, others: np.ndarray) -> bool:
    """True if a quarter or more of either text is in the other."""
    return _are_alike(_hashes(chunks), _hashes(others))


def was_calibrated_on(header: Header, chunks: np.ndarray) -> bool:
    """True if a GGUF or an imatrix records a calibration text that these chunks overlap.

    A file that another program made records none.
    """
    ours = _hashes(chunks)
    for key in (key for key in header.metadata if key.endswith(_SUFFIX)):
        theirs = _stored(header, key)
        # A full sketch says nothing of the hashes above its last.
        limit = theirs[-1] if len(theirs) >= _MOST_HASHES else _LARGEST_HASH
        if _are_alike(ours[ours <= limit], theirs):
            return True
    return False


def sketch_keys(step: str, chunks: np.ndarray | None, earlier: Iterable[Header] = ()) -> Metadata:
    """Return the key that records the text of a step, such as "gptq", for `was_calibrated_on`.

    It also covers whatever the `earlier` headers record for that step.
    """
    key = f"glmtool.{step}{_SUFFIX}"
    parts = [_stored(header, key) for header in earlier]
    parts += [] if chunks is None else [_hashes(chunks)]
    sketch = np.unique(np.concatenate(parts))[:_MOST_HASHES].tolist() if parts else []
    return {key: Typed(GGUFValueType.UINT32, sketch)} if sketch else {}


def imatrix_sketch_keys(chunks: np.ndarray | None, imatrices: Iterable[Imatrix]) -> Metadata:
    """Return the key that records these chunks, and the texts that the imatrices record."""
    in_gguf = (each for each in imatrices if each.chunk_size is not None)
    return sketch_keys("imatrix", chunks, (read_header(each.file) for each in in_gguf))


def _hashes(chunks: np.ndarray) -> Sketch:
    if chunks.shape[1] < _WINDOW:
        return np.empty(0, np.uint32)
    windows = sliding_window_view(chunks.astype(np.uint64) + np.uint64(1), _WINDOW, axis=1)
    hashes = (windows @ _MULTIPLIERS) >> np.uint64(32)
    return np.unique(hashes[hashes <= _LARGEST_HASH]).astype(np.uint32)


def _stored(header: Header, key: str) -> Sketch:
    hashes = (each for each in header.get_list(key, int) if 0 <= each <= _LARGEST_HASH)
    return np.unique(np.fromiter(hashes, np.uint32))


def _are_alike(one: Sketch, other: Sketch) -> bool:
    shared = len(np.intersect1d(one, other, assume_unique=True))
    return shared >= max(_LEAST_SHARED, _SHARE * min(len(one), len(other)))

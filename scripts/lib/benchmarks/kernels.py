"""Each kernel beside ggml's quantiser, on one core, with real weights and a real imatrix."""

import argparse
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np
from gguf import GGMLQuantizationType, GGUFReader

from glmtool.convert import convert
from glmtool.measure.imatrix import read_imatrix
from glmtool.native.rows import from_float32, to_float32
from glmtool.quant.kernels import encode, path_for
from glmtool.release import imatrix

from .measure import Target

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_KINDS = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
_ROWS = 96
_TYPES = (
    *("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"),
    *("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS"),
)
_NEED_IMATRIX = {"IQ1_S", "IQ2_XXS", "IQ2_XS"}
_F32 = GGMLQuantizationType.F32


class _Sample(NamedTuple):
    """Some rows of one matrix, and the importance of their columns."""

    rows: np.ndarray
    importance: np.ndarray | None


def kernels(options: argparse.Namespace, scratch: Path) -> list[Target]:
    calibrated = _samples(scratch)
    plain = [sample._replace(importance=None) for sample in calibrated]
    print(f"{'ns a weight':<28} {'ggml':>8} {path_for(_F32, GGMLQuantizationType.Q4_K):>8}")
    targets = []
    for name in _TYPES:
        cases = {f"{name} with an imatrix": calibrated}
        if name not in _NEED_IMATRIX:
            cases[f"{name} without"] = plain
        for what, samples in cases.items():
            theirs, ours = _race(what, GGMLQuantizationType[name], samples, options.runs)
            print(f"{what:<28} {theirs:8.2f} {ours:8.2f}", flush=True)
            least = 3 if name.startswith("IQ1") else 4
            targets.append(Target(f"{what}: against ggml", theirs / ours, "x", at_least=least))
    return targets


def _samples(scratch: Path) -> list[_Sample]:
    """One matrix of each kind, each from another layer."""
    whole, eight = (file.path for file in convert(_MODEL, scratch, outtype="bf16,q8_0").files)
    (text := scratch / "calibration.txt").write_text(" ".join(topics["specialnames"].split()))
    matrix = read_imatrix(imatrix(eight, scratch / "imatrix.gguf", text=text, chunks=2).path)
    tensors = {tensor.name: tensor.data for tensor in GGUFReader(whole).tensors}
    samples = []
    for number, kind in enumerate(_KINDS):
        name = f"blk.{4 * number + 2}.{kind}.weight"
        rows = to_float32(tensors[name].view(np.uint16), GGMLQuantizationType.BF16)
        width = rows.shape[1]
        joined = int(np.lcm(width, 256)) // width  # most rows of this model are 576 wide
        importance = np.tile(matrix.tensors[name].of_matrix(0, width), joined)
        samples.append(_Sample(rows.reshape(-1, joined * width)[:_ROWS], np.float32(importance)))
    return samples


def _race(
    what: str, target: GGMLQuantizationType, samples: list[_Sample], runs: int
) -> tuple[float, float]:
    """ggml's nanoseconds for a weight, and ours. Exits if the bytes differ."""
    encoders = (
        lambda rows, importance: from_float32(rows, target, importance),
        lambda rows, importance: encode(rows, _F32, target, importance),
    )
    for encoder in encoders:  # each builds its tables on first use
        encoder(samples[0].rows[:1], samples[0].importance)
    times = np.empty((runs, len(samples), len(encoders)))
    for run, number in np.ndindex(runs, len(samples)):
        outputs = set()
        for side, encoder in enumerate(encoders):
            start = time.thread_time_ns()
            encoded = encoder(*samples[number])
            times[run, number, side] = time.thread_time_ns() - start
            outputs.add(encoded.tobytes())
        if len(outputs) > 1:
            sys.exit(f"{what}: the bytes differ from ggml's.")
    theirs, ours = np.median(times, axis=0).sum(axis=0) / sum(each.rows.size for each in samples)
    return theirs, ours

"""What each type costs a CPU in decoding, beside the table that the search has."""

import argparse
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType, GGUFWriter

from glmtool.convert.optimize.search.roles import SEARCHED_TYPES
from glmtool.convert.optimize.search.speed import DECODING_COST
from glmtool.quant.kernels import encode

from .bare import BareLoop
from .measure import Target

_LAYERS, _WIDTH, _INNER, _VOCABULARY = 4, 2048, 6144, 256  # far more than a processor's cache
_MATRICES = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (_WIDTH, _WIDTH))
_MATRICES |= {
    "ffn_gate": (_INNER, _WIDTH),
    "ffn_up": (_INNER, _WIDTH),
    "ffn_down": (_WIDTH, _INNER),
}
_ROUNDS, _TOKENS = 3, 2


def type_speeds(options: argparse.Namespace, scratch: Path) -> list[Target]:
    kinds = (*SEARCHED_TYPES, GGMLQuantizationType.Q4_0)
    paths = [_write(scratch / f"{kind.name}.gguf", kind) for kind in kinds]
    times = token_seconds(paths, _ROUNDS * options.runs, _TOKENS)
    seconds = {kind.name: each for kind, each in zip(kinds, times, strict=True)}
    costs = {name: round(each / seconds["Q4_K"], 2) for name, each in seconds.items()}
    print(f"Q4_K takes {1000 * seconds['Q4_K']:.1f} ms a token. Over that: {costs}")
    error = np.median([abs(cost / DECODING_COST[name] - 1) for name, cost in costs.items()])
    return [Target("type speeds: the table's median error", 100 * error, "%", at_most=20)]


def token_seconds(paths: Sequence[Path], rounds: int, tokens: int) -> list[float]:
    """A token's median time in unmodified llama.cpp on one core. The models take turns."""

    def timed(loop: BareLoop) -> float:
        started = time.process_time()
        loop.run(tokens)
        return (time.process_time() - started) / tokens

    with ExitStack() as stack:
        loops = [stack.enter_context(closing(BareLoop(path, 1, 256))) for path in paths]
        _, *times = [list(map(timed, loops)) for _ in range(rounds + 1)]
    return np.median(times, axis=0).tolist()


def _write(path: Path, kind: GGMLQuantizationType) -> Path:
    noise = np.random.default_rng(0).normal(0, 0.01, (64, _WIDTH)).astype(np.float32)
    rows = encode(noise, GGMLQuantizationType.F32, kind, np.ones(_WIDTH, np.float32))
    writer, norm = GGUFWriter(path, "llama"), np.ones(_WIDTH, np.float32)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(_VOCABULARY)
    writer.add_context_length(256)
    writer.add_block_count(_LAYERS)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_INNER)
    writer.add_head_count(16)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tensor("token_embd.weight", np.resize(noise, (_VOCABULARY, _WIDTH)))
    writer.add_tensor("output_norm.weight", norm)
    for layer in range(_LAYERS):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", norm)
        for name, (height, width) in _MATRICES.items():
            data = np.resize(rows, (height, rows.size * width // noise.size))
            writer.add_tensor(f"blk.{layer}.{name}.weight", data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

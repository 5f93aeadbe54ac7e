"""A model of glm-4-9b's shape in chat, beside a bare decode loop. scripts/gpu-check runs it too."""

import argparse
import statistics
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from glmtool.chat import Chat, Sampling
from glmtool.convert import convert
from glmtool.native.devices import gpus
from glmtool.system.resources import decode_threads
from tests.support import synthetic, tiny_vocab
from tests.support.files import bfloat16, write_json, write_shards

from .bare import BareLoop
from .measure import Target

_CONTEXT = 2048
_ROUNDS = 3  # for each run


def decode(options: argparse.Namespace, scratch: Path) -> list[Target]:
    path = convert(_checkpoint(scratch, options.layers), scratch, outtype="q4_k_m").files[0].path
    devices = ", ".join(gpu.description for gpu in gpus())
    count, messages = 256 if devices else 16, [{"role": "user", "content": "Hello"}]
    ours, bare = [], []
    with (
        Chat(path, context=_CONTEXT, lookup=False) as chat,
        closing(BareLoop(path, decode_threads(), _CONTEXT)) as loop,
    ):
        for seed in range(options.runs * _ROUNDS + 1):
            reply = chat.reply(messages, sampling=Sampling(seed=seed), max_tokens=count)
            ours.append(reply.usage.tokens_per_second)
            bare.append(1 / loop.run(count).whole)
    del ours[0], bare[0]  # they warm up
    print(
        f"{options.layers} layers in Q4_K_M on {devices or 'the CPU'}: "
        f"{statistics.median(ours):.1f} tokens/s, a bare loop {statistics.median(bare):.1f}"
    )
    ratio = statistics.median(mine / peer for mine, peer in zip(ours, bare, strict=True))
    return [Target("decode: chat against a bare loop", ratio, "x", at_least=0.97)]


def _checkpoint(folder: Path, layers: int) -> Path:
    """With our own vocabulary, padded, since a GPU machine may not have the publishers' files."""
    config = synthetic.glm_4_9b_config(layers) | {"max_position_embeddings": _CONTEXT}
    write_json(folder / "config.json", config)
    shapes = synthetic.shapes(config)
    pool = bfloat16(np.random.default_rng(0).normal(0, 0.02, 1_000_003))

    def tensor(name: str) -> np.ndarray:
        return np.resize(bfloat16(1) if "norm" in name else pool, shapes[name])

    write_shards(folder, {n: f"{i // 20}.safetensors" for i, n in enumerate(shapes)}, tensor)
    return tiny_vocab.write(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (target,) = decode(argparse.Namespace(layers=40, runs=3), Path(scratch))
    print(target)
    sys.exit(not target.met)

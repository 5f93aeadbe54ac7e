"""Experts in main memory beside a GPU: each -ub, two requests, and the GPU's cache of experts.

scripts/gpu-check runs this. It has no targets, since its figures are to decide the defaults.
"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import numpy as np

from glmtool.convert import convert
from tests.support import synthetic

from . import oversized
from .measure import GLMTOOL, running

_SIZES = (512, 2048, 4096)


def offload(path: Path, prompt_tokens: int = 8192, reply_tokens: int = 128) -> None:
    quarter = f"--moe-cache-mib {path.stat().st_size >> 22}"
    caches = (quarter, f"{quarter} --moe-cache-cpu-share 0.5")
    for flags in (*(f"-ub {size}" for size in _SIZES), *(f"-ub 4096 {each}" for each in caches)):
        usual = ["-m", path, "-c", str(2 * prompt_tokens), "--cpu-moe", "--no-lookup"]
        with running([GLMTOOL, "serve", *usual, *flags.split()]) as (url, _):
            _timings(url, 64, reply_tokens // 4)  # it warms up
            alone = _timings(url, prompt_tokens, reply_tokens)
            with ThreadPoolExecutor(1) as pool:
                reply = pool.submit(_timings, url, 8, 4 * reply_tokens)
                time.sleep(0.5)
                beside = _timings(url, prompt_tokens, 1)
        print(
            f"{flags}: a prompt at {alone['prompt_per_second']:.0f} tokens/s, and a reply at "
            f"{alone['predicted_per_second']:.1f}. Together, {beside['prompt_per_second']:.0f} and "
            f"{reply.result()['predicted_per_second']:.1f}.",
            flush=True,
        )


def _timings(url: str, prompt_tokens: int, reply_tokens: int) -> dict[str, float]:
    prompt = np.random.default_rng().integers(0, 256, prompt_tokens).tolist()
    only_bytes = dict.fromkeys(range(256), 100)  # so that no stop token is sampled
    body = {"prompt": prompt, "max_tokens": reply_tokens, "logit_bias": only_bytes}
    response = httpx2.post(f"{url}/v1/completions", json=body, timeout=600)
    return response.raise_for_status().json()["timings"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tokens = convert(synthetic.checkpoint(folder / "tiny"), folder).files[0].path
        offload(oversized.flash_shaped(folder / "flash.gguf", tokens, layers=12))

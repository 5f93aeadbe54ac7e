"""Embeddings beside llama-server's, as an editor indexes a project and then searches it."""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx2

from glmtool.system.resources import decode_threads
from tests.support.embedding import minilm

from .measure import GLMTOOL, Target, peer_program, running

_ROUNDS = 3
# For each case: its requests, the texts in one, the characters in a text, and the clients.
_CASES = {
    "chunks in batches": (2, 16, 500, 1),
    "sentences in batches": (2, 64, 80, 1),
    "one query at a time": (60, 1, 60, 1),
    "four clients": (48, 1, 200, 4),
}


def embeddings(options: argparse.Namespace, scratch: Path) -> list[Target]:
    model, _ = minilm(scratch, options.llama_cpp / "convert_hf_to_gguf.py")
    text = " ".join((options.llama_cpp / "tools/server/README.md").read_text().split())
    same = ["-m", model, "--embeddings", "-t", str(decode_threads())]
    commands = {
        "glmtool serve": [GLMTOOL, "serve", *same],
        "llama-server": [peer_program(options.llama_cpp, "llama-server"), *same],
    }
    targets = []
    with ExitStack() as stack:
        urls = {name: stack.enter_context(running(each))[0] for name, each in commands.items()}
        for case, (requests, count, size, clients) in _CASES.items():
            texts = [text[n * size : (n + 1) * size] for n in range(requests * count)]
            bodies = [{"input": texts[n * count : (n + 1) * count]} for n in range(requests)]
            _, *rounds = (  # the first warms up
                [_tokens_per_second(url, bodies, clients) for url in urls.values()]
                for _ in range(options.runs * _ROUNDS + 1)
            )
            for name, rates in zip(urls, zip(*rounds, strict=True), strict=True):
                spread = f"({min(rates):,.0f} to {max(rates):,.0f})"
                print(f"{name:<14} {case:<21} {statistics.median(rates):7,.0f} tokens/s {spread}")
            ratio = statistics.median(ours / peer for ours, peer in rounds)
            targets.append(Target(f"embeddings: {case}", ratio, "x", at_least=0.9))
    return targets


def _tokens_per_second(url: str, bodies: list[dict], clients: int) -> float:
    def tokens(body: dict) -> int:
        answer = client.post(f"{url}/v1/embeddings", json=body).raise_for_status()
        return answer.json()["usage"]["prompt_tokens"]

    with httpx2.Client(timeout=600) as client, ThreadPoolExecutor(clients) as pool:
        start = time.perf_counter()
        return sum(pool.map(tokens, bodies)) / (time.perf_counter() - start)

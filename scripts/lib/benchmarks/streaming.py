"""Experts on the disk, beside llama-server on the same file with the same free memory."""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
import psutil

from glmtool.chat import Hardware
from glmtool.release import verify
from glmtool.system.resources import decode_threads
from tests.support import real

from . import oversized
from .measure import GLMTOOL, Target, peer_program, running

_REQUESTS = (
    "Tell me a long story.",
    "Write a Python class that parses and evaluates arithmetic expressions, and explain it.",
    "Explain in detail how vaccines train the immune system.",
    "Plan a week of dinners for a family of four, with a shopping list.",
)
_WARM_UP_TOKENS, _REPLY_TOKENS, _PROMPT_TOKENS = 8, 20, 4096
_BOTH = ("glmtool", "llama-server")
_ROUNDS = 8  # for each run, because a shared machine's speed drifts


class _Run(NamedTuple):
    """One reply. The first two are up to its first token, and the others for each later one."""

    first_seconds: float
    first_gb: float
    token_seconds: float
    token_gb: float


class _Server:
    def __init__(self, url: str, pid: int) -> None:
        self.url, self._process = url, psutil.Process(pid)

    @property
    def gb_read(self) -> float:
        return self._process.io_counters().read_bytes / 1e9

    def run(self, route: str, **body: Any) -> _Run:
        def mark() -> tuple[float, float]:
            return time.perf_counter(), self.gb_read

        start, marks, body = mark(), [], {"stream": True, "temperature": 0.8, **body}
        with httpx2.stream("POST", f"{self.url}/v1/{route}", json=body, timeout=3600) as response:
            for line in response.raise_for_status().iter_lines():
                if line.startswith("data: {") and _has_text(json.loads(line[6:])):
                    marks.append(mark())
        marks = marks or [mark()]
        later = max(body["max_tokens"] - 1, 1)
        first = (at - before for at, before in zip(marks[0], start, strict=True))
        each = ((end - at) / later for end, at in zip(mark(), marks[0], strict=True))
        return _Run(*first, *each)

    def reply(self, request: str, tokens: int) -> _Run:
        messages = [{"role": "user", "content": request}]
        return self.run("chat/completions", messages=messages, max_tokens=tokens)

    def decoding(self, name: str, runs: int) -> float:
        """Return the tokens a second, over replies that each begin a new subject."""
        self.reply(_REQUESTS[0], _WARM_UP_TOKENS)
        replies = [self.reply(request, _REPLY_TOKENS) for request in _REQUESTS[1 : 1 + runs]]
        rates = [1 / run.token_seconds for run in replies]
        rate, read = statistics.harmonic_mean(rates), statistics.mean(r.token_gb for r in replies)
        spread = f"({min(rates):.2f} to {max(rates):.2f})"
        print(f"{name:<26} {rate:.2f} tokens/s {spread}, {read:.3f} GB a token", flush=True)
        return rate


def _has_text(chunk: Any) -> bool:
    return any(c.get("text") or c.get("delta", {}).get("content") for c in chunk["choices"])


@contextmanager
def _cold(options: argparse.Namespace, name: str, path: Path) -> Iterator[tuple[_Server, float]]:
    """Start a server on a file that is not in memory. Yields the time to its first token too."""
    program, *flags = name.split()
    # llama-server would otherwise copy the experts into memory that it does not have.
    peer = [peer_program(options.llama_cpp, "llama-server"), "--no-repack", "--no-warmup"]
    command = [GLMTOOL, "serve", *flags] if program == "glmtool" else peer
    same = ["-m", path, "-c", "4352", "--parallel", "1", "-t", str(decode_threads())]
    oversized.forget(path)
    start = time.perf_counter()
    with running([*command, *same]) as (url, process):
        server, ready = _Server(url, process.pid), time.perf_counter() - start
        read = server.gb_read
        first = server.reply(_REQUESTS[0], 1)
        seconds, read = ready + first.first_seconds, read + first.first_gb
        print(f"{name:<26} first token after {seconds:.1f} s and {read:.1f} GB", flush=True)
        yield server, seconds


def even(options: argparse.Namespace, scratch: Path) -> list[Target]:
    path = oversized.evenly_routed(options, scratch, layers=46)
    rates, starts = [], {name: [] for name in _BOTH}
    with oversized.free_memory(path.stat().st_size // 2):
        for run, name in product(range(options.runs), _BOTH):
            with _cold(options, name, path) as (server, seconds):
                starts[name].append(seconds)
                rates += [] if run else [server.decoding(name, options.runs)]
    ours, peer = map(statistics.median, starts.values())
    return [
        Target("disk: decoding with even routing", rates[0] / rates[1], "x", at_least=1.5),
        Target("disk: a cold start, times sooner", peer / ours, "x", at_least=2),
    ]


def prompt(options: argparse.Namespace, scratch: Path) -> list[Target]:
    path, found = oversized.evenly_routed(options, scratch), []
    text = (options.llama_cpp / "src" / "llama-context.cpp").read_text()[:40_000]
    with oversized.free_memory(path.stat().st_size // 2):
        for name in _BOTH:
            with _cold(options, name, path) as (server, _):
                server.reply(_REQUESTS[1], _REPLY_TOKENS)  # it fills the memory
                ids = httpx2.post(f"{server.url}/tokenize", json={"content": text}).json()["tokens"]
                found.append(
                    run := server.run("completions", prompt=ids[:_PROMPT_TOKENS], max_tokens=1)
                )
            speed = _PROMPT_TOKENS / run.first_seconds
            print(f"{name:<26} a prompt at {speed:.1f} tokens/s, {run.first_gb:.1f} GB", flush=True)
    ours, peer = found
    speed, read = peer.first_seconds / ours.first_seconds, ours.first_gb / peer.first_gb
    return [
        Target("disk: a prompt of 4,096 tokens", speed, "x", at_least=1),
        Target("disk: the bytes read for that prompt", read, "x", at_most=0.25),
    ]


def routed(options: argparse.Namespace, scratch: Path) -> list[Target]:
    path, rates = oversized.really_routed(options, scratch), []
    with oversized.free_memory(path.stat().st_size // 2):
        for name in ("glmtool", "glmtool --prefer-cached-experts", "llama-server"):
            with _cold(options, name, path) as (server, _):
                rates.append(server.decoding(name, options.runs))
    exact, preferring, peer = rates
    return [
        Target("disk: decoding with granite's routing", exact / peer, "x", at_least=1.8),
        Target("disk: the same, preferring cached experts", preferring / peer, "x", at_least=2.5),
    ]


def in_memory(options: argparse.Namespace, scratch: Path) -> list[Target]:
    """granite, which fits, beside another revision of ours and llama-server."""
    (other := scratch / "glmtool").mkdir()
    archive = subprocess.check_output(["git", "-C", real.ROOT, "archive", options.revision])
    subprocess.run(["tar", "-xC", other], input=archive, check=True)
    commands = {
        "glmtool": [GLMTOOL, "serve"],
        options.revision: ["env", f"PYTHONPATH={scratch}", GLMTOOL, "serve"],
        "llama-server": [peer_program(options.llama_cpp, "llama-server")],
    }
    same = ["-m", oversized.granite(options, scratch), "-c", "4096", "-t", str(decode_threads())]
    rates: dict[str, list[float]] = {name: [] for name in commands}
    with ExitStack() as stack:
        started = (stack.enter_context(running([*each, *same])) for each in commands.values())
        servers = [_Server(url, process.pid) for url, process in started]
        for _ in range(options.runs * _ROUNDS):
            for name, server in zip(commands, servers, strict=True):
                rates[name].append(1 / server.reply(_REQUESTS[1], _REPLY_TOKENS).token_seconds)
    for name, found in rates.items():
        print(f"{name:<26} {statistics.median(found):.1f} tokens/s")
    pairs = zip(rates["glmtool"], rates[options.revision], strict=True)
    ratio = statistics.median(ours / before for ours, before in pairs)
    return [Target(f"a model that fits, against {options.revision}", ratio, "x", at_least=0.98)]


def preference(options: argparse.Namespace, scratch: Path) -> list[Target]:
    """What the preference costs granite, with half of its experts in memory."""
    path = oversized.granite(options, scratch, "bf16")
    passage = {
        "text": real.FOLDER.parent / "text" / "wikitext-2-test.txt",
        "chunks": options.chunks,
    }
    found = verify(path, baseline=path, hardware=Hardware(prefer_cached_experts=True), **passage)
    print(found.quality)
    divergence = 1000 * found.quality.kl_divergence
    return [Target("disk: the preference's KL divergence, times 1,000", divergence, "", at_most=30)]

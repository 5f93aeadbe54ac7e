"""What `glmtool fit` says of a model, beside what happens when it is loaded."""

import argparse
import json
import statistics
import subprocess
from pathlib import Path
from typing import Any

from glmtool.chat import Chat, Sampling
from glmtool.convert import convert
from glmtool.report import Quiet

from . import oversized
from .measure import GLMTOOL, Target

_DENSE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_BESIDE_THE_WEIGHTS = 1_300_000_000  # too little for the whole trained context of either model
_TOKENS, _MOST_ERROR = 32, 30
_TOPICS = ("the sea", "Paris", "bread", "a volcano", "chess", "winter", "trains", "bees")


class _Complaints(Quiet):
    """Counts the loader's warnings, such as that a context does not fit."""

    count = 0

    def warning(self, message: str) -> None:
        self.count += 1


def fit(options: argparse.Namespace, scratch: Path) -> list[Target]:
    small = {
        "SmolLM2-1.7B": _dense(options, scratch),
        "granite": oversized.granite(options, scratch),
    }
    cases = [(name, p, p.stat().st_size + _BESIDE_THE_WEIGHTS) for name, p in small.items()]
    large = oversized.evenly_routed(options, scratch)
    targets = []
    for name, path, memory in [*cases, ("twice the memory", large, large.stat().st_size // 2)]:
        oversized.forget(path)
        with oversized.free_memory(memory):
            targets += _judged(name, path, options.runs)
    return targets


def _dense(options: argparse.Namespace, scratch: Path) -> Path:
    if not (path := (options.keep or scratch) / "SmolLM2-1.7B-q4_k_m.gguf").exists():
        convert(_DENSE, path, outtype="q4_k_m")
    return path


def _judged(name: str, path: Path, runs: int) -> list[Target]:
    row = _row(path)
    expected, largest = row["tokens_per_second"], row["largest_context"]
    beyond = _row(path, "-c", str(largest * 5 // 4))
    spills = not beyond["fits"] or (beyond["on_disk"] and not row["on_disk"])
    with Chat(path, lookup=False, reporter=Quiet()) as chat:
        # The first reply fills the cache of experts.
        measured = statistics.median([_speed(chat, seed) for seed in range(runs + 1)][1:])
    with Chat(path, context=largest, lookup=False, reporter=(complaints := _Complaints())) as chat:
        chat.reply([{"role": "user", "content": "Hello"}], max_tokens=2)
        loads = chat.context_size >= largest and not complaints.count
    print(f"{name}: expected {expected:.2f} tokens/s, measured {measured:.2f}; -c {largest}")
    error = 100 * abs(expected / measured - 1)
    return [
        Target(f"fit, {name}: error of the speed", error, "%", at_most=_MOST_ERROR),
        Target(f"fit, {name}: largest context loads", loads, "", at_least=1),
        Target(f"fit, {name}: a quarter more does not fit", bool(spills), "", at_least=1),
    ]


def _row(path: Path, *flags: str) -> dict[str, Any]:
    done = subprocess.run([GLMTOOL, "fit", path, "--json", *flags], check=True, capture_output=True)
    return json.loads(done.stdout)["models"][0]


def _speed(chat: Chat, seed: int) -> float:
    messages = [{"role": "user", "content": f"Write a page on {_TOPICS[seed % len(_TOPICS)]}."}]
    reply = chat.reply(messages, sampling=Sampling(seed=seed), max_tokens=_TOKENS)
    return reply.usage.tokens_per_second

"""What `glmtool fit` says of a model, beside what happens when it is loaded."""

import argparse
import json
import statistics
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Any

from glmtool.chat import Chat, Sampling
from glmtool.convert import convert
from glmtool.report import Quiet

from . import oversized
from .measure import GLMTOOL, Target

_DENSE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_BESIDE_THE_WEIGHTS = 1_300_000_000  # too little for the whole trained context of either model
_TOKENS, _MOST_ERROR = 20, 30
_ANY_TOKEN = Sampling(temperature=100, top_k=0, top_p=1, min_p=0)  # so that all experts are used
_TOPICS = ("the sea", "Paris", "bread", "a volcano", "chess", "winter", "trains", "bees")


def fit(options: argparse.Namespace, scratch: Path) -> list[Target]:
    small = {"SmolLM2": _dense(options, scratch), "granite": oversized.granite(options, scratch)}
    targets = []
    for name, path in small.items():
        with oversized.free_memory(path.stat().st_size + _BESIDE_THE_WEIGHTS):
            targets += _judged(name, path, Sampling(), options.runs)
    even = oversized.evenly_routed(options, scratch)
    routed = oversized.really_routed(options, scratch)
    with oversized.free_memory(even.stat().st_size // 2):
        targets += _judged("twice the memory", even, _ANY_TOKEN, options.runs)
        # `fit` cannot know how a trained model routes, so this has no target.
        _error("the same with granite's routing", routed, _row(routed), Sampling(), options.runs)
    return targets


def _dense(options: argparse.Namespace, scratch: Path) -> Path:
    if not (path := (options.keep or scratch) / "SmolLM2-1.7B-q4_k_m.gguf").exists():
        convert(_DENSE, path, outtype="q4_k_m")
    return path


def _judged(name: str, path: Path, sampling: Sampling, runs: int) -> list[Target]:
    oversized.forget(path)
    row = _row(path)
    largest = row["largest_context"]
    # This comes first, since memory that was just freed is slow to count as free.
    command = [GLMTOOL, "chat", path, "-c", str(largest), "-p", "Hello", "-n", "2", "--no-history"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    loads = not done.returncode and "The largest that fits" not in done.stderr
    beyond = _row(path, "-c", str(largest * 5 // 4))
    spills = not beyond["fits"] or (beyond["on_disk"] and not row["on_disk"])
    error = _error(name, path, row, sampling, runs)
    return [
        Target(f"fit, {name}: error of the speed", error, "%", at_most=_MOST_ERROR),
        Target(f"fit, {name}: largest context loads", loads, "", at_least=1),
        Target(f"fit, {name}: a quarter more does not fit", bool(spills), "", at_least=1),
    ]


def _row(path: Path, *flags: str) -> dict[str, Any]:
    done = subprocess.run([GLMTOOL, "fit", path, "--json", *flags], check=True, capture_output=True)
    return json.loads(done.stdout)["models"][0]


def _error(name: str, path: Path, row: dict[str, Any], sampling: Sampling, runs: int) -> float:
    """Return how far the row's speed is from the measured one, in percent."""
    speeds = []
    with Chat(path, lookup=False, reporter=Quiet()) as chat:
        for seed in range(runs + 1):
            question = {"role": "user", "content": f"Write on {_TOPICS[seed % len(_TOPICS)]}."}
            reply = chat.reply(
                [question], sampling=replace(sampling, seed=seed), max_tokens=_TOKENS
            )
            speeds.append(reply.usage.tokens_per_second)
    # The first reply fills the cache of experts.
    expected, measured = row["tokens_per_second"], statistics.harmonic_mean(speeds[1:])
    print(f"{name}: {expected:.2f} tokens/s, measured {measured:.2f}. -c {row['largest_context']}")
    return 100 * abs(expected / measured - 1)

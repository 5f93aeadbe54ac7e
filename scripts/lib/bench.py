"""Speed and memory, each beside a peer in the same run. scripts/bench starts this."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tests.support import real, sparse, synthetic

GLMTOOL = Path(sys.executable).with_name("glmtool")
Command = Sequence[str | Path]

# A child's peak memory starts at its parent's, so a small process stands between it and this one.
_MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Measured(NamedTuple):
    seconds: float
    peak_gb: float


class Target(NamedTuple):
    what: str
    value: float
    unit: str
    at_least: float = 0
    at_most: float = float("inf")

    @property
    def met(self) -> bool:
        return self.at_least <= self.value <= self.at_most

    def __str__(self) -> str:
        bound = f"at least {self.at_least:g}" if self.at_least else f"at most {self.at_most:g}"
        verdict = "met" if self.met else "MISSED"
        return f"{self.what:<52} {self.value:6.2f} {self.unit:<3} {bound:<13} {verdict}"


def measure(command: Command) -> Measured:
    run = subprocess.run([sys.executable, "-c", _MEASURE, *command], capture_output=True, text=True)
    if run.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{run.stderr[-2000:]}")
    seconds, peak = map(float, run.stdout.split())
    return Measured(seconds, peak / 1e9)


def race(commands: Mapping[str, Command], output: Path, runs: int) -> dict[str, Measured]:
    """The median time and the highest peak. Taking turns spreads the machine's drift evenly."""
    results: dict[str, list[Measured]] = {name: [] for name in commands}
    for _ in range(runs):
        for name, command in commands.items():
            output.mkdir()
            os.sync()
            results[name].append(measure(command))
            shutil.rmtree(output)
    summary = {}
    for name, all_runs in results.items():
        times = [run.seconds for run in all_runs]
        summary[name] = Measured(statistics.median(times), max(run.peak_gb for run in all_runs))
        spread = f"({min(times):.2f} to {max(times):.2f})"
        print(
            f"{name:<36} {summary[name].seconds:6.2f} s {spread:<18} {summary[name].peak_gb:.2f} GB"
        )
    return summary


def startup(options: argparse.Namespace, scratch: Path) -> list[Target]:
    commands = {"python -c pass": [sys.executable, "-c", "pass"], "--help": [GLMTOOL, "--help"]}
    results = race(commands, scratch / "out", runs=9)
    return [Target("glmtool --help", results["--help"].seconds, "s", at_most=0.3)]


def q8_0(options: argparse.Namespace, scratch: Path) -> list[Target]:
    # The peer cannot read the original layout, so these weights have transformers' names.
    folder = synthetic.glm_4_9b(scratch / "glm-4-9b-hf", options.layers, original_layout=False)
    arguments = [folder, "--outtype", "q8_0", "--outfile", scratch / "out" / "model.gguf"]
    commands = {
        "glmtool q8_0": [GLMTOOL, "convert", *arguments],
        "peer q8_0": [sys.executable, options.llama_cpp / "convert_hf_to_gguf.py", *arguments],
    }
    ours, peer = race(commands, scratch / "out", options.runs).values()
    speed_up = peer.seconds / ours.seconds
    return [
        Target("q8_0: speed against convert_hf_to_gguf.py", speed_up, "x", at_least=3),
        Target("q8_0: peak memory", ours.peak_gb, "GB", at_most=1),
    ]


def bf16(options: argparse.Namespace, scratch: Path) -> list[Target]:
    # The original layout is the harder one, since its merges must be derived.
    folder = synthetic.glm_4_9b(scratch / "glm-4-9b", options.layers, original_layout=True)
    out = scratch / "out"
    commands = {
        "glmtool bf16": [GLMTOOL, "convert", folder, "-o", out],
        "cp": ["cp", "-r", folder, out],
    }
    ours, copy = race(commands, out, options.runs).values()
    return [
        Target("bf16: time against cp", ours.seconds / copy.seconds, "x", at_most=1.5),
        Target("bf16: peak memory", ours.peak_gb, "GB", at_most=1),
    ]


def plan(options: argparse.Namespace, scratch: Path) -> list[Target]:
    folders = [sparse.checkpoint(scratch / model, model) for model in ("GLM-4.5", "GLM-5.2")]
    commands = {f"{f.name} --dry-run": [GLMTOOL, "convert", f, "--dry-run"] for f in folders}
    targets = []
    for name, result in race(commands, scratch / "out", options.runs).items():
        targets.append(Target(name, result.seconds, "s", at_most=10))
        targets.append(Target(f"{name}: peak memory", result.peak_gb, "GB", at_most=1))
    return targets


def experts(options: argparse.Namespace, scratch: Path) -> list[Target]:
    # The weights are holes, which read as zeros. Memory does not depend on their values.
    one_layer = {"num_hidden_layers": 1, "first_k_dense_replace": 0, "num_nextn_predict_layers": 0}
    folder, out = sparse.checkpoint(scratch / "GLM-4.5", "GLM-4.5", **one_layer), scratch / "out"
    commands = {
        f"160 experts to {outtype}": [GLMTOOL, "convert", folder, "-o", out, "--outtype", outtype]
        for outtype in ("bf16", "q8_0")
    }
    peak = max(result.peak_gb for result in race(commands, out, runs=1).values())
    return [Target("a layer of GLM-4.5's experts: peak memory", peak, "GB", at_most=1)]


BENCHMARKS: dict[str, Callable[[argparse.Namespace, Path], list[Target]]] = {
    "startup": startup,
    "q8_0": q8_0,
    "bf16": bf16,
    "plan": plan,
    "experts": experts,
}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description="Exits 1 if a target is missed.")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--layers", type=int, default=8, help="of glm-4-9b's 40; default: 8")
    parser.add_argument("--runs", type=int, default=3, help="of each command; default: 3")
    parser.add_argument("--scratch", type=Path, help="a folder with 12 GB free")
    parser.add_argument("--llama-cpp", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = options.names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    if names != ["startup"] and not real.FOLDER.is_dir():
        parser.error(real.ABSENT)
    targets = []
    for name in names:
        with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
            targets += BENCHMARKS[name](options, Path(scratch))
    print("", *targets, sep="\n")
    sys.exit(0 if all(target.met for target in targets) else 1)


if __name__ == "__main__":
    main()

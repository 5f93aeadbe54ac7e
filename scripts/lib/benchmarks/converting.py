"""Start-up and conversion."""

import argparse
import sys
from pathlib import Path

from tests.support import sparse, synthetic

from .measure import GLMTOOL, Target, race, synced_copy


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
        Target("q8_0: speed against convert_hf_to_gguf.py", speed_up, "x", at_least=5),
        Target("q8_0: peak memory", ours.peak_gb, "GB", at_most=1),
    ]


def bf16(options: argparse.Namespace, scratch: Path) -> list[Target]:
    # The original layout is the harder one, since its merges must be derived.
    folder = synthetic.glm_4_9b(scratch / "glm-4-9b", options.layers, original_layout=True)
    out = scratch / "out"
    commands = {
        "glmtool bf16": [GLMTOOL, "convert", folder, "-o", out],
        "cp, then sync": synced_copy(folder, out),
    }
    ours, copy = race(commands, out, options.runs).values()
    return [
        Target("bf16: time against a synced cp", ours.seconds / copy.seconds, "x", at_most=1.3),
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

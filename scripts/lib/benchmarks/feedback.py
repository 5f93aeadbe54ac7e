"""--gptq beside llama-quantize's types, and its cost as a model gets deeper."""

import argparse
import re
import subprocess
from pathlib import Path

import transformers

from tests.support import padded, real, sparse, synthetic
from tests.support.files import write_json

from .contest import Contest, calibration_text
from .measure import GLMTOOL, Command, Target, race

_MOST = {"Q3_K_M": 0.65, "Q4_K_M": 0.8}
_MOST_SEARCHED = {"Q3_K_M": 0.4, "Q4_K_M": 0.6}
# Each has most of its weights in one of the covered types. `padded_model` judges the other three.
_OTHER_MIXES = ("Q2_K", "Q6_K", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "IQ4_XS")
_OTHER_MIXES += ("IQ3_S", "IQ3_XXS", "IQ2_M", "IQ2_XS", "IQ2_XXS")


def padded_model(options: argparse.Namespace, scratch: Path) -> list[Target]:
    contest, targets = Contest(None, options, scratch), []
    for stock in options.stock:
        targets += contest.targets(stock, _MOST.get(stock, 1), searched=False, gptq=True)
        targets += contest.targets(stock, _MOST_SEARCHED.get(stock, 1), searched=True, gptq=True)
    seconds = contest.cost(contest.ours(options.stock[0], searched=False, gptq=True)).seconds
    return [*targets, Target("one file with --gptq", seconds / 60, "min", at_most=10)]


def every_type(options: argparse.Namespace, scratch: Path) -> list[Target]:
    contest = Contest(None, options, scratch)
    found = (contest.targets(stock, 1, searched=False, gptq=True) for stock in _OTHER_MIXES)
    return [target for targets in found for target in targets]


def other_model(options: argparse.Namespace, scratch: Path) -> list[Target]:
    contest = Contest(options.model, options, scratch)
    found = (contest.targets(stock, 1, searched=True, gptq=True) for stock in options.stock)
    return [target for targets in found for target in targets]


def depth(options: argparse.Namespace, scratch: Path) -> list[Target]:
    out, commands = scratch / "out", {}
    for layers in (options.layers, 3 * options.layers, 5 * options.layers):
        folder = padded.checkpoint(scratch / str(layers), layers)
        commands[f"{layers} layers"] = _short_run(folder, out)
    few, more, most = race(commands, out, runs=1).values()
    slowing = (most.seconds - more.seconds) / (more.seconds - few.seconds)
    return [
        Target("--gptq: the time of later layers over earlier ones", slowing, "x", at_most=1.15),
        Target(
            "--gptq: peak memory at five times the layers",
            most.peak_gb / few.peak_gb,
            "x",
            at_most=1.1,
        ),
    ]


def glm_layers(options: argparse.Namespace, scratch: Path) -> list[Target]:
    """A dry run's estimate, against a run on two layers of GLM-4.7-Flash's shape."""
    folder, out = scratch / "flash", scratch / "out"
    config = transformers.Glm4MoeLiteConfig(num_hidden_layers=2).to_dict()  # the rest is Flash's
    config |= {"architectures": ["Glm4MoeLiteForCausalLM"], "first_k_dense_replace": 1}
    write_json(folder / "config.json", config | {"bos_token_id": None, "eos_token_id": 154820})
    real.copy(folder, "GLM-5/tokenizer.json")
    sizes = sparse.tensor_shapes(folder)
    synthetic.write_large(folder, sizes, dict.fromkeys(sizes, "model-00001-of-00001.safetensors"))
    command = _short_run(folder, out)
    said = subprocess.run([*command, "--dry-run"], capture_output=True, text=True).stderr
    minutes, gigabytes = map(
        float, re.search(r"GPTQ .*? (\d+) minutes? .* ([\d.]+) GB of mem", said).groups()
    )
    (run,) = race({f"estimated: {minutes:g} min, {gigabytes} GB": command}, out, runs=1).values()
    return [
        Target("--gptq: time over its estimate", run.seconds / 60 / minutes, "x", at_most=1.5),
        Target("--gptq: memory over its estimate", run.peak_gb / gigabytes, "x", at_most=1),
    ]


def _short_run(folder: Path, out: Path) -> Command:
    text = ["--calibrate", calibration_text(out.parent), "--calibration-chunks", "8"]
    command = [GLMTOOL, "convert", folder, "--outtype", "q4_k_m", "--gptq", *text]
    return [*command, "-o", out, "--work-dir", out]

"""One pass beside llama.cpp's converter and llama-quantize."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from glmtool.storage.gguf.reader import read_header
from glmtool.system.resources import usable_cores
from tests.support import importance, real, sparse, synthetic
from tests.support.files import write_json

from .measure import GLMTOOL, Command, Target, measure, peer_program, race

_LADDER = ("q4_k_m", "q5_k_m", "q6_k", "q8_0")
_SMALL_LADDER = ("iq2_xxs", "iq3_xxs", "q3_k_m")
# GLM-4.5, narrowed until llama-quantize takes minutes and not days. Experts are most of it.
_NARROW_MOE = {
    "hidden_size": 512,
    "intermediate_size": 1024,
    "moe_intermediate_size": 512,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "num_hidden_layers": 4,
    "first_k_dense_replace": 1,
    "num_nextn_predict_layers": 0,
}


def quantize(options: argparse.Namespace, scratch: Path) -> list[Target]:
    folder = synthetic.glm_4_9b(scratch / "glm-4-9b-hf", options.layers, original_layout=False)
    whole, to_bf16 = _by_the_converter(folder, options, scratch)
    rest = ["-o", scratch / "out", "--outtype", "q4_k_m"]
    commands = {
        "convert": [GLMTOOL, "convert", folder, *rest],
        "quantize": [GLMTOOL, "quantize", whole, *rest],
    }
    direct, second_step = race(commands, scratch / "out", options.runs).values()
    peer = _by_llama_quantize(whole, ["q4_k_m"], options, scratch)
    return [
        Target(
            "checkpoint to Q4_K_M: against the two steps",
            (to_bf16 + peer) / direct.seconds,
            "x",
            at_least=9,
        ),
        Target("quantize: against llama-quantize", peer / second_step.seconds, "x", at_least=4),
        Target(
            "quantising: peak memory", max(direct.peak_gb, second_step.peak_gb), "GB", at_most=1
        ),
    ]


def ladder(options: argparse.Namespace, scratch: Path) -> list[Target]:
    folder = synthetic.glm_4_9b(scratch / "glm-4-9b-hf", options.layers, original_layout=False)
    whole, to_bf16 = _by_the_converter(folder, options, scratch)
    out, imatrix = scratch / "out", _random_imatrix(whole)
    commands = {
        "imatrix": [GLMTOOL, "quantize", whole, "-o", out, "--outtype", "q4_k_m", *imatrix],
        "ladder": [GLMTOOL, "convert", folder, "-o", out, "--outtype", ",".join(_LADDER)],
    }
    calibrated, four = race(commands, out, options.runs).values()
    peer = _by_llama_quantize(whole, ["q4_k_m"], options, scratch, imatrix)
    steps = to_bf16 + _by_llama_quantize(whole, _LADDER, options, scratch)
    return [
        Target(
            "with an imatrix: against llama-quantize", peer / calibrated.seconds, "x", at_least=4
        ),
        Target("four types: against the five steps", steps / four.seconds, "x", at_least=6),
        Target("four types: peak memory", four.peak_gb, "GB", at_most=1),
    ]


def small_types(options: argparse.Namespace, scratch: Path) -> list[Target]:
    folder, out = scratch / "moe", scratch / "out"
    write_json(folder / "config.json", real.document("GLM-4.5/config.json") | _NARROW_MOE)
    real.copy(folder, "GLM-4.5/tokenizer.json", "GLM-4.5/tokenizer_config.json")
    sizes = sparse.tensor_shapes(folder)
    synthetic.write_large(folder, sizes, dict.fromkeys(sizes, "model-00001-of-00001.safetensors"))
    whole, to_bf16 = _by_the_converter(folder, options, scratch)
    imatrix = _random_imatrix(whole)
    command = [GLMTOOL, "convert", folder, "-o", out, "--outtype", ",".join(_SMALL_LADDER)]
    (ours,) = race({"three types": [*command, *imatrix]}, out, options.runs).values()
    peer = to_bf16 + _by_llama_quantize(whole, _SMALL_LADDER, options, scratch, imatrix)
    return [
        Target(
            "experts to three small types: against four steps", peer / ours.seconds, "x", at_least=5
        ),
        Target("experts to three small types: peak memory", ours.peak_gb, "GB", at_most=1),
    ]


def cores(options: argparse.Namespace, scratch: Path) -> list[Target]:
    folder = synthetic.glm_4_9b(scratch / "glm-4-9b-hf", options.layers, original_layout=False)
    command = [GLMTOOL, "convert", folder, "-o", scratch / "out", "--outtype", "q4_k_m", "-t"]
    commands = {"one core": [*command, "1"], "two cores": [*command, "2"]}
    one, two = race(commands, scratch / "out", options.runs).values()
    return [Target("Q4_K_M: two cores against one", one.seconds / two.seconds, "x", at_least=1.8)]


def depth(options: argparse.Namespace, scratch: Path) -> list[Target]:
    # The weights are holes, which read as zeros. Memory does not depend on their values.
    out, commands = scratch / "out", {}
    for layers in (options.layers, 5 * options.layers):
        folder = sparse.glm_4_9b(scratch / str(layers), layers)
        commands[f"{layers} layers"] = [
            GLMTOOL,
            "convert",
            folder,
            "-o",
            out,
            "--outtype",
            "q4_k_m",
        ]
    few, many = race(commands, out, runs=1).values()
    what = "Q4_K_M: peak memory at five times the layers"
    return [Target(what, many.peak_gb / few.peak_gb, "x", at_most=1.1)]


def _by_the_converter(
    folder: Path, options: argparse.Namespace, scratch: Path
) -> tuple[Path, float]:
    """llama.cpp's own BF16 file, and the seconds that it took."""
    whole, converter = scratch / "bf16.gguf", options.llama_cpp / "convert_hf_to_gguf.py"
    os.sync()
    seconds = measure(
        [sys.executable, converter, folder, "--outtype", "bf16", "--outfile", whole]
    ).seconds
    print(f"{'peer to bf16':<36} {seconds:6.2f} s")
    return whole, seconds


def _by_llama_quantize(
    whole: Path,
    types: Sequence[str],
    options: argparse.Namespace,
    scratch: Path,
    flags: Command = (),
) -> float:
    """The seconds for all of the types. Each runs once, since minutes even out the drift."""
    program, out = peer_program(options.llama_cpp, "llama-quantize"), scratch / "out"
    steps = {
        f"peer {name}": [program, *flags, whole, out / "model.gguf", name, str(usable_cores())]
        for name in types
    }
    return sum(step.seconds for step in race(steps, out, runs=1).values())


def _random_imatrix(whole: Path) -> Command:
    sums = importance.random_sums({info.name: info.shape for info in read_header(whole).tensors})
    return ["--imatrix", importance.write_gguf(whole.with_name("imatrix.gguf"), sums)]

"""One pass beside llama.cpp's converter and llama-quantize."""

import argparse
import os
import sys
from pathlib import Path

from glmtool.storage.gguf.reader import read_header
from glmtool.system.resources import usable_cores
from tests.support import importance, real, sparse, synthetic
from tests.support.files import write_json

from .measure import GLMTOOL, Target, measure, peer_program, race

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
    whole, out, threads = scratch / "bf16.gguf", scratch / "out", str(usable_cores())
    program = peer_program(options.llama_cpp, "llama-quantize")
    converter = [sys.executable, options.llama_cpp / "convert_hf_to_gguf.py", folder]
    os.sync()
    to_bf16 = measure([*converter, "--outtype", "bf16", "--outfile", whole]).seconds
    print(f"{'peer to bf16':<36} {to_bf16:6.2f} s")
    sums = importance.random_sums({info.name: info.shape for info in read_header(whole).tensors})
    imatrix = ["--imatrix", importance.write_gguf(scratch / "imatrix.gguf", sums)]

    ours = race(
        {
            "convert": [GLMTOOL, "convert", folder, "-o", out, "--outtype", "q4_k_m"],
            "quantize": [GLMTOOL, "quantize", whole, "-o", out, "--outtype", "q4_k_m"],
            "imatrix": [GLMTOOL, "quantize", whole, "-o", out, "--outtype", "q4_k_m", *imatrix],
            "ladder": [GLMTOOL, "convert", folder, "-o", out, "--outtype", ",".join(_LADDER)],
        },
        out,
        options.runs,
    )
    steps = {name: [program, whole, out / "model.gguf", name, threads] for name in _LADDER}
    steps["imatrix"] = [program, *imatrix, whole, out / "model.gguf", "q4_k_m", threads]
    # Once each: they take minutes, which evens out the machine's drift by itself.
    raced = race({f"peer {name}": step for name, step in steps.items()}, out, runs=1)
    peer = {name: raced[f"peer {name}"].seconds for name in steps}

    def speed_up(what: str, theirs: float, name: str, least: float) -> Target:
        return Target(what, theirs / ours[name].seconds, "x", at_least=least)

    ladder = to_bf16 + sum(peer[name] for name in _LADDER)
    return [
        speed_up(
            "checkpoint to Q4_K_M: against the two steps", to_bf16 + peer["q4_k_m"], "convert", 9
        ),
        speed_up("quantize: against llama-quantize", peer["q4_k_m"], "quantize", 4),
        speed_up("quantize with an imatrix: the same", peer["imatrix"], "imatrix", 4),
        speed_up("four types: against the five steps", ladder, "ladder", 6),
        Target("quantising: peak memory", max(r.peak_gb for r in ours.values()), "GB", at_most=1),
    ]


def small_types(options: argparse.Namespace, scratch: Path) -> list[Target]:
    folder, whole, out = scratch / "moe", scratch / "bf16.gguf", scratch / "out"
    write_json(folder / "config.json", real.document("GLM-4.5/config.json") | _NARROW_MOE)
    real.copy(folder, "GLM-4.5/tokenizer.json", "GLM-4.5/tokenizer_config.json")
    sizes = sparse.tensor_shapes(folder)
    synthetic.write_large(folder, sizes, dict.fromkeys(sizes, "model-00001-of-00001.safetensors"))
    program = peer_program(options.llama_cpp, "llama-quantize")
    converter = [sys.executable, options.llama_cpp / "convert_hf_to_gguf.py", folder]
    to_bf16 = measure([*converter, "--outtype", "bf16", "--outfile", whole]).seconds
    print(f"{'peer to bf16':<36} {to_bf16:6.2f} s")
    sums = importance.random_sums({info.name: info.shape for info in read_header(whole).tensors})
    imatrix = ["--imatrix", importance.write_gguf(scratch / "imatrix.gguf", sums)]

    command = [GLMTOOL, "convert", folder, "-o", out, "--outtype", ",".join(_SMALL_LADDER)]
    (ours,) = race({"three types": [*command, *imatrix]}, out, options.runs).values()
    steps = {
        f"peer {name}": [program, *imatrix, whole, out / "model.gguf", name, str(usable_cores())]
        for name in _SMALL_LADDER
    }
    peer = to_bf16 + sum(step.seconds for step in race(steps, out, runs=1).values())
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

"""Converting a checkpoint that is already quantised, beside llama.cpp's converter and quantiser."""

import argparse
import math
import sys
from itertools import groupby
from pathlib import Path

import numpy as np

from glmtool.system.resources import usable_cores
from tests.support import real, sparse
from tests.support.files import bfloat16, safetensors_header, write_json

from .measure import GLMTOOL, Target, peer_program, race

# GLM-4.5, narrowed until the peer takes under a minute. Four fifths of it are experts.
_NARROW = {
    "hidden_size": 512,
    "moe_intermediate_size": 2048,
    "n_routed_experts": 64,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "num_hidden_layers": 3,
    "first_k_dense_replace": 0,
    "num_nextn_predict_layers": 0,
    "quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
}


def nvfp4(options: argparse.Namespace, scratch: Path) -> list[Target]:
    folder, out, between = _checkpoint(scratch / "GLM-4.5"), scratch / "out", scratch / "nvfp4.gguf"
    converter = [sys.executable, options.llama_cpp / "convert_hf_to_gguf.py", folder]
    quantizer = [peer_program(options.llama_cpp, "llama-quantize"), "--allow-requantize", between]
    commands = {
        "glmtool, kept as NVFP4": [GLMTOOL, "convert", folder, "-o", out],
        "glmtool, to Q4_K_M": [GLMTOOL, "convert", folder, "-o", out, "--outtype", "q4_k_m"],
        "convert_hf_to_gguf.py": [*converter, "--outtype", "bf16", "--outfile", between],
        "llama-quantize": [*quantizer, out / "model.gguf", "q4_k_m", str(usable_cores())],
    }
    kept, rounded, first, second = race(commands, out, options.runs).values()
    both_steps = (first.seconds + second.seconds) / rounded.seconds
    return [
        Target("NVFP4 to Q4_K_M: against the two steps", both_steps, "x", at_least=3),
        Target("NVFP4 kept: against the converter", first.seconds / kept.seconds, "x", at_least=3),
        Target("NVFP4: peak memory", max(kept.peak_gb, rounded.peak_gb), "GB", at_most=1),
    ]


def _checkpoint(folder: Path) -> Path:
    """Random weights in ModelOpt's layout. As in its releases, only the experts are NVFP4."""
    write_json(
        real.glm4_json(folder) / "config.json", real.document("GLM-4.5/config.json") | _NARROW
    )
    entries = {}
    for name, shape in sparse.tensor_shapes(folder).items():
        if "experts." not in name:
            entries[name] = ("BF16", shape)
            continue
        entries[name] = ("U8", (shape[0], shape[1] // 2))
        entries[f"{name}_scale"] = ("F8_E4M3", (shape[0], shape[1] // 16))
        entries[f"{name}_scale_2"] = entries[name.replace("weight", "input_scale")] = ("F32", ())
    random, size = np.random.default_rng(0), 1_048_583  # a prime length keeps the rows distinct
    pools = {
        "BF16": bfloat16(random.normal(0, 0.02, size)),
        "U8": random.integers(0, 256, size, np.uint8),
        "F8_E4M3": random.integers(0x68, 0x7F, size, np.uint8),  # from 64 to 448
        "F32": np.float32([3e-5]),
    }
    weight_map = {name: f"model-{n // 800:05}.safetensors" for n, name in enumerate(entries)}
    for file, names in groupby(entries, weight_map.get):
        own = {name: entries[name] for name in names}
        with (folder / file).open("wb") as stream:
            stream.write(safetensors_header(own)[0])
            for dtype, shape in own.values():
                stream.write(np.resize(pools[dtype], math.prod(shape)).data)
    write_json(folder / "model.safetensors.index.json", {"weight_map": weight_map})
    return folder

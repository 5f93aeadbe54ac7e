"""Speed and memory, each beside a peer in the same run. scripts/bench starts this."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tests.support import padded, real

from . import (
    best,
    checkpoints,
    converting,
    decoding,
    drafting,
    embedding,
    feedback,
    fitting,
    kernels,
    loop,
    looping,
    page,
    parsing,
    proving,
    quantizing,
    releasing,
    searching,
    seeing,
    serving,
    streaming,
    type_speeds,
)
from .measure import Target

BENCHMARKS: dict[str, Callable[[argparse.Namespace, Path], list[Target]]] = {
    "startup": converting.startup,
    "q8_0": converting.q8_0,
    "bf16": converting.bf16,
    "plan": converting.plan,
    "experts": converting.experts,
    "nvfp4": checkpoints.nvfp4,
    "quantize": quantizing.quantize,
    "ladder": quantizing.ladder,
    "small": quantizing.small_types,
    "kernels": kernels.kernels,
    "cores": quantizing.cores,
    "depth": quantizing.depth,
    "gate": releasing.gate,
    "proof": proving.ladder,
    "imatrix": releasing.calibrate,
    "calibrated": releasing.calibrated,
    "search": searching.padded_model,
    "search-other": searching.other_model,
    "best": best.calibrated,
    "best-default": best.on_the_default_text,
    "best-size-only": best.size_only,
    "few-tokens": best.few_tokens,
    "pruned": best.pruned,
    "type-speeds": type_speeds.type_speeds,
    "gptq": feedback.padded_model,
    "gptq-types": feedback.every_type,
    "gptq-other": feedback.other_model,
    "gptq-depth": feedback.depth,
    "gptq-glm": feedback.glm_layers,
    "parse": parsing.parse,
    "decode": decoding.decode,
    "token": loop.token,
    "lookup": loop.lookup,
    "loops": looping.cures,
    "false-alarms": looping.false_alarms,
    "mtp": drafting.mtp,
    "small-model": drafting.small_model,
    "restart": serving.restart,
    "fit": fitting.fit,
    "disk-even": streaming.even,
    "disk-prompt": streaming.prompt,
    "disk-routed": streaming.routed,
    "in-memory": streaming.in_memory,
    "preference": streaming.preference,
    "image": seeing.image,
    "serve": serving.serve,
    "history": serving.history,
    "embeddings": embedding.embeddings,
    "page": page.opening,
}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description="Exits 1 if a target is missed.")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--layers", type=int, default=8, help="of glm-4-9b's 40; default: 8")
    parser.add_argument("--runs", type=int, default=3, help="of each command; default: 3")
    parser.add_argument(
        "--stock",
        type=lambda names: names.upper().split(","),
        default="q3_k_m,q4_k_m,q5_k_m",
        help="the types whose sizes are searched for",
    )
    parser.add_argument("--chunks", type=int, default=8, help="of each text that judges a search")
    parser.add_argument("--model", default=padded.SMOL, help="the Hub id for *-other")
    parser.add_argument("--revision", default="HEAD", help="what in-memory compares with")
    parser.add_argument("--keep", type=Path, help="a folder that keeps and reuses judged files")
    parser.add_argument("--scratch", type=Path, help="a folder with 25 GB free")
    parser.add_argument("--llama-cpp", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = options.names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    if (
        set(names)
        - {"startup", "kernels", "imatrix", "calibrated", "parse", "serve", "decode", "lookup"}
        - {
            "mtp",
            "small-model",
            "restart",
            "image",
            "fit",
            "disk-even",
            "disk-prompt",
            "disk-routed",
            "in-memory",
        }
        - {"loops", "proof", "false-alarms", "embeddings", "page"}
        and not real.FOLDER.is_dir()
    ):
        parser.error(real.ABSENT)
    targets = []
    for name in names:
        with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
            targets += BENCHMARKS[name](options, Path(scratch))
    print("", *targets, sep="\n")
    sys.exit(0 if all(target.met for target in targets) else 1)


if __name__ == "__main__":
    main()

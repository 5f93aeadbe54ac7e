"""The first token after an image, beside llama-server on the same two files."""

import argparse
import statistics
from contextlib import ExitStack
from pathlib import Path

import httpx2

from glmtool.convert import convert
from glmtool.system.resources import decode_threads
from tests.support.seeing import asking, drawing

from .measure import GLMTOOL, Target, peer_program, running

_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def image(options: argparse.Namespace, scratch: Path) -> list[Target]:
    made = convert(_MODEL, scratch, outtype="f16", mmproj=True)
    assert made.projector
    same = ["-m", made.files[0].path, "--mmproj", made.projector.path]
    same += ["-c", "4096", "-t", str(decode_threads())]
    commands = ([GLMTOOL, "serve"], [peer_program(options.llama_cpp, "llama-server")])
    ratios = []
    with ExitStack() as stack:
        urls = [stack.enter_context(running([*each, *same]))[0] for each in commands]
        for run in range(options.runs):
            # Each has a colour of its own, so that no cache has seen it.
            body = {"messages": [asking(drawing((255, run, 0)), "What is this?")], "max_tokens": 1}
            ours, peer = (
                httpx2.post(
                    f"{url}/v1/chat/completions", json=body, timeout=3600
                ).raise_for_status()
                for url in urls
            )
            for name, each in (("glmtool serve", ours), ("llama-server", peer)):
                tokens = each.json()["usage"]["prompt_tokens"]
                print(f"{name:<14} {each.elapsed.total_seconds():.2f} s for {tokens} tokens")
            ratios.append(ours.elapsed / peer.elapsed)
    what = "image: time to first token against llama-server"
    return [Target(what, statistics.median(ratios), "x", at_most=1.1)]

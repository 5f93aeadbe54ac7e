"""--target-size beside llama-quantize's types, at their sizes and from the same text."""

import argparse
import fractions
import heapq
import inspect
import json
import shlex
import subprocess
from pathlib import Path

from huggingface_hub import snapshot_download

from glmtool.chat import Chat, Sampling
from glmtool.convert import convert
from glmtool.measure.corpus import text_chunks
from glmtool.measure.logits import measure as compare
from glmtool.measure.logits import save_logits
from glmtool.measure.runner import read_runnable, running
from glmtool.measure.statistics import Estimate
from glmtool.options.measure import CHUNK_TOKENS, TextOptions
from glmtool.options.running import DeviceOptions
from glmtool.release import imatrix
from glmtool.report import Reporter
from tests.support import padded, real

from .measure import GLMTOOL, Target, measure, peer_program
from .plot import draw_plot

_MOST = {"Q3_K_M": 0.55, "Q4_K_M": 0.85, "Q5_K_M": 0.85}
_TEXTS = real.FOLDER.with_name("text")
# None of these is among the prompts that a model writes its own calibration text from.
_QUESTIONS = (
    "How should I plan a week of hiking in Norway?",
    "My sourdough starter smells of vinegar. What went wrong?",
    "Explain how vaccines train the immune system.",
    "Help me ask my landlord to mend the heating.",
    "What are good ways to learn the cello as an adult?",
    "Why did the Western Roman Empire fall?",
    "How do I make a git branch, and merge it later?",
    "Suggest a birthday party for a child who loves dinosaurs.",
)


def padded_model(options: argparse.Namespace, scratch: Path) -> list[Target]:
    ratios, seconds = _ratios(padded.checkpoint(scratch / "padded"), options, scratch)
    targets = [
        Target(f"KL divergence against {stock}: {domain}", ratio, "x", at_most=_MOST[stock])
        for (stock, domain), ratio in ratios.items()
    ]
    return [*targets, Target("one search", seconds / 60, "min", at_most=10)]


def other_model(options: argparse.Namespace, scratch: Path) -> list[Target]:
    source = Path(snapshot_download(options.model, allow_patterns=["*.json", "*.safetensors"]))
    return [
        Target(
            f"{options.model.rpartition('/')[2]} against {stock}: {domain}", ratio, "x", at_most=1
        )
        for (stock, domain), ratio in _ratios(source, options, scratch)[0].items()
    ]


def _ratios(
    source: Path, options: argparse.Namespace, scratch: Path
) -> tuple[dict[tuple[str, str], float], float]:
    """Our KL divergence over the peer's for each size and domain, and the first search's time."""
    whole = convert(source, scratch / "whole.gguf").files[0].path
    prose = (_TEXTS / "wikitext-2-valid.txt").read_text()[:24_000]
    (text := scratch / "calibration.txt").write_text(prose + inspect.getsource(shlex)[:12_000])
    matrix = imatrix(whole, scratch / "imatrix.gguf", text=text).path
    program, files, times = peer_program(options.llama_cpp, "llama-quantize"), {}, []
    for stock in options.stock.upper().split(","):
        theirs, ours = scratch / f"{stock}.gguf", scratch / f"ours-{stock}.gguf"
        subprocess.run(
            [program, "--imatrix", matrix, whole, theirs, stock], check=True, capture_output=True
        )
        search = [
            "--target-size",
            str(theirs.stat().st_size),
            "--calibrate",
            text,
            "--work-dir",
            scratch,
        ]
        times.append(measure([GLMTOOL, "convert", source, "-o", ours, *search]).seconds)
        print(
            f"{stock}: {theirs.stat().st_size:,} bytes. "
            f"Ours: {ours.stat().st_size:,}, in {times[-1]:.0f} s.",
            flush=True,
        )
        files[stock] = ours, theirs

    ratios, panels = {}, {}
    for domain, path in _judging_texts(whole, scratch).items():
        found = _divergences(
            whole,
            [file for pair in files.values() for file in pair],
            TextOptions(text=path, chunks=options.chunks),
        )
        for stock, (ours, theirs) in files.items():
            print(f"{domain}, {stock}: {found[theirs]:.4f}. Ours: {found[ours]:.4f}.", flush=True)
            ratios[stock, domain] = found[ours].value / found[theirs].value
        panels[domain] = {
            stock: [(file.stat().st_size, found[file].value) for file in pair]
            for stock, pair in files.items()
        }
    if options.plot:
        options.plot.write_text(draw_plot(panels))
    return ratios, times[0]


def _judging_texts(whole: Path, scratch: Path) -> dict[str, Path]:
    (code := scratch / "code.txt").write_text(
        inspect.getsource(fractions)[:9000] + inspect.getsource(heapq)[6000:]
    )
    rows = []
    with Chat(whole, lookup=False) as chat:
        for seed, question in enumerate(_QUESTIONS):
            asked = {"role": "user", "content": question}
            reply = chat.reply(
                [asked], sampling=Sampling(temperature=0.8, seed=seed), max_tokens=400
            )
            rows.append(json.dumps({"messages": [asked, reply.message]}))
    (conversations := scratch / "conversations.jsonl").write_text("\n".join(rows))
    return {
        "WikiText": _TEXTS / "wikitext-2-test.txt",
        "code": code,
        "conversations": conversations,
    }


def _divergences(whole: Path, files: list[Path], text: TextOptions) -> dict[Path, Estimate]:
    """This is what `verify --baseline` measures, without its other steps."""
    baseline, quiet, found = read_runnable(whole), Reporter(), {}
    with running(baseline, DeviceOptions(), CHUNK_TOKENS, quiet) as runner:
        chunks, path = text_chunks(baseline, text), whole.with_suffix(".logits")
        saved = save_logits(runner, chunks, path, force=True, inputs=(), reporter=quiet)
    for file in files:
        with running(read_runnable(file), DeviceOptions(), CHUNK_TOKENS, quiet) as runner:
            quality = compare(runner, saved, quiet)
        found[file] = Estimate(quality.kl_divergence, quality.kl_divergence_error)
    return found

"""Our files and llama-quantize's, from one model and one text, judged on three other texts."""

import argparse
import fractions
import heapq
import inspect
import json
import shlex
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from huggingface_hub import snapshot_download

from glmtool.chat import Chat, Sampling
from glmtool.convert import convert
from glmtool.measure.corpus import text_chunks
from glmtool.measure.logits import SavedLogits, read_logits, save_logits
from glmtool.measure.logits import measure as compare
from glmtool.measure.runner import read_runnable, running
from glmtool.measure.statistics import Estimate
from glmtool.options.measure import CHUNK_TOKENS, TextOptions
from glmtool.options.running import DeviceOptions
from glmtool.release import imatrix
from glmtool.report import Reporter
from glmtool.system.resources import usable_cores
from tests.support import padded, real

from .measure import GLMTOOL, Command, Measured, Target, measure, peer_program

DOMAINS = ("WikiText", "code", "conversations")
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


class Contest:
    """Each file is made when it is first asked for. With --keep, a later run finds it."""

    def __init__(self, model: str | None, options: argparse.Namespace, scratch: Path) -> None:
        """`model` is a Hub id, or None for the padded model."""
        self.name = model.rpartition("/")[2] if model else "padded"
        self._options, self._home = options, options.keep or scratch
        self.folder = self._home / self.name
        self.folder.mkdir(parents=True, exist_ok=True)
        self._source = (
            _download(model) if model else _once(self.folder / "padded", padded.checkpoint)
        )

    def theirs(self, stock: str) -> Path:
        def command(path: Path) -> Command:
            program = peer_program(self._options.llama_cpp, "llama-quantize")
            return [
                program,
                "--imatrix",
                self._matrix,
                self._whole,
                path,
                stock,
                str(usable_cores()),
            ]

        return self._made(stock, command)

    def ours(self, stock: str, *, searched: bool, gptq: bool) -> Path:
        """A file of the stock type, or else the best mix of that type's size."""
        size = str(self.theirs(stock).stat().st_size)
        flags = ["--target-size", size, "--size-only"] if searched else ["--outtype", stock]
        flags += ["--gptq"] * gptq + ["--calibrate", self.text, "--work-dir", self.folder]
        name = stock + "-searched" * searched + "-gptq" * gptq
        return self._made(name, lambda path: [GLMTOOL, "convert", self._source, "-o", path, *flags])

    def ladder(self, name: str, stocks: Sequence[str], *flags: str | Path) -> dict[str, Path]:
        """A file for each stock type, from one command with these flags."""
        folder, types = self.folder / name, ["--outtype", ",".join(stocks)]
        command = [GLMTOOL, "quantize", self._whole, *types, "-o", f"{folder}/", *flags]
        record = _once(
            folder.with_suffix(".json"),
            lambda path: path.write_text(
                json.dumps(measure([*command, "--work-dir", self.folder]))
            ),
        )
        print(f"{name}: {self.cost(record)}")
        return {stock: next(folder.glob(f"*-{stock}.gguf")) for stock in stocks}

    def ratio(self, ours: Path, theirs: Path, domain: str) -> float:
        found, peer = (self.divergence(file, domain) for file in (ours, theirs))
        print(
            f"  {domain}: {found:.4f} against {peer:.4f}: {found.value / peer.value:.2f}",
            flush=True,
        )
        return found.value / peer.value

    def cost(self, file: Path) -> Measured:
        return Measured(*json.loads(file.with_suffix(".json").read_text()))

    def divergence(self, file: Path, domain: str) -> Estimate:
        return _divergence(file, self._baseline(domain))

    def targets(self, stock: str, most: float, *, searched: bool, gptq: bool) -> list[Target]:
        """Our KL divergence over the peer's, in each domain."""
        ours, theirs = self.ours(stock, searched=searched, gptq=gptq), self.theirs(stock)
        cost, targets = self.cost(ours), []
        print(
            f"{self.name}, {ours.stem}: {ours.stat().st_size:,} bytes against "
            f"{theirs.stat().st_size:,}, in {cost.seconds:.0f} s and {cost.peak_gb:.2f} GB."
        )
        for domain in DOMAINS:
            ratio = self.ratio(ours, theirs, domain)
            targets.append(Target(f"{self.name}, {ours.stem}: {domain}", ratio, "x", at_most=most))
        return targets

    def _made(self, name: str, command: Callable[[Path], Command]) -> Path:
        path = self.folder / f"{name}.gguf"
        _once(
            path.with_suffix(".json"),
            lambda record: record.write_text(json.dumps(measure(command(path)))),
        )
        return path

    @cached_property
    def _whole(self) -> Path:
        return _once(self.folder / "whole.gguf", lambda path: convert(self._source, path))

    @cached_property
    def text(self) -> Path:
        return calibration_text(self.folder)

    @cached_property
    def _matrix(self) -> Path:
        return _once(
            self.folder / "imatrix.gguf", lambda path: imatrix(self._whole, path, text=self.text)
        )

    def _baseline(self, domain: str) -> Path:
        def save(path: Path) -> SavedLogits:
            model, quiet = read_runnable(self._whole), Reporter()
            chunks = text_chunks(model, TextOptions(text=self._judging_text(domain), chunks=count))
            with running(model, DeviceOptions(), CHUNK_TOKENS, quiet) as runner:
                return save_logits(runner, chunks, path, force=True, inputs=(), reporter=quiet)

        count = self._options.chunks
        return _once(self.folder / f"{domain}-{count}.logits", save)

    def _judging_text(self, domain: str) -> Path:
        if domain == "code":
            code = inspect.getsource(fractions)[:9000] + inspect.getsource(heapq)[6000:]
            return _once(self._home / "code.txt", lambda path: path.write_text(code))
        if domain == "conversations":
            return _once(self._home / "conversations.jsonl", _write_conversations)
        return _TEXTS / "wikitext-2-test.txt"


def calibration_parts() -> dict[str, str]:
    prose = (_TEXTS / "wikitext-2-valid.txt").read_text()[:24_000]
    return {"calibration-prose": prose, "calibration-code": inspect.getsource(shlex)[:12_000]}


def calibration_text(folder: Path) -> Path:
    text = "".join(calibration_parts().values())
    return _once(folder / "calibration.txt", lambda path: path.write_text(text))


def _once(path: Path, make: Callable[[Path], object]) -> Path:
    if not path.exists():
        make(path)
    return path


def _download(model: str) -> Path:
    return Path(snapshot_download(model, allow_patterns=["*.json", "*.safetensors"]))


def _write_conversations(path: Path) -> None:
    """The small model answers for all, since a larger one would take too long."""
    small = convert(_download(padded.SMOL), path.with_suffix(".gguf"), force=True).files[0].path
    rows = []
    with Chat(small, lookup=False) as chat:
        for seed, question in enumerate(_QUESTIONS):
            asked, sampling = (
                {"role": "user", "content": question},
                Sampling(temperature=0.8, seed=seed, loop_guard=False),
            )
            reply = chat.reply([asked], sampling=sampling, max_tokens=400)
            rows.append(json.dumps({"messages": [asked, reply.message]}))
    path.write_text("\n".join(rows))


def _divergence(file: Path, baseline: Path) -> Estimate:
    """This is what `verify --baseline` measures, without its other steps."""

    def save(path: Path) -> None:
        with running(read_runnable(file), DeviceOptions(), CHUNK_TOKENS, Reporter()) as runner:
            quality = compare(runner, read_logits(baseline), Reporter())
        path.write_text(json.dumps([quality.kl_divergence, quality.kl_divergence_error]))

    record = file.with_suffix(f".{file.stat().st_mtime_ns}.{baseline.stem}.json")
    return Estimate(*json.loads(_once(record, save).read_text()))

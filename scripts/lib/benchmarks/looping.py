"""How many loops the guard cures, beside DRY, and what it costs text that has none."""

import argparse
import hashlib
import json
import sysconfig
import time
import tomllib
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from glmtool.chat import Sampling, loops
from glmtool.chat.loops.guard import LoopGuard
from glmtool.chat.loops.wanted import WantedRepetition
from glmtool.chat.request import Request
from glmtool.chat.runtime import Runtime
from glmtool.chat.turn import Turn
from glmtool.convert import convert
from glmtool.engine import Ending
from glmtool.options.running import ChatOptions, DeviceOptions
from glmtool.report import Reporter
from tests.support.padded import SMOL
from tests.support.tiny_vocab import spell

from .measure import Target
from .oversized import granite

REQUESTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
SAMPLINGS = {"greedy": Sampling(temperature=0), "sampled": Sampling(temperature=0.6, seed=1)}
_LIMIT = 768
_LONGER_LIMIT = 1280  # with a remedy, so that a loop that begins late has time to be cured
_PARALLEL = 4
_DRY = {"dry_multiplier": 0.8, "dry_penalty_last_n": -1}
_JUDGED = ((600, 8.0), (1500, 4.5))  # so many bytes that zlib shrinks so many times are a loop
_NO_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)

_KINDS = {
    "JSON": (".json",),
    "CSV": (".csv", ".tsv"),
    "Markdown": (".md", "METADATA"),
    "prose": (".txt", ".rst", "LICENSE"),
    "code": (".py", ".h", ".js"),
}
_TOKENS = 5_000_000  # code makes up what the other kinds lack
_LONGEST_FILE = 64_000  # characters: the rest is left out, so that no file outweighs the others


class Written(NamedTuple):
    request: str
    ids: list[int]
    text: str
    ending: str
    actions: list[str]

    @property
    def is_cured(self) -> bool:
        """A reply that the guard stopped is only cut short."""
        return not (is_looping(self.text) or "stopped" in self.actions)

    @property
    def ends_well(self) -> bool:
        return self.is_cured and self.ending == Ending.STOP_TOKEN.name


def is_looping(text: str) -> bool:
    """Judge a text by how well any part of it compresses. The guard knows nothing of that."""
    data = text.encode().translate(_NO_DIGITS)
    parts = (
        (data[max(end - size, 0) : end], ratio)
        for size, ratio in _JUDGED
        for end in range(len(data), 0, -100)
    )
    return any(len(part) >= ratio * len(zlib.compress(part, 9)) for part, ratio in parts)


class Writer:
    """Writes a model's replies, several at once, and keeps each that is finished."""

    def __init__(self, path: Path, folder: Path, threads: int | None = None) -> None:
        options, devices = ChatOptions(context=4096), DeviceOptions(threads=threads)
        self._runtime = Runtime(path, options, devices, Reporter(), parallel=_PARALLEL)
        self._model, self._folder = (path.name, path.stat().st_size), folder / "loops"
        self._folder.mkdir(exist_ok=True)

    def close(self) -> None:
        self._runtime.close()

    def plain(
        self, requests: Sequence[str], sampling: Sampling, limit: int = _LIMIT
    ) -> list[Written]:
        """Replies with no guard. Each is ended once it loops, since the verdict is then known."""
        request = Request(sampling=replace(sampling, loop_guard=False), max_tokens=limit)
        return self._write([Written(each, [], "", "", []) for each in requests], request, "")

    def guarded(self, plain: Sequence[Written], sampling: Sampling, streams: bool) -> list[Written]:
        """Each follows its plain reply until the guard acts, or rounding might avoid the loop."""
        request = Request(sampling=sampling, max_tokens=_LONGER_LIMIT, streams=streams)
        sources = sorted(Path(loops.__file__).parent.glob("*.py"))
        return self._write(plain, request, "".join(path.read_text("utf-8") for path in sources))

    def would_act(self, plain: Written) -> bool:
        return bool(self._turn(plain, Request()).loops)

    def _write(self, starts: Sequence[Written], request: Request, guard: str) -> list[Written]:
        keys = (repr((self._model, start, request, guard)).encode() for start in starts)
        paths = [self._folder / f"{hashlib.sha256(key).hexdigest()[:24]}.json" for key in keys]
        engine, running = self._runtime.engine, {}
        for start, path in zip(starts, paths, strict=True):
            if not path.exists():
                turn = self._turn(start, request)
                running[turn.generation] = start, path, turn
                engine.start(turn.generation)
        while running:
            for generation in engine.step():
                start, path, turn = running[generation]
                text = self._runtime.planner.tokenizer.spell(ids := list(generation.tokens))
                if not guard and len(ids) % 16 == 0 and is_looping(text):
                    engine.cancel(generation)
                if generation.error:
                    raise generation.error
                if generation.ending:
                    actions = [loop.action for loop in turn.loops]
                    written = Written(start.request, ids, text, generation.ending.name, actions)
                    path.write_text(json.dumps(written))
                    del running[generation]
        return [Written(*json.loads(path.read_text())) for path in paths]

    def _turn(self, start: Written, request: Request) -> Turn:
        (turn,) = self._runtime.planner.plan([{"role": "user", "content": start.request}], request)
        generation = turn.generation
        for token in start.ids:
            generation.sequence.append(token)
            turn.accept(token)
            if turn.loops:
                del generation.sequence[generation.prompt_tokens + turn.loops[0].token :]
                generation.going_back_to = None
                break
        return turn


def models(options: argparse.Namespace, scratch: Path) -> dict[str, tuple[Path, int]]:
    """Each model, and how many requests it gets. Granite is slower, and loops on most."""
    if not (smol := (options.keep or scratch) / "SmolLM2-135M-q8_0.gguf").exists():
        convert(SMOL, smol, outtype="q8_0")
    return {"SmolLM2": (smol, 30), "granite": (granite(options, scratch, "q2_k"), 10)}


def cures(options: argparse.Namespace, scratch: Path) -> list[Target]:
    targets = []
    for model, (path, count) in models(options, scratch).items():
        with closing(Writer(path, options.keep or scratch)) as writer:
            for name, sampling in SAMPLINGS.items():
                plain = writer.plain(REQUESTS["measured"][:count], sampling)
                targets += _cell(f"{model}, {name}", writer, plain, sampling)
    return targets


def _cell(name: str, writer: Writer, plain: list[Written], sampling: Sampling) -> list[Target]:
    looping = [each for each in plain if is_looping(each.text)]
    others = sum(writer.would_act(each) for each in plain if each not in looping)
    print(f"{name}: {len(looping)} of {len(plain)} loop. The guard would act on {others} others.")
    remedies = {
        "the guard": writer.guarded(looping, sampling, streams=False),
        "the guard, streamed": writer.guarded(looping, sampling, streams=True),
        "DRY": writer.plain(
            [each.request for each in looping], replace(sampling, **_DRY), _LONGER_LIMIT
        ),
    }
    counts = {
        remedy: (sum(each.is_cured for each in replies), sum(each.ends_well for each in replies))
        for remedy, replies in remedies.items()
    }
    for remedy, (cured, ended) in counts.items():
        stops = sum(each.ending == Ending.STOP_TOKEN.name for each in remedies[remedy])
        print(f"  {remedy}: {cured} no longer loop, {ended} of them ({stops} in all) end on a stop")
    cured, ended = (100 * count / max(len(looping), 1) for count in counts["the guard"])
    return [
        Target(f"loops: {name}, no longer loop", cured, "%", at_least=90),
        Target(f"loops: {name}, and end on a stop token", ended, "%", at_least=70),
    ]


def false_alarms(options: argparse.Namespace, scratch: Path) -> list[Target]:
    """Each file is an answer, with no fence around it, to a request that asks for no repetition."""
    tokenizer = Tokenizer.from_file(hf_hub_download(SMOL, "tokenizer.json"))
    pieces = pieces_of(tokenizer)
    alarms, total, seconds = 0, 0, 0.0
    for kind, endings in _KINDS.items():
        count, files, before = 0, 0, seconds
        for path, text in installed_texts(endings):
            ids, started = tokenizer.encode(text).ids, time.process_time()
            if (at := _first_alarm(ids, pieces)) is not None:
                alarms += 1
                print(f"  {path}, token {at:,}: {tokenizer.decode(ids[at - 60 : at])!r}")
            seconds += time.process_time() - started
            count, files = count + (at or len(ids)), files + 1
            if total + count >= _TOKENS:
                break
        cost = 1e6 * (seconds - before) / max(count, 1)
        print(f"{kind}: {count:,} tokens in {files:,} files, {cost:.1f} µs a token")
        total += count
    return [
        Target("false alarms: tokens read", total / 1e6, "M", at_least=5),
        Target("false alarms: files", alarms, "", at_most=0),
        Target(
            "false alarms: the guard's time for a token", 1e6 * seconds / total, "µs", at_most=20
        ),
    ]


def pieces_of(tokenizer: Tokenizer) -> list[bytes]:
    """Each token's bytes. Decoding would make all halves of characters look alike."""
    byte_of = {spell(bytes([byte])): byte for byte in range(256)}
    tokens = sorted(vocabulary := tokenizer.get_vocab(), key=vocabulary.__getitem__)
    return [bytes(byte_of[character] for character in token) for token in tokens]


def installed_texts(endings: tuple[str, ...], half: int = 1) -> Iterator[tuple[Path, str]]:
    """Distinct files, in an order that mixes the packages. Half 0 was for tuning."""
    root, seen = Path(sysconfig.get_path("purelib")), set()
    paths = (path for path in root.rglob("*") if path.name.endswith(endings) and path.is_file())
    for path in sorted(paths, key=lambda path: zlib.crc32(bytes(path.relative_to(root)))):
        with path.open(encoding="utf-8", errors="replace") as file:
            text = file.read(_LONGEST_FILE)
        if (digest := zlib.crc32(text.encode())) % 2 == half and digest not in seen:
            seen.add(digest)
            yield path.relative_to(root), text


def _first_alarm(ids: Sequence[int], pieces: Sequence[bytes]) -> int | None:
    wanted = WantedRepetition([{"role": "user", "content": "Write the file."}], str)
    guard = LoopGuard(wanted, pieces.__getitem__, (), has_schema=False)
    for at, token in enumerate(ids):
        guard.biases()
        if guard.accept(token, pieces[token], is_thought=False) and guard.check("answer", int):
            return at
    return None

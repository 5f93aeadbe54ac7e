"""What a token costs us beyond llama.cpp, and what lookup saves."""

import argparse
import json
import queue
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import httpx2
import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from glmtool.chat import Chat, Reply, Sampling
from glmtool.convert import convert
from glmtool.native.context import Context
from glmtool.server import serve
from tests.support import real, scripted, synthetic
from tests.support.files import edit_json, write_safetensors

from .bare import BareLoop
from .measure import Target

_ROWS = 151552
_TOKENS = 500
_ROUNDS = 5  # for each run
_GLM = ("GLM-4.5/tokenizer.json", "GLM-4.7/chat_template.jinja")
_RECORD = (
    '{"name": "Ada Lovelace", "born": 1815, "field": "mathematics", "note": "She wrote the first '
    'program for an engine that was never built.", "tags": ["poetry", "Bernoulli numbers"]}'
)
_TEXT = {"type": "string"}
_FIELDS = {
    "name": _TEXT,
    "born": {"type": "integer"},
    "field": {"enum": ["physics", "mathematics"]},
    "note": _TEXT,
    "tags": {"type": "array", "items": _TEXT},
}
_PERSON = {"properties": _FIELDS, "required": [*_FIELDS], "additionalProperties": False}
_SCHEMA = {"type": "array", "items": {"type": "object", **_PERSON}}

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_CODE = '''def read_settings(path, defaults):
    """Read key = value lines from a file, on top of the defaults."""
    settings = dict(defaults)
    with open(path, encoding="utf-8") as file:
        for number, line in enumerate(file, start=1):
            line = line.strip()
            if not line or line.startswith("#"):
                continue
            if "=" not in line:
                raise ValueError(f"line {number} has no equals sign")
            key, value = line.split("=", 1)
            settings[key.strip()] = value.strip()
    return settings'''
QUOTING = [
    f"{task}\n\n```python\n{_CODE}\n```"
    for task in ("Repeat this code exactly.", "Add type hints to this function.")
]
PROSE = [
    "Write a long story about a lighthouse keeper.",
    "Explain how vaccines work.",
    "What should I think about before I get a dog?",
]


class Timed(NamedTuple):
    reply: Reply
    seconds: float


def token(options: argparse.Namespace, scratch: Path) -> list[Target]:
    """Processor time, of every thread and the client too, so that waiting hides nothing."""
    schema = {"response_format": {"type": "json_schema", "json_schema": {"schema": _SCHEMA}}}
    babbler = _babbler(scratch / "babbler")
    cases = (
        ("text", babbler, True, {}, 100),
        ("a schema", _list_writer(scratch / "lister"), False, schema, 300),  # or it would draft all
    )
    targets = []
    for what, path, lookup, fields, most in cases:
        own, sampler = [], []
        with _serving(path, lookup) as client, closing(BareLoop(babbler, threads=1)) as bare:
            for seed in range(options.runs * _ROUNDS + 1):
                own.append(_outside_decode(client, {**fields, "seed": seed}) * 1e6)
                sampler.append(bare.run(_TOKENS // 2).sampler * 1e6)
        del own[0], sampler[0]
        beyond = statistics.median(ours - peer for ours, peer in zip(own, sampler, strict=True))
        print(
            f"{what}: {statistics.median(own):.0f} µs a token outside decode, sampling included "
            f"({min(own):.0f} to {max(own):.0f}); "
            f"llama.cpp's sampler alone {statistics.median(sampler):.0f} µs"
        )
        name = f"token: beyond decode and sampler, {what}"
        targets.append(Target(name, beyond, "µs", at_most=most))
    return targets


def lookup(options: argparse.Namespace, scratch: Path) -> list[Target]:
    targets = []
    for kind in ("F32", "Q8_0"):
        path = convert(_MODEL, scratch, outtype=kind).files[0].path
        changed = 0
        with Chat(path, context=1024, lookup=False) as plain, Chat(path, context=1024) as drafting:
            for what, prompts, least in (("a quote", QUOTING, 1.5), ("prose", PROSE, 0.97)):
                pairs = [in_turns((plain, drafting), each) for each in prompts * options.runs]
                changed += sum(
                    first.reply.content != second.reply.content for first, second in pairs
                )
                without, with_lookup = map(rate, zip(*pairs, strict=True))
                usages = [second.reply.usage for _, second in pairs]
                drafted = sum(u.drafted_tokens for u in usages) / sum(
                    u.completion_tokens for u in usages
                )
                rates = f"{with_lookup:.1f} tokens/s against {without:.1f}"
                print(f"{kind}, {what}: {rates}, {drafted:.0%} drafted")
                targets.append(
                    Target(f"lookup: {what}, {kind}", with_lookup / without, "x", at_least=least)
                )
        if kind == "F32":
            targets.append(
                Target("lookup: greedy replies that changed, F32", changed, "", at_most=0)
            )
    return targets


def in_turns(chats: Sequence[Chat], prompt: str) -> list[Timed]:
    """The one that is behind goes next, so that the machine's drift falls on both alike."""
    messages = [{"role": "user", "content": prompt}]
    streams = {
        c: c.stream(messages, sampling=Sampling(temperature=0), max_tokens=150) for c in chats
    }
    for stream in streams.values():
        next(stream)  # the prompt
    seconds, replies = dict.fromkeys(chats, 0.0), {}
    while writing := [chat for chat in chats if chat not in replies]:
        chat = min(writing, key=lambda each: each.last_usage.completion_tokens)
        start = time.perf_counter()
        if isinstance(event := next(streams[chat]), Reply):
            replies[chat] = event
        seconds[chat] += time.perf_counter() - start
    return [Timed(replies[chat], seconds[chat]) for chat in chats]


def rate(runs: Sequence[Timed]) -> float:
    return sum(run.reply.usage.completion_tokens - 1 for run in runs) / sum(
        run.seconds for run in runs
    )


def _babbler(folder: Path) -> Path:
    """Random weights, so every token is as new to the parser and the lookup as a token can be."""
    sizes = {"vocab_size": _ROWS, "num_hidden_layers": 1, "max_position_embeddings": 4096}
    return _with_glm_files(synthetic.checkpoint(folder, **sizes))


def _list_writer(folder: Path) -> Path:
    """It writes the same record for ever."""
    tokenizer = Tokenizer.from_str(real.text(_GLM[0]))
    # It ends inside the second record, whose last tokens then cue the rest of the first.
    reply = tokenizer.encode(f"[{_RECORD}, {_RECORD}", add_special_tokens=False).ids[:-10]
    scripted.checkpoint(folder, [([], reply)], vocab_size=_ROWS, context=4096)
    tensors = load_file(folder / "model.safetensors")
    # Its last dimension is always 1. Without this, nearly all logits would be equal.
    tensors["lm_head.weight"][:, -1] = np.random.default_rng(0).normal(0, 1, _ROWS)
    write_safetensors(folder / "model.safetensors", tensors)
    return _with_glm_files(folder, "f16")


def _with_glm_files(folder: Path, outtype: str = "q8_0") -> Path:
    (folder / "tokenizer_config.json").unlink(missing_ok=True)
    (folder / "generation_config.json").unlink(missing_ok=True)
    edit_json(real.copy(folder, *_GLM) / "config.json", eos_token_id=min(real.GLM4_STOPS))
    return convert(folder, folder, outtype=outtype).files[0].path


@contextmanager
def _serving(path: Path, lookup: bool) -> Iterator[httpx2.Client]:
    urls: queue.SimpleQueue[str] = queue.SimpleQueue()
    stop = threading.Event()
    settings = {"port": 0, "threads": 1, "gpu_layers": 0, "on_ready": urls.put, "stop": stop}
    thread = threading.Thread(target=lambda: serve(path, lookup=lookup, **settings))
    thread.start()
    try:
        with httpx2.Client(base_url=urls.get(timeout=120), timeout=600) as client:
            yield client
    finally:
        stop.set()
        thread.join()


def _outside_decode(client: httpx2.Client, fields: dict[str, Any]) -> float:
    """Seconds a token, from the first decode to the last frame."""
    process, decoding, began = Context._process, [], []

    def timed(context: Context) -> int:
        if not began:
            began.append(time.process_time())
        start = time.thread_time()
        status = process(context)
        decoding.append(time.thread_time() - start)
        return status

    body = {
        "messages": [{"role": "user", "content": "List some people."}],
        "enable_thinking": False,
        "max_tokens": _TOKENS,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    with mock.patch.object(Context, "_process", timed):
        stream = client.post("/v1/chat/completions", json=body | fields).raise_for_status().text
        spent = time.process_time() - began[0] - sum(decoding)
    usage = json.loads(stream.split("\n\n")[-3].removeprefix("data: "))["usage"]
    return spent / usage["completion_tokens"]

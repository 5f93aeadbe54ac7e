"""The server beside llama-server, and our own work on a long history."""

import argparse
import json
import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx2

from glmtool.convert import convert
from glmtool.system.resources import decode_threads
from tests.support import real, scripted
from tests.support.conversations import result
from tests.support.files import edit_json

from .measure import GLMTOOL, Target, peer_program, running

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TOPICS = ("a lighthouse keeper", "a lost robot", "a mountain village", "an old violin")
_REPLY_TOKENS = 64
_ROUNDS = 5  # for each run: many short ones, because a shared machine's speed drifts
_HISTORY_TOKENS = 100_000

# Our own work is timed alone: of each prompt, the model computes only the last token.
_WITHOUT_DECODING = """
import sys, time
from glmtool.cli.main import main
from glmtool.native.context import Context
from glmtool.native.sampler import Sampler
decode, sample = Context.decode, Sampler.sample
Sampler.sample = lambda sampler, index, allowed: sample(sampler, 0, allowed)
def only_the_end(context, entries, **_):
    print(time.time(), flush=True)
    last = entries[-1]
    if last.wants_logits:
        position = context._api.llama_memory_seq_pos_max(context.memory._memory, last.slot) + 1
        decode(context, [last._replace(position=position)])
Context.decode = only_the_end
main()
"""


def serve(options: argparse.Namespace, scratch: Path) -> list[Target]:
    model = convert(_MODEL, scratch, outtype="q8_0").files[0].path
    same = ["-m", model, "-c", "4096", "--parallel", "4", "-t", str(decode_threads())]
    commands = {
        "glmtool serve": [GLMTOOL, "serve", *same],
        "llama-server": [peer_program(options.llama_cpp, "llama-server"), *same, "--kv-unified"],
    }
    rates: dict[tuple[str, int], list[float]] = {}
    with ExitStack() as stack:
        urls = {name: stack.enter_context(running(each))[0] for name, each in commands.items()}
        for run in range(options.runs * _ROUNDS + 1):
            for clients in (1, 4):
                for name, url in urls.items():
                    rate = _tokens_per_second(url, clients)
                    rates.setdefault((name, clients), []).extend([rate] if run else [])  # warm up
    for (name, clients), found in rates.items():
        spread = f"({min(found):.1f} to {max(found):.1f})"
        print(f"{name:<14} {clients} at once {statistics.median(found):6.1f} tokens/s {spread}")
    targets = []
    for clients, what, least in ((1, "one stream", 0.95), (4, "four clients", 0.9)):
        pairs = zip(*(rates[name, clients] for name in commands), strict=True)
        ratio = statistics.median(ours / peer for ours, peer in pairs)
        targets.append(Target(f"serve: {what} against llama-server", ratio, "x", at_least=least))
    return targets


def history(options: argparse.Namespace, scratch: Path) -> list[Target]:
    """An agent's loop on GLM-4.7's template and vocabulary, from sending to the first decode."""
    think_end, call_open, call_close, observation, letter = 151351, 151352, 151353, 151338, 69
    reply = [letter, think_end, call_open, letter, call_close, observation]
    folder = scripted.checkpoint(scratch, [([], reply)], vocab_size=151552, context=1 << 17)
    real.copy(folder, "GLM-4.5/tokenizer.json", "GLM-4.7/chat_template.jinja")
    edit_json(folder / "config.json", eos_token_id=observation)
    command = [
        sys.executable,
        "-c",
        _WITHOUT_DECODING,
        "serve",
        "--no-lookup",  # drafts would need the logits that are skipped
        convert(folder, folder).files[0].path,
    ]
    source = "".join(path.read_text() for path in sorted(options.llama_cpp.glob("src/llama*.cpp")))
    tools = [{"name": "f", "description": source[:4000]}]
    messages: list[Any] = [{"role": "user", "content": "Read the source."}]

    def turn(url: str, process: Any, client: httpx2.Client) -> tuple[float, Any]:
        body = json.dumps({"messages": messages, "tools": tools, "max_tokens": 9})
        with ThreadPoolExecutor(1) as pool:
            sent = time.time()
            answer = pool.submit(lambda: client.post(f"{url}/v1/chat/completions", content=body))
            first_decode = next(at for at in map(float, process.stdout) if at > sent)
        return (first_decode - sent) * 1000, answer.result().json()

    times = []
    with running([*command, "-c", "0"]) as server, httpx2.Client(timeout=600) as client:
        while len(times) < 9:
            milliseconds, completion = turn(*server, client)
            if completion["usage"]["prompt_tokens"] >= _HISTORY_TOKENS:
                times.append(milliseconds)
            message = completion["choices"][0]["message"]
            output = source[len(messages) * 1000 :][:2000]
            messages += [message, result(message["tool_calls"][0]["id"], output)]
            if len(messages) % 40 == 1:  # the template drops the thoughts before this
                messages.append({"role": "user", "content": "Go on."})
    with running([*command, "-c", "0"]) as server, httpx2.Client(timeout=600) as client:
        unseen, _ = turn(*server, client)
    print(
        f"{len(messages)} messages: {min(times):.0f} to {max(times):.0f} ms; unseen {unseen:.0f} ms"
    )
    what = "serve: own work on 100,000 tokens of history"
    return [Target(what, statistics.median(times), "ms", at_most=100)]


def restart(options: argparse.Namespace, scratch: Path) -> list[Target]:
    """The first token of a turn that follows 8,000 tokens of history, from a new process."""
    model, folder = convert(_MODEL, scratch, outtype="q8_0").files[0].path, scratch / "states"
    same = ["-m", model, "-c", "8192", "-t", str(decode_threads())]
    ours = [GLMTOOL, "serve", *same, "--cache-dir", folder]
    source = (options.llama_cpp / "src" / "llama-context.cpp").read_text()

    def turn(url: str, messages: list[Any]) -> tuple[float, Any]:
        body = {"messages": messages, "max_tokens": 1}
        response = httpx2.post(f"{url}/v1/chat/completions", json=body, timeout=3600)
        return response.elapsed.total_seconds(), response.raise_for_status().json()

    with running(ours) as (url, process):
        ids = httpx2.post(f"{url}/tokenize", json={"content": source[:50_000]}).json()["tokens"]
        text = httpx2.post(f"{url}/detokenize", json={"tokens": ids[:8000]}).json()["content"]
        history = [{"role": "system", "content": text}, {"role": "user", "content": "Read it."}]
        history += [turn(url, history)[1]["choices"][0]["message"], history[-1]]
        time.sleep(3)
        process.kill()
    os.sync()
    for entry in folder.glob("*/*"):  # as after a reboot, so that they come from the disk
        with entry.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    seconds = []
    for command in (ours, [peer_program(options.llama_cpp, "llama-server"), *same]):
        with running(command) as (url, _):
            taken, completion = turn(url, history)
        print(f"{command[0].name:<14} {taken:.2f} s, {completion['usage']}")
        seconds.append(taken)
    return [Target("restart: first token against llama-server", seconds[1] / seconds[0], "x", 10)]


def _tokens_per_second(url: str, clients: int) -> float:
    def story(topic: str) -> int:
        body = {
            "messages": [{"role": "user", "content": f"Write a very long story about {topic}."}],
            "max_tokens": _REPLY_TOKENS,
            "seed": 1,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        lines = client.post(f"{url}/v1/chat/completions", json=body).text.split("\n\n")
        return json.loads(lines[-3].removeprefix("data: "))["usage"]["completion_tokens"]

    with httpx2.Client(timeout=600) as client, ThreadPoolExecutor(clients) as pool:
        start = time.perf_counter()
        return sum(pool.map(story, _TOPICS[:clients])) / (time.perf_counter() - start)

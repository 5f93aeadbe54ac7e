"""The server beside llama-server, and our own work on a long history."""

import argparse
import json
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx2

from glmtool.convert import convert
from glmtool.system.resources import decode_threads
from tests.support import real, scripted
from tests.support.conversations import result
from tests.support.files import edit_json

from .measure import GLMTOOL, Command, Target, peer_program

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
def only_the_end(context, entries):
    print(time.time(), flush=True)
    last = entries[-1]
    if last.wants_logits:
        position = context._api.llama_memory_seq_pos_max(context._memory, last.slot) + 1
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
        urls = {name: stack.enter_context(_running(each))[0] for name, each in commands.items()}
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
    with _running([*command, "-c", "0"]) as server, httpx2.Client(timeout=600) as client:
        while len(times) < 9:
            milliseconds, completion = turn(*server, client)
            if completion["usage"]["prompt_tokens"] >= _HISTORY_TOKENS:
                times.append(milliseconds)
            message = completion["choices"][0]["message"]
            output = source[len(messages) * 1000 :][:2000]
            messages += [message, result(message["tool_calls"][0]["id"], output)]
            if len(messages) % 40 == 1:  # the template drops the thoughts before this
                messages.append({"role": "user", "content": "Go on."})
    with _running([*command, "-c", "0"]) as server, httpx2.Client(timeout=600) as client:
        unseen, _ = turn(*server, client)
    print(
        f"{len(messages)} messages: {min(times):.0f} to {max(times):.0f} ms; unseen {unseen:.0f} ms"
    )
    what = "serve: own work on 100,000 tokens of history"
    return [Target(what, statistics.median(times), "ms", at_most=100)]


@contextmanager
def _running(command: Command) -> Iterator[tuple[str, "subprocess.Popen[str]"]]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    url, arguments = (
        f"http://127.0.0.1:{port}",
        [*command, "--host", "127.0.0.1", "--port", str(port)],
    )
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        try:
            while not _is_ready(url):
                if process.poll() is not None:
                    sys.exit(f"{command[0]} ended with status {process.returncode}.")
                time.sleep(0.1)
            if "serve" in command and process.stdout:
                process.stdout.readline()  # its URL
            yield url, process
        finally:
            process.terminate()


def _is_ready(url: str) -> bool:
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/health").status_code == 200
    return False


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

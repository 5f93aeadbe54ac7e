"""A server that is killed, and another that takes up its conversations from --cache-dir."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import openai
import pytest

from glmtool.chat import Hardware
from tests.conftest import Recorder
from tests.support import portable
from tests.support.cases import only_first
from tests.support.clients import HTTP, served
from tests.support.conversations import result

from .test_tool_loops import complete

EXACT = Hardware(cache_type_k="f32", cache_type_v="f32", flash_attention=False)
SCHEMA = {
    "properties": {"path": {"const": "a.py"}},
    "required": ["path"],
    "additionalProperties": False,
}
# A random model spells a forced call in odd tokens, which only the memory of replies gives back.
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
HISTORY = [
    {"role": "system", "content": "Be brief. " * 30},
    {"role": "user", "content": "Read it."},
]
DIES_IN_A_WRITE = """
import os, signal, sys
from glmtool.cli.main import main
utime, calls = os.utime, []
def dying(path, **times):
    calls.append(path)
    if len(calls) == int(os.environ["LAST_WRITE"]):
        os.truncate(path, os.path.getsize(path) // 2)
        os.kill(os.getpid(), signal.SIGKILL)
    utime(path, **times)
os.utime = dying
main()
"""


@contextmanager
def killed_afterwards(path, folder):
    flags = ["--port", 0, "-t", 1, "-c", 2048, "-ctk", "f32", "-ctv", "f32", "-fa", "off"]
    command = [sys.executable, "-c", DIES_IN_A_WRITE, "serve", path, "--cache-dir", folder, *flags]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            url = f"{process.stdout.readline().strip()}/v1"
            yield openai.OpenAI(base_url=url, api_key="-", max_retries=0, http_client=HTTP), process
        finally:
            process.kill()


def first_turn(client):
    completion = complete(client, HISTORY, tools=TOOLS, tool_choice="required")
    message = completion.choices[0].message
    return [*HISTORY, message.model_dump(), result(message.tool_calls[0].id, "x")], completion.usage


def scored(path, folder, history):
    with served(path, Recorder(), context=2048, hardware=EXACT, cache_dir=folder) as client:
        options = {"tools": TOOLS, "max_tokens": 4, "logprobs": True, "top_logprobs": 20}
        completion = complete(client, history, **options)
    rows = completion.choices[0].logprobs.content
    return [[each.logprob for each in row.top_logprobs] for row in rows], completion.usage


def states(folder):
    return [each for each in folder.glob("*/*") if not each.suffix and each.stat().st_size > 5000]


def assert_as_cold(path, folder, history):
    warm, usage = scored(path, folder, history)
    for state in states(folder):
        state.unlink()
    cold, cold_usage = scored(path, folder, history)
    assert cold_usage.prompt_tokens_details.cached_tokens == 0
    np.testing.assert_allclose(warm, cold, atol=portable.cache_tolerance())
    return usage.prompt_tokens_details.cached_tokens


@pytest.mark.parametrize("kind", only_first(1, portable.CACHES))
def test_a_tool_turn_after_sigkill_reuses_the_prompt_and_the_reply(tmp_path, monkeypatch, kind):
    path, folder = portable.shared(kind), tmp_path / "states"
    monkeypatch.setenv("LAST_WRITE", "0")
    with killed_afterwards(path, folder) as (client, _):
        history, usage = first_turn(client)
        blocks = 1 if kind in ("window", "hybrid") else -(-usage.total_tokens // 256)
        deadline = time.monotonic() + 20
        while len(states(folder)) < blocks and time.monotonic() < deadline:
            time.sleep(0.05)
    assert assert_as_cold(path, folder, history) == usage.total_tokens


@pytest.mark.parametrize(
    ("kind", "write", "kept"), only_first(1, [("plain", 4, 256), ("hybrid", 3, 0)])
)
def test_a_kill_during_a_write_loses_only_that_entry(tmp_path, monkeypatch, kind, write, kept):
    """The tools' order and the reply are written first."""
    path, folder = portable.shared(kind), tmp_path / "states"
    monkeypatch.setenv("LAST_WRITE", str(write))
    with killed_afterwards(path, folder) as (client, process):
        with suppress(openai.APIConnectionError):  # it may die before its answer is sent
            first_turn(client)
        assert process.wait(20) == -signal.SIGKILL
    assert list(folder.glob("*/*.partial"))
    assert assert_as_cold(path, folder, HISTORY) == kept


def test_two_servers_share_a_folder(tmp_path):
    path, folder = portable.shared("plain"), tmp_path / "states"
    with served(path, Recorder(), context=2048, cache_dir=folder) as second:
        with served(path, Recorder(), context=2048, cache_dir=folder) as first:
            history, usage = first_turn(first)
        reused = complete(second, history, tools=TOOLS, max_tokens=1).usage.prompt_tokens_details
    assert reused.cached_tokens == usage.total_tokens

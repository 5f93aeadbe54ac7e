"""Each Python example in the docs runs, with scripted models under the names that it uses."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from runpy import run_path

import pytest

from glmtool.server import serve

from .support import dialects
from .support.examples import EXAMPLES
from .support.hub import as_the_hub

SMALL, LARGE, URL = "HuggingFaceTB/SmolLM2-135M-Instruct", "zai-org/", "http://127.0.0.1:8080"
# What an example that has each of these prints.
PRINTS = {
    "chat.stream": "Paris\nParis",
    "run_tool": "Sunny",
    "astream": "Paris",
    "pull(": f"{SMALL}:Q8_0",
    "compare(": '"differences"',
    "error.cause": "missing.gguf",
    URL: "Paris",
}


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    """It calls `weather`, and answers once it has the result."""
    own = dialects.DIALECTS["own"]
    after_result = {"s¦.¦<|assistant|>¦<think>": f"</think>¦{own.answer}¦<|user|>"}
    return dialects.speaker(tmp_path_factory.mktemp("caller"), own, own.calling, after_result)


def served(path, stack):
    urls, stop = queue.Queue(), threading.Event()
    pool = stack.enter_context(ThreadPoolExecutor(1))
    stack.callback(stop.set)
    pool.submit(serve, path, port=0, alias="glm", threads=1, on_ready=urls.put, stop=stop)
    return urls.get(timeout=120)


@pytest.mark.parametrize("name", [name for name, code in EXAMPLES.items() if LARGE not in code])
def test_an_example_runs(name, speaker, caller, tmp_path, monkeypatch, capsys):
    (config := Path("config/glmtool/config.toml")).parent.mkdir(parents=True)
    config.write_text(f'[models."glm-4.7-flash"]\nmodel = "{caller}"\nseed = 1\nthreads = 1\n')
    code = EXAMPLES[name]
    with as_the_hub(monkeypatch, tmp_path / "hf") as hub, ExitStack() as stack:
        hub.repositories[SMALL] = {"main": speaker.source}
        url = served(speaker.path, stack) if URL in code else URL
        Path("example.py").write_text(code.replace(URL, url))
        run_path("example.py", run_name="__main__")
    printed = capsys.readouterr().out
    assert printed and all(text in printed for mark, text in PRINTS.items() if mark in code)

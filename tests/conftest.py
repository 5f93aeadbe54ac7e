import gc
import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from glmtool.convert import convert
from glmtool.native.devices import gpus
from glmtool.options.wording import keep_flags
from glmtool.report import Reporter

from .support import forking, scripted, synthetic, tiny_vocab
from .support.embedding import bert  # noqa: F401
from .support.fixtures import family, seer, speaker, take_memory, tiny  # noqa: F401
from .support.words import words  # noqa: F401

try:
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
    settings.load_profile("seeded")
except ImportError:  # scripts/gpu-check runs without it
    pass

GLMTOOL = Path(sys.executable).with_name("glmtool")

# A shell starts a background job with Ctrl-C ignored, and nohup ignores a hang-up.
# Our children would inherit both.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)
# No test, nor a fixture that outlasts one, may read the config file of whoever runs them.
os.environ.pop("GLMTOOL_CONFIG", None)
os.environ["XDG_CONFIG_HOME"] = os.devnull
# Tests read a message as it is written. test_keywords.py has what Python's callers get instead.
keep_flags()
# At the usual 700, each real vocabulary or index has the collector walk all of torch many times.
gc.set_threshold(200_000)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail if there is no GPU")
    parser.addoption("--exhaustive", action="store_true", help="add the products and soak tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--exhaustive"):
        left_out = [item for item in items if item.get_closest_marker("exhaustive")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if not item.get_closest_marker("exhaustive")]


def pytest_runtest_setup(item):
    required = item.config.getoption("--require-gpu")
    if (required or item.get_closest_marker("gpu")) and not gpus():
        (pytest.fail if required else pytest.skip)("this build of llama.cpp finds no GPU")


class Recorder(Reporter):
    def __init__(self):
        self.notices, self.warnings, self.done = [], [], {}

    def notice(self, message):
        self.notices.append(message)

    def warning(self, message):
        self.warnings.append(message)

    @contextmanager
    def progress(self, label, total):
        amounts = []
        yield amounts.append
        self.done[label] = sum(amounts) / total


@pytest.fixture
def reporter():
    return Recorder()


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("GLMTOOL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def forker():
    with closing(forking.Forker()) as forker:
        yield forker


@pytest.fixture
def glmtool(forker):
    def run(*arguments, stdin="", env=None, **options):
        arguments, env = list(map(str, [GLMTOOL, *arguments])), os.environ | (env or {})
        if not options and forker.can_run(stdin, env):
            return forker.run(arguments, stdin, env, timeout=300)
        return subprocess.run(
            arguments,
            input=stdin,
            env=env,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
            **options,
        )

    return run


@pytest.fixture
def checkpoint(tmp_path):
    return synthetic.checkpoint(tmp_path / "tiny-glm")


@pytest.fixture
def script(tmp_path):
    """script({cue: reply}) is a GGUF that writes each reply after its cue. Both are in pieces."""

    def make(replies, template=tiny_vocab.TEMPLATE, **options):
        scripts = [(tiny_vocab.ids(*cue), tiny_vocab.ids(*text)) for cue, text in replies.items()]
        folder = scripted.checkpoint(tmp_path / "scripted", scripts, **options)
        tiny_vocab.write(folder, template=template)
        return convert(folder, tmp_path / "scripted.gguf", force=True).files[0].path

    return make

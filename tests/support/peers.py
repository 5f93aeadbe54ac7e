"""llama.cpp's own source and programs, which scripts/test-peers fetches and builds."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

_FOLDER = Path(sys.prefix, f"llama-cpp-python-{version('llama-cpp-python')}")


def source(name):
    return _present(_FOLDER / "vendor" / "llama.cpp" / name)


def harness():
    return _present(Path(sys.prefix, "lm-eval", "bin", "lm_eval"))


def formats():
    """A folder of packages that quantise checkpoints or merge adapters, to put on the path."""
    return _present(Path(os.environ.get("GLMTOOL_TEST_FORMATS") or Path(sys.prefix, "formats")))


def ollama():
    return _present(Path(sys.prefix, "ollama", "bin", "ollama"))


def agent(name):
    return from_npm(f".bin/{name}")


def from_npm(name):
    folder = os.environ.get("GLMTOOL_TEST_AGENTS") or Path(sys.prefix, "agents")
    return _present(Path(folder, "node_modules", name))


def program(name):
    return _present(_FOLDER / "programs" / "bin" / name)


def run(name, *arguments):
    """Returns all that it printed."""
    command = [sys.executable, source(name)] if name.endswith(".py") else [program(name)]
    done = subprocess.run([*command, *map(str, arguments)], capture_output=True, errors="replace")
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout + done.stderr


def _present(path):
    if not path.exists():
        pytest.skip(f"{path.name} is absent: scripts/test-peers fetches or builds it")
    return path

"""Another operating system or another libllama, each played by a stand-in."""

import os
import platform
import shutil
import subprocess
import sys

import llama_cpp
import pytest

from glmtool.system import resources
from tests.support.cases import only_first

AS_WINDOWS = """
import sys, asyncio, numpy, typer
sys.platform = "win32"
sys.modules |= dict.fromkeys(["fcntl", "resource", "termios"])
"""
COMMAND = "from glmtool.cli.main import main; main()"


def python(program, *arguments, **environment):
    command = [sys.executable, "-P", "-c", program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_windows_gets_one_sentence_from_the_command():
    run = python(AS_WINDOWS + COMMAND, "--help")
    assert run.returncode == 2
    assert run.stderr == "error: glmtool does not run on Windows itself, so install it in WSL.\n"


def test_windows_gets_it_from_the_library_too():
    packages = ["convert", "audit.inspection", "chat", "server", "release"]
    program = """
for package in sys.argv[1:]:
    try:
        __import__(f"glmtool.{package}")
    except ImportError as error:
        print(error)
"""
    errors = python(AS_WINDOWS + program, *packages).stdout.splitlines()
    assert ["WSL" in error for error in errors] == [True] * len(packages)


@pytest.mark.parametrize(
    ("stand_in", "said"),
    [
        ("llama_cpp.__version__ = '0.3.16'", "is version 0.3.16, and glmtool needs"),
        ("llama_cpp.llama_cpp.llama_version = lambda: b'1.2.0'", "libllama is version 1.2.0"),
    ],
)
def test_another_version_is_named(tiny, stand_in, said):
    run = python(f"import llama_cpp; {stand_in}; {COMMAND}", "chat", tiny.path, "-p", "a")
    assert (run.returncode, run.stderr.count("\n"), said in run.stderr) == (2, 1, True), run.stderr


@pytest.mark.parametrize(
    "arguments", only_first(1, [["chat", "-p", "a"], ["chat", "-p", "a", "-ngl", "0"]])
)
def test_a_library_that_lacks_a_function_is_named(tiny, tmp_path, arguments):
    ggml = next((llama_cpp.llama_cpp._base_path).glob("libggml-base.*"))
    shutil.copy(ggml, tmp_path / "libllama.so")
    run = python(COMMAND, *arguments, tiny.path, LLAMA_CPP_LIB_PATH=str(tmp_path))
    assert (run.returncode, run.stderr.count("\n")) == (2, 1), run.stderr
    assert f"the libllama in {tmp_path} lacks the function llama_" in run.stderr


@pytest.mark.parametrize(("sysctl", "threads"), [("echo 6", 6), ("exit 1", 10)])
def test_a_mac_decodes_on_its_performance_cores(tmp_path, monkeypatch, sysctl, threads):
    (tmp_path / "sysctl").write_text(f'#!/bin/sh\n[ "$2" = hw.perflevel0.physicalcpu ] && {sysctl}')
    (tmp_path / "sysctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(resources, "usable_cores", lambda: 10)
    monkeypatch.setattr(resources.psutil, "cpu_count", lambda logical: 10)
    assert resources.decode_threads() == threads

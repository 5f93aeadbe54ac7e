"""Have pip install packages for this Python. It shows its own progress and failures on stderr."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from ...report import SetupError
from ..libllama import BINDING

_PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
_CACHED_NAME = BINDING.replace("-", "_").replace("==", "-")
_STDERR = 2


def install(*arguments: str, **variables: str) -> None:
    """Run `pip install`. Raises SetupError, with a clause as its cause, if it fails."""
    done = subprocess.run(
        [*_installer(), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=_STDERR,
        env=os.environ | variables,
    )
    if done.returncode:
        raise SetupError("pip failed, and its reason is above")


def unpack_wheels(folder: Path, *arguments: str, **variables: str) -> None:
    """Download wheels into a folder. They are too large for pip's cache, and for many a /tmp."""
    options = ["--target", str(folder), "--no-deps", "--no-cache-dir", "--only-binary", ":all:"]
    install(*options, *arguments, TMPDIR=str(folder.parent), **variables)


def compile_binding(folder: Path, *, is_cached: bool, **variables: str) -> None:
    """Compile llama.cpp into a folder, or take the wheel that pip has cached if `is_cached`."""
    options = ["--target", str(folder), "--no-deps", "--no-binary", "llama-cpp-python"]
    cache = [] if is_cached and find_spec("pip") else ["--no-cache-dir"]
    install(*options, *cache, BINDING, **variables)


def has_cached_binding() -> bool:
    """True if pip would take a wheel that it compiled earlier, whatever the flags were."""
    return bool(_cache("list", "--format=abspath").strip())


def remove_cached_binding() -> None:
    """Make pip compile the binding again."""
    _cache("remove")


def _cache(*arguments: str) -> bytes:
    return subprocess.run([*_PIP, "cache", *arguments, _CACHED_NAME], capture_output=True).stdout


def _installer() -> list[str]:
    """pipx and uv make environments that have no pip."""
    if find_spec("pip"):
        return [*_PIP, "install"]
    if shutil.which("uv"):
        return ["uv", "pip", "install", "--python", sys.executable]
    if shutil.which("pip"):
        return ["pip", "--python", sys.executable, "install"]
    raise SetupError("neither pip nor uv is installed")

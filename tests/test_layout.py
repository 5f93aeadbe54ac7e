import ast
import os
import shutil
import subprocess
import sys
import zipfile
from importlib import import_module

import pytest

from .support.real import ROOT

# From the top down. A package may import only those after it.
LAYERS = [
    "cli",
    "server",
    "release",
    "audit",
    "chat",
    "convert",
    "measure",
    "quant",
    "library",
    "engine",
    "model",
    "eog",
    "markup",
    "vocab",
    "storage",
    "native",
    "system",
    "options",
    "report",
]
SOURCES = sorted(path for layer in LAYERS for path in (ROOT / layer).rglob("*.py"))


def imported_packages(path):
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level == len(package) + 1:
            yield node.module.split(".")[0]
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_every_package_has_a_layer():
    packages = {path.parent.name for path in ROOT.glob("*/__init__.py")}
    assert packages == {*LAYERS, "tests"}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    forbidden = {*LAYERS[: LAYERS.index(layer)], "glmtool", "torch", "transformers"}
    forbidden |= {"convert"} if layer in ("chat", "server") else set()
    forbidden |= set() if layer == "native" else {"llama_cpp"}
    for path in (ROOT / layer).rglob("*.py"):
        assert not {name.split(".")[0] for name in imported_packages(path)} & forbidden, path


@pytest.mark.parametrize("layer", LAYERS)
def test_public_names_exist(layer):
    package = import_module(f"glmtool.{layer}")
    assert all(hasattr(package, name) for name in package.__all__)


def test_the_wheel_holds_every_source_file_and_no_other(tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "*.gguf", "*.so")
    copy = shutil.copytree(ROOT, tmp_path / "copy", ignore=ignored)
    build = ["wheel", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    command = [sys.executable, "-m", "pip", *build, "-w", tmp_path, copy]
    subprocess.run(command, check=True, env=os.environ | {"CC": "false"})  # the C is optional
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    expected = {f"glmtool/{path.relative_to(ROOT)}" for path in SOURCES}
    expected |= {f"glmtool/{path.relative_to(ROOT)}" for path in ROOT.glob("server/page/*.*")}
    assert {name for name in names if ".dist-info/" not in name and name[-4:] != ".pyi"} == expected


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("glmtool.cli.main", {"numpy", "gguf", "rich", "prompt_toolkit", "huggingface_hub"}),
        ("glmtool.audit.inspection", {"pydantic", "llama_cpp", "glmtool.convert"}),
        ("glmtool.convert", {"pydantic", "llama_cpp", "huggingface_hub", "torch", "transformers"}),
        ("glmtool.chat", {"llama_cpp", "glmtool.convert"}),
    ],
)
def test_slow_imports_wait_until_they_are_needed(module, unwanted):
    use = f"{module}.build_app()" if module.endswith("main") else "pass"
    program = f"import sys, {module}; {use}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not unwanted & set(loaded)


def test_the_benchmarks_import(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts" / "lib")
    assert "search" in import_module("benchmarks.__main__").BENCHMARKS

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections import Counter, defaultdict
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

from .support.examples import EXAMPLES
from .support.real import ROOT

# From the top down. A package may import only those after it.
LAYERS = [
    "cli",
    "server",
    "agents",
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
    "version",
]
# A name may mean a checkpoint, which is converted before it runs.
UPWARD = {("library", "runnable"): {"convert"}}
SOURCES = sorted(path for layer in LAYERS for path in (ROOT / layer).rglob("*.py"))


def module_of(path):
    return tuple(
        part for part in path.relative_to(ROOT).with_suffix("").parts if part != "__init__"
    )


MODULES = {module_of(path): path for path in SOURCES}
# The parts of a package, from the top down. Its loose modules are held only by the test of circles.
INNER_LAYERS = {
    ("convert",): ["optimize", "write", "read"],
    ("markup",): [
        "derive",
        "history",
        "templates",
        "grammar",
        "reply",
        "formats",
        "messages",
        "schema",
    ],
}


@cache
def imports(path):
    """Return the modules of ours that a file imports anywhere, and the outside packages."""
    package, ours, outside = path.relative_to(ROOT).parts[:-1], set(), set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = (
                *package[: len(package) - node.level + 1],
                *filter(None, (node.module or "").split(".")),
            )
            named = ((*base, alias.name) for alias in node.names)
            ours |= {module if module in MODULES else base for module in named}
        elif isinstance(node, ast.ImportFrom):
            outside.add(node.module.split(".")[0])
        elif isinstance(node, ast.Import):
            outside |= {alias.name.split(".")[0] for alias in node.names}
    return ours, outside


def graph_of(package):
    """Which parts of a package import which. A subpackage is one part, and __init__.py another."""
    depth, graph = len(package), defaultdict(set)
    for module, path in MODULES.items():
        if module[:depth] == package:
            inside = (other for other in imports(path)[0] if other[:depth] == package)
            part = "".join(module[depth : depth + 1])
            graph[part] |= {"".join(other[depth : depth + 1]) for other in inside} - {part}
    return graph


def test_every_package_has_a_layer():
    packages = {path.parent.name for path in ROOT.glob("*/__init__.py")}
    assert packages == {*LAYERS, "tests"}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    forbidden = {*LAYERS[: LAYERS.index(layer)], *(["convert"] * (layer in ("chat", "server")))}
    unwanted = {"glmtool", "torch", "transformers", *(["llama_cpp"] * (layer != "native"))}
    for path in (ROOT / layer).rglob("*.py"):
        upward = {module[0] for module in imports(path)[0]} & forbidden
        assert upward == UPWARD.get(module_of(path), set()), path
        assert not imports(path)[1] & unwanted, path


@pytest.mark.parametrize("package", INNER_LAYERS, ids=".".join)
def test_imports_point_down_inside_a_package(package):
    layers, graph = INNER_LAYERS[package], graph_of(package)
    assert {path.parent.name for path in ROOT.joinpath(*package).glob("*/__init__.py")} == {*layers}
    for index, layer in enumerate(layers):
        assert not graph[layer] & {*layers[:index]}, layer


def test_the_search_and_gptq_know_nothing_of_each_other():
    graph = graph_of(("convert", "optimize"))
    assert graph["search"] and "gptq" not in graph["search"] and "search" not in graph["gptq"]


@pytest.mark.parametrize(
    "package", [m for m, p in MODULES.items() if p.stem == "__init__"], ids=".".join
)
def test_no_imports_form_a_circle(package):
    TopologicalSorter(graph_of(package)).prepare()  # it raises an error that names the circle


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text()) for path in SOURCES)
    names = Counter(n.name for tree in trees for n in tree.body if isinstance(n, ast.ClassDef))
    assert not [name for name, count in names.items() if count > 1 and name[0] != "_"]


@pytest.mark.parametrize("layer", ["convert", "release", "chat", "server", "library", "report"])
def test_public_names_exist(layer):
    package = import_module(f"glmtool.{layer}")
    assert all(hasattr(package, name) for name in package.__all__)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("wheel")
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "*.gguf", "*.so")
    copy = shutil.copytree(ROOT, tmp_path / "copy", ignore=ignored)
    build = ["wheel", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    command = [sys.executable, "-m", "pip", *build, "-w", tmp_path, copy]
    subprocess.run(command, check=True, env=os.environ | {"CC": "false"})  # the C is optional
    return next(tmp_path.glob("*.whl"))


def test_the_wheel_holds_every_source_file_and_no_other(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    expected = {f"glmtool/{path.relative_to(ROOT)}" for path in SOURCES}
    patterns = ("*/py.typed", "server/page/static/**/*.*")
    patterns += tuple(f"{layer}/**/*.{kind}" for layer in LAYERS for kind in ("txt", "toml"))
    expected |= {f"glmtool/{p.relative_to(ROOT)}" for each in patterns for p in ROOT.glob(each)}
    assert {f"glmtool/{layer}/py.typed" for layer in LAYERS} <= expected
    assert {name for name in names if ".dist-info/" not in name and name[-4:] != ".pyi"} == expected


MISTAKES = """\
from glmtool.chat import Chat, Hardware
from glmtool.library import pull
from glmtool.report import GlmtoolError
Hardware(cache_type_k="q9")
Chat("a").reply("Hi", tool_choice="requierd")
Chat("a", temperature=0)
size: int = pull("a")
print(GlmtoolError().code == "not_found")
"""
# What only our own modules import. Reading those would take mypy minutes.
UNSEEN = (
    "numpy scipy gguf llama_cpp llguidance huggingface_hub tokenizers fastapi starlette uvicorn"
)
UNSEEN += " torch transformers distributed dask PIL jinja2 rich pygments jsonschema markdown_it"


def test_the_examples_pass_strict_type_checks_against_the_wheel(wheel):
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-compile", "--target", "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, wheel], check=True)
    (folder := Path("examples")).mkdir()
    for name, code in (EXAMPLES | {"mistakes": MISTAKES}).items():
        # The ollama client's own signatures have a bare Callable.
        lenience = "# pyright: reportUnknownMemberType=false\n" * ("import ollama" in code)
        (folder / f"{name}.py").write_text(lenience + code)
    unseen = [f"{name}.*" for name in UNSEEN.split()]
    (folder / "pyproject.toml").write_text(
        '[tool.pyright]\ntypeCheckingMode = "strict"\n[tool.mypy]\nstrict = true\n'
        f'[[tool.mypy.overrides]]\nmodule = {unseen}\nfollow_imports = "skip"\n'
        "follow_imports_for_stubs = true\n"
    )
    environment = os.environ | {"PYTHONPATH": str(Path("site").absolute())}
    for checker in (["mypy", "."], ["pyright", "--pythonpath", sys.executable]):
        command = [sys.executable, "-m", *checker]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        faults = set(re.findall(r"(\w+)\.py:(\d+):.* error", done.stdout))
        assert faults == {("mistakes", str(line)) for line in range(4, 9)}, (
            done.stdout + done.stderr
        )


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

"""An environment to install llama.cpp in, with stand-ins for the driver, the wheels and the source.

A stand-in wheel holds a few lines that run the real binding, so llama.cpp itself is never copied.
"""

import os
import platform
import re
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import llama_cpp
import pytest

from .real import ROOT

NAME = "NVIDIA GeForce RTX 3090"
NVCC = "echo release {} sm_75 sm_86 sm_90 sm_120"
VERSION = llama_cpp.__version__
FOR_CPU = f"""
__version__ = {VERSION!r}
__path__.append({llama_cpp.__path__[0]!r})
from glmtool.native import devices
real = devices.ggml
def has(*more, **features):
    names = ["CPU", *more]
    registry = {{
        "ggml_backend_reg_count": lambda: len(names),
        "ggml_backend_reg_get": names.__getitem__,
        "ggml_backend_reg_name": str.encode,
    }}
    devices.ggml = lambda name, *types: registry.get(name) or real(name, *types)
    devices._features = lambda name: features
has()
devices.gpus = list
"""
WITH_RPC = FOR_CPU + "has('RPC')\n"
# It loads its CUDA library, and offers the CPU as a GPU.
FOR_GPU = f"""{FOR_CPU}
import ctypes
cuda = ctypes.CDLL(__path__[0] + "/lib/libggml-cuda.so")
has("CUDA")
devices.gpus = lambda: [devices.Gpu("CPU", {NAME!r}, 1, 1)]
"""
# The source's build backend. It notes each build, and has RPC only if it is asked to.
_BACKEND = """
import os, shutil
def build_wheel(folder, *_, **__):
    flags = os.environ.get("CMAKE_ARGS", "")
    with open(os.environ["BUILD_LOG"], "a") as log:
        print(flags, file=log)
    source = "rpc" if "-DGGML_RPC=ON" in flags else "plain"
    return os.path.basename(shutil.copy(f"{source}/{os.listdir(source)[0]}", folder))
def prepare_metadata_for_build_wheel(folder, *_, **__):
    import glob, zipfile
    wheel = zipfile.ZipFile(glob.glob("plain/*")[0])
    names = [name for name in wheel.namelist() if ".dist-info/" in name]
    wheel.extractall(folder, names)
    return names[0].split("/")[0]
"""
_PACKAGES = Path(sysconfig.get_path("purelib"))
_NOT_LINKED = re.compile(
    r"llama_cpp|nvidia|glmtool|__|(pip|typing_extensions\.py|lib|lib64|include|.*\.pth)$"
)
_PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'

needs_cuda_wheels = pytest.mark.skipif(
    platform.machine() != "x86_64" or platform.libc_ver() < ("glibc", "2.35"),
    reason="no CUDA wheel is offered on this platform",
)


def nvidia_smi(cuda="12.4", *capabilities):
    rows = "; ".join(f"echo '550.54.14, {n}, 24576, {NAME}'" for n in capabilities or ["8.6"])
    return f"""case "$1" in --query-gpu=*) {rows} ;; *) echo '| CUDA Version: {cuda} |' ;; esac"""


def write_wheel(folder, name, version, files, tag="any", requires=""):
    stem = f"{name.replace('-', '_')}-{version}"
    files = files | {
        f"{stem}.dist-info/METADATA": (
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            + (requires and f"Requires-Dist: {requires}\n")
        ),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nTag: py3-none-{tag}\n",
    }
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{file},,\n" for file in [*files, record])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{stem}-py3-none-{tag}.whl", "w") as wheel:
        for file, content in files.items():
            wheel.writestr(file, content)
    return path


def write_binding(folder, source, libraries=(), version=VERSION, **more):
    files = {f"llama_cpp/lib/{name}": content for name, content in dict(libraries).items()}
    files |= {"llama_cpp/__init__.py": source, "llama_cpp/lib/libmtmd.so": ""}
    return write_wheel(folder, "llama-cpp-python", version, files, **more)


def shared_library(path, source, *linked):
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, "-x", "c", "-"]
    subprocess.run([*command, "-x", "none", *linked], input=source.encode(), check=True)
    return path.read_bytes()


class Sandbox:
    """A virtual environment that has only pip, on a machine with no GPU and no network."""

    def __init__(self, folder):
        self.folder, self.index, self.pypi = folder, folder / "index", folder / "pypi"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
        (self.site,) = folder.glob("venv/lib/*/site-packages")
        for name in ("pip", "typing_extensions.py"):  # the real binding imports that
            (self.site / name).symlink_to(_PACKAGES / name)
        self.program("nvidia-smi", "exit 9")
        self.pypi.mkdir()
        self.environment = {
            "PATH": f"{folder}:{os.environ['PATH']}",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(self.pypi),
            "PIP_CACHE_DIR": str(folder / "cache"),
            "GLMTOOL_VENV": str(folder / "venv"),
            "GLMTOOL_WHEELS": str(self.index),
            "CXX": "true",
            "CUDA_HOME": str(folder),
            "BUILD_LOG": str(folder / "builds"),
        }

    def program(self, name, body):
        (self.folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.folder / name).chmod(0o755)

    def publish(self, kind, source, libraries=(), **more):
        """Put a wheel in the makers' index."""
        tag = "manylinux_2_35_x86_64" if kind.startswith("cu") else "any"
        return write_binding(
            self.index / kind / "llama-cpp-python", source, libraries, tag=tag, **more
        )

    def publish_cuda(self):
        """Put CUDA 12.4's packages on PyPI, and return a CUDA backend that needs them."""
        cublas, backend = self.folder / "libcublas.so.12", self.folder / "libggml-cuda.so"
        files = {f"nvidia/cublas/lib/{cublas.name}": shared_library(cublas, "void ours() {}")}
        write_wheel(self.pypi, "nvidia-cublas-cu12", "12.4.5.8", files)
        write_wheel(self.pypi, "nvidia-cuda-runtime-cu12", "12.4.127", {})
        self.program("nvidia-smi", nvidia_smi())
        return {backend.name: shared_library(backend, "void ours(); void f() { ours(); }", cublas)}

    def publish_source(self):
        """Put the binding's source on PyPI."""
        write_binding(self.folder / "source/plain", FOR_CPU)
        write_binding(self.folder / "source/rpc", WITH_RPC, {"libggml-rpc.so": ""})
        (self.folder / "source/backend.py").write_text(_BACKEND)
        (self.folder / "source/pyproject.toml").write_text(_PROJECT)
        with tarfile.open(self.pypi / f"llama_cpp_python-{VERSION}.tar.gz", "w:gz") as archive:
            archive.add(self.folder / "source", f"llama_cpp_python-{VERSION}")

    def preinstall(self, source, libraries=(), **more):
        wheel = write_binding(self.folder / "earlier", source, libraries, **more)
        zipfile.ZipFile(wheel).extractall(self.site)

    def add_glmtool(self):
        """Install glmtool and its other dependencies as pip would, with no scripts."""
        for path in _PACKAGES.iterdir():
            if not _NOT_LINKED.match(path.name):
                (self.site / path.name).symlink_to(path)
        (self.site / "glmtool").mkdir()
        for package in (path.parent for path in ROOT.glob("*/py.typed")):
            (self.site / "glmtool" / package.name).symlink_to(package)

    @property
    def builds(self):
        """The flags of each build from source so far."""
        log = self.folder / "builds"
        return log.read_text().splitlines() if log.exists() else []

    def files(self):
        """The content of each file of the binding's and of NVIDIA's."""
        paths = (p for name in ("llama_cpp*", "nvidia*") for p in self.site.glob(f"{name}/**/*"))
        return {p: p.read_bytes() for p in paths if p.is_file() and p.suffix != ".pyc"}

    def start(self, *command, **variables):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=self.environment | variables, cwd=self.folder, **pipes)

    def start_python(self, program, *arguments, **variables):
        return self.start(
            self.folder / "venv/bin/python", "-P", "-c", program, *arguments, **variables
        )

    def bash(self, commands, **variables):
        """Run commands as one of our scripts does. Returns the exit status, stdout and stderr."""
        script = (
            f"set -euo pipefail; source '{ROOT.resolve()}/scripts/lib/environment.sh'; {commands}"
        )
        return finished(self.start("bash", "-c", script, **variables))


def finished(process):
    out, log = process.communicate()
    return process.returncode, out, log

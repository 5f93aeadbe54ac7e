"""Which llama.cpp the first run takes, with stand-ins for the makers' index and the compiler."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support import hub
from tests.support.real import ROOT

VERSION = version("llama-cpp-python")
BINDING = """
llama_backend_init = lambda: None
llama_print_system_info = lambda: b"CPU : OPENMP = 1 | {}"
llama_supports_gpu_offload = lambda: {}
"""
FOR_CPU, FOR_GPU = BINDING.format("", False), BINDING.format("", True)
RUN = f"""
set -euo pipefail
source {ROOT}/scripts/lib/environment.sh
install_llama() {{ echo compiled; }}
has_mtmd() {{ true; }}
get_llama
! has_llama || echo installed
"""


def publish(index, kind, source):
    (folder := index / kind / "llama-cpp-python").mkdir(parents=True)
    name = f"llama_cpp_python-{VERSION}"
    files = {
        "llama_cpp/__init__.py": source,
        "llama_cpp/lib/libmtmd.so": "",
        f"{name}.dist-info/METADATA": f"Name: llama-cpp-python\nVersion: {VERSION}\n",
        f"{name}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        f"{name}.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w") as wheel:
        for file, text in files.items():
            wheel.writestr(file, text)


@pytest.fixture
def first_run(tmp_path):
    venv, index = tmp_path / "venv", tmp_path / "index"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "pip").symlink_to(Path(sysconfig.get_path("purelib")) / "pip")
    index.mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=index)
    with hub.serving(partial(ThreadingHTTPServer, ("127.0.0.1", 0), handler)) as server:

        def run(wheels, **more):
            for kind, source in wheels.items():
                publish(index, kind, source)
            environment = {
                "PATH": f"{tmp_path}:{os.environ['PATH']}",
                "PIP_NO_INDEX": "1",
                "GLMTOOL_VENV": str(venv),
                "GLMTOOL_WHEELS": f"http://127.0.0.1:{server.server_port}",
                "CXX": "true",
                **more,
            }
            done = subprocess.run(["bash", "-c", RUN], env=environment, capture_output=True)
            assert done.returncode == 0, done.stderr
            return done.stdout.decode().split(), done.stderr.decode()

        fake_driver(tmp_path, "exit 9")
        yield run


def fake_driver(folder, body):
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{body}\n")
    (folder / "nvidia-smi").chmod(0o755)


@pytest.mark.parametrize(
    ("wheels", "environment", "outcome", "said"),
    [
        ({"cpu": FOR_CPU}, {}, "installed", "Using the prebuilt llama.cpp for cpu"),
        ({}, {}, "compiled", "Building llama.cpp"),
        ({"cpu": "raise OSError('GLIBC_9 not found')"}, {}, "compiled", "GLIBC_9 not found"),
        ({"cpu": "import os; os.kill(os.getpid(), 9)"}, {}, "compiled", "does not work here"),
        ({"cpu": BINDING.format("AVX = 1 | SVE = 1", False)}, {}, "compiled", "processor lacks"),
        ({"cpu": FOR_CPU}, {"CMAKE_ARGS": "-DGGML_BLAS=ON"}, "compiled", "Building llama.cpp"),
    ],
)
def test_a_wheel_is_kept_only_if_it_works(first_run, wheels, environment, outcome, said):
    done, log = first_run(wheels, **environment)
    assert done == [outcome] and said in log


def test_a_gpu_gets_the_newest_wheel_that_its_driver_and_its_cublas_allow(first_run, tmp_path):
    fake_driver(tmp_path, "echo 'GPU 0: A card'; echo '| CUDA Version: 12.4 |'")
    build = ["cc", "-shared", "-x", "c", os.devnull, "-o", tmp_path / "libcublas.so.12"]
    subprocess.run(build, check=True)
    wheels = {"cpu": FOR_CPU, **dict.fromkeys(("cu121", "cu124", "cu125", "cu130"), FOR_GPU)}
    done, log = first_run(wheels, LD_LIBRARY_PATH=str(tmp_path))
    assert done == ["installed"] and "Using the prebuilt llama.cpp for cu124" in log


def test_the_proof_passes_on_a_real_build():
    subprocess.run([sys.executable, "-P", ROOT / "scripts/lib/prove_llama.py", "cpu"], check=True)

"""doctor --fix, in an environment like a pip install, with stand-ins for all that it downloads."""

import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from glmtool.native.install.builds import FLAGS, IMAGES, INSTRUCTIONS
from glmtool.native.install.proof import fault_of
from tests.support.installing import (
    FOR_CPU,
    FOR_GPU,
    NVCC,
    Sandbox,
    finished,
    needs_cuda_wheels,
    nvidia_smi,
    shared_library,
    write_wheel,
)

pytestmark = needs_cuda_wheels
COMMAND = "from glmtool.cli.main import main; main()"
KILL_AT_MOVE = """
import itertools, os, pathlib
count, replace = itertools.count(), pathlib.Path.replace
pathlib.Path.replace = lambda *a: os.kill(os.getpid(), 9) if next(count) == {} else replace(*a)
"""


@pytest.fixture
def sandbox(tmp_path):
    sandbox = Sandbox(tmp_path)
    sandbox.add_glmtool()
    sandbox.preinstall(FOR_CPU, {"libggml-old.so": ""})
    sandbox.backend = sandbox.publish_cuda()
    return sandbox


def start(sandbox, *flags, before="", **variables):
    return sandbox.start_python(before + COMMAND, "doctor", "--json", *flags, **variables)


def doctor(sandbox, *flags, **more):
    """Returns the exit status, the number of GPUs in use, and stderr."""
    status, out, log = finished(start(sandbox, *flags, **more))
    return status, len(json.loads(out)["gpus"]) if out else None, log


def names(sandbox):
    return {path.name for path in sandbox.files()}


def test_the_proof_passes_on_a_real_build():
    assert fault_of([IMAGES, INSTRUCTIONS]) is None


def test_a_driver_alone_is_enough(sandbox):
    sandbox.publish("cu124", FOR_GPU, sandbox.backend)
    (own := sandbox.site / "llama_cpp/lib/mine.so").write_text("The user's")
    status, gpus, log = doctor(sandbox, "--fix")
    assert (status, gpus) == (0, 1), log
    assert "libcublas.so.12" in names(sandbox) and "libggml-old.so" not in names(sandbox)
    assert own.exists() and not (sandbox.site / ".glmtool-install").exists()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("wheel", "said"),
    [
        (FOR_CPU, "it finds no GPU"),
        (f"{FOR_GPU}import os; os.abort()", "it crashes"),
        (FOR_GPU.replace('Gpu("CPU"', 'Gpu("CUDA9"'), "it cannot start on CUDA9"),
        (None, "No matching distribution"),
    ],
    ids=range(4),
)
def test_a_build_that_fails_changes_nothing(sandbox, wheel, said):
    if wheel:
        sandbox.publish("cu124", wheel, sandbox.backend)
    before = sandbox.files()
    status, _, log = doctor(sandbox, "--fix")
    assert (status, said in log, sandbox.files()) == (2, True, before), log
    assert not (sandbox.site / ".glmtool-install").exists()


@pytest.mark.exhaustive
def test_two_at_once_install_once(sandbox):
    sandbox.publish("cu124", FOR_GPU, sandbox.backend)
    done = [finished(each) for each in [start(sandbox, "--fix"), start(sandbox, "--fix")]]
    assert sorted((status, "Getting" in log) for status, _, log in done) == [(0, False), (0, True)]


@pytest.mark.exhaustive
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_kill_during_the_proof_leaves_the_working_build(sandbox, stop):
    kill = "import os\nif n := os.environ.get('STOP'): os.kill(os.getppid(), int(n))\n"
    sandbox.publish("cu124", kill + FOR_GPU, sandbox.backend)
    before = sandbox.files()
    assert doctor(sandbox, "--fix", STOP=str(int(stop)))[0] in (-stop, 128 + stop)
    assert sandbox.files() == before
    assert doctor(sandbox, "--fix")[:2] == (0, 1)
    assert not (sandbox.site / ".glmtool-install").exists()


@pytest.mark.exhaustive
@pytest.mark.parametrize("moved", [0, 7, 14, 17])
def test_a_kill_during_the_move_is_finished_with_no_download(sandbox, moved):
    wheel = sandbox.publish("cu124", FOR_GPU, sandbox.backend)
    assert doctor(sandbox, "--fix", before=KILL_AT_MOVE.format(moved))[0] == -signal.SIGKILL
    wheel.unlink()
    assert doctor(sandbox, "--fix") == (0, 1, "")
    assert "libggml-old.so" not in names(sandbox)


@pytest.mark.exhaustive
def test_a_cuda_build_that_lacks_its_libraries_gets_only_those(sandbox):
    sandbox.preinstall(FOR_GPU + "# compiled here", sandbox.backend)
    assert doctor(sandbox)[:2] == (1, 0)
    assert doctor(sandbox, "--fix")[:2] == (0, 1)
    assert (sandbox.site / "llama_cpp/__init__.py").read_text().endswith("# compiled here")


@pytest.mark.exhaustive
def test_the_release_of_cuda_that_torch_installed_is_kept(sandbox):
    theirs = write_wheel(sandbox.folder, "nvidia-cuda-runtime-cu12", "12.1.105", {})
    zipfile.ZipFile(theirs).extractall(sandbox.site)
    cublas = {"nvidia/lib/libcublas.so.12": (sandbox.folder / "libcublas.so.12").read_bytes()}
    write_wheel(sandbox.pypi, "nvidia-cublas-cu12", "12.1.3.1", cublas)
    sandbox.publish("cu121", FOR_GPU, sandbox.backend)
    assert doctor(sandbox, "--fix")[:2] == (0, 1)
    found = sorted(path.stem.rpartition("-")[2] for path in sandbox.site.glob("nvidia_*"))
    assert found == ["12.1.105", "12.1.3.1"]


@pytest.mark.exhaustive
def test_another_version_that_crashes_is_replaced(sandbox):
    sandbox.program("nvidia-smi", "exit 9")
    (info,) = sandbox.site.glob("llama_cpp_python-*")
    shutil.rmtree(info)
    sandbox.preinstall("import os; os.abort()", version="0.3.16")
    sandbox.publish("cpu", FOR_CPU)
    assert doctor(sandbox, "--fix")[:2] == (0, 0)
    assert [*sandbox.site.glob("llama_cpp_python-*")] == [info]


@pytest.mark.exhaustive
def test_compiling_adds_rpc(sandbox):
    sandbox.program("nvidia-smi", "exit 9")
    sandbox.publish_source()
    status, out, log = finished(start(sandbox, "--compile"))
    assert (status, json.loads(out)["rpc"], sandbox.builds) == (0, True, [FLAGS]), log


@pytest.mark.exhaustive
def test_compiling_never_gives_up_the_gpu(sandbox):
    sandbox.publish_source()  # which builds for the CPU, whatever it is asked for
    sandbox.publish("cu124", FOR_GPU, sandbox.backend)
    doctor(sandbox, "--fix")
    before = sandbox.files()
    assert (doctor(sandbox, "--compile")[0], sandbox.builds) == (2, [])
    sandbox.program("nvcc", NVCC.format("12.4"))
    assert doctor(sandbox, "--compile", CUDACXX="nvcc")[0] == 2
    (flags,) = sandbox.builds
    assert flags.startswith(f"{FLAGS} -DGGML_CUDA=ON ") and flags.endswith("=86-real")
    assert sandbox.files() == before


LINKS_CUBLAS = """
int cublasGetProperty(int, int *), cudaRuntimeGetVersion(int *);
int cublas_major(void) { int n = 0; cublasGetProperty(0, &n); return n; }
int runtime_version(void) { int n = 0; cudaRuntimeGetVersion(&n); return n; }
"""
WHAT_LOADS = """
from glmtool.native.libllama import llama
llama()
from llama_cpp import cuda
mapped = {line.split()[-1] for line in open("/proc/self/maps") if "/libcu" in line}
print(cuda.cublas_major(), *mapped)
"""


@pytest.mark.peer
@pytest.mark.parametrize(
    ("cuda", "kind", "linked"),
    [
        ("13.0", "cu130", ["nvidia-cublas==13.1.0.3", "nvidia-cuda-runtime==13.0.96"]),
        ("12.9", "cu125", ["nvidia-cublas-cu12==12.5.3.2", "nvidia-cuda-runtime-cu12==12.5.82"]),
    ],
)
def test_a_library_that_links_cublas_loads_from_pypi_alone(tmp_path, cuda, kind, linked):
    toolkit, major = tmp_path / "toolkit", cuda[:2]
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", toolkit]
    subprocess.run([*install, *linked], check=True)
    libraries = [*toolkit.rglob(f"libcublas.so.{major}"), *toolkit.rglob(f"libcudart.so.{major}")]
    backend = shared_library(tmp_path / "libggml-cuda.so", LINKS_CUBLAS, *libraries)
    shutil.rmtree(toolkit)

    sandbox = Sandbox(tmp_path)
    sandbox.add_glmtool()
    sandbox.preinstall(FOR_CPU)
    sandbox.program("nvidia-smi", nvidia_smi(cuda))
    sandbox.publish(kind, FOR_GPU, {"libggml-cuda.so": backend})
    ours = {name: value for name, value in sandbox.environment.items() if "PIP_" not in name}
    sandbox.environment = os.environ | ours | {"LD_LIBRARY_PATH": "", "PYTHONPATH": ""}
    status, gpus, log = doctor(sandbox, "--fix")
    assert (status, gpus) == (0, 1), log

    found, *mapped = finished(sandbox.start_python(WHAT_LOADS))[1].split()
    assert found == major
    assert {Path(path).name.split(".")[0] for path in mapped} == {
        "libcudart",
        "libcublas",
        "libcublasLt",
    }
    assert all(Path(path).is_relative_to(sandbox.site / "nvidia") for path in mapped)

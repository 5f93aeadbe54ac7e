"""Which llama.cpp the first run takes, with stand-ins for the makers' index and the source."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from glmtool.native.install.builds import FLAGS
from tests.support import hub
from tests.support.cases import only_first
from tests.support.installing import (
    FOR_CPU,
    FOR_GPU,
    VERSION,
    Sandbox,
    finished,
    needs_cuda_wheels,
    write_wheel,
)

FIRST_RUN = "get_llama; has_llama"
# Everything that scripts/test installs, but glmtool itself
TESTS = "make_venv() { :; }; pip() { :; }; install_project test; has_rpc"


@pytest.fixture
def sandbox(tmp_path):
    sandbox = Sandbox(tmp_path)
    sandbox.publish_source()
    return sandbox


def test_a_wheel_that_works_is_installed_with_what_it_requires(sandbox):
    write_wheel(sandbox.pypi, "its-dependency", "1", {"its_dependency.py": ""})
    sandbox.publish("cpu", f"import its_dependency\n{FOR_CPU}", requires="its-dependency>=1")
    status, out, log = sandbox.bash(FIRST_RUN)
    assert (status, out, sandbox.builds) == (0, "", []), log


@pytest.mark.parametrize(
    ("wheel", "variables", "said"),
    only_first(
        1,
        [
            ("import os; os.kill(os.getpid(), 4)", {}, "it crashes (Illegal instruction"),
            (None, {}, "No matching distribution"),
            ("raise OSError('GLIBC_9 not found')", {}, "GLIBC_9 not found"),
            (f"{FOR_CPU}has(AVX='1', SVE='1')", {}, "which this processor lacks"),
            (f"{FOR_CPU}import sys; sys.modules['llama_cpp.mtmd_cpp'] = None", {}, "no libmtmd"),
            (FOR_CPU, {"CMAKE_ARGS": "-DGGML_BLAS=ON"}, "from source"),
            (FOR_CPU, {"GLMTOOL_WHEELS": "none"}, "from source"),
        ],
    ),
    ids=range(7),
)
def test_otherwise_it_is_compiled(sandbox, wheel, variables, said):
    if wheel:
        sandbox.publish("cpu", wheel)
    status, _, log = sandbox.bash(FIRST_RUN, **variables)
    assert status == 0 and said in log, log
    assert sandbox.builds == [f"{FLAGS} {variables.get('CMAKE_ARGS', '')}".strip()]


@pytest.mark.exhaustive
def test_with_no_wheel_and_no_compiler_it_fails(sandbox):
    status, _, log = sandbox.bash(FIRST_RUN, CXX="no-such")
    assert (status, "C++ compiler" in log, sandbox.files()) == (2, True, {})


@needs_cuda_wheels
@pytest.mark.exhaustive
@pytest.mark.parametrize("is_whole", [True, False])
def test_a_driver_alone_gets_cuda_and_its_download_is_shown(sandbox, is_whole):
    sandbox.publish("cpu", FOR_CPU)
    backend = sandbox.publish_cuda()
    for kind in ("cu125", "cu121", "cu124"):
        wheel = sandbox.publish(kind, FOR_GPU, backend)
    if not is_whole:
        wheel.write_bytes(wheel.read_bytes()[:-100])
    handler = partial(SimpleHTTPRequestHandler, directory=sandbox.index)
    with hub.serving(partial(ThreadingHTTPServer, ("127.0.0.1", 0), handler)) as server:
        index = f"http://127.0.0.1:{server.server_port}"
        status, _, log = sandbox.bash(f"{FIRST_RUN}; has_cuda_build", GLMTOOL_WHEELS=index)
    assert f"Downloading {index}/cu124/" in log
    assert (status, "is invalid" in log, "has no CUDA" in log) == (not is_whole,) * 3, log


@pytest.mark.parametrize("earlier", only_first(1, ["installed", "cached", "both", "nothing"]))
def test_the_tests_get_a_build_with_rpc_by_compiling_once(sandbox, earlier):
    if earlier in ("cached", "both"):
        compile_ = ["-m", "pip", "wheel", "--no-deps", f"llama-cpp-python=={VERSION}"]
        assert finished(sandbox.start(sandbox.folder / "venv/bin/python", *compile_))[0] == 0
    if earlier in ("installed", "both"):
        sandbox.preinstall(FOR_CPU)
        sandbox.bash(f"has_rpc() {{ :; }}; {TESTS}")  # leaves its stamp
    sandbox.publish("cpu", FOR_CPU)
    before = sandbox.builds
    for _ in range(2):
        status, _, log = sandbox.bash(TESTS)
        assert (status, sandbox.builds) == (0, [*before, FLAGS]), log


@pytest.mark.exhaustive
def test_another_clone_takes_the_build_from_the_cache(sandbox, tmp_path_factory):
    other = Sandbox(tmp_path_factory.mktemp("other"))
    shared = {n: sandbox.environment[n] for n in ("PIP_FIND_LINKS", "PIP_CACHE_DIR", "BUILD_LOG")}
    assert [each.bash(TESTS, **shared)[0] for each in (sandbox, other)] == [0, 0]
    assert sandbox.builds == [FLAGS]


def test_build_cuda_has_the_same_flags(sandbox):
    assert sandbox.bash('printf %s "$build_flags"')[1] == FLAGS

"""Which builds of llama.cpp suit this machine, best first."""

import os
import platform
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from ...system import nvidia
from ...system.packages import installed
from .. import cuda_runtime
from ..cuda_runtime import BINDING_NAME

GPU, IMAGES, RPC, INSTRUCTIONS = "GPU", "images", "RPC", "instructions"
"""What a build can be checked for. One compiled just now has this processor's instructions."""
INSTALL_COMPILER = "Install a C++ compiler (on Debian, build-essential)"

_WHEELS = "https://abetlen.github.io/llama-cpp-python/whl"
# For each CUDA that the binding's makers build wheels with: the capabilities that it runs on.
_WHEEL_CAPABILITIES = {
    (13, 2): range(75, 1000),
    (13, 0): range(75, 1000),
    **{(12, minor): range(60, 1000) for minor in range(5, 0, -1)},
    (11, 8): range(60, 90),
}
WHEEL_PTX = 90
"""For a later compute capability, a wheel has only this one's PTX, which the driver compiles."""
_WHEEL_GLIBC = (2, 35)
_SHORT_BUILD = Path(__file__).resolve().with_name("short_build.txt")
FLAGS = f'"-DCMAKE_PROJECT_llama.cpp_INCLUDE={_SHORT_BUILD}" -DGGML_RPC=ON -DGGML_RPC_RDMA=OFF'
"""CMake's flags for every build of ours."""


@dataclass(frozen=True, kw_only=True)
class Build:
    """A way to get llama.cpp. With no `links` and no `variables`, it keeps the installed one."""

    name: str
    cost: str = ""
    needs: frozenset[str] = frozenset()
    links: str | None = None
    """The page or the folder that lists a prebuilt wheel."""
    variables: dict[str, str] = field(default_factory=dict)
    """The environment in which to compile it."""
    is_cached: bool = False
    """True if pip may keep what it compiles. Its cache knows nothing of flags."""


def first_builds(*, compiles: bool) -> list[Build]:
    """List the builds for an environment that has no working one."""
    driver = nvidia.driver()
    for_gpu = cuda_builds(driver, compiles=compiles) if driver else []
    return for_gpu + plain_builds(compiles=compiles)


def cuda_builds(
    driver: nvidia.Driver, *, compiles: bool = False, keeps_rpc: bool = False
) -> list[Build]:
    """List the builds with CUDA that this driver and its cards can run.

    A wheel comes first, unless it would lose RPC or has only PTX for a card.
    """
    newest = nvidia.newest_cuda()
    wheels = [] if compiles else _cuda_wheels(driver, newest)
    compiled = _compiled_with_cuda(driver, newest)
    return compiled + wheels if keeps_rpc or needs_ptx(driver) else wheels + compiled


def plain_builds(*, compiles: bool = False) -> list[Build]:
    """List the builds for the CPU, or on a Mac for Metal."""
    is_mac = platform.system() == "Darwin"
    wheels = _wheels("metal", GPU) if is_mac else _wheels("cpu")
    target, cost = "Metal" if is_mac else "the CPU", "That takes about seven minutes on two cores."
    return ([] if compiles else wheels) + _compiled(target, cost)


def missing_runtime() -> list[Build]:
    """List the installed build itself, if PyPI has CUDA libraries that it lacks."""
    major, newest = cuda_runtime.needed_cuda(installed(BINDING_NAME)), nvidia.newest_cuda()
    if major and major <= newest[0] and cuda_runtime.missing_packages(major, newest):
        return [Build(name=f"NVIDIA's runtime and cuBLAS for CUDA {major}", needs=frozenset([GPU]))]
    return []


def needs_ptx(driver: nvidia.Driver) -> bool:
    """True if a card is newer than any that the wheels have compiled kernels for."""
    return max(driver.capabilities, default=0) > WHEEL_PTX


def why_no_cuda_wheel(driver: nvidia.Driver) -> str:
    """Say in a sentence why no prebuilt wheel is offered."""
    if not _wheels("cpu"):
        return "GLMTOOL_WHEELS or CMAKE_ARGS rules out a prebuilt wheel."
    if not _runs_cuda_wheels():
        return "The prebuilt wheels need x86-64 and glibc {}.{}.".format(*_WHEEL_GLIBC)
    if _cuda_wheels(driver, nvidia.newest_cuda()):
        return "No prebuilt wheel has kernels for it."
    return "No prebuilt wheel suits both the driver and the cards."


def _cuda_wheels(driver: nvidia.Driver, newest: tuple[int, int]) -> list[Build]:
    """Each is a large download, so only the newest of each major version is offered."""
    kinds: dict[int, str] = {}
    for (major, minor), capabilities in _WHEEL_CAPABILITIES.items():
        limit = min(newest, cuda_runtime.installed_cuda(major) or newest)
        if (major, minor) <= limit and all(each in capabilities for each in driver.capabilities):
            kinds.setdefault(major, f"cu{major}{minor}")
    usable = kinds.values() if _runs_cuda_wheels() else ()
    cost = "With NVIDIA's libraries, that downloads about 2.5 GB."
    return [wheel for kind in usable for wheel in _wheels(kind, GPU, cost=cost)]


def _runs_cuda_wheels() -> bool:
    name, version = platform.libc_ver()
    is_recent = name == "glibc" and tuple(map(int, version.split(".")[:2])) >= _WHEEL_GLIBC
    return is_recent and platform.machine() == "x86_64"


def _wheels(kind: str, *needs: str, cost: str = "") -> list[Build]:
    index = os.environ.get("GLMTOOL_WHEELS") or _WHEELS
    if index == "none" or os.environ.get("CMAKE_ARGS"):
        return []
    name, links = f"the prebuilt llama.cpp for {kind}", f"{index}/{kind}/llama-cpp-python/"
    return [
        Build(name=name, cost=cost, needs=frozenset([IMAGES, INSTRUCTIONS, *needs]), links=links)
    ]


def _compiled_with_cuda(driver: nvidia.Driver, newest: tuple[int, int]) -> list[Build]:
    toolkit = nvidia.toolkit()
    if not toolkit or toolkit.major > newest[0] or {*driver.capabilities} - toolkit.capabilities:
        return []
    targets = ";".join(f"{each}-real" for each in driver.capabilities) or "native"
    # Left to itself, CMake may pair this nvcc with another toolkit's libraries.
    root = Path(toolkit.nvcc).resolve().parent.parent
    flags = f'-DGGML_CUDA=ON "-DCUDAToolkit_ROOT={root}" -DCMAKE_CUDA_ARCHITECTURES={targets}'
    cost = "That takes about 80 minutes of processor time, spread over the cores."
    return _compiled("CUDA", cost, flags, GPU, CUDACXX=toolkit.nvcc)


def _compiled(
    target: str, cost: str, flags: str = "", *needs: str, **variables: str
) -> list[Build]:
    if not shutil.which((os.environ.get("CXX", "").split() or ["c++"])[0]):
        return []
    own = os.environ.get("CMAKE_ARGS", "")
    return [
        Build(
            name=f"llama.cpp from source for {target}",
            cost=cost,
            needs=frozenset(needs if own else [*needs, IMAGES, RPC]),  # theirs may turn these off
            variables={"CMAKE_ARGS": " ".join(filter(None, (FLAGS, flags, own))), **variables},
            is_cached=not (flags or own),
        )
    ]

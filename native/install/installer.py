"""Install the first build of llama.cpp that proves to work."""

import re
from collections.abc import Iterable
from dataclasses import replace
from importlib.metadata import Distribution
from pathlib import Path

from ...report import Reporter, SetupError
from ...system import nvidia
from ...system.packages import installed
from .. import cuda_runtime
from ..cuda_runtime import BINDING_NAME
from ..libllama import BINDING
from . import pip
from .builds import GPU, IMAGES, INSTALL_COMPILER, INSTRUCTIONS, RPC, Build, first_builds
from .proof import fault_of
from .staging import StagingArea


def install_at_first_run(reporter: Reporter, *, compiles: bool) -> None:
    """Give this environment a llama.cpp. With `compiles`, one that has RPC and reads images."""
    area = StagingArea()
    with area.locked(reporter):
        if installed(BINDING_NAME) and not fault_of(
            [IMAGES, RPC] * compiles
        ):  # another run has just done it
            return
        builds = first_builds(compiles=compiles)
        if not (build := install_first_working(builds, area, reporter)):
            remedy = "" if any(each.variables for each in builds) else f"{INSTALL_COMPILER}."
            raise SetupError("llama.cpp could not be installed.", remedy)
    if GPU not in build.needs and nvidia.driver():
        reporter.warning("This build has no CUDA for the NVIDIA GPU. `glmtool doctor` says more.")


def install_first_working(
    builds: Iterable[Build], area: StagingArea, reporter: Reporter
) -> Build | None:
    """Try each build in a locked area, and return the one that was installed, if any."""
    for build in builds:
        if build.is_cached and pip.has_cached_binding():
            name, needs = "the llama.cpp that pip compiled earlier", build.needs | {INSTRUCTIONS}
            if _attempt(replace(build, name=name, cost="", needs=needs), area, reporter):
                return build
            pip.remove_cached_binding()
        if _attempt(build, area, reporter):
            return build
    return None


def _attempt(build: Build, area: StagingArea, reporter: Reporter) -> bool:
    reporter.notice(f"Getting {build.name}. {build.cost}".strip())
    with area.folder() as staged:
        try:
            _stage(build, staged)
        except SetupError as error:
            reporter.warning(f"Could not get {build.name}: {error.cause}.")
            return False
        reporter.notice("Checking that it works here.")
        if fault := fault_of(build.needs, staged):
            reporter.warning(f"Cannot use {build.name}: {fault.rstrip('.')}.")
            return False
        area.accept(staged)
    reporter.notice(f"Using {build.name}.")
    return True


def _stage(build: Build, staged: Path) -> None:
    if build.links:
        links = ["--no-index", "--find-links", build.links]
        # An index that cannot be reached should not cost minutes.
        pip.unpack_wheels(staged, *links, BINDING, PIP_RETRIES="1")
    elif build.variables:
        pip.compile_binding(staged, is_cached=build.is_cached, **build.variables)
    new = installed(BINDING_NAME, staged)
    if new and (requirements := _missing_requirements(new)):
        pip.install("--quiet", *requirements)
    major = cuda_runtime.needed_cuda(new or installed(BINDING_NAME))
    if major and (packages := cuda_runtime.missing_packages(major, nvidia.newest_cuda())):
        pip.unpack_wheels(staged, *packages)


def _missing_requirements(package: Distribution) -> list[str]:
    """Only a first run lacks any. Those with a marker are for the binding's extras."""
    plain = (each for each in package.requires or () if ";" not in each)
    return [each for each in plain if not installed(re.split(r"[^\w.-]", each)[0])]

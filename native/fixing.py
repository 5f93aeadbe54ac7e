"""Carry out the advice of `diagnose`, as `glmtool doctor --fix` does."""

from collections.abc import Sequence
from dataclasses import replace

from ..report import Reporter, SetupError
from .diagnosis import INSTALL_TOOLKIT, Machine, diagnose, examine, unloadable
from .install.builds import GPU, INSTALL_COMPILER, Build, cuda_builds, plain_builds
from .install.installer import install_first_working
from .install.proof import in_new_process
from .install.staging import StagingArea


def fix_build(reporter: Reporter, *, compiles: bool = False) -> Machine:
    """Replace a faulty build of llama.cpp, and return the machine as it then is.

    With `compiles`, it replaces any build, and with one that is compiled here.
    """
    area = StagingArea()
    with area.locked(reporter):
        machine = _examined()
        problem = diagnose(machine)
        builds = _compiled(machine) if compiles else problem.builds if problem else ()
        if not builds:
            return machine
        if not install_first_working(builds, area, reporter):
            raise SetupError(
                "No new build of llama.cpp works here, so the installed one is unchanged.",
                "The reason for each is above.",
            )
        return _examined()


def _examined() -> Machine:
    """This process must not load a build that may crash it, or that it is about to replace."""
    try:
        return in_new_process(examine)
    except SetupError as error:
        return unloadable(error.cause)


def _compiled(machine: Machine) -> Sequence[Build]:
    """A build for a GPU is never replaced with one for the CPU."""
    builds = cuda_builds(machine.driver, compiles=True) if machine.driver else []
    if machine.cuda and machine.driver and not builds:
        raise SetupError("llama.cpp cannot be compiled for this GPU here.", f"{INSTALL_TOOLKIT}.")
    if not (builds := builds or plain_builds(compiles=True)):
        raise SetupError("llama.cpp cannot be compiled here.", f"{INSTALL_COMPILER}.")
    return [replace(each, needs=each.needs | {GPU}) for each in builds] if machine.gpus else builds

"""Find out why this build of llama.cpp cannot use an NVIDIA GPU, and how to fix that."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..options.hardware import Hardware
from ..report import GlmtoolError
from ..system import nvidia
from ..system.packages import installed
from . import cuda_runtime, devices
from .install import builds
from .install.builds import Build
from .libllama import LIBRARY_VARIABLE, start_errors

FIX = "glmtool doctor --fix"
INSTALL_TOOLKIT = "Install a C++ compiler, and a CUDA toolkit that suits the driver and the GPU"
_INSTALL_DRIVER = "Install NVIDIA's driver, or start this container with --gpus all."


@dataclass(frozen=True, kw_only=True)
class Machine:
    """What llama.cpp and NVIDIA's driver each report about this machine."""

    load_error: str | None = None
    """Why llama.cpp cannot be loaded at all."""
    start_error: str | None = None
    """What a backend said when it could not start."""
    backends: Sequence[devices.Backend] = ()
    gpus: Sequence[devices.Gpu] = ()
    driver: nvidia.Driver | None = None
    has_card: bool = False
    visible_devices: str | None = None
    has_prebuilt_cuda: bool = False

    @property
    def has_rpc(self) -> bool:
        return any(backend.name == builds.RPC for backend in self.backends)

    @property
    def cuda(self) -> devices.Backend | None:
        return next((backend for backend in self.backends if backend.name == "CUDA"), None)


@dataclass(frozen=True)
class Problem:
    """A fault in the installation, with advice and perhaps a command that fixes it."""

    cause: str
    advice: str
    command: str | None = None
    is_certain: bool = True
    builds: Sequence[Build] = ()
    """What `doctor --fix` tries, in order."""

    @property
    def remedy(self) -> str:
        return f"{self.advice} {self.command}" if self.command else self.advice

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"


def examine() -> Machine:
    """Ask llama.cpp and NVIDIA's driver about this machine."""
    try:
        backends = devices.backends()
    except GlmtoolError as error:
        return unloadable(str(error.__cause__))
    driver, has_cuda = nvidia.driver(), any(backend.name == "CUDA" for backend in backends)
    return Machine(
        start_error=next(iter(start_errors), None),
        backends=backends,
        gpus=devices.gpus(),
        driver=driver,
        has_card=bool(driver) or nvidia.has_card_on_bus(),
        visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
        has_prebuilt_cuda=has_cuda
        and cuda_runtime.is_prebuilt(installed(cuda_runtime.BINDING_NAME)),
    )


def unloadable(reason: str) -> Machine:
    """Ask only NVIDIA's driver about this machine, because llama.cpp cannot be loaded."""
    driver = nvidia.driver()
    has_card = bool(driver) or nvidia.has_card_on_bus()
    return Machine(load_error=reason, driver=driver, has_card=has_card)


def diagnose(machine: Machine) -> Problem | None:
    """Return the problem that keeps llama.cpp from loading or from using a GPU, if there is one."""
    driver = machine.driver
    if machine.load_error:
        return _cannot_load(machine.load_error, machine)
    if machine.gpus:
        return _wrong_architecture(machine)
    if driver is None:
        cause = "There is an NVIDIA GPU, but no driver for it is working."
        return Problem(cause, _INSTALL_DRIVER) if machine.has_card else None
    names = ", ".join(dict.fromkeys(card.name for card in driver.cards))
    if machine.cuda is None:
        return _rebuild(f"This build of llama.cpp has no CUDA, so {names} is not used.", machine)
    reason = (machine.start_error or "it gave no reason").rpartition("CUDA: ")[2]
    if "insufficient" in reason:
        cause = f"The driver of {names}, {driver.version}, is older than this build's CUDA."
        problem = _rebuild(cause, machine)
        return problem if problem.builds else Problem(cause, "Update the driver.")
    if machine.visible_devices is not None and "no CUDA-capable device" in reason:
        cause = f"CUDA_VISIBLE_DEVICES is {machine.visible_devices!r}, which hides {names}."
        return Problem(cause, "To use it, run:", "unset CUDA_VISIBLE_DEVICES")
    return Problem(
        f"CUDA cannot start on {names}: {reason}.",
        "If the driver was updated or the machine has slept, restart the machine.",
    )


def _cannot_load(error: str, machine: Machine) -> Problem:
    cause = f"llama.cpp cannot be loaded: {error}."
    if machine.driver and "libcuda.so" not in error:
        for_gpu = builds.missing_runtime() + builds.cuda_builds(machine.driver)
        if for_gpu and "libcu" in error:  # the build may be sound, and is not given up for the CPU
            return _replace(cause, for_gpu, "LD_LIBRARY_PATH may lack that library's folder. ")
        candidates, advice = for_gpu + builds.plain_builds(), ""
    else:
        candidates = builds.plain_builds()
        advice = f"{_INSTALL_DRIVER} " * (machine.has_card or "libcu" in error)
    return _replace(cause, candidates, advice, otherwise=builds.INSTALL_COMPILER)


def _wrong_architecture(machine: Machine) -> Problem | None:
    """Kernels run on the GPU generation that they were built for, and on later ones with PTX."""
    built = machine.cuda.capabilities if machine.cuda else ()
    if not (built and machine.driver):
        return None
    used = {gpu.description for gpu in machine.gpus}
    cards = {c.capability: c.name for c in machine.driver.cards if c.capability and c.name in used}
    for capability, name in sorted(cards.items()):
        older = [each for each in built if each <= capability]
        if machine.has_prebuilt_cuda and builds.WHEEL_PTX in older:
            continue
        if not any(each // 10 == capability // 10 for each in older):
            cause = (
                f"This build's kernels are for compute capability {dotted(*built)}, so they "
                f"{'may not' if older else 'cannot'} run on {name}, which is {dotted(capability)}."
            )
            return _rebuild(cause, machine, is_certain=not older)
    return None


def missing_cache_kernel(machine: Machine, hardware: Hardware) -> str | None:
    """Return a warning, if this CUDA build has no flash attention kernel for the cache's types."""
    if not machine.cuda or hardware.flash_attention is False:
        return None
    key, value = hardware.cache_type_k.lower(), hardware.cache_type_v.lower()
    built = machine.cuda.features.get("FA_QUANTS", "all").split(",")
    if "iq4_nl" in (key, value):
        effect = "attention loses flash attention or runs on the CPU"
    elif built != ["all"] and f"{key}-{value}".replace("f32", "f16") not in built:
        effect = "the cache is converted to f16 for every token"
    else:
        return None
    return (
        f"This CUDA build has no kernel for -ctk {key} -ctv {value}, so {effect}, which is slow. "
        "Use q8_0 or q4_0 for both."
    )


def dotted(*capabilities: int) -> str:
    """Write compute capabilities as NVIDIA does: 8.6 for 86."""
    return ", ".join(f"{each // 10}.{each % 10}" for each in capabilities)


def _rebuild(cause: str, machine: Machine, *, is_certain: bool = True) -> Problem:
    """Advise a build with CUDA, and never one that is no better than the installed one."""
    driver = machine.driver
    assert driver
    compiles = not is_certain and builds.needs_ptx(driver)
    candidates = builds.cuda_builds(driver, compiles=compiles, keeps_rpc=machine.has_rpc)
    if not candidates:
        advice = f"{builds.why_no_cuda_wheel(driver)} "
    elif candidates[0].links and machine.has_rpc:
        advice = "Only a build with the CUDA toolkit keeps the RPC backend. "
    else:
        advice = ""
    problem = _replace(cause, candidates, advice, otherwise=INSTALL_TOOLKIT)
    return replace(problem, is_certain=is_certain)


def _replace(cause: str, candidates: list[Build], advice: str, otherwise: str = "") -> Problem:
    if LIBRARY_VARIABLE in os.environ:  # which would hide a new build
        return Problem(cause, "To use the binding's own build, run:", f"unset {LIBRARY_VARIABLE}")
    if not candidates:
        return Problem(cause, f"{advice}{otherwise}, and then run:", FIX)
    return Problem(cause, f"{advice}To install {candidates[0].name}, run:", FIX, builds=candidates)

"""Find out why this build of llama.cpp cannot use an NVIDIA GPU, and how to fix that."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from ..options.hardware import Hardware
from ..report import GlmtoolError
from ..system import nvidia
from . import devices
from .libllama import BINDING, LIBRARY_VARIABLE, start_errors

_WHEELS = "https://abetlen.github.io/llama-cpp-python/whl"
# For each CUDA that the binding's makers build wheels with: the capabilities that it runs on.
_WHEEL_CAPABILITIES = {
    (13, 2): range(75, 1000),
    (13, 0): range(75, 1000),
    **{(12, minor): range(60, 1000) for minor in range(5, 0, -1)},
    (11, 8): range(60, 90),
}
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

    @property
    def remedy(self) -> str:
        return f"{self.advice} {self.command}" if self.command else self.advice

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"


def examine() -> Machine:
    """Ask llama.cpp and NVIDIA's driver about this machine."""
    driver = nvidia.driver()
    has_card = bool(driver) or nvidia.has_card_on_bus()
    try:
        backends = devices.backends()
    except GlmtoolError as error:
        return Machine(load_error=str(error.__cause__), driver=driver, has_card=has_card)
    return Machine(
        start_error=next(iter(start_errors), None),
        backends=backends,
        gpus=devices.gpus(),
        driver=driver,
        has_card=has_card,
        visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
    )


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
        return _rebuild(f"This build of llama.cpp has no CUDA, so {names} is not used.", driver)
    reason = (machine.start_error or "it gave no reason").rpartition("CUDA: ")[2]
    if "insufficient" in reason:
        cause = f"The driver of {names}, {driver.version}, is older than this build's CUDA."
        return Problem(cause, "Update the driver, or run:", _wheel(driver) or _compile(driver))
    if machine.visible_devices is not None and "no CUDA-capable device" in reason:
        cause = f"CUDA_VISIBLE_DEVICES is {machine.visible_devices!r}, which hides {names}."
        return Problem(cause, "To use it, run:", "unset CUDA_VISIBLE_DEVICES")
    return Problem(
        f"CUDA cannot start on {names}: {reason}.",
        "If the driver was updated or the machine has slept, restart the machine.",
    )


def _cannot_load(error: str, machine: Machine) -> Problem:
    cause = f"llama.cpp cannot be loaded: {error}."
    if LIBRARY_VARIABLE in os.environ:
        return Problem(cause, "To use the binding's own build, run:", f"unset {LIBRARY_VARIABLE}")
    if machine.driver:
        if "libcu" in error and "libcuda.so" not in error:
            advice = "Add the folder with that CUDA library to LD_LIBRARY_PATH, or run:"
            return Problem(cause, advice, _compile(machine.driver))
        return _rebuild(cause, machine.driver)
    advice = f"{_INSTALL_DRIVER} " * (machine.has_card or "libcu" in error)
    return Problem(cause, f"{advice}To use the CPU, run:", _install())


def _wrong_architecture(machine: Machine) -> Problem | None:
    """Kernels run on the GPU generation that they were built for, and on later ones with PTX."""
    built = machine.cuda.capabilities if machine.cuda else ()
    if not (built and machine.driver):
        return None
    used = {gpu.description for gpu in machine.gpus}
    cards = {c.capability: c.name for c in machine.driver.cards if c.capability and c.name in used}
    for capability, name in sorted(cards.items()):
        older = [each for each in built if each <= capability]
        if not any(each // 10 == capability // 10 for each in older):
            cause = (
                f"This build's kernels are for compute capability {dotted(*built)}, so they "
                f"{'may not' if older else 'cannot'} run on {name}, which is {dotted(capability)}."
            )
            return _rebuild(cause, machine.driver, is_certain=not older)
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


def _rebuild(cause: str, driver: nvidia.Driver, *, is_certain: bool = True) -> Problem:
    if shutil.which("nvcc") or _nvcc_off_path():
        return Problem(cause, "To build it for this machine, run:", _compile(driver), is_certain)
    if wheel := _wheel(driver):
        return Problem(cause, "To install a prebuilt CUDA wheel, run:", wheel, is_certain)
    return Problem(cause, "Install the CUDA toolkit, and then run:", _compile(driver), is_certain)


def _nvcc_off_path() -> str | None:
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return None if shutil.which("nvcc") else shutil.which(f"{toolkit}/bin/nvcc")


def _compile(driver: nvidia.Driver) -> str:
    capabilities = sorted({card.capability for card in driver.cards if card.capability})
    targets = ";".join(map(str, capabilities)) or "native"
    compiler = f"CUDACXX={shlex.quote(nvcc)} " if (nvcc := _nvcc_off_path()) else ""
    options = f"-DGGML_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES={targets}"
    return f"{compiler}CMAKE_ARGS={shlex.quote(options)} {_install()}"


def _wheel(driver: nvidia.Driver) -> str | None:
    newest = tuple(map(int, (nvidia.newest_cuda() or "0.0").split(".")))
    for (major, minor), capabilities in _WHEEL_CAPABILITIES.items():
        if (major, minor) <= newest and all(c.capability in capabilities for c in driver.cards):
            return _install("--index-url", f"{_WHEELS}/cu{major}{minor}")
    return None


def _install(*options: str) -> str:
    """The command to reinstall the binding. It skips pip's cache, which holds the old build."""
    # pipx and uv make environments that have no pip.
    pip = [sys.executable, "-m", "pip", "install"]
    if not find_spec("pip"):
        with_uv = ["uv", "pip", "install", "--python", sys.executable]
        pip = with_uv if shutil.which("uv") else ["pip", "--python", sys.executable, "install"]
    return shlex.join([*pip, "--force-reinstall", "--no-deps", "--no-cache-dir", *options, BINDING])

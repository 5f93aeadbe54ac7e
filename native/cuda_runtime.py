"""NVIDIA's runtime and cuBLAS from PyPI, which the system's loader does not know where to find."""

import ctypes
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ..system.packages import installed
from ..system.programs import output_of

if TYPE_CHECKING:
    from importlib.metadata import Distribution

BINDING_NAME = "llama-cpp-python"
_BACKEND = "lib/libggml-cuda.so"
# For each CUDA, newest first: the releases that came with its toolkit.
_RELEASES = {
    (13, 2): {"cuda-runtime": "13.2.75", "cublas": "13.4.0.1", "cuda-nvrtc": "13.2.78"},
    (13, 0): {"cuda-runtime": "13.0.96", "cublas": "13.1.0.3"},
    (12, 8): {"cuda-runtime": "12.8.90", "cublas": "12.8.4.1"},  # the first for Blackwell
    (12, 5): {"cuda-runtime": "12.5.82", "cublas": "12.5.3.2"},
    (12, 4): {"cuda-runtime": "12.4.127", "cublas": "12.4.5.8"},
    (12, 3): {"cuda-runtime": "12.3.101", "cublas": "12.3.4.1"},
    (12, 2): {"cuda-runtime": "12.2.140", "cublas": "12.2.5.6"},
    (12, 1): {"cuda-runtime": "12.1.105", "cublas": "12.1.3.1"},
    (11, 8): {"cuda-runtime": "11.8.89", "cublas": "11.11.3.6"},
}
# Each library with its package. cuBLAS needs cuBLASLt, so that loads first.
_LIBRARIES = {"libcudart": "cuda-runtime", "libcublasLt": "cublas", "libcublas": "cublas"}
_LINKED = re.compile(r"lib(?:cudart|cublas|cublasLt)\.so\.(\d+)\S* => (/?)")


def preload() -> None:
    """Load the libraries that the installed CUDA backend takes from PyPI, so that it finds them."""
    module = find_spec("llama_cpp")
    if not (module and module.origin and (Path(module.origin).parent / _BACKEND).exists()):
        return
    if major := needed_cuda(installed(BINDING_NAME)):
        for library, name in _LIBRARIES.items():
            package = installed(_package(name, major))
            for file in (package and package.files) or ():
                if file.name.startswith(f"{library}.so.{major}"):
                    ctypes.CDLL(str(file.locate()))


def is_prebuilt(binding: "Distribution | None") -> bool:
    """True for a wheel of the binding's makers. A wheel that is compiled here is not manylinux."""
    return bool(binding and "manylinux" in (binding.read_text("WHEEL") or ""))


def needed_cuda(binding: "Distribution | None") -> int | None:
    """Return the major version of the CUDA libraries that this build takes from PyPI, if any.

    A prebuilt wheel always does, since the system's may be older than it. A build that was compiled
    here keeps to its toolkit's, if the system's loader finds them all.
    """
    library = binding and binding.locate_file(f"llama_cpp/{_BACKEND}")
    linked = _LINKED.findall(output_of("ldd", str(library))) if library else []
    majors = (int(major) for major, is_found in linked if is_prebuilt(binding) or not is_found)
    return next(majors, None)


def installed_cuda(major: int) -> tuple[int, int] | None:
    """Return the version of the runtime that is installed from PyPI, such as (12, 4)."""
    package = installed(_package("cuda-runtime", major))
    return (major, int(package.version.split(".")[1])) if package else None


def missing_packages(major: int, newest: tuple[int, int]) -> list[str]:
    """Return the requirements to install, for a driver that runs CUDA up to `newest`.

    A package that is installed stays as it is, because torch may need that very release.
    """
    newest = installed_cuda(major) or newest
    known = [cuda for cuda in _RELEASES if cuda[0] == major]
    suited = [cuda for cuda in known if cuda <= newest] or known[-1:]
    releases = _RELEASES[suited[0]] if suited else {}
    packages = {_package(name, major): version for name, version in releases.items()}
    return [f"{name}=={version}" for name, version in packages.items() if not installed(name)]


def _package(name: str, major: int) -> str:
    return f"nvidia-{name}" + f"-cu{major}" * (major < 13)

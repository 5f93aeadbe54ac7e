"""What NVIDIA's driver, its toolkit and the PCI bus report, independently of llama.cpp.

The driver is asked through nvidia-smi and not NVML, since a program can be ended when a broken
driver hangs it. Its rows are split by hand, since the csv module would cut an unquoted name.
"""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .programs import output_of

_PCI = Path("/sys/bus/pci/devices")
_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"


@dataclass(frozen=True)
class Card:
    """A GPU as nvidia-smi reports it."""

    name: str
    capability: int | None
    """The compute capability: 86 for 8.6."""
    memory: int | None


@dataclass(frozen=True, kw_only=True)
class Driver:
    """NVIDIA's driver and the GPUs that it runs."""

    version: str
    cards: tuple[Card, ...]

    @property
    def capabilities(self) -> list[int]:
        return sorted({card.capability for card in self.cards if card.capability})


@dataclass(frozen=True)
class Toolkit:
    """The CUDA toolkit, with its major version and the capabilities that it compiles for."""

    nvcc: str
    major: int
    capabilities: frozenset[int]


def driver() -> Driver | None:
    """Return the NVIDIA driver, or None if no working one is installed."""
    query = "--query-gpu=driver_version,compute_cap,memory.total,name"
    lines = output_of("nvidia-smi", query, "--format=csv,noheader,nounits").splitlines()
    rows = [row for line in lines if len(row := line.split(", ", 3)) == 4]
    cards = tuple(
        Card(name.strip(), _number(capability.replace(".", "")), _number(mebibytes, 1 << 20))
        for _, capability, mebibytes, name in rows
    )
    return Driver(version=rows[0][0], cards=cards) if cards else None


def newest_cuda() -> tuple[int, int]:
    """Return the newest CUDA that the driver runs, such as (12, 4), or (0, 0) if it is unknown."""
    found = re.search(r"CUDA (?:UMD )?Version: (\d+)\.(\d+)", output_of("nvidia-smi"))
    return (int(found[1]), int(found[2])) if found else (0, 0)


def toolkit() -> Toolkit | None:
    """Return the toolkit that CUDACXX or CUDA_HOME names, or else the one in a usual place."""
    home = os.environ.get("CUDA_HOME")
    named = os.environ.get("CUDACXX") or (home and f"{home}/bin/nvcc")
    places = [named] if named else ["nvcc", "/usr/local/cuda/bin/nvcc"]
    nvcc = next(filter(None, map(shutil.which, places)), None)
    if not (nvcc and (release := re.search(r"release (\d+)", output_of(nvcc, "--version")))):
        return None
    known = re.findall(r"sm_(\d+)", output_of(nvcc, "--list-gpu-code"))
    return Toolkit(nvcc, int(release[1]), frozenset(map(int, known)))


def has_card_on_bus() -> bool:
    """True if the PCI bus has an NVIDIA GPU, with a driver or without."""
    for device in _PCI.glob("*"):
        with suppress(OSError):
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
            if vendor.startswith(_VENDOR) and kind.startswith(_DISPLAY_CLASS):
                return True
    return False


def _number(text: str, unit: int = 1) -> int | None:
    """nvidia-smi writes [N/A] for what a card does not report."""
    return int(text) * unit if text.isdecimal() else None

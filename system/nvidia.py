"""The GPUs that NVIDIA's driver and the PCI bus report, independently of llama.cpp."""

import re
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


def newest_cuda() -> str | None:
    """Return the newest CUDA that the driver runs, such as 12.4."""
    found = re.search(r"CUDA (?:UMD )?Version: (\d+\.\d+)", output_of("nvidia-smi"))
    return found[1] if found else None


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

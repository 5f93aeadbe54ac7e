"""measurements.json: what a search has learnt about one model. docs/json.md has the fields."""

from pathlib import Path

from pydantic import BaseModel

from ...report import located
from ...storage.json_text import parse_object
from ...storage.text import read_text
from ...storage.validation import require_version, validated

VERSION = 1


class Measurements(BaseModel, extra="forbid"):
    """Everything that took a run of the model. It is saved after each one."""

    version: int = VERSION
    own_text: list[list[int]] = []
    """The tokens that the model wrote, to add to the built-in text."""
    distortions: dict[str, dict[str, list[float]]] = {}
    """For each tensor and type, the parts that come from the weights and from the input."""
    probes: dict[str, float] = {}
    """The KL divergence of each group, whose names are joined by spaces."""
    trials: dict[str, float] = {}
    """The KL divergence of each whole mix that was tried, by a hash of its types."""

    @property
    def groups(self) -> dict[tuple[str, ...], float]:
        """The probes, by the names of each group's tensors."""
        return {tuple(names.split()): divergence for names, divergence in self.probes.items()}


def read_measurements(path: Path) -> Measurements:
    """Read and validate a file of measurements."""
    document = parse_object(read_text(path), path)
    require_version(document.get("version"), VERSION, path)
    with located(str(path)):
        return validated(Measurements, document)

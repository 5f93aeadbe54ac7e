"""Run a template in the worker process, within limits on time, memory and output."""

from pathlib import Path
from typing import Any

from ...system.process import WorkerProcess

MAX_SECONDS = 5.0
MAX_CHARACTERS = 32_000_000
MAX_MEMORY = 1 << 30


worker = WorkerProcess([Path(__file__).with_name("worker.py"), str(MAX_MEMORY)])


def render(source: str, variables: dict[str, Any]) -> dict[str, str]:
    """Return the "text", or an "error" and its "kind"."""
    return worker.ask([source, variables, MAX_SECONDS, MAX_CHARACTERS], MAX_SECONDS)

"""Run a template in the worker process, within limits on time, memory and output."""

from typing import Any

from ...system.process import WorkerPool

MAX_SECONDS = 5.0
MAX_CHARACTERS = 32_000_000
RENDERERS = 4

worker = WorkerPool(f"{__package__}.worker", RENDERERS)


def render(source: str, variables: dict[str, Any]) -> dict[str, str]:
    """Render a template. The result holds its "text", or an "error" and its "kind"."""
    return worker.ask([source, variables, MAX_CHARACTERS], MAX_SECONDS)

"""Start the worker processes early, so that they load while the caller imports and reads."""

from ..markup.templates import sandbox
from ..native import trial


def start_workers(*, template: bool = True, loader: bool = True) -> None:
    """Start the processes that render templates and that try llama.cpp's loader."""
    if template:
        sandbox.worker.start()
    if loader:
        trial.worker.start()

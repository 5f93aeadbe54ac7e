"""Hand a conversion's parts to Dask. Each task is the same call, with `part` set."""

import os
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..report import GlmtoolError, Reporter, some_of
from .deliver import HandOff, Part

_INPUTS = ("source", "recipe", "imatrix", "base", "tokenizer", "chat_template", "metadata")
_CONNECT_SECONDS = 15
_RETRIES = 2  # a worker that was given up for lost may hold its shard a little longer


def hand_off_to(
    address: str, verb: Callable[..., object], arguments: Mapping[str, Any], reporter: Reporter
) -> HandOff:
    """`arguments` are the verb's, and are read when the work is handed off."""
    if not find_spec("distributed"):
        raise GlmtoolError('--cluster needs Dask: pip install ".[cluster]" in the clone.')

    def hand_off(parts: list[Part], records: list[Path]) -> None:
        dask = import_module("distributed")
        try:
            client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise GlmtoolError(f"Cannot reach a Dask scheduler at {address}: {error}.") from None
        with client, reporter.steps("Writing on the cluster", len(parts)) as step:
            _require_shared_disk(client, records, reporter)
            call = _for_workers(arguments)
            tasks = [
                client.submit(_write_part, verb, call, part, pure=False, retries=_RETRIES)
                for part in parts
            ]
            try:
                for task in dask.as_completed(tasks, loop=client.loop):
                    task.result()
                    task.release()
                    step("")
            except GlmtoolError:
                raise
            except Exception as error:  # Dask has many, for lost workers and lost schedulers
                raise GlmtoolError(
                    f"The cluster failed, with {error!r}. The same command goes on from here."
                ) from error

    return hand_off


def _require_shared_disk(client: Any, records: list[Path], reporter: Reporter) -> None:
    seen = client.run(os.path.exists, str(records[0]), on_error="ignore")
    if not seen:
        reporter.notice("Waiting for workers to join the cluster.")
    if blind := [worker for worker, exists in seen.items() if not exists]:
        raise GlmtoolError(
            f"{some_of(blind)} cannot see {records[0].parent}. Write to a disk that all share."
        )


def _for_workers(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """They have working directories of their own, and the old files are gone by now."""
    call = {**arguments, "cluster": None, "reporter": None, "force": False}
    for name in _INPUTS:
        if call.get(name) is not None and (path := Path(call[name]).expanduser()).exists():
            call[name] = path.absolute()
    output = os.fspath(call["output"] or "./")
    call["output"] = f"{Path(output).expanduser().absolute()}{'/' * output.endswith('/')}"
    return call


def _write_part(verb: Callable[..., object], call: Mapping[str, Any], part: Part) -> None:
    verb(**{**call, "part": part})

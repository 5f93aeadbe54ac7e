"""Hand a conversion's parts to Dask. Each task is the same call, with `part` set."""

import os
from collections.abc import Callable
from dataclasses import is_dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

from ...options.convert import ConvertOptions, QuantizeOptions
from ...report import GlmtoolError, Reporter, SetupError, some_of

_CONNECT_SECONDS = 15
_RETRIES = 2  # a worker that was given up for lost may hold its shard a little longer

Share = tuple[int, int]
"""Worker K of N, counted from 1."""
HandOff = Callable[[list[Share], list[Path]], None]
"""A function that has workers write these shares. They must be able to see the paths."""
VerbOptions = TypeVar("VerbOptions", ConvertOptions, QuantizeOptions)


def hand_off_to_cluster(
    verb: Callable[[VerbOptions, Reporter], object], options: VerbOptions, reporter: Reporter
) -> HandOff | None:
    """Return a function that has Dask's workers run a verb, or None without --cluster."""
    if not (address := options.write.cluster):
        return None
    if not find_spec("distributed"):
        raise SetupError('--cluster needs Dask: pip install ".[cluster]" in the clone.')

    def hand_off(parts: list[Share], records: list[Path]) -> None:
        dask = import_module("distributed")
        try:
            client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise GlmtoolError(f"Cannot reach a Dask scheduler at {address}: {error}.") from None
        with client, reporter.steps("Writing on the cluster", len(parts)) as step:
            _require_shared_disk(client, records, reporter)
            tasks = [
                client.submit(
                    verb, _for_workers(options, part), Reporter(), pure=False, retries=_RETRIES
                )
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
                    f"The cluster failed, with {error!r}.", "The same command goes on from here."
                ) from error

    return hand_off


def _require_shared_disk(client: Any, records: list[Path], reporter: Reporter) -> None:
    seen = client.run(os.path.exists, str(records[0]), on_error="ignore")
    if not seen:
        reporter.notice("Waiting for workers to join the cluster.")
    if blind := [worker for worker, exists in seen.items() if not exists]:
        raise GlmtoolError(
            f"{some_of(blind)} cannot see {records[0].parent}.", "Write to a disk that all share."
        )


def _for_workers(options: VerbOptions, share: Share) -> VerbOptions:
    """Workers have working directories of their own, and the old files are gone by now."""
    output = os.fspath(options.write.output or "./")
    output = f"{Path(output).expanduser().absolute()}{'/' * output.endswith('/')}"
    write = replace(options.write, output=output, part=share, cluster=None, force=False)
    return replace(_with_absolute_paths(options), write=write)


def _with_absolute_paths(group: Any) -> Any:
    changes = {}
    for name, kind in get_type_hints(type(group)).items():
        if is_dataclass(value := getattr(group, name)):
            changes[name] = _with_absolute_paths(value)
        elif value and Path in get_args(kind) and (path := Path(value).expanduser()).exists():
            changes[name] = path.absolute()
    return replace(group, **changes)

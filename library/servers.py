"""The servers that this user is running on this machine, so that no verb tries a port.

A server keeps a record in a file that it has locked. The lock ends with the process, however
that ends, so a record that is not locked is out of date.
"""

import fcntl
import json
import os
import re
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..report import BusyError
from ..storage.disk.lock import claimed, try_lock
from ..storage.disk.places import make_private_folder, state_folder

_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class ServerRecord:
    """A server that is ready."""

    url: str
    files: list[str]
    """The real path of each of its models. It is empty for the whole library."""
    pid: int = field(default_factory=os.getpid)
    config: str = ""
    """The path of the config file that it follows, which may not exist."""
    is_launched: bool = False
    """True if `launch` started it. The other fields are for such a server."""
    key: str | None = None
    options: str = ""


def servers_folder() -> Path:
    """Return the folder of the records and logs. Several machines may share a home folder."""
    return state_folder() / "servers" / socket.gethostname()


@contextmanager
def recorded(record: ServerRecord) -> Iterator[None]:
    """Keep this process's record until the block ends. Only its owner can read it."""
    make_private_folder(folder := servers_folder())
    path = folder / f"server-{record.pid}.json"
    with claimed(path, 0o600) as partial, ExitStack() as stack:
        os.write(partial.descriptor, json.dumps({"version": _VERSION, **asdict(record)}).encode())
        partial.path.replace(path)
        stack.callback(path.unlink, missing_ok=True)
        yield


def running_servers() -> list[ServerRecord]:
    """Return the records of the servers that are running, and remove those of the others."""
    paths = sorted(servers_folder().glob("server-*.json"))
    named = (path for path in paths if re.fullmatch(r"server-\d+", path.stem))
    return list(filter(None, map(_if_running, named)))


def require_not_served(name: str, model: Path) -> None:
    """Refuse a model that a server was started for. One for the whole library does not count."""
    for record in running_servers():
        if os.path.realpath(model) in record.files:
            verb = "launch" if record.is_launched else "serve"
            raise BusyError(
                f"{name} is in use by the server of `glmtool {verb}` at {record.url}, "
                f"which is process {record.pid}.",
                "End its agents first." if record.is_launched else "Stop that server first.",
            )


def _if_running(path: Path) -> ServerRecord | None:
    with suppress(OSError, ValueError, TypeError, KeyError), path.open("rb") as file:
        fields = dict(json.load(file))
        if fields.pop("version") == _VERSION:
            record = ServerRecord(**fields)
            if try_lock(file.fileno(), fcntl.LOCK_SH) is False:
                return record
            path.unlink()
    return None

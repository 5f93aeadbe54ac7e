"""glmtool ps and stop"""

import os
import time
from typing import Annotated, Any

from ..options.declare import Flag
from ..report import GlmtoolError, NotFoundError, human_size
from .flags import AsJson
from .reporting import print_json, print_lines, table
from .terminal import Terminal

_Model = Annotated[str, Flag("MODEL", "Its name, as `ps` shows it or as a request gives it.")]
_Url = Annotated[
    str | None,
    Flag("--url URL", "Ask this server, with GLMTOOL_API_KEY. Default: yours on this machine."),
]


def ps(terminal: Terminal, url: _Url = None, as_json: AsJson = False) -> None:
    """List the models that running servers have in memory."""
    from ..agents.client import models_in_memory

    servers, models = _servers(url), []
    for address, key in servers:
        try:
            models += [{**each, "server": address} for each in models_in_memory(address, key)]
        except GlmtoolError as error:
            if len(servers) == 1:
                raise
            terminal.warning(str(error))
    if as_json:
        print_json({"models": models})
    elif models:
        heading = ["NAME", "MEMORY", "CONTEXT", "REQUESTS", "UNLOADS", "SERVER", "WHERE"]
        print_lines(table([heading, *map(_row, models)], right=[1, 2, 3]))
    else:
        terminal.notice("No model is loaded." if servers else "No server is running.")


def stop(terminal: Terminal, name: _Model, url: _Url = None) -> None:
    """Unload a model, once it has finished its replies. Its next request loads it again."""
    from ..agents.client import unload_model

    if not (servers := _servers(url)):
        raise NotFoundError("No server is running, so no model is loaded.")
    errors = []
    for address, key in servers:
        try:
            found, was_loaded = unload_model(address, name, key)
        except GlmtoolError as error:
            errors.append(error)
            continue
        done = f"Unloaded {found}" if was_loaded else f"{found} is not loaded"
        terminal.notice(f"{done} at {address}.")
    # Of several servers, it is enough that one has the model.
    unknown = errors[:1] if len(errors) == len(servers) else []
    if failed := [error for error in errors if not isinstance(error, NotFoundError)] or unknown:
        raise failed[0]


def _servers(url: str | None) -> list[tuple[str, str | None]]:
    """Return the address and the key of each server to ask."""
    from ..agents.client import key_of, server_url
    from ..agents.settings import KEY_VARIABLE
    from ..library.servers import running_servers

    if url is not None:
        return [(server_url(url), os.environ.get(KEY_VARIABLE))]
    return [(record.url, key_of(record)) for record in running_servers()]


def _row(model: dict[str, Any]) -> list[str]:
    requests, expiry = model["running"] + model["waiting"], model["expires_at"]
    unloads = "in use" if requests else "never"
    if expiry:
        seconds = max(expiry - time.time(), 0)
        unloads = f"in {seconds:.0f} s" if seconds < 100 else f"in {seconds / 60:.0f} min"
    return [
        model["name"],
        f"with {first}" if (first := model.get("shares_with")) else human_size(model["memory"]),
        f"{model['context'] or 0:,}",
        str(requests),
        unloads,
        model["server"],
        model["where"] or model["state"],
    ]

"""The program of the server that `glmtool launch` starts."""

import secrets
import sys

import typer

from ..agents.sharing import as_server
from ..audit.workers import start_workers
from ..options.running import ServerOptions
from .main import prepare_process
from .verb import running


def _serve() -> None:
    prepare_process()
    with as_server() as (job, ready), running(job.debug) as terminal:
        start_workers()
        from ..server.serving import serve_model

        # Every user of this machine can reach a port on loopback.
        key = secrets.token_urlsafe()
        serve_model(
            job.path,
            ServerOptions(port=0, api_key=key, alias=job.name, page=False),
            **vars(job.settings),
            on_ready=lambda url: ready(url, key, job.digest),
            reporter=terminal,
        )


if __name__ == "__main__":
    try:
        _serve()
    except typer.Exit as end:
        sys.exit(end.exit_code)

"""What every verb shares: its errors, its exit status and --debug."""

import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from ..report import GlmtoolError
from .terminal import Terminal, prepare_streams, printable

COULD_NOT = 2
INTERRUPTED = 130
_PIPE_CLOSED = 141  # as if by SIGPIPE

Debug = Annotated[bool, typer.Option("--debug", help="Show tracebacks and llama.cpp's log.")]
Revision = Annotated[
    str | None, typer.Option(metavar="REF", help="The branch, tag or commit of a Hub id.")
]


@contextmanager
def running(debug: bool) -> Iterator[Terminal]:
    prepare_streams()
    terminal = Terminal()
    if debug:
        logging.getLogger("glmtool.llama").setLevel(logging.DEBUG)
        logging.basicConfig(format="%(message)s")
    else:
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # we explain its failures ourselves
    try:
        yield terminal
    except KeyboardInterrupt:
        terminal.notice("Interrupted.")
        raise typer.Exit(INTERRUPTED) from None
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes on exit
        raise typer.Exit(_PIPE_CLOSED) from None
    except Exception as error:
        if debug:
            print(printable(traceback.format_exc()), file=sys.stderr)
        terminal.error(_explain(error))
        raise typer.Exit(COULD_NOT) from None


def _explain(error: Exception) -> str:
    if isinstance(error, GlmtoolError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"glmtool failed unexpectedly, with {error!r}. Run it with --debug, and report that."

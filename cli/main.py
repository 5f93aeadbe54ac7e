"""The `glmtool` command."""

import signal
import sys
from typing import Annotated

import typer

from .chat import chat
from .check import check
from .convert import convert
from .diff import diff
from .doctor import doctor
from .edit import edit
from .imatrix import imatrix
from .inspect import inspect
from .quantize import quantize
from .release import release
from .repair import repair
from .serve import serve
from .sharding import merge, split
from .verify import verify

app = typer.Typer(
    name="glmtool",
    no_args_is_help=True,
    rich_markup_mode=None,  # rich would take longer to import than --help may take in all
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command(no_args_is_help=True)(convert)
app.command(no_args_is_help=True)(quantize)
app.command(no_args_is_help=True)(imatrix)
app.command(no_args_is_help=True)(split)
app.command(no_args_is_help=True)(merge)
app.command(no_args_is_help=True)(inspect)
app.command(no_args_is_help=True)(check)
app.command(no_args_is_help=True)(repair)
app.command(no_args_is_help=True)(edit)
app.command(no_args_is_help=True)(diff)
app.command(no_args_is_help=True)(verify)
app.command(no_args_is_help=True)(release)
app.command(no_args_is_help=True)(chat)
app.command(no_args_is_help=True)(serve)
app.command()(doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"glmtool {version('glmtool')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Convert GLM checkpoints to GGUF, chat with them and serve them, on llama.cpp."""


def main() -> None:
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) == signal.SIG_DFL:  # nohup's choice stands
            # Unwinding removes a half-written file, which the default action would leave.
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    app(prog_name="glmtool")

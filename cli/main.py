"""The `glmtool` command."""

import gc
import os
import signal
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from ..version import VERSION
from .terminal import Terminal
from .verb import COULD_NOT, Command, as_command

# Each is a function in the module of its name, unless _MODULES says another.
VERBS = (
    *("convert", "quantize", "imatrix", "split", "merge"),
    *("inspect", "check", "repair", "edit", "diff", "verify", "release"),
    *("fit", "pull", "list", "rm", "chat", "history"),
    *("serve", "ps", "stop", "launch", "worker", "doctor"),
)
_MODULES = {
    **dict.fromkeys(("split", "merge"), "sharding"),
    **dict.fromkeys(("pull", "list", "rm"), "library"),
    **dict.fromkeys(("ps", "stop"), "running"),
}
_NEED_NO_ARGUMENT = ("fit", "list", "history", "serve", "ps", "worker", "doctor")
_VERBS_OF_OLLAMAS = {
    "run": 'Use `glmtool chat MODEL`, and -p "Question" for one answer.',
    "show": "Use `glmtool inspect MODEL`.",
    "ls": "Use `glmtool list`.",
    "start": "Use `glmtool serve`.",
    "create": "Give a model its name and settings in the config file, or `pull` a checkpoint.",
    "cp": "Give a model another name with `alias` in the config file.",
    "push": "Use `glmtool release --upload`, which publishes on Hugging Face.",
}


def build_app(verbs: Iterable[str] = VERBS) -> typer.Typer:
    """Build the command line, with only these verbs."""
    app = typer.Typer(
        name="glmtool",
        no_args_is_help=True,
        rich_markup_mode=None,  # rich would take longer to import than --help may take in all
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_root)
    for verb in verbs:
        module = import_module(f".{_MODULES.get(verb, verb)}", __package__)
        function = getattr(module, verb, None) or getattr(module, f"{verb}_")  # list is a builtin
        add = app.command(verb, cls=Command, no_args_is_help=verb not in _NEED_NO_ARGUMENT)
        add(as_command(function))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"glmtool {VERSION}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Convert GLM checkpoints to GGUF, check and release them, and run them, on llama.cpp."""


def prepare_process() -> None:
    """Set up signals, threads and the garbage collector, before anything large is imported."""
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) == signal.SIG_DFL:  # nohup's choice stands
            # Unwinding removes a half-written file, which the default action would leave.
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    # Our own threads fill the cores, and numpy's would only spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(20_000)  # importing makes many objects and no garbage


def main() -> None:
    """Run the command."""
    prepare_process()
    if advice := _VERBS_OF_OLLAMAS.get("".join(sys.argv[1:2])):
        Terminal().error(f"glmtool does not have Ollama's `{sys.argv[1]}`. {advice}")
        sys.exit(COULD_NOT)
    # Building every verb's options takes a tenth of a second.
    named = [verb for verb in sys.argv[1:2] if verb in VERBS]
    try:
        build_app(named or VERBS)(prog_name="glmtool")
    finally:
        gc.freeze()  # or Python searches a vocabulary for garbage on its way out

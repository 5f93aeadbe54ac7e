"""Turn a verb's function into a command: its flags, its errors and its exit status."""

import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer

from ..options.declare import Flag, call_with, leaves, unwrap
from ..report import GlmtoolError
from .terminal import Terminal, prepare_streams, printable

FOUND_FAULTS, COULD_NOT, INTERRUPTED = 1, 2, 130
_PIPE_CLOSED = 141  # as if by SIGPIPE
_Debug = Annotated[bool, Flag("--debug", "Show tracebacks and llama.cpp's log.")]
_DEBUG = Parameter("debug", Parameter.KEYWORD_ONLY, default=False, annotation=_Debug)


def as_command(verb: Callable[..., bool | None]) -> Callable[..., None]:
    """Each parameter with a Flag, and each such field of a group, becomes one of typer's.

    The verb also gets `terminal`. It returns False to exit with FOUND_FAULTS.
    """
    flags = {each: flag for each in (*leaves(verb), _DEBUG) if (flag := unwrap(each)[1])}

    def command(*, debug: bool, **typed: Any) -> None:
        with _running(debug) as terminal:
            values = {
                each.name: _field_value(each, flag, typed[each.name])
                for each, flag in flags.items()
                if typed.get(each.name) is not None
            }
            passed = call_with(verb, {**values, "terminal": terminal})
        if passed is False:
            raise typer.Exit(FOUND_FAULTS)

    parameters = [_for_typer(each, flag) for each, flag in flags.items()]
    vars(command)["__signature__"] = Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__name__, command.__doc__ = verb.__name__, verb.__doc__
    return command


def _is_inverted(field: Parameter, flag: Flag) -> bool:
    """True for a switch such as --no-mmap, which turns off a field that is on by default."""
    return field.default is True and "/" not in flag.usage


def _field_value(field: Parameter, flag: Flag, typed: Any) -> Any:
    if _is_inverted(field, flag):
        return not typed
    return flag.parse(typed) if flag.parse else typed


def _for_typer(field: Parameter, flag: Flag) -> Parameter:
    *names, value = flag.usage.split()
    default = field.default if flag.default is None else flag.default
    if value.startswith("-"):
        kind, declared = bool, typer.Option(*names, value, help=flag.help)
        default = False if _is_inverted(field, flag) else default
    else:
        kind = list[str] if flag.repeats else _typed_as(unwrap(field)[0])
        default = None if default == () else default
        help = f"{flag.help} May be repeated." if flag.repeats and names else flag.help
        make = typer.Option if names else typer.Argument
        declared = make(*names, metavar=value, help=help, envvar=flag.environment)
    annotation = Annotated[kind | None if default is None else kind, declared]
    return field.replace(kind=Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _typed_as(kind: Any) -> type:
    """typer reads numbers. Anything else stays text, for the option's own group to read."""
    return next((number for number in (int, float) if kind in (number, number | None)), str)


@contextmanager
def _running(debug: bool) -> Iterator[Terminal]:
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

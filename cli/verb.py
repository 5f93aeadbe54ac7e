"""Turn a verb's function into a command: its flags, its errors and its exit status."""

import logging
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ..options.declare import Flag, call_with, is_input, leaves, typed_as, unwrap
from ..options.wording import keep_flags
from ..report import GlmtoolError, OptionError, excerpt
from .llama_flags import translated
from .terminal import LogLines, Terminal, prepare_streams, write_traceback

FOUND_FAULTS, COULD_NOT, INTERRUPTED = 1, 2, 130
_PIPE_CLOSED = 141  # as if by SIGPIPE
_Debug = Annotated[bool, Flag("--debug", "Show tracebacks and llama.cpp's log.")]
_DEBUG = Parameter("debug", Parameter.KEYWORD_ONLY, default=False, annotation=_Debug)
_REPEATED = "glmtool.repeated"
PASSED_ON = "ARGS"
"""The usage of an argument that takes all that follows --, and nothing else."""


class Command(TyperCommand):
    """A command that reads llama.cpp's flags too, and notes which flags were repeated.

    typer keeps the last value of those, and is silent.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = (each for each in self.params if not getattr(each, "is_flag", True))
        with_value = {name for option in options for name in option.opts}
        try:
            args = list(translated(self.name or "", args, with_value))
        except OptionError as error:
            Terminal().error(str(error))
            raise typer.Exit(COULD_NOT) from None
        passed_on = next((each.name for each in self.params if each.metavar == PASSED_ON), None)
        end = args.index("--") if passed_on and "--" in args else len(args)
        args, rest = args[:end], args[end + 1 :]
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        counts = Counter(parameter.name for parameter in given)
        ctx.meta[_REPEATED] = {name for name, count in counts.items() if count > 1}
        left = super().parse_args(ctx, args)
        if passed_on:
            if stray := ctx.params[passed_on]:
                *_, last, _ = (each for each in self.params if each.param_type_name == "argument")
                extra, word = excerpt(stray[0]), excerpt(ctx.params[last.name])
                ctx.fail(
                    f"{extra} is one argument too many. Put -- before {word}, "
                    f"or before {extra} if {word} is the {last.metavar}."
                )
            ctx.params[passed_on] = rest
        return left


def as_command(verb: Callable[..., bool | None]) -> Callable[..., None]:
    """Wrap a verb as a function that typer can run.

    Each parameter with a Flag, and each such field of a group, becomes one of typer's.
    The verb also gets `terminal`, and as `given` the values that were typed or are in the
    environment. It returns False to exit with FOUND_FAULTS.
    """
    flags = {each: flag for each in (*leaves(verb), _DEBUG) if (flag := unwrap(each)[1])}

    def command(*, _context: typer.Context, debug: bool, **typed: Any) -> None:
        with running(debug) as terminal:
            for each, flag in flags.items():
                if each.name in _context.meta[_REPEATED] and not flag.repeats:
                    _report_repeat(each, flag, typed.get(each.name), terminal)
            values = {
                each.name: _field_value(each, flag, typed[each.name])
                for each, flag in flags.items()
                if typed.get(each.name) is not None
            }
            sources = {name: _context.get_parameter_source(name) for name in values}
            given = {
                n: v for n, v in values.items() if getattr(sources[n], "name", "") != "DEFAULT"
            }
            passed = call_with(verb, {**values, "terminal": terminal, "given": given})
        if passed is False:
            raise typer.Exit(FOUND_FAULTS)

    context = Parameter("_context", Parameter.KEYWORD_ONLY, annotation=typer.Context)
    parameters = [context, *(_for_typer(each, flag) for each, flag in flags.items())]
    vars(command)["__signature__"] = Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__name__, command.__doc__ = verb.__name__, verb.__doc__
    return command


def _report_repeat(field: Parameter, flag: Flag, last: object, terminal: Terminal) -> None:
    """Warn of a flag that is given twice, or refuse it if it names an input.

    A script may override its own default with a later flag, but no file may go unread.
    """
    *names, _ = flag.usage.split()
    if is_input(field):
        raise OptionError(
            f"{max(names, key=len)} is given twice, and takes one file.", "Leave one out."
        )
    if not isinstance(last, bool | None):
        terminal.warning(f"{max(names, key=len)} is given twice. Only its last value is used.")


def _is_inverted(field: Parameter) -> bool:
    """True for a switch such as --no-mmap, which turns off a field that is on by default."""
    return field.default is True


def _field_value(field: Parameter, flag: Flag, typed: Any) -> Any:
    if _is_inverted(field):
        return not typed
    return flag.parse(typed) if flag.parse else typed


def _for_typer(field: Parameter, flag: Flag) -> Parameter:
    *names, value = flag.usage.split()
    default = field.default if flag.typed_default is None else flag.typed_default
    if value.startswith("-"):
        kind, declared = bool, typer.Option(*names, value, help=flag.help)
        default = False if _is_inverted(field) else default
    else:
        kind = list[str] if flag.repeats else typed_as(unwrap(field)[0])
        default = None if default == () else default
        help = f"{flag.help} May be repeated." if flag.repeats and names else flag.help
        make = typer.Option if names else typer.Argument
        declared = make(*names, metavar=value, help=help, envvar=flag.environment)
    annotation = Annotated[kind | None if default is None else kind, declared]
    return field.replace(kind=Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


@contextmanager
def running(debug: bool) -> Iterator[Terminal]:
    """Set up the streams and the log, and turn an error into its message and exit status."""
    prepare_streams()
    keep_flags()
    terminal = Terminal()
    if not sys.stderr.isatty():  # an upload draws its own bars
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    logging.basicConfig(format="%(message)s", handlers=[LogLines()])
    if debug:
        logging.getLogger("glmtool.llama").setLevel(logging.DEBUG)
    else:
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # we explain its failures ourselves
    try:
        yield terminal
    except KeyboardInterrupt:
        terminal.notice("Interrupted.")
        raise typer.Exit(INTERRUPTED) from None
    except BrokenPipeError:
        raise typer.Exit(_PIPE_CLOSED) from None
    except Exception as error:
        if debug:
            write_traceback(error)
        terminal.error(_explain(error))
        raise typer.Exit(COULD_NOT) from None


def _explain(error: Exception) -> str:
    if isinstance(error, GlmtoolError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"glmtool failed unexpectedly, with {error!r}. Run it with --debug, and report that."

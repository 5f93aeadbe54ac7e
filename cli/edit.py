"""glmtool edit"""

from typing import Annotated

from typer import Option

from ..release.workers import start_workers
from ..report import GlmtoolError, excerpt
from . import reporting
from .verb import Debug, running


def edit(
    file: reporting.LocalGguf,
    output: reporting.NewFile = None,
    in_place: reporting.InPlace = False,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="A key keeps its type, unless you write KEY=TYPE:VALUE. May be repeated.",
        ),
    ] = None,
    remove: Annotated[
        list[str] | None, Option(metavar="KEY", help="Remove this key. May be repeated.")
    ] = None,
    chat_template: reporting.NewTemplate = None,
    add_stop: Annotated[
        list[str] | None,
        Option("--add-stop", "--eog", metavar="TOKEN", help="Also stop on this spelling or id."),
    ] = None,
    dry_run: reporting.ShowOnly = False,
    force: reporting.Force = False,
    as_json: reporting.Json = False,
    debug: Debug = False,
) -> None:
    """Set or remove keys, replace the template, or add a stop token."""
    with running(debug) as terminal:
        start_workers()
        from ..release import edit

        result = edit(
            file,
            output,
            in_place=in_place,
            values=dict(map(_key_and_value, settings or ())),
            remove=remove or (),
            chat_template=chat_template,
            add_stops=add_stop or (),
            dry_run=dry_run,
            force=force,
            reporter=terminal,
        )
        if as_json:
            reporting.print_json(result, dry_run=dry_run)
        else:
            lines = list(map(reporting.change_line, result.changes)) or ["It is so already."]
            reporting.tell(lines, terminal, as_result=dry_run)
            reporting.print_paths(result.written)


def _key_and_value(setting: str) -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not (key.strip() and equals):
        raise GlmtoolError(f"--set takes KEY=VALUE, and got {excerpt(setting)}.")
    return key.strip(), value

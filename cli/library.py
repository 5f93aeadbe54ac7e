"""glmtool pull, list and rm"""

import sys
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

from ..options.declare import Flag
from ..options.library import OnlyChoose, PlannedContext, WithProjector
from ..report import OptionError, human_size
from .flags import AsJson
from .history import delete_conversations
from .history_files import conversation_paths
from .reporting import print_json, print_lines, table
from .terminal import Terminal, write_aside

if TYPE_CHECKING:
    from ..library.contents import ListedModel
    from ..library.leftovers import Leftover

_Name = Annotated[str, Flag("NAME[:TYPE]", "A repository of GGUFs, or a checkpoint to convert.")]
_Names = Annotated[
    Sequence[str], Flag("NAME...", "What to remove, as `list` names it.", repeats=True)
]
_Yes = Annotated[bool, Flag("-y --yes", "Do not ask.")]


def pull(
    terminal: Terminal,
    name: _Name,
    context: PlannedContext = None,
    vision: WithProjector = True,
    dry_run: OnlyChoose = False,
) -> None:
    """Add a model to the library, and print the name that every verb then takes.

    With no type, it takes the best one for this machine, by quality and speed. `glmtool fit NAME`
    shows them all.
    """
    from ..library import public

    print_lines(
        [public.pull(name, context=context, vision=vision, dry_run=dry_run, reporter=terminal)]
    )


def list_(terminal: Terminal, as_json: AsJson = False) -> None:
    """List the library's models, and then glmtool's other files that take disk space."""
    from ..library.contents import library_contents, library_warnings

    contents = library_contents(_leftovers(terminal))
    for warning in library_warnings():
        terminal.warning(warning)
    if as_json:
        print_json(contents)
        return
    if models := contents.models:
        print_lines(_model_table(models))
    else:
        terminal.notice("The library is empty. `glmtool pull NAME` adds a model.")
    if rows := [
        [each.name, human_size(each.size), each.description] for each in contents.leftovers
    ]:
        print_lines(
            [*[""] * bool(models), *table([["ALSO ON DISK", "SIZE", ""], *rows], right=[1])]
        )


def rm(terminal: Terminal, names: _Names, yes: _Yes = False) -> None:
    """Remove models, or other files that `list` shows. It deletes nothing else, and asks first."""
    from ..library.removing import described, find_removable, remove_found

    found = find_removable(names, _leftovers(terminal))
    if not (yes or sys.stdin.isatty()):
        raise OptionError("`glmtool rm` asks first, and this is no terminal.", "Pass --yes.")
    for each in found:
        if yes or _confirms(f"Remove {described(each)}?"):
            remove_found(each, terminal)


def _leftovers(terminal: Terminal) -> list["Leftover"]:
    from ..library.leftovers import Leftover, leftovers

    paths = conversation_paths()
    description = "your conversations, which `glmtool history` lists"
    remove = partial(delete_conversations, paths, terminal, everything=True)
    return [
        *leftovers(),
        *[Leftover("history:chat", description, tuple(paths), remove)] * bool(paths),
    ]


def _model_table(models: Iterable["ListedModel"]) -> Iterable[str]:
    rows = [
        [
            model.name,
            human_size(model.size),
            _source(model),
            "text, images" if model.projector else "text",
            _state(model),
        ]
        for model in models
    ]
    return table([["NAME", "SIZE", "SOURCE", "READS", ""], *rows], right=[1])


def _state(model: "ListedModel") -> str:
    if model.state == "ok":
        return ""
    return model.state if model.is_users_own else f"{model.state}: pull it again"


def _source(model: "ListedModel") -> str:
    if model.is_users_own:
        return "your folder"
    return "converted" if model.is_converted else "downloaded"


def _confirms(question: str) -> bool:
    write_aside(f"{question} [y/N] ")
    return sys.stdin.readline().strip().lower() in ("y", "yes")

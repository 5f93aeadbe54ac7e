"""glmtool pull, list and rm"""

import sys
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from ..options.declare import Flag
from ..report import OptionError, human_size
from .flags import AsJson, PlannedContext
from .history import delete_conversations
from .history_files import conversation_paths
from .models import converting_with_no_options
from .reporting import print_json, print_lines, table
from .terminal import Terminal, write_aside

if TYPE_CHECKING:
    from ..library.leftovers import Leftover
    from ..library.listing import LibraryModel

_Name = Annotated[str, Flag("NAME[:TYPE]", "A repository of GGUFs, or a checkpoint to convert.")]
_Vision = Annotated[bool, Flag("--no-mmproj", "Leave out the projector, which reads images.")]
_DryRun = Annotated[bool, Flag("--dry-run", "Print the choice, and fetch only headers.")]
_Names = Annotated[
    Sequence[str], Flag("NAME...", "What to remove, as `list` names it.", repeats=True)
]
_Yes = Annotated[bool, Flag("-y --yes", "Do not ask.")]


def pull(
    terminal: Terminal,
    name: _Name,
    context: PlannedContext = None,
    vision: _Vision = True,
    dry_run: _DryRun = False,
) -> None:
    """Add a model to the library, and print the name that every verb then takes.

    With no type, it takes the best one for this machine, by quality and speed. `glmtool fit NAME`
    shows them all.
    """
    from ..convert.cache import ConversionCache
    from ..library.pulling import plan_pull, pull_model

    converter = ConversionCache(terminal)
    with converting_with_no_options():
        if dry_run:
            pulled = plan_pull(name, converter, terminal, mmproj=vision, context=context)
        else:
            pulled = pull_model(name, converter, terminal, mmproj=vision, context=context).name
    print_lines([str(pulled)])


def list_(terminal: Terminal, as_json: AsJson = False) -> None:
    """List the library's models, and then all else of glmtool's that takes disk space."""
    from ..library.listing import library

    models = list(map(_model_fields, library()))
    fields = ("name", "size", "files", "description")
    others = [{field: getattr(each, field) for field in fields} for each in _leftovers(terminal)]
    if as_json:
        print_json({"models": models, "leftovers": others})
        return
    if models:
        print_lines(_model_table(models))
    else:
        terminal.notice("The library is empty. `glmtool pull NAME` adds a model.")
    if others:
        rows = [[each["name"], human_size(each["size"]), each["description"]] for each in others]
        print_lines(
            [*[""] * bool(models), *table([["ALSO ON DISK", "SIZE", ""], *rows], right=[1])]
        )


def rm(terminal: Terminal, names: _Names, yes: _Yes = False) -> None:
    """Remove models, or other files that `list` shows. It deletes nothing else, and asks first."""
    from ..library.leftovers import Leftover
    from ..library.removing import find_removable, remove_model

    found = find_removable(names, _leftovers(terminal))
    _require_not_served(found)
    if not (yes or sys.stdin.isatty()):
        raise OptionError("`glmtool rm` asks first, and this is no terminal.", "Pass --yes.")
    for each in found:
        size = each.size if isinstance(each, Leftover) else each.stored.size
        what = f"{each.name} ({human_size(size)})"
        if not (yes or _confirms(f"Remove {what}?")):
            continue
        _require_not_served([each])  # a server may have started while the question waited
        kept = each.remove() if isinstance(each, Leftover) else remove_model(each)
        terminal.notice(f"Removed the name {each.name}. {kept}" if kept else f"Removed {what}.")


def _require_not_served(found: Sequence["LibraryModel | Leftover"]) -> None:
    from ..agents.records import require_not_served
    from ..library.listing import LibraryModel

    for each in found:
        if isinstance(each, LibraryModel):
            require_not_served(str(each.name), each.path)


def _leftovers(terminal: Terminal) -> list["Leftover"]:
    from ..library.leftovers import Leftover, leftovers

    paths = conversation_paths()
    description = "your conversations, which `glmtool history` lists"
    remove = partial(delete_conversations, paths, terminal, everything=True)
    return [
        *leftovers(),
        *[Leftover("history:chat", description, tuple(paths), remove)] * bool(paths),
    ]


def _model_fields(model: "LibraryModel") -> dict[str, Any]:
    from ..library.conversions import Converted

    stored = model.stored
    return {
        "name": str(model.name),
        "size": stored.size,
        "files": stored.files,
        "projector": stored.projector,
        "is_converted": isinstance(stored, Converted),
        "is_users_own": model.is_users_own,
        "state": "damaged" if stored.is_damaged() else "outdated" if stored.is_outdated() else "ok",
    }


def _model_table(models: list[dict[str, Any]]) -> Iterable[str]:
    rows = [
        [
            model["name"],
            human_size(model["size"]),
            _source(model),
            "text, images" if model["projector"] else "text",
            "" if model["state"] == "ok" else f"{model['state']}: pull it again",
        ]
        for model in models
    ]
    return table([["NAME", "SIZE", "SOURCE", "READS", ""], *rows], right=[1])


def _source(model: dict[str, Any]) -> str:
    if model["is_users_own"]:
        return "your folder"
    return "converted" if model["is_converted"] else "downloaded"


def _confirms(question: str) -> bool:
    write_aside(f"{question} [y/N] ")
    return sys.stdin.readline().strip().lower() in ("y", "yes")

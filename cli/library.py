"""glmtool pull, list and rm"""

import sys
from collections.abc import Sequence
from typing import Annotated

from ..options.declare import Flag
from ..report import OptionError, human_size
from .flags import AsJson
from .reporting import print_json, print_lines, table
from .terminal import Terminal, write_aside

_Name = Annotated[str, Flag("NAME[:TYPE]", "A repository of GGUFs, or a checkpoint to convert.")]
_Vision = Annotated[bool, Flag("--no-mmproj", "Leave out the projector, which reads images.")]
_Names = Annotated[Sequence[str], Flag("NAME...", "Models, as `list` names them.", repeats=True)]
_Yes = Annotated[bool, Flag("-y --yes", "Do not ask.")]


def pull(terminal: Terminal, name: _Name, vision: _Vision = True) -> None:
    """Add a model to the library, and print the name that every verb then takes.

    With no type, it takes the best one that fits in this machine's memory.
    """
    from ..convert.pulling import pull_model

    print_lines([pull_model(name, terminal, mmproj=vision).name])


def list_(terminal: Terminal, as_json: AsJson = False) -> None:
    """List the library: the GGUFs in the Hub's cache, and the checkpoints that were converted."""
    from ..library.listing import library

    models = library()
    if as_json:
        fields = ("name", "size", "files", "projector", "is_converted")
        print_json({"models": [{key: getattr(m, key) for key in fields} for m in models]})
    elif models:
        rows = [
            [
                model.name,
                human_size(model.size),
                "converted" if model.is_converted else "downloaded",
                "text, images" if model.projector else "text",
            ]
            for model in models
        ]
        print_lines(table([["NAME", "SIZE", "SOURCE", "READS"], *rows], right=[1]))
    else:
        terminal.notice("The library is empty. `glmtool pull NAME` adds a model.")


def rm(terminal: Terminal, names: _Names, yes: _Yes = False) -> None:
    """Remove models from the library. It deletes only what `list` shows, and asks first."""
    from ..library.listing import library, remove, require_listed

    listed = library()
    models = list(dict.fromkeys(require_listed(name, listed) for name in names))
    if not (yes or sys.stdin.isatty()):
        raise OptionError("`glmtool rm` asks first, and this is no terminal.", "Pass --yes.")
    for model in models:
        what = f"{model.name} ({human_size(model.size)})"
        if yes or _confirms(f"Remove {what}?"):
            remove(model)
            terminal.notice(f"Removed {what}.")


def _confirms(question: str) -> bool:
    write_aside(f"{question} [y/N] ")
    return sys.stdin.readline().strip().lower() in ("y", "yes")

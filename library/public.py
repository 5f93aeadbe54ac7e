"""The public functions."""

from collections.abc import Sequence
from pathlib import Path

from ..options.keywords import checked
from ..options.library import OnlyChoose, PlannedContext, WithProjector
from ..report import Reporter
from .contents import LibraryContents, library_contents
from .fitting import FitReport, fit_models
from .leftovers import leftovers
from .pulling import plan_pull, pull_model
from .removing import find_removable, remove_found
from .runnable import converting


@checked()
def pull(
    name: str | Path,
    *,
    context: PlannedContext = None,
    vision: WithProjector = True,
    dry_run: OnlyChoose = False,
    reporter: Reporter | None = None,
) -> str:
    """Download or convert a model into the library, and return the name that `Chat` then takes.

    `name` is a short name, a repository or a checkpoint's folder, and may end in a type such as
    `:Q4_K_M`. With no type, it takes the best one for this machine.
    """
    reporter = reporter or Reporter()
    with converting(reporter) as converter:
        if dry_run:
            return plan_pull(str(name), converter, reporter, mmproj=vision, context=context)
        return str(pull_model(str(name), converter, reporter, mmproj=vision, context=context).name)


def list_models() -> LibraryContents:
    """List the library's models, and glmtool's other files, apart from saved conversations."""
    return library_contents(leftovers())


@checked()
def remove(names: str | Sequence[str], *, reporter: Reporter | None = None) -> None:
    """Remove what `list_models` shows under one name or several. It does not ask first.

    Nothing is removed if a name is unknown, is in a folder of your own, or is in use by the command
    `serve` or `launch`.
    """
    for each in find_removable([names] if isinstance(names, str) else names, leftovers()):
        remove_found(each, reporter or Reporter())


@checked()
def fit(
    name: str | Path | None = None,
    *,
    context: PlannedContext = None,
    reporter: Reporter | None = None,
) -> FitReport:
    """Say how each type of a model would run on this machine, or with no `name` each GLM."""
    reporter = reporter or Reporter()
    with converting(reporter) as converter:
        return fit_models(None if name is None else str(name), context, converter, reporter)

"""Write a plan's mixes as a recipe, which makes the same files again with no search."""

from pathlib import Path

from ...measure.imatrix import Imatrix
from ...options.output import WriteOptions
from ...report import Reporter
from ...storage.disk.input import LocalFile
from ...storage.disk.output import check_output, require_text_writable, whole_file, write_text
from ...storage.disk.ownership import Inputs, Ledger, require_apart, require_no_model
from .plan import Plan


def require_savable(path: Path, inputs: Inputs, write: WriteOptions) -> None:
    """Refuse a recipe's path before any work is done."""
    require_apart([path], inputs)
    require_no_model(path)
    check_output(path, 0, write.force or write.resumes)


def recipe_paths(plan: Plan, path: Path) -> list[Path]:
    """Return the recipe's path, and that of the imatrix beside it."""
    return [path, *([path.with_name(plan.imatrix.file.name)] if plan.imatrix else [])]


def save_recipe(plan: Plan, path: Path, force: bool, reporter: Reporter) -> None:
    """Write a plan's recipe, and copy its imatrix beside it, under the name in the headers."""
    from ..recipe import recipe_text  # pydantic is slow to import

    name = plan.imatrix and plan.imatrix.file.name
    text = recipe_text([layout.mix for layout in plan.layouts if layout.mix], name)
    # A run that resumes finds the recipe that it wrote before. Any other file is the user's.
    require_text_writable(path, text, force)
    require_apart(paths := recipe_paths(plan, path), ())
    require_apart([path], plan.inputs)
    if plan.imatrix and not _is_copy(paths[-1], plan.imatrix):
        require_apart(paths, plan.inputs)
        copy_imatrix(plan.imatrix, paths[-1], replace=force)
    write_text(path, text, force)
    reporter.notice(f"Wrote the recipe {path}{f', and {name} beside it' if name else ''}.")


def copy_imatrix(
    imatrix: Imatrix, path: Path, *, replace: bool, ledger: Ledger | None = None
) -> None:
    """Copy an imatrix to a path. A file that is already the same is left alone."""
    source = imatrix.file
    if not _is_copy(path, imatrix):
        with whole_file(path, source.size(), replace, [source], ledger=ledger) as output:
            output.copy(0, source, 0, source.size())


def _is_copy(path: Path, imatrix: Imatrix) -> bool:
    there, source = LocalFile(path), imatrix.file
    return path.is_file() and there.size() == source.size() and there.sha256() == source.sha256()

"""Turn any name that `chat` takes into a GGUF, which may take a download or a conversion."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..options.running import ChatOptions
from ..report import NeedsOptionError, Reporter
from ..storage.source import Source
from .listing import LibraryModel
from .resolve import is_new_short_name, open_to_run, path_of

if TYPE_CHECKING:
    from ..convert.cache import ConversionCache


def with_draft_path(options: ChatOptions, reporter: Reporter) -> ChatOptions:
    """Turn the draft model's name into a path. -md takes whatever MODEL does."""
    if not (name := options.draft_model):
        return options
    return replace(options, draft_model=runnable_path(name, None, reporter))


def runnable_path(
    name: str | Path,
    revision: str | None,
    reporter: Reporter,
    *,
    mmproj: bool = False,
    context: int | None = None,
) -> Path:
    """Return the GGUF to run. It is downloaded, or converted from a checkpoint, if need be."""
    return path_of(runnable_model(name, revision, reporter, mmproj=mmproj, context=context))


def runnable_model(
    name: str | Path,
    revision: str | None,
    reporter: Reporter,
    *,
    mmproj: bool,
    context: int | None = None,
) -> LibraryModel | Path:
    """Do as `runnable_path` does, but return the library's model if the name is one of its own.

    A short name that has yet to be pulled gets the type that `pull` takes for `context`.
    """
    if revision is None and isinstance(name, str) and is_new_short_name(name):
        from .pulling import pull_model

        with converting(reporter) as converter:
            return pull_model(name, converter, reporter, mmproj=mmproj, context=context)
    if not isinstance(found := open_to_run(name, revision, reporter, mmproj=mmproj), Source):
        return found
    with converting(reporter) as converter:
        return converter.get(found, mmproj=mmproj)


@contextmanager
def converting(reporter: Reporter) -> Iterator["ConversionCache"]:
    """Yield the converter to a verb that has none of its options, and say whose option one is.

    This is the one import that points up the layers. A GGUF runs without it.
    """
    from ..convert.cache import ConversionCache

    try:
        yield ConversionCache(reporter)
    except NeedsOptionError as error:
        remedy = f"{error.remedy} That is an option of `glmtool convert`."
        raise NeedsOptionError(error.cause, remedy) from error

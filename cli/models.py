"""How `chat`, `serve` and `imatrix` are told their model, and its template."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..options.convert import Revision
from ..options.declare import option, option_group
from ..options.running import ChatOptions
from ..report import NeedsOptionError, OptionError, Reporter

if TYPE_CHECKING:
    from ..library.listing import LibraryModel


@option_group
class NamedModel:
    """The model that a verb runs, given as an argument or with -m."""

    model: str | None = option(
        "MODEL", "A GGUF, or a checkpoint to convert once: a path, owner/repo[:Q4_K_M], or a link."
    )
    model_option: str | None = option(
        "-m --model MODEL", "The same as MODEL, in llama.cpp's spelling."
    )
    revision: Revision = None

    @property
    def is_given(self) -> bool:
        return self.model is not None or self.model_option is not None

    def name(self, verb: str) -> str:
        name = self.model or self.model_option
        if not name or (self.model and self.model_option):
            raise OptionError(f"Name one model: glmtool {verb} MODEL, or -m MODEL.")
        return name


@option_group
class TemplateFlags:
    """The template and its variables, which the library takes already read."""

    template_file: Path | None = option(
        "--chat-template-file FILE", "A Jinja template to use instead of the model's."
    )
    template_json: str = option(
        "--chat-template-kwargs JSON", "An object of variables for the template.", default="{}"
    )

    def source(self) -> str | None:
        from ..markup.templates.files import read_template_file

        return self.template_file and read_template_file(self.template_file)

    def arguments(self) -> dict[str, Any]:
        from ..storage.json_text import parse_json

        if not isinstance(parsed := parse_json(self.template_json, "--chat-template-kwargs"), dict):
            raise OptionError(
                '--chat-template-kwargs must be a JSON object, such as {"key": true}.'
            )
        return parsed


def with_draft_path(options: ChatOptions, reporter: Reporter) -> ChatOptions:
    """Turn the draft model's name into a path. -md takes whatever MODEL does."""
    if not (name := options.draft_model):
        return options
    return replace(options, draft_model=runnable_path(str(name), None, reporter))


def runnable_path(
    name: str,
    revision: str | None,
    reporter: Reporter,
    *,
    mmproj: bool = False,
    context: int | None = None,
) -> Path:
    """Return the GGUF to run. It is downloaded, or converted from a checkpoint, if need be."""
    found = runnable_model(name, revision, reporter, mmproj=mmproj, context=context)
    return found if isinstance(found, Path) else found.path


def runnable_model(
    name: str, revision: str | None, reporter: Reporter, *, mmproj: bool, context: int | None = None
) -> "LibraryModel | Path":
    """Do as `runnable_path` does, but return the library's model if the name is one of its own.

    A short name that has yet to be pulled gets the type that `pull` takes for `context`.
    """
    from ..library.resolve import is_new_short_name, open_to_run
    from ..storage.source import Source

    if revision is None and is_new_short_name(name):
        from ..convert.cache import ConversionCache
        from ..library.pulling import pull_model

        return pull_model(name, ConversionCache(reporter), reporter, mmproj=mmproj, context=context)
    if not isinstance(found := open_to_run(name, revision, reporter, mmproj=mmproj), Source):
        return found
    from ..convert.cache import ConversionCache

    with converting_with_no_options():
        return ConversionCache(reporter).get(found, mmproj=mmproj)


@contextmanager
def converting_with_no_options() -> Iterator[None]:
    """Say whose option it is, when a verb that has none of them converts a checkpoint."""
    try:
        yield
    except NeedsOptionError as error:
        remedy = f"{error.remedy} That is an option of `glmtool convert`."
        raise NeedsOptionError(error.cause, remedy) from error

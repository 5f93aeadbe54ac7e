"""How `chat`, `serve` and `imatrix` are told their model, and its template."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from ..options.convert import Revision
from ..options.declare import Flag
from ..options.running import ChatOptions
from ..report import NeedsOptionError, OptionError, Reporter


@dataclass(frozen=True, kw_only=True)
class NamedModel:
    """The model that a verb runs, given as an argument or with -m."""

    model: Annotated[
        str | None,
        Flag(
            "MODEL",
            "A GGUF, or a checkpoint to convert once: a path, owner/repo[:Q4_K_M], or a link.",
        ),
    ] = None
    model_option: Annotated[
        str | None, Flag("-m --model MODEL", "The same as MODEL, in llama.cpp's spelling.")
    ] = None
    revision: Revision = None

    @property
    def is_given(self) -> bool:
        return self.model is not None or self.model_option is not None

    def name(self, verb: str) -> str:
        name = self.model or self.model_option
        if not name or (self.model and self.model_option):
            raise OptionError(f"Name one model: glmtool {verb} MODEL, or -m MODEL.")
        return name


@dataclass(frozen=True, kw_only=True)
class TemplateFlags:
    """The template and its variables, which the library takes already read."""

    template_file: Annotated[
        Path | None,
        Flag("--chat-template-file FILE", "A Jinja template to use instead of the model's."),
    ] = None
    template_json: Annotated[
        str, Flag("--chat-template-kwargs JSON", "An object of variables for the template.")
    ] = "{}"

    def applied_to(self, options: ChatOptions) -> ChatOptions:
        from ..markup.template_files import read_template_file

        template = self.template_file and read_template_file(self.template_file)
        return replace(options, template=template)

    def arguments(self) -> dict[str, Any]:
        from ..storage.json_text import parse_json

        if not isinstance(parsed := parse_json(self.template_json, "--chat-template-kwargs"), dict):
            raise OptionError(
                '--chat-template-kwargs must be a JSON object, such as {"key": true}.'
            )
        return parsed


def with_draft_path(options: ChatOptions, reporter: Reporter) -> ChatOptions:
    """-md takes whatever MODEL does."""
    name = options.draft_model
    return (
        replace(options, draft_model=runnable_path(str(name), None, reporter)) if name else options
    )


def runnable_path(
    name: str, revision: str | None, reporter: Reporter, *, mmproj: bool = False
) -> Path:
    """To chat, a repository's bare name means the type that `pull` chose for it."""
    from ..library.choices import chosen_model

    if not (revision or Path(name).exists()) and (pulled := chosen_model(name)):
        reporter.notice(f"Using {pulled.name}, which `glmtool pull` chose.")
        return pulled.path
    return gguf_path(name, revision, reporter, mmproj=mmproj)


def gguf_path(name: str, revision: str | None, reporter: Reporter, *, mmproj: bool = False) -> Path:
    """Return the GGUF to run. It is downloaded, or converted from a checkpoint, if need be."""
    from ..library.resolve import open_gguf_or_source

    if isinstance(found := open_gguf_or_source(name, revision, reporter, mmproj=mmproj), Path):
        return found
    from ..convert.cache import convert_once

    try:
        return convert_once(found, reporter, mmproj=mmproj)
    except NeedsOptionError as error:
        remedy = f"{error.remedy} That is an option of `glmtool convert`."
        raise NeedsOptionError(error.cause, remedy) from error

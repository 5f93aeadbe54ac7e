"""How `chat`, `serve` and `imatrix` are told their model, and its template."""

from pathlib import Path
from typing import Any

from ..options.convert import Revision
from ..options.declare import option, option_group
from ..report import OptionError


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

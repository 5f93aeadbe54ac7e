"""What Ollama needs besides a GGUF: a template in Go, and the stop tokens.

The Hub hands it a repository's files `template` and `params`. With those it reads only calls in
JSON. A Modelfile can also name Ollama's parser for GLM's own tags.
"""

import json
from dataclasses import dataclass

from ...eog.review import explain_stops
from ...markup.derive import choose_format
from ...markup.formats.known import GLM_4_5, GLM_4_7, with_generic_calls
from ...model.model_file import open_whole_model
from ...report import OptionError, Quiet, Reporter, UnsupportedError, excerpt
from ...storage.gguf.header import as_typed, stand_in
from ..content import ModelContent
from ..read.general import SAMPLING_TYPES
from .go_template import GoTemplate, has_json_calls

MODELFILE, TEMPLATE, PARAMS = "Modelfile", "template", "params"
_GLM_PARSER = "glm-4.7"


@dataclass(frozen=True)
class OllamaSetup:
    """A model's settings in Ollama."""

    template: str
    stops: list[str]
    sampling: dict[str, float]
    parsed_template: str | None = None
    """For a model with GLM's tags: the template that goes with Ollama's parser for them."""

    @property
    def params(self) -> str:
        return json.dumps({"stop": self.stops, **self.sampling}, indent=2) + "\n"

    def modelfile(self, model: str) -> str:
        """Return a Modelfile's text. `model` is the GGUF's path from the Modelfile's folder."""
        if not _fits_a_line(model):
            raise OptionError(f"A Modelfile cannot name {excerpt(model)}.", "Rename the file.")
        lines = [
            f'FROM "./{model}"',
            f'TEMPLATE """{self.parsed_template or self.template}"""',
            *([f"PARSER {_GLM_PARSER}"] if self.parsed_template else []),
            *(f'PARAMETER stop "{stop}"' for stop in self.stops if _fits_a_line(stop)),
            *(f"PARAMETER {name} {value}" for name, value in self.sampling.items()),
        ]
        return "\n".join(lines) + "\n"


def ollama_setup(content: ModelContent, reporter: Reporter) -> OllamaSetup:
    """Work out a model's template, stop tokens and sampling for Ollama."""
    with stand_in(content.metadata, []) as path:
        model = open_whole_model(path)
        vocab, template = model.vocab, model.template
        stops = [stop.text for stop in explain_stops(model.header, vocab, template, Quiet())]
    sampling = {
        setting.field.replace("repetition", "repeat"): round(
            as_typed(content.metadata[key]).value, 6
        )
        for key, setting in SAMPLING_TYPES.items()
        if key in content.metadata
    }
    if template is None:
        reporter.notice("The model has no chat template, so in Ollama it continues a text.")
        return OllamaSetup("{{ .Prompt }}", stops, sampling)
    format = choose_format(template, vocab.added, stops).format
    if format.channels:
        raise UnsupportedError(
            f"glmtool cannot write Ollama's template for the format {format.name}."
        )
    format = format if format.calls else with_generic_calls(format)
    bos = vocab.role_spellings.get("bos_token", "") if vocab.add_bos else ""
    is_own_json = has_json_calls(format) and not format.is_generic
    in_json = format if is_own_json else with_generic_calls(format)
    portable = GoTemplate(template, format, in_json, vocab.added, bos).source()
    if format.calls not in (GLM_4_5.calls, GLM_4_7.calls):
        return OllamaSetup(portable, stops, sampling)
    parsed = GoTemplate(template, format, format, vocab.added, bos).source(opens_thought=True)
    return OllamaSetup(portable, stops, sampling, parsed)


def _fits_a_line(text: str) -> bool:
    return text.isprintable() and '"' not in text

"""What Ollama needs besides a GGUF: the stop tokens, and for a few models a template in Go.

Since 0.30 it runs the GGUF's own chat template, unless it is given one in Go. The Hub hands it a
repository's files `template` and `params`, and with such a template it reads only calls in JSON.
A Modelfile can also name Ollama's parser for GLM's own tags.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from ...eog.review import explain_stops
from ...markup.derive import choose_format
from ...markup.formats.known import GLM_4_5, GLM_4_7, with_generic_calls
from ...markup.formats.syntax import Format
from ...markup.templates.abilities import Abilities
from ...markup.templates.template import Template
from ...model.model_file import open_whole_model
from ...report import OptionError, Quiet, Reporter, UnsupportedError, excerpt
from ...storage.gguf.header import stand_in
from ..content import ModelContent
from ..read.general import stated_sampling
from .go_template import GoTemplate, has_json_calls

MODELFILE, TEMPLATE, PARAMS = "Modelfile", "template", "params"
_GLM_PARSER = "glm-4.7"


@dataclass(frozen=True)
class OllamaSetup:
    """A model's settings in Ollama."""

    template: str | None
    """In Go. None if Ollama is left to run the GGUF's own."""
    stops: list[str]
    sampling: dict[str, float]
    parsed_template: str | None = None
    """For a model with GLM's tags: the template that goes with Ollama's parser for them."""

    @property
    def params(self) -> str:
        return json.dumps({"stop": self.stops, **self.sampling}, indent=2) + "\n"

    def modelfile(self, shards: Sequence[str]) -> str:
        """Return a Modelfile's text, given the model's paths from the Modelfile's folder."""
        if not _fits_a_line(shards[0]):
            raise OptionError(f"A Modelfile cannot name {excerpt(shards[0])}.", "Rename the file.")
        template = self.parsed_template or self.template
        lines = [
            *(f'FROM "./{shard}"' for shard in shards),
            *([f'TEMPLATE """{template}"""'] if template else []),
            *([f"PARSER {_GLM_PARSER}"] if self.parsed_template else []),
            *(f'PARAMETER stop "{stop}"' for stop in self.stops if _fits_a_line(stop)),
            *(f"PARAMETER {name} {value}" for name, value in self.sampling.items()),
        ]
        return "\n".join(lines) + "\n"


def ollama_setup(content: ModelContent, reporter: Reporter, *, in_go: bool) -> OllamaSetup:
    """Work out a model's stop tokens, sampling and template for Ollama.

    It gets a template in Go only if it needs one, or if `in_go` asks for it.
    """
    with stand_in(content.metadata, []) as path:
        model = open_whole_model(path)
        vocab, template = model.vocab, model.template
        stops = [stop.text for stop in explain_stops(model.header, vocab, template, Quiet())]
    sampling = stated_sampling(content.metadata)
    if template is None:
        reporter.notice("The model has no chat template, so in Ollama it continues a text.")
        return OllamaSetup("{{ .Prompt }}" if in_go else None, stops, sampling)
    format = choose_format(template, vocab.added, stops).format
    if not (in_go or _loses_tools(template, format)):
        return OllamaSetup(None, stops, sampling)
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


def _loses_tools(template: Template, format: Format) -> bool:
    """True if the model calls tools, but its template drops some of OpenAI's fields for them.

    Those of ChatGLM3 and GLM-4 do, and Ollama passes no others.
    """
    if not format.calls or format.is_generic:
        return False
    can = Abilities(template)
    return not (can.tool_place == "variable" and can.calls and can.role("tool"))


def _fits_a_line(text: str) -> bool:
    return text.isprintable() and '"' not in text

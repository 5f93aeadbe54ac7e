"""A release's README.md, written from its manifest. card.txt has the words."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from gguf import Keys

from ..audit.rules.folder import MANIFEST, SUMS
from ..convert.pruning import read_pruning
from ..convert.read.general import HUB
from ..convert.write.ollama import OllamaSetup
from ..markup.templates import sandbox
from ..report import InputError, excerpt, nearest
from ..storage.gguf.header import Metadata, as_typed
from ..storage.text import read_text
from .chart import CHART
from .manifest_layout import ReleaseManifest
from .wording import FILTERS

CARD = "README.md"
_SECTIONS = (
    "title",
    "summary",
    "advice",
    "table",
    "commands",
    "prompting",
    "method",
    "files",
    "card",
)
_JINJAS_OWN = ("loop", "caller", "varargs", "kwargs", "self")
_LICENCE = {
    "license": Keys.General.LICENSE,
    "license_name": Keys.General.LICENSE_NAME,
    "license_link": Keys.General.LICENSE_LINK,
}
_UNTRUE_TAGS = (
    "safetensors",
    "transformers",
    "transformers.js",
    "onnx",
    "pytorch",
    "peft",
    "lora",
    "text-generation",
    "image-text-to-text",
)


Fields = Mapping[str, Any]


def read_card_template(path: Path) -> str:
    """Read the user's template, and refuse one that is not Jinja or names an unknown variable."""
    answer = sandbox.render(source := read_text(path), {})
    if answer.get("kind") in ("syntax", "limit"):
        raise InputError(f"{path} is not a Jinja template that can be used: {answer['error']}")
    known = [*_SECTIONS, "manifest"]
    fields = [f"manifest.{name}" for name in ReleaseManifest.__annotations__]
    if unknown := sorted(_free_variables(source) - {*known, *fields}):
        raise InputError(
            f"{path} uses {excerpt(unknown[0])}, which a card's template is not given.",
            nearest(unknown[0], [*known, *fields]) or f"It gets {', '.join(known)}.",
        )
    return source


def _free_variables(source: str) -> set[str]:
    """Name what a template reads and never sets, and the manifest's fields that it reads.

    It is only parsed, since compiling evaluates.
    """
    from jinja2 import nodes  # it is slow to import

    from ..markup.templates.worker import new_environment

    tree = (jinja := new_environment()).parse(source)
    names = list(tree.find_all(nodes.Name))
    own = {name.name for name in names if name.ctx != "load"}
    own |= {macro.name for macro in tree.find_all(nodes.Macro)}
    fields = {
        f"manifest.{field.attr}"
        for field in tree.find_all(nodes.Getattr)
        if field.node == nodes.Name("manifest", "load") and not hasattr(dict, field.attr)
    }
    return ({name.name for name in names} | fields) - own - {*jinja.globals, *_JINJAS_OWN}


def card_of(
    manifest: Fields, metadata: Metadata, template: str | None, ollama: OllamaSetup | None
) -> str:
    """Write the card's text.

    `metadata` is the GGUFs'. A `template` gets each section, and the manifest.
    """
    sections = _sections(manifest, metadata, ollama)
    text = sections["card"]
    if template is not None:
        if "error" in (answer := sandbox.render(template, {**sections, "manifest": manifest})):
            raise InputError(f"The card's template failed: {answer['error']}")
        text = answer["text"]
    front = yaml.safe_dump(_front_matter(manifest, metadata), sort_keys=False, allow_unicode=True)
    return f"---\n{front}---\n\n{text.strip()}\n"


def _sections(manifest: Fields, metadata: Metadata, ollama: OllamaSetup | None) -> dict[str, str]:
    from jinja2 import Environment, StrictUndefined  # it is slow to import

    jinja = Environment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters.update(FILTERS)
    jinja.globals.update(HUB=HUB, CHART=CHART, MANIFEST=MANIFEST, SUMS=SUMS)
    ours = jinja.from_string(Path(__file__).with_name("card.txt").read_text("utf-8"))
    derived = {
        "checks": _checks(manifest["models"]),
        "by_imatrix": _by_imatrix(manifest["models"]),
        "calls_tools": _calls_tools(manifest["models"][0], manifest["usage"]),
        "pruning_note": (pruning := read_pruning(metadata)) and pruning.describe(),
        "has_ollama": bool(ollama),
        "has_go_template": bool(ollama and ollama.template),
        "short_name": re.sub(r"[^a-z\d]+", "-", manifest["name"].lower()).strip("-") or "model",
    }
    rendered = ours.make_module({**manifest, **derived})
    return {name: getattr(rendered, name).strip() for name in _SECTIONS}


def _front_matter(manifest: Fields, metadata: Metadata) -> dict[str, Any]:
    def value(key: str) -> Any:
        return as_typed(metadata[key]).value if key in metadata else None

    parents, tags = manifest["base_model"], value(Keys.General.TAGS) or []
    front = {
        "base_model": parents[0] if len(parents) == 1 else parents,
        "base_model_relation": manifest["base_model_relation"],
        **{name: value(key) for name, key in _LICENCE.items()},
        "language": value(Keys.General.LANGUAGES),
        "pipeline_tag": "image-text-to-text" if manifest["projector"] else "text-generation",
        "tags": list(
            dict.fromkeys(["gguf", "glmtool", *(t for t in tags if t not in _UNTRUE_TAGS)])
        ),
    }
    if "," in (front["license"] or ""):  # a GGUF holds several as one text
        front["license"] = front["license"].split(",")
    return {name: each for name, each in front.items() if each}


def _checks(models: list[Fields]) -> dict[str, dict[str, list[Fields]]]:
    """Group the models by each step's verdict on them."""
    checks: dict[str, dict[str, list[Fields]]] = {}
    for model in sorted(models, key=lambda model: -len(model["steps"])):
        for step in model["steps"]:
            checks.setdefault(step["name"], {}).setdefault(step["verdict"], []).append(model)
    return checks


def _by_imatrix(models: list[Fields]) -> list[list[Fields]]:
    """Group the models by their imatrix. Two of one name may be from different texts."""
    groups: dict[object, list[Fields]] = {}
    for model in (model for model in models if model["imatrix"]):
        groups.setdefault((model["imatrix"], *model["calibration"].values()), []).append(model)
    return list(groups.values())


def _calls_tools(baseline: Fields, usage: Fields) -> str:
    """Say yes only if the baseline was seen to."""
    if not usage["takes_tools"]:
        return "No"
    if not (seen := baseline["behaviour"] and baseline["behaviour"]["tools"]):
        return "Not checked"
    if 2 * seen["valid"] > seen["wanted"]:
        return "Yes"
    return f"{'Seldom' if seen['valid'] else 'No'}: {seen['valid']} of {seen['wanted']} tries"

"""A release's README.md, written from its manifest. card.txt has the words."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml
from gguf import Keys

from ..audit.rules.folder import MANIFEST, SUMS
from ..convert.read.general import HUB
from ..markup.templates import sandbox
from ..report import InputError, human_size
from ..storage.gguf.header import Metadata, as_typed
from ..storage.text import read_text
from .chart import CHART

CARD = "README.md"
_SECTIONS = ("title", "summary", "advice", "commands", "table", "method", "files")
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
_MEMORY_SIZES = (4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048)


Fields = Mapping[str, Any]


def read_card_template(path: Path) -> str:
    """Read the user's template for the card, and refuse one that is not Jinja."""
    answer = sandbox.render(source := read_text(path), {})
    if answer.get("kind") == "syntax":
        raise InputError(f"{path} is not a Jinja template: {answer['error']}")
    return source


def card_of(manifest: Fields, metadata: Metadata, template: str | None, has_ollama: bool) -> str:
    """Write the card's text.

    `metadata` is the GGUFs'. A `template` gets each section, and the manifest.
    """
    sections = _sections(manifest, has_ollama)
    text = "\n\n".join(filter(None, sections.values()))
    if template is not None:
        if "error" in (answer := sandbox.render(template, {**sections, "manifest": manifest})):
            raise InputError(f"The card's template failed: {answer['error']}")
        text = answer["text"]
    front = yaml.safe_dump(_front_matter(manifest, metadata), sort_keys=False, allow_unicode=True)
    return f"---\n{front}---\n\n{text.strip()}\n"


def _sections(manifest: Fields, has_ollama: bool) -> dict[str, str]:
    from jinja2 import Environment, StrictUndefined  # it is slow to import

    jinja = Environment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters.update(text=_text, code=_code, quote=quote, shell=shlex.quote, size=human_size)
    jinja.globals.update(HUB=HUB, CHART=CHART, MANIFEST=MANIFEST, SUMS=SUMS)
    ours = jinja.from_string(Path(__file__).with_name("card.txt").read_text("utf-8"))
    short_name = re.sub(r"[^a-z\d]+", "-", manifest["source"]["name"].lower()).strip("-") or "model"
    derived = {
        "least_memory": _least_memory(manifest["models"]),
        "has_ollama": has_ollama,
        "short_name": short_name,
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


def _least_memory(models: list[Fields]) -> dict[str, int]:
    """Map a type to the least usual memory in which it is the largest that the plan holds.

    A tenth is left for the operating system.
    """
    best: dict[str, int] = {}
    for gigabytes in _MEMORY_SIZES:
        if fitting := [m for m in models if 1.1 * m["memory"] <= gigabytes << 30]:
            best.setdefault(max(fitting, key=lambda model: model["size"])["name"], gigabytes)
    return best


def _text(text: str) -> str:
    """Escape a name from a file, so that it stays text in Markdown."""
    escaped = re.sub(r"[\\`*\[\]<>|&#~$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return " ".join(escaped.split())


def _code(text: str) -> str:
    text = text if text.isprintable() else repr(text)[1:-1]
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text}{fence}"

"""A release's README.md, written from its manifest."""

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
from ..measure.statistics import Estimate
from ..report import InputError, human_size
from ..storage.gguf.header import Metadata, as_typed
from ..storage.text import read_text
from .chart import Point, draw_chart

CARD, CHART = "README.md", "quality.svg"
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


def chart_of(manifest: Fields) -> str | None:
    """Draw a manifest's chart, or return None if nothing was measured."""
    points = [
        Point(model["name"], model["size"], *_figures(model["quality"]))
        for model in manifest["models"]
        if model["quality"]
    ]
    return draw_chart(points) if points else None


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
    source, models = manifest["source"], manifest["models"]
    named, repository = _text(source["name"]), source["repository"]
    origin = f"[{named}]({HUB}/{quote(repository)})" if repository else named
    commit = f", at commit {_code(source['commit'])}" if source["commit"] else ""
    stops = ", ".join(f"{_code(stop['text'])} ({stop['id']})" for stop in manifest["stop_tokens"])
    sections = {
        "title": f"# {named} GGUF",
        "summary": f"{origin}{commit}, converted by glmtool {manifest['glmtool']}. Each file has "
        f"been checked, and run in llama.cpp. It stops on {stops}.",
        "advice": _advice(manifest),
        "commands": _commands(manifest, has_ollama),
        "table": _table(models),
        "method": "\n\n".join(_method(manifest)),
        "files": f"[{MANIFEST}]({MANIFEST}) has the options, the figures, and each file's size and "
        f"hash. `sha256sum --check --ignore-missing {SUMS}` checks a download.",
    }
    text = "\n\n".join(filter(None, sections.values()))
    if template is not None:
        if "error" in (answer := sandbox.render(template, {**sections, "manifest": manifest})):
            raise InputError(f"The card's template failed: {answer['error']}")
        text = answer["text"]
    front = yaml.safe_dump(_front_matter(manifest, metadata), sort_keys=False, allow_unicode=True)
    return f"---\n{front}---\n\n{text.strip()}\n"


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


def _advice(manifest: Fields) -> str:
    """For each usual amount of memory, the largest file that fits with a tenth to spare."""
    best: dict[str, int] = {}
    for gigabytes in _MEMORY_SIZES:
        if fitting := [m for m in manifest["models"] if 1.1 * m["memory"] <= gigabytes << 30]:
            best.setdefault(max(fitting, key=lambda model: model["size"])["name"], gigabytes)
    fits = "; ".join(f"{gigabytes} GB hold {_text(name)}" for name, gigabytes in best.items())
    return (
        f"If you are unsure, take **{_text(manifest['recommended'])}**. With a context of "
        f"{manifest['memory_context']:,} tokens, counting the GPU's memory and the computer's "
        f"together: {fits or 'see the table'}."
    )


def _commands(manifest: Fields, has_ollama: bool) -> str:
    chosen = next(model for model in manifest["models"] if model["name"] == manifest["recommended"])
    if repository := manifest["repository"]:
        name = shlex.quote(f"{repository}:{chosen['name']}")
        commands = [f"glmtool chat {name}", f"llama-server -hf {name}", f"ollama run hf.co/{name}"]
    else:
        file = shlex.quote(chosen["files"][0])
        short = re.sub(r"[^a-z\d]+", "-", manifest["source"]["name"].lower()).strip("-") or "model"
        seeing = f" --mmproj {shlex.quote(manifest['projector'])}" if manifest["projector"] else ""
        commands = [
            f"glmtool chat {file}",
            f"llama-server -m {file}{seeing}",
            f"ollama create {short} && ollama run {short}",
        ]
    is_whole = len(chosen["files"]) == 1  # Ollama loads no shards
    return "\n".join(["```sh", *commands[: 2 + (has_ollama and is_whole)], "```"])


def _figures(quality: Fields) -> tuple[Estimate, Estimate]:
    return _figure(quality, "kl_divergence"), _figure(quality, "top_1_agreement")


def _figure(quality: Fields, name: str, scale: int = 1) -> Estimate:
    return Estimate(scale * quality[name], scale * quality[f"{name}_error"])


def _table(models: list[Fields]) -> str:
    rows = [
        "| File | Size | Memory | Bits a weight | KL divergence | Top-1 agreement, % "
        "| Perplexity |",
        "|---|--:|--:|--:|--:|--:|--:|",
    ]
    measured = next((model["quality"] for model in models if model["quality"]), None)
    for model in sorted(models, key=lambda model: -model["size"]):
        files, quality = model["files"], model["quality"]
        link = f"[{_text(model['name'])}]({quote(files[0])})"
        link += f" ({len(files)} shards)" if len(files) > 1 else ""
        figures = [
            "baseline",
            "",
            f"{_figure(measured, 'baseline_perplexity'):.2f}" if measured else "",
        ]
        if quality:
            figures = [
                f"{_figure(quality, 'kl_divergence'):.5f}",
                f"{_figure(quality, 'top_1_agreement', 100):.1f}",
                f"{_figure(quality, 'perplexity'):.2f}",
            ]
        cells = [
            link,
            *(human_size(model[key]) for key in ("size", "memory")),
            f"{model['bits_per_weight']:.2f}",
            *figures,
        ]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def _method(manifest: Fields) -> list[str]:
    paragraphs, evaluation, imatrix = [], manifest["evaluation"], manifest["imatrix"]
    if measured := [model["quality"] for model in manifest["models"] if model["quality"]]:
        text = _text(evaluation["text"]) if evaluation["text"] else "glmtool's short built-in text"
        paragraphs += [
            f"![KL divergence and top-1 agreement against size]({CHART})",
            f"Measured against {_text(evaluation['baseline'])} on {measured[0]['tokens']:,} tokens "
            f"of {text}, as llama-perplexity does. Each ± is one standard error. Top-1 agreement "
            "is how often both pick the same next token.",
        ]
    if projector := manifest["projector"]:
        paragraphs.append(f"Images need the projector [{_text(projector)}]({quote(projector)}).")
    for name in dict.fromkeys(filter(None, (model["imatrix"] for model in manifest["models"]))):
        users = [_text(model["name"]) for model in manifest["models"] if model["imatrix"] == name]
        made = f"the importance matrix {_text(name)}"
        if imatrix and imatrix["file"] == name and imatrix["text"]:
            made += f", from {imatrix['chunks']:,} chunks of {_text(imatrix['text'])}"
        paragraphs.append(f"Quantised with {made}: {', '.join(users)}.")
    if rounded := [_text(model["name"]) for model in manifest["models"] if model["gptq"]]:
        paragraphs.append(f"Rounded with error feedback (GPTQ): {', '.join(rounded)}.")
    return paragraphs


def _text(text: str) -> str:
    """Escape a name from a file, so that it stays text in Markdown."""
    escaped = re.sub(r"[\\`*\[\]<>|&#~$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return " ".join(escaped.split())


def _code(text: str) -> str:
    text = text if text.isprintable() else repr(text)[1:-1]
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text}{fence}"

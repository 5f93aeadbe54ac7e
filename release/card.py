"""A release's README.md, written from its manifest."""

import re
import shlex
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import yaml

from ..audit.rules.folder import MANIFEST, SUMS
from ..measure.statistics import Estimate
from ..report import human_size
from .chart import Point, draw_chart

CARD, CHART = "README.md", "quality.svg"
_INHERITED = ("license", "license_name", "license_link", "language")

Fields = Mapping[str, Any]


def chart_of(manifest: Fields) -> str | None:
    points = [
        Point(model["name"], model["size"], *_figures(model["quality"]))
        for model in manifest["models"]
        if model["quality"]
    ]
    return draw_chart(points) if points else None


def card_of(manifest: Fields, source_card: Mapping[str, list[str]]) -> str:
    source, models = manifest["source"], manifest["models"]
    front: dict[str, Any] = {}
    if repository := source["repository"]:
        front |= {"base_model": repository, "base_model_relation": "quantized"}
    for name in filter(source_card.get, _INHERITED):
        front[name] = source_card[name] if name == "language" else source_card[name][0]
    front |= {"pipeline_tag": "text-generation", "tags": ["gguf", "glmtool"]}
    named = _text(source["name"])
    origin = f"[{named}](https://huggingface.co/{quote(repository)})" if repository else named
    commit = f", at commit {_code(source['commit'])}" if source["commit"] else ""
    stops = ", ".join(f"{_code(stop['text'])} ({stop['id']})" for stop in manifest["stop_tokens"])
    smallest = shlex.quote(min(models, key=lambda model: model["size"])["files"][0])
    paragraphs = [
        f"---\n{yaml.safe_dump(front, sort_keys=False, allow_unicode=True)}---",
        f"# {named} GGUF",
        f"{origin}{commit}, converted by glmtool {manifest['glmtool']}. Each file has been checked "
        f"against the checkpoint and run in llama.cpp. It stops on {stops}.",
        _table(models),
        *_method(manifest),
        f"```sh\nsha256sum --check --ignore-missing {SUMS}\nglmtool chat {smallest}\n```",
        f"[{MANIFEST}]({MANIFEST}) has the options, the figures, and each file's size and hash.",
    ]
    return "\n\n".join(paragraphs) + "\n"


def _figures(quality: Fields) -> tuple[Estimate, Estimate]:
    return _figure(quality, "kl_divergence"), _figure(quality, "top_1_agreement")


def _figure(quality: Fields, name: str, scale: int = 1) -> Estimate:
    return Estimate(scale * quality[name], scale * quality[f"{name}_error"])


def _table(models: list[Fields]) -> str:
    rows = [
        "| File | Size | Bits a weight | KL divergence | Top-1 agreement, % | Perplexity |",
        "|---|--:|--:|--:|--:|--:|",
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
        cells = [link, human_size(model["size"]), f"{model['bits_per_weight']:.2f}", *figures]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def _method(manifest: Fields) -> list[str]:
    paragraphs, evaluation, matrix = [], manifest["evaluation"], manifest["imatrix"]
    if measured := [model["quality"] for model in manifest["models"] if model["quality"]]:
        text = _text(evaluation["text"]) if evaluation["text"] else "glmtool's short built-in text"
        paragraphs += [
            f"![KL divergence and top-1 agreement against size]({CHART})",
            f"Measured against {_text(evaluation['baseline'])} on {measured[0]['tokens']:,} tokens "
            f"of {text}, as llama-perplexity does. Each ± is one standard error. Top-1 agreement "
            "is how often both pick the same next token.",
        ]
    if matrix:
        users = [_text(model["name"]) for model in manifest["models"] if model["uses_imatrix"]]
        text = (
            f", from {matrix['chunks']:,} chunks of {_text(matrix['text'])}"
            if matrix["text"]
            else ""
        )
        made = f"the importance matrix {_text(matrix['file'])}{text}"
        paragraphs += [f"Quantised with {made}: {', '.join(users)}."] if users else []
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

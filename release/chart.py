"""Size against quality for each quant, as SVG."""

import math
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element, tostring

from ..measure.statistics import Estimate
from . import axes
from .axes import INK, PANEL, Axis, add, x_of, y_of

CHART = "quality.svg"
_MARK, _RIVAL = "#0969da", "#6e7781"
_LONGEST_LABEL = 24

_Models = Sequence[Mapping[str, Any]]


def chart_of(manifest: Mapping[str, Any]) -> str | None:
    """Draw KL divergence and top-1 agreement against size, or return None if none was measured."""
    ours = [model for model in manifest["models"] if model["quality"]]
    rivals = [rival for rival in manifest.get("rivals", ()) if rival["quality"]]
    if not ours:
        return None
    models = sorted([*ours, *rivals], key=lambda model: model["size"])
    svg = axes.canvas(2)
    sizes = axes.linear([model["size"] for model in models], axes.round_size, math.inf)
    divergences, agreements = _figures(models, "kl_divergence"), _figures(models, "top_1_agreement")
    shares = axes.linear(_extremes(agreements), lambda share: f"{100 * share:g}%", 1)
    panels = [
        ("KL divergence (lower is better)", divergences, axes.logarithmic(_extremes(divergences))),
        ("Top-1 agreement (higher is better)", agreements, shares),
    ]
    for index, (title, figures, axis) in enumerate(panels):
        panel = add(svg, "g", transform=f"translate({index * PANEL})")
        axes.draw_frame(panel, title, sizes, axis)
        _draw_points(panel, models, figures, sizes, axis)
    if rivals:
        _draw_legend(svg)
    return tostring(svg, encoding="unicode") + "\n"


def _draw_points(
    panel: Element, models: _Models, figures: Sequence[Estimate], across: Axis, up: Axis
) -> None:
    labelled: list[tuple[float, float]] = []
    for model, (value, error) in zip(models, figures, strict=True):
        x, y = x_of(across, model["size"]), y_of(up, value)
        ends = {"y1": y_of(up, value - error), "y2": y_of(up, value + error)}
        is_rival, name = "label" in model, _shortened(model.get("label", model["name"]))
        colour = _RIVAL if is_rival else _MARK
        add(panel, "line", None, x1=x, x2=x, stroke=colour, stroke_width=1.5, **ends)
        _draw_mark(panel, x, y, is_rival)
        width = 7.5 * len(name)
        left, line = x + 8 if x + 8 + width < PANEL else x - 8 - width, y + 4
        while any(abs(line - other) < 12 and left < end for end, other in labelled):
            line += 12
        labelled.append((left + width, line))
        add(panel, "text", name, x=left, y=line, fill=_RIVAL if is_rival else INK)


def _draw_mark(parent: Element, x: float, y: float, is_rival: bool) -> None:
    style = (
        {"fill": "white", "stroke": _RIVAL, "stroke_width": 1.5} if is_rival else {"fill": _MARK}
    )
    add(parent, "circle", None, cx=x, cy=y, r=3.5, **style)


def _draw_legend(svg: Element) -> None:
    for x, words, is_rival in ((325, "In this repository", False), (465, "For comparison", True)):
        _draw_mark(svg, x, axes.LEGEND_LINE - 4, is_rival)
        add(svg, "text", words, x=x + 8, y=axes.LEGEND_LINE, fill=_RIVAL if is_rival else INK)


def _shortened(name: str) -> str:
    """Keep the end of a long name, where its type is."""
    name = "".join(filter(str.isprintable, name))
    return name if len(name) <= _LONGEST_LABEL else f"…{name[1 - _LONGEST_LABEL :]}"


def _figures(models: _Models, name: str) -> list[Estimate]:
    qualities = (model["quality"] for model in models)
    return [Estimate(quality[name], quality[f"{name}_error"] or 0) for quality in qualities]


def _extremes(figures: Sequence[Estimate]) -> list[float]:
    return [value + sign * error for value, error in figures for sign in (-1, 1)]

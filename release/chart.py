"""Size against quality for each quant, as SVG."""

import math
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element, tostring

from ..measure.statistics import Estimate
from . import axes
from .axes import INK, PANEL, Axis, add, x_of, y_of

CHART = "quality.svg"
_MARK = "#0969da"

_Models = Sequence[Mapping[str, Any]]


def chart_of(manifest: Mapping[str, Any]) -> str | None:
    """Draw KL divergence and top-1 agreement against size, or return None if none was measured."""
    measured = (model for model in manifest["models"] if model["quality"])
    if not (models := sorted(measured, key=lambda model: model["size"])):
        return None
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
    return tostring(svg, encoding="unicode") + "\n"


def _draw_points(
    panel: Element, models: _Models, figures: Sequence[Estimate], across: Axis, up: Axis
) -> None:
    labelled: list[tuple[float, float]] = []
    for model, (value, error) in zip(models, figures, strict=True):
        x, y = x_of(across, model["size"]), y_of(up, value)
        ends = {"y1": y_of(up, value - error), "y2": y_of(up, value + error)}
        add(panel, "line", None, x1=x, x2=x, stroke=_MARK, stroke_width=1.5, **ends)
        add(panel, "circle", cx=x, cy=y, r=3.5, fill=_MARK)
        width = 7.5 * len(model["name"])
        left, line = x + 8 if x + 8 + width < PANEL else x - 8 - width, y + 4
        while any(abs(line - other) < 12 and left < end for end, other in labelled):
            line += 12
        labelled.append((left + width, line))
        add(panel, "text", model["name"], x=left, y=line, fill=INK)


def _figures(models: _Models, name: str) -> list[Estimate]:
    return [Estimate(model["quality"][name], model["quality"][f"{name}_error"]) for model in models]


def _extremes(figures: Sequence[Estimate]) -> list[float]:
    return [value + sign * error for value, error in figures for sign in (-1, 1)]

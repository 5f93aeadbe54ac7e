"""Size against quality for each quant, as SVG."""

import math
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, tostring

from ..measure.statistics import Estimate
from .axes import (
    INK,
    PANEL,
    Axis,
    add,
    canvas,
    draw_frame,
    linear,
    logarithmic,
    round_size,
    x_of,
    y_of,
)

_MARK = "#0969da"


class Point(NamedTuple):
    """One model on the chart."""

    name: str
    size: int
    divergence: Estimate
    agreement: Estimate


def draw_chart(points: Sequence[Point]) -> str:
    """Draw KL divergence and top-1 agreement against size, as SVG."""
    points = sorted(points, key=lambda point: point.size)
    svg = canvas(2)
    sizes = linear([point.size for point in points], round_size, math.inf)
    divergences, agreements = [p.divergence for p in points], [p.agreement for p in points]
    shares = linear(_extremes(agreements), lambda share: f"{100 * share:g}%", 1)
    panels = [
        ("KL divergence (lower is better)", divergences, logarithmic(_extremes(divergences))),
        ("Top-1 agreement (higher is better)", agreements, shares),
    ]
    for index, (title, figures, axis) in enumerate(panels):
        panel = add(svg, "g", transform=f"translate({index * PANEL})")
        draw_frame(panel, title, sizes, axis)
        _draw_points(panel, points, figures, sizes, axis)
    return tostring(svg, encoding="unicode") + "\n"


def _draw_points(
    panel: Element, points: Sequence[Point], figures: Sequence[Estimate], across: Axis, up: Axis
) -> None:
    labelled: list[tuple[float, float]] = []
    for point, (value, error) in zip(points, figures, strict=True):
        x, y = x_of(across, point.size), y_of(up, value)
        ends = {"y1": y_of(up, value - error), "y2": y_of(up, value + error)}
        add(panel, "line", None, x1=x, x2=x, stroke=_MARK, stroke_width=1.5, **ends)
        add(panel, "circle", cx=x, cy=y, r=3.5, fill=_MARK)
        width = 7.5 * len(point.name)
        left, line = x + 8 if x + 8 + width < PANEL else x - 8 - width, y + 4
        while any(abs(line - other) < 12 and left < end for end, other in labelled):
            line += 12
        labelled.append((left + width, line))
        add(panel, "text", point.name, x=left, y=line, fill=INK)


def _extremes(figures: Sequence[Estimate]) -> list[float]:
    return [value + sign * error for value, error in figures for sign in (-1, 1)]

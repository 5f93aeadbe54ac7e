"""Size against quality for each quant, as SVG."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from ..measure.statistics import Estimate

_PANEL, _HEIGHT = 440, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 30, 44, 46
_INK, _GRID, _MARK = "#24292f", "#e1e4e8", "#0969da"
_LEAST_DIVERGENCE = 1e-6  # the saved logits hold no more


class Point(NamedTuple):
    """One model on the chart."""

    name: str
    size: int
    divergence: Estimate
    agreement: Estimate


class _Axis(NamedTuple):
    """An axis: its labelled ticks, and its scale."""

    ticks: dict[float, str]
    """The first tick and the last are the ends of the axis."""
    scale: Callable[[float], float] = float

    def share(self, value: float) -> float:
        low, high = min(self.ticks), max(self.ticks)
        start = self.scale(low)
        return (self.scale(min(max(value, low), high)) - start) / (self.scale(high) - start)


def draw_chart(points: Sequence[Point]) -> str:
    points = sorted(points, key=lambda point: point.size)
    size = {
        "width": str(2 * _PANEL),
        "height": str(_HEIGHT),
        "viewBox": f"0 0 {2 * _PANEL} {_HEIGHT}",
    }
    font = {"font-family": "Helvetica, Arial, sans-serif", "font-size": "12"}
    svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", **size, **font})
    _add(svg, "rect", width="100%", height="100%", fill="white")
    sizes = _linear([point.size for point in points], _round_size, math.inf)
    divergences, agreements = [p.divergence for p in points], [p.agreement for p in points]
    shares = _linear(_extremes(agreements), lambda share: f"{100 * share:g}%", 1)
    panels = [
        ("KL divergence (lower is better)", divergences, _logarithmic(_extremes(divergences))),
        ("Top-1 agreement (higher is better)", agreements, shares),
    ]
    for index, (title, figures, axis) in enumerate(panels):
        panel = _add(svg, "g", transform=f"translate({index * _PANEL})")
        _draw_frame(panel, title, sizes, axis)
        _draw_points(panel, points, figures, sizes, axis)
    return tostring(svg, encoding="unicode") + "\n"


def _x(axis: _Axis, value: float) -> float:
    return round(_LEFT + axis.share(value) * (_PANEL - _LEFT - _RIGHT), 1)


def _y(axis: _Axis, value: float) -> float:
    return round(_HEIGHT - _BOTTOM - axis.share(value) * (_HEIGHT - _TOP - _BOTTOM), 1)


def _draw_frame(panel: Element, title: str, across: _Axis, up: _Axis) -> None:
    floor, right = _HEIGHT - _BOTTOM, _PANEL - _RIGHT
    _add(panel, "text", title, x=_LEFT, y=22, fill=_INK, font_size=14, font_weight="bold")
    _add(
        panel, "text", "Size", x=(_LEFT + right) / 2, y=floor + 36, fill=_INK, text_anchor="middle"
    )
    for value, label in across.ticks.items():
        x = _x(across, value)
        _add(panel, "line", x1=x, x2=x, y1=_TOP, y2=floor, stroke=_GRID)
        _add(panel, "text", label, x=x, y=floor + 18, fill=_INK, text_anchor="middle")
    for value, label in up.ticks.items():
        y = _y(up, value)
        _add(panel, "line", x1=_LEFT, x2=right, y1=y, y2=y, stroke=_GRID)
        _add(panel, "text", label, x=_LEFT - 8, y=y + 4, fill=_INK, text_anchor="end")


def _draw_points(
    panel: Element, points: Sequence[Point], figures: Sequence[Estimate], across: _Axis, up: _Axis
) -> None:
    labelled: list[tuple[float, float]] = []
    for point, (value, error) in zip(points, figures, strict=True):
        x, y = _x(across, point.size), _y(up, value)
        ends = {"y1": _y(up, value - error), "y2": _y(up, value + error)}
        _add(panel, "line", None, x1=x, x2=x, stroke=_MARK, stroke_width=1.5, **ends)
        _add(panel, "circle", cx=x, cy=y, r=3.5, fill=_MARK)
        width = 7.5 * len(point.name)
        left, line = x + 8 if x + 8 + width < _PANEL else x - 8 - width, y + 4
        while any(abs(line - other) < 12 and left < end for end, other in labelled):
            line += 12
        labelled.append((left + width, line))
        _add(panel, "text", point.name, x=left, y=line, fill=_INK)


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    element = SubElement(parent, tag, {k.replace("_", "-"): str(v) for k, v in attributes.items()})
    element.text = text
    return element


def _extremes(figures: Sequence[Estimate]) -> list[float]:
    return [value + sign * error for value, error in figures for sign in (-1, 1)]


def _linear(values: Sequence[float], label: Callable[[float], str], most: float) -> _Axis:
    margin = (max(values) - min(values) or max(values) or 1) / 20
    low, high = max(min(values) - margin, 0), min(max(values) + margin, most)
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(n * power for n in (1, 2, 5, 10) if n * power >= (high - low) / 5)
    steps = range(math.floor(low / step), math.ceil(round(high / step, 6)) + 1)
    return _Axis({n * step: label(n * step) for n in steps})


def _logarithmic(values: Sequence[float]) -> _Axis:
    powers = [math.log10(max(value, _LEAST_DIVERGENCE)) for value in values]
    steps = range(math.floor(min(powers)), math.floor(max(powers)) + 2)
    return _Axis({10.0**n: f"{10.0**n:.{max(-n, 0)}f}" for n in steps}, math.log10)


def _round_size(size: float) -> str:
    units = {1e9: "GB", 1e6: "MB", 1e3: "kB"}
    scale = next((scale for scale in units if size >= scale), 1e3)
    return f"{size / scale:g} {units[scale]}"

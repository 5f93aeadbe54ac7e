"""The empty panels of an SVG chart: their axes, grid and labels."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

PANEL, _HEIGHT = 440, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 30, 44, 46
LEGEND_LINE = _HEIGHT - _BOTTOM + 36
INK, _GRID = "#24292f", "#e1e4e8"
_LEAST_DIVERGENCE = 1e-6  # the saved logits hold no more


class Axis(NamedTuple):
    """An axis: its labelled ticks, and its scale."""

    ticks: dict[float, str]
    """The first tick and the last are the ends of the axis."""
    scale: Callable[[float], float] = float

    def share(self, value: float) -> float:
        """Return how far along the axis a value lies, from 0 to 1."""
        low, high = min(self.ticks), max(self.ticks)
        start = self.scale(low)
        return (self.scale(min(max(value, low), high)) - start) / (self.scale(high) - start)


def canvas(panels: int) -> Element:
    """Return an empty SVG that is so many panels wide."""
    size = {
        "width": str(panels * PANEL),
        "height": str(_HEIGHT),
        "viewBox": f"0 0 {panels * PANEL} {_HEIGHT}",
    }
    font = {"font-family": "Helvetica, Arial, sans-serif", "font-size": "12"}
    svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", **size, **font})
    add(svg, "rect", width="100%", height="100%", fill="white")
    return svg


def x_of(axis: Axis, value: float) -> float:
    """Return the x of a value in its panel."""
    return round(_LEFT + axis.share(value) * (PANEL - _LEFT - _RIGHT), 1)


def y_of(axis: Axis, value: float) -> float:
    """Return the y of a value in its panel."""
    return round(_HEIGHT - _BOTTOM - axis.share(value) * (_HEIGHT - _TOP - _BOTTOM), 1)


def draw_frame(panel: Element, title: str, across: Axis, up: Axis) -> None:
    """Draw a panel's title, grid and labels."""
    floor, right = _HEIGHT - _BOTTOM, PANEL - _RIGHT
    add(panel, "text", title, x=_LEFT, y=22, fill=INK, font_size=14, font_weight="bold")
    add(panel, "text", "Size", x=(_LEFT + right) / 2, y=floor + 36, fill=INK, text_anchor="middle")
    for value, label in across.ticks.items():
        x = x_of(across, value)
        add(panel, "line", x1=x, x2=x, y1=_TOP, y2=floor, stroke=_GRID)
        add(panel, "text", label, x=x, y=floor + 18, fill=INK, text_anchor="middle")
    for value, label in up.ticks.items():
        y = y_of(up, value)
        add(panel, "line", x1=_LEFT, x2=right, y1=y, y2=y, stroke=_GRID)
        add(panel, "text", label, x=_LEFT - 8, y=y + 4, fill=INK, text_anchor="end")


def add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    """Add an SVG element. Underscores in the names of attributes become hyphens."""
    element = SubElement(parent, tag, {k.replace("_", "-"): str(v) for k, v in attributes.items()})
    element.text = text
    return element


def linear(values: Sequence[float], label: Callable[[float], str], most: float) -> Axis:
    """Return a linear axis with round ticks that spans the values, up to `most`."""
    margin = (max(values) - min(values) or max(values) or 1) / 20
    low, high = max(min(values) - margin, 0), min(max(values) + margin, most)
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(n * power for n in (1, 2, 5, 10) if n * power >= (high - low) / 5)
    steps = range(math.floor(low / step), math.ceil(round(high / step, 6)) + 1)
    return Axis({n * step: label(n * step) for n in steps})


def logarithmic(values: Sequence[float]) -> Axis:
    """Return an axis with a tick at each power of ten around the values."""
    powers = [math.log10(max(value, _LEAST_DIVERGENCE)) for value in values]
    steps = range(math.floor(min(powers)), math.floor(max(powers)) + 2)
    return Axis({10.0**n: f"{10.0**n:.{max(-n, 0)}f}" for n in steps}, math.log10)


def round_size(size: float) -> str:
    """Label a tick on the axis of sizes."""
    units = {1e9: "GB", 1e6: "MB", 1e3: "kB"}
    scale = next((scale for scale in units if size >= scale), 1e3)
    return f"{size / scale:g} {units[scale]}"

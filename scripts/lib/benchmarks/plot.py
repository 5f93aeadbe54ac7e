"""KL divergence against size, ours beside llama-quantize's, in the style of a release's chart."""

import math
from xml.etree.ElementTree import tostring

from glmtool.release import axes
from glmtool.release.axes import add

_COLOURS = ("#bc4c00", "#0969da", "#1a7f37")


def draw_plot(panels: dict[str, dict[str, list[tuple[int, float]]]], stocks: list[str]) -> str:
    """Each panel has named lines, with a size and a divergence for each stock type."""
    svg = axes.canvas(len(panels))
    points = [point for panel in panels.values() for line in panel.values() for point in line]
    across = axes.linear([size for size, _ in points], axes.round_size, math.inf)
    up = axes.logarithmic([divergence for _, divergence in points])
    for index, (domain, lines) in enumerate(panels.items()):
        panel = add(svg, "g", transform=f"translate({index * axes.PANEL})")
        axes.draw_frame(panel, f"KL divergence on {domain}", across, up)
        for number, ((name, line), colour) in enumerate(zip(lines.items(), _COLOURS, strict=True)):
            places = [(axes.x_of(across, size), axes.y_of(up, value)) for size, value in line]
            path = " ".join(f"{x},{y}" for x, y in places)
            add(panel, "polyline", points=path, fill="none", stroke=colour)
            add(panel, "text", name, x=280, y=62 + 16 * number, fill=colour)
            for stock, (x, y) in zip(stocks, places, strict=True):
                add(panel, "circle", cx=x, cy=y, r=3.5, fill=colour)
                if not number:
                    add(panel, "text", stock, x=x + 4, y=y - 7, fill=colour)
    return tostring(svg, encoding="unicode") + "\n"

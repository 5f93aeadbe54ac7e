"""KL divergence against size, ours beside llama-quantize's, in the style of a release's chart."""

from xml.etree.ElementTree import Element, tostring

from glmtool.release import chart

_SIDES = {"glmtool --target-size": "#0969da", "llama-quantize": "#bc4c00"}


def draw_plot(panels: dict[str, dict[str, list[tuple[int, float]]]]) -> str:
    """Each panel has, for each stock type, our (size, divergence) and then the peer's."""
    box = f"0 0 {len(panels) * chart._PANEL} {chart._HEIGHT}"
    font = {"font-family": "Helvetica, Arial, sans-serif", "font-size": "12"}
    svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "viewBox": box, **font})
    chart._add(svg, "rect", width="100%", height="100%", fill="white")
    points = [point for panel in panels.values() for pair in panel.values() for point in pair]
    across = chart._linear([size for size, _ in points], chart._round_size, float("inf"))
    up = chart._logarithmic([divergence for _, divergence in points])
    for index, (domain, pairs) in enumerate(panels.items()):
        panel = chart._add(svg, "g", transform=f"translate({index * chart._PANEL})")
        chart._draw_frame(panel, f"KL divergence on {domain}", across, up)
        for side, (name, colour) in enumerate(_SIDES.items()):
            places = [
                (chart._x(across, p[side][0]), chart._y(up, p[side][1])) for p in pairs.values()
            ]
            line = " ".join(f"{x},{y}" for x, y in places)
            chart._add(panel, "polyline", points=line, fill="none", stroke=colour)
            chart._add(panel, "text", name, x=280, y=62 + 16 * side, fill=colour)
            for stock, (x, y) in zip(pairs, places, strict=True):
                chart._add(panel, "circle", cx=x, cy=y, r=3.5, fill=colour)
                chart._add(panel, "text", stock * side, x=x + 4, y=y - 7, fill=colour)
    return tostring(svg, encoding="unicode") + "\n"

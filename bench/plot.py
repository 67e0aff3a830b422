"""The sweep's plot: a panel for each workload, with each call's share of the limit against the limit's time."""

import math
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

CLIFF_RATIO = 1.5
COLOURS = {"Triton": "#d9822b", "tilec": "#1f6fb2"}
WIDTH, HEIGHT, MARGIN, COLUMNS = 190, 140, 44, 4
DECADES = range(-7, -2)  # of seconds


@dataclass
class Point:
    workload: str
    label: str
    limit_seconds: float
    seconds: dict[str, float]  # by contender
    aligned_seconds: float  # tilec's at the next aligned size; NaN for a call too short to be a cliff
    is_right: bool

    @property
    def is_fault(self) -> bool:
        return not self.is_right or self.seconds["tilec"] > CLIFF_RATIO * self.aligned_seconds


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    child = SubElement(parent, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()})
    child.text = text
    return child


def _across(seconds: float) -> int:
    return round(WIDTH * min(max((math.log10(seconds) - DECADES[0]) / (len(DECADES) - 1), 0), 1))


def _down(share: float) -> int:
    return round(HEIGHT * (1 - min(share, 1)))


def _draw_panel(panel: Element, points: list[Point]) -> None:
    _add(panel, "text", points[0].workload, y=-8, font_weight="bold")
    for share in (0, 0.5, 1):
        _add(panel, "path", d=f"M0 {_down(share)}h{WIDTH}", stroke="#ccc")
        _add(panel, "text", f"{share:.0%}", x=-4, y=_down(share) + 4, text_anchor="end")
    for decade in DECADES:
        _add(panel, "text", f"{10.0 ** (decade + 6):g}", x=_across(10.0**decade), y=HEIGHT + 14, text_anchor="middle")
    for name, colour in COLOURS.items():
        dots = [
            f"M{_across(point.limit_seconds)} {_down(point.limit_seconds / point.seconds[name])}h0"
            for point in points
            if name in point.seconds
        ]
        _add(panel, "path", d="".join(dots), stroke=colour, stroke_width=3.5, stroke_linecap="round", opacity=0.75)


def write_plot(path: Path, points: list[Point]) -> None:
    workloads = list(dict.fromkeys(point.workload for point in points))
    width = COLUMNS * (WIDTH + MARGIN) + MARGIN // 2
    height = math.ceil(len(workloads) / COLUMNS) * (HEIGHT + MARGIN) + 3 * MARGIN // 2
    svg = Element(
        "svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}", style="font:11px sans-serif"
    )
    _add(svg, "rect", width=width, height=height, fill="white")
    for place, workload in enumerate(workloads):
        row, column = divmod(place, COLUMNS)
        panel = _add(
            svg,
            "g",
            transform=f"translate({MARGIN + column * (WIDTH + MARGIN)} {MARGIN * 3 // 4 + row * (HEIGHT + MARGIN)})",
        )
        _draw_panel(panel, [point for point in points if point.workload == workload])
    legend = _add(
        svg, "text", "Speed as a share of the limit, against the limit's time in microseconds:", x=MARGIN, y=height - 12
    )
    for name in dict.fromkeys(name for point in points for name in point.seconds):
        _add(legend, "tspan", f"● {name}", dx=10, fill=COLOURS[name])
    ElementTree(svg).write(path, encoding="utf-8")

"""Draws a funnel as a bar chart. It writes SVG directly, because matplotlib is slow to import."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from cc12m.curation.funnel import Funnel, RuleCounts
from cc12m.files import write_text

_COLOURS = {"passed": "#4477aa", "not applied": "#cccccc", "rejected": "#ee6677"}
_TITLE_AND_LEGEND_ROW_COUNT = 4
# In pixels.
_LABEL_WIDTH = 130
_MAX_BAR_WIDTH = 420
_COUNT_WIDTH = 120
_ROW_HEIGHT = 20
_BAR_HEIGHT = 16
_LEGEND_ITEM_WIDTH = 110


def draw_funnel_chart(funnel: Funnel, path: Path) -> None:
    """Write an SVG file to `path`, with one stacked bar per rule of `funnel`."""
    readable = RuleCounts(
        rule="readable", summary="", reached=funnel.pairs, rejected=funnel.unreadable
    )
    stages = [readable, *funnel.stages]
    width = _LABEL_WIDTH + _MAX_BAR_WIDTH + _COUNT_WIDTH
    height = (len(stages) + _TITLE_AND_LEGEND_ROW_COUNT) * _ROW_HEIGHT
    size = {"width": f"{width}", "height": f"{height}"}
    svg = Element("svg", size, xmlns="http://www.w3.org/2000/svg", style="font: 12px sans-serif")
    svg.set("viewBox", f"0 0 {width} {height}")
    SubElement(svg, "rect", size, fill="white")

    title = f"{funnel.preset}: {funnel.kept:,} of {funnel.pairs:,} pairs kept"
    _add_text(svg, title, _LABEL_WIDTH, 0.5, "font-size: 14px")
    for row, stage in enumerate(stages, start=2):
        _add_text(svg, stage.rule, _LABEL_WIDTH - 6, row, "text-anchor: end")
        x = float(_LABEL_WIDTH)
        counts = {
            "passed": stage.remaining - stage.not_applied,
            "not applied": stage.not_applied,
            "rejected": stage.rejected,
        }
        for label, count in counts.items():
            bar_width = _MAX_BAR_WIDTH * count / max(funnel.pairs, 1)
            _add_bar(svg, _COLOURS[label], x, row, bar_width)
            x += bar_width
        _add_text(svg, f"{stage.remaining:,} left", x + 6, row)

    legend_row = len(stages) + 2.5
    for index, (label, colour) in enumerate(_COLOURS.items()):
        x = _LABEL_WIDTH + index * _LEGEND_ITEM_WIDTH
        _add_bar(svg, colour, x, legend_row, _BAR_HEIGHT)
        _add_text(svg, label, x + _BAR_HEIGHT + 6, legend_row)
    write_text(path, tostring(svg, "unicode"))


def _add_text(svg: Element, text: str, x: float, row: float, style: str = "") -> None:
    SubElement(svg, "text", x=f"{x:.1f}", y=f"{row * _ROW_HEIGHT + 12}", style=style).text = text


def _add_bar(svg: Element, colour: str, x: float, row: float, width: float) -> None:
    position = {"x": f"{x:.1f}", "y": f"{row * _ROW_HEIGHT}"}
    SubElement(svg, "rect", position, width=f"{width:.1f}", height=f"{_BAR_HEIGHT}", fill=colour)

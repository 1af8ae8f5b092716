"""The chart of `moorage simulate`, as SVG: a row for each queue, and a column for each way of sharing."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from moorage._simulation.traces.figures import Figures, Outcome
from moorage.cli._render.simulation import amount, name_of, span, title_of
from moorage.model.values import printable, shorten

_WIDTH, _HEIGHT = 520, 56
_LEFT, _TOP, _GAP = 48, 72, 30
_MOST_QUEUES = 40
_USED, _WAITING, _INK, _QUIET, _WELL = "#2fa8d5", "#f0c070", "#172433", "#5b6b7e", "#f2f5f8"


def draw_chart(outcomes: Sequence[Outcome]) -> str:
    """The panels of a row have one scale, and all have one time axis. Of many queues, the busiest are drawn."""
    busiest = sorted(enumerate(outcomes[0].queues), key=lambda each: -each[1].held_hours)[:_MOST_QUEUES]
    rows = [[each.queues[at] for each in outcomes] for at in sorted(at for at, _ in busiest)]
    rows = [[each.total for each in outcomes], *(rows if len(rows) > 1 or rows[0][0].queue else ())]
    width, height = len(outcomes) * (_LEFT + _WIDTH) + 20, _TOP + len(rows) * (_HEIGHT + _GAP)
    size = {"width": str(width), "height": str(height), "viewBox": f"0 0 {width} {height}"}
    svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif", "font-size": "11"} | size)
    SubElement(svg, "rect", width="100%", height="100%", fill="white")
    _legend(svg)
    longest = max(each.seconds for each in outcomes)
    for column, outcome in enumerate(outcomes):
        left = _LEFT + column * (_LEFT + _WIDTH)
        _text(svg, left, 42, title_of(outcome), _INK, {"font-size": "13", "font-weight": "bold"})
        for number, row in enumerate(rows):
            panel = SubElement(svg, "g", transform=f"translate({left} {_TOP + number * (_HEIGHT + _GAP)})")
            line = (row[column].deserved or 0) if number else outcome.capacity
            top = 1.25 * max(line, *(max(each.use) for each in row)) or 1
            _panel(panel, row[column], name_of(row[column]) if number else "all", line, top, outcome.seconds / longest)
        for quarter, anchor in enumerate(("start", "middle", "middle", "middle", "end")):
            label = span(longest * quarter / 4) if quarter else "0"
            _text(svg, left + _WIDTH * quarter / 4, height - 15, label, _QUIET, {"text-anchor": anchor})
    return tostring(svg, encoding="unicode") + "\n"


def _legend(svg: Element) -> None:
    for left, colour, words in ((_LEFT, _USED, "in use"), (_LEFT + 70, _WAITING, "waiting, cut off at the top")):
        SubElement(svg, "rect", x=str(left), y="11", width="10", height="10", fill=colour)
        _text(svg, left + 15, 20, words, _QUIET)
    _dashes(svg, _LEFT + 250, _LEFT + 270, 16)
    _text(svg, _LEFT + 275, 20, "deserved, or capacity", _QUIET)


def _panel(panel: Element, figures: Figures, name: str, line: float, top: float, share_of_axis: float) -> None:
    def y_of(value: float) -> float:
        return _HEIGHT * (1 - min(value / top, 1))

    SubElement(panel, "rect", width=str(_WIDTH), height=str(_HEIGHT), fill=_WELL)
    asked, step = map(sum, zip(figures.use, figures.waiting, strict=True)), _WIDTH * share_of_axis / len(figures.use)
    for values, colour in ((asked, _WAITING), (figures.use, _USED)):
        steps = "".join(f"V{y_of(value):.1f}H{(at + 1) * step:.1f}" for at, value in enumerate(values))
        SubElement(panel, "path", d=f"M0 {_HEIGHT}{steps}V{_HEIGHT}Z", fill=colour)
    if line:
        _dashes(panel, 0, _WIDTH, y_of(line))
        _text(panel, -5, y_of(line) + 4, amount(line), _QUIET, {"text-anchor": "end"})
    _text(panel, 0, -5, shorten(name, 40), _INK, {"font-weight": "bold"})
    words = f"mean wait {span(figures.mean_wait_s)}, {figures.evictions:,} evicted"
    _text(panel, _WIDTH, -5, words, _QUIET, {"text-anchor": "end"})


def _dashes(parent: Element, left: float, right: float, y: float) -> None:
    SubElement(parent, "path", {"d": f"M{left} {y:.1f}H{right}", "stroke": _INK, "stroke-dasharray": "4 3"})


def _text(parent: Element, x: float, y: float, text: str, colour: str, more: dict[str, str] | None = None) -> None:
    SubElement(parent, "text", more or {}, x=f"{x:g}", y=f"{y:.1f}", fill=colour).text = printable(text)

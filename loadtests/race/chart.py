"""Draws the race as an SVG: a bar for each contender's median, and a line across the range of its runs."""

from collections.abc import Iterator
from html import escape
from statistics import median

from loadtests.race import report
from loadtests.race.report import Results
from loadtests.race.rows import Contender, Entry, Row

_WIDTH, _MARGIN = 820, 20
_BARS_LEFT, _LONGEST_BAR = 170, 500
_LINE, _BAR = 20, 14
_INK, _FAINT = "#1f2933", "#616e7c"
_COLOURS = {Contender.MOORAGE: "#1769aa", Contender.KUBE: "#e08a1e", Contender.BARE: "#c5ccd3"}
_BASELINE = "#8dbbe0"


def draw(rows: list[Row], results: Results) -> str:
    """All rates share one scale, and the latencies come last, with their own."""
    parts, y = [], _MARGIN
    for by_latency in (False, True):
        section = [row for row in rows if row.by_latency == by_latency]
        every = [figure for row in section for entry in row.entries for figure in report.figures(row, results[entry])]
        for row in section:
            parts += _row(row, results, y, _LONGEST_BAR / max(every))
            y += (len(row.entries) + 2) * _LINE
    rounds = len(results[rows[0].subject])
    note = f"Medians of {rounds} run{'s' * (rounds > 1)}, with their range, on {report.machine()}"
    parts.append(_text(_MARGIN, y, note, _FAINT))
    height = y + _LINE + _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}"'
            f' viewBox="0 0 {_WIDTH} {height}" font-family="system-ui, sans-serif" font-size="13" role="img">',
            "<title>Moorage against kube-scheduler and bare API writes</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _row(row: Row, results: Results, y: int, scale: float) -> Iterator[str]:
    outcome = f"{report.ratio(row, results):.2f} times"
    yield _text(_MARGIN, y, row.title, more='font-weight="600"')
    yield _text(_WIDTH - _MARGIN, y, outcome, more='text-anchor="end"')
    for number, entry in enumerate(row.entries, 1):
        yield from _bar(row, entry, report.figures(row, results[entry]), y + number * _LINE, scale)


def _bar(row: Row, entry: Entry, figures: list[float], y: int, scale: float) -> Iterator[str]:
    colour = _BASELINE if entry.workload == row.baseline else _COLOURS[entry.contender]
    middle, low, high = median(figures), _BARS_LEFT + min(figures) * scale, _BARS_LEFT + max(figures) * scale
    yield _text(_BARS_LEFT - 8, y, row.label(entry), _FAINT, 'text-anchor="end"')
    yield f'<rect x="{_BARS_LEFT}" y="{y}" width="{middle * scale:.1f}" height="{_BAR}" fill="{colour}"/>'
    yield f'<path d="M{low:.1f} {y + _BAR // 2}H{high:.1f}" stroke="{_INK}" stroke-width="1.5"/>'
    yield _text(round(high) + 8, y, f"p99 {middle:,.1f} ms" if row.by_latency else f"{middle:,.0f} pods/s")


def _text(x: int, y: int, words: str, colour: str = _INK, more: str = "") -> str:
    return f'<text x="{x}" y="{y + 12}" fill="{colour}" {more}>{escape(words)}</text>'

"""Writes CSV in which no text can become a formula."""

import csv
import io
from collections.abc import Iterable

from moorage.model.values import printable

_FORMULA_STARTS = ("=", "+", "-", "@")


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO()).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    """A name that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    if isinstance(value, str):
        return "'" * value.lstrip().startswith(_FORMULA_STARTS) + printable(value)
    return round(value, 6) if isinstance(value, float) else value

"""Reads a CSV file as a spreadsheet saves it. Every error names the file and the line."""

import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from moorage.model._errors import MoorageError
from moorage.model.values import printable, quote

LARGEST_BYTES = 64 * 2**20
MOST_ROWS = 1_000_000
LONGEST_CELL = 253

_GZIP = b"\x1f\x8b"
_SEPARATORS = ",;\t"
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,30}(?:[.,][0-9]{0,30})?|[.,][0-9]{1,30})(?:[eE][-+]?[0-9]{1,2})?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}")


class Row(NamedTuple):
    """The cells of one line that are not empty, by their column's name."""

    cells: dict[str, str]
    place: str
    separator: str

    def refusal(self, why: str) -> MoorageError:
        return _refusal(self.place, why)

    def text(self, column: str, default: str | None = None) -> str:
        if (text := self.cells.get(column, default)) is None:
            raise self.refusal(f"{column} is empty")
        if len(text) > LONGEST_CELL:
            raise self.refusal(f"{column} is longer than {LONGEST_CELL} characters")
        return text

    def number(self, column: str, least: int, most: int) -> Decimal:
        """A number with a decimal point or comma. One whose mark may separate thousands instead is refused."""
        if not _NUMBER.fullmatch(text := self.text(column)):
            raise self.refusal(f"{column} is {quote(text)}, which is not a plain number such as 3600 or 0.5")
        if (found := _THOUSANDS.fullmatch(text)) and (found[1] == "," or self.separator == ";"):
            raise self.refusal(f"{column} is {quote(text)}, which can be read in two ways; save it without separators")
        if not least <= (value := Decimal(text.replace(",", "."))) <= most:
            raise self.refusal(f"{column} is {text}; it must be from {least:,} to {most:,}")
        return value

    def whole(self, column: str, least: int, most: int, default: int | None = None) -> int:
        if default is not None and column not in self.cells:
            return default
        if (value := self.number(column, least, most)) != int(value):
            raise self.refusal(f"{column} is {self.cells[column]}, which is not a whole number")
        return int(value)


def read_table(path: Path, required: Sequence[str], aliases: Mapping[str, str]) -> Iterator[Row]:
    """The rows under a file's header, without the blank ones. `aliases` maps other names of columns to ours."""
    text = _text_of(path)
    first = re.search(r"\w[^\r\n]*", text[:4096])
    separator = max(_SEPARATORS, key=(first[0] if first else "").count)
    header: list[str] = []
    count = 0
    for line, cells in _records(path, text, separator):
        place = f"{path}: line {line}"
        if header:
            if any(cells[len(header) :]):
                raise _refusal(place, f"it has {len(cells)} cells, and the header has {len(header)}")
            if (count := count + 1) > MOST_ROWS:
                raise _refusal(place, f"the file has more than {MOST_ROWS:,} rows")
            yield Row({name: cell for name, cell in zip(header, cells, strict=False) if cell}, place, separator)
        elif cells[0] != "sep=":  # Excel's way of naming the separator
            header = _header(cells, required, aliases, place)
    if not count:
        raise _refusal(str(path), f"it has no rows under a header with the columns {', '.join(required)}")


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = (gzip.open(file) if file.peek(2).startswith(_GZIP) else file).read(LARGEST_BYTES + 1)  # noqa: SIM115
    except (OSError, EOFError, zlib.error) as error:
        raise _refusal(str(path), f"it cannot be read: {getattr(error, 'strerror', None) or error}") from None
    if len(content) > LARGEST_BYTES:
        raise _refusal(str(path), f"it is larger than {LARGEST_BYTES >> 20} MiB")
    return content.decode(json.detect_encoding(content), "replace")


def _records(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not blank, with the line on which it starts."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for record in reader:
            if any("\ufffd" in cell or "\0" in cell for cell in record):
                raise _refusal(f"{path}: line {line}", "it is not text in UTF-8 or UTF-16; save the file as CSV UTF-8")
            if any(cells := [cell.strip() for cell in record]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise _refusal(f"{path}: line {line}", f"it is not valid CSV, perhaps for a stray quote: {error}") from None


def _header(cells: list[str], required: Sequence[str], aliases: Mapping[str, str], place: str) -> list[str]:
    written = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
    names = [aliases.get(name, name) for name in written]
    if missing := [name for name in required if name not in names]:
        raise _refusal(place, f"the header lacks {', '.join(missing)}; it has {quote(', '.join(cells))}")
    if len(set(named := list(filter(None, names)))) < len(named):
        twice = next(name for name, following in itertools.pairwise(sorted(named)) if name == following)
        raise _refusal(place, f"two columns stand for {quote(twice)}")
    return names


def _refusal(place: str, why: str) -> MoorageError:
    return MoorageError(printable(f"{place}: {why}"))

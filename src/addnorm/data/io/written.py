"""Cells as they were written in a sheet or in JSON, which a table's columns cannot always hold."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from addnorm.data.io.table import Table, Written, match_name

FORMULA_START = r"[=+\-@\t\r]"  # A spreadsheet would run such a cell, so a CSV file has an apostrophe before it.
_PLAIN_FORMAT = re.compile(r"(0+)(?:\.(0+))?(?:_.)?(?:;.*)?")  # Such as 0.00 or 000000.
_LONG_NUMBER = 1e15  # From here on, a float lacks some of its last digits.


@dataclass(frozen=True, slots=True)
class Number:
    """A number with its spelling. `format` is a sheet's number format, or the id of a built-in one."""

    value: float
    text: str
    format: str | int | None = None


@dataclass(frozen=True, slots=True)
class ErrorValue:
    """A sheet's error cell, such as #N/A."""

    text: str


def sheet_number(value: float, format: str | int | None) -> Number | float:
    """Return a sheet's number with the zeros that its format shows, unless the format would round it."""
    if format is None and abs(value) < _LONG_NUMBER:
        return value
    text = np.format_float_positional(value, trim="-")
    if isinstance(format, str) and (match := _PLAIN_FORMAT.fullmatch(format)):
        digits, decimals = len(match[1]), len(match[2] or "")
        shown = f"{abs(value):0{digits + decimals + bool(decimals)}.{decimals}f}"
        if abs(value) < _LONG_NUMBER and f"{float(shown):.15g}" == f"{abs(value):.15g}":
            text = "-" * (value < 0) + shown
    return Number(value, text, format)


def json_cells(texts: Mapping[int, str]) -> Written:
    """Return the columns of JSON records. Each numbered text holds one record, or a list of them."""
    records: dict[int, dict[str, Any]] = {}
    decoder = json.JSONDecoder(strict=False, parse_constant=lambda _: None, parse_float=lambda x: Number(float(x), x))
    for place, text in texts.items():
        content = decoder.decode(text)
        records.update(enumerate(content if isinstance(content, list) else [content], place))
    names = dict.fromkeys(name for record in records.values() for name in record)
    return {name.strip(): {place - 1: record.get(name) for place, record in records.items()} for name in names}


def as_json(cell: Any) -> str:
    match cell:
        case Number():
            return cell.text
        case dict():
            return "{" + ", ".join(f"{as_json(name)}: {as_json(part)}" for name, part in cell.items()) + "}"
        case list():
            return "[" + ", ".join(map(as_json, cell)) + "]"
    return json.dumps(cell, ensure_ascii=False).encode(errors="replace").decode()


def written_columns(table: Table) -> dict[str, list[Any]]:
    """Return the columns that come from a sheet or from JSON, each cell in its own type. Another file's are None."""
    columns: dict[str, list[Any]] = {}
    for rows, part in table.by_file():
        for theirs, cells in part.written().items():
            if name := match_name(theirs, table.columns):
                column = columns.setdefault(name, [None] * len(table))
                for row, place in zip(rows.tolist(), part.places.tolist(), strict=True):
                    column[row] = cells[place - 1]
    return columns


def spelled(column: pl.Series, cells: Sequence[Any]) -> pl.Series:
    """Return a column with the spelling of each number and error value among its written `cells`."""

    def text(cell: Any) -> str | None:
        if isinstance(cell, Number | ErrorValue):
            return cell.text
        return as_json(cell) if isinstance(cell, int | list | dict) else None  # Only JSON has these.

    texts = pl.Series(column.name, list(map(text, cells)), pl.String)
    return texts.fill_null(column.cast(pl.String)) if texts.count() else column

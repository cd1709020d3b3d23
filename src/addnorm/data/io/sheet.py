"""`Sheet`: a worksheet's typed cells and merged ranges, and the cells as the strings that a CSV file would hold."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.header import Record
from addnorm.data.io.table import Table
from addnorm.data.io.written import ErrorValue, sheet_number
from addnorm.data.io.xlsx import Cell, Xlsx

DAY_ZERO = datetime(1899, 12, 31)  # Excel stores a time of day as a fraction of this day.


def _text(cell: Any, dated_times: bool) -> str:
    match cell:
        case str():
            return cell
        case float():
            return f"{cell:.9f}".rstrip("0").rstrip(".")
        case bool():
            return str(cell).lower()
        case time() | timedelta() if dated_times:
            return _text(datetime.combine(DAY_ZERO, cell) if isinstance(cell, time) else DAY_ZERO + cell, False)
        case timedelta():
            minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
            return f"{'-' * (cell.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
        case datetime() | time():
            written = cell.isoformat(timespec="milliseconds" if cell.microsecond else "seconds")
            return written.replace("T", " ").removesuffix(" 00:00:00")
    return str(cell)


def _strings(cells: Sequence[Any], dated_times: bool) -> list[str]:
    """Return a column as strings. A number has up to nine decimals, or all its digits if nine would change it."""
    texts = pl.Series([_text(cell, dated_times) for cell in cells], dtype=pl.String)
    numbers = pl.Series([cell if isinstance(cell, float) else None for cell in cells], dtype=pl.Float64)
    is_rounded = (texts.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(is_rounded, texts).to_list()


@dataclass(frozen=True)
class Sheet:
    name: str
    source: str  # The sheet's name in messages.
    cells: NDArray[np.object_]  # From row 1 and the first column that is used. An empty cell or an error is "".
    left: int  # That first column, from 0.
    merged: list[tuple[int, int, int]]  # Each merged range's first column in `cells`, and first and last row from 1.
    strays: list[Cell]  # These are not among `cells`.
    errors: Mapping[Cell, str]
    unsaved_formulas: list[Cell]
    book: Xlsx  # For the number formats, which only output needs.

    def records(self, *, dated_times: bool = False) -> Iterator[Record]:
        """Yield the numbered rows as strings. With `dated_times`, a time of day is written with Excel's day zero."""
        step = max(100, 100_000 // max(1, self.cells.shape[1]))
        for start in range(0, len(self.cells), step):
            columns = [_strings(column, dated_times) for column in self.cells[start : start + step].T.tolist()]
            yield from enumerate(map(list, zip(*columns, strict=True)), start + 1)

    def completed(self, table: Table, *, fill_merged: bool) -> Table:
        """Return this sheet's table with the typed cells attached, and each merged cell in all the rows it spans."""
        columns, cells, origins = table.frame.get_columns(), self.cells.copy(), {}
        for column, first, last in self.merged if fill_merged else []:
            start, end = np.searchsorted(table.places, [first, last + 1])
            if end - start > 1 and table.places[start] == first and column < len(columns):
                if column not in origins:
                    origins[column] = np.arange(len(table))
                origins[column][start:end], cells[first:last, column] = start, cells[first - 1, column]
        for column, rows in origins.items():
            columns[column] = columns[column].gather(rows)
            notify(message("merged-filled", where=table.in_column(columns[column].name)))
        error_places: dict[str, list[int]] = {}
        for (row, column), text in self.errors.items():
            if row < len(cells) and 0 <= column - self.left < len(columns):
                cells[row, column - self.left] = ErrorValue(text)
                error_places.setdefault(columns[column - self.left].name, []).append(row + 1)
        names = dict(enumerate(table.columns, self.left))
        return replace(
            table,
            frame=pl.DataFrame(columns),
            read_as={"sheet": self.name, **table.read_as},
            written=partial(_written, replace(self, cells=cells), table.columns),
            error_places=error_places,
            unsaved_formulas={cell: names.get(cell[1], "") for cell in self.unsaved_formulas},
        )


def _written(sheet: Sheet, names: list[str]) -> dict[str, Sequence[Any]]:
    """Return the typed cells of each column, with their number formats."""
    formats = dict(sheet.book.number_formats(sheet.name))
    return {
        name: [
            sheet_number(cell, formats.get((row, place))) if type(cell) in (float, int) else cell
            for row, cell in enumerate(column)
        ]
        for place, (name, column) in enumerate(zip(names, sheet.cells.T.tolist(), strict=True), sheet.left)
    }

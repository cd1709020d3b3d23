"""Write predictions so that a spreadsheet opens them intact and evaluates no cell as a formula."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import xlsxwriter
from numpy.typing import NDArray

from addnorm.errors import DataError
from addnorm.files import atomic_write
from addnorm.io.header import MAX_COLUMNS
from addnorm.io.results import Results
from addnorm.messages import message
from addnorm.notices import notify

_EXCEL_ROWS, _EXCEL_CELL = 1_048_575, 32_767
_TIME_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}
_DATE_WIDTH = 19
_LISTS_OF_LABELS = ("prediction", "prediction_set", "suggested")  # These are written as a|b.
_LINE_BREAKS = r"[\r\n]+"
_FORMULA = r"^[=+\-@\t\r]"
_HARMLESS = r"^([+-]?[\d.,]+([eE][+-]?\d+)?%?|[=+\-@]+)$"  # Signed numbers, and cells of operators alone.


def _flat(frame: pl.DataFrame) -> list[pl.Series]:
    """Return the columns as numbers, booleans or strings, all named "cells": Polars takes some names for patterns."""

    def flatten(column: pl.Series) -> pl.Series:
        if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.String):
            return column
        if column.name in _LISTS_OF_LABELS and isinstance(column.dtype, pl.List) and not column.dtype.inner.is_nested():
            return column.cast(pl.List(pl.String)).list.join("|")
        to_string = partial(json.dumps, ensure_ascii=False, default=str) if column.dtype.is_nested() else str
        return pl.Series([None if cell is None else to_string(cell) for cell in column.to_list()], dtype=pl.String)

    return [flatten(column).alias("cells") for column in frame]


def _escape_formulas(cells: pl.Series) -> tuple[pl.Series, int]:
    """Prefix `'` to the cells that a spreadsheet would run as formulas. Return the cells and how many changed."""
    risky = (cells.str.contains(_FORMULA) & ~cells.str.contains(_HARMLESS)).arg_true()
    return cells.clone().scatter(risky, "'" + cells.gather(risky)) if len(risky) else cells, len(risky)


def _as_csv_cells(frame: pl.DataFrame) -> pl.DataFrame:
    names, changed = _escape_formulas(pl.Series(frame.columns))
    columns = []
    for name, column in zip(names, _flat(frame), strict=True):
        if column.dtype == pl.String:
            column, count = _escape_formulas(column.replace("", None))
            changed += count
        columns.append(column.alias(name))
    if changed:
        notify(message("formulas-defused", count=changed))
    return pl.DataFrame(columns)


def delimited_text(frame: pl.DataFrame) -> str:
    return _as_csv_cells(frame).write_csv()


def _write_delimited(frame: pl.DataFrame, path: Path, separator: str) -> None:
    with path.open("wb") as file:
        _as_csv_cells(frame).write_csv(file, separator=separator, include_bom=True)  # Excel needs the BOM.


def _as_numbers(column: pl.Series) -> pl.Series:
    """Convert a CSV file's column to numbers if Excel would keep every digit. 007 and long ids stay text."""
    cells = column.replace("", None)
    exact = cells.str.contains(r"^-?(0|[1-9][0-9]{0,10})(\.[0-9]+)?$") & (cells.str.len_chars() <= 16)
    are_phone_numbers = cells.str.contains("^[0-9]{10,11}$").all()
    return cells.cast(pl.Float64) if exact.all() and not are_phone_numbers else cells


def _excel_columns(results: Results) -> Iterator[Iterable[Any]]:
    """Yield each column's cells in the types that they had in the input. Only a CSV file's have to be guessed."""
    table, frame = results.table, results.frame
    names = [""] * len(results.leading) + table.columns + [""] * len(results.added)
    for name, column, flat in zip(names, frame, _flat(frame), strict=True):
        if flat.dtype == pl.String and (flat.str.len_chars() > _EXCEL_CELL).any():
            raise _too_large()
        if name in table.sheet_cells:
            yield table.sheet_cells[name][table.places - 1]
        elif column.dtype.is_temporal():
            yield column
        elif flat.dtype.is_integer() and (flat.cast(pl.Float64).abs() >= 1e15).any():
            yield flat.cast(pl.String)
        else:
            yield _as_numbers(flat) if flat.dtype == pl.String and name and not table.typed else flat


def _too_large() -> DataError:
    return DataError(
        f"Excel holds {_EXCEL_ROWS:,} rows, {MAX_COLUMNS:,} columns and {_EXCEL_CELL:,} characters a cell, and these "
        "predictions need more. Write them as .csv or .parquet."
    )


def _write_workbook(results: Results, path: Path) -> None:
    frame, columns = results.frame, list(_excel_columns(results))
    if frame.height > _EXCEL_ROWS or frame.width > MAX_COLUMNS:
        raise _too_large()
    options = dict.fromkeys(("constant_memory", "nan_inf_to_errors", "remove_timezone"), True)
    with path.open("wb") as file, xlsxwriter.Workbook(file, options) as book:
        sheet = book.add_worksheet("predictions")
        formats = {kind: book.add_format({"num_format": pattern}) for kind, pattern in _TIME_FORMATS.items()}
        sheet.freeze_panes(1, 0)
        for number, row in enumerate(chain([frame.columns], zip(*columns, strict=True))):
            for place, cell in enumerate(row):
                if isinstance(cell, str) and cell:
                    sheet.write_string(number, place, cell)  # Never a formula or a link.
                elif (shown := formats.get(type(cell))) is not None:
                    sheet.write_datetime(number, place, cell, shown)
                    sheet.set_column(place, place, _DATE_WIDTH)  # Excel shows #### for a date that does not fit.
                else:
                    sheet.write(number, place, cell)


_WRITERS: dict[str, Callable[[Results, Path], None]] = {
    ".csv": lambda results, path: _write_delimited(results.frame, path, ","),
    ".tsv": lambda results, path: _write_delimited(results.frame, path, "\t"),
    ".xlsx": _write_workbook,
    ".jsonl": lambda results, path: results.frame.write_ndjson(path),
    ".parquet": lambda results, path: results.frame.write_parquet(path),
}


def check_output(path: Path, source: Path | None = None, more_suffixes: Sequence[str] = ()) -> None:
    if path.is_dir():
        raise DataError(f"{path} is a folder. Give --out the name of a file.")
    if path.suffix.lower() not in (suffixes := [*_WRITERS, *more_suffixes]):
        raise DataError(f"Cannot write results to {path}. Give a file name ending in {', '.join(suffixes)}.")
    if source is not None and path.exists() and source.exists() and path.samefile(source):
        raise DataError(f"{path} is the input file, which is never written over. Choose another --out.")


@contextmanager
def _writing(path: Path) -> Iterator[Path]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as draft:
            yield draft
    except OSError as error:
        raise DataError(
            f"{path} cannot be written ({error.strerror or error}). Close it in Excel, or choose another --out."
        ) from None


def write_table(results: Results, path: Path) -> None:
    check_output(path)
    with _writing(path) as draft:
        _WRITERS[path.suffix.lower()](results, draft)


def line_text(frame: pl.DataFrame) -> str:
    """Return only the predictions, one per line."""
    cells = frame["prediction"]
    if broken := int(cells.str.contains(_LINE_BREAKS).sum()):
        notify(message("line-breaks-replaced", count=broken))
    return "".join(cell + "\n" for cell in cells.str.replace_all(_LINE_BREAKS, " "))


def write_lines(results: Results, path: Path) -> None:
    with _writing(path) as draft:
        draft.write_text(line_text(results.frame), encoding="utf-8")


def write_array(values: NDArray[np.float32], path: Path) -> None:
    with _writing(path) as draft, draft.open("wb") as file:
        np.save(file, values, allow_pickle=False)


def vector_columns(vectors: NDArray[np.float32], suffix: str) -> list[pl.Series]:
    """Return embeddings as one column of lists if the file format has lists, or else as a column per dimension."""
    if suffix.lower() in (".jsonl", ".parquet"):
        return [pl.Series("embedding", vectors).arr.to_list()]
    return [pl.Series(f"embedding_{place}", values) for place, values in enumerate(vectors.T)]

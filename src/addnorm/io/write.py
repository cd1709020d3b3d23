"""Write predictions so that a spreadsheet opens them intact and evaluates no cell as a formula."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import xlsxwriter
from numpy.typing import NDArray

from addnorm.errors import DataError
from addnorm.files import atomic_write
from addnorm.messages import message
from addnorm.notices import notify

_EXCEL_ROWS, _EXCEL_CELL = 1_048_575, 32_767
_LINE_BREAKS = r"[\r\n]+"
_FORMULA = r"^[=+\-@\t\r]"
_HARMLESS = r"^([+-]?[\d.,]+([eE][+-]?\d+)?%?|[=+\-@]+)$"  # Signed numbers, and cells of operators alone.


def _flat(frame: pl.DataFrame) -> list[pl.Series]:
    """Return the columns as numbers, booleans or strings, all named "cells": Polars takes some names for patterns."""

    def flatten(column: pl.Series) -> pl.Series:
        if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.String):
            return column
        if column.name == "prediction" and column.dtype == pl.List(pl.String):  # Multi-label output: a|b.
            return column.list.join("|")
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
    """Convert a string column to numbers if Excel would keep every digit. 007 and long ids are written as text."""
    if column.dtype.is_integer() and (column.cast(pl.Float64).abs() >= 1e15).any():
        return column.cast(pl.String)
    if column.dtype != pl.String:
        return column
    cells = column.replace("", None)
    exact = cells.str.contains(r"^-?(0|[1-9][0-9]{0,10})(\.[0-9]+)?$") & (cells.str.len_chars() <= 16)
    return cells.cast(pl.Float64) if exact.all() else cells


def _write_workbook(frame: pl.DataFrame, path: Path) -> None:
    columns = [_as_numbers(column) for column in _flat(frame)]
    too_long = any((column.str.len_chars() > _EXCEL_CELL).any() for column in columns if column.dtype == pl.String)
    if too_long or frame.height > _EXCEL_ROWS:
        raise DataError(
            f"Excel holds {_EXCEL_ROWS:,} rows and {_EXCEL_CELL:,} characters a cell, and these predictions need "
            "more. Write them as .csv or .parquet."
        )
    with (
        path.open("wb") as file,
        xlsxwriter.Workbook(file, {"constant_memory": True, "nan_inf_to_errors": True}) as book,
    ):
        sheet = book.add_worksheet("predictions")
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))  # Never a formula or a link.
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, frame.columns)
        for number, row in enumerate(zip(*columns, strict=True), 1):
            sheet.write_row(number, 0, row)


_WRITERS: dict[str, Callable[[pl.DataFrame, Path], None]] = {
    ".csv": lambda frame, path: _write_delimited(frame, path, ","),
    ".tsv": lambda frame, path: _write_delimited(frame, path, "\t"),
    ".xlsx": _write_workbook,
    ".jsonl": lambda frame, path: frame.write_ndjson(path),
    ".parquet": lambda frame, path: frame.write_parquet(path),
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


def write_table(frame: pl.DataFrame, path: Path) -> None:
    check_output(path)
    with _writing(path) as draft:
        _WRITERS[path.suffix.lower()](frame, draft)


def line_text(frame: pl.DataFrame) -> str:
    """Return only the predictions, one per line."""
    cells = frame["prediction"]
    if broken := int(cells.str.contains(_LINE_BREAKS).sum()):
        notify(message("line-breaks-replaced", count=broken))
    return "".join(cell + "\n" for cell in cells.str.replace_all(_LINE_BREAKS, " "))


def write_lines(frame: pl.DataFrame, path: Path) -> None:
    with _writing(path) as draft:
        draft.write_text(line_text(frame), encoding="utf-8")


def write_array(values: NDArray[np.float32], path: Path) -> None:
    with _writing(path) as draft, draft.open("wb") as file:
        np.save(file, values, allow_pickle=False)


def vector_columns(vectors: NDArray[np.float32], suffix: str) -> list[pl.Series]:
    """Return embeddings as one column of lists if the file format has lists, or else as a column per dimension."""
    if suffix.lower() in (".jsonl", ".parquet"):
        return [pl.Series("embedding", vectors).arr.to_list()]
    return [pl.Series(f"embedding_{place}", values) for place, values in enumerate(vectors.T)]

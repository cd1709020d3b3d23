"""Write predictions so that a spreadsheet opens them intact and evaluates no cell as a formula."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import date, datetime, time, timedelta
from functools import cache, partial
from itertools import chain
from pathlib import Path
from traceback import walk_tb
from typing import Any
from zipfile import ZipFile

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.core.errors import DataError
from addnorm.core.files import atomic_write
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io import limits
from addnorm.data.io.compression import PACKERS
from addnorm.data.io.limits import MAX_COLUMNS
from addnorm.data.io.results import Results
from addnorm.data.io.written import FORMULA_START, ErrorValue, Number, as_json

SHEET = "predictions"
_EXCEL_ROWS, _EXCEL_CELL, _EXCEL_DIGITS = 1_048_575, 32_767, 15
_TIME_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}
_DATE_WIDTH = 19
_BOM = "\ufeff"  # Excel needs it to read a file as UTF-8.
_LISTS_OF_LABELS = ("prediction", "prediction_set", "suggested")  # These are written as a|b.
_LINE_BREAKS = r"[\r\n]+"
_HARMLESS = r"^([+-]?[\d.,]+([eE][+-]?\d+)?%?|[=+\-@]+)$"  # Signed numbers, and cells of operators alone.


def flat_columns(frame: pl.DataFrame) -> list[pl.Series]:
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
    risky = (cells.str.contains(f"^{FORMULA_START}") & ~cells.str.contains(_HARMLESS)).arg_true()
    return cells.clone().scatter(risky, "'" + cells.gather(risky)) if len(risky) else cells, len(risky)


def delimited_text(chunks: Iterable[Results], separator: str = ",") -> Iterator[str]:
    """Yield the text of a CSV file, a chunk at a time."""
    changed = 0
    for number, results in enumerate(chunks):
        frame, columns = results.spelled_frame, []
        names, count = _escape_formulas(pl.Series(frame.columns))
        changed += 0 if number else count
        for name, column in zip(names, flat_columns(frame), strict=True):
            if column.dtype == pl.String:
                column, count = _escape_formulas(column.replace("", None))
                changed += count
            columns.append(column.alias(name))
        yield pl.DataFrame(columns).write_csv(separator=separator, include_header=not number)
    if changed:
        notify(message("formulas-defused", count=changed))


def _excel_number(text: str) -> Number | str:
    """Return a plain number with the format that shows it as it is spelled. One that Excel would cut stays text."""
    match = re.fullmatch(r"-?(\d+)(?:\.(\d+))?(e[+-]?\d+)?", text, re.IGNORECASE)
    if not match or len((match[1] + (match[2] or "")).lstrip("0")) > _EXCEL_DIGITS:
        return Number(float(text), text) if match and repr(float(text)) == text else text  # A float's noise may go.
    needs_format = match[2] and not match[3] and f"{float(text):.15g}" != text
    return Number(float(text), text, "0." + "0" * len(match[2]) if needs_format else None)


def _as_numbers(column: pl.Series) -> Iterable[Any]:
    """Convert a CSV file's column to numbers, unless a cell would change. 007, 250.10 and long ids stay text."""
    cells = column.replace("", None)
    is_plain = cells.str.contains(r"^-?(0|[1-9][0-9]{0,10})(\.([0-9]*[1-9]|0))?$") & (cells.str.len_chars() <= 16)
    if not is_plain.all() or (cells == "-0").any() or cells.str.contains("^[0-9]{10,11}$").all():  # Phone numbers.
        return cells
    numbers = cells.cast(pl.Float64)
    if not cells.str.contains(r"\.0$|^-?0\.0000").any():
        return numbers
    # Programs write a whole float as 2.0. If 2 occurs too, or no cell has a fraction, the zero may be part of a code.
    are_floats = numbers.n_unique() == cells.n_unique() and (numbers != numbers.round()).any()
    return [cell and _excel_number(cell) for cell in cells] if are_floats else cells


def _typed_cells(column: pl.Series, flat: pl.Series) -> Iterable[Any]:
    """Return a column's cells in their own type, or as text if Excel would change them."""
    if column.dtype.is_temporal():
        if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
            return flat
        return [text if getattr(cell, "year", 1900) < 1900 else cell for cell, text in zip(column, flat, strict=True)]
    if flat.dtype.is_integer() and (flat.cast(pl.Float64).abs() >= 10**_EXCEL_DIGITS).any():
        return flat.cast(pl.String)
    if flat.dtype.is_decimal():
        return [cell and _excel_number(cell) for cell in flat.cast(pl.String)]
    return flat.cast(pl.String).cast(pl.Float64) if flat.dtype == pl.Float32 else flat  # 0.1, not 0.10000000149.


def _written_cell(cell: Any, is_json: bool) -> Any:
    if isinstance(cell, list | dict):
        return as_json(cell)
    if is_json and (isinstance(cell, Number) or type(cell) is int):
        return _excel_number(as_json(cell))
    return cell.encode(errors="replace").decode() if is_json and isinstance(cell, str) else cell


def _excel_columns(results: Results) -> Iterator[Iterable[Any]]:
    """Yield each column's cells in the types that they had in the input. Only a CSV file's have to be guessed."""
    frame, guessed, is_json = results.frame, set[str](), dict[str, NDArray[np.bool_]]()
    for table, names in results.sources:
        guessed.update(() if table.typed else names.values())
        is_typed = np.zeros(len(table), bool)
        for rows, part in table.by_file():
            is_typed[rows] = part.typed
        is_json |= dict.fromkeys(names.values(), is_typed)
    for column, flat in zip(frame, flat_columns(frame), strict=True):
        if flat.dtype == pl.String and (flat.str.len_chars() > _EXCEL_CELL).any():
            raise _too_large()
        is_guessed = flat.dtype == pl.String and column.name in guessed
        written = results.written.get(column.name)
        if written is None or None in written:
            cells = _as_numbers(flat) if is_guessed else _typed_cells(column, flat)
        else:
            cells = written
        if written is not None:
            own = map(_written_cell, written, is_json[column.name].tolist())
            cells = [other if cell is None else cell for cell, other in zip(own, cells, strict=True)]
        yield cells


def _too_large() -> DataError:
    return DataError(message("output-past-excel", rows=_EXCEL_ROWS, columns=MAX_COLUMNS, characters=_EXCEL_CELL))


@contextmanager
def _closing_abandoned_files() -> Iterator[None]:
    """Close the files that XlsxWriter leaves open when it fails. Each would print a traceback once it is collected."""
    from xlsxwriter.xmlwriter import XMLwriter

    try:
        yield
    except BaseException as error:
        frames = [frame for one in (error, error.__context__) if one for frame, _ in walk_tb(one.__traceback__)]
        held = [value for frame in frames for value in frame.f_locals.values()]
        files: list[Any] = [value for value in held if isinstance(value, ZipFile)]
        files += [vars(one).get(name) for one in held if isinstance(one, XMLwriter) for name in ("fh", "row_data_fh")]
        for file in filter(None, files):
            with suppress(OSError, ValueError):
                file.close()
        raise


def _write_workbook(results: Results, path: Path) -> None:
    import xlsxwriter

    frame, columns = results.frame, list(_excel_columns(results))
    if frame.height > _EXCEL_ROWS or frame.width > MAX_COLUMNS:
        raise _too_large()
    # The rows pass through temporary files. These lie beside the draft, and are removed with it.
    options = {"constant_memory": True, "tmpdir": path.parent, "nan_inf_to_errors": True}
    with _closing_abandoned_files():
        book = xlsxwriter.Workbook(path, options)
        sheet = book.add_worksheet(SHEET)
        style = cache(lambda pattern: book.add_format({"num_format": pattern}) if pattern else None)
        sheet.freeze_panes(1, 0)
        for number, row in enumerate(chain([frame.columns], zip(*columns, strict=True))):
            for place, cell in enumerate(row):
                if isinstance(cell, str) and cell:
                    sheet.write_string(number, place, cell)  # Never a formula or a link.
                elif isinstance(cell, Number):
                    sheet.write_number(number, place, cell.value, style(cell.format))
                elif isinstance(cell, ErrorValue):
                    sheet.write_string(number, place, cell.text)  # An error cell can only be written as a formula.
                elif pattern := _TIME_FORMATS.get(type(cell)):
                    sheet.write_datetime(number, place, cell, style(pattern))
                    sheet.set_column(place, place, _DATE_WIDTH)  # Excel shows #### for a date that does not fit.
                else:
                    sheet.write(number, place, cell)
        book.close()


def _json_lines(results: Results) -> str:
    """Return a record on each line. Cells that were read from JSON keep their own types, nesting and digits."""
    if ".jsonl" in results.for_tools:
        return results.for_tools[".jsonl"]()
    text = results.frame.write_ndjson()
    typed = {name for table, names in results.sources if table.typed for name in names.values()}
    if not (typed and (written := {name: cells for name, cells in results.written.items() if name in typed})):
        return text
    return "".join(
        as_json(json.loads(line) | {name: cells[row] for name, cells in written.items() if cells[row] is not None})
        + "\n"
        for row, line in enumerate(text.split("\n")[:-1])
    )


def line_text(frames: Iterable[pl.DataFrame]) -> Iterator[str]:
    """Yield only the predictions, one per line, a chunk at a time."""
    broken = 0
    for frame in frames:
        broken += int(frame["prediction"].str.contains(_LINE_BREAKS).sum())
        yield "".join(cell + "\n" for cell in frame["prediction"].str.replace_all(_LINE_BREAKS, " "))
    if broken:
        notify(message("line-breaks-replaced", count=broken))


def _write_parquet(chunks: Iterable[Results], path: Path) -> None:
    """Polars cannot append to a file, so the chunks first wait beside the draft, and are removed with it."""
    parts: list[Path] = []
    for results in chunks:
        parts.append(path.with_name(f"part-{len(parts)}"))
        results.frame.write_parquet(parts[-1])
    if len(parts) == 1:
        parts[0].replace(path)
    else:
        pl.scan_parquet(parts, glob=False).sink_parquet(path, row_group_size=limits.CHUNK_ROWS)


_TEXTS: dict[str, Callable[[Iterable[Results]], Iterable[str]]] = {
    ".csv": lambda chunks: chain([_BOM], delimited_text(chunks)),
    ".tsv": lambda chunks: chain([_BOM], delimited_text(chunks, "\t")),
    ".jsonl": partial(map, _json_lines),
    ".json": partial(map, lambda results: results.for_tools[".json"]()),
    ".txt": lambda chunks: line_text(results.frame for results in chunks),
}
SPREADSHEETS = (".csv", ".tsv", ".xlsx")
SUFFIXES = (*SPREADSHEETS, ".jsonl", ".parquet")


def format_of(path: Path) -> str:
    """Return the suffix that names an output's format: `.csv` for both `a.CSV` and `a.csv.gz`."""
    suffix, inner = path.suffix.lower(), Path(path.stem).suffix.lower()
    return inner if suffix in PACKERS and inner in _TEXTS else suffix


def require_room(path: Path, rows: int) -> None:
    """Raise if the output's format cannot hold so many rows."""
    if format_of(path) == ".xlsx" and rows > _EXCEL_ROWS:
        raise _too_large()


def write_chunks(chunks: Iterable[Results], path: Path) -> None:
    """Write results that come a chunk at a time. Only a workbook needs them all at once, to choose its cells' types."""
    with atomic_write(path) as draft:
        if (suffix := format_of(path)) == ".xlsx":
            _write_workbook(Results.concatenated(list(chunks)), draft)
        elif suffix == ".parquet":
            _write_parquet(chunks, draft)
        else:
            with draft.open("wb") as file, PACKERS.get(path.suffix.lower(), nullcontext)(file) as packed:
                packed.writelines(text.encode() for text in _TEXTS[suffix](chunks))


def write_table(results: Results, path: Path) -> None:
    write_chunks([results], path)


def write_array(values: NDArray[np.float32], path: Path) -> None:
    values = np.ascontiguousarray(values)
    with atomic_write(path) as draft, draft.open("wb") as file:  # `np.save` would not say why a write failed.
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(values))
        file.write(values.data)


def vector_columns(vectors: NDArray[np.float32], suffix: str) -> list[pl.Series]:
    """Return embeddings as one column of lists if the file format has lists, or else as a column per dimension."""
    if suffix.lower() in (".jsonl", ".parquet"):
        return [pl.Series("embedding", vectors).arr.to_list()]
    return [pl.Series(f"embedding_{place}", values) for place, values in enumerate(vectors.T)]

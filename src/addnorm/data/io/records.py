"""Build a `Table` from typed data: columns, records, a pandas frame, or JSON Lines."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.data.io.header import column_names
from addnorm.data.io.table import Table
from addnorm.data.io.written import json_cells


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def typed_series(values: Sequence[Any]) -> pl.Series:
    """Build a series of booleans or numbers if all the values fit one such type, and otherwise of strings."""
    values = [_plain(value) for value in values]
    values = [None if isinstance(value, float) and value != value else value for value in values]
    kinds = {type(value) for value in values if value is not None}
    fits = all(abs(value) < 2**63 for value in values if isinstance(value, int))
    if fits and kinds in ({bool}, {int}, {float}, {int, float}):
        return pl.Series(values, dtype=pl.Float64 if float in kinds else None, strict=False)

    def nested(value: Any) -> Any:
        return _plain(value) if isinstance(value, np.generic | np.ndarray) else str(value)

    def to_string(value: Any) -> str:
        is_nested = isinstance(value, list | tuple | dict)
        text = json.dumps(value, ensure_ascii=False, default=nested) if is_nested else str(value)
        return text.encode(errors="replace").decode()  # Replace lone surrogates, left by cutting UTF-16 text.

    return pl.Series([None if value is None else to_string(value) for value in values], dtype=pl.String)


def _decoded(column: pl.Series) -> pl.Series:
    """Return a column of bytes as strings if it is UTF-8, as some Parquet writers store text."""
    with suppress(pl.exceptions.PolarsError):
        return column.cast(pl.String) if column.dtype == pl.Binary else column
    return column


def columns_table(source: str, names: Sequence[Any], columns: Sequence[pl.Series]) -> Table:
    if len({len(column) for column in columns}) > 1:
        raise DataError(message("table-uneven-columns", source=source))
    names = column_names([str(name) for name in names], source)
    frame = pl.DataFrame(dict(zip(names, map(_decoded, columns), strict=True)))
    return Table(source, frame, np.arange(1, frame.height + 1))


def records_table(source: str, records: Sequence[Mapping[str, Any]]) -> Table:
    names = list(dict.fromkeys(name for record in records for name in record))
    column_names([str(name) for name in names], source)  # Refuse too many columns before gathering their cells.
    return columns_table(source, names, [typed_series([record.get(name) for record in records]) for name in names])


def pandas_table(frame: Any) -> Table:
    """Convert column by column, because `polars.from_pandas` needs pyarrow and rejects columns of mixed types."""

    def convert(column: Any) -> pl.Series:
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufm":
            return pl.Series((column.dt.total_seconds() if column.dtype.kind == "m" else column).to_numpy())
        return typed_series(column.astype(object).where(column.notna(), None).tolist())

    return columns_table(message("source-frame"), frame.columns, [convert(column) for _, column in frame.items()])


def labelled_table(path: Path, format: str, lines: Iterable[int], texts: list[str], labels: list[Any]) -> Table:
    """Return a table of `text` and `label`, for a format without column names. `lines` are where the records begin."""
    frame = pl.DataFrame({"text": typed_series(texts), "label": typed_series(labels)})
    return Table(str(path), frame, np.fromiter(lines, np.int64), "line", read_as={"format": format})


def filled_lines(text: str) -> dict[int, str]:
    """Return the lines that are not blank, by their numbers from 1."""
    return {number: line for number, line in enumerate(re.split(r"\r\n?|\n", text), 1) if line.strip()}


def json_lines_table(path: Path, numbered_lines: Iterable[tuple[int, str]]) -> Table:
    lines, records = {number: line for number, line in numbered_lines if line.strip()}, []
    for number, line in lines.items():
        try:
            records.append(json.loads(line, strict=False))
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", error)
            raise DataError(message("json-line-broken", path=path, line=number, reason=problem)) from None
        if not isinstance(records[-1], dict):
            raise DataError(message("json-line-not-object", path=path, line=number))
    frame = records_table(str(path), records).frame
    return Table(str(path), frame, np.fromiter(lines, np.int64), "line", written=partial(json_cells, lines))

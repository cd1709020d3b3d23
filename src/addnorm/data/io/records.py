"""Build a `Table` from typed data: columns, records, a pandas frame, or JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.data.io.decoding import Text, lines_in
from addnorm.data.io.header import column_names
from addnorm.data.io.limits import chunked
from addnorm.data.io.table import Chunks, Table
from addnorm.data.io.written import json_cells

Kinds = dict[str, set[type]]  # The types of the values under each key.


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _plain_cells(values: Sequence[Any]) -> Sequence[Any]:
    if set(map(type, values)) <= {str, int, bool, type(None)}:
        return list(values)
    return [None if isinstance(value, float) and value != value else value for value in map(_plain, values)]


def _kinds(values: Sequence[Any]) -> set[type]:
    """Return the types of the plain values that are not None. A whole number too long for a column counts as text."""
    kinds = set(map(type, values)) - {type(None)}
    return {str} if int in kinds and any(type(value) is int and abs(value) >= 2**63 for value in values) else kinds


def typed_series(values: Sequence[Any], kinds: set[type] | None = None) -> pl.Series:
    """Build a series of booleans or numbers if all the values fit one such type, and otherwise of strings.

    If the values are a chunk of a column, `kinds` are the types in the whole of it.
    """
    values = _plain_cells(values)
    if (kinds := kinds or _kinds(values)) in ({bool}, {int}, {float}, {int, float}):
        return pl.Series(
            values, dtype=pl.Float64 if float in kinds else pl.Int64 if int in kinds else pl.Boolean, strict=False
        )

    def nested(value: Any) -> Any:
        return _plain(value) if isinstance(value, np.generic | np.ndarray) else str(value)

    def to_string(value: Any) -> str:
        is_nested = isinstance(value, list | tuple | dict)
        text = json.dumps(value, ensure_ascii=False, default=nested) if is_nested else str(value)
        return text.encode(errors="replace").decode()  # Replace lone surrogates, left by cutting UTF-16 text.

    return pl.Series([None if value is None else to_string(value) for value in values], dtype=pl.String)


def decoded(column: pl.Series) -> pl.Series:
    """Return a column of bytes as strings if it is UTF-8, as some Parquet writers store text."""
    with suppress(pl.exceptions.PolarsError):
        return column.cast(pl.String) if column.dtype == pl.Binary else column
    return column


def columns_table(source: str, names: Sequence[Any], columns: Sequence[pl.Series]) -> Table:
    if len({len(column) for column in columns}) > 1:
        raise DataError(message("table-uneven-columns", source=source))
    names = column_names([str(name) for name in names], source)
    frame = pl.DataFrame(dict(zip(names, map(decoded, columns), strict=True)))
    return Table(source, frame, np.arange(1, frame.height + 1))


def _keys(source: str, records: Iterable[Iterable[Any]]) -> list[Any]:
    names = list(dict.fromkeys(chain.from_iterable(records)))
    column_names([str(name) for name in names], source)  # Refuse too many columns before gathering their cells.
    return names


def records_table(source: str, records: Sequence[Mapping[str, Any]], kinds: Kinds | None = None) -> Table:
    """If the records are a chunk of a file, `kinds` describes the whole of it."""
    kinds = kinds or {name: set() for name in _keys(source, records)}
    columns = [typed_series([record.get(name) for record in records], types) for name, types in kinds.items()]
    return columns_table(source, list(kinds), columns)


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


def _json_records(path: Path, lines: Iterable[tuple[int, str]]) -> list[dict[str, Any]]:
    records, decode = [], json.JSONDecoder(strict=False).decode
    for number, line in lines:
        try:
            records.append(decode(line))
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", error)
            raise DataError(message("json-line-broken", path=path, line=number, reason=problem)) from None
        if not isinstance(records[-1], dict):
            raise DataError(message("json-line-not-object", path=path, line=number))
    return records


def json_lines_table(path: Path, numbered_lines: Iterable[tuple[int, str]], kinds: Kinds | None = None) -> Table:
    lines = {number: line for number, line in numbered_lines if line.strip()}
    frame = records_table(str(path), _json_records(path, lines.items()), kinds).frame
    return Table(str(path), frame, np.fromiter(lines, np.int64), "line", written=partial(json_cells, lines))


def json_lines_chunks(text: Text, path: Path) -> Chunks:
    """Read JSON Lines once to find the columns and their types, and return the chunks."""

    def line_chunks() -> Iterator[Iterator[tuple[int, str]]]:
        lines = ((number, line.rstrip("\r\n")) for number, line in enumerate(lines_in(text()), 1) if line.strip())
        return chunked(lines, lambda numbered: len(numbered[1]))

    kinds: Kinds = {}
    for lines in line_chunks():
        records = _json_records(path, lines)
        for name in _keys(str(path), [kinds, *records]):
            kinds.setdefault(name, set()).update(_kinds(_plain_cells([record.get(name) for record in records])))
    return lambda: (json_lines_table(path, lines, kinds) for lines in line_chunks())

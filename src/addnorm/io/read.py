"""`read_table`: turn a path, a pandas or Polars frame, or a list of records into a `Table`."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from addnorm.config import Settings
from addnorm.errors import DataError, listing, suggestion
from addnorm.files import user_path
from addnorm.io import conll, squad
from addnorm.io.delimited import delimited_table, read_text
from addnorm.io.grid import column_names, names_found
from addnorm.io.table import Table
from addnorm.io.workbook import read_workbook
from addnorm.messages import message

Data = Any  # A path, a pandas or Polars frame, a list of dicts, or a dict of lists.


def is_pandas(data: Data) -> bool:
    return any(kind.__module__.startswith("pandas") and kind.__name__ == "DataFrame" for kind in type(data).__mro__)


def is_column(data: Data) -> bool:
    """Return whether `data` is a pandas or Polars series, or a one-dimensional array."""
    return getattr(data, "ndim", None) == 1 or isinstance(data, pl.Series)


def as_records(data: Data, columns: Sequence[str]) -> Data:
    """Turn a list of texts, or of tuples with a value per column, into dicts. Return other data unchanged."""
    if not (is_column(data) or isinstance(data, list | tuple)) or any(isinstance(item, Mapping) for item in data):
        return data
    rows = [item if isinstance(item, list | tuple) else [item] for item in data]
    for row in rows:
        if len(row) != len(columns):
            raise DataError(
                f"This model needs {len(columns)} value(s) per input, for {listing(columns, 40)} in that order, "
                f"but got {len(row)}."
            )
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _series(values: Sequence[Any]) -> pl.Series:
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


def _table(source: str, names: Sequence[Any], columns: Sequence[pl.Series]) -> Table:
    if len({len(column) for column in columns}) > 1:
        raise DataError(f"The columns of {source} differ in length. Give each one value per row.")
    frame = pl.DataFrame(dict(zip(column_names([str(name) for name in names], source), columns, strict=True)))
    return Table(source, frame, np.arange(1, frame.height + 1))


def _from_records(source: str, records: Sequence[Mapping[str, Any]]) -> Table:
    names = list(dict.fromkeys(name for record in records for name in record))
    column_names([str(name) for name in names], source)  # Refuse too many columns before gathering their cells.
    return _table(source, names, [_series([record.get(name) for record in records]) for name in names])


def _from_pandas(frame: Any) -> Table:
    """Convert column by column, because `polars.from_pandas` needs pyarrow and rejects columns of mixed types."""

    def convert(column: Any) -> pl.Series:
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufm":
            return pl.Series((column.dt.total_seconds() if column.dtype.kind == "m" else column).to_numpy())
        return _series(column.astype(object).where(column.notna(), None).tolist())

    return _table(message("source-frame"), frame.columns, [convert(column) for _, column in frame.items()])


def json_lines_table(path: Path, numbered_lines: Iterable[tuple[int, str]]) -> Table:
    records = {}
    for number, line in numbered_lines:
        if line.strip():
            try:
                records[number] = json.loads(line, strict=False)
            except (ValueError, RecursionError) as error:
                problem = getattr(error, "msg", error)
                raise DataError(f"{path}, line {number}: not JSON ({problem}). Write one object per line.") from None
            if not isinstance(records[number], dict):
                raise DataError(f'{path}, line {number}: not a JSON object. Write one {{"column": value}} per line.')
    frame = _from_records(str(path), list(records.values())).frame
    return Table(str(path), frame, np.array(list(records), dtype=np.int64), "line")


def _read_json(path: Path, settings: Settings, expect: Sequence[str]) -> Table:
    """Read JSON Lines. A .json file may instead hold SQuAD's format, or one list of objects."""
    text, encoding = read_text(path, settings.encoding)
    if path.suffix.lower() == ".json" and not re.match(r"\s*\{[^\n]*\}[ \t\r]*\n\s*\{", text):
        try:
            content = json.loads(text, strict=False)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path} is not whole JSON ({error}). Mend it, or export it again.") from None
        if articles := squad.squad_articles(content):
            table = _from_records(str(path), list(squad.squad_records(articles, path)))
            return replace(table, place_word="question", read_as={"encoding": encoding, "format": squad.FORMAT})
        records = content if isinstance(content, list) else [content]
        if not all(isinstance(record, dict) for record in records):
            raise DataError(
                f'{path} is neither in SQuAD\'s format nor a list of rows. Write [{{"column": value}}, ...].'
            )
        return replace(_from_records(str(path), records), place_word="record", read_as={"encoding": encoding})
    return replace(json_lines_table(path, enumerate(re.split(r"\r\n?|\n", text), 1)), read_as={"encoding": encoding})


def _read_text(path: Path, settings: Settings, expect: Sequence[str]) -> Table:
    """Read a delimited or CoNLL file.

    A .txt or .tsv file that looks like CoNLL is read as CoNLL, unless the user gave a separator or a header row, or
    its first line names an expected column and no tag has a type, as B-PER does.
    """
    (text, encoding), suffix = read_text(path, settings.encoding), path.suffix.lower()
    has_names = suffix != ".csv" and names_found(text[:200].partition("\n")[0].split("\t"), expect)
    has_header = settings.separator or settings.header_row or (has_names and not conll.has_typed_tags(text))
    if suffix in conll.SUFFIXES or (suffix != ".csv" and conll.is_conll(text) and not has_header):
        return conll.conll_table(text, path, encoding)
    return delimited_table(text, path, encoding, settings, expect)


def _read_parquet(path: Path, settings: Settings, expect: Sequence[str]) -> Table:
    try:
        frame = pl.read_parquet(path, glob=False)
    except pl.exceptions.PolarsError as error:
        raise DataError(f"{path} does not open as Parquet ({str(error).splitlines()[0]}). Write it again.") from None
    return _table(str(path), frame.columns, frame.get_columns())


_READERS = {
    ".csv": _read_text,
    ".tsv": _read_text,
    ".txt": _read_text,
    ".xlsx": read_workbook,
    ".jsonl": _read_json,
    ".parquet": _read_parquet,
}
TABLE_SUFFIXES = tuple(_READERS)
_READERS |= {".json": _read_json} | dict.fromkeys(conll.SUFFIXES, _read_text)


def is_annotated(path: Path) -> bool:
    """Return whether a file is JSON or CoNLL: formats that load as tables but are not in `TABLE_SUFFIXES`."""
    if path.suffix.lower() != ".txt" or not path.is_file():
        return path.suffix.lower() in (".json", *conll.SUFFIXES)
    with suppress(OSError), path.open("rb") as file:
        head = file.read(50_000).rpartition(b"\n")[0]
        return conll.is_conll(head.decode("utf-16" if head[:2] == b"\xff\xfe" else "utf-8-sig", errors="replace"))
    return False


def _read_file(path: Path, settings: Settings, expect: Sequence[str]) -> Table:
    formats = ", ".join([*TABLE_SUFFIXES, ".json", ".conll"])
    try:
        if path.is_dir():
            raise DataError(f"{path} is a folder. Give a table: {formats}.")
        if not path.exists():
            near = [other.name for other in path.parent.glob("*") if other.suffix.lower() in _READERS]
            advice = suggestion(path.name, sorted(near)) if near else "Check the path."
            if not path.suffix:
                advice = "Give a table's path. To give a text itself, use --text, or a list of texts in Python."
            raise DataError(f"There is no file {path}. {advice}")
        if path.suffix.lower() not in _READERS:
            raise DataError(f"{path} is not in a table format that addnorm reads. Save it as one of {formats}.")
        return _READERS[path.suffix.lower()](path, settings, expect)
    except OSError as error:
        raise DataError(f"{path} cannot be read ({error.strerror or error}). Check its permissions.") from None


def read_table(data: Data, settings: Settings, expect: Sequence[str] = ()) -> Table:
    """Read `data` as a non-empty table. `expect` names columns the caller needs, to help find the header and sheet."""
    if isinstance(data, str | os.PathLike):
        table = _read_file(user_path(data), settings, expect)
    elif isinstance(data, pl.DataFrame):
        table = _table(message("source-frame"), data.columns, data.get_columns())
    elif is_pandas(data):
        table = _from_pandas(data)
    elif isinstance(data, list | tuple) and all(isinstance(record, Mapping) for record in data):
        table = _from_records(message("source-input"), data)
    elif isinstance(data, Mapping) and all(isinstance(cells, list | tuple | np.ndarray) for cells in data.values()):
        table = _table(message("source-input"), list(data), [_series(cells) for cells in data.values()])
    else:
        raise DataError(
            f"This {type(data).__name__} is not a table. Give a path, a pandas or Polars DataFrame, a list of dicts "
            "or a dict of lists."
        )
    if not len(table):
        raise DataError(f"{table.source} has no rows of data. It needs column names, with at least one row below.")
    return table

"""`read_table`: turn a path, a pandas or Polars frame, or a list of records into a `Table`."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from addnorm.core.config import Settings
from addnorm.core.errors import DataError, listing, suggestion
from addnorm.core.files import matching_paths, user_path
from addnorm.core.messages import message
from addnorm.data.io import workbook
from addnorm.data.io.compression import inner_suffix, members_of, several_files
from addnorm.data.io.decoding import read_text
from addnorm.data.io.dialect import delimited_table
from addnorm.data.io.formats import (
    class_folders,
    conll,
    doccano,
    fasttext,
    inline_tags,
    label_studio,
    squad,
    suggested,
    token_tags,
)
from addnorm.data.io.formats.unsupported import refuse_unsupported, refuse_unsupported_columns
from addnorm.data.io.joining import join_tables
from addnorm.data.io.kinds import FORMATS, SUFFIXES, Kind, file_kind
from addnorm.data.io.limits import check_size
from addnorm.data.io.parquet import parquet_table
from addnorm.data.io.records import (
    columns_table,
    filled_lines,
    json_lines_table,
    pandas_table,
    records_table,
    typed_series,
)
from addnorm.data.io.table import Table
from addnorm.data.io.written import json_cells

Data = Any  # A path, a list of `Path` objects, a pandas or Polars frame, a list of dicts, or a dict of lists.

_FILE_NAME = re.compile(
    rf"[^\0\n，。！？]{{1,1000}}(({'|'.join(map(re.escape, SUFFIXES))})(\.gz|\.bz2|\.xz)?|\.zip)", re.I
)
_EMPTY_BYTES = 4  # A file with no records may still hold a line break, or [].
_MOST_SPACES = 2  # In the name of a file that does not exist.


def is_pandas(data: Data) -> bool:
    return any(kind.__module__.startswith("pandas") and kind.__name__ == "DataFrame" for kind in type(data).__mro__)


def paths_in(data: Data) -> list[str] | None:
    """Return the paths if `data` is a path or a list of paths, and None otherwise."""
    items = data if isinstance(data, list | tuple) else [data]
    return [os.fspath(item) for item in items] if all(isinstance(item, str | os.PathLike) for item in items) else None


def are_files(data: Data) -> bool:
    """Return whether `data` is a list of `Path` objects. Strings in a list are texts, until `named_files` says not."""
    return isinstance(data, list | tuple) and bool(data) and all(isinstance(item, os.PathLike) for item in data)


def _is_file_name(item: object) -> bool:
    """Return whether a string names a table file. A sentence or a web address can also end in .csv."""
    if not isinstance(item, str) or not _FILE_NAME.fullmatch(item) or "://" in item:
        return False
    return item.count(" ") <= _MOST_SPACES or os.path.isfile(user_path(item))  # noqa: PTH113 (Path's raises on a very long name)


def named_files(data: Data) -> Data:
    """Turn a list of file names into a list of `Path` objects, and return any other data unchanged.

    Only what a program passes to a public method may come here: never a text from a request or from a file.
    """
    if not (isinstance(data, list | tuple) and data):
        return data
    if not all(isinstance(item, os.PathLike) or _is_file_name(item) for item in data):
        if any(isinstance(item, os.PathLike) for item in data):
            raise DataError(message("input-mixed-list"))
        return data
    paths = each_file(data)
    if missing := [path for path in paths if not os.path.lexists(path)]:
        raise DataError(message("file-missing-in-list", paths=listing(missing, 4)))
    return paths


def each_file(data: Data) -> list[Data]:
    """Return the files that a path, a pattern or a list of those names. Other data is returned as the only item."""
    paths = [path for pattern in paths_in(data) or [] for path in matching_paths(pattern)]
    require_distinct(paths)
    return paths or [data]


def require_distinct(paths: Sequence[Path]) -> None:
    names: dict[Path, list[Path]] = {}
    for path in paths:
        names.setdefault(path.resolve(), []).append(path)
    if repeated := [path for same in names.values() if same[1:] for path in same]:
        raise DataError(message("file-given-twice", paths=listing(repeated, 6)))


def require_in_all(tables: Sequence[Table], needed: Sequence[str]) -> None:
    """Raise unless each `needed` column that one of the tables has is in all of them."""
    present = [name for name in needed if any(table.has(name) for table in tables)]
    for table in tables:
        table.require(present)


def read_each(data: Data, read: Callable[[Data], Table], needed: Sequence[str]) -> Table:
    """Read `data`, or each of a list of files, as one table. A `needed` column that one file has must be in all."""
    if not are_files(data):
        return read(data)
    tables = [read(path) for path in data]
    require_in_all(tables, needed)
    return join_tables(tables)


def is_column(data: Data) -> bool:
    """Return whether `data` is a pandas or Polars series, or a one-dimensional array."""
    return getattr(data, "ndim", None) == 1 or isinstance(data, pl.Series)


def as_records(data: Data, columns: Sequence[str]) -> Data:
    """Turn one row, a list of texts, or a list of tuples into a list of dicts. Return other data unchanged."""
    if are_files(data):
        return data
    if is_column(data) and hasattr(data, "iloc") and any(name in data.index for name in columns):
        return [data.to_dict()]  # A row of a pandas frame.
    if isinstance(data, Mapping) and not any(
        isinstance(cell, list | tuple) or is_column(cell) for cell in data.values()
    ):
        return [data]
    if not (is_column(data) or isinstance(data, list | tuple)) or any(isinstance(item, Mapping) for item in data):
        return data
    rows = [item if isinstance(item, list | tuple) else [item] for item in data]
    for row in rows:
        if len(row) != len(columns):
            raise DataError(
                message("input-wrong-width", needed=len(columns), columns=listing(columns, 40), given=len(row))
            )
    return [dict(zip(columns, row, strict=True)) for row in rows]


def is_json_lines(text: str, path: Path) -> bool:
    """Return whether a JSON file that starts with this text has a record on each line."""
    is_whole = inner_suffix(path) == ".json" or re.match(r"\s*\[\s*\{", text)
    return not is_whole or bool(re.match(r"\s*\{[^\n]*\}[ \t\r]*\n\s*\{", text))


def _json_table(text: str, path: Path) -> Table:
    """Read JSON Lines, one list of objects, or a .json file in SQuAD's format."""
    if is_json_lines(text, path):
        return json_lines_table(path, filled_lines(text).items())
    try:
        content = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise DataError(message("json-broken", path=path, reason=error)) from None
    if articles := squad.squad_articles(content):
        table = records_table(str(path), list(squad.squad_records(articles, path)))
        return replace(table, place_word="question", read_as={"format": squad.FORMAT})
    records = content if isinstance(content, list) else [content]
    if not all(isinstance(record, dict) for record in records):
        raise DataError(message("json-not-rows", path=path))
    return replace(records_table(str(path), records), place_word="record", written=partial(json_cells, {1: text}))


def _text_table(path: Path, kind: Kind, settings: Settings, expect: Sequence[str]) -> Table:
    if kind is Kind.LINES and inner_suffix(path) not in SUFFIXES:
        raise DataError(message("file-not-table", path=path, formats=FORMATS))
    text, encoding = read_text(path, settings.encoding)
    match kind:
        case Kind.JSON | Kind.JSON_LINES:
            table = _json_table(text, path)
        case Kind.FASTTEXT:
            table = fasttext.fasttext_table(text, path, settings.check_cells)
        case Kind.INLINE_TAGS:
            table = inline_tags.inline_tag_table(text, path)
        case Kind.CONLL:
            table = conll.conll_table(text, path)
        case _:
            table = delimited_table(text, path, settings, expect)
    return replace(table, read_as={"encoding": encoding, **table.read_as})


def _read_archive(path: Path, settings: Settings, expect: Sequence[str], finish: Callable[[Table], Table]) -> Table:
    """Read doccano's export, which has a file for each annotator. Other files, such as train and test, stay apart."""
    sizes, tables = members_of(path), []
    check_size(path, sum(sizes.values()), is_unpacked=True)
    kinds = {member: file_kind(member, settings, expect) for member in sizes if sizes[member] > _EMPTY_BYTES}
    if len({member.suffix for member in kinds}) != 1 or any(map(class_folders.names_a_split, kinds)):
        raise several_files(path)
    for member, kind in kinds.items():
        kind = Kind.FASTTEXT if Kind.FASTTEXT in kinds.values() else kind  # An annotator may have labelled nothing.
        if kind in (Kind.ARCHIVE, Kind.WORKBOOK, Kind.PARQUET):
            raise several_files(path)
        tables.append(table := finish(_text_table(member, kind, settings, expect)))
        if not (table.annotations or table.read_as.get("format") == doccano.FORMAT):
            raise several_files(path)
    return replace(join_tables(tables), source=str(path))


def _read_file(path: Path, settings: Settings, expect: Sequence[str], finish: Callable[[Table], Table]) -> Table:
    """Read a file by its kind. `finish` is applied to each file or sheet, before they are joined."""
    match kind := file_kind(path, settings, expect):
        case Kind.ARCHIVE:
            return _read_archive(path, settings, expect, finish)
        case Kind.WORKBOOK:
            return workbook.join_sheets(list(map(finish, workbook.read_workbook(path, settings, expect))), path)
        case Kind.PARQUET:
            return finish(parquet_table(path))
    return finish(_text_table(path, kind, settings, expect))


def _read_path(path: Path, settings: Settings, expect: Sequence[str], finish: Callable[[Table], Table]) -> Table:
    try:
        if not path.exists():
            near = [other.name for other in path.parent.glob("*") if inner_suffix(other) in SUFFIXES]
            advice = suggestion(path.name, sorted(near)) if near else message("file-check-path")
            if not path.suffix:
                advice = message("file-or-text")
            raise DataError(message("file-missing", path=path, advice=advice))
        if not path.is_dir():
            return _read_file(path, settings, expect, finish)
        refuse_unsupported(path)
        if table := class_folders.class_folder_table(path, settings.encoding):
            return finish(table)
        raise DataError(message("file-is-folder", path=path, formats=FORMATS))
    except OSError as error:
        raise DataError(message("file-unreadable", path=path, reason=error.strerror or error)) from None


def finished_table(table: Table, settings: Settings, expect: Sequence[str], find_tags: bool) -> Table:
    """Return the table with its labels in ordinary columns, if its columns show the format of an annotation tool."""
    if not len(table):
        raise DataError(message("table-no-rows", source=table.source))
    table = replace(table, error_places=(table.error_places or {}) if settings.check_cells else None)
    if not settings.detect_layout:
        return table
    table = suggested.with_suggested_marks(suggested.adapt(table, settings, expect))
    refuse_unsupported_columns(table)
    exported = label_studio.adapt(table, settings.check_cells, expect) or doccano.adapt(table, settings.check_cells)
    if find_tags and not (exported and "format" in exported.read_as):
        exported = token_tags.adapt(table, settings, expect) or exported
    table = suggested.as_premarked(exported or table)
    return table if settings.merge_annotations else replace(table, annotations={})


def read_table(data: Data, settings: Settings, expect: Sequence[str] = (), *, find_tags: bool = False) -> Table:
    """Read `data` as a non-empty table. `expect` names columns the caller needs, to help find the header and sheet.

    With `find_tags`, a column of tokens beside a column of their tags becomes a text with entities.
    """
    if isinstance(data, Table):
        return data
    if are_files(data):
        return read_each(data, partial(read_table, settings=settings, expect=expect, find_tags=find_tags), expect)
    finished = partial(finished_table, settings=settings, expect=expect, find_tags=find_tags)
    if isinstance(data, str | os.PathLike):
        return _read_path(user_path(data), settings, expect, finished)
    if isinstance(data, pl.DataFrame):
        table = columns_table(message("source-frame"), data.columns, data.get_columns())
    elif is_pandas(data):
        table = pandas_table(data)
    elif isinstance(data, list | tuple) and all(isinstance(record, Mapping) for record in data):
        table = records_table(message("source-input"), data)
    elif isinstance(data, Mapping) and all(isinstance(cells, list | tuple | np.ndarray) for cells in data.values()):
        table = columns_table(message("source-input"), list(data), [typed_series(cells) for cells in data.values()])
    else:
        raise DataError(message("input-not-table", kind=type(data).__name__))
    return finished(table)

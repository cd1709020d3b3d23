"""Tables as a source of unlabelled text: which files are tables, which column to take, and reading them."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from addnorm.config import Settings
from addnorm.errors import DataError, listing
from addnorm.io.compression import inner_suffix, is_compressed, open_unpacked
from addnorm.io.read import TABLE_SUFFIXES, Data, read_table
from addnorm.io.records import json_lines_table
from addnorm.io.table import Table, plain_name
from addnorm.io.text_files import is_json_lines, read_lines
from addnorm.messages import message
from addnorm.notices import notify
from addnorm.tabular.schema import infer_column
from addnorm.text.text_layout import has_columns

_PIECE_CHARACTERS = 5_000_000
_LARGEST_TABLE = 500e6  # Bytes. JSON Lines files are read in chunks, and have no limit.
_USUAL_NAMES = ("text", "content", "文本", "正文", "内容")


class NoTextError(DataError):
    """A table has no column of text."""


def is_table(path: Path, settings: Settings) -> bool:
    if is_json_lines(path):
        return True
    if inner_suffix(path) == ".txt":
        return settings.describes_table or has_columns(path, settings.encoding)
    return inner_suffix(path) in TABLE_SUFFIXES


def text_column(table: Table, wanted: str | None) -> str:
    """Return the column `wanted`, or else the only text column, or else the one with a usual name such as "text"."""
    if wanted is not None:
        return table.find(wanted, "to take the text from")
    usual = [name for name in table.columns if plain_name(name) in _USUAL_NAMES]
    if len(table.columns) == 1 and (usual or infer_column(table, table.columns[0]).type not in ("number", "date")):
        return table.columns[0]
    texts = [name for name in table.columns if infer_column(table, name).type == "text"]
    if len(chosen := texts if len(texts) == 1 else usual) != 1:
        found = f"several text columns: {listing(texts)}" if texts else f"no text in {listing(table.columns, 20)}"
        raise (DataError if texts else NoTextError)(f"{table.source} has {found}. Name the one to read with --column.")
    notify(message("text-column-chosen", source=table.source, column=chosen[0]))
    return chosen[0]


def _check_size(path: Path) -> None:
    size = path.stat().st_size
    if is_compressed(path):
        with open_unpacked(path) as file:
            size = file.seek(int(_LARGEST_TABLE) + 1)  # A compressed stream stops at its end.
    if size > _LARGEST_TABLE:
        raise DataError(
            f"{path} is past the limit of {_LARGEST_TABLE / 1e6:.0f} MB for a table, which is held in memory. Cut it "
            "into several files, or save a corpus as text or JSON Lines."
        )


def _json_pieces(path: Path, encoding: str | None) -> Iterator[Table]:
    piece: list[tuple[int, str]] = []
    number, length, parts = 0, 0, []
    for part in chain(read_lines(path, encoding), ["\n"]):
        parts.append(part)
        if part.endswith("\n"):
            piece.append((number := number + 1, "".join(parts)))
            length, parts = length + len(piece[-1][1]), []
        if length > _PIECE_CHARACTERS:
            yield json_lines_table(path, piece)
            piece, length = [], 0
    yield json_lines_table(path, piece)


def read_text_table(data: Data, settings: Settings) -> Table:
    """Read a table as `read_table` does, but also accept JSON Lines under another suffix."""
    expect = [settings.column] if settings.column else []
    if not (isinstance(data, Path) and os.path.isfile(data)):  # noqa: PTH113 (Path's raises on a very long name)
        return read_table(data, settings, expect)
    if inner_suffix(data) != ".jsonl" and is_json_lines(data):
        return json_lines_table(data, enumerate("".join(read_lines(data, settings.encoding)).split("\n"), 1))
    if inner_suffix(data) == ".txt":
        notify(message("text-file-is-table", path=data))
    _check_size(data)
    return read_table(data, settings, expect)


def table_pieces(data: Data, settings: Settings) -> Iterable[Table]:
    """Return the table in chunks: several for a large JSON Lines file, and one for any other table."""
    if isinstance(data, Path) and is_json_lines(data) and data.stat().st_size > _PIECE_CHARACTERS:
        return _json_pieces(data, settings.encoding)
    return [read_text_table(data, settings)]

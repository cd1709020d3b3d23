"""Tables as a source of unlabelled text: which files are tables, which column to take, and reading them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from addnorm.core.config import Settings
from addnorm.core.errors import DataError, listing
from addnorm.core.files import user_path
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.compression import inner_suffix, is_compressed
from addnorm.data.io.decoding import read_lines
from addnorm.data.io.kinds import Kind
from addnorm.data.io.lines import is_lines, kind_of, read_line_table
from addnorm.data.io.read import Data, read_table
from addnorm.data.io.records import json_lines_table
from addnorm.data.io.table import Table, match_name, plain_name
from addnorm.data.tabular.schema import infer_column

_PIECE_CHARACTERS = 5_000_000
_USUAL_NAMES = ("text", "content", "文本", "正文", "内容")


class NoTextError(DataError):
    """A table has no column of text."""


def is_table(data: Data, settings: Settings) -> bool:
    """Return whether texts come from a column of `data`, as opposed to from the lines of a file."""
    kind = kind_of(data, settings, [settings.column])
    keeps_marks = not settings.check_cells and kind in (Kind.FASTTEXT, Kind.INLINE_TAGS)
    return kind is None or not (kind.is_text or keeps_marks)


def text_column(table: Table, wanted: str | None) -> str:
    """Return the column `wanted`, or else the only text column, or else the one with a usual name such as "text"."""
    if wanted is not None:
        return table.find(wanted, "to take the text from")
    usual = [name for name in table.columns if plain_name(name) in _USUAL_NAMES]
    if len(table.columns) == 1 and (usual or infer_column(table, table.columns[0]).type not in ("number", "date")):
        return table.columns[0]
    texts = [name for name in table.columns if infer_column(table, name).type == "text"]
    if len(chosen := texts if len(texts) == 1 else usual) != 1:
        id = "texts-in-several-columns" if texts else "texts-in-no-column"
        columns = listing(texts) if texts else listing(table.columns, 20)
        raise (DataError if texts else NoTextError)(message(id, source=table.source, columns=columns, flag="--column"))
    notify(message("text-column-chosen", source=table.source, column=chosen[0]))
    return chosen[0]


def read_unlabelled(settings: Settings, columns: list[str]) -> Table:
    """Read the file `--unlabelled`, which has these columns or, for one column, a text on each line."""
    path = user_path(str(settings.unlabelled))
    if len(columns) == 1 and is_lines(path, columns[0], settings):
        return read_line_table(path, columns[0], settings)
    table = read_table(path, replace(settings, sheet=None, header_row=None), columns)
    if len(columns) == 1 and match_name(columns[0], table.columns) is None:
        return table.aliased(columns[0], text_column(table, None))
    table.require(columns)
    return table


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
    if isinstance(data, Path) and inner_suffix(data) == ".txt":
        notify(message("text-file-is-table", path=data))
    return read_table(data, settings, [settings.column] if settings.column else [])


def table_pieces(data: Data, settings: Settings) -> Iterable[Table]:
    """Return the table in chunks: several for a large JSON Lines file, and one for any other table."""
    if kind_of(data, settings) is Kind.JSON_LINES and (is_compressed(data) or data.stat().st_size > _PIECE_CHARACTERS):
        return _json_pieces(data, settings.encoding)
    return [read_text_table(data, settings)]

"""A corpus as a stream of documents, whether it is kept in text files, folders or a table's column."""

import gzip
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Self

from addnorm.config import Settings
from addnorm.data.read import TABLE_SUFFIXES, Data, is_column, json_lines_table, read_table
from addnorm.data.schema import infer_column
from addnorm.data.table import Table, plain_name
from addnorm.data.text_files import LONGEST_LINE, find_files, inner_suffix, is_gzip, is_json_lines, opening, read_lines
from addnorm.data.text_layout import has_columns, unwrapped
from addnorm.errors import DataError, listing, plural
from addnorm.files import user_path
from addnorm.notices import notify

END = ""  # In a stream of lines, this ends a document.
_PIECE_CHARACTERS = 5_000_000
_LARGEST_TABLE = 500e6  # Bytes. JSON Lines is read in pieces, and has no limit.
_USUAL_NAMES = ("text", "content", "文本", "正文", "内容")


class _NoTextError(DataError):
    """A table has no column of text."""


def paths_in(data: Data) -> list[str] | None:
    """The paths, if `data` is a path or a list of them."""
    items = data if isinstance(data, list | tuple) else [data]
    return [os.fspath(item) for item in items] if all(isinstance(item, str | os.PathLike) for item in items) else None


def is_table(path: Path, settings: Settings) -> bool:
    if is_json_lines(path):
        return True
    if inner_suffix(path) == ".txt":
        return bool(settings.separator or settings.header_row) or has_columns(path, settings.encoding)
    return inner_suffix(path) in TABLE_SUFFIXES


def text_column(table: Table, wanted: str | None) -> str:
    """The column asked for, or else the only one that holds text."""
    if wanted is not None:
        return table.find(wanted, "to take the text from")
    usual = [name for name in table.columns if plain_name(name) in _USUAL_NAMES]
    if len(table.columns) == 1 and (usual or infer_column(table, table.columns[0]).type not in ("number", "date")):
        return table.columns[0]
    texts = [name for name in table.columns if infer_column(table, name).type == "text"]
    if len(chosen := texts if len(texts) == 1 else usual) != 1:
        found = f"several text columns: {listing(texts)}" if texts else f"no text in {listing(table.columns, 20)}"
        raise (DataError if texts else _NoTextError)(f"{table.source} has {found}. Name the one to read with --column.")
    notify(f"{table.source}: the text is taken from column {chosen[0]!r}. --column names another.")
    return chosen[0]


def _check_size(path: Path, size: int) -> None:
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
    """`read_table`, which here also takes a gzipped file."""
    expect = [settings.column] if settings.column else []
    if not (isinstance(data, Path) and os.path.isfile(data)):  # noqa: PTH113 (Path's raises on a very long name)
        return read_table(data, settings, expect)
    if inner_suffix(data) != ".jsonl" and is_json_lines(data):
        return json_lines_table(data, enumerate("".join(read_lines(data, settings.encoding)).split("\n"), 1))
    if inner_suffix(data) == ".txt":
        notify(f"{data} has columns, so it is read as a table. A file ending in .text never is.")
    _check_size(data, data.stat().st_size)
    if not is_gzip(data):
        return read_table(data, settings, expect)
    with tempfile.TemporaryDirectory() as scratch:
        plain = Path(scratch, data.stem)
        with opening(data), gzip.open(data) as source, plain.open("wb") as copy:
            while block := source.read(2**20):
                copy.write(block)
                _check_size(data, copy.tell())
        try:
            return replace(read_table(plain, settings, expect), source=str(data))
        except DataError as error:
            raise DataError(str(error).replace(str(plain), str(data))) from None


@dataclass(frozen=True)
class Corpus:
    name: str
    sources: Sequence[Data]  # Files, or one table in memory.
    settings: Settings

    @classmethod
    def open(cls, data: Data, settings: Settings) -> Self:
        paths = paths_in(data)
        if paths is None:
            return cls("the input", [{"text": list(data)} if is_column(data) else data], settings)
        if not paths or any(re.search("[\n。]|.{250}", path) and not os.path.lexists(path) for path in paths):
            raise DataError('A corpus is a path, a list of paths, or a table. Give texts as {"text": texts}.')
        try:
            files = [file for path in paths for file in find_files(user_path(path))]
        except OSError as error:
            raise DataError(f"{listing(paths, 3)} cannot be read ({error.strerror}). Check the path.") from None
        once = list({file.resolve(): file for file in files}.values())
        if len(once) < len(files):
            notify(f"{plural(len(files) - len(once), 'file')} came up more than once; each is read once.")
        if settings.column is not None and not any(is_table(file, settings) for file in once):
            notify(f"--column has no effect on {listing(paths, 3)}: plain text is read whole.")
        return cls(paths[0] if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more", once, settings)

    def without(self, held_out: Self) -> Self:
        """A folder may hold the validation file too."""
        theirs = {source.resolve() for source in held_out.sources if isinstance(source, Path)}
        kept = [source for source in self.sources if not (isinstance(source, Path) and source.resolve() in theirs)]
        if 0 < len(kept) < len(self.sources):
            notify(f"{held_out.name} is for validation, so it is left out of the training text.")
        return replace(self, sources=kept or self.sources)

    def lines(self) -> Iterator[str]:
        """Lines without the space around them, and one END after each document. No document is empty."""
        is_open = False
        for source in self.sources:
            is_text = isinstance(source, Path) and not is_table(source, self.settings)
            for line in self._text_lines(source) if is_text else self._cell_lines(source):
                if line or is_open:
                    yield line
                is_open = bool(line)

    def _text_lines(self, path: Path) -> Iterator[str]:
        layout, began = self.settings.documents or "blank_line", False
        parts = read_lines(path, self.settings.encoding)
        for part in parts if layout == "line" else unwrapped(parts):
            line = part.strip()
            if line or (layout == "blank_line" and not began):
                yield line
            began = not part.endswith("\n")
            if layout == "line" and not began:
                yield END
        yield END

    def _cell_lines(self, data: Data) -> Iterator[str]:
        """A row is a document."""
        in_pieces = isinstance(data, Path) and is_json_lines(data) and data.stat().st_size > _PIECE_CHARACTERS
        tables = _json_pieces(data, self.settings.encoding) if in_pieces else [read_text_table(data, self.settings)]
        name, empty = self.settings.column, 0
        for table in filter(len, tables):
            try:
                name = text_column(table, name)
            except _NoTextError:
                if len(self.sources) == 1:
                    raise
                notify(f"Passed over {table.source}, which has no column of text.")
                break
            cells = table.strings(name)
            empty += cells.null_count()
            for cell in cells.drop_nulls():
                for line in filter(None, map(str.strip, cell.replace("\r", "\n").split("\n"))):
                    yield from (line[start : start + LONGEST_LINE] for start in range(0, len(line), LONGEST_LINE))
                if self.settings.documents != "file":
                    yield END
        if empty:
            notify(f"{table.source}, column {name!r}: left out {plural(empty, 'empty cell')}.")
        yield END

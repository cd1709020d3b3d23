"""A corpus as a stream of documents, whether it is kept in text files, folders or a table's column."""

import gzip
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from addnorm.config import Settings
from addnorm.data.read import TABLE_SUFFIXES, Data, read_table
from addnorm.data.schema import infer_column
from addnorm.data.table import Table, plain_name
from addnorm.data.text_files import LONGEST_LINE, find_files, has_columns, inner_suffix, is_gzip, opening, read_lines
from addnorm.errors import DataError, listing, plural
from addnorm.files import user_path
from addnorm.notices import notify

END = ""  # In a stream of lines, this ends a document.
_USUAL_NAMES = ("text", "content", "文本", "正文", "内容")


def paths_in(data: Data) -> list[str] | None:
    """The paths, if `data` is a path or a list of them."""
    items = data if isinstance(data, list | tuple) else [data]
    return [os.fspath(item) for item in items] if all(isinstance(item, str | os.PathLike) for item in items) else None


def is_table(path: Path, settings: Settings) -> bool:
    if inner_suffix(path) == ".txt":
        return settings.documents is None and has_columns(path, settings.encoding)
    return inner_suffix(path) in TABLE_SUFFIXES


def text_column(table: Table, wanted: str | None) -> str:
    """The column asked for, or else the only one that holds text."""
    if wanted is not None:
        return table.find(wanted, "to take the text from")
    if len(table.columns) == 1:
        return table.columns[0]
    texts = [name for name in table.columns if infer_column(table, name).type == "text"]
    usual = [name for name in table.columns if plain_name(name) in _USUAL_NAMES]
    if len(chosen := texts or usual) != 1:
        found = f"several text columns: {listing(texts)}" if texts else f"no text in {listing(table.columns, 20)}"
        raise DataError(f"{table.source} has {found}. Name the one to read with --column.")
    notify(f"{table.source}: the text is taken from column {chosen[0]!r}. --column names another.")
    return chosen[0]


def read_text_table(data: Data, settings: Settings) -> Table:
    """`read_table`, which here also takes a gzipped file."""
    expect = [settings.column] if settings.column else []
    if not (isinstance(data, Path) and is_gzip(data)):
        return read_table(data, settings, expect)
    with tempfile.TemporaryDirectory() as scratch:
        plain = Path(scratch, data.stem)
        with opening(data), gzip.open(data) as source, plain.open("wb") as copy:
            shutil.copyfileobj(source, copy)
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
            return cls("the input", [data], settings)
        if not paths or any("\n" in path or "。" in path or len(path.encode()) > 1000 for path in paths):
            raise DataError('A corpus is a path, a list of paths, or a table. Give texts as {"text": texts}.')
        try:
            files = [file for path in paths for file in find_files(user_path(path))]
        except OSError as error:
            raise DataError(f"{listing(paths, 3)} cannot be read ({error.strerror}). Check the path.") from None
        once = list({file.resolve(): file for file in files}.values())
        if len(once) < len(files):
            notify(f"{plural(len(files) - len(once), 'file')} came up more than once; each is read once.")
        return cls(paths[0] if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more", once, settings)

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
        if self.settings.column is not None:
            notify("--column has no effect on plain text files, which are read whole.")
        for part in read_lines(path, self.settings.encoding):
            line = part.strip()
            if line or (layout == "blank_line" and not began):
                yield line
            began = not part.endswith("\n")
            if layout == "line" and not began:
                yield END
        yield END

    def _cell_lines(self, data: Data) -> Iterator[str]:
        """A row is a document."""
        table = read_text_table(data, self.settings)
        name = text_column(table, self.settings.column)
        cells = table.strings(name)
        if cells.null_count():
            notify(f"{table.source}, column {name!r}: left out {plural(cells.null_count(), 'empty cell')}.")
        for cell in cells.drop_nulls():
            for line in filter(None, map(str.strip, cell.replace("\r", "\n").split("\n"))):
                yield from (line[start : start + LONGEST_LINE] for start in range(0, len(line), LONGEST_LINE))
            if self.settings.documents != "file":
                yield END
        yield END

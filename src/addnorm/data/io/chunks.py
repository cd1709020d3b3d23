"""Read a file of any size in chunks, which together are the table that reading it whole would give."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from addnorm.core.config import Settings
from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.core.notices import collect
from addnorm.data.io.compression import inner_suffix, is_compressed
from addnorm.data.io.decoding import open_text, start_of
from addnorm.data.io.dialect import delimited_chunks
from addnorm.data.io.formats import suggested
from addnorm.data.io.joining import concatenated
from addnorm.data.io.kinds import SUFFIXES, Kind
from addnorm.data.io.lines import kind_of, line_chunks
from addnorm.data.io.parquet import parquet_chunks
from addnorm.data.io.read import Data, finished_table, is_json_lines
from addnorm.data.io.records import json_lines_chunks
from addnorm.data.io.table import Chunks, Table

HEAD_ROWS = 2000  # No rule that looks at a file's first rows looks at more.


def with_head(chunks: Iterator[Table]) -> tuple[Table | None, Iterator[Table]]:
    """Return a file's first rows, or None if it has no rows, and all its chunks."""
    first: list[Table] = []
    while sum(map(len, first)) < HEAD_ROWS and (chunk := next(chunks, None)) is not None:
        first.append(chunk)
    head = concatenated([replace(chunk, written=dict) for chunk in first]).head(HEAD_ROWS) if first else None
    return head, chain(first, chunks)


@dataclass(frozen=True)
class Reader:
    """How a model reads one file."""

    read: Callable[[Data], Table]  # Reads it whole.
    settings: Settings
    expect: Sequence[str] = ()  # The columns that help to find a header.
    needed: Sequence[str] = ()  # The columns that all of several files must have, if one has them.
    lines_column: Callable[[Data], str | None] = lambda _: None  # The column's name, if a file has one input a line.
    may_stream: Callable[[Path], bool] = lambda _: True
    find_tags: bool = False

    def as_one_chunk(self, path: Path) -> Chunks:
        return lambda: iter([self.read(path)])

    def streamed(self, path: Path) -> Chunks | None:
        """Return a file's chunks, or None if its format must be read whole, as an annotation tool's export must."""
        if column := self.lines_column(path):
            return line_chunks(path, column, self.settings)
        if not (self.may_stream(path) and (chunks := self._of_kind(path))):
            return None

        def restored(chunk: Table) -> Table:
            chunk = replace(chunk, error_places={} if self.settings.check_cells else None)
            return suggested.adapt(chunk, self.settings, self.expect) if self.settings.detect_layout else chunk

        with collect(muted=True):
            if (head := with_head(chunks())[0]) is None:
                raise DataError(message("table-no-rows", source=path))
            finished = finished_table(head, self.settings, self.expect, self.find_tags)
        is_plain = "format" not in finished.read_as and finished.frame.equals(restored(head).frame)
        return (lambda: map(restored, chunks())) if is_plain else None

    def _of_kind(self, path: Path) -> Chunks | None:
        match kind_of(path, self.settings, self.expect):
            case Kind.PARQUET if not is_compressed(path):
                return parquet_chunks(path)
            case Kind.JSON_LINES:
                text = open_text(path, self.settings.encoding)
                return json_lines_chunks(text, path) if is_json_lines(start_of(text()), path) else None
            case Kind.DELIMITED | Kind.HEADERLESS | Kind.LINES if inner_suffix(path) in SUFFIXES:
                return delimited_chunks(open_text(path, self.settings.encoding), path, self.settings, self.expect)
        return None

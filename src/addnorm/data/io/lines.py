"""Read files with one text per line, where line numbers matter: two aligned files, or texts to translate."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError, DataError
from addnorm.core.files import user_path
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.compression import inner_suffix
from addnorm.data.io.decoding import Text, open_text, read_plain_text, recut
from addnorm.data.io.kinds import TABLE_SUFFIXES, Kind, file_kind
from addnorm.data.io.limits import chunked
from addnorm.data.io.read import Data
from addnorm.data.io.table import Chunks, Table
from addnorm.data.io.text_files import find_files

SOURCE, TARGET = "source", "target"  # Column names for files that have no header.
_HEAD_LINES = 1000


def _split(text: Text) -> Iterator[str]:
    """Yield the lines as `wc -l` counts them: a split at a stray CR or U+2028 would misalign all later pairs."""
    end = "\n" if any("\n" in block for block in text()) else "\r"
    for block in recut(text(), lambda rest: rest.rfind(end) + 1):
        *lines, last = re.split("\r*\n" if end == "\n" else end, block)
        yield from [*lines, last] if last else lines


def _open_lines(text: Text, path: Path) -> Callable[[], Iterator[str]]:
    if not (head := list(islice(_split(text), _HEAD_LINES))):
        raise DataError(message("lines-empty", path=path))
    _note_signs_of_a_table(path, head)
    return partial(_split, text)


def _lines(path: Path, encoding: str | None) -> list[str]:
    if path.is_dir():
        raise DataError(message("lines-are-folder", path=path))
    text = read_plain_text(find_files(path)[0], encoding)
    return list(_open_lines(lambda: [text], path)())


def _note_signs_of_a_table(path: Path, head: list[str]) -> None:
    head = [line for line in head if line.strip()]
    quotable = [line for line in head if "," in line or '"' in line]
    if 2 * sum("\t" in line for line in head) > len(head):
        notify(message("lines-have-tabs", path=path))
    elif len(quotable) >= 3 and all(line[0] == line[-1] == '"' for line in quotable):
        notify(message("lines-have-quotes", path=path))


def kind_of(data: Data, settings: Settings, expect: Sequence[str | None] = ()) -> Kind | None:
    """Return the kind of the file that `data` names, or None if it names no one file."""
    if not isinstance(data, str | os.PathLike) or not os.path.isfile(path := user_path(data)):  # noqa: PTH113 (Path's raises on a very long name)
        return None
    return file_kind(path, settings, [name for name in expect if name])


def is_lines(data: Data, column: str | None, settings: Settings, others: Sequence[str] = ()) -> bool:
    """Return whether `data` is a file of one text per line, as opposed to a table with `column` or any of `others`."""
    kind = kind_of(data, settings, [column or "text", *others])
    return kind is not None and kind.is_text


def _table(source: str, columns: dict[str, list[str]], first: int = 1) -> Table:
    frame = pl.DataFrame(columns)
    return Table(source, frame, np.arange(first, first + frame.height), "line")


def read_line_table(path: Path, column: str, settings: Settings) -> Table:
    """Read a file as a one-column table with a row for every line, including empty lines."""
    return _table(str(path), {column: _lines(path, settings.encoding)})


def line_chunks(path: Path, column: str, settings: Settings) -> Chunks:
    """Like `read_line_table`, for a file of any size."""
    lines = _open_lines(open_text(path, settings.encoding, may_hold_nul=False), path)

    def chunks() -> Iterator[Table]:
        first = 1
        for some in map(list, chunked(lines(), len)):
            yield _table(str(path), {column: some}, first)
            first += len(some)

    return chunks


def _count_without_trailing_blanks(lines: list[str]) -> int:
    return next((count for count in range(len(lines), 0, -1) if lines[count - 1].strip()), 0)


def read_aligned(source: Data, target: str, settings: Settings, names: tuple[str, str] = (SOURCE, TARGET)) -> Table:
    """Read two files as a two-column table, pairing line n of `source` with line n of `target`."""
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(message("lines-in-memory"))
    paths = [user_path(source), user_path(target)]
    for path in paths:
        if inner_suffix(path) in TABLE_SUFFIXES:
            raise DataError(message("lines-are-table", path=path))
    sides = [_lines(path, settings.encoding) for path in paths]
    counts = [_count_without_trailing_blanks(lines) for lines in sides]
    if counts[0] != counts[1] and len(sides[0]) != len(sides[1]):
        raise DataError(message("lines-unequal", first=paths[0], count=counts[0], second=paths[1], other=counts[1]))
    if 0 < min(counts) < max(counts):
        early = paths[counts.index(min(counts))]
        notify(message("lines-end-early", path=early, last=min(counts), total=max(counts)))
    columns = {name: lines[: max(*counts, 1)] for name, lines in zip(names, sides, strict=True)}
    return _table(message("source-two-files", first=paths[0], second=paths[1]), columns)

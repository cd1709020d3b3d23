"""Files with one text per line, where the line's place matters: two aligned files, or texts to translate."""

import os
import re
from pathlib import Path

import numpy as np
import polars as pl

from addnorm.config import Settings
from addnorm.data.delimited import decode
from addnorm.data.read import TABLE_SUFFIXES, Data
from addnorm.data.table import Table
from addnorm.data.text_files import find_files, inner_suffix, open_plain, opening
from addnorm.errors import ConfigError, DataError, plural
from addnorm.files import user_path

SOURCE, TARGET = "source", "target"  # What the two sides are called when there is no header.
_LARGEST_FILE = 500_000_000  # Bytes.


def _lines(path: Path, encoding: str | None) -> list[str]:
    """As `wc -l` counts them: a stray carriage return or U+2028 inside a line would shift all later pairs."""
    if path.is_dir():
        raise DataError(f"{path} is a folder. Give a file with one text per line.")
    with opening(path), open_plain(find_files(path)[0], "rb") as file:
        data = file.read(_LARGEST_FILE + 1)
    if len(data) > _LARGEST_FILE:
        raise DataError(f"{path} is past the limit of {_LARGEST_FILE / 1e6:.0f} MB. Give a part of it.")
    text, encoding = decode(data, path, encoding)
    if "\0" in text:
        raise DataError(f"{path} has NUL characters when read as {encoding}. If it is text, give its --encoding.")
    if not text:
        raise DataError(f"{path} is empty. Give a file with one text per line.")
    lines = re.split("\r*\n" if "\n" in text else "\r", text)
    return lines if lines[-1] else lines[:-1]


def _table(source: str, columns: dict[str, list[str]]) -> Table:
    frame = pl.DataFrame(columns)
    return Table(source, frame, np.arange(1, frame.height + 1), "line")


def read_line_table(path: Path, column: str, settings: Settings) -> Table:
    """A row for every line, the empty ones too."""
    return _table(str(path), {column: _lines(path, settings.encoding)})


def _without_trailing_blanks(lines: list[str]) -> int:
    return next((count for count in range(len(lines), 0, -1) if lines[count - 1].strip()), 0)


def read_aligned(source: Data, target: str, settings: Settings, names: tuple[str, str] = (SOURCE, TARGET)) -> Table:
    """Line n of one file pairs with line n of the other."""
    if not isinstance(source, str | os.PathLike):
        raise ConfigError("A target file goes with a source file. For data in memory, give both sides as columns.")
    paths = [user_path(source), user_path(target)]
    for path in paths:
        if inner_suffix(path) in TABLE_SUFFIXES and inner_suffix(path) != ".txt":
            raise DataError(
                f"{path} is a table, but a target file and its source hold one text per line, with no header. "
                "Save both as .txt, or put both sides in one table and name a column with --target."
            )
    sides = [_lines(path, settings.encoding) for path in paths]
    counts = [_without_trailing_blanks(lines) for lines in sides]
    if max(counts) > min(map(len, sides)):
        raise DataError(
            f"{paths[0]} has {plural(counts[0], 'line')} but {paths[1]} has {counts[1]:,}. Line n of one must be the "
            "partner of line n of the other: find where they part, and mend that."
        )
    columns = {name: lines[: max(*counts, 1)] for name, lines in zip(names, sides, strict=True)}
    return _table(f"{paths[0]} with {paths[1]}", columns)

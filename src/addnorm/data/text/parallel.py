"""Parallel text: reading source texts and their translations from a table or from two aligned files."""

from collections.abc import Sequence

import numpy as np

from addnorm.core.config import Settings
from addnorm.core.errors import DataError, listing
from addnorm.core.files import user_path
from addnorm.core.messages import lookup, message
from addnorm.core.notices import notify
from addnorm.data.io.lines import is_lines, read_aligned, read_line_table
from addnorm.data.io.read import Data, are_files, read_each, read_table
from addnorm.data.io.table import Table, match_name
from addnorm.data.io.workbook import sheets_for
from addnorm.data.tabular.target import agreed_rows


def _require(table: Table, columns: Sequence[str]) -> None:
    for name, flag in zip(columns, ("--source", "--target"), strict=False):
        if match_name(name, table.columns) is None:
            raise DataError(
                message(
                    "pairs-column-missing",
                    source=table.source,
                    column=name,
                    columns=listing(table.columns, 20),
                    flag=flag,
                )
            )


def read_pairs(data: Data, target_file: str | None, sides: tuple[str, str], settings: Settings, flag: str) -> Table:
    """Read pairs whose column names, `sides`, are known. `flag` is the option for `target_file`, shown in errors."""
    if target_file is not None:
        return drop_empty_pairs(read_aligned(data, target_file, settings, sides), sides)
    if is_lines(data, sides[0], settings):
        raise DataError(message("pairs-one-side-only", source=data, columns=listing(sides), flag=flag))
    table = sheets_for(read_table(data, settings, sides, find_tags=False), scoring=True)
    _require(table, sides)
    return drop_empty_pairs(table, sides)


def read_sources(data: Data, source: str, settings: Settings) -> Table:
    """Read the texts to translate, from a file of lines or from a table that has the column `source`."""
    if are_files(data):
        return read_each(data, lambda path: read_sources(path, source, settings), [source])
    if is_lines(data, source, settings):
        return read_line_table(user_path(data), source, settings)
    table = read_table(data, settings, [source], find_tags=False)
    _require(table, [source])
    return table


def drop_empty_pairs(table: Table, sides: tuple[str, str]) -> Table:
    """Drop the pairs with an empty source or target, and report how many there were."""
    keep = (table.strings(sides[0]).is_not_null() & table.strings(sides[1]).is_not_null()).to_numpy()
    keep = keep & ~table.errors(sides[0]) & ~table.errors(sides[1])
    table, keep = table.take(rows := agreed_rows(table, keep, sides[1])), keep[rows]
    if not keep.any():
        raise DataError(lookup("pairs-no-whole", table.place_word, source=table.source, columns=listing(sides)))
    if not keep.all():
        first = table.place(int(keep.argmin()))
        notify(message("pairs-empty", source=table.source, count=(~keep).sum(), place=first))
    return table.take(np.flatnonzero(keep))

"""Fill in a column that names each group only in its first row, as merged cells do once they are saved as CSV."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from addnorm.core.config import Settings, listed
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.numbers import plain_numbers
from addnorm.data.io.table import Table, match_name

_SAMPLE_ROWS, _LONGEST_NAME = 2000, 60  # A name's length is in bytes.


def _group_columns(table: Table, targets: Collection[str]) -> list[str]:
    """Return the first column if it has such names, with the columns after it that name subgroups in the same way."""
    sample, found = table.head(_SAMPLE_ROWS), list[str]()
    starts = np.zeros(len(sample), bool)
    for name in table.columns[:-1]:
        cells = sample.strings(name)
        is_named = cells.is_not_null().to_numpy()
        if found:
            are_groups = is_named[starts].all() and cells.count() <= len(cells) / 2
        else:
            are_groups = is_named[0] and 1 < cells.count() == cells.drop_nulls().n_unique() <= len(cells) / 3
        is_block = is_named[: cells.count()].all()  # A column that someone has begun to fill in.
        are_names = plain_numbers(cells) is None and (cells.str.len_bytes() <= _LONGEST_NAME).all()
        if not (are_groups and are_names) or is_block or match_name(name, targets):
            break
        found, starts = [*found, name], is_named
    return found


def columns_to_fill(part: Table, settings: Settings, targets: Collection[str]) -> list[str]:
    """Return the columns of one file or sheet that `fill_down` lists, or else those that look as if they need it."""
    if part.typed or "format" in part.read_as or (settings.fill_down is None and not settings.detect_layout):
        return []
    if settings.fill_down is None:
        return _group_columns(part, targets)
    return [name for given in listed(settings.fill_down) if (name := match_name(given, part.columns))]


def filled_down(table: Table, settings: Settings, targets: Collection[str]) -> Table:
    """Copy each group's name into its other rows: in the columns `fill_down`, or else in those that look so."""
    filled: dict[str, pl.Series] = {}
    for rows, part in [] if table.typed and not table.parts else table.by_file():
        for name in columns_to_fill(part, settings, targets):
            if (cells := part.strings(name)).null_count():
                column = filled.setdefault(name, table.raw(name).clone())
                column.scatter(rows, cells.forward_fill().fill_null(""))
    for name, column in filled.items():
        notify(message("groups-filled", where=table.in_column(name)))
        table = table.with_column(name, column)
    return replace(table, filled_columns=(*table.filled_columns, *filled)) if filled else table

"""Add prediction columns to the user's rows."""

from typing import Any

import polars as pl

from addnorm.errors import listing
from addnorm.io.read import Data, is_pandas
from addnorm.io.table import Table, plain_name
from addnorm.messages import message
from addnorm.notices import notify


def with_added(data: Data, table: Table, added: list[pl.Series]) -> Any:
    """Return the user's rows with the `added` columns: a pandas frame if `data` is one, and otherwise Polars."""
    renamed = _rename_clashes(table.columns, [column.name for column in added])
    if is_pandas(data):
        cells = {column.name: column.to_list() if column.dtype.is_nested() else column.to_numpy() for column in added}
        return data.rename(columns=renamed).assign(**cells)
    return table.frame.rename(renamed).with_columns(added)


def _rename_clashes(columns: list[str], added: list[str]) -> dict[str, str]:
    """Return new names for the input columns that share a name with an added column."""
    taken, renamed = {plain_name(name) for name in columns + added}, {}
    for name in (name for name in columns if name in added):
        new = f"{name}_input"
        while plain_name(new) in taken:
            new += "_input"
        renamed[name] = new
    if renamed:
        notify(message("input-renamed", old=listing(renamed), new=listing(renamed.values())))
    return renamed

"""Joining the rows of several tables into one."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from addnorm.errors import DataError, listing
from addnorm.io.table import Table, match_name
from addnorm.messages import message
from addnorm.notices import notify


def join_tables(tables: Sequence[Table], optional: Collection[str]) -> Table:
    """Return the rows of all the tables, in the columns that they share. An `optional` column need only be in one."""
    if len(tables) == 1:
        return tables[0]
    names: list[str] = []
    for table in tables:
        names += [name for name in table.columns if match_name(name, names) is None]
    shared = [name for name in names if all(match_name(name, table.columns) for table in tables)]
    kept = [name for name in names if name in shared or match_name(name, optional)]
    if all(match_name(name, optional) for name in shared):
        headers = "; ".join(f"{table.source} has {listing(table.columns, 10)}" for table in tables)
        raise DataError(f"The files share no input column: {headers}. Give the columns the same names in every file.")
    metadata = {name for table in tables for name in table.metadata_columns}
    if left_out := [name for name in names if name not in kept and name not in metadata]:
        notify(message("columns-not-shared", columns=listing(left_out)))

    is_typed = all(table.typed for table in tables)

    def stacked(name: str) -> pl.Series:
        """Keep a column's type if every table has the same. Otherwise write it as text, as a CSV file would hold it."""
        types = {table.raw(name).dtype for table in tables if match_name(name, table.columns)}
        dtype = types.pop() if is_typed and len(types) == 1 else pl.String

        def cells(table: Table) -> pl.Series:
            if match_name(name, table.columns) is None:
                return pl.Series("cells", [None] * len(table), dtype)
            return table.raw(name) if table.raw(name).dtype == dtype else table.strings(name)

        column = pl.concat(map(cells, tables))
        return column if is_typed else column.fill_null("")

    first, words = tables[0], {table.place_word for table in tables}
    return Table(
        " + ".join(str(table.source) for table in tables),
        pl.DataFrame({name: stacked(name) for name in kept}),
        np.concatenate([table.places for table in tables]),
        first.place_word if len(words) == 1 else "row",
        typed=is_typed,
        read_as=first.read_as,
        metadata_columns=tuple(name for name in kept if name in metadata),
        default_target=first.default_target,
        files=np.repeat(np.array([str(table.source) for table in tables], object), list(map(len, tables))),
    )

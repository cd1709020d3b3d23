"""Joining the rows of several files, or of a workbook's sheets, into one table."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from addnorm.core.messages import Message, message
from addnorm.data.io.conventions import find_conventions, reconciled
from addnorm.data.io.table import Table, match_name


def all_columns(tables: Sequence[Table]) -> list[str]:
    """Return the name of each column that any of the tables has, in its first spelling."""
    names: list[str] = []
    for table in tables:
        known = set(names)
        names += [name for name in table.columns if name not in known and not (names and match_name(name, names))]
    return names


def _joined_name(names: Sequence[str]) -> str:
    """Join the names with a plus. Halving them keeps the message shallow, however many sheets there are."""
    if not any(isinstance(name, Message) for name in names):
        return " + ".join(names)
    if not (half := len(names) // 2):
        return names[0]
    return message("table-joined-names", first=_joined_name(names[:half]), second=_joined_name(names[half:]))


def stack_tables(tables: Sequence[Table], left_out: Collection[str] = ()) -> Table:
    """Return the rows of all the tables, as they were written. A column is empty where a table lacks it."""
    tables = [table.as_written() for table in tables]
    kept, is_typed = [name for name in all_columns(tables) if name not in left_out], all(one.typed for one in tables)

    def stacked(name: str) -> pl.Series:
        """Keep a column's type if every table has the same. Otherwise write it as text, as a CSV file would hold it."""
        types = {table.raw(name).dtype for table in tables if table.has(name)}
        dtype = types.pop() if is_typed and len(types) == 1 else pl.String

        def cells(table: Table) -> pl.Series:
            if not table.has(name):
                return pl.Series("cells", [None] * len(table), dtype)
            return table.raw(name) if table.raw(name).dtype == dtype else table.strings(name)

        column = pl.concat(map(cells, tables))
        return column if is_typed else column.fill_null("")

    def files(table: Table) -> np.ndarray:
        return np.array([table.source], object).repeat(len(table)) if table.files is None else table.files

    first, words = tables[0], {table.place_word for table in tables}
    metadata = {name for table in tables for name in table.metadata_columns}
    parts = [part for table in tables for _, part in table.by_file()]
    return Table(
        _joined_name([table.source for table in tables]),
        pl.DataFrame({name: stacked(name) for name in kept}),
        np.concatenate([table.places for table in tables]),
        first.place_word if len(words) == 1 else "row",
        typed=is_typed,
        read_as=first.read_as,
        metadata_columns=tuple(name for name in kept if name in metadata),
        default_target=first.default_target,
        files=np.concatenate([files(table) for table in tables]),
        parts={part.source: part.cleared() for part in parts},
    )


def join_tables(tables: Sequence[Table], left_out: Collection[str] = ()) -> Table:
    """Return the rows of all the tables, each value in one spelling.

    Files that cannot be reconciled in a column are refused only once it is used: see `Table.require_reconciled`.
    """
    if len(tables) == 1:
        return tables[0]
    table, parts = stack_tables(tables, left_out), [part for one in tables for _, part in one.as_written().by_file()]
    files = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    return reconciled(table, find_conventions(table, parts), files)


def concatenated(chunks: Sequence[Table]) -> Table:
    """Return chunks of one table as a table. It keeps alive no written cells but those of its own rows."""
    written: dict[str, dict[str, dict[int, Any]]] = {}
    parts = [part for chunk in chunks for _, part in chunk.by_file()]
    rows_of: dict[str, list[int]] = {}
    for part in parts:
        columns, rows = written.setdefault(part.source, {}), (part.places - 1).tolist()
        rows_of.setdefault(part.source, []).extend(rows)
        for name, cells in part.written().items():
            columns.setdefault(name, {}).update((row, cells[row]) for row in rows)
    for source, columns in written.items():  # No JSON record of a chunk need have a key that a later one has.
        written[source] = {name: dict.fromkeys(rows_of[source]) | cells for name, cells in columns.items()}
    emptied = {part.source: replace(part.cleared(), written=written[part.source].copy) for part in parts}
    table = replace(
        first := chunks[0],
        frame=pl.concat([chunk.frame for chunk in chunks], rechunk=True),
        places=np.concatenate([chunk.places for chunk in chunks]),
    )
    if first.files is None:
        return replace(table, written=written.get(first.source, {}).copy)
    table = replace(table, files=np.concatenate([np.asarray(chunk.files) for chunk in chunks]), parts=emptied)
    if first.original is None:
        return table
    frame = pl.concat([chunk.as_written().only(first.original.columns).frame for chunk in chunks], rechunk=True)
    return replace(table, original=replace(table, frame=frame, original=None))

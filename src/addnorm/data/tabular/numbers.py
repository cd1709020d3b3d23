"""Read a column as numbers, and check their scale against that of training."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.core.errors import CellError
from addnorm.core.messages import Message, message
from addnorm.core.notices import notify
from addnorm.data.io.categories import category_indices
from addnorm.data.io.numbers import (
    SCALES,
    number_parts,
    number_values,
    plain_numbers,
    point_evidence,
    standard_unit,
    table_evidence,
    tidy,
    usual_part,
)
from addnorm.data.io.table import Table


@dataclass(frozen=True)
class Numbers:
    values: NDArray[np.float64]  # NaN where there is no number.
    unreadable: NDArray[np.bool_]  # Cells that are neither a number, nor empty, nor a missing-value marker.
    decimal: str = "."
    unit: str = ""
    ambiguous_row: int | None = None  # The first cell like 1,234, if the column does not settle its decimal mark.
    multipliers: pl.Series | None = None  # Each cell's %, 万 or the like: "" for none, and null for 0 or no number.
    currency: str = ""  # That of most cells.

    @property
    def multiplier(self) -> str | None:
        """The commonest multiplier if nearly all cells have one, "" if no cell has one, and otherwise None."""
        marks = pl.Series([""]) if self.multipliers is None else self.multipliers.drop_nulls()
        used = marks.filter(marks != "")
        return "" if used.is_empty() else str(used.mode().sort()[0]) if len(used) >= 0.9 * len(marks) else None


def parse_numbers(table: Table, name: str, decimal: str | None = None, unit: str | None = None) -> Numbers:
    """Read a column as numbers.

    The decimal mark is inferred from the column, or else from the whole table, or else is `decimal` or a point.
    A cell may carry `unit`, which by default is the column's commonest; a cell with any other unit is unreadable.
    """
    if (values := plain_numbers(table.raw(name))) is None:
        values = plain_numbers(table.strings(name))
    if values is not None and table.decided((name, "decimal"), ".") == ".":
        return Numbers(values, np.zeros(len(values), dtype=bool))

    cells, weights = tidy(table.strings(name)), table.weights
    parts = number_parts(cells)
    joined = table.joined_column(name).decimal
    own = {".": 1, ",": -1}[joined] if joined else point_evidence(parts["digits"], weights)
    evidence = own or (table_evidence(table) if parts["digits"].str.contains("[.,]").any() else 0)
    mark = table.decided((name, "decimal"), ("." if evidence > 0 else ",") if evidence else decimal or ".")
    ambiguous = parts["digits"].str.contains("," if mark == "." else "[.,]").arg_true()
    ambiguous_row = int(ambiguous[0]) if len(ambiguous) and not own and mark != decimal else None
    unit = usual_part(parts, "unit", weights) if unit is None else unit
    units = parts["unit"].fill_null(unit)
    synonyms = [one for one in units.unique() if standard_unit(one) == standard_unit(unit)]
    values = np.where(units.is_in(synonyms if table.checks_cells else [unit]), number_values(parts, mark), np.nan)
    multipliers = parts["scale"].fill_null("").set(pl.Series(~(np.abs(values) > 0)), None)
    unreadable = np.isnan(values) & cells.is_not_null().to_numpy()
    return Numbers(values, unreadable, mark, unit, ambiguous_row, multipliers, usual_part(parts, "money", weights))


def with_flags_as_numbers(table: Table, name: str) -> Table:
    """Return the table with 0 and 1 for cells such as FALSE and TRUE, in a column that had 0 and 1 in training."""
    if plain_numbers(table.raw(name)) is not None:
        return table
    cells = table.strings(name)
    flags = category_indices(cells, ["0", "1"], table.in_column(name), among=table.decided((name, "cells"), cells))
    return table.with_column(table.find(name, "that the model needs"), cells.zip_with(flags < 0, flags.cast(pl.String)))


def note_ambiguity(table: Table, name: str, numbers: Numbers) -> None:
    if (row := numbers.ambiguous_row) is not None:
        cell = table.strings(name)[row]
        notify(message("number-ambiguous", where=table.in_column(name), cell=cell, value=numbers.values[row]))


def how_read(table: Table, name: str, numbers: Numbers, row: int) -> Message:
    """Say what a cell holds, where it is, and what number it was read as."""
    return message("cell-read-as", cell=table.strings(name)[row], place=table.place(row), value=numbers.values[row])


def refuse_other_currency(table: Table, name: str, numbers: Numbers, usual: str) -> None:
    if usual and numbers.currency not in ("", usual):
        raise CellError(message("currency-new", where=table.in_column(name), ours=usual, theirs=numbers.currency))


def refuse_other_scale(
    table: Table, name: str, numbers: Numbers, usual: str | None, centre: float, limits: list[float] | None = None
) -> None:
    """Refuse cells that have lost the `usual` multiplier of training, such as 万, or gained one, and so changed scale.

    `centre` and `limits` describe the training values. A cell that fits them as it is written, such as 68000 among
    6.8万, is right.
    """
    if usual is None or (numbers.multipliers is None and not usual):
        return
    sizes, marks = np.abs(numbers.values), numbers.multipliers
    if marks is None:
        marks = pl.Series([""] * len(sizes)).set(pl.Series(~(sizes > 0)), None)
    rows = (marks == "" if usual else marks != "").arg_true().to_numpy()
    if not len(rows):
        return
    factors = SCALES[usual] / marks.gather(rows).replace_strict(SCALES).to_numpy()
    typical = abs(centre) or max(map(abs, limits or [0.0]))
    with np.errstate(divide="ignore"):
        is_off = np.abs(np.log(sizes[rows] * factors / typical)) < np.abs(np.log(sizes[rows] / typical))
    if not is_off.any():
        return
    where, is_far = table.in_column(name), is_off
    if 2 * table.count(rows[is_off]) <= table.count(marks.is_not_null().to_numpy()):
        # Among other cells, only one that is far outside the training range is off.
        low, high = limits or (0, np.inf)
        halfway = sizes[rows] * factors**0.5
        is_far = is_off & np.where(factors > 1, halfway < low, halfway > max(high, -low))
    cell = how_read(table, name, numbers, int(rows[is_far if is_far.any() else is_off][0]))
    if is_far.any():
        id = "multiplier-missing" if usual else "multiplier-new"
        raise CellError(message(id, where=where, count=table.count(rows[is_far]), mark=usual, example=cell))
    notify(message("multiplier-as-written", where=where, example=cell))

"""Choose the validation set of a labelled table from the settings: at random, by group or by time."""

import numpy as np
import polars as pl

from addnorm.config import Settings
from addnorm.errors import DataError, listing, plural
from addnorm.io.table import Rows, Table
from addnorm.messages import Message, message
from addnorm.notices import notify
from addnorm.tabular.dates import parse_dates
from addnorm.tabular.numbers import note_ambiguity, parse_numbers
from addnorm.tabular.schema import MOSTLY, is_date
from addnorm.tabular.split import group_numbers, split_groups, split_latest, split_rows


def _validation_size(rows: int, most: int, share: float | None) -> int:
    """Return the validation set's size: `share` of the rows, or by default a tenth, capped at `most`.

    A small table gives up to a fifth, because a score on fewer rows would be mostly noise.
    """
    if share is not None:
        return min(max(1, round(share * rows)), rows - 2)
    return max(1, min(max(rows // 10, min(rows // 5, 200)), most))


def given_types(table: Table, settings: Settings) -> dict[str, str]:
    return {table.find(name, "to give a type"): kind for name, kind in (settings.types or {}).items()}


def group_column(table: Table, settings: Settings) -> str | None:
    return None if settings.split_by_group is None else table.find(settings.split_by_group, "to split by")


def _by_group(table: Table, name: str, strata: Rows, held_out: int, seed: int) -> tuple[Rows, Rows]:
    groups = group_numbers(table, name)
    if empty := int((groups == 0).sum()):
        notify(message("split-without-group", where=table.in_column(name), count=empty))
    train, valid = split_groups(groups, strata, held_out, seed)
    if not len(valid):
        raise DataError(
            f"{table.source}, column {name!r}: with {plural(len(np.unique(groups)), 'group')}, none can be held out "
            "without taking all rows, or a whole class, from training. Split by another column."
        )
    return train, valid


def _is_date_out_of_order(cells: pl.Series) -> bool:
    """Return whether the cells are dates that sort wrongly as numbers: 2024.9 and 2024.10, 11.2021, or 25012024."""
    year, month = r"(19|20)\d\d", r"(0?[1-9]|1[0-2])"
    if cells.str.contains(rf"^{year}\.?{month}$").all():
        return cells.str.len_chars().n_unique() > 1
    return bool(cells.str.contains(rf"^([0-3]?\d)?({month}|[12]\d|3[01])\.?{year}$").sum() >= MOSTLY * len(cells))


def _by_time(table: Table, name: str, strata: Rows, held_out: int, settings: Settings) -> tuple[Rows, Rows]:
    where, types = table.in_column(name), given_types(table, settings)
    if types.get(name) == "date" or is_date(table, name):
        dates = parse_dates(table, name, settings.day_first)
        times, unreadable = dates.days, dates.unreadable
        if dates.doubt:
            notify(message("about-place", where=where, text=dates.doubt))
    else:
        if types.get(name) != "number" and _is_date_out_of_order(cells := table.strings(name).drop_nulls()):
            raise DataError(
                f"{where}: {listing(cells.unique(maintain_order=True), 3)} look like dates, but as numbers are not in "
                f"order of time. Write them as 2024-01 or 2024-01-25; if they are numbers, add --type '{name}=number'."
            )
        numbers = parse_numbers(table, name)
        times, unreadable = numbers.values, numbers.unreadable
        note_ambiguity(table, name, numbers)
    if unreadable.any():
        row = int(unreadable.argmax())
        raise DataError(
            f"{table.where(row)}, column {name!r}: {listing([table.strings(name)[row]])} cannot be put in order of "
            "time. Mend or empty it, or give --split-by-time a column of dates or numbers."
        )
    train, valid = split_latest(times, held_out, settings.seed)
    if not len(valid):
        raise DataError(f"{where}: no row is later than another. Give --split-by-time a column that varies.")
    if empty := int(np.isnan(times).sum()):
        notify(message("split-without-time", where=where, count=empty))
    if len(np.unique(strata[train])) == 1 < len(np.unique(strata)):
        raise DataError(f"{where}: the earlier rows are all of one class. Add earlier rows, or split another way.")
    if new := int((~np.isin(strata[valid], strata[train])).sum()):
        notify(message("split-new-class", where=where, count=new))
    return train, valid


def hold_out(
    table: Table, strata: Rows, most: int, group: str | None, settings: Settings
) -> tuple[Rows, Rows, Message]:
    """Return the training rows, the validation rows (about `most` at most), and how those were chosen.

    Rows with the same value in the column `group` stay in one set, unless the settings ask for another split.
    """
    held_out = _validation_size(len(table), most, settings.valid_share)
    if name := group_column(table, settings) or (settings.split_by_time is None and group):
        rows, how = _by_group(table, name, strata, held_out, settings.seed), message("split-by-group", column=name)
    elif settings.split_by_time is not None:
        name = table.find(settings.split_by_time, "to split by")
        rows, how = _by_time(table, name, strata, held_out, settings), message("split-by-time", column=name)
    else:
        rows, how = split_rows(strata, held_out, settings.seed), message("split-random")
    if len(rows[1]) > max(2 * held_out, len(table) / 2):
        notify(message("split-too-large", how=how, count=len(rows[1]), total=len(table)))
    return *rows, how

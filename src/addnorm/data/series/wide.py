"""A table with one column for each period, such as a month, turned into one with a row for each."""

import re
from dataclasses import replace
from itertools import compress

import numpy as np
import polars as pl

from addnorm.core.errors import DataError, listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.dates import date_readings, date_shaped
from addnorm.data.io.numbers import tidy
from addnorm.data.io.table import Table, plain_name
from addnorm.data.series.dates import YEAR_NAME, part_numbers
from addnorm.data.tabular.schema import readable_numbers
from addnorm.data.tabular.totals import SUMMARY_WORD

_FEWEST_PERIODS = 3
_IN_CHINESE = {"date": "日期", "month": "月份", "quarter": "季度", "period": "期数"}
_WHOLE_DATE = r"^(19|20)\d\d(年度?|\.?(0[1-9]|1[0-2])|-?w\d\d?|年第?\d\d?周)?$"
_MONTH, _QUARTER = r"月份?$|^[a-z]{3,9}\.?$", r"^q[1-4]$|季度?$"


def period_columns(table: Table, target: str | None) -> tuple[dict[str, str], str]:
    """Return the period that each such column is named by, and what those are: a `date`, a `month` or a `quarter`."""
    names = pl.Series(table.columns)
    cells = tidy(names.str.strip_suffix(target or "")).fill_null("")  # As in 2024年1月销量.
    readings, is_part = date_readings(cells), ~np.isnan(part_numbers(cells))
    is_date = date_shaped(cells) & pl.Series(~np.isnan(np.fmin(readings.month_first, readings.day_first)))
    masks = {
        "date": is_date | cells.str.contains(_WHOLE_DATE),
        "month": cells.str.contains(_MONTH) & pl.Series(is_part),
        "quarter": cells.str.contains(_QUARTER) & pl.Series(is_part),
    }
    kind = max(masks, key=lambda one: masks[one].sum())
    periods = dict(zip(names.filter(masks[kind]), cells.filter(masks[kind]), strict=True))
    return periods if len(periods) >= _FEWEST_PERIODS else {}, kind


def as_long(table: Table, target: str, kept: list[str]) -> Table:
    """Return a row for each cell of the period columns, with the period in a new column and the cell in `target`.

    A further column of amounts, such as a total or a growth rate, is computed from the periods and would give the
    future away. It is left out unless `kept` names it.
    """
    periods, kind = period_columns(table, target)
    others = [name for name in table.columns if name not in periods]
    is_computed = tidy(pl.Series(others, dtype=pl.String)).str.contains(SUMMARY_WORD).fill_null(False)
    computed = {*table.columns[table.columns.index(next(iter(periods))) :], *compress(others, is_computed)} - set(kept)
    sums = [name for name in others if name in computed and readable_numbers(table, name)]
    if sums:
        notify(message("forecast-sums-left-out", source=table.source, columns=listing(sums)))
    cells = pl.Series(list(periods.values()))
    if kind != "date" and not any(re.fullmatch(YEAR_NAME, plain_name(name)) for name in others):
        kind, cells = "period", pl.Series(1 + np.arange(len(periods)))  # With no year, they are only in order.
    elif kind != "date" and (np.diff(part_numbers(cells)) <= 0).any():
        raise DataError(message("forecast-periods-cross-years", source=table.source))
    kind = _IN_CHINESE[kind] if re.search("[一-鿿]", "".join(table.columns)) else kind
    if table.has(kind):
        raise DataError(message("forecast-period-name-taken", source=table.source, column=kind))
    rows = np.tile(np.arange(len(table)), len(periods))
    frame = {name: table.raw(name).gather(rows) for name in others if name not in sums}
    frame[kind] = cells.gather(np.arange(len(periods)).repeat(len(table)))
    frame[target] = pl.concat([table.strings(name) for name in periods])
    files = None if table.files is None else table.files[rows]
    return replace(
        table, frame=pl.DataFrame(frame), places=table.places[rows], files=files, original=None, written=dict
    )

"""A table's rows with their times and values, and dropping those that would make a step's sum wrong."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from addnorm.core.arrays import Array, Floats
from addnorm.core.errors import DataError, listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.table import Rows, Table
from addnorm.data.series.dates import DateColumns
from addnorm.data.series.frequency import HOUR, Frequency
from addnorm.data.tabular.duplicates import row_hashes

_STEPS_TO_COMPARE, _FEWEST_TO_COMPARE = 60, 6


class DatedRows(NamedTuple):
    table: Table
    times: Rows
    values: Floats  # NaN where a row has none.

    @classmethod
    def of(cls, table: Table, dates: DateColumns, values: Floats) -> Self:
        """Return the rows that have a time. Refuse a value without one, and a time that lies far from all others."""
        times = dates.read(table)
        if (is_undated := np.isnan(times) & ~np.isnan(values)).any():
            where = table.where(int(is_undated.argmax()))
            raise DataError(message("forecast-date-empty", where=where, columns=listing(dates.names)))
        rows = cls(table, np.nan_to_num(times).astype(np.int64), values).without(np.isnan(times))
        if len(distinct := rows.distinct_times) >= 10:
            for time, gap in ((distinct[0], distinct[1] - distinct[0]), (distinct[-1], distinct[-1] - distinct[-2])):
                if gap > 2 * (distinct[-2] - distinct[1]):
                    row = int((rows.times == time).argmax())
                    cell = listing([rows.table.strings(dates.names[0])[row]])
                    raise DataError(message("forecast-date-far", where=rows.table.where(row), cell=cell))
        return rows

    @property
    def has_value(self) -> Array:
        return ~np.isnan(self.values)

    @property
    def distinct_times(self) -> Rows:
        """The times that have a value, in order."""
        return np.unique(self.times[self.has_value])

    def without(self, mask: Array) -> Self:
        rows = np.flatnonzero(~mask)
        return type(self)(self.table.take(rows), self.times[rows], self.values[rows]) if mask.any() else self


def copies(rows: DatedRows, series: Rows, recorded: Frequency) -> Array:
    """Return a mask of the rows that repeat another, as where two exports overlap.

    Equal rows may also be equal sales. They are copies if no step would have several rows without them, or if a column
    such as an order's number tells nearly all other rows apart.
    """
    cells = pl.DataFrame({"series": series, "step": recorded.steps(rows.times), "has_value": rows.has_value})
    shared, is_copy = np.flatnonzero(cells.is_duplicated().to_numpy() & rows.has_value), np.zeros(len(series), bool)
    if len(shared):
        table = rows.table.take(shared)
        is_first = pl.Series(row_hashes(table, table.columns)).is_first_distinct().to_numpy()
        has_id = any(table.strings(name).n_unique() > max(20, 0.95 * is_first.sum()) for name in table.columns)
        is_copy[shared] = ~is_first & bool(has_id or cells[shared[is_first]].is_unique().all())
    if is_copy.any():
        place = rows.table.place(int(is_copy.argmax()))
        notify(message("forecast-copies", source=rows.table.source, count=is_copy.sum(), place=place))
    return is_copy


def cut_by_calendar(rows: DatedRows, series: Rows, frequency: Frequency, recorded: Frequency) -> Array:
    """Return a mask of the values in a series' first or last step, if its rows cover only a part, as of a month."""
    steps, is_part = (
        pl.Series(recorded.steps(rows.times)).set(pl.Series(~rows.has_value), None),
        np.zeros(len(series), bool),
    )
    known = pl.DataFrame({"series": series, "step": steps})
    for end, beyond in ((pl.min("step"), -1), (pl.max("step"), 1)):
        ends = known.select(end.over("series").fill_null(0)).to_series().to_numpy()
        inside, outside = (frequency.steps(recorded.times(ends + by)) for by in (0, beyond))
        is_part |= (inside == outside) & (frequency.steps(rows.times) == inside)
    return is_part & rows.has_value


def cut_short(rows: DatedRows, series: Rows, frequency: Frequency) -> Array:
    """Return a mask of the values in the last step of a list, if it ends earlier or has fewer rows than ever.

    The first happens when orders are exported at noon, and the second when one of a total's shops is yet to report.
    """
    steps, times = frequency.steps(rows.times), rows.times
    cells = pl.DataFrame({"step": steps, "left": frequency.times(steps + 1) - times, "series": series})
    by_step = cells.filter(rows.has_value).group_by("step").agg(pl.min("left"), each=pl.len() / pl.n_unique("series"))
    step, left, each = by_step.sort("step").tail(_STEPS_TO_COMPARE).to_numpy().T
    if len(step) < _FEWEST_TO_COMPARE:
        return np.zeros(len(steps), bool)
    is_early = frequency.unit == "second" and left[-1] > left[:-1].max() + HOUR
    is_thin = not np.ptp(each[-_FEWEST_TO_COMPARE:-1]) and each[-1] < each[-2]
    return (steps == step[-1]) & rows.has_value & bool(is_early or is_thin)

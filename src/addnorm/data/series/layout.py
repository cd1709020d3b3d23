"""`Layout`: how a table holds its series. It is found once, in training, and then reads any table of that kind."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from addnorm.core.arrays import Floats
from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError, DataError, listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.table import Rows, Table
from addnorm.data.series.dates import DateColumns
from addnorm.data.series.frequency import DAY, Frequency
from addnorm.data.series.keys import combined, find_keys, ranks, value_codes
from addnorm.data.series.panel import Panel
from addnorm.data.tabular.duplicates import row_hashes

MAX_CELLS = 100_000_000
_FEWEST_TIMES, _MOST_CELLS_PER_ROW, _FEW_CELLS = 3, 200, 1_000_000
_LEVEL_NAME = (
    r"(?i)price|rate\b|ratio|temp|humid|index|avg|average|mean|[单均]价|价格|率|[温湿浓]度|气温|指数|平均|库存|余额"
)
_LISTED = 1.05  # With more rows than this for each step, a table lists events such as sales.


class _Rows(NamedTuple):
    table: Table
    times: Rows
    values: Floats

    def take(self, rows: Rows) -> "_Rows":
        return _Rows(self.table.take(rows), self.times[rows], self.values[rows])


def _dated(table: Table, dates: DateColumns, values: Floats) -> _Rows:
    """Return the rows that have a time. Refuse a value without one, and a time that lies far from all the others."""
    times = dates.read(table)
    if (is_undated := np.isnan(times) & ~np.isnan(values)).any():
        where = table.where(int(is_undated.argmax()))
        raise DataError(message("forecast-date-empty", where=where, columns=listing(dates.names)))
    rows = _Rows(table, np.nan_to_num(times).astype(np.int64), values)
    rows = rows.take(np.flatnonzero(~np.isnan(times))) if np.isnan(times).any() else rows
    if len(distinct := np.unique(rows.times[~np.isnan(rows.values)])) >= 10:
        for time, gap in ((distinct[0], distinct[1] - distinct[0]), (distinct[-1], distinct[-1] - distinct[-2])):
            if gap > 2 * (distinct[-2] - distinct[1]):
                row = int((rows.times == time).argmax())
                cell = listing([rows.table.strings(dates.names[0])[row]])
                raise DataError(message("forecast-date-far", where=rows.table.where(row), cell=cell))
    return rows


@dataclass(frozen=True, kw_only=True)
class Layout:
    dates: DateColumns
    keys: list[str]  # The columns that name a series.
    frequency: Frequency
    recorded: Frequency  # That of the rows. It is finer than `frequency` if the user asked for that.
    is_sum: bool = True  # Whether several rows for one step are added up. If not, they are averaged.
    is_list: bool = False  # Whether steps usually have several rows.
    gaps_are_zeros: bool = False

    @classmethod
    def find(cls, table: Table, target: str, values: Floats, settings: Settings) -> Self:
        """`values` are the target's numbers, with NaN where a row has none."""
        keys = [] if settings.series == ("none",) else table.find_all(settings.series, "to name the series")
        others = [target, *keys, *table.find_all(settings.ignore, "to ignore")]
        dates = DateColumns.find(table, settings, others)
        if len({target, *keys, *dates.names}) <= len(keys) + len(dates.names):
            raise ConfigError(message("forecast-column-twice"))
        table, times, values = _dated(table, dates, values)
        if len(distinct := np.unique(times[~np.isnan(values)])) < _FEWEST_TIMES:
            raise DataError(message("forecast-few-dates", where=table.in_column(dates.names[0]), count=len(distinct)))
        frequency = recorded = Frequency.of(distinct, are_dates=dates.are_dates)
        if settings.frequency and (asked := Frequency.named(settings.frequency)).seconds != recorded.seconds:
            has_clock = (distinct % DAY).any()
            if not dates.are_dates or (asked.seconds < recorded.seconds and not has_clock):
                raise ConfigError(message("forecast-too-fine", name=settings.frequency, every=recorded.describe()))
            frequency = asked.with_closures(distinct)
            recorded = min(recorded, frequency, key=lambda one: one.seconds)
        if not settings.series:
            names = [name for name in table.columns if name not in (*others, *dates.names)]
            keys = find_keys(table, names, recorded.steps(times))
        is_sum = settings.aggregate == "sum" if settings.aggregate else not re.search(_LEVEL_NAME, target)
        layout = cls(dates=dates, keys=keys, frequency=frequency, recorded=recorded, is_sum=is_sum)
        return layout._with_gaps(_Rows(table, times, values).take(np.flatnonzero(~np.isnan(values))), settings)

    def _series(self, table: Table) -> Rows:
        """Number the series in the order in which they first appear."""
        codes = combined((value_codes(table, name) for name in self.keys), len(table))
        firsts = np.full(codes.max() + 1, len(table))
        np.minimum.at(firsts, codes, np.arange(len(table)))
        return ranks(firsts)[codes]

    def _with_gaps(self, rows: _Rows, settings: Settings) -> Self:
        """Decide what a step without a value means: that nothing happened, as in a list of sales, or nothing known."""
        cells = pl.DataFrame({"series": self._series(rows.table), "step": self.frequency.steps(rows.times)})
        step = pl.col("step")
        filled, span = cells.group_by("series").agg(step.n_unique(), span=step.max() - step.min() + 1).sum().row(0)[1:]
        amounts = cells.with_columns(value=rows.values).n_unique()  # Equal rows may be copies, and count once.
        is_list, empty = amounts > _LISTED * filled, 1 - filled / span
        has_no_zero = self.is_sum and (rows.values > 0).all()
        are_counts = has_no_zero and not (rows.values % 1).any() and (rows.values == 1).mean() > empty / 3 > 0.01
        are_zeros = (self.is_sum and is_list and self.frequency == self.recorded) or are_counts
        if not (settings.gaps or are_zeros) and has_no_zero and empty > 0.5:
            raise DataError(message("forecast-gaps-unclear", source=rows.table.source, share=empty))
        are_zeros = settings.gaps == "zero" if settings.gaps else are_zeros
        if empty:
            id = "forecast-gaps-zero" if are_zeros else "forecast-gaps-unknown"
            notify(message(id, source=rows.table.source, count=span - filled))
        return replace(self, is_list=is_list, gaps_are_zeros=bool(are_zeros))

    @property
    def names(self) -> list[str]:
        return [*self.keys, *self.dates.names]

    def _require_frequency(self, rows: _Rows) -> None:
        """Refuse rows that are spaced otherwise than in training, or that fall on a day that it never had."""
        where, distinct = rows.table.in_column(self.dates.names[0]), np.unique(rows.times[~np.isnan(rows.values)])
        if len(distinct) >= _FEWEST_TIMES and self.dates.are_dates:
            own = Frequency.of(distinct)
            is_finer = own.seconds < 0.6 * self.recorded.seconds and not self.is_list
            is_coarser = own.seconds > 1.6 * self.frequency.seconds and len(distinct) > 5 and not self.gaps_are_zeros
            if is_finer or is_coarser:
                ours = self.recorded.describe()
                raise DataError(message("forecast-other-frequency", where=where, theirs=own.describe(), ours=ours))
        if (is_closed := self.frequency.is_closed(rows.times) & ~np.isnan(rows.values)).any():
            raise DataError(message("forecast-closed-step", where=rows.table.where(int(is_closed.argmax()))))

    def _without_parts(self, rows: _Rows) -> _Rows:
        """Drop the values of a first or a last step that the rows cover only in part, such as half a month."""
        times = rows.times[~np.isnan(rows.values)]
        ends = self.recorded.steps(np.array([times.min(), times.max()]))
        inside, outside = (self.frequency.steps(self.recorded.times(ends + by)) for by in (0, np.array([-1, 1])))
        is_part = np.isin(self.frequency.steps(rows.times), inside[inside == outside]) & ~np.isnan(rows.values)
        if not is_part.any() or is_part.sum() == len(times):
            return rows
        notify(message("forecast-part-steps", source=rows.table.source, count=is_part.sum()))
        return rows.take(np.flatnonzero(~is_part))

    def _without_copies(self, rows: _Rows, series: Rows) -> tuple[_Rows, Rows]:
        """Drop the rows that repeat another, as where two exports overlap. Report any others that share a step."""
        cells = pl.DataFrame({"series": series, "step": self.frequency.steps(rows.times)})
        shared = np.flatnonzero(cells.filter(has := ~np.isnan(rows.values)).is_duplicated().to_numpy())
        if not len(shared := np.flatnonzero(has)[shared]):
            return rows, series
        table = rows.table.take(shared)
        is_first = pl.Series(row_hashes(table, table.columns)).is_first_distinct().to_numpy()
        are_all_copies = cells[shared[is_first]].is_unique().all()
        if are_all_copies and not self.is_list:
            notify(message("forecast-copies", source=table.source, count=(~is_first).sum(), place=table.place(0)))
            kept = np.delete(np.arange(len(series)), shared[~is_first])
            return rows.take(kept), series[kept]
        notify(
            message("forecast-summed" if self.is_sum else "forecast-averaged", source=table.source, count=len(shared))
        )
        return rows, series

    def read(self, table: Table, values: Floats, horizon: int) -> Panel:
        table.require(self.names)
        if np.isnan((rows := _dated(table, self.dates, values)).values).all():
            raise DataError(message("forecast-no-values", source=table.source))
        self._require_frequency(rows)
        if (is_closed := self.frequency.is_closed(rows.times)).any():
            rows = rows.take(np.flatnonzero(~is_closed))
        rows = self._without_parts(rows) if self.frequency != self.recorded and self.is_sum else rows
        rows, series = self._without_copies(rows, self._series(rows.table))
        steps, known = self.frequency.steps(rows.times), np.flatnonzero(~np.isnan(rows.values))
        latest = steps[known].max() + 1
        first, end = np.full(series.max() + 1, latest), np.full(series.max() + 1, steps.min())
        np.minimum.at(first, series[known], steps[known])
        np.maximum.at(end, series[known], steps[known] + 1)
        end = np.where((first == latest) | self.gaps_are_zeros, latest, end)
        most = min(MAX_CELLS, max(_FEW_CELLS, _MOST_CELLS_PER_ROW * len(series)) + horizon * len(first))
        if (cells := (end - first + horizon).sum()) > most:
            raise DataError(message("forecast-too-many-cells", source=table.source, count=cells, most=most))
        bounds = {"series_N": series, "steps_N": steps, "first_S": first, "end_S": end}
        panel = Panel(table=rows.table, horizon=horizon, values_T=np.empty(0), **bounds)
        values_T = panel.gathered(known, rows.values[known], is_sum=self.is_sum)
        return replace(panel, values_T=panel.with_gaps_filled(values_T) if self.gaps_are_zeros else values_T)

    def written(self, panel: Panel, series: Rows, steps: Rows) -> pl.DataFrame:
        """Return the columns that name these series and steps."""
        keys = [panel.table.raw(name).gather(panel.named_by_S[series]).alias(name) for name in self.keys]
        has_clock = self.frequency.seconds % DAY > 0 and self.frequency.unit == "second"
        return pl.DataFrame([*keys, *self.dates.written(self.frequency.times(steps), has_clock)])

    def labels(self, times: Rows) -> list[str]:
        """Return the times as short texts, for a plan or a chart."""
        if not self.dates.are_dates:
            return list(map(str, times))
        seconds = self.frequency.seconds
        unit = "m" if seconds < DAY else "D" if self.frequency.unit == "second" else "M" if seconds < 360 * DAY else "Y"
        return [str(time).replace("T", " ") for time in times.astype("M8[s]").astype(f"M8[{unit}]")]

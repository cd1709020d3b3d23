"""`Layout`: how a table holds its series. It is found once, in training, and then reads any table of that kind."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from addnorm.core.arrays import Floats
from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError, DataError
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.table import Rows, Table
from addnorm.data.series.dates import DateColumns
from addnorm.data.series.frequency import DAY, Frequency
from addnorm.data.series.keys import combined, find_keys, value_codes
from addnorm.data.series.numbering import first_rows, ranks
from addnorm.data.series.panel import Panel
from addnorm.data.series.rows import DatedRows, copies, cut_by_calendar, cut_short

MAX_CELLS = 100_000_000
_FEWEST_TIMES, _MOST_CELLS_PER_ROW, _FEW_CELLS = 3, 200, 1_000_000
_LEVEL_NAME = (  # A name that ends so, before any unit, is of something that does not add up.
    r"(?i)^(?!.*(total|[总合累]))(.*(平均|average|avg|mean).*|.*(price|rate|ratio|temp|temperature|humidity|index|close|aqi"
    r"|pm ?2\.?5|pm ?10|价|价格|率|[温湿浓]度|气温|指数|水位)\s*([(（].*)?)$"
)
_LISTED = 1.05  # With more rows than this for each step, a table lists events such as sales.
_MOST_CLOSED, _MERGED = 0.02, 0.3


def _with_names_filled(table: Table, keys: list[str]) -> Table:
    """Copy a series' name down if most rows lack it, as merged cells leave it. Refuse a name that is just missing."""
    for name in keys:
        is_empty = (cells := table.strings(name)).is_null()
        if is_empty.sum() > _MERGED * len(table) and not is_empty[0] and len(keys) == 1:
            notify(message("groups-filled", where=table.in_column(name)))
            table = table.with_column(table.find(name, "to name the series"), cells.forward_fill())
        elif 0 < is_empty.sum() < _FEWEST_TIMES <= len(table) / 10:
            raise DataError(message("forecast-series-empty", where=table.where(is_empty.arg_true()[0]), column=name))
    return table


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
        rows = DatedRows.of(table, dates, values)
        if len(distinct := rows.distinct_times) < _FEWEST_TIMES:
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
            keys = find_keys(rows.table, names, recorded.steps(rows.times))
        is_sum = settings.aggregate == "sum" if settings.aggregate else not re.search(_LEVEL_NAME, target)
        layout = cls(dates=dates, keys=keys, frequency=frequency, recorded=recorded, is_sum=is_sum)
        rows = rows._replace(table=_with_names_filled(rows.table, keys))
        return layout._with_gaps(rows.without(~rows.has_value), settings)

    def _series(self, table: Table) -> Rows:
        """Number the series in the order in which they first appear."""
        codes = combined((value_codes(table, name) for name in self.keys), len(table))
        return ranks(first_rows(codes))[codes]

    def _with_gaps(self, rows: DatedRows, settings: Settings) -> Self:
        """Decide what a step without a value means: that nothing happened, as in a list of sales, or nothing known."""
        source, step = rows.table.source, pl.col("step")
        cells = pl.DataFrame({"series": self._series(rows.table), "step": self.recorded.steps(rows.times)})
        filled, span = cells.group_by("series").agg(step.n_unique(), span=step.max() - step.min() + 1).sum().row(0)[1:]
        amounts = cells.with_columns(value=rows.values).n_unique()  # Equal rows may be copies, and count once.
        is_list, empty = amounts > _LISTED * filled, 1 - filled / span
        if is_list and not settings.series:
            if (
                rows.table.files is not None
                and cells.with_columns(file=pl.Series(rows.table.files, dtype=pl.String)).is_unique().all()
            ):
                raise DataError(message("forecast-series-by-file", source=source))
            notify(message("forecast-summed" if self.is_sum else "forecast-averaged", source=source, count=len(cells)))
        has_no_zero, is_coarsened = self.is_sum and (rows.values > 0).all(), self.frequency != self.recorded
        are_counts = has_no_zero and not (rows.values % 1).any() and (rows.values == 1).mean() > empty / 3 > 0.01
        are_zeros = are_counts or (self.is_sum and (is_list or (is_coarsened and empty > 0.5)))
        if not (settings.gaps or are_zeros) and has_no_zero and empty > 0.5:
            raise DataError(message("forecast-gaps-unclear", source=source, share=empty))
        are_zeros = settings.gaps == "zero" if settings.gaps else are_zeros
        if empty:
            notify(
                message(
                    "forecast-gaps-zero" if are_zeros else "forecast-gaps-unknown", source=source, count=span - filled
                )
            )
        return replace(self, is_list=is_list, gaps_are_zeros=bool(are_zeros))

    @property
    def names(self) -> list[str]:
        return [*self.keys, *self.dates.names]

    def _on_grid(self, rows: DatedRows) -> DatedRows:
        """Refuse rows that are spaced otherwise than in training. Drop a few that fall where it had no steps."""
        table, distinct = rows.table, rows.distinct_times
        if len(distinct) >= _FEWEST_TIMES and self.dates.are_dates:
            own, where = Frequency.of(distinct), table.in_column(self.dates.names[0])
            is_finer = own.seconds < 0.6 * self.recorded.seconds and not self.is_list
            is_coarser = own.seconds > 1.6 * self.frequency.seconds and len(distinct) > 5 and not self.gaps_are_zeros
            if is_finer or is_coarser:
                ours = self.recorded.describe()
                raise DataError(message("forecast-other-frequency", where=where, theirs=own.describe(), ours=ours))
        if (is_lost := (is_closed := self.frequency.is_closed(rows.times)) & rows.has_value).any():
            where = table.where(int(is_lost.argmax()))
            if is_lost.sum() > _MOST_CLOSED * rows.has_value.sum():
                raise DataError(message("forecast-closed-step", where=where))
            notify(message("forecast-closed-rows", where=where, count=is_lost.sum()))
        return rows.without(is_closed)

    def _whole_steps(self, rows: DatedRows) -> DatedRows:
        """Return the rows without copies, and without those of a step whose sum would be only a part."""
        series, source = self._series(rows.table), rows.table.source
        rows, series = rows.without(is_copy := copies(rows, series, self.recorded)), series[~is_copy]
        is_part = np.zeros(len(series), bool)
        if self.is_sum and self.frequency != self.recorded:  # Where gaps are zeros, all series cover the same days.
            is_part = cut_by_calendar(rows, series * (not self.gaps_are_zeros), self.frequency, self.recorded)
        if self.is_sum and self.is_list and self.frequency == self.recorded:
            is_part = cut_short(rows, series, self.frequency)
        cells = pl.DataFrame({"series": series, "step": self.recorded.steps(rows.times)}).filter(rows.has_value)
        if not self.is_list and (count := cells.is_duplicated().sum()):
            notify(message("forecast-summed" if self.is_sum else "forecast-averaged", source=source, count=count))
        if not 0 < is_part.sum() < rows.has_value.sum():
            return rows
        notify(message("forecast-part-steps", source=source, count=is_part.sum()))
        return rows.without(is_part)

    def read(self, table: Table, values: Floats, horizon: int) -> Panel:
        table.require(self.names)
        if not (rows := DatedRows.of(table, self.dates, values)).has_value.any():
            raise DataError(message("forecast-no-values", source=table.source))
        rows = self._whole_steps(self._on_grid(rows._replace(table=_with_names_filled(rows.table, self.keys))))
        series = self._series(rows.table)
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
        nonzero = np.unique(steps[known][rows.values[known] != 0])
        if len(nonzero) > _FEWEST_TIMES and latest - nonzero[-1] > 1 + np.diff(nonzero).max():
            notify(message("forecast-ends-in-zeros", source=table.source, count=latest - nonzero[-1] - 1))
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

"""`Panel`: the values of many series on one grid of steps, and `Windows`: the stretches of it that a model reads."""

# S series, T cells of all the series, N rows of the table, B windows

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from addnorm.core.arrays import Array, Floats
from addnorm.data.io.table import Rows, Table
from addnorm.data.series.numbering import first_rows

_ENOUGH_SERIES = 10
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # The multiplier of Fibonacci hashing.


@dataclass(frozen=True, kw_only=True)
class Panel:
    """The series lie end to end. Each has a cell for every step up to its last value, and `horizon` more."""

    table: Table
    horizon: int
    series_N: Rows
    steps_N: Rows
    first_S: Rows  # The step of each series' first value.
    end_S: Rows  # The step after its last. A series without values has no length, and ends with the latest.
    values_T: Floats  # NaN where there is none.

    def __len__(self) -> int:
        return len(self.first_S)

    @property
    def lengths_S(self) -> Rows:
        return self.end_S - self.first_S

    @cached_property
    def starts_S(self) -> Rows:
        """The first cell of each series, and last the number of cells."""
        return np.append(0, np.cumsum(self.lengths_S + self.horizon))

    @cached_property
    def named_by_S(self) -> Rows:
        """The first row of each series."""
        return first_rows(self.series_N)

    @property
    def steps_T(self) -> Rows:
        return np.arange(self.starts_S[-1]) + np.repeat(self.first_S - self.starts_S[:-1], np.diff(self.starts_S))

    @property
    def is_future_N(self) -> Array:
        return self.steps_N >= self.end_S[self.series_N]

    def cells(self, series: Rows, steps: Rows) -> Rows:
        """Return the cell of each series and step, or -1 if the series has none for it."""
        places = steps - self.first_S[series]
        return np.where((places >= 0) & (steps < self.end_S[series] + self.horizon), self.starts_S[series] + places, -1)

    def gathered(self, rows: Rows, values: Array, *, is_sum: bool = False) -> Floats:
        """Return (T,): the mean or the sum of the values of these rows in each cell, and NaN in a cell without any."""
        cells = self.cells(self.series_N[rows], self.steps_N[rows])
        cells, values, size = cells[cells >= 0], values[cells >= 0], int(self.starts_S[-1])
        counts, sums = np.bincount(cells, minlength=size), np.bincount(cells, values, size)
        return np.where(counts > 0, sums if is_sum else sums / counts.clip(1), np.nan)

    def with_gaps_filled(self, values_T: Array) -> Array:
        """Return values with 0 for each NaN, except after the end of a series."""
        is_past_T = np.arange(len(values_T)) < np.repeat(self.starts_S[1:] - self.horizon, np.diff(self.starts_S))
        return np.where(is_past_T & np.isnan(values_T), 0, values_T)

    def latest(self, steps: int = 0) -> "Windows":
        """Return a window for each series with values before the origin, which is so many `steps` before its end."""
        series = np.flatnonzero(self.lengths_S > steps)
        return Windows(self, series, self.end_S[series] - steps)


@dataclass(frozen=True)
class Windows:
    panel: Panel
    series_B: Rows
    origins_B: Rows  # The first step that is forecast.

    def __len__(self) -> int:
        return len(self.series_B)

    def take(self, rows: Any) -> Self:
        return replace(self, series_B=self.series_B[rows], origins_B=self.origins_B[rows])

    def steps(self, before: int, after: int) -> Rows:
        return self.origins_B[:, None] + np.arange(-before, after)

    def read(self, values_T: Array, before: int, after: int) -> Array:
        """Return (B, before + after, ...): the values around each origin, and NaN outside a series."""
        cells = self.panel.cells(self.series_B[:, None], self.steps(before, after))
        values = values_T[cells]
        values[cells < 0] = np.nan
        return values

    @property
    def has_many_series(self) -> bool:
        return len(np.unique(self.series_B)) >= _ENOUGH_SERIES

    @property
    def groups(self) -> Rows:
        """A number that the windows which err alike share: those of a series or, among few, of a stretch of time."""
        stretches_B = (self.origins_B - self.origins_B.min()) // self.panel.horizon
        return self.series_B if self.has_many_series or not stretches_B.any() else stretches_B

    @property
    def truth(self) -> Floats:
        return self.read(self.panel.values_T, 0, self.panel.horizon)

    def naive_errors(self, season: int, power: int = 1) -> Floats:
        """Return MASE's divisor: the mean change over a season, or else over a step, in all of each window's past."""
        values_T, starts_B = self.panel.values_T, self.panel.starts_S[self.series_B]
        ends_B, found_B = self.panel.cells(self.series_B, self.origins_B), np.full(len(self), np.nan)
        for lag in dict.fromkeys([season, 1]):
            changes_T = np.append(np.abs(values_T[lag:] - values_T[:-lag]) ** power, np.nan)  # Each at its first cell.
            bounds = np.column_stack([starts_B, ends_B - lag]).clip(0, len(changes_T) - 1).ravel()
            sums, counts = (np.add.reduceat(x, bounds)[::2] for x in (np.nan_to_num(changes_T), 1.0 * (changes_T >= 0)))
            is_new = np.isnan(found_B) & (ends_B - lag > starts_B) & (counts > 0)
            found_B[is_new] = sums[is_new] / counts[is_new]
        return found_B

    def checksums(self) -> Rows:
        """Return a checksum for each value from the origins on, except zeros: of its step, it and the two before."""
        values = np.nan_to_num(self.read(self.panel.values_T, 2, self.panel.horizon)).astype("<f4")
        mixed = self.steps(0, self.panel.horizon).astype(np.uint64)
        for lag in range(3):
            mixed = (mixed ^ values[:, lag : lag + self.panel.horizon].view("<u4")) * _GOLDEN_RATIO
            mixed ^= mixed >> np.uint64(29)
        return (mixed >> np.uint64(32)).astype(np.int64)[values[:, 2:] != 0]

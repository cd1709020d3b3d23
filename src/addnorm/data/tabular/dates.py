"""Read a column as dates, and turn dates into features."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from addnorm.core.messages import Message
from addnorm.data.io.dates import date_readings
from addnorm.data.io.numbers import tidy
from addnorm.data.io.table import Table

PERIODS = (365.2425, 7.0, 1.0)  # A year, a week and a day, in days.


@dataclass(frozen=True)
class Dates:
    days: NDArray[np.float64]  # Since 1970, in the local time as written; NaN where there is no date.
    unreadable: NDArray[np.bool_]
    day_first: bool | None  # None if neither the cells nor the caller settle it.
    doubt: Message | None  # The assumed order of day, month and year, if the column is ambiguous.


def parse_dates(table: Table, name: str, day_first: bool | None = None) -> Dates:
    """Read a column as dates. The cells decide the order of day and month; if they are ambiguous, `day_first` does.

    Failing both, dates with dots are day first, as everywhere that they are written, and others are month first.
    """
    cells = tidy(table.strings(name))
    readings = date_readings(cells, table.weights)
    joined = table.joined_column(name).day_first
    day_first = next((one for one in (readings.shown_order, joined, day_first) if one is not None), None)
    is_day_first = table.decided((name, "day_first"), readings.are_dotted if day_first is None else day_first)
    days = readings.day_first if is_day_first else readings.month_first
    return Dates(days, np.isnan(days) & cells.is_not_null().to_numpy(), day_first, readings.doubt(day_first))


def calendar(days: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return seven features per date: the day number, then sines and cosines of the time of year, week and day."""
    angles = 2 * np.pi * days[:, None] / np.array(PERIODS)
    return np.column_stack([days, np.sin(angles).round(6), np.cos(angles).round(6)])

"""China's public holidays and make-up working days, as days since 1970."""

from functools import cache
from typing import NamedTuple

import numpy as np

from addnorm.core.arrays import Array
from addnorm.data.io.table import Rows

_YEARS = range(1950, 2101)  # Those that the library `holidays` covers.


def is_weekday(days: Rows) -> Array:
    return (days + 3) % 7 < 5


class ChinaCalendar(NamedTuple):
    holidays: Rows
    worked: Rows  # Weekend days that make up for a day off.
    new_years: Rows  # The first day of each lunar year.

    def is_working(self, days: Rows) -> Array:
        return (is_weekday(days) | np.isin(days, self.worked)) & ~np.isin(days, self.holidays)


@cache
def china() -> ChinaCalendar:
    from holidays.countries.china import China

    known = China(years=_YEARS, language="en_US")
    each = known, known.weekend_workdays, known.get_named("Chinese New Year (Spring Festival)", "exact")
    holidays, worked, festival = (np.array(sorted(dates), "M8[D]").astype(np.int64) for dates in each)
    return ChinaCalendar(holidays, worked, festival[np.diff(festival, prepend=-(10**9)) > 30])


@cache
def open_days(kind: str) -> Rows:
    """Return China's `working` days, or its `trading` days, which leave out the weekend days that are worked."""
    days = np.arange("1900-01-01", "2200-01-01", dtype="M8[D]").astype(np.int64)
    return days[china().is_working(days) & (is_weekday(days) | (kind == "working"))]

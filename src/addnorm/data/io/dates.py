"""The spellings of dates: `2024-03-05`, `2024/3/5 14:30`, `2024年3月5日`, `05.03.2024`, `5 Mar 2024`.

A month, a quarter or half a year, as in `2024年3月`, `Mar 2024` or `2024Q1`, is its first day.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.core.messages import Message, message

DATE_SHAPE = r"\d[^\d]+\d.*\d|\d{4}[-/年]\d|^\d{8}$|\d:\d\d"
PERIOD_SHAPE = (
    r"^(\d\d?[-/]|[a-z]{3,9}[ ,.-]+|[qh][1-4][ /-]?)(19|20)\d\d$|^(19|20)\d\d[-/年] ?\d月?$|^[a-z]{3}-\d\d$"
    r"|^(19|20)\d\d[ -]?([qhms]\d\d?|[a-z]{3,9})$|年.{1,6}(月份?|季度?|半年)$"
)
_CLOCK = (
    r"[ t]*(?P<half>上午|下午)? ?(?P<hour>\d{1,2})[:时](?P<minute>\d\d)分?(?::?(?P<second>\d\d)(?:\.\d+)?秒?)? ?"
    r"(?P<ampm>[ap]m)? ?(?:z|utc|[+-]\d\d:?\d\d)?$"
)
_EXCEL_1970 = 25_569
_FORMATS = {  # Each regex is checked before its format, because %Y alone would take 5 for a year.
    r"^\d{4}-\d\d?-\d\d?$": "%Y-%m-%d",
    r"^\d{4}-\d\d$": "%Y-%m",
    r"^(19|20)\d{6}$": "%Y%m%d",
    r"^\d\d?-[a-z]+-\d{4}$": "%d-%B-%Y",
    r"^\d\d?-[a-z]+-\d\d$": "%d-%B-%y",
    r"^[a-z]+-\d\d?-\d{4}$": "%B-%d-%Y",
}
_NUMERALS = dict(zip("〇○零一二三四五六七八九十", "0001234567891", strict=True))
_FIRST_MONTHS = {"q1": "01", "q2": "04", "q3": "07", "q4": "10", "h1": "01", "h2": "07", "s1": "01", "s2": "07"}
_PERIODS = {  # Respell a period as 2024-q1 or 2024-3. A running total, as in 2024年1-3月, counts as its last part.
    r"^(\d{4})年 ?第?(?:1[-—~至到])?([1-4])季度?$": "$1-q$2",
    r"^(\d{4})年 ?上半年$": "$1-h1",
    r"^(\d{4})年 ?下半年$": "$1-h2",
    r"^(\d{4})年 ?(?:0?1月?[-—~至到])?(\d\d?)月份?$": "$1-$2",
    r"^(\d{4})[年 -]?([qhs][1-4])$": "$1-$2",
    r"^([qh][1-4])[ /-]?(\d{4})$": "$2-$1",
    r"^(\d{4})[ -]?m(\d\d?)$": "$1-$2",
    r"^(\d{4})[ -]([a-z]{3,9})$": "$2-$1",
}


class DateReadings(NamedTuple):
    """Cells read in both orders of day and month, as days since 1970 in the local time. NaN is no date."""

    month_first: NDArray[np.float64]
    day_first: NDArray[np.float64]
    is_ordered: NDArray[np.bool_]  # Whether the cell is a date like 5/3/2024, in either order.
    is_dotted: NDArray[np.bool_]
    fits_year_first: NDArray[np.bool_]  # Whether a cell like 24/03/15 is also a date with the year first.
    weights: NDArray[np.int64]  # How many cells each counts as.

    def take(self, rows: slice) -> "DateReadings":
        return DateReadings._make(one[rows] for one in self)

    def count(self, mask: NDArray[np.bool_]) -> int:
        return int(self.weights[mask].sum())

    @property
    def shown_order(self) -> bool | None:
        """Whether the day is first, or None if as many cells are dates in each order."""
        gain = self.count(np.isnan(self.month_first)) - self.count(np.isnan(self.day_first))
        return bool(gain > 0) if gain else None

    @property
    def are_dotted(self) -> bool:
        return 2 * self.count(self.is_dotted) > self.count(self.is_ordered)

    @property
    def depend_on_order(self) -> bool:
        return not np.array_equal(self.month_first, self.day_first, equal_nan=True)

    def doubt(self, day_first: bool | None) -> Message | None:
        """Return the order of day, month and year that is assumed, if neither the cells nor `day_first` settle it."""
        counts = (self.count(self.is_ordered & ~np.isnan(days)) for days in (self.month_first, self.day_first))
        if 0 < self.count(self.fits_year_first) >= max(counts):
            return message("dates-year-last")
        is_open = day_first is None and self.shown_order is None and not self.are_dotted and self.depend_on_order
        return message("dates-month-first") if is_open else None


def _to_days(day: pl.Series, formats: dict[str, str]) -> NDArray[np.float64]:
    text = pl.lit(day)
    tries = [pl.when(text.str.contains(shape)).then(text).str.to_date(f, strict=False) for shape, f in formats.items()]
    return pl.select(pl.coalesce(tries)).to_series().to_physical().cast(pl.Float64).to_numpy()


def _as_months(day: pl.Series) -> pl.Series:
    """Respell the periods of official statistics as months."""
    if not day.str.contains(f"{PERIOD_SHAPE}|sept|[{''.join(_NUMERALS)}]").any():
        return day
    day = day.str.replace("十月", "10月").str.replace_many(_NUMERALS)
    for pattern, replacement in _PERIODS.items():
        day = day.str.replace(pattern, replacement)
    return day.str.replace_many(_FIRST_MONTHS).str.replace(r"\bsept\b", "sep")


def date_readings(cells: pl.Series, weights: NDArray[np.int64] | None = None) -> DateReadings:
    """Read tidy cells as dates. Excel's serial numbers count too: they are cells that lost their format."""
    clock = cells.str.extract_groups(_CLOCK).struct.unnest()
    day = cells.str.replace(_CLOCK, "").str.replace(r"^([0-6]\d)年", "20${1}年").str.replace(r"^(\d\d)年", "19${1}年")
    day = _as_months(day).str.replace_all(r"[/.,年月日号 -]+", "-").str.strip_chars("-'")
    day = day.str.replace(r"^(\d\d?)-(\d{4})$", "$2-$1").str.replace(r"^(\d{4})-(\d)$", "$1-0$2")
    day = day.str.replace(r"^([a-z]{3,9}-\d{4}|[a-z]{3}-\d\d)$", "1-$1")
    # 2024.5 is a number, though it has the shape of a year and month.
    day = day.set(cells.str.contains(r"^\d+\.\d+$").fill_null(False), None)

    hour, minute, second = (pl.col(part).cast(pl.Float64, strict=False) for part in ("hour", "minute", "second"))
    half = pl.coalesce("ampm", "half")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * half.is_in(["pm", "下午"]))
    time = clock.select((3600 * hour + 60 * minute + second.fill_null(0)).fill_null(0)).to_numpy()[:, 0] / 86_400
    is_time_alone = (day == "").fill_null(False) & clock["hour"].is_not_null()
    serials = cells.cast(pl.Float64, strict=False).to_numpy()
    days = np.where(is_time_alone, 0.0, _to_days(day, _FORMATS)) + time
    days = np.where((serials >= 10_000) & (serials < 100_000), serials - _EXCEL_1970, days)
    month_first, day_first = (
        _to_days(day, {r"^\d\d?-\d\d?-\d{4}$": f"{order}-%Y", r"^\d\d?-\d\d?-\d\d$": f"{order}-%y"}) + time
        for order in ("%m-%d", "%d-%m")
    )
    return DateReadings(
        np.fmin(days, month_first),
        np.fmin(days, day_first),
        ~np.isnan(np.fmin(month_first, day_first)),
        cells.str.contains(r"^\d\d?\. ?\d\d?\.").fill_null(False).to_numpy(),
        ~np.isnan(_to_days(day, {r"^\d\d-\d\d?-\d\d?$": "%y-%m-%d"})),
        np.ones(len(cells), np.int64) if weights is None else weights,
    )


def date_shaped(cells: pl.Series) -> pl.Series:
    """Mark the tidy cells that look like dates. This is much quicker than reading them."""
    return cells.str.contains(f"{DATE_SHAPE}|{PERIOD_SHAPE}") & ~cells.str.contains(r"^[+-]?\d+[.,]\d+(e[+-]?\d+)?$")

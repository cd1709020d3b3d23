"""Parse dates as people write them: `2024-03-05`, `2024/3/5 14:30`, `2024年3月5日`, `05.03.2024`, `5 Mar 2024`.

A month alone, as in `2024年3月`, `03/2024` or `Mar 2024`, is its first day.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.io.table import Table
from addnorm.messages import Message, message
from addnorm.tabular.numbers import tidy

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


@dataclass(frozen=True)
class Dates:
    days: NDArray[np.float64]  # Since 1970, in the local time as written; NaN where there is no date.
    unreadable: NDArray[np.bool_]
    day_first: bool | None  # None if neither the cells nor the caller settle it.
    doubt: Message | None  # The assumed order of day, month and year, if the column is ambiguous.


def _to_dates(day: pl.Series, formats: dict[str, str]) -> pl.Series:
    text = pl.lit(day)
    tries = [pl.when(text.str.contains(shape)).then(text).str.to_date(f, strict=False) for shape, f in formats.items()]
    return pl.select(pl.coalesce(tries)).to_series()


def _in_order(table: Table, orders: list[pl.Series], day_first: bool) -> pl.Series:
    """Return the dates in the column's order of day and month, except in a joined file that shows the other order."""
    usual, other = orders[day_first], orders[not day_first]
    is_other = np.zeros(len(table), dtype=bool)
    for rows in table.rows_by_file:
        is_other[rows] = other.gather(rows).count() > usual.gather(rows).count()
    return other.zip_with(pl.Series(is_other), usual)


def parse_dates(table: Table, name: str, day_first: bool | None = None) -> Dates:
    """Read a column as dates. The cells decide the order of day and month; if they are ambiguous, `day_first` does.

    Failing both, dates with dots are day first, as everywhere that they are written, and others are month first.
    """
    cells = tidy(table.strings(name))
    clock = cells.str.extract_groups(_CLOCK).struct.unnest()
    day = cells.str.replace(_CLOCK, "").str.replace(r"^([0-6]\d)年", "20${1}年").str.replace(r"^(\d\d)年", "19${1}年")
    day = day.str.replace_all(r"[/.,年月日号 -]+", "-").str.strip_chars("-'")
    day = day.str.replace(r"^(\d\d?)-(\d{4})$", "$2-$1").str.replace(r"^(\d{4})-(\d)$", "$1-0$2")
    day = day.str.replace(r"^([a-z]{3,9}-\d{4})$", "1-$1")
    # 2024.5 is a number, though it has the shape of a year and month.
    day = day.set(cells.str.contains(r"^\d+\.\d+$").fill_null(False), None)

    orders = [
        _to_dates(day, {r"^\d\d?-\d\d?-\d{4}$": f"{order}-%Y", r"^\d\d?-\d\d?-\d\d$": f"{order}-%y"})
        for order in ("%m-%d", "%d-%m")
    ]
    decided = orders[0].count() != orders[1].count()
    doubt, is_dotted = None, 2 * cells.str.contains(r"^\d\d?\. ?\d\d?\.").sum() > orders[1].count()
    if 0 < _to_dates(day, {r"^\d\d-\d\d?-\d\d?$": "%y-%m-%d"}).count() >= max(order.count() for order in orders):
        doubt = message("dates-year-last")
    elif not decided and day_first is None and not is_dotted and not orders[0].equals(orders[1]):
        doubt = message("dates-month-first")
    day_first = orders[1].count() > orders[0].count() if decided else day_first

    hour, minute, second = (pl.col(part).cast(pl.Float64, strict=False) for part in ("hour", "minute", "second"))
    half = pl.coalesce("ampm", "half")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * half.is_in(["pm", "下午"]))
    seconds = clock.select((3600 * hour + 60 * minute + second.fill_null(0)).fill_null(0)).to_numpy()[:, 0]
    dates = _to_dates(day, _FORMATS).fill_null(_in_order(table, orders, is_dotted if day_first is None else day_first))
    whole = dates.to_physical().cast(pl.Float64).to_numpy()
    whole = np.where((day == "").fill_null(False) & clock["hour"].is_not_null(), 0.0, whole)  # A time with no date.
    serials = cells.cast(pl.Float64, strict=False).to_numpy()  # Excel serial dates: cells that lost their format.
    days = np.where((serials >= 10_000) & (serials < 100_000), serials - _EXCEL_1970, whole + seconds / 86_400)
    return Dates(days, np.isnan(days) & cells.is_not_null().to_numpy(), day_first, doubt)


def calendar(days: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return seven features per date: the day number, then sines and cosines of the time of year, week and day."""
    angles = 2 * np.pi * days[:, None] / np.array([365.2425, 7.0, 1.0])
    return np.column_stack([days, np.sin(angles).round(6), np.cos(angles).round(6)])

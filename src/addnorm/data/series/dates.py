"""`DateColumns`: the one or several columns that say when a row is, such as a date and its hour."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from addnorm.core.arrays import Floats
from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError, DataError, listing
from addnorm.core.messages import message
from addnorm.data.io.numbers import tidy
from addnorm.data.io.table import Rows, Table, plain_name
from addnorm.data.series.frequency import DAY, HOUR, Frequency, month_starts, months_of
from addnorm.data.series.numbering import first_rows, ranks
from addnorm.data.tabular.dates import parse_dates
from addnorm.data.tabular.schema import given_types, is_date
from addnorm.data.tabular.times import ATTRIBUTE_NAME

YEAR_NAME = "(.*_|fiscal)?year|yr|年|.*年[份度]"
# The parts of a date that can have a column of their own: the column's usual names, and the lowest and highest number.
_PARTS = {
    "year": (YEAR_NAME, 1000, 2999),
    "quarter": ("quarter|qtr|季度?", 1, 4),
    "month": ("(.*_)?month|mnth|mon?|月|.*(月[份度]|期间)", 1, 12),
    "week": ("week(no|num)?|wk|周次?|周数", 1, 53),
    "day": ("day|日|号|日期", 1, 31),
    "hour": ("hour|hr|h|小时|时|时段|时刻", 0, 24),
}
_COMBINATIONS = ("year month day hour", "year month day", "year month", "year quarter", "year week", "year")
_PERIOD_NAME = "t|time|step|period|week|day|month|date|ds|期|期数|期次|周次?|天|.*(时间|日期|月份?|期间)"
_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NUMERALS = ("一", "二", "三", "四", "五", "六", "七", "八", "九", "十", "十一", "十二")
_SPELT = {word: str(number) for words in (_MONTH_NAMES, _NUMERALS) for number, word in enumerate(words, 1)}
_PART_CELL = (
    rf"^[第qw]?(\d+|[一二三四五六七八九十]+|{'|'.join(_MONTH_NAMES)})(?:\.0+|[a-z.]*|[年月日号时点周季][份度]?)$"
)
_WEEK_CELL = r"^(\d{4})(?:-?w|年第?)(\d\d?)周?$"


def distinct_rows(table: Table, name: str) -> tuple[Table, Rows]:
    """Return the first row with each of a column's cells, and the index among those of every row's cell."""
    codes = ranks(table.strings(name).fill_null(""))
    return table.only([name]).take(first_rows(codes)), codes


def part_numbers(cells: pl.Series) -> Floats:
    """Read tidy cells such as 3, 3月, 三月, March or Q3 as numbers."""
    return cells.str.extract(_PART_CELL).replace(_SPELT).cast(pl.Float64, strict=False).to_numpy()


def _mondays(years: Rows, weeks: Rows) -> Rows:
    """Return the start of each ISO week, in seconds."""
    fourth = month_starts(12 * (years - 1970)) // DAY + 3
    return (fourth - (fourth + 3) % 7 + 7 * (weeks - 1)) * DAY


def _numbers(table: Table, name: str, role: str, day_first: bool | None = None) -> Floats:
    """Return what the cells mean in a role, or NaN: the seconds of a date or a time of day, or else a whole number."""
    cells = tidy(table.strings(name))
    if role in ("date", "clock"):
        seconds = (parse_dates(table, name, day_first).days * DAY).round()
        return np.where((seconds >= 0) & (seconds <= DAY), seconds, np.nan) if role == "clock" else seconds
    if role in ("year_month", "year_week"):
        pattern = r"^(\d{4})\.?(0[1-9]|1[0-2])(?:\.0+)?$" if role == "year_month" else _WEEK_CELL
        parts = cells.str.extract_groups(pattern).struct.unnest().cast(pl.Int64)
        years, within = parts.fill_null(1).to_numpy().T
        times = month_starts(12 * (years - 1970) + within - 1) if role == "year_month" else _mondays(years, within)
        return np.where(parts.to_series().is_null(), np.nan, times)
    numbers, (_, low, high) = part_numbers(cells), _PARTS.get(role, ("", 0, 1e9))
    if role == "stamp":  # Unix times, in seconds or in milliseconds.
        return np.where(numbers > 1e11, numbers // 1000, np.where(numbers > 1e8, numbers, np.nan))
    return np.where((numbers >= low) & (numbers <= high), numbers, np.nan)


def _suits(table: Table, name: str, role: str) -> bool:
    """Return whether a column's distinct cells can have a role. A mistyped one is refused later, with its place."""
    is_read = ~np.isnan(_numbers(table, name, role))
    count = table.strings(name).count()
    return int(is_read.sum()) >= max(1, min(0.9 * count, count - 1))


def _role(table: Table, name: str, is_typed: bool, is_given: bool) -> str | None:
    """Return what a column says about time, from its name and its distinct cells."""
    named = [role for role, (names, *_) in _PARTS.items() if re.fullmatch(names, plain_name(name))]
    is_period = is_given or bool(re.fullmatch(f"{_PERIOD_NAME}|ym|timestamp|ts", plain_name(name)))
    if role := next((role for role in named if _suits(table, name, role)), None):
        return role
    if is_typed or is_date(table, name):
        return "clock" if _suits(table, name, "clock") else "date"
    roles = ["year_week", *["year_month", "year", "stamp", "period"] * is_period]
    return next((role for role in roles if _suits(table, name, role)), None)


def _given_roles(found: dict[str, str | None], source: str) -> dict[str, str]:
    """Return the columns of `--date` by role. Numbers without a telling name are the next smaller part of the date."""
    roles = {role: name for name, role in found.items() if role not in (None, "period")}
    for name in (name for name, role in found.items() if role == "period"):
        following = ["hour"] if "date" in roles else ["month", "day", "hour"] if "year" in roles else ["period"]
        roles[next((role for role in following if role not in roles), "period")] = name
    if len(found) == len(roles) == 1 and roles.keys() <= _PARTS.keys() - {"year"}:
        roles = {"period": next(iter(found))}
    whole = [{"date", "hour"}, {"date", "clock"}, *map(set, map(str.split, _COMBINATIONS))]
    if len(roles) < len(found) or not (set(roles) in whole or (len(roles) == 1 and "clock" not in roles)):
        raise ConfigError(message("forecast-not-dates", source=source, columns=listing(found)))
    return roles


def _found_roles(found: dict[str, str | None], distinct: dict[str, int], source: str) -> dict[str, str]:
    """Choose among the columns that say something about time."""
    roles = {role: name for name, role in reversed(found.items()) if role}
    dates = [name for name, role in found.items() if role in ("date", "year_month", "year_week", "stamp")]
    dates = [name for name in dates if not re.search(ATTRIBUTE_NAME, name)] or dates
    if dates := sorted(dates, key=distinct.__getitem__, reverse=True):
        if rivals := [name for name in dates[1:] if 2 * distinct[name] > distinct[dates[0]]]:
            raise ConfigError(message("forecast-several-dates", source=source, columns=listing([dates[0], *rivals])))
        finer = [role for role in ("clock", "hour") if role in roles and found[dates[0]] == "date"]
        return {str(found[dates[0]]): dates[0], **{role: roles[role] for role in finer[:1]}}
    if parts := next((one for one in map(str.split, _COMBINATIONS) if roles.keys() >= set(one)), None):
        return {role: roles[role] for role in parts}
    if name := next((name for name, role in found.items() if role and role != "clock"), None):
        return {"period": name}
    raise DataError(message("forecast-no-date", source=source, columns=listing(distinct, 20)))


@dataclass(frozen=True)
class DateColumns:
    roles: dict[str, str]  # Each column's name, by what it holds.
    day_first: bool | None = None
    first_hour: int = 0  # 1 if hours are counted from 1 to 24.

    @classmethod
    def find(cls, table: Table, settings: Settings, others: Collection[str]) -> Self:
        """Return the columns of `--date`, or else those that hold the rows' times. `others` have another use."""
        given = table.find_all(settings.date, "to use as the date")
        typed = [name for name, kind in given_types(table, settings).items() if kind == "date"]
        cells = {name: distinct_rows(table, name)[0] for name in given or table.columns if given or name not in others}
        found = {name: _role(own, name, name in typed, bool(given)) for name, own in cells.items()}
        counts = {name: len(own) for name, own in cells.items()}
        roles = _given_roles(found, table.source) if given else _found_roles(found, counts, table.source)
        if "date" in roles and (_numbers(cells[roles["date"]], roles["date"], "date") % DAY > 0).any():
            roles = {"date": roles["date"]}  # It has the time of day already.
        hours = _numbers(cells[roles["hour"]], roles["hour"], "hour") if "hour" in roles else np.zeros(1)
        dates = cls(roles, settings.day_first, int(np.nanmax(hours) == 24 and np.nanmin(hours) > 0))
        return dates._with_order(cells[roles["date"]]) if "date" in roles and settings.day_first is None else dates

    def _with_order(self, cells: Table) -> Self:
        """Settle the order of day and month. If both can be read, the one that spaces the dates evenly is right."""
        name = self.roles["date"]
        if (read := parse_dates(cells, name)).day_first is not None or not read.doubt:
            return replace(self, day_first=read.day_first)
        each = (_numbers(cells, name, "date", order) for order in (False, True))
        readings = [np.unique(times[~np.isnan(times)]).astype(np.int64) for times in each]
        fills = [Frequency.of(times).fill(times) if len(times) > 1 else 0.0 for times in readings]
        if fills[0] == fills[1] and not np.array_equal(readings[0], readings[1]):
            raise DataError(message("forecast-day-or-month", where=cells.in_column(name)))
        return replace(self, day_first=fills[1] > fills[0])

    @property
    def names(self) -> list[str]:
        return list(self.roles.values())

    @property
    def are_dates(self) -> bool:
        return "period" not in self.roles

    def read(self, table: Table) -> Floats:
        """Return each row's time, or NaN if it has none. A larger part, such as a year, may stand only once."""
        parts: dict[str, Floats] = {}
        for role, name in self.roles.items():
            cells, codes = distinct_rows(table, name)
            numbers = _numbers(cells, name, role, self.day_first)
            is_bad = np.isnan(numbers) & tidy(cells.strings(name)).is_not_null().to_numpy()
            if is_bad.any():
                row = int(is_bad[codes].argmax())
                cell = listing([table.strings(name)[row]])
                raise DataError(message("forecast-date-unreadable", where=table.where(row), column=name, cell=cell))
            is_largest = self.names[1:] and role in ("date", "year")
            parts[role] = (
                pl.Series(numbers[codes], nan_to_null=True).forward_fill().to_numpy() if is_largest else numbers[codes]
            )
        is_whole = ~np.isnan(sum(parts.values(), np.zeros(len(table))))
        times = self._joined({role: np.nan_to_num(part, nan=1).astype(np.int64) for role, part in parts.items()})
        return np.where(is_whole, times, np.nan)

    def _joined(self, parts: dict[str, Rows]) -> Rows:
        within = parts.pop("clock", 0) + HOUR * (parts.pop("hour", 0) - self.first_hour)
        if "week" in parts:
            return _mondays(parts["year"], parts["week"])
        if "year" not in parts:
            return next(iter(parts.values())) + within
        months = 12 * (parts["year"] - 1970) + 3 * (parts.get("quarter", 1) - 1) + parts.get("month", 1) - 1
        return month_starts(months) + DAY * (parts.get("day", 1) - 1) + within

    def written(self, times: Rows, has_clock: bool) -> list[pl.Series]:
        """Return the columns that say these times. A date has its time of day if `has_clock`, and no other says it."""
        moments = pl.Series(1000 * times * self.are_dates).cast(pl.Datetime("ms"))
        at = moments.dt
        by_role = {
            "date": lambda: moments if has_clock and not self.names[1:] else at.date(),
            "clock": lambda: at.strftime("%H:%M:%S" if (times % 60).any() else "%H:%M"),
            "year": at.iso_year if "week" in self.roles else at.year,
            **{"quarter": at.quarter, "month": at.month, "week": at.week, "day": at.day},
            "hour": lambda: at.hour() + self.first_hour,
            "year_month": lambda: pl.Series(100 * (1970 + months_of(times) // 12) + months_of(times) % 12 + 1),
            "year_week": lambda: at.strftime("%G-W%V"),
        }
        columns = (by_role.get(role, lambda: pl.Series(times))().alias(name) for role, name in self.roles.items())
        return [column.cast(pl.Int64) if column.dtype.is_integer() else column for column in columns]

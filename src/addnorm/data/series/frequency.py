"""`Frequency`: the spacing of a table's dates, which numbers them as consecutive steps.

A time is a whole number: the seconds since 1970 in local time, or the number of a period in a table without dates.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.messages import Message, lookup, message
from addnorm.data.io.table import Rows
from addnorm.data.series.holidays import china, is_weekday, open_days

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86_400, 604_800
_MONTH = 2_629_746  # The mean length, in seconds.
_MONDAY = 4 * DAY
_NAMED = {"hour": HOUR, "day": DAY, "week": WEEK, "month": _MONTH, "quarter": 3 * _MONTH, "year": 12 * _MONTH}
_FEWEST_CYCLES = 4  # A weekday or an hour counts as closed only if it is absent from so many weeks or days.
_LAST_DAY = 31


def months_of(times: Rows) -> Rows:
    return times.astype("M8[s]").astype("M8[M]").astype(np.int64)


def month_starts(months: Rows) -> Rows:
    return months.astype("M8[M]").astype("M8[s]").astype(np.int64)


def _commonest(values: Rows) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def _kind_of_days(days: Rows) -> str | None:
    """Return `trading` or `working` if the days of the last three years are nearly all such days, and no others."""
    if np.mean(is_weekday(recent := days[days > days[-1] - 3 * 365])) < 0.9 or days[0] < -7000:
        return None
    span = np.arange(recent[0], recent[-1] + 1)
    for kind in ("trading", "working") if (is_weekday(span) & ~china().is_working(span)).sum() >= 5 else ():
        is_open = np.isin(days, open_days(kind))
        if (
            is_open[-len(recent) :].all()
            and is_open.mean() > 0.98
            and len(recent) > 0.8 * np.isin(span, open_days(kind)).sum()
        ):
            return kind
    return None


@dataclass(frozen=True, kw_only=True)
class Frequency:
    unit: str  # `second`, `month`, or `period` for numbers that are not dates.
    size: int  # The units in a step.
    offset: int = 0  # The remainder, in units, of the time that a step is named by.
    slack: int = 0  # A time this many seconds early still belongs to the step.
    day: int = 1  # The day that names a month, or the month's last if it has fewer.
    open: list[int] = field(default_factory=list)  # The weekdays or times of day that have steps, unless all do.
    days_of: str = ""  # `trading` or `working`, if only those days of China's have steps.

    @classmethod
    def named(cls, name: str) -> Self:
        if (seconds := _NAMED[name]) >= _MONTH:
            return cls(unit="month", size=seconds // _MONTH)
        return cls(unit="second", size=seconds, offset=_MONDAY % seconds)

    @classmethod
    def of(cls, times: Rows, *, are_dates: bool = True) -> Self:
        """Return the frequency of two or more ascending, distinct times. Irregular ones, as of orders, give days."""
        gaps = np.diff(times)
        if not are_dates:
            return cls(unit="period", size=(size := int(np.gcd.reduce(gaps))), offset=int(times[0] % size))
        if np.diff(months := months_of(times)).all() and np.median(gaps) > 27 * DAY and (gaps != 4 * WEEK).any():
            days, size = (times - month_starts(months)) // DAY + 1, int(np.gcd.reduce(np.diff(months)))
            day = _LAST_DAY if np.median(days) >= 28 and np.ptp(days) else _commonest(days)
            return cls(unit="month", size=size, offset=int(months[0] % size), day=day)
        grain = DAY if np.median(gaps) > 20 * HOUR else MINUTE if np.median(gaps) >= MINUTE else 1
        rounded = times // DAY * DAY if grain == DAY else (times + grain // 2) // grain * grain
        if (size := _commonest(np.diff(np.unique(rounded)).astype(np.int64))) != DAY:
            offset = _commonest(rounded % size)
            regular = cls(unit="second", size=size, offset=offset, slack=size // 2).with_closures(times)
            is_full = regular.fill(times) >= (0.25 if size >= 15 * MINUTE else 0.8)
            if (rounded % size == offset).mean() >= 0.8 and is_full:
                return regular
        return cls.named("day").with_closures(times)

    @property
    def seconds(self) -> int:
        """The mean length of a step, or 0 if the times are not dates."""
        return self.size * {"second": 1, "month": _MONTH, "period": 0}[self.unit]

    @property
    def _cycle(self) -> int:
        """The number of steps in a week of days, or in a day of shorter steps. Other steps have the cycle 1."""
        return 1 if self.unit != "second" or DAY % self.size else 7 if self.size == DAY else DAY // self.size

    @property
    def season(self) -> int:
        """The number of steps after which a pattern is most likely to repeat."""
        if self._cycle > 1:
            return 5 if self.days_of else len(self.open) or self._cycle
        return max(1, round(_NAMED["year"] / self.seconds)) if self.seconds >= WEEK else 1

    def _ticks(self, times: Rows) -> Rows:
        return ((months_of(times) if self.unit == "month" else times + self.slack) - self.offset) // self.size

    def with_closures(self, times: Rows) -> Self:
        """Return the frequency without the weekdays, or the times of day, that never occur."""
        ticks = self._ticks(times)
        if self.seconds == DAY and (kind := _kind_of_days(np.unique(ticks))):
            return replace(self, days_of=kind)
        phases = np.unique(ticks % self._cycle)
        has_evidence = len(np.unique(ticks)) >= _FEWEST_CYCLES * len(phases)
        return replace(self, open=phases.tolist()) if has_evidence and len(phases) < self._cycle else self

    def is_closed(self, times: Rows) -> Array:
        if self.days_of:
            return ~np.isin(self._ticks(times), open_days(self.days_of))
        return np.isin(self._ticks(times) % self._cycle, self.open, invert=True) & bool(self.open)

    def steps(self, times: Rows) -> Rows:
        if self.days_of:
            return np.searchsorted(open_days(self.days_of), self._ticks(times))
        if not self.open:
            return self._ticks(times)
        cycles, phases = np.divmod(self._ticks(times), self._cycle)
        return cycles * len(self.open) + np.searchsorted(self.open, phases)

    def times(self, steps: Rows) -> Rows:
        """Return the time that names each step."""
        if self.days_of:
            return DAY * open_days(self.days_of).take(steps, mode="clip")
        if self.open:
            steps = steps // len(self.open) * self._cycle + np.array(self.open)[steps % len(self.open)]
        units = steps * self.size + self.offset
        if self.unit != "month":
            return units
        return np.minimum(month_starts(units) + (self.day - 1) * DAY, month_starts(units + 1) - DAY)

    def days(self, steps: Rows) -> tuple[Rows, Rows]:
        """Return the first day of each step, and the day after its last. A quarter may be named by its last month."""
        times = self.times(steps)
        if self.unit != "month":
            return times // DAY, times // DAY + max(1, self.size // DAY)
        first = months_of(times) - self.offset * (self.offset == self.size - 1)
        return month_starts(first) // DAY, month_starts(first + self.size) // DAY

    def fill(self, times: Rows) -> float:
        """Return the share of the steps between the first and the last of these times that occur."""
        steps = np.unique(self.steps(times))
        return len(steps) / float(np.ptp(steps) + 1)

    def describe(self) -> Message:
        if self.unit == "period":
            return message("frequency-period")
        if self.days_of:
            return lookup("frequency-china", self.days_of)
        units = {"second": 1, "minute": MINUTE, **_NAMED}
        name = [name for name, seconds in units.items() if self.seconds % seconds == 0][-1]
        count = self.seconds // units[name]
        every = lookup("frequency-one" if count == 1 else "frequency-several", name, count=count)
        id = "frequency-days-open" if self.seconds == DAY else "frequency-times-open"
        return message(id, every=every, count=len(self.open)) if self.open else every

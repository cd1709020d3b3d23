"""The calendar as features of each step: the time of day, week, month and year, and China's holidays."""

# T steps, D days, C features

import numpy as np

from addnorm.core.arrays import Array, Floats
from addnorm.core.libraries import stats
from addnorm.data.io.table import Rows
from addnorm.data.series.frequency import DAY, WEEK, Frequency, month_starts, months_of
from addnorm.data.series.holidays import china, is_weekday
from addnorm.data.series.panel import Panel

_YEAR_DAYS = 365.2425
_FESTIVAL_KNOTS = (-30, -15, -7, -3, -1, 0, 3, 6, 10, 15, 25)  # Days from the first day of the lunar year.
_SALES_DAYS = ((6, 18), (11, 11), (12, 12))
_LONGEST_STEP = 100 * DAY  # In longer steps, holidays hardly move.


def _waves(turns_T: Floats, harmonics: int) -> Floats:
    angles_TC = 2 * np.pi * turns_T[:, None] * np.arange(1, harmonics + 1)
    return np.hstack([np.sin(angles_TC), np.cos(angles_TC)])


def holiday_features(days_D: Rows) -> Floats:
    """Return (D, C) for consecutive days. The first features mark a weekday off, and a weekend day that is worked."""
    holidays, worked, new_years = calendar = china()

    def is_off(days: Rows) -> Array:
        return ~calendar.is_working(days)

    is_near = np.isin(days_D[:, None] + np.arange(-2, 3), holidays).any(axis=1)
    marks = [
        np.isin(days_D, holidays) & is_weekday(days_D),
        np.isin(days_D, worked),
        is_off(days_D),
        is_off(days_D) & is_near,
    ]
    marks += [~is_off(days_D) & is_off(days_D + by) & is_near for by in (1, -1)]  # The eve, and the day after.
    months = months_of(DAY * days_D)
    month, day = months % 12 + 1, days_D - month_starts(months) // DAY + 1
    marks += [(month == 10) & (day <= 7), *((month == one[0]) & (day == one[1]) for one in _SALES_DAYS)]
    since = days_D - new_years[(np.searchsorted(new_years, days_D + 60) - 1).clip(0)]
    ramps = [np.interp(since, _FESTIVAL_KNOTS, peak) for peak in np.eye(len(_FESTIVAL_KNOTS))[1:-1]]
    return np.column_stack([*marks, *ramps]).astype(np.float64)


def has_holidays(frequency: Frequency) -> bool:
    return 0 < frequency.seconds <= _LONGEST_STEP


def holidays_by_step(frequency: Frequency, steps_T: Rows) -> Floats:
    """Return (T, C): each holiday feature's sum over a step's days, in a unit that keeps it near 1."""
    starts_T, ends_T = frequency.days(steps_T)
    daily_DC = holiday_features(np.arange(first := starts_T.min(), ends_T.max()))
    if frequency.unit == "month":  # Only the Spring Festival moves between months: the days before, during and after.
        daily_DC = np.add.reduceat(daily_DC[:, 2 - len(_FESTIVAL_KNOTS) :], [0, 4, 7], axis=1) / 4
    elif frequency.seconds > DAY:
        daily_DC[:, 2] -= 2 / 7  # Only the days off beyond the usual count.
    totals_DC = np.vstack([0 * daily_DC[0], daily_DC.cumsum(axis=0)])
    return (totals_DC[ends_T - first] - totals_DC[starts_T - first]) / np.sqrt(ends_T - starts_T)[:, None]


def calendar_features(frequency: Frequency, steps_T: Rows, *, yearly: bool, holidays: bool) -> Floats:
    """Return (T, C). The time of year is left out unless `yearly`, as it would stand for a trend in a short history."""
    parts, times_T = [np.empty((len(steps_T), 0))], frequency.times(steps_T)
    if 0 < frequency.seconds < DAY:
        parts.append(_waves(times_T % DAY / DAY, 6))
    if 0 < frequency.seconds < WEEK:
        parts.append(np.eye(7)[(times_T // DAY + 3) % 7])
    if DAY <= frequency.seconds < WEEK:
        starts_T, ends_T = (month_starts(months_of(times_T) + by) for by in (0, 1))
        parts.append(_waves((times_T - starts_T) / (ends_T - starts_T), 2) / 2)
    if yearly:
        parts.append(_waves(times_T / DAY / _YEAR_DAYS, 4))
    return np.hstack([*parts, *([holidays_by_step(frequency, steps_T)] if holidays else [])])


def holiday_evidence(panel: Panel, frequency: Frequency) -> float:
    """Return the p-value of an F test of whether the series, taken together, move with China's holidays.

    Differences over a step and over a season take the trend and the usual pattern out of both sides.
    """
    steps_T, season = panel.steps_T - (first := panel.first_S.min()), frequency.season
    sizes_S = np.add.reduceat(np.abs(np.nan_to_num(panel.values_T)), panel.starts_S[:-1]) / panel.lengths_S.clip(1)
    values_T = panel.values_T / np.repeat(np.where(sizes_S > 0, sizes_S, 1), np.diff(panel.starts_S))

    def changes(x: Floats) -> Floats:
        seasonal = x[season:] - x[:-season]
        return np.diff(seasonal, axis=0) if frequency.seconds >= DAY else seasonal[1:]

    is_known_T = np.isfinite(own_T := changes(values_T)) & (
        steps_T[season + 1 :] - steps_T[: -season - 1] == season + 1
    )
    places, count = steps_T[season + 1 :][is_known_T] - season - 1, int(steps_T.max()) + 1
    counts, sums = (np.bincount(places, weights, max(0, count - season - 1)) for weights in (None, own_T[is_known_T]))
    design = changes(holidays_by_step(frequency, first + np.arange(count)))[counts > 0]
    means = sums[counts > 0] / counts[counts > 0]
    if frequency.seconds < DAY:  # The hours of one day are not independent.
        design, means = (
            x[: len(x) // season * season].reshape(-1, season, *x.shape[1:]).mean(axis=1) for x in (design, means)
        )
    if not (design.any() and means.any()):
        return 1.0
    weights, _, rank, _ = np.linalg.lstsq(design, means, rcond=1e-6)
    explained = np.square(design @ weights).sum() / np.square(means).sum()
    # Differences are correlated with their neighbours, which about halves the number of independent ones.
    return float(stats.beta.sf(explained, rank / 2, (len(means) / 2 - rank) / 2)) if len(means) > 2 * rank else 0.25

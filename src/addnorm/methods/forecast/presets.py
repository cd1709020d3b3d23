"""What a forecaster reads, and for how long it trains, chosen from its series."""

# B windows, W steps of history

import math
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from addnorm.data.series.calendar import has_holidays, holiday_evidence
from addnorm.data.series.frequency import DAY, WEEK
from addnorm.methods.forecast.problem import ForecastProblem
from addnorm.methods.forecast.spec import SeriesPreprocessor
from addnorm.train.batching import batch_count
from addnorm.train.schedule import Defaults

_SEASONS, _LONGEST_WINDOW, _YEAR = 14, 672, 365 * DAY
_RECENT_STEPS, _RECENT_HOURS = 14, 4  # Neighbouring hours say much the same.
_BATCH_STEPS = 50_000  # The most steps, over all its windows, in a batch.
_STEP_FACTORS = {"fast": 0.4, "best": 3.0}


class Lengths(NamedTuple):
    season: int  # That of the classical methods, which may be longer than the one that scores.
    window: int  # All the history that the network reads.
    shortest: int  # The shortest and the longest look-back of an MLP.
    longest: int
    recent: int  # The history of a column that is known only for the past.


def choose_lengths(problem: ForecastProblem) -> Lengths:
    horizon, seconds = problem.task.horizon, problem.task.layout.frequency.seconds
    season, length = problem.task.season, int(problem.panel.lengths_S.max())
    season, is_hourly = season if 2 * season <= _LONGEST_WINDOW else 1, 0 < seconds < DAY
    shortest = max(round(1.5 * horizon), 2 * season, 8)
    longest = max(4 * horizon, (8 if 0 < seconds < WEEK else 3) * season, 16)
    window = min(max(4 * horizon, _SEASONS * season, 48), max(_LONGEST_WINDOW, horizon))
    if is_hourly and 1 < season <= min(_LONGEST_WINDOW, length) / (3 * 7):  # Hours repeat weekly, too.
        season, window = 7 * season, max(window, 3 * 7 * season)
    window = season * math.ceil(min(window, max(length, 2 * season)) / season)
    recent = _RECENT_HOURS if is_hourly else _RECENT_STEPS
    return Lengths(season, window, min(shortest, window), min(longest, window), min(recent, window))


def usual_spread(problem: ForecastProblem, window: int) -> float:
    """Return the median window's mean absolute deviation over its level, before the back-test's values."""
    first = problem.back_test.take(np.argsort(problem.back_test.origins_B, kind="stable")[:1000])
    values_BW = replace(first, origins_B=np.full(len(first), problem.cut_off)).read(problem.panel.values_T, window, 0)
    if not len(values_BW := values_BW[np.nansum(np.abs(values_BW), axis=1) > 0]):
        return 1.0
    deviations_BW = np.abs(values_BW - np.nanmean(values_BW, axis=1, keepdims=True))
    return float(np.median(np.nansum(deviations_BW, axis=1) / np.nansum(np.abs(values_BW), axis=1)))


def uses_time_of_year(problem: ForecastProblem) -> bool:
    """Return whether there are two years to learn it from. A window of months holds its own years."""
    frequency = problem.task.layout.frequency
    span = np.ptp(frequency.times(np.array([problem.panel.first_S.min(), problem.cut_off])))
    return bool(0 < frequency.seconds <= WEEK and span >= 2 * _YEAR)


def uses_holidays(problem: ForecastProblem, asked: bool | None) -> bool:
    """Return whether to use China's holidays. A table in Chinese needs little evidence for them, and others much."""
    frequency, table = problem.task.layout.frequency, problem.panel.table
    if asked is not None or not has_holidays(frequency):
        return bool(asked) and has_holidays(frequency)
    is_chinese = bool(re.search("[一-鿿]", str([*table.columns, *table.frame.row(0)])))
    if is_chinese and frequency.seconds <= DAY:
        return True
    return holiday_evidence(problem.panel, frequency) < (0.5 if is_chinese else 0.001)


def training_defaults(inputs: SeriesPreprocessor, examples: int, quality: str | None) -> Defaults:
    batch_size = int(np.clip(_BATCH_STEPS // (inputs.window + inputs.horizon), 32, 256))
    has_effects = any(inputs.features[:2])  # They take longer to learn than the corrections, which soon overfit.
    steps = np.clip((7.5 if has_effects else 2.2) * examples**0.5, 40, 1000) * _STEP_FACTORS.get(quality or "", 1.0)
    epochs = (round(steps) - 0.5) / batch_count(examples, batch_size)
    return Defaults(
        epochs=epochs, batch_size=batch_size, lr=0.01, weight_decay=0.1, warmup=0.02, optimizer="muon", validations=1
    )

"""A forecast's intervals, which its back-test calibrates, and the findings that its report shows."""

# B windows, H steps ahead, F features

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from addnorm.analysis.conformal import Conformal
from addnorm.core.arrays import Floats
from addnorm.core.errors import ConfigError
from addnorm.core.notices import collect
from addnorm.core.terminal import shortened
from addnorm.data.series.frequency import DAY
from addnorm.data.series.numbering import ranks
from addnorm.data.tabular.identifiers import is_personal_column
from addnorm.tasks.forecast import Forecast, Forecasts

COVERAGE = 0.9  # Of the intervals that the report and `evaluate` show.
_MOST_PLOTS, _MOST_PLOTTED_STEPS, _MOST_STEP_ROWS, _LONGEST_NAME = 6, 400, 8, 60
_RECENT_STEPS, _MOST_CELLS = 24, 200_000


def _recent_surprises(task: Forecast, forecasts: Forecasts) -> list[Floats]:
    """Return how far each window's latest values are from those a season before: in their mean, and one by one."""
    is_hourly = 0 < task.layout.frequency.seconds < DAY
    lag, count = task.season * (7 if is_hourly else 1), min(max(task.season, 4), _RECENT_STEPS)
    values_BW = forecasts.windows.read(forecasts.windows.panel.values_T, count, 0)
    earlier = replace(forecasts.windows, origins_B=forecasts.windows.origins_B - lag)
    changes_BW = values_BW - earlier.read(earlier.panel.values_T, count, 0)
    counts_B = np.isfinite(changes_BW).sum(axis=1)
    sums = np.abs(np.nansum(changes_BW, axis=1)), np.nansum(np.abs(changes_BW), axis=1)
    return [np.where(counts_B > 0, one_B / counts_B.clip(1), forecasts.sizes[0]) for one_B in sums]


def _error_model_inputs(task: Forecast, forecasts: Forecasts) -> tuple[Floats, Floats]:
    """Return the (B, 1) unit of each window's errors, and (B * H, F): what else their size depends on.

    That is the step ahead, how noisy the series is and has just been, how large the forecast is, and how far its parts
    disagree.
    """
    (usual_B, level_B), blend_BH = forecasts.sizes, forecasts.blend
    seen_B = np.isfinite(forecasts.windows.read(forecasts.windows.panel.values_T, _RECENT_STEPS, 0)).sum(axis=1)
    level_B = np.where(level_B > 0, level_B, task.typical / _RECENT_STEPS)
    seen_B = seen_B.clip(1)  # A few values understate how much a series varies.
    usual_B = np.maximum(usual_B, np.maximum(1e-4, 0.5 / seen_B**3) * level_B)
    unit_B1 = (usual_B * (1 + 1 / seen_B))[:, None]
    ahead_H, spread_BH = np.arange(1, task.horizon + 1), np.std(list(forecasts.parts.values()), axis=0)
    features = [np.log(ahead_H), ahead_H / task.horizon, np.log(unit_B1 / level_B[:, None])]
    features += [np.log(np.abs(blend_BH) / level_B[:, None] + 0.05), np.log(spread_BH / unit_B1 + 0.3)]
    features += [np.log(one_B[:, None] / unit_B1 + 0.3) for one_B in _recent_surprises(task, forecasts)]
    return unit_B1, 3 * np.stack(np.broadcast_arrays(*features), axis=2).reshape(blend_BH.size, -1)


def calibrate_forecasts(task: Forecast, forecasts: Forecasts) -> Conformal | None:
    """Return the calibration from a back-test, or None if it scored too few values."""
    forecasts = forecasts.take(slice(max(1, _MOST_CELLS // task.horizon)))
    (unit_B1, features), windows = _error_model_inputs(task, forecasts), forecasts.windows
    truth = (windows.truth / unit_B1).ravel()
    groups = windows.series_B[:, None] if windows.has_many_series else windows.steps(0, task.horizon)
    groups = np.broadcast_to(groups, windows.truth.shape).ravel()
    if len(np.unique(groups[known := np.isfinite(truth)])) < 2:
        return None
    predicted = (forecasts.blend / unit_B1).ravel()
    return Conformal.for_numbers(predicted[known], truth[known], features[known], ranks(groups[known]))


def forecast_intervals(task: Forecast, conformal: Conformal, forecasts: Forecasts, coverage: float) -> list[Floats]:
    """Return the (B, H) lower and upper ends."""
    unit_B1, features = _error_model_inputs(task, forecasts)
    ends = conformal.intervals((forecasts.blend / unit_B1).ravel(), features, coverage)
    return [end.reshape(forecasts.blend.shape) * unit_B1 for end in ends]


def _usual_intervals(task: Forecast, conformal: Conformal | None, forecasts: Forecasts) -> list[Floats]:
    with suppress(ConfigError):  # The back-test was too short for them.
        return forecast_intervals(task, conformal, forecasts, COVERAGE) if conformal else []
    return []


def score_forecasts(task: Forecast, conformal: Conformal | None, forecasts: Forecasts) -> dict[str, Any]:
    """Return the scores of forecasts whose truth is known: overall, by step ahead, and of their intervals."""
    truth_BH, found = forecasts.windows.truth, {"rows": len(forecasts.windows), **task.scores(forecasts)}
    is_known_BH, ends = np.isfinite(truth_BH), _usual_intervals(task, conformal, forecasts)
    is_covered_BH = ends and (ends[0] <= truth_BH) & (truth_BH <= ends[1])
    if ends:
        covered, width = is_covered_BH[is_known_BH].mean(), np.median(ends[1] - ends[0])
        found["coverage"] = {"promised": COVERAGE, "covered": float(covered), "width": float(width)}
    found["steps"] = [
        {"first": int(some[0]) + 1, "last": int(some[-1]) + 1}
        | {"mae": float(np.nanmean(np.abs(forecasts.blend - truth_BH)[:, some]))}
        | ({"width": float(np.mean((ends[1] - ends[0])[:, some]))} if ends else {})
        for some in np.array_split(np.arange(task.horizon), min(task.horizon, _MOST_STEP_ROWS))
        if is_known_BH[:, some].any()
    ]
    return found


def plots_of(task: Forecast, conformal: Conformal | None, forecasts: Forecasts) -> list[dict[str, Any]]:
    """Return the history, the forecast and its interval for a few series, from the largest down to the smallest."""
    order = np.argsort(-forecasts.sizes[1], kind="stable")
    places = np.arange(count := min(len(order), _MOST_PLOTS))
    forecasts = forecasts.take(order[places + (len(order) - count) * places**2 // max(1, count - 1) ** 2])
    windows, layout, ends = forecasts.windows, task.layout, _usual_intervals(task, conformal, forecasts)
    before = int(np.clip(3 * max(task.horizon, task.season), 24, _MOST_PLOTTED_STEPS))
    values, steps = windows.read(windows.panel.values_T, before, task.horizon), windows.steps(before, task.horizon)
    named = windows.panel.table.take(windows.panel.named_by_S)
    with collect(muted=True):
        names = [
            named.strings(key).gather(windows.series_B) for key in layout.keys if not is_personal_column(named, key)
        ]

    def listed(numbers: Floats) -> list[float | None]:
        return [None if np.isnan(one) else float(f"{one:.6g}") for one in numbers]

    return [
        {
            "name": shortened(" · ".join(column[row] or "" for column in names), _LONGEST_NAME),
            "dates": layout.labels(layout.frequency.times(steps[row, start:])),
            "values": listed(values[row, start:]),
            "predicted": listed(forecasts.blend[row]),
            "interval": [listed(end[row]) for end in ends],
        }
        for row, start in enumerate(np.isfinite(values).argmax(axis=1).tolist())
    ]

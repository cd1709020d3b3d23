"""Forecasting: the next values of each series in a table with dates."""

# B windows, H steps ahead

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from addnorm.core.arrays import Array, Floats
from addnorm.core.config import Settings, listed
from addnorm.core.errors import ConfigError, DataError, listing
from addnorm.core.libraries import stats
from addnorm.core.messages import lookup, message
from addnorm.core.notices import notify
from addnorm.data.io.table import Rows, Table
from addnorm.data.series.layout import Layout
from addnorm.data.series.numbering import ranks
from addnorm.data.series.panel import Panel, Windows
from addnorm.data.series.wide import as_long, period_columns
from addnorm.data.tabular.numbers import Numbers, note_ambiguity, parse_numbers, refuse_other_currency
from addnorm.data.tabular.target import require_target
from addnorm.data.tabular.totals import without_footer
from addnorm.tasks.base.task import DataFormat, Task
from addnorm.tasks.metrics import Metrics

METRICS = ("mase", "wape", "rmse")
PARTS = ("mlps", "seasonal_naive", "theta")  # What a forecast is blended from. The last two are also its baselines.
_WIDE_TARGET = "value"
_LARGEST = 1e30  # The network computes in float32.
_MANY_ZEROS = 0.3  # With a larger share of zeros, the median says little of what will be sold in all.


class Forecasts(NamedTuple):
    """Some windows, with the outputs that `nn.forecaster.Forecaster` gave for them."""

    windows: Windows
    outputs: Floats

    def take(self, rows: Rows | slice) -> "Forecasts":
        return Forecasts(self.windows.take(rows), self.outputs[rows])

    @property
    def blend(self) -> Floats:
        return self.outputs[:, : self.windows.panel.horizon]

    @property
    def parts(self) -> dict[str, Floats]:
        each = np.split(self.outputs[:, self.windows.panel.horizon : -2], len(PARTS), axis=1)
        return dict(zip(PARTS, each, strict=True))

    @property
    def sizes(self) -> tuple[Floats, Floats]:
        """The usual one-step error in each window, and its mean absolute value."""
        return self.outputs[:, -2], self.outputs[:, -1]


class Actuals(NamedTuple):
    """What followed some origins, with the divisor of each one's MASE."""

    truth_BH: Floats  # NaN where it is not known.
    scales_B: Floats

    @classmethod
    def of(cls, windows: Windows, season: int) -> Self:
        return cls(windows.truth, windows.naive_errors(season))

    def errors(self, forecasts_BH: Floats, metric: str) -> Floats:
        """Return each window's term of a metric, or NaN. Their mean is the metric, or for RMSE its square."""
        misses_BH, counts_B = np.nan_to_num(forecasts_BH - self.truth_BH), np.isfinite(self.truth_BH).sum(axis=1)
        if metric == "rmse":
            return np.square(misses_BH).sum(axis=1) / counts_B.mean()
        usual = self.scales_B * counts_B if metric == "mase" else np.nansum(np.abs(self.truth_BH), axis=1).mean()
        return np.abs(misses_BH).sum(axis=1) / np.where(usual > 0, usual, np.nan)

    def score(self, forecasts_BH: Floats) -> Metrics:
        """Return the metrics that are defined. MASE leaves out a series that has never changed."""
        terms = {name: self.errors(forecasts_BH, name) for name in METRICS}
        means = {name: float(np.nanmean(each)) for name, each in terms.items() if np.isfinite(each).any()}
        return means | {"rmse": means["rmse"] ** 0.5}


def _numbers(table: Table, target: str, decimal: str | None = None, unit: str | None = None) -> Numbers:
    """Read the target. A few cells such as 缺货 count as empty, but many are an error."""
    table.require_reconciled(target)
    numbers = parse_numbers(table, target, decimal, unit)
    is_huge, count = np.abs(numbers.values) > _LARGEST, int(numbers.unreadable.sum())
    if is_huge.any() or count > np.isfinite(numbers.values).sum():
        row = int((is_bad := is_huge if is_huge.any() else numbers.unreadable).argmax())
        cell = table.strings(target)[row][:40]
        raise DataError(
            message("forecast-not-number", where=table.where(row), column=target, cell=cell, count=is_bad.sum())
        )
    if count:
        cells = listing(table.strings(target).filter(numbers.unreadable).unique(maintain_order=True), 3)
        notify(message("target-unreadable", where=table.in_column(target), count=count, cells=cells))
    note_ambiguity(table, target, numbers)
    return numbers


@dataclass(frozen=True, kw_only=True)
class Forecast(Task):
    name = "forecast"
    data_format = DataFormat.SERIES
    headline = "mase"
    is_error = True
    more_data = "history"

    target: str
    horizon: int
    layout: Layout
    metric: str = headline
    is_metric_given: bool = False
    decimal: str = "."
    unit: str = ""
    currency: str = ""
    typical: float = 1.0  # The median size of the training values that are not 0.

    @classmethod
    def find(cls, table: Table, settings: Settings) -> tuple[Self, Panel]:
        """Return the task for a training table, and its series."""
        if settings.horizon is None:
            raise ConfigError(message("forecast-needs-horizon"))
        if settings.metric not in (None, *METRICS):
            raise ConfigError(message("forecast-unknown-metric", metric=settings.metric, metrics=", ".join(METRICS)))
        table, target = without_footer(table, settings), settings.target
        if period_columns(table, target)[0] and not (target and table.has(target)):
            target = target or _WIDE_TARGET
            table = as_long(table, target, [part for name in settings.series for part in (name, *listed(name))])
        numbers = _numbers(table, target := require_target(table, target))
        layout = Layout.find(table, target, numbers.values, settings)
        panel = layout.read(table, numbers.values, settings.horizon)
        if not np.ptp(values := panel.values_T[~np.isnan(panel.values_T)]):
            raise DataError(message("target-constant", source=table.source, column=target, value=values[0]))
        task = cls(
            target=target,
            horizon=settings.horizon,
            layout=layout,
            metric=settings.metric or ("rmse" if np.mean(values == 0) > _MANY_ZEROS else cls.headline),
            is_metric_given=bool(settings.metric),
            decimal=numbers.decimal,
            unit=numbers.unit,
            currency=numbers.currency,
            typical=float(np.median(np.abs(values[values != 0]))),
        )
        return task, panel

    @property
    def season(self) -> int:
        return self.layout.frequency.season

    def read(self, table: Table, settings: Settings) -> Panel:
        """Return the series of a table like that of training."""
        table = without_footer(table, settings).aliased(self.target, settings.target)
        if not table.has(self.target) and period_columns(table, self.target)[0]:
            table = as_long(table, self.target, self.layout.keys)
        table.require([*self.layout.names, self.target])
        numbers = _numbers(table, self.target, self.decimal, self.unit or None)
        refuse_other_currency(table, self.target, numbers, self.currency)
        return self.layout.read(table, numbers.values, self.horizon)

    def aims_at_mean(self, history_BW: Array) -> Array:
        """Return a mask of the windows whose forecast is the expected value. That of the others is the median."""
        if self.is_metric_given:
            return np.full(len(history_BW), self.metric == "rmse")
        has_many_zeros = (history_BW == 0).sum(axis=1) > _MANY_ZEROS * np.isfinite(history_BW).sum(axis=1)
        return has_many_zeros | (self.metric == "rmse")

    def main_metric(self, metrics: Metrics) -> str:
        return self.metric if self.metric in metrics else "rmse"

    def scores(self, forecasts: Forecasts) -> dict[str, Any]:
        """Return the metrics of the blend beside those of its two classical parts, and whether its lead is clear."""
        windows, actuals = forecasts.windows, Actuals.of(forecasts.windows, self.season)
        metric = self.main_metric(metrics := actuals.score(forecasts.blend))
        theirs = {name: actuals.score(forecasts.parts[name]) for name in PARTS[1:]}
        best = min(theirs, key=lambda name: theirs[name][metric])
        ours_B, rival_B = (actuals.errors(one, metric) for one in (forecasts.blend, forecasts.parts[best]))
        groups_B = ranks(windows.groups[is_scored_B := np.isfinite(ours_B)])
        width, lead_width = (_margin(terms_B[is_scored_B], groups_B) for terms_B in (ours_B, rival_B - ours_B))
        ends = np.nanmean(ours_B) + np.array([-width, width])
        return {
            "metrics": metrics,
            "headline": metric,
            "interval": (ends.clip(0) ** (0.5 if metric == "rmse" else 1)).tolist() if 0 < width < np.inf else None,
            "baselines": {
                name: {"description": lookup("baseline-name", name), "metrics": theirs[name]} for name in theirs
            },
            "not_beaten": [
                name for name in sorted(theirs, key=lambda one: one == best) if theirs[name][metric] <= metrics[metric]
            ],
            "leads": bool(np.nanmean(rival_B - ours_B) > lead_width),
        }


def _margin(terms_B: Floats, groups_B: Rows) -> float:
    """Return the half-width of the 95% interval of the terms' mean, where only the groups are independent."""
    if (count := int(groups_B.max()) + 1) < 2:
        return np.inf
    variance = np.square(np.bincount(groups_B, terms_B - terms_B.mean())).sum() * count / (count - 1)
    return float(stats.t.ppf(0.975, count - 1) * variance**0.5 / len(terms_B))

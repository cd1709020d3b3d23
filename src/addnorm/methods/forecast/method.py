"""The method for forecasts: its sizes, its schedule, and the blend that the back-test supports."""

# B windows, H steps ahead, P parts

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from addnorm.core.arrays import Floats
from addnorm.core.config import given_or
from addnorm.core.libraries import optimize
from addnorm.data.series.calendar import calendar_features, has_holidays, holiday_evidence
from addnorm.data.series.covariates import Covariates
from addnorm.data.series.frequency import DAY, WEEK
from addnorm.methods.base import Fitted
from addnorm.methods.forecast.predictor import ForecastPredictor
from addnorm.methods.forecast.problem import ForecastProblem
from addnorm.methods.forecast.spec import EncodedPanel, ForecasterConfig, ForecasterSpec, SeriesPreprocessor
from addnorm.methods.neural.method import NetworkMethod
from addnorm.methods.neural.sizing import check_table_network
from addnorm.tasks.base.task import DataFormat, Head, Task
from addnorm.tasks.forecast import PARTS, Actuals, Forecasts
from addnorm.tasks.problem.source import Source
from addnorm.train.batching import batch_count
from addnorm.train.schedule import DataSize, Defaults, TrainingOptions

if TYPE_CHECKING:
    from torch import nn

    from addnorm.methods.forecast.training import ForecastModule
    from addnorm.train.hardware import Hardware
    from addnorm.train.run import Run

_MEMBERS, _HIDDEN, _DROPOUT = 6, (128, 128), 0.1
_SEASONS, _LONGEST_WINDOW, _YEAR = 14, 672, 365 * DAY
_RECENT_STEPS, _RECENT_HOURS = 14, 4  # Of a column that is known only for the past. Neighbouring hours say the same.
_BATCH_STEPS = 50_000  # The most steps, over all its windows, in a batch.
_STEP_FACTORS = {"fast": 0.4, "best": 3.0}


@dataclass(frozen=True, kw_only=True)
class ForecastOptions(TrainingOptions):
    members: int | None
    hidden: tuple[int, ...] | None
    quality: str | None
    holidays: bool | None


def _lengths(problem: ForecastProblem) -> tuple[int, int, int, int]:
    """Return the season that the network uses, its window, and the MLPs' shortest and longest look-backs."""
    horizon, season, length = problem.task.horizon, problem.task.season, int(problem.panel.lengths_S.max())
    seconds, season = problem.task.layout.frequency.seconds, season if 2 * season <= _LONGEST_WINDOW else 1
    shortest, longest = (
        max(round(1.5 * horizon), 2 * season, 8),
        max(4 * horizon, (8 if 0 < seconds < WEEK else 3) * season, 16),
    )
    window = min(max(4 * horizon, _SEASONS * season, 48), max(_LONGEST_WINDOW, horizon))
    if 0 < seconds < DAY and 1 < season <= min(_LONGEST_WINDOW, length) / (3 * 7):  # Hours repeat weekly, too.
        season, window = 7 * season, max(window, 3 * 7 * season)
    window = season * math.ceil(min(window, max(length, 2 * season)) / season)
    return season, window, min(shortest, window), min(longest, window)


def _usual_spread(problem: ForecastProblem, window: int) -> float:
    """Return the median window's mean absolute deviation over its level, before the back-test's values."""
    first = problem.back_test.take(np.argsort(problem.back_test.origins_B, kind="stable")[:1000])
    values_BW = replace(first, origins_B=np.full(len(first), problem.cut_off)).read(problem.panel.values_T, window, 0)
    values_BW = values_BW[np.nansum(np.abs(values_BW), axis=1) > 0]
    deviations_BW = np.abs(values_BW - np.nanmean(values_BW, axis=1, keepdims=True))
    return (
        float(np.median(np.nansum(deviations_BW, axis=1) / np.nansum(np.abs(values_BW), axis=1)))
        if len(values_BW)
        else 1.0
    )


def _uses_holidays(problem: ForecastProblem, options: ForecastOptions) -> bool:
    """Return whether to use China's holidays. A table in Chinese needs little evidence for them, and others much."""
    if options.holidays is not None:
        return options.holidays
    frequency, table = problem.task.layout.frequency, problem.panel.table
    is_chinese = bool(re.search("[一-鿿]", str([*table.columns, *table.frame.row(0)])))
    if is_chinese and frequency.seconds <= DAY:
        return True
    return holiday_evidence(problem.panel, frequency) < (0.5 if is_chinese else 0.001)


def blend_shares(forecasts: Forecasts, problem: ForecastProblem) -> Floats:
    """Return the weights of the parts with the least loss, drawn towards a prior as far as the back-test is short.

    The prior trusts the MLPs by the number of horizons that they could learn from.
    """
    task, windows, parts_BHP = problem.task, forecasts.windows, np.stack(list(forecasts.parts.values()), axis=2)
    actuals, learnt = Actuals.of(windows, task.season), problem.panel.lengths_S.sum() / task.horizon
    trust = 0.25 + 0.5 * learnt / (learnt + 100)
    prior = np.array([trust, 0.0, 1 - trust])
    metric = task.main_metric(actuals.score(parts_BHP @ prior))
    # Series that are scored on the same dates meet the same events, so that many of them count for few.
    independent = (np.ptp(windows.origins_B) / task.horizon + 1) * len(np.unique(windows.series_B)) ** 0.5
    before = np.nanmean(actuals.errors(parts_BHP @ prior, metric))

    def cost(shares: Floats) -> float:
        loss = np.nanmean(actuals.errors(parts_BHP @ shares, metric)) / (before or 1)
        return float(loss + np.square(shares - prior).sum() / independent)

    whole = {"type": "eq", "fun": lambda shares: shares.sum() - 1}
    shares = optimize.minimize(cost, prior, method="SLSQP", bounds=[(0, 1)] * len(PARTS), constraints=whole).x.round(2)
    return shares / shares.sum()


@dataclass(frozen=True, kw_only=True)
class ForecastMethod(NetworkMethod[ForecastProblem, ForecasterSpec]):
    kind = ForecasterSpec.kind
    Options, Spec, Predictor, Problem = ForecastOptions, ForecasterSpec, ForecastPredictor, ForecastProblem
    precision = "fp32"

    options: ForecastOptions

    @classmethod
    def suits(cls, source: Source, task: type[Task]) -> bool:
        return task.data_format == DataFormat.SERIES

    @classmethod
    def propose(cls, problem: ForecastProblem, options: ForecastOptions) -> Self:
        task, panel, (season, window, shortest, longest) = problem.task, problem.panel, _lengths(problem)
        frequency, span = (
            task.layout.frequency,
            task.layout.frequency.times(np.array([panel.first_S.min(), problem.cut_off])),
        )
        calendar = {"yearly": bool(0 < frequency.seconds <= WEEK and np.ptp(span) >= 2 * _YEAR)}
        calendar["holidays"] = has_holidays(frequency) and _uses_holidays(problem, options)
        inputs = SeriesPreprocessor(
            columns=problem.columns,
            horizon=task.horizon,
            window=window,
            calendar_width=calendar_features(frequency, panel.end_S[:1], **calendar).shape[1],
            covariates=Covariates.fit(panel, task.layout, problem.facts["covariates"], problem.columns),
            **calendar,
        )
        members, hidden = given_or(options.members, _MEMBERS), list(given_or(options.hidden, _HIDDEN))
        check_table_network(hidden, members)
        config = ForecasterConfig(
            season=season,
            look_backs=np.geomspace(longest, shortest, members).round().astype(int).tolist(),
            recent=min(window, _RECENT_HOURS if 0 < frequency.seconds < DAY else _RECENT_STEPS),
            hidden=hidden,
            dropout=given_or(options.dropout, _DROPOUT),
            never_negative=bool(np.nanmin(panel.values_T) >= 0),
            spread=_usual_spread(problem, window),
        )
        return cls(options=options, network=ForecasterSpec(preprocessor=inputs, config=config))

    def _encoded(self, problem: ForecastProblem) -> EncodedPanel:
        return problem.once(EncodedPanel, self.spec.preprocessor, problem.task.layout, problem.panel)

    def set_up(self, problem: ForecastProblem) -> Self:
        self._encoded(problem)
        return self

    def facts(self, problem: ForecastProblem) -> dict[str, Any]:
        return super().facts(problem) | {"holidays": self.spec.preprocessor.holidays}

    def module(self, problem: ForecastProblem, hardware: Hardware) -> ForecastModule:
        from addnorm.methods.forecast.training import ForecastModule

        return ForecastModule(hardware, self.spec, problem, self._encoded(problem))

    def initialise(self, problem: ForecastProblem, head: Head) -> nn.Module:
        from addnorm.methods.forecast.training import BothForecasters

        fewer = replace(self.spec.config, look_backs=self.spec.config.look_backs[::2])  # Enough for a back-test.
        return BothForecasters(replace(self.spec, config=fewer).build(head), self.spec.build(head))

    def defaults(self, size: DataSize) -> Defaults:
        inputs = self.spec.preprocessor
        batch_size = int(np.clip(_BATCH_STEPS // (inputs.window + inputs.horizon), 32, 256))
        has_effects = any(inputs.features[:2])  # They take longer to learn than the corrections, which soon overfit.
        steps = np.clip((7.5 if has_effects else 2.2) * size.examples**0.5, 40, 1000) * _STEP_FACTORS.get(
            self.options.quality or "", 1.0
        )
        epochs = (round(steps) - 0.5) / batch_count(size.examples, batch_size)
        return Defaults(
            epochs=epochs,
            batch_size=batch_size,
            lr=0.01,
            weight_decay=0.1,
            warmup=0.02,
            optimizer="muon",
            validations=1,
        )

    def fit(self, problem: ForecastProblem, run: Run) -> Fitted:
        state = self.train(problem, run)
        final: Any = state.network.get_submodule("final")
        if not run.context.is_main:  # Only rank 0 validates.
            return self.trained(problem.task, replace(state, network=final))
        outputs = state.best_predictions.numpy().copy()
        forecasts = Forecasts(problem.back_test.take(slice(len(outputs))), outputs)
        final.shares.copy_(final.shares.new_tensor(shares := blend_shares(forecasts, problem)))
        forecasts.blend[:] = np.stack(list(forecasts.parts.values()), axis=2) @ shares
        fitted = self.trained(problem.task, replace(state, network=final), predictions=outputs)
        return replace(fitted, results=fitted.results | {"shares": dict(zip(PARTS, shares.tolist(), strict=True))})

    def score(self, problem: ForecastProblem, fitted: Fitted) -> Fitted:
        assert fitted.predictions is not None
        forecasts = Forecasts(problem.back_test.take(slice(len(fitted.predictions))), fitted.predictions)
        results, scores = dict(fitted.results), problem.task.scores(forecasts)
        actuals, shares = Actuals.of(forecasts.windows, problem.task.season), results.pop("shares")
        parts = {name: {"weight": shares[name], "metrics": actuals.score(own)} for name, own in forecasts.parts.items()}
        return replace(fitted, results=results | scores | {"parts": parts}, forecasts=forecasts)

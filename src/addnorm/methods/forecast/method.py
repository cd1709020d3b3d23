"""The method for forecasts: it trains the MLPs, and blends them as the back-test supports."""

# B windows, H steps ahead, P parts

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from addnorm.core.arrays import Floats
from addnorm.core.config import given_or
from addnorm.core.libraries import optimize
from addnorm.data.series.calendar import calendar_features
from addnorm.data.series.covariates import Covariates
from addnorm.methods.base import Fitted
from addnorm.methods.forecast.predictor import ForecastPredictor
from addnorm.methods.forecast.presets import (
    choose_lengths,
    training_defaults,
    uses_holidays,
    uses_time_of_year,
    usual_spread,
)
from addnorm.methods.forecast.problem import ForecastProblem
from addnorm.methods.forecast.spec import EncodedPanel, ForecasterConfig, ForecasterSpec, SeriesPreprocessor
from addnorm.methods.neural.method import NetworkMethod
from addnorm.methods.neural.sizing import check_table_network
from addnorm.tasks.base.task import DataFormat, Head, Task
from addnorm.tasks.forecast import PARTS, Actuals, Forecasts
from addnorm.tasks.problem.source import Source
from addnorm.train.schedule import DataSize, Defaults, TrainingOptions

if TYPE_CHECKING:
    from torch import nn

    from addnorm.methods.forecast.training import ForecastModule
    from addnorm.train.hardware import Hardware
    from addnorm.train.run import Run

_MEMBERS, _HIDDEN, _DROPOUT = 6, (128, 128), 0.1


@dataclass(frozen=True, kw_only=True)
class ForecastOptions(TrainingOptions):
    members: int | None
    hidden: tuple[int, ...] | None
    quality: str | None
    holidays: bool | None


def _stacked_parts(forecasts: Forecasts) -> Floats:
    """Return (B, H, P)."""
    return np.stack(list(forecasts.parts.values()), axis=2)


def blend_shares(forecasts: Forecasts, problem: ForecastProblem) -> Floats:
    """Return the weights of the parts with the least loss, drawn towards a prior as far as the back-test is short.

    The prior trusts the MLPs by the number of horizons that they could learn from.
    """
    task, windows, parts_BHP = problem.task, forecasts.windows, _stacked_parts(forecasts)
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
        task, panel, lengths = problem.task, problem.panel, choose_lengths(problem)
        calendar = {"yearly": uses_time_of_year(problem), "holidays": uses_holidays(problem, options.holidays)}
        inputs = SeriesPreprocessor(
            columns=problem.columns,
            horizon=task.horizon,
            window=lengths.window,
            calendar_width=calendar_features(task.layout.frequency, panel.end_S[:1], **calendar).shape[1],
            covariates=Covariates.fit(panel, task.layout, problem.facts["covariates"], problem.columns),
            **calendar,
        )
        members, hidden = given_or(options.members, _MEMBERS), list(given_or(options.hidden, _HIDDEN))
        check_table_network(hidden, members)
        config = ForecasterConfig(
            season=lengths.season,
            look_backs=np.geomspace(lengths.longest, lengths.shortest, members).round().astype(int).tolist(),
            recent=lengths.recent,
            hidden=hidden,
            dropout=given_or(options.dropout, _DROPOUT),
            never_negative=bool(np.nanmin(panel.values_T) >= 0),
            spread=usual_spread(problem, lengths.window),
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
        return training_defaults(self.spec.preprocessor, size.examples, self.options.quality)

    def fit(self, problem: ForecastProblem, run: Run) -> Fitted:
        state = self.train(problem, run)
        final: Any = state.network.get_submodule("final")
        if not run.context.is_main:  # Only rank 0 validates.
            return self.trained(problem.task, replace(state, network=final))
        outputs = state.best_predictions.numpy().copy()
        forecasts = Forecasts(problem.back_test.take(slice(len(outputs))), outputs)
        final.shares.copy_(final.shares.new_tensor(shares := blend_shares(forecasts, problem)))
        forecasts.blend[:] = _stacked_parts(forecasts) @ shares
        fitted = self.trained(problem.task, replace(state, network=final), predictions=outputs)
        return replace(fitted, results=fitted.results | {"shares": dict(zip(PARTS, shares.tolist(), strict=True))})

    def score(self, problem: ForecastProblem, fitted: Fitted) -> Fitted:
        assert fitted.predictions is not None
        forecasts = Forecasts(problem.back_test.take(slice(len(fitted.predictions))), fitted.predictions)
        results, scores = dict(fitted.results), problem.task.scores(forecasts)
        actuals, shares = Actuals.of(forecasts.windows, problem.task.season), results.pop("shares")
        parts = {name: {"weight": shares[name], "metrics": actuals.score(own)} for name, own in forecasts.parts.items()}
        return replace(fitted, results=results | scores | {"parts": parts}, forecasts=forecasts)

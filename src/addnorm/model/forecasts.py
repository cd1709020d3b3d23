"""Using a forecaster, which gives a row for each series and future date."""

# S series, H steps ahead

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, cast

import numpy as np
import polars as pl

from addnorm.analysis.conformal import Conformal
from addnorm.analysis.findings import Findings, from_summary
from addnorm.analysis.forecasts import calibrate_forecasts, forecast_intervals, plots_of, score_forecasts
from addnorm.analysis.reference import Reference
from addnorm.core.arrays import Floats
from addnorm.core.config import PREDICTING, Settings
from addnorm.core.errors import DataError, ModelError
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify
from addnorm.data.io.chunks import Reader
from addnorm.data.io.read import Data, read_each, read_table
from addnorm.data.io.table import Table
from addnorm.data.series.panel import Panel
from addnorm.data.tabular.filling import filled_down
from addnorm.data.tabular.totals import without_totals
from addnorm.methods.base import Fitted
from addnorm.methods.protocols import Forecasting
from addnorm.model.inference import Inference
from addnorm.model.job import Chunk, Job
from addnorm.tasks.forecast import Forecasts


@dataclass(frozen=True)
class _FutureRows(Table):
    """The series and the dates that are to be forecast, with their history."""

    panel: Panel = field(kw_only=True)


def _read_panel(predictor: Forecasting, data: Data, settings: Settings) -> Panel:
    task, expected = predictor.task, [*predictor.columns, *filter(None, [settings.target])]
    # A file of plans for the future may lack the target, and any other column but these.
    table = read_each(
        data, lambda one: without_totals(read_table(one, settings, expected), settings), task.layout.names
    )
    return task.read(filled_down(table, settings, [task.target]), settings)


def _with_new_series(panel: Panel, values: Floats, quantile: float) -> Floats:
    """Return (S, H) from the values of the series that have a history. Each other gets a quantile of the latest."""
    has_history_S, every_SH = panel.lengths_S > 0, np.empty((len(panel), panel.horizon))
    every_SH[has_history_S] = values
    if not has_history_S.all():
        every_SH[~has_history_S] = np.quantile(
            values[panel.end_S[has_history_S] == panel.end_S.max()], quantile, axis=0
        )
    return every_SH


@dataclass(frozen=True)
class _ForecastJob(Job):
    is_by_row = False

    predictor: Forecasting
    conformal: Conformal | None

    def whole(self, data: Data) -> Chunk:
        panel, horizon = _read_panel(self.predictor, data, self.settings), self.predictor.task.horizon
        steps = (panel.end_S[:, None] + np.arange(horizon)).ravel()
        frame = self.predictor.task.layout.written(panel, np.arange(len(panel)).repeat(horizon), steps)
        return Chunk(rows := _FutureRows(panel.table.source, frame, 1 + np.arange(len(frame)), panel=panel), rows)

    def inputs_of_chunks(self, head: Table) -> Callable[[Table], Table]:
        raise NotImplementedError  # A series' rows may be anywhere in the files, so they are read whole.

    def predict(self, inputs: Table) -> pl.DataFrame:
        panel, coverage = cast(_FutureRows, inputs).panel, self.settings.coverage
        if new := int((panel.lengths_S == 0).sum()):
            notify(message("forecast-new-series", source=inputs.source, count=new))
        if ended := int((panel.end_S + panel.horizon <= panel.end_S.max()).sum()):
            notify(message("forecast-ended-series", source=inputs.source, count=ended))
        forecasts = self.predictor.forecasts(panel.latest(), is_back_test=False)
        columns = {"prediction": _with_new_series(panel, forecasts.blend, 0.5)}
        if coverage and self.conformal:
            lower, upper = forecast_intervals(self.predictor.task, self.conformal, forecasts, coverage)
            columns["lower"] = _with_new_series(panel, lower, (1 - coverage) / 2)
            columns["upper"] = _with_new_series(panel, upper, (1 + coverage) / 2)
        return pl.DataFrame({name: values.ravel() for name, values in columns.items()})


@dataclass(frozen=True)
class ForecastInference(Inference):
    is_by_row = False

    @classmethod
    def of_run(cls, problem: Any, fitted: Fitted) -> Self:
        assert fitted.forecasts is not None
        conformal = calibrate_forecasts(problem.task, fitted.forecasts)
        return cls(fitted.predictor, conformal, Reference(columns={}, **vars(problem.record())))

    @property
    def _forecaster(self) -> Forecasting:
        return cast(Forecasting, self.predictor)

    @property
    def target(self) -> str:
        return self._forecaster.task.target

    def example_rows(self) -> list[dict[str, Any]]:
        layout = self._forecaster.task.layout
        dates = layout.dates.written(layout.frequency.times(np.zeros(1, np.int64)), has_clock=True)
        return [dict.fromkeys(self.predictor.columns) | {one.name: one[0] for one in dates} | {self.target: 1.0}]

    def rows_to_check(self, data: Data, reading: Mapping[str, Any]) -> Table:
        raise ModelError(message("export-forecast-in-float"))

    def job(self, reading: Mapping[str, Any]) -> Job:
        if unsuited := [name for name in PREDICTING if name != "coverage" and reading.get(name)]:
            raise ModelError(message("flag-unsuited-task", flag=f"--{unsuited[0]}", task=self.predictor.task.name))
        settings = Settings.for_inference(reading, "coverage")
        if settings.coverage:
            if self.conformal is None:
                raise ModelError(message("coverage-no-scores"))
            self.conformal.threshold(settings.coverage)
        return _ForecastJob(Reader(partial(read_table, settings=settings), settings), self._forecaster, self.conformal)

    def _back_test(self, data: Data, reading: Mapping[str, Any]) -> tuple[Forecasts, bool]:
        """Forecast each series' last values from those before. Also return whether the model trained on them."""
        panel = _read_panel(self._forecaster, data, Settings.for_inference(reading, "target"))
        if not len(windows := panel.latest(panel.horizon)):
            raise DataError(message("forecast-no-history", source=panel.table.source, horizon=panel.horizon))
        if short := len(panel) - len(windows):
            notify(message("forecast-short-unscored", source=panel.table.source, count=short, horizon=panel.horizon))
        is_seen = self.reference is not None and self.reference.new_rows(windows.checksums()) is not None
        return self._forecaster.forecasts(windows, is_back_test=True), is_seen

    def evaluation(self, data: Data, reading: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
        forecasts, is_seen = self._back_test(data, reading)
        return score_forecasts(self._forecaster.task, self.conformal, forecasts), is_seen

    def examine_data(self, data: Data, reading: Mapping[str, Any], seconds: float) -> tuple[Findings, bool]:
        (forecasts, is_seen), task = self._back_test(data, reading), self._forecaster.task
        return score_forecasts(task, self.conformal, forecasts) | {
            "plots": plots_of(task, self.conformal, forecasts)
        }, is_seen

    def examine_validation(self, summary: Mapping[str, Any], fitted: Fitted | None, seconds: float) -> Findings:
        if fitted is None or fitted.forecasts is None:
            return from_summary(summary)
        task, panel = self._forecaster.task, fitted.forecasts.windows.panel
        latest = panel.latest()
        with collect(muted=True):
            ahead = self._forecaster.forecasts(
                latest.take(np.isin(latest.series_B, fitted.forecasts.windows.series_B)), is_back_test=False
            )
        return score_forecasts(task, self.conformal, fitted.forecasts) | {
            "plots": plots_of(task, self.conformal, ahead)
        }

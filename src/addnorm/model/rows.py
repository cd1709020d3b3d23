"""Using a model of labelled rows, which predicts in the target's own labels or units."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import polars as pl

from addnorm.analysis.acceptance import Acceptance
from addnorm.analysis.coverage import Intervals, PredictionSets, calibrate, covering
from addnorm.analysis.drift import measure_drift
from addnorm.analysis.evaluation import compare_models, make_reference, rows_to_score, saved_baselines, score_rows
from addnorm.analysis.explanations import explanation_columns, require_explainable
from addnorm.analysis.findings import Findings, examine_rows, from_summary
from addnorm.analysis.hints import ColumnHint, column_hints
from addnorm.analysis.intervals import Scored
from addnorm.analysis.suggestions import suggest_rows
from addnorm.analysis.unlabelled import examine_unlabelled
from addnorm.core.arrays import Array, Floats
from addnorm.core.config import PREDICTING, Settings
from addnorm.core.errors import ConfigError, DataError, ModelError
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify
from addnorm.data.io.entity_columns import entity_columns
from addnorm.data.io.read import Data, read_table
from addnorm.data.io.results import Results
from addnorm.data.io.table import Table, match_name
from addnorm.data.tabular.features import Features
from addnorm.data.text.seen import TrainingRecord
from addnorm.methods.base import Fitted
from addnorm.methods.predictor import LabelledPredictor
from addnorm.model.inference import Inference
from addnorm.model.job import Chunk, Job
from addnorm.model.reading import (
    adjusted,
    inputs_of_chunks,
    read_inputs,
    read_to_predict,
    read_to_score,
    reader_for,
    settings_for,
)
from addnorm.tasks.classify import Classify
from addnorm.tasks.problem.labelled import LabelledProblem


@dataclass(frozen=True)
class _RowJob(Job):
    predictor: LabelledPredictor
    coverage: Intervals | PredictionSets | None
    acceptance: Acceptance | None

    @property
    def features(self) -> Features | None:
        return self.predictor.features

    def whole(self, data: Data) -> Chunk:
        table, inputs = read_inputs(self.predictor, data, self.settings)
        return Chunk(table, replace(inputs, counts=inputs.weights, decisions={}))  # The table is its own census.

    def inputs_of_chunks(self, head: Table) -> Callable[[Table], Table]:
        return inputs_of_chunks(self.predictor, head, self.settings)

    def predict(self, inputs: Table) -> pl.DataFrame:
        predictor = adjusted(self.predictor, inputs, self.settings)
        predictions = predictor.predictions(inputs)
        if self.settings.top:
            return pl.DataFrame({"score": predictor.task.ranking(predictions), "predictions": predictions})
        return self._columns(inputs, predictions)

    def ranked(self, inputs: Table, predicted: pl.DataFrame) -> pl.DataFrame:
        return self._columns(inputs, predicted["predictions"].to_numpy(writable=True))

    def readable(self, predicted: pl.DataFrame) -> list[pl.Series]:
        task = self.predictor.task
        return entity_columns(predicted["prediction"], task.label_names or []) if task.target_type == "entities" else []

    def _columns(self, inputs: Table, predictions: Array) -> pl.DataFrame:
        inputs = replace(inputs, counts=None)  # From here on, any part of the rows is read as all of them were.
        predictor = adjusted(self.predictor, inputs, self.settings)
        added = predictor.task.decode(predictions)
        if self.acceptance and (precision := self.settings.min_precision):
            added += self.acceptance.columns(self.acceptance.judged(predictor, inputs, predictions), precision)
        added += self.coverage.columns(inputs, predictions) if self.coverage else []
        added += explanation_columns(predictor, inputs, predictions, self.settings) if self.settings.explain else []
        return pl.DataFrame(added)


@dataclass(frozen=True)
class RowInference(Inference):
    predictor: LabelledPredictor

    @classmethod
    def of_run(cls, problem: LabelledProblem, fitted: Fitted) -> Self:
        predictor, table = cast(LabelledPredictor, fitted.predictor), problem.train.whole
        conformal = reference = acceptance = None
        if fitted.rows is not None and fitted.predictions is not None and "on_training_rows" not in problem.facts:
            conformal = calibrate(predictor, fitted.rows, fitted.predictions)
            acceptance = Acceptance.of(problem, fitted) if predictor.task.name == Classify.name else None
        if len(table):
            reference = make_reference(predictor, table, problem.record(), fitted.predictions, fitted.baselines)
        return cls(predictor, conformal, reference, acceptance)

    @property
    def target(self) -> str:
        return self.predictor.task.target

    @property
    def hints(self) -> dict[str, ColumnHint]:
        """What a valid cell of each input column looks like."""
        features = self.predictor.features
        return column_hints(self.predictor.columns, features, self.reference) if features else {}

    def rows_to_check(self, data: Data, reading: Mapping[str, Any]) -> Table:
        return read_to_score(self.predictor, data, reading)[1]

    def _acceptance_with(self, settings: Settings) -> Acceptance | None:
        """Return the calibration of `--min-precision` if it holds with these settings. Else refuse that flag."""
        task, precision = self.predictor.task, settings.min_precision
        changes = {
            "effort": self.predictor.has_efforts and settings.effort not in (None, "auto"),
            "threshold": settings.threshold,
            "positive": settings.positive and getattr(task, "threshold", None),
        }
        flag = next(filter(changes.get, changes), None)
        if precision:
            if task.name != Classify.name:
                raise ModelError(message("precision-unsuited-task", task=task.name))
            if not self.acceptance:
                raise ModelError(message("precision-no-scores"))
            if flag:
                raise ConfigError(message("precision-with-other-decisions", flag=flag))
            self.acceptance.require(precision)
        return None if flag else self.acceptance

    def job(self, reading: Mapping[str, Any]) -> Job:
        settings = settings_for(self.predictor, reading, *PREDICTING)
        predictor = self.predictor.with_settings(settings)
        if settings.explain:
            require_explainable(predictor)
        coverage = covering(predictor, self.conformal, settings.coverage) if settings.coverage else None
        if coverage and predictor.has_efforts and settings.effort not in (None, "auto"):
            raise ConfigError(message("setting-coverage-with-effort"))
        return _RowJob(reader_for(predictor, settings), predictor, coverage, self._acceptance_with(settings))

    def precise_predictions(self, data: Data) -> Floats:
        """Return probabilities or numbers. A table model runs in float64, so that batching does not affect them."""
        with collect():
            return self.predictor.in_double_precision().predictions(read_table(data, Settings()))

    def evaluation(
        self, data: Data, reading: Mapping[str, Any], other: "RowInference | None" = None
    ) -> tuple[dict[str, Any], bool]:
        settings = settings_for(self.predictor, reading, "target", "min_precision")
        acceptance = self._acceptance_with(settings)
        predictor, table = read_to_score(self.predictor, data, reading, "min_precision")
        models = [(one.reference, one.predictor.columns) for one in (self, other) if one]
        table.require(name for _, names in models for name in names)
        table, is_seen = rows_to_score(table, *models)
        truth = predictor.task.encode(table)
        scored = Scored(predictor.task, predictor.predictions(table), truth)
        found = score_rows(scored, saved_baselines(predictor, self.reference, table))
        if acceptance:
            found |= acceptance.findings(predictor, table, scored.predictions, settings.min_precision)
        return found | ({"against": compare_models(scored, other.predictor, table)} if other else {}), is_seen

    def drift(self, data: Data, reading: Mapping[str, Any]) -> dict[str, Any]:
        assert self.reference
        predictor, _, table, _ = read_to_predict(self.predictor, data, reading)
        return measure_drift(self.reference, predictor, table)

    def suggestions(self, data: Data, top: int, reading: Mapping[str, Any]) -> Results:
        _, _, table, settings = read_to_predict(self.predictor, data, reading)
        task = self.predictor.task
        for name in filter(None, (match_name(name, table.columns) for name in task.schema.targets)):
            table = table.emptied(name, task.placeholders(table, name, settings, task.output_names or ()))
        return suggest_rows(self.predictor, table, top, self.reference or TrainingRecord())

    def examine_data(self, data: Data, reading: Mapping[str, Any], seconds: float) -> tuple[Findings, bool]:
        try:
            predictor, table = read_to_score(self.predictor, data, reading)
        except DataError:
            if found := self._examine_unlabelled(data, reading):
                return found, False
            raise
        predictor.task.encode(table)  # Called only for its notices about unseen labels.
        table, is_seen = rows_to_score(table, (self.reference, predictor.columns))
        baselines = saved_baselines(predictor, self.reference, table)
        predictions, read = predictor.predictions(table), predictor.as_read(table)
        found = examine_rows(predictor, self.conformal, read, predictions, baselines, seconds)
        if acceptance := self._acceptance_with(settings_for(self.predictor, reading, "target")):
            found |= acceptance.findings(predictor, table, predictions)
        return found | ({"drift": measure_drift(self.reference, predictor, table)} if self.reference else {}), is_seen

    def _examine_unlabelled(self, data: Data, reading: Mapping[str, Any]) -> Findings | None:
        """Return the findings for rows that have no label at all, or None if they have some."""
        if self.predictor.task.names_its_inputs or reading.get("target"):
            return None
        predictor, _, table, _ = read_to_predict(self.predictor, data, reading)
        if any(table.has(name) and table.strings(name).count() for name in predictor.task.schema.targets):
            return None
        notify(message("report-no-labels", source=table.source, column=predictor.task.target))
        found = examine_unlabelled(predictor, predictor.as_read(table), predictor.predictions(table))
        return found | ({"drift": measure_drift(self.reference, predictor, table)} if self.reference else {})

    def examine_validation(self, summary: Mapping[str, Any], fitted: Fitted | None, seconds: float) -> Findings:
        if fitted is None or fitted.rows is None or fitted.predictions is None:
            return from_summary(summary)
        predictor = (fitted.held_out_predictor or self.predictor).with_task(self.predictor.task)
        rows, predictions = fitted.rows, fitted.predictions
        found = examine_rows(predictor, self.conformal, rows, predictions, fitted.baselines, seconds, fitted.trained_on)
        return found | (self.acceptance.findings(predictor, rows, predictions) if self.acceptance else {})

"""Calibrating a model for `--coverage`, and the columns that the flag adds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from addnorm.analysis.conformal import Conformal
from addnorm.core.arrays import Array, Floats
from addnorm.core.errors import ModelError
from addnorm.core.messages import message
from addnorm.core.notices import collect
from addnorm.data.io.table import Table
from addnorm.data.tabular.anonymity import owners_of
from addnorm.data.tabular.features import Features
from addnorm.methods.predictor import LabelledPredictor
from addnorm.tasks.base.classes import ClassTask

_MOST_NUMBERS, _MOST_SLOTS = 150, 400  # A table with more has its errors estimated without those columns.


def _error_features(features: Features | None, table: Table) -> Floats:
    """Return what the size of a row's error may depend on: its numbers, their sizes, and its categories."""
    parts = [np.empty((len(table), 0))]
    if features:
        with collect(muted=True):
            numbers, slots = features.encode(table)
        if numbers.shape[1] <= _MOST_NUMBERS:
            parts += [numbers, np.abs(numbers)]
        if features.slots <= _MOST_SLOTS:
            parts.append(one_hot := np.zeros((len(table), features.slots)))
            np.put_along_axis(one_hot, slots, 1.0, axis=1)
    return np.hstack(parts)


def calibrate(predictor: LabelledPredictor, rows: Table, predictions: Array) -> Conformal | None:
    """Return the calibration from held-out rows and their predictions, or None for a task that has no `--coverage`."""
    if (task := predictor.task).names_its_inputs or len(rows) < 2:
        return None
    with collect(muted=True):
        truth = task.encode(rows)
    if isinstance(task, ClassTask):
        return Conformal.for_classes(predictions, task.indicators(truth), task.has_unknown(truth))
    groups = owners_of(rows) if rows.groups is None else rows.groups
    groups = groups if np.ptp(groups) else np.arange(len(rows))
    return Conformal.for_numbers(predictions, truth, _error_features(predictor.features, rows), groups)


@dataclass(frozen=True)
class Intervals:
    """Intervals that hold a row's true number for the given `share` of new rows."""

    predictor: LabelledPredictor
    conformal: Conformal
    share: float

    def columns(self, table: Table, predictions: Floats) -> list[pl.Series]:
        ends = [np.empty(len(table)), np.empty(len(table))]
        for rows in np.array_split(np.arange(len(table)), 1 + len(table) // 20_000):  # The features are dense.
            features = _error_features(self.predictor.features, table.take(rows))
            ends[0][rows], ends[1][rows] = self.conformal.intervals(predictions[rows], features, self.share)
        return [pl.Series("lower", ends[0]), pl.Series("upper", ends[1])]

    def measure(self, table: Table, predictions: Floats, truth: Array) -> dict[str, Any]:
        """Return the share of rows that are covered, and the intervals' median width."""
        lower, upper = (end.to_numpy() for end in self.columns(table, predictions))
        is_covered = (lower <= truth) & (truth <= upper)
        return {"promised": self.share, "covered": float(is_covered.mean()), "width": float(np.median(upper - lower))}


@dataclass(frozen=True)
class PredictionSets:
    """Sets that hold a row's true classes for the given `share` of new rows."""

    task: ClassTask
    conformal: Conformal
    share: float

    def columns(self, table: Table, predictions: Floats) -> list[pl.Series]:
        """Return `prediction_set`, with the likeliest class first."""
        order = np.argsort(-predictions, axis=1, kind="stable")
        sizes = self.conformal.sets(predictions, self.share).sum(axis=1)
        every_class = self.task.labels.gather(order.ravel()).reshape(order.shape).arr.to_list()
        return pl.select(prediction_set=pl.lit(every_class).list.head(pl.lit(pl.Series(sizes)))).get_columns()

    def measure(self, table: Table, predictions: Floats, truth: Array) -> dict[str, Any]:
        """Return the share of rows that are covered, and the sets' mean size."""
        sets = self.conformal.sets(predictions, self.share)
        is_covered = (sets >= self.task.indicators(truth)).all(axis=1) & ~self.task.has_unknown(truth)
        return {"promised": self.share, "covered": float(is_covered.mean()), "size": float(sets.sum(axis=1).mean())}


def covering(predictor: LabelledPredictor, conformal: Conformal | None, share: float) -> Intervals | PredictionSets:
    """Return what `--coverage` adds to this model's predictions. Raise if the model cannot promise that share."""
    if (task := predictor.task).names_its_inputs:
        raise ModelError(message("flag-unsuited-task", flag="--coverage", task=task.name))
    if conformal is None:
        raise ModelError(message("coverage-no-scores"))
    conformal.threshold(share)
    return (
        PredictionSets(task, conformal, share)
        if isinstance(task, ClassTask)
        else Intervals(predictor, conformal, share)
    )

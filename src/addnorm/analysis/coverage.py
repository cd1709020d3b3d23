"""Calibrating a model for `--coverage`, and the columns that the flag adds."""

from typing import Any

import numpy as np
import polars as pl

from addnorm.analysis.conformal import Conformal
from addnorm.core.arrays import Array, Floats
from addnorm.core.errors import ModelError
from addnorm.core.notices import collect
from addnorm.data.io.table import Table
from addnorm.data.tabular.anonymity import owners_of
from addnorm.methods.mixed.spec import MixedPreprocessor
from addnorm.methods.neural.spec import NetworkSpec
from addnorm.methods.neural.tabular import TabularPreprocessor
from addnorm.tasks.base.classes import ClassTask
from addnorm.tasks.base.task import Task
from addnorm.tasks.classify import Classify
from addnorm.tasks.regress import Regress

_MOST_NUMBERS, _MOST_SLOTS = 150, 400  # A table with more has its errors estimated without those columns.


def _error_features(spec: NetworkSpec, table: Table) -> Floats:
    """Return what the size of a row's error may depend on: its numbers, their sizes, and its categories."""
    inputs = spec.preprocessor.table if isinstance(spec.preprocessor, MixedPreprocessor) else spec.preprocessor
    parts = [np.empty((len(table), 0))]
    if isinstance(inputs, TabularPreprocessor):
        with collect(muted=True):
            numbers, slots = inputs.features.encode(table)
        if numbers.shape[1] <= _MOST_NUMBERS:
            parts += [numbers, np.abs(numbers)]
        if inputs.features.slots <= _MOST_SLOTS:
            parts.append(one_hot := np.zeros((len(table), inputs.features.slots)))
            np.put_along_axis(one_hot, slots, 1.0, axis=1)
    return np.hstack(parts)


def calibrate(task: Task, spec: NetworkSpec, rows: Table, predictions: Array) -> Conformal | None:
    """Return the calibration from held-out rows and their predictions, or None for a task that has no `--coverage`."""
    if not isinstance(task, ClassTask | Regress) or len(rows) < 2:
        return None
    with collect(muted=True):
        truth = task.encode(rows)
    if isinstance(task, Regress):
        groups = owners_of(rows) if rows.groups is None else rows.groups
        groups = groups if np.ptp(groups) else np.arange(len(rows))
        return Conformal.for_numbers(predictions, truth, _error_features(spec, rows), groups)
    return Conformal.for_classes(predictions, task.indicators(truth), task.has_unknown(truth))


def require_calibration(task: Task, spec: NetworkSpec, coverage: float) -> Conformal:
    if not isinstance(task, ClassTask | Regress):
        raise ModelError(f"--coverage suits classes, labels and numbers, not the task {task.name}. Leave it out.")
    if spec.conformal is None:
        raise ModelError(
            "--coverage needs scores of held-out rows, and this model has none: it was trained elsewhere, by an "
            "earlier release, or without labels. Train it again with fit, on labelled rows."
        )
    spec.conformal.threshold(coverage)
    return spec.conformal


def coverage_columns(task: Task, spec: NetworkSpec, table: Table, predictions: Floats, share: float) -> list[pl.Series]:
    """Return `prediction_set`, with the likeliest class first, or else `lower` and `upper`."""
    conformal = require_calibration(task, spec, share)
    if isinstance(task, ClassTask):
        order = np.argsort(-predictions, axis=1, kind="stable")
        sizes = conformal.sets(predictions, share).sum(axis=1)
        names = task.labels if isinstance(task, Classify) else pl.Series(task.classes)
        every_class = names.gather(order.ravel()).reshape(order.shape).arr.to_list()
        return pl.select(prediction_set=pl.lit(every_class).list.head(pl.lit(pl.Series(sizes)))).get_columns()
    ends = [np.empty(len(table)), np.empty(len(table))]
    for rows in np.array_split(np.arange(len(table)), 1 + len(table) // 20_000):  # The features are dense.
        ends[0][rows], ends[1][rows] = conformal.intervals(
            predictions[rows], _error_features(spec, table.take(rows)), share
        )
    return [pl.Series("lower", ends[0]), pl.Series("upper", ends[1])]


def measure_coverage(
    task: Task, spec: NetworkSpec, table: Table, predictions: Floats, truth: Array, share: float
) -> dict[str, Any]:
    """Return the share of rows that are covered, with the intervals' median width or the sets' mean size."""
    conformal = require_calibration(task, spec, share)
    if isinstance(task, ClassTask):
        sets = conformal.sets(predictions, share)
        is_covered = (sets >= task.indicators(truth)).all(axis=1) & ~task.has_unknown(truth)
        return {"promised": share, "covered": float(is_covered.mean()), "size": float(sets.sum(axis=1).mean())}
    lower, upper = (end.to_numpy() for end in coverage_columns(task, spec, table, predictions, share))
    is_covered = (lower <= truth) & (truth <= upper)
    return {"promised": share, "covered": float(is_covered.mean()), "width": float(np.median(upper - lower))}

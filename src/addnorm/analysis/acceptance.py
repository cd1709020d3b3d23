"""`--min-precision`: accepting the predictions that are sure enough, and leaving the others to a person."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
import polars as pl

from addnorm.analysis.precision_curve import PrecisionCurve
from addnorm.analysis.typicality import NgramCounts, Typicality, joined_texts
from addnorm.core.arrays import Array, Floats
from addnorm.core.errors import ConfigError
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.anonymity import owners_of
from addnorm.data.tabular.split import out_of_fold
from addnorm.methods.base import EasyRows, Fitted
from addnorm.methods.predictor import LabelledPredictor
from addnorm.tasks.classify import Classify, Level
from addnorm.tasks.problem.labelled import LabelledProblem

_SHOWN_PRECISIONS, _MOST_SHOWN = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99), 5
_FOLDS = 10
_COLUMNS = ("accepted", "accepted_parent")


class Judged(NamedTuple):
    """Rows with their predictions, and whether each is like the training texts of its predicted class."""

    task: Classify
    predictions: Floats
    is_typical: Array


def _curves(judged: Judged, rows: Table, weights: Floats | None = None) -> list[PrecisionCurve]:
    """Only the typical rows can be accepted, and so only they count."""
    task, predictions, is_typical = judged
    with collect(muted=True):
        levels = task.levels(predictions[is_typical], task.encode(rows)[is_typical])
    groups = None if rows.groups is None else rows.groups[is_typical]
    weights = None if weights is None else weights[is_typical]
    return [PrecisionCurve.of(one.confidences, one.chosen == one.truth, groups, weights) for one in levels]


def _with_easy_rows(problem: LabelledProblem, valid: Judged, easy: EasyRows) -> tuple[Judged, Table, Floats]:
    """Add the easy training rows to the validation rows. Their weights keep easy rows to their share of all.

    They are not tested for typicality, as they were counted, and that errs on the safe side: odd rows are harder.
    """
    scored = problem.valid.rows[: len(valid.predictions)]
    weight = len(scored) / (len(scored) + len(problem.train.rows))
    weights = np.append(
        np.where(easy.is_valid_easy, weight, 1), np.full(len(easy.rows), weight * valid.is_typical.mean())
    )
    is_typical = np.append(valid.is_typical, np.ones(len(easy.rows), bool))
    judged = Judged(valid.task, np.vstack([valid.predictions, easy.predictions]), is_typical)
    return judged, problem.train.whole.take(np.append(scored, easy.rows)), weights


def _typicality(problem: LabelledProblem, fitted: Fitted, held_out: Level) -> tuple[Typicality, Array]:
    """Return the test of new texts, and a mask of the held-out rows that pass it, by counts that lack those rows."""
    assert fitted.rows is not None and fitted.trained_on is not None
    texts, scored = (joined_texts(one, problem.text_columns) for one in (fitted.trained_on, fitted.rows))
    train, owners, classes = problem.train, owners_of(fitted.trained_on), len(problem.task.label_names or ())

    def counts_of(rows: Rows) -> NgramCounts:
        return NgramCounts.of([texts[row] for row in rows], train.truth[rows], owners[rows], classes)

    def features(counts: NgramCounts, rows: Rows) -> Floats:
        return counts.features([scored[row] for row in rows], held_out.chosen[rows])

    counts, valid = counts_of(train.rows), problem.valid.rows[: len(scored)]
    if problem.is_one_table and np.isin(valid, train.rows).any():  # The score is cross-validated.
        folds = problem.folds(valid, _FOLDS, problem.settings.seed)
        found = out_of_fold(folds, lambda rest, own: features(counts_of(valid[rest]), own))
    else:
        found = features(counts, np.arange(len(scored)))
    typicality = Typicality.of(counts, found, held_out.confidences)
    return typicality, typicality.accepts(found, held_out.confidences)


@dataclass(frozen=True)
class Acceptance:
    curves: list[PrecisionCurve]  # One for the classes, and one for any parents.
    typicality: Typicality | None = None  # Only for a model whose inputs are all texts.

    @classmethod
    def of(cls, problem: LabelledProblem, fitted: Fitted) -> Self:
        """Calibrate on a run's held-out rows and their predictions."""
        task, rows, predictions = cast(Classify, fitted.predictor.task), fitted.rows, fitted.predictions
        assert rows is not None and predictions is not None
        if problem.table_columns:
            return cls(_curves(Judged(task, predictions, np.ones(len(rows), bool)), rows))
        typicality, is_typical = _typicality(problem, fitted, task.levels(predictions)[0])
        valid = Judged(task, predictions, is_typical)
        curves = _curves(*_with_easy_rows(problem, valid, fitted.easy)) if fitted.easy else _curves(valid, rows)
        return cls(curves, typicality)

    def for_other_model(self, predictor: LabelledPredictor, rows: Table, predictions: Floats) -> Self:
        return replace(self, curves=_curves(self.judged(predictor, rows, predictions), rows))

    def judged(self, predictor: LabelledPredictor, table: Table, predictions: Floats) -> Judged:
        task = cast(Classify, predictor.task)
        if self.typicality is None:
            return Judged(task, predictions, np.ones(len(table), bool))
        texts = joined_texts(predictor.as_read(table), list(predictor.columns))
        chosen, confidences, _ = task.levels(predictions)[0]
        features = self.typicality.counts.features(texts, chosen)
        return Judged(task, predictions, self.typicality.accepts(features, confidences))

    def require(self, precision: float) -> None:
        """Raise unless the precision can be promised, if only for the parents. The message says what can be."""
        thresholds = [curve.threshold(precision) for curve in self.curves]
        if thresholds[0] is None:
            most = self.curves[0].highest_precision(precision)
            cause = message("precision-too-high" if most else "precision-none", precision=precision, most=most)
            if thresholds[-1] is None:
                raise ConfigError(cause)
            notify(message("precision-parents-only", cause=cause))

    def _masks(self, rows: Judged, precision: float) -> list[Array]:
        """Return a mask of the accepted rows for each level. A class is accepted only if its parent is."""
        masks = []
        for curve, level in zip(self.curves, rows.task.levels(rows.predictions), strict=False):
            threshold = curve.threshold(precision)
            masks.append(rows.is_typical & (level.confidences >= (np.inf if threshold is None else threshold)))
        if self.curves[-1].threshold(precision) is None:  # The parent of a right class is right too.
            return masks[:1] * len(masks)
        return [mask & masks[-1] for mask in masks]

    def columns(self, rows: Judged, precision: float) -> list[pl.Series]:
        return list(map(pl.Series, _COLUMNS, self._masks(rows, precision)))

    def _measure(self, rows: Judged, truth: Array, precision: float) -> dict[str, Any]:
        """Return, for each level, the share of rows that are accepted and the share of those that are right."""
        each = zip(_COLUMNS, self._masks(rows, precision), rows.task.levels(rows.predictions, truth), strict=False)
        return {
            name: {
                "min_precision": precision,
                "rows": int(mask.sum()),
                "share": float(mask.mean()),
                "precision": float((level.chosen == level.truth)[mask].mean()) if mask.any() else None,
            }
            for name, mask, level in each
        }

    def findings(
        self, predictor: LabelledPredictor, table: Table, predictions: Floats, precision: float | None = None
    ) -> dict[str, Any]:
        """Measure labelled rows at any given precision, and at the highest of the usual ones that can be promised."""
        with collect(muted=True):
            rows, truth = self.judged(predictor, table, predictions), predictor.task.encode(table)
        promised = [one for one in _SHOWN_PRECISIONS if any(curve.threshold(one) for curve in self.curves)]
        found = {"by_precision": [self._measure(rows, truth, one) for one in promised[-_MOST_SHOWN:]]}
        return found | (self._measure(rows, truth, precision) if precision else {})

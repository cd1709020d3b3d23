"""Fitting a linear model for a task, on all the training rows or on a sample that the time allows."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from addnorm.core.activations import log_sigmoid
from addnorm.core.arrays import Array, Floats
from addnorm.core.config import DEFAULT_CPU_SECONDS
from addnorm.core.libraries import special
from addnorm.core.options import Options
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.split import split_rows
from addnorm.data.text.ngram_features import text_columns, text_lengths
from addnorm.tasks.base.row import RowTask

# N rows, F features, O outputs


_MAX_LINEAR_SIZE = 3_000_000  # The most cells or characters that a linear model trains on.
_FEWEST_TABLE_ROWS, _FEWEST_TEXTS = 1000, 200  # The smallest sample, whatever its size in cells or characters.
_CELLS_PER_SECOND = 10_000  # The cells that a table's linear model gets per second of a --time budget.
# Cross-validating and fitting an n-gram model takes these seconds per character, and per character and output.
_CHARACTER_SECONDS, _OUTPUT_SECONDS = 4e-6, 1.2e-6
_NGRAM_TIME_SHARE = 0.25


@dataclass(frozen=True, kw_only=True)
class LinearOptions(Options):
    ngram_rows: int | None


class LinearModel(NamedTuple):
    """A linear model whose outputs mean what a network's do, so that a task turns both into predictions alike."""

    weight: NDArray[Any]  # (F, O)
    bias: NDArray[Any]  # (O,)
    one_vs_rest: bool = False  # Whether each column is the logit of one class against all the others.

    def outputs(self, features: Any) -> Floats:
        """Return (N, O)."""
        scores = np.asarray(features @ self.weight + self.bias, np.float64)
        return log_sigmoid(scores) if self.one_vs_rest else scores


def _logistic(features: Any, truth: Array, weights: Floats, ngrams: bool) -> Any:
    """Fit a logistic regression. N-grams far outnumber rows, so they use the faster dual formulation."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    dual = LogisticRegression(C=5, solver="liblinear", dual=True, tol=1e-2, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return (dual if ngrams else LogisticRegression(max_iter=200)).fit(features, truth, weights)


def _binary_models(features: Any, marks: Iterable[Array], weights: Floats, ngrams: bool) -> LinearModel:
    """Fit one logistic regression per array of 0/1 marks. Marks that never vary get a constant logit."""

    def fit(one: Array) -> tuple[Floats, float]:
        if one.min() == one.max():
            return np.zeros(features.shape[1]), special.logit((one.sum() + 0.5) / (len(one) + 1))
        model = _logistic(features, one, weights, ngrams)
        return model.coef_[0], model.intercept_[0]

    columns, biases = zip(*map(fit, marks), strict=True)
    return LinearModel(np.column_stack(columns), np.array(biases))


def _fit_classes(task: RowTask, features: Any, truth: Array, weights: Floats, ngrams: bool) -> LinearModel:
    if (count := task.head.outputs) == 1:
        return _binary_models(features, [truth], weights, ngrams)
    if ngrams or len(np.unique(truth)) <= 2:
        marks = (truth == index for index in range(count))
        return _binary_models(features, marks, weights, ngrams)._replace(one_vs_rest=True)
    model = _logistic(features, truth, weights, ngrams)
    weight, bias = np.zeros((features.shape[1], count)), np.full(count, -np.inf)
    weight[:, model.classes_], bias[model.classes_] = model.coef_.T, model.intercept_
    return LinearModel(weight, bias)


def _fit_labels(task: RowTask, features: Any, truth: Array, weights: Floats, ngrams: bool) -> LinearModel:
    return _binary_models(features, truth[:, : task.head.outputs].T, weights, ngrams)


def _fit_number(task: RowTask, features: Any, truth: Array, weights: Floats, ngrams: bool) -> LinearModel:
    from sklearn.linear_model import Ridge

    model = Ridge().fit(features, task.as_outputs(truth), weights)
    return LinearModel(model.coef_[:, None], np.array([model.intercept_]))


def fit_linear(task: RowTask, features: Any, truth: Array, weights: Floats, *, ngrams: bool) -> LinearModel:
    """Fit a linear model to rows of the given weights. `ngrams` says that the features are many and sparse."""
    fit = {"category": _fit_classes, "labels": _fit_labels, "number": _fit_number}[task.target_type]
    return fit(task, features, truth, weights, ngrams)


def linear_sample(task: RowTask, train: Table, inputs: Mapping[str, str], options: LinearOptions) -> Rows:
    """Return the rows that a linear model trains on: all, or a stratified sample if time or memory is short."""
    if texts := text_columns(inputs):
        size, seconds = max(1, text_lengths(train, texts).sum()), options.time or DEFAULT_CPU_SECONDS
        affordable = _NGRAM_TIME_SHARE * seconds / (_CHARACTER_SECONDS + _OUTPUT_SECONDS * task.head.outputs)
    else:
        size, affordable = len(train) * len(inputs), _CELLS_PER_SECOND * (options.time or np.inf)
    fewest = _FEWEST_TEXTS if texts else _FEWEST_TABLE_ROWS
    rows = (texts and options.ngram_rows) or max(fewest, int(len(train) * min(_MAX_LINEAR_SIZE, affordable) / size))
    if rows >= len(train):
        return np.arange(len(train))
    return split_rows(task.strata(train), len(train) - rows, options.seed)[0]

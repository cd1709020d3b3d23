"""The baselines of a task with one target for each row: a constant, and a linear model."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from addnorm.core.arrays import Floats
from addnorm.core.messages import Message, lookup, message
from addnorm.core.notices import collect
from addnorm.data.io.table import Table
from addnorm.data.tabular.features import Features
from addnorm.data.text.ngram_features import NgramFeatures, feature_matrix, text_columns
from addnorm.methods.base import Baseline
from addnorm.methods.linear.fitting import LinearModel, LinearOptions, fit_linear, linear_sample
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.problem.labelled import LabelledProblem


@dataclass(frozen=True)
class TableModel:
    """A linear model on a table's features, in a form that JSON can hold."""

    features: Features
    shape: list[int]
    weights: str  # The weight matrix above the bias, as base64 of little-endian float32.
    one_vs_rest: bool

    @classmethod
    def of(cls, features: Features, linear: LinearModel) -> Self:
        values = np.vstack([linear.weight, linear.bias]).astype("<f4")
        return cls(features, list(values.shape), base64.b64encode(values.tobytes()).decode(), linear.one_vs_rest)

    def outputs(self, table: Table) -> Floats:
        values = np.frombuffer(base64.b64decode(self.weights), "<f4").reshape(self.shape)
        with collect(muted=True):  # The model itself gives the notices about these cells.
            return LinearModel(values[:-1], values[-1], self.one_vs_rest).outputs(feature_matrix(self.features, table))


def constant_baseline(task: Any, outputs: Floats, rows: int) -> Baseline:
    name, predictions = task.constant_name, task.activate(np.tile(outputs, (rows, 1)))
    description = lookup("baseline-name", name)
    if (
        task.target_type == "category"
        and rows
        and (chosen := task.decide(predictions[:1])[0]) != predictions[0].argmax()
    ):
        description = message("baseline-always", name=message("quoted", text=task.classes[chosen]))
    return Baseline(name, description, predictions, {"constant": outputs.tolist()})


def fit_constant(problem: LabelledProblem) -> Baseline:
    task, rows = problem.row_task, problem.train.rows
    outputs = task.constant_outputs(problem.train.truth[rows], problem.train_weights(rows))
    return constant_baseline(task, outputs, len(problem.valid.rows))


def linear_description(rows: int | None = None, total: int = 0, *, ngrams: bool) -> Message:
    """Name a linear baseline, with the number of rows that it trained on if that is less than `total`."""
    name = message("baseline-n-grams" if ngrams else "baseline-name-linear")
    is_sample = rows and rows < total
    return message("with-remark", text=name, remark=message("count-rows", count=rows)) if is_sample else name


def linear_predictions(
    task: RowTask, columns: Mapping[str, str], train: Table, weights: Floats, new: Table
) -> tuple[Floats, TableModel | None]:
    """Predict `new` with a linear model: on n-grams if there is text, else on the other columns, and then return it."""
    texts = text_columns(columns)
    with collect(muted=True):
        if texts:
            ngrams = NgramFeatures.fit(train, texts, as_pair=len(texts) == len(columns) == 2)
            linear = fit_linear(task, ngrams.encode(train), task.encode(train), weights, ngrams=True)
            return task.activate(linear.outputs(ngrams.encode(new))), None
        features = Features.fit(train, columns)
        linear = fit_linear(task, feature_matrix(features, train), task.encode(train), weights, ngrams=False)
        model = TableModel.of(features, linear)
        return task.activate(model.outputs(new)), model


def linear_baseline(problem: LabelledProblem) -> Baseline:
    task, train, weights = problem.row_task, problem.train.table, problem.train_weights(problem.train.rows)
    sample = linear_sample(task, train, problem.columns, LinearOptions.of(problem.settings))
    sampled = train if len(sample) == len(train) else train.take(sample)
    predictions, model = linear_predictions(task, problem.columns, sampled, weights[sample], problem.valid.table)
    description = linear_description(len(sample), len(train), ngrams=bool(problem.text_columns))
    return Baseline("linear", description, predictions, {"linear": model})

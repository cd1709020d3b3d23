"""The base class of tasks whose network gives one output vector per row. Any columns can be their inputs."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from addnorm.config import Settings
from addnorm.inputs.base import Array, ForwardFn
from addnorm.inputs.linear_features import ngram_features, table_features
from addnorm.inputs.tokens import text_columns
from addnorm.io.table import Rows, Table
from addnorm.messages import lookup, message
from addnorm.metrics import Floats, Metrics
from addnorm.notices import collect
from addnorm.progress import Tick
from addnorm.tabular.split import split_rows
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.task import Baseline

if TYPE_CHECKING:
    from torch import Tensor

# Limits on the linear baseline's training data, in cells or characters: in total, and per second of a --time budget.
_BASELINE_SIZE, _BASELINE_RATE = 3_000_000, 10_000


@dataclass(frozen=True, kw_only=True)
class RowTask(LabelledTask):
    constant_name: ClassVar[str] = "constant"  # The name of the baseline that predicts the same for every row.

    @abstractmethod
    def losses(self, outputs: Tensor, truth: Array) -> Tensor:
        """Return the training loss of each row."""

    def mean_loss(self, metrics: Metrics) -> float:
        """Return the mean training loss of the rows that gave these metrics."""
        return metrics["log_loss"]

    @abstractmethod
    def activate(self, outputs: Floats) -> Floats:
        """Turn the network's outputs into predictions."""

    def as_numbers(self, truth: Array) -> Floats:
        """Return the truth as a few small-valued columns, the most informative first, for checks on the data."""
        return truth.astype(np.float64).reshape(len(truth), -1)

    def class_counts(self, table: Table) -> dict[str, int] | None:
        """Return the number of rows of each class or label."""
        return None

    @abstractmethod
    def linear(self, features: Any, truth: Array, new_features: Any, *, ngrams: bool) -> Floats:
        """Fit a linear model, and return its predictions for `new_features`."""

    def predict(self, run: ForwardFn, encoded: Any, rows: Rows, tick: Tick) -> Floats:
        return self.activate(run(encoded, rows, tick))

    def baselines(self, train: Table, valid: Table, inputs: Mapping[str, str], settings: Settings) -> list[Baseline]:
        name = self.constant_name
        constant = Baseline(name, lookup("baseline-name", name), constant_predictions(self, train, len(valid)))
        texts = text_columns(inputs)
        size = sum(int(train.strings(name).str.len_chars().sum()) for name in texts) or len(train) * len(inputs)
        allowed = min(_BASELINE_SIZE, _BASELINE_RATE * (settings.time or np.inf))
        description = message("baseline-n-grams" if texts else "baseline-name-linear")
        if size > allowed and (rows := max(1000, int(len(train) * allowed / size))) < len(train):
            train = train.take(split_rows(self.strata(train), len(train) - rows, settings.seed)[0])
            description = message("with-remark", text=description, remark=message("count-rows", count=len(train)))
        return [constant, Baseline("linear", description, linear_predictions(self, inputs, train, valid))]


def constant_predictions(task: RowTask, train: Table, rows: int) -> Floats:
    """Return the training mean, or the class frequencies, as the prediction for each of `rows` rows."""
    return task.activate(np.tile(task.initial_bias(task.encode(train)), (rows, 1)))


def linear_predictions(task: RowTask, columns: Mapping[str, str], train: Table, new: Table) -> Floats:
    """Predict `new` with a linear model fitted on `train`: on n-grams if there is text, else on the other columns."""
    texts = text_columns(columns)
    with collect(muted=True), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        if texts:
            train_features, new_features = ngram_features(train, new, texts, as_pair=len(texts) == len(columns) == 2)
        else:
            train_features, new_features = table_features(train, new, columns)
        return task.linear(train_features, task.encode(train), new_features, ngrams=bool(texts))

"""The base class of tasks whose network gives one output vector per row. Any columns can be their inputs."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from addnorm.core.arrays import Array, Floats
from addnorm.core.config import DEFAULT_CPU_SECONDS, Settings
from addnorm.core.messages import Message, lookup, message
from addnorm.core.notices import collect
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.features import Features
from addnorm.data.tabular.split import split_rows
from addnorm.data.text.ngram_features import LinearModel, NgramFeatures, TableModel, feature_matrix, text_lengths
from addnorm.methods.neural.spec import ForwardFn
from addnorm.methods.neural.tokens import text_columns
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.task import Baseline
from addnorm.tasks.metrics import Metrics

if TYPE_CHECKING:
    from torch import Tensor

_MAX_LINEAR_SIZE = 3_000_000  # The most cells or characters that a linear model trains on.
_FEWEST_TABLE_ROWS, _FEWEST_TEXTS = 1000, 200  # The smallest sample, whatever its size in cells or characters.
_CELLS_PER_SECOND = 10_000  # The cells that a table's linear model gets per second of a --time budget.
# Cross-validating and fitting an n-gram model takes these seconds per character, and per character and output.
_CHARACTER_SECONDS, _OUTPUT_SECONDS = 4e-6, 1.2e-6
_NGRAM_TIME_SHARE = 0.25


@dataclass(frozen=True, kw_only=True)
class RowTask(LabelledTask):
    constant_name: ClassVar[str] = "constant"  # The name of the baseline that predicts the same for every row.

    @abstractmethod
    def losses(self, outputs: Tensor, truth: Array) -> Tensor:
        """Return the training loss of each row."""

    def mean_loss(self, metrics: Metrics) -> float:
        """Return the mean training loss of the rows that gave these metrics."""
        return metrics["log_loss"]

    def row_losses(self, predictions: Floats, truth: Array) -> Floats:
        """Return each row's loss, from predictions and without torch."""
        return self.row_errors(predictions, truth)

    def calibration_losses(self, predictions: Floats, truth: Array) -> Floats:
        """Return each row's loss for fitting a temperature, or the weights that combine two models."""
        return self.row_losses(predictions, truth)

    def expected_error(self, predictions: Floats, deciding: Floats) -> Floats:
        """Return each row's probability, by `predictions`, that the likeliest label by `deciding` is wrong.

        A task with no probabilities returns ones, and then a cascade sends every row to the network.
        """
        return np.ones(len(predictions))

    def uncertainty(self, outputs: Floats) -> Floats:
        """Return each row's probability of a wrong prediction, by the model that gave these outputs."""
        predictions = self.activate(outputs)
        return self.expected_error(predictions, predictions)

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
    def linear(self, features: Any, truth: Array, weights: Floats, *, ngrams: bool) -> LinearModel:
        """Fit a linear model to rows of the given weights. `ngrams` says that the features are many and sparse."""

    def predict(self, run: ForwardFn, encoded: Any, rows: Rows, tick: Tick) -> Floats:
        return self.activate(run(encoded, rows, tick))

    def constant_outputs(self, truth: Array, weights: Floats) -> Floats:
        """Return the outputs of the best prediction that ignores the inputs: the mean, or the class frequencies."""
        return self.initial_bias(truth)

    def constant_baseline(self, outputs: Floats, rows: int) -> Baseline:
        predictions = self.activate(np.tile(outputs, (rows, 1)))
        return Baseline(self.constant_name, lookup("baseline-name", self.constant_name), predictions)

    def baselines(
        self, train: Table, valid: Table, inputs: Mapping[str, str], settings: Settings, weights: Floats
    ) -> list[Baseline]:
        sample = linear_sample(self, train, inputs, settings)
        description = linear_description(len(sample), len(train), ngrams=bool(text_columns(inputs)))
        sampled = train if len(sample) == len(train) else train.take(sample)
        linear = Baseline("linear", description, *linear_predictions(self, inputs, sampled, weights[sample], valid))
        return [self.constant_baseline(self.constant_outputs(self.encode(train), weights), len(valid)), linear]


def linear_sample(task: RowTask, train: Table, inputs: Mapping[str, str], settings: Settings) -> Rows:
    """Return the rows that a linear model trains on: all, or a stratified sample if time or memory is short."""
    if texts := text_columns(inputs):
        size, seconds = max(1, text_lengths(train, texts).sum()), settings.time or DEFAULT_CPU_SECONDS
        affordable = _NGRAM_TIME_SHARE * seconds / (_CHARACTER_SECONDS + _OUTPUT_SECONDS * task.head.outputs)
    else:
        size, affordable = len(train) * len(inputs), _CELLS_PER_SECOND * (settings.time or np.inf)
    fewest = _FEWEST_TEXTS if texts else _FEWEST_TABLE_ROWS
    rows = (texts and settings.ngram_rows) or max(fewest, int(len(train) * min(_MAX_LINEAR_SIZE, affordable) / size))
    if rows >= len(train):
        return np.arange(len(train))
    return split_rows(task.strata(train), len(train) - rows, settings.seed)[0]


def linear_description(rows: int | None, total: int, *, ngrams: bool) -> Message:
    """Name a linear baseline, with the number of rows that it trained on if that is less than `total`."""
    name = message("baseline-n-grams" if ngrams else "baseline-name-linear")
    return (
        message("with-remark", text=name, remark=message("count-rows", count=rows)) if rows and rows < total else name
    )


def linear_predictions(
    task: RowTask, columns: Mapping[str, str], train: Table, weights: Floats, new: Table
) -> tuple[Floats, TableModel | None]:
    """Predict `new` with a linear model: on n-grams if there is text, else on the other columns, and then return it."""
    texts = text_columns(columns)
    with collect(muted=True):
        if texts:
            ngrams = NgramFeatures.fit(train, texts, as_pair=len(texts) == len(columns) == 2)
            linear = task.linear(ngrams.encode(train), task.encode(train), weights, ngrams=True)
            return task.activate(linear.outputs(ngrams.encode(new))), None
        features = Features.fit(train, columns)
        linear = task.linear(feature_matrix(features, train), task.encode(train), weights, ngrams=False)
        model = TableModel.of(features, linear)
        return task.activate(model.outputs(new)), model

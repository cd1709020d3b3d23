"""The base class of tasks whose network gives one output vector per row. Any columns can be their inputs."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from addnorm.core.arrays import Array, Floats
from addnorm.core.config import Settings
from addnorm.data.io.table import Rows
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.metrics import Metrics

if TYPE_CHECKING:
    from torch import Tensor


_DEVIATIONS_PER_MAD = 1.4826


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

    def as_outputs(self, truth: Array) -> Floats:
        """Return, for a target of numbers, the output that would predict each row exactly. Linear models fit that."""
        return truth

    def least_squares_targets(self, truth: Array) -> Floats:
        """Return a column for each output, whose least-squares fit orders the rows as that output should."""
        return self.as_outputs(truth)[:, None]

    def is_learnable(self, truth: Array) -> Array:
        """Return a mask of the rows whose target the model could predict. A class that training lacks is not."""
        return truth >= 0 if truth.ndim == 1 and self.label_names else np.full(len(truth), True)

    def as_numbers(self, truth: Array) -> Floats:
        """Return the truth as a few small-valued columns, the most informative first, for checks on the data."""
        return truth.astype(np.float64).reshape(len(truth), -1)

    def constant_outputs(self, truth: Array, weights: Floats) -> Floats:
        """Return the outputs of the best prediction that ignores the inputs: the mean, or the class frequencies."""
        return self.initial_bias(truth)

    def explained(self, predictions: Floats, settings: Settings) -> Rows | None:
        """Return the class of each row whose probability an explanation is about, or None if it is about a number."""
        return None

    def suspicion(self, predictions: Floats, truth: Array) -> Floats:
        """Return how doubtful each row's target is: for a number, its error in robust standard deviations."""
        errors = np.abs(predictions - truth)
        return errors / (_DEVIATIONS_PER_MAD * np.median(errors) or errors.mean() or 1)

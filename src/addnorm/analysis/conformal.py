"""Split conformal prediction: intervals and sets of classes that hold the truth for a chosen share of new rows."""

# N rows, C classes, F features, P penalties

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from addnorm.core.arrays import Floats
from addnorm.core.errors import ConfigError
from addnorm.core.messages import message
from addnorm.data.io.table import Rows
from addnorm.data.tabular.split import out_of_fold

_MOST_SCORES = 999
_KNOTS, _FOLDS = 6, 4
_PENALTIES = (3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 1e4, 1e9)  # The last gives every row the same width.
_ERROR_FLOOR = 0.2  # Errors under this share of the mean error say little about a row's difficulty.


def _kept_scores(scores: Floats) -> list[float]:
    """Return the scores in order. Of many, keep evenly spaced ranks, rounded up so that coverage is never lower."""
    ordered, count = np.sort(scores), min(len(scores), _MOST_SCORES)
    return ordered[-(-np.arange(1, count + 1) * (len(scores) + 1) // (count + 1)) - 1].tolist()


def _cross_validated_ridge(features_NF: Floats, target_N: Floats, folds_N: Rows) -> tuple[Floats, Floats]:
    """Return ridge weights, the intercept last, and each row's prediction by the fit to the other folds."""

    def weights_of(rows_N: Rows) -> Floats:
        """Return (F + 1, P)."""
        centre_F, mean = features_NF[rows_N].mean(axis=0), target_N[rows_N].mean()
        centred_NF = features_NF[rows_N] - centre_F
        variances_F, axes_FF = np.linalg.eigh(centred_NF.T @ centred_NF)
        turned_F = axes_FF.T @ (centred_NF.T @ (target_N[rows_N] - mean))
        weights_FP = axes_FF @ (turned_F[:, None] / (variances_F[:, None] + _PENALTIES))
        return np.vstack([weights_FP, mean - centre_F @ weights_FP])

    def predict(train: Rows, held_out: Rows) -> Floats:
        weights = weights_of(train)
        return features_NF[held_out] @ weights[:-1] + weights[-1]

    predictions_NP = out_of_fold(folds_N, predict)
    best = np.square(predictions_NP - target_N[:, None]).sum(axis=0).argmin()
    return weights_of(np.arange(len(target_N)))[:, best], predictions_NP[:, best]


def _with_prediction(features_NF: Floats, predictions_N: Floats, knots: list[float]) -> Floats:
    """Add ramps of the prediction between the knots, through which the error can depend on it in any smooth way."""
    starts, ends = np.array(knots[:-1]), np.array(knots[1:])
    return np.hstack([features_NF, 3 * ((predictions_N[:, None] - starts) / (ends - starts)).clip(0, 1)])


@dataclass(frozen=True)
class Conformal:
    """The nonconformity scores of rows that the model did not train on. For a number, also a model of the errors."""

    scores: list[float]
    knots: list[float] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)  # These give the logarithm of a row's usual error.
    limits: list[float] = field(default_factory=list)  # The range of that logarithm among the rows.
    never_negative: bool = False

    @classmethod
    def for_classes(cls, probabilities_NC: Floats, marks_NC: Floats, is_unknown_N: NDArray[np.bool_]) -> Self:
        """Score each row by its least likely true class. A class that the model lacks can never be covered."""
        return cls(_kept_scores(np.where(is_unknown_N, 1.0, ((1 - probabilities_NC) * marks_NC).max(axis=1))))

    @classmethod
    def for_numbers(cls, predictions_N: Floats, truth_N: Floats, features_NF: Floats, groups_N: Rows) -> Self:
        """Score each row by its error over the usual error of such rows, which is estimated without its fold.

        A fold is a run of groups. A row's copies, or the days beside it, would predict its error and make intervals
        too narrow.
        """
        ranks_N = np.unique(groups_N, return_inverse=True)[1]
        folds_N = ranks_N * _FOLDS // (ranks_N.max() + 1)
        errors_N = np.abs(predictions_N - truth_N)
        knots = np.unique(np.quantile(predictions_N, np.linspace(0, 1, _KNOTS))).tolist()
        sizes_N = np.log(errors_N + _ERROR_FLOOR * errors_N.mean() + 1e-300)
        weights, usual_N = _cross_validated_ridge(_with_prediction(features_NF, predictions_N, knots), sizes_N, folds_N)
        limits = [float(usual_N.min()), float(usual_N.max())]
        return cls(_kept_scores(errors_N / np.exp(usual_N)), knots, weights.tolist(), limits, bool(truth_N.min() >= 0))

    def threshold(self, coverage: float) -> float:
        count = len(self.scores)
        if (rank := math.ceil(round((count + 1) * coverage, 9))) > count:
            raise ConfigError(
                message(
                    "coverage-too-high",
                    coverage=coverage,
                    scores=count,
                    most=math.floor(1000 * count / (count + 1)) / 1000,
                )
            )
        return self.scores[max(1, rank) - 1]

    def sets(self, probabilities_NC: Floats, coverage: float) -> NDArray[np.bool_]:
        """Return a mask of the classes in each row's set."""
        return 1 - probabilities_NC <= self.threshold(coverage)

    def intervals(self, predictions_N: Floats, features_NF: Floats, coverage: float) -> tuple[Floats, Floats]:
        usual_N = _with_prediction(features_NF, predictions_N, self.knots) @ self.weights[:-1] + self.weights[-1]
        widths_N = self.threshold(coverage) * np.exp(usual_N.clip(self.limits[0], self.limits[1]))
        floors_N = np.minimum(0, predictions_N) if self.never_negative else -np.inf
        return np.maximum(predictions_N - widths_N, floors_N), predictions_N + widths_N

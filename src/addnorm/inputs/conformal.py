"""Split conformal prediction: intervals and sets of classes that hold the truth for a chosen share of new rows."""

# N rows, G owners, C classes, F features

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from addnorm.errors import ConfigError
from addnorm.io.table import Rows
from addnorm.metrics import Floats

_MOST_SCORES = 999
_KNOTS, _PENALTIES = 6, (3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 1e4)
_ERROR_FLOOR = 0.2  # Errors under this share of the mean error say little about a row's difficulty.


def _kept_scores(scores: Floats) -> list[float]:
    """Return the scores in order. Of many, keep evenly spaced ranks, rounded up so that coverage is never lower."""
    ordered, count = np.sort(scores), min(len(scores), _MOST_SCORES)
    return ordered[-(-np.arange(1, count + 1) * (len(scores) + 1) // (count + 1)) - 1].tolist()


def _leave_one_out_ridge(features_NF: Floats, target_N: Floats, owners_N: Rows) -> tuple[Floats, Floats]:
    """Return ridge weights, the intercept last, and each row's prediction by the fit to the other owners' rows.

    The fit takes one row of each owner. A row's copy would otherwise predict its error, and make intervals too narrow.
    """
    _, firsts_G, places_N = np.unique(owners_N, return_index=True, return_inverse=True)
    centre_F, mean, count = features_NF[firsts_G].mean(axis=0), target_N[firsts_G].mean(), len(firsts_G)
    centred_NF = features_NF - centre_F
    variances, axes = np.linalg.eigh(centred_NF[firsts_G].T @ centred_NF[firsts_G])
    turned_NF, own_N, fits = centred_NF @ axes, firsts_G[places_N], []
    products_NF = turned_NF * turned_NF[own_N]
    for penalty in _PENALTIES:
        weights = turned_NF[firsts_G].T @ (target_N[firsts_G] - mean) / (variances + penalty)
        misses_N = target_N - mean - turned_NF @ weights
        leverage_N = products_NF @ (1 / (variances + penalty)) + 1 / count  # Of the owner's fitted row, on this row.
        fits.append((misses_N + leverage_N * (misses_N / (1 - leverage_N).clip(1e-6))[own_N], axes @ weights))
    misses_N, weights = min(fits, key=lambda fit: np.square(fit[0]).sum())
    return np.append(weights, mean - centre_F @ weights), target_N - misses_N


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
    def for_numbers(cls, predictions_N: Floats, truth_N: Floats, features_NF: Floats, owners_N: Rows) -> Self:
        """Score each row by its error over the usual error of such rows, which is estimated without that row."""
        errors_N = np.abs(predictions_N - truth_N)
        knots = np.unique(np.quantile(predictions_N, np.linspace(0, 1, _KNOTS))).tolist()
        sizes_N = np.log(errors_N + _ERROR_FLOOR * errors_N.mean() + 1e-300)
        weights, usual_N = _leave_one_out_ridge(_with_prediction(features_NF, predictions_N, knots), sizes_N, owners_N)
        limits = [float(usual_N.min()), float(usual_N.max())]
        return cls(_kept_scores(errors_N / np.exp(usual_N)), knots, weights.tolist(), limits, bool(truth_N.min() >= 0))

    def threshold(self, coverage: float) -> float:
        count = len(self.scores)
        if (rank := math.ceil(round((count + 1) * coverage, 9))) > count:
            raise ConfigError(
                f"--coverage {coverage:g} is more than this model can promise from its {count:,} calibration scores. "
                f"Give at most {math.floor(1000 * count / (count + 1)) / 1000:g}."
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

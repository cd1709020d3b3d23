"""Choose the knots of piecewise-linear feature embeddings, and the features to embed by exact value as well."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Scaled = NDArray[np.float32]

_MIN_KNOT_GAP = 1e-6  # The minimum distance between two knots, which keeps the slope between them finite.
_MIN_JUMP_SCORE = 5.0  # How many times more than chance the target differs between neighbouring values.
_FEWEST_PAIRS, _FEWEST_REPEATS, _MOST_VALUES = 20, 2, 2000


def choose_knots(feature: Scaled, ramps: int) -> Scaled:
    """Return at most `ramps + 1` knots: every distinct value if there are few enough, or else quantiles."""
    knots = np.unique(feature)
    if len(knots) > ramps + 1:
        knots = np.unique(np.quantile(feature, np.linspace(0, 1, ramps + 1), method="nearest"))
    return knots[np.diff(knots, prepend=-np.inf) > _MIN_KNOT_GAP]


def _jump_score(places: NDArray[np.int64], counts: NDArray[np.int64], target: NDArray[np.float64]) -> float:
    """Return the mean squared z-score of the difference in mean target between neighbouring values. Chance gives 1."""
    means = np.bincount(places, target) / counts
    variance = ((target - means[places]) ** 2).sum() / max(1, len(target) - len(counts))
    means, counts = means[counts >= _FEWEST_REPEATS], counts[counts >= _FEWEST_REPEATS]
    if len(counts) <= _FEWEST_PAIRS or not variance:
        return 0.0
    return float(np.mean(np.diff(means) ** 2 / (1 / counts[1:] + 1 / counts[:-1])) / variance)


@dataclass(frozen=True)
class ExactValues:
    """A numeric feature whose values act like categories: a price of 499 says something that 498 and 500 do not."""

    feature: int  # Index among the numeric features.
    values: list[float]  # Scaled, in ascending order.

    @classmethod
    def find(cls, place: int, feature: Scaled, knots: Scaled, target: NDArray[np.float64]) -> Self | None:
        """Return the feature's commonest values if the target jumps between neighbouring values, or else None."""
        values, places, counts = np.unique(feature, return_inverse=True, return_counts=True)
        if len(values) <= len(knots) or _jump_score(places, counts, target) < _MIN_JUMP_SCORE:
            return None
        commonest = np.argsort(-counts, kind="stable")[: min(_MOST_VALUES, (counts >= _FEWEST_REPEATS).sum())]
        return cls(place, values[np.sort(commonest)].tolist())


def value_slots(numbers: Scaled, features: list[ExactValues]) -> NDArray[np.int64]:
    """Return an embedding index per row and feature, as for categories: index v is feature v's unknown value."""
    slots, start = np.empty((len(numbers), len(features)), dtype=np.int64), len(features)
    for column, exact in enumerate(features):
        known, feature = np.array(exact.values, dtype=np.float32), numbers[:, exact.feature]
        places = np.searchsorted(known, feature).clip(max=len(exact.values) - 1)
        slots[:, column] = np.where(known[places] == feature, start + places, column)
        start += len(exact.values)
    return slots

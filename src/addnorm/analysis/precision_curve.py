"""The confidence above which predictions are right often enough, by exact binomial tests on held-out rows."""

# N rows, S steps

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from addnorm.core.arrays import Array, Floats
from addnorm.core.libraries import special
from addnorm.core.messages import message
from addnorm.core.stored import DamagedFile
from addnorm.data.io.table import Rows

# The chance that one step's bound is too high. A promise rests on the last of many steps that pass, so this is under a
# tenth by enough to keep broken promises under a tenth in simulations.
_RISK = 0.07
_MOST_STEPS, _LEAST_DOUBT = 200, 0.01


def _design_effect(surprises_N: Floats, groups_N: Rows | None) -> float:
    """Return how many rows count as one independent row, if the rows of a group tend to be right together."""
    if groups_N is None or not surprises_N.any():
        return 1.0
    totals = np.bincount(np.unique(groups_N, return_inverse=True)[1], surprises_N)
    return max(1.0, float(totals @ totals / (surprises_N @ surprises_N)))


@dataclass(frozen=True)
class PrecisionCurve:
    """Steps down the held-out rows from the most confident. Each describes the rows that reach its threshold."""

    thresholds: list[float]
    rows: list[int]
    bounds: list[float]  # Lower bounds of the precision, by Clopper and Pearson's method.

    @classmethod
    def of(
        cls, confidences_N: Floats, is_right_N: Array, groups_N: Rows | None, weights_N: Floats | None = None
    ) -> Self:
        """Rows of a kind that is more plentiful here than among new rows come with lower `weights_N`."""
        weights_N = np.ones(len(confidences_N)) if weights_N is None else weights_N
        order = np.argsort(-confidences_N, kind="stable")
        steps = np.searchsorted(np.cumsum(weights_N[order]), np.linspace(0, weights_N.sum(), _MOST_STEPS))
        thresholds_S = np.unique(confidences_N[order[steps.clip(max=len(order) - 1)]] if len(order) else [])[::-1]
        rows_S = np.searchsorted(-confidences_N[order], -thresholds_S, side="right")

        def totals(values_N: Floats) -> Floats:
            return np.cumsum((weights_N * values_N)[order])[rows_S - 1]

        doubts_N, all_S = (1 - confidences_N).clip(_LEAST_DOUBT), totals(np.ones(len(order)))
        # So many equal and independent rows would give a precision with the same variance.
        counts_S = all_S * totals(doubts_N) / totals(weights_N * doubts_N)
        counts_S /= _design_effect(weights_N * (is_right_N - confidences_N), groups_N)
        right_S = counts_S * (totals(is_right_N) / all_S).clip(max=1)
        bounds_S = special.betaincinv(right_S, counts_S - right_S + 1, _RISK)
        return cls(thresholds_S.tolist(), rows_S.tolist(), np.nan_to_num(bounds_S).round(5).tolist())

    def __post_init__(self) -> None:
        if not len(self.thresholds) == len(self.rows) == len(self.bounds):
            raise DamagedFile(message("stored-wrong-type", name="curves", type="list"))

    def threshold(self, precision: float) -> float | None:
        """Return the lowest threshold that promises this precision, or None."""
        steps = zip(self.thresholds, self.bounds, strict=True)
        return min((threshold for threshold, bound in steps if bound >= precision), default=None)

    @property
    def highest_precision(self) -> float:
        """The most that can be promised, in whole thousandths."""
        return math.floor(1000 * max(self.bounds, default=0)) / 1000

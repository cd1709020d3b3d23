"""The confidence above which predictions are right often enough, by exact binomial bounds on held-out rows."""

# N rows, S steps

from dataclasses import dataclass
from typing import Self

import numpy as np

from addnorm.core.arrays import Array, Floats
from addnorm.core.libraries import special
from addnorm.core.messages import message
from addnorm.core.stored import DamagedFile
from addnorm.data.io.table import Rows

# The chance that one step's bound is too high. Any step may carry a promise, so each risk is well under a tenth. The
# steps that accept under a third of what the confidences expect have few rows, pass by luck more often, and get less.
_RISK, _STRICT_RISK, _STRICT_SHARE = 0.05, 0.005, 1 / 3
_MOST_STEPS, _LEAST_DOUBT = 100, 0.01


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
    shares: list[float]
    mean_confidences: list[float]
    bounds: list[float]  # Lower bounds of the precision, by Clopper and Pearson's method.
    strict_bounds: list[float]

    def __post_init__(self) -> None:
        if len(set(map(len, vars(self).values()))) > 1:
            raise DamagedFile(message("stored-curve-uneven"))

    @classmethod
    def of(
        cls, confidences_N: Floats, is_right_N: Array, groups_N: Rows | None, weights_N: Floats | None = None
    ) -> Self:
        """Rows of a kind that is more plentiful here than among new rows come with lower `weights_N`."""
        if not len(confidences_N):
            return cls([], [], [], [], [])
        weights_N = np.ones(len(confidences_N)) if weights_N is None else weights_N
        order = np.argsort(-confidences_N, kind="stable")
        steps = np.searchsorted(np.cumsum(weights_N[order]), np.linspace(0, weights_N.sum(), _MOST_STEPS))
        thresholds_S = np.unique(confidences_N[order[steps.clip(max=len(order) - 1)]])[::-1]
        rows_S = np.searchsorted(-confidences_N[order], -thresholds_S, side="right")

        def totals(values_N: Floats) -> Floats:
            return np.cumsum((weights_N * values_N)[order])[rows_S - 1]

        doubts_N, all_S = (1 - confidences_N).clip(_LEAST_DOUBT), totals(np.ones(len(order)))
        # So many equal and independent rows would give a precision with the same variance.
        counts_S = all_S * totals(doubts_N) / totals(weights_N * doubts_N)
        counts_S /= _design_effect(weights_N * (is_right_N - confidences_N), groups_N)
        right_S = counts_S * (totals(is_right_N) / all_S).clip(max=1)
        bounds = (special.betaincinv(right_S, counts_S - right_S + 1, risk) for risk in (_RISK, _STRICT_RISK))
        columns = all_S / all_S[-1], totals(confidences_N) / all_S, *bounds
        return cls(thresholds_S.tolist(), *(np.nan_to_num(one).round(5).tolist() for one in columns))

    def threshold(self, precision: float) -> float | None:
        """Return the lowest threshold that promises this precision, or None."""
        shares_S = np.array(self.shares)
        expected = shares_S[np.array(self.mean_confidences) >= precision].max(initial=0)
        bounds_S = np.where(shares_S >= _STRICT_SHARE * expected, self.bounds, self.strict_bounds)
        return min(np.array(self.thresholds)[bounds_S >= precision].tolist(), default=None)

    def highest_precision(self, below: float) -> float | None:
        """Return the highest precision that can be promised under this one, in whole thousandths."""
        each = (thousandths / 1000 for thousandths in range(999, 0, -1))
        return next((one for one in each if one < below and self.threshold(one) is not None), None)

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
_MOST_STEPS = 200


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
    def of(cls, confidences_N: Floats, is_right_N: Array, groups_N: Rows | None) -> Self:
        order = np.argsort(-confidences_N, kind="stable")
        steps = np.linspace(0, len(order) - 1, min(len(order), _MOST_STEPS)).round().astype(int)
        thresholds_S = np.unique(confidences_N[order[steps]])[::-1]
        rows_S = np.searchsorted(-confidences_N[order], -thresholds_S, side="right")
        right_S = np.cumsum(is_right_N[order])[rows_S - 1]
        effect = _design_effect(is_right_N - confidences_N, groups_N)
        bounds_S = special.betaincinv(right_S / effect, (rows_S - right_S) / effect + 1, _RISK)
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

"""Combining the outputs of several models, with weights that are fitted on held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from addnorm.core.arrays import Array, Floats
from addnorm.core.libraries import optimize
from addnorm.tasks.base.row import RowTask

_PRIOR_VARIANCE = 0.25**2


def blend(prior: Floats, weights: Sequence[float], outputs: Sequence[Floats]) -> Floats:
    """Return a weighted sum of how far each model's outputs are from `prior`, so that the prior counts only once."""
    return prior + sum(weight * (one - prior) for weight, one in zip(weights, outputs, strict=True))


class Targets(NamedTuple):
    """The true values of some rows, and each row's weight in the loss."""

    task: RowTask
    truth: Array
    weights: Floats

    def losses(self, outputs: Floats) -> Floats:
        return self.weights * self.task.calibration_losses(self.task.activate(outputs), self.truth)


def best_weights(targets: Targets, prior: Floats, outputs: Sequence[Floats]) -> list[float]:
    """Return the non-negative weights of `blend` that minimise the loss, shrunk towards an average if rows are few."""
    average = np.full(len(outputs), 1 / len(outputs))

    def cost(weights: Floats) -> float:
        each = targets.losses(blend(prior, weights.tolist(), outputs))
        return float(each.sum() + np.square(weights - average).sum()) / len(each)

    return optimize.minimize(cost, average, bounds=[(0, None)] * len(outputs)).x.round(4).tolist()


def shrunk_weight(targets: Targets, first: Floats, second: Floats, prior: float = 0.5) -> float:
    """Return the weight of `second` in a blend of two models' outputs: the posterior mean, from a normal prior.

    The loss is about a parabola in the weight. The rows' slopes at 1/2 give its least and that one's standard error.
    """
    none, below, even, above, whole = (
        targets.weights
        * targets.task.row_losses(targets.task.activate(first + weight * (second - first)), targets.truth)
        for weight in (0, 0.45, 0.5, 0.55, 1)
    )
    if not (curvature := 4 * np.mean(none + whole - 2 * even)) > 0:
        return prior
    steps = (below - above) / 0.1 / curvature
    variance = (steps.var() + 1) / len(steps)
    trust = _PRIOR_VARIANCE / (_PRIOR_VARIANCE + variance)
    return round(float(np.clip(prior + trust * (0.5 + steps.mean() - prior), 0, 1)), 2)

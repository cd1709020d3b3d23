"""Fitting a linear head to frozen features, and scoring it on rows that it did not see."""

# N rows, U rows to train on, F features, K fits, O outputs

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from addnorm.core.arrays import Array, Floats
from addnorm.data.io.table import Rows
from addnorm.methods.blending import Targets
from addnorm.methods.probe.fitting import Standardiser

ONLY_SCORED = -1  # The fold of rows that no head trains on.
_PENALTIES = (1.0, 2.5, 6.0, 15.0)  # For features whose rows have a mean squared length of 1.
_LOGISTIC_PENALTY = 0.03  # The multiple of ridge regression's best penalty that suits the log loss.


class Ridge:
    """Ridge regression by the smaller of its two systems of equations. Fits that leave out rows share one product."""

    def __init__(self, features_NF: Tensor, targets_NO: Tensor) -> None:
        self._features_NF, self._targets_NO = features_NF, targets_NO
        self._is_dual = len(features_NF) < features_NF.shape[1]
        self._gram = features_NF @ features_NF.T if self._is_dual else features_NF.T @ features_NF

    def weights(self, kept_N: Array, penalties: Sequence[float]) -> Tensor:
        """Return the (F, O) weights for each penalty, fitted to the rows of a mask."""
        features, targets, others = self._features_NF[kept_N], self._targets_NO[kept_N], self._features_NF[~kept_N]
        gram = self._gram[kept_N][:, kept_N] if self._is_dual else self._gram - others.T @ others
        known = targets if self._is_dual else features.T @ targets
        factors = (torch.linalg.cholesky(gram + penalty * torch.eye(len(gram))) for penalty in penalties)
        solved = torch.stack([torch.cholesky_solve(known, one) for one in factors])
        return features.T @ solved if self._is_dual else solved


class Calibration(NamedTuple):
    loss: float  # The mean over the rows.
    scales: Floats  # One for each model.
    bias_O: Floats


def _minimise(cost: Callable[[Tensor], Tensor], start: Tensor, **options: Any) -> tuple[float, Tensor]:
    """Return the least value of `cost` that L-BFGS finds, and where it is."""

    def with_gradient(values: Floats) -> tuple[float, Floats]:
        point = torch.tensor(values, dtype=start.dtype).view_as(start).requires_grad_()
        (gradient,) = torch.autograd.grad(value := cost(point), point)
        return value.item(), gradient.flatten().double().numpy()

    found = optimize.minimize(with_gradient, start.flatten(), jac=True, method="L-BFGS-B", tol=1e-5, **options)
    return float(found.fun), torch.tensor(found.x, dtype=start.dtype).view_as(start)


def calibrate(targets: Targets, prior_O: Floats, scores: Sequence[Floats]) -> Calibration:
    """Fit a bias, and a scale for each model's scores, whose sum has the least loss (Platt scaling)."""
    task, count, rows = targets.task, len(scores), np.flatnonzero(targets.task.is_learnable(targets.truth))
    stacked, weights = torch.tensor(np.stack(scores, axis=2)[rows]), torch.tensor(targets.weights[rows])
    start = torch.tensor([*[1 / count] * count, *prior_O], dtype=torch.float64)

    def cost(point: Tensor) -> Tensor:
        total = weights @ task.losses(stacked @ point[:count] + point[count:], targets.truth[rows])
        return (total + (point - start).square().sum() / 10) / len(rows)  # Keeps separable rows' scale finite.

    loss, found = _minimise(cost, start, bounds=[(0, None)] * count + [(None, None)] * len(prior_O))
    return Calibration(loss, found[:count].numpy(), found[count:].numpy())


class Trial(NamedTuple):
    """A head that is trained on all the rows that it may use."""

    loss: float  # That of the held-out scores together with the n-gram model's outputs.
    penalty: float
    scores_NO: Floats  # Each from weights that did not see the row.
    weight_FO: Floats
    bias_O: Floats


@dataclass(frozen=True)
class Sample:
    """The rows that frozen encoders have read: the validation rows, and then training rows in the order of reading."""

    targets: Targets
    folds_N: Rows
    ngram_outputs_NO: Floats  # Each from a model that did not see the row.
    prior_O: Floats

    def loss(self, *scores: Floats) -> float:
        """Return the loss of the n-gram model at its best together with any other models' scores."""
        return calibrate(self.targets, self.prior_O, [self.ngram_outputs_NO - self.prior_O, *scores]).loss

    def trial(self, features_NF: Array, widths: Sequence[int], penalty: float | None, *, every: int = 1) -> Trial:
        """Fit a head, by default with the penalty that is best out of fold. `every=2` trains on every second row."""
        scaler, penalties = Standardiser.fit(features_NF, widths), [penalty] if penalty else _PENALTIES
        marks_NO = self.targets.task.least_squares_targets(self.targets.truth)
        usable = (self.folds_N != ONLY_SCORED) & (np.arange(len(marks_NO)) % every == 0)
        parts = scaler(features_NF), marks_NO - marks_NO[usable].mean(axis=0), np.sqrt(self.targets.weights[:, None])
        standard_NF, centred_NO, roots_N1 = (torch.tensor(one, dtype=torch.float32) for one in parts)
        ridge = Ridge((roots_N1 * standard_NF)[usable], (roots_N1 * centred_NO)[usable])
        scores = np.zeros((len(penalties), *marks_NO.shape))
        for held_out in (self.folds_N == fold for fold in np.unique(self.folds_N)):
            scores[:, held_out] = (standard_NF[held_out] @ ridge.weights(~held_out[usable], penalties)).numpy()
        # Labels are decided one by one, and a rare one's scores are small. Classes compete, and so share one scale.
        spreads = scores.std(axis=1 if self.targets.truth.ndim > 1 else (1, 2), keepdims=True).clip(min=1e-9)
        losses = [self.loss(one) for one in scores / spreads]
        best = int(np.argmin(losses))
        weight_FO = ridge.weights(usable[usable], [penalties[best]])[0].numpy() / spreads[best]
        return Trial(losses[best], penalties[best], scores[best] / spreads[best], *scaler.folded(weight_FO))

    def by_log_loss(self, features_NF: Array, widths: Sequence[int], penalty: float) -> Trial:
        """Fit a head by logistic regression, whose held-out loss can be lower than ridge's with many classes."""
        scaler, (task, truth, weights_N) = Standardiser.fit(features_NF, widths), self.targets
        standard_NF, prior_O = (torch.tensor(one, dtype=torch.float32) for one in (scaler(features_NF), self.prior_O))
        usable = (self.folds_N != ONLY_SCORED) & task.is_learnable(truth)
        left_out, own_N = np.unique([ONLY_SCORED, *self.folds_N], return_inverse=True)  # The first fit has every row.
        shares_UK = weights_N[usable, None] * (self.folds_N[usable, None] != left_out)
        usable_UF, shares = standard_NF[usable], torch.tensor(shares_UK.ravel(), dtype=torch.float32)

        def cost(weight_FKO: Tensor) -> Tensor:
            outputs = torch.tensordot(usable_UF, weight_FKO, 1).flatten(0, 1) + prior_O
            losses = task.losses(outputs, np.repeat(truth[usable], len(left_out), axis=0))
            return shares @ losses + _LOGISTIC_PENALTY * penalty * weight_FKO.square().sum()

        start = torch.zeros(standard_NF.shape[1], len(left_out), len(prior_O))
        _, weight_FKO = _minimise(cost, start, options={"maxiter": 50})
        scores_NO = torch.tensordot(standard_NF, weight_FKO, 1)[np.arange(len(truth)), own_N[1:]].double().numpy()
        return Trial(self.loss(scores_NO), penalty, scores_NO, *scaler.folded(weight_FKO[:, 0].numpy()))

    def calibrated(self, trial: Trial) -> Trial:
        """Return the head with the scale and the bias that make its scores outputs, such as logits, on their own."""
        _, (scale,), bias_O = calibrate(self.targets, self.prior_O, [trial.scores_NO])
        scores_NO, weight_FO = scale * trial.scores_NO + bias_O, scale * trial.weight_FO
        return trial._replace(scores_NO=scores_NO, weight_FO=weight_FO, bias_O=scale * trial.bias_O + bias_O)


def reading_order(uncertainty: Floats, seed: int) -> Rows:
    """Return a random order of the rows in which uncertain ones tend to come first. No row's label plays a part."""
    return np.argsort(-uncertainty * np.random.default_rng(seed).random(len(uncertainty)), kind="stable")

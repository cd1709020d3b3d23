"""Fitting a linear head to frozen features by ridge regression, and scoring it on rows that it did not see."""

from __future__ import annotations

# N rows, F features, O outputs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from scipy import optimize

from addnorm.core.arrays import Array, Floats
from addnorm.data.io.table import Rows
from addnorm.methods.blending import Targets
from addnorm.methods.probe.fitting import Standardiser

if TYPE_CHECKING:
    from torch import Tensor


VALIDATION = -1  # The fold of the validation rows, which no head trains on.
_PENALTIES = (1.0, 2.5, 6.0, 15.0)  # For features whose rows have a mean squared length of 1.


def ridge_path(features_NF: Tensor, targets_NO: Tensor, penalties: Sequence[float]) -> Tensor:
    """Return ridge regression's (F, O) weights for each penalty, by the smaller of its two systems of equations."""
    is_dual = len(features_NF) < features_NF.shape[1]
    gram = features_NF @ features_NF.T if is_dual else features_NF.T @ features_NF
    known = targets_NO if is_dual else features_NF.T @ targets_NO
    factors = (torch.linalg.cholesky(gram + penalty * torch.eye(len(gram))) for penalty in penalties)
    solved = torch.stack([torch.cholesky_solve(known, one) for one in factors])
    return features_NF.T @ solved if is_dual else solved


class Calibration(NamedTuple):
    loss: float  # The mean over the rows.
    scales: Floats  # One for each model.
    bias_O: Floats


def calibrate(targets: Targets, prior_O: Floats, scores: Sequence[Floats]) -> Calibration:
    """Fit a bias, and a scale for each model's scores, whose sum has the least loss (Platt scaling)."""
    task, count, rows = targets.task, len(scores), np.flatnonzero(targets.task.is_learnable(targets.truth))
    stacked, weights = torch.tensor(np.stack(scores, axis=2)[rows]), torch.tensor(targets.weights[rows])
    start = np.concatenate([np.full(count, 1 / count), prior_O])

    def cost(values: Floats) -> tuple[float, Floats]:
        point = torch.tensor(values, requires_grad=True)
        total = weights @ task.losses(stacked @ point[:count] + point[count:], targets.truth[rows])
        pull = (point - torch.tensor(start)).square().sum() / 10  # Keeps separable rows and absent classes finite.
        (mean := (total + pull) / max(1, len(rows))).backward()
        assert point.grad is not None
        return mean.item(), point.grad.numpy()

    bounds = [(0, None)] * count + [(None, None)] * len(prior_O)
    found = optimize.minimize(cost, start, jac=True, bounds=bounds, options={"ftol": 1e-5})
    return Calibration(float(found.fun), found.x[:count], found.x[count:])


class Trial(NamedTuple):
    """A head that is trained on all the training rows that it may use."""

    loss: float  # That of the held-out scores together with the n-gram model's outputs.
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

    def trial(self, features_NF: Array, widths: Sequence[int], *, share: float = 1.0) -> Trial:
        """Return the head with the best penalty. With a `share` below 1, it trains on only the first rows."""
        scaler = Standardiser.fit(features_NF, widths)
        marks_NO, training = self.targets.task.least_squares_targets(self.targets.truth), self.folds_N != VALIDATION
        training &= training.cumsum() <= np.ceil(share * training.sum())
        standard_NF = torch.tensor(scaler(features_NF), dtype=torch.float32)
        centred_NO = torch.tensor(marks_NO - marks_NO[training].mean(axis=0), dtype=torch.float32)
        scores = np.zeros((len(_PENALTIES), *marks_NO.shape))
        for fold in np.unique(self.folds_N)[::-1]:  # The last is `VALIDATION`, whose head has every training row.
            if (rest := training & (self.folds_N != fold)).any():
                roots_N1 = torch.tensor(self.targets.weights[rest, None], dtype=torch.float32).sqrt()
                weights = ridge_path(roots_N1 * standard_NF[rest], roots_N1 * centred_NO[rest], _PENALTIES)
                scores[:, self.folds_N == fold] = (standard_NF[self.folds_N == fold] @ weights).numpy()
        # Labels are decided one by one, and a rare one's scores are small. Classes compete, and so share one scale.
        spreads = scores.std(axis=1 if self.targets.truth.ndim > 1 else (1, 2), keepdims=True).clip(min=1e-9)
        losses = [self.loss(one) for one in scores / spreads]
        best = int(np.argmin(losses))
        return Trial(losses[best], scores[best] / spreads[best], *scaler.folded(weights[best].numpy() / spreads[best]))

    def calibrated(self, trial: Trial) -> Trial:
        """Return the head with the scale and the bias that make its scores outputs, such as logits, on their own."""
        _, (scale,), bias_O = calibrate(self.targets, self.prior_O, [trial.scores_NO])
        return Trial(
            trial.loss, scale * trial.scores_NO + bias_O, scale * trial.weight_FO, scale * trial.bias_O + bias_O
        )


def reading_order(uncertainty: Floats, seed: int) -> Rows:
    """Return a random order of the rows in which uncertain ones tend to come first. No row's label plays a part."""
    return np.argsort(-uncertainty * np.random.default_rng(seed).random(len(uncertainty)), kind="stable")

"""Training an ensemble on every row, while still scoring it on rows that were held out.

Half of the members, the held-out members, never train on the validation rows. They alone give the validation scores,
select the best step and calibrate the probabilities. The other members train on all the rows. When the latest rows
are held out, a quarter of the members score them, and only the others predict. If there are
folds, the ensemble is cross-fitted instead: no member sees the validation rows, and each leaves out one fold.
"""

# K members, B rows, O outputs

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from torch import Tensor

from addnorm.core.arrays import Floats
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows
from addnorm.methods.mlp.spec import EnsembleSpec
from addnorm.methods.neural.training import RowModule
from addnorm.nn.ensemble import FOLDS, Ensemble, scoring_members
from addnorm.tasks.classify import Classify
from addnorm.tasks.regress import Regress
from addnorm.train.protocol import Batch

_PRIOR_STD = 0.3  # The s.d. of a normal prior on log(confidence), so a few rows cannot move it far.


@dataclass(frozen=True)
class TableModule(RowModule):
    work_unit = "rows"
    best_by_score = False  # The best accuracy over many validations is mostly noise.


@dataclass(frozen=True)
class EnsembleModule(TableModule):
    spec: EnsembleSpec
    folds: Rows | None = None

    @property
    def members(self) -> int:
        return self.spec.config.members

    @property
    def follows_given_metric(self) -> bool:
        return self.folds is None and super().follows_given_metric  # Cross-fitted logits need a low loss.

    @property
    def held_out_members(self) -> int:
        """The number of members that never train on the validation rows. No member trains on a --valid file."""
        may_share = self.problem.is_one_table and self.folds is None
        if may_share and self.spec.config.has_scoring_members:
            return scoring_members(self.members)
        return max(1, self.members // 2) if may_share else self.members

    @cached_property
    def examples(self) -> Rows:
        train = self.problem.train
        return np.arange(len(train.whole)) if self.held_out_members < self.members else train.rows

    @cached_property
    def _is_held_out(self) -> NDArray[np.bool_]:
        return ~np.isin(np.arange(len(self.problem.train.truth)), self.problem.train.rows)

    def _trains_on(self, rows: Rows) -> NDArray[np.bool_]:
        """Return whether each member trains on each row, as (K, B)."""
        if self.folds is not None:
            return np.arange(self.members)[:, None] % FOLDS != self.folds[rows]
        return ~np.outer(np.arange(self.members) < self.held_out_members, self._is_held_out[rows])

    def counts(self, examples: Rows) -> dict[str, float]:
        """Count the rows, each weighted by the share of members that train on it."""
        return {"rows": self._trains_on(examples).sum() / self.members}

    def loss(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        members, truth = len(outputs), self.problem.train.truth[batch.targets]
        weights_KB = self._trains_on(batch.targets) * (self.problem.train_weights(batch.targets) / members)
        losses = self._losses(outputs.flatten(0, 1).float(), np.concatenate([truth] * members))
        return {"rows": losses @ losses.new_tensor(weights_KB.ravel())}

    def _losses(self, outputs: Tensor, truth: NDArray[Any]) -> Tensor:
        """Return the task's losses or, with a log link, the Poisson deviance, whose optimum is also the mean."""
        if not ((spread := self.spec.config.log_link) and isinstance(self.task, Regress)) or self.task.fits_median:
            return self.task.losses(outputs, truth)
        amounts = truth.clip(0) / self.task.centre  # Only a validation row can be negative.
        predicted, true = (1 + spread * outputs[:, 0]).clamp(min=1e-7), outputs.new_tensor(amounts)
        return 2 * (predicted - true + torch.xlogy(true, true) - true * predicted.log()) / min(1.0, spread) ** 2

    def valid_outputs(self, network: Ensemble, rows: int, tick: Tick) -> Floats:
        outputs = super().valid_outputs(lambda *x: network.each(*x)[: self.held_out_members].mean(dim=0), rows, tick)
        if isinstance(self.task, Classify) and np.isfinite(outputs).all():
            network.confidence.fill_(self._best_confidence(outputs, self.problem.valid_truth(rows)))
        return outputs * network.confidence.item()

    def _best_confidence(self, logits: Floats, truth: NDArray[Any]) -> float:
        """Return the logit scale that minimises log loss, under a prior: temperature scaling (Guo et al. 2017)."""
        known, weights = torch.from_numpy(logits[truth >= 0]), self.problem.valid_weights(len(truth))[truth >= 0]

        def cost(log_factor: float) -> float:
            losses = self.task.losses(known * np.exp(log_factor), truth[truth >= 0]).numpy()
            return float((losses * weights).sum() + (log_factor / _PRIOR_STD) ** 2 / 2)

        return float(np.exp(minimize_scalar(cost, bounds=(-3, 1), method="bounded", options={"xatol": 0.005}).x))

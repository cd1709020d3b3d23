"""Training an ensemble on every row, and still scoring it on rows that were held out.

Half of the members, the scouts, never train on the validation rows. They alone give the validation scores, pick
the step to keep and calibrate the probabilities. The other members train on all the rows.
"""

# K members, B rows, O outputs

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from torch import Tensor, nn

from addnorm.io.table import Rows
from addnorm.metrics import Floats
from addnorm.nn.ensemble import Ensemble
from addnorm.nn.mixed import FOLDS
from addnorm.tasks.classify import Classify
from addnorm.tasks.ensemble_inputs import EnsembleInputs
from addnorm.tasks.lesson import RowLesson, run_network
from addnorm.train.protocol import Batch

_USUAL_CORRECTION = 0.3  # A prior on the log of the confidence factor, so that a few rows cannot move it far.


@dataclass(frozen=True)
class EnsembleLesson(RowLesson):
    inputs: EnsembleInputs

    @classmethod
    def of(cls, lesson: RowLesson) -> "EnsembleLesson":
        """The rows of a --valid file are the user's to keep apart, and a lone member has to be a scout."""
        assert isinstance(lesson.inputs, EnsembleInputs)
        train, valid = lesson.train, lesson.valid
        if valid.encoded is train.encoded and lesson.inputs.shape["members"] > 1:
            train = replace(train, rows=np.union1d(train.rows, valid.rows))
        return cls(lesson.task, lesson.inputs, train, valid, lesson.hardware, lesson.class_weights)

    @property
    def members(self) -> int:
        return self.inputs.shape["members"]

    @property
    def scouts(self) -> int:
        return max(1, self.members // 2) if self.valid.encoded is self.train.encoded else self.members

    def with_members(self, members: int) -> Self:
        return replace(self, inputs=replace(self.inputs, shape={**self.inputs.shape, "members": members}))

    @cached_property
    def _is_held_out(self) -> NDArray[np.bool_]:
        return np.isin(np.arange(len(self.train.truth)), self.valid.rows) & (self.valid.encoded is self.train.encoded)

    @property
    def rows_apart(self) -> Rows:
        return self.train.rows[~self._is_held_out[self.train.rows]]

    def _trains_on(self, rows: Rows) -> NDArray[np.bool_]:
        """Return (K, B)."""
        return ~np.outer(np.arange(self.members) < self.scouts, self._is_held_out[rows])

    def counts(self, examples: Rows) -> dict[str, float]:
        """A row counts only for the members that train on it."""
        return {"rows": self._trains_on(examples).sum() / self.members}

    def loss(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        members, truth = len(outputs), self.train.truth[batch.targets]
        weights_KB = self._trains_on(batch.targets) * (self.weights_of(truth) / members)
        losses = self.task.losses(outputs.flatten(0, 1).float(), np.concatenate([truth] * members))
        return {"rows": losses @ losses.new_tensor(weights_KB.ravel())}

    def valid_outputs(self, network: nn.Module, rows: int, tick: Callable[[int], None]) -> Floats:
        assert isinstance(network, Ensemble)

        def scouts(*inputs: Any) -> Tensor:
            return network.each(*inputs)[: self.scouts].mean(dim=0)

        outputs = run_network(
            scouts, self.inputs, self.valid.encoded, self.valid.rows[:rows], self.hardware.device, tick
        )
        if isinstance(self.task, Classify) and np.isfinite(outputs).all():
            network.confidence.fill_(self._best_confidence(outputs, self.valid_truth(rows)))
        return outputs * network.confidence.item()

    def _best_confidence(self, logits: Floats, truth: NDArray[Any]) -> float:
        """The factor on the logits that gives the lowest log loss: temperature scaling (Guo et al. 2017)."""
        known, weights = torch.from_numpy(logits[truth >= 0]), self.weights_of(truth[truth >= 0])

        def cost(log_factor: float) -> float:
            losses = self.task.losses(known * np.exp(log_factor), truth[truth >= 0]).numpy()
            return float((losses * weights).sum() + (log_factor / _USUAL_CORRECTION) ** 2 / 2)

        return float(np.exp(minimize_scalar(cost, bounds=(-3, 1), method="bounded", options={"xatol": 0.005}).x))


class FoldLesson(EnsembleLesson):
    """For the table's half of a mixed model: no member sees the validation rows, and each leaves out a fold."""

    @property
    def scouts(self) -> int:
        return self.members

    @cached_property
    def folds(self) -> Rows:
        """Each encoded row's fold, or -1 if it is not trained on."""
        folds = np.full(len(self.train.truth), -1)
        folds[self.train.rows] = np.random.default_rng(0).permutation(len(self.train.rows)) % FOLDS
        return folds

    def _trains_on(self, rows: Rows) -> NDArray[np.bool_]:
        return np.arange(self.members)[:, None] % FOLDS != self.folds[rows]

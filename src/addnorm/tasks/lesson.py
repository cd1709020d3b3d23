"""A task, its inputs and their encoded rows, joined into what the training loop and `predict` need."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.data.batching import cut_by_tokens
from addnorm.data.table import Rows
from addnorm.errors import ModelError
from addnorm.metrics import Floats, Metrics
from addnorm.tasks.base import Defaults, Inputs, Task
from addnorm.train.hardware import Hardware
from addnorm.train.protocol import Batch, Moment, Validation


@torch.inference_mode()
def run_network(
    network: Callable[..., Tensor],
    inputs: Inputs,
    encoded: Any,
    rows: Rows,
    device: torch.device,
    tick: Callable[[int], None],
) -> Floats:
    """The outputs for `rows`, in that order, in fp32. Rows of similar length share a pass."""
    hardware, work = Hardware(device), inputs.work(encoded)
    order = np.argsort(work[rows], kind="stable")
    outputs, done = np.empty(0), 0
    for part in cut_by_tokens(rows[order], work, inputs.pass_limit(hardware, training=False)):
        with hardware.kernels():
            new = network(*inputs.collate(encoded, part, hardware)).cpu().numpy()
        if not done:  # One array for all: small ones kept from each pass would pin the freed memory around them.
            outputs = np.empty((len(rows), new.shape[1]))
        outputs[order[done : done + len(part)]] = new
        tick(done := done + len(part))
    return outputs


def require_finite(outputs: NDArray[Any]) -> None:
    if not np.isfinite(outputs).all():
        raise ModelError("The model's weights give NaN or infinite outputs. Restore it from a whole copy.")


@dataclass(frozen=True)
class Examples:
    """Some rows of an encoded table."""

    encoded: Any
    truth: NDArray[Any]
    rows: Rows


@dataclass(frozen=True)
class RowLesson:
    """A `Lesson` with one target per row."""

    task: Task
    inputs: Inputs
    train: Examples
    valid: Examples
    hardware: Hardware
    class_weights: Floats | None = None
    seen: list[Floats] | None = None  # If given, it gathers the predictions of each validation.

    @property
    def defaults(self) -> Defaults:
        return self.inputs.defaults(len(self.train.rows))

    @property
    def headline(self) -> str:
        """The metric to quote. Class weights give up accuracy on purpose."""
        return self.task.headline if self.class_weights is None else "macro_f1"

    @property
    def rows_apart(self) -> Rows:
        """The training rows that are not also validation rows."""
        return self.train.rows

    @cached_property
    def _work(self) -> NDArray[np.int64]:
        return self.inputs.work(self.train.encoded)

    @cached_property
    def train_work(self) -> NDArray[np.int64]:
        return self._work[self.train.rows]

    @cached_property
    def valid_work(self) -> NDArray[np.int64]:
        return self.inputs.work(self.valid.encoded)[self.valid.rows]

    def batches(self, rows: Rows, moment: Moment) -> list[Batch]:
        parts = cut_by_tokens(self.train.rows[rows], self._work, self.inputs.pass_limit(self.hardware, training=True))
        return [
            Batch(
                inputs=self.inputs.collate(self.train.encoded, part, self.hardware),
                targets=part,
                counts={"rows": len(part)},
                work=int(self._work[part].sum()),
            )
            for part in parts
        ]

    def weights_of(self, truth: NDArray[Any]) -> Floats:
        return np.ones(len(truth)) if self.class_weights is None else self.class_weights[truth]

    def loss(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        truth = self.train.truth[batch.targets]
        losses = self.task.losses(outputs.float(), truth)
        return {"rows": (losses * losses.new_tensor(self.weights_of(truth))).sum()}

    def valid_truth(self, rows: int) -> NDArray[Any]:
        return self.valid.truth[self.valid.rows[:rows]]

    def valid_outputs(self, network: nn.Module, rows: int, tick: Callable[[int], None]) -> Floats:
        return run_network(network, self.inputs, self.valid.encoded, self.valid.rows[:rows], self.hardware.device, tick)

    def validate(self, network: nn.Module, rows: int, tick: Callable[[int], None]) -> Validation:
        outputs, truth = self.valid_outputs(network, rows, tick), self.valid_truth(rows)
        if not np.isfinite(outputs).all():
            return Validation(np.nan, np.nan, {}, outputs)
        predictions = self.task.activate(outputs)
        if self.seen is not None:
            self.seen.append(predictions)
        metrics = self.task.score(predictions, truth)
        return Validation(self.task.mean_loss(metrics), self.error(predictions, truth, metrics), metrics, predictions)

    def error(self, predictions: Floats, truth: NDArray[Any], metrics: Metrics | None = None) -> float:
        """What picks the weights to keep. `metrics` are the scores of these predictions, if they are at hand."""
        by_score = self.inputs.best_by_score
        if self.class_weights is None:
            metrics = metrics or self.task.score(predictions, truth)
            return self.task.error(metrics) if by_score else self.task.mean_loss(metrics)
        chances = predictions[np.arange(len(truth)), truth]
        errors = self.task.row_errors(predictions, truth) if by_score else -np.log(chances.clip(1e-15))
        return float((errors * self.class_weights[truth] * (truth >= 0)).mean())

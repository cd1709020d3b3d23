"""A task, its inputs and their encoded rows, joined into what the training loop and `predict` need."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.io.table import Rows
from addnorm.metrics import Floats, Metrics
from addnorm.tasks.base import Array, Baseline, Defaults, ForwardFn, Inputs, Task, Tick
from addnorm.tasks.passes import in_passes, require_finite
from addnorm.tasks.row_task import RowTask
from addnorm.train.batching import split_by_tokens
from addnorm.train.hardware import Hardware
from addnorm.train.protocol import Batch, StepContext, Validation


@torch.inference_mode()
def run_network(
    network: Callable[..., Tensor],
    inputs: Inputs,
    encoded: Any,
    rows: Rows,
    device: torch.device,
    tick: Callable[[int], None],
) -> Floats:
    """The outputs for `rows`, in that order, in fp32."""
    hardware = Hardware(device)

    def one_pass(part: Rows) -> Array:
        with hardware.kernels():
            return network(*inputs.collate(encoded, part, hardware)).cpu().numpy()

    return in_passes(one_pass, inputs, encoded, rows, inputs.pass_limit(hardware, training=False), tick)


def _finite_outputs(network: nn.Module, inputs: Inputs, encoded: Any, rows: Rows, tick: Tick) -> Floats:
    return require_finite(run_network(network, inputs, encoded, rows, next(network.parameters()).device, tick))


def runner(network: nn.Module, inputs: Inputs) -> ForwardFn:
    return partial(_finite_outputs, network, inputs)


@dataclass(frozen=True)
class Examples:
    """Some rows of an encoded table."""

    encoded: Any
    truth: NDArray[Any]
    rows: Rows


@dataclass(frozen=True)
class TaskLesson(ABC):
    """A `TrainingModule` made from labelled rows."""

    task: Task
    inputs: Inputs
    train: Examples
    valid: Examples
    hardware: Hardware
    class_weights: Floats | None = None
    own_baselines: tuple[Baseline, ...] = ()  # Those that getting ready gave.
    seen: list[Floats] | None = None  # If given, it gathers the predictions of each validation.

    @property
    def defaults(self) -> Defaults:
        return self.inputs.defaults(len(self.examples))

    @property
    def headline(self) -> str:
        """The metric to quote. Class weights give up accuracy on purpose."""
        return self.task.headline if self.class_weights is None else "macro_f1"

    @property
    def rows_apart(self) -> Rows:
        """The training rows that are not also validation rows."""
        return self.train.rows

    @property
    @abstractmethod
    def examples(self) -> Rows:
        """What batches are drawn from, as places in `train.encoded`."""

    @cached_property
    def _work(self) -> NDArray[np.int64]:
        return self.inputs.work(self.train.encoded)

    @cached_property
    def train_work(self) -> NDArray[np.int64]:
        return self._work[self.examples]

    @property
    @abstractmethod
    def valid_work(self) -> NDArray[np.int64]: ...

    def batches(self, rows: Rows, step_context: StepContext) -> list[Batch]:
        limit = self.inputs.pass_limit(self.hardware, training=True)
        parts = split_by_tokens(self.examples[rows[step_context.shard]], self._work, limit)
        return [
            Batch(
                inputs=self.inputs.collate(self.train.encoded, part, self.hardware),
                targets=part,
                counts=self.counts(part),
                work=int(self._work[part].sum()),
            )
            for part in parts
        ]

    @abstractmethod
    def counts(self, examples: Rows) -> dict[str, float]: ...

    @abstractmethod
    def loss(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]: ...

    def valid_truth(self, rows: int) -> Array:
        return self.valid.truth[self.valid.rows[:rows]]

    @abstractmethod
    def validate(self, network: nn.Module, rows: int, tick: Tick) -> Validation: ...

    def restored(self, stored: Floats, rows: int) -> Array:
        """The predictions of a validation, from the numbers that a checkpoint keeps of them."""
        return stored

    @abstractmethod
    def error(self, predictions: Array, truth: Array, metrics: Metrics | None = None) -> float:
        """What picks the weights to keep. `metrics` are the scores of these predictions, if they are at hand."""


@dataclass(frozen=True)
class RowLesson(TaskLesson):
    """One target per row."""

    task: RowTask

    @property
    def examples(self) -> Rows:
        return self.train.rows

    @cached_property
    def valid_work(self) -> NDArray[np.int64]:
        return self.inputs.work(self.valid.encoded)[self.valid.rows]

    def counts(self, examples: Rows) -> dict[str, float]:
        return {"rows": len(examples)}

    def weights_of(self, truth: NDArray[Any]) -> Floats:
        return np.ones(len(truth)) if self.class_weights is None else self.class_weights[truth]

    def loss(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        truth = self.train.truth[batch.targets]
        losses = self.task.losses(outputs.float(), truth)
        return {"rows": (losses * losses.new_tensor(self.weights_of(truth))).sum()}

    def valid_outputs(self, network: nn.Module, rows: int, tick: Callable[[int], None]) -> Floats:
        return run_network(network, self.inputs, self.valid.encoded, self.valid.rows[:rows], self.hardware.device, tick)

    def validate(self, network: nn.Module, rows: int, tick: Callable[[int], None]) -> Validation:
        outputs, truth = self.valid_outputs(network, rows, tick), self.valid_truth(rows)
        if not np.isfinite(outputs).all():
            return Validation(np.nan, np.nan, {}, outputs)
        predictions = self.task.activate(outputs)
        if self.seen is not None:
            self.seen.append(predictions)
        metrics = self.task.tuned(predictions, truth).score(predictions, truth)
        return Validation(self.task.mean_loss(metrics), self.error(predictions, truth, metrics), metrics, predictions)

    def error(self, predictions: Floats, truth: NDArray[Any], metrics: Metrics | None = None) -> float:
        by_score = self.inputs.best_by_score
        if self.class_weights is None:
            metrics = metrics or self.task.score(predictions, truth)
            return self.task.error(metrics) if by_score else self.task.mean_loss(metrics)
        chances = predictions[np.arange(len(truth)), truth]
        errors = self.task.row_errors(predictions, truth) if by_score else -np.log(chances.clip(1e-15))
        return float((errors * self.class_weights[truth] * (truth >= 0)).mean())

"""The training modules that networks share: the base class, and those for the rows of a labelled table."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.core.arrays import Array, Floats, split_by_tokens
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows
from addnorm.methods.neural.runtime import run_network
from addnorm.methods.neural.spec import NetworkSpec, RowSpec, encoded_table
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.metrics import Metrics
from addnorm.tasks.problem.labelled import LabelledProblem
from addnorm.train.protocol import Batch, StepContext, TrainingModule, Validation
from addnorm.train.schedule import DataSize


@dataclass(frozen=True)
class NetworkModule(TrainingModule):
    """The batches, the loss and the validation of one network on one problem."""

    spec: NetworkSpec

    @property
    def size(self) -> DataSize:
        return DataSize(len(self.train_work), float(self.train_work.mean()), len(self.valid_work))

    @abstractmethod
    def initial_bias(self) -> Array:
        """Return the output layer's initial bias."""


@dataclass(frozen=True)
class LabelledModule(NetworkModule):
    spec: RowSpec
    problem: LabelledProblem

    @property
    def shown_metrics(self) -> Sequence[str]:
        return [self.problem.task.metric or self.problem.task.headline]

    @property
    def train_encoded(self) -> Any:
        return encoded_table(self.problem, self.spec.preprocessor, self.problem.train)

    @property
    def valid_encoded(self) -> Any:
        return encoded_table(self.problem, self.spec.preprocessor, self.problem.valid)

    @property
    def examples(self) -> Rows:
        """The indices, in the encoded training table, that batches are drawn from."""
        return self.problem.train.rows

    @cached_property
    def _work(self) -> NDArray[np.int64]:
        return self.spec.preprocessor.work(self.train_encoded)

    @cached_property
    def train_work(self) -> NDArray[np.int64]:
        return self._work[self.examples]

    @property
    def size(self) -> DataSize:
        return DataSize(len(self.examples), float(self._work.mean()), len(self.problem.valid.rows))

    def initial_bias(self) -> Array:
        return self.problem.task.initial_bias(self.problem.train.truth[self.problem.train.rows])

    def batches(self, rows: Rows, step: StepContext) -> list[Batch]:
        limit = self.spec.pass_limit(self.hardware, training=True)
        return [
            Batch(
                inputs=self.spec.preprocessor.collate(self.train_encoded, part, self.hardware),
                targets=part,
                counts=self.counts(part),
                work=int(self._work[part].sum()),
            )
            for part in split_by_tokens(self.examples[rows[step.shard]], self._work, limit)
        ]

    @abstractmethod
    def counts(self, examples: Rows) -> dict[str, float]:
        """Return the number of terms that each loss sums over these examples."""

    def restore_predictions(self, stored: Floats, rows: int) -> Array:
        """Rebuild the predictions for `rows` rows from their stored form, `Validation.predictions`."""
        return stored

    def error(self, predictions: Array, rows: Rows, metrics: Metrics | None = None) -> float:
        """Return the error that selects the best weights, on these validation rows. `metrics` saves scoring again."""
        return self.problem.task.error(
            metrics or self.problem.task.score(predictions, self.problem.valid_truth(rows.max() + 1)[rows])
        )


@dataclass(frozen=True)
class RowModule(LabelledModule):
    """The training module of a task that has one target per row."""

    best_by_score: ClassVar[bool]  # Whether the task's main metric, rather than the loss, picks the best weights.

    @cached_property
    def task(self) -> RowTask:
        return self.problem.row_task

    @property
    def follows_given_metric(self) -> bool:
        """Whether a metric that the user named picks the best weights."""
        return self.problem.settings.metric is not None

    @cached_property
    def valid_work(self) -> NDArray[np.int64]:
        return self.spec.preprocessor.work(self.valid_encoded)[self.problem.valid.rows]

    def counts(self, examples: Rows) -> dict[str, float]:
        return {"rows": len(examples)}

    def loss(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        truth = self.problem.train.truth[batch.targets]
        losses = self.task.losses(outputs.float(), truth)
        return {"rows": (losses * losses.new_tensor(self.problem.train_weights(batch.targets))).sum()}

    def valid_outputs(self, network: Any, rows: int, tick: Tick) -> Floats:
        return run_network(
            network, self.spec, self.valid_encoded, self.problem.valid.rows[:rows], self.hardware.device, tick
        )

    def validate(self, network: nn.Module, rows: int, tick: Tick) -> Validation:
        return self.score_outputs(self.valid_outputs(network, rows, tick))

    def score_outputs(self, outputs: Floats) -> Validation:
        """Score the network's outputs for the first validation rows."""
        truth = self.problem.valid_truth(len(outputs))
        if not np.isfinite(outputs).all():
            return Validation(np.nan, np.nan, {}, outputs)
        predictions = self.task.activate(outputs)
        metrics = self.task.tuned(predictions, truth).score(predictions, truth)
        error = self.error(predictions, np.arange(len(truth)), metrics)
        return Validation(self.task.mean_loss(metrics), error, metrics, predictions)

    def error(self, predictions: Floats, rows: Rows, metrics: Metrics | None = None) -> float:
        is_asked, truth = self.follows_given_metric, self.problem.valid_truth(rows.max() + 1)[rows]
        by_score = is_asked or self.best_by_score
        if is_asked or (self.problem.class_weights is None and self.problem.valid.weights is None):
            metrics = metrics or self.task.score(predictions, truth)
            return self.task.error(metrics) if by_score else self.task.mean_loss(metrics)
        errors = (self.task.row_errors if by_score else self.task.row_losses)(predictions, truth)
        is_known = self.task.is_learnable(truth)
        return float((errors * self.problem.valid_weights(rows.max() + 1)[rows] * is_known).mean())

"""Training on the labelled rows of a table."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.core.arrays import Array, Floats
from addnorm.core.messages import message
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows
from addnorm.methods.mixed.spec import MixedSpec
from addnorm.methods.neural.examples import LabelledDataset
from addnorm.methods.neural.runtime import run_network
from addnorm.methods.neural.spec import RowSpec
from addnorm.methods.neural.training import Outcome, TaskModule, TrainingResult
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.base.task import Baseline
from addnorm.tasks.metrics import Metrics
from addnorm.train.batching import split_by_tokens
from addnorm.train.protocol import Batch, StepContext, Validation
from addnorm.train.recipe import Recipe
from addnorm.train.schedule import DataSize


@dataclass(frozen=True)
class LabelledModule(TaskModule):
    """The base class of `RowModule` and `SpanModule`."""

    task: LabelledTask
    spec: RowSpec
    dataset: LabelledDataset

    @property
    def shown_metrics(self) -> Sequence[str]:
        return [self.task.metric or self.task.headline]

    @property
    def examples(self) -> Rows:
        """The indices, in the encoded training table, that batches are drawn from."""
        return self.dataset.train.rows

    @cached_property
    def _work(self) -> NDArray[np.int64]:
        return self.spec.preprocessor.work(self.dataset.train.encoded)

    @cached_property
    def train_work(self) -> NDArray[np.int64]:
        return self._work[self.examples]

    @property
    def size(self) -> DataSize:
        return DataSize(len(self.examples), float(self._work.mean()), len(self.dataset.valid.rows))

    def initial_bias(self) -> Array:
        return self.task.initial_bias(self.dataset.train.truth[self.dataset.train.rows])

    def batches(self, rows: Rows, step: StepContext) -> list[Batch]:
        limit = self.spec.pass_limit(self.hardware, training=True)
        return [
            Batch(
                inputs=self.spec.preprocessor.collate(self.dataset.train.encoded, part, self.hardware),
                targets=part,
                counts=self.counts(part),
                work=int(self._work[part].sum()),
            )
            for part in split_by_tokens(self.examples[rows[step.shard]], self._work, limit)
        ]

    @abstractmethod
    def counts(self, examples: Rows) -> dict[str, float]:
        """Return the number of terms that each loss sums over these examples."""

    def valid_truth(self, rows: int) -> Array:
        return self.dataset.valid.truth[self.dataset.valid.rows[:rows]]

    def restore_predictions(self, stored: Floats, rows: int) -> Array:
        """Rebuild the predictions for `rows` rows from their stored form, `Validation.predictions`."""
        return stored

    def error(self, predictions: Array, rows: Rows, metrics: Metrics | None = None) -> float:
        """Return the error that selects the best weights, on these validation rows. `metrics` saves scoring again."""
        return self.task.error(metrics or self.task.score(predictions, self.valid_truth(rows.max() + 1)[rows]))

    def simple_baselines(self) -> list[Baseline]:
        """Return the baselines that involve no neural network."""
        train, valid = self.dataset.train.table, self.dataset.valid.table
        weights = self.dataset.train_weights(self.dataset.train.rows)
        return self.task.baselines(train, valid, self.spec.preprocessor.columns, self.settings, weights)

    def baselines(self) -> list[Baseline]:
        spec, baselines = self.spec, self.simple_baselines()
        if isinstance(spec, MixedSpec) and spec.table_predictions is not None:
            baselines.append(Baseline("table-only", message("baseline-table-only"), spec.table_predictions))
        return baselines

    def score_baselines(self, baselines: Sequence[Baseline], rows: int) -> dict[str, Any]:
        """Return the `baselines` entry of a summary, for the first `rows` validation rows."""
        truth, scores = self.valid_truth(rows), {}
        for name, description, predictions, _ in baselines:
            metrics = self.task.tuned(predictions[:rows], truth).score(predictions[:rows], truth)
            scores[name] = {"description": description, "metrics": metrics}
        return scores

    def summarise(self, result: TrainingResult, recipe: Recipe, baselines: Sequence[Baseline]) -> Outcome:
        state = result.state
        predictions = self.restore_predictions(state.best_predictions.numpy(), recipe.valid_rows)
        return self.outcome(state.network, predictions, state.progress.best["metrics"], baselines)

    def outcome(
        self, network: nn.Module, predictions: Array, metrics: Metrics, baselines: Sequence[Baseline]
    ) -> Outcome:
        """Compare the predictions for the first validation rows with the baselines', and tune the task on them."""
        rows, valid = len(predictions), self.dataset.valid
        truth, baseline_scores = self.valid_truth(rows), self.score_baselines(baselines, rows)
        task = self.task.tuned(predictions, truth)
        error = task.error
        scores = {
            "metrics": metrics,
            **task.details(predictions, truth),
            "baselines": baseline_scores,
            "headline": task.main_metric(metrics),
            "not_beaten": [name for name, one in baseline_scores.items() if error(one["metrics"]) <= error(metrics)],
        }
        return Outcome(task, network, scores, valid.whole.take(valid.rows[:rows]), predictions)

    def repeat_settings(self, recipe: Recipe) -> dict[str, Any]:
        fewer = {"valid_rows": recipe.valid_rows} if recipe.valid_rows < len(self.dataset.valid.rows) else {}
        return {"target": self.task.target, **super().repeat_settings(recipe), **fewer}


@dataclass(frozen=True)
class RowModule(LabelledModule):
    """The training module of a task that has one target per row."""

    task: RowTask

    @cached_property
    def valid_work(self) -> NDArray[np.int64]:
        return self.spec.preprocessor.work(self.dataset.valid.encoded)[self.dataset.valid.rows]

    def constant_outputs(self) -> Floats:
        rows = self.dataset.train.rows
        return self.task.constant_outputs(self.dataset.train.truth[rows], self.dataset.train_weights(rows))

    def counts(self, examples: Rows) -> dict[str, float]:
        return {"rows": len(examples)}

    def loss(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        truth = self.dataset.train.truth[batch.targets]
        losses = self.task.losses(outputs.float(), truth)
        return {"rows": (losses * losses.new_tensor(self.dataset.train_weights(batch.targets))).sum()}

    def valid_outputs(self, network: Any, rows: int, tick: Tick) -> Floats:
        valid = self.dataset.valid
        return run_network(network, self.spec, valid.encoded, valid.rows[:rows], self.hardware.device, tick)

    def validate(self, network: nn.Module, rows: int, tick: Tick) -> Validation:
        return self.score_outputs(self.valid_outputs(network, rows, tick))

    def score_outputs(self, outputs: Floats) -> Validation:
        """Score the network's outputs for the first validation rows."""
        truth = self.valid_truth(len(outputs))
        if not np.isfinite(outputs).all():
            return Validation(np.nan, np.nan, {}, outputs)
        predictions = self.task.activate(outputs)
        metrics = self.task.tuned(predictions, truth).score(predictions, truth)
        error = self.error(predictions, np.arange(len(truth)), metrics)
        return Validation(self.task.mean_loss(metrics), error, metrics, predictions)

    def error(self, predictions: Floats, rows: Rows, metrics: Metrics | None = None) -> float:
        is_asked, truth = self.settings.metric is not None, self.valid_truth(rows.max() + 1)[rows]
        by_score = is_asked or self.spec.best_by_score
        if is_asked or (self.dataset.class_weights is None and self.dataset.valid.weights is None):
            metrics = metrics or self.task.score(predictions, truth)
            return self.task.error(metrics) if by_score else self.task.mean_loss(metrics)
        errors = (self.task.row_errors if by_score else self.task.row_losses)(predictions, truth)
        is_known = truth >= 0 if truth.ndim == 1 and self.task.label_names else True
        return float((errors * self.dataset.valid_weights(rows.max() + 1)[rows] * is_known).mean())

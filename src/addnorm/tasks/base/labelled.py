"""The base class of tasks that learn a target column of a table."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.core.arrays import Array, Floats
from addnorm.core.config import Settings, given_or
from addnorm.core.errors import ConfigError, DataError
from addnorm.core.messages import message
from addnorm.data.io.formats.suggested import checked_rows
from addnorm.data.io.table import Rows, Table, match_name
from addnorm.data.io.workbook import sheets_for
from addnorm.data.tabular.filling import filled_down
from addnorm.data.tabular.placeholders import missing_labels
from addnorm.data.tabular.target import keep_labelled, require_target
from addnorm.data.tabular.totals import without_footer, without_totals
from addnorm.data.text.spans import first_named
from addnorm.tasks.base.task import DataFormat, Head, ScoredPrediction, Task
from addnorm.tasks.metrics import ERRORS, Metrics


@dataclass(frozen=True)
class Schema:
    """The columns that a task reads by name."""

    targets: list[str]
    inputs: dict[str, str] = field(default_factory=dict)  # Column -> key of its `role-` message. Empty: any column.
    aliases: dict[str, tuple[str, ...]] = field(default_factory=dict)  # Other accepted names for each column.
    group: str | None = None  # Rows that share this column's value stay on one side of the validation split.

    def select(self, table: Table, needed: Sequence[str]) -> Table:
        """Return the table with aliases resolved to the task's column names. Raise if a `needed` column is missing."""
        for name, others in self.aliases.items():
            if name in needed and match_name(name, table.columns) is None:
                table = table.aliased(name, first_named(table.columns, others))
        table.require(needed)
        return table


@dataclass(frozen=True, kw_only=True)
class LabelledTask(Task, ABC):
    """A supervised task on a table. Its fields are set in three steps: `find` names its columns, `fitted` learns from
    the rows, and `tuned` learns from the validation predictions.

    *Outputs* are what the network returns. *Predictions* are what is scored, one for each row: probabilities, a
    number in the target's units, or a list of spans. *Truth* is what `encode` returns.
    """

    data_format = DataFormat.LABELLED
    target_type: ClassVar[str]  # The type that the plan shows for the target column.
    loss_name: ClassVar[str] = "log loss"
    needs_case: ClassVar[bool] = False  # Whether the default base model should be a cased one.
    max_valid_rows: ClassVar[int] = 1000  # The default limit on validation rows, for text inputs.
    settings: ClassVar[tuple[str, ...]] = ()  # The settings that only this task takes.
    other_metrics: ClassVar[tuple[str, ...]] = ()  # What `--metric` may name beside `headline`.

    target: str
    metric: str | None = None  # The main metric, if it is not `headline`.
    output_activation: str = "none"
    detect_layout: bool = True  # The setting of training, which is the default for later files.
    fill_down: str | None = ""  # Likewise: the columns that were filled in training, or None to detect them.
    missing_labels: str | None = None  # Likewise.

    # Targets

    @classmethod
    def find(cls, table: Table, settings: Settings) -> Self:
        """Return the task with the names of its columns in this table."""
        return cls(target=require_target(table, settings.target)).remembering(table, settings)

    def remembering(self, table: Table, settings: Settings) -> Self:
        """Return a copy with the choices that were made in reading the training data."""
        filled = Settings.of({"fill_down": table.filled_columns or settings.fill_down}).fill_down
        return replace(self, fill_down=filled, missing_labels=settings.missing_labels)

    def for_later_files(self) -> Self:
        """Return a copy for reading a validation or test file, which may rely on what the training data showed."""
        return self

    @property
    def schema(self) -> Schema:
        return Schema([self.target])

    @property
    def reading(self) -> dict[str, Any]:
        """The settings from training that are also needed to read later files."""
        return {"detect_layout": self.detect_layout, "fill_down": self.fill_down}

    def labelled(self, table: Table, settings: Settings) -> Table:
        """Return the rows that have a target, with the target in the one form that `encode` reads."""
        is_labelled = table.strings(self.target).is_not_null().to_numpy()
        return keep_labelled(table, is_labelled & ~self.placeholders(table, self.target, settings), self.target)

    def placeholders(self, table: Table, name: str, settings: Settings, known: Sequence[str] = ()) -> NDArray[np.bool_]:
        """Mark the cells of a target column, such as #N/A, that surely stand for no label yet. None is `known`."""
        known = [*known, *(settings.classes or [])]
        return missing_labels(table, name, given_or(settings.missing_labels, self.missing_labels), known)

    def strata(self, table: Table) -> Rows:
        """Return each row's stratum for a stratified split. Raise if the target cannot be learnt."""
        return np.zeros(len(table), dtype=np.int64)

    def fitted(self, table: Table, train_rows: Rows, settings: Settings) -> Self:
        """Return a copy with the fields that are learnt from the targets, such as the list of classes."""
        return self

    def continued(self, earlier: Self, table: Table, *, is_head_optional: bool, name: str) -> Self | None:
        """Return a copy that the head of the model `name` can go on with, or None if that head is of no use.

        The head `is_head_optional` if the earlier model has an encoder, which a new head can start from instead.
        """
        return self

    def inherited_settings(self, earlier: Self, settings: Settings) -> Settings:
        """Return the settings with the earlier model's rule for deciding, unless they give their own."""
        return settings

    def class_counts(self, table: Table) -> dict[str, int] | None:
        """Return the number of rows of each class or label."""
        return None

    def class_weights(self, truth: Array, wanted: str | dict[str, float]) -> Floats:
        """Return each class's weight in the loss, scaled to average 1 over the rows."""
        raise ConfigError(message("flag-class-weight-unsuited", task=self.name))

    def note_rare_rows(self, train: Table, valid: Table) -> None:
        """Give a notice if the validation rows are too few of a rare kind for their score to mean much."""

    @abstractmethod
    def encode(self, table: Table) -> Array:
        """Return each row's target in the form that the loss and the metrics take."""

    @abstractmethod
    def describe(self) -> str:
        """Return a few words on what is predicted, for the plan. A `Message` is translated; a plain string is not."""

    @property
    def label_names(self) -> list[Any] | None:
        return None

    # The output layer

    @property
    @abstractmethod
    def head(self) -> Head: ...

    def initial_bias(self, truth: Array) -> Floats:
        """Return the output layer's initial bias: a constant prediction that suits the training targets."""
        return np.zeros(self.head.outputs)

    # Predictions

    @abstractmethod
    def decode(self, predictions: Array) -> list[pl.Series]:
        """Return the columns that `addnorm predict` adds."""

    def ranking(self, predictions: Array) -> Floats:
        """Return the number by which `predict --top` orders the rows, the highest first."""
        raise ConfigError(message("flag-unsuited-task", flag="--top", task=self.name))

    def tuned(self, predictions: Array, truth: Array) -> Self:
        """Return a copy with the fields that are tuned on validation predictions, such as thresholds."""
        return self

    def adapted(self, table: Table, settings: Settings) -> Self:
        """Return a copy adjusted to the settings of one `predict` or `evaluate` call."""
        return self

    # Scores

    @abstractmethod
    def score(self, predictions: Array, truth: Array) -> Metrics: ...

    def configured(self, truth: Array, settings: Settings) -> Self:
        """Return a copy with the main metric, and any rule for deciding, that the settings and the targets call for."""
        if settings.cost:
            raise ConfigError(message("flag-cost-unsuited", task=self.name))
        if settings.metric not in (None, *(known := (self.headline, *self.other_metrics))):
            raise ConfigError(message("flag-metric-unsuited", metric=settings.metric, metrics=", ".join(known)))
        return replace(self, metric=settings.metric)

    def main_metric(self, metrics: Metrics) -> str:
        """Return the metric by which these scores are judged: `metric`, unless it is undefined for their rows."""
        return self.metric if self.metric in metrics and self.metric else self.headline

    def is_error_metric(self, name: str) -> bool:
        return self.is_error if name == self.headline else name in ERRORS

    def error(self, metrics: Metrics) -> float:
        """Return the main metric as an error, for which lower is better."""
        name = self.main_metric(metrics)
        return metrics[name] if self.is_error_metric(name) else 1 - metrics[name]

    @abstractmethod
    def row_errors(self, predictions: Array, truth: Array) -> Floats:
        """Return a value per row, whose mean is the error by `headline` and whose spread gives its uncertainty."""

    @abstractmethod
    def scored_predictions(self, predictions: Array, truth: Array) -> list[ScoredPrediction]: ...

    def details(self, predictions: Array, truth: Array) -> dict[str, Any]:
        """Return what to report beside the metrics, such as the scores of each class."""
        return {}

    def judging(self, other: Self, name: str) -> Self:
        """Return the task that scores the predictions of the model `name`, so that they compare with this task's."""
        return replace(other, target=self.target)


def labelled_rows(table: Table, task: LabelledTask, inputs: Sequence[str], settings: Settings) -> Table:
    """Return the labelled rows of a validation or test file, whose column names may differ from the training file's."""
    if len(checked_rows(table)) < len(table):
        raise DataError(message("suggested-marks-unscored", source=table.source))
    table = without_footer(without_totals(sheets_for(table, scoring=True), settings), settings)
    table = filled_down(
        table, replace(settings, fill_down=given_or(settings.fill_down, task.fill_down)), task.schema.targets
    )
    return task.for_later_files().labelled(task.schema.select(table, [*task.schema.targets, *inputs]), settings)

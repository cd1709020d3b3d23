"""`LabelledProblem`: a table with a target, its input columns, and its training and validation rows."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import polars as pl

from addnorm.core.arrays import Array, Floats
from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError, DataError
from addnorm.core.messages import message
from addnorm.core.notices import collect
from addnorm.data.io.categories import category_keys
from addnorm.data.io.table import Rows, Subset, Table
from addnorm.data.tabular.duplicates import count_duplicates, row_hashes
from addnorm.data.tabular.holdout import hold_out
from addnorm.data.tabular.schema import Column, describe_columns, used_columns
from addnorm.data.tabular.split import stratified_folds
from addnorm.data.tabular.target import named_column
from addnorm.data.tabular.totals import without_footer
from addnorm.data.tabular.weights import row_weights, without_zero_weights
from addnorm.data.text.language import detect_language
from addnorm.data.text.ngram_features import text_columns
from addnorm.data.text.seen import TrainingRecord
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.problem.base import Problem, hash_cells, saved_subset
from addnorm.tasks.problem.columns import Chosen, choose_columns, without_leaks
from addnorm.tasks.problem.earlier import EarlierModel, WarmStart
from addnorm.tasks.problem.source import Source
from addnorm.tasks.problem.splitting import Split, choose_split, grouped, read_valid, with_saved_groups

AnyLabelledTask = TypeVar("AnyLabelledTask", bound=LabelledTask)
_MIN_ROWS = 4


@dataclass(frozen=True)
class LabelledRows(Subset):
    """Some rows of a labelled table. `truth` and `weights` cover the whole table."""

    truth: Array
    weights: Floats | None  # From the --weight column, with a mean of 1.


@dataclass(frozen=True, kw_only=True)
class LabelledProblem(Problem):
    settings_read: ClassVar[tuple[str, ...]] = (
        *("target", "task", "ignore", "types", "day_first", "output_activation"),
        *(
            "valid_share",
            "split",
            "split_by_group",
            "split_by_time",
            "class_weight",
            "weight",
            "metric",
            "cost",
            "folds",
        ),
    )

    task: LabelledTask
    train: LabelledRows
    valid: LabelledRows
    class_weights: Floats | None = None
    by_time: bool = False  # Whether the validation rows are the latest.

    choose_columns = staticmethod(choose_columns)
    hold_out = staticmethod(hold_out)

    @classmethod
    def of(cls, source: Source, task: type[LabelledTask], reason: str) -> Self:
        table, settings = without_footer(source.rows, source.settings), source.settings
        found = replace(task.find(table, settings), detect_layout=settings.detect_layout)
        table = without_zero_weights(found.labelled(table, settings), settings.weight)
        _check_trainable(table, found, settings)
        found.strata(table)  # Refuses a target that cannot be learnt.
        with collect(muted=True):  # Choosing columns needs a fitted task; it is refitted after the split.
            draft = found.fitted(table, np.arange(len(table)), settings)
        (columns, leaks), earlier = cls._columns_and_earlier_model(source, table, draft)
        inputs = used_columns(columns)
        split = choose_split(source, grouped(table, columns, draft, settings), draft, inputs, earlier, cls.hold_out)
        table, rows = split.train.whole, split.train.rows
        fitted = found.fitted(table, rows, settings)
        fitted = (earlier and earlier.continued(fitted, table)) or fitted
        fitted = configured(fitted, truth := fitted.encode(table)[rows], source)
        if earlier:
            earlier.note_changes(fitted)
        facts = describe_rows(fitted, reason, columns, split) | check_rows(fitted, table, inputs)
        facts |= {"leaks": leaks, "language": language_of(table, text_columns(inputs))}
        facts |= {"continues": earlier.name} if earlier else {}
        if not settings.folds:
            fitted.note_rare_rows(split.train.table, split.valid.table)
        return cls.of_rows(
            source,
            fitted,
            split.train,
            split.valid,
            columns=earlier.columns if earlier and earlier.warm_start is WarmStart.NETWORK else inputs,
            facts=facts,
            earlier=earlier,
            class_weights=fitted.class_weights(truth, settings.class_weight) if settings.class_weight else None,
            by_time=split.by_time,
        )

    @classmethod
    def _columns_and_earlier_model(
        cls, source: Source, table: Table, task: LabelledTask
    ) -> tuple[Chosen, EarlierModel | None]:
        """Return the columns' types, and the model `--base` if its head can go on training on them."""
        if (earlier := source.earlier) and earlier.warm_start is WarmStart.NETWORK:
            earlier.require_same_network(task, source.settings)
            chosen = without_leaks(table, task.target, earlier.columns_in(table, task.target))
        else:
            chosen = cls.choose_columns(table, task, source.settings)
            earlier = earlier if set(used_columns(chosen.columns).values()) == {"text"} else None
        with collect(muted=True):
            return chosen, earlier if earlier and earlier.continued(task, table) else None

    @classmethod
    def of_rows(cls, source: Source, task: LabelledTask, train: Subset, valid: Subset, **more: Any) -> Self:
        """Return the problem for a split, with the targets and the weights of its rows. `more` sets other fields."""

        def labelled(subset: Subset) -> LabelledRows:
            table, column = subset.whole, source.settings.weight if "weight" in cls.settings_read else None
            weights = row_weights(table, column) if column and named_column(table, column) else None
            return LabelledRows(table, subset.rows, task.encode(table), weights)

        own = labelled(train)
        held = replace(own, rows=valid.rows) if valid.whole is train.whole else labelled(valid)
        return cls(source=source, task=task, train=own, valid=held, **more)

    @classmethod
    def restore(cls, source: Source, task: LabelledTask, plan: Mapping[str, Any]) -> Self:
        settings, split, columns = source.settings, plan["split"], plan["inputs"]["columns"]
        table = without_zero_weights(task.labelled(without_footer(source.rows, settings), settings), settings.weight)
        table = with_saved_groups(table, split)
        other = table if source.valid is None else read_valid(source, task, list(columns))
        return cls.of_rows(
            source,
            task,
            saved_subset(table, split["train"]),
            saved_subset(other, split["valid"]),
            columns=columns,
            facts=plan["facts"],
            earlier=source.earlier if plan["continues"] else None,
            class_weights=split["class_weights"],
        )

    def split(self) -> dict[str, Any]:
        numbers = {"owners": self.train.whole.owners, "groups": self.train.whole.groups}
        return {"train": self.train.rows, "valid": self.valid.rows, "class_weights": self.class_weights, **numbers}

    def fingerprint(self) -> str:
        weights = "" if self.train.weights is None else hashlib.sha256(self.train.weights.tobytes()).hexdigest()
        return hash_cells([self.train.whole, self.valid.whole], [self.task.target, *self.columns]) + weights

    def record(self) -> TrainingRecord:
        return TrainingRecord.of_rows(self.train.whole, self.columns, self.earlier.record if self.earlier else None)

    def reads(self) -> set[str]:
        return super().reads() | set(self.task.settings) | ({"base"} if self.earlier else set())

    def repeat_settings(self) -> dict[str, Any]:
        return {"target": self.task.target}

    @property
    def row_task(self) -> RowTask:
        """The task, for a method that suits only tasks with one target for each row."""
        assert isinstance(self.task, RowTask)
        return self.task

    @property
    def text_columns(self) -> list[str]:
        return text_columns(self.columns)

    @property
    def table_columns(self) -> dict[str, str]:
        """The input columns that are not text, with their types."""
        return {name: kind for name, kind in self.columns.items() if kind != "text"}

    @property
    def is_one_table(self) -> bool:
        """Whether the validation rows were held out from the training table, and not given as a file of their own."""
        return self.valid.whole is self.train.whole

    @cached_property
    def strata(self) -> Rows:
        return self.task.strata(self.train.whole)

    @property
    def groups(self) -> Rows | None:
        """Each row's group: its copies, its owner's rows, or the rows of about the same time."""
        return self.train.whole.groups

    def folds(self, rows: Rows, count: int, seed: int) -> Rows:
        """Return the fold of each of these rows of the training table. Folds are stratified, and split no group."""
        return stratified_folds(self.strata[rows], None if self.groups is None else self.groups[rows], count, seed)

    def weights_of(self, part: LabelledRows, rows: Rows) -> Floats:
        weights = np.ones(len(rows)) if part.weights is None else part.weights[rows]
        return weights if self.class_weights is None else weights * self.class_weights[part.truth[rows]]

    def train_weights(self, rows: Rows) -> Floats:
        """Return the weight in the loss of these rows of the training table."""
        return self.weights_of(self.train, rows)

    def valid_weights(self, count: int) -> Floats:
        """Return the weight in the loss of the first `count` validation rows."""
        return self.weights_of(self.valid, self.valid.rows[:count])

    def valid_truth(self, count: int) -> Array:
        return self.valid.truth[self.valid.rows[:count]]


def _check_trainable(table: Table, task: LabelledTask, settings: Settings) -> None:
    if len(table) < _MIN_ROWS:
        raise DataError(message("rows-too-few", source=table.source, count=len(table), least=_MIN_ROWS))
    if settings.weight and task.names_its_inputs:
        raise ConfigError(message("flag-weight-unsuited", task=task.name))
    if settings.output_activation != "none" and task.target_type != "number":
        raise ConfigError(message("flag-activation-unsuited", task=task.name))


def configured(task: AnyLabelledTask, truth: Array, source: Source) -> AnyLabelledTask:
    """Return the task with its main metric and its rule for deciding: as given, or else as the model `--base` has."""
    earlier = source.earlier.task_like(task) if source.earlier else None
    return task.configured(truth, task.inherited_settings(earlier, source.settings) if earlier else source.settings)


def describe_rows(
    task: LabelledTask, reason: str, columns: dict[str, Column], split: Split, shown: Table | None = None
) -> dict[str, Any]:
    """Return the facts that say what is learnt from which rows. `shown` stands in for an empty training table."""
    table, target = (
        shown or split.train.whole,
        Column(task.target_type, message("column-target", description=task.describe())),
    )
    return {
        "task": task.name,
        "task_reason": reason,
        "target": task.target,
        "rows": len(table),
        "read_as": dict(table.read_as),
        "columns": describe_columns(table, {**columns, task.target: target}),
        "split": {"train": len(split.train.rows), "valid": len(split.valid.rows)},
        "held_out": split.how,
        **{name: True for name in ("by_time", "on_training_rows") if getattr(split, name)},
    }


def check_rows(task: LabelledTask, table: Table, inputs: Mapping[str, str]) -> dict[str, Any]:
    """Count the rows of each class, and the duplicate rows."""
    duplicates = count_duplicates(row_hashes(table, inputs), category_keys(table.strings(task.target)))
    return {"balance": task.class_counts(table), "duplicates": duplicates}


def language_of(table: Table, texts: Sequence[str]) -> str | None:
    return detect_language(pl.concat([table.strings(name) for name in texts])) if texts else None

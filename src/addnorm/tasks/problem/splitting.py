"""The validation rows of a labelled table: those of `--valid`, or ones that are held out."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError
from addnorm.core.messages import Message, message
from addnorm.core.notices import notify
from addnorm.data.io.formats.suggested import checked_rows
from addnorm.data.io.read import read_table
from addnorm.data.io.table import Rows, Subset, Table
from addnorm.data.series.keys import has_regular_series
from addnorm.data.tabular.grouping import Grouping, group_rows
from addnorm.data.tabular.schema import Column
from addnorm.data.tabular.target import named_column
from addnorm.data.tabular.weights import without_zero_weights
from addnorm.data.text.ngram_features import text_columns
from addnorm.data.text.seen import TrainingRecord
from addnorm.tasks.base.labelled import LabelledTask, labelled_rows
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.problem.base import DataChanged
from addnorm.tasks.problem.earlier import EarlierModel
from addnorm.tasks.problem.source import Source

HoldOut = Callable[[Grouping, Rows, int, Settings], tuple[Rows, Rows]]

_MAX_VALID_ROWS = 10_000  # The maximum size of the validation set for a table with no text.


class Split(NamedTuple):
    train: Subset
    valid: Subset
    how: Message  # How the validation rows were chosen.
    by_time: bool = False  # Whether they are the latest.
    on_training_rows: bool = False  # Whether this run, or the model that it goes on from, trains on them.


def grouped(table: Table, columns: dict[str, Column], task: LabelledTask, settings: Settings) -> Grouping:
    outputs = (lambda rows: task.as_numbers(task.encode(rows))) if isinstance(task, RowTask) else None
    return group_rows(table, columns, task.target, outputs, task.schema.group, settings)


def with_saved_groups(table: Table, split: Mapping[str, Any]) -> Table:
    numbers: dict[str, Any] = {name: split.get(name) for name in ("owners", "groups")}
    if any(one is not None and len(one) != len(table) for one in numbers.values()):
        raise DataChanged
    return replace(table, **numbers)


def read_valid(source: Source, task: LabelledTask, inputs: list[str]) -> Table:
    table = read_table(source.valid, source.settings, [*task.schema.targets, *inputs], find_tags=task.reads_token_tags)
    table, weight = labelled_rows(table, task, inputs, source.settings), source.settings.weight
    if weight and not named_column(table, weight):
        notify(message("valid-unweighted", source=table.source, column=weight))
    return without_zero_weights(table, named_column(table, weight))


def rows_not_in(train: Table, valid: Table, inputs: Mapping[str, str]) -> tuple[Rows, bool]:
    """Return the rows of a validation file that training lacks, and False; or, if it lacks none, all rows and True."""
    record = TrainingRecord.of_rows(train, inputs)
    new = record.new_rows(record.checksums(valid, inputs))
    if new is None or not len(new):
        return np.arange(len(valid)), new is not None
    notify(message("valid-copies", source=valid.source, count=len(valid) - len(new)))
    return new, False


def cross_validation_split(source: Source, task: LabelledTask, labelled: Table, columns: list[str]) -> Split:
    """Return the split of few labelled rows: all of them train, and without --valid all are scored too."""
    train = Subset(labelled, np.arange(len(labelled)))
    if source.valid is None:
        scored = Subset(labelled, checked) if len(checked := checked_rows(labelled)) else train
        return Split(train, scored, message("split-cross-validation"))
    task.encode(other := read_valid(source, task, columns))  # Reports any label that the model will lack.
    rows, is_seen = rows_not_in(labelled, other, dict.fromkeys(columns, "text"))
    return Split(train, Subset(other, rows), message("split-given"), on_training_rows=is_seen)


def _suggest_forecast(grouping: Grouping, target: str, inputs: Mapping[str, str]) -> None:
    """Tell the user of forecasts if the target moves with time, or the rows are series with even steps."""
    dates = [name for name, kind in inputs.items() if kind == "date"][:1]
    if grouping.times is not None:
        notify(message("forecast-suggested", target=target, column=grouping.column))
    elif dates and has_regular_series(grouping.table, dates[0], target):
        notify(message("forecast-suggested", target=target, column=dates[0]))


def choose_split(
    source: Source,
    grouping: Grouping,
    task: LabelledTask,
    inputs: dict[str, str],
    earlier: EarlierModel | None,
    hold_out: HoldOut,
) -> Split:
    table, settings = grouping.table, source.settings
    everything = np.arange(len(table))
    if source.valid is not None:
        if given := settings.given_among(["split_by_group", "split_by_time"]):
            raise ConfigError(message("split-chosen-twice", flag=given[0].replace("_", "-")))
        task.encode(other := read_valid(source, task, list(inputs)))  # Reports any label that training lacks.
        rows, is_seen = rows_not_in(table, other, inputs)
        is_seen |= earlier is not None and earlier.new_rows(other) is not None
        order = np.random.default_rng(settings.seed).permutation(rows)
        return Split(Subset(table, everything), Subset(other, order), message("split-given"), False, is_seen)
    strata, most = task.strata(table), task.max_valid_rows if text_columns(inputs) else _MAX_VALID_ROWS
    by_time, new = grouping.times is not None, earlier.new_rows(table) if earlier else None
    among = message("split-checked-rows" if new is None else "split-new-rows")
    if len(checked := checked_rows(table)) < len(table):
        new = checked if new is None else np.intersect1d(new, checked)
    if task.target_type == "number" and not (earlier or text_columns(inputs)):
        _suggest_forecast(grouping, task.target, inputs)
    if new is None or not len(new):
        train, valid = hold_out(grouping, strata, most, settings)
        return Split(Subset(table, train), Subset(table, valid), grouping.how, by_time, new is not None)
    among_new = grouping._replace(table=table.take(new), times=None if grouping.times is None else grouping.times[new])
    valid = new[hold_out(among_new, strata[new], most, settings)[1]]
    how = message("join-comma", first=among, second=grouping.how)
    return Split(Subset(table, np.setdiff1d(everything, valid)), Subset(table, valid), how, by_time)

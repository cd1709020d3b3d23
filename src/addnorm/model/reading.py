"""Reading the rows that a model of labelled rows is to predict or to score."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError
from addnorm.core.files import user_path
from addnorm.core.messages import message
from addnorm.core.notices import collect
from addnorm.data.io.compression import inner_suffix
from addnorm.data.io.lines import is_lines, read_line_table
from addnorm.data.io.read import Data, as_records, read_each, read_table
from addnorm.data.io.table import Table, match_name, name_number
from addnorm.data.tabular.filling import filled_down
from addnorm.data.text.text_tables import text_column
from addnorm.methods.predictor import LabelledPredictor
from addnorm.tasks.base.classes import ClassTask
from addnorm.tasks.base.labelled import labelled_rows


class Prepared(NamedTuple):
    predictor: LabelledPredictor  # Adjusted to the settings and to the rows.
    table: Table  # The rows as they were read.
    inputs: Table  # The same, with each input also under the model's name for it.
    settings: Settings


def read_to_predict(predictor: LabelledPredictor, data: Data, reading: Mapping[str, Any], *more: str) -> Prepared:
    """Read rows to predict. `more` names the settings that the caller takes beside those of prediction."""
    settings, (first, *others) = _settings(predictor, reading, *more), predictor.columns
    predictor, records = predictor.with_settings(settings), as_records(data, _record_columns(predictor, data))
    table = read_each(records, partial(_read, predictor, settings=settings), [settings.column or first, *others])
    inputs = _with_input_alias(predictor, filled_down(table, settings, predictor.task.schema.targets), settings)
    adjusted = predictor.with_task(predictor.task.adapted(table, settings)).for_table(inputs)
    return Prepared(adjusted, table, inputs, settings)


def read_to_score(
    predictor: LabelledPredictor, data: Data, reading: Mapping[str, Any]
) -> tuple[LabelledPredictor, Table]:
    """Read labelled rows. Return the predictor as the settings adjust it, and the rows."""
    task, settings, columns = predictor.task, _settings(predictor, reading, "target"), list(predictor.columns)
    expected = [*task.schema.targets, *columns, *filter(None, [settings.column, settings.target])]
    table = read_table(data, settings, expected, find_tags=task.reads_token_tags)
    table = _with_input_alias(predictor, table, settings)
    with collect(muted=True):
        reader = task.adapted(table, settings)
    if len(reader.schema.targets) == 1:
        table = table.aliased(reader.target, settings.target)
    table = labelled_rows(table, reader, columns, settings)
    return predictor.with_task(task.adapted(table, replace(settings, target=None))).with_settings(settings), table


def _settings(predictor: LabelledPredictor, given: Mapping[str, Any], *more: str) -> Settings:
    task, column = predictor.task, ["column"] * (len(predictor.columns) == 1)
    if wrong := [name for name in ClassTask.settings if given.get(name) is not None and name not in task.settings]:
        raise ConfigError(message("setting-only-for-classes", name=wrong[0], task=task.name))
    return Settings.for_inference({**task.reading, **given}, *task.settings, "effort", *more, *column)


def _record_columns(predictor: LabelledPredictor, data: Data) -> list[str]:
    """Return the columns that the values of a tuple in `data` stand for."""
    first = data[0] if isinstance(data, list | tuple) and data else None
    every = [*predictor.columns, *predictor.optional_columns]
    return every if isinstance(first, list | tuple) and len(first) == len(every) else list(predictor.columns)


def _reads_lines(predictor: LabelledPredictor, data: Data, column: str) -> bool:
    """Return whether `data` may be a file with no header and one input per line."""
    if not predictor.knows_column_names:
        return len(predictor.columns) == 1
    is_txt = isinstance(data, str | os.PathLike) and inner_suffix(user_path(data)) == ".txt"
    has_one_text = list(predictor.columns.values()) == ["text"] and not name_number(column)
    return len(predictor.task.schema.inputs) == 1 or (is_txt and has_one_text)


def _read(predictor: LabelledPredictor, data: Data, settings: Settings) -> Table:
    wanted = settings.column or next(iter(predictor.columns))
    if _reads_lines(predictor, data, wanted) and is_lines(data, wanted, settings):
        return read_line_table(user_path(data), wanted, settings)
    expected = [*predictor.columns, *predictor.optional_columns, wanted]
    return read_table(data, settings, expected, find_tags=predictor.task.reads_token_tags)


def _with_input_alias(predictor: LabelledPredictor, table: Table, settings: Settings) -> Table:
    first, *others = predictor.columns
    if predictor.knows_column_names or others:
        return table.aliased(first, settings.column)
    return table.aliased(first, text_column(table, settings.column or match_name(first, table.columns)))

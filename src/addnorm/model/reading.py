"""Reading the rows that a model of labelled rows is to predict or to score."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError
from addnorm.core.files import user_path
from addnorm.core.messages import message
from addnorm.core.notices import collect
from addnorm.data.io.chunks import Reader
from addnorm.data.io.compression import inner_suffix
from addnorm.data.io.lines import is_lines, read_line_table
from addnorm.data.io.read import Data, as_records, read_each, read_table
from addnorm.data.io.table import Table, match_name, name_number
from addnorm.data.tabular.filling import columns_to_fill, filled_down
from addnorm.data.text.text_tables import text_column
from addnorm.methods.predictor import LabelledPredictor
from addnorm.model.job import Chunk
from addnorm.tasks.base.classes import ClassTask
from addnorm.tasks.base.labelled import labelled_rows


class Prepared(NamedTuple):
    predictor: LabelledPredictor  # Adjusted to the settings and to the rows.
    table: Table  # The rows as they were read.
    inputs: Table  # The same, with each input also under the model's name for it.
    settings: Settings


def read_to_predict(predictor: LabelledPredictor, data: Data, reading: Mapping[str, Any]) -> Prepared:
    settings = settings_for(predictor, reading)
    table, inputs = read_inputs(predictor := predictor.with_settings(settings), data, settings)
    return Prepared(adjusted(predictor, inputs, settings), table, inputs, settings)


def read_inputs(predictor: LabelledPredictor, data: Data, settings: Settings) -> Chunk:
    reader = reader_for(predictor, settings)
    table = read_each(as_records(data, _record_columns(predictor, data)), reader.read, reader.needed)
    inputs = filled_down(table, settings, predictor.task.schema.targets)
    return Chunk(table, _with_input_alias(predictor, inputs, settings))


def inputs_of_chunks(predictor: LabelledPredictor, head: Table, settings: Settings) -> Callable[[Table], Table]:
    """Return a function that gives the inputs of each chunk in turn, for a file whose first rows are `head`."""
    above = dict.fromkeys(columns_to_fill(head, settings, predictor.task.schema.targets), "")
    first, alias = next(iter(predictor.columns)), _input_alias(predictor, head, settings)
    filled: dict[str, None] = {}  # The columns that have had a gap so far.

    def inputs(chunk: Table) -> Table:
        for name in above:
            if (cells := chunk.strings(name)).null_count():
                filled[name] = None
            chunk = chunk.with_column(name, cells := cells.forward_fill().fill_null(above[name]))
            above[name] = cells[-1]
        return replace(chunk.aliased(first, alias), filled_columns=tuple(filled))

    return inputs


def adjusted(predictor: LabelledPredictor, inputs: Table, settings: Settings) -> LabelledPredictor:
    return predictor.with_task(predictor.task.adapted(inputs, settings)).for_table(inputs)


def read_to_score(
    predictor: LabelledPredictor, data: Data, reading: Mapping[str, Any], *more: str
) -> tuple[LabelledPredictor, Table]:
    """Read labelled rows. Return the predictor as the settings adjust it, and the rows."""
    settings = settings_for(predictor, reading, "target", *more)
    task, columns = predictor.task, list(predictor.columns)
    expected = [*task.schema.targets, *columns, *filter(None, [settings.column, settings.target])]
    table = read_table(data, settings, expected, find_tags=task.reads_token_tags)
    table = _with_input_alias(predictor, table, settings)
    with collect(muted=True):
        reader = task.adapted(table, settings)
    if len(reader.schema.targets) == 1:
        table = table.aliased(reader.target, settings.target)
    table = labelled_rows(table, reader, columns, settings)
    return predictor.with_task(task.adapted(table, replace(settings, target=None))).with_settings(settings), table


def settings_for(predictor: LabelledPredictor, given: Mapping[str, Any], *more: str) -> Settings:
    """`more` names the settings that the caller takes beside those of prediction."""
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


def reader_for(predictor: LabelledPredictor, settings: Settings) -> Reader:
    first, *others = predictor.columns
    wanted, find_tags = settings.column or first, predictor.task.reads_token_tags
    expected = [*predictor.columns, *predictor.optional_columns, wanted]

    def lines_column(data: Data) -> str | None:
        return wanted if _reads_lines(predictor, data, wanted) and is_lines(data, wanted, settings) else None

    def read(data: Data) -> Table:
        if lines_column(data):
            return read_line_table(user_path(data), wanted, settings)
        return read_table(data, settings, expected, find_tags=find_tags)

    return Reader(read, settings, expected, [wanted, *others], lines_column, find_tags=find_tags)


def _input_alias(predictor: LabelledPredictor, table: Table, settings: Settings) -> str | None:
    """Return the column that stands for the model's first input, if it may have another name."""
    first, *others = predictor.columns
    if predictor.knows_column_names or others:
        return settings.column
    return text_column(table, settings.column or match_name(first, table.columns))


def _with_input_alias(predictor: LabelledPredictor, table: Table, settings: Settings) -> Table:
    return table.aliased(next(iter(predictor.columns)), _input_alias(predictor, table, settings))

"""Rows for a task that is already known, from a file that may name its columns otherwise."""

from collections.abc import Sequence

from addnorm.config import Settings
from addnorm.files import user_path
from addnorm.io.grid import without_footer
from addnorm.io.lines import is_lines, read_line_table
from addnorm.io.read import Data, is_annotated, read_table
from addnorm.io.table import Table, match_name
from addnorm.tasks.base import Task
from addnorm.text.spans import first_named


def read_rows(data: Data, needed: Sequence[str], settings: Settings, *, lines: bool = False) -> Table:
    """With `lines`, a text file with no header gives a row for each line."""
    wanted = settings.column or needed[0]
    if lines and is_lines(data, wanted, settings) and not is_annotated(user_path(data)):
        return read_line_table(user_path(data), wanted, settings)
    return read_table(data, settings, [*needed, wanted])


def renamed(table: Table, name: str, theirs: str | None) -> Table:
    """With the column `theirs`, if there is one, also under the model's `name`."""
    return table if theirs is None else table.with_column(name, table.raw(theirs), without=[name])


def under_own_names(table: Table, task: Task, needed: Sequence[str]) -> Table:
    for name, others in task.other_names.items():
        if name in needed and match_name(name, table.columns) is None:
            table = renamed(table, name, first_named(table.columns, others))
    table.require(needed)
    return table


def labelled_rows(table: Table, task: Task, inputs: Sequence[str], settings: Settings) -> Table:
    return task.labelled(under_own_names(without_footer(table), task, [*task.target_columns, *inputs]), settings)


def labelled_table(data: Data, task: Task, inputs: Sequence[str], settings: Settings) -> Table:
    return labelled_rows(read_table(data, settings, [*task.target_columns, *inputs]), task, inputs, settings)

"""Find which rows belong together, so that validation rows are as new to a model as later rows will be."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from addnorm.core.arrays import Floats
from addnorm.core.config import Settings
from addnorm.core.errors import listing
from addnorm.core.messages import Message, message
from addnorm.core.notices import collect, notify
from addnorm.data.io.numbers import tidy
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.duplicates import copy_numbers
from addnorm.data.tabular.identifiers import IDENTIFYING, identifier_reason
from addnorm.data.tabular.schema import IGNORED, Column, infer_column, used_columns
from addnorm.data.tabular.split import group_numbers, linked_groups, time_blocks
from addnorm.data.tabular.times import find_trend, read_times

_FEWEST_GROUPS, _LARGEST_SHARE = 10, 0.5
_TIME_BLOCKS = 50  # Rows that are close in time are alike, so folds and intervals take them in this many blocks.


class Grouping(NamedTuple):
    table: Table  # With its `owners` and its `groups`.
    how: Message  # The split that these call for, as the plan says it.
    column: str | None = None  # The column that gives the groups or the times.
    times: Floats | None = None  # If the latest rows are to be held out. The groups are then blocks of time, in order.
    by_owner: bool = False  # Whether owners are to be kept apart as well as times.


def _identifies(table: Table, name: str, column: Column, target: str) -> bool:
    if column.reason.id in ("set-with", "column-groups", "column-not-of-base"):  # Left out without a look at its cells.
        with collect(muted=True):
            return identifier_reason(table, name, infer_column(table, name).type, target) is not None
    return column.reason.id in IDENTIFYING


def _owners(table: Table, copies: Rows | None, names: list[str]) -> tuple[Rows | None, list[str]]:
    """Join the rows that share a value in any of these columns. Return them, and the columns that joined some."""
    owners, used = copies, list[str]()
    for name in sorted(names, key=lambda name: -table.strings(name).n_unique()):
        is_empty = tidy(table.strings(name)).is_null().to_numpy()
        numbers = np.where(is_empty, len(table) + 1 + np.arange(len(table)), group_numbers(table, name))
        if len(np.unique(numbers)) == len(table):
            continue
        linked = numbers if owners is None else linked_groups(owners, numbers)
        sizes = np.unique(linked, return_counts=True)[1]
        if len(sizes) >= _FEWEST_GROUPS and sizes.max() <= _LARGEST_SHARE * len(table):  # Some can be held out.
            owners, used = linked, [*used, name]
    return owners, used


def _by_time(table: Table, name: str, times: Floats, how: Message, by_owner: bool = False) -> Grouping:
    if empty := int(np.isnan(times).sum()):
        notify(message("split-without-time", where=table.in_column(name), count=empty))
    return Grouping(replace(table, groups=time_blocks(times, _TIME_BLOCKS)), how, name, times, by_owner)


def _by_column(table: Table, name: str, copies: Rows | None) -> Grouping:
    groups = group_numbers(table, name)
    if empty := int((groups == 0).sum()):
        notify(message("split-without-group", where=table.in_column(name), count=empty))
    if copies is not None and len(np.unique(linked := linked_groups(groups, copies))) >= len(np.unique(groups)) / 2:
        groups = linked  # A text that most groups have, such as "OK", must not make them one.
    return Grouping(replace(table, groups=groups), message("split-by-group", column=name), name)


def group_rows(
    table: Table,
    columns: dict[str, Column],
    target: str,
    outputs: Callable[[Table], Floats] | None,
    task_group: str | None,
    settings: Settings,
) -> Grouping:
    """Choose the kind of split: as the settings ask, or else by time, by an identifier, by copies, or at random.

    `outputs` gives the target as columns of numbers, if it can be. `task_group` is a column whose groups the task
    always keeps whole, such as the passage of a question.
    """
    inputs, is_random = used_columns(columns), settings.split == "random"
    copies = copy_numbers(table, inputs, target)
    ignored = {name: one for name, one in columns.items() if one.type == IGNORED}
    identifiers = [name for name, one in ignored.items() if _identifies(table, name, one, target)]
    owners, identifiers = _owners(table, copies, identifiers)
    table = replace(table, owners=owners, groups=None)
    if settings.split_by_time is not None:
        name = table.find(settings.split_by_time, "to split by")
        return _by_time(table, name, read_times(table, name, settings), message("split-by-time", column=name))
    if settings.split_by_group is not None:
        return _by_column(table, table.find(settings.split_by_group, "to split by"), None if is_random else copies)
    if task_group and table.strings(task_group).n_unique() >= _FEWEST_GROUPS:
        return _by_column(table, task_group, None)
    if is_random:
        return Grouping(table, message("split-random"))
    types = {name: one.type for name, one in columns.items() if name not in table.metadata_columns}
    if outputs and (trend := find_trend(table, types, outputs, settings)):
        by_owner = bool(identifiers) and "text" not in inputs.values()
        return _by_time(table, *trend, message("split-by-trend", column=trend[0]), by_owner)
    if identifiers:
        how = message("split-by-identifier", columns=listing(identifiers, 3))
        return Grouping(replace(table, groups=owners), how, identifiers[0])
    return Grouping(replace(table, groups=copies), message("split-random" if copies is None else "split-by-copies"))

"""Find the target column, tell amounts from classes, and drop unlabelled rows."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.errors import DataError, listing
from addnorm.io.table import Table, match_name, plain_name
from addnorm.messages import Message, message
from addnorm.notices import notify
from addnorm.tabular.numbers import parse_numbers
from addnorm.tabular.schema import MOSTLY, has_leading_zeros

_USUAL_NAMES = ("label", "target", "class", "y", "标签", "类别", "目标")
_MOST_NUMBERED_CLASSES = 20
_FEWEST_ROWS, _FAR_DIGITS, _FAR_SHARE = 20, 2, 0.1


def find_target(table: Table, wanted: str | None) -> str | None:
    if wanted is not None:
        return table.find(wanted, "to use as the target")
    if table.default_target:
        return table.default_target
    usual = [name for name in table.columns if plain_name(name) in _USUAL_NAMES]
    if len(usual) != 1:
        return None
    notify(message("target-guessed", column=usual[0]))
    return usual[0]


def require_target(table: Table, wanted: str | None) -> str:
    if (target := find_target(table, wanted)) is None:
        raise DataError(f"Say which column to predict with --target. {table.source} has {listing(table.columns, 40)}.")
    return target


def named_column(table: Table, wanted: str | None) -> str | None:
    return match_name(wanted, table.columns) if wanted else None


def holds_amounts(table: Table, target: str) -> tuple[bool, Message]:
    """Return whether a target holds amounts, as opposed to classes, and the reason."""
    numbers = parse_numbers(table, target)
    values = numbers.values[~np.isnan(numbers.values)]
    distinct = len(np.unique(values))
    is_numeric = len(values) and len(values) >= MOSTLY * (len(values) + numbers.unreadable.sum())
    if not is_numeric or table.raw(target).dtype == pl.Boolean or has_leading_zeros(table.strings(target)):
        return False, message("reason-names")
    if distinct <= 2:
        return False, message("count-values", count=distinct)
    if not (values % 1).any() and distinct <= min(_MOST_NUMBERED_CLASSES, len(values) / 3):
        return False, message("reason-whole-numbers", count=distinct)
    return True, message("reason-numbers", count=distinct)


def rows_in_another_unit(values: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the few rows whose size is far from that of all the others, such as 129.5 among millions."""
    rows = np.flatnonzero(values)
    sizes = np.log10(np.abs(values[rows]))
    if len(rows) < _FEWEST_ROWS:
        return rows[:0]
    far, ordered, middle = np.zeros(len(rows), bool), np.sort(sizes), np.median(sizes)
    for place in np.flatnonzero(np.diff(ordered) >= _FAR_DIGITS):
        low, high = ordered[place : place + 2]
        outside, edge = (sizes <= low, high) if high <= middle else (sizes >= high, low)
        if outside.mean() <= _FAR_SHARE and high - low > abs(middle - edge):  # A long tail has wide gaps of its own.
            far |= outside
    return rows[far]


def keep_labelled(table: Table, keep: NDArray[np.bool_], target: str) -> Table:
    """Drop and report the rows with no target value, where `keep` is False. A target is never imputed."""
    if not keep.any():
        raise DataError(
            f"{table.source}, column {target!r}: no row has a value. Fill it in, or check --target. To sort "
            "texts without labels, list the classes with --classes."
        )
    if keep.all():
        return table
    first = table.place(int(keep.argmin()))
    notify(message("rows-unlabelled", source=table.source, count=(~keep).sum(), target=target, place=first))
    return table.take(np.flatnonzero(keep))

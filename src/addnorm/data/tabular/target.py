"""Find the target column, tell amounts from classes, and keep one labelled row for each text."""

from collections import Counter, defaultdict
from collections.abc import Hashable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.core.errors import DataError, listing
from addnorm.core.messages import Message, message
from addnorm.core.notices import notify
from addnorm.data.io.categories import category_keys
from addnorm.data.io.table import Rows, Table, match_name, plain_name
from addnorm.data.tabular.schema import readable_numbers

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
        raise DataError(message("target-not-named", source=table.source, columns=listing(table.columns, 40)))
    return target


def named_column(table: Table, wanted: str | None) -> str | None:
    return match_name(wanted, table.columns) if wanted else None


def holds_amounts(table: Table, target: str) -> tuple[bool, Message]:
    """Return whether a target holds amounts, as opposed to classes, and the reason."""
    table.require_reconciled(target)
    if table.raw(target).dtype == pl.Boolean or not (found := readable_numbers(table, target)):
        return False, message("reason-names")
    values, _ = found
    if (distinct := len(np.unique(values))) <= 2:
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


def agreed_rows(table: Table, is_labelled: NDArray[np.bool_], target: str) -> Rows:
    """Return one row for each annotated text: that of its commonest label, or else of its latest. Other rows all stay.

    An unlabelled row is no vote, and in a tie an empty list loses.
    """
    groups: dict[Hashable, list[tuple[tuple[str, ...], int]]] = defaultdict(list)
    if any(part.annotations for part in table.parts.values() or [table]):
        for rows, part in table.only([target]).by_file():
            for row, place in zip(rows.tolist(), part.places.tolist(), strict=True):
                if annotation := part.annotations.get(place):
                    groups[annotation.item].append((annotation.order, row))
    if not (repeated := [[row for _, row in sorted(group)][::-1] for group in groups.values() if group[1:]]):
        return np.arange(len(table))
    labels, keep, disputed = category_keys(table.strings(target)).to_list(), np.ones(len(table), bool), []
    for members in repeated:
        voters = [row for row in members if is_labelled[row]]
        votes = Counter(labels[row] for row in voters)
        best = max(voters or members, key=lambda row: (votes[labels[row]], labels[row] != "[]"))
        keep[members], keep[best] = False, True
        disputed += [best] * (len(votes) > 1)
    notify(message("annotations-merged", source=table.source, rows=len(table), count=keep.sum()))
    if disputed:
        first = table.place(min(disputed))
        notify(message("annotations-disputed", source=table.source, count=len(disputed), place=first))
    return np.flatnonzero(keep)


def keep_labelled(table: Table, keep: NDArray[np.bool_], target: str) -> Table:
    """Drop and report the rows with no target value, where `keep` is False. A target is never imputed.

    Several annotations of one text become one row.
    """
    if len(rows := agreed_rows(table, keep, target)) < len(table):
        table, keep = table.take(rows), keep[rows]
    if not keep.any():
        raise DataError(message("target-all-empty", source=table.source, column=target))
    if keep.all():
        return table
    first = table.place(int(keep.argmin()))
    notify(message("rows-unlabelled", source=table.source, count=(~keep).sum(), target=target, place=first))
    return table.take(np.flatnonzero(keep))

"""Read multi-label targets: one cell such as `物流|质量`, or several columns of 0 and 1."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from addnorm.config import Settings
from addnorm.errors import DataError, listing, plural
from addnorm.io.categories import category_keys
from addnorm.io.records import typed_series
from addnorm.io.table import Table
from addnorm.messages import message
from addnorm.notices import notify

_SEPARATORS = ("|｜┋", ";；", "\n", ",，、", "#", "/", "+", " ")  # Groups of equivalent characters, by priority.
_YES = ("1", "true", "yes", "y", "Y", "是", "有", "√", "✓", "✔", "☑", "✅")
_NO = ("0", "false", "no", "n", "N", "否", "无", "×")


def _split(cell: str, separators: str) -> list[str]:
    cell = re.sub(r"^\[([^][]*)\]$", r"\1", cell)
    return list(filter(None, map(str.strip, re.split(f"[{re.escape(separators)}]", cell) if separators else [cell])))


def joins_labels(labels: Sequence[str], marks: str) -> bool:
    """Return whether the characters in `marks` mostly stand between labels that also occur on their own."""
    alone = set(labels)
    joined = [parts for label in alone if len(parts := _split(label, marks)) > 1]
    return 2 * sum(alone.issuperset(parts) for parts in joined) > len(joined)


def find_separators(table: Table, name: str, settings: Settings) -> str:
    """Return a column's label separators, commonest first; "" if no cell has several labels, or if cells are lists.

    The first `_SEPARATORS` group that occurs is always used. A later group, or a space, must pass `joins_labels`.
    """
    cells = [value for value in table.values(name) if isinstance(value, str)]
    counts, found = Counter("".join(cells)), ""
    if not settings.detect_layout or any(
        re.search(r"(?<!\w[\w)）])#|#(?![^\W\d]\w)", cell) for cell in cells if "#" in cell
    ):
        del counts["#"]  # doccano writes # between labels. In C#m, Line#2 or #news, it is part of a label.
    for kind in _SEPARATORS:
        marks = "".join(mark for mark in kind if counts[mark])
        is_first = not found and kind != " "
        if marks and (is_first or joins_labels([label for cell in set(cells) for label in _split(cell, found)], marks)):
            found += marks
    return "".join(sorted(found, key=lambda mark: (mark == " ", -counts[mark])))


def with_single_labels(table: Table, name: str) -> Table:
    """Unwrap a column of lists that hold at most one label each, as annotation tools write. `[]` is no label yet."""
    if not table.strings(name).str.starts_with("[").all():
        return table
    cells = [cell or [None] for cell in table.values(name)]
    if not all(isinstance(cell, list) and len(cell) == 1 for cell in cells):
        return table
    return table.with_column(table.find(name, "to use as the target"), typed_series([cell[0] for cell in cells]))


def _is_multi_hot(values: Sequence[Any]) -> bool:
    """Return whether the values are multi-hot vectors: lists of one length, with a 0 or a 1 for each label."""
    if not all(isinstance(row, list) and all(mark in (0, 1) for mark in row) for row in values):
        return False
    return len({len(row) for row in values}) == 1 and len(values[0]) > 1 and len(values) * len(values[0]) > 2


def split_labels(table: Table, name: str, separators: str) -> list[list[str]]:
    values = table.values(name)
    if _is_multi_hot([value for value in values if value is not None]):
        notify(message("labels-by-place", where=table.in_column(name)))
        return [[str(place) for place, mark in enumerate(row or []) if mark] for row in values]

    def labels(value: object) -> list[str]:
        if not isinstance(value, list | set):
            return _split(str(value), separators)
        return list(filter(None, (str(part).strip() for part in value if part is not None)))

    return [[] if value is None else list(dict.fromkeys(labels(value))) for value in values]


def read_marks(table: Table, names: Sequence[str]) -> tuple[list[list[str]], NDArray[np.bool_], NDArray[np.bool_]]:
    """Return, per row, the names of the 0/1 columns that hold 1; the rows with a gap; and those with no cell filled.

    A gap is an empty cell in a column that also holds 0. In a column that never does, an empty cell counts as 0.
    """
    marked, has_gap, is_blank = [], np.zeros(len(table), bool), np.ones(len(table), bool)
    for name in names:
        cells = table.strings(name)
        is_yes, is_no = (category_keys(cells).is_in(words).fill_null(False).to_numpy() for words in (_YES, _NO))
        is_empty = cells.is_null().to_numpy()
        if len(bad := np.flatnonzero(~(is_yes | is_no | is_empty))):
            raise DataError(
                f"{table.where(bad[0])}, column {name!r}: {listing([cells[int(bad[0])]])} is neither 0 nor 1 "
                f"({plural(len(bad), 'such cell')}). Several targets must each be 0/1 or yes/no; otherwise train a "
                "model for each."
            )
        has_gap, is_blank = has_gap | (is_empty & is_no.any()), is_blank & is_empty
        marked.append(is_yes)
    return [list(compress(names, row)) for row in np.column_stack(marked)], has_gap, is_blank & ~has_gap

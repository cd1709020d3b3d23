"""Read multi-label targets: one cell such as `物流|质量`, or several columns of 0 and 1."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from addnorm.core.config import Settings
from addnorm.core.errors import DataError, listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.categories import category_keys
from addnorm.data.io.records import typed_series
from addnorm.data.io.table import Table, match_name

_SEPARATORS = ("|｜┋", ";；", "\n", ",，、", "#", "/", "+", " ")  # Groups of equivalent characters, by priority.
_YES = ("1", "true", "yes", "y", "Y", "是", "有", "√", "✓", "✔", "☑", "✅")
_NO = ("0", "false", "no", "n", "N", "否", "无", "×")


def _split(cell: str, separators: str) -> list[str]:
    cell = re.sub(r"^\[([^][]*)\]$", r"\1", cell)
    return list(filter(None, map(str.strip, re.split(f"[{re.escape(separators)}]", cell) if separators else [cell])))


def joins_labels(labels: Collection[str], marks: str, elsewhere: Collection[str] = ()) -> bool:
    """Return whether the characters in `marks` mostly stand between labels that occur alone, here or `elsewhere`."""
    alone = {*labels, *elsewhere}
    joined = [parts for label in set(labels) if len(parts := _split(label, marks)) > 1]
    return 2 * sum(alone.issuperset(parts) for parts in joined) > len(joined)


def _recombines(cells: Collection[str], marks: str) -> bool:
    """Return whether the characters in `marks` split the distinct `cells` into fewer distinct parts."""
    return len({part for cell in cells for part in _split(cell, marks)}) < len(cells)


def _mark_counts(cells: Sequence[str], settings: Settings) -> Counter[str]:
    counts = Counter("".join(cells))
    if not settings.detect_layout or any(
        re.search(r"(?<!\w[\w)）])#|#(?![^\W\d]\w)", cell) for cell in cells if "#" in cell
    ):
        del counts["#"]  # doccano writes # between labels. In C#m, Line#2 or #news, it is part of a label.
    return counts


def _separators(files: Sequence[list[Any]], settings: Settings, known: Collection[str]) -> list[str]:
    """Return the label separators in each file's cells, commonest first; "" if no cell has several labels.

    The first `_SEPARATORS` group that occurs in any file is used, unless a label in a list or a `known` label has such
    a character. Any other group must pass `joins_labels`, or be a file's first and pass `_recombines`. A space must
    pass `joins_labels`.
    """
    cells = [[value for value in values if isinstance(value, str)] for values in files]
    lists = [value for values in files for value in values if isinstance(value, list) and settings.check_cells]
    whole = {*known, *(str(label) for value in lists for label in value)}
    counts, found = [_mark_counts(some, settings) for some in cells], [""] * len(files)
    for kind in _SEPARATORS:
        if not any(count[mark] for count in counts for mark in kind):
            continue
        pieces = [{x for cell in set(some) for x in _split(cell, own)} for some, own in zip(cells, found, strict=True)]
        is_first, alone = not any(found) and set(kind).isdisjoint("".join(whole)), whole.union(*pieces)
        for place, labels in enumerate(pieces):
            marks = "".join(mark for mark in kind if counts[place][mark])
            is_own = kind != " " and not found[place] and (is_first or _recombines(labels, marks))
            if is_own or joins_labels(labels - whole, marks, alone):
                found[place] += marks
    by_count = (sorted(own, key=lambda mark: (mark == " ", -n[mark])) for own, n in zip(found, counts, strict=True))
    return list(map("".join, by_count))


def find_separators(table: Table, name: str, settings: Settings) -> str:
    """Return the label separators of all the files' cells in a column."""
    files = [file.values(name) for _, file in table.only([name]).by_file(settings.check_cells)]
    return "".join(dict.fromkeys("".join(_separators(files, settings, ()))))


def with_single_labels(table: Table, name: str) -> Table:
    """Unwrap each file's lists if they hold at most one label each, as annotation tools write. `[]` is no label yet."""
    if not table.strings(name).str.starts_with("[").any():
        return table
    labels, is_unwrapped = table.strings(name).to_list(), False
    for rows, file in table.only([name]).by_file():
        cells = [cell or [None] for cell in file.values(name)]
        if all(isinstance(cell, list) and len(cell) == 1 for cell in cells):
            is_unwrapped = True
            for row, (label,) in zip(rows.tolist(), cells, strict=True):
                labels[row] = label
    return table.with_column(table.find(name, "to use as the target"), typed_series(labels)) if is_unwrapped else table


def _is_multi_hot(values: Sequence[Any]) -> bool:
    """Return whether the values are multi-hot vectors: lists of one length, with a 0 or a 1 for each label."""
    if not all(isinstance(row, list) and all(mark in (0, 1) for mark in row) for row in values):
        return False
    return len({len(row) for row in values}) == 1 and len(values[0]) > 1 and len(values) * len(values[0]) > 2


def _labels(value: object, separators: str) -> list[str]:
    if not isinstance(value, list | set):
        return [] if value is None else _split(str(value), separators)
    return list(filter(None, (str(part).strip() for part in value if part is not None)))


def split_labels(
    table: Table, name: str, settings: Settings, known: Collection[str] = (), usual: str = ""
) -> list[list[str]]:
    """Return each row's labels. A trained model gives the labels that are `known`, and its `usual` separators."""
    parts = table.only([name]).by_file(settings.check_cells)
    files = [file.values(name) for _, file in parts]
    filled = [[value for value in values if value is not None] for values in files]
    if _is_multi_hot([value for values in filled for value in values]):
        notify(message("labels-by-place", where=table.in_column(name)))
        return [[str(place) for place, mark in enumerate(row or []) if mark] for row in table.values(name)]
    found: list[list[str]] = [[]] * len(table)
    usual = "".join(mark for mark in usual if mark not in "".join(known))
    for (rows, file), values, own in zip(parts, files, _separators(files, settings, known), strict=True):
        if _is_multi_hot(some := [value for value in values if value is not None]) and len(some[0]) > 2:
            raise DataError(message("labels-mixed-forms", where=file.in_column(name), labels=len(some[0])))
        for row, value in zip(rows.tolist(), values, strict=True):
            found[row] = list(dict.fromkeys(_labels(value, own + usual)))
    return found


def read_marks(
    table: Table, names: Sequence[str], settings: Settings
) -> tuple[list[list[str]], NDArray[np.bool_], NDArray[np.bool_]]:
    """Return, per row, the names of the 0/1 columns that hold 1; the rows with a gap; and those with no cell filled.

    A gap is an empty cell in a column that also holds 0. In a column that never does, or in a file that has no 0 in any
    of the columns, an empty cell counts as 0.
    """
    marked, (has_gap, has_zero), is_blank = [], np.zeros((2, len(table)), bool), np.ones(len(table), bool)
    for name in names:
        cells = table.strings(name)
        is_yes, is_no = (category_keys(cells).is_in(words).fill_null(False).to_numpy() for words in (_YES, _NO))
        is_empty = cells.is_null().to_numpy()
        if len(bad := np.flatnonzero(~(is_yes | is_no | is_empty))):
            raise DataError(
                message(
                    "labels-not-zero-or-one",
                    where=table.where(bad[0]),
                    column=name,
                    cell=listing([cells[int(bad[0])]]),
                    count=len(bad),
                )
            )
        has_gap, is_blank = has_gap | (is_empty & is_no.any()), is_blank & is_empty
        has_zero |= is_no
        marked.append(is_yes)
    for rows, file in table.only(names).by_file(settings.check_cells):
        own = table.parts.get(file.source, table).columns
        has_gap[rows] &= has_zero[rows].any() or not all(match_name(name, own) for name in names)
    return [list(compress(names, row)) for row in np.column_stack(marked)], has_gap, is_blank & ~has_gap

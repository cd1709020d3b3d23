"""Tell a label from a placeholder that stands where there is none yet, such as #N/A, NULL or a dash."""

from collections.abc import Collection

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.core.config import listed
from addnorm.core.errors import DataError, listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.numbers import SKIP_MARKS
from addnorm.data.io.table import Table, plain_name

# Programs write these for an empty cell, in exactly these letters. `Nan` and `Null` are names.
_MISSING = ("nan", "NaN", "null", "NULL", "\\N", "<NA>", "NaT")
_DOUBTFUL = ("n/a", "na", "n.a.", "-", "--", "---", "—", "——", "–", "?", "??", "/", "\\", ".")  # People write these.
_LONGEST = 16  # Bytes.


def _spellings(table: Table, name: str, marks: Collection[str]) -> list[str]:
    """Return the distinct cells of a column that spell one of `marks`."""
    if not marks or table.raw(name).dtype != pl.String:
        return []
    cells, wanted = table.strings(name).drop_nulls(), set(map(plain_name, marks))
    cells = cells.filter(cells.str.len_bytes() <= max(_LONGEST, *(len(mark.encode()) for mark in marks)))
    return sorted(cell for cell in cells.unique() if plain_name(cell) in wanted)


def _are_classes(table: Table, name: str) -> bool:
    """Return whether several such words fill most of a column. They then name its classes."""
    words = _spellings(table, name, (*_MISSING, *_DOUBTFUL, "none"))
    return len(words) > 2 and 2 * _holding(table, name, words).sum() > table.strings(name).count()


def _holding(table: Table, name: str, cells: Collection[str]) -> NDArray[np.bool_]:
    return table.strings(name).is_in(list(cells)).fill_null(False).to_numpy() if cells else np.zeros(len(table), bool)


def _without(cells: Collection[str], classes: Collection[str]) -> list[str]:
    known = set(map(plain_name, classes)) if cells else set()
    return [cell for cell in cells if plain_name(cell) not in known]


def missing_labels(table: Table, name: str, setting: str | None, classes: Collection[str] = ()) -> NDArray[np.bool_]:
    """Mark the cells that surely hold no label: error values, and those that the setting lists or else programs write.

    Any of `classes` is a label, whatever its name.
    """
    errors = table.errors(name)
    kept = [cell for cell in table.strings(name).filter(errors).drop_nulls().unique() if not _without([cell], classes)]
    marks = _spellings(table, name, listed(setting))
    if setting is None and not _are_classes(table, name):
        marks = [cell for cell in _spellings(table, name, _MISSING) if cell in _MISSING]
        marks = _without([*marks, *_spellings(table, name, SKIP_MARKS)], classes)
    return (errors & ~_holding(table, name, kept)) | _holding(table, name, marks)


def doubtful_labels(table: Table, name: str, setting: str | None, classes: Collection[str] = ()) -> NDArray[np.bool_]:
    """Mark the cells such as N/A and -, which may be a class or a placeholder, unless the setting has settled it."""
    marks = _DOUBTFUL if setting is None and not _are_classes(table, name) else ()
    return _holding(table, name, _without(_spellings(table, name, marks), classes))


def doubtful_placeholders(table: Table, name: str, doubtful: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark those of the `doubtful` cells that the other classes show to be placeholders. Raise if they do not show."""
    if not doubtful.any():
        return doubtful
    cells = table.strings(name)
    marks, others = cells.filter(doubtful).unique().sort().to_list(), cells.filter(~doubtful).drop_nulls().unique()
    if len(others) == 1:  # Such as √ beside a dash.
        return np.zeros(len(table), bool)
    if "+" in others:
        marks = [mark for mark in marks if mark not in ("-", "--", "---")]
    if others.str.contains("^[A-Z]{2}$").sum() > 2 or others.is_in(["EU", "EMEA", "APAC"]).any():
        marks = [mark for mark in marks if mark != "NA"]  # Namibia, or North America.
    found = _holding(table, name, marks)
    if marks and not others.str.contains(r"(?i)^(-?[\d.]+|true|false)$").all():
        raise DataError(
            message(
                "target-doubtful-placeholder",
                where=table.in_column(name),
                marks=listing(marks),
                count=found.sum(),
                place=table.place(int(found.argmax())),
                setting=",".join(marks),
            )
        )
    return found


def without_placeholders(table: Table, name: str, found: NDArray[np.bool_]) -> Table:
    """Return the table with these cells of the target made empty, and say so."""
    if len(cells := table.strings(name).filter(found).drop_nulls()):
        where, shown = table.in_column(name), listing(cells.unique().sort(), 4)
        notify(message("labels-missing", where=where, count=len(cells), cells=shown))
    return table.emptied(name, found)

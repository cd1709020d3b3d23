"""Several labels per row: in one cell such as `物流|质量`, or as several columns of 0 and 1."""

import re
from collections.abc import Sequence
from itertools import compress

import numpy as np
import polars as pl

from addnorm.data.categories import category_keys
from addnorm.data.table import Table
from addnorm.errors import DataError, listing, plural
from addnorm.notices import notify

# The first kind that a column uses separates its labels; later ones are then part of a label.
SEPARATORS = ("|｜", ";；", "\n", ",，、", "/", "+")
_YES = ("1", "true", "yes", "y", "Y", "是", "有", "√", "✓", "✔")
_NO = ("0", "false", "no", "n", "N", "否", "无", "×")


def find_separators(table: Table, name: str) -> str:
    """Empty if no cell holds several labels, or if they come as lists."""
    cells = pl.Series([value for value in table.values(name) if isinstance(value, str)], dtype=pl.String)
    return next((marks for marks in SEPARATORS if cells.str.contains_any(list(marks)).any()), "")


def split_labels(table: Table, name: str, separators: str) -> list[list[str]]:
    def labels(value: object) -> list[str]:
        if isinstance(value, list | tuple | set):
            parts = [str(part) for part in value if part is not None]
        else:
            cell = re.sub(r"^\[([^][]*)\]$", r"\1", str(value))
            parts = re.split(f"[{re.escape(separators)}]", cell) if separators else [cell]
        return list(dict.fromkeys(filter(None, map(str.strip, parts))))

    return [[] if value is None else labels(value) for value in table.values(name)]


def read_marks(table: Table, names: Sequence[str]) -> list[list[str] | None]:
    """The columns that each row has marked, or None if a mark is missing. A column with no 0 leaves its 0s empty."""
    marked, unknown = [], np.zeros(len(table), dtype=bool)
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
        if is_no.any():
            unknown |= is_empty
        elif is_empty.any():
            notify(f"{table.source}, column {name!r}: it has no 0, so its empty cells count as 0.")
        marked.append(is_yes)
    rows = zip(np.column_stack(marked), unknown, strict=True)
    return [None if is_unknown else list(compress(names, row)) for row, is_unknown in rows]

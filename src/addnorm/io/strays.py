"""Find a sheet's stray cells: the few that lie far below the table, or far to its right."""

import numpy as np
from numpy.typing import NDArray
from xlsxwriter.utility import xl_rowcol_to_cell

from addnorm.io.table import Rows

Cell = tuple[int, int]  # A row and a column, both from 0.

_ROW_GAP, _COLUMN_GAP = 100, 20
_FEW_CELLS, _FEW_SHARE = 5, 0.001


def cell_name(cell: Cell) -> str:
    """Return a name such as B3."""
    return xl_rowcol_to_cell(*cell)


def _beyond_gap(places: Rows, gap: int) -> NDArray[np.bool_]:
    """Mark the cells past the first wide gap that has only a few cells beyond it."""
    used = np.flatnonzero(counts := np.bincount(places))
    beyond = len(places) - counts[used].cumsum()[:-1]
    is_edge = (np.diff(used) > gap) & (beyond <= max(_FEW_CELLS, _FEW_SHARE * len(places)))
    return places > used[is_edge.argmax()] if is_edge.any() else np.zeros(len(places), bool)


def stray_cells(rows: Rows, columns: Rows) -> list[Cell]:
    """Return the strays among a sheet's filled cells. A row that is mostly filled is data, wherever it stands."""
    if not len(rows):
        return []
    is_stray = _beyond_gap(columns, _COLUMN_GAP)
    widths = np.bincount(rows)[rows]
    is_far_down = _beyond_gap(np.append(0, rows), _ROW_GAP)[1:]  # A stray can be a sheet's only cell.
    is_stray |= is_far_down & (widths <= max(1, np.median(widths) / 2))
    return sorted(zip(rows[is_stray].tolist(), columns[is_stray].tolist(), strict=True))

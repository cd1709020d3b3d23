"""Find a sheet's stray cells: the few that lie far below the table, or far to its right."""

import numpy as np
from numpy.typing import NDArray
from xlsxwriter.utility import xl_rowcol_to_cell

from addnorm.data.io.table import Rows

Cell = tuple[int, int]  # A row and a column, both from 0.

_ROW_GAP, _COLUMN_GAP = 100, 20
_FEW_CELLS, _FEW_SHARE = 5, 0.001


def cell_name(cell: Cell) -> str:
    """Return a name such as B3."""
    return xl_rowcol_to_cell(*cell)


def _beyond_gap(places: Rows, gap: int) -> NDArray[np.bool_]:
    """Mark the cells past the first wide gap that has only a few cells beyond it. The farther they reach, the more."""
    used = np.flatnonzero(counts := np.bincount(places))
    before = counts[used].cumsum()[:-1]
    sparse = np.where(before > _FEW_CELLS, (used[-1] - used[:-1]) / gap, 0)  # A table may start far below its title.
    allowed = np.maximum(sparse, max(_FEW_CELLS, _FEW_SHARE * len(places)))
    is_edge = (np.diff(used) > gap) & (len(places) - before <= allowed)
    return places > used[is_edge.argmax()] if is_edge.any() else np.zeros(len(places), bool)


def stray_cells(rows: Rows, columns: Rows) -> list[Cell]:
    """Return the strays among a sheet's filled cells. A row that is mostly filled is data, wherever it stands."""
    if not len(rows):
        return []
    is_stray = _beyond_gap(columns, _COLUMN_GAP)
    is_far_down = _beyond_gap(np.append(0, rows), _ROW_GAP)[1:]  # A stray can be a sheet's only cell.
    is_table = ~is_far_down | is_far_down.all()
    widths = np.bincount(rows, weights=np.isin(columns, columns[is_table]))[rows]  # Within the table's columns.
    usual = np.median(widths[is_table])
    is_stray |= is_far_down & (widths <= max(1, usual / 2))
    return sorted(zip(rows[is_stray].tolist(), columns[is_stray].tolist(), strict=True))

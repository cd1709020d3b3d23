"""Read the column of row weights that `--weight` names."""

import numpy as np
from numpy.typing import NDArray

from addnorm.core.errors import DataError, listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.table import Table
from addnorm.data.tabular.numbers import parse_numbers


def row_weights(table: Table, wanted: str) -> NDArray[np.float64]:
    """Return each row's weight, scaled to a mean of 1."""
    values = parse_numbers(table, name := table.find(wanted, "to weight the rows by")).values
    if len(bad := np.flatnonzero(~(values >= 0))):
        cell = listing([table.strings(name)[int(bad[0])] or ""])
        raise DataError(message("weight-invalid", where=table.where(bad[0]), column=name, cell=cell, count=len(bad)))
    if not values.any():
        raise DataError(message("weights-all-zero", source=table.source, column=name))
    values = values / values.max()
    return values / values.mean()


def without_zero_weights(table: Table, wanted: str | None) -> Table:
    """Drop the rows of weight 0, so that they have no effect on the target's scale or on the scores either."""
    if wanted is None or (weights := row_weights(table, wanted)).all():
        return table
    first = table.place(int(weights.argmin()))
    notify(message("rows-weightless", source=table.source, count=(weights == 0).sum(), place=first))
    return table.take(np.flatnonzero(weights))

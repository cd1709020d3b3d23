"""Read a file that `suggest` wrote, once the user has filled in its labels."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from addnorm.core.config import Settings
from addnorm.data.io.table import Table, match_name
from addnorm.data.io.written import FORMULA_START

ADDED = ("row", "prediction", "suggest_row", "suggest_prediction")
_ESCAPED = f"^'({FORMULA_START})"


def added_names(taken: Sequence[str]) -> list[str]:
    """Return the names for the row's number and the model's guess, which give way to the user's own columns."""
    return [f"suggest_{name}" if match_name(name, taken) else name for name in ("row", "prediction")]


def adapt(table: Table, settings: Settings, expect: Sequence[str]) -> Table:
    """Mark the added columns, which are never inputs, and restore the cells, so that they match their source rows."""
    row, *others = table.columns
    guess = next((name for name in ("suggest_prediction", "prediction") if name in others[:-1]), None)
    if row not in ("row", "suggest_row") or match_name(row, expect):
        return table
    if settings.check_cells and not table.typed:
        names = pl.Series(table.columns).str.replace(_ESCAPED, "$1")
        cells = [column.alias("cells").str.replace(_ESCAPED, "$1") for column in table.frame]
        table = replace(table, frame=pl.DataFrame(dict(zip(names, cells, strict=True))))
    if guess is None or match_name(guess, expect):
        return table
    return replace(table, metadata_columns=(*table.metadata_columns, row, guess))

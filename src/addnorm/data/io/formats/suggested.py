"""Read a file that `suggest` wrote, once the user has filled in its labels or corrected its marks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from addnorm.core.config import Settings
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.entity_columns import added_entity_columns
from addnorm.data.io.formats import doccano
from addnorm.data.io.table import Rows, Table, match_name
from addnorm.data.io.written import FORMULA_START

AUTHOR_COLUMN, AUTHOR = "suggested_by", "addnorm"  # In every pre-marked row. Both tools export it again.
ADDED = ("row", "prediction", "suggest_row", "suggest_prediction", AUTHOR_COLUMN)
_UNEXPORTED = "addnorm, not exported"  # The author of a row that has been through neither tool.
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
    return replace(table, metadata_columns=(*table.metadata_columns, row, guess, *added_entity_columns(others)))


def with_suggested_marks(table: Table) -> Table:
    """Return the tasks that were written for Label Studio as its export, with their predictions as annotations.

    In a real export, a task that nobody has submitted stays unlabelled.
    """
    if set(table.columns) != {"data", "predictions"}:
        return table
    if not all(isinstance(data, dict) and data.get(AUTHOR_COLUMN) == AUTHOR for data in table.values("data")):
        return table
    notify(message("suggested-marks-read", source=table.source))
    table = table.with_values("data", (data | {AUTHOR_COLUMN: _UNEXPORTED} for data in table.values("data")))
    return table.with_column("annotations", table.raw("predictions"), without=["predictions"])


def as_premarked(table: Table) -> Table:
    """Recognise pre-marked rows, as `suggest` wrote them for doccano or as either tool has exported them."""
    if AUTHOR_COLUMN not in table.columns or not table.strings(AUTHOR_COLUMN).is_in([AUTHOR, _UNEXPORTED]).any():
        return table
    row = "suggest_row" if "suggest_row" in table.columns else "row"
    table = replace(table, metadata_columns=(*table.metadata_columns, row, AUTHOR_COLUMN))
    if "format" in table.read_as:
        return table
    if not {"id", "data"} <= set(table.columns):  # Those are the names in the exports of doccano before version 1.8.
        notify(message("suggested-marks-read", source=table.source))
        table = table.with_column(AUTHOR_COLUMN, pl.Series([_UNEXPORTED] * len(table)))
    return replace(table, read_as={**table.read_as, "format": doccano.FORMAT})


def is_premarked(file: Table) -> bool:
    return AUTHOR_COLUMN in file.metadata_columns


def checked_rows(table: Table) -> Rows:
    """Return the rows that can score a model: all but those whose marks may still be a model's own."""
    if AUTHOR_COLUMN not in table.columns:
        return np.arange(len(table))
    return np.flatnonzero(table.strings(AUTHOR_COLUMN).ne_missing(_UNEXPORTED).to_numpy())

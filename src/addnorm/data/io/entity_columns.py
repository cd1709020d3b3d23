"""The columns in which a spreadsheet shows predicted entities, one for each type."""

from collections.abc import Sequence
from itertools import dropwhile

import polars as pl

_PREFIX = "entity_"
_PREDICTIONS = ("prediction", "suggest_prediction")


def entity_columns(predicted: pl.Series, types: Sequence[str]) -> list[pl.Series]:
    """Return a column for each type, which joins the texts of a row's entities of that type."""
    cells = {kind: [""] * len(predicted) for kind in types}
    for row, entities in enumerate(predicted.to_list()):
        for entity in entities:
            column = cells[entity["type"]]
            column[row] += f"; {entity['text']}" if column[row] else entity["text"]
    return [pl.Series(_PREFIX + kind, column, pl.String) for kind, column in cells.items()]


def added_entity_columns(columns: Sequence[str]) -> list[str]:
    """Return those of a file's columns that `entity_columns` wrote. They stand after the predictions."""
    later = dropwhile(lambda name: not name.startswith(_PREDICTIONS), columns)
    return [name for name in later if name.startswith(_PREFIX)]

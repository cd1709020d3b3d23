"""Read doccano's JSON Lines export, in which a text that is not labelled yet has an empty list of labels."""

from dataclasses import replace

from addnorm.io.table import Table

_METADATA = ("id", "Comments", "relations")


def adapt(table: Table) -> Table | None:
    target = next((name for name in ("label", "entities", "cats") if name in table.columns), None)
    if not (target and {"id", "text", "Comments"} <= set(table.columns)):
        return None
    cells = table.values(target)
    if any(isinstance(cell, list) and cell and isinstance(cell[0], str) for cell in cells):  # Classes, not spans.
        table = table.with_values(target, (cell or None for cell in cells))
    metadata = tuple(name for name in _METADATA if name in table.columns)
    return replace(table, read_as={**table.read_as, "format": "doccano"}, metadata_columns=metadata)

"""Read doccano's exports, which have a file for each annotator with all the texts. An unlabelled text has `[]`."""

from collections import defaultdict
from dataclasses import replace

from addnorm.io.table import Annotation, Table

FORMAT = "doccano"
_METADATA = ("id", "Comments", "relations")


def _annotations(table: Table, text: str) -> dict[int, Annotation]:
    """Identify a record by its text, as ids differ between projects. A text that has two ids in a file is two items."""
    ids: dict[str, dict[str | None, int]] = defaultdict(dict)
    rows = zip(table.places.tolist(), table.texts(text), table.strings("id"), strict=True)
    return {place: Annotation((cell, ids[cell].setdefault(id, len(ids[cell])))) for place, cell, id in rows}


def adapt(table: Table) -> Table | None:
    columns = set(table.columns)
    target = next((name for name in ("label", "entities", "cats") if name in columns), None)
    if columns in ({"id", "text", "label"}, {"id", "data", "label"}):  # Before version 1.8, or any other such table.
        rows = zip(
            table.places.tolist(), table.texts((columns - {"id", "label"}).pop()), table.strings("id"), strict=True
        )
        annotations = {place: Annotation((text, id)) for place, text, id in rows if id}
        has_repeats = len(set(annotations.values())) < len(annotations)  # Such as a row for each label of a text.
        return None if has_repeats else replace(table, annotations=annotations)
    if not (target and {"id", "text", "Comments"} <= columns):
        return None
    cells = table.values(target)
    if any(isinstance(cell, list) and cell and isinstance(cell[0], str) for cell in cells):  # Classes, not spans.
        table = table.with_values(target, (cell or None for cell in cells))
    return replace(
        table,
        read_as={**table.read_as, "format": FORMAT},
        metadata_columns=tuple(name for name in _METADATA if name in columns),
        annotations=_annotations(table, "text"),
    )

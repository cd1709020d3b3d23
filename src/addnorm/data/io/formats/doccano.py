"""Read doccano's exports, which have a file for each annotator with all the texts. An unlabelled text has `[]`."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

import polars as pl

from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.table import Annotation, Table

FORMAT = "doccano"
EARLIER_COLUMNS = ({"id", "text", "label"}, {"id", "data", "label"})  # Before version 1.8. Other tables have them too.
_LABEL_COLUMNS = ("label", "entities", "cats")
_METADATA = ("id", "Comments", "relations", *_LABEL_COLUMNS)
_MOST_CLASSES = 20  # So few distinct labels can be classes even if none of them repeats.


def annotations_by_text(table: Table, ids: Iterable[Hashable]) -> dict[int, Annotation]:
    """Identify a record by its text, as ids differ between projects. A text that has two ids in a file is two items."""
    seen: dict[str, dict[Hashable, int]] = defaultdict(dict)
    rows = zip(table.places.tolist(), table.texts("text"), ids, strict=True)
    return {place: Annotation((cell, seen[cell].setdefault(id, len(seen[cell])))) for place, cell, id in rows}


def _with_plain_texts(table: Table) -> Table | None:
    """Unwrap the column `label`, if its lists hold translations or summaries: unlike classes, those rarely repeat."""
    if not table.strings("label").str.starts_with("[").all():
        return None
    cells = [cell or [] for cell in table.values("label")]
    texts = [text for cell in cells for text in cell]
    if not (texts and all(isinstance(cell, list) for cell in cells) and all(isinstance(text, str) for text in texts)):
        return None
    several, distinct = [row for row, cell in enumerate(cells) if cell[1:]], len(set(texts))
    if distinct <= (max(_MOST_CLASSES, 0.9 * len(texts)) if several else 0.5 * len(texts)):
        return None
    if several and "Comments" not in table.columns:  # Another tool's lists may be keywords, which all count.
        return None
    if several:
        notify(message("doccano-several-texts", source=table.source, count=len(several), place=table.place(several[0])))
    plain = pl.Series([cell[0] if cell else None for cell in cells], dtype=pl.String)
    return replace(table.with_column("label", plain), default_target="label")


def _with_class_lists(table: Table, target: str, check_cells: bool) -> Table:
    """Write each text's classes as a list, and none as an empty cell. The CSV export joins them, sorted, by `#`."""
    cells = table.values(target)
    if check_cells and all(isinstance(cell, str) for cell in cells if cell):
        lists: list[list[str]] = [cell.split("#") if cell else [] for cell in cells]
        names = [name for row in lists for name in row]
        are_joined = all(all(row) and row == sorted(row) for row in lists) and any(row[1:] for row in lists)
        alone, joined = {row[0] for row in lists if len(row) == 1}, [row for row in lists if row[1:]]
        are_joined = are_joined and 2 * sum(map(alone.issuperset, joined)) > len(joined)  # Unlike 1#楼 and 2#楼.
        cells = lists if are_joined and len(set(names)) <= max(_MOST_CLASSES, len(names) / 2) else cells
    are_classes = any(isinstance(cell, list) and cell and isinstance(cell[0], str) for cell in cells)
    return table.with_values(target, (cell or None for cell in cells)) if are_classes else table


def adapt(table: Table, check_cells: bool) -> Table | None:
    columns = set(table.columns)
    targets = [name for name in _LABEL_COLUMNS if name in columns]
    if columns in EARLIER_COLUMNS:
        rows = zip(
            table.places.tolist(), table.texts((columns - {"id", "label"}).pop()), table.strings("id"), strict=True
        )
        annotations = {place: Annotation((text, id)) for place, text, id in rows if id}
        has_repeats = len(set(annotations.values())) < len(annotations)  # Such as a row for each label of a text.
        table = (check_cells and _with_plain_texts(table)) or table
        return replace(table, annotations={} if has_repeats else annotations)
    if not (targets and {"id", "text", "Comments"} <= columns):
        return None
    plain = check_cells and targets == ["label"] and _with_plain_texts(table)
    return replace(
        plain or _with_class_lists(table, targets[0], check_cells),
        read_as={**table.read_as, "format": FORMAT},
        metadata_columns=tuple(name for name in _METADATA if name in columns),
        default_target=targets[0] if len(targets) == 1 else None,
        annotations=annotations_by_text(table, table.strings("id")),
    )

"""Read Label Studio's exports: JSON, in which a task holds its data and annotations, and the flat JSON-MIN and CSV."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from addnorm.errors import DataError
from addnorm.io.records import records_table
from addnorm.io.table import Annotation, Table
from addnorm.messages import message
from addnorm.notices import notify

FORMAT = "Label Studio"
_METADATA = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement", "updated_by")
_KINDS = ("choices", "taxonomy", "labels", "rating", "number", "textarea")


def _label(kind: str, value: dict[str, Any]) -> Any:
    """Return the label in one result of a kind other than `labels`, which holds spans."""
    if kind == "taxonomy":
        return sorted("/".join(path) for path in value["taxonomy"])
    return sorted(value[kind]) if kind == "choices" else "\n".join(value["text"]) if kind == "textarea" else value[kind]


def _labels(annotation: dict[str, Any], where: str) -> dict[str, Any]:
    """Return one annotation's labels, by the name of the control that made them."""
    labels: dict[str, Any] = {}
    for result in annotation["result"]:
        kind = result["type"]
        if kind == "relation":
            notify(message("label-studio-relations"))
        elif kind not in _KINDS:
            raise DataError(
                f"{where}: addnorm does not read Label Studio's {kind!r} results. It reads {', '.join(_KINDS)}."
            )
        elif kind == "labels":
            labels.setdefault(result["from_name"], []).append(result["value"])
        else:
            labels[result["from_name"]] = _label(kind, result["value"])
    return labels


def _agreed(annotations: list[dict[str, Any]], where: str) -> tuple[dict[str, Any] | None, bool]:
    """Return the labels that most of a task's annotations give, and whether any annotation differs from them."""
    done = [one for one in annotations if not one.get("was_cancelled")]
    trusted = [one for one in done if one.get("ground_truth")] or done
    votes = Counter(json.dumps(_labels(one, where), sort_keys=True) for one in reversed(trusted))
    return json.loads(votes.most_common(1)[0][0]) if votes else None, len(votes) > 1


def _annotations(table: Table, submitted: Iterable[bool]) -> dict[int, Annotation]:
    """Identify a record by its task's id and its longest text, as the ids of two servers can be the same."""
    if "id" not in table.columns:
        return {}
    texts = [table.strings(name).fill_null("") for name in table.columns if name not in table.metadata_columns]
    texts = [cells for cells in texts if not cells.str.contains(r"^(\[\{|\{)").any()] or [table.strings("id")]
    items = zip(table.strings("id"), max(texts, key=lambda cells: cells.str.len_bytes().sum()), strict=True)
    times = [
        table.strings(x).fill_null("").str.zfill(20) for x in ("created_at", "annotation_id") if x in table.columns
    ]
    orders = zip(*times, strict=True) if times else [()] * len(table)
    return dict(zip(table.places.tolist(), map(Annotation, items, orders, submitted), strict=True))


def _from_tasks(table: Table, column: str) -> Table:
    data, found, disputed = table.values("data"), [], []
    for row, annotations in enumerate(table.values(column)):
        try:
            labels, differ = _agreed(annotations or [], table.where(row))
            data[row] = {**data[row]}
        except (AttributeError, KeyError, TypeError):
            raise DataError(f"{table.where(row)} is not a whole Label Studio task. Export the project again.") from None
        found.append(labels)
        disputed += [row] * differ
    if disputed:
        notify(
            message("label-studio-disputed", source=table.source, count=len(disputed), place=table.place(disputed[0]))
        )
    examples = {name: value for labels in found for name, value in (labels or {}).items()}
    spans = [name for name, value in examples.items() if isinstance(value, list) and dict in map(type, value)]
    no_spans: dict[str, Any] = {name: [] for name in spans}  # An annotated text without spans has no entities.
    ids = table.raw("id") if "id" in table.columns else table.places
    records = [
        {"id": id, **inputs, **dict.fromkeys(examples), **({} if labels is None else no_spans | labels)}
        for id, inputs, labels in zip(ids, data, found, strict=True)
    ]
    table = replace(
        table,
        written=dict,
        frame=records_table(table.source, records).frame,
        metadata_columns=("id", *examples),
        default_target=next(iter(examples)) if len(examples) == 1 else None,
    )
    annotations = _annotations(table, (labels is not None for labels in found))
    return replace(table, annotations={place: one for place, one in annotations.items() if one.is_submitted})


def _flat_labels(cell: Any) -> Any:
    """Return a cell's labels as a list. A flat export writes several choices as `{"choices": [...]}`."""
    value = cell[0] if isinstance(cell, list) and cell else cell
    return _label(next(iter(value)), value) if isinstance(value, dict) else cell and [cell]


def _from_flat(table: Table) -> Table:
    for name in table.columns:
        if table.strings(name).str.contains(r'^\[?\{"(choices|taxonomy)"').any():
            table = table.with_values(name, map(_flat_labels, table.values(name)))
    columns, is_json = table.columns, not {"separator", "sheet"} & set(table.read_as)
    # JSON-MIN has the task's data before `id`, and the labels after it. A CSV export sorts its columns.
    is_in_order = is_json and "id" in columns[1 : columns.index("annotator")]
    after = columns[columns.index("id") :] if is_in_order else []
    labels = [name for name in after if name not in _METADATA]
    metadata = tuple(name for name in columns if name in _METADATA or name in labels)
    table = replace(table, metadata_columns=metadata, default_target=labels[0] if len(labels) == 1 else None)
    return replace(table, annotations=_annotations(table, table.strings("annotation_id").is_not_null()))


def adapt(table: Table) -> Table | None:
    columns = set(table.columns)
    column = next((name for name in ("annotations", "completions") if name in columns), None)
    if column and "data" in columns and isinstance(table.head(1).values("data")[0], dict):
        table = _from_tasks(table, column)
    elif columns >= {"annotator", "annotation_id"}:
        table = _from_flat(table)
    else:
        return None
    return replace(table, read_as={**table.read_as, "format": FORMAT})

"""Read Label Studio's exports: JSON, in which a task holds its data and annotations, and the flat JSON-MIN and CSV.

With `check_cells` off, results are taken as they were saved: a region's choice is the text's, a skipped annotation
counts, annotations are voted on as wholes, and a flat export's ratings stay JSON.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from addnorm.core.errors import DataError, listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.formats.suggested import AUTHOR_COLUMN
from addnorm.data.io.records import records_table, typed_series
from addnorm.data.io.table import Annotation, Table, match_name

FORMAT = "Label Studio"
_METADATA = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement", "updated_by")
_NAME_KEYS = ("labels", "choices", "taxonomy")  # In a result's value, these hold lists of names.
_LABEL_KEYS = (*_NAME_KEYS, "rating", "number", "datetime", "selected", "text")
_REGION_KEYS = {"start", "end", "x", "points", "rle"}
_DATA_PREFIX = "_data_"  # The CSV export puts this before a data key that a control also has as its name.

_Value = dict[str, Any]


def _names(value: _Value) -> list[str]:
    """Return a result's chosen names. A taxonomy's or a nested choice's name is a path."""
    chosen: list[Any] = next((value[key] for key in _NAME_KEYS if value.get(key)), [])
    return sorted("/".join(name) if isinstance(name, list) else name for name in chosen)


def _label(values: Sequence[_Value], control: str, source: str) -> Any:
    """Return one annotation's label for a control: names, a number, a text, or spans. None if it has none of those."""
    value, found = values[-1], None
    if _REGION_KEYS & value.keys():
        spans = [
            {"start": one["start"], "end": one["end"], "text": one.get("text"), "labels": _names(one)}
            for one in values
            if _names(one) and re.fullmatch(r"\d+(\.0)? \d+(\.0)?", f"{one.get('start')} {one.get('end')}")
        ]
        found = spans or None
        if len(spans) == len(values):
            return found
    elif key := next((key for key in _LABEL_KEYS if key in value), None):
        label = _names(value) if key in _NAME_KEYS else value[key]
        return "\n".join(label) if key == "text" and isinstance(label, list) else label
    notify(message("label-studio-skipped", source=source, control=control))
    return found


def _are_spans(label: Any) -> bool:
    return isinstance(label, list) and dict in map(type, label)


def _annotations(table: Table, submitted: Iterable[bool]) -> dict[int, Annotation]:
    """Identify a record by its task's id and its longest text, as the ids of two servers can be the same."""
    if "id" not in table.columns:
        return {}
    names = [name for name in table.columns if name not in (*table.metadata_columns, AUTHOR_COLUMN)]
    texts = [table.strings(name).fill_null("") for name in names]
    texts = [cells for cells in texts if not cells.str.contains(r"^(\[\{|\{)").any()] or [table.strings("id")]
    items = zip(table.strings("id"), max(texts, key=lambda cells: cells.str.len_bytes().sum()), strict=True)
    times = [
        table.strings(x).fill_null("").str.zfill(20) for x in ("created_at", "annotation_id") if x in table.columns
    ]
    orders = zip(*times, strict=True) if times else [()] * len(table)
    return dict(zip(table.places.tolist(), map(Annotation, items, orders, submitted), strict=True))


def _with_controls(table: Table, controls: Sequence[str], targets: Sequence[str], check_cells: bool) -> Table:
    """Mark the controls' columns as no inputs. If only one of `targets` holds no dates, it is the default target.

    Data that shares a control's name keeps that name if it is a text. Otherwise it is an earlier label, and no input.
    """
    targets = [name for name in targets if not table.strings(name).str.contains(r"^\d{4}-\d\d-\d\d|^\d\d:\d\d$").all()]
    names, earlier = dict[str, str](), []
    for name in (name for name in table.columns if _DATA_PREFIX + name in table.columns):
        cells = table.strings(_DATA_PREFIX + name).drop_nulls()
        is_text = cells.n_unique() > len(cells) / 2 and not cells.str.contains(r"^[\[{]|^[-\d.]+$").all()
        if check_cells and (is_text or len(set(table.columns) - {*_METADATA, *controls, name}) == 1):
            names |= {name: f"{name}_annotation", _DATA_PREFIX + name: name}
            notify(message("label-studio-renamed", source=table.source, control=name, column=names[name]))
        else:
            earlier.append(_DATA_PREFIX + name)
    metadata = [name for name in table.columns if name in (*_METADATA, *controls, *earlier)]
    return replace(
        table,
        frame=table.frame.rename(names),
        written=dict if names else table.written,
        metadata_columns=tuple(names.get(name, name) for name in metadata),
        default_target=names.get(targets[0], targets[0]) if len(targets) == 1 else None,
    )


def _finished(annotations: list[_Value], check_cells: bool) -> list[_Value]:
    """Return those of a task's annotations that count, the latest first."""
    done = [one for one in annotations if not (one.get("was_cancelled") or (check_cells and one.get("skipped")))]
    done = sorted(done, key=lambda one: str(one.get("created_at") or "")) if check_cells else done
    return ([one for one in done if one.get("ground_truth")] or done)[::-1]


def _labels(annotation: _Value, source: str, check_cells: bool) -> dict[str, Any]:
    """Return one annotation's labels, by the name of the control that made them."""
    values = defaultdict(list)
    for result in annotation.get("result") or []:
        if result["type"] == "relation":
            notify(message("label-studio-relations"))
        elif result["type"] == "choices" and not check_cells:
            values[result["from_name"]].append({"selected": sorted(result["value"]["choices"])})
        else:
            dropped = set() if check_cells or result["type"] == "labels" else _REGION_KEYS
            values[result["from_name"]].append({key: x for key, x in result["value"].items() if key not in dropped})
    labels = {name: label for name, some in values.items() if (label := _label(some, name, source)) is not None}
    # Annotators who mark the same spans in another order agree.
    return {name: sorted(x, key=str) if check_cells and _are_spans(x) else x for name, x in labels.items()}


def _commonest(labels: Iterable[Any]) -> Any:
    """Return the commonest of the labels, or else the first. None is no vote, and an empty list loses a tie."""
    votes = Counter(json.dumps(label, sort_keys=True) for label in labels if label is not None)
    return json.loads(max(votes, key=lambda label: (votes[label], label != "[]"), default="null"))


def _from_tasks(table: Table, column: str, check_cells: bool) -> Table:
    data, opinions, kinds = table.values("data"), [], dict[str, str]()
    for row, annotations in enumerate(table.values(column)):
        try:
            done, data[row] = _finished(annotations or [], check_cells), {**data[row]}
            opinions.append([_labels(one, table.source, check_cells) for one in done])
            kinds |= {x.get("from_name"): x["type"] for one in done for x in one.get("result") or []}
        except (AttributeError, KeyError, TypeError):
            raise DataError(message("label-studio-broken-task", where=table.where(row))) from None
    pairs = [pair for task in opinions for labels in task for pair in labels.items()]
    controls, no_spans = list(dict(pairs)), {name: list[Any]() for name, label in pairs if _are_spans(label)}
    if kinds and not controls:
        raise DataError(
            message("label-studio-other-results", source=table.source, kinds=listing(sorted(set(kinds.values()))))
        )
    if disputed := [row for row, task in enumerate(opinions) if any(labels != task[0] for labels in task)]:
        notify(
            message("label-studio-disputed", source=table.source, count=len(disputed), place=table.place(disputed[0]))
        )
    records = []
    for id, inputs, task in zip(
        table.raw("id") if "id" in table.columns else table.places, data, opinions, strict=True
    ):
        task = [no_spans | labels for labels in (task if check_cells or not task else [_commonest(task)])]
        inputs = {_DATA_PREFIX + name if name in controls else name: cell for name, cell in inputs.items()}
        records.append({"id": id, **inputs, **{name: _commonest(x.get(name) for x in task) for name in controls}})
    table = replace(table, written=dict, frame=records_table(table.source, records).frame)
    of_regions = [name for name in no_spans if kinds[name] != "labels" and "labels" in kinds.values()]
    table = _with_controls(table, controls, [name for name in controls if name not in of_regions], check_cells)
    found = _annotations(table, map(bool, opinions))
    return replace(table, annotations={place: one for place, one in found.items() if one.is_submitted})


def _flat_values(cell: Any) -> list[_Value] | None:
    """Return the results' values in a flat export's cell, or None if it holds anything else, such as one choice."""
    values = cell if isinstance(cell, list) else [cell]
    if not (values and all(isinstance(value, dict) for value in values)):
        return None
    keys = {key for key, part in values[0].items() if key != "text" or isinstance(part, list)} - _REGION_KEYS
    return values if len(keys) == 1 and keys <= set(_LABEL_KEYS) else None


def _flat_labels(table: Table, name: str, submitted: pl.Series) -> list[Any] | None:
    """Return a column's labels, or None if no cell holds results. The export writes one choice or line as it is."""
    if not any(results := [_flat_values(cell) for cell in table.values(name)]):
        return None
    labels = [values and _label(values, name, table.source) for values in results]
    if any(map(_are_spans, labels)):  # An annotated text without spans has no entities.
        return [label or ([] if is_done else None) for label, is_done in zip(labels, submitted, strict=True)]
    are_names = any(isinstance(label, list) for label in labels)
    plain = [cell and [cell] if are_names else cell for cell in table.strings(name)]
    return [label if values else cell for values, label, cell in zip(results, labels, plain, strict=True)]


def _from_flat(table: Table, check_cells: bool, expect: Sequence[str]) -> Table:
    columns, is_json = table.columns, not {"separator", "sheet"} & set(table.read_as)
    # JSON-MIN has the task's data before `id`, and the labels after it. A CSV export sorts its columns.
    is_in_order = is_json and "id" in columns[1 : columns.index("annotator")]
    others = [name for name in columns[columns.index("id") if is_in_order else 0 :] if name not in _METADATA]
    controls = [name for name in others if is_in_order or _DATA_PREFIX + name in columns]
    submitted, start = table.strings("annotation_id").is_not_null(), r"^\[?\{" if check_cells else r'^\[?\{"(cho|tax)'
    if is_json and submitted.any() and not expect and len(set(columns) - set(_METADATA)) == 1:
        raise DataError(message("label-studio-overwritten", source=table.source))
    nested = [name for name in columns if table.strings(name).str.contains(start).any()]
    found = {name: labels for name in nested if (labels := _flat_labels(table, name, submitted))}
    unread = [
        name for name in nested if name == "history" or (name in found and set(map(str, found[name])) == {"None"})
    ]
    if check_cells and any(_are_spans(label) for labels in found.values() for label in labels):
        # The choices or lines of several regions are written as a list, without the regions' offsets.
        for name in (name for name in others if table.strings(name).str.starts_with('["').any()):
            if is_in_order or not table.strings(name).str.starts_with("[").all():
                unread.append(name)
                notify(message("label-studio-skipped", source=table.source, control=name))
    if wanted := next((name for name in unread if name != "history" and match_name(name, expect)), None):
        raise DataError(message("label-studio-regions", where=table.in_column(wanted)))
    for name in found.keys() - unread:
        cells = typed_series(found[name])
        table = table.with_column(name, cells if table.typed else cells.cast(pl.String).fill_null(""))
    controls = list(dict.fromkeys([*controls, *found, *unread]))
    are_all_known = is_in_order or len(set(others) - set(controls)) == 1
    table = _with_controls(table, controls, [x for x in controls if are_all_known and x not in unread], check_cells)
    return replace(table, annotations=_annotations(table, submitted))


def adapt(table: Table, check_cells: bool, expect: Sequence[str]) -> Table | None:
    columns = set(table.columns)
    column = next((name for name in ("annotations", "completions") if name in columns), None)
    if column and "data" in columns and isinstance(table.head(1).values("data")[0], dict):
        table = _from_tasks(table, column, check_cells)
    elif columns >= {"annotator", "annotation_id"}:
        table = _from_flat(table, check_cells, expect)
    else:
        return None
    return replace(table, read_as={**table.read_as, "format": FORMAT})

"""The notes on one row of the try-it form: how each field was read, and which to check."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from addnorm.analysis.hints import DIGITS, ColumnHint, as_written
from addnorm.core.messages import Message, lookup, message, say
from addnorm.data.io.records import records_table
from addnorm.data.tabular.dates import parse_dates
from addnorm.data.tabular.features import Features, NumericColumn
from addnorm.data.tabular.numbers import parse_numbers

_MINUTE = 1 / 1440  # In days.
_NEEDLESS = ("cells-out-of-range", "rows-in-windows")  # A field has its own note, and windows lose nothing.


class _Note(NamedTuple):
    column: str | None  # None for the whole row.
    text: Message
    doubt: bool = True  # Whether the user should check the field.


def _column_of(notice: Message) -> str | None:
    where = notice.arguments.get("where")
    return where.arguments.get("column") if isinstance(where, Message) else None


def _value_notes(column: NumericColumn, cell: Any) -> Iterator[_Note]:
    """Note a number or a date outside the training range. `slack` lets in the range's ends as the hint rounds them."""
    table, name = records_table("", [{"cell": cell}]), column.name
    if column.type == "date":
        value, slack = parse_dates(table, "cell", column.day_first).days[0], _MINUTE
    else:
        value = parse_numbers(table, "cell", column.decimal, column.unit).values[0]
        slack = abs(value) * 10.0 ** (1 - DIGITS)
        if abs(value) > 0 and column.decimal == "," and re.search(r"\d\.\d{3}(?!\d)", str(cell)):
            yield _Note(name, message("form-number-ambiguous", value=value), doubt=False)
    if column.limits and (value < column.limits[0] - slack or value > column.limits[1] + slack):
        yield _Note(name, message("try-date-outside" if column.type == "date" else "try-outside"))


def _field_notes(row: Mapping[str, Any], features: Features | None, hints: Mapping[str, ColumnHint]) -> Iterator[_Note]:
    numeric = {one.name: one for one in features.numeric} if features else {}
    for name, cell in row.items():
        column, hint = numeric.get(name), hints.get(name, ColumnHint())
        if cell is not None:
            yield from _value_notes(column, cell) if column else ()
        elif column:
            yield _Note(name, message("try-median", value=as_written(column, column.scalers[0].centre)), doubt=False)
        elif not (hint.unused or hint.mostly_empty):
            yield _Note(name, message("try-left-empty"), doubt=features is None)  # A model of texts needs each one.


def form_notes(
    row: Mapping[str, Any], features: Features | None, hints: Mapping[str, ColumnHint], notices: Sequence[Message]
) -> list[dict[str, Any]]:
    """Return the notes on the fields, and the prediction's other notices reworded for a form."""
    notes, empty = list(_field_notes(row, features, hints)), [name for name, cell in row.items() if cell is None]
    for notice in notices:
        if (column := _column_of(notice)) not in empty and not (row and notice.id in _NEEDLESS):
            value, limit, mark = map(notice.arguments.get, ("value", "limit", "mark"))
            reworded = lookup("form", notice.id, value=value, limit=limit, mark=mark)
            notes.append(_Note(column, reworded if reworded.id else notice))
    return [note._asdict() | {"text": say(note.text)} for note in notes]

"""The try-it page, in the browser's language, and a prediction's notices reworded for the fields of its form."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from addnorm.analysis.hints import ColumnHint
from addnorm.core.messages import Message, lookup, message, say, using_language
from addnorm.report.html import template

COVERAGE = 0.9  # Of the interval or the prediction set that the page shows.
POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:"


def browser_language(accept_language: str) -> str:
    return "zh" if accept_language.strip().lower().startswith("zh") else "en"


@cache
def render_page(lang: str) -> str:
    """Return the page. It holds nothing about the model: its script reads that from the schema, with the token."""
    with using_language(lang):
        return template("addnorm.serving", "try.html").render(lang=lang, coverage=COVERAGE)


def _column_of(notice: Message) -> str | None:
    where = notice.arguments.get("where")
    return where.arguments.get("column") if isinstance(where, Message) else None


def form_notes(
    row: Mapping[str, Any], hints: Mapping[str, ColumnHint], notices: Sequence[Message], lang: str
) -> list[dict[str, Any]]:
    """Return the notes about one row of the form, each with the `column` that it is about, or None for the row."""
    empty = [name for name, cell in row.items() if cell is None]
    unusual = [name for name in empty if not (name in hints and hints[name].mostly_empty)]
    notes: list[tuple[str | None, Message]] = [(name, message("try-left-empty")) for name in unusual]
    for notice in notices:
        if (column := _column_of(notice)) not in empty:
            value, limit, mark = map(notice.arguments.get, ("value", "limit", "mark"))
            reworded = lookup("form", notice.id, value=value, limit=limit, mark=mark)
            notes.append((column, reworded if reworded.id else notice))
    with using_language(lang):
        return [{"column": column, "text": say(text)} for column, text in notes]

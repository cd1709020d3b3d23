"""Reading a column of answers (plain texts, or SQuAD lists with offsets) and locating each in its context."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from addnorm.core.errors import DataError, listing
from addnorm.core.messages import lookup, message
from addnorm.core.notices import notify
from addnorm.data.io.table import Table
from addnorm.data.text.spans import Span, as_offset, first_named, trimmed

_START_NAMES = ("answer_start", "start", "答案位置", "起始位置")
_NEARBY_CHARACTERS = 40  # Characters on each side of a match that are compared with the question.


def parse_answers(
    value: Any, context: str, plain: str | None, start_keys: Sequence[str] = _START_NAMES
) -> list[tuple[str, int | None]] | None:
    """Return each answer's text and offset, or None if the cell is malformed. `plain` is the unparsed cell."""
    if not isinstance(value, list | dict) or (value and plain and plain in context):
        return [(plain, None)] if plain else []
    if isinstance(value, dict):
        texts, starts = value.get("text"), value.get("answer_start")
        if isinstance(texts, list):
            starts = starts if isinstance(starts, list) and len(starts) == len(texts) else [None] * len(texts)
            value = [{"text": text, "answer_start": start} for text, start in zip(texts, starts, strict=True)]
        else:
            value = [value]
    items = [item if isinstance(item, dict) else {"text": item} for item in value]
    if not all(isinstance(item.get("text"), str | int | float) for item in items):
        return None
    answers = ((str(item["text"]), next((item[key] for key in start_keys if key in item), None)) for item in items)
    return [(text, as_offset(start)) for text, start in answers if text.strip()]


def _nearest(question: str, context: str, places: list[re.Match[str]]) -> re.Match[str]:
    """Choose among an answer's matches: prefer whole words, then the most question bigrams in the nearby context."""
    asked = question.lower()
    pairs = {asked[at : at + 2] for at in range(len(asked) - 1)}

    def score(place: re.Match[str]) -> tuple[bool, int]:
        around = context[max(0, place.start() - _NEARBY_CHARACTERS) : place.end() + _NEARBY_CHARACTERS].lower()
        edges = context[max(0, place.start() - 1) : place.start()] + context[place.end() : place.end() + 1]
        return not re.search("[0-9A-Za-z]", edges), sum(pair in around for pair in pairs)

    return max(places, key=score)


def _locate(question: str, context: str, answer: str, start: int | None) -> tuple[Span, str | None]:
    """Return the answer's span, and the key of an `answer-offset-` message if there is something to report."""
    if start is not None and start >= 0 and context.startswith(answer, start):
        return trimmed(context, start, start + len(answer)), None
    pattern = r"\s+".join(map(re.escape, answer.split()))
    pattern = "(?<![0-9])" * pattern[:1].isdigit() + pattern + "(?![0-9])" * pattern[-1:].isdigit()  # No 5 in 2015.
    places = list(re.finditer(pattern, context)) or list(re.finditer(pattern, context, re.IGNORECASE))
    if len(places) == 1:
        return trimmed(context, *places[0].span()), None if start is None else "moved"
    if places and start is None:
        return trimmed(context, *_nearest(question, context, places).span()), "chosen"
    return Span(-1, -1, answer.strip()), "lost"


def impossible_rows(table: Table) -> NDArray[np.bool_]:
    """Mark the questions that have no answer by SQuAD's column `is_impossible`, if the table has that column."""
    if (flag := first_named(table.columns, ["is_impossible"])) is None:
        return np.zeros(len(table), bool)
    return table.strings(flag).str.to_lowercase().is_in(["true", "1"]).fill_null(False).to_numpy()


def read_answers(table: Table, question: str, context: str, target: str, check_cells: bool) -> list[list[Span]]:
    """Return each row's accepted answers. Without `check_cells`, an offset in a cell must be named `answer_start`."""
    values, start_column = table.values(target), first_named(table.columns, _START_NAMES)
    starts = table.strings(start_column) if start_column and start_column != target else [None] * len(table)
    impossible = impossible_rows(table)
    rows: list[list[Span]] = []
    findings = defaultdict(list)
    cells = zip(table.texts(question), table.texts(context), values, table.strings(target), starts, strict=True)
    for row, (asked, text, value, plain, start) in enumerate(cells):
        if impossible[row]:
            rows.append([])
            continue
        if (written := parse_answers(value, text, plain, _START_NAMES if check_cells else _START_NAMES[:1])) is None:
            raise DataError(message("answers-bad-cell", where=table.where(row), column=target, cell=listing([plain])))
        placed = [_locate(asked, text, answer, as_offset(start) if at is None else at) for answer, at in written]
        for _, finding in placed:
            findings[finding].append(row)
        rows.append([span for span, _ in placed])
    for finding in ("moved", "chosen", "lost"):
        if found := findings[finding]:
            notify(lookup("answer-offset", finding, source=table.source, count=len(found), place=table.place(found[0])))
    return rows

"""Reading a column of entities in the formats of doccano, Label Studio, CLUENER and addnorm's own predictions."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from addnorm.errors import DataError, listing, plural
from addnorm.io.categories import usual_spellings
from addnorm.io.table import Table
from addnorm.messages import Message, message
from addnorm.notices import notify
from addnorm.text.spans import Span, as_offset, trimmed

_KEYS = (
    ("start", "start_offset", "start_idx"),
    ("end", "end_offset", "end_idx"),
    ("type", "label", "labels", "entity_group"),
    ("text", "entity"),
)
_SAMPLE_ROWS = 500


class _RawEntity(NamedTuple):
    start: int
    end: int
    kind: str
    text: str | None


def _items(value: Any) -> Iterator[Sequence[Any]]:
    """Yield (start, end, type, text) for each entity in a cell, in any of the supported formats."""
    if isinstance(value, dict) and all(isinstance(names, dict) for names in value.values()):
        for kind, names in value.items():
            yield from ((*place, kind, text) for text, places in names.items() for place in places)
        return
    for item in value["entities"] if isinstance(value, dict) else value:
        if isinstance(item, dict):
            yield [next((item[key] for key in keys if item.get(key) is not None), None) for keys in _KEYS]
        else:
            yield [*item, None] if isinstance(item, list | tuple) else ()


def parse_entities(value: Any) -> list[_RawEntity] | None:
    """Parse a cell's entities without checking their offsets. Return None if the cell is not a list of entities."""
    if not isinstance(value, list | tuple | dict):
        return None
    found = []
    try:
        for start, end, kind, text in _items(value):
            start, end, (kind,) = as_offset(start), as_offset(end), kind if isinstance(kind, list) else [kind]
            if start is None or end is None or not isinstance(kind, str | int) or not str(kind).strip():
                return None
            found.append(_RawEntity(start, end, str(kind).strip(), text if isinstance(text, str) else None))
    except (ValueError, TypeError, KeyError):
        return None
    return found


def _on_word_ends(rows: Sequence[tuple[str, list[_RawEntity]]]) -> tuple[float, float]:
    """Return the share of entities that end where a word ends, assuming exclusive and assuming inclusive offsets."""
    from rjieba import cut

    hits = []
    for text, entities in [(text, entities) for text, entities in rows if entities][:_SAMPLE_ROWS]:
        words = cut(text)
        ends = {end for word, end in zip(words, accumulate(map(len, words)), strict=True) if word[-1].isalnum()}
        hits += [(entity.end in ends, entity.end + 1 in ends) for entity in entities]
    exclusive, inclusive = np.mean(hits or [(True, False)], axis=0)
    return exclusive, inclusive


def _from_utf16(text: str, entity: _RawEntity) -> _RawEntity:
    units = text.encode("utf-16-le")
    start, end = (
        len(units[: 2 * at].decode("utf-16-le", errors="ignore")) + max(0, at - len(units) // 2) for at in entity[:2]
    )
    return entity._replace(start=start, end=end)


def _counts_utf16(rows: Sequence[tuple[str, list[_RawEntity]]]) -> bool:
    """Return whether the offsets count UTF-16 units, as JavaScript does, so that an emoji counts as two.

    The evidence is the entities after an emoji: which offset matches their text or, without one, the start of a word.
    """
    from rjieba import cut

    hits = []
    for text, entities in islice(
        ((text, e) for text, e in rows if e and max(text, default="") > "\uffff"), _SAMPLE_ROWS
    ):
        words = cut(text)
        starts = {at for word, at in zip(words, accumulate(map(len, words), initial=0), strict=False) if word.isalnum()}
        for entity in entities:
            if len(both := dict.fromkeys([entity.start, _from_utf16(text, entity).start])) > 1:
                hits.append([text.startswith(entity.text, at) if entity.text else at in starts for at in both])
    as_given, converted = np.mean(hits or [[True, False]], axis=0)
    return bool(converted > as_given + 0.25)


def _past_apostrophe(text: str, entity: _RawEntity) -> _RawEntity:
    """Shift an entity past the apostrophe that addnorm's CSV files put before text that would run as a formula."""
    if entity.text and text[:1] == "'" and text[1:][entity.start : entity.end] == entity.text:
        return entity._replace(start=entity.start + 1, end=entity.end + 1)
    return entity


def _why_inclusive(rows: Sequence[tuple[str, list[_RawEntity]]], declared: str | None) -> Message | None:
    """Return the reason to treat end offsets as inclusive, or None if they are exclusive.

    The entities' own texts decide first, then the user's `declared` setting, then the offsets' fit to word boundaries.
    """
    pairs = [(text, entity) for text, entities in rows for entity in entities]
    fits = [sum(text[e.start : e.end + more] == e.text for text, e in pairs) for more in (0, 1)]
    if any(fits):
        return message("inclusive-by-texts") if fits[1] > fits[0] else None
    if declared:
        return message("inclusive-by-setting") if declared == "inclusive" else None
    if any(entity.end == len(text) for text, entity in pairs):
        return None
    exclusive, inclusive = _on_word_ends(rows)
    is_clear = inclusive > exclusive + (0 if any(entity.start == entity.end for _, entity in pairs) else 0.25)
    return message("inclusive-by-words") if is_clear else None


def _checked_span(text: str, entity: _RawEntity, more: int, table: Table, row: int) -> Span:
    start, end = entity.start, entity.end + more
    span = trimmed(text, start, end, entity.kind)
    if not 0 <= start < end <= len(text) or not span.text:
        raise DataError(
            f"{table.where(row)}: the {entity.kind!r} from {start} to {entity.end} marks nothing in a text of "
            f"{plural(len(text), 'character')}. Count characters from 0, or declare --set span_ends=inclusive."
        )
    if entity.text is not None and entity.text.strip() != span.text:
        raise DataError(
            f"{table.where(row)}: the entity {listing([entity.text])} is given from {start} to {entity.end}, "
            f"where the text has {listing([span.text])}. Mend its offsets."
        )
    return span


def without_overlaps(spans: Sequence[Span]) -> list[Span]:
    """Drop overlapping spans, keeping the one that starts first or, on a tie, the longer."""
    kept: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end, span.kind)):
        if not kept or span.start >= kept[-1].end:
            kept.append(span)
    return kept


def read_entities(table: Table, column: str, target: str, ends: str | None) -> list[list[Span]]:
    """Return each row's entities with exclusive ends. `ends` is the span_ends setting."""
    cells, rows = table.values(target), []
    for row, (text, cell) in enumerate(zip(table.texts(column), cells, strict=True)):
        if (entities := [] if cell is None else parse_entities(cell)) is None:
            raise DataError(
                f"{table.where(row)}, column {target!r}: {listing([cell])} is not a list of entities. Write them as "
                '[[start, end, "TYPE"], ...], and [] for none.'
            )
        rows.append((text, [_past_apostrophe(text, entity) for entity in entities]))
    if _counts_utf16(rows):
        notify(message("entities-utf16", source=table.source))
        rows = [(text, [_from_utf16(text, entity) for entity in entities]) for text, entities in rows]
    if why := _why_inclusive(rows, ends):
        notify(message("entities-inclusive", source=table.source, reason=why))
    kinds = [entity.kind for _, entities in rows for entity in entities]
    spelling = usual_spellings(pl.Series(kinds, dtype=pl.String), table.in_column(target))
    found = [
        sorted({_checked_span(text, e._replace(kind=spelling[e.kind]), bool(why), table, row) for e in written})
        for row, (text, written) in enumerate(rows)
    ]
    lost = np.array([len(spans) - len(without_overlaps(spans)) for spans in found])
    if lost.any():
        first = table.place(int((lost > 0).argmax()))
        notify(message("entities-overlap", source=table.source, count=lost.sum(), place=first))
    return found

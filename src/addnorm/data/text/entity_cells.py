"""Reading a column of entities. Each file has its own kind of end offset, and its own way to count an emoji."""

import re
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np
import polars as pl

from addnorm.core.errors import DataError, listing
from addnorm.core.messages import Message, message
from addnorm.core.notices import notify
from addnorm.data.io.categories import usual_spellings
from addnorm.data.io.formats import doccano, label_studio, suggested
from addnorm.data.io.table import Table
from addnorm.data.text.entity_records import RawEntity, parse_entities
from addnorm.data.text.spans import Span, trimmed

_SAMPLE_ROWS = 500
_CLEAR_LEAD = 0.25  # The share of entities by which one reading must fit the words better than the other.
_CHANCE_HITS = 2  # In a small file, the wrong way to count may fit the words of this many entities more.
_BLANKS = re.compile(r"\s|\\n")  # In an entity's text, Label Studio writes a line break as a backslash and an n.

_Rows = list[tuple[str, list[RawEntity]]]  # Each row's text and entities.


class _Ends(NamedTuple):
    why_inclusive: Message | None = None  # None for exclusive ends.
    is_clear: bool = True


def _on_word_ends(rows: _Rows) -> tuple[float, float, float]:
    """Return the shares of entities that end where a word of the text ends: with exclusive, and with inclusive offsets.

    The third share is the first, with those that end in a word of their own, as 南京 does in 南京市.
    """
    from rjieba import cut

    hits = []
    for text, entities in [(text, entities) for text, entities in rows if entities][:_SAMPLE_ROWS]:
        words = cut(text)
        ends = {end for word, end in zip(words, accumulate(map(len, words)), strict=True) if word[-1].isalnum()}
        for start, end, _, _ in entities:
            last = "".join(cut(text[start:end], hmm=False)[-1:])
            hits.append((end in ends, end + 1 in ends, end in ends or (len(last) > 1 and not last.isascii())))
    exclusive, inclusive, alone = np.mean(hits or [(False, False, False)], axis=0)
    return exclusive, inclusive, alone


def _from_utf16(text: str, entity: RawEntity) -> RawEntity:
    units = text.encode("utf-16-le")
    start, end = (
        len(units[: 2 * at].decode("utf-16-le", errors="ignore")) + max(0, at - len(units) // 2) for at in entity[:2]
    )
    return entity._replace(start=start, end=end)


def _counts_utf16(rows: _Rows, is_usual: bool, is_known: bool) -> bool:
    """Return whether the offsets count UTF-16 units, as JavaScript does, so that an emoji counts as two.

    The evidence is the entities after an emoji: which offset matches their text or, without one, the start of a word.
    Without evidence against it, the answer is yes if that `is_usual` for the file's format. If it `is_known`
    that the file was written so, only clear evidence counts against it.
    """
    from rjieba import cut

    hits = []
    with_emoji = ((text, entities) for text, entities in rows if entities and max(text, default="") > "\uffff")
    for text, entities in islice(with_emoji, _SAMPLE_ROWS):
        words = cut(text)
        starts = {at for word, at in zip(words, accumulate(map(len, words), initial=0), strict=False) if word.isalnum()}
        for entity in entities:
            if len(both := dict.fromkeys([entity.start, _from_utf16(text, entity).start])) > 1:
                hits.append([text.startswith(entity.text, at) if entity.text else at in starts for at in both])
    as_given, converted = np.mean(hits or [[False, False]], axis=0)
    if is_usual and is_known:
        return sum(one - other for one, other in hits) <= _CHANCE_HITS
    return bool(converted >= as_given if is_usual else converted > as_given + _CLEAR_LEAD)


def _past_apostrophe(text: str, entity: RawEntity) -> RawEntity:
    """Shift an entity past the apostrophe that addnorm's CSV files put before text that would run as a formula."""
    if entity.text and text[:1] == "'" and text[1:][entity.start : entity.end] == entity.text:
        return entity._replace(start=entity.start + 1, end=entity.end + 1)
    return entity


def _written_rows(file: Table, column: str, target: str, tool: str | None) -> _Rows:
    """Return one file's texts and entities, with offsets that count characters."""
    rows = []
    for row, (text, cell) in enumerate(zip(file.texts(column), file.values(target), strict=True)):
        if (entities := [] if cell is None else parse_entities(cell, text)) is None:
            raise DataError(message("entities-bad-cell", where=file.where(row), column=target, cell=listing([cell])))
        rows.append((text, [_past_apostrophe(text, entity) for entity in entities]))
    if not _counts_utf16(rows, tool == doccano.FORMAT, suggested.is_premarked(file)):
        return rows
    converted = [(text, [_from_utf16(text, entity) for entity in entities]) for text, entities in rows]
    if converted != rows:
        notify(message("entities-utf16", source=file.source))
    return converted


def _ends(file: Table, rows: _Rows, declared: str | None, tool: str | None, check_cells: bool) -> _Ends:
    """Decide one file's kind of end: by the entities' texts, else its tool, the `declared` setting, or its words."""
    pairs = [(text, entity) for text, entities in rows for entity in entities]
    fits = [sum(text[e.start : e.end + more] == e.text for text, e in pairs) for more in (0, 1)]
    if any(fits):
        return _Ends(message("inclusive-by-texts") if fits[1] > fits[0] else None)
    if tool in (doccano.FORMAT, label_studio.FORMAT):
        if declared == "inclusive":
            notify(message("entities-exclusive", source=file.source, format=tool))
        return _Ends()
    if declared:
        return _Ends(message("inclusive-by-setting") if declared == "inclusive" else None)
    if any(entity.end == len(text) for text, entity in pairs):
        return _Ends()
    exclusive, inclusive, alone = _on_word_ends(rows)
    has_empty = any(entity.start == entity.end for _, entity in pairs)
    if inclusive <= exclusive + (0 if has_empty else _CLEAR_LEAD):
        return _Ends(is_clear=exclusive > 0.5)
    if has_empty or inclusive > alone or not check_cells:
        return _Ends(message("inclusive-by-words"))
    if set(file.columns) in doccano.EARLIER_COLUMNS:
        return _Ends()
    text, (start, end, _, _) = next((text, one) for text, one in pairs if text[one.end : one.end + 1].isalnum())
    raise DataError(
        message(
            "entities-unclear-ends",
            source=file.source,
            start=start,
            end=end,
            shorter=text[start:end],
            longer=text[start : end + 1],
        )
    )


def _checked_span(text: str, entity: RawEntity, more: int, table: Table, row: int) -> Span:
    start, end = entity.start, entity.end + more
    span = trimmed(text, start, end, entity.kind)
    if not 0 <= start < end <= len(text) or not span.text:
        raise DataError(
            message(
                "entities-empty-span",
                where=table.where(row),
                kind=entity.kind,
                start=start,
                end=entity.end,
                count=len(text),
                ends="exclusive" if more else "inclusive",
            )
        )
    if entity.text is not None and _BLANKS.sub("", entity.text) != _BLANKS.sub("", span.text):
        raise DataError(
            message(
                "entities-wrong-offsets",
                where=table.where(row),
                entity=listing([entity.text]),
                start=start,
                end=entity.end,
                found=listing([span.text]),
            )
        )
    return span


def read_entities(table: Table, column: str, target: str, ends: str | None, check_cells: bool) -> list[list[Span]]:
    """Return each row's entities with exclusive ends. `ends` is the span_ends setting.

    A file that does not show its kind of end follows the files whose words show theirs. Without `check_cells`, all
    files are read as one, whatever tool wrote them.
    """
    files = table.by_file(check_cells)
    tools = [str(file.read_as.get("format")) if check_cells else None for _, file in files]
    written = [_written_rows(file, column, target, tool) for (_, file), tool in zip(files, tools, strict=True)]
    kinds = [entity.kind for rows in written for _, entities in rows for entity in entities]
    spelling = usual_spellings(pl.Series(kinds, dtype=pl.String), table.in_column(target))
    each = zip(files, written, tools, strict=True)
    decided = [_ends(file, rows, ends, tool, check_cells) for (_, file), rows, tool in each]
    shown = {one.why_inclusive and one.why_inclusive.id for one in decided if one.is_clear}
    found: list[list[Span]] = [[]] * len(table)
    for (indices, file), rows, (why, is_clear) in zip(files, written, decided, strict=True):
        if not is_clear and shown == {"inclusive-by-words"} and any(entities for _, entities in rows):
            why = message("inclusive-by-files")
        if why:
            notify(message("entities-inclusive", source=file.source, reason=why))
        for row, (text, entities) in zip(indices.tolist(), rows, strict=True):
            spelled = (entity._replace(kind=spelling[entity.kind]) for entity in entities)
            found[row] = sorted({_checked_span(text, entity, bool(why), table, row) for entity in spelled})
    return found

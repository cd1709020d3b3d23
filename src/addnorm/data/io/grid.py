"""Turn the rows of a CSV file or a sheet into a `Table`: find the header, and skip rows that are not data."""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import polars as pl

from addnorm.core.config import Settings
from addnorm.core.errors import DataError
from addnorm.core.messages import Message, lookup, message
from addnorm.core.notices import notify
from addnorm.data.io.header import Header, Record, column_names, filled, find_header, is_value
from addnorm.data.io.limits import HEAD_RECORDS, chunked
from addnorm.data.io.sheet import Sheet
from addnorm.data.io.table import Chunks, Rows, Table

_CHUNK_CELLS = 50_000  # Cells are Python strings only in chunks of this size, which bounds memory.
_FEWEST_CHUNK_ROWS = 500
_CELL_BYTES = 16  # What Polars takes for a cell, beside its text.
_MOST_SUMMARY_LINES = 20
_SUMMARY_START = re.compile(r"[-=]{5}|# |共 ?\d+ ?[笔条]|总\w{0,6}[单笔]数|导出时间")


def _without_summary(records: Iterable[Record], source: str, word: str) -> Iterator[Record]:
    """Skip the summary at the end of a statement. It follows a row that begins with a date or a number."""
    held: list[Record] = []
    last = [""]
    for record in records:
        cells = record[1]
        if held or (cells and _SUMMARY_START.match(cells[0]) and is_value(last[0].strip())):
            held.append(record)
            if len(held) > _MOST_SUMMARY_LINES or (filled(cells) >= filled(last) and is_value(cells[0].strip())):
                yield from held
                held = []
            continue
        if cells and cells[0]:
            last = cells
        yield record
    if count := sum(filled(cells) > 0 for _, cells in held):
        notify(message("summary-skipped", source=source, count=count, place=lookup("place", word, number=held[0][0])))


def _where(source: str, word: str, number: int) -> Message:
    return message("at-place", source=source, place=lookup("place", word, number=number))


def _data_rows(records: Iterable[Record], header: Header, source: str, word: str) -> Iterator[Record]:
    """Yield the rows at the header's width, skipping and reporting empty rows and repeats of the header."""
    width, header_rows = len(header.cells), header.rows
    counts, firsts, gap = Counter[str](), dict[str, int](), array("q")

    def note(kind: str, places: Sequence[int]) -> None:
        if places:
            counts[kind] += len(places)
            firsts.setdefault(kind, places[0])

    for record in records:
        place, cells = record
        if len(cells) == width and not gap and cells[0].strip() and cells not in header_rows:  # The usual row.
            yield record
            continue
        if not any(map(str.strip, cells)):
            gap.append(place)
            if width > 1 or not cells:
                continue
        if width == 1:  # With one column, an empty row between others is an empty text.
            yield from ((blank, [""]) for blank in gap if blank != place)
        else:
            note("empty", gap)
        del gap[:]
        if width > 1 and cells in header_rows:
            note("header", [place])
            continue
        if len(cells) > width and filled(cells[width:]):
            where = _where(source, word, place)
            raise DataError(message("csv-extra-fields", where=where, fields=len(cells), columns=width))
        if len(cells) < width:
            note("short", [place])
        yield place, cells if len(cells) == width else (cells + [""] * width)[:width]
    for kind in sorted(counts):
        first = lookup("place", word, number=firsts[kind])
        notify(lookup("odd-rows", kind, source=source, count=counts[kind], place=first))


def _frame(rows: Iterator[Record], names: list[str]) -> tuple[pl.DataFrame, Rows]:
    """Return the rows and their places. A chunk is one flat list: a list for each row would keep Python's GC busy."""
    width, frames, places = len(names), [], array("q")
    while True:
        cells: list[str] = []
        for place, row in islice(rows, max(_FEWEST_CHUNK_ROWS, _CHUNK_CELLS // width)):
            places.append(place)
            cells += row
        frames.append(pl.DataFrame([pl.Series(name, cells[at::width], pl.String) for at, name in enumerate(names)]))
        if not cells:
            return pl.concat(frames, rechunk=True), np.array(places, np.int64)


def _below_header(
    records: Iterable[Record], source: str, settings: Settings, expect: Sequence[str], word: str
) -> tuple[Iterator[Record], Callable[[Iterator[Record]], Table], list[str]]:
    """Return the rows of data, a function that makes a table of any of them, and the columns that have no name."""
    header_row, rest = settings.header_row, iter(records)
    if header_row:
        rest = (record for record in rest if record[0] >= header_row)
    first = next((record for record in rest if filled(record[1])), None)
    if first is None or (header_row and first[0] != header_row):
        place = lookup("place", word, number=header_row)
        raise DataError(message("header-missing" if header_row else "table-empty", source=source, place=place))
    head = [first, *islice(rest, HEAD_RECORDS)]
    header = find_header(head, settings, expect, source, word)
    names = column_names(header.cells, _where(source, word, header.place or first[0]))

    rest = chain((record for record in head if record[0] > header.last), rest)
    if settings.detect_layout and settings.check_cells and len(names) > 2:
        rest = _without_summary(rest, source, word)

    def table_of(rows: Iterator[Record]) -> Table:
        return Table(source, *_frame(rows, names), word, typed=False, read_as={"header_row": header.place})

    nameless = [name for name, cell in zip(names, header.cells, strict=True) if not cell.strip() and name not in expect]
    return _data_rows(rest, header, source, word), table_of, nameless


def _empty(table: Table, names: Sequence[str]) -> list[str]:
    return [name for name in names if (table.frame[name].str.strip_chars() == "").all()]


def tabulate(
    records: Iterable[Record], source: str, settings: Settings, expect: Sequence[str], sheet: Sheet | None = None
) -> Table:
    """Build a table from the numbered lines of a file, or from the numbered rows of a `sheet`.

    `expect` holds column names that the caller will ask for; they help to tell the header from a title.
    """
    rows, table_of, nameless = _below_header(records, source, settings, expect, "row" if sheet else "line")
    table = sheet.completed(table_of(rows), fill_merged=settings.detect_layout) if sheet else table_of(rows)
    return replace(table, frame=table.frame.drop(_empty(table, nameless)))


def tabulate_in_chunks(
    records: Callable[[], Iterable[Record]], source: str, settings: Settings, expect: Sequence[str]
) -> Chunks:
    """Like `tabulate`. A file with a nameless column is first read as far as it takes to find a cell in that column."""

    def read() -> tuple[Iterator[Table], list[str]]:
        rows, table_of, nameless = _below_header(records(), source, settings, expect, "line")
        return map(table_of, chunked(rows, lambda row: len("".join(row[1])) + _CELL_BYTES * len(row[1]))), nameless

    chunks, empty = read()
    while empty and (chunk := next(chunks, None)) is not None:
        empty = _empty(chunk, empty)
    return lambda: (replace(chunk, frame=chunk.frame.drop(empty)) for chunk in read()[0])

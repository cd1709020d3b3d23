"""Turn the rows of a CSV file or a sheet into a `Table`: find the header, and skip rows that are not data."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import polars as pl

from addnorm.errors import DataError, listing
from addnorm.io.table import Table, plain_name
from addnorm.messages import lookup, message
from addnorm.notices import notify

Record = tuple[int, list[str]]  # The line or row number, and the cells.

HEAD_RECORDS = 100  # How far down to look for the header and the separator.
MAX_COLUMNS = 16_384  # As in Excel.
_CHUNK_CELLS = 50_000  # Cells are Python strings only in chunks of this size, which bounds memory.
_FEWEST_CHUNK_ROWS = 500
_FOOTER_ROWS = 4
_TOTAL_WORDS = ("total", "totals", "grandtotal", "sum", "合计", "总计", "合計", "總計")


def filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def names_found(cells: Sequence[str], expect: Sequence[str]) -> int:
    return len({plain_name(name) for name in expect} & {plain_name(cell) for cell in cells})


def _find_header(head: list[Record], expect: Sequence[str]) -> Record:
    """Return the first row with the most `expect` names, or else the first that does not look like a title."""
    rows = [record for record in head if filled(record[1])]
    counts = Counter(filled(cells) for _, cells in rows)
    usual = max(counts, key=lambda count: (counts[count], count))
    wide = [record for record in rows if 2 * filled(record[1]) > usual]
    named = max(wide, key=lambda record: names_found(record[1], expect))
    if names_found(named[1], expect):
        return named
    for record in wide:
        cells = record[1]
        has_digits = any(re.search(r"\d", cell) for cell in cells)
        is_caption = any(cell.strip().endswith((":", "：")) for cell in cells)
        if filled(cells) >= usual or not (has_digits or is_caption):
            return record
    return wide[0]


def column_names(cells: Sequence[str], where: str) -> list[str]:
    """Return the trimmed column names, with `column_N` for an empty one. A repeated name is an error."""
    if len(cells) > MAX_COLUMNS:
        raise DataError(f"{where}: {len(cells):,} columns is past the limit of {MAX_COLUMNS:,}. Remove some.")
    names = [cell.replace("\ufeff", "").strip() or f"column_{place}" for place, cell in enumerate(cells, 1)]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise DataError(f"{where}: more than one column is named {listing(repeated)}. Give each its own name.")
    return names


def _data_rows(records: Iterable[Record], header: list[str], source: str, word: str) -> Iterator[Record]:
    """Yield the rows at the header's width, skipping and reporting empty rows and repeats of the header."""
    width = len(header)
    odd: dict[str, list[int]] = {"empty": [], "header": [], "short": []}
    gap: list[int] = []
    for place, cells in records:
        if not any(map(str.strip, cells)):
            gap.append(place)
            if width > 1 or not cells:
                continue
        if width == 1:  # With one column, an empty row between others is an empty text.
            yield from ((blank, [""]) for blank in gap if blank != place)
        else:
            odd["empty"] += gap
        gap = []
        if width > 1 and cells == header:
            odd["header"].append(place)
            continue
        if len(cells) > width and filled(cells[width:]):
            raise DataError(
                f"{source}, {word} {place}: {len(cells)} fields, but the header has {width}. Put double quotes "
                "around cells that hold the separator, or give --separator or --header-row if those were misjudged."
            )
        if len(cells) < width:
            odd["short"].append(place)
        yield place, cells if len(cells) == width else (cells + [""] * width)[:width]
    for kind, places in odd.items():
        if places:
            first = lookup("place", word, number=places[0])
            notify(lookup("odd-rows", kind, source=source, count=len(places), place=first))


def _has_first_only_rows(table: Table) -> bool:
    """Return whether many rows fill only the first column, as when an empty cell means no label."""
    first, *others = (column.str.strip_chars() for column in table.frame.head(min(len(table) - _FOOTER_ROWS, 1000)))
    alone = first.filter(np.all([(column == "").to_numpy() for column in others], axis=0))
    return alone.n_unique() > max(2, len(alone) / 2, len(first) / 50)


def without_footer(table: Table) -> Table:
    """Drop the totals and remarks at the end of a sheet or a CSV file, before training or scoring."""
    if table.typed or len(table) <= 2 * _FOOTER_ROWS or len(table.columns) < 2:
        return table
    end = len(table)
    while end > len(table) - _FOOTER_ROWS:
        cells = [(name, cell) for name, cell in table.frame.row(end - 1, named=True).items() if cell.strip()]
        name, first = cells[0]
        is_total = plain_name(first).rstrip(":") in _TOTAL_WORDS
        is_remark = len(cells) == 1 and name == table.columns[0] and not re.fullmatch(r"[\d\W]+", first)
        if not (is_total or (is_remark and not _has_first_only_rows(table))) or (table.raw(name) == first).sum() > 1:
            break
        end -= 1
        notify(message("footer-skipped", where=table.where(end), cell=listing([first])))
    return table.head(end)


def tabulate(
    records: Iterable[Record],
    *,
    source: str,
    word: str,
    header_row: int | None,
    expect: Sequence[str],
    read_as: dict[str, str | int],
) -> Table:
    """Build a table from numbered rows. `word` is what messages call a row: "line" or "row".

    `expect` holds column names that the caller will ask for; they help to tell the header from a title.
    """
    rest = iter(records)
    if header_row is not None:
        rest = (record for record in rest if record[0] >= header_row)
    first = next((record for record in rest if filled(record[1])), None)
    if first is None or (header_row is not None and first[0] != header_row):
        problem = "is empty" if header_row is None else f"has no header at {word} {header_row}"
        raise DataError(f"{source} {problem}. It needs a row of column names, with data below.")
    head = [first, *islice(rest, HEAD_RECORDS)]
    place, header = first if header_row else _find_header(head, expect)
    if place != first[0]:
        notify(message("header-found", source=source, place=lookup("place", word, number=place)))
    names = column_names(header, f"{source}, {word} {place}")

    rows = _data_rows(chain((record for record in head if record[0] > place), rest), header, source, word)
    schema = dict.fromkeys(names, pl.String)
    frames, places = [pl.DataFrame(schema=schema)], [np.empty(0, np.int64)]
    while chunk := list(islice(rows, max(_FEWEST_CHUNK_ROWS, _CHUNK_CELLS // len(names)))):
        places.append(np.array([number for number, _ in chunk], np.int64))
        frames.append(pl.DataFrame([cells for _, cells in chunk], schema=schema, orient="row"))
    frame = pl.concat(frames, rechunk=True)
    nameless = [name for name, cell in zip(names, header, strict=True) if not cell.strip()]
    frame = frame.drop(name for name in nameless if (frame[name].str.strip_chars() == "").all())
    read_as = {**read_as, "header_row": place}
    return Table(source, frame, np.concatenate(places), word, typed=False, read_as=read_as)

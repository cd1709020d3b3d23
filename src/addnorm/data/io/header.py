"""Find a table's header among its first rows. It may be below a title, span several rows, or be absent."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile, zip_longest
from statistics import median
from typing import NamedTuple

from addnorm.core.config import Settings
from addnorm.core.errors import DataError, listing
from addnorm.core.messages import Message, lookup, message
from addnorm.core.notices import notify
from addnorm.data.io.limits import HEAD_RECORDS, MAX_COLUMNS
from addnorm.data.io.table import name_number, numbered_name, plain_name

Record = tuple[int, list[str]]  # The line or row number, and the cells.

_MOST_ROWS = 3  # Of a header.
_FEWEST_ROWS_BELOW = 3  # With fewer rows to compare it with, the first row is the header.
_MOST_COMPARED = 200  # Columns.
_VALUE = re.compile(r"[-+(]?[$¥￥€£]?\.?\d[\d.．,:/ T-]*(?:[eE][-+]?\d+)?[%％万亿元)Z]?|\d{4}年\d+月\d+日")
_YEAR, _DATE = re.compile(r"(19|20)\d\d"), re.compile(r"\d{1,4}[-/年]\d")
_MISSING = re.compile(r"\W*|n/?[ad]|nan|null|none|unknown|tbd|#.*|暂?无|未知|待定|不详", re.IGNORECASE)
_SENTENCE = re.compile(r"[。！，!]|\S \S+ \S+ \S+ \S|[^\x00-\x7f]{16}")
_SENTENCE_END = re.compile(r".*[.。!！?？]")
_UNIT = re.compile(r"[(（\[].*[]）)]|[a-zA-Z%°℃㎡/²³23]{1,4}|[^\x00-\x7f]|\D{0,3}[元米吨人/]\D{0,3}|公[斤里]|小时|分钟")
USUAL_NAMES = ("label", "target", "class", "text", "id", "name", "标签", "类别", "文本", "序号", "编号", "姓名")
_COLUMN_NUMBERS = ("甲", "栏次")  # In a yearbook's table, these begin a row that numbers the columns.


@dataclass(frozen=True)
class Header:
    place: int  # The line or row of the column names, or 0 if there are none.
    last: int  # The data begins after this line or row.
    cells: list[str]  # A name for each column; empty where there is none.
    rows: list[list[str]]  # The header's rows as written. A printed report repeats them on each page.


class _Evidence(NamedTuple):
    """What a row's cells suggest, each compared with the cells below it."""

    data: int = 0  # Cells that are like those below.
    over_numbers: int = 0  # Words above numbers or dates.
    unlike: int = 0  # Other cells that are unlike those below.


def filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def is_value(cell: str) -> bool:
    """Return whether a cell looks like a number or a date."""
    return bool(_VALUE.fullmatch(cell))


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def names_found(cells: Sequence[str], expect: Sequence[str]) -> int:
    """Count the `expect` names among the cells. All cells are normalised in one call, as a row can have thousands."""
    return len({plain_name(name) for name in expect} & set(plain_name("\0".join(cells)).split("\0")))


def _names(cells: Sequence[str]) -> list[str]:
    return [cell.replace("\ufeff", "").strip() or numbered_name(place) for place, cell in enumerate(cells, 1)]


def column_names(cells: Sequence[str], where: str) -> list[str]:
    """Return the trimmed column names, with `column_N` for an empty one. A repeated name is an error."""
    if len(cells) > MAX_COLUMNS:
        raise DataError(message("header-too-wide", where=where, columns=len(cells), limit=MAX_COLUMNS))
    names = _names(cells)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(message("header-repeats-name", where=where, names=listing(repeated)))
    return names


def _is_caption(cells: Sequence[str]) -> bool:
    return any(cell.strip().endswith((":", "：")) for cell in cells)


def _below_titles(rows: list[Record], expect: Sequence[str]) -> Record:
    """Return the first row with the most `expect` names, or else the first that does not look like a title."""
    counts = Counter(filled(cells) for _, cells in rows)
    usual = max(counts, key=lambda count: (counts[count], count))
    wide = [record for record in rows if 2 * filled(record[1]) > usual]
    named = max(wide, key=lambda record: names_found(record[1], expect))
    if names_found(named[1], expect):
        return named
    for record in wide:
        cells = record[1]
        if filled(cells) >= usual or not (any(re.search(r"\d", cell) for cell in cells) or _is_caption(cells)):
            return record
    return wide[0]


def _are_numbered_names(values: list[str]) -> bool:
    """Return whether a row's numbers are a series, as column names are: years, months, 0 to n, or wavelengths."""
    keys = [[int(part) for part in re.findall("[0-9]{1,18}", value)] for value in values]
    steps = {after[0] - before[0] for before, after in pairwise(keys) if len(before) == len(after) == 1}
    is_monotone = (
        len({(before < after, before > after) for before, after in pairwise(keys)}) == 1 and keys[0] != keys[1]
    )
    are_years = all(map(_YEAR.match, values)) and len(set(values)) == len(values) > 1
    is_even = len(steps) == 1 and len(values) >= (3 if steps == {1} else 5)
    return are_years or (is_monotone and (len(values) >= 7 or is_even))


def _compare_values(cell: str, values: list[str], is_series: bool) -> _Evidence:
    """Compare a number or a date with the numbers or dates below it."""
    if cell in values:
        return _Evidence(data=1 if is_series or values.count(cell) < 2 else 2)
    if _DATE.match(cell):
        return _Evidence(data=1) if any(map(_DATE.match, values)) else _Evidence(over_numbers=1)
    is_odd = is_series or (_YEAR.fullmatch(cell) and not any(len(other) == 4 for other in values))
    return _Evidence(unlike=1) if is_odd else _Evidence(data=1)


def _compare(cell: str, others: list[str], is_series: bool) -> _Evidence:
    """Compare a cell with the filled cells below it."""
    values, shortest = [other for other in others if is_value(other)], min(map(len, others))
    are_values = len(values) >= 0.6 * len(others)
    if are_values and is_value(cell):
        return _compare_values(cell, values, is_series)
    if cell in others:
        return _Evidence(data=min(2, others.count(cell)))
    if are_values:
        return _Evidence(over_numbers=cell in "%℃㎡" or not is_missing(cell))
    if is_value(cell) and not values:
        return _Evidence(unlike=2)
    if 4 * len(set(others)) <= len(others) and median(map(len, others)) < 10:  # Categories, and not one of them.
        return _Evidence(unlike=1)
    is_prose = _SENTENCE.search(cell) and 1.5 * len(cell) >= shortest and not cell.endswith(("?", "？"))
    ends_alike = _SENTENCE_END.fullmatch(cell) and all(map(_SENTENCE_END.fullmatch, others[:5])) and cell != "No."
    return _Evidence(data=1) if is_prose or ends_alike else _Evidence(unlike=2 * len(cell) < shortest)


def _evidence(cells: Sequence[str], below: Sequence[Record]) -> _Evidence:
    """Compare a row with the rows below it, column by column."""
    cells = [cell.strip() for cell in cells[:_MOST_COMPARED]]
    rows = [[cell.strip() for cell in row[:_MOST_COMPARED]] for _, row in below]
    rows = [row for row in rows if row != cells] or rows  # The header may be repeated.
    is_series = _are_numbered_names([cell for cell in cells if is_value(cell)])
    columns = ([one for one in column if not is_missing(one)] for column in zip_longest(*rows, fillvalue=""))
    votes = [_compare(cell, others, is_series) for cell, others in zip(cells, columns, strict=False) if cell and others]
    return _Evidence(*map(sum, zip(*votes, strict=True)))


def _is_data(rows: list[Record], at: int, expect: Sequence[str]) -> bool:
    """Return whether `rows[at]` is data. If the caller expects only `column_N`, the row must prove to be a header."""
    cells, below = rows[at][1], rows[at + 1 :]
    data, over_numbers, unlike = _evidence(cells, below)
    if expect and all(map(name_number, expect)) and not names_found(cells, expect):
        return data > over_numbers or not (over_numbers or (unlike > data and filled(cells) < len(cells)))
    is_named = names_found(cells, USUAL_NAMES) > sum(names_found(row, USUAL_NAMES) for _, row in below[:20])
    return data > 4 * over_numbers + unlike and len(below) >= _FEWEST_ROWS_BELOW and not is_named


def starts_with_data(rows: Sequence[list[str]]) -> bool:
    return _is_data(list(enumerate(rows[:HEAD_RECORDS])), 0, ())


def _are_distinct(names: Sequence[str], block: Sequence[list[str]]) -> bool:
    """Return whether `names` gives a name of its own to each column that has a cell in the header's rows."""
    needed = [name.strip() for name, *cells in zip_longest(names, *block, fillvalue="") if filled(cells)]
    return all(needed) and len(set(needed)) == len(needed)


def _continues_header(upper: list[str], row: list[str], below: Sequence[Record]) -> bool:
    """Return whether `row` holds more column names, or units, as opposed to data."""
    if row[0].strip() in _COLUMN_NUMBERS and [cell.strip() for cell in row[1:4]] == ["1", "2", "3"]:
        return True
    evidence = _evidence(row, below)
    has_gaps = not _are_distinct(upper, [upper, row])  # Merged cells leave gaps in both rows.
    is_like_data = evidence.data and not (has_gaps and evidence.over_numbers > evidence.data + 1)
    if is_like_data or len(below) < _FEWEST_ROWS_BELOW:
        return False
    if has_gaps:
        fills_a_gap = any(
            low.strip() and not high.strip() for high, low in zip_longest(upper[1:], row[1:], fillvalue="")
        )
        return bool(evidence.over_numbers or (evidence.unlike > 1 and fills_a_gap))
    words = [cell for cell in map(str.strip, row) if not (_UNIT.fullmatch(cell) or is_missing(cell))]
    are_names = len(set(words)) == len(words) and not any(word[0].isdigit() for word in words)
    return are_names and evidence.over_numbers > bool(words and filled(row) > 1)


def _combined(rows: Sequence[list[str]], expect: Sequence[str]) -> list[str]:
    """Name each column by its cells in all `rows`. A cell above several columns is written only above the first."""
    names: list[str] = []
    left: list[str] = []
    lowest = Counter(plain_name(cell) for cell in rows[-1])
    for cells in zip_longest(*rows, fillvalue=""):
        parts = [cell.strip() for cell in cells]
        first = next((level for level, part in enumerate(parts) if part), 0)
        if filled(left[first:]):
            parts[:first] = left[:first]
        is_asked_for = lowest[plain_name(parts[-1])] == 1 and names_found(parts[-1:], expect)
        names.append(parts[-1] if is_asked_for else " ".join(dict.fromkeys(filter(None, parts))))
        left = parts
    return names


def _header_block(rows: list[Record], at: int, may_rise: bool) -> tuple[int, int]:
    """Return the first and last index of the header's rows, of which `rows[at]` is one."""
    first = last = at
    while last - first < _MOST_ROWS and rows[last + 1 :]:
        (above, upper), (place, row) = rows[last : last + 2]
        if place != above + 1 or not _continues_header(upper, row, rows[last + 2 :]):
            break
        last += 1
    while may_rise and first and at - first < _MOST_ROWS - 1 and rows[first - 1][0] == rows[first][0] - 1:
        upper, block = rows[first - 1][1], [cells for _, cells in rows[first : at + 1]]
        is_title = filled(upper) < 2 or any(re.search("[:：]", cell) for cell in upper)
        if is_title or _are_distinct(_combined(block, ()), [upper, *block]):
            break
        first -= 1
    return first, last


def _stacked_header(rows: list[Record], at: int, expect: Sequence[str], may_rise: bool) -> tuple[Header, int]:
    """Return the header around `rows[at]`, and how many of its rows the names come from."""
    first, last = _header_block(rows, at, may_rise)

    def found(span: tuple[int, int]) -> int:
        return names_found(_combined([cells for _, cells in rows[span[0] : span[1] + 1]], ()), expect)

    if first == last and any(" " in name for name in expect):  # Too few rows may follow to show a stacked header.
        spans = [(top, top + more) for more in range(_MOST_ROWS) for top in range(at, max(-1, at - more - 1), -1)]
        first, last = max((span for span in spans if span[1] < len(rows)), key=found)
    block = [cells for _, cells in rows[first : last + 1]]
    choices = [(place, cells, 1) for place, cells in rows[at : last + 1]]
    choices += [(rows[first][0], _combined(block[:count], expect), count) for count in range(2, len(block) + 1)]
    # A model may have been trained with the names of one row, and `expect` then asks for those.
    place, cells, count = max(
        choices, key=lambda choice: (names_found(_names(choice[1]), expect), _are_distinct(choice[1], block))
    )
    return Header(place, rows[last][0], cells, block), count


def _without_header(rows: list[Record], expect: Sequence[str], source: str) -> Header:
    """Return the header of a table that has none, and whose data begins at `rows[0]`."""
    width = max(Counter(len(cells) for _, cells in rows).most_common(1)[0][0], len(rows[0][1]))
    numbers = sorted({name_number(name) or 0 for name in expect})
    if len(numbers) == width < numbers[-1] and numbers[0]:  # The model's inputs, without the target between them.
        names = [numbered_name(number) for number in numbers]
        notify(message("header-absent-by-order", source=source, columns=listing(names)))
        return Header(0, rows[0][0] - 1, names, [])
    return Header(0, rows[0][0] - 1, [""] * width, [])


def find_header(head: list[Record], settings: Settings, expect: Sequence[str], source: str, word: str) -> Header:
    """Return the header among a table's first rows, and say what was skipped. `word` is "line" or "row".

    `head` starts at `header_row` if the user gave one. Without `detect_layout`, the header is always exactly one row.
    """
    header_row, detect = settings.header_row, settings.detect_layout
    rows = [record for record in head if filled(record[1])]
    if header_row == 0:
        return _without_header(rows, expect, source)

    def named(place: int) -> Message:
        return lookup("place", word, number=place)

    at = 0 if header_row else rows.index(_below_titles(rows, expect))
    is_data = False
    if detect and not header_row and _is_data(rows, at, expect):
        is_data = bool(names_found(rows[at][1], expect))
        above = takewhile(lambda row: filled(row[1]) > 1 and not _is_caption(row[1]), rows[:at][::-1])
        start = at if is_data else at - len(list(above))  # Rows with gaps may have been taken for titles.
        if not is_data and (start == at or _is_data(rows, start, expect)):
            notify(message("header-absent", source=source, place=named(rows[start][0]), row=rows[start][0]))
            return _without_header(rows[start:], expect, source)
        at = start
    place, cells = rows[at]
    header, count = Header(place, place, cells, [cells]), 1
    if is_data:  # The user named one of its cells as a column.
        notify(message("header-like-data", source=source, place=named(place)))
    elif detect:
        header, count = _stacked_header(rows, at, expect, may_rise=not header_row)
    if header.place != rows[0][0]:
        notify(message("header-found", source=source, place=named(header.place)))
    if count > 1:
        example = max(header.cells, key=len)
        notify(message("header-combined", source=source, count=count, place=named(header.place), example=example))
    for place, cells in rows:
        if header.place + count <= place <= header.last:
            shown = listing((cell for cell in cells if cell.strip()), 3)
            notify(message("units-skipped", source=source, place=named(place), cells=shown))
    return header

"""Read CSV, TSV and other delimited text as exports write it: with any separator, and quoted, padded or guarded."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from addnorm.core.config import Settings
from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.data.io.compression import inner_suffix
from addnorm.data.io.grid import tabulate
from addnorm.data.io.header import Record, filled, is_missing, is_value, names_found
from addnorm.data.io.limits import HEAD_RECORDS, MAX_CELL_LENGTH
from addnorm.data.io.table import Table

_SEPARATORS = "\t;|, ，"  # A tie goes to the earlier one, which is rarer in ordinary text.
_IN_PROSE = " ，"  # These need more evidence than rows that split evenly.
_BLOCK_CHARACTERS = 100_000
_QUOTED = r'"(?:[^"]++|"")*+"'


def _lines(text: str) -> Iterator[str]:
    """Yield the lines with their ends. `StringIO` is quick, but takes four bytes a character, so it gets blocks."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _BLOCK_CHARACTERS) + 1 or len(text)
        yield from io.StringIO(text[start:end], newline="")
        start = end


def _sample(text: str) -> str:
    return "".join(islice(_lines(text), 2 * HEAD_RECORDS))[:MAX_CELL_LENGTH]


def _padding(separator: str) -> str:
    return "[" + " \t\xa0\u3000".replace(separator, "") + "]"


def _whole_cell(pattern: str, separator: str) -> str:
    """Return a pattern for a cell that is `pattern`, with any padding around it."""
    edge, padding = rf"[^\r\n{re.escape(separator)}]", f"{_padding(separator)}*+"
    return f"(?<!{edge}){padding}(?:{pattern}){padding}(?!{edge})"


def without_guards(text: str, separator: str) -> str:
    """Write ="007" as 007. Exports guard a cell so, to keep Excel from changing it."""

    def bare(match: re.Match[str]) -> str:
        if (cell := match[1] or match[2]) is None:
            return match[0]  # An ordinary quoted cell, in which nothing is a guard.
        return cell if cell == '""' or re.search(rf'["\r\n{re.escape(separator)}]', cell[1:-1]) else cell[1:-1]

    guarded = _whole_cell(rf'=({_QUOTED})|"="("[^"]*")""|{_QUOTED}', separator)
    return re.sub(guarded, bare, text) if '="' in text else text


def _unpadded(text: str, separator: str) -> str:
    """Remove the white space around quoted cells."""
    edge, padding = rf"[\r\n{re.escape(separator)}]", _padding(separator)
    is_padded = re.search(rf'"(?:{padding}++(?:{edge}|\Z)|(?<={padding}")(?<![\w"]{padding}"))', text)
    return re.sub(_whole_cell(f"({_QUOTED})", separator), r"\1", text) if is_padded else text


def _unquoted(text: str, separator: str) -> Iterator[Record]:
    for number, line in enumerate(_lines(text), 1):
        yield number, body.split(separator) if (body := line.rstrip("\r\n")) else []


def _commonest_width(rows: Iterable[list[str]]) -> tuple[int, int]:
    """Return the commonest number of cells, and how many rows have it."""
    return next(iter(Counter(len(row) for row in rows if filled(row)).most_common(1)), (0, 0))


def _csv_records(lines: Iterable[str], separator: str, source: str, spaced: bool, strict: bool) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    reader, line = csv.reader(lines, delimiter=separator, strict=strict, skipinitialspace=spaced), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        id = "csv-cell-too-long" if "field limit" in str(error) else "csv-open-quote"
        raise DataError(message(id, source=source, line=line, limit=MAX_CELL_LENGTH)) from None


def _split_at_spaces(text: str, source: str, strict: bool) -> Iterator[Record]:
    """A run of spaces is one separator if that gives more even rows. Otherwise two spaces enclose an empty cell."""
    text = re.sub(r"\A(\s*# .*\n)+", lambda comments: "\n" * comments[0].count("\n"), text)
    sample = _sample(text).splitlines()
    width, count = _commonest_width(line.split() for line in sample)
    is_aligned, has_begun = count > _commonest_width(line.split(" ") for line in sample)[1], False
    lines = (line.strip() + "\n" for line in _lines(text)) if is_aligned else _lines(text)
    for line, cells in _csv_records(lines, " ", source, is_aligned, strict):
        if strict and is_aligned and has_begun and width / 2 < len(cells) < width:
            raise DataError(message("csv-spaces-hide-gap", source=source, line=line, cells=len(cells), columns=width))
        has_begun |= len(cells) == width
        yield line, cells


def _quoted(text: str, separator: str, source: str, *, strict: bool = True) -> Iterator[Record]:
    if separator == " ":
        return _split_at_spaces(_unpadded(text, separator), source, strict)
    spaced = separator != "\t" and re.search(f'^[^"]*(?:"[^"]*")?{re.escape(separator)} +"', text[:10_000])
    return _csv_records(_lines(_unpadded(text, separator)), separator, source, bool(spaced), strict)


def _quotes_are_literal(text: str, source: str) -> bool:
    """Return whether the quotes in a TSV file are ordinary characters, as opposed to CSV quoting.

    Excel quotes TSV cells that hold special characters. Most other writers never quote, and a text may start with `"`.
    """
    try:
        records = sum(1 for _ in _quoted(text, "\t", source))
    except DataError:
        return True
    if records == sum(1 for _ in _lines(text)):
        return False
    widths = [len(cells) for _, cells in _unquoted(text, "\t") if filled(cells)]
    has_stray_lines = 1 in widths[widths.index(max(widths)) :]  # As in a quoted cell that spans lines.
    return len(set(widths) - {1}) == 1 and not has_stray_lines


def split_records(text: str, separator: str, source: str) -> Iterator[Record]:
    is_plain = separator == "\t" and ('"' not in text or _quotes_are_literal(text, source))
    return _unquoted(text, separator) if is_plain else _quoted(text, separator, source)


def _without_backticks(records: Iterator[Record]) -> Iterator[Record]:
    """Remove the backtick that WeChat Pay's bills put before every cell."""
    head = list(islice(records, HEAD_RECORDS))
    cells = [cell for _, row in head[1:] for cell in row if cell]
    if sum(cell[0] == "`" and "`" not in cell[1:] for cell in cells) <= 0.7 * len(cells):
        return chain(head, records)
    return ((place, [cell.removeprefix("`") for cell in row]) for place, row in chain(head, records))


def first_rows(text: str, separator: str) -> list[list[str]]:
    """Return the cells of the first filled rows, even if their quoting is broken."""
    sample = without_guards(_sample(text), separator)
    if separator != "\t":
        return [cells for _, cells in _quoted(sample, separator, "", strict=False) if filled(cells)]
    # A tab beside another separator is padding, unless one text simply ends in that separator.
    sample = re.sub(r'(?<=[,;])"\t|\t[ "]*(?=[,;])', "", sample)
    sample = "".join(re.sub("(?<=[,;])\t", "", x) if x.count(",\t") + x.count(";\t") > 1 else x for x in _lines(sample))
    sample = re.sub(r'(?<![^\t\n])"(?:[^"\t]++|"")*+"', lambda cell: " ".join(cell[0][1:-1].splitlines()), sample)
    return [cells for _, cells in _unquoted(sample, "\t") if filled(cells)]


def even_rows(rows: Sequence[list[str]]) -> list[list[str]]:
    """Return the rows that have the commonest number of cells above one. Padding can add an empty cell to a row."""
    split = [row for row in rows if len(row) > 1 and (filled(row) > 1 or len(row) == len(rows[0]))]
    widths = Counter(map(len, split)).most_common(1)
    return [row for row in split if len(row) == widths[0][0]]


def are_most(even: Sequence[list[str]], rows: Sequence[list[str]]) -> bool:
    """Return whether enough of the rows split evenly to be a table."""
    return len(even) > max(2, 0.8 * len(rows))


def is_one_named_column(text: str, expect: Sequence[str]) -> bool:
    """Return whether the whole first line is one of the `expect` names."""
    return names_found(text.replace('"', "").strip().splitlines()[:1], expect) > 0


def value_columns(rows: Sequence[list[str]]) -> int:
    """Count the columns that hold only numbers or dates below the first row."""
    columns = (
        [cell.strip() for cell in column if not is_missing(cell.strip())] for column in zip(*rows[1:], strict=True)
    )
    return sum(bool(cells) and all(map(is_value, cells)) for cells in columns)


def _are_columns(rows: Sequence[list[str]], is_named: bool) -> bool:
    """Return whether rows that were split at spaces have names above numbers, or else are mostly numbers."""
    values, width = value_columns(rows), len(rows[0])
    return (is_named or width > 2) and (2 * values > width if any(map(is_value, rows[0])) else values > 0)


def find_separator(text: str, expect: Sequence[str]) -> str | None:
    """Return the separator that reveals most `expect` names, or else splits most rows into equally many cells."""

    def score(separator: str) -> tuple[int, float]:
        if separator not in sample or not (even := even_rows(rows := first_rows(sample, separator))):
            return 0, 0.0
        found = max(names_found(row, expect) for row in (even[:1] if separator in _IN_PROSE else rows) if len(row) > 1)
        are_columns = _are_columns(even, found > 0) if separator == " " else found
        if separator in _IN_PROSE and not (are_columns and are_most(even, rows)):
            return 0, 0.0
        return found, len(even) / len(rows) + (len(rows[0]) == len(even[0])) / 2

    sample = _sample(text)
    scores = {separator: score(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    is_one_column = (best in _IN_PROSE or not scores[best][0]) and is_one_named_column(sample, expect)
    return best if scores[best] > (0, 0.5) and not is_one_column else None


def delimited_table(text: str, path: Path, settings: Settings, expect: Sequence[str]) -> Table:
    separator = settings.separator
    if hint := re.match(r"sep=(.)(?=[\r\n])", text):  # Excel's own way to name the separator.
        separator, text = separator or hint.group(1), text[hint.end() :]
    separator = separator or find_separator(text, expect) or ("," if inner_suffix(path) == ".csv" else "\t")
    records = split_records(without_guards(text, separator) if settings.check_cells else text, separator, str(path))
    table = tabulate(_without_backticks(records) if settings.check_cells else records, str(path), settings, expect)
    return replace(table, read_as={"separator": separator, **table.read_as})

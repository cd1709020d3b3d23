"""Read CSV, TSV and other delimited text as exports write it: with any separator, and quoted, padded or guarded."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from addnorm.core.config import Settings
from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.data.io.compression import inner_suffix
from addnorm.data.io.decoding import Text, line_end, lines_in, recut, start_of
from addnorm.data.io.grid import tabulate, tabulate_in_chunks
from addnorm.data.io.header import Record, filled, is_missing, is_value, names_found
from addnorm.data.io.limits import HEAD_RECORDS, MAX_CELL_LENGTH
from addnorm.data.io.table import Chunks, Table

_SEPARATORS = "\t;|, ，"  # A tie goes to the earlier one, which is rarer in ordinary text.
_IN_PROSE = " ，"  # These need more evidence than rows that split evenly.
_QUOTED = r'"(?:[^"]++|"")*+"'


def _sample(text: str) -> str:
    return "".join(islice(lines_in([text]), 2 * HEAD_RECORDS))[:MAX_CELL_LENGTH]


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


def _whole_records(blocks: Iterable[str], separator: str) -> Iterator[str]:
    """Yield a text in blocks that end where a record does, and so never inside a quoted cell."""
    cell = rf'(?:{_padding(separator)}*+=?"(?:[^"]++|"")*+"?+)?+[^\r\n{re.escape(separator)}]*+'
    records = re.compile(rf"(?:{cell}(?:{re.escape(separator)}{cell})*+(?:\r?\n|\r(?!\Z)))*+")

    def end(text: str) -> int:
        if '"' not in text or not (match := records.match(text)):
            return line_end(text)
        return match.end() if len(text) - match.end() < 2 * MAX_CELL_LENGTH else line_end(text)  # An unclosed quote.

    return recut(blocks, end)


def _unquoted(blocks: Iterable[str], separator: str) -> Iterator[Record]:
    for number, line in enumerate(lines_in(blocks), 1):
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


def _split_at_spaces(start: str, rest: Iterable[str], source: str, strict: bool) -> Iterator[Record]:
    """A run of spaces is one separator if that gives more even rows. Otherwise two spaces enclose an empty cell."""
    start = re.sub(r"\A(\s*# .*\n)+", lambda comments: "\n" * comments[0].count("\n"), start)
    sample, lines = _sample(start).splitlines(), lines_in(chain([start], rest))
    width, count = _commonest_width(line.split() for line in sample)
    is_aligned, has_begun = count > _commonest_width(line.split(" ") for line in sample)[1], False
    lines = (line.strip() + "\n" for line in lines) if is_aligned else lines
    for line, cells in _csv_records(lines, " ", source, is_aligned, strict):
        if strict and is_aligned and has_begun and width / 2 < len(cells) < width:
            raise DataError(message("csv-spaces-hide-gap", source=source, line=line, cells=len(cells), columns=width))
        has_begun |= len(cells) == width
        yield line, cells


def _quoted(blocks: Iterable[str], separator: str, source: str, *, strict: bool = True) -> Iterator[Record]:
    rest = (_unpadded(block, separator) for block in _whole_records(blocks, separator))
    start = start_of(rest)
    if separator == " ":
        return _split_at_spaces(start, rest, source, strict)
    spaced = separator != "\t" and re.search(f'^[^"]*(?:"[^"]*")?{re.escape(separator)} +"', start[:10_000])
    return _csv_records(lines_in(chain([start], rest)), separator, source, bool(spaced), strict)


def _quotes_are_literal(text: Text, source: str) -> bool:
    """Return whether the quotes in a TSV file are ordinary characters, as opposed to CSV quoting.

    Excel quotes TSV cells that hold special characters. Most other writers never quote, and a text may start with `"`.
    """
    try:
        records = sum(1 for _ in _quoted(text(), "\t", source))
    except DataError:
        return True
    if records == sum(1 for _ in lines_in(text())):
        return False
    width = 1
    for _, cells in _unquoted(text(), "\t"):
        if filled(cells) and len(cells) != width:
            if width > 1:  # As in a quoted cell that spans lines.
                return False
            width = len(cells)
    return width > 1


def split_records(text: Text, separator: str, source: str) -> Callable[[], Iterator[Record]]:
    """Return a function that yields the text's records, from the start at each call."""
    if separator == "\t" and (not any('"' in block for block in text()) or _quotes_are_literal(text, source)):
        return lambda: _unquoted(text(), separator)
    return lambda: _quoted(text(), separator, source)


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
        return [cells for _, cells in _quoted([sample], separator, "", strict=False) if filled(cells)]
    # A tab beside another separator is padding, unless one text simply ends in that separator.
    sample = re.sub(r'(?<=[,;])"\t|\t[ "]*(?=[,;])', "", sample)
    sample = "".join(
        re.sub("(?<=[,;])\t", "", x) if x.count(",\t") + x.count(";\t") > 1 else x for x in lines_in([sample])
    )
    sample = re.sub(r'(?<![^\t\n])"(?:[^"\t]++|"")*+"', lambda cell: " ".join(cell[0][1:-1].splitlines()), sample)
    return [cells for _, cells in _unquoted([sample], "\t") if filled(cells)]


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


def _records(
    text: Text, path: Path, settings: Settings, expect: Sequence[str]
) -> tuple[str, Callable[[], Iterator[Record]]]:
    """Return a file's separator, and a function that yields its records."""
    hint = re.match(r"sep=(.)(?=[\r\n])", start := start_of(text()))  # Excel's own way to name the separator.
    found = settings.separator or (hint and hint[1]) or find_separator(start, expect)
    separator = found or ("," if inner_suffix(path) == ".csv" else "\t")

    def cleaned() -> Iterator[str]:
        rest = iter(text())
        blocks = chain([start_of(rest)[hint.end() :]], rest) if hint else rest
        if not settings.check_cells:
            return blocks
        return (without_guards(block, separator) for block in _whole_records(blocks, separator))

    records = split_records(cleaned, separator, str(path))
    return separator, (lambda: _without_backticks(records())) if settings.check_cells else records


def _with_separator(table: Table, separator: str) -> Table:
    return replace(table, read_as={"separator": separator, **table.read_as})


def delimited_table(text: str, path: Path, settings: Settings, expect: Sequence[str]) -> Table:
    separator, records = _records(lambda: [text], path, settings, expect)
    return _with_separator(tabulate(records(), str(path), settings, expect), separator)


def delimited_chunks(text: Text, path: Path, settings: Settings, expect: Sequence[str]) -> Chunks:
    separator, records = _records(text, path, settings, expect)
    chunks = tabulate_in_chunks(records, str(path), settings, expect)
    return lambda: (_with_separator(chunk, separator) for chunk in chunks())

"""Split delimited text into cells as exports write it: with any separator, and quoted, padded or guarded."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from addnorm.errors import DataError
from addnorm.io.header import Record, filled, is_value, names_found
from addnorm.io.limits import HEAD_RECORDS, MAX_CELL_LENGTH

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


def _whole_cell(pattern: str, separator: str) -> str:
    """Return a pattern for a cell that is `pattern`, with any padding around it."""
    edge, padding = rf"[^\r\n{re.escape(separator)}]", "[" + " \t\xa0\u3000".replace(separator, "") + "]*+"
    return f"(?<!{edge}){padding}(?:{pattern}){padding}(?!{edge})"


def without_guards(text: str, separator: str) -> str:
    """Remove what exports put around a cell to keep Excel from changing it: ="007", or a backtick before every cell."""
    if (sample := _sample(text)).count(f"{separator}`") > max(sample.count("\n"), sample.count(separator) / 4):
        text = re.sub(rf"(?<![^\r\n{re.escape(separator)}])`", "", text)

    def bare(match: re.Match[str]) -> str:
        if (cell := match[1] or match[2]) is None:
            return match[0]  # An ordinary quoted cell, in which nothing is a guard.
        return cell if cell == '""' or re.search(rf'["\r\n{re.escape(separator)}]', cell[1:-1]) else cell[1:-1]

    guarded = _whole_cell(rf'=({_QUOTED})|"="("[^"]*")""|{_QUOTED}', separator)
    return re.sub(guarded, bare, text) if '="' in text else text


def _unpadded(text: str, separator: str) -> str:
    """Remove the white space around quoted cells."""
    edge, padding = rf"[\r\n{re.escape(separator)}]", "[" + " \t\xa0\u3000".replace(separator, "") + "]"
    is_padded = re.search(rf'"(?:{padding}++(?:{edge}|\Z)|(?<={padding}")(?<![\w"]{padding}"))', text)
    return re.sub(_whole_cell(f"({_QUOTED})", separator), r"\1", text) if is_padded else text


def _unquoted(text: str, separator: str) -> Iterator[Record]:
    for number, line in enumerate(_lines(text), 1):
        yield number, body.split(separator) if (body := line.rstrip("\r\n")) else []


def _evenness(rows: Sequence[list[str]]) -> int:
    """Count the rows that have the commonest number of cells."""
    return max(Counter(len(row) for row in rows if filled(row)).values(), default=0)


def _is_aligned(text: str) -> bool:
    """Return whether a run of spaces is one separator. Otherwise two spaces enclose an empty cell."""
    lines = _sample(text).splitlines()
    return _evenness([line.split() for line in lines]) > _evenness([line.split(" ") for line in lines])


def _quoted(text: str, separator: str, source: str, *, strict: bool = True) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    lines, line = _lines(_unpadded(text, separator)), 1
    if separator != " ":
        spaced = bool(re.search(f'^[^"]*(?:"[^"]*")?{re.escape(separator)} +"', text[:10_000]))
    elif spaced := _is_aligned(text):
        lines = (one.strip() + "\n" for one in lines)
    reader = csv.reader(lines, delimiter=separator, strict=strict, skipinitialspace=spaced and separator != "\t")
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            problem = f"a cell runs past the limit of {MAX_CELL_LENGTH:,} characters. Shorten it, or close its quote."
        else:
            problem = 'a cell opens with " but does not end with one. Close it, and write each " inside it as "".'
        raise DataError(f"{source}, line {line}: {problem}") from None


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


def first_rows(text: str, separator: str) -> list[list[str]]:
    """Return the cells of the first filled rows, even if their quoting is broken."""
    sample = without_guards(_sample(text), separator)
    if separator != "\t":
        return [cells for _, cells in _quoted(sample, separator, "", strict=False) if filled(cells)]
    sample = re.sub(r'(?<=[,;])"?\t|\t[ "]*(?=[,;])', "", sample)  # A tab beside another separator is padding.
    sample = re.sub(r'(?<![^\t\n])"(?:[^"\t]++|"")*+"', lambda cell: " ".join(cell[0][1:-1].splitlines()), sample)
    return [cells for _, cells in _unquoted(sample, "\t") if filled(cells)]


def even_rows(rows: Sequence[list[str]]) -> list[list[str]]:
    """Return the rows that have the commonest number of cells above one. Padding can add an empty cell to a row."""
    split = [row for row in rows if len(row) > 1 and (filled(row) > 1 or len(row) == len(rows[0]))]
    widths = Counter(map(len, split)).most_common(1)
    return [row for row in split if len(row) == widths[0][0]]


def value_columns(rows: Sequence[list[str]]) -> int:
    """Count the columns that hold only numbers or dates below the first row."""
    columns = ([cell.strip() for cell in column if cell.strip()] for column in zip(*rows[1:], strict=True))
    return sum(bool(cells) and all(map(is_value, cells)) for cells in columns)


def _are_columns(rows: Sequence[list[str]]) -> bool:
    """Return whether rows that were split at spaces have names above numbers, or else are mostly numbers."""
    values, width = value_columns(rows), len(rows[0])
    return values > 0 if not any(map(is_value, rows[0])) else 2 * values > width > 2


def find_separator(text: str, expect: Sequence[str]) -> str | None:
    """Return the separator that reveals most `expect` names, or else splits most rows into equally many cells."""

    def score(separator: str) -> tuple[int, float]:
        if separator not in sample or not (even := even_rows(rows := first_rows(sample, separator))):
            return 0, 0.0
        found = max(names_found(row, expect) for row in (even[:1] if separator in _IN_PROSE else rows) if len(row) > 1)
        is_even, are_columns = len(even) > max(2, 0.8 * len(rows)), found or (separator == " " and _are_columns(even))
        if separator in _IN_PROSE and not (is_even and are_columns):
            return 0, 0.0
        return found, len(even) / len(rows) + (len(rows[0]) == len(even[0])) / 2

    sample = _sample(text)
    scores = {separator: score(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    is_one_column = not scores[best][0] and names_found(sample.replace('"', "").strip().splitlines()[:1], expect)
    return best if scores[best] > (0, 0.5) and not is_one_column else None

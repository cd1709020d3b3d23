"""Read CSV and TSV files, detecting the encoding, the separator and the quoting."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Literal

import charset_normalizer

from addnorm.config import Settings
from addnorm.errors import DataError
from addnorm.io.compression import inner_suffix, read_bytes
from addnorm.io.grid import HEAD_RECORDS, tabulate
from addnorm.io.header import Record, filled, names_found
from addnorm.io.table import Table
from addnorm.messages import message
from addnorm.notices import notify

MAX_CELL_LENGTH = 1_000_000
# Listing ascii makes charset_normalizer accept valid UTF-8 before it tries the other encodings.
_ENCODINGS = ["ascii", "utf_8", "gb18030", "big5", "utf_16", "cp1252"]
_MOST_CHAOS = 0.2  # charset_normalizer's default limit on the share of implausible characters.
_SEPARATORS = "\t;|,"  # Ordered so that a tie goes to the separator that is rarest in ordinary text.


def read_text(path: Path, encoding: str | None) -> tuple[str, str]:
    """Return a file's text and the name of its encoding."""
    return decode(read_bytes(path), path, encoding)


def decode(data: bytes, path: Path, encoding: str | None) -> tuple[str, str]:
    if encoding is not None:
        try:
            return data.decode(encoding).removeprefix("\ufeff"), encoding
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise DataError(
                f"{path}, line {line}: these bytes are not {encoding}. Mend that line, or give another --encoding."
            ) from None
    matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, preemptive_behaviour=False, threshold=1)
    # Valid UTF-8 wins even if it looks odd to charset_normalizer, as accented names beside Chinese do.
    match = next((one for one in matches if one.encoding in ("ascii", "utf_8")), matches.best())
    if match is None or (match.chaos > _MOST_CHAOS and match.encoding not in ("ascii", "utf_8")):
        raise DataError(
            f"{path} does not read as UTF-8, GB18030, Big5, UTF-16 or Windows-1252 text. Name its encoding with "
            "--encoding, which also shows the line of a damaged byte, or save it again as CSV UTF-8."
        )
    encoding = "utf-8" if match.encoding == "ascii" else match.encoding.replace("_", "-")
    if encoding != "utf-8":
        notify(message("encoding-guessed", path=path, encoding=encoding))
    return str(match).removeprefix("\ufeff"), encoding


def _lines(text: str) -> Iterator[str]:
    return (match.group() for match in re.finditer(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text))


def _unquoted(text: str, separator: str) -> Iterator[Record]:
    for number, line in enumerate(_lines(text), 1):
        yield number, body.split(separator) if (body := line.rstrip("\r\n")) else []


def _quoted(text: str, separator: str, source: str) -> Iterator[Record]:
    spaced = separator != "\t" and re.search(f'^[^"]*(?:"[^"]*")?{re.escape(separator)} +"', text[:10_000])
    reader = csv.reader(_lines(text), delimiter=separator, strict=True, skipinitialspace=bool(spaced))
    line = 1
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


def _choose_separator(text: str, default: str, expect: Sequence[str]) -> str:
    """Return the separator that reveals most `expect` names, or else splits most rows into equally many fields."""
    sample = "".join(islice(_lines(text), 2 * HEAD_RECORDS))[:MAX_CELL_LENGTH]

    def score(separator: str) -> tuple[int, float]:
        quoting: Literal[0, 3] = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
        rows = [row for row in csv.reader(io.StringIO(sample, ""), delimiter=separator, quoting=quoting) if filled(row)]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths:
            return 0, 0.0
        found = max(names_found(row, expect) for row in rows if len(row) > 1)
        width, count = widths.most_common(1)[0]
        return found, count / len(rows) + (len(rows[0]) == width) / 2

    scores = {separator: score(separator) for separator in _SEPARATORS}
    best = max(scores, key=lambda separator: scores[separator])
    is_one_column = not scores[best][0] and names_found(sample.replace('"', "").strip().splitlines()[:1], expect)
    return best if scores[best] > (0, 0.5) and not is_one_column else default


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
    return len({len(cells) for _, cells in _unquoted(text, "\t") if len(cells) > 1}) == 1 and not _has_stray_lines(text)


def _has_stray_lines(text: str) -> bool:
    """Return whether a line below the first widest line has no tab, as in a quoted cell that spans lines."""
    widths = [len(cells) for _, cells in _unquoted(text, "\t") if filled(cells)]
    return 1 in widths[widths.index(max(widths)) :]


def delimited_table(text: str, path: Path, encoding: str, settings: Settings, expect: Sequence[str]) -> Table:
    if "\0" in next(_lines(text), ""):
        raise DataError(
            f"{path} has NUL characters in its first line when read as {encoding}. If it is text, give its --encoding."
        )
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    separator = settings.separator
    if hint := re.match(r"sep=(.)(?=[\r\n])", text):  # Excel's own way to name the separator.
        separator, text = separator or hint.group(1), text[hint.end() :]
    separator = separator or _choose_separator(text, "," if inner_suffix(path) == ".csv" else "\t", expect)
    plain = separator == "\t" and ('"' not in text or _quotes_are_literal(text, str(path)))
    return tabulate(
        _unquoted(text, separator) if plain else _quoted(text, separator, str(path)),
        source=str(path),
        word="line",
        settings=settings,
        expect=expect,
        read_as={"encoding": encoding, "separator": separator},
    )

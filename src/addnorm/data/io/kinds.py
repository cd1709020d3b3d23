"""Tell what kind of file a path is, from its content and its suffix. Every command asks here."""

import re
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from addnorm.core.config import Settings
from addnorm.core.errors import DataError
from addnorm.core.notices import collect
from addnorm.data.io.compression import inner_suffix, members_of, open_unpacked
from addnorm.data.io.decoding import read_head
from addnorm.data.io.dialect import are_most, even_rows, find_separator, first_rows, is_one_named_column, value_columns
from addnorm.data.io.formats import conll, fasttext, inline_tags
from addnorm.data.io.formats.unsupported import refuse_unsupported, refuse_unsupported_text
from addnorm.data.io.header import USUAL_NAMES, is_value, names_found, starts_with_data
from addnorm.data.io.table import name_number

_WORKBOOKS = (".xlsx", ".xls", ".xlsm", ".xlsb", ".ods")
_TABLES, _TABLES_OR_TEXT = (".csv", ".tsv"), (".txt", ".dat", ".data", ".tab")
TABLE_SUFFIXES = (*_TABLES, *_WORKBOOKS, ".jsonl", ".parquet")
SUFFIXES = (*TABLE_SUFFIXES, *_TABLES_OR_TEXT, ".json", *conll.SUFFIXES)
FORMATS = ".csv, .tsv, .txt, .xlsx, .xls, .jsonl, .parquet, .json, .conll"  # For messages.
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_NOT_A_NAME = re.compile(r"[。！？，!]|\S \S+ .*[.?]$|.{41}")


class Kind(Enum):
    ARCHIVE = auto()  # A .zip of several files.
    WORKBOOK = auto()
    PARQUET = auto()
    JSON = auto()
    JSON_LINES = auto()
    FASTTEXT = auto()
    INLINE_TAGS = auto()
    CONLL = auto()
    DELIMITED = auto()
    HEADERLESS = auto()  # Columns without names. A command that wants only texts takes each whole line as one.
    LINES = auto()

    @property
    def is_text(self) -> bool:
        return self in (Kind.HEADERLESS, Kind.LINES)


def _table_or_lines(head: str, expect: Sequence[str]) -> Kind:
    """A table names an expected column, or splits evenly under a header. A comma and a space suggests prose.

    Where columns are expected but not named, the file is more likely to be lines, and a header needs more evidence.
    """
    if head.startswith("sep=") or is_one_named_column(head, expect):
        return Kind.DELIMITED
    if (separator := find_separator(head, expect)) is None:
        return Kind.LINES
    first, *body = even = even_rows(rows := first_rows(head, separator))
    has_tabs = separator == "\t" and all(row[0].strip() for row in body)
    is_named = any(names_found(row, expect) for row in rows[:10] if len(row) > 1)
    if is_named or names_found(first, USUAL_NAMES) > (first is not rows[0] or bool(expect)):
        return Kind.DELIMITED
    if has_tabs and len(even) == len(rows) and any(map(name_number, expect)):
        return Kind.DELIMITED
    if not are_most(even, rows):
        return Kind.LINES
    names, is_plain = [cell.strip() for cell in first if cell.strip()], has_tabs or value_columns(even) > 0
    has_header = len(names) > 1 and not any(map(_NOT_A_NAME.search, names)) and not all(map(is_value, names))
    if expect:
        has_header = has_header and is_plain and not any(map(is_value, names)) and not starts_with_data(even)
    if not is_plain and separator != "\t" and first[1].startswith(" "):
        return Kind.LINES
    has_classes = any(1 < len(set(column)) < len(even) / 4 for column in zip(*even, strict=True))
    return Kind.DELIMITED if has_header else Kind.HEADERLESS if is_plain or has_classes else Kind.LINES


def _kind_of_text(head: str, suffix: str, settings: Settings, expect: Sequence[str]) -> Kind:
    """A file that looks like CoNLL is a table if the user describes one, or if it has a header and no typed tag."""
    if suffix not in _TABLES and re.match(r'\s*\{ *"[^"\n]*" *:', head):  # Dumps often have no suffix, or a wrong one.
        return Kind.JSON_LINES
    if suffix == ".json" or (suffix not in _TABLES and re.match(r'\s*\[\s*\{\s*"', head)):
        return Kind.JSON
    if settings.detect_layout and not settings.describes_table:
        if fasttext.is_fasttext(head):
            return Kind.FASTTEXT
        if inline_tags.has_inline_tags(head):
            return Kind.INLINE_TAGS
    has_names = names_found(head[:200].partition("\n")[0].split("\t"), expect) and not conll.has_typed_tags(head)
    may_be_conll = suffix != ".csv" and not (has_names or settings.describes_table)
    if suffix in conll.SUFFIXES or (may_be_conll and conll.is_conll(head)):
        return Kind.CONLL
    if suffix in _TABLES_OR_TEXT and not settings.describes_table:
        return _table_or_lines(head, expect)
    return Kind.DELIMITED if suffix in SUFFIXES else Kind.LINES


def file_kind(path: Path, settings: Settings, expect: Sequence[str] = ()) -> Kind:
    """Return a file's kind, or raise if it is in a format that is not read. `expect` names columns that are wanted."""
    refuse_unsupported(path)
    if len(members_of(path)) > 1:
        return Kind.ARCHIVE
    if (suffix := inner_suffix(path)) in (".parquet", ".jsonl"):
        return Kind.PARQUET if suffix == ".parquet" else Kind.JSON_LINES
    with open_unpacked(path) as file:
        if file.read(4) in _WORKBOOK_STARTS and suffix in SUFFIXES:
            return Kind.WORKBOOK
    head = ""
    with collect(muted=True), suppress(DataError):  # Reading the whole file reports its encoding, or its damage.
        head = read_head(path, settings.encoding)
    if suffix in _WORKBOOKS:  # Many exports give that suffix to delimited text, or to a web page.
        is_text = "\0" not in head and re.match(r"\s*+(?!<|MIME).+[\r\n]", head)
        return Kind.DELIMITED if is_text else Kind.WORKBOOK
    if suffix in (".txt", ".tsv", ".json"):
        refuse_unsupported_text(path, head[:5000])
    return _kind_of_text(head, suffix, settings, expect)

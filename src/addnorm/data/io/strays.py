"""Find a sheet's stray cells: the few that lie far below the table, or far to its right.

Those of a sparse sheet are removed from the workbook's bytes, because calamine would allocate every cell up to them.
"""

import io
import re
import struct
from collections import defaultdict
from contextlib import suppress
from html import unescape

import numpy as np
from numpy.typing import NDArray

from addnorm.data.io.compression import UNPACKING_ERRORS
from addnorm.data.io.table import Rows
from addnorm.data.io.xlsx import Cell, Xlsx, column_number

Span = tuple[int, int]
Strays = dict[str | int, list[Cell]]  # By a sheet's name, or else by its place among the sheets.

_ROW_GAP, _COLUMN_GAP = 100, 20
_FEW_CELLS, _FEW_SHARE = 5, 0.001
_DAMAGE = (OSError, ValueError, RuntimeError, *UNPACKING_ERRORS)  # Calamine reports it, when it opens the workbook.
_SMALL_AREA, _SPARSE = 200_000, 20  # A range of more cells is searched for strays if few of them are filled.
_XLSX_CELL = re.compile(rb'<c (?=[^>]*?\br="([A-Z]+)(\d+)")[^>]*(?<!/)>.*?</c>', re.DOTALL)
_ODS_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(\s[^>]*?)?(/?)>")
_ODS_REPEATS, _ODS_NAME = re.compile(rb'-repeated="(\d+)"'), re.compile(rb'table:name="([^"]*)"')
# The types of an .xls file's records. A formula's text result is a record of its own.
_XLS_CELLS, _XLS_SHEET, _XLS_START, _XLS_RESULT = (0x06, 0xBD, 0xFD, 0x203, 0x204, 0x205, 0x27E), 0x85, 0x809, 0x207


def _beyond_gap(places: Rows, gap: int) -> NDArray[np.bool_]:
    """Mark the cells past the first wide gap that has only a few cells beyond it. The farther they reach, the more."""
    used = np.flatnonzero(counts := np.bincount(places))
    before = counts[used].cumsum()[:-1]
    sparse = np.where(before > _FEW_CELLS, (used[-1] - used[:-1]) / gap, 0)  # A table may start far below its title.
    allowed = np.maximum(sparse, max(_FEW_CELLS, _FEW_SHARE * len(places)))
    is_edge = (np.diff(used) > gap) & (len(places) - before <= allowed)
    return places > used[is_edge.argmax()] if is_edge.any() else np.zeros(len(places), bool)


def stray_cells(rows: Rows, columns: Rows) -> list[Cell]:
    """Return the strays among a sheet's filled cells. A row that is mostly filled is data, wherever it stands."""
    if not len(rows):
        return []
    is_stray = _beyond_gap(columns, _COLUMN_GAP)
    is_far_down = _beyond_gap(np.append(0, rows), _ROW_GAP)[1:]  # A stray can be a sheet's only cell.
    is_table = ~is_far_down | is_far_down.all()
    widths = np.bincount(rows, weights=np.isin(columns, columns[is_table]))[rows]  # Within the table's columns.
    usual = np.median(widths[is_table])
    is_stray |= is_far_down & (widths <= max(1, usual / 2))
    return sorted(zip(rows[is_stray].tolist(), columns[is_stray].tolist(), strict=True))


def _far_strays(cells: dict[Cell, Span]) -> list[Cell]:
    rows, columns = np.array(list(cells), np.int64).reshape(-1, 2).T
    is_sparse = (rows.max(initial=0) + 1) * (columns.max(initial=0) + 1) > max(_SMALL_AREA, _SPARSE * len(cells))
    return stray_cells(rows, columns) if is_sparse else []


def _replaced(xml: bytes, spans: list[Span], by: bytes = b"") -> bytes:
    edges = [0, *(edge for span in sorted(spans) for edge in span), len(xml)]
    return by.join(xml[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def _in_ods(book: Xlsx) -> tuple[bytes, Strays]:
    xml = book.part("content.xml")
    sheets: dict[str | int, dict[Cell, Span]] = defaultdict(dict)
    name, row, next_row, column = "", 0, 0, 0
    for tag in _ODS_TAG.finditer(xml) if re.search(rb'-repeated="\d{3}', xml) else []:
        count = int(repeats[1]) if (repeats := _ODS_REPEATS.search(tag[0])) else 1
        if tag[1] == b"table":
            name, next_row = unescape(named[1].decode()) if (named := _ODS_NAME.search(tag[0])) else "", 0
        elif tag[1] == b"table-row":
            row, next_row, column = next_row, next_row + count, 0
        else:
            if b"value-type" in tag[0]:
                end = tag.end() if tag[3] else xml.find(b"table-cell>", tag.end()) + len(b"table-cell>")
                sheets[name][row, column] = tag.start(), end
            column += count
    found = {name: _far_strays(cells) for name, cells in sheets.items()}
    if not (spans := [sheets[name][cell] for name, strays in found.items() for cell in strays]):
        return book.content, {}
    return book.with_part("content.xml", _replaced(xml, spans, b"<table:table-cell/>")).content, found


def _in_xls(content: bytes) -> tuple[bytes, Strays]:
    """Give the stray cells' records a type that no reader knows, which moves no other record."""
    import olefile

    with olefile.OleFileIO(file := io.BytesIO(content), write_mode=True) as container:
        stream, at, place = bytearray(container.openstream("Workbook").read()), 0, -1
        starts: list[int] = []
        sheets: dict[str | int, dict[Cell, Span]] = defaultdict(dict)
        while at + 8 <= len(stream):
            kind, length, row, column = struct.unpack_from("<4H", stream, at)
            if kind in _XLS_CELLS:
                sheets[place][last := (row, column)] = at, at
            elif kind == _XLS_RESULT and sheets[place]:
                sheets[place][last] = sheets[place][last][0], at
            elif kind == _XLS_SHEET:
                starts += struct.unpack_from("<I", stream, at + 4)
            elif kind == _XLS_START and at in starts:
                place = starts.index(at)
            at += 4 + length
        found = {place: _far_strays(cells) for place, cells in sheets.items()}
        for at in (at for place, strays in found.items() for cell in strays for at in sheets[place][cell]):
            stream[at : at + 2] = b"\xff\xff"
        container.write_stream("Workbook", bytes(stream))
        return file.getvalue(), found


def without_far_strays(content: bytes) -> tuple[bytes, Strays]:
    """Return an .xls or .ods workbook without the strays of its sparse sheets, and those cells.

    Calamine loads all the sheets of these formats as it opens them.
    """
    with suppress(ImportError, *_DAMAGE):  # An older bundle's requirements.txt lacks olefile.
        if content.startswith(b"\xd0\xcf\x11\xe0"):
            return _in_xls(content)
        return _in_ods(Xlsx(content))
    return content, {}


def without_sheet_strays(book: Xlsx, sheet: str, xml: bytes) -> tuple[Xlsx, list[Cell]] | None:
    """Return an .xlsx workbook without the strays in one sheet's `xml`, and those cells, if a sparse sheet has any."""
    with suppress(*_DAMAGE):
        last_row = re.match(rb'[^>]*?\br="(\d+)"', xml[xml.rfind(b"<row ") :][:1000])
        width = max(map(column_number, set(re.findall(rb' r="([A-Z]{2,3})\d', xml))), default=25) + 1
        if last_row and int(last_row[1]) * width > max(_SMALL_AREA, _SPARSE * xml.count(b"</c>")):
            cells = {(int(one[2]) - 1, column_number(one[1])): one.span() for one in _XLSX_CELL.finditer(xml)}
            if strays := _far_strays(cells):
                return book.with_part(book.sheet_parts[sheet], _replaced(xml, [cells[cell] for cell in strays])), strays
    return None

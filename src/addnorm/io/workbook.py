"""Read Excel and OpenDocument workbooks, choosing the sheet that holds the data."""

import io
import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import numpy as np

from addnorm.config import Settings
from addnorm.errors import DataError, listing, suggestion
from addnorm.io.compression import read_bytes
from addnorm.io.grid import HEAD_RECORDS, tabulate
from addnorm.io.header import names_found
from addnorm.io.sheet import Sheet
from addnorm.io.table import Table, match_name
from addnorm.messages import message
from addnorm.notices import notify

SUFFIXES = (".xlsx", ".xls", ".xlsm", ".xlsb", ".ods")
_FORMULA = re.compile(rb"<f(?: [^>]*)?(?:/>|>[^<]*</f>)\s*(?:<v[^>/]*>([^<]*)</v>)?")
_FEWEST_ZEROS = 3


def _load(sheet: Any, rows: int | None = None) -> Sheet:
    left = sheet.start[1] if sheet.start else 0
    cells = np.array(sheet.to_python(skip_empty_area=False, nrows=rows), dtype=object, ndmin=2)[:, left:]
    ranges = [] if rows else sheet.merged_cell_ranges or []
    return Sheet(cells, [(column - left, top + 1, low + 1) for (top, column), (low, _) in ranges if column >= left])


def _sheet_score(sheet: Any, expect: Sequence[str]) -> tuple[int, int]:
    found = (names_found(cells, expect) for _, cells in _load(sheet, HEAD_RECORDS).records())
    return max(found, default=0), sheet.end[0] + 1 if sheet.end else 0


def _sheet_xml(content: bytes, name: str) -> bytes:
    """Return the XML of an .xlsx file's sheet. A workbook of another format gives nothing."""
    with suppress(KeyError, StopIteration, zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
        book, links = (
            ElementTree.XML(archive.read(f"xl/{part}")) for part in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        sheet = next(one for one in book.iterfind(".//{*}sheet") if one.get("name") == name)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        target = next(one.attrib["Target"] for one in links if one.get("Id") == link)
        return archive.read(str(PurePosixPath("/xl", target))[1:])
    return b""


def _note_uncalculated(xml: bytes, source: str) -> None:
    """Report formulas that were saved without their results. Some programs save 0 for every result."""
    formulas = [(match.start(), match[1]) for match in _FORMULA.finditer(xml)]
    are_zeros = len(formulas) >= _FEWEST_ZEROS and all(result == b"0" for _, result in formulas)
    tags = [xml[xml.rfind(b"<c", 0, start) : start] for start, result in formulas if are_zeros or not result]
    if tags := [tag for tag in tags if b'"str"' not in tag]:  # A text result may really be empty.
        cell = match[1].decode() if (match := re.search(rb' r="(\w+)"', tags[0])) else "?"
        notify(message("formulas-zero" if are_zeros else "formulas-empty", source=source, count=len(tags), cell=cell))


def _sheet_names(book: Any, wanted: str | None, path: Path) -> list[str]:
    """Return the name of the sheet that the user asked for, or else the names of the visible worksheets."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    names = book.sheet_names
    if wanted is None:
        usable = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        return [one.name for one in book.sheets_metadata if (one.typ, one.visible) == usable] or names
    name = match_name(wanted, names)
    if name is None and wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        name = names[int(wanted) - 1]
    if name is None:
        raise DataError(f"{path} has no sheet {wanted!r}. {suggestion(wanted, names)}")
    return [name]


def read_workbook(path: Path, settings: Settings, expect: Sequence[str]) -> Table:
    """Read `settings.sheet`, or else the longest visible sheet among those that best match the expected columns."""
    from python_calamine import CalamineError, CalamineWorkbook  # An older bundle's requirements.txt lacks it.

    content = read_bytes(path)
    if content.removeprefix(b"\xef\xbb\xbf").lstrip()[:1] == b"<":
        raise DataError(f"{path} is a web page or XML under a workbook's name. Open it in Excel and save it as .xlsx.")
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [book.get_sheet_by_name(name) for name in _sheet_names(book, settings.sheet, path)]
    except CalamineError as error:
        raise DataError(
            f"{path} does not open as an Excel workbook ({str(error).splitlines()[0]}). "
            "Remove any password and save it again as .xlsx; if it is really a CSV file, name it .csv."
        ) from None
    chosen = max(sheets, key=lambda sheet: _sheet_score(sheet, expect))
    if others := [sheet.name for sheet in sheets if sheet is not chosen and sheet.end]:
        notify(message("sheet-chosen", path=path, sheet=chosen.name, others=listing(others)))
    source, sheet = message("source-sheet", path=path, sheet=chosen.name), _load(chosen)
    _note_uncalculated(_sheet_xml(content, chosen.name), source)
    return tabulate(
        sheet.records(dated_times=not settings.detect_layout),
        source=source,
        word="row",
        settings=settings,
        expect=expect,
        read_as={"sheet": chosen.name},
        sheet=sheet,
    )

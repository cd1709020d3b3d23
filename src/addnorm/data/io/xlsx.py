"""Read what calamine does not report from an .xlsx file's XML: error cells, number formats and unsaved formulas."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from pathlib import PurePosixPath
from typing import Self
from xml.etree import ElementTree

from addnorm.data.io.compression import UNPACKING_ERRORS

Cell = tuple[int, int]  # A row and a column, both from 0.

_STYLED_CELL = re.compile(rb'<c (?=[^>]*?\br="([A-Z]+)(\d+)")[^>]*?\bs="(\d+)"')
_ERROR = re.compile(rb' t="e"[^>]*(?<!/)>(?:(?!</c>).)*?<v>([^<]+)</v>', re.DOTALL)
_FORMULA = re.compile(rb"<f(?: [^>]*)?(?:/>|>([^<]*)</f>)\s*(?:<v[^>/]*>([^<]*)</v>)?")
_RANGE = re.compile(rb"\b([A-Z]+)\$?\d+:\$?\1\$?\d")  # Within one column.
_PLAIN_FORMATS = {1: "0", 2: "0.00"}  # Among the built-in formats.
_GENERAL, _TEXT = 0, 49
_FEWEST_ZEROS = 3


@cache
def column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("@"), letters, 0) - 1


def _cell_at(xml: bytes, offset: int) -> tuple[Cell, bytes] | None:
    """Return the cell that contains this offset, and its XML up to there."""
    tag = xml[xml.rfind(b"<c ", 0, offset) : xml.find(b">", offset)]
    match = re.search(rb'\br="([A-Z]+)(\d+)"', tag)
    return ((int(match[2]) - 1, column_number(match[1])), tag) if match else None


@dataclass(frozen=True)
class Xlsx:
    """A workbook's bytes. If they are of another format, nothing is found in them."""

    content: bytes

    def part(self, name: str) -> bytes:
        with suppress(KeyError, RuntimeError, *UNPACKING_ERRORS), zipfile.ZipFile(io.BytesIO(self.content)) as archive:
            return archive.read(name)
        return b""

    @cached_property
    def sheet_parts(self) -> dict[str, str]:
        with suppress(KeyError, StopIteration, ElementTree.ParseError):
            book, links = (ElementTree.XML(self.part(f"xl/{x}")) for x in ("workbook.xml", "_rels/workbook.xml.rels"))
            targets = {one.attrib["Id"]: str(PurePosixPath("/xl", one.attrib["Target"]))[1:] for one in links}
            return {
                sheet.attrib["name"]: targets[next(value for key, value in sheet.items() if key.endswith("}id"))]
                for sheet in book.iterfind(".//{*}sheet")
            }
        return {}

    def xml(self, sheet: str) -> bytes:
        """Return a sheet's XML, without the prefix that some programs put on its tags."""
        xml = self.part(self.sheet_parts.get(sheet, ""))
        if match := re.search(rb"<(\w+):worksheet\b", xml[:1000]):
            xml = re.sub(rb"(</?)%b:" % match[1], rb"\1", xml).replace(b"xmlns:%b=" % match[1], b"xmlns=", 1)
        return xml

    def with_part(self, part: str, content: bytes) -> Self:
        with zipfile.ZipFile(io.BytesIO(self.content)) as old, zipfile.ZipFile(result := io.BytesIO(), "w") as new:
            for name in old.namelist():
                new.writestr(name, content if name == part else old.read(name))
        return type(self)(result.getvalue())

    def number_formats(self, sheet: str) -> Iterator[tuple[Cell, str | int]]:
        """Yield each cell that has a number format, with the format or else the id of a built-in one."""
        with suppress(KeyError, ValueError, ElementTree.ParseError):
            styles = ElementTree.XML(self.part("xl/styles.xml"))
            own = {int(one.attrib["numFmtId"]): one.attrib["formatCode"] for one in styles.iterfind("{*}numFmts/*")}
            ids = [int(one.get("numFmtId", _GENERAL)) for one in styles.iterfind("{*}cellXfs/*")]
            codes = _PLAIN_FORMATS | own
            formats = {b"%d" % at: codes.get(id, id) for at, id in enumerate(ids) if id not in (_GENERAL, _TEXT)}
            for letters, row, style in map(re.Match.groups, _STYLED_CELL.finditer(self.xml(sheet) if formats else b"")):
                if style in formats:
                    yield (int(row) - 1, column_number(letters)), formats[style]

    def unsaved_formulas(self, xml: bytes) -> list[Cell]:
        """Return the formulas that were saved without their results, apart from totals of their own column.

        Some programs save 0 for every result, and ask Excel to calculate the workbook when it is opened.
        """
        formulas = list(_FORMULA.finditer(xml))
        are_zeros = len(formulas) >= _FEWEST_ZEROS and all(match[2] == b"0" for match in formulas)
        are_zeros = are_zeros and b'fullCalcOnLoad="1"' in self.part("xl/workbook.xml")
        cells = []
        for match in (match for match in formulas if are_zeros or not match[2]):
            found, summed = _cell_at(xml, match.start()), map(column_number, _RANGE.findall(match[1] or b""))
            if found and b'"str"' not in found[1] and found[0][1] not in summed:  # A text result may really be empty.
                cells.append(found[0])
        return cells


def error_cells(xml: bytes) -> dict[Cell, str]:
    found = ((_cell_at(xml, match.start()), match[1]) for match in _ERROR.finditer(xml))
    return {cell[0]: text.decode() for cell, text in found if cell}

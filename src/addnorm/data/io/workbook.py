"""Read Excel and OpenDocument workbooks: the sheet that holds the data, and the others that continue it."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from xlsxwriter.utility import xl_rowcol_to_cell

from addnorm.core.config import InferenceSettings, Settings
from addnorm.core.errors import DataError, listing, suggestion
from addnorm.core.messages import Message, message
from addnorm.core.notices import collect, notify
from addnorm.data.io.compression import read_bytes
from addnorm.data.io.grid import tabulate
from addnorm.data.io.header import names_found
from addnorm.data.io.joining import join_tables
from addnorm.data.io.limits import HEAD_RECORDS
from addnorm.data.io.sheet import Sheet
from addnorm.data.io.strays import stray_cells, without_far_strays, without_sheet_strays
from addnorm.data.io.table import Table, match_name, name_number, plain_name
from addnorm.data.io.xlsx import Cell, Xlsx, error_cells

_SPLIT_ENDING = r"[_-]?(set|data|集|数据)?\d*"
_TRAINING = re.compile(rf"(train(ing)?|训练|訓練){_SPLIT_ENDING}")
_HELD_OUT = re.compile(rf"(test(ing)?|val(id(ation)?)?|dev|eval|holdout|测试|測試|验证|驗證){_SPLIT_ENDING}")
_MOSTLY, _SHARED_COLUMNS = 0.9, 0.75


def _load(sheet: Any, path: Path, book: Xlsx, xml: bytes, strays: list[Cell], find_strays: bool) -> Sheet:
    """Load a sheet of calamine's, with what its `xml` adds. `strays` were already removed from the workbook."""
    left = sheet.start[1] if sheet.start else 0
    rows = {at: row for at, row in enumerate(sheet.iter_rows() if sheet.end else []) if row.count("") < len(row)}
    used, numbers = np.array(list(rows.values()), dtype=object, ndmin=2), np.array(list(rows), np.int64)
    at, columns = np.nonzero(is_filled := used != "")
    for row, column in stray_cells(numbers[at], columns) if find_strays else []:
        used[place := (np.searchsorted(numbers, row), column)] = ""
        is_filled[place], strays = False, [*strays, (row, left + column)]
    at, columns = np.nonzero(is_filled)
    height, width = (at[-1] + 1, columns.max() + 1) if len(at) else (0, 0)
    cells = np.full((numbers[height - 1] + 1 if height else 0, max(width, 0 if strays else used.shape[1])), "", object)
    cells[numbers[:height]] = used[:height, : cells.shape[1]]
    ranges = sheet.merged_cell_ranges or []
    merged = [(column - left, top + 1, low + 1) for (top, column), (low, _) in ranges if column >= left]
    source = message("source-sheet", path=path, sheet=sheet.name)
    return Sheet(sheet.name, source, cells, left, merged, strays, error_cells(xml), book.unsaved_formulas(xml), book)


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
        raise DataError(message("workbook-no-sheet", path=path, sheet=wanted, advice=suggestion(wanted, names)))
    return [name]


def _open_sheets(path: Path, settings: Settings) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook  # An older bundle's requirements.txt lacks it.

    content = read_bytes(path)
    if content.removeprefix(b"\xef\xbb\xbf").lstrip()[:1] == b"<":
        raise DataError(message("workbook-is-markup", path=path))
    content, far = without_far_strays(content) if settings.check_cells else (content, {})
    try:
        book, xlsx, sheets = CalamineWorkbook.from_filelike(io.BytesIO(content)), Xlsx(content), []
        for name in _sheet_names(book, settings.sheet, path):
            xml = xlsx.xml(name)
            if settings.check_cells and (cleaned := without_sheet_strays(xlsx, name, xml)):
                xlsx, far[name] = cleaned
                book, xml = CalamineWorkbook.from_filelike(io.BytesIO(xlsx.content)), xlsx.xml(name)
            strays = far.get(name) or far.get(book.sheet_names.index(name), [])
            sheets.append(_load(book.get_sheet_by_name(name), path, xlsx, xml, strays, settings.check_cells))
    except CalamineError as error:
        if "limit exceeded" in str(error):
            raise DataError(message("workbook-too-sparse", path=path)) from None
        raise DataError(message("workbook-broken", path=path, reason=str(error).splitlines()[0])) from None
    return sheets


def _head(sheet: Sheet, rows: int) -> Sheet:
    return replace(sheet, cells=sheet.cells[:rows], merged=[], errors={})


def _score(sheet: Sheet, expect: Sequence[str]) -> tuple[int, int]:
    found = (names_found(cells, expect) for _, cells in _head(sheet, HEAD_RECORDS).records())
    return max(found, default=0), len(sheet.cells)


def _table(sheet: Sheet, settings: Settings, expect: Sequence[str]) -> Table:
    return tabulate(sheet.records(dated_times=not settings.detect_layout), sheet.source, settings, expect, sheet)


def _header(sheet: Sheet, settings: Settings, expect: Sequence[str]) -> set[str]:
    """Return a sheet's column names, or nothing if it has no rows of data. Nameless columns count only if all are."""
    with collect(muted=True), suppress(DataError):
        table = _table(_head(sheet, (settings.header_row or 0) + 2 * HEAD_RECORDS), settings, expect)
        names = [name for name in table.columns if not name_number(name)] or table.columns
        return set(map(plain_name, names)) if len(table) else set()
    return set()


def _continues(header: set[str], other: set[str], expect: Sequence[str]) -> bool:
    """Return whether two sheets have the same header, but for a few columns, such as remarks, that one has added."""
    shared = header & other
    is_same = shared in (header, other) and len(shared) >= _SHARED_COLUMNS * len(header | other)
    return is_same and header.intersection(map(plain_name, expect)) <= other


def _holds_totals(frame: pl.DataFrame, others: pl.DataFrame) -> bool:
    """Return whether a sheet's numbers are sums of the other sheets' rows, as in a pivot table."""
    ours, theirs = (one.cast(pl.Float64, strict=False).to_numpy() for one in (frame, others))
    is_number = np.isfinite(ours).all(axis=0) & np.isfinite(theirs).any(axis=0)
    ours, theirs = ours[:, is_number], np.nan_to_num(theirs[:, is_number])
    is_summed = np.isclose(ours.sum(axis=0), theirs.sum(axis=0)) & (ours.max(axis=0) > theirs.max(axis=0))
    return bool(2 * len(ours) <= len(theirs) and 2 * is_summed.sum() > len(is_summed))


def _without_repeats(tables: list[Table]) -> list[Table]:
    """Drop each sheet that only repeats the rows of longer ones, or adds them up."""
    names = [name for name in tables[0].columns if all(match_name(name, one.columns) for one in tables)]
    frames = [table.only(names).frame for table in tables]
    rows = [Counter(frame.hash_rows()) for frame in frames]
    longest, *shorter = sorted(range(len(tables)), key=lambda at: -len(tables[at]))
    if shorter[1:] and rows[longest] == sum((rows[at] for at in shorter), Counter()):
        return [tables[longest]]
    kept, seen = [longest], rows[longest].copy()
    for at in shorter:
        are_distinct = len(seen) >= _MOSTLY * seen.total()  # Otherwise, the same rows would come up by chance.
        if not (are_distinct and (rows[at] & seen).total() >= _MOSTLY * len(tables[at])):
            kept.append(at)
            seen += rows[at]
    if kept[1:] and _holds_totals(frames[kept[-1]], pl.concat(frames[at] for at in kept[:-1])):
        kept.pop()
    return [tables[at] for at in sorted(kept)]


def _unread_columns(table: Table, settings: Settings, expect: Sequence[str]) -> set[str]:
    """Return the columns that the user ignores, or that a trained model does not read."""
    if isinstance(settings, InferenceSettings) and any(match_name(name, table.columns) for name in expect):
        return set(table.unsaved_formulas.values()) - {match_name(name, table.columns) for name in expect}
    return set(filter(None, (match_name(name, table.columns) for name in settings.ignored_names)))


def _check_cells(sheet: Sheet, table: Table, settings: Settings, expect: Sequence[str]) -> None:
    if sheet.strays:
        first = xl_rowcol_to_cell(*min(sheet.strays))
        notify(message("strays-skipped", source=table.source, count=len(sheet.strays), cell=first))
    unread, top = _unread_columns(table, settings, expect), table.places[0] - 1
    if cells := [cell for cell, name in table.unsaved_formulas.items() if cell[0] >= top and name not in unread]:
        raise DataError(
            message(
                "workbook-unsaved-formulas", source=table.source, count=len(cells), cell=xl_rowcol_to_cell(*cells[0])
            )
        )


def read_workbook(path: Path, settings: Settings, expect: Sequence[str]) -> list[Table]:
    """Read `settings.sheet`, or else the longest visible sheet among those that best match the expected columns.

    The other sheets that have the same header are read too.
    """
    sheets = _open_sheets(path, settings)
    chosen = max(sheets, key=lambda sheet: _score(sheet, expect))
    header_of = partial(_header, settings=settings, expect=expect)
    header = header_of(chosen) if settings.join_sheets and sheets[1:] else None
    alike = [one for one in sheets if one is chosen or (header and _continues(header, header_of(one), expect))]
    tables = [_table(sheet, settings, expect) for sheet in alike]
    read = {str(table.read_as["sheet"]): table for table in (_without_repeats(tables) if tables[1:] else tables)}
    if others := [sheet.name for sheet in sheets if sheet.name not in read and len(sheet.cells)]:
        notify(message("sheets-skipped", path=path, count=len(read), sheets=listing(read), others=listing(others)))
    for sheet in sheets if settings.check_cells else []:
        if len(read.get(sheet.name, ())):
            _check_cells(sheet, read[sheet.name], settings, expect)
    return list(read.values())


def join_sheets(tables: Sequence[Table], path: Path) -> Table:
    if len(tables) == 1:
        return tables[0]
    names = [str(table.read_as["sheet"]) for table in tables]
    notify(message("sheets-joined", path=path, sheets=listing(names)))
    return replace(join_tables(tables), source=str(path), read_as={**tables[0].read_as, "sheet": " + ".join(names)})


def sheets_for(table: Table, *, scoring: bool) -> Table:
    """Keep the split of a workbook with a sheet like `train`: train without those like `test`, and score only them."""
    sheets = {
        source: source.arguments
        for source in table.parts
        if isinstance(source, Message) and "sheet" in source.arguments
    }
    split = {one["path"] for one in sheets.values() if _TRAINING.fullmatch(plain_name(one["sheet"]))}
    sheets = {source: one for source, one in sheets.items() if one["path"] in split}
    held_out = {source for source, one in sheets.items() if _HELD_OUT.fullmatch(plain_name(one["sheet"]))}
    kinds = {(one["path"], source in held_out) for source, one in sheets.items()}
    others = [
        source for source, one in sheets.items() if (source in held_out) != scoring and (one["path"], scoring) in kinds
    ]
    if table.files is None or not others:
        return table
    id = "sheets-not-scored" if scoring else "sheets-not-trained-on"
    notify(message(id, source=table.source, sheets=listing(sheets[source]["sheet"] for source in others)))
    return table.take(np.flatnonzero(~np.isin(table.files, others)))

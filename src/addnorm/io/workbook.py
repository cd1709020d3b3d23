"""Read Excel workbooks, choosing the sheet that holds the data."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import fastexcel
import polars as pl

from addnorm.config import Settings
from addnorm.errors import DataError, listing, suggestion
from addnorm.io.grid import HEAD_RECORDS, Record, names_found, tabulate
from addnorm.io.table import Table, match_name
from addnorm.messages import message
from addnorm.notices import notify


def _records(sheet: pl.DataFrame) -> Iterator[Record]:
    """Return a sheet's numbered rows, without the 00:00:00 that fastexcel appends to dates."""
    cells = sheet.select(pl.all().cast(pl.String).str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1").fill_null(""))
    return ((number, list(row)) for number, row in enumerate(cells.iter_rows(), 1))


def _sheet_score(sheet: pl.DataFrame, expect: Sequence[str]) -> tuple[int, int]:
    return max((names_found(cells, expect) for _, cells in _records(sheet.head(HEAD_RECORDS))), default=0), sheet.height


def _with_all_digits(texts: pl.DataFrame, numbers: pl.DataFrame) -> pl.DataFrame:
    """Restore the digits that fastexcel's strings lose: they stop at nine decimals, which turns 2.5e-10 into 0."""

    def restored(text: pl.Series, number: pl.Series) -> pl.Series:
        rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        return number.cast(pl.String).zip_with(rounded, text)

    return pl.DataFrame([restored(text, number) for text, number in zip(texts, numbers, strict=True)])


def read_workbook(path: Path, settings: Settings, expect: Sequence[str]) -> Table:
    """Read `settings.sheet`, or else the longest visible sheet among those that best match the expected columns."""
    try:
        book = fastexcel.read_excel(path)
        names = book.sheet_names
        if settings.sheet is not None:
            name = match_name(settings.sheet, names)
            if name is None and settings.sheet.isdecimal() and 1 <= int(settings.sheet) <= len(names):
                name = names[int(settings.sheet) - 1]
            if name is None:
                raise DataError(f"{path} has no sheet {settings.sheet!r}. {suggestion(settings.sheet, names)}")
            names = [name]
        sheets = [book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string") for name in names]
        frames = {sheet.name: sheet.to_polars() for sheet in sheets if sheet.visible == "visible" or len(names) == 1}
        chosen = max(frames, key=lambda name: _sheet_score(frames[name], expect))
        numbers = book.load_sheet(chosen, header_row=None, skip_rows=0, dtypes="float").to_polars()
    except fastexcel.FastExcelError as error:
        raise DataError(
            f"{path} does not open as an Excel workbook ({str(error).splitlines()[0]}). "
            "Remove any password and save it again as .xlsx; if it is really a CSV file, name it .csv."
        ) from None

    if others := [name for name, frame in frames.items() if name != chosen and frame.height]:
        notify(message("sheet-chosen", path=path, sheet=chosen, others=listing(others)))
    return tabulate(
        _records(_with_all_digits(frames[chosen], numbers)),
        source=message("source-sheet", path=path, sheet=chosen),
        word="row",
        header_row=settings.header_row,
        expect=expect,
        read_as={"sheet": chosen},
    )

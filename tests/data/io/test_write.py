import csv
import datetime
import json
from decimal import Decimal

import openpyxl
import polars as pl
import pytest
from conftest import as_results, said

from addnorm import AddnormError
from addnorm.core.config import Settings
from addnorm.data.io.read import read_table
from addnorm.data.io.results import Results
from addnorm.data.io.write import write_table

TEXTS = ["=1+1", "+cmd|x", "@SUM(A1)", "-2+3", "{=A1}", "https://example.org", "-3.5", '好，"吃",\n吗', "007"]


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.tsv", "\t")])
def test_text_files_open_in_excel_and_run_nothing(tmp_path, notices, name, separator):
    write_table(as_results(pl.DataFrame({"=name": TEXTS, "n": [-1.5] * 9})), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(b"\xef\xbb\xbf")
    with (tmp_path / name).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, delimiter=separator))
    assert [row[0] for row in rows] == ["'=name", *("'" + text for text in TEXTS[:4]), *TEXTS[4:]]
    assert rows[1][1] == "-1.5"
    assert said(notices, "apostrophe", "5 cells")


def test_a_workbook_holds_text_as_text_and_amounts_as_numbers(tmp_path):
    columns = {"=name": TEXTS, "amount": ["1.5"] * 9, "code": ["007"] * 9, "card": [110101199003074518] * 9}
    write_table(as_results(pl.DataFrame(columns)), tmp_path / "a.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert [(c.value, c.data_type, c.hyperlink) for c in sheet["A"]] == [(t, "s", None) for t in ["=name", *TEXTS]]
    assert [cell.value for cell in sheet[2]][1:] == [1.5, "007", "110101199003074518"]


def test_what_excel_would_cut_is_refused_and_the_old_file_kept(tmp_path):
    (tmp_path / "a.xlsx").write_text("old")
    with pytest.raises(AddnormError, match="32,767"):
        write_table(as_results(pl.DataFrame({"text": ["x" * 40_000]})), tmp_path / "a.xlsx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_more_columns_than_excel_holds_are_refused(tmp_path):
    with pytest.raises(AddnormError, match="16,384 columns"):
        write_table(as_results(pl.DataFrame({f"c{n}": [1] for n in range(16_385)})), tmp_path / "a.xlsx")


def converted(source, suffix):
    write_table(Results(read_table(source, Settings(header_row=1)), []), out := source.with_name(f"out{suffix}"))
    return out


def cells_in(path):
    """The first column, without its name."""
    match path.suffix:
        case ".xlsx":
            return [cell.value for cell in openpyxl.load_workbook(path).active["A"][1:]]
        case ".jsonl":
            return [next(iter(json.loads(line).values())) for line in path.read_text("utf-8").splitlines()]
        case ".parquet":
            return pl.read_parquet(path).to_series().to_list()
    return [row[0] for row in csv.reader(path.read_text("utf-8-sig").splitlines())][1:]


@pytest.mark.parametrize("suffix", [".xlsx", ".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize(
    "cells",
    [["250.10", "250.1"], ["1.0", "2.0"], ["1", "1.0", "1.5"], ["1e5", "2"], ["+1", "2"], ["-0", "2"], ["9" * 19, "2"]],
)
def test_a_csv_cell_comes_back_as_it_was_written(tmp_path, cells, suffix):
    (tmp_path / "a.csv").write_text("code,n\n" + "".join(f"{cell},1\n" for cell in cells))
    assert cells_in(converted(tmp_path / "a.csv", suffix)) == cells


def test_floats_as_programs_write_them_stay_numbers_and_show_the_same(tmp_path):
    (tmp_path / "a.csv").write_text("x,n\n120.0,1\n80.25,1\n0.00001,1\n")
    out = converted(tmp_path / "a.csv", ".xlsx")
    assert cells_in(out) == [120, 80.25, 0.00001]
    assert cells_in(converted(out.rename(tmp_path / "b.xlsx"), ".csv")) == ["120.0", "80.25", "0.00001"]


def test_a_sheets_cell_comes_back_as_the_sheet_shows_it(tmp_path):
    cells = [
        (250.1, "0.00", "250.10"),
        (7, "000000", "000007"),
        (0.125, "0.0%", "0.125"),
        (0.1234, "0.0%", "0.1234"),
        (0.5, "0%", "0.5"),
        (1.2345, "0.00", "1.2345"),  # Rounding would lose digits.
        (1234.5, "#,##0.00", "1234.5"),
        (1.10101199003074e17, "General", "110101199003074000"),
        ("#N/A", "General", "#N/A"),
        ("250.10", "General", "250.10"),
    ]
    sheet = openpyxl.Workbook().active
    for row, (value, shown, _) in enumerate([("code", "General", ""), *cells], 1):
        sheet.cell(row, 2, value).number_format = shown
        sheet.cell(row, 3, "x")
    sheet.parent.save(tmp_path / "a.xlsx")
    for suffix in (".csv", ".jsonl", ".parquet"):
        assert cells_in(converted(tmp_path / "a.xlsx", suffix)) == [text for *_, text in cells]
    frame = Results(read_table(tmp_path / "a.xlsx", Settings(header_row=1)), []).frame
    assert frame["code"][:7].cast(float).to_list() == [value for value, *_ in cells[:7]]
    written = openpyxl.load_workbook(converted(tmp_path / "a.xlsx", ".xlsx")).active["A"][1:]
    assert [(cell.value, cell.number_format) for cell in written] == [cell[:2] for cell in cells]


def test_json_keeps_its_types_its_nesting_and_its_digits(tmp_path):
    cells = ["250.10", "3", "12345678901234567890123", '"007"', "true", '{"a": [1.50, null]}', '"=1+1"']
    lines = "".join(f'{{"code": {cell}, "n": {n if n else 0.5}}}\n' for n, cell in enumerate(cells))
    (path := tmp_path / "a.jsonl").write_text(lines)
    assert converted(path, ".jsonl").read_text() == lines
    assert cells_in(converted(path, ".csv")) == [*cells[:3], "007", *cells[4:6], "'=1+1"]
    assert cells_in(out := converted(path, ".xlsx")) == [250.1, 3, cells[2], "007", True, cells[5], "=1+1"]
    assert openpyxl.load_workbook(out).active["A2"].number_format == "0.00"


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pl.Series([0.1], dtype=pl.Float32), 0.1),
        (pl.Series([Decimal("12345678901234567.80")]), "12345678901234567.80"),
        (pl.Series([datetime.date(1850, 3, 5)]), "1850-03-05"),
        (pl.Series([datetime.datetime(2024, 3, 5, 8, tzinfo=datetime.UTC)]), "2024-03-05 08:00:00+00:00"),
    ],
)
def test_a_typed_value_that_excel_would_change(tmp_path, column, expected):
    column.to_frame("x").write_parquet(tmp_path / "a.parquet")
    assert cells_in(converted(tmp_path / "a.parquet", ".xlsx")) == [expected]

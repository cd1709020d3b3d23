import csv

import openpyxl
import polars as pl
import pytest
from conftest import as_results, said

from addnorm import AddnormError
from addnorm.io.write import write_table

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

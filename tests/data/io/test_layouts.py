"""Spreadsheets as people lay them out: totals, merged cells, stacked or missing headers, and compressed files."""

import bz2
import datetime
import gzip
import lzma
import zipfile

import numpy as np
import openpyxl
import polars as pl
import pytest
import xlsxwriter
import xlwt
from conftest import said
from hypothesis import given, settings
from hypothesis import strategies as st

import addnorm
from addnorm import AddnormError
from addnorm.core.config import Settings
from addnorm.data.io.read import read_table
from addnorm.data.tabular.totals import without_footer
from addnorm.pipeline.source import read_training_table

HEADER = ["branch", "item", "units", "revenue"]
REVIEWS = ["配送很快，包装也完整", "等了很久，东西还少了一件", "质量不错，价格也合适", "用了两天就坏了，很失望"]


def sales(count=24, seed=0, branches=("North", "South", "West")):
    rng = np.random.default_rng(seed)
    return [
        [
            branches[n * len(branches) // count],
            "abcd"[n % 4] * 2,
            int(rng.integers(5, 90)),
            int(rng.integers(500, 9000)),
        ]
        for n in range(count)
    ]


def total(rows, *labels, of=np.sum):
    return [*labels, *(round(float(of([row[n] for row in rows])), 2) for n in (2, 3))]


def write_csv(path, rows, separator=","):
    lines = (separator.join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows)
    path.write_text("".join(lines), encoding="utf-8")
    return path


def write_xlsx(path, rows, merged=()):
    sheet = openpyxl.Workbook().active
    for row in rows:
        sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    sheet.parent.save(path)
    return path


def strings(rows):
    return [tuple(map(str, row)) for row in rows]


def training_rows(path, **given):
    return without_footer(read_training_table(path, Settings.of(given)), Settings.of(given)).frame.rows()


def report(rows, label, *, above=False, groups=3):
    size, laid_out = len(rows) // groups, []
    for group in (rows[start : start + size] for start in range(0, len(rows), size)):
        subtotal = total(group, *label(group[0][0]))
        laid_out += [subtotal, *group] if above else [*group, subtotal]
    return laid_out


LABELS = [
    lambda name: ("小计", ""),
    lambda name: (name, "Subtotal"),
    lambda name: (f"{name} 汇总", ""),
    lambda name: (f"{name} Total", ""),
    lambda name: (name, ""),
    lambda name: ("Tussentotaal", name),
]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.sampled_from(LABELS), st.booleans(), st.sampled_from([24, 60]))
def test_subtotals_and_a_grand_total_are_left_out_wherever_they_stand(tmp_path_factory, seed, label, above, count):
    rows = sales(count, seed)
    grand, laid_out = total(rows, "总 计", ""), report(rows, label, above=above)
    laid_out = [grand, *laid_out] if above else [*laid_out, grand]
    assert training_rows(write_csv(tmp_path_factory.mktemp("a") / "a.csv", [HEADER, *laid_out])) == strings(rows)


def test_an_average_and_the_statistics_beside_it_are_left_out(tmp_path, notices):
    rows = sales()
    extra = [total(rows, "Average", "", of=np.mean), total(rows, "Max", "", of=max), total(rows, "Min", "", of=min)]
    assert training_rows(write_xlsx(tmp_path / "a.xlsx", [HEADER, *rows, *extra])) == strings(rows)
    assert said(notices, "3 rows", "'Average'", "row 26")


@pytest.mark.parametrize("name", ["Total", "Average", "合计"])
def test_a_real_category_named_like_a_total_stays_beside_a_true_total(tmp_path, name):
    rows = sales(60, branches=("Shell", name, "BP"))
    assert training_rows(write_csv(tmp_path / "a.csv", [HEADER, *rows, total(rows, "Total", "")])) == strings(rows)


def test_one_ordinary_last_row_named_total_stays_and_a_stale_total_goes(tmp_path):
    rows = [*sales(), ["Total", "aa", 40, 4000]]
    assert training_rows(write_csv(tmp_path / "a.csv", [HEADER, *rows])) == strings(rows)
    stale = ["Total", "", 9999, 999999]
    assert training_rows(write_csv(tmp_path / "a.csv", [HEADER, *rows[:-1], stale])) == strings(rows[:-1])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 999))
def test_rows_that_only_lack_a_label_stay(seed):
    rng = np.random.default_rng(seed)
    columns = {"kind": rng.choice(["a", "b", "Average", None], 80).tolist()}
    columns |= {"x": rng.integers(0, 5, 80), "y": rng.poisson(30, 80), "z": rng.normal(0, 100, 80).round(1)}
    assert len(read_training_table(columns, Settings())) == 80


def test_a_long_report_loses_its_subtotals_but_not_a_frequent_category():
    rows = sales(60_000, branches=("Average", "South"))
    frame = pl.DataFrame(report(rows, LABELS[0], groups=600), HEADER, orient="row")
    assert len(read_training_table(frame, Settings())) == len(rows)


def test_totals_are_not_scored_but_are_predicted(tmp_path):
    path = write_csv(tmp_path / "a.csv", [HEADER, *report(sales(), LABELS[0])])
    model = addnorm.fit(path, "revenue", steps=1, verbose=False)
    assert (model.evaluate(path)["rows"], len(model.predict(path))) == (24, 27)
    assert model.evaluate(path, detect_layout=False)["rows"] == 27


@pytest.mark.parametrize("suffix", [".xlsx", ".xls"])
def test_a_merged_cell_belongs_to_every_row_that_it_spans(tmp_path, notices, suffix):
    rows, path = sales(), tmp_path / f"a{suffix}"
    if suffix == ".xlsx":
        write_xlsx(path, [[], *([None, *row] for row in [HEADER, *rows])], ["B3:B10", "B11:B18", "B19:B26"])
    else:
        sheet = (book := xlwt.Workbook()).add_sheet("a")
        for n, row in enumerate([HEADER, *rows]):
            for place in range(bool(n), 4):
                sheet.write(n, place, row[place])
        for n in (1, 9, 17):
            sheet.write_merge(n, n + 7, 0, 0, rows[n][0])
        book.save(path)
    assert training_rows(path) == strings(rows)
    assert said(notices, "'branch'", "merged")


def test_merged_cells_that_were_saved_as_csv_are_filled_in_training_and_in_later_files(tmp_path, notices):
    rows = [[None if n % 8 else row[0], *row[1:]] for n, row in enumerate(sales())]
    path = write_csv(tmp_path / "a.csv", [HEADER, *rows])
    assert training_rows(path) == strings(sales()) and said(notices, "'branch'", "merged cells")
    assert training_rows(path, fill_down="")[1][0] == ""
    model = addnorm.fit(path, "revenue", steps=5, verbose=False)
    short = model.predict(write_csv(tmp_path / "b.csv", [HEADER, *rows[:2]]))
    whole = model.predict(write_csv(tmp_path / "c.csv", [HEADER, *sales()[:2]]))
    assert short["prediction"].equals(whole["prediction"]) and short["branch"].to_list() == ["North", ""]
    assert model.evaluate(path)["metrics"] == model.evaluate(write_csv(path, [HEADER, *sales()]))["metrics"]


def test_a_target_is_never_filled_down(tmp_path):
    rows = [[None if n % 8 else row[0], *row[1:]] for n, row in enumerate(sales())]
    assert training_rows(write_csv(tmp_path / "a.csv", [HEADER, *rows]), target="branch")[1][0] == ""


def test_subtotals_that_no_longer_add_up_are_left_out(tmp_path):
    laid_out = report(sales(), LABELS[0])
    for row in laid_out[8::9]:
        row[2:] = [row[2] + 37, row[3] + 1234]
    path = write_csv(tmp_path / "a.csv", [HEADER, *laid_out])
    assert training_rows(path) == strings(sales())
    assert len(training_rows(path, check_cells=False)) == 27


@pytest.mark.parametrize("write", [write_csv, write_xlsx])
@pytest.mark.parametrize("title", [[], [["Sales by quarter"]]])
@pytest.mark.parametrize(
    ("header", "expect", "names"),
    [
        (
            [["shop", "Q1", None, "Q2", None], [None, "in", "out", "in", "out"]],
            [],
            ["shop", "Q1 in", "Q1 out", "Q2 in", "Q2 out"],
        ),
        (
            [["shop", "Q1", None, "result", None], [None, "in", "out", "cost", "gain"]],
            ["gain"],
            ["shop", "Q1 in", "Q1 out", "result cost", "gain"],
        ),
        (
            [["shop", "in", None, "out", None], [None, 2023, 2024, 2023, 2024]],
            ["shop"],
            ["shop", "in 2023", "in 2024", "out 2023", "out 2024"],
        ),
        (
            [["shop", "A", None, None, None], [None, "Q1", None, "Q2", None], [None, "in", "out", "in", "out"]],
            [],
            ["shop", "A Q1 in", "A Q1 out", "A Q2 in", "A Q2 out"],
        ),
        (
            [["shop", "Q1", None, "Q2", None], [None, "in", "out", "in", "out"], [None, "kg", "kg", "kg", "kg"]],
            [],
            ["shop", "Q1 in", "Q1 out", "Q2 in", "Q2 out"],
        ),
        ([["shop", "a", "b", "c", "d"], ["-", "(kg)", "m2", "%", "万元"]], ["d"], ["shop", "a", "b", "c", "d"]),
        ([["who", "Q1", None, "Q2", None], ["shop", "a", "b", "c", "d"]], [], ["shop", "a", "b", "c", "d"]),
    ],
)
def test_a_header_of_several_rows_names_each_column_once(tmp_path, write, title, header, expect, names):
    rows = [[row[0], row[2], row[2] + 1, row[2] + 2, row[2] + 3] for row in sales()]
    path = write(tmp_path / f"a.{write.__name__[6:]}", [*title, *header, *rows])
    table = read_table(path, Settings(), expect)
    assert (table.columns, table.frame.rows()) == (names, strings(rows))


def test_a_model_that_learnt_one_row_of_a_header_still_finds_its_columns(tmp_path):
    rows = [["shop", "Q1", None], [None, "in", "out"], *(row[1:] for row in sales())]
    assert read_table(write_csv(tmp_path / "a.csv", rows), Settings(), ["Q1", "column_3"]).columns[1:] == [
        "Q1",
        "column_3",
    ]


def test_a_first_row_with_a_word_for_its_price_is_data(tmp_path):
    rows = [["lamp", "ask us"], *([f"item {n}", 10 + n] for n in range(9))]
    assert read_table(write_csv(tmp_path / "a.csv", [["name", "price"], *rows]), Settings()).frame.rows() == strings(
        rows
    )


HEADERLESS = [
    [[REVIEWS[n % 4] if n else "好吃", n % 2] for n in range(12)],
    sales(),
    [[1.5 + n, "?" if n == 0 else n * n, n % 2] for n in range(12)],
    [[n % 2, REVIEWS[n % 4] + "啊" * n] for n in range(12)],
    [[REVIEWS[n % 4] + "啊" * n] for n in range(12)],
    [[f"2024-03-{n + 1:02}", 30 - n] for n in range(12)],
]


@pytest.mark.parametrize("rows", HEADERLESS)
@pytest.mark.parametrize("write", [write_csv, write_xlsx])
def test_a_first_row_that_is_like_the_others_is_data(tmp_path, notices, rows, write):
    table = read_table(write(tmp_path / f"a.{write.__name__[6:]}", rows), Settings())
    assert (table.columns, table.frame.rows()) == ([f"column_{n + 1}" for n in range(len(rows[0]))], strings(rows))
    assert said(notices, "has no header", "--header-row 1")


@pytest.mark.parametrize("header", [["city", 2021, 2022, 2023], [0, 1, 2, 3], ["", "2024-01", "2024-02", "2024-03"]])
def test_years_months_and_positions_are_column_names(tmp_path, header):
    rows = [[row[3], row[2], row[3], row[2]] for row in sales()]
    assert read_table(write_csv(tmp_path / "a.csv", [header, *rows]), Settings()).frame.rows() == strings(rows)


def test_header_row_overrides_the_detection_both_ways(tmp_path):
    assert len(read_table(write_csv(tmp_path / "a.csv", [HEADER, *sales()]), Settings(header_row=0))) == 25
    assert len(read_table(write_csv(tmp_path / "a.csv", sales()), Settings(header_row=1))) == 23


def test_a_headerless_model_predicts_with_or_without_the_target_column(tmp_path):
    rows = [[row[0], *row[2:]] for row in sales()]
    model = addnorm.fit(write_csv(tmp_path / "a.txt", rows, "\t"), "column_1", steps=1, verbose=False)
    assert model.columns == {"column_2": "number", "column_3": "number"}
    whole = model.predict(tmp_path / "a.txt")["confidence"].to_list()
    inputs = write_csv(tmp_path / "b.csv", [row[1:] for row in rows[:2]])
    assert model.predict(inputs)["confidence"].to_list() == pytest.approx(whole[:2], abs=1e-5)
    assert addnorm.inspect(tmp_path / "a.txt")["rows"] == 24


def test_times_of_day_in_a_sheet_are_those_of_a_csv_file(tmp_path):
    rows = [["time", "y"], *([datetime.time(n, 59 - n), n * n] for n in range(24))]
    paths = [write_xlsx(tmp_path / "a.xlsx", rows), write_csv(tmp_path / "a.csv", rows)]
    assert training_rows(paths[0]) == training_rows(paths[1])
    # Up to format 5, a model learnt a sheet's times with the date 1899-12-31.
    old = addnorm.fit(paths[0], "y", steps=5, detect_layout=False, verbose=False)
    expected = old.predict(paths[0])["prediction"]
    assert expected.n_unique() == 24
    assert old.predict(paths[1])["prediction"].to_list() == pytest.approx(expected.to_list())


def test_formulas_without_results_are_refused_unless_nothing_depends_on_them(tmp_path):
    path = write_xlsx(tmp_path / "a.xlsx", [["a", "b"], [1, 2], [2, "=A3*2"]])
    with pytest.raises(AddnormError, match=r"1 formula \(first in B3\).*check_cells=false"):
        read_table(path, Settings())
    assert len(read_table(path, Settings(check_cells=False))) == len(read_table(path, Settings(ignore=["b"]))) == 2
    assert training_rows(write_xlsx(path, [HEADER, *sales(), ["Total", "", "=SUM(C2:C25)"]])) == strings(sales())
    for name, results in (("zeros", [0, 0, 0]), ("whole", [0, 2, 4])):
        with xlsxwriter.Workbook(tmp_path / f"{name}.xlsx") as book:
            (sheet := book.add_worksheet()).write_column(0, 0, ["a", 0, 1, 2])
            sheet.write(0, 1, "b")
            for n, result in enumerate(results):
                sheet.write_formula(n + 1, 1, f"=A{n + 2}*2", value=result)
    assert len(read_table(tmp_path / "whole.xlsx", Settings())) == 3
    with pytest.raises(AddnormError, match="3 formulas"):
        read_table(tmp_path / "zeros.xlsx", Settings())


def test_a_web_page_named_xls_is_refused_by_name(tmp_path):
    (tmp_path / "a.xls").write_text("<html><table><tr><td>1</td></tr></table></html>")
    with pytest.raises(AddnormError, match="web page"):
        read_table(tmp_path / "a.xls", Settings())


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("inner", ["a.csv", "a.xlsx", "a.parquet", "a.jsonl"])
def test_a_compressed_table_is_read_as_the_plain_one(tmp_path, inner):
    frame, plain = pl.DataFrame(sales(), HEADER, orient="row"), tmp_path / inner
    getattr(frame, "write_" + {".xlsx": "excel", ".jsonl": "ndjson"}.get(plain.suffix, plain.suffix[1:]))(plain)
    content, expected = plain.read_bytes(), addnorm.inspect(plain)["columns"]
    paths = [write_zip(tmp_path / "a.zip", {f"数据/{inner}": content, "__MACOSX/._a": "", "README.md": "About"})]
    for suffix, module in {"GZ": gzip, "bz2": bz2, "xz": lzma}.items():
        paths.append(tmp_path / f"{inner}.{suffix}")
        paths[-1].write_bytes(module.compress(content))
    for path in paths:
        assert strings(training_rows(path)) == strings(sales())
        assert addnorm.inspect(path)["columns"] == expected


def test_an_archive_that_is_not_one_whole_table_is_refused(tmp_path, monkeypatch):
    with pytest.raises(AddnormError, match=r"'a\.csv', 'b\.csv'.*one file"):
        addnorm.inspect(write_zip(tmp_path / "a.zip", {"a.csv": "x\n1", "b.csv": "x\n1"}))
    for name in ("cut.csv.gz", "cut.csv.bz2", "cut.csv.xz", "cut.zip"):
        (tmp_path / name).write_bytes(gzip.compress(b"x,y\n1,2\n" * 99)[:20])
        with pytest.raises(AddnormError, match="not a whole"):
            addnorm.inspect(tmp_path / name, "y")
    monkeypatch.setattr("addnorm.data.io.limits.MAX_UNPACKED_BYTES", 100)
    with pytest.raises(AddnormError, match="past the limit"):
        addnorm.inspect(write_zip(tmp_path / "big.zip", {"a.csv": "x,y\n" * 99}), "y")


def test_excel_in_and_excel_out_keeps_each_cells_type(tmp_path, run, homes_model):
    extra = {
        "day": [datetime.datetime(2024, 3, 5), None],
        "at": [datetime.datetime(2024, 3, 5, 14, 30), datetime.time(8, 15)],
        "phone": ["13800138000", "13900139000"],
        "version": ["1.10", 1.1],
        "prediction": [None, 2.5],
        "ok": [True, "unsure"],
    }
    columns = {**dict.fromkeys(addnorm.load(homes_model).columns, (1, 2)), **extra}
    rows = list(zip(*columns.values(), strict=True))
    write_xlsx(tmp_path / "a.xlsx", [["A title"], list(columns), rows[0], [], rows[1]])
    assert run("predict", homes_model, "a.xlsx", "--out", "b.xlsx").exit_code == 0
    written = list(openpyxl.load_workbook(tmp_path / "b.xlsx").active.values)
    assert [row[:-1] for row in written[1:]] == rows
    assert written[0][-1] == "prediction" and isinstance(written[1][-1], float)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.sampled_from(["Average", "Total"]), st.sampled_from([60, 300]))
def test_a_category_named_like_a_total_stays_beside_small_numbers(seed, name, count):
    rng = np.random.default_rng(seed)
    columns = {"kind": rng.choice(["Good", name, "Poor"], count), "a": rng.integers(1, 6, count)}
    assert len(read_training_table(columns | {"b": rng.integers(1, 4, count)}, Settings())) == count


def test_a_subtotal_may_be_labelled_in_a_column_of_numbers(tmp_path):
    rows = [[2020 + n // 8, n % 8 + 1, *row[2:]] for n, row in enumerate(sales())]
    laid_out = report(rows, lambda year: (year, "合计"))
    assert training_rows(write_csv(tmp_path / "a.csv", [HEADER, *laid_out])) == strings(rows)


@pytest.mark.parametrize(
    "first", [["East", "zz", "待定", "待定"], ["East", "zz", "50㎡", "3层"], ["X", "z", "ask us", "ask us"]]
)
def test_a_first_row_with_words_for_its_numbers_is_not_a_row_of_units(tmp_path, first):
    assert len(read_table(write_csv(tmp_path / "a.csv", [HEADER, first, *sales()]), Settings())) == 25


def test_a_short_file_has_the_stacked_header_that_the_model_expects(tmp_path):
    path = write_csv(
        tmp_path / "a.csv", [["shop", "Q1", "", "Q2", ""], ["", "in", "out", "in", "out"], ["a", 1, 2, 3, 4]]
    )
    assert read_table(path, Settings(), ["shop", "Q1 in", "Q2 out"]).frame["Q2 out"].to_list() == ["4"]


def test_a_column_that_was_filled_down_through_the_header_does_not_hide_its_second_row(tmp_path):
    rows = [["Q1", "", "Q2", "", "note"], ["in", "out", "in", "out", "ok"], *([n, n, n, n, "ok"] for n in range(9))]
    table = read_table(write_csv(tmp_path / "a.csv", rows), Settings())
    assert (table.columns[:4], len(table)) == (["Q1 in", "Q1 out", "Q2 in", "Q2 out"], 9)

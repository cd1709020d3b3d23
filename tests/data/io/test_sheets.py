"""Workbooks of several sheets, stray cells, and several files given together."""

import json
import time
from pathlib import Path

import openpyxl
import polars as pl
import pytest
import xlwt
from conftest import make_homes, make_pairs, make_reviews, said

import addnorm
from addnorm import AddnormError
from addnorm.core.config import Settings
from addnorm.data.io.read import read_table
from addnorm.data.io.xlsx import Xlsx

HOMES = make_homes(60)
MONTHS = {"Jan": HOMES[:15], "Feb": HOMES[15:35], "Mar": HOMES[35:]}


def rows_in(frame):
    return [frame.columns, *frame.rows()]


def write_book(path, sheets, **cells):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows_in(rows) if isinstance(rows, pl.DataFrame) else rows:
            sheet.append(row)
        for place, value in cells.items():
            sheet[place] = value
    book.save(path)
    return path


def test_sheets_with_the_same_header_are_one_table_for_every_command(run, homes_model):
    february = [["February"], *rows_in(MONTHS["Feb"].select(reversed(HOMES.columns)))]
    write_book("a.xlsx", {**MONTHS, "Feb": february, "Notes": [["Made by sales"]], "Apr": HOMES[:0]})
    for words in (["inspect"], ["evaluate", homes_model], ["drift", homes_model], ["predict", homes_model]):
        result = json.loads(run(*words, "a.xlsx", *["--target", "price"] * (len(words) == 1), "--json").stdout)
        assert result["rows"] == 60 and said(result["warnings"], "'Jan', 'Feb', 'Mar'", "one table")
    run("predict", homes_model, "a.xlsx", "--out", "b.xlsx")
    assert [row[:4] for row in openpyxl.load_workbook("b.xlsx").active.values][1:] == HOMES.rows()
    assert json.loads(run("predict", homes_model, "a.xlsx", "--sheet", "Feb", "--json").stdout)["rows"] == 20
    assert len(read_table("a.xlsx", Settings(join_sheets=False))) == 25


def test_a_message_names_the_rows_own_sheet_and_each_sheet_loses_its_own_footer(tmp_path, notices):
    sheets = {name: [*rows_in(frame), ["Made by sales"]] for name, frame in MONTHS.items()}
    sheets["Feb"][3] = sheets["Feb"][3][:3]
    assert addnorm.inspect(write_book(tmp_path / "a.xlsx", sheets), "price")["rows"] == 59
    assert said(notices, "left out 1 row", "(sheet 'Feb'), row 4") and said(notices, "(sheet 'Jan'), row 17", "remark")


@pytest.mark.parametrize("name", ["Jan", "Mar"])
def test_a_sheet_that_gained_a_column_is_joined_and_one_that_lacks_an_input_is_not(tmp_path, name):
    path = write_book(tmp_path / "a.xlsx", MONTHS | {name: MONTHS[name].with_columns(remark=pl.lit("late"))})
    assert read_table(path, Settings()).frame.shape == (60, 5)
    write_book(path, MONTHS | {name: MONTHS[name].drop("age")})
    assert len(read_table(path, Settings(), ["age"])) == 60 - len(MONTHS[name])


def test_audit_gives_each_row_of_several_sheets_its_own_label(tmp_path):
    found = addnorm.audit(write_book(tmp_path / "a.xlsx", MONTHS), "price", verbose=False).sort("row")
    assert found["given"].cast(float).to_list() == HOMES["price"].to_list()


def test_a_row_is_found_again_among_several_sheets(tmp_path):
    table = read_table(write_book(tmp_path / "a.xlsx", MONTHS), Settings())
    assert table.rows_of(table.take([40, 2, 17])).tolist() == [40, 2, 17]


@pytest.mark.parametrize(
    "more",
    [{"Everything": HOMES}, {"汇总": HOMES.group_by("city").sum()}, {"Mar (2)": HOMES[35:]}, {"Top": HOMES[::9]}],
)
def test_a_summary_or_a_copy_adds_no_rows(tmp_path, notices, more):
    assert len(read_table(write_book(tmp_path / "a.xlsx", MONTHS | more), Settings())) == 60
    assert said(notices, "and not")


@pytest.mark.parametrize("names", [("1月汇总", "2月汇总", "3月汇总"), ("All Saints", "Total Wine", "North")])
def test_a_sheet_is_never_dropped_for_its_name(tmp_path, names):
    path = write_book(tmp_path / "a.xlsx", dict(zip(names, MONTHS.values(), strict=True)))
    assert len(read_table(path, Settings())) == 60


@pytest.mark.parametrize("names", [("Sales", "Dev", "HR"), ("Test 1", "Test 2", "Retest")])
def test_no_sheet_is_held_out_without_one_for_training(tmp_path, homes_model, names):
    path = write_book(tmp_path / "a.xlsx", dict(zip(names, MONTHS.values(), strict=True)))
    assert addnorm.inspect(path, "price")["rows"] == 60
    path = write_book(path, {name: make_homes(20, seed) for seed, name in enumerate(names, 11)})
    assert addnorm.load(homes_model).evaluate(path)["rows"] == 60


def test_a_model_needs_the_results_of_formulas_only_in_its_own_columns(tmp_path, homes_model):
    model, formula = addnorm.load(homes_model), pl.lit("=1+1")
    path = write_book(tmp_path / "a.xlsx", {"a": make_homes(60, 11).with_columns(link=formula)})
    assert len(model.predict(path)) == model.evaluate(path)["rows"] == model.drift(path)["rows"] == 60
    for refused in (lambda: addnorm.inspect(path, "price"), lambda: model.evaluate(path, target="link")):
        with pytest.raises(AddnormError, match="60 formulas"):
            refused()
    assert addnorm.inspect(path, "price", ignore=["age,link"])["rows"] == 60
    with pytest.raises(AddnormError, match="60 formulas"):
        model.predict(write_book(path, {"a": HOMES.with_columns(age=formula)}))


def test_sheets_of_few_distinct_rows_are_no_copies(tmp_path):
    frame = pl.DataFrame({"a": [0, 1] * 10, "b": [0, 0, 1, 1] * 5})
    assert len(read_table(write_book(tmp_path / "a.xlsx", {"x": frame, "y": frame[:8]}), Settings())) == 28
    sheets = {"x": frame[:12], "y": frame[12:], "both": frame}
    assert len(read_table(write_book(tmp_path / "a.xlsx", sheets), Settings())) == 20


@pytest.mark.parametrize("names", [("train", "test"), ("训练集", "验证集"), ("Training data", "Test set")])
def test_a_workbooks_own_split_is_kept(tmp_path, names):
    path = write_book(tmp_path / "a.xlsx", dict(zip(names, (HOMES[:40], HOMES[40:]), strict=True)))
    model = addnorm.fit(path, "price", steps=1, verbose=False)
    assert (model.summary["rows"], model.evaluate(path)["rows"], len(model.predict(path))) == (40, 20, 60)
    assert model.evaluate([path, write_book(tmp_path / "b.xlsx", {"more": make_homes(7, 11)})])["rows"] == 27


@pytest.mark.parametrize("place", ["XFD1048576", "Z1048576", "A900000", "XFD3", "B300", "AZ7"])
def test_a_stray_cell_is_skipped_at_no_cost(tmp_path, notices, place):
    path, start = write_book(tmp_path / "a.xlsx", {"a": HOMES, "b": [["x"]]}, **{place: "x"}), time.process_time()
    assert read_table(path, Settings()).frame.shape == (60, 4) and said(notices, "stray", place)
    assert time.process_time() - start < 2  # A million rows take ten times as long.


@pytest.mark.parametrize(
    "places",
    [
        [f"Z{1048570 - n}" for n in range(8)],
        [f"A{1048570 - n}" for n in range(500)],
        [f"{column}1048570" for column in "KLMNOPQR"],
        [f"B{50_000 * n}" for n in range(1, 20)],
        [f"XFD{n}" for n in range(1, 30)],
    ],
)
def test_many_stray_cells_are_skipped_if_they_are_far_enough(tmp_path, places):
    path, start = write_book(tmp_path / "a.xlsx", {"a": HOMES}, **dict.fromkeys(places, "x")), time.process_time()
    assert read_table(path, Settings()).frame.shape == (60, 4) and time.process_time() - start < 2


def test_each_sheet_loses_its_own_stray_cell(tmp_path, notices):
    path = write_book(tmp_path / "a.xlsx", MONTHS, XFD1048576="x")
    assert read_table(path, Settings()).frame.shape == (60, 4)
    assert all(said(notices, "stray", "XFD1048576", name) for name in MONTHS)


def test_only_the_sheet_that_is_read_is_unpacked_and_only_once(tmp_path, monkeypatch):
    path, unpacked, xml = write_book(tmp_path / "a.xlsx", MONTHS), [], Xlsx.xml
    monkeypatch.setattr(Xlsx, "xml", lambda book, sheet: unpacked.append(sheet) or xml(book, sheet))
    assert len(read_table(path, Settings(sheet="Feb"))) == 20 and unpacked == ["Feb"]


def test_a_table_that_starts_far_down_is_no_stray(tmp_path):
    cells = {f"A{5000 + n}": f"text {n}" for n in range(20)}
    assert len(read_table(write_book(tmp_path / "a.xlsx", {"a": []}, **cells), Settings(header_row=5000))) == 19


def test_a_stray_cell_in_an_old_workbook_and_a_whole_row_far_below(tmp_path):
    sheet = (book := xlwt.Workbook()).add_sheet("a")
    for number, row in [*enumerate(rows_in(HOMES)), (500, HOMES.row(0)), (3000, [None, "x"])]:
        for place, cell in enumerate(row):
            sheet.write(number, place, cell)
    book.save(tmp_path / "a.xls")
    assert len(read_table(tmp_path / "a.xls", Settings())) == 61


@pytest.mark.parametrize("kind", [str, Path])
def test_a_list_of_files_is_read_as_their_rows(tmp_path, reviews_model, kind):
    model, frame = addnorm.load(reviews_model), make_reviews(30)
    frame[:10].write_csv(tmp_path / "a.csv")
    frame[10:].with_columns(more=1).write_excel(tmp_path / "b.xlsx")
    paths = [kind(tmp_path / name) for name in ("a.csv", "b.xlsx")]
    predicted = model.predict(paths)
    assert predicted["prediction"].equals(model.predict(frame)["prediction"]) and "more" in predicted.columns
    assert model.evaluate(paths)["rows"] == model.drift(paths)["rows"] == len(model.similar(paths, top=1)) == 30
    assert model.report(tmp_path / "r.html", paths)["rows"] == len(model.embed(paths)) == 30
    frame.drop("review").write_csv(tmp_path / "a.csv")
    with pytest.raises(AddnormError, match=r"a\.csv has no column 'review'"):
        model.predict(paths)


def test_files_of_lines_are_joined_too(tmp_path, translator):
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).write_text("\n".join(make_pairs(3)["zh"]), encoding="utf-8")
    assert len(addnorm.load(translator).predict([str(tmp_path / "a.txt"), str(tmp_path / "b.txt")])) == 6


def test_a_missing_file_is_an_error_and_a_text_stays_a_text(run, reviews_model):
    model = addnorm.load(reviews_model)
    make_reviews(5).write_csv("a.csv")
    with pytest.raises(AddnormError, match=r"no file 'b\.csv'"):
        model.predict(["a.csv", "b.csv"])
    for texts in (["a.csv", "很好"], ["please see the attached a.csv"], ["https://example.org/a.json"]):
        assert model.predict(texts)["review"].to_list() == texts
    assert len(model.predict({"review": ["a.csv"]})) == 1


def test_a_text_from_outside_is_never_read_as_a_file(run, reviews_model):
    from addnorm.serving.service import PredictRequest, Service

    make_reviews(5).write_csv("a.csv")
    for command in ("predict", "embed"):
        assert json.loads(run(command, reviews_model, "--text", "a.csv", "--json").stdout)["rows"] == 1
    for embeddings, column in ((False, "review"), (True, "text")):
        (reply,) = Service(addnorm.load(reviews_model), embeddings).answer([PredictRequest([{column: "a.csv"}])])
        assert len(reply["predictions"]) == 1
    pl.DataFrame({"review": ["a.csv", "b.csv"]}).write_csv("b.csv")
    assert len(addnorm.load(reviews_model).similar("b.csv")) == 2


def test_a_column_that_one_file_lacks_or_names_otherwise(tmp_path, notices):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for rows, is_kept in ((50, True), (10, False)):
        HOMES[:rows].write_csv(paths[0])
        HOMES[rows:].drop("age").write_csv(paths[1])
        assert ("age" in addnorm.inspect(paths, "price")["columns"]) == is_kept
    HOMES[10:].rename({"age": "years"}).write_csv(paths[1])
    with pytest.raises(AddnormError, match=r"'age' where .*b\.csv has 'years'.*--ignore"):
        addnorm.inspect(paths, "price")
    assert addnorm.inspect(paths, "price", ignore=["age"])["columns"]["years"]["type"] == "number"

"""Files that are joined, or given to a trained model, though each writes the same values in its own way."""

import csv
import datetime
import json
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from conftest import said

import addnorm
from addnorm.core.config import Settings
from addnorm.core.errors import DataError
from addnorm.data.io.categories import category_indices, category_keys
from addnorm.data.io.read import read_table
from addnorm.data.tabular.dates import parse_dates
from addnorm.data.tabular.numbers import parse_numbers
from addnorm.data.tabular.schema import infer_column

EPOCH, EXCEL_ZERO = datetime.date(1970, 1, 1), datetime.date(1899, 12, 30)
FLAGS = [("0", "1"), ("FALSE", "TRUE"), ("False", "True"), ("0.0", "1.0"), ("No", "Yes"), ("否", "是")]
DATES = ["%Y-%m-%d", "%Y/%m/%d", "%Y年%m月%d日", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%Y%m%d", "serial"]
NOISE = np.random.default_rng(0).normal(size=40).round(4).tolist()


def write(path, columns, separator=",", encoding="utf-8"):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    if path.suffix == ".parquet":
        pl.DataFrame(columns).write_parquet(path)
    elif path.suffix == ".jsonl":
        records = (dict(zip(columns, row, strict=True)) for row in rows[1:])
        path.write_text("".join(json.dumps(record, default=str) + "\n" for record in records))
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    else:
        with path.open("w", newline="", encoding=encoding) as file:
            csv.writer(file, delimiter=separator).writerows(rows)
    return path


def files(folder, *columns, separator=","):
    """Write a.csv, b.csv and so on, each with 40 rows of the column x."""
    return [
        write(
            folder / f"{name}.csv", {"x": (cells * 40)[:40], "y": (1e4 * np.add(NOISE, place)).astype(int)}, separator
        )
        for place, (name, cells) in enumerate(zip("abc", columns, strict=False))
    ]


def saved(path, columns, rng):
    """Save the rows as some program might."""

    def pick(options):
        return options[rng.integers(len(options))]

    path, cells = path.with_suffix(pick([".csv", ".csv", ".csv", ".xlsx", ".jsonl", ".parquet"])), dict(columns)
    marks, separator = pick([("_.", ","), (",.", ","), ("_.", "\t"), ("_,", ";"), (".,", ";"), (" ,", "\t")])

    def number(value, digits):
        return f"{value:,.{digits}f}".translate(str.maketrans(",.", marks)).replace("_", "")

    if rng.random() < 0.5:
        cells["shop"] = [int(code) for code in cells["shop"]]
    if path.suffix == ".csv":
        flags, date, money, as_percent, in_myriads = pick(FLAGS), pick(DATES), pick(["", "¥"]), *(rng.random(2) < 0.5)
        cells |= {
            "left": [flags[flag] for flag in cells["left"]],
            "day": [(day - EXCEL_ZERO).days if date == "serial" else day.strftime(date) for day in cells["day"]],
            "fee": [money + number(fee, 2) for fee in cells["fee"]],
            "weight": [number(weight, 3) for weight in cells["weight"]],
            "rate": [number(100 * rate, 1) + "%" if as_percent else number(rate, 3) for rate in cells["rate"]],
            "price": [number(price / 1e4, 1) + "万" if in_myriads else number(price, 0) for price in cells["price"]],
        }
    elif rng.random() < 0.5:
        cells["left"] = list(map(pick([int, float]), cells["left"]))
    order = rng.permutation(list(cells)).tolist()
    return write(
        path, {name: cells[name] for name in order}, separator, pick(["utf-8", "utf-8-sig", "gb18030", "utf-16"])
    )


@pytest.mark.parametrize("seed", range(25))
def test_a_table_split_into_files_with_other_conventions_reads_as_the_whole(tmp_path, seed):
    rng = np.random.default_rng(seed)
    count = (parts := rng.integers(2, 5)) * 25
    whole = {
        "city": rng.choice(["北京", "上海", "广州"], count).tolist(),
        "shop": [f"{n:04}" for n in rng.choice([3, 7, 25, 310, 4100], count)],
        "left": (rng.random(count) < 0.4).tolist(),
        "day": [datetime.date(2023, 1, 1) + datetime.timedelta(int(n)) for n in rng.integers(700, size=count)],
        "fee": rng.uniform(-500, 9000, count).round(2).tolist(),
        "weight": rng.uniform(1, 9, count).round(3).tolist(),
        "rate": rng.uniform(0.01, 0.9, count).round(3).tolist(),
        "price": (1000 * rng.integers(500, 9000, count)).tolist(),
    }
    paths = [
        saved(tmp_path / f"part{n}", {name: cells[25 * n :][:25] for name, cells in whole.items()}, rng)
        for n in range(parts)
    ]
    table = read_table(paths, Settings())
    for name in whole:
        table.require_reconciled(name)
    for name in ("fee", "weight", "rate", "price"):
        np.testing.assert_allclose(parse_numbers(table, name).values, whole[name], err_msg=name)
    assert parse_dates(table, "day").days.tolist() == [(day - EPOCH).days for day in whole["day"]]
    for name in ("city", "shop", "left"):
        keys = category_keys(table.strings(name)).to_list()
        assert len(set(zip(keys, whole[name], strict=True))) == len(set(keys)) == len(set(whole[name])), name
    assert [infer_column(table, name).type for name in ("fee", "weight", "rate", "price")] == ["number"] * 4
    written = pl.concat(read_table(path, Settings()).strings("rate") for path in paths)
    assert table.take(np.arange(count)[::-1]).as_written().strings("rate").to_list() == written.to_list()[::-1]


@pytest.mark.parametrize(
    ("first", "second", "meant"),
    [
        (["172万", "98.5万"], ["1720000", "985000"], [1_720_000, 985_000]),
        (["12%", "7%"], ["0.12", "0.07"], [0.12, 0.07]),
        (["1.5亿", "2亿"], ["15000万", "20000万"], [1.5e8, 2e8]),
        (["84平米", "60.5平米", "9平米"], ["84㎡", "60.5㎡", "9㎡"], [84, 60.5, 9]),
        (["84", "60.5"], ["84kg", "60.5kg"], [84, 60.5]),
        (["30元", "45元", "8元"], ["￥30", "￥45", "￥8"], [30, 45, 8]),
        (["1.5", "2.25", "3"], ["1,500", "2,250", "3"], [1.5, 2.25, 3]),
        (["1500.0", "2250.0", "3"], ["1,500", "2,250", "3"], [1500, 2250, 3]),
        (["1500.0", "2250.0", "3"], ["1.500", "2.250", "3"], [1500, 2250, 3]),
        (["1.5", "1,234", "-"], ["1,5", "1.234", "-"], [1.5, 1234, np.nan]),
    ],
)
def test_numbers_that_are_only_spelled_differently_are_equal(tmp_path, first, second, meant):
    table = read_table(files(tmp_path, first, second, separator=";"), Settings())
    table.require_reconciled("x")
    np.testing.assert_allclose(parse_numbers(table, "x").values, (meant * 40)[:40] * 2)


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (["172万", "454万", "98万"], ["297", "191", "372"], "lacks the unit"),
        (["12", "7", "30"], ["12%", "7%", "30%"], "lacks the unit"),
        (["3kg", "5kg", "9kg"], ["3000", "5200", "800"], "lacks the unit"),
        (["3kg", "5kg", "9kg"], ["3000g", "5200g", "800g"], "different units"),
        (["$3", "$5", "$9"], ["3 €", "5 €", "9 €"], "different units"),
        (["是", "否"], ["1", "2"], "nothing shows"),
        (["good", "bad"], ["0", "1"], "nothing shows"),
        (["Yes"] + ["No"] * 9, ["0"] + ["1"] * 9, "nothing shows"),
        (["01", "001", "02"], ["1", "2"], "lost the zeros"),
        ([f"1.{n}" for n in range(1, 11)] + ["1.10"] * 3, [f"1.{n}" for n in range(1, 10)], "lost the zeros"),
    ],
)
def test_a_column_that_cannot_be_reconciled_is_refused_if_it_is_used(tmp_path, first, second, words):
    paths = files(tmp_path, first, second)
    for target in ("x", "y"):
        with pytest.raises(DataError, match=rf"'x'.*([ab])\.csv.*(?!\1)[ab]\.csv.*{words}"):
            addnorm.inspect(paths, target)
    assert addnorm.inspect(paths, "y", types={"x": "category"})["rows"] == 80


def test_flags_are_two_classes_and_dropped_zeros_make_no_new_shop(tmp_path):
    shops, flags = [n % 8 + 1 for n in range(40)], [n % 3 == 0 for n in range(40)]
    first = {"shop": [f"{n:04}" for n in shops], "member": [1, 0] * 20, "note": ["3kg", "5kg"] * 20}
    second = {"shop": shops, "member": [True, False] * 20, "note": ["7g", "9g"] * 20}
    paths = [
        write(tmp_path / "a.csv", {**first, "fee": NOISE, "left": list(map(int, flags))}),
        write(tmp_path / "b.xlsx", {**second, "fee": NOISE[::-1], "left": flags}),
    ]
    facts = addnorm.inspect(paths, "left", ignore="note")
    assert facts["balance"] == {"0": 52, "1": 28}
    assert facts["columns"]["shop"]["reason"] == "8 distinct values"
    assert said(facts["warnings"], "'member'", "b.xlsx", "'true' were read as '1'")


def test_sheets_are_reconciled_with_each_other_and_with_other_files(tmp_path):
    book = openpyxl.Workbook()
    for name, cells in {"one": ["007", "012"], "two": [7, 12]}.items():
        sheet = book.create_sheet(name)
        for row in [("x", "y"), *zip(cells * 3, np.add(NOISE[:6], len(book.sheetnames)), strict=True)]:
            sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    table = read_table([tmp_path / "book.xlsx", *files(tmp_path, ["7", "12"])], Settings())
    assert table.strings("x").to_list() == ["007", "012"] * 26
    assert table.as_written().strings("x").to_list() == ["007", "012"] * 3 + ["7", "12"] * 23


@pytest.mark.parametrize(
    "columns",
    [(["007", "7"], ["007", "7", "12"]), (["F", "M"], ["F"]), (["1,2", "3"], ["1", "2"]), (["A", "2"], ["1"])],
)
def test_different_values_stay_different(tmp_path, columns):
    assert set(read_table(files(tmp_path, *columns), Settings()).strings("x")) == {*columns[0], *columns[1]}


def test_names_that_start_with_a_number_have_no_unit(tmp_path):
    paths = files(tmp_path, ["1Story", "2Story", "1Story", "1.5Fin"], ["1.5Fin", "2.5Fin", "1Story", "3"])
    addnorm.inspect(paths, "y")
    assert set(read_table(paths, Settings()).strings("x")) == {"1Story", "2Story", "1.5Fin", "2.5Fin", "3"}


def test_a_file_that_does_not_show_its_order_of_day_and_month(tmp_path, notices):
    def last_day(*columns, day_first=None):
        table = read_table(files(tmp_path, *columns, ["03/04/2024"]), Settings())
        table.require_reconciled("x")
        return EPOCH + datetime.timedelta(parse_dates(table, "x", day_first).days[-1])

    assert last_day(["25/01/2024"], ["2024-01-25"]) == datetime.date(2024, 4, 3)
    assert said(notices, "c.csv", "does not show")
    assert last_day(["25.01.2024"], ["45000"]) == datetime.date(2024, 3, 4)
    assert last_day(["2024-01-25"], day_first=True) == datetime.date(2024, 4, 3)
    with pytest.raises(DataError, match=r"'x'.*c\.csv.*day or the month"):
        last_day(["25/01/2024"], ["01/25/2024"])


def test_without_check_cells_only_marks_and_orders_are_reconciled(tmp_path):
    def read(*columns):
        return read_table(files(tmp_path, *columns), Settings.of({"check_cells": False}))

    assert read(["TRUE", "FALSE"], ["1", "0"]).strings("x").n_unique() == 4
    assert set(parse_numbers(read(["1.5"], ["1,5"]), "x").values) == {1.5}
    assert len(set(parse_dates(read(["25/01/2024"], ["01/25/2024"]), "x").days)) == 1


ROWS = {
    "shop": ["0003", "0012", "0007", "0003"] * 10,
    "member": ["TRUE", "FALSE"] * 20,
    "paid": [0, 0, 1, 1, 1] * 8,
    "fee": [f"${abs(one):.2f}" for one in NOISE],
    "left": ["TRUE" if one > 0 else "FALSE" for one in NOISE],
}
RESAVED = ROWS | {"shop": [3, 12, 7, 3] * 10, "member": [1, 0] * 20, "left": [int(one > 0) for one in NOISE]}
RESAVED["paid"] = ["否", "否", "是", "是", "是"] * 8


@pytest.fixture(scope="module")
def shops_model():
    return addnorm.fit(ROWS, "left", steps=3, verbose=False)


def test_a_later_file_may_spell_codes_and_flags_another_way(shops_model, notices):
    assert shops_model.predict(RESAVED)["confidence"].equals(shops_model.predict(ROWS)["confidence"])
    assert said(notices, "'shop'", "3 = 0003") and not said(notices, "unknown")
    assert shops_model.evaluate(RESAVED)["metrics"] == shops_model.evaluate(ROWS)["metrics"]
    assert shops_model.drift(RESAVED)["drifted"] == []
    with pytest.raises(DataError, match="none is a class"):
        shops_model.evaluate(ROWS | {"left": [1, 2] * 20})
    with pytest.raises(DataError, match=r"'fee'.*\$.*€"):
        shops_model.predict(ROWS | {"fee": ["0.5 €"] * 40})


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_predict_gives_each_cell_of_several_files_back_as_written(shops_model, tmp_path, suffix):
    paths = [write(Path(tmp_path, name).with_suffix(suffix), rows) for name, rows in (("a", ROWS), ("b", RESAVED))]
    frame = shops_model.predict(paths)
    np.testing.assert_allclose(frame["confidence"][:40], frame["confidence"][40:], rtol=1e-5)
    for name in ("shop", "member"):
        assert frame[name].to_list() == [*ROWS[name], *map(str, RESAVED[name])]


def write_column(path, name, cells):
    rng = np.random.default_rng(len(cells))
    rows = {"z": rng.normal(size=len(cells)).round(3), "y": rng.normal(size=len(cells)).round(3), name: cells}
    pl.DataFrame(rows).write_csv(path)
    return path


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["2024Q1", "2024Q2"], ["2024年第1季度", "2024年第2季度"]),
        (["5%", "10%"], ["0.05", "0.1"]),
        (["3期", "6期"], ["3", "6"]),
    ],
)
def test_joined_classes_keep_a_spelling_of_the_files_and_each_file_can_be_scored(tmp_path, first, second):
    paths = [write_column(tmp_path / name, "y", cells * 30) for name, cells in (("a.csv", first), ("b.csv", second))]
    model = addnorm.fit(paths, "y", steps=2, verbose=False)
    assert set(map(str, model.classes)) in (set(first), set(second))
    for cells in (first, second):
        assert model.evaluate(write_column(tmp_path / "new.csv", "y", cells * 10))["rows"] == 20


def test_a_category_is_predicted_alike_whatever_files_come_with_it(tmp_path):
    train = write_column(tmp_path / "train.csv", "x", ["5%", "10%", "20%"] * 30)
    model = addnorm.fit(train, "y", types={"x": "category"}, steps=5, verbose=False)
    paths = [
        write_column(tmp_path / "a.csv", "x", ["5%", "20%"]),
        write_column(tmp_path / "b.csv", "x", ["0.05", "0.2"]),
    ]
    np.testing.assert_allclose(model.predict(paths)["prediction"], [*model.predict(paths[0])["prediction"]] * 2, 1e-5)


@pytest.mark.parametrize(
    ("first", "second"),
    [(["3G", "4G"], ["WiFi", "有线"]), (["1A", "2A", "3A"], ["1B", "2B"]), (["1号线", "2号线"], ["101路", "7路"])],
)
def test_names_that_begin_with_digits_join_as_categories(tmp_path, first, second):
    paths = [write_column(tmp_path / "a.csv", "x", first * 20), write_column(tmp_path / "b.csv", "x", second * 30)]
    assert addnorm.inspect(paths, "y")["columns"]["x"]["reason"] == f"{len(first + second)} distinct values"


@pytest.mark.parametrize(
    "cells",
    [
        [f"4.{n}" for n in range(1, 10)] * 20 + ["3.1"],
        [f"{over}.{ball}" for over in range(20) for ball in range(1, 7)] * 5,
        [str(int(10 ** (14 + n / 80))) for n in range(200)],
        [str(int(10 ** (16 + n / 30))) for n in range(200)],
    ],
    ids=["ratings", "overs", "output", "operations"],
)
def test_decimals_and_huge_amounts_are_no_codes(tmp_path, cells):
    assert addnorm.inspect(write_column(tmp_path / "a.csv", "y", cells), "y")["task"] == "regress"


def test_a_new_code_is_not_taken_for_a_known_one_without_its_zero():
    known = [f"1.{n}" for n in range(1, 10)]
    assert category_indices(pl.Series(["1.10", "1.2"]), known).to_list() == [-1, 1]


def test_respelling_an_input_leaves_the_type_of_the_classes(tmp_path):
    paths = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for path, flags in zip(paths, (["yes", "no"], ["1", "0"]), strict=True):
        pl.DataFrame({"member": flags * 20, "z": np.arange(40) / 7, "y": [0, 0, 1, 1] * 10}).write_parquet(path)
    assert addnorm.fit(paths, "y", steps=2, verbose=False).predict(paths)["prediction"].dtype.is_integer()

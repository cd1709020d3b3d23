"""Cells to values, and columns to types and features."""

import datetime
from dataclasses import replace

import numpy as np
import pytest
from conftest import make_homes, make_reviews, said
from hypothesis import given
from hypothesis import strategies as st

import addnorm
from addnorm.core.config import Settings
from addnorm.data.io.joining import join_tables
from addnorm.data.io.read import read_table
from addnorm.data.tabular.dates import parse_dates
from addnorm.data.tabular.features import Features
from addnorm.data.tabular.numbers import parse_numbers
from addnorm.data.tabular.schema import infer_column

nan = float("nan")


def table(**columns):
    return read_table(columns, Settings())


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["1,234", "12%", "￥30", "１２", "-", "暂无", ""], [1234, 0.12, 30, 12, nan, nan, nan]),
        (["1.234,5", "0,5", "1.234", "-7"], [1234.5, 0.5, 1234, -7]),
        (["1 234,5", "1\u00a0000", "3 €"], [1234.5, 1000, 3]),
        (["(40)", "−3", "-$5.5", "$-2", "1.5E+3", "1'000", "'12", "30元"], [-40, -3, -5.5, -2, 1500, 1000, 12, 30]),
        (["6.8万公里", "500公里", "3", "2英里", "1.2亿公里"], [68_000, 500, 3, nan, 1.2e8]),
        (["1.5", "inf", "NaN", "1e999", "#N/A"], [1.5, nan, nan, nan, nan]),
        (["1.5", "1,5,6", "1.2.3", "3-4"], [1.5, nan, nan, nan]),
    ],
)
def test_numbers(written, meant):
    np.testing.assert_allclose(parse_numbers(table(x=written), "x").values, meant)


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,", "'."]))
def test_formatted_amounts_come_back(cents, marks):
    written = [f"{value / 100:,.2f}".translate(str.maketrans(",.", marks)) for value in cents]
    np.testing.assert_allclose(parse_numbers(table(x=written), "x").values, np.array(cents) / 100)


def test_an_ambiguous_mark_follows_the_other_columns_or_is_told(notices):
    assert parse_numbers(table(x=["1,234"], y=["0,5"]), "x").values[0] == 1.234
    assert parse_numbers(table(x=["1.234"], y=["0,5"]), "x").values[0] == 1234
    Features.fit(table(x=["1,234", "2,500"]), {"x": "number"})
    assert said(notices, "'1,234'", "read as 1234")
    Features.fit(table(x=["1,200"], y=["1,3"]), {"x": "number"})
    assert said(notices, "'1,200'", "read as 1.2")


def test_in_a_comma_separated_file_other_columns_do_not_make_a_decimal_comma(tmp_path):
    (tmp_path / "a.csv").write_text('chosen,price\n"1,3",950\n"2,4","1,200"\n')
    assert parse_numbers(read_table(tmp_path / "a.csv", Settings()), "price").values.tolist() == [950, 1200]


@given(
    st.datetimes(datetime.datetime(1970, 1, 1), datetime.datetime(2060, 1, 1)),
    st.sampled_from(
        [
            "%Y-%m-%d",
            "%Y/%m/%d %H:%M",
            "%Y年%m月%d日",
            "%Y.%m.%d",
            "%Y%m%d",
            "%d.%m.%Y",
            "%m/%d/%Y %I:%M %p",
            "%d %b %Y",
        ]
    )
    | st.sampled_from(["%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ", "%d-%b-%y", "%m/%d/%y", "%Y-%m", "%y年%m月%d日"]),
)
def test_dates_agree_with_strptime(moment, spelling):
    written = [when.strftime(spelling) for when in (moment, datetime.datetime(2024, 3, 25))]
    meant = [
        (datetime.datetime.strptime(w, spelling) - datetime.datetime(1970, 1, 1)) / datetime.timedelta(1)
        for w in written
    ]
    np.testing.assert_allclose(parse_dates(table(x=written), "x").days, meant, rtol=0, atol=1e-6)


def test_excels_day_numbers_count_as_dates_in_a_date_column():
    assert parse_dates(table(x=["2024-01-01 12:00", "45292.5"]), "x").days.tolist() == [19723.5, 19723.5]


@pytest.mark.parametrize(
    ("month", "spellings"),
    [
        ("2019-01", ["2019年1月", "2019年01月份", "二〇一九年一月", "2019M01", "2019 JAN", "Jan-19", "Jan. 2019"]),
        ("2019-11", ["2019年十一月", "2019年1-11月", "2019年1—11月", "2019-M11", "11/2019"]),
        ("2019-09", ["Sept 2019", "2019 September"]),
        ("2019-04", ["2019年第二季度", "2019年2季度", "2019年第1-2季度", "2019Q2", "2019-Q2", "2019 Q2", "Q2 2019"]),
        ("2019-07", ["2019年下半年", "2019H2", "2019-S2"]),
    ],
)
def test_a_period_of_official_statistics_is_its_first_day(month, spellings):
    for cell in spellings:
        assert parse_dates(table(x=[cell]), "x").days[0] == np.datetime64(f"{month}-01").astype(int), cell
        assert infer_column(table(x=[cell, cell, "2001-02-03"]), "x").type == "date", cell


@pytest.mark.parametrize("mark", ["(跳过)", "（跳过）", "(空)", "(Skipped)"])
def test_a_skipped_question_is_a_missing_value(mark):
    rows = {
        "spent": [mark if n % 5 < 2 else str(90 + 7 * n) for n in range(60)],
        "brand": [(mark, "", "甲", "乙")[n % 4] for n in range(60)],
        "renews": [mark if n % 10 == 7 else "会" if n % 3 else "不会" for n in range(60)],
    }
    facts = addnorm.inspect(rows, "renews")
    assert (facts["rows"], list(facts["balance"]), facts["columns"]["spent"]["type"]) == (54, ["不会", "会"], "number")
    facts = addnorm.inspect(rows, "spent")
    assert (facts["task"], facts["rows"]) == ("regress", 36)
    slots = Features.fit(table(**rows), {"brand": "category"}).encode(table(**rows))[1][:4, 0].tolist()
    assert slots[0] == slots[1] and len({0, *slots}) == 4


@pytest.mark.parametrize(
    ("name", "lengths", "kind"),
    [
        ("x", (19, 32), str),
        ("x", (19, 32), int),
        ("x", (12, 18), int),
        ("凭证号", (19, 32), float),
        ("流水号", (10, 14), str),
    ],
)
@pytest.mark.parametrize("distinct", [6, 45, 60])
def test_an_order_number_is_no_quantity(name, lengths, kind, distinct):
    rng = np.random.default_rng(0)
    codes = [kind("".join(map(str, rng.integers(1, 10, lengths[n % 2])))) for n in range(distinct)]
    rows = {name: (codes * 10)[:60], "fee": rng.normal(size=60), "y": rng.integers(2, size=60)}
    assert addnorm.inspect(rows, "y")["columns"][name]["type"] == ("category" if distinct == 6 else "ignored")


@pytest.mark.parametrize("separator", [",", " ", "; "])
def test_a_cell_of_readings_is_refused_for_what_it_is_and_the_row_number_is_no_input(separator):
    readings = np.random.default_rng(0).normal(size=(60, 30)).round(2)
    rows = {"id": list(range(60)), "signal": [separator.join(map(str, one)) for one in readings], "y": [0, 1, 2] * 20}
    with pytest.raises(addnorm.AddnormError, match="'signal': each cell is a list of numbers"):
        addnorm.inspect(rows, "y")
    assert said(addnorm.inspect({**rows, "x": readings[:, 0]}, "y")["warnings"], "'signal'", "about 30 numbers")


def test_an_ambiguous_date_is_told_and_can_be_settled(notices):
    dates = table(x=["01/02/1970", "03/04/1970"])
    Features.fit(dates, {"x": "date"})
    assert said(notices, "day_first")
    assert parse_dates(dates, "x").days[0] == 1
    assert parse_dates(dates, "x", day_first=True).days[0] == 31
    assert "year was taken as last" in parse_dates(table(x=["24/03/15", "24/04/16"]), "x").doubt


CITIES = [first + second + "市" for first in "北南东西中上下新" for second in "京安海州阳"]


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("x", make_reviews(200)["review"].to_list(), "text"),
        ("x", [f"the parcel number {n} came late" for n in range(200)], "text"),
        ("x", CITIES * 5, "category"),
        ("x", [city + district[:2] + "区" for city in CITIES for district in CITIES[:5]] * 9, "category"),
        ("x", ["NA", "None", "null", "007", "7"] * 40, "category"),
        ("x", [f"{n * 1371:,}" for n in range(190)] + ["暂无"] * 9 + ["约三万"], "number"),
        ("x", [f"2024年3月{n % 28 + 1}日" for n in range(200)], "date"),
        ("x", [f"{n % 12 + 1}.{n % 7}" for n in range(200)], "number"),
        ("x", list(range(1, 201)), "ignored"),
        ("订单号", [7000 + 91 * n for n in range(200)], "ignored"),
        ("paid", [7000 + 91 * n for n in range(200)], "number"),
        ("x", [f"u-{n:x}z" for n in range(200)], "ignored"),
        ("x", ["08", *(str(5 + n % 70) for n in range(199))], "number"),
        ("x", [f"{n % 24}:{n % 59:02}" for n in range(200)], "date"),
        ("x", ["same"] * 200, "ignored"),
        ("x", [""] * 200, "ignored"),
        ("salary", [f"{20_000 + 731.37 * n:.2f}" for n in range(100)], "number"),
        ("salary", [20_000.25 + 731 * n for n in range(100)], "number"),
        ("下单日期", [45_000 + n for n in range(100)], "date"),
        ("Order Date", [45_000.25 + n for n in range(100)], "date"),
        ("candidate", [45_000 + 7 * n for n in range(100)], "number"),
        ("mass", [1.5e24 * (n + 1) for n in range(100)], "number"),
        ("rent", [f"{1900 + 3 * n},10" for n in range(100)], "number"),
    ],
)
def test_column_types(name, values, kind):
    assert infer_column(table(**{name: values}), name).type == kind


def test_categories_ignore_spelling_but_keep_codes_apart(notices):
    features = Features.fit(table(x=["NA", "None", "null", "007", "7", "Yes"] * 2), {"x": "category"})
    slots = features.encode(table(x=["NA", "None", "null", "007", "7", "Yes", " YES ", "7.0", "new"]))[1][:, 0].tolist()
    assert sorted(slots[:6]) == [1, 2, 3, 4, 5, 6]
    assert slots[6:] == [slots[5], slots[4], 0]
    assert said(notices, "1 cell", "'new'", "unknown")


def test_an_outlier_leaves_the_other_rows_their_resolution():
    values = np.linspace(0.5, 1.5, 101).tolist()
    scaled = Features.fit(table(x=[*values, 1e9]), {"x": "number"}).encode(table(x=[*values, 1e9, 1e308]))[0][:, 0]
    assert np.diff(scaled[:101]).min() > 0.01
    assert np.abs(scaled).max() < 10


def joined(*files):
    return join_tables([replace(table(x=cells), source=f"{place}.csv") for place, cells in enumerate(files)], [])


def test_joined_files_keep_their_own_decimal_marks():
    points, commas = ["1.5", "1,234", "2.25", ""], ["0,5", "1.234", "2.000,75"]
    np.testing.assert_allclose(
        parse_numbers(joined(points, commas), "x").values, [1.5, 1234, 2.25, nan, 0.5, 1234, 2000.75]
    )
    assert parse_numbers(joined(commas, ["7"], commas), "x").decimal == ","


def test_joined_files_keep_their_own_order_of_day_and_month():
    dates = parse_dates(joined(["1/13/2024", "1/14/2024", "3/4/2024"], ["13/1/2024", "3/4/2024"]), "x")
    meant = np.array(["2024-01-13", "2024-01-14", "2024-03-04", "2024-01-13", "2024-04-03"], "datetime64[D]")
    assert dates.days.tolist() == meant.astype(int).tolist()


def test_what_never_varied_in_training_cannot_move_a_prediction():
    features = Features.fit(table(x=[5, 5], day=["2024-03-05", "2024-06-09"]), {"x": "number", "day": "date"})
    numbers = features.encode(table(x=[5, 900], day=["2024-03-05", "2024-03-05 06:00"]))[0]
    assert numbers[:, [0, 4, 7]].tolist() == [[0, 0, 0]] * 2  # x, and the two features of the time of day.


def test_validation_rows_teach_the_preprocessing_nothing():
    def fitted(valid):
        model = addnorm.fit(make_homes(50), "price", valid=valid, steps=1, verbose=False)
        return model.rows.predictor.task, model.rows.predictor.spec.preprocessor

    assert fitted(make_homes(20, 1)) == fitted(
        {"area": [1e6, None], "age": [-5, 9], "city": ["x", "y"], "price": [1, 2]}
    )

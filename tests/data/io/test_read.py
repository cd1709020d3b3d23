import csv
import datetime
import io
import json

import openpyxl
import pandas as pd
import polars as pl
import pytest
from conftest import make_homes, said
from hypothesis import given
from hypothesis import strategies as st

import addnorm
from addnorm import AddnormError
from addnorm.core.config import Settings
from addnorm.data.io.read import read_table

HEADER = ["城市", "评论", "评分"]
ROWS = [
    ["北京", "送餐很快，味道也不错", "5"],
    ["上海", "等了一个小时，饭都凉了", "1"],
    ["杭州", "分量很足，下次还会再点", "4"],
    ["广州", "包装破了，汤洒得到处都是", "2"],
]


def joined(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


CLEAN = joined([HEADER, *ROWS])


def read(tmp_path, content, name="data.csv", expect=(), **settings):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, Settings.of(settings), expect)


def cells(table):
    return [table.columns, *map(list, zip(*(table.strings(name) for name in table.columns), strict=True))]


@pytest.mark.parametrize("expect", [(), ["评分"]])
@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "gbk", "utf-16")),
        *(joined([HEADER, *ROWS], separator) for separator in (";", "\t", "|", ", ")),
        *(joined([HEADER, *ROWS], end=end) for end in ("\r\n", "\r", ",,\n", "\n\n")),
        joined([[f'"{cell}"' for cell in row] for row in [HEADER, *ROWS]], ", "),
        "sep=;\n" + joined([HEADER, *ROWS], ";"),
        "外卖评价\n\n" + CLEAN,
        "外卖评价,,\n导出时间：,2024-03-05,\n,,\n" + CLEAN + ",,\n,,\n",
        "外卖评价, 三月\n" + joined([HEADER, *ROWS], ";"),
        CLEAN.replace("评分", "评分 "),
        joined([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
        CLEAN.rstrip(),
        CLEAN.replace("北京", "北京\0"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content, expect):
    assert cells(read(tmp_path, content, expect=expect)) == [HEADER, *ROWS]


def test_what_was_chosen_is_shown_and_can_be_overridden(tmp_path, notices):
    table = read(tmp_path, ("外卖评价\n" + CLEAN).encode("gbk"))
    assert table.read_as == {"encoding": "gb18030", "separator": ",", "header_row": 2}
    assert said(notices, "header is line 2")
    assert read(tmp_path, "a,b\né,ü\n".encode("cp850"), encoding="cp850").frame.row(0) == ("é", "ü")
    assert read(tmp_path, CLEAN, header_row=2).columns == ROWS[0]
    assert read(tmp_path, "a:b\n1:2\n", separator=":").columns == ["a", "b"]


cell = st.text(st.sampled_from('ab好 ,;\t"\n|'), max_size=8).map(lambda text: f"x{text}y")


@given(rows=st.lists(st.lists(cell, min_size=3, max_size=3), min_size=1, max_size=6), separator=st.sampled_from(",;\t"))
def test_what_pythons_csv_writer_writes_comes_back(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([HEADER, *rows])
    table = read(tmp_path_factory.getbasetemp(), text.getvalue(), expect=["评分"], encoding="utf-8")
    assert cells(table) == [HEADER, *rows]


@pytest.mark.parametrize("last", ["fine", 'ends with one"'])
def test_a_stray_quote_in_a_tsv_file_swallows_nothing(tmp_path, last):
    rows = [["label", "text"], ["1", '"opens a quote'], ["0", "plain"], ["1", last]]
    assert cells(read(tmp_path, joined(rows, "\t"), "data.tsv")) == rows


def test_cells_stay_as_written(tmp_path):
    values = ["NA", "None", "null", "007", "7"]
    assert read(tmp_path, joined([["a", "b"], *([value, "x"] for value in values)])).strings("a").to_list() == values


def test_one_column_keeps_its_empty_rows_and_its_commas(tmp_path):
    assert read(tmp_path, 'text\n"good, hot"\n\n""\nbad\n\n').strings("text").to_list() == [
        "good, hot",
        None,
        None,
        "bad",
    ]
    assert len(read(tmp_path, "text\ngood, hot\nbad, cold\nlate, wet\n", "texts.txt", expect=["text"])) == 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN + "深圳,好,吃,3\n", "line 6: 4 fields, but the header has 3"),
        ("a.csv", CLEAN + '深圳,"好吃,3\n南京,好,4\n', "line 6: a cell opens with"),
        ("a.csv", "a,b,a \n1,2,3\n", "more than one column is named 'a'"),
        ("a.csv", "a,b\n", "no rows"),
        ("a.csv", "", "is empty"),
        ("a.csv", "a,b\n1," + "x" * 1_000_001, "limit of 1,000,000"),
        ("a.csv", (CLEAN * 3000).encode() + b"\x81\xff\n", "--encoding"),
        ("a.xlsx", b"\x88\x7d\x1c\x00" * 99, "does not open as an Excel workbook"),
        ("a.parquet", CLEAN, "does not open as Parquet"),
        ("a.jsonl", '{"a": 1}\n{"a": \n', "line 2: not JSON"),
        ("a.jsonl", "[1]\n", "line 1: not a JSON object"),
        ("a.docx", CLEAN, "Save it as"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_unreadable_files_get_a_reason(tmp_path, name, content, message):
    with pytest.raises(AddnormError, match=message) as caught:
        read(tmp_path, content, name)
    assert name in str(caught.value)


@pytest.mark.parametrize("cell", ["¥30", "12m²", "20°C", "café", "×2", "😡😡"])
@pytest.mark.parametrize("rows", [2, 300])
def test_utf8_with_few_other_characters_stays_utf8(tmp_path, cell, rows):
    assert read(tmp_path, "id,value\n" + "".join(f"{n},{cell}\n" for n in range(rows))).strings("value")[0] == cell


def test_totals_and_remarks_are_not_trained_on_or_scored_but_are_predicted(tmp_path, homes_model):
    path = tmp_path / "a.csv"
    path.write_text(make_homes(40).write_csv() + "合计,800,,60000000\n制表：销售部,,,\n", "utf-8")
    facts = addnorm.inspect(path, "price")
    assert facts["rows"] == addnorm.load(homes_model).evaluate(path)["rows"] == 40
    assert said(facts["warnings"], "line 42", "total")
    assert len(addnorm.load(homes_model).predict(path)) == 42


def test_a_workbook_keeps_every_digit(tmp_path):
    book = openpyxl.Workbook()
    for row in [["x", "y"], [2.5e-10, "007"], [0.123456789012, True], [3, "1.50"]]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    rows = read_table(tmp_path / "a.xlsx", Settings()).frame.rows()
    assert rows == [("2.5e-10", "007"), ("0.123456789012", "true"), ("3", "1.50")]


def test_a_damaged_byte_is_located(tmp_path):
    with pytest.raises(AddnormError, match="line 6: these bytes are not utf-8"):
        read(tmp_path, CLEAN.encode() + b"\xff", encoding="utf8")


def test_a_workbook_with_a_cover_sheet_a_title_and_blank_rows(tmp_path, notices):
    book = openpyxl.Workbook()
    for number in range(20):
        book.active.append([f"说明 {number}", "内部资料"])
    sheet = book.create_sheet("数据")
    for row in [[], ["外卖评价"], [], [*HEADER, "日期"]]:
        sheet.append(row)
    for city, text, score in ROWS:
        sheet.append([city, text, int(score), datetime.date(2024, 3, 5)])
    sheet.append([" "])
    book.save(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx", Settings(), ["评分"])
    assert cells(table) == [[*HEADER, "日期"], *([*row, "2024-03-05"] for row in ROWS)]
    assert table.read_as == {"sheet": "数据", "header_row": 4}
    assert said(notices, "read sheet '数据'")
    assert len(read_table(tmp_path / "a.xlsx", Settings(sheet="1", header_row=1))) == 19
    with pytest.raises(AddnormError, match="no sheet '数'"):
        read_table(tmp_path / "a.xlsx", Settings(sheet="数"))


def test_typed_sources_agree(tmp_path):
    records = [dict(zip(HEADER, [city, text, int(score)], strict=True)) for city, text, score in ROWS]
    pl.DataFrame(records).write_parquet(tmp_path / "[a].parquet")
    (tmp_path / "a.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    for data in (records, pl.DataFrame(records), pd.DataFrame(records), tmp_path / "[a].parquet", tmp_path / "a.jsonl"):
        assert cells(read_table(data, Settings())) == [HEADER, *ROWS]


def test_awkward_pandas_columns():
    frame = pd.DataFrame(
        {
            0: [1, "two", None],
            "count": pd.array([1, None, 3], dtype="Int64"),
            "kind": pd.Categorical(["a", None, "b"]),
            "when": pd.to_datetime(["2024-03-05", None, "2024-03-07"]),
        }
    )
    assert cells(read_table(frame, Settings()))[:3] == [
        ["0", "count", "kind", "when"],
        ["1", "1", "a", "2024-03-05 00:00:00"],
        ["two", None, None, None],
    ]


def test_valid_utf8_is_never_taken_for_another_encoding(tmp_path):
    rows = [["name", "n"], *([name, str(n)] for n, name in enumerate(["Zoë Çâlîfô-Mägô", "华北", "华南"] * 20))]
    assert read(tmp_path, joined(rows)).frame.rows() == [tuple(row) for row in rows[1:]]

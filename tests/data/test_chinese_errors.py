"""Errors about files, cells, columns and targets are wholly Chinese for the user, and stay English for programs."""

import re
from pathlib import Path

import pytest
import xlsxwriter

import addnorm
from addnorm import AddnormError
from addnorm.analysis.neighbours import read_candidates
from addnorm.core.config import Settings
from addnorm.core.messages import say, using_language
from addnorm.data.io.joining import join_tables
from addnorm.data.io.read import read_table

HAN = "[\u4e00-\u9fff]"
FLAGS = r"--set \"?[\w=,-]+|--task \w+|--[a-z-]+|\w+=\w+|\.[a-z]+"
NAMES = "addnorm|JSON Lines|JSON|SQuAD|CoNLL|SPSS|UTF-8|utf-8|utf-16|gb18030|ANSI|Windows|Unicode|B-PER|PER|Excel"
ROWS = range(40)
TEXTS = [f"第{row}位顾客说，今天的饭菜送得很快，味道也很不错，下次还会再来这家店" for row in ROWS]


def rows(**columns):
    """A table that can be trained on. All its own words are Chinese, so any English in an error is ours."""
    return {"面积": [row * 7 % 23 + 0.5 for row in ROWS], "等级": ["高", "低"] * 20, **columns}


def refusal(action):
    with using_language("zh"), pytest.raises(AddnormError) as caught:
        action()
    return caught.value


def assert_translated(error, english, typed="$^"):
    assert english in error.message and not re.search("[。：（]", error.message)
    assert re.search(f"{HAN}.*[。？]$", str(error)), str(error)
    assert re.findall("[A-Za-z]{2,}", re.sub(f"{typed}|{FLAGS}|{NAMES}", "", str(error))) == [], str(error)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "given", "english"),
    [
        ("表.csv", None, {}, "There is no file 表.csv. Check the path."),
        ("表.csv", "", {}, "is empty"),
        ("表.csv", "甲,乙\n", {}, "has no rows of data"),
        ("表.csv", "甲,乙\n1,2\n", {"header_row": 9}, "has no header at line 9"),
        ("表.csv", "甲,甲\n1,2\n", {}, "line 1: more than one column is named"),
        ("表.csv", "甲,乙\n" + "1,2\n" * 9 + "1,2,3\n", {}, "line 11: 3 fields, but the header has 2"),
        ("表.csv", '甲,乙\n1,2\n3,"4\n', {}, 'a cell opens with "'),
        ("表.csv", "甲,乙\n1,2\n".encode("gb18030"), {"encoding": "utf-8"}, "these bytes are not utf-8"),
        ("表.jsonl", '{"甲": 1}\n7\n', {}, "line 2: not a JSON object"),
        ("表.json", '{"data": [{"paragraphs": [{}]}]}', {}, "article 1, paragraph 1: there is no text"),
        ("表.conll", "我 O\n京 B-LOC\n好 错\n", {}, "is not a tag"),
        ("表.sav", "甲", {}, "is in SPSS's format, which addnorm does not read. Save it as"),
        ("表.xlsx", "<html>", {}, "is a web page"),
        ("表.zip", b"PK\x05\x06" + bytes(18), {}, "holds no file"),
    ],
)
def test_a_bad_file(name, content, given, english):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    assert_translated(refusal(lambda: read_table(name, Settings.of(given))), english, "'context'|XML|doccano")


@pytest.mark.parametrize(
    ("data", "given", "english"),
    [
        ({"面积": [1, 2], "等级": [1]}, {}, "The columns of the input differ in length"),
        (rows(), {"target": "等级别"}, "to use as the target. Did you mean '等级'?"),
        (rows(), {"ignore": ["楼层"]}, "to ignore. Choose from"),
        (rows(), {"target": "面积", "weight": "面积"}, "cannot also be the --weight"),
        (rows(), {"positive": "中"}, "which is no class of"),
        (rows(), {"target": "面积", "cost": {"高": 2}}, "--cost suits one class for each row"),
        (rows(等级=["高"] * 40), {}, "every row has the one class"),
        (rows(等级=[None] * 40), {}, "no row has a value"),
        (rows(等级=["高", "低", "中", "?"] * 10), {}, "in 10 rows (first at row 4)"),
        (rows(等级=["[]"] * 40), {"task": "multilabel"}, "If they have no labels"),
        (rows(面积=[1] * 40), {}, "has no column to learn '等级' from ('面积': "),
        ({"等级": ["高", "低"] * 20}, {}, "(it is the only one)"),
        ({"面积": [1, 2], "等级": ["高", "低"]}, {}, "has 2 labelled rows"),
        (rows(备注=["好", "差"] * 20), {"types": {"备注": "date"}}, "no cell reads as a date"),
        (rows(权重=[-1] + [1] * 39), {"weight": "权重"}, "is not a weight (1 such cell)"),
        (rows(时间=[1] * 40), {"split_by_time": "时间"}, "no row is later than another"),
        ({"文本": TEXTS, "等级": [[[0, 99, "人"]]] * 40}, {}, "marks nothing in a text of"),
    ],
)
def test_data_that_cannot_be_trained_on(data, given, english):
    error = refusal(lambda: addnorm.fit(data, out="模型", **{"target": "等级", **given}))
    assert_translated(error, english, "category 或 number")


def test_the_second_file_of_similar_names_its_own_flag():
    data = {"问题": TEXTS, "回答": TEXTS[::-1]}
    error = refusal(lambda: read_candidates(data, None, Settings.of({}), [], TEXTS))
    assert_translated(error, "Name the one to read with --to-column.")
    assert "--to-column" in str(error)


def test_joined_sheets_keep_their_chinese_names():
    with xlsxwriter.Workbook("表.xlsx") as book:
        book.add_worksheet("一月").write_column(0, 0, ["面积", 1, 2])
    table = join_tables([read_table("表.xlsx", Settings.of({}))] * 3)
    assert table.source == " + ".join(["表.xlsx (sheet '一月')"] * 3)
    with using_language("zh"):
        assert say(table.source) == " + ".join(["表.xlsx（工作表 '一月'）"] * 3)

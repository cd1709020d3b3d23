"""Word lists: finding their terms in a text, and reading them as people save them."""

import json

import pytest
import xlsxwriter
from conftest import said
from hypothesis import given
from hypothesis import strategies as st

from addnorm import AddnormError
from addnorm.data.text.word_files import read_words
from addnorm.data.text.word_list import WordList

TERMS = {"LOC": ["北京", "上海", "杭州"], "PER": ["张三", "李四"]}
LONG = "北京,LOC\n上海,LOC\n杭州,LOC\n张三,PER\n李四,PER\n"


@given(st.text("北京大学", max_size=20), st.sets(st.text("北京大学", min_size=1, max_size=4), max_size=8))
def test_matches_are_those_of_an_exhaustive_search(text, terms):
    every = [(a, b) for a in range(len(text)) for b in range(a + 1, len(text) + 1) if text[a:b] in terms]
    assert [span[:2] for span in WordList({"X": list(terms)}).matches(text)] == every


def test_a_term_is_a_whole_word_in_any_case_width_or_spacing():
    words = WordList({"ORG": ["New York Times", "ｉｂｍ", "トヨタ"], "LOC": ["york"]})
    found = words.matches("IBM和new  york\ntimes，Yorkshire ibms トヨタが")
    expected = [("IBM", "ORG"), ("new  york\ntimes", "ORG"), ("york", "LOC"), ("トヨタ", "ORG")]
    assert [(span.text, span.kind) for span in found] == expected


@pytest.mark.parametrize("types", [["LOC", "PER"], []], ids=["marked", "unmarked"])
@pytest.mark.parametrize(
    ("name", "encoding", "content"),
    [
        ("w.csv", "utf-8", "term,type\n" + LONG),
        ("w.csv", "gbk", "公司常用的词语和类型一览表\n\n词语,类别\n" + LONG.replace("\n", "\r\n") + ",\n"),
        ("w.csv", "utf-8-sig", LONG),
        ("w.csv", "utf-8", "名字,类别\n" + LONG + " 北京 , loc\n"),
        ("w.txt", "utf-8", "词语 类型\n" + LONG.replace(",", " 300 ")),
        ("w.txt", "utf-8", LONG.replace(",", "：")),
        ("w.csv", "utf-8", "type,terms\nLOC,北京、上海、杭州\nPER,张三; 李四\n"),
        ("w.json", "utf-8", json.dumps(TERMS)),
        ("w.csv", "utf-8", "LOC,PER,备注\n北京,张三,常用\n上海,李四,\n杭州,,\n"),
        ("w.txt", "utf-8", LONG.replace(",", "\t")),
        ("w.txt", "utf-8", LONG.replace(",", " ")),
        (
            "w.csv",
            "utf-8",
            "序号;Type;Term;备注\n1;LOC;北京;首都\n2;LOC;上海;\n3;LOC;杭州;\n4;PER;张三;\n5;PER;李四;\n",
        ),
        ("w.csv", "utf-8", "LOC,PER\n北京,张三\n上海,李四\n杭州,\n"),
    ],
)
def test_a_list_reads_the_same_however_it_is_saved(tmp_path, name, encoding, content, types):
    (tmp_path / name).write_bytes(content.encode(encoding))
    assert read_words(str(tmp_path / name), types).terms == TERMS


@pytest.mark.parametrize(
    ("content", "terms"),
    [
        ("term,type\n10086,phone\n95588,phone\n", {"phone": ["10086", "95588"]}),
        ("name,phone\n张三,10086\n李四,95588\n", {"name": ["张三", "李四"], "phone": ["10086", "95588"]}),
        ("name,category\n张三,手机\n", {"category": ["手机"], "name": ["张三"]}),
    ],
)
def test_terms_may_be_numbers_and_types_may_have_the_names_of_headers(tmp_path, content, terms):
    (tmp_path / "w.csv").write_text(content, encoding="utf-8")
    assert read_words(str(tmp_path / "w.csv"), ["category", "name", "phone"]).terms == terms


def test_a_sheet_takes_the_spelling_of_the_marked_types(tmp_path, notices):
    with xlsxwriter.Workbook(tmp_path / "w.xlsx") as book:
        sheet = book.add_worksheet()
        for place, row in enumerate([["名称", "类型"], ["北京", "ｌｏｃ"], [12306, "Org"], ["长" * 101, "loc"]]):
            sheet.write_row(place, 0, row)
    assert read_words(str(tmp_path / "w.xlsx"), ["LOC", "PER"]).terms == {"LOC": ["北京"], "Org": ["12306"]}
    assert said(notices, "1 term of more than 100") and said(notices, "no row is marked with: 'Org'")


@pytest.mark.parametrize("content", ["北京\n上海\n", "词语\n北京\n上海\n", "LOC\n北京\n上海\n", "北京 300\n上海 20\n"])
@pytest.mark.parametrize("name", ["w.csv", "w.txt"])
def test_a_single_column_has_the_only_type(tmp_path, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8")
    assert read_words(str(tmp_path / name), ["LOC"]).terms == {"LOC": ["北京", "上海"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("红楼梦,BOOK\n联想,ORG\n华为,ORG\n", "header or a term"),
        ("北京\n上海\n", "does not show the terms' types"),
        ("term,type\n北京,地名\n张三,人名\n", "are none of those that the texts are marked with"),
        ("term,type\n北京,LOC\n上海,\n", "line 3|row 2"),
        ("全称,简称,type\n北京市,北京,LOC\n上海市,上海,LOC\n", "could hold the terms"),
    ],
)
def test_an_unclear_list_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "w.csv").write_text(content, encoding="utf-8")
    with pytest.raises(AddnormError, match=cause):
        read_words(str(tmp_path / "w.csv"), ["LOC", "PER"])

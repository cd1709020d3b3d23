"""Exports that are not clean CSV, the kind of a file, and the task that a file is taken for."""

import csv
import io
import json
import zipfile

import polars as pl
import pytest
import xlwt
from conftest import make_reviews, said, write_json_lines
from hypothesis import given, settings
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

import addnorm
from addnorm import AddnormError
from addnorm.core.config import Settings
from addnorm.data.corpus.reader import Corpus
from addnorm.data.io import limits
from addnorm.data.io.dialect import split_records, without_guards
from addnorm.data.io.kinds import Kind, file_kind
from addnorm.data.io.lines import is_lines, read_line_table
from addnorm.data.io.read import read_table
from addnorm.data.io.strays import without_far_strays
from addnorm.data.text.texts import read_texts

HEADER = ["日期", "商户", "金额", "单号", "分类"]
ROWS = [
    [
        f"2025-03-{1 + n:02}",
        ["青禾面馆", "云间百货", "晨光书店"][n % 3],
        f"{n * 7.5 + 3:.2f}",
        f"00{n:022}",
        "餐购"[n % 2],
    ]
    for n in range(20)
]


def export(cell, separator=",", end="\n", header=None):
    lines = [(header or separator).join(map(str if header else cell, HEADER))]
    return "\n".join([*lines, *(separator.join(map(cell, row)) + end.strip("\n") for row in ROWS)]) + "\n"


def cells_of(table):
    return [table.columns, *map(list, zip(*(table.strings(name) for name in table.columns), strict=True))]


EXPORTS = {
    "tabs after.csv": export("{}\t".format, header=","),
    "tabs before.csv": export("\t{}".format, header=","),
    "tabs inside quotes.csv": "账户明细\n\n" + export('"{}  \t"'.format, end=",\n", header=","),
    "tabs after quotes.csv": export('"{}"\t'.format, header=","),
    "tabs before quotes.csv": export('\t"{}"'.format, header=","),
    "spaces around quotes.csv": export(' "{}"  '.format, ";"),
    "spaces after quotes.tsv": export('"{}" '.format, "\t"),
    "equals.csv": export('="{}"'.format),
    "equals in quotes.csv": export('"=""{}"""'.format),
    "equals.xls": export('="{}"'.format, "\t"),
    "backticks.csv": export("`{}".format, header=","),
    "commas.xlsx": export(str),
    "spaces.csv": export(str, " "),
    "aligned.txt": export("{:>26}".format, " "),
    "spaces.dat": export('"{}"'.format, " "),
}


@pytest.mark.parametrize("expect", [[], ["分类"]])
@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_reads_as_the_clean_table(tmp_path, name, expect):
    (tmp_path / name).write_bytes(EXPORTS[name].replace("\n", "\r\n").encode("gbk"))
    assert cells_of(read_table(tmp_path / name, Settings(), expect)) == [HEADER, *ROWS]
    assert file_kind(tmp_path / name, Settings(), expect) is Kind.DELIMITED


SENTENCES = [f"我在{city}等了{n}分钟" for n in range(10) for city in ("北京", "上海")]
SAMPLES = {
    "a.csv": export(str),
    "a.tsv": export(str, "\t"),
    "a.xls": EXPORTS["equals.xls"],
    "spaces.txt": export(str, " "),
    "a.jsonl": "".join(json.dumps({"text": text, "n": len(text)}, ensure_ascii=False) + "\n" for text in SENTENCES),
    "a.json": json.dumps([{"text": text} for text in SENTENCES], ensure_ascii=False, indent=2) + "\n",
    "fasttext.txt": "".join(f"__label__{text[2:4]} {text}\n" for text in SENTENCES),
    "conll.txt": "".join(f"我 O\n在 O\n{text[2]} B-LOC\n{text[3]} I-LOC\n等 O\n\n" for text in SENTENCES),
}
SAVES = {
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "ANSI": lambda text: text.replace("\n", "\r\n").encode("gbk"),
    "Unicode text": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "old Mac": lambda text: text.replace("\n", "\r").encode(),
    "typed": lambda text: f"\n{text}\n\n".encode(),
    "no last line break": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_reads_the_same_when_saved_again(tmp_path, name, save):
    (tmp_path / name).write_bytes(SAMPLES[name].encode())
    (again := tmp_path / f"again {name.upper()}").write_bytes(SAVES[save](SAMPLES[name]))
    assert len(expected := cells_of(read_table(tmp_path / name, Settings()))) == 21
    assert cells_of(read_table(again, Settings())) == expected


def test_a_guarded_export_has_a_date_and_an_amount(tmp_path):
    (tmp_path / "a.xls").write_text(EXPORTS["equals.xls"].replace("2025-03-", "202503"), encoding="gbk")
    columns = addnorm.inspect(tmp_path / "a.xls", "分类")["columns"]
    assert (columns["日期"]["type"], columns["金额"]["type"]) == ("date", "number")


def test_the_summary_below_a_statement_is_no_data(tmp_path, notices):
    summary = ["-" * 40, "共20笔记录", "已收入:0笔,0.00元", "已支出:20笔,1485.00元", "", "导出时间:[2025-04-01]"]
    (path := tmp_path / "a.csv").write_text(export(str) + "\n".join(summary), encoding="utf-8")
    assert cells_of(read_table(path, Settings())) == [HEADER, *ROWS] and said(notices, "5 lines", "line 22")
    path.write_text(export(str) + "总交易单数,总交易额,,,\n20,1485.00,,,\n", encoding="utf-8")
    assert cells_of(read_table(path, Settings())) == [HEADER, *ROWS]
    for more in ("待定,云间百货\n待定,青禾面馆\n", "-----\n" + ",".join(ROWS[0])):
        path.write_text(export(str) + more, encoding="utf-8")
        assert len(read_table(path, Settings())) == 22


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("a.tsv", [["code", "label"], *([f"int x = f({n});", str(n % 2)] for n in range(20))]),
        ("a.tsv", [["verse", "label"], *([f"and the {n}th wave" + ",,."[n % 3], str(n % 2)] for n in range(20))]),
        ("a.csv", [["question", "query"], *([f"all of {n}", f"SELECT `a`,`b`,`c` FROM t{n}"] for n in range(20))]),
        ("a.csv", [["product name"], *([f"iPhone {n}"] for n in range(20))]),
        ("a.xls", [["review"], *([f"第{n}单很好吃"] for n in range(20))]),
    ],
    ids=["semicolons", "commas", "backticks", "spaces", "one column"],
)
def test_cells_that_look_like_an_exports_marks_stay_whole(tmp_path, name, rows):
    with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter="\t" if name == "a.tsv" else ",").writerows(rows)
    assert cells_of(read_table(tmp_path / name, Settings())) == rows


@pytest.mark.parametrize(
    "line", ["send text now{}", "Dinner at Joe, {}.50", "shoes paid 1,9{:02}", "好吃,2024-03-{:02}"]
)
def test_lines_that_happen_to_split_evenly_are_texts_to_predict(tmp_path, line):
    (tmp_path / "a.txt").write_text("\n".join(map(line.format, range(1, 25))), encoding="utf-8")
    assert is_lines(tmp_path / "a.txt", "text", Settings())


def test_aligned_columns_below_comments_and_with_an_empty_cell(tmp_path):
    lines = ["# Monthly means from the station", *(f"{a:>6}{b:>8}{c:>8}" for a, b, c in [("year", "month", "value")])]
    lines += [f"{2000 + n:>6}{1 + n % 12:>8}{n * 1.5:>8}" for n in range(30)]
    (path := tmp_path / "a.txt").write_text("\n".join(lines))
    assert read_table(path, Settings(), ["value"]).frame.row(1, named=True) == {
        "year": "2001",
        "month": "2",
        "value": "1.5",
    }
    path.write_text("\n".join([*lines, f"{2040:>6}{'':>8}{7.5:>8}"]))
    with pytest.raises(AddnormError, match="line 33: 2 cells for 3 columns"):
        read_table(path, Settings(), ["value"])


def test_one_damaged_byte_is_found_and_is_no_other_encoding(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("It’s a café by the sea.\n".encode() * 23 + b"so \xe4 on\n")
    with pytest.raises(AddnormError, match="line 24: these bytes are not utf-8"):
        read_texts(path, Settings())


def test_two_single_spaces_enclose_an_empty_cell(tmp_path):
    rows = [[str(n), "" if n % 4 == 1 else str(n % 7), str(n * n), str(900 + 13 * n)] for n in range(30)]
    (tmp_path / "a.csv").write_text("\n".join(map(" ".join, [["id", "age", "power", "price"], *rows])))
    assert read_table(tmp_path / "a.csv", Settings()).frame.rows() == list(map(tuple, rows))
    assert addnorm.inspect(tmp_path / "a.csv", "price")["task"] == "regress"


@pytest.mark.parametrize("cell", ["iPhone {}", "2024-01-{:02} 10:30", "it took {} minutes", "第 {} 单 很好"])
def test_spaces_within_the_cells_of_one_column_do_not_split_it(tmp_path, cell):
    (tmp_path / "a.csv").write_text("\n".join(["what", *map(cell.format, range(1, 25))]), encoding="utf-8")
    assert read_table(tmp_path / "a.csv", Settings()).columns == ["what"]


def test_full_width_commas_separate_the_columns_that_the_user_names(tmp_path):
    (tmp_path / "a.txt").write_text(export(str, "，"), encoding="utf-8")
    assert cells_of(read_table(tmp_path / "a.txt", Settings(), ["分类"])) == [HEADER, *ROWS]


def write_xls(path, stray):
    book = xlwt.Workbook()
    book.add_sheet("notes")
    sheet = book.add_sheet("a&b")
    for row, cells in enumerate([HEADER, *ROWS]):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell)
    sheet.write(*stray, "x")
    book.save(path)


def write_ods(path, stray):
    def row(cells, before=""):
        cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
        return f"<table:table-row>{before}{''.join(map(cell.format, cells))}</table:table-row>"

    empty = stray[0] - 1 - len(ROWS)
    gap = f'<table:table-row table:number-rows-repeated="{empty}"><table:table-cell/></table:table-row>'
    far = row(["x"], f'<table:table-cell table:number-columns-repeated="{stray[1]}"/>')
    table = f'<table:table table:name="a&amp;b">{"".join(map(row, [HEADER, *ROWS]))}{gap}{far}</table:table>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:body><office:spreadsheet>{table}</office:spreadsheet></office:body>")


@pytest.mark.parametrize(
    ("name", "write", "stray", "cell"),
    [("a.xls", write_xls, (65_535, 255), "IV65536"), ("a.ods", write_ods, (1_048_575, 16_383), "XFD1048576")],
)
def test_a_stray_cell_in_the_far_corner_never_reaches_calamine(tmp_path, notices, name, write, stray, cell):
    write(tmp_path / name, stray)
    book = CalamineWorkbook.from_filelike(io.BytesIO(without_far_strays((tmp_path / name).read_bytes())[0]))
    assert book.get_sheet_by_name("a&b").end == (len(ROWS), len(HEADER) - 1)
    assert cells_of(read_table(tmp_path / name, Settings())) == [HEADER, *ROWS] and said(notices, "stray", cell)


def test_a_workbook_named_csv_is_read(tmp_path):
    pl.DataFrame(ROWS, HEADER, orient="row").write_excel(tmp_path / "a.xlsx")
    assert cells_of(read_table((tmp_path / "a.xlsx").rename(tmp_path / "a.csv"), Settings())) == [HEADER, *ROWS]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.text('a好", \t\n=;', max_size=7), min_size=2, max_size=2), min_size=1, max_size=4),
    st.sampled_from(",;"),
    st.sampled_from([("", ""), ("", "\t"), ("", "  "), ("\t", ""), (" ", " "), ("=", "")]),
)
def test_padding_and_guards_leave_quoted_cells_as_the_csv_module_reads_them(rows, separator, around):
    def quoted(cell):
        csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="").writerow([cell])
        return text.getvalue().join(around)

    rows = [[f"x{cell}" for cell in row] for row in rows]
    text = "".join(separator.join(map(quoted, row)) + "\n" for row in rows)
    assert [cells for _, cells in split_records(lambda: [without_guards(text, separator)], separator, "a")()] == rows


@pytest.mark.parametrize("encoding", ["utf-8-sig", "gb18030", "utf-16"])
@pytest.mark.parametrize("count", [30, 9000])  # The second file is longer than the part that shows its encoding.
def test_every_reader_of_lines_detects_the_encoding(tmp_path, encoding, count):
    texts = [f"第{n}天，我们从城里出发，一直走到了很远的地方。" for n in range(count)]
    (path := tmp_path / "a.txt").write_text("\n".join(texts) + "\n", encoding=encoding)
    assert [line for line in Corpus.open(path, Settings()).lines() if line] == texts
    assert read_texts(path, Settings())[1] == texts == read_line_table(path, "text", Settings()).texts("text")


def test_a_nul_on_any_line_of_a_file_of_texts_is_refused(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b"good food\n" * 5 + b"cold\0soup\n")
    for read in (lambda: read_texts(path, Settings()), lambda: read_line_table(path, "text", Settings())):
        with pytest.raises(AddnormError, match="line 6: NUL"):
            read()


def test_one_long_line_is_not_misread_where_its_start_is_cut(tmp_path):
    (path := tmp_path / "a.txt").write_text("好" * limits.HEAD_BYTES, encoding="utf-8")
    assert "".join(Corpus.open(path, Settings()).lines()) == "好" * limits.HEAD_BYTES


@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.jsonl", "a.xlsx", "a.parquet"])
def test_one_limit_serves_every_file_that_is_read_whole(tmp_path, monkeypatch, name):
    (path := tmp_path / name).write_text("很好吃\n" * 50, encoding="utf-8")
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100)
    for read in (read_table, read_texts):
        with pytest.raises(AddnormError, match="past the limit"):
            read(path, Settings())


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, records in files.items():
            archive.writestr(name, "".join(json.dumps(record) + "\n" for record in records))
    return path


def test_doccanos_zip_has_a_file_for_each_annotator_and_other_files_are_not_joined(tmp_path):
    rows = make_reviews(40).unique("review", maintain_order=True).select("review", "label").rows()

    def part(first, last):
        return [
            {"id": n, "text": text, "label": [label] * (first <= n < last), "Comments": []}
            for n, (text, label) in enumerate(rows)
        ]

    path = write_zip(tmp_path / "a.zip", {"anna.jsonl": part(0, 25), "ben.jsonl": part(15, 40)})
    facts = addnorm.inspect(path)
    assert (facts["task"], facts["rows"]) == ("classify", len(rows))
    plain = [{"text": text, "label": label} for text, label in rows]
    for files in ({"train.jsonl": part(0, 40), "test.jsonl": part(0, 40)}, {"a.jsonl": plain, "b.jsonl": plain}):
        with pytest.raises(AddnormError, match="Unpack it first"):
            addnorm.inspect(write_zip(path, files))


def test_doccanos_zips_of_translations_and_of_fasttext(tmp_path):
    def part(first, last):
        return [
            {"id": n, "text": f"他在第{n}年开了书店", "label": [f"he opened it in year {n}"] * (first <= n < last)}
            | {"Comments": []}
            for n in range(60)
        ]

    files = {"a.jsonl": part(0, 25), "b.jsonl": part(20, 45), "c.jsonl": part(45, 60), "d.jsonl": []}
    facts = addnorm.inspect(write_zip(tmp_path / "a.zip", files))
    assert (facts["task"], sum(facts["split"].values())) == ("translate", 60)
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("a.txt", "".join(f"__label__{'好差'[n % 2]} 第{n}单的饭菜味道 \n" for n in range(40)))
        archive.writestr("b.txt", "".join(f" 第{n}单的饭菜味道 \n" for n in range(40)))
    assert addnorm.inspect(tmp_path / "b.zip")["rows"] == 40


@pytest.mark.parametrize("name", ["a.jsonl", "a.txt", "a.json"])
@pytest.mark.parametrize("dump", [json.dumps, lambda records: "\n".join(map(json.dumps, records))])
def test_json_is_read_by_its_content(tmp_path, name, dump):
    (tmp_path / name).write_text(dump([dict(zip(HEADER, row, strict=True)) for row in ROWS]))
    assert cells_of(read_table(tmp_path / name, Settings())) == [HEADER, *ROWS]


def stories(**columns):
    return [
        {"text": f"他在第{n}年开了一家书店，生意很好。", **{name: cell(n) for name, cell in columns.items()}}
        for n in range(60)
    ]


@pytest.mark.parametrize(
    "cell",
    [
        lambda n: [{"event_type": "创办", "trigger": f"开了第{n}家", "arguments": [{"role": "人", "argument": "他"}]}],
        lambda n: {"kind": "创办", "year": n % 3},
        lambda n: [n / 7, n / 9, 0.5],
    ],
    ids=["events", "few records", "vectors"],
)
def test_nested_records_are_neither_texts_nor_classes(tmp_path, cell):
    path = write_json_lines(tmp_path / "a.jsonl", stories(events=cell))
    for command in (addnorm.inspect, addnorm.fit):
        with pytest.raises(AddnormError, match="'events' holds nested records"):
            command(path, "events")


@pytest.mark.parametrize("target", [lambda n: {"span": f"第{n}年的书店", "at": n}, lambda n: f"第{n}年的书店很赚钱"])
def test_a_target_beside_a_label_is_asked_about(tmp_path, target):
    path = write_json_lines(tmp_path / "a.jsonl", stories(target=target, label=lambda n: "真假"[n % 2]))
    assert addnorm.inspect(path)["task"] is None and addnorm.inspect(path, "label")["task"] == "classify"
    with pytest.raises(AddnormError, match="--target"):
        addnorm.fit(path)


def test_a_target_beside_classes_of_any_name_is_asked_about(tmp_path):
    records = stories(target=lambda n: f"第{n}年的书店很赚钱", stance=lambda n: "真假"[n % 2])
    with pytest.raises(AddnormError, match=r"classes in 'stance'.*--target"):
        addnorm.inspect(path := write_json_lines(tmp_path / "a.jsonl", records))
    assert addnorm.inspect(path, "target", source="text")["task"] == "translate"


def test_inspect_takes_files_for_a_corpus_only_if_they_hold_nothing_but_text(tmp_path):
    def task(columns):
        paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
        for path, part in zip(paths, pl.DataFrame(stories(**columns)).iter_slices(30), strict=True):
            part.write_csv(path)
        return addnorm.inspect(paths)["task"]

    assert task({"id": lambda n: n}) == "pretrain"
    assert task({"label": lambda n: "好差"[n % 2]}) == "classify"
    assert task({"情感": lambda n: "好差"[n % 2]}) is None
    with pytest.raises(AddnormError, match="is a folder"):
        addnorm.inspect(tmp_path)


def test_inspect_and_fit_agree_on_raw_text_and_on_folders_of_classes(tmp_path, notices):
    for n, story in enumerate(stories()):
        (folder := tmp_path / "all" / "好差"[n % 2]).mkdir(parents=True, exist_ok=True)
        (folder / f"{n}.txt").write_text(story["text"], encoding="utf-8")
    assert addnorm.inspect(tmp_path / "all")["task"] == "classify" and said(notices, "--task pretrain")
    assert addnorm.inspect(tmp_path / "all", task="pretrain")["task"] == "pretrain"
    (path := tmp_path / "a.txt").write_text("\n".join(story["text"] for story in stories()), encoding="utf-8")
    assert addnorm.inspect(path)["task"] == "pretrain"
    with pytest.raises(AddnormError, match="addnorm pretrain"):
        addnorm.fit(path)

"""Reading entities, answers and labels as people save them."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import as_results, said, write_json_lines
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities

import addnorm
from addnorm import AddnormError
from addnorm.core.config import Settings
from addnorm.data.io.bio import chunks, parse_tag
from addnorm.data.io.read import read_table
from addnorm.data.io.write import write_table
from addnorm.tasks.choice import choose_task

SENTENCES = ["张三在北京大学读书", "今天下雨", "李四去了京", "王五到上海"]
ENTITIES = [[(0, 2, "PER"), (3, 7, "ORG")], [], [(0, 2, "PER"), (4, 5, "LOC")], [(0, 2, "PER"), (3, 5, "LOC")]]


def truth_of(data, **given):
    settings = Settings.of(given)
    table = read_table(data, settings)
    task, _ = choose_task(table, settings)
    task = task.find(table, settings)
    table = task.labelled(table, settings)
    task = task.fitted(table, list(range(len(table))), settings)
    return task, table, task.encode(table)


def entities_in(data, **given):
    task, table, truth = truth_of(data, **given)
    for text, spans in zip(table.texts(task.text), truth, strict=True):
        assert all(text[span.start : span.end] == span.text for span in spans)
    return table.texts(task.text), [[(span.start, span.end, span.kind) for span in spans] for spans in truth]


def conll(letters, gap="\t", newline="\n"):
    """`letters` mark an entity's beginning, middle and end, and a lone token."""
    blocks = []
    for text, spans in zip(SENTENCES, ENTITIES, strict=True):
        tags = ["O"] * len(text)
        for start, end, kind in spans:
            places = letters[3] if end - start == 1 else letters[0] + letters[1] * (end - start - 2) + letters[2]
            tags[start:end] = [f"{place}-{kind}" for place in places]
        blocks.append("".join(token + gap + tag + newline for token, tag in zip(text, tags, strict=True)))
    return newline.join(blocks)


@pytest.mark.parametrize("letters", ["BIIB", "BIES", "BMES", "BILU", "biib"])
@pytest.mark.parametrize(
    ("name", "gap", "newline", "encoding"),
    [
        ("a.conll", "\t", "\n", "utf-8"),
        ("a.txt", " ", "\r\n", "gb18030"),
        ("a.tsv", "\t", "\n", "utf-8-sig"),
        ("a.BMES", " n x ", "\r", "utf-16"),
    ],
)
def test_every_scheme_gives_the_same_entities(tmp_path, letters, name, gap, newline, encoding):
    (tmp_path / name).write_bytes(conll(letters, gap, newline).encode(encoding))
    assert entities_in(tmp_path / name) == (SENTENCES, ENTITIES)


def test_inspect_takes_a_conll_text_file_for_entities_and_not_for_a_corpus(tmp_path):
    (tmp_path / "a.txt").write_text(conll("BIIB", " "), encoding="utf-8")
    assert addnorm.inspect(tmp_path / "a.txt")["task"] == "tag"


SPELLINGS = {
    "doccano": lambda text, spans: {"id": 1, "text": text, "label": spans},
    "older doccano": lambda text, spans: {"data": text, "labels": spans},
    "doccano with relations": lambda text, spans: {
        "text": text,
        "entities": [{"id": 7, "label": kind, "start_offset": start, "end_offset": end} for start, end, kind in spans],
        "relations": [],
    },
    "CLUENER, whose ends are inclusive": lambda text, spans: {
        "text": text,
        "label": {kind: {text[start:end]: [[start, end - 1]]} for start, end, kind in spans},
    },
    "inclusive, unsaid": lambda text, spans: {"text": text, "label": [[a, b - 1, kind] for a, b, kind in spans]},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".csv", ".parquet"])
def test_span_files_give_the_same_entities(tmp_path, spelling, suffix):
    records = [SPELLINGS[spelling](*row) for row in zip(SENTENCES, ENTITIES, strict=True)]
    path = write_json_lines(tmp_path / f"a{suffix}", records)
    if suffix == ".csv":
        pd.DataFrame(records).to_csv(path, index=False)
    elif suffix == ".parquet":
        read_table(records, Settings()).frame.write_parquet(path)
    assert entities_in(path) == (SENTENCES, ENTITIES)


def test_inclusive_ends_can_be_declared(notices):
    assert entities_in([{"text": "一二三四", "label": [[0, 1, "A"]]}], span_ends="inclusive")[1] == [[(0, 2, "A")]]
    assert said(notices, "last character", "span_ends")


def test_spaces_and_invisible_characters_do_not_shift_later_tags(tmp_path):
    lines = ["北\tB-LOC", "里\tI-LOC", " \tI-LOC", "1\tI-LOC", "\u200b\tI-LOC", "号\tI-LOC", "的\tO", "张\tB-PER"]
    (tmp_path / "a.conll").write_text("\n".join(lines), encoding="utf-8")
    assert entities_in(tmp_path / "a.conll") == (["北里 1\u200b号的张"], [[(0, 6, "LOC"), (7, 8, "PER")]])


def test_words_are_joined_by_spaces(tmp_path):
    (tmp_path / "a.conll").write_text("-DOCSTART- -X- O\n\nNew NNP B-LOC\nYork NNP I-LOC\nis VB O\n# NN O\n")
    assert entities_in(tmp_path / "a.conll") == (["New York is #"], [[(0, 8, "LOC")]])


@given(st.lists(st.sampled_from(["O", *(f"{place}-{kind}" for place in "BIES" for kind in "XY")]), max_size=12))
def test_broken_sequences_are_repaired_as_seqeval_does(tags):
    assert chunks([parse_tag(tag) for tag in tags]) == [(a, b + 1, kind) for kind, a, b in get_entities(tags)]


def test_repairs_are_reported_and_overlaps_kept(tmp_path, notices):
    (tmp_path / "a.conll").write_text("我\tO\n张\tI-PER\n三\tI-PER\n京\tI-LOC\n", encoding="utf-8")
    assert entities_in(tmp_path / "a.conll")[1] == [[(1, 3, "PER"), (3, 4, "LOC")]]
    assert said(notices, "2 tags", "line 2")
    assert entities_in([{"text": "北京大学", "label": [[0, 4, "ORG"], [0, 2, "LOC"]]}])[1] == [
        [(0, 2, "LOC"), (0, 4, "ORG")]
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.conll", "我\tO\n京\tX-LOC\n", "line 2: 'X-LOC' is not a tag"),
        ("a.conll", "我\tO\n\n你\tO\n\n他\tO\n\n她\tO\n", "0 types of entity"),
        ("a.jsonl", '{"text": "北京", "label": [[0, 9, "LOC"]]}', "line 1: the 'LOC' from 0 to 9 marks nothing"),
        (
            "a.jsonl",
            '{"text": "北京", "label": [[0, 2, "LOC"]]}\n{"text": "北京", "label": "x"}',
            "line 2, column 'label'",
        ),
        ("a.json", '{"data": [{"paragraphs": [{"context": "x", "qas": [{}]}]}]}', "paragraph 1, question 1"),
        ("a.json", '{"data": [{"paragraphs": ', "not whole JSON"),
        ("a.json", "[1, 2]", "neither"),
    ],
)
def test_bad_annotations_say_where(run, tmp_path, name, content, message):
    (tmp_path / name).write_text(content, encoding="utf-8")
    result = run("fit", name)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


CONTEXT = "北京是首都。他住在北京，在清华读书。"


def answers_in(data, **given):
    return [[(span.start, span.text) for span in spans] for spans in truth_of(data, **given)[2]]


def test_offsets_are_respected_repaired_or_reported(tmp_path, notices):
    asked = [("北京", 9), ("清华", 2), ("北京", 3), ("上海", 0)]
    qas = [{"question": "哪里？", "answers": [{"text": text, "answer_start": start}]} for text, start in asked]
    qas.append({"question": "谁？", "is_impossible": True, "answers": [], "plausible_answers": qas[0]["answers"]})
    (tmp_path / "a.json").write_text(
        json.dumps({"data": [{"paragraphs": [{"context": CONTEXT, "qas": qas}]}]}, indent=1)
    )
    assert answers_in(tmp_path / "a.json") == [[(9, "北京")], [(13, "清华")], [(-1, "北京")], [(-1, "上海")], []]
    assert said(notices, "1 answer (first at question 2)", "did not match")
    assert said(notices, "2 answers (first at question 3)", "could not be placed")


def test_a_table_of_plain_answers(tmp_path):
    rows = {"问题": ["在哪里读书？", "他有几岁？", "首都是？"], "文章": [CONTEXT] * 3, "答案": [" 清华", None, "首都"]}
    pl.DataFrame(rows).write_excel(tmp_path / "a.xlsx")
    assert answers_in(tmp_path / "a.xlsx", empty_labels="none") == [[(13, "清华")], [], [(3, "首都")]]
    assert answers_in(tmp_path / "a.xlsx") == [[(13, "清华")], [(3, "首都")]]


def test_the_datasets_library_spelling_of_answers():
    row = {"question": "哪里", "context": CONTEXT, "answers": {"text": ["北京", "清华"], "answer_start": [9, 13]}}
    assert answers_in(pl.DataFrame([row])) == answers_in([row]) == [[(9, "北京"), (13, "清华")]]


def test_answers_in_other_words_are_refused():
    with pytest.raises(AddnormError, match="no answer is a stretch"):
        addnorm.inspect([{"question": "好吗", "context": CONTEXT, "answer": "不好"}] * 9, task="answer")


LABELS = [["物流", "质量"], [], ["质量"], ["物流"], ["价格", "物流"], ["价格"]]
MARKS = [[0, 1, 1, 0], [0, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [1, 1, 0, 0], [1, 0, 0, 0]]


@pytest.mark.parametrize(
    "spell", ["|".join, " ｜ ".join, "，".join, "、".join, ";".join, "/".join, list, str, json.dumps]
)
def test_labels_in_one_cell(spell):
    task, _, truth = truth_of({"label": [spell(row) for row in LABELS], "x": list(range(6))}, empty_labels="none")
    assert (task.name, task.classes, truth.tolist()) == ("multilabel", ["价格", "物流", "质量"], MARKS)


@pytest.mark.parametrize(("no", "yes"), [(0, 1), ("否", "是"), (None, "√"), ("FALSE", "True"), (0.0, 1.0)])
@pytest.mark.parametrize("target", ["价格,物流，质量", ["价格", "物流", "质量"]])
def test_labels_in_several_columns(no, yes, target):
    columns = {name: [yes if name in row else no for row in LABELS] for name in ("价格", "物流", "质量")}
    _, table, truth = truth_of({**columns, "x": list(range(6))}, target=target, empty_labels="none")
    assert truth.tolist() == MARKS and not set(columns) & set(table.columns)


@pytest.mark.parametrize("cells", [["A+", "A", "AB+", "B"], ["N/A", "yes", "no", "no"], ["1,5", "2", "3,25", "1"]])
def test_a_mark_inside_a_class_is_no_separator(cells):
    assert addnorm.inspect({"label": cells * 5, "x": list(range(20))}, missing_labels=[])["task"] != "multilabel"


def test_several_targets_must_be_marks():
    rows = {"a": [0, 1, 1, 0], "b": [1, 0, 3, 0], "x": [1, 2, 3, 4]}
    with pytest.raises(AddnormError, match="row 3, column 'b': '3' is neither 0 nor 1"):
        addnorm.inspect(rows, ["a", "b"])
    with pytest.raises(AddnormError, match="no column 'c'"):
        addnorm.inspect(rows, "a,c")
    with pytest.raises(AddnormError, match="takes one target"):
        addnorm.inspect(rows, "a,b", task="regress")


NEW_YORK = (["We chose New York"], [[(9, 17, "LOC")]])


@pytest.mark.parametrize(
    ("content", "given", "note"),
    [
        ("word\tlabel\nWe\tO\nchose\tO\nNew\tB-LOC\nYork\tI-LOC\n", {"target": "label"}, "header"),
        ("1\tWe\tO\n2\tchose\tO\n3\tNew\tB-LOC\n4\tYork\tI-LOC\n", {}, "numbers the tokens"),
        ("We B-NP O\nchose B-VP O\nNew B-NP B-LOC\nYork I-NP I-LOC\n", {}, "several columns of tags"),
        ("# newdoc\n# text = plan B\nWe\tO\nchose\tO\nNew\tB-LOC\nYork\tI-LOC\n", {}, None),
        ("We O\nchose O\nNew York B-LOC\n", {}, None),
    ],
)
def test_conll_with_headers_numbers_comments_and_spaces(tmp_path, notices, content, given, note):
    (path := tmp_path / ("a.tsv" if given else "a.conll")).write_text(content + "\nHi\tO\n" * 20 * bool(given))
    table = read_table(path, Settings(), ["label", "text"]).head(1)
    assert entities_in(table.frame, **given) == NEW_YORK and (said(notices, note) if note else not notices)


def test_a_word_that_spells_a_tag_is_not_taken_for_one(tmp_path):
    (tmp_path / "a.conll").write_text("Paris\tB-LOC\nI\nleft\tO\n")
    with pytest.raises(AddnormError, match="line 2"):
        entities_in(tmp_path / "a.conll")


def test_tags_in_a_table_or_in_lists_are_not_taken_for_classes():
    rows = {"word": list("我在北京"), "label": ["O", "O", "B-LOC", "I-LOC"]}
    with pytest.raises(AddnormError, match=r"save the file as \.conll.*--task classify"):
        truth_of(rows)
    assert truth_of(rows, task="classify")[0].name == "classify"
    with pytest.raises(AddnormError, match="no column has a token for each tag"):
        truth_of([{"sentence": "We are in Paris", "ner_tags": ["O", "B-LOC"]}], target="ner_tags")


@pytest.mark.parametrize("width", [1, 2])
def test_offsets_after_an_emoji(notices, width):
    texts, spans = entities_in([{"text": "😡 We chose New York", "label": [[10 + width, 18 + width, "LOC"]]}] * 2)
    assert texts[0][slice(*spans[0][0][:2])] == "New York" and bool(said(notices, "JavaScript")) == (width == 2)


def test_predictions_in_a_csv_file_read_back_though_it_guards_formulas(tmp_path):
    found = [[{"text": "北京", "type": "LOC", "start": 3, "end": 5}]]
    write_table(as_results(pl.DataFrame({"text": ["@我在北京"], "prediction": found})), tmp_path / "a.csv")
    assert entities_in(tmp_path / "a.csv", target="prediction") == (["'@我在北京"], [[(4, 6, "LOC")]])


def test_declared_ends_hold_for_later_files():
    task, *_ = truth_of(rows := [{"text": "中华人民", "label": [[0, 2, "LOC"]]}], span_ends="inclusive")
    assert task.encode(task.labelled(read_table(rows, Settings()), Settings()))[0][0].text == "中华人"


def test_entities_that_come_late_in_a_file():
    rows = [{"text": "下雨", "label": []}] * 1001 + [{"text": "北京", "label": [[0, 2, "LOC"]]}]
    assert entities_in(rows)[1][-1] == [(0, 2, "LOC")]


def test_a_number_that_a_text_quotes_is_still_a_number():
    rows = [
        {"title": f"a fine old car {n}", "about": f"It now costs just {n} yuan", "price": n} for n in range(90, 130)
    ]
    assert truth_of(rows, target="price")[0].name == "regress"


def test_answers_in_another_case_inside_a_number_or_marked_impossible():
    context = "In 2015 Tesla was shown in Paris, and much later in Rome."
    cells = [("tesla", False), ("5", False), ("Rome", True)]
    rows = [{"question": "Who?", "context": context, "answer": text, "is_impossible": flag} for text, flag in cells]
    assert [[span.start for span in spans] for spans in truth_of(rows)[2]] == [[8], [-1], []]


SETS = [["a"], ["b"], ["c"], ["a", "b"], ["b", "c"], ["a", "c"], ["a", "b", "c"]]


@pytest.mark.parametrize(
    "spell",
    [
        lambda row: ("；" if len(row) == 3 else "，").join(row),
        lambda row: ("|" if "a" in row else "、").join(row),
        " ".join,
        "┋".join,
        lambda row: str(np.array(row)),
        lambda row: str(tuple(row)),
        lambda row: [int(label in row) for label in "abc"],
        lambda row: str(np.array([int(label in row) for label in "abc"])),
    ],
)
def test_mixed_separators_and_other_spellings_of_a_list(spell):
    task, _, truth = truth_of({"x": list(range(14)), "label": [spell(row) for row in SETS * 2]})
    assert task.name == "multilabel" and truth[:7, :-1].tolist() == [[int(c in row) for c in "abc"] for row in SETS]


def test_paths_are_classes_and_numbered_labels_are_not_taken_for_numbers():
    paths = ["食品", "家电", "食品/进口", "家电/进口", "食品/二手", "家电/二手"]
    assert truth_of({"x": list(range(12)), "label": paths * 2})[0].name == "classify"
    rows = {"x": list(range(12)), "label": ["1", "2", "3", "1,2", "1,3", "2,3"] * 2}
    with pytest.raises(AddnormError, match=r"'1,2'.*--task regress.*--task multilabel"):
        truth_of(rows)
    assert truth_of(rows, task="regress")[0].name == "regress"
    rows["label"][-1] = "1,2,3"
    assert truth_of(rows)[0].classes == ["1", "2", "3"]


def test_last_rows_with_no_label_are_no_footer(tmp_path):
    labels = ["a|b", None, "a", "b"] * 5 + [None] * 3
    pl.DataFrame({"review": [f"this is the text of review {n}" for n in range(23)], "label": labels}).write_csv(
        tmp_path / "a.csv"
    )
    assert addnorm.inspect(tmp_path / "a.csv", empty_labels="none")["rows"] == 23

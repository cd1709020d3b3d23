"""Rows that are not labelled yet, and texts that are labelled several times."""

import json

import numpy as np
import openpyxl
import polars as pl
import pytest
from conftest import (
    ctrl_c_at,
    make_complaints,
    make_entities,
    make_pairs,
    make_questions,
    problem_of,
    said,
    write_json_lines,
)

import addnorm
from addnorm import AddnormError


def several_labels(rows, seed=0):
    """Each label follows one number. About a fifth of the rows have none."""
    x = np.random.default_rng(seed).normal(size=(rows, 3)).round(2)
    labels = ["|".join(name for name, value in zip("abc", row, strict=True) if value > 0.2) for row in x]
    return pl.DataFrame({"x1": x[:, 0], "x2": x[:, 1], "x3": x[:, 2], "y": labels})


def always_labelled(rows, seed=0):
    return several_labels(rows, seed).with_columns(pl.col("y").replace("", "d"))


def emptied(frame, rows, cell=""):
    return frame.with_columns(frame["y"].clone().scatter(np.sort(rows), cell))


def saved(frame, path):
    frame.write_csv(path)
    return path


def rows_of(data, **given):
    return addnorm.inspect(data, **given)["rows"]


@pytest.mark.parametrize(
    "rows",
    [np.arange(150, 400), np.arange(250), np.r_[50:200, 300:400], np.random.default_rng(0).permutation(400)[:250]],
    ids=["end", "start", "blocks", "scattered"],
)
def test_empty_cells_that_nobody_reached_are_left_out(tmp_path, notices, rows):
    path = saved(emptied(always_labelled(400), rows), tmp_path / "a.csv")
    assert rows_of(path) == 150 and said(notices, "250 rows are empty", "not labelled yet")
    assert rows_of(path, empty_labels="none") == 400


def test_a_half_labelled_file_gives_a_good_model(tmp_path):
    model = addnorm.fit(saved(emptied(always_labelled(500), np.arange(250, 500)), tmp_path / "a.csv"), verbose=False)
    assert model.evaluate(always_labelled(200, 1))["metrics"]["f1"] > 0.9


def test_empty_cells_that_the_inputs_explain_mean_none_even_before_an_unlabelled_end(notices):
    assert rows_of(several_labels(300)) == rows_of(make_complaints(300)) == 300
    assert said(notices, "read as having none")
    assert rows_of(emptied(several_labels(500), np.arange(300, 500))) in range(295, 301)


@pytest.mark.parametrize("noise", [0, 20])
def test_empty_cells_mean_none_if_the_inputs_explain_them_in_any_way(noise):
    x = np.random.default_rng(0).normal(size=(800, 3 + noise)).round(2)
    labels = ["|".join(name for name, value in zip("abc", row, strict=False) if abs(value) > 0.9) for row in x]
    assert rows_of(pl.DataFrame(x).with_columns(y=pl.Series(labels))) == 800


def test_empty_cells_of_both_kinds_need_the_choice():
    x = np.random.default_rng(0).normal(size=(600, 3)).round(2)
    labels = ["|".join(name for name, value in zip("abc", row, strict=True) if value > 0.5) for row in x]
    frame = pl.DataFrame(x).with_columns(y=pl.Series(labels))
    with pytest.raises(AddnormError, match="empty_labels=unlabelled"):
        addnorm.inspect(emptied(frame, np.random.default_rng(1).permutation(600)[:150]))


def test_a_column_that_shows_the_annotators_progress_is_no_evidence():
    frame = emptied(always_labelled(400), np.random.default_rng(0).permutation(400)[:200])
    is_done = pl.col("y") != ""
    more = frame.with_columns(status=pl.when(is_done).then(pl.lit("done")).otherwise(pl.lit("new")))
    assert rows_of(more.with_columns(minutes=pl.when(is_done).then(pl.col("x1").abs()))) == 200


def test_a_file_that_is_sorted_by_its_labels_needs_the_choice_and_the_model_remembers_it(tmp_path):
    frame = several_labels(200).sort("y", descending=True)
    with pytest.raises(AddnormError, match=r"column 'y' is empty in \d+ rows.*=unlabelled.*empty_labels=none"):
        addnorm.inspect(frame)
    for choice, rows in (("none", 200), ("unlabelled", (frame["y"] != "").sum())):
        addnorm.fit(
            several_labels(200, seed=5),
            empty_labels=choice,
            steps=1,
            out=tmp_path / choice,
            report=False,
            verbose=False,
        )
        assert addnorm.load(tmp_path / choice).evaluate(frame)["rows"] == rows
    assert addnorm.load(tmp_path / "unlabelled").evaluate(frame, empty_labels="none")["rows"] == 200


def test_a_short_test_file_follows_training_and_a_long_unlabelled_end_is_not_scored():
    model, few = addnorm.fit(several_labels(300), steps=1, verbose=False), emptied(always_labelled(8), [2, 5])
    assert model.evaluate(few)["rows"] == 8
    assert model.evaluate(emptied(always_labelled(200, 1), np.arange(100, 200)))["rows"] == 100
    assert addnorm.fit(always_labelled(100), steps=1, verbose=False).evaluate(few)["rows"] == 6


def test_an_empty_list_beside_null_means_none():
    labels = [["a", "b"], [], ["a"], None, ["b"]] * 4
    assert rows_of({"x": list(range(20)), "y": labels}) == 16


def test_rows_with_no_tick_at_the_end_of_a_sheet_are_not_labelled_yet():
    frame = emptied(always_labelled(300), np.arange(120, 300))
    ticks = frame.with_columns(pl.when(pl.col("y").str.contains(x)).then(pl.lit("√")).alias(x) for x in "abcd")
    assert rows_of(ticks.drop("y"), target=list("abcd")) == 120


def doccano(records, reached=None):
    return [
        {"id": n, **one, **({} if reached is None or n in reached else {"label": []}), "Comments": []}
        for n, one in enumerate(records)
    ]


WITH_ENTITIES = [record for record in make_entities(400) if record["label"]][:200]


@pytest.mark.parametrize("reached", [range(50), range(0, 200, 4), range(150, 200)])
def test_doccanos_unannotated_texts_teach_nothing(reached):
    assert rows_of(doccano(WITH_ENTITIES, reached)) == 50


def test_sentences_without_entities_stay(tmp_path):
    records = make_entities(300, length=(3, 8))
    assert rows_of(records) == rows_of(doccano(records)) == 300 > sum(bool(one["label"]) for one in records)
    (tmp_path / "a.conll").write_text("北 B-LOC\n京 I-LOC\n\n" * 10 + "下 O\n雨 O\n\n" * 90, encoding="utf-8")
    assert rows_of(tmp_path / "a.conll") == 100


def test_empty_lists_on_texts_like_the_others_need_the_choice():
    records = [{**one, "label": one["label"] * (n % 2)} for n, one in enumerate(WITH_ENTITIES)]
    with pytest.raises(AddnormError, match="no entities, add --set empty_labels=none"):
        addnorm.inspect(records)


def test_empty_answers():
    rows = [
        {"question": one["question"], "context": one["context"], "answer": one["answers"][0]["text"]}
        for one in make_questions(60)
    ]
    assert rows_of([one | {"answer": ""} if n >= 20 else one for n, one in enumerate(rows)]) == 20
    scattered = [one if n % 3 else one | {"answer": ""} for n, one in enumerate(rows)]
    with pytest.raises(AddnormError, match="no answer in their context, add --set empty_labels=none"):
        addnorm.inspect(scattered)
    assert rows_of([one | {"is_impossible": n % 6 == 0} for n, one in enumerate(scattered)]) == 50
    assert rows_of([one | {"answer": one["answer"] or "#N/A"} for one in scattered]) == 40
    assert rows_of(make_questions(200, unanswerable=0.3)) == 200


def classes_of(cells, **given):
    return list(addnorm.inspect({"x": list(range(6 * len(cells))), "y": cells * 6}, **given)["balance"])


@pytest.mark.parametrize("mark", ["#N/A", "#REF!", "#DIV/0!", "#NAME?", "#SPILL!", "#WERT!", "Err:502", "nan", "NULL"])
def test_an_error_value_is_no_class_and_no_label(mark):
    assert classes_of(["high", "low", mark]) == ["high", "low"]
    assert classes_of(["a", "a|b", "b", mark], empty_labels="none") == ["a", "b"]
    assert rows_of([{**one, "label": mark} if n < 5 else one for n, one in enumerate(WITH_ENTITIES)]) == 195


@pytest.mark.parametrize(
    "cells",
    [
        *(["None", "mild"], ["无", "有", "多"], ["unknown", "a", "b"], ["+", "-", "++"], ["√", "-"]),
        *(["NA", "EU", "AS"], ["#WOW!", "#FAIL!", "#love"], ["Nan", "Phuket", "Krabi"], ["Null", "Alternative"]),
    ],
)
def test_a_class_may_have_a_name_like_a_missing_value(cells):
    assert sorted(classes_of(cells)) == sorted(cells)


@pytest.mark.parametrize(("mark", "setting"), [("NULL", {"missing_labels": ""}), ("#N/A", {"check_cells": False})])
def test_the_note_names_the_setting_that_keeps_a_placeholder_as_a_class(notices, mark, setting):
    assert classes_of(["a", "b", mark]) == ["a", "b"] and said(notices, mark, *setting)
    assert sorted(classes_of(["a", "b", mark], **setting)) == [mark, "a", "b"]


def test_a_doubtful_class_needs_the_choice_and_the_model_remembers_it():
    assert classes_of(["0", "1", "N/A"]) == ["0", "1"]
    with pytest.raises(AddnormError, match=r"'N/A', in 6 rows \(first at row 3\).*missing_labels=N/A"):
        classes_of(["yes", "no", "N/A"])
    rows = {"x": list(range(24)), "y": ["yes", "no", "N/A", "待定"] * 6}
    for missing, classes in (("", 4), ("N/A,待定", 2)):
        model = addnorm.fit(rows, missing_labels=missing, steps=1, verbose=False)
        assert (len(model.classes), model.evaluate(rows)["rows"]) == (classes, 6 * classes)


def test_a_model_that_has_an_error_value_as_a_class_is_still_scored_on_it():
    rows = {"x": list(range(18)), "y": ["a", "b", "#N/A"] * 6}
    assert addnorm.fit(rows, check_cells=False, steps=1, verbose=False).evaluate(rows)["rows"] == 18


def test_a_sheets_error_cells_are_not_taken_for_none(tmp_path):
    sheet = openpyxl.Workbook().active
    frame = emptied(several_labels(60), np.arange(0, 60, 6), "#N/A")
    for row in [frame.columns, *frame.rows()]:
        sheet.append(row)
    sheet.parent.save(tmp_path / "a.xlsx")
    assert sheet["D2"].data_type == "e" and rows_of(tmp_path / "a.xlsx", empty_labels="none") == 50


def test_an_error_value_is_no_translation():
    pairs = make_pairs(60)
    facts = addnorm.inspect(pairs.with_columns(pairs["en"].scatter([3, 9], "#VALUE!")), "en")
    assert sum(facts["split"].values()) == 58


TEXTS = [f"第{n}单：{['送得很快，还是热的', '等了太久，已经凉了'][n % 2]}" for n in range(12)]
LABELS = ["good", "bad"] * 6


def labels_of(data, **given):
    table = (problem := problem_of(data, few_labels=False, **given)).train.whole
    return dict(zip(table.texts("text"), table.values(problem.task.target), strict=True)), len(table)


def flat(n, annotator, **labels):
    done = {"annotation_id": 100 * annotator + n, "created_at": f"2024-03-0{annotator}T08:00:00Z"}
    return {"text": TEXTS[n], "id": n, **labels, "annotator": annotator, **done}


@pytest.mark.parametrize("suffix", [".json", ".csv"])
def test_label_studios_flat_exports_give_each_text_its_commonest_label_or_else_its_latest(tmp_path, notices, suffix):
    records = [flat(n, annotator, mood=LABELS[n]) for n in range(12) for annotator in (3, 2, 1)]
    records[0]["mood"] = records[7]["mood"] = "bad"
    del records[8]
    path = tmp_path / f"a{suffix}"
    path.write_text(json.dumps(records) if suffix == ".json" else pl.DataFrame(records).write_csv(), encoding="utf-8")
    assert labels_of(path, target="mood") == (dict(zip(TEXTS, LABELS, strict=True)), 12)
    assert said(notices, "35 records", "12 texts") and said(notices, "2 texts disagree")
    assert labels_of(path, target="mood", merge_annotations=False)[1] == 35
    model = addnorm.fit(path, "mood", width=16, steps=1, verbose=False)
    assert (model.evaluate(path)["rows"], len(model.predict(path))) == (12, 35)


def test_a_submitted_annotation_without_spans_has_no_entities_and_is_a_vote():
    spans = {"label": [{"start": 0, "end": 1, "text": "第", "labels": ["X"]}]}
    records = [
        flat(n, annotator, **(spans if n < 6 or annotator == 3 else {})) for n in range(11) for annotator in (1, 2, 3)
    ]
    found, rows = labels_of([*records, flat(11, 1) | {"annotator": "", "annotation_id": None}])
    assert (rows, [bool(spans) for spans in found.values()]) == (11, [True] * 6 + [False] * 5)


@pytest.mark.parametrize("tool", [{"Comments": []}, {}])
def test_doccanos_file_for_each_annotator(tmp_path, tool):
    opinions = {"a": LABELS, "b": ["bad", *LABELS[1:6], *[None] * 6], "c": [*LABELS[:3], *[None] * 9]}
    for name, labels in opinions.items():
        records = [
            {"id": n, "text": TEXTS[n], "label": [label] * bool(label), **tool} for n, label in enumerate(labels)
        ]
        write_json_lines(tmp_path / f"{name}.jsonl", records)
    assert labels_of(str(tmp_path / "*.jsonl")) == (dict(zip(TEXTS, LABELS, strict=True)), 12)


def test_a_text_that_an_annotator_has_not_reached_is_no_vote_against_its_entities(tmp_path):
    shares = {"a": range(120), "b": range(100, 180), "c": range(0, 60, 2)}
    paths = [write_json_lines(tmp_path / f"{name}.jsonl", doccano(WITH_ENTITIES, one)) for name, one in shares.items()]
    found, rows = labels_of(paths)
    assert rows == 180 and all(found.values())


def test_a_plain_table_with_a_row_for_each_label_keeps_every_row():
    rows = [{"id": n, "text": TEXTS[n], "label": label} for n in range(12) for label in (LABELS[n], "delivery")]
    assert addnorm.inspect(rows)["balance"] == {"bad": 6, "delivery": 12, "good": 6}


def test_inspect_takes_several_files_for_a_corpus_only_if_they_have_no_labels(tmp_path):
    def written(records, suffix):
        paths = [tmp_path / f"{name}{suffix}" for name in "ab"]
        for path, half in zip(paths, (records[::2], records[1::2]), strict=True):
            write_json_lines(path, half) if suffix == ".jsonl" else saved(pl.DataFrame(half), path)
        return paths

    labelled = [{"text": text, "label": label} for text, label in zip(TEXTS, sorted(LABELS), strict=True)]
    assert addnorm.inspect(written(doccano(WITH_ENTITIES), ".jsonl"))["task"] == "tag"
    for suffix in (".jsonl", ".csv"):
        assert addnorm.inspect(written(labelled, suffix))["task"] == "classify"
        assert addnorm.inspect(written([{"text": one["text"]} for one in WITH_ENTITIES], suffix))["task"] == "pretrain"


def test_the_same_text_under_two_ids_is_two_rows():
    assert (
        labels_of(doccano([{"text": t, "label": [label]} for t, label in zip(TEXTS, LABELS, strict=True)] * 2))[1] == 24
    )


def test_a_run_on_a_partly_labelled_file_resumes(tmp_path):
    paths = [saved(emptied(several_labels(300), np.arange(200, 300)), tmp_path / "a.csv")]
    paths.append(saved(emptied(always_labelled(30, 1), [7]), tmp_path / "b.csv"))
    with ctrl_c_at(3):
        addnorm.fit(paths, out=tmp_path / "m", steps=6, verbose=False)
    assert addnorm.fit(paths, out=tmp_path / "m", resume=True, verbose=False).summary["rows"] == rows_of(
        paths, target="y"
    )

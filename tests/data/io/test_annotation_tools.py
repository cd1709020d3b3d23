"""What Label Studio and doccano write. The inputs have the shapes that those tools' own exporters give."""

import csv
import json

import pandas as pd
import pytest
from conftest import problem_of, said, write_json_lines

import addnorm
from addnorm import AddnormError
from addnorm.core.config import Settings
from addnorm.data.io.read import read_table

TEXTS = [f"我在南京市等了{n}分钟，{['很快', '太慢'][n % 2]}" for n in range(10, 34)]
MOODS = ["good", "bad"] * 12
CITY, ME = {"start": 2, "end": 4, "text": "南京"}, {"start": 0, "end": 1, "text": "我"}


def learnt(data, **given):
    """Return the task's name, its inputs and each text's target."""
    problem = problem_of(data, few_labels=False, **given)
    table, inputs = problem.train.whole, list(problem.columns)
    return problem.task.name, inputs, dict(zip(table.texts("text"), table.values(problem.task.target), strict=True))


def by_text(labels):
    return dict(zip(TEXTS, labels, strict=True))


def result(name, kind, **value):
    return {"from_name": name, "to_name": "t", "type": kind, "value": value}


def tasks(results, **data):
    """`results` gives the results of text n's one annotation."""
    return [
        {"id": n, "data": {"text": text, **data}, "annotations": [{"result": results(n)}]}
        for n, text in enumerate(TEXTS)
    ]


def flat(path, labels):
    """Write JSON-MIN or CSV, with one more task that has no annotation."""
    rows = [{"text": x, "id": n, **labels(n), "annotator": 1, "annotation_id": n} for n, x in enumerate(TEXTS)]
    rows.append({"text": "还没有人看过的一条", "id": 99, "annotator": None, "annotation_id": None})
    if path.suffix == ".json":
        path.write_text(json.dumps(rows), encoding="utf-8")
        return path
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, sorted({key for row in rows for key in row}), quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        for row in rows:
            writer.writerow({key: json.dumps(x) if isinstance(x, list | dict) else x for key, x in row.items()})
    return path


@pytest.mark.parametrize("name", ["a.json", "a.csv"])
@pytest.mark.parametrize(
    ("key", "values", "task"),
    [("rating", [1, 4, 5] * 8, "classify"), ("number", [n * 1.5 for n in range(24)], "regress")],
)
def test_a_flat_exports_ratings_and_numbers_are_numbers(tmp_path, name, key, values, task):
    found = learnt(flat(tmp_path / name, lambda n: {"score": [{key: values[n]}]}))
    assert (*found[:2], list(map(float, found[2].values()))) == (task, ["text"], values)


@pytest.mark.parametrize("name", ["a.json", "a.csv"])
@pytest.mark.parametrize("merge", [True, False])
def test_an_annotated_text_without_spans_stays_in_a_flat_export(tmp_path, name, merge):
    path = flat(tmp_path / name, lambda n: {"ner": [CITY | {"labels": ["LOC"]}]} if n < 8 else {})
    assert learnt(path, merge_annotations=merge)[2] == by_text([[[2, 4, "南京", "LOC"]]] * 8 + [[]] * 16)


@pytest.mark.parametrize("name", ["a.json", "a.csv"])
def test_a_flat_exports_lines_and_choices_of_regions(tmp_path, name):
    path = flat(tmp_path / name, lambda n: {"en": {"text": ["one", "two"]} if n == 0 else "three"})
    assert read_table(path, Settings()).texts("en")[:2] == ["one\ntwo", "three"]
    spans = [CITY | {"labels": ["LOC"]}, ME | {"labels": ["PER"]}]
    flat(path, lambda n: {"ner": spans[: 1 + n % 2], "mood": ["good", "bad"] if n % 2 else "good"})
    assert learnt(path)[0] == "tag"
    with pytest.raises(AddnormError, match=r"'mood' describes single regions.*as JSON"):
        addnorm.inspect(path, "mood")


@pytest.mark.parametrize("flag", ["skipped", "was_cancelled"])
def test_a_skipped_annotation_teaches_nothing(flag):
    records = tasks(lambda n: [result("ner", "labels", **CITY, labels=["LOC"])])
    for record in records[::2]:
        record["annotations"] = [{"result": [], flag: True}]
    assert list(learnt(records)[2]) == TEXTS[1::2]


def test_a_regions_choice_labels_that_region_and_its_rating_is_skipped(notices):
    records = tasks(
        lambda n: [
            result("ner", "labels", **CITY, labels=["LOC"]),
            result("mood", "choices", **CITY, choices=[MOODS[n]]),
            result("stars", "rating", **CITY, rating=3),
        ]
    )
    assert learnt(records)[2] == by_text([[[2, 4, "南京", "LOC"]]] * 24)
    assert learnt(records, target="mood") == ("tag", ["text"], by_text([[2, 4, "南京", mood]] for mood in MOODS))
    assert said(notices, "skipped", "'stars'")


def test_a_control_that_is_named_like_the_text_leaves_the_text(tmp_path):
    expected = ("classify", ["text"], by_text(MOODS))
    assert learnt(tasks(lambda n: [result("text", "choices", choices=[MOODS[n]])])) == expected
    columns = {"_data_text": TEXTS, "annotation_id": range(24), "annotator": 1, "id": range(24), "text": MOODS}
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv", index=False)
    assert learnt(tmp_path / "a.csv") == expected
    with pytest.raises(AddnormError, match="JSON-MIN writes a control's labels over a text"):
        addnorm.inspect([{"text": mood, "id": 1, "annotator": 1, "annotation_id": 1} for mood in MOODS])


def test_a_label_that_was_imported_under_the_controls_name_is_no_input():
    records = tasks(lambda n: [result("mood", "choices", choices=[MOODS[n]])])
    for n, record in enumerate(records):
        record["data"]["mood"] = MOODS[n // 3]
    assert learnt(records) == ("classify", ["text"], by_text(MOODS))


@pytest.mark.parametrize(
    "stray",
    [
        result("when", "datetime", datetime="2024-01-02"),
        result("order", "ranker", ranker={"rank": ["1", "2"]}),
        result("page", "hypertextlabels", start="/p[1]", end="/p[1]", hypertextlabels=["X"]),
    ],
)
def test_one_result_of_another_kind_does_not_refuse_the_file(stray):
    records = tasks(lambda n: [result("mood", "choices", choices=[MOODS[n]]), *[stray] * (n == 3)])
    assert learnt(records) == ("classify", ["text"], by_text(MOODS))


def test_a_span_may_have_two_labels_or_none_or_cross_a_line():
    records = tasks(lambda n: [result("ner", "labels", **CITY, labels=[["LOC", "GPE"], [], ["LOC"]][min(n, 2)])])
    records[2]["data"]["text"] = "我在南\n京市"
    records[2]["annotations"][0]["result"][0]["value"] |= {"end": 5, "text": "南\\n京"}
    assert list(learnt(records)[2].values())[:3] == [
        [[2, 4, "南京", "GPE"], [2, 4, "南京", "LOC"]],
        [],
        [[2, 5, "南\n京", "LOC"]],
    ]


def test_each_control_has_its_own_vote_and_a_tie_goes_to_the_latest_by_date():
    def annotation(day, mood, *spans):
        marks = [result("ner", "labels", **span, labels=["X"]) for span in spans]
        more = [result("mood", "choices", choices=[mood]), result("remark", "textarea", text=[f"day {day}"])]
        return {"created_at": f"2024-03-0{day}", "result": marks + more}

    records = tasks(lambda n: [])[:2]
    records[0]["annotations"] = [annotation(1, "a", CITY, ME), annotation(2, "a", ME, CITY), annotation(3, "b", ME)]
    records[1]["annotations"] = [annotation(2, "b"), annotation(1, "a")]
    table = read_table(records, Settings())
    assert (table.values("mood"), [len(spans) for spans in table.values("ner")]) == ([["a"], ["b"]], [2, 0])


def test_the_question_answering_template_gives_answers_at_their_offsets():
    records = tasks(lambda n: [result("answer", "labels", start=2, end=4, text="南京", labels=["Answer"])])
    for n, record in enumerate(records):
        record["data"] = {"text": f"我在南京等了{n}分钟，他后来在南京读书", "question": f"第{n}次后来在哪里读书？"}
        record["annotations"][0]["result"][0]["value"] |= {"text": f"南京等了{n}", "end": 6 + len(str(n))} if n else {}
    task, _, answers = learnt(records)
    assert (task, next(iter(answers.values()))) == ("answer", [[2, 4, "南京", ""]])


def doccano(labels, texts=TEXTS, **more):
    return [{"id": n, "text": text, "label": x, **more} for n, (text, x) in enumerate(zip(texts, labels, strict=True))]


@pytest.mark.parametrize("given", [{"Comments": []}, {}])
def test_doccanos_ends_are_exclusive_even_inside_a_word(given):
    assert learnt(doccano([[[2, 4, "LOC"]]] * 24, **given))[2] == by_text([[[2, 4, "南京", "LOC"]]] * 24)


def test_doccanos_ends_are_exclusive_whatever_the_setting_says(notices):
    found = learnt(doccano([[[2, 4, "LOC"]]] * 24, Comments=[]), span_ends="inclusive")
    assert found[2][TEXTS[0]] == [[2, 4, "南京", "LOC"]] and said(notices, "doccano always")


def test_doccano_counts_an_emoji_as_two_even_where_the_words_do_not_show_it():
    texts = [f"😀我和他等了{n}分钟" for n in range(24)]
    assert learnt(doccano([[[2, 3, "PER"]]] * 24, texts, Comments=[]))[2][texts[0]] == [[1, 2, "我", "PER"]]


def test_doccanos_translations_are_plain_texts(notices):
    english = [f"I waited for {n} minutes" for n in range(23)]
    records = doccano([*([text] for text in english), []], Comments=[])
    records[1]["label"].append("The wait was short")
    table = read_table(records, Settings())
    assert (table.default_target, table.strings("label").to_list()) == ("label", [*english, None])
    assert said(notices, "1 record has several texts", "row 2")


def test_doccanos_csv_joins_even_one_letter_labels_by_a_hash(tmp_path):
    pd.DataFrame(doccano(["好", "好#慢", "慢"] * 8, Comments="")).to_csv(tmp_path / "a.csv", index=False)
    assert learnt(tmp_path / "a.csv") == ("multilabel", ["text"], by_text([["好"], ["好", "慢"], ["慢"]] * 8))
    pd.DataFrame(doccano(["C", "C#", "F#"] * 8, Comments="")).to_csv(tmp_path / "a.csv", index=False)
    assert learnt(tmp_path / "a.csv")[0] == "classify"


def test_doccanos_intents_are_not_predicted_from_its_slots():
    records = [
        {"id": n, "text": text, "cats": [MOODS[n]], "entities": [[n % 3, 4, "LOC"]], "Comments": []}
        for n, text in enumerate(TEXTS)
    ]
    assert learnt(records, target="cats") == ("classify", ["text"], by_text(MOODS))


def test_doccanos_fasttext_has_comments_quotes_and_a_file_for_each_annotator(tmp_path):
    texts = [text + ["", ', "真的"', "\n第二行"][n % 3] for n, text in enumerate(TEXTS)]
    for name, reached in (("anna", range(15, 24)), ("ben", range(18))):
        lines = [
            f"{f'__label__{MOODS[n]}' * (n in reached)} {text} {'__comment__not sure, __label__late' * (n % 5 == 0)}"
            for n, text in enumerate(texts)
        ]
        pd.Series(lines).to_csv(tmp_path / f"{name}.txt", index=False, header=False)
    paths = [tmp_path / "anna.txt", tmp_path / "ben.txt"]
    assert learnt(paths) == ("classify", ["text"], dict(zip(texts, MOODS, strict=True)))
    assert addnorm.inspect(paths, few_labels=False)["rows"] == 24


def test_an_annotator_with_few_labels_or_none_merges_with_the_others(tmp_path):
    shares = {"admin": [], "anna": [0, 1], "ben": range(1, 24)}
    paths = [
        write_json_lines(
            tmp_path / f"{name}.jsonl", doccano([[MOODS[n]] * (n in some) for n in range(24)], Comments=[])
        )
        for name, some in shares.items()
    ]
    assert learnt(paths) == ("classify", ["text"], by_text(MOODS))


def test_without_check_cells_an_export_is_read_as_an_unfinished_run_of_format_6_read_it(tmp_path):
    records = tasks(lambda n: [result("mood", "choices", **CITY, choices=[MOODS[n]])])
    records[0]["annotations"][0]["skipped"] = True
    assert learnt(records, check_cells=False) == ("classify", ["text"], by_text(MOODS))
    path = flat(tmp_path / "a.json", lambda n: {"score": [{"rating": 4}]})
    assert read_table(path, Settings(check_cells=False)).values("score")[0] == [{"rating": 4}]

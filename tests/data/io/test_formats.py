"""The formats of annotation tools and NLP libraries."""

import json

import polars as pl
import pytest
from conftest import QUICK, said, write_json_lines
from hypothesis import given, settings
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities

import addnorm
from addnorm import AddnormError
from addnorm.core.config import Settings
from addnorm.data.io.read import read_table

TEXTS = [f"第{n}单：{['送得很快，还是热的', '等了太久，已经凉了'][n % 2]}" for n in range(12)]
LABELS = ["good", "bad"] * 6
TOKENS, TAGS = list("李雷住在南京"), ["B-PER", "I-PER", "O", "O", "B-LOC", "I-LOC"]
NAMES = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
ENTITIES = [
    {"text": "李雷", "type": "PER", "start": 0, "end": 2},
    {"text": "南京", "type": "LOC", "start": 4, "end": 6},
]


def summary(path, target=None, **given):
    facts = addnorm.inspect(path, target, **given)
    inputs = [name for name, one in facts["columns"].items() if one["type"] != "ignored" and name != facts["target"]]
    return facts["task"], inputs, facts["balance"] or facts["rows"]


CLASSIFIED = ("classify", ["text"], {"bad": 6, "good": 6})


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def annotation(kind, *values, name="mood", **more):
    return {"result": [{"from_name": name, "type": kind, "value": value} for value in values], **more}


def choice(*labels, **more):
    return annotation("choices", {"choices": list(labels)}, **more)


def tasks(annotations, texts=TEXTS):
    pairs = enumerate(zip(texts, annotations, strict=False))
    return [{"id": n, "data": {"text": text}, "annotations": ones, "project": 3} for n, (text, ones) in pairs]


def test_label_studio_gives_the_agreed_label_and_skips_what_is_not_labelled(tmp_path, notices):
    annotations = [[choice(label)] for label in LABELS]
    annotations[0] = [choice("bad"), choice("good"), choice("good"), choice("bad", was_cancelled=True)]
    annotations[1] = [choice("bad", ground_truth=True), choice("good")]
    more = tasks([[], [choice("good", was_cancelled=True)]])
    assert summary(write(tmp_path / "a.json", tasks(annotations) + more), few_labels=False) == CLASSIFIED
    assert said(notices, "1 task disagree", "record 1") and said(notices, "left out 2 rows")


@pytest.mark.parametrize(
    ("make", "task"),
    [
        (lambda n: choice(*["a", "b", "c"][n % 2 : 1 + n % 3 + n % 2]), "multilabel"),
        (lambda n: annotation("number", {"number": n / 3}), "regress"),
        (lambda n: annotation("taxonomy", {"taxonomy": [["food", LABELS[n]]]}), "classify"),
        (lambda n: annotation("labels", *[{"start": 0, "end": 1, "text": "第", "labels": ["X"]}] * (n % 2)), "tag"),
    ],
)
def test_each_kind_of_label_studio_result_gives_its_task(tmp_path, make, task):
    path = write(tmp_path / "a.json", tasks([[make(n)] for n in range(12)]) + tasks([[]]))
    assert (summary(path)[:2], addnorm.inspect(path, "mood")["rows"]) == ((task, ["text"]), 12)


def test_label_studios_flat_exports_use_only_the_text(tmp_path):
    rows = [
        {"text": text, "id": 3 * n, "mood": label, "annotator": n % 2, "annotation_id": n, "lead_time": n / 7}
        for n, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True))
    ]
    pl.DataFrame(rows).write_csv(tmp_path / "a.csv")
    assert summary(write(tmp_path / "a.json", rows), "mood") == summary(tmp_path / "a.csv", "mood") == CLASSIFIED
    assert summary(write(tmp_path / "a.json", [dict(sorted(row.items())) for row in rows]), "mood") == CLASSIFIED
    rows[0]["mood"] = {"choices": ["good", "bad"]}
    assert summary(write(tmp_path / "a.json", rows), "mood") == ("multilabel", ["text"], {"bad": 7, "good": 6})


@pytest.mark.parametrize("more", [{}, {"Comments": []}])
def test_lists_of_one_label_are_classes_and_an_empty_list_is_no_label(tmp_path, more):
    rows = zip([*TEXTS, "还没有标注的一条"], [*([label] for label in LABELS), []], strict=True)
    records = [{"id": n, "text": text, "label": label, **more} for n, (text, label) in enumerate(rows)]
    assert summary(write_json_lines(tmp_path / "a.jsonl", records)) == CLASSIFIED


def test_a_hash_between_labels_separates_them_but_one_in_a_name_does_not():
    assert summary({"text": TEXTS, "label": ["aa#bb", "aa", "cc"] * 4})[2] == {"aa": 8, "bb": 4, "cc": 4}
    assert summary({"text": TEXTS, "label": ["Line#1", "Line#2", "Line"] * 4})[0] == "classify"
    assert summary({"text": TEXTS, "label": ["C#", "C", "F#"] * 4})[0] == "classify"
    assert summary({"text": TEXTS, "label": ["C#|C", "C", "C|F", "F"] * 3})[2] == {"C": 9, "C#": 3, "F": 6}


@pytest.mark.parametrize("line", ["__label__{1} {0}", "{0}\t__label__{1}", "__label__{1} , {0}"])
@pytest.mark.parametrize("name", ["a.txt", "a.train"])
def test_fasttext_lines_give_a_text_and_a_label(tmp_path, line, name):
    path = write(tmp_path / name, "\n".join(map(line.format, TEXTS, LABELS)))
    assert read_table(path, Settings()).frame.rows() == list(zip(TEXTS, LABELS, strict=True))
    assert summary(path) == CLASSIFIED
    write(path, path.read_text(encoding="utf-8") + "\n__label__good __label__late 又快又慢的一单")
    assert summary(path)[0] == "multilabel"


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030"])
def test_a_folder_per_class_gives_a_row_per_file(tmp_path, notices, encoding):
    for n, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True)):
        write(tmp_path / label / f"{n}.txt", "").write_bytes(text.encode(encoding))
    write(tmp_path / "good" / "photo.jpg", "")
    assert sorted(read_table(tmp_path, Settings()).texts("text")) == sorted(TEXTS)
    assert summary(tmp_path, "label") == CLASSIFIED
    assert said(notices, "good/photo.jpg")


def test_folders_of_a_split_are_not_classes(tmp_path):
    for part in ("train", "test"):
        write(tmp_path / part / "a.txt", "text")
    with pytest.raises(AddnormError, match="not classes"):
        addnorm.inspect(tmp_path, "label")


@pytest.mark.parametrize(
    ("tokens", "tags", "text"),
    [
        (TOKENS, TAGS, "text"),
        (str(TOKENS), str(TAGS), "text"),
        (" ".join(TOKENS), " ".join(TAGS), "words"),
        ("\2".join(TOKENS), "\2".join(TAGS), "words"),
        ("".join(TOKENS), " ".join(TAGS), "words"),
        (TOKENS, [tag[-3:] for tag in TAGS], "text"),
    ],
)
def test_tokens_beside_their_tags_become_a_text_with_entities(tokens, tags, text):
    rows = [{"words": tokens, "tags": tags}] * 6
    table = read_table(rows, Settings(), find_tags=True)
    assert (table.texts(text)[0], table.values("tags")[0]) == ("李雷住在南京", ENTITIES)
    assert summary(rows) == ("tag", [text], 6)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(NAMES), min_size=1, max_size=12))
def test_the_entities_of_tag_lists_are_those_of_seqeval(tags):
    tags = ["B-PER", "O", *tags]
    words = [f"word{n}" for n in range(len(tags))]
    found = read_table([{"tokens": words, "ner_tags": tags}], Settings(), find_tags=True).values("ner_tags")[0]
    expected = [(kind, " ".join(words[first : last + 1])) for kind, first, last in get_entities(tags)]
    assert [(one["type"], one["text"]) for one in found] == expected


NUMBERED = [{"tokens": TOKENS, "pos_tags": [5, 5, 7, 7, 5, 5], "ner_tags": [1, 2, 0, 0, 3, 4]}] * 8


def test_numbered_tags_need_their_names_once(tmp_path):
    with pytest.raises(AddnormError, match=r"'ner_tags'.*are numbers.*tag_names"):
        addnorm.inspect(NUMBERED)
    with pytest.raises(AddnormError, match="tag 3 has no name"):
        addnorm.inspect(NUMBERED, tag_names=NAMES[:3])
    addnorm.fit(NUMBERED, out=tmp_path / "m", tag_names=",".join(NAMES), width=16, steps=1, **QUICK)
    model = addnorm.load(tmp_path / "m")
    assert (model.classes, model.evaluate(NUMBERED)["types"]["LOC"]["entities"]) == (["LOC", "PER"], 8)
    assert model.predict([{"tokens": TOKENS}])["text"].to_list() == ["李雷住在南京"]


def test_a_last_sentence_without_tags_is_unlabelled(tmp_path):
    lines = f"{' '.join(TOKENS)}\t{' '.join(TAGS)}\n" * 12
    assert summary(write(tmp_path / "a.tsv", f"text\tlabel\n{lines}还 没 标")) == ("tag", ["text"], 12)


def test_a_parquet_file_can_name_its_tags(tmp_path):
    stored = {"info": {"features": {"ner_tags": {"feature": {"names": NAMES}}}}}
    pl.DataFrame(NUMBERED).write_parquet(tmp_path / "a.parquet", metadata={"huggingface": json.dumps(stored)})
    assert read_table(tmp_path / "a.parquet", Settings(), find_tags=True).values("ner_tags")[0] == ENTITIES


def test_bad_tags_are_refused_with_their_place():
    rows = [{"tokens": TOKENS, "tags": TAGS}] * 9
    with pytest.raises(AddnormError, match="row 10: 6 tokens, but 5 tags"):
        addnorm.inspect([*rows, {"tokens": TOKENS, "tags": TAGS[:5]}])
    with pytest.raises(AddnormError, match="parts of speech"):
        addnorm.inspect([{"tokens": TOKENS, "tags": ["NOUN", "NOUN", "VERB", "VERB", "NOUN", "NOUN"]}] * 9)


def test_lists_of_labels_beside_their_ids_are_not_tags():
    labels = [["a"], ["a", "b"], ["a", "b", "c"]] * 4
    rows = {"text": TEXTS, "ids": [list(range(len(row))) for row in labels], "labels": labels}
    assert addnorm.inspect(rows, "labels")["task"] == "multilabel"


def test_conll_tags_may_be_followed_by_other_columns(tmp_path):
    lines = "".join(
        f"{n}\t{token}\t{tag}\t-\tfirst\n" for n, (token, tag) in enumerate(zip(TOKENS, TAGS, strict=True), 1)
    )
    table = read_table(write(tmp_path / "a.iob2", f"# sent_id = 1\n{lines}\n" * 3), Settings())
    assert table.values("label") == [ENTITIES] * 3


@pytest.mark.parametrize(
    ("name", "content", "word"),
    [
        ("a.ann", "T1\tPER 0 2\t李雷", "brat"),
        ("a.conllu", "1\t李雷\t_\tPROPN", "CoNLL-U"),
        ("a.arff", "@relation a", "ARFF"),
        ("a.tsv", "#FORMAT=WebAnno TSV 3.3\n", "WebAnno"),
        ("a.json", {"images": [], "annotations": [], "categories": []}, "COCO"),
        ("a.json", [{"text": "好", "label": "a", "_task_hash": 1, "answer": "reject"}], "Prodigy"),
        ("a.json", tasks([[annotation("rectanglelabels", {})]]), "rectanglelabels"),
    ],
)
@pytest.mark.parametrize("target", [None, "label"])
def test_other_formats_are_refused_by_name(tmp_path, name, content, word, target):
    with pytest.raises(AddnormError, match=word):
        addnorm.inspect(write(tmp_path / name, content), target)


def test_text_stored_as_bytes_is_text_and_an_older_models_classes_still_match(tmp_path):
    frame = pl.DataFrame({"text": TEXTS, "label": LABELS})
    frame.cast(pl.Binary).write_parquet(tmp_path / "a.parquet")
    assert summary(tmp_path / "a.parquet") == CLASSIFIED
    learnt = {"kind": ["b'aa'", "b'bb'"] * 6, "label": [str(label.encode()) for label in LABELS]}
    old = addnorm.fit(learnt, steps=30, verbose=False)
    scores = old.evaluate({"kind": [b"aa", b"bb"], "label": [b"good", b"bad"]})
    assert (scores["metrics"]["accuracy"], scores["warnings"]) == (1, [])


def test_tags_may_follow_their_tokens_on_one_line(tmp_path):
    path = write(tmp_path / "a.txt", (" ".join(map("{}/{}".format, TOKENS, TAGS)) + "\n") * 5)
    assert (read_table(path, Settings()).values("label")[0], summary(path)) == (ENTITIES, ("tag", ["text"], 5))


def test_a_count_named_words_is_not_a_column_of_tokens():
    assert (
        summary({"text": TEXTS, "words": list(range(12)), "label": ["art", "art", "real estate"] * 4})[0] == "classify"
    )

"""Models that were fine-tuned elsewhere, and our new tasks on their way out, against `transformers`."""

import json

import numpy as np
import pytest
import torch
import transformers
from conftest import make_complaints, make_entities, make_questions, released, save_bert
from safetensors.torch import load_file, save_file

import addnorm
from addnorm import AddnormError

TEXTS = ["今天的饭菜好香，iphone 很快", "abc 差", "我们吃 ab12 面汤 X"]


def logits(kind, folder, *texts):
    inputs = transformers.BertTokenizer.from_pretrained(folder)(*texts, return_tensors="pt")
    with torch.no_grad():
        return kind.from_pretrained(folder).eval()(**inputs)


def entities(folder, text):
    found = transformers.pipeline("ner", str(folder), aggregation_strategy="first")(text)
    return [(e["entity_group"], e["start"], e["end"], pytest.approx(e["score"], abs=1e-4)) for e in found]


def ours(found):
    return [(e["type"], e["start"], e["end"], e["confidence"]) for e in found]


@pytest.mark.parametrize("tags", [["O", "B-PER", "I-PER", "I-LOC", "B-LOC"], ["O", "NAME", "CITY"]])
def test_entities_are_those_of_the_pipeline(tmp_path, tags):
    save_bert(tmp_path, transformers.BertForTokenClassification, id2label=dict(enumerate(tags)))
    found = addnorm.load(tmp_path).predict(TEXTS)["prediction"].to_list()
    assert any(found) and list(map(ours, found)) == [entities(tmp_path, text) for text in TEXTS]


@pytest.mark.hub
def test_a_released_tagger_gives_the_entities_of_the_pipeline(run):
    released(name := "dslim/bert-base-NER")
    text = "Wolfgang Szczepanski left Zürich for the United Nations in New York, said O'Neill's German-born aide."
    found = json.loads(run("predict", name, "--text", text, "--json").stdout)["predictions"][0]["prediction"]
    assert len(found) > 4 and ours(found) == entities(name, text)
    assert "already fine-tuned" in run("inspect", name).stdout


@pytest.mark.parametrize(
    ("labels", "problem", "activate"),
    [
        (["no", "yes"], None, lambda x: x.softmax(0)),
        (["c", "a", "b"], None, lambda x: x.softmax(0)),
        (["a", "b"], "multi_label_classification", torch.sigmoid),
        (["score"], None, lambda x: x),
    ],
)
@pytest.mark.parametrize("row", [TEXTS[:1], TEXTS[:2]], ids=["text", "pair"])
def test_classes_labels_and_scores(tmp_path, labels, problem, activate, row):
    kind = transformers.BertForSequenceClassification
    save_bert(tmp_path / "hf", kind, id2label=dict(enumerate(labels)), problem_type=problem)
    addnorm.load(tmp_path / "hf").save(tmp_path / "saved")
    expected = activate(logits(kind, tmp_path / "hf", *row).logits[0])
    for folder in ("hf", "saved"):
        record = addnorm.load(tmp_path / folder).predict([row]).row(0, named=True)
        found = [record.get(f"probability_{label}", record["prediction"]) for label in labels]
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_an_imported_model_takes_a_tables_own_names(run, tmp_path):
    save_bert(tmp_path / "hf", transformers.BertForSequenceClassification, id2label={0: "差评", 1: "好评"})
    (tmp_path / "a.csv").write_text("评论,结果\n好香,好评\n差,差评\n好香,差评\n", encoding="utf-8")
    assert "--column" in run("predict", "hf", "a.csv").stderr
    assert run("predict", "hf", "a.csv", "--column", "评论").stdout.startswith("评论,结果,prediction")
    assert (
        json.loads(run("evaluate", "hf", "a.csv", "--column", "评论", "--target", "结果", "--json").stdout)["rows"] == 3
    )


def test_answers_are_the_best_span_of_their_logits(tmp_path):
    save_bert(tmp_path, kind := transformers.BertForQuestionAnswering)
    context, outputs = "今天的饭菜送到了", logits(kind, tmp_path, "这家", "今天的饭菜送到了")
    starts, ends = outputs.start_logits[0, 4:-1], outputs.end_logits[0, 4:-1]
    _, first, last = max((starts[a] + ends[b], a, b) for a in range(8) for b in range(a, 8))
    assert addnorm.load(tmp_path).predict([("这家", context)])["prediction"][0] == context[first : last + 1]


@pytest.mark.parametrize("lost", ["classifier.weight", "bert.pooler.dense.weight"])
def test_missing_weights_are_an_error(tmp_path, lost):
    file = save_bert(tmp_path, transformers.BertForSequenceClassification) / "model.safetensors"
    save_file({name: value.clone() for name, value in load_file(file).items() if name != lost}, tmp_path / "new")
    (tmp_path / "new").replace(file)
    with pytest.raises(AddnormError, match=f"lacks the weights ('{lost}'|of its pooler)"):
        addnorm.load(tmp_path)


@pytest.mark.parametrize(
    ("fixture", "kind", "rows"),
    [
        ("tagger", transformers.AutoModelForTokenClassification, [{"text": "今天好香的店差"}]),
        ("answerer", transformers.AutoModelForQuestionAnswering, make_questions(9, unanswerable=0.5)),
        ("labeller", transformers.AutoModelForSequenceClassification, make_complaints(9).rename({"review": "text"})),
    ],
)
def test_an_export_loads_whole_and_predicts_the_same(request, tmp_path, fixture, kind, rows):
    model = addnorm.load(request.getfixturevalue(fixture))
    data = {"tagger": make_entities(9), "labeller": make_complaints(9)}.get(fixture)
    model.export(tmp_path / "hf", format="hf", data=data, force=True)
    assert not any(kind.from_pretrained(tmp_path / "hf", output_loading_info=True)[1].values())
    expected = model.predict(rows, **{"column": "text"} if fixture == "labeller" else {})["prediction"]
    again = addnorm.load(tmp_path / "hf").predict(rows)["prediction"]
    if fixture == "tagger":
        assert ours(again[0]) == entities(tmp_path / "hf", rows[0]["text"])
        expected, again = (spans[0].struct.unnest().drop("confidence").to_struct() for spans in (expected, again))
    assert again.to_list() == expected.to_list()


def test_a_saved_import_reads_pairs_even_if_only_its_summary_says_that_it_is_one(tmp_path):
    imported = addnorm.load(save_bert(tmp_path / "hf", transformers.BertForSequenceClassification))
    imported.save(tmp_path / "m")
    manifest = json.loads((file := tmp_path / "m" / "model.json").read_bytes())
    del manifest["inputs"]["imported"]
    file.write_text(json.dumps(manifest))
    pair = {"text": ["好香"], "text_pair": ["差慢"]}
    expected = imported.predict(pair)["confidence"]
    assert addnorm.load(tmp_path / "m").predict(pair)["confidence"].equals(expected)
    assert not imported.predict({"text": ["好香"]})["confidence"].equals(expected)

"""What `export --format hf` measures, against the written folder as `transformers` itself runs it."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from conftest import FILLER, QUICK, labelled_rows_of, make_complaints, make_entities, make_reviews, said
from encoders import save_encoder
from sklearn.metrics import accuracy_score, f1_score, root_mean_squared_error

import addnorm
from addnorm import AddnormError

TRAIN, TEST = make_reviews(200), make_reviews(200, seed=1)
PLAIN = {**QUICK, "ngrams": False}


def measured(model, rows, folder, lost):
    """Check that the export needs data, and names what is lost. Then force it, and return what was measured."""
    with pytest.raises(AddnormError, match=f"{lost}.*--data FILE"):
        model.export(folder, format="hf", force=True)
    assert not folder.exists()
    return model.export(folder, format="hf", data=rows, force=True)["measured"]


def classified(folder, rows, **options):
    return transformers.pipeline("text-classification", str(folder))(list(rows["review"]), truncation=True, **options)


def their_labels(folder, rows):
    return np.array([one["label"] for one in classified(folder, rows)])


def test_a_plain_classifier_of_short_texts_needs_no_data(tiny_bert, tmp_path, notices):
    model = addnorm.fit(TRAIN, "label", base=tiny_bert, steps=40, **PLAIN)
    notices.clear()
    assert "measured" not in model.export(tmp_path / "a", format="hf") and not notices
    assert their_labels(tmp_path / "a", TEST).tolist() == model.predict(TEST)["prediction"].to_list()
    assert model.export(tmp_path / "b", format="hf", data=TEST)["measured"]["agreement"] == 1


def test_a_weak_bert_without_its_ngrams_is_refused_unless_forced(run, tiny_bert, tmp_path):
    model = addnorm.fit(TRAIN, "label", base=tiny_bert, steps=1, out="m", verbose=False)
    TEST.write_csv("test.csv")
    words = ["export", "m", "--format", "hf", "--data", "test.csv"]
    for result, advice in [(run(*words[:4]), "n-gram model"), (run(*words), "--force")]:
        assert (result.exit_code, advice in result.stderr, (tmp_path / "m-hf").exists()) == (2, True, False)
    refused = run(*words, "--json", "--lang", "zh")
    assert refused.stdout == run(*words, "--json").stdout and "tolerance" not in refused.stderr
    facts = json.loads(run(*words, "--force", "--json").stdout)
    sides = model.predict(TEST)["prediction"].to_numpy(), their_labels("m-hf", TEST)
    ours, theirs = (accuracy_score(TEST["label"], side) for side in sides)
    expected = {"addnorm": {"accuracy": ours}, "transformers": {"accuracy": theirs}, "rows": 200, "tolerance": 0.01}
    expected |= {"agreement": accuracy_score(*sides), "drop": pytest.approx(ours - theirs)}
    assert facts["measured"] == expected and said(facts["warnings"], "--force")


def test_a_cascade_whose_bert_is_as_good_is_written(run, reviews_model):
    TEST.write_csv("test.csv")
    result = run("export", reviews_model, "--format", "hf", "--data", "test.csv")
    assert result.exit_code == 0 and "transformers against addnorm, on 200 rows" in result.stdout


def test_the_likeliest_class_is_scored_by_the_costs(tiny_bert, tmp_path):
    model = addnorm.fit(TRAIN, "label", base=tiny_bert, steps=3, cost={"差评": 9}, **PLAIN)
    facts = measured(model, TEST, tmp_path / "hf", "costs")
    wrong = their_labels(tmp_path / "hf", TEST) != TEST["label"].to_numpy()
    assert facts["transformers"]["cost"] == pytest.approx((wrong * np.where(TEST["label"] == "差评", 9, 1)).mean())


def test_a_lost_threshold_is_refused_although_the_auc_stays(tiny_bert, tmp_path):
    model = addnorm.fit(TRAIN, "label", base=tiny_bert, steps=3, threshold=0.05, metric="roc_auc", **PLAIN)
    facts = measured(model, TEST, tmp_path / "hf", "threshold")
    changed = their_labels(tmp_path / "hf", TEST) != model.predict(TEST)["prediction"].to_numpy()
    assert facts["addnorm"] == facts["transformers"] and facts["drop"] == pytest.approx(changed.mean())
    with pytest.raises(AddnormError, match="nothing was written"):
        model.export(tmp_path / "again", format="hf", data=TEST)


def test_long_texts_lose_their_end(tiny_bert, tmp_path):
    train, test = (rows.with_columns(review=FILLER + pl.col("review")) for rows in (TRAIN, TEST))
    model = addnorm.fit(train, "label", base=tiny_bert, steps=80, max_length=20, **PLAIN)
    facts = measured(model, test, tmp_path / "hf", "end of a long text")
    assert facts["transformers"]["accuracy"] == accuracy_score(test["label"], their_labels(tmp_path / "hf", test))
    assert facts["drop"] > 0.1


def test_numbers_lose_their_relu(tiny_bert, tmp_path):
    train, test = (rows.with_columns(label=9.5 * (pl.col("label") == "好评")) for rows in (TRAIN, TEST))
    model = addnorm.fit(train, "label", base=tiny_bert, steps=80, task="regress", output_activation="relu", **PLAIN)
    facts = measured(model, test, tmp_path / "hf", "ReLU")
    numbers = [one["score"] for one in classified(tmp_path / "hf", test)]
    assert min(numbers) < 0
    assert facts["transformers"]["rmse"] == pytest.approx(root_mean_squared_error(test["label"], numbers), rel=1e-4)


def test_labels_lose_their_thresholds(tiny_bert, tmp_path):
    model = addnorm.fit(make_complaints(200), base=tiny_bert, steps=20, **PLAIN)
    test = make_complaints(99, seed=1).filter(pl.col("label") != "")
    facts = measured(model, test, tmp_path / "hf", "thresholds")
    rows = classified(tmp_path / "hf", test, top_k=None)
    true = [[one["label"] in labels for one in row] for row, labels in zip(rows, test["label"], strict=True)]
    chosen = [[one["score"] >= 0.5 for one in row] for row in rows]
    assert facts["transformers"]["f1"] == pytest.approx(f1_score(true, chosen, average="micro"))


def their_entities(folder, texts, strategy):
    found = transformers.pipeline("ner", str(folder), aggregation_strategy=strategy)(texts)
    return [[(one["start"], one["end"], one["entity_group"]) for one in row] for row in found]


def test_entities_are_lost_beyond_the_first_window(tagger, tmp_path):
    rows = make_entities(30, seed=1, length=(5, 60))
    facts = measured(addnorm.load(tagger), rows, tmp_path / "hf", "windows")
    found = their_entities(tmp_path / "hf", [row["text"] for row in rows], "first")
    right = sum(list(span) in row["label"] for row, spans in zip(rows, found, strict=True) for span in spans)
    expected = 2 * right / (sum(map(len, found)) + sum(len(row["label"]) for row in rows))
    assert facts["transformers"]["f1"] == pytest.approx(expected) and facts["drop"] > 0.1


@pytest.mark.filterwarnings("ignore:Tokenizer does not support real words")
@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta", "modernbert"])
def test_entities_are_those_of_the_pipeline_with_any_tokenizer(tmp_path, family):
    base = save_encoder(tmp_path / "base", family, transformers.AutoModel)
    model = addnorm.fit(rows := make_entities(30), base=base, steps=1, max_length=30, **QUICK)
    torch.manual_seed(0)
    torch.nn.init.normal_(model.network.head.weight, std=9)  # Every tag then occurs, in any order.
    model.export(tmp_path / "hf", format="hf", data=rows, force=True)
    texts = ["the soup was cold, ab12 很好", "今天 café 😡 好香x  of the", "hello there " * 20, FILLER * 3]
    table = labelled_rows_of(model, [{"text": text, "label": [[0, 1, "PER"]]} for text in texts])
    for strategy in ("first", "simple"):
        predictor = model.rows.predictor
        task = replace(predictor.task, whole_words=strategy == "first")
        found = predictor.with_task(task).as_in_transformers().predictions(table)
        ours = [[(span.start, span.end, span.kind) for span in spans] for spans in found]
        assert any(ours) and ours == their_entities(tmp_path / "hf", table.texts("text"), strategy)


def test_three_texts_and_needless_data_are_refused(tiny_bert, tmp_path):
    rows = TRAIN.with_columns(title=TEST["review"], reply=TEST["review"].reverse())
    with pytest.raises(AddnormError, match="one text or a pair"):
        addnorm.fit(rows, "label", base=tiny_bert, steps=1, **PLAIN).export(tmp_path / "hf", format="hf")
    with pytest.raises(AddnormError, match="Leave out --data"):
        addnorm.load(tiny_bert).export(tmp_path / "hf", format="hf", data=TEST)

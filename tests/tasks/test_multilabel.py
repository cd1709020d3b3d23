"""Several labels per row."""

import json

import numpy as np
import polars as pl
import pytest
from conftest import make_complaints, make_homes, said
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import addnorm
from addnorm.tasks import Multilabel

TASK = Multilabel(target="label", classes=["a", "b", "c"], thresholds=[0.3, 0.5, 0.7])


def random_rows(seed, shares=(0.5, 0.4, 0.3)):
    rng = np.random.default_rng(seed)
    marks = rng.random((80, 3)) < shares
    return (0.3 * marks + 0.7 * rng.random((80, 3))) ** [1, 2, 3], marks, np.column_stack([marks, np.zeros(80, int)])


@given(st.integers(0, 10**6))
def test_scores_agree_with_scikit_learn(seed):
    chances, marks, truth = random_rows(seed)
    chosen = chances >= TASK.thresholds
    assert TASK.score(chances, truth) == pytest.approx(
        {
            "precision": metrics.precision_score(marks, chosen, average="micro"),
            "recall": metrics.recall_score(marks, chosen, average="micro"),
            "f1": metrics.f1_score(marks, chosen, average="micro"),
            "macro_f1": metrics.f1_score(marks, chosen, average="macro"),
            "exact_match": metrics.accuracy_score(marks, chosen),
            "log_loss": metrics.log_loss(marks.ravel(), chances.ravel()),
        }
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_common_label_gets_its_best_threshold_and_a_rare_one_the_shared(seed):
    chances, marks, truth = random_rows(seed, shares=(0.5, 0.4, 0.04))
    tried, tuned = np.arange(5, 100, 5) / 100, TASK.tuned(chances, truth).thresholds
    for label in (0, 1):
        f1 = [metrics.f1_score(marks[:, label], chances[:, label] >= at) for at in (tuned[label], *tried)]
        assert f1[0] == pytest.approx(max(f1))
    f1 = [metrics.f1_score(marks, chances >= at, average="micro") for at in (tuned[2], *tried)]
    assert f1[0] == pytest.approx(max(f1))


def test_labels_are_learnt_and_follow_the_saved_thresholds(run, labeller, tmp_path):
    rows, model = make_complaints(100, seed=1), addnorm.load(labeller)
    assert model.evaluate(rows)["metrics"]["f1"] > 0.95
    saved = json.loads((labeller / "model.json").read_bytes())["task"]
    assert saved["thresholds"] == [scores["threshold"] for scores in model.summary["classes"].values()]
    for row in (predicted := model.predict(rows)).to_dicts():
        pairs = zip(saved["classes"], saved["thresholds"], strict=True)
        assert row["prediction"] == [name for name, at in pairs if row[f"probability_{name}"] >= at]
    rows.write_csv(tmp_path / "new.csv")
    run("predict", labeller, "new.csv", "--out", "out.csv")
    cells = pl.read_csv(tmp_path / "out.csv")["prediction"].fill_null("").to_list()
    assert cells == ["|".join(labels) for labels in predicted["prediction"]]
    both = predicted.filter(pl.col("prediction").list.join("|") == "物流|质量")["review"][0]
    assert "prediction: 物流, 质量\n" in run("predict", labeller, "--text", both).stdout


def test_another_separator_and_a_new_label_at_evaluation(labeller):
    rows, model = make_complaints(50, seed=1), addnorm.load(labeller)
    usual = model.evaluate(rows)
    assert (
        model.evaluate(rows.with_columns(pl.col("label").str.replace_all(r"\|", "、")))["metrics"] == usual["metrics"]
    )
    more = model.evaluate(rows.with_columns(pl.col("label") + "|包装"))
    assert more["metrics"]["exact_match"] == 0 and more["metrics"]["recall"] < 0.6 and said(more["warnings"], "'包装'")


def test_a_table_with_several_target_columns(run, tmp_path):
    homes = make_homes(400).with_columns(large=(pl.col("area") > 120).cast(int), old=pl.col("age") > 10).drop("price")
    homes[:300].write_csv(tmp_path / "a.csv")
    facts = json.loads(run("fit", "a.csv", "--target", "large", "--target", "old", "--out", "m", "--json").stdout)
    model = addnorm.load(tmp_path / "m")
    assert (model.classes, list(model.columns)) == (["large", "old"], ["area", "age", "city"])
    assert model.evaluate(homes[300:])["metrics"]["exact_match"] > 0.9 and "'large,old'" in facts["command"]
    cells = ["|".join(name for name in ("large", "old") if row[name]) for row in homes.iter_rows(named=True)]
    joined = homes.drop("large", "old").with_columns(kinds=pl.Series(cells))
    scores = [model.evaluate(homes), model.evaluate(homes, target="old,large"), model.evaluate(joined, target="kinds")]
    assert scores[0]["metrics"] == scores[1]["metrics"] == scores[2]["metrics"]

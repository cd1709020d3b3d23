"""`export --max-size`: the forms among which it chooses, and what it says that they lose."""

import json

import numpy as np
import polars as pl
import pytest
import torch
from conftest import RELEASED, make_reviews, said, save_bert
from graph_caller import assert_same_answers

import addnorm
from addnorm.methods.shrinking import candidates, vocabulary
from addnorm.model import exporting

ROWS = make_reviews(500, seed=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """BERT alone, with layers of 33,000 weights each."""
    base = save_bert(tmp_path_factory.mktemp("bases") / "b", hidden_size=64, intermediate_size=128)
    settings = {"epochs": 5, "lr": 1e-3, "head_lr": 3e-3, "ngrams": False, "report": False, "verbose": False}
    addnorm.fit(make_reviews(400), "label", out=(out := base.parent / "m"), base=base, **settings)
    return out


def size_of(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def test_a_network_is_cut_to_size_and_its_stated_scores_are_those_of_the_bundle(run, folder, tmp_path):
    ROWS.write_csv("a.csv")
    result = run("export", folder, "--format", "onnx", "--max-size", "240KB", "--data", "a.csv", "--force", "--json")
    facts, out = json.loads(result.stdout), tmp_path / "m-onnx-small"
    assert size_of(out) <= 240_000 and facts["megabytes"] == pytest.approx(size_of(out) / 1e6)
    assert facts["precision"] == "int3" and said(facts["changes"], "of 3 layers are kept")

    measured = ROWS[np.random.default_rng(0).permutation(500)[:250]]
    before, after = (addnorm.load(path).predict(measured)["prediction"] for path in (folder, out))
    stated, accuracies = facts["max_size"], [(one == measured["label"]).mean() for one in (before, after)]
    assert [stated[side]["accuracy"] for side in ("original", "bundle")] == pytest.approx(accuracies)
    assert stated["drop"] == pytest.approx(accuracies[0] - accuracies[1])
    assert stated["agreement"] == pytest.approx((before == after).mean()) and stated["agreement"] > 0.9
    assert_same_answers(out, addnorm.load(out), ROWS[:1].to_dicts())
    assert "3 bits" in run("inspect", out).stdout


def test_the_plan_keeps_less_as_the_room_shrinks(folder):
    model = addnorm.load(folder)
    shrinker = candidates.Shrinker.of(model.rows.predictor, model.inference.rows_to_check(ROWS, {}), None)
    plans = [shrinker.plan(room) for room in range(300_000, 0, -2000)]
    steps = list(dict.fromkeys(plan and (plan.bits, *plan.layers) for plan in plans))
    assert steps == [(8, 3), (4, 3), (3, 3), (3, 2), (3, 1), None]


def test_ngrams_alone_need_no_network_and_a_loss_needs_force(run, reviews_model, tmp_path, monkeypatch):
    monkeypatch.setattr(candidates, "smaller_network", lambda *_: None)
    monkeypatch.setattr(exporting, "SIZE_TOLERANCE", -1)
    ROWS.write_csv("a.csv")
    words = ["export", reviews_model, "--format", "onnx", "--max-size", "110KB", "--data", "a.csv", "--out", "b"]
    refused = run(*words)
    assert refused.exit_code == 2 and "--force" in refused.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]

    assert "BERT is left out" in run(*words, "--force").stdout
    assert size_of(tmp_path / "b") <= 110_000 and not (tmp_path / "b" / "tokenizer.json").exists()
    bundle, quick = addnorm.load(tmp_path / "b"), addnorm.load(reviews_model).predict(ROWS, effort="low")
    np.testing.assert_allclose(bundle.predict(ROWS)["confidence"], quick["confidence"], atol=0.01)
    assert_same_answers(tmp_path / "b", bundle, ROWS[:40].to_dicts())
    assert "prediction_set" in bundle.predict(ROWS[:3], coverage=0.9).columns


def test_training_rows_are_named_as_such_and_give_no_coverage(reviews_model, tmp_path, monkeypatch, notices):
    monkeypatch.setattr(candidates, "smaller_network", lambda *_: None)
    out, seen = tmp_path / "b", make_reviews(400)
    facts = addnorm.load(reviews_model).export(out, format="onnx", max_size=110_000, data=seen, force=True)
    assert facts["max_size"]["on_training_rows"]
    with pytest.raises(addnorm.AddnormError, match="--coverage"):
        addnorm.load(out).predict(ROWS[:1], coverage=0.9)


def test_a_dropped_token_shares_the_embedding_of_the_nearest_kept_one():
    table = torch.tensor([[1.0, 0], [0, 9], [0.1, 1], [5, 1], [7, 7]])
    assert vocabulary.trimmed(table, np.array([0, 1, 2, 3]), 2).tolist() == [[1, 0], [0, 9], [0, 9], [1, 0], [1, 0]]


def test_ngrams_alone_neither_need_the_other_columns_nor_drift_from_the_originals_predictions(tmp_path):
    released = RELEASED / "format-6/mixed-regress"
    addnorm.load(released).export(
        tmp_path / "b", format="onnx", max_size=100_000, data=released / "new.csv", force=True
    )
    found = addnorm.load(tmp_path / "b").drift(pl.read_csv(released / "new.csv").select("review"))
    assert (list(found["columns"]), found["drifted"]) == (["review"], [])

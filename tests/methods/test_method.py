"""The interface of a method, by one that is defined outside the package, and the note on settings that go unread."""

import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import make_documents, make_entities, make_homes, make_pairs, make_reviews, said
from fastapi.testclient import TestClient
from sklearn.neighbors import KNeighborsRegressor

import addnorm
from addnorm.methods.registry import METHODS
from addnorm.serving.app import Limits, make_app
from addnorm.serving.service import Service

NEW = [-0.9, 0.02, 0.6]


@pytest.fixture
def toy_method():
    yield runpy.run_path(str(Path(__file__).with_name("toy_method.py")))["NeighbourMethod"]
    del METHODS["neighbours"]


@pytest.fixture
def waves(run):
    for name, seed in (("train.csv", 0), ("valid.csv", 1)):
        x = np.random.default_rng(seed).uniform(-1, 1, 400)
        pl.DataFrame({"x": x, "y": np.cos(6 * x)}).write_csv(name)
    return pl.read_csv("train.csv")


def test_a_method_from_one_file_is_fitted_saved_loaded_reported_and_served(toy_method, waves, run, tmp_path):
    result = run("fit", "train.csv", "--target", "y", "--valid", "valid.csv", "--set", "members=1", "--out", "m")
    assert "clearly better" in result.stdout and "neighbours" in result.stderr
    expected = KNeighborsRegressor(1).fit(waves[["x"]].to_numpy(), waves["y"]).predict(np.c_[NEW])

    model = addnorm.load("m")
    assert model.predict(NEW)["prediction"].to_list() == pytest.approx(expected)
    assert pickle.loads(pickle.dumps(model)).predict(NEW).equals(model.predict(NEW))
    assert model.summary["not_beaten"] == [] and "members=1" in model.summary["command"]
    assert {"lower", "upper"} < set(model.predict(NEW, coverage=0.9).columns)
    assert "rmse" in run("evaluate", "m", "valid.csv").stdout and "neighbours" in run("inspect", "m").stdout

    assert "clearly better" in (tmp_path / "m" / "report.html").read_text(encoding="utf-8")
    assert run("report", "m", "--data", "valid.csv", "--lang", "zh", "--out", "again.html").exit_code == 0
    assert 'id="residuals"' in (tmp_path / "again.html").read_text(encoding="utf-8")

    with TestClient(
        make_app(Service(model), Limits(body_bytes=20_000, rows=50, queue=8, batching=True), None)
    ) as client:
        reply = client.post("/predict", json={"rows": [{"x": x} for x in NEW]}).json()
    assert [row["prediction"] for row in reply["predictions"]] == pytest.approx(expected)


def test_such_a_method_is_cross_validated_resumed_and_told_of_unread_settings(toy_method, waves, run, monkeypatch):
    words = "fit", "train.csv", "--target", "y", "--folds", 3, "--lr", 0.1, "--json"
    whole = json.loads(run(*words, "--out", "whole").stdout)
    assert whole["cross_validation"]["metrics"]["r2"] > 0.99 and said(whole["warnings"], "'lr' has no effect")

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(toy_method, "fit", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        addnorm.fit("train.csv", "y", out="resumed", verbose=False)
    monkeypatch.setattr(toy_method, "suits", None)
    assert addnorm.fit("train.csv", out="resumed", resume=True, verbose=False).summary["metrics"] == whole["metrics"]


def test_what_a_predictor_cannot_do_is_refused_by_name(toy_method, waves, run):
    run("fit", "train.csv", "--target", "y", "--out", "m")
    for words, cause in [
        (["export", "m", "--format", "onnx"], "no ONNX export"),
        (["embed", "m", "--text", "a"], "no BERT"),
    ]:
        assert cause in (result := run(*words)).stderr and result.exit_code == 2
    assert "--explain is not available" in run("predict", "m", "valid.csv", "--explain").stderr


REVIEWS, CORPUS = make_reviews(60), {"text": ["".join(lines) for lines in make_documents(30)]}
NEW_BERT = {"size": "tiny", "steps": 5}


@pytest.mark.parametrize(
    ("data", "read", "unread"),
    [
        (make_homes(50), {"target": "price", "members": 2, "select_columns": False}, {"layers": 2, "beam": 2}),
        (make_homes(50), {"target": "price", "norm": "layer", "hidden": [4]}, {"select_columns": True}),
        (REVIEWS, {**NEW_BERT, "ngram_rows": 30, "truncate": "head"}, {"members": 2, "select_columns": True}),
        (REVIEWS, {"few_labels": True, "ngrams": False, "day_first": True}, {"lr": 0.1, "members": 2}),
        (make_entities(30), {**NEW_BERT, "ngrams": False}, {"truncate": "head", "ngram_rows": 9}),
        (make_pairs(30), {"target": "en", "pre_norm": True, "optimizer": "adamw"}, {"quality": "best", "ngrams": True}),
        (CORPUS, {"task": "pretrain", "short_share": 0.1, "lowercase": False}, {"folds": 2, "ngram_rows": 9}),
    ],
)
def test_a_setting_that_the_method_does_not_read_gets_a_note(data, read, unread):
    notes = [
        note for note in addnorm.inspect(data, **read, **unread)["warnings"] if "effect" in note or "not use" in note
    ]
    assert {name for name in read | unread if said(notes, repr(name))} == set(unread)


def test_a_warm_start_notes_the_settings_that_the_earlier_model_has_fixed(homes_model):
    notes = addnorm.inspect(make_homes(200, seed=5), "price", base=homes_model, dropout=0.3, lr=0.1)["warnings"]
    assert said(notes, "on which 'dropout' has no effect")

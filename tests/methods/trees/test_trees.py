"""Boosted trees: their arrays against scikit-learn, their weight, and the blend in every use of a model."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from conftest import close_records, ctrl_c_at
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import addnorm
from addnorm.methods.blending import Targets, shrunk_weight
from addnorm.methods.mlp.variants import select_greedily
from addnorm.methods.trees.fitting import Booster, Examples, tree_sums
from addnorm.nn.ensemble import Ensemble
from addnorm.tasks.classify import Classify
from addnorm.tasks.regress import Regress

WEAK = {"members": 2, "hidden": [4], "steps": 6, "verbose": False, "report": False}  # MLPs that the trees must carry.


def make_fares(rows, seed=0, cities="甲乙丙"):
    rng = np.random.default_rng(seed)
    km, hour, city = rng.uniform(0, 30, rows).round(1), rng.integers(24, size=rows), rng.choice(list(cities), rows)
    fare = 10 + 20 * (km > 12) + 15 * (hour > 19) + 8 * (city == "乙") + rng.normal(0, 1, rows)
    return pl.DataFrame({"km": km, "hour": hour, "city": city, "fare": fare.round(2)})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    addnorm.fit(
        make_fares(400), "fare", out=(out := tmp_path_factory.mktemp("fares") / "model"), **WEAK | {"report": True}
    )
    return out


@settings(max_examples=10)
@given(st.sampled_from(["squared_error", "poisson", "absolute_error", 2, 3]), st.integers(0, 99))
def test_the_arrays_give_what_scikit_learn_predicts(kind, seed):
    rng = np.random.default_rng(seed)
    x, new = (rng.normal(size=(300, 4)).astype(np.float32).round(1) for _ in range(2))
    y, loss, link = (
        np.exp(x[:, 0] + (x[:, 1] > 0)),
        kind if isinstance(kind, str) else "log_loss",
        1.0 if kind == "poisson" else None,
    )
    y = y if loss == kind else np.digitize(y, [1, 3][: kind - 1])
    task = Regress(target="y") if loss == kind else Classify(target="y", classes=list("abc"[:kind]))
    booster = Booster(task=task, slots=0, loss=loss, log_link=link, rate=0.3, rounds=(8,), seed=0)
    trees, _ = booster.fit(examples := Examples(x, np.zeros((300, 0), np.int64), y, np.ones(300)))
    theirs = booster._estimator(loss, 300, 8, False).fit(x, y + bool(link))
    assert isinstance(theirs, HistGradientBoostingRegressor if loss == kind else HistGradientBoostingClassifier)
    expected = theirs.predict(new) - bool(link) if loss == kind else theirs.predict_proba(new)
    found = task.activate(booster.linked(tree_sums(trees, examples._replace(numbers=new))))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("rows", "slack"), [(20_000, 0.02), (2, 0.2)])
def test_the_weight_is_the_inverse_variance_one_with_many_rows_and_near_a_half_with_few(rows, slack):
    rng = np.random.default_rng(0)
    first, second = rng.normal(0, 1, (rows, 1)), rng.normal(0, 2, (rows, 1))
    weight = shrunk_weight(Targets(Regress(target="y"), np.zeros(rows), np.ones(rows)), first, second)
    assert weight == pytest.approx(1 / 5 if rows > 2 else 0.5, abs=slack)


def test_the_blend_is_its_parts_at_their_weights_and_is_explained_and_exported_whole(folder, tmp_path):
    model, alone, new = (
        addnorm.load(folder),
        addnorm.fit(make_fares(400), "fare", trees=False, **WEAK),
        make_fares(200, 1),
    )
    parts = model.summary["parts"]
    assert parts["trees"]["weight"] > 0.8 and "parts" not in alone.summary
    assert parts["mlps"]["metrics"] == pytest.approx(alone.summary["metrics"], rel=1e-4)
    assert model.evaluate(new)["metrics"]["rmse"] < 2.5 < alone.evaluate(new)["metrics"]["rmse"]
    assert "boosted trees" in (folder / "report.html").read_text(encoding="utf-8").split('id="parts"')[1]
    found = model.predict(new, explain=True, coverage=0.9)
    amounts = [sum(one["amount"] for one in row) for row in found["explanation"]]
    np.testing.assert_allclose(found["base_value"] + np.array(amounts), found["prediction"], atol=1e-3)
    assert 0.8 < new["fare"].is_between(found["lower"], found["upper"]).mean() < 0.99
    model.export(tmp_path / "bundle", format="onnx")
    assert addnorm.load(tmp_path / "bundle").predict(new).to_dicts() == close_records(model.predict(new).to_dicts())


def test_the_trees_that_are_scored_never_saw_the_validation_rows():
    rng = np.random.default_rng(0)
    noise = pl.DataFrame(rng.normal(size=(300, 6)), [*"abcde", "y"])
    assert addnorm.fit(noise, "y", **WEAK).summary["parts"]["trees"]["metrics"]["r2"] < 0.05


def test_going_on_keeps_what_the_trees_knew_and_adds_what_is_new(folder):
    later = make_fares(200, 2, "甲丁").with_columns(pl.col("fare") + 12 * (pl.col("hour") < 6))
    model = addnorm.fit(later, "fare", base=folder, steps=2, verbose=False, report=False)
    rows = {"km": [5.0] * 3, "hour": [12, 3, 12], "city": ["甲", "甲", "乙"]}  # The later rows have no 乙.
    usual, night, second_city = model.predict(rows)["prediction"]
    assert night - usual == pytest.approx(12, abs=3) and second_city - usual == pytest.approx(8, abs=3)


def test_going_on_with_amounts_that_have_tripled_triples_the_trees_outputs():
    x = np.random.default_rng(0).normal(size=(300, 1)).astype(np.float32)
    amounts, no_slots = np.exp(x[:, 0] > 0), np.zeros((300, 0), np.int64)
    booster = Booster(task=Regress(target="y"), slots=0, loss="poisson", log_link=1.0, rate=0.3, rounds=(30,), seed=0)
    first, _ = booster.fit(Examples(x, no_slots, amounts - 1, np.ones(300)))
    later = Examples(x, no_slots, 3 * amounts - 1, np.ones(300))
    trees, _ = replace(booster, start=first).fit(later, later._replace(truth=np.full(300, -1.0)))  # No amount at all.
    assert np.median(np.exp(tree_sums(trees, later)[:, 0]) / amounts) == pytest.approx(3, rel=0.02)


def test_going_on_with_other_classes_fits_no_trees_that_would_forget_the_old_ones(tmp_path):
    addnorm.fit(make_fares(100), "city", out=tmp_path / "a", **WEAK)
    model = addnorm.fit(make_fares(100, 1, "乙丙丁"), "city", base=tmp_path / "a", steps=2, verbose=False, report=False)
    assert "parts" not in model.summary and model.summary["trees"].startswith("none: the earlier model")


def test_a_resumed_run_has_the_same_trees(folder, tmp_path):
    with ctrl_c_at(3):
        addnorm.fit(make_fares(400), "fare", out=tmp_path / "a", **WEAK)
    resumed = addnorm.fit(make_fares(400), out=tmp_path / "a", resume=True, verbose=False)
    assert resumed.predict(make_fares(9, 1)).equals(addnorm.load(folder).predict(make_fares(9, 1)))


def test_several_labels_each_get_their_trees():
    rows = make_fares(300).select("km", "hour", far=(pl.col("km") > 12).cast(int), late=(pl.col("hour") > 19).cast(int))
    found = addnorm.fit(rows, ["far", "late"], **WEAK).predict({"km": [25.0, 2.0], "hour": [3, 23]})
    assert found["prediction"].to_list() == [["far"], ["late"]]


def test_greedy_selection_pairs_errors_that_cancel_and_leaves_out_a_bad_candidate():
    outputs = np.array([1.0, -1.2, 5.0, 1.1]).reshape(4, 1, 1)
    assert select_greedily(outputs, lambda mean: float(np.square(mean).sum()), 4) == [0, 1, 0, 1]


def test_a_member_that_differs_equals_a_plain_mlp_of_its_own_depth_width_and_rate():
    torch.manual_seed(0)
    variants = [
        {"depth": 1, "dropout": 0, "lr": 2.0, "embedding": 1},
        {"depth": 2, "dropout": 0, "lr": 0.5, "embedding": 2},
    ]
    sizes = {"columns": (0, 3, 0), "slots": (9, 0), "outputs": 1, "ramps": 0, "embedding": 2, "hidden": [5, 5]}
    network = Ensemble(**sizes, output_activation="none", members=2, dropout=0, scaled_skip=True, variants=variants)
    plain = {name: value.clone().numpy() for name, value in network.state_dict().items()}
    network.divide_by_rates()
    slots, empty = torch.tensor([[3, 5, 8], [4, 6, 7]]), torch.zeros(2, 0)
    for member, (found, variant) in enumerate(
        zip(network.eval().each(empty, slots, empty.long()), variants, strict=True)
    ):
        x = (plain["categories.weight"][slots][..., member::2] * (np.arange(2) < variant["embedding"])).reshape(2, -1)
        for name in [*(f"layers.{place}" for place in range(variant["depth"])), "head"]:
            weight, bias = (np.split(plain[f"{name}.{part}"], 2)[member] for part in ("weight", "bias"))
            x = (x @ weight.T + bias).clip(None if name == "head" else 0)
        np.testing.assert_allclose(found.detach(), x, atol=1e-6)


def test_the_best_quality_selects_members_and_keeps_the_settings_that_were_given(tmp_path):
    model = addnorm.fit(
        make_fares(120), "fare", quality="best", dropout=0.1, out=tmp_path / "a", **WEAK | {"members": 6}
    )
    variants = model.inference.predictor.spec.config.variants
    assert len(variants) == 6 and {(one.depth, one.dropout) for one in variants} == {(1, 0.1)}
    assert addnorm.load(tmp_path / "a").predict(make_fares(5)).equals(model.predict(make_fares(5)))

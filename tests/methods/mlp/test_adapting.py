"""How the ensemble adapts to a table: its schedule, useless columns, skewed targets, short strings and row weights."""

import numpy as np
import polars as pl
import pytest
import torch
from conftest import QUICK, ctrl_c_at, make_entities, make_homes, make_reviews, problem_of, said, training_of
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import mean_poisson_deviance

import addnorm
from addnorm import AddnormError
from addnorm.core.config import Settings
from addnorm.data.io.read import read_table
from addnorm.data.tabular.scaler import Scaler
from addnorm.data.tabular.strings import StringColumn

SMALL = {"members": 2, "hidden": [32], "verbose": False, "report": False}


def table_of(formula, columns=4, rows=600, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(columns, rows))
    return pl.DataFrame({**{f"x{n}": cells for n, cells in enumerate(x)}, "y": formula(x, rng.normal(size=rows))})


def test_a_linear_target_gets_a_short_regularised_run_and_an_intricate_one_a_long_run():
    linear = training_of(table_of(lambda x, e: x[0] + x[1] + e), target="y").method.preset
    intricate = training_of(table_of(lambda x, e: np.sin(3 * x[0]) + x[1] ** 2 + e / 10), target="y").method.preset
    assert (linear.steps, linear.dropout, intricate.steps) == (200, 0.4, 400) and intricate.dropout <= 0.2


def test_best_quality_has_twice_the_members(notices):
    data = table_of(lambda x, e: x[0] + e)
    usual, best = (training_of(data, target="y", quality=one).method.preset for one in (None, "best"))
    assert best.members == 2 * usual.members and not said(notices, "quality")


def kept(data, **given):
    return {column.name for column in training_of(data, target="y", **given).method.spec.preprocessor.features.numeric}


def test_columns_of_noise_are_left_out_with_a_note_unless_that_is_turned_off(notices):
    data = table_of(lambda x, e: x[0] + np.abs(x[1]) + 0.3 * x[2] + e / 3, columns=30)
    assert {"x0", "x1", "x2"} <= kept(data) and len(kept(data)) <= 8
    assert said(notices, "leaves out", "of the 30 columns", "select_columns=false")
    assert len(kept(data, select_columns=False)) == 30


def test_many_weak_columns_are_all_kept():
    assert len(kept(table_of(lambda x, e: x.sum(axis=0) + 2 * e, columns=50))) == 50


@pytest.mark.parametrize(
    "formula", [lambda x, e: np.exp(x[0] + e / 2), lambda x, e: np.clip(3 + 2 * x[0] + e, 0, None).round(1)]
)
def test_a_target_that_is_never_negative_is_never_predicted_so_and_keeps_its_mean(formula):
    model, new = addnorm.fit(table_of(formula, rows=2000), "y", **SMALL), table_of(formula, rows=4000, seed=1)
    assert model.predict(new.with_columns(pl.col("x0") - 3))["prediction"].min() >= 0
    assert model.predict(new)["prediction"].mean() == pytest.approx(new["y"].mean(), rel=0.1)


def test_the_loss_of_a_skewed_target_is_the_poisson_deviance():
    module = training_of(table_of(lambda x, e: np.floor(np.exp(1.5 * x[0]))), target="y", task="regress").module
    task, truth = module.task, module.problem.train.truth[:50]
    predicted = np.random.default_rng(0).uniform(0.1, 9, 50)
    losses = module._losses(torch.tensor((predicted - task.centre) / task.scale)[:, None], truth)
    assert losses.mean().item() == pytest.approx(mean_poisson_deviance(truth, predicted) / task.centre)


def listings(rows, seed=0):
    rng = np.random.default_rng(seed)
    size, rooms, river, other = (rng.integers(*limits, rows) for limits in [(40, 200), (1, 5), (0, 2), (10, 99)])
    words = rng.choice(["朝南", "近地铁", "精装修", "带车位", "满五年"], (rows, 2))
    titles = [f"{a}{'江景' * r}{n}室{s}平{b}" for s, n, r, (a, b) in zip(size, rooms, river, words, strict=True)]
    return pl.DataFrame({"title": titles, "other": other, "y": size + 100.0 * river + 5 * other})


@pytest.fixture(scope="module")
def string_model(tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "strings"
    addnorm.fit(listings(600), "y", out=out, **SMALL)
    return out


def test_the_mlp_learns_from_the_words_and_the_numbers_in_short_strings(string_model):
    model = addnorm.load(string_model)
    assert model.columns["title"] == "string"
    assert model.evaluate(listings(200, seed=1))["metrics"]["rmse"] < 25  # Without either, it would be over 45.


def test_a_bundle_reads_strings_as_its_model_does(string_model, tmp_path):
    rows = [*listings(5, seed=2).to_dicts(), {"title": None, "other": 20}, {"title": "?", "other": 20}]
    (model := addnorm.load(string_model)).export(tmp_path / "b", format="onnx")
    expected = [model.predict([row])["prediction"][0] for row in rows]
    assert addnorm.load(tmp_path / "b").predict(rows)["prediction"].to_list() == pytest.approx(expected, rel=1e-4)


def test_an_unseen_category_is_read_by_the_numbers_in_its_name():
    lows = np.random.default_rng(0).choice(np.arange(4, 40, 2), 400)
    rows = {"pay": [f"{low}-{low + 5}K" for low in lows], "y": lows + 0.5}
    low, high = addnorm.fit(rows, "y", **SMALL).predict({"pay": ["7-12K", "35-40K"]})["prediction"]
    assert low < 17 < 27 < high


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["3室2厅", "1室1厅", "4室1厅"], [[3, 1, 4], [2, 1, 1]]),
        (["15-20K", "8-9k", "１０-３０K"], [[15, 8, 10], [20, 9, 30]]),
        (["1-1.5万", "8千-1万", "6000-1.2万"], [[10_000, 8000, 6000], [15_000, 10_000, 12_000]]),
        (["-5℃", "3℃", "20℃"], [[-5, 3, 20]]),
        (["5万+", "8,000+", "1.2万+"], [[50_000, 8000, 12_000]]),
    ],
)
def test_the_numbers_inside_strings(cells, numbers):
    found = StringColumn.fit(table := read_table({"a": cells}, Settings()), "a").numbers(table)
    assert np.allclose(found, [Scaler.fit(np.array(one, float))(np.array(one, float)) for one in numbers])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.text("ab 12.,万-室Ａ", max_size=12), min_size=1, max_size=8))
def test_a_string_is_encoded_alone_as_among_others(cells):
    column = StringColumn.fit(table := read_table({"a": cells}, Settings()), "a")
    assert (column.slots(table.head(1), 1) == column.slots(table, 1)[:1]).all()
    assert [x[0] for x in column.numbers(table.head(1))] == [x[0] for x in column.numbers(table)]


def conflicting(rows=400):
    """Each input occurs with both labels. The label `a` has nine times the weight."""
    return pl.DataFrame({"x": np.arange(rows) // 2 % 5, "y": ["a", "b"] * (rows // 2), "w": [9, 1] * (rows // 2)})


def test_weights_move_the_prediction_to_the_weighted_mean_and_are_no_input():
    model = addnorm.fit(conflicting(), "y", weight="w", **SMALL)
    assert list(model.columns) == ["x"]
    assert model.predict({"x": list(range(5))})["probability_a"].mean() == pytest.approx(0.9, abs=0.04)
    rows = conflicting()
    estimator = addnorm.Regressor(members=2).fit(
        rows[["x"]], (rows["y"] == "a").cast(float) - 2, sample_weight=rows["w"]
    )
    assert estimator.predict(rows[["x"]]).mean() == pytest.approx(-1.1, abs=0.04)


def test_a_text_model_follows_the_weights(tiny_bert):
    rows = conflicting(200).with_columns(x=make_reviews(100)["review"].gather(np.arange(200) // 2))
    model = addnorm.fit(rows, "y", weight="w", base=tiny_bert, steps=30, **QUICK)
    assert model.predict(rows)["probability_a"].mean() > 0.75


@pytest.mark.parametrize("bad", ["-1", "", "heavy"])
def test_a_bad_weight_is_refused_with_its_row(bad):
    with pytest.raises(AddnormError, match=r"row 3, column 'w'.*not a weight"):
        addnorm.inspect(conflicting(8).with_columns(w=pl.Series(["1", "2", bad, *"11111"])), "y", weight="w")


def test_entities_take_no_weights():
    with pytest.raises(AddnormError, match="one target per row"):
        addnorm.inspect([{**row, "w": 1} for row in make_entities(20)], weight="w")


def test_a_resumed_run_keeps_its_strings_and_weights(tmp_path):
    rows = listings(200).with_columns(w=make_homes(200)["price"])
    arguments = {"target": "y", "weight": "w", "types": {"title": "string"}, "steps": 8, **SMALL}
    with ctrl_c_at(4):
        addnorm.fit(rows, out=tmp_path / "m", **arguments)
    with pytest.raises(AddnormError, match="data"):
        addnorm.fit(rows.with_columns(w=1), out=tmp_path / "m", resume=True, **arguments)
    resumed = addnorm.fit(rows, out=tmp_path / "m", resume=True, **arguments)
    assert resumed.predict(rows).equals(addnorm.fit(rows, **arguments).predict(rows))


@pytest.mark.parametrize("seed", range(3))
def test_a_weak_interaction_beside_a_strong_column_is_kept(seed):
    data = table_of(lambda x, e: 3 * x[0] + x[1] * x[2] + e / 10, columns=40, rows=1000, seed=seed)
    assert {"x0", "x1", "x2"} <= kept(data)


def test_a_negative_amount_among_the_validation_rows_trains():
    data = table_of(lambda x, e: np.exp(x[0] + e / 3))
    data[int(problem_of(data, target="y").valid.rows[0]), "y"] = -0.5
    assert addnorm.fit(data, "y", **SMALL).summary["metrics"]["r2"] > 0.5


def test_a_string_without_numbers_can_be_the_only_input(tmp_path):
    wood, kind = np.random.default_rng(0).choice([0, 1], (2, 200))
    rows = {"name": [f"{['oak', 'pine'][a]} {['chair', 'desk'][b]}" for a, b in zip(wood, kind, strict=True)]}
    model = addnorm.fit({**rows, "y": wood + 2.5 * kind - 1}, "y", types={"name": "string"}, **SMALL)
    model.export(tmp_path / "b", format="onnx")
    assert addnorm.load(tmp_path / "b").predict(["Pine Desk"])["prediction"][0] == pytest.approx(2.5, abs=0.3)


def test_rows_of_weight_zero_have_no_effect(notices):
    clean = table_of(lambda x, e: 10 * x[0], rows=200).with_columns(w=1)
    junk = pl.concat([clean, clean.head(9).with_columns(y=99999.0, w=0)])
    models = [addnorm.fit(rows, "y", weight="w", steps=5, **SMALL) for rows in (clean, junk)]
    assert models[0].predict(clean).equals(models[1].predict(clean))
    assert said(notices, "9 rows of weight 0")


def test_the_error_of_some_validation_rows_uses_their_own_weights():
    module = training_of(conflicting(), target="y", weight="w").module
    truth, half = module.problem.valid_truth(40), slice(1, None, 2)
    predictions = np.tile([0.8, 0.2], (40, 1))
    expected = np.where(truth == 0, -1.8 * np.log(0.8), -0.2 * np.log(0.2))[half].mean()
    assert module.error(predictions[half], np.arange(40)[half]) == pytest.approx(expected)

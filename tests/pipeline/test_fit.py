"""fit, predict, evaluate and inspect in Python."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import BAD, FILLER, GOOD, make_homes, make_reviews, said
from sklearn import metrics

import addnorm
from addnorm import AddnormError


def fit(data, target, **options):
    return addnorm.fit(data, target, verbose=False, **{"steps": 3, **options})


def test_a_table_is_learnt_in_the_targets_units(homes_model):
    model, test = addnorm.load(homes_model), make_homes(200, 1)
    rmse = metrics.root_mean_squared_error(test["price"], model.predict(test)["prediction"])
    assert model.evaluate(test)["metrics"]["rmse"] == pytest.approx(rmse)
    assert rmse < 20_000 < 50_000 < model.summary["baselines"]["linear"]["metrics"]["rmse"]
    assert model.summary["not_beaten"] == []


def test_a_text_is_learnt(reviews_model):
    model, test = addnorm.load(reviews_model), make_reviews(200, 1)
    predicted = model.predict(test)
    assert predicted.columns == ["label", "review", "prediction", "confidence", "probability_好评", "probability_差评"]
    assert model.evaluate(test)["metrics"]["accuracy"] == (predicted["prediction"] == test["label"]).mean() > 0.95
    alone = [model.predict([text])["probability_好评"][0] for text in test["review"][:10]]
    assert predicted["probability_好评"][:10].to_list() == pytest.approx(alone, abs=1e-5)


def test_empty_long_and_capital_texts_get_a_prediction_each(reviews_model, notices):
    predicted = addnorm.load(reviews_model).predict(["", " ", None, "好" * 500, "OK", "ok"])["confidence"].to_list()
    assert predicted[:3] == pytest.approx([predicted[0]] * 3)
    assert predicted[4] == pytest.approx(predicted[5])
    assert said(notices, "no text in 3 cells") and said(notices, "1 row", "past 64 tokens")


def test_a_number_is_learnt_from_both_sides_of_a_pair(tiny_bert):
    first, second = make_reviews(500, 1), make_reviews(500, 2)
    score = 2.0 * (first["label"] == "好评") + (second["label"] == "好评") + 0.5
    data = pl.DataFrame(
        {
            "a": first["review"],
            "b": second["review"].str.replace(f"[{GOOD}]", "x").str.replace(f"[{BAD}]", ""),
            "score": score,
        }
    )
    model = fit(data, "score", base=tiny_bert, steps=300, lr=1.5e-3, dropout=0, patience=0, layers=2)
    good, bad, other = FILLER[:6] + GOOD[0], FILLER[:6] + BAD[0], FILLER[6:14]
    predicted = model.predict([(bad, other), (bad, other + "x"), (good, other), (good, other + "x")])["prediction"]
    assert predicted.to_list() == pytest.approx([0.5, 1.5, 2.5, 3.5], abs=0.4)


def test_many_classes_are_learnt_from_a_file_sorted_by_label():
    x = np.sort(np.random.default_rng(0).uniform(0, 3, 300))
    model = fit({"x": x, "y": np.array([1, 2, 10])[x.astype(int)]}, "y", steps=150)
    assert model.classes == [1, 2, 10]
    predicted = model.predict([0.4, 1.5, 2.6])
    assert predicted["prediction"].to_list() == [1, 2, 10]
    assert predicted.select(pl.sum_horizontal("^probability_.*$")).to_series().to_list() == pytest.approx([1] * 3)


@pytest.mark.parametrize(
    "labels", [["007", "7", "NA", "None", "null"], [False, True], [0.0, 1.0], ["1", "2"], ["A", "a"]], ids=str
)
def test_labels_come_back_as_they_were_given(labels, tmp_path):
    fit({"x": [1.5, 2.5, 3.5] * 20, "y": labels * (60 // len(labels))}, "y", out=tmp_path / "m")
    assert repr(addnorm.load(tmp_path / "m").classes) == repr(labels)


def test_labels_that_differ_only_in_spelling_are_one_class(notices):
    assert fit({"x": [1.5, 2.5] * 15, "y": ["Yes", "Yes", "yes ", "No", "No", "NO"] * 5}, "y").classes == ["No", "Yes"]
    assert said(notices, "Yes = yes")


def test_a_row_gets_the_same_prediction_alone_reordered_and_among_others():
    data = make_homes(100)
    model = fit(data, "price", preset="MLPWithBNAndDropout", steps=10)
    together = model.predict(data)["prediction"].to_list()
    assert model.predict(data[7])["prediction"][0] == pytest.approx(together[7])
    shuffled = data.select(pl.lit("x").alias("note"), "city", pl.col("age").alias(" AGE"), "area")
    assert model.predict(shuffled)["prediction"].to_list() == together
    with pytest.raises(AddnormError, match="no column 'area'"):
        model.predict(data.drop("area"))


def test_gaps_and_new_categories_at_prediction_are_filled_and_counted(homes_model, notices):
    median = make_homes(600)["area"].median()
    rows = {"area": [None, float("inf"), median, 90.0], "age": [5] * 4, "city": ["北京"] * 3 + ["拉萨"]}
    predicted = addnorm.load(homes_model).predict(rows)["prediction"].to_list()
    assert predicted == pytest.approx([predicted[2]] * 4, rel=0.05)
    assert said(notices, "'area'", "2 cells") and said(notices, "'拉萨'")


def test_a_pandas_frame_is_untouched_and_keeps_its_index(homes_model):
    frame = pd.DataFrame(make_homes(5).to_dict(as_series=False), index=list("edcba")).assign(prediction="mine")
    before, predicted = frame.copy(), addnorm.load(homes_model).predict(frame)
    pd.testing.assert_frame_equal(frame, before)
    assert list(predicted.index) == list("edcba")
    assert list(predicted["prediction_input"]) == ["mine"] * 5
    np.testing.assert_allclose(predicted["prediction"], frame["price"], rtol=0.05)


@pytest.mark.parametrize(("rows", "columns"), [(33, ["area"]), (5, ["city"]), (33, ["area", "one", "none", "day"])])
def test_small_and_odd_tables_train_with_batchnorm(rows, columns):
    day = pl.date(2024, 1, 1) + pl.duration(days="age")
    data = make_homes(rows).with_columns(one=1, none=None, day=day).select(*columns, "price")
    model = fit(
        data, "price", valid=data, norm="batch", batch_size=32, types={"one": "number"} if "one" in columns else None
    )
    assert np.isfinite(model.predict(data)["prediction"].to_numpy()).all()


def test_a_final_relu_floors_predictions_at_zero():
    x = np.random.default_rng(0).uniform(-1, 1, 300)
    model = fit({"x": x, "y": 1000 * np.maximum(x, 0)}, "y", preset="ClassicMLP", output_activation="relu", steps=400)
    predicted = model.predict([-0.9, -0.5, 0.8])["prediction"].to_list()
    assert predicted == [0, 0, pytest.approx(800, rel=0.1)]


def test_rows_without_a_target_and_lone_classes_are_counted(notices):
    model = fit({"x": np.linspace(0, 1, 43), "y": ["a", "b"] * 20 + ["c", None, ""]}, "y")
    assert (model.summary["rows"], model.classes) == (41, ["a", "b", "c"])
    assert said(notices, "left out 2 rows") and said(notices, "'c'", "one row only")
    scores = model.evaluate({"x": [0.1] * 4, "y": ["a", "b", "c", "new"]})
    assert scores["metrics"]["accuracy"] == 0.25
    assert said(notices, "'new' did not occur in training")


def test_a_model_that_is_no_better_than_a_constant_says_so(notices, capsys):
    rng = np.random.default_rng(0)
    model = addnorm.fit(
        {"x": rng.normal(size=500), "y": ["rare"] * 10 + ["usual"] * 490}, "y", steps=5, metric="accuracy"
    )
    assert model.summary["baselines"]["majority"]["metrics"]["accuracy"] == 0.98
    assert model.summary["classes"]["rare"]["recall"] == 0
    assert said(notices, "predicts 'usual' for every row")
    assert "no better than a simple method (always giving one common answer" in capsys.readouterr().err


def test_leaks_are_named():
    homes = make_homes(200)
    assert not said(addnorm.inspect(homes, "price")["warnings"], "leak")
    assert said(addnorm.inspect(homes.with_columns(wan=homes["price"] / 1e4), "price")["warnings"], "'wan' copies")
    assert said(addnorm.inspect(homes.with_columns(code=homes["city"] + "市"), "city")["warnings"], "'code' copies")
    assert addnorm.inspect(homes, "price", valid=homes[:30])["on_training_rows"]


def test_guesses_are_stated_and_can_be_overridden():
    data = make_homes(200).with_columns(stars=pl.int_range(200) % 5 + 1)
    guessed = addnorm.inspect(data, "stars")
    assert guessed["task"] == "classify" and "--task regress" in guessed["task_reason"]
    told = addnorm.inspect(data, "STARS ", task="regress", ignore="price", types={"age": "category"})
    assert (told["task"], told["columns"]["price"]["type"], told["columns"]["age"]["type"]) == (
        "regress",
        "ignored",
        "category",
    )


def test_a_stray_column_does_not_displace_the_text_of_a_small_file():
    data = make_reviews(20).with_columns(remark=pl.Series(["checked", None, None, None] * 5))
    assert addnorm.inspect(data, "label")["columns"]["review"]["type"] == "text"


def test_a_counting_column_is_left_out_with_a_notice_unless_it_is_the_only_input():
    data = make_homes(200).with_columns(day=pl.int_range(200))
    assert said(addnorm.inspect(data, "price")["warnings"], "'day'", "row id", "--type")
    assert addnorm.inspect(data.select("day", "price"), "price")["columns"]["day"]["type"] == "number"
    assert not said(addnorm.inspect(data.select("city", "price"), "price")["warnings"], "leak")


@pytest.mark.parametrize("library", [pl, pd])
def test_durations_are_seconds(library):
    data = library.DataFrame(
        {"wait": np.arange(60, 1860, 60).astype("timedelta64[s]").astype("timedelta64[ms]"), "y": [0, 1] * 15}
    )
    assert addnorm.inspect(data, "y")["columns"]["wait"]["reason"] == "60 to 1800"


HOMES = make_homes(50)


@pytest.mark.parametrize(
    ("data", "target", "options", "message"),
    [
        (HOMES, "prise", {}, "Did you mean 'price'"),
        (HOMES, None, {}, "--target"),
        (HOMES[:2], "price", {}, "2 labelled rows"),
        (HOMES.select("price"), "price", {}, "no column to learn"),
        (HOMES.with_columns(y=pl.lit("a")), "y", {}, "one class 'a'"),
        (HOMES.with_columns(y=None), "y", {}, "no row has a value"),
        (HOMES.with_columns(y=3.5), "y", {"task": "regress"}, "one value 3.5"),
        (HOMES, "price", {"task": "classify"}, "too many"),
        (HOMES, "city", {"task": "regress"}, "row 1, column 'city'"),
        (HOMES, "price", {"ignore": ["price"]}, "is the target"),
        (HOMES, "price", {"types": {"city": "number"}}, "no cell reads as a number"),
        (HOMES, "price", {"norm": "batch", "batch_size": 1}, "batches of 1"),
        (HOMES.with_columns(-pl.col("price")), "price", {"output_activation": "relu"}, "negative"),
        (HOMES, "price", {"valid": HOMES.drop("age")}, "no column 'age'"),
        (HOMES, "price", {"device": "cuda:99"}, "no cuda:99 device"),
        (HOMES, "price", {"lr": 1e30}, "diverged"),
        (42, "price", {}, "not a table"),
    ],
)
def test_bad_input_gets_a_reason_and_leaves_nothing(tmp_path, data, target, options, message):
    with pytest.raises(AddnormError, match=message):
        fit(data, target, out=tmp_path / "m", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("options", [{"max_length": 65}, {"layers": 4}, {"layers": 1, "freeze": 2}])
def test_more_than_the_base_has_is_refused(tiny_bert, options):
    with pytest.raises(AddnormError, match="is more than the"):
        fit(make_reviews(50), "label", base=tiny_bert, **options)

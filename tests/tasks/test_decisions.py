"""True verdicts, decisions, drift, and going on from a model."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import RELEASED, ctrl_c_at, make_entities, make_homes, make_pairs, make_reviews, said
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import addnorm
from addnorm import AddnormError
from addnorm.tasks.classify import Classify

QUIET = {"verbose": False, "report": False}
SMALL = {"hidden": [32], "members": 2, **QUIET}
STILL = {"steps": 1, "lr": 1e-9, **QUIET}  # Training that leaves the weights as they are.


def make_churn(rows, seed=0, bias=-1.5):
    rng = np.random.default_rng(seed)
    x, fee, plan = rng.normal(size=rows), rng.uniform(20, 120, rows).round(2), rng.choice(["a", "b", "c"], rows)
    left = rng.random(rows) < 1 / (1 + np.exp(-(bias + 2 * x + (plan == "a"))))
    return pl.DataFrame({"x": x, "fee": fee, "plan": plan, "left": np.where(left, "Yes", "No")})


@pytest.fixture(scope="module")
def churn(tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "churn"
    addnorm.fit(make_churn(2000), "left", out=out, select_columns=False, verbose=False)
    return out


class TestVerdicts:
    def test_baselines_are_scored_on_the_rows_given(self, run, churn, tmp_path):
        rows = make_churn(3000, seed=1)
        skewed = pl.concat([rows.filter(left="No")[:970], rows.filter(left="Yes")[:30]])
        skewed.write_csv(tmp_path / "skewed.csv")
        found = json.loads(run("evaluate", churn, "skewed.csv", "--json").stdout)
        assert found["baselines"]["majority"]["metrics"]["accuracy"] == 0.97 and "majority" in found["not_beaten"]
        train = make_churn(2000)
        theirs = LogisticRegression().fit(train.select("x", a=pl.col("plan") == "a"), train["left"])
        expected = theirs.score(skewed.select("x", a=pl.col("plan") == "a"), skewed["left"])
        assert found["baselines"]["linear"]["metrics"]["accuracy"] == pytest.approx(expected, abs=0.02)
        right = round(1000 * found["metrics"]["accuracy"])
        assert found["interval"] == pytest.approx(list(stats.binomtest(right, 1000).proportion_ci(method="wilson")))
        run("report", churn, "--data", "skewed.csv", "--out", "r.html")
        assert "does no better than a simple method" in (tmp_path / "r.html").read_text(encoding="utf-8")

    def test_a_rare_class_is_judged_by_its_ranking(self, notices):
        rows = make_churn(5000).with_columns(left=pl.col("x") + pl.col("fee") / 100)
        rows = rows.with_columns(left=pl.col("left").rank("ordinal", descending=True).is_in(range(1, 31, 3)))
        summary = addnorm.fit(rows, "left", **QUIET).summary
        assert summary["headline"] == "pr_auc" and summary["metrics"]["roc_auc"] > 0.95
        assert said(notices, "holds only 1 row") and not said(notices, "does not tell the classes apart")
        with pytest.raises(AddnormError, match="too few rows of the rarer class"):
            addnorm.fit(rows, "left", folds=12, **QUIET)

    def test_baselines_get_the_class_weights_too(self):
        valid = make_churn(1000, seed=1)
        summary = addnorm.fit(make_churn(1000), "left", valid=valid, class_weight={"Yes": 10}, **SMALL).summary
        train, inputs = make_churn(1000), ("x", pl.col("plan") == "a")
        theirs = LogisticRegression(class_weight={"Yes": 10}).fit(train.select(*inputs), train["left"])
        expected = metrics.f1_score(valid["left"], theirs.predict(valid.select(*inputs)), average="macro")
        assert summary["baselines"]["linear"]["metrics"]["macro_f1"] == pytest.approx(expected, abs=0.03)
        assert summary["baselines"]["majority"]["metrics"]["accuracy"] == (valid["left"] == "Yes").mean()

    def test_rows_that_repeat_by_nature_are_not_taken_for_the_training_file(self):
        train, test = (make_churn(600, seed).select("plan", "left", x=pl.col("x").round()) for seed in (0, 1))
        assert not said(addnorm.fit(train, "left", **SMALL).evaluate(test)["warnings"], "training data")

    @pytest.mark.parametrize(
        ("column", "value"),
        [("fee", pl.col("fee") * 30), ("fee", pl.col("fee") / 20), ("x", pl.col("x").replace(pl.first("x"), 1e6))],
    )
    def test_values_far_out_of_range_are_named(self, churn, notices, column, value):
        addnorm.load(churn).predict(make_churn(50, seed=1))
        assert not notices
        addnorm.load(churn).predict(make_churn(50, seed=1).with_columns(value.alias(column)))
        assert said(notices, f"'{column}'", "training range of", f"{make_churn(2000)[column].min():.2f}"[:3])


class TestDecisions:
    @given(st.lists(st.floats(0.1, 50), min_size=3, max_size=3), st.integers(0, 99))
    def test_the_decision_has_the_lowest_expected_cost(self, costs, seed):
        chances = np.random.default_rng(seed).dirichlet(np.ones(3), 20)
        expected = chances @ (np.array(costs)[:, None] * (1 - np.eye(3)))
        chosen = Classify(target="y", classes=list("abc"), costs=costs).decide(chances)
        np.testing.assert_allclose(expected[np.arange(20), chosen], expected.min(axis=1))

    def test_costs_travel_with_the_model_and_a_threshold_overrides_them(self, tmp_path):
        model, rows = addnorm.fit(make_churn(800), "left", cost="yes=10", **SMALL), make_churn(400, seed=1)
        model.export(tmp_path / "b", format="onnx")
        for one in (model, addnorm.load(tmp_path / "b")):
            found, scores = one.predict(rows), one.evaluate(rows)
            assert ((found["prediction"] == "Yes") == (found["probability_Yes"] > 1 / 11)).all()
            _, needless, missed, _ = metrics.confusion_matrix(rows["left"], found["prediction"]).ravel()
            assert (scores["headline"], scores["metrics"]["cost"]) == ("cost", (needless + 10 * missed) / 400)
            found = one.predict(rows, threshold=0.7, positive="No")
            assert ((found["prediction"] == "No") == (found["probability_No"] >= 0.7)).all()

    def test_top_rows_and_deciles(self, churn):
        model, rows = addnorm.load(churn), make_churn(500, seed=1)
        ranked = model.predict(rows).with_row_index("row", 1).sort("probability_Yes", descending=True)
        listed = model.predict(rows, top=300, explain=True)
        assert listed["row"].to_list() == ranked["row"][:300].to_list()
        amounts = [sum(one["amount"] for one in row) for row in listed["explanation"]]
        np.testing.assert_allclose(listed["base_value"].to_numpy() + amounts, listed["probability_Yes"], atol=1e-4)
        frame = pd.DataFrame(rows.to_dict(as_series=False), index=range(1001, 1501))
        assert (model.predict(frame, top=3).index - 1000).tolist() == ranked["row"][:3].to_list()
        found, left = model.evaluate(rows), ranked["left"] == "Yes"
        assert found["deciles"][0] == pytest.approx(
            {
                "rows": 50,
                "precision": left[:50].mean(),
                "lift": left[:50].mean() / left.mean(),
                "recall": left[:50].sum() / left.sum(),
            }
        )
        assert found["metrics"]["pr_auc"] == pytest.approx(
            metrics.average_precision_score(left, ranked["probability_Yes"])
        )

    def test_mae_is_optimised_by_the_median(self):
        rng = np.random.default_rng(0)
        rows = pl.DataFrame({"x": (x := rng.normal(size=2000)), "y": x + 10 * (rng.random(2000) < 0.2)})
        model = addnorm.fit(rows, "y", metric="MAE", **SMALL)
        assert model.summary["headline"] == "mae" and abs(model.predict({"x": 0.0})["prediction"][0]) < 0.5

    def test_macro_f1_tunes_the_threshold(self):
        rows = make_churn(3000, bias=-4.5)
        plain, tuned = (addnorm.fit(rows, "left", metric=name, **SMALL).summary for name in ("accuracy", "macro_f1"))
        assert tuned["metrics"]["macro_f1"] > plain["metrics"]["macro_f1"]

    def test_folds_score_every_row_once(self, monkeypatch):
        scored, score = [], Classify.score
        monkeypatch.setattr(
            Classify, "score", lambda self, p, truth: scored.append(len(truth)) or score(self, p, truth)
        )
        found = addnorm.fit(make_churn(333), "left", folds=3, **SMALL).summary["cross_validation"]
        assert scored.count(111) == len(found["scores"]) == 3
        assert 0.72 < found["metrics"]["accuracy"] == pytest.approx(np.mean(found["scores"]))

    @pytest.mark.parametrize(
        ("target", "settings", "message"),
        [
            ("left", {"cost": "Yse=10"}, "Did you mean 'Yes'"),
            ("left", {"cost": "Yes=10", "class_weight": "balanced"}, "Give one of them"),
            ("left", {"metric": "rmse"}, "Give one of: accuracy"),
            ("plan", {"metric": "pr_auc"}, "needs two classes"),
            ("fee", {"cost": "Yes=10"}, "suits one class"),
            ("left", {"hidden": 1_000_000}, "at most 65,536"),
            ("left", {"hidden": "60000,60000"}, "the limit is"),
            (pd.Series(range(99)), {}, r"^target=<Series> is not valid: expected the name of a column"),
        ],
    )
    def test_bad_settings_are_refused(self, target, settings, message):
        with pytest.raises(AddnormError, match=message):
            addnorm.inspect(make_churn(99), target, **settings)


class TestDrift:
    def test_rows_of_the_same_kind_raise_no_alarm(self, churn):
        model = addnorm.load(churn)
        assert [model.drift(make_churn(size, size).drop("left"))["drifted"] for size in (1, 30, 400, 5000)] == [[]] * 4

    def test_a_column_of_mostly_rare_categories_raises_no_alarm(self):
        rows = make_churn(900).with_columns(plan=pl.Series(np.random.default_rng(0).zipf(1.2, 900)).cast(str) + "号")
        model = addnorm.fit(rows[:600], "left", types={"plan": "category"}, select_columns=False, steps=5, **QUIET)
        assert model.drift(rows[600:])["drifted"] == []

    @pytest.mark.parametrize(
        ("column", "cells", "words"),
        [
            ("fee", pl.col("fee") * 7, "median"),
            ("x", pl.col("x") + 0.5, "median"),
            ("plan", pl.when(pl.int_range(500) < 15).then(pl.lit("新套餐")).otherwise("plan"), "新套餐"),
            ("fee", pl.when(pl.int_range(500) > 100).then("fee"), "empty"),
        ],
    )
    def test_the_column_that_moved_is_named(self, churn, column, cells, words):
        found = addnorm.load(churn).drift(make_churn(500, seed=1).with_columns(cells.alias(column)))
        assert [name for name in found["drifted"] if name != "prediction"] == [column]
        assert words in found["columns"][column]["change"] or "maximum" in found["columns"][column]["change"]

    def test_a_change_of_topic_and_of_predictions(self, run, reviews_model, tmp_path):
        rows = make_reviews(400, seed=1)
        rows.write_csv(tmp_path / "same.csv")
        rows.filter(label="差评").write_csv(tmp_path / "angry.csv")
        assert "No column has clearly moved" in run("drift", reviews_model, "same.csv").stdout
        assert set(json.loads(run("drift", reviews_model, "angry.csv", "--json").stdout)["drifted"]) == {
            "review",
            "prediction",
        }

    def test_an_earlier_model_says_that_it_has_no_summaries(self):
        old = sorted(RELEASED.glob("**/model.json"))[0].parent
        with pytest.raises(AddnormError, match="lacks the summaries"):
            addnorm.load(old).drift(make_homes(5))


class TestGoingOn:
    def test_a_table_keeps_what_it_knows_and_gains_classes_and_categories(self, churn, notices):
        rows = make_churn(300, seed=2).with_columns(
            left=pl.when(pl.int_range(300) < 30).then(pl.lit("Maybe")).otherwise("left"),
            plan=pl.when(pl.int_range(300) % 7 == 0).then(pl.lit("d")).otherwise("plan"),
        )
        model, test = addnorm.fit(rows, "left", base=churn, **STILL), make_churn(20, seed=3)
        assert model.classes == ["Maybe", "No", "Yes"] and said(notices, "does not know 'Maybe'")
        old, new = (one.predict(test) for one in (addnorm.load(churn), model))
        odds = [np.log(one["probability_Yes"] / one["probability_No"]) for one in (old, new)]
        assert np.corrcoef(*odds)[0, 1] > 0.995  # The temperature differs, and the trees are gone.
        assert not said(notices, "not seen in training", "'d'")

    def test_validation_uses_only_rows_that_the_base_never_saw(self, churn):
        facts = addnorm.inspect(pl.concat([make_churn(2000), make_churn(100, seed=2)]), "left", base=churn)
        assert facts["split"] == {"train": 2080, "valid": 20} and "never saw" in facts["held_out"]
        assert addnorm.inspect(make_churn(2000), "left", base=churn)["on_training_rows"]

    def test_each_kind_of_model_starts_from_its_own_predictions(self, homes_model, reviews_model, tagger, translator):
        cases = [
            (homes_model, make_homes(60, 1), "price", {"trees": False}),
            (reviews_model, make_reviews(60, 1), "label", {"head_lr": 1e-9, "ngrams": False}),
            (tagger, make_entities(60, 1), None, {"head_lr": 1e-9}),
            (translator, make_pairs(60, 1), "en", {}),
        ]
        for base, rows, target, more in cases:
            old, new = addnorm.load(base), addnorm.fit(rows, target, base=base, **more, **STILL)
            metric, old.network.trees = new.summary["headline"], None  # Trees go on learning, however low the rate.
            assert new.evaluate(rows)["metrics"][metric] == pytest.approx(
                old.evaluate(rows)["metrics"][metric], rel=0.03
            )

    def test_it_resumes(self, churn, tmp_path):
        rows, settings = make_churn(300, seed=2), {"base": churn, "steps": 6, **QUIET}
        with ctrl_c_at(3):
            addnorm.fit(rows, "left", out=tmp_path / "m", **settings)
        resumed = addnorm.fit(rows, "left", out=tmp_path / "m", resume=True, **settings)
        assert resumed.predict(rows).equals(addnorm.fit(rows, "left", **settings).predict(rows))

    def test_rows_of_another_kind_are_refused(self, churn):
        for rows, target, message in (
            (make_homes(50), "city", "no column 'x'"),
            (make_churn(50).drop("left").with_columns(y=pl.col("x") * 2), "y", "has the task classify"),
        ):
            with pytest.raises(AddnormError, match=message):
                addnorm.inspect(rows, target, base=churn)

    def test_two_models_are_compared_row_by_row(self, run, churn, tmp_path):
        rows = make_churn(1000, seed=1)
        rows.write_csv(tmp_path / "test.csv")
        worse = addnorm.fit(make_churn(300).drop("x"), "left", out=tmp_path / "worse", **SMALL)
        found = json.loads(run("evaluate", churn, "test.csv", "--against", "worse", "--json").stdout)["against"]
        ours, theirs = (
            (one.predict(rows)["prediction"] == rows["left"]).cast(int) for one in (addnorm.load(churn), worse)
        )
        low, high = stats.ttest_rel(ours, theirs).confidence_interval()
        assert (found["lead"], found["margin"], found["verdict"]) == pytest.approx(
            ((low + high) / 2, (high - low) / 2, "better")
        )
        assert "no clear difference" in run("evaluate", churn, "test.csv", "--against", churn).stdout

    def test_each_model_decides_by_its_own_rule_and_pays_the_first_ones_costs(self, churn):
        rows, plain = make_churn(500, seed=1), addnorm.load(churn)
        found = addnorm.fit(make_churn(500), "left", cost="Yes=10", **SMALL).evaluate(rows, against=plain)["against"]
        _, needless, missed, _ = metrics.confusion_matrix(rows["left"], plain.predict(rows)["prediction"]).ravel()
        assert (found["metrics"]["cost"], found["verdict"]) == ((needless + 10 * missed) / 500, "better")

    def test_it_remembers_the_rows_of_its_base_and_its_costs(self, tmp_path, notices):
        addnorm.fit(first := make_churn(300), "left", cost="Yes=10", out=tmp_path / "m", **STILL)
        model = addnorm.fit(make_churn(300, seed=2).rename({"left": "gone"}), "gone", base=tmp_path / "m", **STILL)
        assert model.summary["headline"] == "cost" and said(notices, "trained to predict 'left'")
        assert model.evaluate(first, target="left")["on_training_rows"]
        with pytest.raises(AddnormError, match="reads 'plan' as an input"):
            addnorm.inspect(first, "plan", base=tmp_path / "m")


def test_small_frictions(run, churn, tmp_path, caplog):
    model, rows = addnorm.load(churn), make_churn(40, seed=1)
    rows.write_csv(tmp_path / "a.csv")
    assert "基线" in run("evaluate", churn, "a.csv", "--lang", "zh").stdout
    run("predict", churn, "a.csv", "--top", 1, "--lang", "zh")
    assert "正类" in caplog.text
    assert "addnorm fit" in run("train", "a.csv", "--target", "left").stderr
    columns = addnorm.inspect(rows, "left", ignore="x,fee")["columns"]
    assert [name for name, one in columns.items() if one["type"] == "ignored"] == ["x", "fee"]
    row, expected = rows.row(0, named=True), model.predict(rows[0])["confidence"][0]
    assert model.predict(row)["confidence"][0] == model.predict(pd.Series(row))["confidence"][0] == expected
    assert model.report(tmp_path / "r.html", rows)["rows"] == 40 and "accuracy" in model._repr_html_()
    fresh = addnorm.fit(rows, "left", **QUIET)
    fresh.report(tmp_path / "fresh.html")
    assert 'id="mistakes"' in (tmp_path / "fresh.html").read_text(encoding="utf-8")

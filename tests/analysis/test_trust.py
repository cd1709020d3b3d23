"""Explanations, conformal prediction, `audit` and the attention page."""

import json
import math
from itertools import combinations

import httpx
import numpy as np
import polars as pl
import pytest
import torch
import transformers
from conftest import (
    BAD,
    GOOD,
    HOSTILE,
    QUICK,
    RELEASED,
    close_records,
    make_complaints,
    make_homes,
    make_listings,
    make_reviews,
    said,
    serving,
)
from encoders import save_encoder
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict

import addnorm
from addnorm import AddnormError
from addnorm.analysis import conformal
from addnorm.analysis.conformal import Conformal
from addnorm.analysis.shapley import shapley_values
from addnorm.core.config import Settings
from addnorm.data.io.read import read_table
from addnorm.data.tabular.features import Features
from addnorm.data.text.words import word_spans
from addnorm.methods.neural.tabular import TabularPreprocessor
from addnorm.nn import Bert


def total(row):
    return row["base_value"] + sum(one["amount"] for one in row["explanation"] if one.get("start") is None)


def make_formula(rows, seed=0):
    """The noise grows with `b`, and `c` and `d` play no part."""
    rng = np.random.default_rng(seed)
    a, b, c, d = rng.uniform(-1, 1, (4, rows))
    kind = rng.choice(["x", "y"], rows)
    target = 5 * a + 2 * (kind == "x") + rng.normal(size=rows) * (1.05 + b) / 2
    return pl.DataFrame({"c": c, "a": a, "kind": kind, "b": b, "d": d, "y": target})


@pytest.fixture(scope="module")
def formula_model():
    return addnorm.fit(make_formula(3000), "y", valid_share=0.3, select_columns=False, verbose=False)


class TestShapleyValues:
    def test_they_equal_the_definition_when_columns_interact_in_pairs(self):
        table = read_table(make_formula(5).drop("kind", "y"), Settings())
        columns = dict.fromkeys(table.columns, "number")
        inputs = TabularPreprocessor(columns, Features.fit(table, columns))
        encoded = inputs.encode(table)

        def model(x):
            return 3 + x[:, 0] * x[:, 1] + np.sin(x[:, 2]) * x[:, 0] + x[:, 3] ** 2

        def worth(members):
            return model(encoded[0] * np.isin(range(4), members))

        def shapley(column):
            others = [place for place in range(4) if place != column]
            groups = [group for size in range(4) for group in combinations(others, size)]
            return sum((worth([*group, column]) - worth(group)) / (4 * math.comb(3, len(group))) for group in groups)

        _, bases, amounts = shapley_values(inputs.variants(table, None), lambda variants, _: model(variants[0]))
        np.testing.assert_allclose(amounts.T, [shapley(column) for column in range(4)], atol=1e-5)
        np.testing.assert_allclose(bases, 3)

    def test_the_true_columns_come_first_and_the_amounts_add_up(self, formula_model, tmp_path):
        rows = make_formula(250, seed=1)
        found = formula_model.predict(rows, explain=True)
        assert [total(row) for row in found.to_dicts()] == pytest.approx(found["prediction"].to_list(), abs=1e-4)
        entries = found["explanation"].explode().struct.unnest()
        sizes = entries.group_by("input").agg(pl.col("amount").abs().mean()).sort("amount", descending=True)
        assert sizes["input"][:2].to_list() == ["a", "kind"]
        np.testing.assert_allclose(entries.filter(input="a")["amount"], 5 * rows["a"], atol=0.7)
        assert formula_model.predict(rows[[240]], explain=True).to_dicts() == close_records(found[[240]].to_dicts())

    def test_a_class_is_explained_by_its_probability_and_a_bundle_agrees(self, tmp_path):
        rows = make_homes(300).with_columns(day=pl.date(2024, 1, 1) + pl.duration(days=pl.col("age")))
        model = addnorm.fit(rows, "city", select_columns=False, verbose=False)
        model.export(tmp_path / "b", format="onnx")
        ours, theirs = (
            one.predict(rows[:4], explain=True, coverage=0.8) for one in (model, addnorm.load(tmp_path / "b"))
        )
        assert [total(row) for row in ours.to_dicts()] == pytest.approx(ours["confidence"].to_list(), abs=1e-5)
        assert [total(row) for row in theirs.to_dicts()] == pytest.approx(ours["confidence"].to_list(), abs=1e-4)
        assert theirs["prediction_set"].equals(ours["prediction_set"])


class TestWords:
    def test_chinese_is_cut_into_words_and_english_is_left_whole(self):
        text = "送餐速度太慢 don't be naïve!"
        words = [text[start:end] for start, end in word_spans(text, 99)]
        assert "速度" in words and words[-4:] == ["don't", "be", "naïve", "!"]

    @given(st.text("好吃的 abé'.\n😡", max_size=30), st.integers(1, 9))
    def test_the_words_cover_the_text_in_order(self, text, most):
        spans = word_spans(text, most)
        assert len(spans) <= most and "".join("".join(text[a:b] for a, b in spans).split()) == "".join(text.split())

    @pytest.mark.parametrize("effort", ["low", "auto", "full"])
    def test_an_amount_is_what_deleting_the_word_does(self, reviews_model, effort):
        model, texts = addnorm.load(reviews_model), [f" {text}" for text in make_reviews(30, seed=3)["review"]]
        found = model.predict([*texts, ""], explain=True, effort=effort)
        assert found["explanation"][-1].is_empty()
        firsts = [row[0] for row in found["explanation"].to_list()[:-1]]
        assert all(text[one["start"] : one["end"]] == one["input"] for text, one in zip(texts, firsts, strict=True))
        assert np.mean([bool(set(one["input"]) & set(GOOD + BAD)) for one in firsts]) > 0.9
        if effort != "auto":
            shorter = model.predict(
                [t[: o["start"]] + t[o["end"] :] for t, o in zip(texts, firsts, strict=True)], effort=effort
            )
            after = [shorter[f"probability_{name}"][row] for row, name in enumerate(found["prediction"][:-1])]
            np.testing.assert_allclose(
                found["confidence"][:-1] - pl.Series(after), [o["amount"] for o in firsts], atol=1e-5
            )

    def test_the_gradient_finds_the_word_in_a_long_text_within_ten_passes(self, tiny_bert, monkeypatch):
        model = addnorm.fit(make_reviews(400), "label", base=tiny_bert, steps=100, ngrams=False, max_length=30, **QUICK)
        passes, pooled = [], Bert.pooled
        monkeypatch.setattr(
            Bert, "pooled", lambda self, batch, *_: passes.append(len(batch.lengths)) or pooled(self, batch)
        )
        (entries,) = model.predict(["今天的饭菜送到了我们" * 5 + "，差，这家店面"], explain=True)[
            "explanation"
        ].to_list()
        assert entries[0]["input"] == "差" and sum(passes) == 8

    def test_text_beside_columns_gets_both(self, mixed_model):
        for row in addnorm.load(mixed_model).predict(make_listings(5, seed=2), explain=True).to_dicts():
            assert total(row) == pytest.approx(row["prediction"], rel=1e-5)
            assert {one["column"] for one in row["explanation"]} == {None, "review"}

    def test_a_probe_and_several_labels_are_explained(self, tiny_bert):
        model = addnorm.fit(make_complaints(150), base=tiny_bert, verbose=False)
        (row,) = model.predict(["今天，慢，我们"], explain=True, coverage=0.9).to_dicts()
        assert row["explanation"][0]["input"] == "慢" and row["prediction_set"][0] == "物流"

    def test_what_cannot_be_explained_says_so(self, reviews_model, tagger, tmp_path):
        addnorm.load(reviews_model).export(tmp_path / "b", format="onnx")
        for model, message in ((tmp_path / "b", "bundle cannot explain text"), (tagger, "not the task tag")):
            with pytest.raises(AddnormError, match=message):
                addnorm.load(model).predict(["好"], explain=True)


class TestCoverage:
    @given(st.integers(1, 3000), st.floats(0.01, 0.99))
    def test_the_threshold_is_never_below_that_of_the_definition(self, count, coverage):
        scores = np.random.default_rng(count).permutation(count) / count
        fitted = Conformal.for_classes(1 - scores[:, None], np.ones((count, 1)), np.zeros(count, bool))
        if (rank := math.ceil(round((count + 1) * coverage, 9))) > count:
            with pytest.raises(AddnormError, match="more than this model can promise"):
                fitted.threshold(coverage)
        else:
            assert -1e-9 <= fitted.threshold(coverage) - np.sort(scores)[rank - 1] <= 0.002 * (count > 999) + 1e-9

    def test_a_rows_usual_error_is_estimated_without_its_fold(self):
        rng = np.random.default_rng(0)
        folds, x = np.repeat(np.arange(4), 11), rng.normal(size=(44, 3))
        y = x[:, 0] + rng.normal(size=44)
        guesses = {one: cross_val_predict(Ridge(one), x, y, cv=4) for one in conformal._PENALTIES}
        best = min(guesses, key=lambda one: np.square(guesses[one] - y).sum())
        weights, found = conformal._cross_validated_ridge(x, y, folds)
        np.testing.assert_allclose(found, guesses[best])
        np.testing.assert_allclose(x @ weights[:-1] + weights[-1], Ridge(best).fit(x, y).predict(x))

    def test_intervals_hold_the_truth_and_widen_with_the_noise(self, formula_model):
        found = formula_model.predict(make_formula(4000, seed=1), coverage="90%")
        assert 0.87 < found["y"].is_between(found["lower"], found["upper"]).mean() < 0.93
        calm, noisy = ((part["upper"] - part["lower"]).mean() for part in found.sort("b").iter_slices(2000))
        assert noisy > 1.8 * calm

    def test_sets_hold_the_truth_and_keep_the_type_of_the_labels(self, run, tmp_path):
        train, test = (make_formula(3000, seed).with_columns((pl.col("y") // 3).cast(int)) for seed in (0, 1))
        model = addnorm.fit(train, "y", out=tmp_path / "m", valid_share=0.3, report=False, verbose=False)
        found = model.predict(test, coverage=0.95)
        assert 0.93 < np.mean([row["y"] in row["prediction_set"] for row in found.to_dicts()]) < 0.97
        test[:50].write_csv(tmp_path / "new.csv")
        assert run("predict", "m", "new.csv", "--coverage", 0.95, "--explain", "--out", "out.csv").exit_code == 0
        written = pl.read_csv(tmp_path / "out.csv", infer_schema=False)
        sets = ["|".join(map(str, one)) for one in found["prediction_set"][:50]]
        assert written["prediction_set"].str.strip_prefix("'").to_list() == sets
        assert json.loads(written["explanation"][0])[0].keys() == {"input", "amount"}

    def test_a_model_without_calibration_says_so(self):
        old = next(path.parent for path in sorted(RELEASED.glob("**/model.json")) if '"regress"' in path.read_text())
        model = addnorm.load(old)
        with pytest.raises(AddnormError, match="Train it again"):
            model.predict([dict.fromkeys(model.columns)], coverage=0.9)


def test_the_server_explains_and_gives_intervals(homes_model):
    rows = make_homes(2, seed=1).drop("price")
    expected = addnorm.load(homes_model).predict(rows, explain=True, coverage=0.9).drop(rows.columns).to_dicts()
    with serving(homes_model) as (_, url):
        body = {"rows": rows.to_dicts(), "explain": True, "coverage": 0.9}
        assert httpx.post(f"{url}/predict", json=body).json()["predictions"] == close_records(expected)
        refused = httpx.post(f"{url}/predict", json=body | {"coverage": 0.9999})
        assert refused.status_code == 422 and "can promise" in refused.json()["error"]
        schema = httpx.get(f"{url}/openapi.json").json()["components"]["schemas"]["Prediction"]
        assert schema["required"] == ["prediction"] and "lower" in schema["properties"]


class TestAudit:
    def test_flipped_labels_come_first_at_their_own_row_numbers(self, run, tmp_path):
        rows, flipped = make_formula(600).with_columns(y=pl.col("a") > 0), [7, 150, 420]
        rows = rows.with_columns(
            a=pl.when(pl.int_range(600).is_in(flipped)).then(pl.col("a").sign() * -0.9).otherwise("a")
        )
        rows.with_columns(y=pl.when(pl.int_range(600) != 3).then("y")).write_csv(tmp_path / "a.csv")
        assert run("audit", "a.csv", "--target", "y", "--out", "out.csv").exit_code == 0
        found = pl.read_csv(tmp_path / "out.csv")
        assert found.columns == ["row", "c", "a", "kind", "b", "d", "given", "suggested", "score"]
        assert sorted(found["row"][:3] - 1) == flipped and found.height == 599
        assert (found["given"] != found["suggested"])[:3].all() and found["score"].is_sorted(descending=True)

    def test_texts_numbers_and_several_labels(self, tiny_bert):
        reviews, homes, complaints = make_reviews(300), make_homes(400), make_complaints(300)
        reviews[20, "label"] = {"好评": "差评", "差评": "好评"}[reviews[20, "label"]]
        homes[20, "price"] = 1.5 * homes[20, "price"]
        complaints[20, "review"], complaints[20, "label"] = "今天慢我们吃", "质量"
        assert addnorm.audit(reviews, "label", base=tiny_bert, verbose=False)["row"][0] == 21
        assert addnorm.audit(homes, "price", verbose=False)["row"][0] == 21
        *found, suggested, _ = addnorm.audit(complaints, "label", quality="fast").row(0)
        assert found == [21, "今天慢我们吃", "质量"] and "物流" in suggested and "质量" not in suggested

    def test_labels_that_cannot_be_predicted_are_said_to_be(self, notices):
        addnorm.audit(make_formula(300).select("c", "d", "kind"), "kind", verbose=False)
        assert said(notices, "little better than chance")


class TestAttention:
    @pytest.mark.parametrize("family", ["bert", "modernbert"])
    def test_the_weights_agree_with_transformers(self, tmp_path, family):
        base, text = save_encoder(tmp_path, family), "the food is good, the soup (cold)."
        (view,) = addnorm.load(base).inference.predictor.attention([text])
        theirs = transformers.AutoModel.from_pretrained(base, attn_implementation="eager")
        with torch.no_grad():
            batch = transformers.AutoTokenizer.from_pretrained(base)(text, return_tensors="pt")
            np.testing.assert_allclose(
                view.weights, torch.cat(theirs(**batch, output_attentions=True).attentions), atol=1e-5
            )

    def test_the_page_draws_each_head_offline_and_keeps_text_as_text(self, run, tmp_path, page):
        base = save_encoder(tmp_path / "base", "roberta")
        assert run("attention", base, "--text", HOSTILE, "--out", "a.html").exit_code == 0
        page.goto((tmp_path / "a.html").as_uri())
        assert "".join(page.locator("#map tbody th").all_inner_texts()) == f"<s>{HOSTILE.replace(' ', '␣')}</s>"
        page.locator("#overview button").nth(6).click()
        (view,) = addnorm.load(base).inference.predictor.attention([HOSTILE])
        shown = page.locator("#map tbody tr").nth(2).locator("td").nth(1).get_attribute("title")
        assert float(shown.rpartition(" ")[2]) == pytest.approx(view.weights[1, 2, 2, 1], abs=0.01)
        assert len(page.asked) == 1 and page.locator("img").count() == 0

    def test_a_translation_is_aligned_with_its_source(self, translator):
        alignment, _, decoder = addnorm.load(translator).inference.predictor.attention(["五二七。"])
        assert "".join(alignment.queries) == "Sayfivetwoseven.</s>" and "".join(alignment.keys) == "五二七。</s>"
        np.testing.assert_allclose(alignment.weights.sum(axis=-1), 1, atol=1e-5)
        assert not np.triu(decoder.weights, 1).any()

    def test_a_table_model_has_none(self, run, homes_model):
        result = run("attention", homes_model, "--text", "a")
        assert result.exit_code == 2 and "table model" in result.stderr


@pytest.mark.usefixtures("brief_ensembles")
def test_an_audit_never_starts_from_the_weights_of_a_model_that_saw_the_labels(tmp_path, notices):
    rows = make_homes(120)
    addnorm.fit(rows, "price", out=tmp_path / "m", steps=5, report=False, verbose=False)
    assert addnorm.audit(rows, "price", base=tmp_path / "m")["row"].equals(addnorm.audit(rows, "price")["row"])
    assert not said(notices, "'base'")

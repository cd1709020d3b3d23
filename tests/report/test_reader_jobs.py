"""What readers do with the report and with the attention page, in a real browser."""

import re
import shutil

import numpy as np
import polars as pl
import pytest
from conftest import HOSTILE, make_homes, said
from playwright.sync_api import expect
from test_pages import OVERFLOWING, make_churn, views

import addnorm

SMALL = {"preset": "ClassicMLP", "hidden": [16], "steps": 60, "lr": 0.02, "verbose": False}


def in_wan(rows):
    return rows.with_columns(price=pl.format("{}万", (pl.col("price") / 1e4).round(1)))


@pytest.fixture(scope="module")
def costly(tmp_path_factory):
    out, rows = tmp_path_factory.mktemp("models") / "costly", make_churn(600).select("fee", "plan", "a", "Churn")
    valid = make_churn(200, seed=1)
    return out, valid, addnorm.fit(rows, "Churn", valid=valid, cost={"Yes": 10}, out=out, lang="zh", **SMALL)


@pytest.fixture(scope="module")
def priced(tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "priced"
    return out, addnorm.fit(in_wan(make_homes(300)), "price", out=out, **SMALL)


class TestKeptFindings:
    @pytest.mark.parametrize("damage", ["cut", "cut early", "garble", "delete", "other data", "only the page"])
    def test_the_report_of_training_comes_back(self, run, costly, tmp_path, damage):
        report = shutil.copytree(costly[0], tmp_path / "costly") / "report.html"
        before = report.read_text(encoding="utf-8")
        if damage == "only the page":  # As in a folder of format 6.
            (report.parent / "findings.json").unlink()
        if damage in ("other data", "only the page"):
            make_churn(5, seed=2).write_csv(tmp_path / "five.csv")
            assert run("report", "costly", "--data", "five.csv").exit_code == 0
            assert "five.csv" in report.read_text(encoding="utf-8")
        elif damage == "delete":
            report.unlink()
        else:
            damaged = {"cut": before[:5000], "cut early": before[:20], "garble": before.replace('"rows": ', "?")}
            report.write_text(damaged[damage], encoding="utf-8")
        assert run("report", "costly").exit_code == 0
        assert report.read_text(encoding="utf-8").split("<script")[0] == before.split("<script")[0]

    def test_altered_findings_give_way_to_the_pages_copy(self, run, costly, tmp_path):
        folder = shutil.copytree(costly[0], tmp_path / "costly")
        before, file = (folder / "report.html").read_text(encoding="utf-8"), folder / "findings.json"
        file.write_text(file.read_text(encoding="utf-8").replace('"rows": 200', '"rows": 900'), encoding="utf-8")
        assert "900" in file.read_text(encoding="utf-8") and run("report", "costly").exit_code == 0
        assert (folder / "report.html").read_text(encoding="utf-8").split("<script")[0] == before.split("<script")[0]

    def test_with_both_copies_damaged_it_says_what_is_lost(self, costly, tmp_path, notices):
        folder = shutil.copytree(costly[0], tmp_path / "m")
        for name in ("findings.json", "report.html"):
            (folder / name).write_bytes((folder / name).read_bytes()[:300])
        addnorm.load(folder).report(folder / "report.html")
        assert said(notices, "findings of training are damaged")

    def test_a_page_of_the_users_own_is_not_replaced(self, run, costly, tmp_path):
        (shutil.copytree(costly[0], tmp_path / "m") / "report.html").write_text("<!doctype html><p>Mine</p>")
        assert run("report", "m").exit_code == 2


class TestFirstScreen:
    def test_costs_give_the_rule_and_the_saving(self, page, costly, tmp_path):
        folder, valid, model = costly
        addnorm.load(folder).report(tmp_path / "r.html", lang="en")
        page.goto((tmp_path / "r.html").as_uri())
        flagged, true = model.predict(valid)["prediction"] == "Yes", valid["Churn"] == "Yes"
        caught, cost = (flagged & true).sum(), 10 * (true & ~flagged).sum() + (flagged & ~true).sum()
        first = page.inner_text("#verdict")
        assert "Missing a row of “Yes” costs 10, and any other mistake costs 1." in first and "above 9.1%" in first
        assert f"catches {caught} of the {true.sum()} rows of “Yes”, by flagging {flagged.sum()} of 200" in first
        assert f"cost {cost} in all, against {(~true).sum()} for always saying “Yes”" in first
        assert "always “Yes”" in page.inner_text("#scores") and "majority" not in page.inner_text("body")
        for _ in views(page):
            assert page.evaluate(OVERFLOWING) == []
            expect(page.locator("#verdict")).to_be_in_viewport(ratio=1)

    def test_amounts_are_in_the_targets_unit_and_the_time_is_what_training_took(self, page, priced):
        folder, model = priced
        page.goto((folder / "report.html").as_uri())
        assert f"about {model.summary['metrics']['rmse'] / 1e4:.2g}万" in page.inner_text("#verdict")
        ticks = page.locator("#residuals svg text").all_text_contents()
        assert ticks and all(re.fullmatch(r"-?\d{1,3}(\.\d+)?万", tick) for tick in ticks)
        assert re.search(r"True\D{1,3}\d{3}(\.\d)?万", page.inner_text("#mistakes"))
        assert f"{np.ceil(model.summary['training_seconds']):.0f}s of training" in page.inner_text("#training")

    def test_chinese_sentences_have_no_english_metric_or_time(self, page, priced, tmp_path):
        addnorm.load(priced[0]).report(tmp_path / "r.html", lang="zh")
        page.goto((tmp_path / "r.html").as_uri())
        text = page.inner_text("body")
        assert "“area”、“age”和“city”" in text and "实际值" in text and re.search(r"训练了 \d+ 秒", text)
        assert not re.search(r"rmse|mae|标注：|\ds\b", text.split("addnorm fit")[0])

    def test_large_prices_fit_a_phone(self, page, tmp_path):
        rows = make_homes(200).with_columns(pl.col("price") * 5000)
        model = addnorm.fit(rows, "price", out=tmp_path / "m", steps=5, members=2, verbose=False)
        model.report(tmp_path / "r.html", make_homes(60, seed=1).with_columns(pl.col("price") * 5000))
        page.goto((tmp_path / "r.html").as_uri())
        for _ in views(page):
            assert page.evaluate(OVERFLOWING) == []


class TestRowsWithNoLabels:
    def test_classes_are_counted_beside_typical_rows_and_drift(self, page, costly, tmp_path):
        rows, model = make_churn(150, seed=3).drop("Churn").with_columns(pl.col("fee") / 2), addnorm.load(costly[0])
        model.report(tmp_path / "r.html", rows, lang="en")
        page.goto((tmp_path / "r.html").as_uri())
        for name, count in model.predict(rows)["prediction"].value_counts().iter_rows():
            assert re.search(rf"{name}\s+{count} \(", page.inner_text("#predicted"))
        assert "no values of “Churn”" in page.inner_text("#verdict") and "fee" in page.inner_text("#drift")
        assert page.locator("#typical article").count() == 2 and page.locator("img, #scores").count() == 0

    def test_numbers_get_their_spread_and_bad_labels_are_still_an_error(self, run, page, priced, tmp_path):
        (rows := make_homes(101, seed=1).with_columns(price=None)).write_csv(tmp_path / "new.csv")
        assert run("report", priced[0], "--data", "new.csv", "--out", "r.html").exit_code == 0
        page.goto((tmp_path / "r.html").as_uri())
        assert f"is {priced[1].predict(rows)['prediction'].median() / 1e4:.3g}万" in page.inner_text("#predicted")
        rows.with_columns(price=pl.lit("面议")).write_csv(tmp_path / "bad.csv")
        assert run("report", priced[0], "--data", "bad.csv", "--out", "r.html").exit_code == 2


class TestAttention:
    def test_it_shows_what_was_typed_and_the_answer_with_one_scale_and_values_on_a_tap(
        self, page, reviews_model, tmp_path
    ):
        model, text = addnorm.load(reviews_model), f"饭馊 😀 好{HOSTILE}"
        model.attention(text, out=tmp_path / "a.html")
        page.goto((tmp_path / "a.html").as_uri())
        assert page.locator("#map tbody th").all_inner_texts()[:5] == ["[CLS]", "饭", "馊", "😀", "好"]
        assert text in page.inner_text("#given") and model.predict([text])["prediction"][0] in page.inner_text("#given")
        assert "[CLS] and [SEP]" in page.inner_text("body") and page.locator("img").count() == 0
        (cell := page.locator("#map tbody tr").nth(1).locator("td").nth(2)).click()
        weight = float(page.inner_text("#value").removeprefix("饭 → 馊: "))
        assert float(cell.evaluate("one => one.style.background").split(",")[-1][:-1]) ** 2 == pytest.approx(
            weight, abs=0.01
        )
        expect(page.locator("#key")).to_be_visible()

    def test_a_translation_shows_unknown_characters_and_keeps_the_chosen_head(self, page, translator, tmp_path):
        addnorm.load(translator).attention("一汤😀。", out=tmp_path / "a.html")
        page.goto((tmp_path / "a.html").as_uri())
        keys = page.locator("#map thead span").all_inner_texts()
        assert "".join(keys).endswith("汤汤汤😀😀😀😀。</s>") and "�" not in page.inner_text("#map")
        page.select_option("#head", "1")
        page.select_option("#view", index=2)
        assert page.input_value("#head") == "1"

    def test_a_long_text_keeps_its_tokens_in_view_says_that_it_was_cut_and_prints_whole(
        self, page, reviews_model, tmp_path
    ):
        addnorm.load(reviews_model).attention("今天的饭菜好" * 30, out=tmp_path / "a.html")
        page.goto((tmp_path / "a.html").as_uri())
        assert "only the first" in page.inner_text("#given")
        for width in views(page):
            (last := page.locator("#map td").last).evaluate("one => one.scrollIntoView({block: 'end', inline: 'end'})")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            for heading in ("#map tbody th", "#map thead th"):
                expect(page.locator(heading).last).to_be_in_viewport()
        assert all(one.bounding_box()["x"] < 700 for one in [last, *page.locator("#overview canvas").all()])

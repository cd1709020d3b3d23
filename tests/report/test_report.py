"""The report, and the Chinese of the plan and the summary."""

import json
import re
import shutil

import numpy as np
import polars as pl
import pytest
import rjieba
from conftest import BAD, GOOD, HOSTILE, RELEASED, make_homes, make_pairs, make_reviews, said, untranslated
from scipy import stats
from sklearn import metrics

import addnorm
from addnorm.analysis import intervals
from addnorm.report.stored import embedded_findings

SECTIONS = {
    "homes_model": "coverage scores parts curves residuals columns mistakes",
    "reviews_model": "gains precisions coverage scores efforts curves confusion classes calibration mistakes words",
    "mixed_model": "coverage scores efforts curves residuals columns mistakes words",
    "labeller": "coverage scores efforts curves classes calibration mistakes words",
    "tagger": "scores curves classes calibration mistakes",
    "answerer": "scores curves calibration mistakes",
    "translator": "scores curves mistakes",
    "pretrained": "scores curves",
}


@pytest.mark.parametrize("fixture", SECTIONS)
def test_every_run_leaves_a_report_that_can_be_redrawn_in_chinese(request, run, tmp_path, fixture):
    folder = request.getfixturevalue(fixture)
    page, found = (folder / "report.html").read_text(encoding="utf-8"), embedded_findings(folder / "report.html")
    sections = ["verdict", *SECTIONS[fixture].split(), "warnings", "training"]
    assert re.findall(r'<section id="(\w+)"', page) == sections
    assert found["metrics"] == pytest.approx(addnorm.load(folder).summary["metrics"])

    assert run("report", folder, "--lang", "zh-CN", "--out", "zh.html").stdout == "报告在 zh.html。\n"
    assert re.findall(r'<section id="(\w+)"', (tmp_path / "zh.html").read_text(encoding="utf-8")) == sections
    assert "本模型" in run("inspect", folder, "--lang", "中文").stdout
    assert untranslated([addnorm.load(folder).facts, found]) == []


def test_the_loss_curve_holds_the_mean_of_each_stretch_of_steps():
    model = addnorm.fit(make_homes(60), "price", steps=61, validate_every=1, patience=0, hidden=[4], verbose=False)
    losses = [entry["train_loss"] for entry in model.history]
    expected = [[min(start + 3, 61), np.mean(losses[start : start + 3])] for start in range(0, 61, 3)]
    np.testing.assert_allclose(model.summary["loss_curve"], expected, rtol=1e-3)


def test_the_environment_sets_the_language_of_a_run_but_not_of_its_json(run, tmp_path, monkeypatch):
    make_homes(60).rename({"age": "Time", "price": "y"}).write_csv(tmp_path / "a.csv")
    monkeypatch.setenv("ADDNORM_LANG", "zh")
    result = run("fit", "a.csv", "--steps", 2, "--out", "m", "--verbose")
    assert "48 行用于训练" in result.stderr and "\n  Time " in result.stderr and "验证结果" in result.stdout
    assert "根据列名选用了" in (tmp_path / "m" / "report.html").read_text(encoding="utf-8")
    assert json.loads(run("inspect", "m", "--json").stdout)["held_out"] == "at random"
    assert "this model" in run("inspect", "m", "--lang", "en").stdout
    assert "可选的有 en, zh" in run("inspect", "m", "--lang", "fr").stderr


def test_wrong_labels_head_the_mistakes_and_the_deciding_word_stands_out(run, reviews_model, tmp_path):
    rows = make_reviews(200, seed=1)
    flipped = pl.col("label").replace({"好评": "差评", "差评": "好评"})
    rows = rows.with_columns(label=pl.when(pl.int_range(200) % 50 == 7).then(flipped).otherwise("label"))
    rows.write_csv(tmp_path / "a.csv")
    shutil.copytree(reviews_model, tmp_path / "m")
    facts = json.loads(run("report", "m", "--data", "a.csv", "--json").stdout)
    found, predicted = embedded_findings(tmp_path / "m" / "report.html"), addnorm.load(reviews_model).predict(rows)

    assert {one["place"] for one in found["mistakes"][:4]} == {f"a.csv, line {line}" for line in (9, 59, 109, 159)}
    names = found["confusion"]["names"]
    assert (
        found["confusion"]["counts"]
        == metrics.confusion_matrix(rows["label"], predicted["prediction"], labels=names).tolist()
    )
    confidence, right, _ = np.mean(found["calibration"], axis=0)
    assert (confidence, right) == pytest.approx((predicted["confidence"].mean(), facts["metrics"]["accuracy"]))
    for one in found["words"]:  # The deciding character may be hidden in a rare word, so its place is checked.
        text, place = rows["review"][int(one["place"].split()[-1]) - 2], np.argmax([n for _, n in one["pieces"]])
        assert set(rjieba.cut(text)[place]) & set(GOOD + BAD)
    assert len(found["words"]) == 4 and said(found["warnings"], "lower-cases")


def test_columns_are_ranked_by_what_they_do_to_the_price(run, homes_model, tmp_path):
    make_homes(400, seed=1).write_csv(tmp_path / "a.csv")
    run("report", homes_model, "--data", "a.csv", "--out", "r.html")
    (name, rise), *_ = embedded_findings(tmp_path / "r.html")["columns"]["rises"]
    error = addnorm.load(homes_model).evaluate(tmp_path / "a.csv")["metrics"]["rmse"]
    assert name == "area" and rise * error**2 == pytest.approx(2 * 4000**2 * 120**2 / 12, rel=0.2)


def test_the_intervals_match_the_textbook_and_the_bootstrap(run, homes_model, tmp_path):
    assert intervals.wilson_interval(81 / 263, 263) == pytest.approx(
        [0.2553, 0.3662], abs=1e-4
    )  # Newcombe 1998, table 2.
    (rows := make_homes(1000, seed=1)).write_csv(tmp_path / "a.csv")
    low, high = json.loads(run("report", homes_model, "--data", "a.csv", "--out", "r.html", "--json").stdout)[
        "interval"
    ]
    misses = (addnorm.load(homes_model).predict(rows)["prediction"] - rows["price"]).to_numpy()
    theirs = stats.bootstrap([misses], lambda x, axis: np.mean(x**2, axis) ** 0.5, rng=0, n_resamples=999)
    assert high - low == pytest.approx(np.ptp(theirs.confidence_interval), rel=0.15)


@pytest.mark.parametrize(
    ("target", "mood", "words"), [("price", "good", "clearly better"), ("copy", "bad", "worthless")]
)
def test_the_verdict_follows_the_baselines_and_the_leaks(tmp_path, target, mood, words):
    rows = make_homes(400)
    rows = rows.with_columns(copy=rows["area"]) if target == "copy" else rows
    addnorm.fit(rows, target, types={"area": "number"}, out=tmp_path / "m", steps=100, verbose=False)
    page = (tmp_path / "m" / "report.html").read_text(encoding="utf-8")
    assert f'id="verdict" class="{mood}"' in page and words in page


def test_a_model_that_fails_on_new_rows_is_called_so(run, homes_model, tmp_path):
    make_homes(200, seed=1).with_columns(pl.col("price").shuffle(0)).write_csv(tmp_path / "a.csv")
    run("report", homes_model, "--data", "a.csv", "--out", "r.html")
    assert 'id="verdict" class="bad"' in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_label_that_training_never_saw_is_named_and_stays_in_the_interval(tmp_path):
    rows, valid = make_homes(200).with_columns(label=pl.col("area") > 90), make_homes(200, seed=1)
    valid = valid.with_columns(
        label=pl.when(pl.col("age") < 2).then(pl.lit("new")).otherwise((pl.col("area") > 90).cast(str))
    )
    addnorm.fit(rows, valid=valid, out=tmp_path / "m", steps=30, class_weight="balanced", verbose=False)
    found = embedded_findings(tmp_path / "m" / "report.html")
    assert (
        found["interval"][0] < found["metrics"]["macro_f1"] < found["interval"][1]
        and "new" in found["confusion"]["names"]
    )


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_model_of_noise_is_not_called_better(tmp_path, class_weight):
    rows = make_homes(300, seed=1).with_columns(label=make_reviews(300)["label"])
    addnorm.fit(rows, out=tmp_path / "m", steps=50, class_weight=class_weight, verbose=False)
    assert 'id="verdict" class="good"' not in (tmp_path / "m" / "report.html").read_text(encoding="utf-8")


def test_a_report_can_be_declined_and_never_outlives_its_model(run, homes_model, translator, tmp_path):
    out = shutil.copytree(homes_model, tmp_path / "m")
    addnorm.fit(make_homes(60), "price", out=out, steps=2, report=False, overwrite=True, verbose=False)
    assert not (out / "report.html").exists()
    assert run("report", "m").exit_code == 0 and "with --data" in (out / "report.html").read_text(encoding="utf-8")
    assert "ending in .html" in run("report", "m", "--out", "m/model.json").stderr
    make_pairs(30, seed=1).write_csv(tmp_path / "a.csv")
    assert "no column" in run("report", "m", "--data", "a.csv").stderr
    facts = json.loads(run("report", translator, "--data", "a.csv", "--out", "r.html", "--json").stdout)
    assert facts["metrics"] == addnorm.load(translator).evaluate(tmp_path / "a.csv")["metrics"]


@pytest.mark.parametrize("manifest", sorted(RELEASED.glob("format-[123]/*/model.json")), ids=str)
def test_a_folder_from_before_reports_gets_one(run, tmp_path, manifest):
    assert run("report", manifest.parent, "--out", "r.html").exit_code == 0
    assert "To repeat the run" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_in_a_browser_it_fetches_nothing_keeps_text_as_text_and_draws_chinese(page, tiny_bert, tmp_path):
    rows = make_reviews(80).select(pl.col("label") + HOSTILE, (pl.col("review") + HOSTILE).alias(HOSTILE))
    addnorm.fit(rows, out=tmp_path / "m", base=tiny_bert, steps=3, lang="zh", verbose=False)
    page.goto(url := (tmp_path / "m" / "report.html").as_uri())
    assert page.locator("h2").first.inner_text() == "预测什么" and page.locator("svg").count() >= 2
    assert all(HOSTILE in page.inner_text(f"#{name}") for name in ("confusion", "classes", "mistakes", "words"))
    assert page.asked == [url] and page.locator("img").count() == 0 and page.locator("script").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    title, pictures = page.locator("h2").first, set()
    for text in ("结论", "训练"):  # With no Chinese font, both would be the same two boxes.
        title.evaluate("(node, text) => node.textContent = text", text)
        pictures.add(title.screenshot())
    assert len(pictures) == 2

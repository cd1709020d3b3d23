"""The task `forecast`, from `fit` to a served bundle."""

import json
from datetime import date, timedelta

import holidays
import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
import torch
from conftest import HOSTILE, close_records, said, serving, untranslated
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

import addnorm
from addnorm.core.config import Settings
from addnorm.data.io.read import read_table
from addnorm.nn.smoothing import seasonal_naive, theta
from addnorm.serving.app import Limits, make_app
from addnorm.serving.service import Service

SMALL = {"members": 2, "hidden": [16], "batch_size": 64, "verbose": False}
SHOPS, END = ["杭州", "宁波", HOSTILE], date(2024, 9, 26)  # The week after has a working Sunday and National Day.
CHINA = holidays.China(years=range(2022, 2025))


def make_sales(last=END + timedelta(7)):
    """A promotion adds half, and a day off halves the sales. Visitors are counted along with them."""
    rng, rows = np.random.default_rng(0), []
    for size, shop in enumerate(SHOPS, 1):
        for day in pl.date_range(date(2022, 9, 1), last, eager=True):
            promotion = int(rng.random() < 0.2)
            sold = 100 * size * (1 + promotion / 2) * (1 if CHINA.is_working_day(day) else 0.5) * rng.normal(1, 0.03)
            rows.append({"门店": shop, "日期": day, "促销": promotion, "客流": round(3 * sold), "销量": round(sold)})
    return pl.DataFrame(rows)


SALES = make_sales()
PAST = SALES.filter(pl.col("日期") <= END)
PLANS = pl.concat([PAST, SALES.filter(pl.col("日期") > END).drop("客流", "销量")], how="diagonal")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    addnorm.fit(PAST, "销量", horizon=7, out=(out := tmp_path_factory.mktemp("models") / "销量"), steps=300, **SMALL)
    return out


@pytest.fixture(scope="module")
def model(folder):
    return addnorm.load(folder)


def test_a_forecast_follows_the_promotions_the_holidays_and_the_working_weekends(model):
    truth, found = SALES.filter(pl.col("日期") > END), model.predict(PLANS, coverage=0.9)
    assert found.columns == ["门店", "日期", "prediction", "lower", "upper"]
    assert found.select("门店", "日期").equals(truth.select("门店", "日期"))
    assert (found["prediction"] / truth["销量"]).is_between(0.8, 1.25).all()
    assert truth["销量"].is_between(found["lower"], found["upper"]).mean() > 0.6
    scores = model.evaluate(SALES)
    assert scores["metrics"]["wape"] == pytest.approx(
        (found["prediction"] - truth["销量"]).abs().sum() / truth["销量"].sum(), 1e-4
    )
    assert all(scores["metrics"]["mase"] < one["metrics"]["mase"] / 2 for one in scores["baselines"].values())
    assert model.summary["covariates"] == {"促销": "known", "客流": "past"} and not untranslated(model.facts)
    assert model.evaluate(PAST)["on_training_rows"] and "on_training_rows" not in scores


@given(st.integers(0, 99))
def test_no_value_after_the_origin_changes_a_forecast(model, seed):
    def noise(name):
        values = pl.Series(np.random.default_rng(seed).integers(5000, size=len(SALES)))
        return pl.when(pl.col("日期") > END).then(values).otherwise(name).alias(name)

    predictor = model.inference.predictor
    windows = predictor.task.read(
        read_table(SALES.with_columns(noise("销量"), noise("客流")), settings := Settings()), settings
    ).latest(7)
    expected = model.predict(PLANS.with_columns(noise("客流")))["prediction"].to_numpy()
    np.testing.assert_array_equal(predictor.forecasts(windows, is_back_test=True).blend.ravel(), expected)


def test_no_held_out_value_reaches_the_network_of_the_back_test():
    def fitted(rows):
        model = addnorm.fit(rows, "销量", horizon=7, steps=4, clip=0, **SMALL)
        return model, model._fitted.forecasts

    first, before = fitted(PAST)
    cut_off = date(1970, 1, 1) + timedelta(int(before.windows.origins_B.min()))
    second, after = fitted(PAST.with_columns(销量=pl.when(pl.col("日期") >= cut_off).then(7).otherwise("销量")))
    earliest = before.windows.origins_B == before.windows.origins_B.min()
    np.testing.assert_array_equal(before.parts["mlps"][earliest], after.parts["mlps"][earliest])
    assert not torch.equal(first.network.head.weight, second.network.head.weight)


def test_order_gaps_short_and_new_series_and_pandas(model, notices):
    usual = model.predict(PLANS)
    assert model.predict(PLANS.sample(fraction=1.0, shuffle=True, seed=0)).sort(
        "门店", "日期"
    ).to_dicts() == close_records(usual.sort("门店", "日期").to_dicts())
    own = PLANS.filter(门店="杭州")
    others = [own.tail(10).with_columns(门店=pl.lit("短")), own.tail(7).with_columns(门店=pl.lit("新"))]
    gappy = own.filter((pl.int_range(pl.len()) % 9 > 0) | (pl.col("日期") >= END))
    found = model.predict(pd.DataFrame(pl.concat([gappy, *others]).to_dict(as_series=False)), coverage=0.8)
    assert list(found["门店"].unique()) == ["杭州", "短", "新"] and said(notices, "no value yet")
    ratios = found["prediction"].to_numpy().reshape(3, 7) / usual["prediction"][:7].to_numpy()
    assert abs(ratios[0] - 1).max() < 0.2 and abs(ratios.mean(axis=1) - 1).max() < 0.4
    model.predict(PAST)
    assert said(notices, "gives no future values of '促销'")


def test_counts_that_are_mostly_zero_add_up_to_what_is_sold():
    rng, days = np.random.default_rng(0), pl.date_range(date(2024, 1, 1), date(2024, 5, 1), eager=True)
    rows = pl.DataFrame({"sku": np.repeat([f"s{n}" for n in range(60)], len(days)), "date": pl.concat([days] * 60)})
    sold = rows.with_columns(units=rng.poisson(0.2, len(rows))).filter(pl.col("units") > 0)  # No row says 0.
    model = addnorm.fit(sold, "units", horizon=10, steps=30, report=False, **SMALL)
    found = model.predict(sold)
    assert found["prediction"].mean() == pytest.approx(0.2, rel=0.2) and found["prediction"].min() >= 0
    assert found["date"].min() == date(2024, 5, 2) and len(found) == 600 and model.summary["headline"] == "rmse"


def test_a_bundle_and_its_server_forecast_as_the_model_does(model, tmp_path):
    model.export(tmp_path / "bundle", format="onnx")
    bundle, rows = addnorm.load(tmp_path / "bundle"), PLANS.filter(pl.col("日期") > END - timedelta(120))
    expected = json.loads(model.predict(rows, coverage=0.9).write_json())
    client = TestClient(make_app(Service(bundle), Limits(body_bytes=10**6, rows=1000, queue=8, batching=True), None))
    records = [{name: cell for name, cell in row.items() if cell is not None} for row in json.loads(rows.write_json())]
    assert client.post("/predict", json={"rows": records, "coverage": 0.9}).json()["predictions"] == close_records(
        expected
    )
    assert bundle.evaluate(SALES)["metrics"] == pytest.approx(model.evaluate(SALES)["metrics"], rel=1e-3)
    inputs = model.inference.predictor.spec.preprocessor
    feeds = inputs.random_rows(3, 0, np.random.default_rng(0)).feeds(np.arange(3))
    session = onnxruntime.InferenceSession(tmp_path / "bundle/model.onnx")
    (found,) = session.run(["prediction"], {one.name: feeds[one.name] for one in session.get_inputs()})
    np.testing.assert_allclose(found, model.network(*map(torch.from_numpy, feeds.values()))[:, :7].detach(), atol=1e-3)


def test_the_commands_and_the_report(run, folder, model, tmp_path):
    PAST.write_csv(tmp_path / "past.csv"), SALES.filter(pl.col("日期") > END).write_csv(tmp_path / "later.csv")
    assert run("predict", folder, "past.csv", "--out", "out.xlsx").exit_code == 0
    assert pd.read_excel(tmp_path / "out.xlsx", engine="calamine")["日期"].max() == pd.Timestamp(2024, 10, 3)
    assert "baseline: seasonal naive" in run("evaluate", folder, "past.csv", "later.csv").stdout
    PLANS.filter(pl.col("日期") > END).select("门店", "日期", "促销").write_csv(tmp_path / "plans.csv")
    found = json.loads(run("predict", folder, "past.csv", "plans.csv", "--json").stdout)["predictions"]
    assert [one["prediction"] for one in found] == pytest.approx(model.predict(PLANS)["prediction"].to_list())
    assert "Give the history too" in run("evaluate", folder, "later.csv").stderr
    assert "Known ahead" in run("inspect", folder).stdout
    assert run("predict", folder, "past.csv", "--explain").exit_code == 2
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert page.split('id="plots"')[1].split("</section>")[0].count("<svg") == 3 and HOSTILE not in page
    assert run("report", folder, "--lang", "zh", "--out", "zh.html").exit_code == 0
    assert "历史与预测" in (tmp_path / "zh.html").read_text(encoding="utf-8")
    PAST.filter(pl.col("日期").dt.weekday() == 1).write_csv(tmp_path / "weekly.csv")
    assert "these rows have a step of one week" in run("predict", folder, "weekly.csv").stderr


def test_the_page_takes_pasted_columns(page, folder, model):
    rows = PAST.filter(门店=HOSTILE).tail(30)
    with serving(folder) as (_, url):
        page.goto(url)
        page.get_by_label("门店").fill(HOSTILE)
        for name in rows.columns[1:]:
            page.get_by_label(name).fill("\n".join(map(str, rows[name])))
        page.click("#predict")
        page.wait_for_selector("table")
    first = model.predict(rows)["prediction"][0]
    cells = page.locator("td").all_inner_texts()
    assert cells[:2] == [HOSTILE, "2024-09-27"] and float(cells[2]) == pytest.approx(first, 1e-3) and len(cells) == 35


def test_a_regression_on_series_suggests_a_horizon_and_one_on_dated_deals_does_not():
    assert said(addnorm.inspect(PAST.drop("客流"), "销量")["warnings"], "--horizon N")
    deals = PAST.drop("客流").with_columns(pl.col("日期").sample(fraction=1.0, with_replacement=True, seed=0))
    assert not said(addnorm.inspect(deals, "销量")["warnings"], "--horizon N")


def test_a_column_that_is_computed_from_the_target_is_never_known_in_advance():
    sold, rng = pl.col("销量").fill_null(0), np.random.default_rng(0)
    formulas = {"差": sold - 70, "累计": sold.cum_sum().over("门店"), "活动销量": pl.col("销量") // 100}
    rows = PLANS.with_columns(**formulas, 气温=pl.Series(rng.normal(size=len(PLANS))))
    roles = addnorm.inspect(rows, "销量", horizon=7)["covariates"]
    assert [name for name, role in roles.items() if role != "past"] == ["促销", "气温"]


@given(st.lists(st.floats(0.5, 2), min_size=4, max_size=4), st.integers(0, 22))
def test_both_classical_methods_continue_an_exact_pattern_across_a_gap(pattern, gap):
    y, seen = torch.tensor([pattern * 6]), (torch.arange(24) != gap).float()[None]
    expected = np.resize(pattern, 6)
    np.testing.assert_allclose(seasonal_naive(y * seen, seen, 4, 6)[0], expected, rtol=1e-6)
    np.testing.assert_allclose(theta(y * seen, seen, 4, 6)[0][0], expected, rtol=0.1)


def test_theta_adds_half_the_trend_to_the_level():
    line = 1 + 0.02 * torch.arange(40.0)[None]
    np.testing.assert_allclose(theta(line, torch.ones(1, 40), 1, 3)[0][0], 1.78 + 0.01 * np.arange(1, 4), atol=0.002)

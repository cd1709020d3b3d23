"""The default split must give a score that holds on new rows, and inputs that new rows will have."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from conftest import make_reviews, problem_of, said
from hypothesis import given, settings
from hypothesis import strategies as st

import addnorm
from addnorm.data.tabular.split import keep_apart, time_blocks
from addnorm.pipeline.cross_validation import _folds


def customers(count, seed, each=5):
    """Each customer has an effect that no input shows."""
    rng = np.random.default_rng(seed)
    who = rng.permutation(np.repeat(np.arange(count), each))
    age, effect, items = rng.integers(18, 70, count)[who], rng.normal(0, 30, count)[who], rng.integers(1, 10, len(who))
    y = 200 + 8 * items + effect + rng.normal(0, 4, len(who))
    return pl.DataFrame({"customer_id": [f"C{1000 * seed + n:04}" for n in who], "age": age, "items": items, "y": y})


def repeats(count, seed, each=4):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 5)).round(2)
    rows = pl.DataFrame(x, list("abcde")).with_columns(y=x[:, 0] + rng.normal(size=count))
    return rows[rng.permutation(np.repeat(np.arange(count), each))]


def days(start, end):
    """The level wanders from day to day, and the rows are in no order."""
    level, rng = np.cumsum(np.random.default_rng(3).normal(0, 4, 500)), np.random.default_rng(start)
    day = rng.permutation(np.repeat(np.arange(start, end), 4))
    temperature = rng.normal(20, 4, len(day))
    dates = [str(date(2024, 1, 1) + timedelta(int(one))) for one in day]
    return pl.DataFrame(
        {"date": dates, "heat": temperature, "y": 3 * temperature + level[day] + rng.normal(0, 3, len(day))}
    )


def shops(count, seed):
    rng = np.random.default_rng(seed)
    shop, visits = rng.integers(0, 12, count), rng.integers(1, 10, count)
    y = np.random.default_rng(99).normal(200, 40, 12)[shop] + 8 * visits + rng.normal(0, 4, count)
    return pl.DataFrame({"shop_id": [f"S{n:02}" for n in shop], "visits": visits, "y": y.round(1)})


def churn(count, seed):
    rng = np.random.default_rng(seed)
    fee, months = rng.uniform(20, 130, count).round(2), rng.integers(1, 60, count)
    left = fee / 30 - months / 12 + rng.normal(size=count) > 0.3
    reason = np.where(left, rng.choice(["price", "moved", "service"], count), "")
    return pl.DataFrame({"fee": fee, "months": months, "cancel_reason": reason, "y": np.where(left, "Yes", "No")})


def sides(problem, column):
    return [set(part.table.strings(column)) for part in (problem.train, problem.valid)]


def inputs(rows, **given):
    columns = addnorm.inspect(rows, "y", **given)["columns"]
    return [name for name, one in columns.items() if one["type"] != "ignored" and name != "y"]


@pytest.mark.parametrize(
    ("train", "new", "plan"),
    [
        (customers(300, 0), customers(200, 1, each=2), "whole groups of 'customer_id'"),
        (repeats(300, 0), repeats(400, 1, each=1), "copies"),
        (days(0, 330), days(330, 400), "the latest by 'date'"),
    ],
    ids=["customers", "repeats", "days"],
)
def test_the_stated_error_and_the_intervals_hold_on_new_rows(train, new, plan):
    model = addnorm.fit(train, "y", verbose=False)
    found = model.predict(new, coverage=0.9)
    assert plan in model.summary["held_out"]
    assert ((found["prediction"] - new["y"]) ** 2).mean() ** 0.5 <= 1.35 * model.summary["metrics"]["rmse"]
    assert new["y"].is_between(found["lower"], found["upper"]).mean() >= 0.8


def test_a_dozen_shops_are_a_category():
    model = addnorm.fit(shops(1000, 0), "y", verbose=False)
    assert (model.columns["shop_id"], model.summary["held_out"]) == ("category", "at random")
    assert model.evaluate(shops(400, 1))["metrics"]["rmse"] <= 5  # The noise is 4.


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("客户编号", lambda n: 10_000 + 7 * n),
        ("PatientID", lambda n: n),
        ("device", lambda n: f"{n * 2654435761 % 16**8:08x}"),
        ("ref", lambda n: f"AB-{n:05}"),
        ("k", lambda n: n),
        ("policy_number", lambda n: 10_000 + n * 7919 % 80_000),
        ("联系", lambda n: 13800000000 + 977 * n),
        ("who", lambda n: f"user{n}@example.com"),
    ],
)
def test_an_identifier_makes_groups_however_it_is_written(name, spell):
    rows = customers(120, 0)
    rows = rows.drop("customer_id").with_columns(pl.Series(name, [spell(int(one[1:])) for one in rows["customer_id"]]))
    problem = problem_of(rows, target="y")
    assert inputs(rows) == ["age", "items"] and not set.intersection(*sides(problem, name))


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("zip", [f"z{95000 + n}" for n in range(120)]),
        (
            "model",
            [
                f"{make} {trim}"
                for make in "ABCDEFGHIJKL"
                for trim in ["sport", "base", "plus", "max", "eco", "van", "gt", "se", "lx", "ev"]
            ],
        ),
        ("area", list(range(40, 160))),
        ("mobile_revenue", list(range(1_400_000, 2_600_000, 10_000))),
        ("employee_num", list(range(10, 130))),
        ("型号", [f"X{100 + n}" for n in range(120)]),
    ],
)
def test_a_column_of_many_meaningful_values_stays_an_input(name, cells):
    rng = np.random.default_rng(0)
    place = rng.permutation(np.repeat(np.arange(120), 5))
    rows = pl.DataFrame(
        {name: [cells[n] for n in place], "x": rng.normal(size=600), "y": place + rng.normal(0, 9, 600)}
    )
    assert inputs(rows) == [name, "x"]


def test_settings_override_the_split_that_was_found():
    rows = customers(100, 0)
    assert set.intersection(*sides(problem_of(rows, target="y", split="random"), "customer_id"))
    assert not set.intersection(*sides(problem_of(rows, target="y", split_by_group="items"), "items"))
    assert not set.intersection(*sides(problem_of(rows, target="y", ignore="customer_id"), "customer_id"))
    assert "customer_id" in inputs(rows, types={"customer_id": "category"})
    assert addnorm.inspect(days(0, 200), "y", split="random")["held_out"] == "at random"


def test_the_latest_rows_are_held_out_only_if_the_target_moves_with_the_date():
    rows = days(0, 200)
    for given_ in ({}, {"ignore": "date"}):
        earlier, later = sides(problem_of(rows, target="y", **given_), "date")
        assert max(earlier) < min(later)
    assert addnorm.inspect(rows.with_columns(rows["date"].shuffle(0)), "y")["held_out"] == "at random"
    assert addnorm.inspect(rows.rename({"date": "出生日期"}), "y")["held_out"] == "at random"
    hidden = rows.with_columns(y=pl.col("y") + 300 * pl.col("heat"))  # The movement is 0.1% of the variance.
    assert "latest" in addnorm.inspect(hidden, "y", types={"heat": "number"})["held_out"]


@pytest.mark.parametrize("form", ["{}{:02}", "{}年{}月", "{1:02}/{0}", "{}-W{:02}"])
def test_a_period_is_a_time_however_it_is_written(form):
    rng = np.random.default_rng(0)
    month = rng.permutation(np.repeat(np.arange(48), 6))
    rows = pl.DataFrame({"month": [form.format(2019 + n // 12, n % 12 + 1) for n in month], "x": rng.normal(size=288)})
    problem = problem_of(rows.with_columns(y=month + rng.normal(size=288)), target="y")
    assert month[problem.train.rows].max() < month[problem.valid.rows].min()


def test_series_that_move_each_its_own_way_are_split_by_time():
    rng = np.random.default_rng(0)
    day, shop = np.divmod(np.arange(1200), 12)
    dates = [str(date(2024, 1, 1) + timedelta(int(one))) for one in day]
    y = (shop - 5.5) * (day - 50) / 20 + rng.normal(size=1200)  # The mean of all the shops never moves.
    rows = pl.DataFrame({"date": dates, "shop": [f"S{n}" for n in shop], "y": y})
    assert "latest" in addnorm.inspect(rows, "y")["held_out"]
    assert "latest" not in addnorm.inspect(rows.with_columns(rows["date"].shuffle(0)), "y")["held_out"]


def test_copies_that_differ_in_one_column_stay_on_one_side():
    rows = repeats(150, 0, each=6).with_columns(exported=np.random.default_rng(0).uniform(size=900))
    assert not set.intersection(*sides(problem_of(rows, target="y"), "y"))


def test_customers_over_time_are_kept_apart_in_both_ways():
    rows = days(0, 250).with_columns(customers(200, 0)["customer_id"])
    problem = problem_of(rows, target="y")
    earlier, later = sides(problem, "date")
    assert max(earlier) < min(later) and not set.intersection(*sides(problem, "customer_id"))


def test_copies_of_a_text_stay_on_one_side():
    rows = make_reviews(300)
    rows = pl.concat([rows, rows.with_columns(pl.col("review") + " ")])
    assert not set.intersection(*sides(problem_of(rows, target="label", size="tiny"), "review"))


def test_folds_keep_groups_whole_and_never_train_on_the_future():
    problem = problem_of(customers(100, 0), target="y")
    who = problem.train.whole.strings("customer_id")
    folds = _folds(problem, 4)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(500))
    assert not any(set(who.gather(train)) & set(who.gather(test)) for train, test in folds)
    model = addnorm.fit(rows := days(0, 100), "y", folds=3, steps=5, verbose=False)
    problem = problem_of(rows, target="y")
    folds = _folds(problem, 3)
    assert all(rows["date"].gather(train).max() < rows["date"].gather(test).min() for train, test in folds)
    assert len(model.summary["cross_validation"]["scores"]) == 3


def test_audit_finds_a_wrong_label_that_its_copies_repeat():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 4)).round(2)
    labels = x[:, 0] + 0.3 * rng.normal(size=200) > 0
    labels[wrong := int(np.abs(x[:, 0]).argmax())] ^= True
    rows = pl.DataFrame(x, list("abcd")).with_columns(y=labels)[np.tile(np.arange(200), 6)]
    assert set((addnorm.audit(rows, "y", verbose=False)["row"][:6] - 1) % 200) == {wrong}


def test_a_validation_file_loses_the_rows_of_training(notices):
    train, new = repeats(200, 0, each=1), repeats(40, 1, each=1)
    assert addnorm.inspect(train, "y", valid=pl.concat([train[:60], new]))["split"]["valid"] == 40
    assert said(notices, "left out 60 rows")
    assert addnorm.inspect(train, "y", valid=train)["on_training_rows"]


def test_a_column_that_gives_the_target_away_is_left_out(notices):
    model, new = addnorm.fit(churn(800, 0), "y", verbose=False), churn(400, 1).with_columns(cancel_reason=pl.lit(""))
    assert list(model.columns) == ["fee", "months"] and model.evaluate(new)["metrics"]["accuracy"] >= 0.76
    assert said(notices, "Left out 'cancel_reason'", "--type 'cancel_reason=category'")
    assert "cancel_reason" in inputs(churn(800, 0), types={"cancel_reason": "category"})


def test_a_reason_that_only_most_leavers_gave_is_left_out_too():
    rows = churn(800, 0).with_columns(
        cancel_reason=pl.when(pl.int_range(800) % 4 > 0).then("cancel_reason").otherwise(pl.lit("无"))
    )
    assert inputs(rows) == ["fee", "months"]


def test_a_refund_that_only_leavers_get_and_a_logarithm_are_left_out():
    rows, rng = churn(800, 0).drop("cancel_reason"), np.random.default_rng(0)
    refund = np.where((rows["y"] == "Yes").to_numpy() & (rng.random(800) < 0.8), rng.uniform(5, 90, 800).round(2), 0)
    assert inputs(rows.with_columns(refund=refund)) == ["fee", "months"]
    assert inputs(rows.select("months", y="fee", log_fee=pl.col("fee").log().round(4))) == ["months"]


def test_last_years_figure_is_no_copy_of_this_years():
    rng = np.random.default_rng(0)
    before = rng.uniform(100, 5000, 300).round(1)
    assert "before" in inputs(
        pl.DataFrame({"before": before, "x": rng.normal(size=300), "y": (before + rng.normal(0, 9, 300)).round(1)})
    )


def test_a_formula_loses_its_parts_or_its_rate():
    rng = np.random.default_rng(0)
    a, b, x = rng.integers(1, 300, (3, 400))
    assert inputs(pl.DataFrame({"casual": a, "registered": b, "x": x, "y": a + b})) == ["x"]
    assert inputs(pl.DataFrame({"单价": a, "面积": b, "x": x, "y": a * b})) == ["面积", "x"]
    assert inputs(pl.DataFrame({"a": a, "b": b, "y": a + b})) == ["a", "b"]  # There is nothing else to learn from.


def test_a_column_that_merely_predicts_well_stays():
    rng = np.random.default_rng(0)
    reading = rng.normal(size=600).round(2)
    y = np.where(reading + rng.normal(0, 0.15, 600) > 0, "high", "low")
    model = addnorm.fit(pl.DataFrame({"reading": reading, "other": rng.normal(size=600), "y": y}), "y", verbose=False)
    assert list(model.columns) == ["reading", "other"] and model.summary["metrics"]["accuracy"] >= 0.9


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 30)), min_size=6, max_size=80), st.integers(2, 9))
def test_blocks_follow_time_and_groups_end_up_on_one_side(rows, count):
    groups, times = np.array(rows).T
    blocks = time_blocks(times.astype(float), count)
    assert not ((times[:, None] <= times) & (blocks[:, None] > blocks)).any() and blocks.max() < count
    before, after = np.split(np.arange(len(rows)), [len(rows) * 2 // 3])
    train, valid = keep_apart(groups, before, after, 0)
    assert not set(groups[train]) & set(groups[valid]) and 3 * len(train) >= 2 * len(before)
    assert set(train) <= set(before) and set(valid) <= set(after)

"""The split, and what `inspect` finds in a table: balance, duplicates and leaks."""

import numpy as np
import polars as pl
import pytest
from conftest import make_homes, problem_of, said
from hypothesis import given
from hypothesis import strategies as st

import addnorm
from addnorm import AddnormError
from addnorm.data.tabular.split import split_groups, split_latest


def parts(data, **given):
    found = problem_of(data, **given)
    return found.train.table.frame, found.valid.table.frame, found


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 2)), min_size=2, max_size=60), st.integers(1, 20))
def test_no_group_is_on_both_sides_and_every_class_trains(rows, held_out):
    groups, classes = np.array(rows).T
    train, valid = split_groups(groups, classes, held_out, seed=0)
    assert sorted([*train, *valid]) == list(range(len(rows)))
    assert not set(groups[train]) & set(groups[valid]) and set(classes[train]) == set(classes)


@given(st.lists(st.integers(0, 9) | st.just(np.nan), min_size=2, max_size=60), st.integers(1, 20))
def test_every_validation_row_is_later_than_every_training_row(times, held_out):
    times = np.array(times, dtype=float)
    train, valid = split_latest(times, held_out, seed=0)
    assert sorted([*train, *valid]) == list(range(len(times)))
    assert bool(len(valid)) == (len(set(times[~np.isnan(times)])) > 1)
    assert not len(valid) or times[valid].min() > np.nanmax(times[train])


def test_groups_match_whatever_their_letter_case_and_are_no_input():
    shops = [f"{'shop' if row % 7 else 'SHOP'} {row % 30}" for row in range(300)]
    train, valid, found = parts(
        make_homes(300).with_columns(shop=pl.Series(shops)), target="price", split_by_group="Shop"
    )
    assert len(valid) == 60 and not set(train["shop"].str.to_lowercase()) & set(valid["shop"].str.to_lowercase())
    assert found.facts["columns"]["shop"]["type"] == "ignored"


def test_dates_are_ordered_as_dates_and_not_as_text():
    days = [f"2024年{month}月{day}日" for month in (10, 9, 2, 1, 3) for day in range(1, 21)]
    _, valid, _ = parts(make_homes(100).with_columns(day=pl.Series(days)), target="price", split_by_time="day")
    assert set(valid["day"]) == set(days[:20])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split_by_time": "city"}, "row 1, column 'city'.*order of time"),
        ({"split_by_time": "one"}, "no row is later"),
        ({"split_by_group": "one"}, "with 1 group, none can be held out"),
        ({"split_by_group": "cty"}, "Did you mean 'city'"),
        ({"split_by_group": "city", "split_by_time": "age"}, "Give one"),
        ({"split_by_group": "city", "valid": make_homes(5)}, "Give one"),
    ],
)
def test_a_split_that_cannot_be_made_says_why(options, message):
    with pytest.raises(AddnormError, match=message):
        addnorm.inspect(make_homes(50).with_columns(one=1), "price", **options)


def test_inspect_counts_classes_and_duplicates(run, tmp_path):
    homes = make_homes(90).with_columns(sold=pl.Series(["yes"] * 18 + ["no"] * 72))
    data = pl.concat([homes, homes[:7], homes[-3:].with_columns(sold=pl.lit("yes"))]).with_row_index("id")
    facts = addnorm.inspect(data, "sold")
    assert (facts["balance"], facts["duplicates"]) == ({"no": 72, "yes": 28}, {"rows": 10, "conflicting": 3})
    assert addnorm.inspect(data)["duplicates"]["rows"] == 7
    data.write_csv(tmp_path / "homes.csv")
    page = run("inspect", "homes.csv", "--target", "sold").stdout
    assert "no 72 (72.0%), yes 28 (28.0%)" in page and "10 of 100 rows" in page and "none found" in page


RNG = np.random.default_rng(0)
A, B = RNG.integers(1, 300, 200), RNG.integers(20_000, 90_000, 200)
AREA = RNG.uniform(30, 150, 200).round(1)
LISTINGS = [f"{n % 4 + 1}室2厅 | {area}平米 | 南 北 | 精装 | 有电梯" for n, area in enumerate(AREA)]


@pytest.mark.parametrize(
    ("columns", "finding"),
    [
        ({"a": A, "b": B % 500, "y": A + B % 500}, "'a' + 'b' gives the target 'y'"),
        ({"a": A, "b": B % 500, "y": B % 500 - A}, "'b' - 'a' gives the target 'y'"),
        ({"a": AREA, "b": [f"单价{b}元/平米" for b in B], "y": (AREA * B / 1e4).round()}, "'a' x 'b' gives"),
        ({"a": LISTINGS, "b": B, "y": (AREA * B / 1e4).round()}, "the 平米 in 'a' x 'b' gives"),
        ({"a": AREA, "y": np.where(AREA > 90, "large", "small")}, "'a' alone decides"),
        ({"a": np.where(A > 200, AREA, np.nan), "y": A > 200}, "'a' tells, by being empty or not"),
    ],
)
def test_columns_that_give_the_target_away_are_named(columns, finding):
    facts = addnorm.inspect({"noise": RNG.normal(size=200), **columns}, "y")
    assert [set(leak["columns"]) for leak in facts["leaks"]] == [columns.keys() - {"y"}]
    assert said(facts["warnings"], "Left out", finding, "--type")


@given(st.integers(0, 10**6), st.integers(20, 200))
def test_a_target_that_is_only_related_to_its_columns_is_no_leak(seed, rows):
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 2, (rows, 4))
    data = pl.DataFrame(x).with_columns(y=x[:, 0] + x[:, 1] + rng.normal(0, 0.08, rows))
    assert addnorm.inspect(data, "y")["leaks"] == []


@pytest.mark.parametrize("spread", [0.3, 1.5, 3])
@pytest.mark.parametrize("change", [0.003, 0.02])
def test_last_years_figure_is_no_copy_but_another_unit_is(spread, change):
    rng = np.random.default_rng(0)
    figures = rng.lognormal(11, spread, (40, 1)) * rng.normal(1.04, change, (40, 3)).cumprod(axis=1)
    years = dict(zip(("2022年", "2023年", "2024年"), figures.round().T, strict=True))
    assert addnorm.inspect(years, "2024年")["leaks"] == []
    for copy in (years["2024年"], (years["2024年"] / 1e4).round(2), (years["2024年"] / 7.1).round(2)):
        assert [leak["left_out"] for leak in addnorm.inspect({**years, "copy": copy}, "2024年")["leaks"]] == [["copy"]]


def test_a_cell_past_the_limit_is_refused_in_any_format_unless_it_is_ignored():
    data = make_homes(30).with_columns(note=pl.Series(["a", "b" * 1_000_001, *"c" * 28]))
    with pytest.raises(AddnormError, match=r"row 2, column 'note'.*1,000,000 characters"):
        addnorm.inspect(data, "price")
    assert addnorm.inspect(data, "price", ignore="note")["rows"] == 30


def test_labelled_amounts_and_ids_are_told_from_names():
    columns = {
        "unit": [f"单价{b}元/平米" for b in B],
        "tag": [f"会员{a % 3}年" for a in A],
        "shop_id": A % 12,
        "y": RNG.normal(size=200),
    }
    found = addnorm.inspect(columns, "y")["columns"]
    assert [found[name]["type"] for name in ("unit", "tag", "shop_id")] == ["number", "category", "category"]
    assert found["unit"]["reason"].startswith(f"{B.min()} to {B.max()}")


@pytest.mark.parametrize("spelling", ["地铁{}号线", "公交{}路", "华为{}Pro", "下跌{}%"])
def test_a_number_inside_a_name_is_no_amount(spelling):
    data = {"name": [spelling.format(a % 30) for a in A], "area": AREA}
    assert addnorm.inspect(data, "area")["columns"]["name"]["type"] != "number"
    assert addnorm.inspect(data, "name")["task"] == "classify"


def test_a_running_total_is_no_date():
    found = addnorm.inspect({"sales_to_date": B // 3 + 20_000, "sale_date": B // 3 + 20_000, "y": AREA}, "y")["columns"]
    assert (found["sales_to_date"]["type"], found["sale_date"]["type"]) == ("number", "date")


@pytest.mark.parametrize(
    "target", [np.arange(300) < 4, np.arange(60_000) == 59_990, RNG.normal(size=300)], ids=["rare", "rarer", "gaps"]
)
def test_a_copy_of_the_target_is_found_however_rare_its_class_or_many_its_gaps(target):
    copy = target if target.dtype == bool else np.where(np.arange(300) % 3, target, np.nan)
    leaks = addnorm.inspect({"noise": RNG.normal(size=len(target)), "copy": copy, "y": target}, "y")["leaks"]
    assert [leak["finding"] for leak in leaks] == ["'copy' copies the target 'y'"]


@pytest.mark.parametrize("spelling", ["{year}.{month}", "{month:02}.{year}", "{month}{year}", "25{month:02}{year}"])
def test_dates_that_would_sort_wrongly_as_numbers_do_not_split_by_time(spelling):
    months = [spelling.format(year=2022 + a % 3, month=1 + b % 12) for a, b in zip(A, B, strict=True)]
    with pytest.raises(AddnormError, match="not in order of time"):
        parts({"month": months, "y": AREA}, target="y", split_by_time="month")


@pytest.mark.parametrize(
    ("cells", "types"),
    [(["202001", "201912", "202010"], None), (["45000", "2024-01-05", "45400"], {"Day": "date"})],
)
def test_months_that_sort_rightly_and_columns_typed_as_dates_split_by_time(cells, types):
    _, valid, _ = parts({"day": cells * 20, "y": AREA[:60]}, target="y", split_by_time="day", types=types)
    assert set(valid["day"]) == {cells[-1]}


def test_a_class_that_only_the_latest_rows_have_gets_no_extra_weight():
    data = {"day": np.arange(200) + 0.5, "y": ["a", "a", "a", "b"] * 49 + ["new"] * 4}
    found = parts(data, target="y", split_by_time="day", class_weight="balanced")[2]
    assert found.class_weights == pytest.approx([160 / 2 / 120, 160 / 2 / 40, 1])

"""Finding the dates, the frequency and the series of a table, as users save it."""

from datetime import date, datetime, timedelta

import holidays
import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import said
from hypothesis import given
from hypothesis import strategies as st

import addnorm
from addnorm.core.config import Settings
from addnorm.data.series.calendar import holiday_features
from addnorm.data.series.frequency import Frequency
from addnorm.pipeline.source import read_training_table
from addnorm.tasks.forecast import Actuals, Forecast

MONTHS = [(year, month) for year in (2022, 2023) for month in range(1, 13)]
SALES = {"甲": [100.0 + 3 * place for place in range(24)], "乙": [50.0 + place % 5 for place in range(24)]}


@pytest.fixture
def found(tmp_path):
    """Return the task, each series' values by its name, and the columns of the first series' next two steps."""

    def find(rows, target="销量", **given):
        if isinstance(rows, str):
            (tmp_path / "a.csv").write_text(rows, encoding="utf-8")
        settings = Settings.of({"target": target, "horizon": 2, **given})
        table = read_training_table(tmp_path / "a.csv" if isinstance(rows, str) else rows, settings)
        task, panel = Forecast.find(table, settings)
        names = (
            task.layout.written(panel, np.arange(len(panel)), panel.end_S)
            .select(task.layout.keys)
            .cast(pl.String)
            .rows()
        )
        values = [part[:-2].tolist() for part in np.split(panel.values_T, panel.starts_S[1:-1])]
        ahead = task.layout.written(panel, np.zeros(2, int), panel.end_S[0] + np.arange(2)).drop(task.layout.keys)
        return task, dict(zip(map("/".join, names or [()]), values, strict=True)), ahead.rows()

    return find


def long_file(header, spell):
    lines = [f"{shop},{spell(*at)},{value}" for shop in SALES for at, value in zip(MONTHS, SALES[shop], strict=True)]
    return "\n".join([f"门店,{header},销量", *lines])


FIRSTS = [(date(2024, 1, 1),), (date(2024, 2, 1),)]


@pytest.mark.parametrize(
    ("header", "spell", "ahead"),
    [
        ("日期", lambda y, m: f"{y}-{m:02}-01", FIRSTS),
        ("月份", lambda y, m: f"{y}年{m}月", FIRSTS),
        ("when", lambda y, m: f"01/{m:02}/{y}", FIRSTS),  # Read with the month first, these are 12 days of January.
        ("when", lambda y, m: f"{m}/1/{y}", FIRSTS),
        ("when", lambda y, m: pd.Period(f"{y}-{m}").end_time.date(), [(date(2024, 1, 31),), (date(2024, 2, 29),)]),
        ("年月", lambda y, m: f"{y}{m:02}", [(202401,), (202402,)]),
        ("统计月份", lambda y, m: f"{y}.{m:02}", [(202401,), (202402,)]),
        ("会计年度,会计期间", lambda y, m: f"{y},{m}", [(2024, 1), (2024, 2)]),
        ("年,月", lambda y, m: f"{y},{m}", [(2024, 1), (2024, 2)]),
        ("Year,Month", lambda y, m: f"{y if m == 1 else ''},{date(y, m, 1):%B}", [(2024, 1), (2024, 2)]),
        ("期数", lambda y, m: 12 * (y - 2022) + m, [(25,), (26,)]),
    ],
)
def test_every_spelling_of_a_month_gives_the_same_series(found, header, spell, ahead):
    assert found(long_file(header, spell))[1:] == (SALES, ahead)


@pytest.mark.parametrize("spell", ["{}-{:02}", "{}年{}月", "{}{:02}", "{}/{}/1", "{}年{}月销量"])
def test_one_column_a_month_gives_the_same_series_and_its_totals_are_left_out(found, notices, spell):
    lines = [",".join(["门店", *(spell.format(*at) for at in MONTHS), "合计"])]
    each = {**SALES, "丙": SALES["甲"], "丁": SALES["乙"]}
    for name, values in [*each.items(), ("合计", np.sum(list(each.values()), axis=0).tolist())]:
        lines.append(",".join(map(str, [name, *values, sum(values)])))
    task, values, _ = found("\n".join(["各门店销量", *lines]))
    assert values == each and task.layout.frequency.season == 12 and said(notices, "left out '合计'")


def test_a_row_a_year_and_a_column_a_month_is_one_series(found):
    lines = [",".join(map(str, [year, *SALES["甲"][at : at + 12]])) for year, at in ((2022, 0), (2023, 12))]
    text = "\n".join(["年份," + ",".join(f"{month}月" for month in range(1, 13)), *lines])
    assert found(text, target=None)[1:] == ({"": SALES["甲"]}, [(2024, 1), (2024, 2)])


@given(
    st.sampled_from(["15min", "h", "6h", "D", "B", "W-FRI", "2W-MON", "MS", "ME", "QS", "QE", "YS", "YE"]),
    st.dates(date(1950, 1, 1), date(2050, 1, 1)),
    st.integers(0, 99),
)
def test_a_frequency_continues_its_dates_as_pandas_does_despite_gaps(name, start, seed):
    times = pd.date_range(start, periods=410 if name == "15min" else 110, freq=name, unit="s").to_numpy().astype(int)
    kept = np.sort(np.random.default_rng(seed).permutation(len(times) - 10)[: int(0.85 * len(times))])
    frequency = Frequency.of(times[kept])
    assert np.array_equal(frequency.times(frequency.steps(times[:1]) + np.arange(len(times))), times)


def test_a_date_and_its_hour_skip_the_hours_that_a_shop_is_closed(found):
    rows = [{"day": f"2024-03-{day:02}", "hr": hour, "n": day + hour} for day in range(1, 9) for hour in range(9, 18)]
    task, _, ahead = found(rows, "n")
    assert task.season == 9 and ahead == [(date(2024, 3, 9), 9), (date(2024, 3, 9), 10)]


def orders():
    rng, start = np.random.default_rng(0), datetime(2024, 1, 1)
    times = [start + timedelta(seconds=int(one)) for one in np.sort(rng.integers(75 * 86400, size=600))]
    columns = {"时间": times, "门店": rng.choice(["甲", "乙"], 600), "客户": rng.integers(90, size=600).astype(str)}
    return pl.DataFrame({"订单号": np.arange(600) + 10**11, **columns, "销量": rng.integers(1, 5, 600)})


@pytest.mark.parametrize(("frequency", "every", "last"), [(None, "D", None), ("month", "MS", "2024-02")])
def test_a_list_of_orders_is_added_up_and_a_day_without_any_is_zero(found, notices, frequency, every, last):
    frame = pd.DataFrame((rows := orders()).to_dict(as_series=False))
    sums = frame.groupby([pd.Grouper(key="时间", freq=every), "门店"])["销量"].sum().unstack(fill_value=0).loc[:last]
    assert found(rows, frequency=frequency)[1] == sums.to_dict("list")
    assert found(pl.concat([rows, rows[:200]]), frequency=frequency)[1] == sums.to_dict("list")  # Exports overlap.
    assert said(notices, "covered only in part") == bool(last)  # Half of March must not count as a month.
    assert sum(found(rows, series="none")[1][""]) == rows["销量"].sum()


def test_a_last_step_that_is_only_in_part_there_is_left_out(found):
    rows = orders().filter(pl.col("时间") < datetime(2024, 3, 10, 4))
    assert found(rows, series="none")[2][0] == (date(2024, 3, 10),)
    text = long_file("日期", lambda y, m: f"{y}-{m}-1").rpartition("\n")[0]  # One shop is yet to report.
    assert found(text, series="none")[1] == {"": np.add(*SALES.values())[:-1].tolist()}
    days = [
        {"shop": shop, "date": date(2023, 1, 1) + timedelta(n), "n": 1.5}
        for shop, last in (("a", 181), ("b", 156))
        for n in range(last)
    ]
    assert [values[-1] for values in found(days, "n", frequency="month")[1].values()] == [45, 46.5]  # June, and May.


@pytest.mark.parametrize(("is_working", "ahead"), [(False, [8, 9, 10, 11, 14]), (True, [8, 9, 10, 11, 12])])
def test_trading_days_and_working_days_go_on_after_national_day(is_working, ahead):
    china, days = holidays.China(years=2024), pd.date_range("2024-01-01", "2024-09-30", unit="s")
    times = np.array(
        [day.timestamp() for day in days if china.is_working_day(day) and (is_working or day.weekday() < 5)], int
    )
    frequency = Frequency.of(times)
    found = frequency.times(frequency.steps(times[-1:]) + np.arange(1, 6)).astype("M8[s]")
    assert [one.date() for one in found.tolist()] == [date(2024, 10, day) for day in ahead]


def test_rows_that_two_exports_share_count_once_and_prices_are_averaged(found):
    text = long_file("日期", lambda y, m: f"{y}-{m}-1")
    assert found("\n".join([text, *text.splitlines()[-6:]]))[1] == SALES
    twice = [{"date": date(2024, 1, day), "price": day + more} for day in range(1, 9) for more in (0.25, 0.75)]
    assert found(twice, "price")[1] == {"": [day + 0.5 for day in range(1, 9)]}


def test_the_series_are_named_by_their_keys_and_not_by_what_is_fixed_or_changes(found):
    rng = np.random.default_rng(0)
    rows = [
        {"date": date(2024, 1, day), "promo": int(rng.random() < 0.5), "size": 80 + 7 * shop, "city": "AB"[shop % 2]}
        | {"store": shop, "item": item, "weather": rng.choice(["rain", "sun"]), "n": rng.random()}
        for day in range(1, 29)
        for shop in range(4)
        for item in "xyz"
    ]
    assert found(rows, "n")[0].layout.keys == ["store", "item"]


@pytest.mark.parametrize(
    ("change", "given", "error"),
    [
        (("2023-5-1", "2023-15-1"), {}, r"line 18: '2023-15-1' in column '日期' is not a date"),
        (("2023-5-1", "2203-5-1"), {}, "line 18: the date '2203-5-1' lies far from all the others"),
        (("2023-5-1", ""), {}, "line 18 has a value, but no date"),
        (("甲,2023-5-1", ",2023-5-1"), {}, "line 18: the column '门店', which names the series, is empty"),
        (("", ""), {"date": "门店"}, "cannot be read as a date"),
        (("", ""), {"ignore": "日期"}, "has no column of dates"),
        (("", ""), {"series": "日期", "date": "日期"}, "more than one of"),
        (("", ""), {"frequency": "day"}, "needs dates at least that close"),
        (("", ""), {"horizon": 23}, "Give --horizon 20 or less"),
        (("", ""), {"horizon": None, "task": "forecast"}, "needs --horizon"),
        (("", ""), {"task": "regress"}, "but --task is regress"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, change, given, error):
    (path := tmp_path / "a.csv").write_text(long_file("日期", lambda y, m: f"{y}-{m}-1").replace(*change, 1))
    with pytest.raises(addnorm.AddnormError, match=error):
        addnorm.inspect(path, "销量", **{"horizon": 2} | given)


def test_many_gaps_between_amounts_stop_for_a_choice(found):
    rows = [{"date": date(2024, 1, 1) + timedelta(day), "n": 9.5 + day} for day in (0, 1, 5, 9, 10, 16, 21, 22, 29)]
    with pytest.raises(addnorm.AddnormError, match=r"gaps=zero .* gaps=unknown"):
        found(rows, "n")
    assert found(rows, "n", gaps="zero")[1][""][:4] == [9.5, 10.5, 0, 0]
    assert np.isnan(found(rows, "n", gaps="unknown")[1][""][2:5]).all()


def test_the_spring_festival_of_2024_has_the_state_councils_days_off_and_working_weekends():
    days = np.arange("2024-02-01", "2024-03-01", dtype="M8[D]")
    features = holiday_features(days.astype(int))
    assert (np.flatnonzero(features[:, 0]) + 1).tolist() == [12, 13, 14, 15, 16]
    assert (np.flatnonzero(features[:, 1]) + 1).tolist() == [4, 18]
    assert features[:, -5].argmax() + 1 == 10  # The first day of the lunar year.


@given(st.integers(0, 99))
def test_the_metrics_equal_their_definitions(seed):
    rng = np.random.default_rng(seed)
    series = [rng.normal(5, 3, length) for length in rng.integers(8, 30, 3)]
    rows = [
        {"s": f"s{s}", "date": date(2000 + t // 4, 1 + t % 4 * 3, 1), "y": y}
        for s in range(3)
        for t, y in enumerate(series[s])
    ]
    settings = Settings(target="y", horizon=3)
    windows = Forecast.find(read_training_table(rows, settings), settings)[1].latest(3)
    errors = (guess := rng.normal(size=(3, 3))) - (truth := np.array([one[-3:] for one in series]))
    scales = [np.abs(one[4:-3] - one[:-7]).mean() for one in series]
    expected = {"mase": np.mean(abs(errors).mean(axis=1) / scales), "wape": abs(errors).sum() / abs(truth).sum()}
    assert Actuals.of(windows, 4).score(guess) == pytest.approx(expected | {"rmse": np.mean(errors**2) ** 0.5})

"""What each column beside the target and its dates is to a forecast: fixed, known in advance, or known only later."""

# N rows

import re

import numpy as np
import polars as pl

from addnorm.core.arrays import Array
from addnorm.core.config import Settings, listed
from addnorm.core.errors import ConfigError, listing
from addnorm.core.messages import lookup, message
from addnorm.core.notices import collect
from addnorm.data.io.table import Rows
from addnorm.data.series.frequency import DAY, month_starts, months_of
from addnorm.data.series.keys import value_codes
from addnorm.data.series.layout import Layout
from addnorm.data.series.panel import Panel
from addnorm.data.tabular.columns import type_columns
from addnorm.data.tabular.numbers import parse_numbers
from addnorm.data.tabular.schema import IGNORED, Column

# The future of a `planned` column is used where `predict` is given it, and never in a back-test.
FIXED, KNOWN, PLANNED, PAST = "fixed", "known", "planned", "past"
MOST_LEVELS = 8  # Of a category that changes with time.
_SAMPLE_ROWS, _MOST_CHANGING, _SAME = 50_000, 16, 0.98
_AMOUNT_NAME = r"(sales|revenue|amount|orders|(?<!dis)count|销量|[售金]额|单[量数]|[人件]数)$"
_EVENT_NAME = r"promo|holiday|workingday|workday|campaign|on_?sale|促销|促銷|活动|节假日|假期|节日|工作日"
_PLAN_NAME = rf"{_EVENT_NAME}|price|discount|budget|plan|[单售定]价|价格|折扣|预算|计划"


def _is_function(codes_N: Rows, of_N: Rows) -> bool:
    """Return whether rows that agree in `of_N` always agree in `codes_N`."""
    return pl.Series(of_N * (codes_N.max() + 1) + codes_N).n_unique() == pl.Series(of_N).n_unique()


def _follows_calendar(codes_N: Rows, times_N: Rows) -> bool:
    """Return whether a column only spells out the hour, the weekday, the day, the month or the year."""
    months_N, distinct = months_of(times_N), len(np.unique(times_N))
    parts = times_N % DAY, times_N // DAY % 7, (times_N - month_starts(months_N)) // DAY, months_N % 12, months_N // 12
    return any(2 * len(np.unique(part)) <= distinct and _is_function(codes_N, part) for part in parts)


def _is_computed(name: str, panel: Panel, is_ahead_N: Array) -> bool:
    """Return whether numbers that future rows have look like a formula of the target, such as a running total.

    They then change just as it does, or leave their usual range where it is empty.
    """
    numbers_N = parse_numbers(panel.table, name).values
    rows = np.flatnonzero(np.isfinite(numbers_N) & ~panel.is_future_N)
    if len(rows) < 3 or np.isnan(ahead := numbers_N[is_ahead_N]).all():
        return False
    low, high = np.quantile(numbers_N[rows], [0.01, 0.99])
    changes_T, values_T = np.diff(panel.gathered(rows, numbers_N[rows])), panel.values_T
    pairs = (pl.DataFrame({"x": changes_T, "y": y}).drop_nans() for y in (np.diff(values_T), values_T[1:]))
    follows = any(abs(np.nan_to_num(one.select(pl.corr("x", "y")).item() or 0)) > _SAME for one in pairs)
    return follows or not low <= np.nanmedian(ahead) <= high


def _role(name: str, panel: Panel, layout: Layout) -> str | None:
    """Return a column's role from its name and its cells, or None if it says nothing that the date does not."""
    codes_N, is_filled_N = value_codes(panel.table, name), panel.table.strings(name).is_not_null().to_numpy()
    is_read_N = ~panel.is_future_N | is_filled_N  # Future rows may leave any column empty.
    if _is_function(codes_N[is_read_N], panel.series_N[is_read_N]):
        return FIXED
    if layout.dates.are_dates and _follows_calendar(
        codes_N[is_read_N], layout.frequency.times(panel.steps_N[is_read_N])
    ):
        return None
    has_few_values, is_named = codes_N.max() < MOST_LEVELS, bool(re.search(_PLAN_NAME, name, re.I))
    if re.search(_AMOUNT_NAME, name, re.I) and codes_N.max() > 2 and not re.search("budget|plan|预算|计划", name, re.I):
        return PAST  # Such as what a promotion sold.
    is_ahead_N = is_filled_N & (panel.steps_N >= panel.end_S.max())
    if is_ahead_N.any() and not (has_few_values or is_named) and _is_computed(name, panel, is_ahead_N):
        return PAST
    is_shown = len(np.unique(panel.steps_N[is_ahead_N])) >= panel.horizon and len(np.unique(codes_N[is_ahead_N])) > 1
    if is_shown or (has_few_values and re.search(_EVENT_NAME, name, re.I)):
        return KNOWN
    in_order_N = codes_N[np.lexsort((panel.steps_N, panel.series_N))]
    is_steady = has_few_values or np.mean(in_order_N[1:] != in_order_N[:-1]) < 0.5  # As what someone sets.
    return PLANNED if not layout.is_list and (is_steady or is_named or is_ahead_N.any()) else PAST


def choose_roles(
    panel: Panel, layout: Layout, target: str, settings: Settings
) -> tuple[dict[str, Column], dict[str, str]]:
    """Return the type of each column but the target, with the reason, and the role of each that is a covariate."""
    table, roles = panel.table, dict[str, str]()
    known = table.find_all(listed(settings.known), "to use as known")
    past = np.random.default_rng(0).permutation(np.flatnonzero(~panel.is_future_N))
    with collect(muted=True):
        columns = type_columns(table.take(np.sort(past[:_SAMPLE_ROWS])), target, settings)
    columns |= {name: Column("date", message("forecast-column-date")) for name in layout.dates.names}
    columns |= {name: Column("category", message("forecast-column-series")) for name in layout.keys}
    for name in [name for name, one in columns.items() if name not in layout.names and one.type != IGNORED]:
        if columns[name].type not in ("number", "category"):
            columns[name] = Column(IGNORED, message("forecast-column-unsuited"))
        elif not (role := KNOWN if name in known else _role(name, panel, layout)):
            columns[name] = Column(IGNORED, message("forecast-column-calendar"))
        elif role in (PLANNED, PAST) and sum(one != FIXED for one in roles.values()) >= _MOST_CHANGING:
            columns[name] = Column(IGNORED, message("forecast-column-too-many", most=_MOST_CHANGING))
        else:
            roles[name] = PAST if settings.known is not None and role != FIXED and name not in known else role
            columns[name] = Column(columns[name].type, lookup("forecast-role", roles[name]))
    if unusable := [name for name in known if name not in roles]:
        raise ConfigError(message("forecast-known-unusable", columns=listing(unusable)))
    return columns, roles

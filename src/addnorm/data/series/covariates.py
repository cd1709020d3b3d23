"""The columns beside a target and its dates: those that are fixed for a series, and those that change with time."""

# S series, T cells, N rows, F features

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from addnorm.core.arrays import Array
from addnorm.core.config import Settings, listed
from addnorm.core.errors import ConfigError, listing
from addnorm.core.messages import lookup, message
from addnorm.core.notices import collect, notify
from addnorm.data.io.table import Rows, Table
from addnorm.data.series.frequency import DAY, month_starts, months_of
from addnorm.data.series.keys import value_codes
from addnorm.data.series.layout import Layout
from addnorm.data.series.panel import Panel
from addnorm.data.tabular.columns import type_columns
from addnorm.data.tabular.features import CategoryColumn, Features, NumericColumn
from addnorm.data.tabular.identifiers import is_personal_column
from addnorm.data.tabular.schema import IGNORED, Column, given_types

# What a column is to a forecast. A `planned` one is used for the future only in rows that `predict` is given.
FIXED, KNOWN, PLANNED, PAST = "fixed", "known", "planned", "past"
_SAMPLE_ROWS, _MOST_CHANGING, _MOST_FIXED_LEVELS, _MOST_LEVELS = 50_000, 16, 100, 8
_PLAN_NAME = r"(?i)promo|holiday|workingday|workday|campaign|on_?sale|促销|促銷|活动|节假日|假期|节日|工作日"
_PRICE_NAME = r"(?i)price|discount|budget|plan|[单售定]价|价格|折扣|预算|计划"


def _is_function(codes_N: Rows, of_N: Rows) -> bool:
    """Return whether rows that agree in `of_N` always agree in `codes_N`."""
    return pl.Series(of_N * (codes_N.max() + 1) + codes_N).n_unique() == pl.Series(of_N).n_unique()


def _follows_calendar(codes_N: Rows, times_N: Rows) -> bool:
    """Return whether a column only spells out the hour, the weekday, the day, the month or the year."""
    months_N, distinct = months_of(times_N), len(np.unique(times_N))
    parts = times_N % DAY, times_N // DAY % 7, (times_N - month_starts(months_N)) // DAY, months_N % 12, months_N // 12
    return any(2 * len(np.unique(part)) <= distinct and _is_function(codes_N, part) for part in parts)


def _changing_role(name: str, panel: Panel, layout: Layout, codes_N: Rows) -> str:
    """Decide whether a column is set beforehand, as a promotion is, or measured along with the target."""
    if panel.is_future_N.any():  # The user has shown which columns are known, by filling them in.
        is_filled_N = panel.table.strings(name).is_not_null().to_numpy()
        is_new_N = panel.steps_N >= panel.end_S.max()
        if is_new_N.any() and len(np.unique(codes_N[is_new_N & is_filled_N])) > 1:
            return KNOWN
    if codes_N.max() < _MOST_LEVELS and re.search(_PLAN_NAME, name):
        return KNOWN
    if layout.is_list:
        return PAST
    in_order_N = codes_N[np.lexsort((panel.steps_N, panel.series_N))]
    is_steady = codes_N.max() < _MOST_LEVELS or np.mean(in_order_N[1:] != in_order_N[:-1]) < 0.5
    return PLANNED if is_steady or re.search(f"{_PLAN_NAME}|{_PRICE_NAME.removeprefix('(?i)')}", name) else PAST


def choose_roles(panel: Panel, layout: Layout, target: str, settings: Settings) -> tuple[dict[str, Column], dict[str, str]]:
    """Return the type of each column but the target, with the reason, and the role of each that is a covariate."""
    table, roles = panel.table, dict[str, str]()
    known = table.find_all(listed(settings.known), "to use as known")
    sample = table.take(np.sort(np.random.default_rng(0).permutation(len(table))[:_SAMPLE_ROWS]))
    with collect(muted=True):
        columns, typed = type_columns(sample, target, settings), given_types(table, settings)
    columns |= {name: Column("date", message("forecast-column-date")) for name in layout.dates.names}
    columns |= {name: Column("category", message("forecast-column-series")) for name in layout.keys}
    for name, (kind, _) in ((name, vars(one).values()) for name, one in list(columns.items())):
        if name in layout.names or kind == IGNORED:
            continue
        codes_N, is_filled_N = value_codes(table, name), table.strings(name).is_not_null().to_numpy()
        if kind not in ("number", "category"):
            columns[name] = Column(IGNORED, message("forecast-column-unsuited"))
        elif name not in known and _is_function(codes_N[is_filled_N], panel.series_N[is_filled_N]) and is_filled_N[~panel.is_future_N].mean() > 0.9:
            roles[name] = FIXED
        elif name not in (*known, *typed) and layout.dates.are_dates and _follows_calendar(codes_N[is_filled_N], layout.frequency.times(panel.steps_N[is_filled_N])) and is_filled_N[~panel.is_future_N].all():
            columns[name] = Column(IGNORED, message("forecast-column-calendar"))
        elif name in known or sum(role != FIXED for role in roles.values()) < _MOST_CHANGING:
            role = KNOWN if name in known else _changing_role(name, panel, layout, codes_N)
            roles[name] = PAST if role != PAST and settings.known is not None and name not in known else role
        else:
            columns[name] = Column(IGNORED, message("forecast-column-too-many", most=_MOST_CHANGING))
    if unusable := [name for name in known if name not in roles]:
        raise ConfigError(message("forecast-known-unusable", columns=listing(unusable)))
    columns |= {name: Column(columns[name].type, lookup("forecast-role", role)) for name, role in roles.items()}
    return columns, roles


def _encoded(column: NumericColumn | CategoryColumn, table: Table, levels: int) -> list[Array]:
    """Return a number's features, or a mark for each common category but the commonest."""
    if isinstance(column, NumericColumn):
        return column.encode(table)
    codes = column.encode(table)
    return [codes == code for code in range(1, min(levels, len(column.keys)))]


def _width(column: NumericColumn | CategoryColumn, levels: int) -> int:
    if isinstance(column, NumericColumn):
        return 1 + column.marks_gaps
    return max(0, min(levels, len(column.keys)) - 1)


def _has_blanks(column: NumericColumn | CategoryColumn) -> bool:
    return column.marks_gaps if isinstance(column, NumericColumn) else "" in column.keys


@dataclass(frozen=True)
class Covariates:
    roles: dict[str, str]
    features: Features

    @classmethod
    def fit(cls, panel: Panel, layout: Layout, roles: Mapping[str, str], types: Mapping[str, str]) -> Self:
        """The columns that name the series are fixed ones too, in those of their values that several series share."""
        named = panel.table.take(panel.named_by_S)
        roles = {name: FIXED for name in layout.keys if not is_personal_column(named, name)} | dict(roles)
        past = np.random.default_rng(0).permutation(np.flatnonzero(~panel.is_future_N))[: 20 * _SAMPLE_ROWS]
        fixed, changing = (
            Features.fit(panel.table.take(rows), {name: types[name] for name in roles if (roles[name] == FIXED) == kind})
            for rows, kind in ((panel.named_by_S, True), (np.sort(past), False))
        )
        return cls(roles, Features(fixed.numeric + changing.numeric, fixed.categories + changing.categories))

    def _columns(self, *roles: str) -> list[NumericColumn | CategoryColumn]:
        columns: list[NumericColumn | CategoryColumn] = [*self.features.numeric, *self.features.categories]
        levels = _MOST_FIXED_LEVELS if FIXED in roles else _MOST_LEVELS
        return [one for one in columns if self.roles[one.name] in roles and _width(one, levels)]

    def owners(self, *roles: str) -> list[str]:
        """Return the column that each feature of the columns in these roles comes from."""
        levels = _MOST_FIXED_LEVELS if FIXED in roles else _MOST_LEVELS
        return [one.name for one in self._columns(*roles) for _ in range(_width(one, levels))]

    def fixed(self, panel: Panel) -> Array:
        """Return (S, F). A new series has new names, which need no notice."""
        table = panel.table.take(panel.named_by_S)
        table.require(column.name for column in self._columns(FIXED))
        features = [np.empty((len(panel), 0))]
        for column in self._columns(FIXED):
            with collect(muted=isinstance(column, CategoryColumn)):
                features += _encoded(column, table, _MOST_FIXED_LEVELS)
        return np.column_stack(features).astype(np.float32)

    def changing(self, panel: Panel, layout: Layout, *roles: str) -> Array:
        """Return (T, F), with NaN where nothing is known. An empty cell is a value if training had such."""
        panel.table.require(column.name for column in self._columns(*roles))
        features = [np.empty((len(panel.values_T), 0), np.float32)]
        for column in self._columns(*roles):
            is_read_N = panel.table.strings(column.name).is_not_null().to_numpy() | _has_blanks(column)
            rows = np.flatnonzero(is_read_N & ~(panel.is_future_N & (PAST in roles)))
            empty = [np.empty(0)] * _width(column, _MOST_LEVELS)
            for values in _encoded(column, panel.table.take(rows), _MOST_LEVELS) if len(rows) else empty:
                values_T = panel.gathered(rows, values).astype(np.float32)
                features.append(panel.with_gaps_filled(values_T) if layout.gaps_are_zeros else values_T)
        return np.column_stack(features)

    def note_future(self, panel: Panel) -> None:
        """Tell the user of columns that the future rows lack though they should not, or have to no purpose."""
        future = panel.table.take(np.flatnonzero(panel.is_future_N))
        given = [name for name in self.roles if future.has(name) and future.strings(name).count()]
        blank = [one.name for one in self._columns(KNOWN) if _has_blanks(one) and len(future)]
        if absent := [name for name in dict.fromkeys(self.owners(KNOWN)) if name not in (*given, *blank)]:
            notify(message("forecast-known-absent", source=panel.table.source, columns=listing(absent)))
        if unused := [name for name in given if self.roles[name] == PAST]:
            notify(message("forecast-future-unused", source=panel.table.source, columns=listing(unused)))

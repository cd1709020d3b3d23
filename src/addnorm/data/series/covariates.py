"""Encoding the columns beside a target and its dates, as features of each series or of each of its steps."""

# S series, T cells, N rows, F features

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.errors import listing
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify
from addnorm.data.io.table import Table
from addnorm.data.series.layout import Layout
from addnorm.data.series.panel import Panel
from addnorm.data.series.roles import FIXED, KNOWN, MOST_LEVELS, PAST
from addnorm.data.tabular.features import CategoryColumn, Features, NumericColumn
from addnorm.data.tabular.identifiers import is_personal_column

_SAMPLE_ROWS, _MOST_FIXED_LEVELS = 1_000_000, 100


class _Encoder(NamedTuple):
    column: NumericColumn | CategoryColumn
    width: int
    reads_blanks: bool  # Whether an empty cell is a value, as training had such. If not, it is unknown.

    def __call__(self, table: Table) -> list[Array]:
        """Return a number's features, or a mark for each common category but the commonest."""
        if not len(table):
            return [np.empty(0)] * self.width
        if isinstance(self.column, NumericColumn):
            return self.column.encode(table)
        codes = self.column.encode(table)
        return [codes == code for code in range(1, 1 + self.width)]


@dataclass(frozen=True)
class Covariates:
    roles: dict[str, str]
    features: Features

    @classmethod
    def fit(cls, panel: Panel, layout: Layout, roles: Mapping[str, str], types: Mapping[str, str]) -> Self:
        """The columns that name the series are fixed ones too, in those of their values that several series share."""
        named = panel.table.take(panel.named_by_S)
        roles = {name: FIXED for name in layout.keys if not is_personal_column(named, name)} | dict(roles)
        past = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(~panel.is_future_N))[:_SAMPLE_ROWS])
        fixed = Features.fit(named, {name: types[name] for name in roles if roles[name] == FIXED})
        changing = Features.fit(panel.table.take(past), {name: types[name] for name in roles if roles[name] != FIXED})
        return cls(roles, Features(fixed.numeric + changing.numeric, fixed.categories + changing.categories))

    def _encoders(self, *roles: str) -> list[_Encoder]:
        levels = _MOST_FIXED_LEVELS if FIXED in roles else MOST_LEVELS
        found = [_Encoder(one, 1 + one.marks_gaps, one.marks_gaps) for one in self.features.numeric]
        found += [_Encoder(one, len(one.keys[1:levels]), "" in one.keys) for one in self.features.categories]
        return [one for one in found if self.roles[one.column.name] in roles and one.width]

    def owners(self, *roles: str) -> list[str]:
        """Return the column that each feature of the columns in these roles comes from."""
        return [one.column.name for one in self._encoders(*roles) for _ in range(one.width)]

    def fixed(self, panel: Panel) -> Array:
        """Return (S, F)."""
        table, features = panel.table.take(panel.named_by_S), [np.empty((len(panel), 0))]
        table.require(self.owners(FIXED))
        with collect(muted=True):  # Most series have names that no other shares, and so are unknown.
            features += [feature for encode in self._encoders(FIXED) for feature in encode(table)]
        return np.column_stack(features).astype(np.float32)

    def changing(self, panel: Panel, layout: Layout, *roles: str) -> Array:
        """Return (T, F), with NaN where nothing is known."""
        panel.table.require(dict.fromkeys(self.owners(*roles)))
        features = [np.empty((len(panel.values_T), 0), np.float32)]
        for encode in self._encoders(*roles):
            is_read_N = panel.table.strings(encode.column.name).is_not_null().to_numpy() | encode.reads_blanks
            rows = np.flatnonzero(is_read_N & ~(panel.is_future_N & (PAST in roles)))
            for values in encode(panel.table.take(rows)):
                values_T = panel.gathered(rows, values).astype(np.float32)
                features.append(panel.with_gaps_filled(values_T) if layout.gaps_are_zeros else values_T)
        return np.column_stack(features)

    def note_future(self, panel: Panel) -> None:
        """Tell the user of columns that the future rows lack though they should not, or have to no purpose."""
        is_used_N = panel.is_future_N & (panel.cells(panel.series_N, panel.steps_N) >= 0)
        future = panel.table.take(np.flatnonzero(is_used_N & (panel.lengths_S > 0)[panel.series_N]))
        given = [name for name in self.roles if future.has(name) and future.strings(name).count()]
        needed = [one.column.name for one in self._encoders(KNOWN) if not (one.reads_blanks and len(future))]
        if absent := [name for name in needed if name not in given]:
            notify(message("forecast-known-absent", source=panel.table.source, columns=listing(absent)))
        if unused := [name for name in given if self.roles[name] == PAST]:
            notify(message("forecast-future-unused", source=panel.table.source, columns=listing(unused)))

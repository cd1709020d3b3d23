"""Encode table columns as arrays. The encoders are fitted on the training rows alone, and saved with the model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from addnorm.core.errors import CellError, listing
from addnorm.core.messages import lookup, message
from addnorm.core.notices import notify
from addnorm.data.io.categories import category_indices, category_keys, without_skips
from addnorm.data.io.numbers import weighted_median
from addnorm.data.io.sheet import DAY_ZERO
from addnorm.data.io.table import Table
from addnorm.data.tabular.anonymity import common_values
from addnorm.data.tabular.dates import calendar, parse_dates
from addnorm.data.tabular.numbers import (
    note_ambiguity,
    parse_numbers,
    refuse_other_currency,
    refuse_other_scale,
    with_flags_as_numbers,
)
from addnorm.data.tabular.scaler import Scaler
from addnorm.data.tabular.strings import StringColumn

MAX_CATEGORIES = 10_000  # Per column; rarer categories share the index for unknown values.
_FEWEST_OUTSIDE, _FEWEST_IN_OTHER_UNIT = 10, 2
_OTHER_UNIT = 50  # A column whose median has moved by this factor, out of the training range, is in another unit.
_EXCEL_DAY_ZERO = (DAY_ZERO - datetime(1970, 1, 1)).days


def _note_gaps(table: Table, name: str, kind: str, missing: NDArray[np.bool_], unreadable: NDArray[np.bool_]) -> None:
    if not (count := table.count(missing)):
        return
    where, what = table.in_column(name), lookup("column-type", kind)
    if bad := table.count(unreadable):
        cells = listing(table.strings(name).filter(unreadable).unique(maintain_order=True), 3)
        first = table.place(int(min(np.flatnonzero(unreadable), key=table.places.__getitem__)))
        notify(message("cells-unreadable", where=where, kind=what, count=count, unread=bad, cells=cells, place=first))
    else:
        notify(message("cells-missing", where=where, kind=what, count=count))


@dataclass(frozen=True, kw_only=True)
class NumericColumn:
    """The encoder of a number (one feature) or a date (seven), plus a missing-value indicator if training had gaps."""

    name: str
    type: str
    scalers: list[Scaler]
    marks_gaps: bool
    decimal: str = "."
    unit: str = ""
    multiplier: str | None = None  # As `Numbers.multiplier`.
    currency: str = ""
    day_first: bool | None = False  # None if neither the training cells nor the user settled the order.
    limits: list[float] | None = None  # The lowest and the highest training value. Dates count days from 1970.
    is_mostly_words: bool = False  # Whether many training cells were unreadable, in a column that --type named.

    @classmethod
    def fit(cls, table: Table, name: str, kind: str, day_first: bool | None) -> Self:
        notation: dict[str, Any]
        if kind == "date":
            dates = parse_dates(table, name, day_first)
            if dates.doubt:
                notify(message("about-place", where=table.in_column(name), text=dates.doubt))
            notation = {"day_first": dates.day_first}
            scalers = [Scaler.fit(dates.days)]
            scalers += [Scaler(0.0, float(Scaler.fit(wave).scale > 0)) for wave in calendar(dates.days).T[1:]]
            values, unreadable = dates.days, dates.unreadable
        else:
            numbers = parse_numbers(table, name)
            note_ambiguity(table, name, numbers)
            notation = {"decimal": numbers.decimal, "unit": numbers.unit, "multiplier": numbers.multiplier}
            notation["currency"] = numbers.currency
            scalers = [Scaler.fit(numbers.values)]
            values, unreadable = numbers.values, numbers.unreadable
        known = values[np.isfinite(values)]
        notation["limits"] = [float(known.min()), float(known.max())] if len(known) else None
        notation["is_mostly_words"] = bool(unreadable.sum() > len(known) / 3)
        return cls(name=name, type=kind, scalers=scalers, marks_gaps=bool(np.isnan(values).any()), **notation)

    def _check_range(self, table: Table, values: NDArray[np.float64]) -> None:
        """Refuse values in another unit. Report those far beyond the training range, or any if most are beyond it."""
        if not (self.limits and (width := self.limits[1] - self.limits[0])):
            return
        low, high = self.limits
        beyond, where = np.maximum(low - values, values - high), table.in_column(self.name)
        has_size, outside = np.abs(values) > 0, np.flatnonzero((beyond > 0) & (values != 0))
        if not table.is_chunk and table.count(outside) > max(_FEWEST_IN_OTHER_UNIT, table.count(has_size) / 2):
            size = weighted_median(np.abs(values[has_size]), table.weights[has_size])
            ratio = size / (abs(self.scalers[0].centre) or self.scalers[0].scale)
            if not 1 / _OTHER_UNIT < ratio < _OTHER_UNIT:
                cell = table.strings(self.name)[int(outside[0])]
                raise CellError(message("column-in-other-unit", where=where, cell=cell, low=low, high=high))
        are_most_outside = table.count(beyond > 0) > max(_FEWEST_OUTSIDE, table.count(np.isfinite(values)) / 2)
        are_most_outside = table.decided((self.name, "outside"), are_most_outside)
        if len(far := np.flatnonzero(beyond > (0 if are_most_outside else width))):
            cell = table.strings(self.name)[int(far[0])]
            notify(message("cells-out-of-range", where=where, count=len(far), cell=cell, low=low, high=high))

    def _refuse_unreadable(self, table: Table, missing: NDArray[np.bool_], unreadable: NDArray[np.bool_]) -> None:
        """Refuse a column of which most cells cannot be read, unless they are a few words where training had gaps."""
        unreadable = unreadable | table.errors(self.name) if missing.all() else unreadable
        if (count := table.count(unreadable)) <= table.count(~missing) or self.is_mostly_words or table.is_chunk:
            return
        cells = table.strings(self.name).filter(unreadable).fill_null("#")
        if not self.marks_gaps or count >= _FEWEST_OUTSIDE or cells.str.contains(r"\d").any():
            kind, shown = lookup("column-type", self.type), listing(cells.unique(maintain_order=True), 3)
            raise CellError(message("column-unreadable", where=table.in_column(self.name), kind=kind, cells=shown))

    def encode(self, table: Table) -> list[NDArray[np.float32]]:
        table.require_reconciled(self.name)
        if self.type == "date":
            dates = parse_dates(table, self.name, self.day_first)
            days = dates.days
            if dates.doubt and self.day_first is None:
                notify(message("about-place", where=table.in_column(self.name), text=dates.doubt))
            if abs(self.scalers[0].centre - _EXCEL_DAY_ZERO) < 30:  # Up to format 5, a sheet's times had that date.
                days = np.where(abs(days) < 30, days + _EXCEL_DAY_ZERO, days)
            values, unreadable = calendar(days), dates.unreadable
        else:
            if self.limits == [0, 1] and table.checks_cells:
                table = with_flags_as_numbers(table, self.name)
            numbers = parse_numbers(table, self.name, self.decimal, self.unit)
            note_ambiguity(table, self.name, numbers)
            if not table.is_chunk:
                refuse_other_currency(table, self.name, numbers, self.currency)
                refuse_other_scale(table, self.name, numbers, self.multiplier, self.scalers[0].centre, self.limits)
            self._check_range(table, numbers.values)
            values, unreadable = numbers.values[:, None], numbers.unreadable
        missing = np.isnan(values[:, 0])
        self._refuse_unreadable(table, missing, unreadable)
        _note_gaps(table, self.name, self.type, missing, unreadable)
        features = [scaler(feature) for scaler, feature in zip(self.scalers, values.T, strict=True)]
        return [*features, missing.astype(np.float32)] if self.marks_gaps else features


@dataclass(frozen=True, kw_only=True)
class CategoryColumn:
    name: str
    keys: list[str]  # An empty cell is a category of its own, "".

    @classmethod
    def fit(cls, table: Table, name: str) -> Self:
        keys = category_keys(without_skips(table.strings(name))).fill_null("")
        return cls(name=name, keys=common_values(table, keys)[:MAX_CATEGORIES])

    def encode(self, table: Table) -> NDArray[np.int64]:
        """Return each cell's index in `keys`, or -1 if it is unknown."""
        strings, where = table.strings(self.name).fill_null(""), table.in_column(self.name)
        among = table.decided((self.name, "cells"), strings)
        codes = category_indices(strings, self.keys, where, exact=not table.checks_cells, among=among)
        if table.is_respelled(self.name):  # A cell that is known as written needs no respelling.
            own = category_indices(table.as_written().strings(self.name).fill_null(""), self.keys, exact=True)
            codes = own.zip_with(own >= 0, codes)
        if count := (codes < 0).sum():
            cells = listing(strings.filter(codes < 0).unique(maintain_order=True), 3)
            notify(message("cells-unknown", where=where, count=count, cells=cells))
        return codes.to_numpy()


@dataclass(frozen=True)
class Features:
    """The encoders of all non-text columns. A slot is an index into the embedding table of all categories."""

    numeric: list[NumericColumn]
    categories: list[CategoryColumn]
    strings: list[StringColumn] = field(default_factory=list)

    @classmethod
    def fit(cls, table: Table, types: Mapping[str, str], day_first: bool | None = None) -> Self:
        numeric = {name: kind for name, kind in types.items() if kind in ("number", "date")}
        return cls(
            [NumericColumn.fit(table, name, kind, day_first) for name, kind in numeric.items()],
            [CategoryColumn.fit(table, name) for name, kind in types.items() if kind == "category"],
            [StringColumn.fit(table, name) for name, kind in types.items() if kind == "string"],
        )

    def without(self, names: Collection[str]) -> Self:
        numeric = [column for column in self.numeric if column.name not in names]
        return replace(self, numeric=numeric, categories=[one for one in self.categories if one.name not in names])

    @property
    def number_columns(self) -> list[str]:
        """The name of the column that each numeric feature comes from."""
        names = [column.name for column in self.numeric for _ in range(len(column.scalers) + column.marks_gaps)]
        return names + [column.name for column in self.strings for _ in column.keys]

    @cached_property
    def width(self) -> int:
        return len(self.number_columns)

    @property
    def slots(self) -> int:
        return sum(1 + len(column.keys) for column in self.categories)

    def encode(self, table: Table) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Return the scaled numbers, and one slot per category column. Slot c is for column c's unknown values."""
        numbers = np.empty((len(table), self.width), dtype=np.float32)
        parts = chain((one.encode(table) for one in self.numeric), (one.numbers(table) for one in self.strings))
        for place, feature in enumerate(chain.from_iterable(parts)):
            numbers[:, place] = feature
        slots = np.empty((len(table), len(self.categories)), dtype=np.int64)
        start = len(self.categories)
        for place, category in enumerate(self.categories):
            codes = category.encode(table)
            slots[:, place] = np.where(codes < 0, place, start + codes)
            start += len(category.keys)
        return numbers, slots

    def random_rows(self, rows: int, rng: np.random.Generator) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Return random arrays in the format of `encode`'s result."""
        slots = rng.integers(self.slots or 1, size=(rows, len(self.categories)))
        return rng.standard_normal((rows, self.width), np.float32), slots
